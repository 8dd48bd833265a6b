/* SPDX-License-Identifier: MIT */
/*
 * The memory monitor. An adapter keeps using the pages that were registered, even if the program
 * maps others at their addresses. A userfaultfd blocks such a call until its event is read, which
 * gives us time to revoke the keys. Only the event names the range, so we revoke all keys. A
 * monitor for memory that no peer can reach need not block: it reads the event at once, and then
 * tells us.
 *
 * These functions need the domain's mutex. The thread that reads the events takes neither that lock
 * nor malloc's, because the blocked caller may hold either.
 */
#ifndef PTRMA_VERBS_MONITOR_H
#define PTRMA_VERBS_MONITOR_H

#include "util/loop.h"

#include <pthread.h>

struct verbs_monitored {
	struct ptrma_list node;
	uint64_t start, end; /* whole pages */
	bool replaced;
};

enum verbs_monitor_state {
	VERBS_MONITOR_UNUSED,
	VERBS_MONITOR_RUNNING,
	VERBS_MONITOR_OFF,
};

struct verbs_monitor {
	enum verbs_monitor_state state;
	struct ptrma_loop *loop;
	bool blocks;
	/* Called by the progress thread. If we block, it deregisters the memory of every range. */
	void (*revoke)(struct verbs_monitor *monitor);
	struct ptrma_watch alarm;
	int events_fd, stop_fd;
	pthread_t thread;
	size_t room; /* for more ranges: each can split a mapping in three */

	/* A leaf lock, never held while allocating. It guards the rest, and `replaced`. */
	pthread_mutex_t lock;
	pthread_cond_t answered;
	struct ptrma_list ranges; /* changed only with the domain's mutex too */
	uint64_t alarms, answers;
	bool changing; /* an event is not yet read */
	bool stop;
};

void ptrma_verbs_monitor_init(struct verbs_monitor *monitor, struct ptrma_loop *loop, bool blocks,
			      void (*revoke)(struct verbs_monitor *monitor));
/* May be repeated. */
void ptrma_verbs_monitor_stop(struct verbs_monitor *monitor);

/*
 * Call before each pinning. Returns 0; -EAGAIN while memory is changing; or another negative errno
 * if the range must never be pinned. `range` starts zeroed; remove it whatever the result.
 */
int ptrma_verbs_monitor_add(struct verbs_monitor *monitor, struct verbs_monitored *range,
			    uint64_t base, uint64_t len);
void ptrma_verbs_monitor_remove(struct verbs_monitor *monitor, struct verbs_monitored *range);

/* A range that shares a page with these bytes and is not replaced, or NULL. */
struct verbs_monitored *ptrma_verbs_monitor_find(struct verbs_monitor *monitor, uint64_t base,
						 uint64_t len);
/* Whether every change that the program has begun has been recorded. One system call. */
bool ptrma_verbs_monitor_is_settled(const struct verbs_monitor *monitor);
bool ptrma_verbs_monitor_replaced(struct verbs_monitor *monitor,
				  const struct verbs_monitored *range);

#endif
