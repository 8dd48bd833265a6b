/* SPDX-License-Identifier: MIT */
/* A window that the library has taken over. Epochs and their rules are the provider's. */
#ifndef PTRMA_MPI_WINDOW_H
#define PTRMA_MPI_WINDOW_H

#include "fabric.h"
#include "table.h"

#include <mpi.h>

struct member {
	fi_addr_t address;
	MPI_Aint size, unit;
};

struct window {
	struct fid_ptrma_win *win;
	MPI_Win handle;
	MPI_Group group;
	int rank, count;
	atomic_uint calls; /* since the MPI last had a turn; threads may lose a few */

	/* The predefined attributes. */
	void *base;
	MPI_Aint size;
	int unit, flavor, model;

	struct member members[];
};

extern struct table windows;

/* NULL for a window that is the MPI's. */
static inline struct window *window_find(MPI_Win handle)
{
	return table_find(&windows, (uintptr_t)handle);
}

/* Also finds the one that this thread is freeing, for its attributes' delete functions. */
struct window *window_find_dying(MPI_Win handle);

static inline bool window_has_rank(const struct window *window, int rank)
{
	return rank >= 0 && rank < window->count;
}

/* Between two tries of a call that gave -FI_EAGAIN. */
void window_await_room(void);

#endif
