/* SPDX-License-Identifier: MIT */
#include "local/lockword.h"

#define WRITER_MASK ((uint32_t)UINT16_MAX)

static uint64_t bit_of(unsigned int seat)
{
	return UINT64_C(1) << seat % 64;
}

size_t ptrma_latch_readers(struct ptrma_latch *latch)
{
	size_t count = 0;

	for (size_t i = 0; i < PTRMA_SEATS / 64; i++) {
		for (uint64_t bits = atomic_load(&latch->readers[i]); bits; bits &= bits - 1)
			count++;
	}
	return count;
}

bool ptrma_latch_take(struct ptrma_latch *latch, unsigned int seat, bool exclusive)
{
	uint32_t free_word = 0;

	if (exclusive) {
		if (!atomic_compare_exchange_strong(&latch->word, &free_word, seat + 1))
			return false;
		if (!ptrma_latch_readers(latch)) {
			/*
			 * It matters only once the holder has touched the window, and every access
			 * and request begins with a release of its own.
			 */
			atomic_store_explicit(&latch->holder, (uint16_t)(seat + 1),
					      memory_order_relaxed);
			return true;
		}
	} else {
		/* Set already by an earlier epoch of ours that is still ending. */
		if (atomic_fetch_or(&latch->readers[seat / 64], bit_of(seat)) & bit_of(seat))
			return false;
		if (!(atomic_load(&latch->word) & (WRITER_MASK | PTRMA_BAR_ALL)))
			return true;
	}
	ptrma_latch_drop(latch, seat, exclusive);
	return false;
}

/* An owner that has ended the connection has cleared the seat, and another may have the word. */
static uint32_t drop_writer(struct ptrma_latch *latch, unsigned int seat)
{
	uint32_t word = atomic_load(&latch->word);

	while ((word & WRITER_MASK) == seat + 1) {
		/* Release: the holder's writes are whole before its death stops mattering. */
		atomic_store_explicit(&latch->holder, 0, memory_order_release);
		if (atomic_compare_exchange_weak(&latch->word, &word, word & ~WRITER_MASK))
			break;
	}
	return word;
}

bool ptrma_latch_drop(struct ptrma_latch *latch, unsigned int seat, bool exclusive)
{
	if (exclusive)
		return drop_writer(latch, seat) & PTRMA_BAR_ALL;
	atomic_fetch_and(&latch->readers[seat / 64], ~bit_of(seat));
	return atomic_load(&latch->word) & PTRMA_BAR_ALL;
}

void ptrma_latch_admit(struct ptrma_latch *latch, uint32_t ranks)
{
	atomic_store(&latch->ranks, ranks < UINT16_MAX ? (uint16_t)ranks : UINT16_MAX);
}

bool ptrma_latch_held_by(struct ptrma_latch *latch, unsigned int seat)
{
	return atomic_load(&latch->holder) == seat + 1;
}

void ptrma_latch_bar(struct ptrma_latch *latch, enum ptrma_bar bar)
{
	uint32_t word = atomic_load(&latch->word);

	while ((word & ~WRITER_MASK) != bar &&
	       !atomic_compare_exchange_weak(&latch->word, &word, (word & WRITER_MASK) | bar))
		;
}

unsigned int ptrma_latch_writer(struct ptrma_latch *latch)
{
	return (atomic_load(&latch->word) - 1) & WRITER_MASK;
}
