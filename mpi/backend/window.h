/* SPDX-License-Identifier: MIT */
/* A window that the library has taken over. */
#ifndef PTRMA_MPI_WINDOW_H
#define PTRMA_MPI_WINDOW_H

#include "burst.h"
#include "fabric.h"
#include "hints.h"
#include "pmpi.h"
#include "progress.h"
#include "table.h"
#include "tolerance.h"

struct member {
	fi_addr_t address;
	struct fi_ptrma_handle *_Atomic handle;

	MPI_Aint size;
	int unit;
	atomic_bool locked;    /* by MPI_Win_lock() */
	atomic_bool held;      /* the provider has its lock for us */
	bool is_private;       /* we cannot map its memory */
	bool is_here;	       /* on this host */
	atomic_uint locked_at; /* window_steps() when it was last `held` */
	struct burst burst;
	/* The thread whose lazy lock this is, until its next MPI_Win_flush_all() or the unlock. */
	const void *_Atomic lazy_locker;
};

enum lock_all {
	LOCK_ALL_NONE,
	LOCK_ALL_WHOLE,
	LOCK_ALL_UNCHECKED, /* MPI_MODE_NOCHECK, which needs nothing of the provider */
	LOCK_ALL_BY_MEMBER, /* on one host, where each lock is quicker than a request for all */
	LOCK_ALL_NESTED,    /* by member too, since the provider has no lock_all within a lock */
};

enum fence_epoch {
	FENCE_NONE,
	FENCE_EMPTY, /* no operation yet, so another kind of epoch may still begin */
	FENCE_USED,
};

/* The provider's window is relaxed, so MPI's rules for epochs are checked against these. */
struct epochs {
	atomic_uint locks; /* members that are `locked` */
	_Atomic enum lock_all all;
	_Atomic enum fence_epoch fence;
	atomic_bool started, posted;
};

struct window {
	struct fid_ptrma_win *win;
	MPI_Win handle;
	MPI_Comm shadow_comm;
	MPI_Group group;
	int rank, count;
	unsigned int tolerances;
	bool lazy_locks, one_host;
	bool has_threads; /* the program may call from several at once */
	bool is_served;	  /* see serve.h */
	atomic_bool has_locked_all;
	atomic_bool has_handler; /* the program has set one */
	struct epochs epochs;
	/* Of synchronization, and with a request. Threads may lose a few. */
	atomic_uint calls, requests;
	/* A synchronization call does more than count if the count has none of these bits. */
	unsigned int call_mask;
	unsigned int progress_mask; /* likewise, for running the MPI */
	struct hints hints;

	/* The predefined attributes. */
	void *base;
	MPI_Aint size;
	int unit, flavor, model;

	struct member members[];
};

extern struct table windows __attribute__((visibility("hidden")));

/* NULL for a window that is the MPI's. */
static inline struct window *window_find(MPI_Win handle)
{
	struct window *window = table_glance(&windows, (uintptr_t)handle);

	return UNLIKELY(!window) ? table_find(&windows, (uintptr_t)handle) : window;
}

/* Also finds the window that this thread is freeing, for its attributes' delete functions. */
struct window *window_find_or_freeing(MPI_Win handle);
/* Names that window, or none with NULL. */
void window_set_freeing(struct window *window);

/* Local. The window is in no table, and has no shadow. */
void window_destroy(struct window *window);

/* Acquire, since another thread may have asked for it. NULL until the first call on the member. */
static inline struct fi_ptrma_handle *member_handle(const struct member *member)
{
	return atomic_load_explicit(&member->handle, memory_order_acquire);
}

/* Asks for the member's handle. Returns the provider's code. */
int window_get_handle(struct window *window, int rank, struct fi_ptrma_handle **handle);

static inline bool window_has_rank(const struct window *window, int rank)
{
	return LIKELY((unsigned int)rank < (unsigned int)window->count);
}

static inline bool window_tolerates(const struct window *window, enum tolerance tolerance)
{
	return window->tolerances & tolerance;
}

static inline bool window_is_locked(const struct window *window)
{
	return LOAD(window->epochs.locks) || LOAD(window->epochs.all);
}

/* Whether the rank may be flushed. */
static inline bool window_has_locked(const struct window *window, int rank)
{
	return LOAD(window->members[rank].locked) || LOAD(window->epochs.all) ||
	       (LOAD(window->epochs.locks) && window_tolerates(window, UNLOCKED_TARGET));
}

/* The common cases of window_admit(), which change nothing. */
static inline bool window_is_open_to(const struct window *window, int rank)
{
	return LOAD(window->members[rank].locked) || LIKELY(LOAD(window->epochs.all)) ||
	       LOAD(window->epochs.started) ||
	       (LOAD(window->epochs.fence) == FENCE_USED && !LOAD(window->epochs.locks));
}

/* Whether an operation on the rank may be posted now. It then counts as posted. */
static inline bool window_admit(struct window *window, int rank)
{
	struct epochs *epochs = &window->epochs;

	if (window_has_locked(window, rank) || LOAD(epochs->started))
		return true;
	if (LOAD(epochs->locks) || LOAD(epochs->fence) == FENCE_NONE)
		return window_tolerates(window, ANY_EPOCH);
	if (LOAD(epochs->fence) == FENCE_EMPTY)
		STORE(epochs->fence, FENCE_USED);
	return true;
}

/*
 * Runs the MPI every so many calls. A program may poll a window in a loop that never blocks, while
 * another rank waits for it to receive a message.
 */
#define CALLS_PER_PROGRESS 256
/* Where each is a few loads and stores, and a turn of the MPI's loop takes as long as fifty. */
#define MAPPED_CALLS_PER_PROGRESS 4096

/* The calls that may have waited for operations. */
static inline unsigned int window_steps(const struct window *window)
{
	return LOAD(window->calls) + LOAD(window->requests);
}

static inline bool progress_is_due(const struct window *window, const atomic_uint *counter)
{
	return !((LOAD(*counter) + 1) & window->progress_mask);
}

static inline void count_call(const struct window *window, atomic_uint *counter)
{
	const bool is_due = progress_is_due(window, counter);

	STORE(*counter, LOAD(*counter) + 1);
	if (UNLIKELY(is_due))
		progress_mpi();
}

#endif
