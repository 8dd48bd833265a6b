/* SPDX-License-Identifier: MIT */
#include "ofi/win.h"

#include <inttypes.h>

int ptrma_win_find_ranks(const struct ptrma_win *win, const fi_addr_t *addrs, size_t count,
			 uint32_t *ranks)
{
	if (!win->window)
		return PTRMA_FAIL(FI_EOPBADSTATE, EP_CTRL, "the window is being closed");
	for (size_t i = 0; i < count; i++) {
		ranks[i] = ptrma_window_rank(win->window, addrs[i]);
		if (ranks[i] == PTRMA_NO_RANK)
			return PTRMA_FAIL(FI_EINVAL, EP_CTRL,
					  "address %" PRIu64 " is not a member of the window",
					  addrs[i]);
	}
	return 0;
}

static int check_dynamic(const struct ptrma_win *win)
{
	if (win->window && win->mr->region.attached)
		return 0;
	return PTRMA_FAIL(FI_EOPNOTSUPP, MR, "the window was not opened with FI_PTRMA_DYNAMIC");
}

int ptrma_win_attach(struct fid_ptrma_win *fid, void *base, size_t len)
{
	struct ptrma_win *win = ptrma_win_of(&fid->fid);
	struct ptrma_range *range = NULL;
	int ret;

	ptrma_ofi_domain_lock(win->ep->domain);
	ret = check_dynamic(win);
	if (!ret)
		ret = ptrma_ranges_add(&win->attached, (uintptr_t)base, len,
				       win->window->sync.relaxed, &range);
	if (!ret)
		ptrma_local_publish_range(win->window->local, &win->mr->region, win->window->area,
					  range);
	ptrma_ofi_domain_unlock(win->ep->domain);
	return ret;
}

static int detach(struct ptrma_win *win, uint64_t start)
{
	struct ptrma_domain *core = &win->ep->domain->core;
	uint64_t waited = 0;

	do {
		struct ptrma_range *range = ptrma_ranges_at(&win->attached, start);

		if (!range)
			return PTRMA_FAIL(FI_ENOENT, MR, "nothing is attached at %#" PRIx64, start);
		if (ptrma_local_withdraw_range(&core->env.local, range)) {
			ptrma_ranges_remove(&win->attached, range);
			return 0;
		}
	} while (ptrma_domain_await_vacancy(core, &waited));
	return PTRMA_FAIL(FI_EBUSY, MR, "a stopped peer is still inside the range at %#" PRIx64,
			  start);
}

int ptrma_win_detach(struct fid_ptrma_win *fid, const void *base)
{
	struct ptrma_win *win = ptrma_win_of(&fid->fid);
	int ret;

	ptrma_ofi_domain_lock(win->ep->domain);
	ret = check_dynamic(win);
	if (!ret)
		ret = detach(win, (uintptr_t)base);
	ptrma_ofi_domain_unlock(win->ep->domain);
	return ret;
}
