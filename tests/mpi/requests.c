// SPDX-License-Identifier: MIT
/* The request forms and the large-count forms, finished by each call that can finish a request. */
#include <string.h>

#include "window.h"

/* More than is copied when it is posted. */
#define BLOCK 3000
#define MANY 5000

enum {
	PUT,
	GOT,
	ADDED,
	FETCHED,
	BLOCKS
};

static struct window w;

static void by_wait(int count, MPI_Request *requests)
{
	for (int i = 0; i < count; i++)
		/* NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): it knows no one-sided call
		 */
		MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
}

static void by_waitall(int count, MPI_Request *requests)
{
	static MPI_Status statuses[MANY];

	MPI_Waitall(count, requests, statuses);
}

static void by_waitany(int count, MPI_Request *requests)
{
	for (int index = 0; index != MPI_UNDEFINED;)
		MPI_Waitany(count, requests, &index, MPI_STATUS_IGNORE);
}

static void by_waitsome(int count, MPI_Request *requests)
{
	MPI_Status statuses[BLOCKS + 2];

	for (int done = 0, indices[BLOCKS + 2]; done != MPI_UNDEFINED;)
		MPI_Waitsome(count, requests, &done, indices, statuses);
}

static void by_test(int count, MPI_Request *requests)
{
	for (int i = 0, done; i < count; i += done)
		MPI_Test(&requests[i], &done, MPI_STATUS_IGNORE);
}

static void by_testall(int count, MPI_Request *requests)
{
	MPI_Status statuses[BLOCKS + 2];

	for (int done = 0; !done;)
		MPI_Testall(count, requests, &done, statuses);
}

static void by_testany(int count, MPI_Request *requests)
{
	for (int index = 0, done = 0; !done || index != MPI_UNDEFINED;)
		MPI_Testany(count, requests, &index, &done, MPI_STATUS_IGNORE);
}

static void by_testsome(int count, MPI_Request *requests)
{
	MPI_Status statuses[BLOCKS + 2];

	for (int done = 0, indices[BLOCKS + 2]; done != MPI_UNDEFINED;)
		MPI_Testsome(count, requests, &done, indices, statuses);
}

static void by_get_status(int count, MPI_Request *requests)
{
	for (int i = 0, done; i < count; i += done)
		MPI_Request_get_status(requests[i], &done, MPI_STATUS_IGNORE);
	by_wait(count, requests);
}

static MPI_Aint block_at(int target, int block)
{
	return window_disp(&w, target, (w.rank * BLOCKS + block) * BLOCK);
}

/* With the suffix of a form. */
#define POST_ALL(form, target, from, into, requests)                                             \
	do {                                                                                     \
		MPI_Rput##form(from, BLOCK, MPI_INT64_T, target, block_at(target, PUT), BLOCK,   \
			       MPI_INT64_T, w.win, &(requests)[PUT]);                            \
		MPI_Rget##form((into)[GOT], BLOCK, MPI_INT64_T, target, block_at(target, GOT),   \
			       BLOCK, MPI_INT64_T, w.win, &(requests)[GOT]);                     \
		MPI_Raccumulate##form(from, BLOCK, MPI_INT64_T, target, block_at(target, ADDED), \
				      BLOCK, MPI_INT64_T, MPI_SUM, w.win, &(requests)[ADDED]);   \
		MPI_Rget_accumulate##form(from, BLOCK, MPI_INT64_T, (into)[FETCHED], BLOCK,      \
					  MPI_INT64_T, target, block_at(target, FETCHED), BLOCK, \
					  MPI_INT64_T, MPI_SUM, w.win, &(requests)[FETCHED]);    \
	} while (0)

/* Beside a message to oneself, so that the MPI's own requests are among them. */
static void try_requests(int target, int salt, void (*finish)(int count, MPI_Request *requests))
{
	static int64_t first[BLOCKS][BLOCK], from[BLOCK], into[BLOCKS][BLOCK];
	MPI_Request requests[BLOCKS + 2];
	int message = -1;

	for (int i = 0; i < BLOCK; i++) {
		from[i] = pattern(salt, BLOCKS, i);
		for (int block = 0; block < BLOCKS; block++)
			first[block][i] = pattern(salt, block, i);
	}
	MPI_Win_lock(MPI_LOCK_SHARED, target, 0, w.win);
	MPI_Put(first, BLOCKS * BLOCK, MPI_INT64_T, target, block_at(target, 0), BLOCKS * BLOCK,
		MPI_INT64_T, w.win);
	MPI_Win_flush(target, w.win);
	MPI_Irecv(&message, 1, MPI_INT, w.rank, 0, MPI_COMM_WORLD, &requests[BLOCKS]);
#if MPI_VERSION >= 4
	if (target % 2)
		POST_ALL(_c, target, from, into, requests);
	else
#endif
		POST_ALL(, target, from, into, requests);
	MPI_Isend(&salt, 1, MPI_INT, w.rank, 0, MPI_COMM_WORLD, &requests[BLOCKS + 1]);
	finish(ARRAY_SIZE(requests), requests);

	/* NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): finish() has waited */
	memset(from, 0, sizeof(from));
	expect("message", 0, message, salt);
	for (int i = 0; i < BLOCK; i++) {
		expect("word of an Rget", i, into[GOT][i], first[GOT][i]);
		expect("word of an Rget_accumulate", i, into[FETCHED][i], first[FETCHED][i]);
	}
	MPI_Win_flush(target, w.win);
	MPI_Get(into, BLOCKS * BLOCK, MPI_INT64_T, target, block_at(target, 0), BLOCKS * BLOCK,
		MPI_INT64_T, w.win);
	MPI_Win_unlock(target, w.win);
	for (int i = 0; i < BLOCK; i++) {
		int64_t sent = pattern(salt, BLOCKS, i);

		expect("word of an Rput", i, into[PUT][i], sent);
		expect("sum of an Raccumulate", i, into[ADDED][i], first[ADDED][i] + sent);
		expect("sum of an Rget_accumulate", i, into[FETCHED][i], first[FETCHED][i] + sent);
	}
}

