/* SPDX-License-Identifier: MIT */
/* A window that the library has taken over. Epochs and their rules are the provider's. */
#ifndef PTRMA_MPI_WINDOW_H
#define PTRMA_MPI_WINDOW_H

#include "fabric.h"
#include "shadow.h"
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
	atomic_uint calls;   /* since the MPI last had a turn; threads may lose a few */
	atomic_bool passive; /* the last epoch to be opened was a lock's */
	const void **empty;  /* the addresses of attachments without a size */
	size_t empty_count;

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

/* A loop of calls that never have to wait may be waiting for a message all the same. */
static inline void window_count_call(struct window *window)
{
	const unsigned int calls_per_turn = 256;
	unsigned int calls = atomic_load_explicit(&window->calls, memory_order_relaxed) + 1;

	atomic_store_explicit(&window->calls, calls % calls_per_turn, memory_order_relaxed);
	if (calls == calls_per_turn)
		shadow_run_mpi();
}

/* Between two tries of a call that gave -FI_EAGAIN. */
void window_await_room(void);

#endif
