// SPDX-License-Identifier: MIT
/*
 * Calls that the standard forbids or leaves open, and that this MPI carries out harmlessly. They
 * run under the fatal error handler, on libptrma-mpi and on the MPI alone.
 */
#include <string.h>

#include "window.h"

#define WORDS 4

static struct window w;
static int next, previous;
static MPI_Group to, from;
static const int64_t seven[2] = { 7, 8 };
static int64_t got[WORDS];

static void put(void)
{
	MPI_Put(seven, 1, MPI_INT64_T, next, window_disp(&w, next, 0), 1, MPI_INT64_T, w.win);
}

static void lock(int rank)
{
	MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, w.win);
}

static void unlock(int rank)
{
	MPI_Win_unlock(rank, w.win);
}

static void put_and_get_by_request(void)
{
	MPI_Request requests[2];
	MPI_Status statuses[2];

	MPI_Rput(seven, 1, MPI_INT64_T, next, 0, 1, MPI_INT64_T, w.win, &requests[0]);
	MPI_Rget(got, 1, MPI_INT64_T, next, 8, 1, MPI_INT64_T, w.win, &requests[1]);
	/* NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): it knows no one-sided call */
	MPI_Waitall(2, requests, statuses);
	expect("the word got", 0, got[0], 1);
}

static void request_in_fence(void)
{
	MPI_Win_fence(0, w.win);
	put_and_get_by_request();
	MPI_Win_fence(0, w.win);
}

static void request_in_start(void)
{
	MPI_Win_post(from, 0, w.win);
	MPI_Win_start(to, 0, w.win);
	put_and_get_by_request();
	MPI_Win_complete(w.win);
	MPI_Win_wait(w.win);
}

static void false_noprecede(void)
{
	MPI_Win_fence(MPI_MODE_NOPRECEDE, w.win);
	put();
	MPI_Win_fence(MPI_MODE_NOPRECEDE, w.win);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
}

static void unequal_assertions(void)
{
	MPI_Win_fence(w.rank ? 0 : MPI_MODE_NOPRECEDE, w.win);
	put();
	MPI_Win_fence(w.rank ? MPI_MODE_NOSUCCEED : 0, w.win);
}

static void own_lock_in_post(void)
{
	MPI_Win_post(from, 0, w.win);
	lock(w.rank);
	unlock(w.rank);
	MPI_Win_start(to, 0, w.win);
	put();
	MPI_Win_complete(w.win);
	MPI_Win_wait(w.win);
}

static void short_get(void)
{
	lock(next);
	MPI_Get(got, 1, MPI_INT64_T, next, 8, 2, MPI_INT64_T, w.win);
	put();
	unlock(next);
	expect("the word got", 0, got[0], 1);
	expect("the word after it", 1, got[1], -1);
}

static void result_in_bytes(void)
{
	lock(next);
	MPI_Get_accumulate(seven, 1, MPI_INT64_T, got, 8, MPI_BYTE, next, 0, 1, MPI_INT64_T,
			   MPI_SUM, w.win);
	unlock(next);
	expect("the word fetched", 0, got[0], 0);
}

static void overlapping_attachments(void)
{
	MPI_Win_attach(w.win, w.words, 16);
	MPI_Win_attach(w.win, w.words + 1, 8);
	MPI_Win_detach(w.win, w.words + 1);
	MPI_Win_detach(w.win, w.words);
	MPI_Barrier(MPI_COMM_WORLD);
	lock(next);
	put();
	unlock(next);
}

#if !defined(OPEN_MPI) || OMPI_MAJOR_VERSION < 5
static void detach_any_address(void)
{
	MPI_Win_detach(w.win, got);
	lock(next);
	put();
	unlock(next);
}
#endif

#if defined(OPEN_MPI) && OMPI_MAJOR_VERSION < 5
static void start_before_post(void)
{
	MPI_Win_start(to, 0, w.win);
	MPI_Win_post(from, 0, w.win);
	put();
	MPI_Win_complete(w.win);
	MPI_Win_wait(w.win);
}
#endif

#ifdef OPEN_MPI
static void lock_all_in_lock(void)
{
	lock(previous);
	MPI_Win_lock_all(0, w.win);
	put();
	MPI_Win_unlock_all(w.win);
	unlock(previous);
}

static void lock_in_lock_all(void)
{
	MPI_Win_lock_all(0, w.win);
	lock(next);
	put();
	unlock(next);
	MPI_Win_unlock_all(w.win);
}

static void complete_without_start(void)
{
	MPI_Win_complete(w.win);
	request_in_start();
}

static void swap_a_double(void)
{
	const double zero = 0;

	lock(next);
	MPI_Compare_and_swap(seven, &zero, got, MPI_DOUBLE, next, 0, w.win);
	unlock(next);
}

static void replace_by_bytes(void)
{
	lock(next);
	MPI_Accumulate(seven, 8, MPI_BYTE, next, 0, 1, MPI_INT64_T, MPI_REPLACE, w.win);
	unlock(next);
}

