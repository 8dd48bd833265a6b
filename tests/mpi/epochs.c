// SPDX-License-Identifier: MIT
/*
 * Every operation under every kind of synchronization, from every rank to every rank, itself
 * included. After each round all that was fetched is checked, and every word of every window.
 * A case is the name of an operation, of a synchronization, or SYNC/OPERATION; "nocheck" is the
 * use of MPI_MODE_NOCHECK.
 */
#include <stdio.h>
#include <string.h>

#include "window.h"

/* Each origin has a slot in each window. */
#define SLOT 20000
#define WORDS (RANKS * SLOT)
#define INCREMENTS 10

/* One word, one that fits a ring entry, and one that takes several frames. */
static const int counts[] = { 1, 100, SLOT - 1 };

static struct window w;
static int round_number;
static int count;
static int64_t source[RANKS][SLOT];  /* by target */
static int64_t fetched[RANKS][SLOT]; /* by target */
static int64_t compare[RANKS];	     /* by target */
static int64_t model[WORDS];	     /* what this rank's window should hold */

static int64_t initial(int rank, int word)
{
	return pattern(round_number * (RANKS + 1) + RANKS, rank, word);
}

static int64_t sent(int origin, int target, int i)
{
	return pattern(round_number * (RANKS + 1) + origin, target, i);
}

/* Collective: the word that each origin fetched from this rank. */
static void gather_fetched(int64_t *by_origin)
{
	int64_t by_target[RANKS];

	for (int target = 0; target < RANKS; target++)
		by_target[target] = fetched[target][0];
	MPI_Alltoall(by_target, 1, MPI_INT64_T, by_origin, 1, MPI_INT64_T, MPI_COMM_WORLD);
}

static void put(int target)
{
	MPI_Put(source[target], count, MPI_INT64_T, target, window_disp(&w, target, w.rank * SLOT),
		count, MPI_INT64_T, w.win);
}

static void put_effect(void)
{
	for (int origin = 0; origin < RANKS; origin++)
		for (int i = 0; i < count; i++)
			model[origin * SLOT + i] = sent(origin, w.rank, i);
}

static void get(int target)
{
	MPI_Get(fetched[target], count, MPI_INT64_T, target, window_disp(&w, target, w.rank * SLOT),
		count, MPI_INT64_T, w.win);
}

static void get_effect(void)
{
	for (int target = 0; target < RANKS; target++) {
		for (int i = 0; i < count; i++)
			expect("fetched word", i, fetched[target][i],
			       initial(target, w.rank * SLOT + i));
		expect("word past the end,", count, fetched[target][count], 0);
	}
}

/* All origins add to the same words. */
static void accumulate(int target)
{
	MPI_Accumulate(source[target], count, MPI_INT64_T, target, window_disp(&w, target, 0),
		       count, MPI_INT64_T, MPI_SUM, w.win);
}

static void accumulate_effect(void)
{
	for (int origin = 0; origin < RANKS; origin++)
		for (int i = 0; i < count; i++)
			model[i] += sent(origin, w.rank, i);
}

static void fetch_op(int target)
{
	MPI_Fetch_and_op(source[target], fetched[target], MPI_INT64_T, target,
			 window_disp(&w, target, 0), MPI_SUM, w.win);
}

/* The origins must fall into an order in which each saw the sum of those before it. */
static void fetch_op_effect(void)
{
	int64_t seen[RANKS];

	gather_fetched(seen);
	for (int step = 0; step < RANKS; step++) {
		int origin = 0;

		while (origin < RANKS && seen[origin] != model[0])
			origin++;
		if (origin == RANKS)
			fail("no origin fetched the sum of the first %d additions", step);
		model[0] += sent(origin, w.rank, 0);
	}
}

static void swap_first_word(int target)
{
	MPI_Compare_and_swap(source[target], &compare[target], fetched[target], MPI_INT64_T, target,
			     window_disp(&w, target, 0), w.win);
}

/* The owner stays out of the race: Open MPI does its swap by CPU, and the others' by network. */
static void cas(int target)
{
	if (target != w.rank)
		swap_first_word(target);
}

/* One origin wins, and the others see what it wrote. */
static void cas_effect(void)
{
	int64_t seen[RANKS];
	int winner = 0;

	gather_fetched(seen);
	while (winner < RANKS && (winner == w.rank || seen[winner] != model[0]))
		winner++;
	if (winner == RANKS)
		fail("no origin won the swap");
	model[0] = sent(winner, w.rank, 0);
	for (int origin = 0; origin < RANKS; origin++)
		if (origin != winner && origin != w.rank)
			expect("the word seen by loser", origin, seen[origin], model[0]);
}

static void own_cas(int target)
{
	if (target == w.rank)
		swap_first_word(target);
}

static void own_cas_effect(void)
{
	expect("swapped word", 0, fetched[w.rank][0], model[0]);
	model[0] = sent(w.rank, w.rank, 0);
}

