/* SPDX-License-Identifier: MIT */
/* An origin with several threads, on one endpoint or on the contexts of a scalable one. */
#ifndef TESTS_THREADS_H
#define TESTS_THREADS_H

#include <pthread.h>

#include "pair.h"

#define MAX_THREADS 48
#define CONTEXT_BITS 6

enum sharing {
	ONE_ENDPOINT,
	OWN_CONTEXTS,
	CONTEXTS_ON_ONE_CQ
};

struct context {
	struct fid_ep *ep;
	struct fid_cq *cq;
};

/* The node's counters of reads and writes, if it has them, count for all contexts. */
struct contexts {
	struct node node;
	enum sharing sharing;
	size_t count;
	struct context tx[MAX_THREADS], rx[MAX_THREADS];
};

/* With ONE_ENDPOINT, every context is the node's endpoint. opts may be NULL. */
void contexts_open(struct contexts *contexts, enum sharing sharing, size_t count,
		   const struct node_opts *opts);
/* Passes over a context whose ep is NULL. */
void contexts_close(struct contexts *contexts);

typedef void thread_fn(size_t index, void *arg);

struct threads {
	size_t count;
	struct thread {
		pthread_t id;
		size_t index;
		thread_fn *fn;
		void *arg;
	} at[MAX_THREADS];
};

void threads_start(struct threads *threads, size_t count, thread_fn *fn, void *arg);
void threads_join(struct threads *threads);
void threads_run(size_t count, thread_fn *fn, void *arg);

/* The shortest sleep. On waking, the thread preempts another in the middle of its call. */
void nap(void);

/* Repeats a call while it gives -FI_EAGAIN. Another thread must be reading the CQ, if it fills. */
#define RETRY(call)                                   \
	__extension__({                               \
		ssize_t ret_;                         \
		while ((ret_ = (call)) == -FI_EAGAIN) \
			nap();                        \
		ret_;                                 \
	})

/* Before any domain is open. */
void progress_thread_hook(void);
/* This process's progress thread is late at its next wake-up, as on a busy host. */
void progress_thread_delay(void);

/* For a hunt for a race: true for `least` rounds, and then until ms have passed since round 0. */
bool keep_hunting(size_t round, size_t least, unsigned int ms);

#endif
