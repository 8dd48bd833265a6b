/* SPDX-License-Identifier: MIT */
/* How a blocking call waits: it polls for replies that are due, and then sleeps. */
#include "core/progress.h"

#include <poll.h>
#include <sys/eventfd.h>

/* A blocking call polls this long for replies that are due, which is less than a sleep costs. */
#define WAIT_SPIN (40 * PTRMA_US)
/* After so many replies in a row that took this long, the CPU is better left to who owes them. */
#define SLOW_REPLIES 2
#define SLOW_REPLY (3 * WAIT_SPIN)
/* A caller that is woken by input misses the signal handlers that run while it is awake. */
#define INPUT_SLEEP_MAX PTRMA_MS

/* A lock's next holder spins all the same: asleep, it would hold up the whole queue. */
static void begin_wait(struct ptrma_domain *domain, struct ptrma_wait *wait, uint64_t now)
{
	struct ptrma_progress *progress = &domain->progress;
	const bool spins =
		wait->expects || (progress->slow_replies < SLOW_REPLIES &&
				  !(domain->outstanding && ptrma_spin_skips(&progress->wait_spin)));

	wait->began = now;
	wait->slow_before = progress->slow_replies;
	wait->spin_end = now + (spins ? WAIT_SPIN : 0);
	progress->slow_replies = 0;
}

static int sleep_on_cond(struct ptrma_domain *domain, const struct ptrma_wait *wait)
{
	if (wait->interruptible)
		return ptrma_cond_wait_interruptible(wait->cond, &domain->lock, wait->deadline);
	return ptrma_cond_wait(wait->cond, &domain->lock, wait->deadline) ? 0 : -ETIMEDOUT;
}

/*
 * A reply then wakes the caller itself, and not the thread first. The lease goes on, so that the
 * thread still takes over if the caller does not come back, as from a signal handler.
 */
static int sleep_on_input(struct ptrma_domain *domain, const struct ptrma_wait *wait, uint64_t now,
			  bool *has_input)
{
	struct ptrma_progress *progress = &domain->progress;
	const struct timespec timeout = ptrma_timespec(wait->deadline - now);
	struct pollfd fds[] = { { progress->input->ops->input_fd(progress->input), POLLIN, 0 },
				{ progress->wake_fd, POLLIN, 0 } };
	eventfd_t wakes;
	int ret;

	progress->sleeps_on_input = true;
	wait->cond->wake_fd = &progress->wake_fd;
	ptrma_progress_arm_but(domain, progress->input);
	ptrma_unlock(&domain->lock);
	ret = ppoll(fds, count_of(fds), wait->deadline == PTRMA_NEVER ? NULL : &timeout, NULL);
	ret = ret < 0 && errno == EINTR && wait->interruptible ? -EINTR : 0;
	ptrma_lock(&domain->lock);
	if (!wait->cond->wake_fd)
		eventfd_read(progress->wake_fd, &wakes);
	wait->cond->wake_fd = NULL;
	progress->sleeps_on_input = false;
	if (progress->leased)
		ptrma_domain_set_poll_state(domain, PTRMA_POLLING);
	*has_input = fds[0].revents;
	return ret;
}

/* Whether a reply is due that may come by the link on which a caller can sleep. */
static bool expects_input(const struct ptrma_domain *domain)
{
	return domain->outstanding && domain->input_streams;
}

static bool sleep_in_wait(struct ptrma_domain *domain, struct ptrma_wait *wait, uint64_t now)
{
	struct ptrma_progress *progress = &domain->progress;
	const bool reply_due = domain->outstanding, is_networked = expects_input(domain);
	bool has_input = false;
	int ret;

	ptrma_for_each_link (&domain->env, link) {
		if (link->ops->nudge)
			link->ops->nudge(link);
	}
	progress->sleepers++;
	ret = progress->leased ? sleep_on_input(domain, wait, now, &has_input)
			       : sleep_on_cond(domain, wait);
	progress->sleepers--;
	wait->interrupted = ret == -EINTR;
	now = ptrma_now();
	if (reply_due && now - wait->began >= SLOW_REPLY)
		progress->slow_replies = wait->slow_before + 1;
	else if (reply_due && wait->spin_end > wait->began)
		ptrma_spin_judge(&progress->wait_spin, false);
	/* A short sleep is no gap, so calls that follow each other closely earn a lease too. */
	if (is_networked && now - wait->began < SLOW_REPLY)
		progress->last_poll = now;
	/* The poll also ends a lease that was only for this wait. */
	if (has_input || (progress->leased && progress->for_one_wait && !domain->outstanding))
		ptrma_progress_poll(domain);
	return ret != -ETIMEDOUT;
}

bool ptrma_progress_wait(struct ptrma_domain *domain, struct ptrma_wait *wait)
{
	struct ptrma_progress *progress = &domain->progress;
	uint64_t now = ptrma_now();

	if (!wait->spin_end) {
		begin_wait(domain, wait, now);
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
		if (!domain->outstanding)
			ptrma_spin_judge(&progress->wait_spin, true);
		return true;
	}
	if (!expects_input(domain) || progress->sleeps_on_input ||
	    (wait->interruptible && now - wait->began >= INPUT_SLEEP_MAX)) {
		progress->dense_for = 0;
		if (progress->leased) {
			ptrma_progress_arm(domain);
			return true;
		}
	}
	if (!wait->before_sleep)
		return sleep_in_wait(domain, wait, now) || wait->timeout;
	wait->before_sleep(wait);
	wait->before_sleep = NULL;
	return true;
}
