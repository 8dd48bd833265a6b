// SPDX-License-Identifier: MIT
/*
 * usage: mpi [--barrier] [--create] CASE...
 *
 * One-sided calls in plain MPI. Rank 0 is the target: it computes, or with --barrier waits in one.
 * Its window is from MPI_Win_allocate, or with --create from MPI_Win_create. All cases take two
 * ranks but contended_lock, which is as in contend.c and takes any number. The case windows_COUNT
 * opens so many further windows, and frees them.
 */
#include "measure.h"

#include <mpi.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define OWNER 0
#define ADDENDS 8
/* The strided get: so many rows of 64 bytes, out of rows of 512. */
#define ROWS 64
#define COLUMNS 8
#define ROW_LENGTH 64
#define FEW_REQUESTS 1000
#define MANY_REQUESTS 1000000
#define WINDOWS_CASE "windows_"
#define WINDOW_SAMPLES 3
#define WINDOWS_IN_A_SAMPLE 2000

struct memory {
	uint64_t counter;
	double sums[ADDENDS];
	uint64_t matrix[ROWS][ROW_LENGTH];
};

struct mpi_case {
	const char *name;
	void (*call)(void);
	bool in_epoch;
	int requests; /* that one call has outstanding; its time is then for each */
};

static MPI_Win win;
static MPI_Datatype columns;
static struct memory *memory;
static int rank, ranks;
static bool in_barrier, created;

/* What the owner's memory must hold. */
static struct {
	uint64_t counter, additions;
} done;

static void lock(void)
{
	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, OWNER, 0, win);
}

static void put_next_and_unlock(void)
{
	done.counter++;
	MPI_Put(&done.counter, 1, MPI_UINT64_T, OWNER, 0, 1, MPI_UINT64_T, win);
	MPI_Win_unlock(OWNER, win);
}

static void lock_put_unlock(void)
{
	lock();
	put_next_and_unlock();
}

static void lock_and_get(void)
{
	lock();
	MPI_Get(&done.counter, 1, MPI_UINT64_T, OWNER, 0, 1, MPI_UINT64_T, win);
	MPI_Win_flush(OWNER, win);
}

static void fetch_add_flush(void)
{
	const uint64_t one = 1;
	uint64_t fetched;

	MPI_Fetch_and_op(&one, &fetched, MPI_UINT64_T, OWNER, 0, MPI_SUM, win);
	MPI_Win_flush(OWNER, win);
	if (fetched != done.counter++)
		bench_fail("fetch-add", "wrong result");
}

static void accumulate_flush(void)
{
	static const double addends[ADDENDS] = { 1, 2, 3, 4, 5, 6, 7, 8 };

	MPI_Accumulate(addends, ADDENDS, MPI_DOUBLE, OWNER, offsetof(struct memory, sums), ADDENDS,
		       MPI_DOUBLE, MPI_SUM, win);
	MPI_Win_flush(OWNER, win);
	done.additions++;
}

static void strided_get(void)
{
	uint64_t got[ROWS][COLUMNS] = { 0 };

	MPI_Get(got, ROWS * COLUMNS, MPI_UINT64_T, OWNER, offsetof(struct memory, matrix), 1,
		columns, win);
	MPI_Win_flush(OWNER, win);
	for (uint64_t row = 0; row < ROWS; row++)
		if (got[row][row % COLUMNS] != 1 + row * ROW_LENGTH + row % COLUMNS)
			bench_fail("strided get", "wrong result");
}

static void get_with_requests(int count)
{
	static MPI_Request requests[MANY_REQUESTS];
	static uint64_t got[MANY_REQUESTS];

	for (int i = 0; i < count; i++)
		MPI_Rget(&got[i], 1, MPI_UINT64_T, OWNER,
			 offsetof(struct memory, matrix) + i % ROW_LENGTH * sizeof(*got), 1,
			 MPI_UINT64_T, win, &requests[i]);
	MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
	for (int i = 0; i < count; i++) {
		if (got[i] != 1U + i % ROW_LENGTH)
			bench_fail("a get with a request", "wrong result");
		got[i] = 0;
	}
}

static void few_requests(void)
{
	get_with_requests(FEW_REQUESTS);
}

static void many_requests(void)
{
	get_with_requests(MANY_REQUESTS);
}

static const struct mpi_case cases[] = {
	{ "lock_put_unlock", lock_put_unlock, false, 0 },
	{ "fetch_add_flush", fetch_add_flush, true, 0 },
	{ "accumulate_flush", accumulate_flush, true, 0 },
	{ "strided_get", strided_get, true, 0 },
	{ "requests_1000", few_requests, true, FEW_REQUESTS },
	{ "requests_1000000", many_requests, true, MANY_REQUESTS },
};

static void run_uncontended(const struct mpi_case *test)
{
	const struct bench_method method = {
		.call = test->call,
		.calls = test->requests ? 1 : 8,
		.ops = test->requests ? test->requests : 1,
		.duration = DURATION,
	};
	struct bench_times times = { 0 };

	/* The grant and the first call are not measured. */
	if (rank != OWNER && test->in_epoch)
		MPI_Win_lock(MPI_LOCK_SHARED, OWNER, 0, win);
	if (rank != OWNER)
		test->call();
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank != OWNER) {
		bench_wait_until(bench_now() + SETTLE_US);
		times = bench_measure(&method);
		if (test->in_epoch)
			MPI_Win_unlock(OWNER, win);
	} else if (!in_barrier) {
		bench_wait_until(bench_now() + DURATION + 2 * SETTLE_US);
	}
	MPI_Barrier(MPI_COMM_WORLD);
	/* One rank prints, since mpirun does not keep the order of several. */
	MPI_Bcast(&times, sizeof(times), MPI_BYTE, !OWNER, MPI_COMM_WORLD);
	MPI_Bcast(&done, sizeof(done), MPI_BYTE, !OWNER, MPI_COMM_WORLD);
	if (rank == OWNER) {
		bench_print(test->name, times);
		putchar('\n');
	}
}

