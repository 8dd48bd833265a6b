/* SPDX-License-Identifier: MIT */
#include "core/progress.h"

#include "core/domain.h"
#include "util/log.h"
#include "util/thread.h"

#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Polls at most DENSE_GAP apart earn a lease after DENSE_FOR. A gap of LAPSE_GAP ends it. */
#define DENSE_GAP (20 * PTRMA_US)
#define DENSE_FOR (50 * PTRMA_US)
#define LAPSE_GAP (60 * PTRMA_US)
#define LEASE_CHECK_MS 1
/* So much earns one for the first wait after a gap, lest its answer wake the thread as well. */
#define AWAITING_FOR (2 * PTRMA_US)
/* That one is checked sooner, since a few polls promise little. */
#define AWAITING_CHECK (200 * PTRMA_US)
/* The clock costs as much as an empty poll. While it moves this little, so many go without. */
#define BRISK_GAP (4 * PTRMA_US)
#define UNTIMED_POLLS 15

/* Requests this close together make the thread wait LINGER_GAP for another, instead of sleeping. */
#define LINGER_AFTER (150 * PTRMA_US)
#define LINGER_GAP (50 * PTRMA_US)
#define LINGER_MAX PTRMA_MS
#define LINGER_PENALTY_MAX 255

/* A blocking call polls this long for answers that are due, which is less than a sleep costs. */
#define WAIT_SPIN (40 * PTRMA_US)
/* After so many answers in a row that took this long, the CPU is better left to who owes them. */
#define SLOW_ANSWERS 2
#define SLOW_ANSWER (3 * WAIT_SPIN)

static uint64_t since_poll(struct ptrma_progress *progress, uint64_t now)
{
	uint64_t last = atomic_load_explicit(&progress->last_poll, memory_order_relaxed);

	return now > last ? now - last : 0;
}

static void run_delayed(struct ptrma_engine *engine, uint64_t now)
{
	struct ptrma_progress *progress = &engine->progress;

	while (!ptrma_list_empty(&progress->delayed)) {
		struct ptrma_delayed *first =
			ptrma_list_first(&progress->delayed, struct ptrma_delayed, node);

		if (first->due > now) {
			if (!ptrma_timer_running(&progress->delay_timer))
				ptrma_timer_start(&engine->env.loop, &progress->delay_timer,
						  first->due - now);
			return;
		}
		ptrma_list_shift(&progress->delayed);
		first->run(first);
	}
	ptrma_timer_stop(&engine->env.loop, &progress->delay_timer);
}

static void on_delay_timer(struct ptrma_timer *timer)
{
	run_delayed(container_of(timer, struct ptrma_engine, progress.delay_timer), ptrma_now());
}

void ptrma_progress_delay(struct ptrma_engine *engine, struct ptrma_delayed *delayed)
{
	struct ptrma_progress *progress = &engine->progress;

	if (ptrma_list_linked(&delayed->node))
		return;
	delayed->due = ptrma_now() + engine->env.params.flush_delay;
	ptrma_list_append(&progress->delayed, &delayed->node);
	if (!progress->leased && !ptrma_timer_running(&progress->delay_timer))
		ptrma_timer_start(&engine->env.loop, &progress->delay_timer,
				  engine->env.params.flush_delay);
}

/* Arm, fence, look again: whatever a peer sent without ringing is found by this poll. */
static void arm(struct ptrma_engine *engine)
{
	uint64_t now = ptrma_now();

	engine->progress.leased = engine->progress.for_one_wait = false;
	ptrma_timer_stop(&engine->env.loop, &engine->progress.first_check);
	ptrma_engine_attend(engine, PTRMA_ASLEEP);
	run_delayed(engine, now);
	ptrma_engine_poll(engine, now);
}

static void take_lease(struct ptrma_engine *engine)
{
	struct ptrma_progress *progress = &engine->progress;

	progress->leased = true;
	progress->for_one_wait = progress->dense_for < DENSE_FOR;
	progress->after_gap = false;
	ptrma_engine_attend(engine, PTRMA_POLLING);
	if (progress->for_one_wait)
		ptrma_timer_start(&engine->env.loop, &progress->first_check, AWAITING_CHECK);
	else if (!progress->checking)
		ptrma_timer_start(&engine->env.loop, &progress->first_check,
				  LEASE_CHECK_MS * PTRMA_MS);
}

/* The thread checks the lease whenever it is awake. */
static void on_first_check(struct ptrma_timer *timer)
{
}

static uint64_t lease_price(const struct ptrma_engine *engine)
{
	return engine->progress.after_gap && engine->outstanding ? AWAITING_FOR : DENSE_FOR;
}

