// SPDX-License-Identifier: MIT
/*
 * The even ranks leave MPI, and stay out until the odd ones say by a file that they have locked,
 * put, got, accumulated, fetched and swapped on each of them. There is no clock: a job that needs
 * its targets never ends. On two hosts each origin has one target at home and one away.
 *
 * Without the case "locks" the epochs have MPI_MODE_NOCHECK, which is safe as no two origins put to
 * the same words. Without "default_info" the window promises one operation for each word.
 */
#include "window.h"

#define BLOCK 20000

/* The words of a window, then a block for each origin to put and get. */
enum {
	SUM,
	TICKETS,
	SWAPPED, /* one for each origin */
	BLOCKS = SWAPPED + RANKS,
	WORDS = BLOCKS + RANKS * BLOCK,
};

/* The salt of a window's first values; that of an origin's values is its rank. */
#define INITIAL RANKS

static struct window w;
static const char *signal_name;
static int lock_mode;

static void get_then_put(int target)
{
	static int64_t block[BLOCK];
	int first = BLOCKS + w.rank * BLOCK;
	MPI_Aint disp = window_disp(&w, target, first);

	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, lock_mode, w.win);
	MPI_Get(block, BLOCK, MPI_INT64_T, target, disp, BLOCK, MPI_INT64_T, w.win);
	MPI_Win_flush(target, w.win);
	for (int i = 0; i < BLOCK; i++) {
		expect("fetched word", i, block[i], pattern(INITIAL, target, first + i));
		block[i] = pattern(w.rank, target, first + i);
	}
	MPI_Put(block, BLOCK, MPI_INT64_T, target, disp, BLOCK, MPI_INT64_T, w.win);
	MPI_Win_unlock(target, w.win);
}

static void atomics(int target)
{
	const int64_t one = 1, addend = pattern(w.rank, target, SUM);
	const int64_t old = pattern(INITIAL, target, SWAPPED + w.rank);
	const int64_t new = pattern(w.rank, target, SWAPPED + w.rank);
	int64_t ticket, swapped;

	MPI_Win_lock_all(lock_mode, w.win);
	MPI_Accumulate(&addend, 1, MPI_INT64_T, target, window_disp(&w, target, SUM), 1,
		       MPI_INT64_T, MPI_SUM, w.win);
	MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, target, window_disp(&w, target, TICKETS),
			 MPI_SUM, w.win);
	MPI_Compare_and_swap(&new, &old, &swapped, MPI_INT64_T, target,
			     window_disp(&w, target, SWAPPED + w.rank), w.win);
	MPI_Win_unlock_all(w.win);

	ticket -= pattern(INITIAL, target, TICKETS);
	if (ticket < 0 || ticket >= RANKS / 2)
		fail("the ticket from rank %d is out of range", target);
	expect("swapped word of rank", target, swapped, old);
}

static void be_origin(void)
{
	for (int target = 0; target < RANKS; target += 2)
		await_file(signal_name, target);
	for (int target = 0; target < RANKS; target += 2) {
		get_then_put(target);
		atomics(target);
	}
	signal_file(signal_name, w.rank);
}

static void be_target(void)
{
	static int64_t model[WORDS];

	signal_file(signal_name, w.rank);
	for (int origin = 1; origin < RANKS; origin += 2)
		await_file(signal_name, origin);

	for (int i = 0; i < WORDS; i++)
		model[i] = pattern(INITIAL, w.rank, i);
	for (int origin = 1; origin < RANKS; origin += 2) {
		model[SUM] += pattern(origin, w.rank, SUM);
		model[TICKETS]++;
		model[SWAPPED + origin] = pattern(origin, w.rank, SWAPPED + origin);
		for (int i = BLOCKS + origin * BLOCK; i < BLOCKS + (origin + 1) * BLOCK; i++)
			model[i] = pattern(origin, w.rank, i);
	}
	/* Before any MPI call, which could otherwise deliver what the origins only queued. */
	for (int i = 0; i < WORDS; i++)
		expect("window word", i, w.words[i], model[i]);
}

void test_passive(const char *flavour)
{
	MPI_Info info;

	signal_name = flavour;
	lock_mode = is_left_out("locks") ? MPI_MODE_NOCHECK : 0;
	MPI_Info_create(&info);
	if (is_left_out("default_info"))
		MPI_Info_set(info, "accumulate_ops", "same_op");
	window_open(&w, flavour, WORDS, info);
	MPI_Info_free(&info);
	/* No lock: that would make contact with other ranks while they still call MPI. */
	for (int i = 0; i < WORDS; i++)
		w.words[i] = pattern(INITIAL, w.rank, i);
	MPI_Barrier(MPI_COMM_WORLD);

	if (w.rank % 2)
		be_origin();
	else
		be_target();

	window_close(&w);
}
