/* SPDX-License-Identifier: MIT */
#include "ofi/win.h"

#include <inttypes.h>

/* Most answers come sooner, and are not held up by the user's idle function. */
#define FIRST_IDLE (30 * PTRMA_US)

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

/* Calls the user's function, and then waits as long as that allows: a poll, or a sleep. */
static void idle(struct ptrma_win *win, struct ptrma_wait *wait, uint64_t waited, const bool *over)
{
	struct ptrma_ofi_domain *domain = win->ep->domain;
	uint64_t pause;

	ptrma_ofi_domain_unlock(domain);
	pause = win->idle(&win->win, waited / PTRMA_US) * PTRMA_US;
	ptrma_ofi_domain_lock(domain);
	if (!pause) {
		ptrma_progress_poll(&domain->core);
		return;
	}
	wait->deadline = ptrma_min(wait->deadline, ptrma_now() + pause);
	while (!*over && ptrma_progress_wait(&domain->core, wait))
		;
}

static void block_with_idling(struct ptrma_win *win, uint64_t deadline, const bool *over)
{
	struct ptrma_wait wait = { .cond = &win->changed, .expects = true };
	uint64_t start = ptrma_now();

	wait.deadline = ptrma_min(deadline, start + FIRST_IDLE);
	while (!*over && ptrma_progress_wait(&win->ep->domain->core, &wait))
		;
	for (uint64_t now; !*over && (now = ptrma_now()) < deadline;) {
		wait.deadline = deadline;
		idle(win, &wait, now - start, over);
	}
}

PTRMA_OUT_OF_LINE bool ptrma_win_block_until(struct ptrma_win *win, const bool *over)
{
	struct ptrma_domain *core = &win->ep->domain->core;
	struct ptrma_wait wait = { .cond = &win->changed, .expects = true };

	ptrma_domain_drain(core);
	if (*over)
		return true;
	wait.deadline = ptrma_deadline(win->timeout_ms);
	if (win->idle)
		block_with_idling(win, wait.deadline, over);
	while (!*over && !win->idle && ptrma_progress_wait(core, &wait))
		;
	return *over;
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
	int ret;

	ptrma_ofi_domain_lock(win->ep->domain);
	ret = check_dynamic(win);
	if (!ret)
		ret = ptrma_ranges_add(&win->attached, (uintptr_t)base, len,
				       win->window->sync.relaxed);
	ptrma_ofi_domain_unlock(win->ep->domain);
	return ret;
}

int ptrma_win_detach(struct fid_ptrma_win *fid, const void *base)
{
	struct ptrma_win *win = ptrma_win_of(&fid->fid);
	int ret;

	ptrma_ofi_domain_lock(win->ep->domain);
	ret = check_dynamic(win);
	if (!ret)
		ret = ptrma_ranges_remove(&win->attached, (uintptr_t)base);
	ptrma_ofi_domain_unlock(win->ep->domain);
	return ret;
}
