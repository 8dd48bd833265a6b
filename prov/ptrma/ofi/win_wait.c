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
#define CONFLICTS_PER_YIELD 32
/* A yield that takes this long has run another thread, which may be the one that we wait for. */
#define CROWDED_YIELD (2 * PTRMA_US)

/* All times here are by this clock. Only a timeout is worth the wake-ups that run time takes. */
static uint64_t clock_of(const struct ptrma_win *win)
{
	return win->timeout_ms > 0 ? ptrma_run_time() : ptrma_now();
}

/* Returns the time after it. */
static uint64_t yield(struct ptrma_win *win, uint64_t now)
{
	uint64_t after;

	sched_yield();
	after = clock_of(win);
	/* Relaxed: it is only a hint. */
	atomic_store_explicit(&win->ep->crowded, after - now >= CROWDED_YIELD,
			      memory_order_relaxed);
	return after;
}

/*
 * Two contenders that never wait for long would never yield. A third, which one of them has
 * preempted before it drew a ticket, would then wait for a whole time slice.
 */
bool ptrma_win_is_crowded(struct ptrma_win *win)
{
	/* Relaxed, and threads may lose a count: both are only hints. */
	const unsigned int conflicts = atomic_load_explicit(&win->conflicts, memory_order_relaxed);

	atomic_store_explicit(&win->conflicts, conflicts + 1, memory_order_relaxed);
	if (conflicts % CONFLICTS_PER_YIELD == CONFLICTS_PER_YIELD - 1 &&
	    !atomic_load_explicit(&win->ep->crowded, memory_order_relaxed))
		yield(win, clock_of(win));
	return atomic_load_explicit(&win->ep->crowded, memory_order_relaxed);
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
		now = clock_of(win);
	}
	if (atomic_load_explicit(&win->ep->crowded, memory_order_relaxed) ||
	    now - spin->yielded >= YIELD_EVERY)
		spin->yielded = yield(win, now);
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
	now = clock_of(win);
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
		now = must_look_at_clock(win, spin, false) ? clock_of(win) : 0;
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

static void wait_until(struct ptrma_win *win, struct ptrma_wait *wait, uint64_t end,
		       const bool *over)
{
	wait->timeout = win->timeout_ms > 0 ? end : 0;
	wait->deadline = win->timeout_ms > 0 ? 0 : end;
	while (!*over && ptrma_progress_wait(&win->ep->domain->core, wait))
		;
}

/* Calls the user's function, and returns how long that allows us to sleep. */
static uint64_t idle(struct ptrma_win *win, uint64_t waited)
{
	uint64_t pause;

	ptrma_ofi_domain_unlock(win->ep->domain);
	pause = win->idle(&win->win, waited / PTRMA_US) * PTRMA_US;
	ptrma_ofi_domain_lock(win->ep->domain);
	return pause;
}

static void sleep_until(struct ptrma_win *win, uint64_t began, const bool *over)
{
	uint64_t deadline =
		win->timeout_ms < 0 ? PTRMA_NEVER : began + (uint64_t)win->timeout_ms * PTRMA_MS;
	struct ptrma_wait wait = { .cond = &win->changed, .expects = true };

	wait_until(win, &wait, win->idle ? ptrma_min(deadline, began + FIRST_IDLE) : deadline,
		   over);
	for (uint64_t now; win->idle && !*over && (now = clock_of(win)) < deadline;) {
		uint64_t pause = idle(win, now - began);

		if (pause)
			wait_until(win, &wait, ptrma_min(deadline, clock_of(win) + pause), over);
		else
			ptrma_progress_poll(&win->ep->domain->core);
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
		sleep_until(win, spin.began ? spin.began : clock_of(win), over);
	return *over;
}
