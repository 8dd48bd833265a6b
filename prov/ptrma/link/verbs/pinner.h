/* SPDX-License-Identifier: MIT */
/*
 * Registers the program's memory. That takes up to milliseconds, so a thread of its own does it,
 * while the domain goes on. These functions need the domain's mutex, which the thread never takes.
 */
#ifndef PTRMA_VERBS_PINNER_H
#define PTRMA_VERBS_PINNER_H

#include "link/verbs/device.h"
#include "link/verbs/wire.h"
#include "util/loop.h"

#include <pthread.h>

/* The most memory that one registration covers, and that it may add to what has been touched. */
#define VERBS_PIN_MAX VERBS_BLOCK_MAX
#define VERBS_UNTOUCHED_MAX VERBS_BLOCK_MIN

struct verbs_pin_attr {
	uintptr_t base;
	size_t len;
	int access; /* with a remote right, the I/O addresses are random */
	/* The part that is about to be accessed, and so gets its pages in any case. */
	uintptr_t needed;
	size_t needed_len;
	bool only_private; /* fail if any of it is mapped shared */
};

struct verbs_pin {
	struct verbs_pin_attr attr;
	uint64_t iova;
	struct ptrma_list node;
	unsigned int users;
	bool done; /* until then the rest is the thread's */
	struct ibv_mr *mr;
	int error; /* without `mr`; ENODATA if too much of the memory is untouched */
};

struct verbs_pinner {
	const struct verbs_device *device;
	struct ibv_pd *pd;
	struct ptrma_loop *loop;
	/* Some pins are done. The progress thread calls it. */
	void (*progressed)(struct verbs_pinner *pinner);
	struct ptrma_watch wake;
	pthread_t thread;
	bool running;
	bool hides_pages; /* libibverbs leaves registered pages out of a forked child */

	/* A leaf lock, which guards the rest. */
	pthread_mutex_t lock;
	pthread_cond_t queued;
	struct ptrma_list todo, finished;
	bool stop;
};

void ptrma_verbs_pinner_init(struct verbs_pinner *pinner, const struct verbs_device *device,
			     struct ptrma_loop *loop, void (*progressed)(struct verbs_pinner *));
int ptrma_verbs_pinner_open(struct verbs_pinner *pinner, struct ibv_pd *pd, bool hides_pages);
/* May be repeated. Pins that are not done fail. */
void ptrma_verbs_pinner_close(struct verbs_pinner *pinner);

/* Returns a pin with one user that is not done yet; NULL without memory, or once closed. */
struct verbs_pin *ptrma_verbs_pin(struct verbs_pinner *pinner, const struct verbs_pin_attr *attr);
/* Deregisters now, if it is done. False if the adapter may still reach the memory. */
bool ptrma_verbs_pin_revoke(struct verbs_pinner *pinner, struct verbs_pin *pin);
/* Takes a user away, at any stage. After the last one, the thread deregisters. */
void ptrma_verbs_pin_put(struct verbs_pinner *pinner, struct verbs_pin *pin);

static inline bool verbs_pin_failed(const struct verbs_pin *pin)
{
	return pin->done && !pin->mr;
}

#endif
