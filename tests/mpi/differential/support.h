/* SPDX-License-Identifier: MIT */
/* Seeded random numbers, memory that is freed all at once, and failure. */
#ifndef PTRMA_TESTS_DIFFERENTIAL_SUPPORT_H
#define PTRMA_TESTS_DIFFERENTIAL_SUPPORT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h>

#define ARRAY_SIZE(a) ((int)(sizeof(a) / sizeof((a)[0])))
#define ONE_OF(random, array) ((array)[below(random, ARRAY_SIZE(array))])

/* C leaves the order of arguments open, so draw only one number in an expression. */
struct random {
	uint64_t state;
};

uint64_t scramble(uint64_t value);
uint64_t random_bits(struct random *random);
long below(struct random *random, long limit);
bool one_in(struct random *random, long cases);
void random_bytes(struct random *random, unsigned char *bytes, size_t size);

struct pool {
	struct allocation *last;
};

/* Zeroed. */
void *pool_allocate(struct pool *pool, size_t size);
void *pool_copy(struct pool *pool, const void *bytes, size_t size);
void pool_free(struct pool *pool);

/* Ends the job, and says which seed and step the thread was at. */
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
unsigned long number_in(const char *text);

/* Where a thread is. The watchdog prints those of all threads once none has moved for long. */
struct position {
	unsigned long seed;
	int round, step;
};

void watchdog_start(int world_rank);
void position_set(struct position position);
void position_clear(void);

#endif
