/* SPDX-License-Identifier: MIT */
/*
 * Wait objects. A CQ, counter or EQ is a waiter, which says whether it is ready; a set, the user's
 * or a private one, shows whether any of its members is.
 *
 * Locks are taken in this order: a set's members, the member's own, the set's state.
 */
#ifndef PTRMA_OFI_WAITSET_H
#define PTRMA_OFI_WAITSET_H

#include "util/list.h"

#include <rdma/fi_eq.h>
#include <stdatomic.h>

struct ptrma_waitset;

struct ptrma_waiter {
	/*
	 * Takes the member's lock and calls ptrma_waiter_update(). If the caller is about to sleep,
	 * it also hands progress to the thread and uses up what is only a notice. Returns whether
	 * it was ready.
	 */
	bool (*look)(struct ptrma_waiter *waiter, bool to_sleep);
	enum fi_wait_obj type;
	struct ptrma_waitset *_Atomic set; /* a private one is made when the user asks for it */
	bool ready;			   /* as the set knows it; under the member's lock */
	struct ptrma_list node;
};

int ptrma_waiter_open(struct ptrma_waiter *waiter, enum fi_wait_obj type, struct fid_wait *set,
		      bool (*look)(struct ptrma_waiter *waiter, bool to_sleep));
void ptrma_waiter_close(struct ptrma_waiter *waiter);
/* FI_GETWAIT and FI_GETWAITOBJ. */
int ptrma_waiter_control(struct ptrma_waiter *waiter, int command, void *arg);

void ptrma_waiter_tell_set(struct ptrma_waiter *waiter, bool ready);

static inline bool ptrma_waiter_in_set(struct ptrma_waiter *waiter)
{
	return atomic_load_explicit(&waiter->set, memory_order_acquire);
}

/* With the member's lock. */
static inline void ptrma_waiter_update(struct ptrma_waiter *waiter, bool ready)
{
	if (ptrma_waiter_in_set(waiter) && ready != waiter->ready)
		ptrma_waiter_tell_set(waiter, ready);
}

int ptrma_wait_open(struct fid_fabric *fabric, struct fi_wait_attr *attr, struct fid_wait **set);
/* For a caller who is about to sleep. */
bool ptrma_waitset_any_ready(struct fid *set);

#endif
