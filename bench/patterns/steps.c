// SPDX-License-Identifier: MIT
/* One step of each pattern, and what the steps must leave behind. */
#include "patterns.h"

#include <pthread.h>
#include <string.h>

#define WIN job.window.handle
#define SHAPE job.shape

/* Where the second halo, the payload of a signal and the second thread's word begin. */
#define SECOND 8192
#define PUTS_OF_A_THREAD 5120
#define PUTS_IN_A_FLUSH 64

static const long one = 1;

static MPI_Aint word(int rank, long index)
{
	return job.start[rank] + index * (MPI_Aint)sizeof(long);
}

static void put(const long *from, int words, int rank, long index)
{
	MPI_Put(from, words, MPI_LONG, rank, word(rank, index), words, MPI_LONG, WIN);
}

static void get(long *into, int words, long index)
{
	MPI_Get(into, words, MPI_LONG, TARGET, word(TARGET, index), words, MPI_LONG, WIN);
}

static void get_as(MPI_Datatype type, int words)
{
	MPI_Get(job.local, words, MPI_LONG, TARGET, word(TARGET, 0), 1, type, WIN);
}

static void add(const long *from, int words, long index)
{
	MPI_Accumulate(from, words, MPI_LONG, TARGET, word(TARGET, index), words, MPI_LONG, MPI_SUM,
		       WIN);
}

static void flush(void)
{
	MPI_Win_flush(TARGET, WIN);
}

/* Spoils the word afterwards, so that each step has to bring it anew. */
static void expect_fresh(long index, long wanted)
{
	expect(job.local[index], wanted);
	job.local[index] = -1;
}

/* Each step has checked the last word, and spoilt it. */
static void expect_fetched(int rows, int columns, long row_stride, long column_stride)
{
	const long *next = job.local;

	if (job.rank != ORIGIN)
		return;
	for (long row = 0; row < rows; row++)
		for (long column = 0; column < columns - (row == rows - 1); column++)
			expect(*next++, row * row_stride + column * column_stride);
}

static void restore(long index, long wanted)
{
	expect(job.window.memory[index], wanted);
	job.window.memory[index] = index;
}

static void restore_sums(int rows, int columns, long row_stride)
{
	if (job.rank != TARGET)
		return;
	for (long row = 0; row < rows; row++)
		for (long index = row * row_stride; index < row * row_stride + columns; index++)
			restore(index, index + job.step);
}

/* A message is its step's number, and then ones. */
static void restore_message(long index, int words, long step)
{
	restore(index, step);
	for (long i = 1; i < words; i++)
		restore(index + i, 1);
}

static void check_counter(void)
{
	restore_sums(1, 1, 0);
}

static void check_shared_counter(void)
{
	if (job.rank == TARGET)
		restore(0, 2 * job.step);
}

static void lock_put_unlock(void)
{
	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, 0, WIN);
	put(&job.step, 1, TARGET, 0);
	MPI_Win_unlock(TARGET, WIN);
}

static void contended_lock(void)
{
	long value;

	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, 0, WIN);
	get(&value, 1, 0);
	flush();
	value++;
	put(&value, 1, TARGET, 0);
	MPI_Win_unlock(TARGET, WIN);
}

static void lock_all_get(void)
{
	MPI_Win_lock_all(0, WIN);
	get(job.local, 1, SHAPE.side);
	MPI_Win_unlock_all(WIN);
	expect_fresh(0, SHAPE.side);
}

static void put_flush(void)
{
	put(&job.step, 1, TARGET, 0);
	flush();
}

static long take_number(void)
{
	long old;

	MPI_Fetch_and_op(&one, &old, MPI_LONG, TARGET, word(TARGET, 0), MPI_SUM, WIN);
	flush();
	return old;
}

static void fetch_add(void)
{
	expect(take_number(), job.step - 1);
}

static void contended_add(void)
{
	take_number();
}

static void rget_wait(void)
{
	MPI_Request request;

	MPI_Rget(job.local, 1, MPI_LONG, TARGET, word(TARGET, SHAPE.side), 1, MPI_LONG, WIN,
		 &request);
	/* NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): it does not know MPI_Rget. */
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	expect_fresh(0, SHAPE.side);
}

static void scattered_puts(void)
{
	for (long i = 0; i < SHAPE.batch; i++)
		put(&job.step, 1, TARGET, i * SHAPE.stride);
	flush();
}

