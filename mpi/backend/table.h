/* SPDX-License-Identifier: MIT */
/* What the library keeps for an MPI handle. Every call looks one up, so that takes no lock. */
#ifndef PTRMA_MPI_TABLE_H
#define PTRMA_MPI_TABLE_H

#include "relaxed.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TABLE_FIRST_BITS 7

struct table_slot {
	_Atomic uintptr_t handle; /* 0: the slot is empty, or being written */
	void *_Atomic value;
};

/* Open addressing, with linear probing. At most half of the slots are in use. */
struct table_slots {
	unsigned int shift;
	struct table_slots *smaller; /* kept, since a reader may still be in it */
	struct table_slot *at;
};

struct table {
	struct table_slot first_at[1 << TABLE_FIRST_BITS];
	struct table_slots *_Atomic slots;
	atomic_uint version; /* odd while entries move */
	size_t count;
	pthread_mutex_t lock; /* for changes; nothing is called under it */
	struct table_slots first;
};

#define TABLE_INITIALIZER(table)                                                       \
	{                                                                              \
		.slots = &(table).first, .lock = PTHREAD_MUTEX_INITIALIZER, .first = { \
			32 - TABLE_FIRST_BITS,                                         \
			.at = (table).first_at                                         \
		}                                                                      \
	}

static inline size_t table_home(unsigned int shift, uintptr_t handle)
{
	/* Fibonacci hashing, which spreads both pointers and small integers. */
	return (uint32_t)handle * UINT32_C(0x9e3779b1) >> shift;
}

/* NULL if there is none. The value may be removed meanwhile, unless the caller knows better. */
void *table_find(struct table *table, uintptr_t handle);

/*
 * For the quickest calls, which have a slower way too. It finds only an entry that is at its home
 * in the first slots, as most are. A table that has grown has none there.
 */
static inline void *table_glance(struct table *table, uintptr_t handle)
{
	const struct table_slot *home = &table->first_at[table_home(32 - TABLE_FIRST_BITS, handle)];
	void *value;

	if (UNLIKELY(home->handle != handle))
		return NULL;
	value = home->value;
	/* A writer clears the handle first, and an entry never returns to a slot. */
	return LIKELY(home->handle == handle) ? value : NULL;
}

/* The handle is not 0, and not there yet. False without memory. */
bool table_add(struct table *table, uintptr_t handle, void *value);
/* Returns the value, or NULL. */
void *table_remove(struct table *table, uintptr_t handle);
/* Removes all, and gives each value to `release`. Nobody may use the table meanwhile. */
void table_clear(struct table *table, void (*release)(void *value));

#endif
