/* SPDX-License-Identifier: MIT */
/*
 * The one atomic domain: every atomic on an address of a process, by anyone, holds that process's
 * lock for the address. The locks are in shared memory, and each names its holder, so that a dead
 * peer's can be freed. Robust mutexes cannot do that across PID namespaces.
 */
#ifndef PTRMA_LOCAL_STRIPE_H
#define PTRMA_LOCAL_STRIPE_H

#include "util/util.h"

#include <stdatomic.h>
#include <stdbool.h>

/* Large, so that a cross-process accumulate needs few system calls. */
#define PTRMA_STRIPE_SPAN (64 * PTRMA_KIB)
#define PTRMA_STRIPE_COUNT 1024
/* The widest range that is locked at once. Only an access with gaps takes more than a span. */
#define PTRMA_STRIPES_EXTENT (16 * PTRMA_STRIPE_SPAN)

/* The holder for the process's own threads. */
#define PTRMA_HOLDER_OWNER 1
#define PTRMA_HOLDER_MAX ((UINT32_C(1) << 31) - 1)

struct ptrma_stripes {
	struct {
		_Alignas(PTRMA_CACHE_LINE) _Atomic uint32_t word;
		/*
		 * A sequence lock, which is odd during a hold that may write an element in parts.
		 * By it, one aligned element can be read without the stripe. It has a line of its
		 * own, so a reader that polls a flag does not pull the word away from the writer.
		 * sequence_of() tells which is whose.
		 */
		_Alignas(PTRMA_CACHE_LINE) _Atomic uint32_t sequence;
	} stripe[PTRMA_STRIPE_COUNT];
};

/*
 * Locks the stripes of a range of 1 to PTRMA_STRIPES_EXTENT bytes. After a short spin it
 * sleeps for at most `patience`, then gives up, holding nothing: the holder may be stopped.
 */
bool ptrma_stripes_lock(struct ptrma_stripes *stripes, uint64_t addr, uint64_t len, uint32_t holder,
			uint64_t patience);
void ptrma_stripes_unlock(struct ptrma_stripes *stripes, uint64_t addr, uint64_t len);

/*
 * For one aligned element, which the holder must write by one atomic store. It only spins, and
 * gives NULL or the word.
 */
_Atomic uint32_t *ptrma_stripe_try(struct ptrma_stripes *stripes, uint64_t addr, uint32_t holder);
void ptrma_stripe_release(_Atomic uint32_t *word);

/*
 * Reads an aligned element of 4 or 8 bytes, which the owner has at `addr` and we at `element`.
 * False if the caller must take the stripe instead.
 */
bool ptrma_stripe_read(struct ptrma_stripes *stripes, uint64_t addr, const void *element,
		       size_t size, uint64_t *value);

/* Frees whatever a peer held when it died. */
void ptrma_stripes_recover(struct ptrma_stripes *stripes, uint32_t holder);

#endif
