/* SPDX-License-Identifier: MIT */
/*
 * The part of a window's lock that peers on the same host can take by themselves, while nobody is
 * queued for it. Each has a seat, by which the owner clears what a dead one held: so readers are
 * bits, where a count could not tell whether its holder had been counted yet.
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

#define PTRMA_SEATS 320
#define PTRMA_NO_SEAT UINT16_MAX

struct ptrma_latch {
	_Atomic uint32_t word;	 /* the writer's seat plus one, under an enum ptrma_bar */
	_Atomic uint16_t holder; /* the same seat plus one, once the writer has seen no reader */
	_Atomic uint16_t ranks;	 /* members below this rank may take it; the rest ask the owner */
	_Atomic uint64_t readers[PTRMA_SEATS / 64];
};

enum ptrma_bar {
	PTRMA_BAR_NONE = 0,
	PTRMA_BAR_WRITERS = 1 << 16,
	PTRMA_BAR_ALL = 1 << 17,
};

static inline bool ptrma_latch_admits(struct ptrma_latch *latch, uint32_t rank)
{
	return rank < atomic_load_explicit(&latch->ranks, memory_order_relaxed);
}

/* A peer's side. After a refusal it must send a request, as the owner may have seen the attempt. */
bool ptrma_latch_take(struct ptrma_latch *latch, unsigned int seat, bool exclusive);
/* True if the owner must be told, because somebody is queued. */
bool ptrma_latch_drop(struct ptrma_latch *latch, unsigned int seat, bool exclusive);

/* The owner's side. */
void ptrma_latch_admit(struct ptrma_latch *latch, uint32_t ranks);
/* Whether this seat has the exclusive lock, and is not merely trying for it. */
bool ptrma_latch_held_by(struct ptrma_latch *latch, unsigned int seat);
void ptrma_latch_bar(struct ptrma_latch *latch, enum ptrma_bar bar);
/* PTRMA_NO_SEAT if there is none. */
unsigned int ptrma_latch_writer(struct ptrma_latch *latch);
size_t ptrma_latch_readers(struct ptrma_latch *latch);

#endif
