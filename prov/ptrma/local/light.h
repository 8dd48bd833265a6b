/* SPDX-License-Identifier: MIT */
/*
 * A light handle is entered with a plain store and a light fence (util/heavy_fence.h), where any
 * other takes an atomic instruction. That instruction, and the stall behind it, would be half of
 * the cost of a small put. In return, whoever revokes such a handle or its entry takes a heavy
 * fence before reading the hazards. So a handle is made light only once it has been used often.
 */
#ifndef PTRMA_LOCAL_LIGHT_H
#define PTRMA_LOCAL_LIGHT_H

#include "local/handle.h"
#include "util/heavy_fence.h"

/* The domain's hazards, kept beside a light handle: each dependent load shows in a small put. */
struct ptrma_light {
	struct ptrma_hazards *hazards;
	struct ptrma_hazard_table *table;
	const struct ptrma_handle
		*_Atomic area; /* for locks: the member's, once it has been light */
};

/* A thread's stay in a handle, of either kind. */
struct ptrma_stay {
	_Atomic uint64_t *word;
	uint64_t uses;
	size_t slot;
};

/* Release: as in ptrma_hazard_clear(). */
static inline void ptrma_stay_end(struct ptrma_stay stay)
{
	atomic_store_explicit(stay.word, (stay.uses + 1) & PTRMA_HAZARD_USES, memory_order_release);
}

static inline struct ptrma_stay ptrma_stay_in(struct ptrma_hazard_table *table, size_t slot)
{
	_Atomic uint64_t *word = &table->slots[slot].word;

	return (struct ptrma_stay){ word, atomic_load_explicit(word, memory_order_relaxed), slot };
}

/* Without the mutex. False if the handle is not light, or the thread has no slot of its own. */
static inline bool ptrma_handle_enter_lightly(const struct ptrma_light *light,
					      const struct ptrma_handle *handle,
					      struct ptrma_stay *stay)
{
	const uint64_t hazard = atomic_load_explicit(&handle->light, memory_order_relaxed);
	const uintptr_t self = ptrma_thread_id();
	size_t slot = 1;

	if (!PTRMA_LIKELY(hazard))
		return false;
	/* Acquire: as in ptrma_hazards_own_slot(). */
	while (!PTRMA_LIKELY(atomic_load_explicit(&light->hazards->threads[slot],
						  memory_order_acquire) == self)) {
		if (++slot > PTRMA_LAST_KEPT_SLOT)
			return false;
	}
	*stay = ptrma_stay_in(light->table, slot);
	/* Release: a holder of a lock word has said so before it touches the window. */
	atomic_store_explicit(stay->word, stay->uses | hazard, memory_order_release);
	ptrma_light_fence();
	if (PTRMA_LIKELY(atomic_load_explicit(&handle->light, memory_order_acquire) == hazard &&
			 ptrma_handle_is_live(handle)))
		return true;
	ptrma_stay_end(*stay);
	return false;
}

/* Either way: lightly if there is a `light`. */
static inline bool ptrma_handle_enter_as(struct ptrma_local *local,
					 const struct ptrma_handle *handle,
					 const struct ptrma_light *light, struct ptrma_stay *stay)
{
	unsigned int slot;

	if (light)
		return ptrma_handle_enter_lightly(light, handle, stay);
	slot = ptrma_handle_enter(local, handle);
	if (slot)
		*stay = ptrma_stay_in(local->hazards.table, slot);
	return slot;
}

#endif
