/* SPDX-License-Identifier: MIT */
/* How a window's blocking calls wait: they poll for a while, and then sleep. */
#include "ofi/win.h"

#include <sched.h>

/* Most answers come sooner, and are not held up by the user's idle function. */
#define FIRST_IDLE (30 * PTRMA_US)
/* The clock costs as much as a look at shared memory, so this many looks go without it. */
#define UNTIMED_LOOKS 32
/* A process that has its CPU to itself yields this seldom, only to find out whether that holds. */
#define YIELD_EVERY (10 * PTRMA_US)
/* A yield that takes this long has run another thread, which may be the one that we wait for. */
#define CROWDED_YIELD (2 * PTRMA_US)

static void yield(struct ptrma_win *win, struct ptrma_spin *spin, uint64_t now)
{
	sched_yield();
	spin->yielded = ptrma_now();
	/* Relaxed: it is only a hint. */
	atomic_store_explicit(&win->ep->crowded, spin->yielded - now >= CROWDED_YIELD,
			      memory_order_relaxed);
}

static bool must_look_at_clock(const struct ptrma_win *win, struct ptrma_spin *spin, bool soon)
{
	return !(++spin->looks % UNTIMED_LOOKS) ||
	       (!soon && atomic_load_explicit(&win->ep->crowded, memory_order_relaxed));
}

static uint64_t elapsed(struct ptrma_spin *spin, uint64_t now)
{
	if (!spin->began)
		spin->began = spin->yielded = now;
	return spin->waited = now - spin->began;
}

/* Without the mutex. False if it is time to sleep. */
static bool give_way(struct ptrma_win *win, struct ptrma_spin *spin, uint64_t now)
{
	if (win->timeout_ms > 0 && spin->waited >= (uint64_t)win->timeout_ms * PTRMA_MS)
		return false;
	if (spin->idles && spin->waited >= FIRST_IDLE) {
		if (win->idle(&win->win, spin->waited / PTRMA_US))
			return false;
		now = ptrma_now();
	}
	if (atomic_load_explicit(&win->ep->crowded, memory_order_relaxed) ||
	    now - spin->yielded >= YIELD_EVERY)
		yield(win, spin, now);
	return true;
}

bool ptrma_win_pause(struct ptrma_win *win, struct ptrma_spin *spin, bool soon)
{
	uint64_t now;

	if (atomic_load_explicit(&win->ep->unmapped_windows, memory_order_relaxed))
		ptrma_progress_try_poll(&win->ep->domain->core);
	ptrma_cpu_relax();
	if (!must_look_at_clock(win, spin, soon))
		return true;
	now = ptrma_now();
	elapsed(spin, now);
	return give_way(win, spin, now);
}

/*
 * Polling for long earns a lease, which wakes the progress thread every millisecond. So a wait
 * that needs only counters does without, unless peers reach our memory by frames.
 */
static bool must_poll(const struct ptrma_win *win)
{
	const struct ptrma_domain *core = &win->ep->domain->core;

	return !win->window->uses_counters || core->outstanding || core->progress.leased ||
	       win->window->sync.unanswered ||
	       atomic_load_explicit(&win->ep->unmapped_windows, memory_order_relaxed);
}

/* One look at all that can end the wait. */
static void look(struct ptrma_win *win, const struct ptrma_spin *spin, bool for_reply)
{
	struct ptrma_domain *core = &win->ep->domain->core;

	ptrma_window_collect(win->window);
	if (!for_reply && !must_poll(win)) {
		ptrma_domain_drain(core);
		return;
	}
	if (spin->waited < FIRST_IDLE)
		ptrma_progress_attend(core);
	ptrma_progress_poll(core);
}

/* For a window whose members are all on this host, or whose user decides how long to poll. */
static void spin_until(struct ptrma_win *win, struct ptrma_spin *spin, const bool *over,
		       bool for_reply)
{
	struct ptrma_ofi_domain *domain = win->ep->domain;
	bool goes_on = true;

	while (goes_on && win->window && (win->window->uses_counters || spin->idles)) {
		uint64_t now;

		look(win, spin, for_reply);
		if (*over)
			break;
		now = must_look_at_clock(win, spin, false) ? ptrma_now() : 0;
		if (now && elapsed(spin, now) >= FIRST_IDLE) {
			ptrma_progress_stop_attending(&domain->core);
			if (!spin->idles || *over)
				break;
		}
		ptrma_ofi_domain_unlock(domain);
		if (now)
			goes_on = give_way(win, spin, now);
		else if (spin->began)
			ptrma_cpu_relax();
		ptrma_ofi_domain_lock(domain);
	}
	ptrma_progress_stop_attending(&domain->core);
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

static void sleep_until(struct ptrma_win *win, uint64_t began, const bool *over)
{
	uint64_t deadline =
		win->timeout_ms < 0 ? PTRMA_NEVER : began + (uint64_t)win->timeout_ms * PTRMA_MS;
	struct ptrma_wait wait = { .cond = &win->changed, .expects = true };

	wait.deadline = win->idle ? ptrma_min(deadline, began + FIRST_IDLE) : deadline;
	while (!*over && ptrma_progress_wait(&win->ep->domain->core, &wait))
		;
	for (uint64_t now; win->idle && !*over && (now = ptrma_now()) < deadline;) {
		wait.deadline = deadline;
		idle(win, &wait, now - began, over);
	}
}

PTRMA_OUT_OF_LINE bool ptrma_win_block_until(struct ptrma_win *win, const bool *over,
					     bool for_reply, uint64_t began)
{
	struct ptrma_spin spin = { .idles = win->idle, .began = began, .yielded = began };

	ptrma_domain_drain(&win->ep->domain->core);
	if (!*over)
		spin_until(win, &spin, over, for_reply);
	if (!*over && win->window) {
		ptrma_window_listen(win->window);
		ptrma_domain_drain(&win->ep->domain->core);
	}
	if (!*over)
		sleep_until(win, spin.began ? spin.began : ptrma_now(), over);
	return *over;
}
