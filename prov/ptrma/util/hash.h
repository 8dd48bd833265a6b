/* SPDX-License-Identifier: MIT */
/* uthash, set to report a failed allocation where it would call exit(). */
#ifndef PTRMA_UTIL_HASH_H
#define PTRMA_UTIL_HASH_H

#include <stdint.h>
#include <string.h>

/* Keys that differ only in these bits, as counters do, get buckets that lie side by side. */
#define PTRMA_HASH_NEAR UINT64_C(63)

/* Keys are a few words, for which uthash's own function takes as long as a whole put. */
static inline unsigned int ptrma_hash(const void *key, size_t len)
{
	uint64_t hash = 0, near = 0;

	for (size_t at = 0; at < len; at += sizeof(hash)) {
		uint64_t word = 0;
		__uint128_t product;

		memcpy(&word, (const char *)key + at,
		       len - at < sizeof(word) ? len - at : sizeof(word));
		if (!at) {
			near = word & PTRMA_HASH_NEAR;
			word -= near;
		}
		/* By 2^64 over the golden ratio; folding lets every bit reach the low ones. */
		product = (__uint128_t)(hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
		hash = (uint64_t)(product >> 64) ^ (uint64_t)product;
	}
	return (unsigned int)((hash ^ hash >> 32) + near);
}

#define HASH_FUNCTION(key, len, hash) ((hash) = ptrma_hash(key, len))
#define HASH_NONFATAL_OOM 1
#include <uthash.h>

/* A table grows once a chain is this long. In a large one, each step of a chain misses the cache.
 */
#undef HASH_BKT_CAPACITY_THRESH
#define HASH_BKT_CAPACITY_THRESH 6U

/* Whether the HASH_ADD just before found the memory it needed. */
#define PTRMA_HASH_ADDED(item) ((item)->hh.tbl != NULL)

#endif
