// SPDX-License-Identifier: MIT
/* MPI_Win_shared_query() and the info keys, as MPI 4.1 has them, whichever MPI is underneath. */
#include <string.h>

#include "window.h"

static void expect_part(MPI_Win win, int asked, int owner, bool reachable)
{
	MPI_Aint size = -1;
	int unit = -1, *part;

	MPI_Win_shared_query(win, asked, &size, &unit, &part);
	expect("the unit of rank", owner, unit, 1 + owner);
	expect("the size of rank", owner, size, reachable ? owner * sizeof(int) : 0);
	if (size)
		expect("the last int of rank", owner, part[owner - 1], 40 + owner);
}

/* Rank r has r ints. The ranks of a host are neighbours. */
static void query_parts(bool allocated)
{
	const int rank = world_rank(), on_host = ranks_on_host();
	int storage[RANKS], *own = storage, *partner, unit;
	MPI_Aint size = rank * sizeof(int);
	MPI_Win win;

	if (allocated)
		MPI_Win_allocate(size, 1 + rank, MPI_INFO_NULL, MPI_COMM_WORLD, &own, &win);
	else
		MPI_Win_create(own, size, 1 + rank, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
	if (rank)
		own[rank - 1] = 40 + rank;
	MPI_Win_fence(0, win);
	for (int owner = 0; owner < RANKS; owner++) {
		bool reachable = owner == rank || (allocated && owner / on_host == rank / on_host);

		expect_part(win, owner, owner, reachable);
		if (owner == 1)
			expect_part(win, MPI_PROC_NULL, owner, reachable);
	}
	MPI_Win_fence(0, win);
	MPI_Win_shared_query(win, rank ^ 1, &size, &unit, &partner);
	if (size)
		*partner = 90;
	MPI_Win_fence(0, win);
	if (allocated && rank)
		expect("the int stored at rank", rank, *own, 90);
	MPI_Win_free(&win);
}

/* Keys and values in turn, up to NULL. */
static MPI_Info info_of(const char *const *words)
{
	MPI_Info info;

	MPI_Info_create(&info);
	for (; *words; words += 2)
		MPI_Info_set(info, words[0], words[1]);
	return info;
}

static void expect_hints(MPI_Win win, const char *const *words)
{
	char value[64];
	MPI_Info info;
	int found;

	MPI_Win_get_info(win, &info);
	for (; *words; words += 2) {
		MPI_Info_get(info, words[0], sizeof(value) - 1, value, &found);
		if (!found || strcmp(value, words[1]) != 0)
			fail("%s is %s, not %s", words[0], found ? value : "missing", words[1]);
	}
	MPI_Info_free(&info);
}

#define WORDS(...) ((const char *const[]){ __VA_ARGS__, NULL })

static void keep_hints(void)
{
	MPI_Info info =
		info_of(WORDS("same_size", "true", "accumulate_ordering", "rar,waw",
			      "accumulate_ops", "same_op", "mpi_accumulate_granularity", "8"));
	struct window w;

	window_open(&w, "create", 1, MPI_INFO_NULL);
	expect_hints(w.win, WORDS("no_locks", "false", "accumulate_ordering", "rar,raw,war,waw",
				  "accumulate_ops", "same_op_no_op", "mpi_accumulate_granularity",
				  "0", "same_size", "false", "same_disp_unit", "false",
				  "mpi_memory_alloc_kinds", "mpi,system"));
	window_close(&w);

	window_open(&w, "allocate", 1, info);
	MPI_Info_free(&info);
	info = info_of(WORDS("no_locks", "true"));
	MPI_Win_set_info(w.win, info);
	MPI_Info_free(&info);
	expect_hints(w.win, WORDS("no_locks", "true", "same_size", "true", "accumulate_ordering",
				  "rar,waw", "accumulate_ops", "same_op",
				  "mpi_accumulate_granularity", "8"));
	window_close(&w);
}

static void align_memory(void)
{
	const char *const *words = WORDS("mpi_minimum_memory_alignment", "4194304");
	MPI_Info info = info_of(words);
	struct window w[2];

	for (int i = 0; i < ARRAY_SIZE(w); i++) {
		window_open(&w[i], "allocate", 1, info);
		expect("the misalignment of window", i, (intptr_t)w[i].words % 4194304, 0);
		expect_hints(w[i].win, words);
	}
	for (int i = 0; i < ARRAY_SIZE(w); i++)
		window_close(&w[i]);
	MPI_Info_free(&info);
}

void test_queries(void)
{
	query_parts(true);
	query_parts(false);
	keep_hints();
	align_memory();
}
