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

static void *vacate(struct table_entry *entry)
{
	entry->handle = 0;
	return atomic_exchange(&entry->value, NULL);
}

void *table_remove(struct table *table, uintptr_t handle)
{
	void *value = NULL;

	pthread_mutex_lock(&table->lock);
	for (struct table_entry *entry = *table_chain(table, handle); entry; entry = entry->next) {
		if (entry->handle == handle)
			value = vacate(entry);
	}
	pthread_mutex_unlock(&table->lock);
	return value;
}

void table_clear(struct table *table, void (*release)(void *value))
{
	for (size_t i = 0; i < 1 << TABLE_BITS; i++) {
		for (struct table_entry *entry = table->chains[i]; entry; entry = entry->next) {
			if (entry->value)
				release(vacate(entry));
		}
	}
}
