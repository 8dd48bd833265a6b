/* SPDX-License-Identifier: MIT */
#include "table.h"

#include <stdlib.h>

static size_t mask_of(const struct table_slots *slots)
{
	return SIZE_MAX >> slots->shift;
}

/* The handle's slot, or the empty one that ends its run. */
static size_t place_of(const struct table_slots *slots, uintptr_t handle)
{
	size_t at = table_home(slots->shift, handle);

	for (uintptr_t found; (found = slots->at[at].handle) && found != handle;)
		at = (at + 1) & mask_of(slots);
	return at;
}

void *table_find(struct table *table, uintptr_t handle)
{
	unsigned int version = table->version;
	void *value = table_peek(table, handle);

	if (value || (!(version & 1) && table->version == version))
		return value;
	pthread_mutex_lock(&table->lock);
	value = table_peek(table, handle);
	pthread_mutex_unlock(&table->lock);
	return value;
}

/* Release, here and below: a reader that sees one store has seen all before it. */
static void fill(struct table_slot *slot, uintptr_t handle, void *value)
{
	atomic_store_explicit(&slot->value, value, memory_order_release);
	atomic_store_explicit(&slot->handle, handle, memory_order_release);
}

static void vacate(struct table_slot *slot)
{
	atomic_store_explicit(&slot->handle, 0, memory_order_release);
}

static bool grow(struct table *table)
{
	struct table_slots *old = table->slots;
	struct table_slots *slots =
		calloc(1, sizeof(*slots) + 2 * (mask_of(old) + 1) * sizeof(*slots->at));

	if (!slots)
		return false;
	*slots = (struct table_slots){ old->shift - 1, old, (struct table_slot *)(slots + 1) };
	for (size_t i = 0; i <= mask_of(old); i++) {
		if (old->at[i].handle)
			fill(&slots->at[place_of(slots, old->at[i].handle)], old->at[i].handle,
			     old->at[i].value);
	}
	table->slots = slots;
	return true;
}

bool table_add(struct table *table, uintptr_t handle, void *value)
{
	bool has_room;

	pthread_mutex_lock(&table->lock);
	has_room = table->count <= mask_of(table->slots) / 2 || grow(table);
	if (has_room) {
		fill(&table->slots->at[place_of(table->slots, handle)], handle, value);
		table->count++;
	}
	pthread_mutex_unlock(&table->lock);
	return has_room;
}

/* Moves later entries of the run back, so that no marker of the removal has to stay. */
static void close_gap(struct table_slots *slots, size_t gap)
{
	const size_t mask = mask_of(slots);

	vacate(&slots->at[gap]);
	for (size_t at = (gap + 1) & mask; slots->at[at].handle; at = (at + 1) & mask) {
		uintptr_t handle = slots->at[at].handle;

		if (((at - table_home(slots->shift, handle)) & mask) >= ((at - gap) & mask)) {
			fill(&slots->at[gap], handle, slots->at[at].value);
			vacate(&slots->at[gap = at]);
		}
	}
}

void *table_remove(struct table *table, uintptr_t handle)
{
	void *value;

	pthread_mutex_lock(&table->lock);
	value = table_peek(table, handle);
	if (value) {
		table->version++;
		close_gap(table->slots, place_of(table->slots, handle));
		table->version++;
		table->count--;
	}
	pthread_mutex_unlock(&table->lock);
	return value;
}

void table_clear(struct table *table, void (*release)(void *value))
{
	struct table_slots *slots = table->slots;

	for (size_t i = 0; i <= mask_of(slots); i++) {
		if (slots->at[i].handle) {
			vacate(&slots->at[i]);
			release(slots->at[i].value);
		}
	}
	table->count = 0;
}
