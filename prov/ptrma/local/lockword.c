/* SPDX-License-Identifier: MIT */
#include "local/lockword.h"

#include "util/util.h"

#define WRITER_MASK ((uint32_t)UINT16_MAX)
#define WORDS (PTRMA_LOCAL_RANKS / 64)

static uint64_t bit_of(unsigned int local_rank)
{
	return UINT64_C(1) << local_rank % 64;
}

static void widen_for(struct ptrma_lockword *lockword, unsigned int local_rank)
{
	if (!PTRMA_LIKELY(local_rank < 64 || atomic_load(&lockword->is_wide)))
		atomic_store(&lockword->is_wide, true);
}

/* Where the reader's bit is. The first word has a branch of its own, which needs no index. */
static _Atomic uint64_t *readers_of(struct ptrma_lockword *lockword, unsigned int local_rank)
{
	if (PTRMA_LIKELY(local_rank < 64))
		return &lockword->ranks[0].readers;
	widen_for(lockword, local_rank);
	return &lockword->ranks[local_rank / 64].readers;
}

enum party {
	READERS,
	WAITERS,
};

static uint64_t bits_at(struct ptrma_lockword *lockword, size_t index, enum party party)
{
	return atomic_load(party == READERS ? &lockword->ranks[index].readers
					    : &lockword->ranks[index].waiters);
}

static bool has(struct ptrma_lockword *lockword, enum party party)
{
	if (PTRMA_UNLIKELY(bits_at(lockword, 0, party)))
		return true;
	if (PTRMA_LIKELY(!atomic_load(&lockword->is_wide)))
		return false;
	for (size_t i = 1; i < WORDS; i++) {
		if (bits_at(lockword, i, party))
			return true;
	}
	return false;
}

static size_t count_of_party(struct ptrma_lockword *lockword, enum party party)
{
	size_t count = 0;

	for (size_t i = 0; i < WORDS; i++)
		count += (size_t)__builtin_popcountll(bits_at(lockword, i, party));
	return count;
}

static enum ptrma_take take_exclusive(struct ptrma_lockword *lockword, unsigned int local_rank,
				      uint32_t passed)
{
	uint32_t word = atomic_load(&lockword->word);

	if (!PTRMA_LIKELY(!(word & ~passed) &&
			  atomic_compare_exchange_strong(&lockword->word, &word,
							 word | (local_rank + 1))))
		return PTRMA_BUSY;
	if (PTRMA_UNLIKELY(has(lockword, READERS)))
		return ptrma_lockword_drop(lockword, local_rank, true) ? PTRMA_BUSY_ASK
								       : PTRMA_BUSY;
	/*
	 * It matters only once the holder has touched the window, and every access and request
	 * begins with a release of its own.
	 */
	atomic_store_explicit(&lockword->holder, local_rank + 1, memory_order_relaxed);
	return PTRMA_TAKEN;
}

static enum ptrma_take take_shared(struct ptrma_lockword *lockword, unsigned int local_rank,
				   uint32_t passed)
{
	const uint32_t obstacles =
		~(passed | PTRMA_LOCKWORD_BLOCKS_WRITERS | PTRMA_LOCKWORD_CACHED);

	if (atomic_load(&lockword->word) & obstacles)
		return PTRMA_BUSY;
	/* Set already by an earlier epoch of ours that is still ending. */
	if (atomic_fetch_or(readers_of(lockword, local_rank), bit_of(local_rank)) &
	    bit_of(local_rank))
		return PTRMA_BUSY_ASK;
	if (PTRMA_LIKELY(!(atomic_load(&lockword->word) & obstacles)))
		return PTRMA_TAKEN;
	return ptrma_lockword_drop(lockword, local_rank, false) ? PTRMA_BUSY_ASK : PTRMA_BUSY;
}

/* `passed`: the flags that do not hold the caller up. */
static enum ptrma_take take(struct ptrma_lockword *lockword, unsigned int local_rank,
			    bool exclusive, uint32_t passed)
{
	return exclusive ? take_exclusive(lockword, local_rank, passed)
			 : take_shared(lockword, local_rank, passed);
}

enum ptrma_take ptrma_lockword_take(struct ptrma_lockword *lockword, unsigned int local_rank,
				    bool exclusive)
{
	return PTRMA_LIKELY(!has(lockword, WAITERS)) ? take(lockword, local_rank, exclusive, 0)
						     : PTRMA_BUSY;
}