/* More than the provider's queues hold, and finished only after the epoch. */
static void many_requests(int target)
{
	static MPI_Request requests[MANY];
	static int64_t tickets[MANY];
	const int64_t one = 1;

	MPI_Win_lock(MPI_LOCK_SHARED, target, 0, w.win);
	for (int i = 0; i < MANY; i++)
		MPI_Rget_accumulate(&one, 1, MPI_INT64_T, &tickets[i], 1, MPI_INT64_T, target,
				    block_at(target, 0), 1, MPI_INT64_T, MPI_SUM, w.win,
				    &requests[i]);
	MPI_Win_unlock(target, w.win);
	by_waitall(MANY, requests);
	for (int i = 0; i < MANY; i++)
		expect("ticket", i, tickets[i], tickets[0] + i);
}

static void request_for_nobody(void)
{
	MPI_Request request;
	int64_t word = 5;

	MPI_Win_lock_all(0, w.win);
	MPI_Rget(&word, 1, MPI_INT64_T, MPI_PROC_NULL, 0, 1, MPI_INT64_T, w.win, &request);
	by_wait(1, &request);
	MPI_Win_unlock_all(w.win);
	expect("word", 0, word, 5);
}

/* The odd ranks lock once and wait once, for a profiler to count, while the even are outside MPI.
 */
void test_waited(void)
{
	int partner = world_rank() ^ 1;
	MPI_Request request;
	int64_t word = 0;

	window_open(&w, "create", 1, MPI_INFO_NULL);
	w.words[0] = 40 + w.rank;
	if (w.rank % 2) {
		await_file("waited", partner);
		MPI_Win_lock(MPI_LOCK_SHARED, partner, 0, w.win);
		MPI_Rget(&word, 1, MPI_INT64_T, partner, 0, 1, MPI_INT64_T, w.win, &request);
		by_wait(1, &request);
		expect("the word of rank", partner, word, 40 + partner);
		MPI_Win_unlock(partner, w.win);
	}
	signal_file("waited", w.rank);
	await_file("waited", partner);
	window_close(&w);
}

#if MPI_VERSION >= 4
static void large_counts(void)
{
	int64_t own[1] = { 0 }, *allocated, five = 5, fetched = 0, got = 0;
	int next = (w.rank + 1) % RANKS;
	MPI_Win wins[2];

	MPI_Win_create_c(own, sizeof(own), sizeof(own), MPI_INFO_NULL, MPI_COMM_WORLD, &wins[0]);
	MPI_Win_allocate_c(sizeof(own), sizeof(own), MPI_INFO_NULL, MPI_COMM_WORLD, &allocated,
			   &wins[1]);
	for (int i = 0; i < ARRAY_SIZE(wins); i++) {
		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, wins[i]);
		MPI_Put_c(&five, 1, MPI_INT64_T, next, 0, 1, MPI_INT64_T, wins[i]);
		MPI_Win_flush(next, wins[i]);
		MPI_Accumulate_c(&five, 1, MPI_INT64_T, next, 0, 1, MPI_INT64_T, MPI_SUM, wins[i]);
		MPI_Get_accumulate_c(&five, 1, MPI_INT64_T, &fetched, 1, MPI_INT64_T, next, 0, 1,
				     MPI_INT64_T, MPI_PROD, wins[i]);
		MPI_Win_flush(next, wins[i]);
		MPI_Get_c(&got, 1, MPI_INT64_T, next, 0, 1, MPI_INT64_T, wins[i]);
		MPI_Win_unlock(next, wins[i]);
		expect("the word fetched from window", i, fetched, 10);
		expect("the word got from window", i, got, 50);
		MPI_Win_free(&wins[i]);
	}
}
#endif

void test_requests(void)
{
	static void (*const finishers[])(int count, MPI_Request *requests) = {
		by_wait,    by_waitall, by_waitany,  by_waitsome,   by_test,
		by_testall, by_testany, by_testsome, by_get_status,
	};

	window_open(&w, "create", RANKS * BLOCKS * BLOCK, MPI_INFO_NULL);
	for (int target = 0; target < RANKS; target++) {
		for (int i = 0; i < ARRAY_SIZE(finishers); i++)
			try_requests(target, i, finishers[i]);
		many_requests(target);
	}
	request_for_nobody();
	window_close(&w);
#if MPI_VERSION >= 4
	large_counts();
#endif
}
