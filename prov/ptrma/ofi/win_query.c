/* SPDX-License-Identifier: MIT */
/* fi_ptrma_lock_query(3). */

#include "ofi/win.h"

struct pending_query {
	struct ptrma_query query;
	struct ptrma_win *win;
	bool over;
};

static void wake_asker(struct ptrma_query *query)
{
	struct pending_query *pending = container_of(query, struct pending_query, query);

	pending->over = true;
	ptrma_cond_wake(&pending->win->changed);
}

static int ask_state(struct ptrma_win *win, uint32_t rank, struct fi_ptrma_lock_state *state)
{
	struct pending_query pending = { .query.done = wake_asker, .win = win };
	const struct ptrma_lock_report *report = &pending.query.report;

	ptrma_window_query(win->window, rank, &pending.query);
	if (!ptrma_win_block_until(win, &pending.over, true, 0)) {
		ptrma_window_forget_query(&pending.query);
		pending.query.status = PTRMA_TIMED_OUT;
	}
	if (pending.query.status)
		return PTRMA_FAIL(ptrma_status_code(pending.query.status), EP_CTRL,
				  "lock_query failed: %s", ptrma_status_text(pending.query.status));
	state->mode = 0;
	if (report->holders)
		state->mode = report->exclusive ? FI_PTRMA_EXCLUSIVE : FI_PTRMA_SHARED;
	state->holders = report->holders;
	state->waiters = report->waiters;
	state->holder = report->holder < win->window->sync.count
				? ptrma_window_addr(win->window, report->holder)
				: FI_ADDR_NOTAVAIL;
	state->owner_dead = report->owner_dead;
	return 0;
}

int ptrma_win_lock_query(struct fid_ptrma_win *fid, fi_addr_t target,
			 struct fi_ptrma_lock_state *state)
{
	struct ptrma_win *win = ptrma_win_of(&fid->fid);
	uint32_t rank = 0;
	int ret;

	if (!state || state->size < sizeof(*state))
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL,
				  "state->size must be sizeof(struct fi_ptrma_lock_state)");
	ptrma_ofi_domain_lock(win->ep->domain);
	ret = ptrma_win_find_ranks(win, &target, 1, &rank);
	if (!ret)
		ret = ask_state(win, rank, state);
	ptrma_ofi_domain_unlock(win->ep->domain);
	return ret;
}
