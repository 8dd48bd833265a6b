/* SPDX-License-Identifier: MIT */
/*
 * On one host most waits end within a microsecond or two, and a wait in the machine would add a
 * third to that. So a blocking call first looks for that long, and keeps the mutex meanwhile.
 */
#include "ofi/win_at_once.h"

#define LOOKS 64
#define LOOKS_WITHOUT_POLL 8

/* Only under a lease, since peers would otherwise wake our thread as well. */
static bool may_poll(const struct ptrma_win *win)
{
	return win->ep->domain->core.progress.leased;
}

static void await_operations(struct ptrma_win *win, const struct ptrma_op_count *ops)
{
	for (unsigned int looks = LOOKS; ops->all && looks && may_poll(win); looks--)
		ptrma_progress_poll(&win->ep->domain->core);
}

bool ptrma_win_flush_at_once(struct ptrma_win *win, struct ptrma_member *member)
{
	bool is_flushed = false;

	ptrma_ofi_domain_lock(win->ep->domain);
	if (win->window && win->window->uses_counters && may_poll(win)) {
		await_operations(win, &member->ops);
		ptrma_sync_permit(&win->window->sync, member);
		is_flushed = ptrma_member_is_flushed(member);
	}
	ptrma_ofi_domain_unlock(win->ep->domain);
	return is_flushed;
}

static enum ptrma_attempt attempt(struct ptrma_win *win, const struct ptrma_win_call *request)
{
	struct ptrma_sync *sync = &win->window->sync;

	switch (request->verb) {
	case PTRMA_VERB_FENCE:
		/* A member cannot arrive until we have served its frames, as we mostly have by now.
		 */
		return ptrma_sync_fence_at_once(sync, win->unmapped ? LOOKS_WITHOUT_POLL : LOOKS);
	case PTRMA_VERB_POST:
		return ptrma_sync_post_at_once(sync, request->ranks, request->count);
	case PTRMA_VERB_START:
		return ptrma_sync_start_at_once(sync, request->ranks, request->count);
	case PTRMA_VERB_COMPLETE:
		return ptrma_sync_complete_at_once(sync);
	case PTRMA_VERB_WAIT:
		return ptrma_sync_wait_at_once(sync);
	default:
		return PTRMA_ATTEMPT_REFUSED;
	}
}

bool ptrma_win_call_at_once(struct ptrma_win *win, const struct ptrma_win_call *request)
{
	const bool completes =
		request->verb == PTRMA_VERB_FENCE || request->verb == PTRMA_VERB_COMPLETE;
	enum ptrma_attempt result;

	if (!win->window->uses_counters || (request->flags & (FI_PTRMA_ASYNC | FI_PTRMA_NOCHECK)))
		return false;
	if (completes)
		await_operations(win, &win->window->sync.ops);
	for (unsigned int looks = LOOKS; (result = attempt(win, request)) == PTRMA_ATTEMPT_EARLY;
	     looks--) {
		if (!looks || (win->unmapped && !may_poll(win)))
			return false;
		if (win->unmapped)
			ptrma_progress_poll(&win->ep->domain->core);
		else
			ptrma_cpu_relax();
	}
	if (!result && completes)
		ptrma_fence();
	return !result;
}
