// SPDX-License-Identifier: MIT
/* A window as an object: its attributes, name, group and info, on any communicator. */
#include <string.h>

#include "window.h"

static int deletions;

static void *attribute(MPI_Win win, int key)
{
	void *value = NULL;
	int found;

	MPI_Win_get_attr(win, key, &value, &found);
	expect("the presence of attribute", key, found, true);
	return value;
}

static int on_delete(MPI_Win win, int key, void *base, void *unused)
{
	expect("the base while the window is freed", 0, (intptr_t)attribute(win, MPI_WIN_BASE),
	       (intptr_t)base);
	deletions++;
	return MPI_SUCCESS;
}

static void expect_group(MPI_Win win, MPI_Group wanted)
{
	MPI_Group group;
	int result;

	MPI_Win_get_group(win, &group);
	MPI_Group_compare(group, wanted, &result);
	expect("the comparison of groups", 0, result, MPI_IDENT);
	MPI_Group_free(&group);
}

static void describe_themselves(void)
{
	const int codes[FLAVOUR_COUNT] = { MPI_WIN_FLAVOR_CREATE, MPI_WIN_FLAVOR_ALLOCATE,
					   MPI_WIN_FLAVOR_DYNAMIC };
	char text[MPI_MAX_OBJECT_NAME];
	MPI_Info given, kept;
	MPI_Group world;
	int key, number;

	MPI_Comm_group(MPI_COMM_WORLD, &world);
	MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, on_delete, &key, NULL);
	MPI_Info_create(&given);
	MPI_Info_set(given, "accumulate_ops", "same_op");
	for (int i = 0; i < FLAVOUR_COUNT; i++) {
		struct window w;
		void *base;

		window_open(&w, flavours[i], 10, given);
		base = w.dynamic ? MPI_BOTTOM : w.words;
		expect("the base of flavour", i, (intptr_t)attribute(w.win, MPI_WIN_BASE),
		       (intptr_t)base);
		expect("the size of flavour", i, *(MPI_Aint *)attribute(w.win, MPI_WIN_SIZE),
		       w.dynamic ? 0 : 80);
		expect("the code of flavour", i, *(int *)attribute(w.win, MPI_WIN_CREATE_FLAVOR),
		       codes[i]);
		expect("the model of flavour", i, *(int *)attribute(w.win, MPI_WIN_MODEL),
		       MPI_WIN_UNIFIED);
		expect_group(MPI_Win_f2c(MPI_Win_c2f(w.win)), world);

		MPI_Win_set_name(w.win, flavours[i]);
		MPI_Win_get_name(w.win, text, &number);
		expect("the name of flavour", i, strcmp(text, flavours[i]), 0);
		MPI_Win_get_info(w.win, &kept);
		MPI_Info_get(kept, "accumulate_ops", sizeof(text) - 1, text, &number);
		expect("the info of flavour", i, number && !strcmp(text, "same_op"), true);
		MPI_Info_free(&kept);
		MPI_Win_set_info(w.win, given);

		MPI_Win_set_attr(w.win, key, base);
		expect("the attribute of flavour", i, (intptr_t)attribute(w.win, key),
		       (intptr_t)base);
		window_close(&w);
		expect("deletions after flavour", i, deletions, i + 1);
		expect("the freed handle of flavour", i, w.win == MPI_WIN_NULL, true);
	}
	MPI_Info_free(&given);
	MPI_Win_free_keyval(&key);
	MPI_Group_free(&world);
}

static MPI_Group only(MPI_Group group, int rank)
{
	MPI_Group one;

	MPI_Group_incl(group, 1, &rank, &one);
	return one;
}

/* Each rank has another size and unit, and the communicator is gone before the first use. */
static void pass_round(MPI_Comm comm, int assertion)
{
	int rank, count, next, done = false, sent = 100 + world_rank();
	int *ints, members[RANKS];
	MPI_Group group, origin, target;
	MPI_Win win;

	MPI_Comm_rank(comm, &rank);
	MPI_Comm_size(comm, &count);
	MPI_Comm_group(comm, &group);
	MPI_Allgather(&sent, 1, MPI_INT, members, 1, MPI_INT, comm);
	MPI_Win_allocate((rank + 2) * sizeof(int), (rank + 1) * sizeof(int), MPI_INFO_NULL, comm,
			 &ints, &win);
	MPI_Comm_free(&comm);
	expect_group(win, group);
	expect("the unit of rank", rank, *(int *)attribute(win, MPI_WIN_DISP_UNIT),
	       (rank + 1) * sizeof(int));

	next = (rank + 1) % count;
	origin = only(group, (rank + count - 1) % count);
	target = only(group, next);
	MPI_Win_post(origin, assertion | MPI_MODE_NOSTORE, win);
	if (assertion)
		MPI_Barrier(MPI_COMM_WORLD);
	MPI_Win_start(target, assertion, win);
	MPI_Put(&sent, 1, MPI_INT, next, 1, 1, MPI_INT, win);
	MPI_Win_complete(win);
	while (!done)
		MPI_Win_test(win, &done);
	expect("the int at rank", rank, ints[rank + 1], members[(rank + count - 1) % count]);

	MPI_Win_post(MPI_GROUP_EMPTY, MPI_MODE_NOPUT, win);
	MPI_Win_start(MPI_GROUP_EMPTY, 0, win);
	MPI_Win_complete(win);
	MPI_Win_wait(win);
	MPI_Win_fence(MPI_MODE_NOPRECEDE | MPI_MODE_NOPUT, win);
	MPI_Get(&done, 1, MPI_INT, next, 1, 1, MPI_INT, win);
	MPI_Win_fence(MPI_MODE_NOSTORE | MPI_MODE_NOSUCCEED, win);
	expect("the int got from rank", next, done, sent);
	MPI_Group_free(&origin);
	MPI_Group_free(&target);
	MPI_Group_free(&group);
	MPI_Win_free(&win);
}

