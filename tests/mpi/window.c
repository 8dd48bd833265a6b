// SPDX-License-Identifier: MIT
#include "window.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void fail(const char *format, ...)
{
	va_list args;
	int rank;

	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	fprintf(stderr, "rank %d: ", rank);
	va_start(args, format);
	vfprintf(stderr, format, args);
	va_end(args);
	fputc('\n', stderr);
	MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
	abort();
}

void expect(const char *what, int index, int64_t got, int64_t want)
{
	if (got != want)
		fail("%s %d is %#" PRIx64 ", not %#" PRIx64, what, index, got, want);
}

int64_t pattern(int salt, int rank, int index)
{
	uint64_t id = (uint64_t)salt << 40 | (uint64_t)rank << 32 | (uint32_t)index;

	return (int64_t)((id + 1) * UINT64_C(0x9e3779b97f4a7c15) >> 8);
}

void window_open(struct window *w, const char *flavour, int words)
{
	MPI_Aint bytes = words * (MPI_Aint)sizeof(*w->words);
	MPI_Aint origin = 0;
	int size;

	MPI_Comm_rank(MPI_COMM_WORLD, &w->rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	if (size != RANKS)
		fail("the test needs %d ranks, not %d", RANKS, size);

	w->allocated = !strcmp(flavour, "allocate");
	w->dynamic = !strcmp(flavour, "dynamic");
	w->words = w->allocated ? NULL : malloc(bytes);
	if (!w->allocated && !w->words)
		fail("no memory for the window");

	if (w->allocated) {
		MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &w->words, &w->win);
	} else if (w->dynamic) {
		MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &w->win);
		MPI_Win_attach(w->win, w->words, bytes);
		MPI_Get_address(w->words, &origin);
	} else if (!strcmp(flavour, "create")) {
		MPI_Win_create(w->words, bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &w->win);
	} else {
		fail("no window flavour is called %s", flavour);
	}
	MPI_Allgather(&origin, 1, MPI_AINT, w->origin, 1, MPI_AINT, MPI_COMM_WORLD);
}

void window_close(struct window *w)
{
	MPI_Barrier(MPI_COMM_WORLD);
	if (w->dynamic)
		MPI_Win_detach(w->win, w->words);
	MPI_Win_free(&w->win);
	if (!w->allocated)
		free(w->words);
}

MPI_Aint window_disp(const struct window *w, int target, int word)
{
	return w->origin[target] + word * (MPI_Aint)sizeof(*w->words);
}