/* The window is freed with these open. */
static void free_in_lock_all(void)
{
	MPI_Win_lock_all(0, w.win);
	put();
	MPI_Win_flush_all(w.win);
}

static void free_in_post(void)
{
	request_in_start();
	MPI_Win_post(from, 0, w.win);
}

static void no_epoch(void)
{
	put();
	MPI_Win_flush(next, w.win);
	MPI_Win_flush_local_all(w.win);
}

static void overlapping_epochs(void)
{
	MPI_Win_fence(0, w.win);
	put();
	MPI_Win_flush(next, w.win);
	MPI_Win_lock_all(0, w.win);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
	expect("the word after the fence", 0, w.words[0], 7);
	MPI_Win_unlock_all(w.win);
}
#else
static void unlocked_target(void)
{
	lock(w.rank);
	put();
	MPI_Win_flush(next, w.win);
	unlock(w.rank);
}

static void long_origin(void)
{
	lock(next);
	MPI_Put(seven, 2, MPI_INT64_T, next, 0, 1, MPI_INT64_T, w.win);
	unlock(next);
}

static int add_and_unlock(MPI_Win win, int key, void *value, void *unused)
{
	MPI_Fetch_and_op(seven, got, MPI_INT64_T, (world_rank() + 1) % RANKS, 0, MPI_SUM, win);
	return MPI_Win_unlock_all(win);
}

/* On a second window over the same words. */
static void calls_in_delete_function(void)
{
	MPI_Win win;
	int key;

	MPI_Win_create(w.words, sizeof(*w.words), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
	MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, add_and_unlock, &key, NULL);
	MPI_Win_set_attr(win, key, NULL);
	MPI_Win_free_keyval(&key);
	MPI_Win_lock_all(0, win);
	MPI_Win_free(&win);
	expect("the word after the free", 0, w.words[0], 7);
}

static void handler_of_the_world(void)
{
	int class;

	MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
	MPI_Error_class(MPI_Win_unlock(next, w.win), &class);
	MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
	expect("the class of the error", 0, class, MPI_ERR_RMA_SYNC);
	lock(next);
	put();
	unlock(next);
}
#endif

/* Each case leaves 7 in the first word of the next rank, and the other words as they were. */
static const struct {
	const char *name;
	void (*run)(void);
	const char *flavour;
	int hosts; /* 0: any number */
} cases[] = {
#define CASE(function, ...)                      \
	{                                        \
#function, function, __VA_ARGS__ \
	}
	CASE(request_in_fence, "create", 0),	   CASE(request_in_start, "create", 0),
	CASE(false_noprecede, "create", 0),	   CASE(unequal_assertions, "create", 0),
	CASE(own_lock_in_post, "create", 0),	   CASE(short_get, "create", 0),
	CASE(result_in_bytes, "create", 0),	   CASE(overlapping_attachments, "dynamic", 0),
#if !defined(OPEN_MPI) || OMPI_MAJOR_VERSION < 5
	CASE(detach_any_address, "dynamic", 0),
#endif
#if defined(OPEN_MPI) && OMPI_MAJOR_VERSION < 5
	CASE(start_before_post, "create", 2),
#endif
#ifdef OPEN_MPI
	CASE(lock_all_in_lock, "create", 0),	   CASE(lock_in_lock_all, "create", 0),
	CASE(complete_without_start, "create", 0), CASE(swap_a_double, "create", 0),
	CASE(replace_by_bytes, "create", 0),	   CASE(free_in_lock_all, "create", 0),
	CASE(free_in_post, "create", 0),	   CASE(no_epoch, "allocate", 1),
	CASE(overlapping_epochs, "allocate", 1),
#else
	CASE(unlocked_target, "allocate", 0),	     CASE(long_origin, "create", 0),
	CASE(calls_in_delete_function, "create", 0), CASE(handler_of_the_world, "create", 0),
#endif
};

void test_tolerance(void)
{
	const int hosts = RANKS / ranks_on_host();
	MPI_Group world;

	next = (world_rank() + 1) % RANKS;
	previous = (world_rank() + RANKS - 1) % RANKS;
	MPI_Comm_group(MPI_COMM_WORLD, &world);
	MPI_Group_incl(world, 1, &next, &to);
	MPI_Group_incl(world, 1, &previous, &from);
	for (int i = 0; i < ARRAY_SIZE(cases); i++) {
		if ((cases[i].hosts && cases[i].hosts != hosts) || !start_case(cases[i].name))
			continue;
		window_open(&w, cases[i].flavour, WORDS, MPI_INFO_NULL);
		for (int word = 0; word < WORDS; word++)
			w.words[word] = word;
		memset(got, -1, sizeof(got));
		MPI_Barrier(MPI_COMM_WORLD);
		cases[i].run();
		MPI_Barrier(MPI_COMM_WORLD);
		for (int word = 0; word < WORDS; word++)
			expect("word", word, w.words[word], word ? word : 7);
		window_close(&w);
	}
	MPI_Group_free(&from);
	MPI_Group_free(&to);
	MPI_Group_free(&world);
}