static void check_scattered_puts(void)
{
	for (long i = 0; job.rank == TARGET && i < SHAPE.batch; i++)
		restore(i * SHAPE.stride, job.step);
}

static void scattered_gets(void)
{
	for (long i = 0; i < SHAPE.batch; i++)
		get(&job.local[i], 1, i * SHAPE.stride);
	flush();
	expect_fresh(SHAPE.batch - 1, (SHAPE.batch - 1) * SHAPE.stride);
}

static void check_scattered_gets(void)
{
	expect_fetched(SHAPE.batch, 1, SHAPE.stride, 0);
}

static void scattered_adds(void)
{
	for (long i = 0; i < SHAPE.batch; i++)
		add(&one, 1, i * SHAPE.stride);
	flush();
}

static void check_scattered_adds(void)
{
	restore_sums(SHAPE.batch, 1, SHAPE.stride);
}

static void column_get(void)
{
	get_as(SHAPE.column, SHAPE.side);
	flush();
	expect_fresh(SHAPE.side - 1, (SHAPE.side - 1) * SHAPE.side);
}

static void check_column_get(void)
{
	expect_fetched(SHAPE.side, 1, SHAPE.side, 0);
}

static void tile_add(void)
{
	MPI_Accumulate(job.local, SHAPE.tile_rows * SHAPE.tile_columns, MPI_LONG, TARGET,
		       word(TARGET, 0), 1, SHAPE.tile, MPI_SUM, WIN);
	flush();
}

static void check_tile_add(void)
{
	restore_sums(SHAPE.tile_rows, SHAPE.tile_columns, SHAPE.side);
}

/* Global Arrays makes and frees a datatype for each transfer. */
static void fresh_type_get(void)
{
	MPI_Datatype tile = shape_new_tile(&SHAPE);
	int words = SHAPE.tile_rows * SHAPE.tile_columns;

	get_as(tile, words);
	MPI_Type_free(&tile);
	flush();
	expect_fresh(words - 1, (SHAPE.tile_rows - 1) * SHAPE.side + SHAPE.tile_columns - 1);
}

static void check_fresh_type_get(void)
{
	expect_fetched(SHAPE.tile_rows, SHAPE.tile_columns, SHAPE.side, 1);
}

static void transpose_get(void)
{
	int words = SHAPE.side * SHAPE.side;

	get_as(SHAPE.transposed, words);
	flush();
	expect_fresh(words - 1, words - 1);
}

static void check_transpose_get(void)
{
	expect_fetched(SHAPE.side, SHAPE.side, 1, SHAPE.side);
}

static void large_get(void)
{
	get(job.local, SHAPE.words, 0);
	flush();
	expect_fresh(SHAPE.words - 1, SHAPE.words - 1);
}

static void check_large_get(void)
{
	expect_fetched(1, SHAPE.words, 0, 1);
}

static void large_add(void)
{
	add(job.local, SHAPE.words, 0);
	flush();
}

static void check_large_add(void)
{
	restore_sums(1, SHAPE.words, 0);
}

/* Two halos take turns, since the next put may arrive while this one is read. */
static long halo_of(long step)
{
	return step % 2 * SECOND;
}

static void fence_halo(void)
{
	job.local[0] = job.step;
	put(job.local, SHAPE.halo, job.other, halo_of(job.step));
	MPI_Win_fence(0, WIN);
	expect(job.window.memory[halo_of(job.step)], job.step);
}

static void check_fence_halo(void)
{
	restore_message(halo_of(job.step), SHAPE.halo, job.step);
	restore_message(halo_of(job.step - 1), SHAPE.halo, job.step - 1);
}

static void pscw_halo(void)
{
	job.local[0] = job.step;
	MPI_Win_post(job.partner, 0, WIN);
	MPI_Win_start(job.partner, 0, WIN);
	put(job.local, SHAPE.halo, job.other, 0);
	MPI_Win_complete(WIN);
	MPI_Win_wait(WIN);
	expect(job.window.memory[0], job.step);
}

static void check_pscw_halo(void)
{
	restore_message(0, SHAPE.halo, job.step);
}

static void await_flag(void)
{
	for (long flag = 0; flag != job.step;) {
		MPI_Fetch_and_op(NULL, &flag, MPI_LONG, job.rank, word(job.rank, 0), MPI_NO_OP,
				 WIN);
		MPI_Win_flush(job.rank, WIN);
		/* Some MPIs make no progress in an operation on the caller's own window. */
		MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &(int){ 0 }, MPI_STATUS_IGNORE);
	}
}

