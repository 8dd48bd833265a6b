// SPDX-License-Identifier: MIT
#include "window.h"

#include <stdlib.h>
#include <string.h>

const char *const flavours[] = { "create", "allocate", "dynamic" };

void window_open(struct window *w, const char *flavour, int words, MPI_Info info)
{
	MPI_Aint bytes = words * (MPI_Aint)sizeof(*w->words);
	MPI_Aint origin = 0;

	w->rank = world_rank();
	w->allocated = !strcmp(flavour, "allocate");
	w->dynamic = !strcmp(flavour, "dynamic");
	w->words = w->allocated ? NULL : allocate(bytes);

	if (w->allocated) {
		MPI_Win_allocate(bytes, 1, info, MPI_COMM_WORLD, &w->words, &w->win);
	} else if (w->dynamic) {
		MPI_Win_create_dynamic(info, MPI_COMM_WORLD, &w->win);
		MPI_Win_attach(w->win, w->words, bytes);
		MPI_Get_address(w->words, &origin);
	} else if (!strcmp(flavour, "create")) {
		MPI_Win_create(w->words, bytes, 1, info, MPI_COMM_WORLD, &w->win);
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
