/* SPDX-License-Identifier: MIT */
#include "table.h"

#include <stdlib.h>

bool table_add(struct table *table, uintptr_t handle, void *value)
{
	struct table_entry *_Atomic *chain = table_chain(table, handle);
	struct table_entry *entry;

	pthread_mutex_lock(&table->lock);
	for (entry = *chain; entry && entry->value;)
		entry = entry->next;
	if (!entry && (entry = calloc(1, sizeof(*entry)))) {
		entry->next = *chain;
		*chain = entry;
	}
	if (entry) {
		entry->value = value;
		entry->handle = handle;
	}
	pthread_mutex_unlock(&table->lock);
	return entry;
}

void table_remove(struct table *table, uintptr_t handle)
{
	pthread_mutex_lock(&table->lock);
	for (struct table_entry *entry = *table_chain(table, handle); entry; entry = entry->next) {
		if (entry->handle == handle) {
			entry->handle = 0;
			entry->value = NULL;
		}
	}
	pthread_mutex_unlock(&table->lock);
}
