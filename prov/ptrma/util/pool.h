/* SPDX-License-Identifier: MIT */
/*
 * A domain's pool of fixed-size aligned slots, for frames and bounce buffers. It takes no memory
 * until first used and then grows in blocks, up to a cap. Every call needs the domain's mutex.
 */
#ifndef PTRMA_UTIL_POOL_H
#define PTRMA_UTIL_POOL_H

#include "util/list.h"
#include "util/lock.h"

#include <stdio.h>

/* Control traffic may use the last slots, so that data never blocks a reply. */
enum ptrma_slot_class {
	PTRMA_SLOT_DATA,
	PTRMA_SLOT_CONTROL,
};

struct ptrma_slot {
	char *data;
	uint32_t index;
};

/*
 * A link that must register memory with a device before it can send from it. A block is a mapping
 * of its own, so that it can be left out of a forked child.
 */
struct ptrma_registrar {
	int (*add)(struct ptrma_registrar *registrar, size_t block, void *base, size_t len);
	void (*remove)(struct ptrma_registrar *registrar, size_t block);
	struct ptrma_list node;
};

struct ptrma_pool {
	struct ptrma_lock *lock;
	struct ptrma_cond given;
	struct ptrma_list registrars;
	size_t slot_size, stride, align;
	uint32_t cap, reserve, block_slots;
	uint32_t slots, used, high_water;
	uint32_t first_free;
	char **blocks;
	struct ptrma_slot_state *states;
};

void ptrma_pool_init(struct ptrma_pool *pool, struct ptrma_lock *lock);
void ptrma_pool_destroy(struct ptrma_pool *pool);

/* -FI_EBUSY once the pool has memory. `align` is a power of two. */
int ptrma_pool_tune(struct ptrma_pool *pool, size_t slot_size, uint32_t count, size_t align);

/* Registers the existing blocks, and later each new one. A failure leaves none registered. */
int ptrma_pool_attach(struct ptrma_pool *pool, struct ptrma_registrar *registrar);
void ptrma_pool_detach(struct ptrma_pool *pool, struct ptrma_registrar *registrar);

/*
 * With a deadline of 0, -FI_EAGAIN if no slot is free. With another, sleeps without the lock until
 * one is, or -FI_ETIMEDOUT. Any other error is a failure to grow.
 */
int ptrma_pool_take(struct ptrma_pool *pool, enum ptrma_slot_class class, uint64_t deadline,
		    struct ptrma_slot *slot);

/* Grows until `count` slots are free, or the cap is reached. */
int ptrma_pool_provide(struct ptrma_pool *pool, uint32_t count);

/* Clears *slot. -FI_EINVAL, and no change, for a slot that is not taken from this pool. */
int ptrma_pool_give(struct ptrma_pool *pool, struct ptrma_slot *slot);

/* Sleeps without the lock until the slot's present holder gives it back, or -FI_ETIMEDOUT. */
int ptrma_pool_await(struct ptrma_pool *pool, struct ptrma_slot slot, uint64_t deadline);

void ptrma_pool_dump(const struct ptrma_pool *pool, FILE *out);

#endif