/* Returns whether the lease has begun or ended. */
static bool judge_pace(struct ptrma_engine *engine, uint64_t now)
{
	struct ptrma_progress *progress = &engine->progress;
	uint64_t gap = since_poll(progress, now);

	progress->after_gap |= gap >= LAPSE_GAP;
	if (gap >= LAPSE_GAP)
		progress->dense_for = 0;
	else if (gap <= DENSE_GAP)
		progress->dense_for += gap;
	atomic_store_explicit(&progress->last_poll, now, memory_order_relaxed);
	progress->untimed_polls = gap < BRISK_GAP ? UNTIMED_POLLS : 0;
	if (progress->leased && !progress->dense_for)
		arm(engine);
	else if (!progress->leased && progress->dense_for >= lease_price(engine))
		take_lease(engine);
	else
		return false;
	return true;
}

PTRMA_OUT_OF_LINE void ptrma_progress_poll(struct ptrma_engine *engine)
{
	struct ptrma_progress *progress = &engine->progress;
	bool timed = !progress->leased || !progress->untimed_polls;
	bool busy = !ptrma_list_empty(&engine->stalled);

	if (timed)
		busy |= judge_pace(engine, ptrma_now());
	else
		progress->untimed_polls--;
	if (!ptrma_list_empty(&progress->delayed)) {
		run_delayed(engine, PTRMA_NEVER);
		busy = true;
	}
	progress->toiled = false;
	busy |= ptrma_engine_poll(engine,
				  atomic_load_explicit(&progress->last_poll, memory_order_relaxed));
	/* The application may well go back to computing now, and peers must not wait for that. */
	if (progress->for_one_wait && !engine->outstanding) {
		progress->dense_for = 0;
		arm(engine);
	}
	/* Time spent in here is no gap. */
	if (progress->toiled || (busy && !(progress->leased && progress->untimed_polls)))
		atomic_store_explicit(&progress->last_poll, ptrma_now(), memory_order_relaxed);
}

void ptrma_progress_hand_over(struct ptrma_engine *engine)
{
	engine->progress.dense_for = 0;
	run_delayed(engine, PTRMA_NEVER);
	if (engine->progress.leased)
		arm(engine);
	else if (!ptrma_list_empty(&engine->stalled))
		ptrma_engine_poll(engine, ptrma_now());
	ptrma_engine_settle(engine);
}

/* A lock's next holder spins all the same: asleep, it would hold up the whole queue. */
static void begin_wait(struct ptrma_progress *progress, struct ptrma_wait *wait, uint64_t now)
{
	wait->began = now;
	wait->slow_before = progress->slow_answers;
	wait->spin_end = now + (wait->slow_before < SLOW_ANSWERS || wait->expects ? WAIT_SPIN : 0);
	progress->slow_answers = 0;
}

static bool sleep_in_wait(struct ptrma_engine *engine, struct ptrma_wait *wait)
{
	bool answer_due = engine->outstanding, in_time;

	ptrma_for_each_link (&engine->env, link) {
		if (link->ops->nudge)
			link->ops->nudge(link);
	}
	if (wait->interruptible) {
		int ret = ptrma_cond_wait_interruptible(wait->cond, &engine->lock, wait->deadline);

		in_time = ret != -ETIMEDOUT;
		wait->interrupted = ret == -EINTR;
	} else {
		in_time = ptrma_cond_wait(wait->cond, &engine->lock, wait->deadline);
	}
	if (answer_due && ptrma_now() - wait->began >= SLOW_ANSWER)
		engine->progress.slow_answers = wait->slow_before + 1;
	return in_time;
}

bool ptrma_progress_wait(struct ptrma_engine *engine, struct ptrma_wait *wait)
{
	uint64_t now = ptrma_now();

	if (!wait->spin_end) {
		begin_wait(&engine->progress, wait, now);
		ptrma_progress_poll(engine);
		return true;
	}
	if (now >= wait->deadline || wait->interrupted)
		return false;
	if (now < wait->spin_end && (engine->outstanding || wait->expects) &&
	    !ptrma_lock_wanted(&engine->lock)) {
		ptrma_progress_poll(engine);
		return true;
	}
	engine->progress.dense_for = 0;
	if (!engine->progress.leased)
		return sleep_in_wait(engine, wait);
	arm(engine);
	return true;
}

