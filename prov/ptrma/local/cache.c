/* SPDX-License-Identifier: MIT */
#include "local/cache.h"

#include <stdlib.h>

struct ptrma_handle *ptrma_cache_get(struct ptrma_handle_cache *cache, fi_addr_t target,
				     uint64_t key)
{
	struct ptrma_cache_table *table = cache->table;
	struct ptrma_handle *handle = ptrma_cache_peek(cache, target, key);

	if (!table)
		cache->table = table = calloc(1, sizeof(*table));
	if (table && !handle)
		table->at[ptrma_cache_index(target, key)] = handle = calloc(1, sizeof(*handle));
	return handle;
}

void ptrma_cache_unbind_all(struct ptrma_handle_cache *cache)
{
	struct ptrma_cache_table *table = cache->table;

	for (size_t i = 0; table && i < count_of(table->at); i++) {
		if (table->at[i])
			ptrma_handle_unbind(table->at[i]);
	}
}

void ptrma_cache_destroy(struct ptrma_handle_cache *cache)
{
	struct ptrma_cache_table *table = cache->table;

	ptrma_cache_unbind_all(cache);
	for (size_t i = 0; table && i < count_of(table->at); i++)
		free(table->at[i]);
	free(table);
}
