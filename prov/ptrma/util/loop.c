/* SPDX-License-Identifier: MIT */
#include "util/loop.h"

#include "util/fd.h"
#include "util/log.h"
#include "util/run_time.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#define RETRY_FIRST (20 * PTRMA_US)
#define RETRY_MAX (2 * PTRMA_MS)

static struct ptrma_timer *soonest(struct ptrma_loop *loop)
{
	if (ptrma_list_empty(&loop->timers))
		return NULL;
	return ptrma_list_first(&loop->timers, struct ptrma_timer, node);
}

static bool is_soonest(const struct ptrma_loop *loop, const struct ptrma_timer *timer)
{
	return loop->timers.next == &timer->node;
}

/* Setting the clock also clears its expiries. With no timer it is off. */
static void set_clock(struct ptrma_loop *loop)
{
	const struct ptrma_timer *timer = soonest(loop);
	struct itimerspec setting = { .it_value = ptrma_timespec(timer ? timer->due : 0) };

	timerfd_settime(loop->clock.fd, TFD_TIMER_ABSTIME, &setting, NULL);
}

static void insert(struct ptrma_loop *loop, struct ptrma_timer *timer, uint64_t due)
{
	struct ptrma_list *next = &loop->timers;

	timer->due = due;
	/* From the end, where a new timer mostly belongs. */
	while (next->prev != &loop->timers &&
	       container_of(next->prev, struct ptrma_timer, node)->due > due)
		next = next->prev;
	ptrma_list_append(next, &timer->node);
}

static void run_timers(struct ptrma_watch *watch)
{
	struct ptrma_loop *loop = container_of(watch, struct ptrma_loop, clock);
	uint64_t now = ptrma_now();

	for (struct ptrma_timer *timer; (timer = soonest(loop)) && timer->due <= now;) {
		uint64_t again = timer->timeout ? ptrma_run_time_wake_at(timer->timeout) : 0;

		ptrma_list_shift(&loop->timers);
		if (again)
			insert(loop, timer, again);
		else
			timer->expired(timer);
	}
	set_clock(loop);
}

static void clear_kick(struct ptrma_watch *watch)
{
	eventfd_t kicks;

	eventfd_read(watch->fd, &kicks);
}

int ptrma_loop_open(struct ptrma_loop *loop)
{
	int ret;

	*loop = (struct ptrma_loop){ .kick = { clear_kick, -1 }, .clock = { run_timers, -1 } };
	ptrma_list_init(&loop->timers);
	loop->epoll_fd = PTRMA_FD(epoll_create1(EPOLL_CLOEXEC));
	if (loop->epoll_fd >= 0)
		loop->kick.fd = PTRMA_FD(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (loop->kick.fd >= 0)
		loop->clock.fd =
			PTRMA_FD(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
	if (loop->clock.fd < 0)
		ret = PTRMA_FAIL_ERRNO(DOMAIN, "cannot make the progress thread's descriptors");
	else if (!(ret = ptrma_loop_add(loop, &loop->kick, EPOLLIN)))
		ret = ptrma_loop_add(loop, &loop->clock, EPOLLIN);
	if (ret)
		ptrma_loop_close(loop);
	return ret;
}

void ptrma_loop_close(struct ptrma_loop *loop)
{
	ptrma_fd_close(&loop->clock.fd);
	ptrma_fd_close(&loop->kick.fd);
	ptrma_fd_close(&loop->epoll_fd);
	free(loop->by_fd);
}

static int control(struct ptrma_loop *loop, int command, int fd, uint32_t events)
{
	struct epoll_event event = { .events = events, .data.u64 = (uint64_t)fd };

	return epoll_ctl(loop->epoll_fd, command, fd, &event);
}

int ptrma_loop_add(struct ptrma_loop *loop, struct ptrma_watch *watch, uint32_t events)
{
	const size_t entry = sizeof(struct ptrma_watch *);

	if ((size_t)watch->fd >= loop->by_fd_size) {
		size_t size = 2 * (size_t)watch->fd + 64;
		struct ptrma_watch **grown = realloc(loop->by_fd, size * entry);

		if (!grown)
			return PTRMA_FAIL(FI_ENOMEM, DOMAIN, "no memory to watch a descriptor");
		memset(grown + loop->by_fd_size, 0, (size - loop->by_fd_size) * entry);
		loop->by_fd = grown;
		loop->by_fd_size = size;
	}
	if (control(loop, EPOLL_CTL_ADD, watch->fd, events))
		return PTRMA_FAIL_ERRNO(DOMAIN, "cannot watch a descriptor");
	loop->by_fd[watch->fd] = watch;
	return 0;
}

void ptrma_loop_change(struct ptrma_loop *loop, struct ptrma_watch *watch, uint32_t events)
{
	control(loop, EPOLL_CTL_MOD, watch->fd, events);
}

void ptrma_loop_replace(struct ptrma_loop *loop, struct ptrma_watch *watch)
{
	assert((size_t)watch->fd < loop->by_fd_size && loop->by_fd[watch->fd]);
	loop->by_fd[watch->fd] = watch;
}

void ptrma_loop_remove(struct ptrma_loop *loop, struct ptrma_watch *watch)
{
	if ((size_t)watch->fd >= loop->by_fd_size || loop->by_fd[watch->fd] != watch)
		return;
	control(loop, EPOLL_CTL_DEL, watch->fd, 0);
	loop->by_fd[watch->fd] = NULL;
}

void ptrma_loop_wait(struct ptrma_loop *loop, struct ptrma_events *events)
{
	int count = epoll_wait(loop->epoll_fd, events->event, count_of(events->event), -1);

	events->count = count < 0 ? 0 : count;
}

void ptrma_loop_dispatch(struct ptrma_loop *loop, const struct ptrma_events *events)
{
	for (int i = 0; i < events->count; i++) {
		struct ptrma_watch *watch = loop->by_fd[events->event[i].data.u64];

		if (watch)
			watch->ready(watch);
	}
}

void ptrma_loop_kick(struct ptrma_loop *loop)
{
	eventfd_write(loop->kick.fd, 1);
}

void ptrma_timer_init(struct ptrma_timer *timer, void (*expired)(struct ptrma_timer *timer))
{
	timer->expired = expired;
	ptrma_list_init(&timer->node);
}

PTRMA_OUT_OF_LINE void ptrma_timer_start(struct ptrma_loop *loop, struct ptrma_timer *timer,
					 uint64_t delay)
{
	bool was_soonest = is_soonest(loop, timer);

	ptrma_list_remove(&timer->node);
	timer->timeout = 0;
	insert(loop, timer, ptrma_now() + delay);
	if (was_soonest || is_soonest(loop, timer))
		set_clock(loop);
}

void ptrma_timer_start_timeout(struct ptrma_loop *loop, struct ptrma_timer *timer, uint64_t delay)
{
	ptrma_timer_start(loop, timer, ptrma_min(delay, PTRMA_RUN_TIME_TICK));
	timer->timeout = ptrma_run_time() + delay;
}

void ptrma_timer_back_off(struct ptrma_loop *loop, struct ptrma_timer *timer, uint64_t *delay)
{
	if (ptrma_timer_running(timer))
		return;
	*delay = ptrma_min(2 * *delay + RETRY_FIRST, RETRY_MAX);
	ptrma_timer_start(loop, timer, *delay);
}

void ptrma_timer_stop(struct ptrma_loop *loop, struct ptrma_timer *timer)
{
	bool was_soonest = is_soonest(loop, timer);

	ptrma_list_remove(&timer->node);
	if (was_soonest)
		set_clock(loop);
}
