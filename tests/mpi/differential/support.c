// SPDX-License-Identifier: MIT
#include "support.h"

#include <mpi.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct allocation {
	struct allocation *previous;
	max_align_t bytes[];
};

static int own_rank;
static pthread_mutex_t positions_lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned long idle_seconds, patience = 60;
static struct slot {
	bool taken;
	struct position position;
} slots[16];
static _Thread_local struct slot *own_slot;

/* The finalizer of SplitMix64. */
uint64_t scramble(uint64_t value)
{
	value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
	return value ^ value >> 31;
}

uint64_t random_bits(struct random *random)
{
	return scramble(random->state += UINT64_C(0x9e3779b97f4a7c15));
}

long below(struct random *random, long limit)
{
	return (long)(random_bits(random) % limit);
}

bool one_in(struct random *random, long cases)
{
	return !below(random, cases);
}

void random_bytes(struct random *random, unsigned char *bytes, size_t size)
{
	uint64_t bits;

	for (; size >= sizeof(bits); size -= sizeof(bits), bytes += sizeof(bits)) {
		bits = random_bits(random);
		memcpy(bytes, &bits, sizeof(bits));
	}
	while (size--)
		*bytes++ = random_bits(random);
}

void *pool_allocate(struct pool *pool, size_t size)
{
	struct allocation *allocation = calloc(1, sizeof(*allocation) + size);

	if (!allocation)
		fail("no memory for %zu bytes", size);
	allocation->previous = pool->last;
	pool->last = allocation;
	return allocation->bytes;
}

void *pool_copy(struct pool *pool, const void *bytes, size_t size)
{
	return memcpy(pool_allocate(pool, size), bytes, size);
}

void pool_free(struct pool *pool)
{
	while (pool->last) {
		struct allocation *allocation = pool->last;

		pool->last = allocation->previous;
		free(allocation);
	}
}

static void report(const struct slot *slot, const char *text)
{
	if (slot)
		fprintf(stderr, "FAILED: seed %lu, round %d, step %d, process %d: %s\n",
			slot->position.seed, slot->position.round, slot->position.step, own_rank,
			text);
	else
		fprintf(stderr, "FAILED: process %d: %s\n", own_rank, text);
}

void fail(const char *format, ...)
{
	char text[512];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	report(own_slot, text);
	MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
	abort();
}

unsigned long number_in(const char *text)
{
	char *rest;
	unsigned long number = strtoul(text, &rest, 10);

	if (rest == text || *rest)
		fail("%s is not a number", text);
	return number;
}

void position_set(struct position position)
{
	pthread_mutex_lock(&positions_lock);
	for (struct slot *slot = slots; !own_slot; slot++)
		own_slot = slot->taken ? NULL : slot;
	*own_slot = (struct slot){ true, position };
	idle_seconds = 0;
	pthread_mutex_unlock(&positions_lock);
}

void position_clear(void)
{
	pthread_mutex_lock(&positions_lock);
	if (own_slot)
		own_slot->taken = false;
	own_slot = NULL;
	pthread_mutex_unlock(&positions_lock);
}

static void *watch(void *unused)
{
	pthread_mutex_lock(&positions_lock);
	while (idle_seconds++ < patience) {
		pthread_mutex_unlock(&positions_lock);
		sleep(1);
		pthread_mutex_lock(&positions_lock);
	}
	for (int i = 0; i < ARRAY_SIZE(slots); i++)
		if (slots[i].taken)
			report(&slots[i], "it hangs");
	/* The other processes are about to say where they are. */
	sleep(3);
	_exit(EXIT_FAILURE);
}

void watchdog_start(int world_rank)
{
	const char *seconds = getenv("PTRMA_TEST_WATCHDOG");
	pthread_t thread;

	own_rank = world_rank;
	if (seconds)
		patience = number_in(seconds);
	if (patience && (pthread_create(&thread, NULL, watch, NULL) || pthread_detach(thread)))
		fail("cannot start the watchdog");
}
