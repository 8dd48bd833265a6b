/* SPDX-License-Identifier: MIT */
#include "core/progress.h"

#include "util/fd.h"
#include "util/log.h"
#include "util/thread.h"

#include <stdlib.h>
#include <sys/eventfd.h>

/*
 * Polls at most DENSE_GAP apart earn a lease after DENSE_FOR. A gap of LAPSE_GAP ends it. While a
 * reply is due any shorter gap counts, since it is likely spent in sending the request.
 */
#define DENSE_GAP (20 * PTRMA_US)
#define DENSE_FOR (50 * PTRMA_US)
#define LAPSE_GAP (60 * PTRMA_US)
/*
 * Both gaps are this long for MUTUAL_FOR after ptrma_progress_set_mutual(). Each peer wakes the
 * other's thread otherwise, which costs both more than they wait.
 */
#define MUTUAL_GAP (150 * PTRMA_US)
#define MUTUAL_FOR (2 * PTRMA_MS)
/* The timer of a lease, which pollers renew when so little of it is left. */
#define LEASE_CHECK PTRMA_MS
#define LEASE_RENEWAL (MUTUAL_GAP + 50 * PTRMA_US)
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

/* A caller that only serves polls a network for so long after a request. */
#define SERVE_FOR (2 * PTRMA_MS)

static uint64_t since_poll(const struct ptrma_progress *progress, uint64_t now)
{
	return now > progress->last_poll ? now - progress->last_poll : 0;
}

static bool is_mutual(const struct ptrma_progress *progress, uint64_t now)
{
	return now < progress->mutual_until;
}

static uint64_t gap_for(const struct ptrma_progress *progress, uint64_t usual, uint64_t now)
{
	return is_mutual(progress, now) ? MUTUAL_GAP : usual;
}

static bool has_lapsed(const struct ptrma_progress *progress, uint64_t now)
{
	return since_poll(progress, now) >= gap_for(progress, LAPSE_GAP, now);
}

void ptrma_progress_set_mutual(struct ptrma_domain *domain)
{
	domain->progress.mutual_until = ptrma_now() + MUTUAL_FOR;
}

/* Returns the first work that is not due, or NULL. */
static const struct ptrma_work *run_due(struct ptrma_list *list, uint64_t now)
{
	while (!ptrma_list_empty(list)) {
		struct ptrma_work *first = ptrma_list_first(list, struct ptrma_work, node);

		if (first->due > now)
			return first;
		ptrma_list_shift(list);
		first->run(first);
	}
	return NULL;
}

PTRMA_OUT_OF_LINE static void run_delayed(struct ptrma_domain *domain, uint64_t now)
{
	struct ptrma_progress *progress = &domain->progress;
	const struct ptrma_work *next = run_due(&progress->delayed, now);

	if (!next)
		ptrma_timer_stop(&domain->env.loop, &progress->delay_timer);
	else if (!ptrma_timer_running(&progress->delay_timer))
		ptrma_timer_start(&domain->env.loop, &progress->delay_timer, next->due - now);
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
	work->due = progress->last_poll + domain->env.params.flush_delay;
	ptrma_list_append(&progress->leased_work, &work->node);
}

/* Arm, fence, look again: whatever a peer sent without ringing is found by this poll. */
void ptrma_progress_arm_but(struct ptrma_domain *domain, const struct ptrma_link *spared)
{
	struct ptrma_progress *progress = &domain->progress;
	const uint64_t now = ptrma_now();

	ptrma_domain_set_poll_state_but(
		domain, progress->attended && !spared ? PTRMA_ATTENDED : PTRMA_ASLEEP, spared);
	ptrma_domain_poll_armed(domain, now);
	/* After the poll, which under a lease may delay more. */
	run_delayed(domain, spared ? PTRMA_NEVER : now);
	run_due(&progress->leased_work, PTRMA_NEVER);
	ptrma_domain_drain(domain);
}

PTRMA_OUT_OF_LINE void ptrma_progress_arm(struct ptrma_domain *domain)
{
	struct ptrma_progress *progress = &domain->progress;

	/* A longer lease may well come back first, and the kernel's timer is costly to set. */
	if (progress->for_one_wait)
		ptrma_timer_stop(&domain->env.loop, &progress->lease_timer);
	progress->leased = progress->for_one_wait = false;
	ptrma_progress_arm_but(domain, NULL);
}

