/* SPDX-License-Identifier: MIT */
#include "core/progress.h"

#include "util/log.h"
#include "util/thread.h"

#include <stdlib.h>

/* Polls at most DENSE_GAP apart earn a lease after DENSE_FOR. A gap of LAPSE_GAP ends it. */
#define DENSE_GAP (20 * PTRMA_US)
#define DENSE_FOR (50 * PTRMA_US)
#define LAPSE_GAP (60 * PTRMA_US)
/*
 * Both gaps are this long for MUTUAL_FOR after ptrma_progress_set_mutual(). Each peer wakes the
 * other's thread otherwise, which costs both more than they wait.
 */
#define MUTUAL_GAP (150 * PTRMA_US)
#define MUTUAL_FOR (2 * PTRMA_MS)
#define LEASE_CHECK_MS 1
/* The first wait after a gap earns one so soon, or its reply would wake the thread as well. */
#define AWAITING_FOR (2 * PTRMA_US)
/* That one is checked sooner, since a few polls promise little. */
#define AWAITING_CHECK (200 * PTRMA_US)
/* The clock costs as much as an empty poll. While it moves this little, so many go without. */
#define BRISK_GAP (4 * PTRMA_US)
#define UNTIMED_POLLS 15

/* Requests this close together make the thread wait SPIN_GAP for another, instead of sleeping. */
#define SPIN_AFTER (150 * PTRMA_US)
#define SPIN_GAP (15 * PTRMA_US)
#define SPIN_MAX PTRMA_MS
#define SPIN_PENALTY_MAX 255

/* A blocking call polls this long for replies that are due, which is less than a sleep costs. */
#define WAIT_SPIN (40 * PTRMA_US)
/* After so many replies in a row that took this long, the CPU is better left to who owes them. */
#define SLOW_REPLIES 2
#define SLOW_REPLY (3 * WAIT_SPIN)

/* A caller that only serves polls a network for so long after a request. */
#define SERVE_FOR (2 * PTRMA_MS)

static uint64_t since_poll(struct ptrma_progress *progress, uint64_t now)
{
	uint64_t last = atomic_load_explicit(&progress->last_poll, memory_order_relaxed);

	return now > last ? now - last : 0;
}

/* Relaxed: the thread may judge by an old value, and then looks again under the mutex or later. */
static uint64_t gap_for(const struct ptrma_progress *progress, uint64_t usual, uint64_t now)
{
	return now < atomic_load_explicit(&progress->mutual_until, memory_order_relaxed)
		       ? MUTUAL_GAP
		       : usual;
}

static bool has_lapsed(struct ptrma_progress *progress, uint64_t now)
{
	return since_poll(progress, now) >= gap_for(progress, LAPSE_GAP, now);
}

void ptrma_progress_set_mutual(struct ptrma_domain *domain)
{
	atomic_store_explicit(&domain->progress.mutual_until, ptrma_now() + MUTUAL_FOR,
			      memory_order_relaxed);
}

static void run_delayed(struct ptrma_domain *domain, uint64_t now)
{
	struct ptrma_progress *progress = &domain->progress;

	while (!ptrma_list_empty(&progress->delayed)) {
		struct ptrma_work *first =
			ptrma_list_first(&progress->delayed, struct ptrma_work, node);

		if (first->due > now) {
			if (!ptrma_timer_running(&progress->delay_timer))
				ptrma_timer_start(&domain->env.loop, &progress->delay_timer,
						  first->due - now);
			return;
		}
		ptrma_list_shift(&progress->delayed);
		first->run(first);
	}
	ptrma_timer_stop(&domain->env.loop, &progress->delay_timer);
}

static void on_delay_timer(struct ptrma_timer *timer)
{
	run_delayed(container_of(timer, struct ptrma_domain, progress.delay_timer), ptrma_now());
}

void ptrma_progress_delay(struct ptrma_domain *domain, struct ptrma_work *delayed)
{
	struct ptrma_progress *progress = &domain->progress;

	if (ptrma_list_linked(&delayed->node))
		return;
	delayed->due = ptrma_now() + domain->env.params.flush_delay;
	ptrma_list_append(&progress->delayed, &delayed->node);
	if (!progress->leased && !ptrma_timer_running(&progress->delay_timer))
		ptrma_timer_start(&domain->env.loop, &progress->delay_timer,
				  domain->env.params.flush_delay);
}

void ptrma_progress_delay_past_polls(struct ptrma_domain *domain, struct ptrma_work *work)
{
	struct ptrma_progress *progress = &domain->progress;

	assert(progress->leased);
	if (ptrma_list_linked(&work->node))
		return;
	work->due = atomic_load_explicit(&progress->last_poll, memory_order_relaxed) +
		    domain->env.params.flush_delay;
	ptrma_list_append(&progress->leased_work, &work->node);
}

