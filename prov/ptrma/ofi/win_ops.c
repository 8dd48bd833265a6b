/* SPDX-License-Identifier: MIT */
/* A window's table of calls, and those of them that name no single target. */
#include "ofi/win_handle.h"
#include "ofi/win_sync.h"

#include <stdlib.h>

PTRMA_OUT_OF_LINE static int call_on_window(struct fid_ptrma_win *win, enum ptrma_verb verb,
					    uint64_t flags, void *context)
{
	uint32_t no_rank = 0;

	return ptrma_win_call(ptrma_win_of(&win->fid),
			      &(struct ptrma_win_call){ verb, flags, context, .ranks = &no_rank });
}

static int call_on_group(struct fid_ptrma_win *win, enum ptrma_verb verb, const fi_addr_t *group,
			 size_t count, uint64_t flags, void *context)
{
	uint32_t few[64], *ranks = few;
	int ret;

	if (count && !group)
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL, "the group is NULL");
	if (count > count_of(few) && !(ranks = calloc(count, sizeof(*ranks))))
		return PTRMA_FAIL(FI_ENOMEM, EP_CTRL, "no memory for a group of %zu", count);
	ret = ptrma_win_call(
		ptrma_win_of(&win->fid),
		&(struct ptrma_win_call){ verb, flags, context, group, count, .ranks = ranks });
	if (ranks != few)
		free(ranks);
	return ret;
}

static int win_lock_all(struct fid_ptrma_win *win, uint64_t flags, void *context)
{
	return call_on_window(win, PTRMA_VERB_LOCK_ALL, flags, context);
}

static int win_unlock_all(struct fid_ptrma_win *win, uint64_t flags, void *context)
{
	return call_on_window(win, PTRMA_VERB_UNLOCK_ALL, flags, context);
}

static int flush_all(struct fid_ptrma_win *fid, enum ptrma_verb verb, uint64_t flags, void *context)
{
	struct ptrma_win *win = ptrma_win_of(&fid->fid);

	if (flags || !win->window || !ptrma_window_flush_all_locally(win->window))
		return call_on_window(fid, verb, flags, context);
	ptrma_fence();
	return 0;
}

PTRMA_SPECIALIZED static int win_flush_all(struct fid_ptrma_win *win, uint64_t flags, void *context)
{
	return flush_all(win, PTRMA_VERB_FLUSH_ALL, flags, context);
}

PTRMA_SPECIALIZED static int win_flush_local_all(struct fid_ptrma_win *win, uint64_t flags,
						 void *context)
{
	return flush_all(win, PTRMA_VERB_FLUSH_LOCAL_ALL, flags, context);
}

static int win_fence(struct fid_ptrma_win *win, uint64_t flags, void *context)
{
	/* The window may well be closed next, and light handles would cost its owners heavy fences.
	 */
	if (flags & FI_PTRMA_NOSUCCEED)
		ptrma_win_make_handles_heavy(ptrma_win_of(&win->fid));
	return call_on_window(win, PTRMA_VERB_FENCE, flags, context);
}

static int win_complete(struct fid_ptrma_win *win, uint64_t flags, void *context)
{
	return call_on_window(win, PTRMA_VERB_COMPLETE, flags, context);
}

static int win_wait(struct fid_ptrma_win *win, uint64_t flags, void *context)
{
	return call_on_window(win, PTRMA_VERB_WAIT, flags, context);
}

static int win_post(struct fid_ptrma_win *win, const fi_addr_t *group, size_t count, uint64_t flags,
		    void *context)
{
	return call_on_group(win, PTRMA_VERB_POST, group, count, flags, context);
}

static int win_start(struct fid_ptrma_win *win, const fi_addr_t *group, size_t count,
		     uint64_t flags, void *context)
{
	return call_on_group(win, PTRMA_VERB_START, group, count, flags, context);
}

static int win_test(struct fid_ptrma_win *win)
{
	return call_on_window(win, PTRMA_VERB_TEST, 0, NULL);
}

static void *win_base(struct fid_ptrma_win *win)
{
	return ptrma_win_of(&win->fid)->base;
}

/* The mutex orders what the progress thread wrote; the fence, what peers write directly. */
static int win_sync(struct fid_ptrma_win *win)
{
	struct ptrma_ofi_domain *domain = ptrma_win_of(&win->fid)->ep->domain;

	ptrma_ofi_domain_lock(domain);
	ptrma_fence();
	ptrma_ofi_domain_unlock(domain);
	return 0;
}

const struct fi_ptrma_ops_win ptrma_win_ops = {
	.size = sizeof(struct fi_ptrma_ops_win),
	.base = win_base,
	.lock = ptrma_win_lock,
	.unlock = ptrma_win_unlock,
	.flush = ptrma_win_flush,
	.flush_local = ptrma_win_flush_local,
	.lock_all = win_lock_all,
	.unlock_all = win_unlock_all,
	.flush_all = win_flush_all,
	.flush_local_all = win_flush_local_all,
	.fence = win_fence,
	.post = win_post,
	.start = win_start,
	.complete = win_complete,
	.wait = win_wait,
	.test = win_test,
	.sync = win_sync,
	.lock_query = ptrma_win_lock_query,
	.transfer = ptrma_win_transfer,
	.attach = ptrma_win_attach,
	.detach = ptrma_win_detach,
	.map = ptrma_win_map,
	.handle = ptrma_win_handle,
};
