/* SPDX-License-Identifier: MIT */
#include "table.h"

#include <stdlib.h>

static size_t mask_of(const struct table_slots *slots)
{
	return UINT32_MAX >> slots->shift;
}

/* The handle's slot, or the empty one that ends its run. */
static size_t place_of(const struct table_slots *slots, uintptr_t handle)
{
	size_t at = table_home(slots->shift, handle);

	for (uintptr_t found; (found = slots->at[at].handle) && found != handle;)
		at = (at + 1) & mask_of(slots);
	return at;
}

/* It may miss an entry while another thread moves entries. */
static void *peek(struct table *table, uintptr_t handle)
{
	const struct table_slots *slots = table->slots;
	const struct table_slot *slot = &slots->at[place_of(slots, handle)];
	void *value;

	if (slot->handle != handle)
		return NULL;
	/* As in table_glance(). */
	value = slot->value;
	return slot->handle == handle ? value : NULL;
}

void *table_find(struct table *table, uintptr_t handle)
{
	unsigned int version = table->version;
	void *value = peek(table, handle);

	if (value || (!(version & 1) && table->version == version))
		return value;
	pthread_mutex_lock(&table->lock);
	value = peek(table, handle);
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
	atomic_store_explicit(&slot->value, NULL, memory_order_release);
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
	table->version++;
	table->slots = slots;
	for (size_t i = 0; old == &table->first && i <= mask_of(old); i++)
		vacate(&old->at[i]);
	table->version++;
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
	value = peek(table, handle);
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
			void *value = slots->at[i].value;

			vacate(&slots->at[i]);
			release(value);
		}
	}
	table->count = 0;
}
