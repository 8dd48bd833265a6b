/* SPDX-License-Identifier: MIT */
/*
 * The part of a window's lock that peers on the same host can take by themselves, while nobody is
 * queued for it. Each has a local rank, by which the owner clears what a dead one held: so readers
 * are bits, where a count could not tell whether its holder had been counted yet.
 *
 * The word and the readers are seq_cst. Each party announces itself and then looks at the others,
 * so of two that conflict at least one backs off.
 */
#ifndef PTRMA_LOCAL_LOCKWORD_H
#define PTRMA_LOCAL_LOCKWORD_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PTRMA_LOCAL_RANKS 320
#define PTRMA_NO_LOCAL_RANK UINT16_MAX

struct ptrma_lockword {
	_Atomic uint32_t word; /* the writer's local rank plus one, under an enum ptrma_waiters */
	_Atomic uint16_t
		holder; /* the same local rank plus one, once the writer has seen no reader */
	_Atomic uint16_t ranks; /* members below this rank may take it; the rest ask the owner */
	_Atomic uint64_t readers[PTRMA_LOCAL_RANKS / 64];
};

enum ptrma_waiters {
	PTRMA_WAITERS_NONE = 0,
	PTRMA_WAITERS_BLOCK_WRITERS = 1 << 16,
	PTRMA_WAITERS_BLOCK_ALL = 1 << 17,
};

static inline bool ptrma_lockword_admits(struct ptrma_lockword *lockword, uint32_t rank)
{
	return rank < atomic_load_explicit(&lockword->ranks, memory_order_relaxed);
}

/* A peer's side. After a refusal it must send a request, as the owner may have seen the attempt. */
bool ptrma_lockword_take(struct ptrma_lockword *lockword, unsigned int local_rank, bool exclusive);
/* True if the owner must be told, because somebody is queued. */
bool ptrma_lockword_drop(struct ptrma_lockword *lockword, unsigned int local_rank, bool exclusive);

/* The owner's side. */
void ptrma_lockword_admit(struct ptrma_lockword *lockword, uint32_t ranks);
/* Whether this local rank has the exclusive lock, and is not merely trying for it. */
bool ptrma_lockword_held_by(struct ptrma_lockword *lockword, unsigned int local_rank);
void ptrma_lockword_set_waiters(struct ptrma_lockword *lockword, enum ptrma_waiters waiters);
/* PTRMA_NO_LOCAL_RANK if there is none. */
unsigned int ptrma_lockword_writer(struct ptrma_lockword *lockword);
size_t ptrma_lockword_readers(struct ptrma_lockword *lockword);

#endif
