/* SPDX-License-Identifier: MIT */
#include "local/stripe.h"

#include "util/fd.h"
#include "util/log.h"
#include "util/memory.h"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SLEEPERS (UINT32_C(1) << 31)
/* Outlasts a holder that is reading and writing one element across processes. */
#define SPIN (10 * PTRMA_US)
/* A release can miss a sleeper, which therefore looks again after this long. */
#define LONGEST_SLEEP (500 * PTRMA_US)

/* Guarded by holding off forks. */
static struct {
	struct ptrma_stripes *stripes;
	int fd;
	unsigned int generation;
	size_t users;
} own;

static int create_own(struct ptrma_stripes **stripes, int *fd)
{
	void *map = NULL;

	*fd = ptrma_memfd_share("ptrma-stripes", sizeof(**stripes), &map);
	if (*fd < 0) {
		*fd = -1;
		map = mmap(NULL, sizeof(**stripes), PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		if (map == MAP_FAILED)
			return PTRMA_FAIL_ERRNO(DOMAIN, "cannot map the atomic locks");
	}
	*stripes = map;
	return 0;
}

/* Installs the candidate unless this process has stripes already, and returns those in force. */
static struct ptrma_stripes *adopt(struct ptrma_stripes *candidate, int candidate_fd, int *fd)
{
	struct ptrma_stripes *stripes;

	ptrma_fd_hold_forks();
	/* A forked child must not go on using its parent's. */
	if (!own.stripes || own.generation != ptrma_fork_generation()) {
		own.stripes = candidate;
		own.fd = candidate_fd;
		own.users = 0;
		own.generation = ptrma_fork_generation();
	}
	stripes = own.stripes;
	own.users += stripes != NULL;
	*fd = own.fd;
	ptrma_fd_allow_forks();
	return stripes;
}

int ptrma_stripes_own(struct ptrma_stripes **stripes, int *fd)
{
	struct ptrma_stripes *candidate = NULL;
	int candidate_fd, ret;

	*stripes = adopt(NULL, -1, fd);
	if (*stripes)
		return 0;
	ret = create_own(&candidate, &candidate_fd);
	if (ret)
		return ret;
	*stripes = adopt(candidate, candidate_fd, fd);
	if (*stripes != candidate) {
		munmap(candidate, sizeof(*candidate));
		ptrma_fd_close(&candidate_fd);
	}
	return 0;
}

void ptrma_stripes_release(void)
{
	struct ptrma_stripes *unused = NULL;
	int fd = -1;

	ptrma_fd_hold_forks();
	if (!--own.users) {
		unused = own.stripes;
		fd = own.fd;
		own.stripes = NULL;
	}
	ptrma_fd_allow_forks();
	if (unused)
		munmap(unused, sizeof(*unused));
	ptrma_fd_close(&fd);
}

uint32_t ptrma_stripes_new_holder(void)
{
	static _Atomic uint32_t issued;

	return PTRMA_HOLDER_OWNER + 1 + atomic_fetch_add(&issued, 1) % (SLEEPERS - 2);
}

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