/* Waking the thread to look would cost the poller's CPU several times as much. */
static void renew_lease(struct ptrma_domain *domain, uint64_t now)
{
	struct ptrma_progress *progress = &domain->progress;
	struct ptrma_timer *timer = &progress->lease_timer;

	if (!ptrma_timer_running(timer) ||
	    (progress->dense_for >= DENSE_FOR && timer->due < now + LEASE_RENEWAL))
		ptrma_timer_start(&domain->env.loop, timer, LEASE_CHECK);
}

static void take_lease(struct ptrma_domain *domain, uint64_t now)
{
	struct ptrma_progress *progress = &domain->progress;

	progress->leased = true;
	progress->for_one_wait = progress->dense_for < DENSE_FOR;
	progress->after_gap = false;
	ptrma_domain_set_poll_state(domain, PTRMA_POLLING);
	if (progress->for_one_wait)
		ptrma_timer_start(&domain->env.loop, &progress->lease_timer, AWAITING_CHECK);
	else
		renew_lease(domain, now);
}

/* The thread checks the lease whenever it is awake. */
static void on_lease_timer(struct ptrma_timer *timer)
{
}

static uint64_t lease_price(const struct ptrma_domain *domain)
{
	const struct ptrma_progress *progress = &domain->progress;

	return progress->after_gap && domain->outstanding && !progress->attended ? AWAITING_FOR
										 : DENSE_FOR;
}

/* Returns whether the lease has begun or ended. */
PTRMA_OUT_OF_LINE static bool judge_pace(struct ptrma_domain *domain, uint64_t now)
{
	struct ptrma_progress *progress = &domain->progress;
	const bool had_reply_due = domain->outstanding || progress->has_delivered;
	uint64_t gap = since_poll(progress, now);

	progress->handed_over = progress->has_delivered = false;
	if (has_lapsed(progress, now)) {
		progress->after_gap = true;
		progress->dense_for = 0;
	} else if (had_reply_due || gap <= gap_for(progress, DENSE_GAP, now)) {
		progress->dense_for += gap;
	}
	progress->last_poll = now;
	run_due(&progress->leased_work, now);
	progress->untimed_polls = gap < BRISK_GAP ? UNTIMED_POLLS : 0;
	if (progress->leased && progress->dense_for) {
		renew_lease(domain, now);
		return false;
	}
	if (progress->leased)
		ptrma_progress_arm(domain);
	else if (progress->dense_for >= lease_price(domain))
		take_lease(domain, now);
	else
		return false;
	return true;
}

PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE void ptrma_progress_poll(struct ptrma_domain *domain)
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
	busy |= ptrma_domain_poll(domain, progress->last_poll);
	/* The application may well go back to computing now, and peers must not wait for that. */
	if (progress->for_one_wait && !domain->outstanding) {
		progress->dense_for = 0;
		ptrma_progress_arm(domain);
	}
	/* Time spent in here is no gap. */
	if (progress->did_work || (busy && !(progress->leased && progress->untimed_polls)))
		progress->last_poll = ptrma_now();
}

void ptrma_progress_try_poll(struct ptrma_domain *domain)
{
	if (!ptrma_lock_try_behind_gate(&domain->lock))
		return;
	ptrma_progress_poll(domain);
	ptrma_unlock(&domain->lock);
}

static bool serve_once(struct ptrma_domain *domain)
{
	struct ptrma_progress *progress = &domain->progress;
	uint64_t now;
	bool asked;

	ptrma_progress_poll(domain);
	now = progress->last_poll;
	/* Such a caller mostly passes by without waiting, and calls again at once. */
	progress->skips_serve = progress->leased && is_mutual(progress, now);
	asked = domain->requests != progress->requests_seen;
	if (asked) {
		progress->requests_seen = domain->requests;
		progress->seen_at = now;
	} else if (domain->remote_streams && now - progress->seen_at > SERVE_FOR) {
		atomic_store_explicit(&progress->is_costly, true, memory_order_relaxed);
		ptrma_progress_hand_over(domain);
	}
	return asked;
}

