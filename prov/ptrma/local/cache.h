/* SPDX-License-Identifier: MIT */
/*
 * A transmit context's handles, for the calls that name their region by address and key. It is a
 * direct-mapped cache, so a program with endless keys takes bounded memory. A handle is reused in
 * place and freed only with the cache, which lets a thread pick one without the mutex.
 */
#ifndef PTRMA_LOCAL_CACHE_H
#define PTRMA_LOCAL_CACHE_H

#include "local/handle.h"

#define PTRMA_CACHE_BITS 10

struct ptrma_cache_table {
	struct ptrma_handle *_Atomic at[1 << PTRMA_CACHE_BITS];
};

/* Zero is empty. */
struct ptrma_handle_cache {
	struct ptrma_cache_table *_Atomic table;
};

/* The members of one window have consecutive addresses and one key, so they never collide. */
static inline size_t ptrma_cache_index(fi_addr_t target, uint64_t key)
{
	return (target + (key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - PTRMA_CACHE_BITS))) %
	       (1 << PTRMA_CACHE_BITS);
}

/*
 * Without the mutex: NULL, or a handle that may be for another region. Acquire, since the table and
 * the handle were cleared before they were stored.
 */
static inline struct ptrma_handle *ptrma_cache_peek(struct ptrma_handle_cache *cache,
						    fi_addr_t target, uint64_t key)
{
	struct ptrma_cache_table *table = atomic_load_explicit(&cache->table, memory_order_acquire);

	return table ? atomic_load_explicit(&table->at[ptrma_cache_index(target, key)],
					    memory_order_acquire)
		     : NULL;
}

/* The rest need the mutex. The first is as above, but gives NULL only without memory. */
struct ptrma_handle *ptrma_cache_get(struct ptrma_handle_cache *cache, fi_addr_t target,
				     uint64_t key);
void ptrma_cache_unbind_all(struct ptrma_handle_cache *cache);
void ptrma_cache_destroy(struct ptrma_handle_cache *cache);

#endif
