// SPDX-License-Identifier: MIT
/*
 * Seeded random derived datatypes, on every side of a transfer, move the same bytes as MPI_Pack and
 * MPI_Unpack, and no others. Each origin has a slot in each window, which it checks by itself.
 */
#include <stdlib.h>
#include <string.h>

#include "random_type.h"
#include "window.h"

#define ROUNDS 180
#define SLOT 131072 /* bytes */
#define INTS (SLOT / (int)sizeof(int))

/* So many copies of a datatype, placed so that they lie within a slot. */
struct shape {
	MPI_Datatype type;
	int count, size;
	MPI_Aint start;
};

static struct window w;
static int round_number, target;
static int model[INTS], source[INTS], fetched[INTS], wanted[INTS];
static int packed[INTS], addends[INTS];

/* With room for at least `size` bytes. */
static struct shape random_shape(bool mixed, int size)
{
	for (;;) {
		struct shape shape = { .type = random_type(mixed) };
		MPI_Aint low, extent;

		MPI_Type_size(shape.type, &shape.size);
		MPI_Type_get_extent(shape.type, &low, &extent);
		shape.count =
			shape.size ? (size + shape.size - 1) / shape.size + random_below(3) : 1;
		shape.size *= shape.count;
		shape.start = low < 0 ? -low : 0;
		if (shape.size >= size && shape.start + low + shape.count * extent <= SLOT / 2 &&
		    shape.start <= SLOT / 2)
			return shape;
		MPI_Type_free(&shape.type);
	}
}

static void *start_of(int *buffer, const struct shape *shape)
{
	return (char *)buffer + shape->start;
}

static void pack(int *buffer, const struct shape *shape, int *into)
{
	int position = 0;

	MPI_Pack(start_of(buffer, shape), shape->count, shape->type, into, SLOT, &position,
		 MPI_COMM_WORLD);
}

static void unpack(const int *from, int *buffer, const struct shape *shape)
{
	int position = 0;

	MPI_Unpack(from, SLOT, &position, start_of(buffer, shape), shape->count, shape->type,
		   MPI_COMM_WORLD);
}

/* What a message of `from` does to `to`, which may have more room. */
static void deliver(int *from, const struct shape *sent, int *to, const struct shape *received)
{
	pack(to, received, packed);
	pack(from, sent, packed);
	unpack(packed, to, received);
}

static void expect_same(const char *what, const int *got, const int *want)
{
	for (int i = 0; i < INTS; i++)
		if (got[i] != want[i])
			fail("round %d: int %d of %s is %#x, not %#x", round_number, i, what,
			     got[i], want[i]);
}

static MPI_Aint slot_at(MPI_Aint offset)
{
	return window_disp(&w, target, 0) + w.rank * (MPI_Aint)SLOT + offset;
}

static void expect_slot(const char *what)
{
	static int slot[INTS];

	MPI_Win_flush(target, w.win);
	MPI_Get(slot, INTS, MPI_INT, target, slot_at(0), INTS, MPI_INT, w.win);
	MPI_Win_flush(target, w.win);
	expect_same(what, slot, model);
}

static void put(const struct shape *small, const struct shape *large)
{
	MPI_Put(start_of(source, small), small->count, small->type, target, slot_at(large->start),
		large->count, large->type, w.win);
	deliver(source, small, model, large);
	expect_slot("the slot after a put");
}

static void get(const struct shape *small, const struct shape *large)
{
	MPI_Get(start_of(fetched, large), large->count, large->type, target, slot_at(small->start),
		small->count, small->type, w.win);
	MPI_Win_flush_local(target, w.win);
	deliver(model, small, wanted, large);
	expect_same("a get", fetched, wanted);
}

static void get_accumulate(const struct shape *small, const struct shape *large)
{
	struct shape result = random_shape(false, large->size);

	MPI_Get_accumulate(start_of(source, small), small->count, small->type,
			   start_of(fetched, &result), result.count, result.type, target,
			   slot_at(large->start), large->count, large->type, MPI_SUM, w.win);
	pack(model, large, addends);
	pack(wanted, &result, packed);
	memcpy(packed, addends, large->size);
	unpack(packed, wanted, &result);
	/* Before the transfer has ended, which MPI allows. */
	MPI_Type_free(&result.type);

	pack(model, large, packed);
	pack(source, small, addends);
	for (int i = 0; i < small->size / (int)sizeof(int); i++)
		packed[i] += addends[i];
	unpack(packed, model, large);
	expect_slot("the slot after an accumulate");
	expect_same("what an accumulate fetched", fetched, wanted);
}