static void run_leased_work(struct ptrma_progress *progress, uint64_t now)
{
	while (!ptrma_list_empty(&progress->leased_work)) {
		struct ptrma_work *first =
			ptrma_list_first(&progress->leased_work, struct ptrma_work, node);

		if (first->due > now)
			return;
		ptrma_list_shift(&progress->leased_work);
		first->run(first);
	}
}

/* Arm, fence, look again: whatever a peer sent without ringing is found by this poll. */
static void arm(struct ptrma_domain *domain)
{
	uint64_t now = ptrma_now();

	/* The other is left to run out, since setting the kernel's timer costs as much as a write.
	 */
	if (domain->progress.for_one_wait)
		ptrma_timer_stop(&domain->env.loop, &domain->progress.first_check);
	domain->progress.leased = domain->progress.for_one_wait = false;
	ptrma_domain_set_poll_state(domain,
				    domain->progress.attended ? PTRMA_ATTENDED : PTRMA_ASLEEP);
	run_delayed(domain, now);
	run_leased_work(&domain->progress, PTRMA_NEVER);
	ptrma_domain_poll(domain, now);
}

static void take_lease(struct ptrma_domain *domain)
{
	struct ptrma_progress *progress = &domain->progress;

	progress->leased = true;
	progress->for_one_wait = progress->dense_for < DENSE_FOR;
	progress->after_gap = false;
	ptrma_domain_set_poll_state(domain, PTRMA_POLLING);
	if (progress->for_one_wait)
		ptrma_timer_start(&domain->env.loop, &progress->first_check, AWAITING_CHECK);
	else if (!progress->checking && !ptrma_timer_running(&progress->first_check))
		ptrma_timer_start(&domain->env.loop, &progress->first_check,
				  LEASE_CHECK_MS * PTRMA_MS);
}

/* The thread checks the lease whenever it is awake. */
static void on_first_check(struct ptrma_timer *timer)
{
}

static uint64_t lease_price(const struct ptrma_domain *domain)
{
	const struct ptrma_progress *progress = &domain->progress;

	return progress->after_gap && domain->outstanding && !progress->attended ? AWAITING_FOR
										 : DENSE_FOR;
}

/* Returns whether the lease has begun or ended. */
static bool judge_pace(struct ptrma_domain *domain, uint64_t now)
{
	struct ptrma_progress *progress = &domain->progress;
	uint64_t gap = since_poll(progress, now);

	progress->handed_over = false;
	if (has_lapsed(progress, now)) {
		progress->after_gap = true;
		progress->dense_for = 0;
	} else if (gap <= gap_for(progress, DENSE_GAP, now)) {
		progress->dense_for += gap;
	}
	atomic_store_explicit(&progress->last_poll, now, memory_order_relaxed);
	run_leased_work(progress, now);
	progress->untimed_polls = gap < BRISK_GAP ? UNTIMED_POLLS : 0;
	if (progress->leased && !progress->dense_for)
		arm(domain);
	else if (!progress->leased && progress->dense_for >= lease_price(domain))
		take_lease(domain);
	else
		return false;
	return true;
}

PTRMA_OUT_OF_LINE void ptrma_progress_poll(struct ptrma_domain *domain)
{
	struct ptrma_progress *progress = &domain->progress;
	bool timed = !progress->leased || !progress->untimed_polls;
	bool busy = !ptrma_list_empty(&domain->stalled);

	if (timed)
		busy |= judge_pace(domain, ptrma_now());
	else
		progress->untimed_polls--;
	if (!ptrma_list_empty(&progress->delayed)) {
		run_delayed(domain, PTRMA_NEVER);
		busy = true;
	}
	progress->did_work = false;
	busy |= ptrma_domain_poll(domain,
				  atomic_load_explicit(&progress->last_poll, memory_order_relaxed));
	/* The application may well go back to computing now, and peers must not wait for that. */
	if (progress->for_one_wait && !domain->outstanding) {
		progress->dense_for = 0;
		arm(domain);
	}
	/* Time spent in here is no gap. */
	if (progress->did_work || (busy && !(progress->leased && progress->untimed_polls)))
		atomic_store_explicit(&progress->last_poll, ptrma_now(), memory_order_relaxed);
}

void ptrma_progress_try_poll(struct ptrma_domain *domain)
{
	if (!ptrma_lock_try_behind_gate(&domain->lock))
		return;
	ptrma_progress_poll(domain);
	ptrma_unlock(&domain->lock);
}