/* Data and then a flag, there and back. */
static void signal_round_trip(void)
{
	if (job.rank == TARGET)
		await_flag();
	job.local[0] = job.step;
	put(job.local, SHAPE.payload, job.other, SECOND);
	MPI_Win_flush(job.other, WIN);
	MPI_Accumulate(&job.step, 1, MPI_LONG, job.other, word(job.other, 0), 1, MPI_LONG,
		       MPI_REPLACE, WIN);
	MPI_Win_flush(job.other, WIN);
	if (job.rank == ORIGIN)
		await_flag();
}

static void check_signal_round_trip(void)
{
	restore(0, job.step);
	restore_message(SECOND, SHAPE.payload, job.step);
}

static void open_close(void)
{
	struct window window = window_open(job.flavour, SHAPE.opened_words);

	window_close(job.flavour, &window);
}

/* This has no one-sided call. It shows what an open window costs the MPI's own messages. */
static void send_recv(void)
{
	if (job.rank == ORIGIN)
		MPI_Send(&job.step, 1, MPI_LONG, job.other, 1, MPI_COMM_WORLD);
	MPI_Recv(job.local, 1, MPI_LONG, job.other, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	if (job.rank == TARGET)
		MPI_Send(&job.step, 1, MPI_LONG, job.other, 1, MPI_COMM_WORLD);
	expect(job.local[0], job.step);
}

static void *put_many(void *index)
{
	for (int i = 1; i <= PUTS_OF_A_THREAD; i++) {
		put(&job.step, 1, TARGET, *(long *)index);
		if (i % PUTS_IN_A_FLUSH == 0)
			flush();
	}
	return NULL;
}

static void two_threads(void)
{
	long first = 0, second = SECOND;
	pthread_t thread;

	MUST(!pthread_create(&thread, NULL, put_many, &second));
	put_many(&first);
	MUST(!pthread_join(thread, NULL));
}

static void check_two_threads(void)
{
	if (job.rank != TARGET)
		return;
	restore(0, job.step);
	restore(SECOND, job.step);
}

static const struct pattern patterns[] = {
	{ "lock_put_unlock", lock_put_unlock, check_counter, 0 },
	{ "contended_lock", contended_lock, check_shared_counter, BOTH_RANKS },
	{ "lock_all_get", lock_all_get, NULL, 0 },
	{ "put_flush", put_flush, check_counter, IN_LOCK_ALL },
	{ "fetch_add", fetch_add, check_counter, IN_LOCK_ALL },
	{ "contended_add", contended_add, check_shared_counter, IN_LOCK_ALL | BOTH_RANKS },
	{ "rget_wait", rget_wait, NULL, IN_LOCK_ALL },
	{ "scattered_puts", scattered_puts, check_scattered_puts, IN_LOCK_ALL },
	{ "scattered_gets", scattered_gets, check_scattered_gets, IN_LOCK_ALL },
	{ "scattered_adds", scattered_adds, check_scattered_adds, IN_LOCK_ALL },
	{ "column_get", column_get, check_column_get, IN_LOCK_ALL },
	{ "tile_add", tile_add, check_tile_add, IN_LOCK_ALL },
	{ "fresh_type_get", fresh_type_get, check_fresh_type_get, IN_LOCK_ALL },
	{ "transpose_get", transpose_get, check_transpose_get, IN_LOCK_ALL },
	{ "large_get", large_get, check_large_get, IN_LOCK_ALL },
	{ "large_add", large_add, check_large_add, IN_LOCK_ALL },
	{ "fence_halo", fence_halo, check_fence_halo, IN_FENCE | BOTH_RANKS },
	{ "pscw_halo", pscw_halo, check_pscw_halo, BOTH_RANKS },
	{ "signal_round_trip", signal_round_trip, check_signal_round_trip,
	  IN_LOCK_ALL | BOTH_RANKS },
	{ "open_close", open_close, NULL, BOTH_RANKS },
	{ "send_recv", send_recv, NULL, IN_LOCK_ALL | BOTH_RANKS },
	{ "two_threads", two_threads, check_two_threads, IN_LOCK_ALL | THREADED },
};

const struct pattern *pattern_named(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(patterns); i++)
		if (!strcmp(patterns[i].name, name))
			return &patterns[i];
	bench_fail(name, "no such pattern");
}
