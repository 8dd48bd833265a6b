/* SPDX-License-Identifier: MIT */
/* What the library keeps for an MPI handle. Every call looks one up, so that takes no lock. */
#ifndef PTRMA_MPI_TABLE_H
#define PTRMA_MPI_TABLE_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define TABLE_BITS 10

/* An entry stays in its chain for good, and is used again once its value is NULL. */
struct table_entry {
	_Atomic uintptr_t handle;
	void *_Atomic value;
	struct table_entry *next;
};

struct table {
	pthread_mutex_t lock; /* for changes; nothing is called under it */
	struct table_entry *_Atomic chains[1 << TABLE_BITS];
};

static inline struct table_entry *_Atomic *table_chain(struct table *table, uintptr_t handle)
{
	/* Fibonacci hashing, which spreads both pointers and small integers. */
	return &table->chains[handle * UINT64_C(0x9e3779b97f4a7c15) >> (64 - TABLE_BITS)];
}

/* NULL if there is none. Nobody may remove this handle meanwhile. */
static inline void *table_find(struct table *table, uintptr_t handle)
{
	for (struct table_entry *entry = *table_chain(table, handle); entry; entry = entry->next) {
		if (entry->handle == handle)
			return entry->value;
	}
	return NULL;
}

/* False without memory. */
bool table_add(struct table *table, uintptr_t handle, void *value);
/* Returns the value, or NULL. */
void *table_remove(struct table *table, uintptr_t handle);
/* Removes all, and gives each value to `release`. Nobody may use the table meanwhile. */
void table_clear(struct table *table, void (*release)(void *value));

#endif