bool ptrma_progress_serve(struct ptrma_domain *domain)
{
	struct ptrma_progress *progress = &domain->progress;
	uint64_t now;
	bool asked;

	/* Relaxed: it is only a hint, since the thread serves whoever we do not. */
	if (atomic_load_explicit(&progress->is_costly, memory_order_relaxed) ||
	    !ptrma_lock_try_behind_gate(&domain->lock))
		return false;
	ptrma_progress_poll(domain);
	now = atomic_load_explicit(&progress->last_poll, memory_order_relaxed);
	asked = domain->requests != progress->requests_seen;
	if (asked) {
		progress->requests_seen = domain->requests;
		progress->seen_at = now;
	} else if (domain->remote_streams && now - progress->seen_at > SERVE_FOR) {
		atomic_store_explicit(&progress->is_costly, true, memory_order_relaxed);
		ptrma_progress_hand_over(domain);
	}
	ptrma_unlock(&domain->lock);
	return asked;
}

void ptrma_progress_attend(struct ptrma_domain *domain)
{
	if (domain->progress.leased || domain->progress.attended)
		return;
	domain->progress.attended = true;
	ptrma_domain_set_poll_state(domain, PTRMA_ATTENDED);
}

void ptrma_progress_stop_attending(struct ptrma_domain *domain)
{
	if (!domain->progress.attended)
		return;
	domain->progress.attended = false;
	if (domain->progress.leased)
		return;
	/* As in arm(). */
	ptrma_domain_set_poll_state(domain, PTRMA_ASLEEP);
	ptrma_domain_poll(domain,
			  atomic_load_explicit(&domain->progress.last_poll, memory_order_relaxed));
}

void ptrma_progress_hand_over(struct ptrma_domain *domain)
{
	domain->progress.dense_for = 0;
	run_delayed(domain, PTRMA_NEVER);
	if (domain->progress.leased)
		arm(domain);
	else if (!ptrma_list_empty(&domain->stalled))
		ptrma_domain_poll(domain, ptrma_now());
	ptrma_domain_drain(domain);
	domain->progress.handed_over = true;
}

bool ptrma_progress_is_awaited(struct ptrma_domain *domain, uint64_t within)
{
	struct ptrma_progress *progress = &domain->progress;

	return progress->sleepers || progress->handed_over ||
	       since_poll(progress, ptrma_now()) < within;
}

/* A lock's next holder spins all the same: asleep, it would hold up the whole queue. */
static void begin_wait(struct ptrma_progress *progress, struct ptrma_wait *wait, uint64_t now)
{
	wait->began = now;
	wait->slow_before = progress->slow_replies;
	wait->spin_end = now + (wait->slow_before < SLOW_REPLIES || wait->expects ? WAIT_SPIN : 0);
	progress->slow_replies = 0;
}

static bool sleep_in_wait(struct ptrma_domain *domain, struct ptrma_wait *wait)
{
	bool reply_due = domain->outstanding, in_time;

	ptrma_for_each_link (&domain->env, link) {
		if (link->ops->nudge)
			link->ops->nudge(link);
	}
	domain->progress.sleepers++;
	if (wait->interruptible) {
		int ret = ptrma_cond_wait_interruptible(wait->cond, &domain->lock, wait->deadline);

		in_time = ret != -ETIMEDOUT;
		wait->interrupted = ret == -EINTR;
	} else {
		in_time = ptrma_cond_wait(wait->cond, &domain->lock, wait->deadline);
	}
	domain->progress.sleepers--;
	if (reply_due && ptrma_now() - wait->began >= SLOW_REPLY)
		domain->progress.slow_replies = wait->slow_before + 1;
	return in_time;
}

bool ptrma_progress_wait(struct ptrma_domain *domain, struct ptrma_wait *wait)
{
	uint64_t now = ptrma_now();

	if (!wait->spin_end) {
		begin_wait(&domain->progress, wait, now);
		ptrma_progress_poll(domain);
		return true;
	}
	if (now >= wait->deadline && wait->timeout)
		wait->deadline = ptrma_run_time_wake_at(wait->timeout);
	if (now >= wait->deadline || wait->interrupted)
		return false;
	if (now < wait->spin_end && (domain->outstanding || wait->expects) &&
	    !ptrma_lock_wanted(&domain->lock)) {
		ptrma_progress_poll(domain);
		return true;
	}
	domain->progress.dense_for = 0;
	if (domain->progress.leased) {
		arm(domain);
	} else if (wait->before_sleep) {
		wait->before_sleep(wait);
		wait->before_sleep = NULL;
	} else {
		return sleep_in_wait(domain, wait) || wait->timeout;
	}
	return true;
}

