/* SPDX-License-Identifier: MIT */
#include "local/hazard.h"

#include "util/run_time.h"

/* Outlasts a small access. After that its thread has probably lost the CPU. */
#define SPINS 256

/* When all are assigned, the oldest that is not kept is taken over: its thread may well have ended.
 */
PTRMA_OUT_OF_LINE unsigned int ptrma_hazards_assign(struct ptrma_hazards *hazards)
{
	const unsigned int kept = PTRMA_LAST_KEPT_SLOT, others = PTRMA_HAZARD_SLOTS - 1 - kept;
	uint64_t before = atomic_fetch_add(&hazards->assigned, 1);
	unsigned int slot =
		1 + (unsigned int)(before < kept ? before : kept + (before - kept) % others);
	uint32_t last = atomic_load(&hazards->table->last);

	while (last < slot && !atomic_compare_exchange_weak(&hazards->table->last, &last, slot))
		;
	atomic_store(&hazards->threads[slot], ptrma_thread_id());
	return slot;
}

/* A peer can write anything to its table. */
static unsigned int last_slot(struct ptrma_hazard_table *table)
{
	return (unsigned int)ptrma_min(atomic_load(&table->last), PTRMA_HAZARD_SLOTS - 1);
}

static bool matches(uint64_t word, uint64_t value, uint64_t mask)
{
	return (word & PTRMA_HAZARD_ENTRY) && !((word ^ value) & mask);
}

bool ptrma_hazard_is_set(struct ptrma_hazard_table *table, uint64_t value, uint64_t mask)
{
	for (unsigned int slot = 0, last = last_slot(table); slot <= last; slot++) {
		if (matches(atomic_load(&table->slots[slot].word), value, mask))
			return true;
	}
	return false;
}

bool ptrma_hazard_is_set_locked(struct ptrma_hazard_table *table, uint64_t value, uint64_t mask)
{
	return matches(atomic_load(&table->slots[PTRMA_LOCKED_SLOT].word), value, mask);
}

bool ptrma_hazards_drain(struct ptrma_hazards *hazards, uint64_t value, uint64_t mask,
			 uint64_t timeout)
{
	const struct timespec nap = ptrma_timespec(PTRMA_US);

	for (unsigned int slot = 1, last = last_slot(hazards->table); slot <= last; slot++) {
		_Atomic uint64_t *word = &hazards->table->slots[slot].word;
		uint64_t seen = atomic_load(word);

		for (int tries = 0; matches(seen, value, mask) && atomic_load(word) == seen;) {
			if (tries++ < SPINS)
				ptrma_cpu_relax();
			else if (ptrma_run_time() < timeout)
				nanosleep(&nap, NULL);
			else
				return false;
		}
	}
	return true;
}
