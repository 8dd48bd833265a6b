/* SPDX-License-Identifier: MIT */
/*
 * The part of a window's lock that peers on the same host take by themselves. Each has a local
 * rank, by which the owner clears what a dead one held: so readers and waiters are bits, where a
 * count could not tell whether its process had been counted yet.
 *
 * The word and the readers give exclusion. They are seq_cst: each party announces itself and then
 * looks at the others, so of two that conflict at least one backs off.
 *
 * Tickets give the order. A waiter draws one, and tries only when it has the oldest. The owner's
 * queue waits in the same line, with the ticket of its first request. Nobody is ever given the
 * lock, so a waiter may leave or die at any step. tests/model/lockword.pml checks all this.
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
	_Atomic uint32_t word; /* the writer's local rank plus one, under the owner's flags */
	/* The same local rank plus one, once the writer has seen no reader. */
	_Atomic uint32_t holder;
	_Atomic uint32_t queue_ticket; /* with PTRMA_LOCKWORD_QUEUED */
	/* Set for good, before the first bit past ranks[0]. Until then nobody need look there. */
	_Atomic uint32_t is_wide;
	struct {
		_Atomic uint64_t readers, waiters;
	} ranks[PTRMA_LOCAL_RANKS / 64];
};

/* The owner's flags. */
enum {
	PTRMA_LOCKWORD_BLOCKS_WRITERS = 1 << 16,
	PTRMA_LOCKWORD_BLOCKS_ALL = 1 << 17,
	/* A request waits in the owner's queue, so the owner must be told of each release. */
	PTRMA_LOCKWORD_QUEUED = 1 << 18,
	/* A holder lets go only when the owner asks it to, so a writer must send a request. */
	PTRMA_LOCKWORD_CACHED = 1 << 19,
};

/* All of a domain's locks share these, since a process seldom waits for two of them at once. */
struct ptrma_tickets {
	_Atomic uint32_t next;
	_Atomic uint32_t of[PTRMA_LOCAL_RANKS];
};

static inline bool ptrma_ticket_is_older(uint32_t ticket, uint32_t other)
{
	return (int32_t)(ticket - other) < 0;
}

static inline uint32_t ptrma_ticket_draw(struct ptrma_tickets *tickets)
{
	return atomic_fetch_add(&tickets->next, 1);
}

enum ptrma_take {
	PTRMA_TAKEN,
	PTRMA_TAKEN_TELL, /* and the owner must be told, as its first request may now follow */
	PTRMA_BUSY,
	PTRMA_BUSY_ASK, /* the caller must send a request, since the owner may have seen this try */
	PTRMA_UNTRIED,	/* the lock word has not been touched */
};

/* A peer's side. The first passes nobody who waits. */
enum ptrma_take ptrma_lockword_take(struct ptrma_lockword *lockword, unsigned int local_rank,
				    bool exclusive);
/*
 * Draws a ticket unless the peer is waiting already, and tries if that is the oldest. *oldest
 * changes whenever the line moves.
 */
enum ptrma_take ptrma_lockword_take_in_turn(struct ptrma_lockword *lockword,
					    struct ptrma_tickets *tickets, unsigned int local_rank,
					    bool exclusive, uint32_t *oldest);
/* These two return true if the owner must be told. */
bool ptrma_lockword_drop(struct ptrma_lockword *lockword, unsigned int local_rank, bool exclusive);
bool ptrma_lockword_stop_waiting(struct ptrma_lockword *lockword, unsigned int local_rank);
bool ptrma_lockword_is_awaited(struct ptrma_lockword *lockword);
bool ptrma_lockword_is_cached(struct ptrma_lockword *lockword);

/* The owner's side. */
bool ptrma_lockword_awaited_by(struct ptrma_lockword *lockword, unsigned int local_rank);
/* Whether this local rank has the exclusive lock, and is not merely trying for it. */
bool ptrma_lockword_held_by(struct ptrma_lockword *lockword, unsigned int local_rank);
void ptrma_lockword_set_flags(struct ptrma_lockword *lockword, uint32_t flags);
/* The oldest of `ticket` and the waiters' tickets. */
uint32_t ptrma_lockword_oldest(struct ptrma_lockword *lockword, struct ptrma_tickets *tickets,
			       uint32_t ticket);
/* PTRMA_NO_LOCAL_RANK if there is none. */
unsigned int ptrma_lockword_writer(struct ptrma_lockword *lockword);
size_t ptrma_lockword_readers(struct ptrma_lockword *lockword);
size_t ptrma_lockword_waiters(struct ptrma_lockword *lockword);

#endif