bool ptrma_progress_serve(struct ptrma_domain *domain)
{
	struct ptrma_progress *progress = &domain->progress;
	bool asked = false;

	/* Relaxed: it is only a hint, since the thread serves whoever we do not. */
	if (atomic_load_explicit(&progress->is_costly, memory_order_relaxed) ||
	    !ptrma_lock_try_behind_gate(&domain->lock))
		return false;
	if (progress->skips_serve)
		progress->skips_serve = false;
	else
		asked = serve_once(domain);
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
	/* As in ptrma_progress_arm_but(). */
	ptrma_domain_set_poll_state(domain, PTRMA_ASLEEP);
	ptrma_domain_poll_armed(domain, domain->progress.last_poll);
}

void ptrma_progress_hand_over(struct ptrma_domain *domain)
{
	domain->progress.dense_for = 0;
	run_delayed(domain, PTRMA_NEVER);
	if (domain->progress.leased)
		ptrma_progress_arm(domain);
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
	/* A peer that takes turns with the application may be waiting for it, too. */
	if (gap <= SPIN_AFTER && !is_mutual(progress, now) &&
	    !ptrma_spin_skips(&progress->thread_spin))
		ptrma_spin_judge(&progress->thread_spin, await_requests(domain, now));
}

static void serve(struct ptrma_domain *domain, const struct ptrma_events *events)
{
	struct ptrma_progress *progress = &domain->progress;
	const size_t outstanding = domain->outstanding;
	uint64_t requests = domain->requests, now = ptrma_now();

	/* A caller that sleeps looks at one link only, and peers ring once for each arming. */
	if (has_lapsed(progress, now) || progress->sleeps_on_input) {
		progress->leased = false;
		progress->dense_for = 0;
	}
	ptrma_loop_dispatch(&domain->env.loop, events);
	ptrma_domain_poll(domain, now);
	progress->has_delivered |= domain->outstanding < outstanding;
	/* That time is no gap either, as we may have had the poller's CPU, and did have its mutex.
	 */
	progress->last_poll += ptrma_now() - now;
	if (domain->requests != requests)
		atomic_store_explicit(&progress->is_costly, false, memory_order_relaxed);
	if (progress->leased) {
		renew_lease(domain, now);
		return;
	}
	if (domain->requests != requests)
		spin_if_it_pays(domain);
	ptrma_progress_arm(domain);
}

static void *run(void *arg)
{
	struct ptrma_domain *domain = arg;
	struct ptrma_progress *progress = &domain->progress;
	struct ptrma_events events;

	pthread_setname_np(pthread_self(), "ptrma-progress");
	ptrma_thread_ask_to_preempt();
	ptrma_local_thread_started(&domain->env.local);
	for (;;) {
		ptrma_loop_wait(&domain->env.loop, &events);
		if (atomic_load(&progress->stop))
			return NULL;
		atomic_fetch_add_explicit(&progress->wakeups, 1, memory_order_relaxed);
		ptrma_lock_ahead(&domain->lock);
		serve(domain, &events);
		ptrma_unlock(&domain->lock);
		/* Under a flood of requests we would be back before a woken caller could run. */
		if (ptrma_lock_wanted(&domain->lock))
			sched_yield();
	}
}

static int open_wake_fd(struct ptrma_domain *domain)
{
	struct ptrma_progress *progress = &domain->progress;

	ptrma_for_each_link (&domain->env, link) {
		if (link->ops->input_fd)
			progress->input = link;
	}
	progress->wake_fd = progress->input ? PTRMA_FD(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) : -1;
	return progress->input && progress->wake_fd < 0
		       ? PTRMA_FAIL_ERRNO(DOMAIN, "cannot make a descriptor for blocking calls")
		       : 0;
}

static int start_thread(struct ptrma_domain *domain)
{
	const cpu_set_t *cpus = &domain->env.params.progress_cpus;
	int ret = ptrma_thread_start(&domain->progress.thread, CPU_COUNT(cpus) ? cpus : NULL, run,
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

int ptrma_progress_start(struct ptrma_domain *domain)
{
	int ret;

	ptrma_list_init(&domain->progress.delayed);
	ptrma_list_init(&domain->progress.leased_work);
	ptrma_timer_init(&domain->progress.delay_timer, on_delay_timer);
	ptrma_timer_init(&domain->progress.lease_timer, on_lease_timer);
	ret = open_wake_fd(domain);
	if (!ret && (ret = start_thread(domain)))
		ptrma_fd_close(&domain->progress.wake_fd);
	return ret;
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