static void any_communicator(void)
{
	const int rank = world_rank(), colours[] = { 0, rank % 2, !rank, rank };
	MPI_Comm comm;

	for (int i = 0; i < ARRAY_SIZE(colours); i++) {
		MPI_Comm_split(MPI_COMM_WORLD, colours[i], -rank, &comm);
		pass_round(comm, i % 2 ? MPI_MODE_NOCHECK : 0);
	}
}

/* Only rank 0 has memory. The others' locks work all the same. */
static void empty_parts(void)
{
	int64_t sum = 0, one = 1, seen;
	MPI_Win win;

	MPI_Win_create(world_rank() ? NULL : &sum, world_rank() ? 0 : sizeof(sum), 1, MPI_INFO_NULL,
		       MPI_COMM_WORLD, &win);
	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, RANKS - 1, 0, win);
	MPI_Win_flush(RANKS - 1, win);
	MPI_Win_lock(MPI_LOCK_SHARED, 0, MPI_MODE_NOCHECK, win);
	MPI_Get(&seen, 1, MPI_INT64_T, 0, 0, 1, MPI_INT64_T, win);
	MPI_Win_flush_local_all(win);
	seen += one;
	MPI_Put(&seen, 1, MPI_INT64_T, 0, 0, 1, MPI_INT64_T, win);
	MPI_Win_flush_all(win);
	MPI_Win_unlock(0, win);
	MPI_Win_unlock(RANKS - 1, win);
	MPI_Win_free(&win);
	expect("the sum at rank", world_rank(), sum, world_rank() ? 0 : RANKS);
}

static void shared_windows_stay_shared(void)
{
	int rank, count, unit, *own, *next;
	MPI_Aint size;
	MPI_Comm host;
	MPI_Win win;

	MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
	MPI_Comm_rank(host, &rank);
	MPI_Comm_size(host, &count);
	MPI_Win_allocate_shared(sizeof(int), sizeof(int), MPI_INFO_NULL, host, &own, &win);
	expect("the flavour", 0, *(int *)attribute(win, MPI_WIN_CREATE_FLAVOR),
	       MPI_WIN_FLAVOR_SHARED);
	MPI_Win_shared_query(win, (rank + 1) % count, &size, &unit, &next);
	MPI_Win_fence(0, win);
	*next = 1 + rank;
	MPI_Win_fence(0, win);
	expect("the shared int of rank", rank, *own, 1 + (rank + count - 1) % count);
	MPI_Win_free(&win);
	MPI_Comm_free(&host);
}

/* MPICH names a window after its communicator, whose number it reuses once that is freed. */
static void shared_window_outlives_another(void)
{
	struct window w;
	MPI_Comm host;
	MPI_Win win;
	int *own, got = 0;

	MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
	window_open(&w, "create", 1, MPI_INFO_NULL);
	for (int i = 0; i < 4; i++) {
		MPI_Comm copy;

		MPI_Comm_dup(host, &copy);
		MPI_Win_allocate_shared(sizeof(int), sizeof(int), MPI_INFO_NULL, copy, &own, &win);
		*own = 40 + i;
		window_close(&w);
		window_open(&w, "create", 1, MPI_INFO_NULL);
		window_close(&w);
		MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
		MPI_Get(&got, 1, MPI_INT, 0, 0, 1, MPI_INT, win);
		MPI_Win_unlock(0, win);
		expect("the int got in round", i, got, 40 + i);
		MPI_Win_free(&win);
		MPI_Comm_free(&copy);
		window_open(&w, "create", 1, MPI_INFO_NULL);
	}
	window_close(&w);
	MPI_Comm_free(&host);
}

void test_objects(void)
{
	describe_themselves();
	any_communicator();
	empty_parts();
	shared_windows_stay_shared();
	shared_window_outlives_another();
}