enum ptrma_take ptrma_lockword_take_in_turn(struct ptrma_lockword *lockword,
					    struct ptrma_tickets *tickets, unsigned int local_rank,
					    bool exclusive, uint32_t *oldest)
{
	enum ptrma_take taken;
	uint32_t own;

	if (!ptrma_lockword_awaited_by(lockword, local_rank)) {
		/* Relaxed: whoever reads it has seen the bit. */
		atomic_store_explicit(&tickets->of[local_rank], ptrma_ticket_draw(tickets),
				      memory_order_relaxed);
		widen_for(lockword, local_rank);
		atomic_fetch_or(&lockword->ranks[local_rank / 64].waiters, bit_of(local_rank));
	}
	own = atomic_load(&tickets->of[local_rank]);
	*oldest = ptrma_lockword_oldest(lockword, tickets, own);
	/* After the waiters: a request that takes a waiter's place is queued before the bit goes.
	 */
	if (atomic_load(&lockword->word) & PTRMA_LOCKWORD_QUEUED) {
		uint32_t queued = atomic_load(&lockword->queue_ticket);

		*oldest = ptrma_ticket_is_older(queued, *oldest) ? queued : *oldest;
	}
	if (*oldest != own || (exclusive && has(lockword, READERS)))
		return PTRMA_BUSY;
	taken = take(lockword, local_rank, exclusive, PTRMA_LOCKWORD_QUEUED);
	if (taken != PTRMA_TAKEN)
		return taken;
	/* A writer tells the owner when it lets go. */
	return ptrma_lockword_stop_waiting(lockword, local_rank) && !exclusive ? PTRMA_TAKEN_TELL
									       : PTRMA_TAKEN;
}

/*
 * An owner that has ended the connection has cleared the local rank, and another may have the word.
 */
static uint32_t drop_writer(struct ptrma_lockword *lockword, unsigned int local_rank)
{
	uint32_t word = atomic_load(&lockword->word);

	while (PTRMA_LIKELY((word & WRITER_MASK) == local_rank + 1)) {
		/* Release: the holder's writes are whole before its death stops mattering. */
		atomic_store_explicit(&lockword->holder, 0, memory_order_release);
		if (PTRMA_LIKELY(atomic_compare_exchange_weak(&lockword->word, &word,
							      word & ~WRITER_MASK)))
			break;
	}
	return word;
}

bool ptrma_lockword_drop(struct ptrma_lockword *lockword, unsigned int local_rank, bool exclusive)
{
	if (exclusive)
		return drop_writer(lockword, local_rank) & PTRMA_LOCKWORD_QUEUED;
	atomic_fetch_and(&lockword->ranks[local_rank / 64].readers, ~bit_of(local_rank));
	return atomic_load(&lockword->word) & PTRMA_LOCKWORD_QUEUED;
}

bool ptrma_lockword_stop_waiting(struct ptrma_lockword *lockword, unsigned int local_rank)
{
	atomic_fetch_and(&lockword->ranks[local_rank / 64].waiters, ~bit_of(local_rank));
	return atomic_load(&lockword->word) & PTRMA_LOCKWORD_QUEUED;
}

bool ptrma_lockword_is_awaited(struct ptrma_lockword *lockword)
{
	return has(lockword, WAITERS) || (atomic_load(&lockword->word) & PTRMA_LOCKWORD_QUEUED);
}

bool ptrma_lockword_is_cached(struct ptrma_lockword *lockword)
{
	return atomic_load(&lockword->word) & PTRMA_LOCKWORD_CACHED;
}

bool ptrma_lockword_awaited_by(struct ptrma_lockword *lockword, unsigned int local_rank)
{
	return atomic_load(&lockword->ranks[local_rank / 64].waiters) & bit_of(local_rank);
}

bool ptrma_lockword_held_by(struct ptrma_lockword *lockword, unsigned int local_rank)
{
	return atomic_load(&lockword->holder) == local_rank + 1;
}

void ptrma_lockword_set_flags(struct ptrma_lockword *lockword, uint32_t flags)
{
	uint32_t word = atomic_load(&lockword->word);

	while ((word & ~WRITER_MASK) != flags &&
	       !atomic_compare_exchange_weak(&lockword->word, &word, (word & WRITER_MASK) | flags))
		;
}

uint32_t ptrma_lockword_oldest(struct ptrma_lockword *lockword, struct ptrma_tickets *tickets,
			       uint32_t ticket)
{
	for (size_t i = 0; i < WORDS; i++) {
		for (uint64_t bits = atomic_load(&lockword->ranks[i].waiters); bits;
		     bits &= bits - 1) {
			uint32_t other = atomic_load(&tickets->of[64 * i + __builtin_ctzll(bits)]);

			ticket = ptrma_ticket_is_older(other, ticket) ? other : ticket;
		}
	}
	return ticket;
}

unsigned int ptrma_lockword_writer(struct ptrma_lockword *lockword)
{
	return (atomic_load(&lockword->word) - 1) & WRITER_MASK;
}

size_t ptrma_lockword_readers(struct ptrma_lockword *lockword)
{
	return count_of_party(lockword, READERS);
}

size_t ptrma_lockword_waiters(struct ptrma_lockword *lockword)
{
	return count_of_party(lockword, WAITERS);
}