/* Returns whether another request came. */
static bool await_requests(struct ptrma_engine *engine, uint64_t start)
{
	uint64_t first = engine->requests, seen = first, last = start;

	ptrma_engine_attend(engine, PTRMA_AWAKE);
	for (uint64_t now = start; now - last < LINGER_GAP && now - start < LINGER_MAX &&
				   !ptrma_lock_wanted(&engine->lock);) {
		bool any = ptrma_engine_poll(engine, now);

		now = ptrma_now();
		if (engine->requests != seen)
			last = now;
		if (!any)
			ptrma_cpu_relax();
		seen = engine->requests;
	}
	engine->progress.last_request = last;
	return seen != first;
}

/* Lingering in vain steals from the application, or from an origin on this very CPU: back off. */
static void linger_if_it_pays(struct ptrma_engine *engine)
{
	struct ptrma_progress *progress = &engine->progress;
	uint64_t now = ptrma_now(), gap = now - progress->last_request;

	progress->last_request = now;
	if (gap > LINGER_AFTER)
		return;
	if (progress->linger_skips) {
		progress->linger_skips--;
	} else if (await_requests(engine, now)) {
		progress->linger_penalty = 0;
	} else {
		progress->linger_penalty = (unsigned int)ptrma_min(2 * progress->linger_penalty + 1,
								   LINGER_PENALTY_MAX);
		progress->linger_skips = progress->linger_penalty;
	}
}

static void serve(struct ptrma_engine *engine, const struct ptrma_events *events)
{
	struct ptrma_progress *progress = &engine->progress;
	uint64_t requests = engine->requests, now = ptrma_now();

	if (since_poll(progress, now) >= LAPSE_GAP) {
		progress->leased = false;
		progress->dense_for = 0;
	}
	ptrma_loop_dispatch(&engine->env.loop, events);
	ptrma_engine_poll(engine, now);
	if (!progress->leased) {
		if (engine->requests != requests)
			linger_if_it_pays(engine);
		arm(engine);
	}
	progress->checking = progress->leased;
}

/* From Linux 6.12, a short slice lets this thread preempt a computing one. Older ones ignore it. */
static void ask_for_short_slice(void)
{
	struct {
		uint32_t size, policy;
		uint64_t flags;
		int32_t nice;
		uint32_t priority;
		uint64_t runtime, deadline, period;
	} attr = { 0 };

	if (syscall(SYS_sched_getattr, 0, &attr, sizeof(attr), 0) || attr.policy != SCHED_OTHER)
		return;
	attr.runtime = 100 * PTRMA_US;
	syscall(SYS_sched_setattr, 0, &attr, 0);
}

static void *run(void *arg)
{
	struct ptrma_engine *engine = arg;
	struct ptrma_progress *progress = &engine->progress;
	struct ptrma_events events;
	bool checking = false;

	pthread_setname_np(pthread_self(), "ptrma-progress");
	ask_for_short_slice();
	ptrma_for_each_link (&engine->env, link) {
		if (link->ops->thread_started)
			link->ops->thread_started(link);
	}
	for (;;) {
		ptrma_loop_wait(&engine->env.loop, &events, checking ? LEASE_CHECK_MS : -1);
		if (atomic_load(&progress->stop))
			return NULL;
		atomic_fetch_add_explicit(&progress->wakeups, 1, memory_order_relaxed);
		if (!events.count && since_poll(progress, ptrma_now()) < LAPSE_GAP)
			continue;
		ptrma_lock_ahead(&engine->lock);
		serve(engine, &events);
		checking = progress->checking;
		ptrma_unlock(&engine->lock);
		/* Under a flood of requests we would be back before a woken caller could run. */
		if (ptrma_lock_wanted(&engine->lock))
			sched_yield();
	}
}

int ptrma_progress_start(struct ptrma_engine *engine)
{
	const cpu_set_t *cpus = &engine->env.params.progress_cpus;
	int ret;

	ptrma_list_init(&engine->progress.delayed);
	ptrma_timer_init(&engine->progress.delay_timer, on_delay_timer);
	ptrma_timer_init(&engine->progress.first_check, on_first_check);
	ret = ptrma_thread_start(&engine->progress.thread, CPU_COUNT(cpus) ? cpus : NULL, run,
				 engine);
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

void ptrma_progress_stop(struct ptrma_engine *engine, uint64_t patience)
{
	struct timespec until;

	if (atomic_exchange(&engine->progress.stop, true))
		return;
	ptrma_loop_kick(&engine->env.loop);
	if (patience == PTRMA_NEVER) {
		pthread_join(engine->progress.thread, NULL);
		return;
	}
	until = ptrma_wall_clock_in(patience);
	pthread_timedjoin_np(engine->progress.thread, NULL, &until);
}