/* Returns whether another request came. */
static bool await_requests(struct ptrma_domain *domain, uint64_t start)
{
	uint64_t first = domain->requests, seen = first, last = start;

	ptrma_domain_set_poll_state(domain, PTRMA_AWAKE);
	for (uint64_t now = start; now - last < SPIN_GAP && now - start < SPIN_MAX &&
				   !ptrma_lock_wanted(&domain->lock);) {
		bool any = ptrma_domain_poll(domain, now);

		now = ptrma_now();
		if (domain->requests != seen)
			last = now;
		if (!any)
			ptrma_cpu_relax();
		seen = domain->requests;
	}
	domain->progress.last_request = last;
	return seen != first;
}

/* Spinning in vain steals from the application, or from an origin on this very CPU: back off. */
static void spin_if_it_pays(struct ptrma_domain *domain)
{
	struct ptrma_progress *progress = &domain->progress;
	uint64_t now = ptrma_now(), gap = now - progress->last_request;

	progress->last_request = now;
	if (gap > SPIN_AFTER)
		return;
	if (progress->spin_skips) {
		progress->spin_skips--;
	} else if (await_requests(domain, now)) {
		progress->spin_penalty = 0;
	} else {
		progress->spin_penalty =
			(unsigned int)ptrma_min(2 * progress->spin_penalty + 1, SPIN_PENALTY_MAX);
		progress->spin_skips = progress->spin_penalty;
	}
}

static void serve(struct ptrma_domain *domain, const struct ptrma_events *events)
{
	struct ptrma_progress *progress = &domain->progress;
	uint64_t requests = domain->requests, now = ptrma_now();

	if (has_lapsed(progress, now)) {
		progress->leased = false;
		progress->dense_for = 0;
	}
	ptrma_loop_dispatch(&domain->env.loop, events);
	ptrma_domain_poll(domain, now);
	if (domain->requests != requests)
		atomic_store_explicit(&progress->is_costly, false, memory_order_relaxed);
	if (!progress->leased) {
		if (domain->requests != requests)
			spin_if_it_pays(domain);
		arm(domain);
	}
	progress->checking = progress->leased;
}

static void *run(void *arg)
{
	struct ptrma_domain *domain = arg;
	struct ptrma_progress *progress = &domain->progress;
	struct ptrma_events events;
	bool checking = false;

	pthread_setname_np(pthread_self(), "ptrma-progress");
	ptrma_thread_ask_to_preempt();
	ptrma_local_thread_started(&domain->env.local);
	for (;;) {
		ptrma_loop_wait(&domain->env.loop, &events, checking ? LEASE_CHECK_MS : -1);
		if (atomic_load(&progress->stop))
			return NULL;
		atomic_fetch_add_explicit(&progress->wakeups, 1, memory_order_relaxed);
		if (!events.count && !has_lapsed(progress, ptrma_now()))
			continue;
		ptrma_lock_ahead(&domain->lock);
		serve(domain, &events);
		checking = progress->checking;
		ptrma_unlock(&domain->lock);
		/* Under a flood of requests we would be back before a woken caller could run. */
		if (ptrma_lock_wanted(&domain->lock))
			sched_yield();
	}
}

int ptrma_progress_start(struct ptrma_domain *domain)
{
	const cpu_set_t *cpus = &domain->env.params.progress_cpus;
	int ret;

	ptrma_list_init(&domain->progress.delayed);
	ptrma_list_init(&domain->progress.leased_work);
	ptrma_timer_init(&domain->progress.delay_timer, on_delay_timer);
	ptrma_timer_init(&domain->progress.first_check, on_first_check);
	ret = ptrma_thread_start(&domain->progress.thread, CPU_COUNT(cpus) ? cpus : NULL, run,
				 domain);
	if (ret == EINVAL && CPU_COUNT(cpus))
		return ptrma_params_refuse(
			FI_EINVAL,
			"FI_PTRMA_PROGRESS_CPU=%.127s is refused; allowed: CPUs that this process may run on",
			getenv("FI_PTRMA_PROGRESS_CPU"));
	/* Not EAGAIN, which libfabric's users take as "call again". */
	return ret ? PTRMA_FAIL(FI_ENOMEM, DOMAIN, "cannot start the progress thread: %s",
				fi_strerror(ret))
		   : 0;
}

void ptrma_progress_stop(struct ptrma_domain *domain, uint64_t patience)
{
	if (atomic_exchange(&domain->progress.stop, true))
		return;
	ptrma_loop_kick(&domain->env.loop);
	if (patience == PTRMA_NEVER) {
		pthread_join(domain->progress.thread, NULL);
		return;
	}
	for (uint64_t timeout = ptrma_run_time() + patience; ptrma_run_time() < timeout;) {
		const struct timespec until = ptrma_wall_clock_in(PTRMA_RUN_TIME_TICK);

		if (pthread_timedjoin_np(domain->progress.thread, NULL, &until) != ETIMEDOUT)
			return;
	}
}
