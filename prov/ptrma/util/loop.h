/* SPDX-License-Identifier: MIT */
/*
 * What a progress thread sleeps on: descriptors and timers. ptrma_loop_wait() and
 * ptrma_loop_kick() run without the domain's mutex; everything else, callbacks included, with it.
 */
#ifndef PTRMA_UTIL_LOOP_H
#define PTRMA_UTIL_LOOP_H

#include "util/list.h"

#include <stdint.h>
#include <sys/epoll.h>

/* The callback can be spurious, so it finds out by trying. */
struct ptrma_watch {
	void (*ready)(struct ptrma_watch *watch);
	int fd;
};

struct ptrma_timer {
	void (*expired)(struct ptrma_timer *timer);
	struct ptrma_list node;
	uint64_t due;
	uint64_t timeout; /* 0, or the run time for which it is started again until then */
};

struct ptrma_loop {
	int epoll_fd;
	struct ptrma_watch kick, clock;
	struct ptrma_list timers; /* soonest first */
	/*
	 * Events name descriptors, because a watch can be freed while the thread waits for the
	 * lock.
	 */
	struct ptrma_watch **by_fd;
	size_t by_fd_size;
};

struct ptrma_events {
	int count;
	struct epoll_event event[32];
};

int ptrma_loop_open(struct ptrma_loop *loop);
void ptrma_loop_close(struct ptrma_loop *loop);

int ptrma_loop_add(struct ptrma_loop *loop, struct ptrma_watch *watch, uint32_t events);
void ptrma_loop_change(struct ptrma_loop *loop, struct ptrma_watch *watch, uint32_t events);
/* Takes the place of the watch that has the same descriptor. */
void ptrma_loop_replace(struct ptrma_loop *loop, struct ptrma_watch *watch);
/* Harmless on a watch that was not added. */
void ptrma_loop_remove(struct ptrma_loop *loop, struct ptrma_watch *watch);

void ptrma_loop_wait(struct ptrma_loop *loop, struct ptrma_events *events);
void ptrma_loop_dispatch(struct ptrma_loop *loop, const struct ptrma_events *events);
void ptrma_loop_kick(struct ptrma_loop *loop);

void ptrma_timer_init(struct ptrma_timer *timer, void (*expired)(struct ptrma_timer *timer));
void ptrma_timer_start(struct ptrma_loop *loop, struct ptrma_timer *timer, uint64_t delay);
/* The same for a timeout, towards which the time that the process is stopped does not count. */
void ptrma_timer_start_timeout(struct ptrma_loop *loop, struct ptrma_timer *timer, uint64_t delay);
/* For retries: starts it unless it runs, each time for longer, until *delay is set to 0. */
void ptrma_timer_back_off(struct ptrma_loop *loop, struct ptrma_timer *timer, uint64_t *delay);
void ptrma_timer_stop(struct ptrma_loop *loop, struct ptrma_timer *timer);

static inline bool ptrma_timer_running(const struct ptrma_timer *timer)
{
	return ptrma_list_linked(&timer->node);
}

#endif
