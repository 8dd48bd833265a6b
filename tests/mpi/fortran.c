// SPDX-License-Identifier: MIT
/*
 * A window made in C or in Fortran works in both, through each binding, while its targets stay
 * outside MPI. The bindings are plugins/bindings.F90, built once for each.
 */
#include <dlfcn.h>
#include <stdio.h>

#include "job.h"

enum maker {
	C_CREATES,
	C_ALLOCATES,
	FORTRAN_CREATES,
	FORTRAN_ALLOCATES,
	MAKERS
};

static struct {
	int (*create_window)(int *words);
	int (*allocate_window)(int **base);
	void (*get_attributes)(int win, intptr_t *values);
	int (*add_and_get)(int win, int target);
	void (*free_window)(int win);
} fortran;

static void *find(void *plugin, const char *name)
{
	void *function = plugin ? dlsym(plugin, name) : NULL;

	if (!function)
		fail("%s", dlerror());
	return function;
}

static void load(int binding)
{
	char path[32];
	void *plugin;

	snprintf(path, sizeof(path), "./bindings%d.so", binding);
	plugin = dlopen(path, RTLD_NOW);
#define FIND(name) fortran.name = (__typeof__(fortran.name))find(plugin, #name)
	FIND(create_window);
	FIND(allocate_window);
	FIND(get_attributes);
	FIND(add_and_get);
	FIND(free_window);
}

static MPI_Win make(enum maker maker, int **words)
{
	MPI_Win win;

	if (maker == FORTRAN_CREATES)
		return MPI_Win_f2c(fortran.create_window(*words));
	if (maker == FORTRAN_ALLOCATES)
		return MPI_Win_f2c(fortran.allocate_window(words));
	if (maker == C_CREATES)
		MPI_Win_create(*words, 8, 4, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
	else
		MPI_Win_allocate(8, 4, MPI_INFO_NULL, MPI_COMM_WORLD, words, &win);
	return win;
}

static void expect_attributes(MPI_Win win, const int *words, int flavor)
{
	const intptr_t wanted[] = { (intptr_t)words, 8, 4, flavor, MPI_WIN_UNIFIED };
	intptr_t values[ARRAY_SIZE(wanted)];

	fortran.get_attributes(MPI_Win_c2f(win), values);
	for (int i = 0; i < ARRAY_SIZE(wanted); i++)
		expect("Fortran's attribute", i, values[i], wanted[i]);
}

static void share_window(int binding, enum maker maker)
{
	const int rank = world_rank(), partner = rank ^ 1, ten = 10;
	int storage[2], *words = storage;
	MPI_Win win = make(maker, &words);
	char name[32];

	expect_attributes(win, words,
			  words == storage ? MPI_WIN_FLAVOR_CREATE : MPI_WIN_FLAVOR_ALLOCATE);
	words[0] = 0;
	words[1] = 40 + rank;
	snprintf(name, sizeof(name), "fortran.%d.%d", binding, maker);
	if (rank % 2) {
		await_file(name, partner);
		expect("the word from rank", partner,
		       fortran.add_and_get(MPI_Win_c2f(win), partner), 40 + partner);
		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, partner, 0, win);
		MPI_Accumulate(&ten, 1, MPI_INT, partner, 0, 1, MPI_INT, MPI_SUM, win);
		MPI_Win_unlock(partner, win);
		signal_file(name, rank);
	} else {
		signal_file(name, rank);
		await_file(name, partner);
		expect("the sum at rank", rank, words[0], 11);
	}
	if (maker < FORTRAN_CREATES)
		fortran.free_window(MPI_Win_c2f(win));
	else
		MPI_Win_free(&win);
}

void test_fortran(void)
{
	for (int binding = 0; binding < 3; binding++) {
		load(binding);
		for (int maker = 0; maker < MAKERS; maker++)
			share_window(binding, maker);
	}
}
