/* SPDX-License-Identifier: MIT */
#include "local/stripe.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SLEEPERS (PTRMA_HOLDER_MAX + 1)
/* Outlasts a holder that is reading and writing one element across processes. */
#define SPIN (10 * PTRMA_US)
/* A release can miss a sleeper, which therefore looks again after this long. */
#define LONGEST_SLEEP (500 * PTRMA_US)

/* Acquire here and release in unlock_word() order the data between holders. */
static bool try_word(_Atomic uint32_t *word, uint32_t value)
{
	uint32_t free_word = 0;

	return atomic_compare_exchange_strong_explicit(word, &free_word, value,
						       memory_order_acquire, memory_order_relaxed);
}

PTRMA_OUT_OF_LINE static bool wait_for_word(_Atomic uint32_t *word, uint32_t holder,
					    uint64_t patience)
{
	uint64_t now = ptrma_now(), spin_end = now + SPIN, deadline = spin_end + patience;

	ptrma_back_off();
	for (; now < deadline; now = ptrma_now()) {
		uint32_t seen = atomic_load_explicit(word, memory_order_relaxed);

		if (!seen) {
			if (try_word(word, holder))
				return true;
		} else if (now < spin_end) {
			ptrma_back_off();
		} else if (atomic_compare_exchange_strong(word, &seen, seen | SLEEPERS)) {
			struct timespec left =
				ptrma_timespec(ptrma_min(deadline - now, LONGEST_SLEEP));

			syscall(SYS_futex, word, FUTEX_WAIT, seen | SLEEPERS, &left, NULL, 0);
			/* Only one sleeper is woken, so it answers for the others. */
			holder |= SLEEPERS;
		}
	}
	return false;
}

static bool lock_word(_Atomic uint32_t *word, uint32_t holder, uint64_t patience)
{
	return try_word(word, holder) || wait_for_word(word, holder, patience);
}

PTRMA_OUT_OF_LINE static void wake_sleeper(_Atomic uint32_t *word)
{
	syscall(SYS_futex, word, FUTEX_WAKE, 1, NULL, NULL, 0);
}

/*
 * Not an exchange, which would cost a small atomic a fifth of its time. So a sleeper that arrives
 * between the two steps is not woken, and ends its sleep by itself.
 */
static void unlock_word(_Atomic uint32_t *word)
{
	uint32_t seen = atomic_load_explicit(word, memory_order_relaxed);

	atomic_store_explicit(word, 0, memory_order_release);
	if (seen & SLEEPERS)
		wake_sleeper(word);
}

static size_t first_of(uint64_t addr)
{
	return addr / PTRMA_STRIPE_SPAN % PTRMA_STRIPE_COUNT;
}

static size_t count_for(uint64_t addr, uint64_t len)
{
	return (addr % PTRMA_STRIPE_SPAN + len - 1) / PTRMA_STRIPE_SPAN + 1;
}

/* A range's words are taken from the lowest up, also where they wrap around the table. */
static _Atomic uint32_t *nth_word(struct ptrma_stripes *stripes, size_t first, size_t count,
				  size_t n)
{
	size_t wrapped =
		first + count > PTRMA_STRIPE_COUNT ? first + count - PTRMA_STRIPE_COUNT : 0;

	return &stripes->stripe[n < wrapped ? n : first + n - wrapped].word;
}

PTRMA_OUT_OF_LINE static void unlock_words(struct ptrma_stripes *stripes, size_t first,
					   size_t count, size_t held)
{
	while (held)
		unlock_word(nth_word(stripes, first, count, --held));
}

PTRMA_OUT_OF_LINE static bool lock_words(struct ptrma_stripes *stripes, size_t first, size_t count,
					 uint32_t holder, uint64_t patience)
{
	for (size_t held = 0; held < count; held++) {
		if (!lock_word(nth_word(stripes, first, count, held), holder, patience)) {
			unlock_words(stripes, first, count, held);
			return false;
		}
	}
	return true;
}

/* On the page of the stripe's word, but so far from it that a prefetch does not take both. */
static _Atomic uint32_t *sequence_of(struct ptrma_stripes *stripes, size_t index)
{
	return &stripes->stripe[index ^ 16].sequence;
}

/* A holder that died has left its number odd. Release: readers see the even one after the data. */
static void advance_sequences(struct ptrma_stripes *stripes, size_t first, size_t count, bool odd)
{
	for (size_t i = first; i < first + count; i++) {
		_Atomic uint32_t *number = sequence_of(stripes, i % PTRMA_STRIPE_COUNT);

		atomic_store_explicit(
			number, (atomic_load_explicit(number, memory_order_relaxed) + 1) | odd,
			memory_order_release);
	}
}

bool ptrma_stripes_lock(struct ptrma_stripes *stripes, uint64_t addr, uint64_t len, uint32_t holder,
			uint64_t patience)
{
	size_t first = first_of(addr), count = count_for(addr, len);

	assert(len <= PTRMA_STRIPES_EXTENT);
	if (count == 1 ? !lock_word(&stripes->stripe[first].word, holder, patience)
		       : !lock_words(stripes, first, count, holder, patience))
		return false;
	advance_sequences(stripes, first, count, true);
	/* A reader that sees any of the holder's stores sees that its number has changed. */
	ptrma_store_fence();
	return true;
}

void ptrma_stripes_unlock(struct ptrma_stripes *stripes, uint64_t addr, uint64_t len)
{
	size_t first = first_of(addr), count = count_for(addr, len);

	advance_sequences(stripes, first, count, false);
	if (count == 1)
		unlock_word(&stripes->stripe[first].word);
	else
		unlock_words(stripes, first, count, count);
}

_Atomic uint32_t *ptrma_stripe_try(struct ptrma_stripes *stripes, uint64_t addr, uint32_t holder)
{
	_Atomic uint32_t *word = &stripes->stripe[first_of(addr)].word;

	return lock_word(word, holder, 0) ? word : NULL;
}

void ptrma_stripe_release(_Atomic uint32_t *word)
{
	unlock_word(word);
}

/* Acquire, so that the three loads stay in order. */
bool ptrma_stripe_read(struct ptrma_stripes *stripes, uint64_t addr, const void *element,
		       size_t size, uint64_t *value)
{
	_Atomic uint32_t *number = sequence_of(stripes, first_of(addr));
	const uint32_t before = atomic_load_explicit(number, memory_order_acquire);

	*value = size == sizeof(uint64_t) ? atomic_load_explicit((const _Atomic uint64_t *)element,
								 memory_order_acquire)
					  : atomic_load_explicit((const _Atomic uint32_t *)element,
								 memory_order_acquire);
	return !(before & 1) && atomic_load_explicit(number, memory_order_relaxed) == before;
}

void ptrma_stripes_recover(struct ptrma_stripes *stripes, uint32_t holder)
{
	for (size_t i = 0; i < PTRMA_STRIPE_COUNT; i++) {
		if ((atomic_load(&stripes->stripe[i].word) & ~SLEEPERS) == holder)
			unlock_word(&stripes->stripe[i].word);
	}
}
