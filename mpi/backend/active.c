/* SPDX-License-Identifier: MIT */
/* Active-target synchronization: fences, and post, start, complete and wait. */

#include "pmpi.h"
#include "sync.h"

#include <stdlib.h>

#define FENCE_ASSERTIONS \
	(MPI_MODE_NOSTORE | MPI_MODE_NOPUT | MPI_MODE_NOPRECEDE | MPI_MODE_NOSUCCEED)
#define POST_ASSERTIONS (MPI_MODE_NOCHECK | MPI_MODE_NOSTORE | MPI_MODE_NOPUT)

/* A group of so many takes no allocation. */
#define FEW_RANKS 32

typedef int group_call(struct fid_ptrma_win *win, const fi_addr_t *group, size_t count,
		       uint64_t flags, void *context);

int PMPI_Win_fence(int assertions, MPI_Win win)
{
	struct window *window = window_find(win);
	int code;

	if (!window)
		return NEXT(PMPI_Win_fence)(assertions, win);
	if (assertions & ~FENCE_ASSERTIONS)
		return sync_raise_assertion(window, THIS_CALL, assertions);
	if ((window_is_locked(window) || LOAD(window->epochs.started)) &&
	    !window_tolerates(window, ANY_EPOCH))
		return sync_refuse(window, THIS_CALL,
				   "a lock, or the epoch of MPI_Win_start, is open");
	code = fi_ptrma_fence(window->win, sync_flags(assertions) | FI_PTRMA_LOCAL, NULL);
	STORE(window->epochs.fence, assertions & MPI_MODE_NOSUCCEED ? FENCE_NONE : FENCE_EMPTY);
	return sync_finish_operations(window, THIS_CALL, code);
}

/* `ranks` has room for 2 * count. Returns false if a process of the group is not in the window. */
static bool translate(const struct window *window, MPI_Group group, int count, int *ranks,
		      fi_addr_t *addresses)
{
	int *in_window = ranks + count;

	for (int i = 0; i < count; i++)
		ranks[i] = i;
	if (NEXT(PMPI_Group_translate_ranks)(group, count, ranks, window->group, in_window))
		return false;
	for (int i = 0; i < count; i++) {
		if (!window_has_rank(window, in_window[i]))
			return false;
		addresses[i] = window->members[in_window[i]].address;
	}
	return true;
}

/* Sets `open` if the epoch has begun. */
static int begin_with(struct window *window, const char *call, group_call *function,
		      MPI_Group group, uint64_t flags, atomic_bool *open)
{
	fi_addr_t few_addresses[FEW_RANKS], *addresses = few_addresses;
	int few_ranks[2 * FEW_RANKS], *ranks = few_ranks;
	int count, ret;

	if (group == MPI_GROUP_NULL || NEXT(PMPI_Group_size)(group, &count))
		return error_raise(window, call, MPI_ERR_GROUP, "the group is not valid");
	if (count > FEW_RANKS) {
		addresses = calloc(count, sizeof(*addresses));
		ranks = calloc(count, 2 * sizeof(*ranks));
	}
	if (!addresses || !ranks)
		ret = error_raise_code(window, call, -FI_ENOMEM);
	else if (count && !translate(window, group, count, ranks, addresses))
		ret = error_raise(window, call, MPI_ERR_GROUP,
				  "the group has a process that is not in the window");
	else
		ret = sync_finish(
			window, call,
			function(window->win, count ? addresses : NULL, count, flags, NULL));
	if (count > FEW_RANKS) {
		free(addresses);
		free(ranks);
	}
	if (!ret)
		STORE(*open, true);
	return ret;
}

int PMPI_Win_post(MPI_Group group, int assertions, MPI_Win win)
{
	struct window *window = window_find(win);

	if (!window)
		return NEXT(PMPI_Win_post)(group, assertions, win);
	if (assertions & ~POST_ASSERTIONS)
		return sync_raise_assertion(window, THIS_CALL, assertions);
	return begin_with(window, THIS_CALL, fi_ptrma_post, group, sync_flags(assertions),
			  &window->epochs.posted);
}

int PMPI_Win_start(MPI_Group group, int assertions, MPI_Win win)
{
	struct window *window = window_find(win);
	bool lazy;

	if (!window)
		return NEXT(PMPI_Win_start)(group, assertions, win);
	if (assertions & ~MPI_MODE_NOCHECK)
		return sync_raise_assertion(window, THIS_CALL, assertions);
	if ((window_is_locked(window) || LOAD(window->epochs.fence) == FENCE_USED) &&
	    !window_tolerates(window, ANY_EPOCH))
		return sync_refuse(window, THIS_CALL, "a lock, or the epoch of a fence, is open");
	/*
	 * The standard lets the call return before its targets have posted. But the MPIs wait, and
	 * programs rely on that for their own loads and stores.
	 */
	lazy = assertions || window->lazy_locks || window_tolerates(window, START_BEFORE_POST);
	return begin_with(window, THIS_CALL, fi_ptrma_start, group,
			  lazy ? sync_flags(assertions) : FI_PTRMA_WAIT, &window->epochs.started);
}

int PMPI_Win_complete(MPI_Win win)
{
	struct window *window = window_find(win);

	if (!window)
		return NEXT(PMPI_Win_complete)(win);
	if (!LOAD(window->epochs.started))
		return window_tolerates(window, COMPLETE_WITHOUT_START)
			       ? MPI_SUCCESS
			       : sync_refuse(window, THIS_CALL,
					     "no epoch of MPI_Win_start is open");
	STORE(window->epochs.started, false);
	return sync_finish_operations(window, THIS_CALL,
				      fi_ptrma_complete(window->win, FI_PTRMA_LOCAL, NULL));
}

int PMPI_Win_wait(MPI_Win win)
{
	struct window *window = window_find(win);

	if (!window)
		return NEXT(PMPI_Win_wait)(win);
	STORE(window->epochs.posted, false);
	return sync_finish(window, THIS_CALL, fi_ptrma_wait(window->win, 0, NULL));
}

int PMPI_Win_test(MPI_Win win, int *flag)
{
	struct window *window = window_find(win);
	int code;

	if (!window || !flag)
		return NEXT(PMPI_Win_test)(win, flag);
	code = fi_ptrma_test(window->win);
	*flag = !code;
	if (code == -FI_EAGAIN) {
		progress_mpi();
		return MPI_SUCCESS;
	}
	STORE(window->epochs.posted, false);
	return sync_finish(window, THIS_CALL, code);
}