static void run_contended(const char *name)
{
	struct bench_turns mine, *all = calloc(ranks, sizeof(*all));
	double start = bench_now() + SETTLE_US;

	MUST(all);
	MPI_Bcast(&start, 1, MPI_DOUBLE, OWNER, MPI_COMM_WORLD);
	mine = bench_contend(start, lock_and_get, put_next_and_unlock);
	MPI_Gather(&mine, sizeof(mine), MPI_BYTE, all, sizeof(mine), MPI_BYTE, OWNER,
		   MPI_COMM_WORLD);
	if (rank == OWNER)
		done.counter = bench_print_turns(name, all, ranks);
	free(all);
}

/* Collective, so the ranks take a fixed number of samples, and not as many as fit a time. */
static void run_windows(const char *name)
{
	const long count = strtol(name + strlen(WINDOWS_CASE), NULL, 10);
	MPI_Win *windows = count > 0 ? calloc(count, sizeof(MPI_Win)) : NULL;
	uint64_t *words = count > 0 ? calloc(count, sizeof(*words)) : NULL;
	double samples[WINDOW_SAMPLES], sum = 0;

	if (!windows || !words)
		bench_fail(name, "no such number of windows");
	for (int sample = 0; sample < WINDOW_SAMPLES; sample++) {
		const double start = bench_now();
		long opened = 0;

		for (; opened < WINDOWS_IN_A_SAMPLE; opened += count) {
			for (long i = 0; i < count; i++)
				MPI_Win_create(&words[i], sizeof(*words), 1, MPI_INFO_NULL,
					       MPI_COMM_WORLD, &windows[i]);
			for (long i = 0; i < count; i++)
				MPI_Win_free(&windows[i]);
		}
		sum += samples[sample] = (bench_now() - start) / (double)opened;
	}
	bench_sort(samples, WINDOW_SAMPLES);
	if (rank == OWNER) {
		bench_print(name,
			    (struct bench_times){ samples[WINDOW_SAMPLES / 2], sum / WINDOW_SAMPLES,
						  samples[WINDOW_SAMPLES - 1] });
		putchar('\n');
	}
	free(words);
	free(windows);
}

static bool is_windows_case(const char *name)
{
	return !strncmp(name, WINDOWS_CASE, strlen(WINDOWS_CASE));
}

static void print_version(void)
{
	char version[MPI_MAX_LIBRARY_VERSION_STRING];
	int len;

	MPI_Get_library_version(version, &len);
	printf("provider %s%.*s\n", strstr(version, "Debian") ? "Debian's " : "",
	       (int)strcspn(version, ",\n"), version);
}

static void open_window(void)
{
	static _Alignas(4096) struct memory own;

	memory = &own;
	if (created)
		MPI_Win_create(memory, sizeof(*memory), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
	else
		MPI_Win_allocate(sizeof(*memory), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &win);
	memset(memory, 0, sizeof(*memory));
	for (int i = 0; i < ROWS * ROW_LENGTH; i++)
		memory->matrix[i / ROW_LENGTH][i % ROW_LENGTH] = 1 + i;
	MPI_Type_vector(ROWS, COLUMNS, ROW_LENGTH, MPI_UINT64_T, &columns);
	MPI_Type_commit(&columns);
	MPI_Barrier(MPI_COMM_WORLD);
	/* First contact is not measured. */
	lock_and_get();
	MPI_Win_unlock(OWNER, win);
	MPI_Barrier(MPI_COMM_WORLD);
}

static void verify(void)
{
	bool right;

	lock();
	right = memory->counter == done.counter;
	for (int i = 0; i < ADDENDS; i++)
		right &= memory->sums[i] == (double)done.additions * (i + 1);
	MPI_Win_unlock(OWNER, win);
	if (!right)
		bench_fail("the target's memory", "wrong result");
	puts("verified");
}

static bool is_case(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		if (!strcmp(cases[i].name, name))
			return true;
	return is_windows_case(name);
}

int main(int argc, char **argv)
{
	char **names = argv + 1;
	bool contended;

	names += in_barrier = *names && !strcmp(*names, "--barrier");
	names += created = *names && !strcmp(*names, "--create");
	contended = *names && !strcmp(*names, "contended_lock") && !names[1];
	for (char **name = names; *name && !contended; name++)
		if (!is_case(*name))
			bench_fail(*name, "no such case or option, or not in this place");
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	if (!contended && ranks != 2)
		bench_fail("these cases", "need two ranks");
	/* Before the window, so that a thread which starts with that shares its rank's CPU. */
	if (!contended)
		bench_pin_origin();
	if (!contended && rank == OWNER)
		bench_pin_target();
	open_window();
	if (rank == OWNER)
		print_version();

	if (contended)
		run_contended(*names);
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		if (bench_chosen(names, cases[i].name))
			run_uncontended(&cases[i]);
	for (char **name = names; *name; name++)
		if (is_windows_case(*name))
			run_windows(*name);

	if (rank == OWNER)
		verify();
	MPI_Type_free(&columns);
	MPI_Win_free(&win);
	MPI_Finalize();
	return 0;
}
