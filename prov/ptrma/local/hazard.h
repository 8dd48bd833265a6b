/* SPDX-License-Identifier: MIT */
/*
 * Hazard pointers. While a thread accesses a peer's region or lock word, its slot names that entry
 * of the peer's directory. The slots are in shared memory, so one store holds off two parties: the
 * owner who closes the region, and the thread of this process that would unmap it.
 *
 * The accessor sets its slot and then checks that the entry is live. The others revoke the entry
 * and then read the slots. All four steps are seq_cst, so at least one side sees the other.
 * tests/model/revoke.pml checks this. A light handle (light.h) moves the cost of that to the
 * others.
 */
#ifndef PTRMA_LOCAL_HAZARD_H
#define PTRMA_LOCAL_HAZARD_H

#include "util/util.h"

#include <stdbool.h>

#define PTRMA_HAZARD_SLOTS 32
/* This slot belongs to whoever holds the domain's mutex, so that thread never lacks one. */
#define PTRMA_LOCKED_SLOT 0
/* Those after it, up to this one, each stay with the thread that first gets it. */
#define PTRMA_LAST_KEPT_SLOT 15

/*
 * A slot's word has a connection's id, an entry's index, and a count of uses. By the count, a
 * waiter can tell that an access has ended although the next one has already begun.
 */
#define PTRMA_HAZARD_USES ((UINT64_C(1) << 14) - 1)
#define PTRMA_HAZARD_ENTRY (~PTRMA_HAZARD_USES)
#define PTRMA_HAZARD_CONN (~UINT64_C(0) << 33)

static inline uint64_t ptrma_hazard_value(uint32_t conn_id, uint32_t entry)
{
	return (uint64_t)conn_id << 33 | (uint64_t)entry << 14;
}

struct ptrma_hazard_table {
	_Atomic uint32_t last; /* no slot after this one has ever been used */
	struct {
		/* Two cache lines each, since CPUs prefetch lines in pairs. */
		_Alignas(2 * PTRMA_CACHE_LINE) _Atomic uint64_t word;
	} slots[PTRMA_HAZARD_SLOTS];
};

struct ptrma_hazards {
	struct ptrma_hazard_table *table;
	/*
	 * The thread that last used each slot. Past the kept ones this is only a hint, which keeps
	 * a slot in one CPU's cache. Thread-local storage would cost a library call, or could make
	 * dlopen() fail.
	 */
	_Atomic uintptr_t threads[PTRMA_HAZARD_SLOTS];
	_Atomic uint64_t assigned;
};

unsigned int ptrma_hazards_assign(struct ptrma_hazards *hazards);

/* The calling thread's slot, which is never PTRMA_LOCKED_SLOT. */
static inline unsigned int ptrma_hazards_own_slot(struct ptrma_hazards *hazards)
{
	uintptr_t self = ptrma_thread_id();

	for (unsigned int slot = 1; slot < PTRMA_HAZARD_SLOTS; slot++) {
		/* Acquire: whoever assigned the slot has raised the table's `last`. */
		if (atomic_load_explicit(&hazards->threads[slot], memory_order_acquire) == self)
			return slot;
	}
	return ptrma_hazards_assign(hazards);
}

/* False if another thread is using the slot, as happens when there are more threads than slots. */
static inline bool ptrma_hazard_set(struct ptrma_hazards *hazards, unsigned int slot,
				    uint64_t value)
{
	_Atomic uint64_t *word = &hazards->table->slots[slot].word;
	uint64_t uses = atomic_load_explicit(word, memory_order_relaxed) & PTRMA_HAZARD_USES;

	return atomic_compare_exchange_strong(word, &uses, uses | value);
}

/* Release: the access is over for whoever sees the slot change. */
static inline void ptrma_hazard_clear(struct ptrma_hazards *hazards, unsigned int slot)
{
	_Atomic uint64_t *word = &hazards->table->slots[slot].word;
	uint64_t uses = atomic_load_explicit(word, memory_order_relaxed) + 1;

	atomic_store_explicit(word, uses & PTRMA_HAZARD_USES, memory_order_release);
}

/* Whether a slot of a peer's table matches `value` in the bits of `mask`. */
bool ptrma_hazard_is_set(struct ptrma_hazard_table *table, uint64_t value, uint64_t mask);
/* The same for PTRMA_LOCKED_SLOT alone. */
bool ptrma_hazard_is_set_locked(struct ptrma_hazard_table *table, uint64_t value, uint64_t mask);

/*
 * Waits until this process's threads have ended the matching accesses that are under way. The
 * caller may hold the domain's mutex, which no access waits for. False at that run time.
 */
bool ptrma_hazards_drain(struct ptrma_hazards *hazards, uint64_t value, uint64_t mask,
			 uint64_t timeout);

#endif
