// SPDX-License-Identifier: MIT
/* Transfers whose buffers differ in length, and that reach their place in unusual ways. */
#include <string.h>

#include "window.h"

/* More than is copied when it is posted. */
#define WORDS 3000

static struct window w;
static int next;

/* The whole target is fetched, and the operand applied to its beginning. */
static void short_operand(int given, MPI_Op op)
{
	static int64_t operand[WORDS], fetched[WORDS], after[WORDS];
	MPI_Aint start = window_disp(&w, next, 0);
	MPI_Request request;

	for (int i = 0; i < WORDS; i++) {
		operand[i] = 5;
		after[i] = 10 + i;
		fetched[i] = -1;
	}
	MPI_Put(after, WORDS, MPI_INT64_T, next, start, WORDS, MPI_INT64_T, w.win);
	MPI_Win_flush(next, w.win);
	MPI_Rget_accumulate(operand, given, MPI_INT64_T, fetched, WORDS, MPI_INT64_T, next, start,
			    WORDS, MPI_INT64_T, op, w.win, &request);
	/* NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): it knows no one-sided call */
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	for (int i = 0; i < WORDS; i++)
		expect("fetched word", i, fetched[i], 10 + i);
	MPI_Win_flush(next, w.win);
	MPI_Get(after, WORDS, MPI_INT64_T, next, start, WORDS, MPI_INT64_T, w.win);
	MPI_Win_flush(next, w.win);
	for (int i = 0; i < WORDS; i++)
		expect("word", i, after[i], i >= given ? 10 + i : op == MPI_SUM ? 15 + i : 5);
}

/* The datatype holds the address of word 1, and the displacement leads back to word 0. */
static void negative_displacement(void)
{
	const int64_t sent = 42;
	MPI_Aint second = window_disp(&w, next, 1);
	MPI_Datatype at_second;
	int64_t got = 0;

	MPI_Type_create_hindexed_block(1, 1, &second, MPI_INT64_T, &at_second);
	MPI_Type_commit(&at_second);
	MPI_Put(&sent, 1, MPI_INT64_T, next, -8, 1, at_second, w.win);
	MPI_Win_flush(next, w.win);
	MPI_Get(&got, 1, MPI_INT64_T, next, window_disp(&w, next, 0), 1, MPI_INT64_T, w.win);
	MPI_Win_flush(next, w.win);
	expect("word", 0, got, sent);
	MPI_Type_free(&at_second);
}

/* The bytes between a pair's value and its index are no part of the result. */
static void gap_in_pair(void)
{
	const unsigned char zeroes[8] = { 0 }, wanted[8] = { 0, 0, 0xee, 0xee, 0, 0, 0, 0 };
	MPI_Aint start = window_disp(&w, next, 0);
	_Alignas(int) unsigned char fetched[8];

	memset(fetched, 0xee, sizeof(fetched));
	MPI_Put(zeroes, 8, MPI_BYTE, next, start, 8, MPI_BYTE, w.win);
	MPI_Win_flush(next, w.win);
	MPI_Fetch_and_op(NULL, fetched, MPI_SHORT_INT, next, start, MPI_NO_OP, w.win);
	MPI_Win_flush(next, w.win);
	for (int i = 0; i < 8; i++)
		expect("byte", i, fetched[i], wanted[i]);
}

void test_shapes(void)
{
	next = (world_rank() + 1) % RANKS;
	for (int i = 0; i < FLAVOUR_COUNT; i++) {
		window_open(&w, flavours[i], WORDS, MPI_INFO_NULL);
		MPI_Win_lock_all(0, w.win);
		short_operand(0, MPI_SUM);
		short_operand(1, MPI_SUM);
		short_operand(WORDS - 1, MPI_REPLACE);
		gap_in_pair();
		if (w.dynamic)
			negative_displacement();
		MPI_Win_unlock_all(w.win);
		window_close(&w);
	}
}
