/* SPDX-License-Identifier: MIT */
/*
 * The memory monitor. An adapter keeps using the pages that were registered, even if the program
 * maps others at their addresses. A userfaultfd blocks such a call until its event is read, which
 * gives us time to revoke the keys. Only the event names the range, so we revoke all keys.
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
	/* Deregisters the memory of every range. The progress thread calls it. */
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

void ptrma_verbs_monitor_init(struct verbs_monitor *monitor, struct ptrma_loop *loop,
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

#endif