static const struct operation {
	const char *name;
	void (*issue)(int target);
	void (*effect)(void); /* collective: checks what was fetched, and updates the model */
	bool takes_count;
} operations[] = {
	{ "put", put, put_effect, true },
	{ "get", get, get_effect, true },
	{ "accumulate", accumulate, accumulate_effect, true },
	{ "fetch_op", fetch_op, fetch_op_effect, false },
	{ "cas", cas, cas_effect, false },
	{ "own_cas", own_cas, own_cas_effect, false },
};

static void issue_to_all(const struct operation *op)
{
	for (int target = 0; target < RANKS; target++)
		op->issue(target);
}

static void check(const struct operation *op)
{
	op->effect();
	for (int i = 0; i < WORDS; i++)
		expect("window word", i, w.words[i], model[i]);
}

static void check_after_unlock(const struct operation *op)
{
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Win_lock(MPI_LOCK_SHARED, w.rank, 0, w.win);
	check(op);
	MPI_Win_unlock(w.rank, w.win);
}

static void by_lock(const struct operation *op)
{
	for (int target = 0; target < RANKS; target++) {
		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, w.win);
		op->issue(target);
		MPI_Win_unlock(target, w.win);
	}
	check_after_unlock(op);
}

static void by_lock_all(const struct operation *op)
{
	MPI_Win_lock_all(0, w.win);
	issue_to_all(op);
	MPI_Win_unlock_all(w.win);
	check_after_unlock(op);
}

/* Checks while the epoch is open, so the flush alone must have made the data visible. */
static void by_flush(const struct operation *op)
{
	MPI_Win_lock_all(is_left_out("nocheck") ? 0 : MPI_MODE_NOCHECK, w.win);
	for (int target = 0; target < RANKS; target++) {
		op->issue(target);
		MPI_Win_flush(target, w.win);
	}
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Win_sync(w.win);
	check(op);
	MPI_Win_unlock_all(w.win);
}

static void by_fence(const struct operation *op)
{
	MPI_Win_fence(MPI_MODE_NOPRECEDE, w.win);
	issue_to_all(op);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
	check(op);
}

static void by_post_start(const struct operation *op)
{
	MPI_Group all;

	MPI_Comm_group(MPI_COMM_WORLD, &all);
	MPI_Win_post(all, 0, w.win);
	MPI_Win_start(all, 0, w.win);
	issue_to_all(op);
	MPI_Win_complete(w.win);
	MPI_Win_wait(w.win);
	MPI_Group_free(&all);
	check(op);
}

static const struct sync {
	const char *name;
	void (*run)(const struct operation *op);
} syncs[] = {
	{ "lock", by_lock },   { "lock_all", by_lock_all },	{ "flush", by_flush },
	{ "fence", by_fence }, { "post_start", by_post_start },
};

/* A plain get and put lose increments unless the exclusive lock excludes. */
static void increment(int target)
{
	MPI_Aint disp = window_disp(&w, target, 0);
	int64_t *value = fetched[target];

	MPI_Get(value, 1, MPI_INT64_T, target, disp, 1, MPI_INT64_T, w.win);
	MPI_Win_flush(target, w.win);
	++*value;
	MPI_Put(value, 1, MPI_INT64_T, target, disp, 1, MPI_INT64_T, w.win);
}

static void increment_effect(void)
{
	model[0] += (int64_t)RANKS * INCREMENTS;
}

static void by_contended_lock(const struct operation *op)
{
	for (int target = 0; target < RANKS; target++) {
		for (int i = 0; i < INCREMENTS; i++) {
			MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, w.win);
			op->issue(target);
			MPI_Win_unlock(target, w.win);
		}
	}
	check_after_unlock(op);
}

/* New values everywhere, so that nothing passes on what an earlier round left. */
static void start_round(void)
{
	round_number++;
	memset(fetched, 0, sizeof(fetched));
	for (int target = 0; target < RANKS; target++) {
		compare[target] = initial(target, 0);
		for (int i = 0; i < SLOT; i++)
			source[target][i] = sent(w.rank, target, i);
	}
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, w.rank, 0, w.win);
	for (int i = 0; i < WORDS; i++)
		w.words[i] = model[i] = initial(w.rank, i);
	MPI_Win_unlock(w.rank, w.win);
	MPI_Barrier(MPI_COMM_WORLD);
}

static void run_case(const struct sync *sync, const struct operation *op)
{
	char name[64];

	snprintf(name, sizeof(name), "%s/%s", sync->name, op->name);
	if (is_left_out(name) || is_left_out(sync->name) || is_left_out(op->name))
		return;
	for (int i = 0; i < (op->takes_count ? ARRAY_SIZE(counts) : 1); i++) {
		count = counts[i];
		start_round();
		if (w.rank == 0)
			fprintf(stderr, "%s, count %d\n", name, count);
		sync->run(op);
	}
}

void test_epochs(const char *flavour)
{
	const struct operation increments = { "increment", increment, increment_effect, false };
	const struct sync contended = { "contended_lock", by_contended_lock };

	window_open(&w, flavour, WORDS, MPI_INFO_NULL);
	for (int s = 0; s < ARRAY_SIZE(syncs); s++)
		for (int o = 0; o < ARRAY_SIZE(operations); o++)
			run_case(&syncs[s], &operations[o]);
	run_case(&contended, &increments);
	window_close(&w);
}
