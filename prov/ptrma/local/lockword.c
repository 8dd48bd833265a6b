/* SPDX-License-Identifier: MIT */
#include "local/lockword.h"

#define WRITER_MASK ((uint32_t)UINT16_MAX)

static uint64_t bit_of(unsigned int local_rank)
{
	return UINT64_C(1) << local_rank % 64;
}

size_t ptrma_lockword_readers(struct ptrma_lockword *lockword)
{
	size_t count = 0;

	for (size_t i = 0; i < PTRMA_LOCAL_RANKS / 64; i++) {
		for (uint64_t bits = atomic_load(&lockword->readers[i]); bits; bits &= bits - 1)
			count++;
	}
	return count;
}

bool ptrma_lockword_take(struct ptrma_lockword *lockword, unsigned int local_rank, bool exclusive)
{
	uint32_t free_word = 0;

	if (exclusive) {
		if (!atomic_compare_exchange_strong(&lockword->word, &free_word, local_rank + 1))
			return false;
		if (!ptrma_lockword_readers(lockword)) {
			/*
			 * It matters only once the holder has touched the window, and every access
			 * and request begins with a release of its own.
			 */
			atomic_store_explicit(&lockword->holder, (uint16_t)(local_rank + 1),
					      memory_order_relaxed);
			return true;
		}
	} else {
		/* Set already by an earlier epoch of ours that is still ending. */
		if (atomic_fetch_or(&lockword->readers[local_rank / 64], bit_of(local_rank)) &
		    bit_of(local_rank))
			return false;
		if (!(atomic_load(&lockword->word) & (WRITER_MASK | PTRMA_WAITERS_BLOCK_ALL)))
			return true;
	}
	ptrma_lockword_drop(lockword, local_rank, exclusive);
	return false;
}

/*
 * An owner that has ended the connection has cleared the local rank, and another may have the word.
 */
static uint32_t drop_writer(struct ptrma_lockword *lockword, unsigned int local_rank)
{
	uint32_t word = atomic_load(&lockword->word);

	while ((word & WRITER_MASK) == local_rank + 1) {
		/* Release: the holder's writes are whole before its death stops mattering. */
		atomic_store_explicit(&lockword->holder, 0, memory_order_release);
		if (atomic_compare_exchange_weak(&lockword->word, &word, word & ~WRITER_MASK))
			break;
	}
	return word;
}

bool ptrma_lockword_drop(struct ptrma_lockword *lockword, unsigned int local_rank, bool exclusive)
{
	if (exclusive)
		return drop_writer(lockword, local_rank) & PTRMA_WAITERS_BLOCK_ALL;
	atomic_fetch_and(&lockword->readers[local_rank / 64], ~bit_of(local_rank));
	return atomic_load(&lockword->word) & PTRMA_WAITERS_BLOCK_ALL;
}

void ptrma_lockword_admit(struct ptrma_lockword *lockword, uint32_t ranks)
{
	atomic_store(&lockword->ranks, ranks < UINT16_MAX ? (uint16_t)ranks : UINT16_MAX);
}

bool ptrma_lockword_held_by(struct ptrma_lockword *lockword, unsigned int local_rank)
{
	return atomic_load(&lockword->holder) == local_rank + 1;
}

void ptrma_lockword_set_waiters(struct ptrma_lockword *lockword, enum ptrma_waiters waiters)
{
	uint32_t word = atomic_load(&lockword->word);

	while ((word & ~WRITER_MASK) != waiters &&
	       !atomic_compare_exchange_weak(&lockword->word, &word,
					     (word & WRITER_MASK) | waiters))
		;
}

unsigned int ptrma_lockword_writer(struct ptrma_lockword *lockword)
{
	return (atomic_load(&lockword->word) - 1) & WRITER_MASK;
}