static void run_round(void)
{
	/* Several predefined types only where both sides have the same datatype. */
	bool mixed = !random_below(4);
	struct shape small = random_shape(mixed, random_below(8) ? 0 : random_below(20000));
	struct shape large = mixed ? small : random_shape(false, small.size);

	for (int i = 0; i < INTS; i++) {
		model[i] = (int)(pattern(round_number, 0, i) >> 32);
		source[i] = (int)(pattern(round_number, 1, i) >> 32);
		fetched[i] = wanted[i] = ~i;
	}
	MPI_Win_lock(MPI_LOCK_SHARED, target, 0, w.win);
	MPI_Put(model, INTS, MPI_INT, target, slot_at(0), INTS, MPI_INT, w.win);
	MPI_Win_flush(target, w.win);
	put(&small, &large);
	get(&small, &large);
	if (!mixed)
		get_accumulate(&small, &large);
	MPI_Win_unlock(target, w.win);
	/* The next round's get the same handles. */
	MPI_Type_free(&small.type);
	if (!mixed)
		MPI_Type_free(&large.type);
}

/* Both sides have addresses in their datatypes, and nothing in their arguments. */
static void from_bottom_to_bottom(void)
{
	const int64_t values[2] = { 11, 22 };
	const MPI_Aint there[2] = { slot_at(64), slot_at(8) };
	MPI_Datatype local, remote;
	int64_t slot[9];
	MPI_Aint here[2];

	MPI_Get_address(&values[0], &here[0]);
	MPI_Get_address(&values[1], &here[1]);
	MPI_Type_create_hindexed_block(2, 1, here, MPI_INT64_T, &local);
	MPI_Type_create_hindexed_block(2, 1, there, MPI_INT64_T, &remote);
	MPI_Type_commit(&local);
	MPI_Type_commit(&remote);
	MPI_Win_lock(MPI_LOCK_SHARED, target, 0, w.win);
	MPI_Put(MPI_BOTTOM, 1, local, target, 0, 1, remote, w.win);
	MPI_Win_flush(target, w.win);
	MPI_Get(slot, 9, MPI_INT64_T, target, slot_at(0), 9, MPI_INT64_T, w.win);
	MPI_Win_unlock(target, w.win);
	expect("word", 8, slot[8], 11);
	expect("word", 1, slot[1], 22);
	MPI_Type_free(&local);
	MPI_Type_free(&remote);
}

void test_datatypes(void)
{
	random_seed(world_rank());
	for (int i = 0; i < FLAVOUR_COUNT; i++) {
		window_open(&w, flavours[i], RANKS * SLOT / sizeof(*w.words), MPI_INFO_NULL);
		for (int n = 0; n < ROUNDS / FLAVOUR_COUNT; n++) {
			target = ++round_number % RANKS;
			run_round();
		}
		for (target = 0; target < RANKS; target++)
			from_bottom_to_bottom();
		window_close(&w);
	}
}

/* For the statistics: tests/mpi/library counts the frames that these take. */
void test_strided(void)
{
	MPI_Datatype rows;

	window_open(&w, "create", SLOT / sizeof(*w.words), MPI_INFO_NULL);
	fill_bytes((unsigned char *)w.words, SLOT, 0, w.rank);
	target = (w.rank + 1) % RANKS;
	fill_bytes((unsigned char *)model, SLOT, 0, target);
	MPI_Type_vector(64, 16, 256, MPI_INT, &rows);
	MPI_Type_commit(&rows);
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Win_lock_all(MPI_MODE_NOCHECK, w.win);
	for (int column = 0; column < 100; column++) {
		MPI_Get(fetched, 64 * 16, MPI_INT, target, column * sizeof(int), 1, rows, w.win);
		MPI_Win_flush(target, w.win);
		for (int i = 0; i < 64 * 16; i++)
			expect("fetched int", i, fetched[i], model[i / 16 * 256 + column + i % 16]);
	}
	MPI_Win_unlock_all(w.win);
	MPI_Type_free(&rows);
	window_close(&w);
}
