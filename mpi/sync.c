/* SPDX-License-Identifier: MIT */
/* MPI's synchronization calls, each as the provider's call of the same name. */

#include "error.h"
#include "shadow.h"

#include <stdlib.h>

#define FENCE_ASSERTIONS \
	(MPI_MODE_NOSTORE | MPI_MODE_NOPUT | MPI_MODE_NOPRECEDE | MPI_MODE_NOSUCCEED)
#define POST_ASSERTIONS (MPI_MODE_NOCHECK | MPI_MODE_NOSTORE | MPI_MODE_NOPUT)

typedef int target_call(struct fid_ptrma_win *win, fi_addr_t target, uint64_t flags, void *context);
typedef int group_call(struct fid_ptrma_win *win, const fi_addr_t *group, size_t count,
		       uint64_t flags, void *context);

static inline int conclude(struct window *window, const char *call, int code)
{
	window_count_call(window);
	return code ? error_raise_code(window, call, code) : MPI_SUCCESS;
}

/* Relaxed: the program itself must order an epoch's opening before its operations. */
static inline int opened(struct window *window, bool passive, int ret)
{
	if (!ret)
		atomic_store_explicit(&window->passive, passive, memory_order_relaxed);
	return ret;
}

/* NOSTORE and NOPUT save nothing where windows have one copy. */
static uint64_t flags_of(int assertions)
{
	return (assertions & MPI_MODE_NOCHECK ? FI_PTRMA_NOCHECK : 0) |
	       (assertions & MPI_MODE_NOPRECEDE ? FI_PTRMA_NOPRECEDE : 0) |
	       (assertions & MPI_MODE_NOSUCCEED ? FI_PTRMA_NOSUCCEED : 0);
}

static int raise_assertion(const struct window *window, const char *call, int assertions)
{
	return error_raise(window, call, MPI_ERR_ASSERT,
			   "the call does not take the assertions %#x", assertions);
}

static inline int on_target(struct window *window, const char *call, target_call *function,
			    int rank, uint64_t flags)
{
	if (window_has_rank(window, rank))
		return conclude(window, call,
				function(window->win, window->members[rank].address, flags, NULL));
	return rank == MPI_PROC_NULL ? MPI_SUCCESS : error_raise_rank(window, call, rank);
}

int MPI_Win_lock(int type, int rank, int assertions, MPI_Win win)
{
	uint64_t mode = type == MPI_LOCK_SHARED ? FI_PTRMA_SHARED : FI_PTRMA_EXCLUSIVE;
	struct window *window = window_find(win);

	if (!window)
		return PMPI_Win_lock(type, rank, assertions, win);
	if (type != MPI_LOCK_SHARED && type != MPI_LOCK_EXCLUSIVE)
		return error_raise(window, __func__, MPI_ERR_LOCKTYPE, "%d is no type of lock",
				   type);
	if (assertions & ~MPI_MODE_NOCHECK)
		return raise_assertion(window, __func__, assertions);
	if (rank == MPI_PROC_NULL)
		return MPI_SUCCESS;
	return opened(
		window, true,
		on_target(window, __func__, fi_ptrma_lock, rank, flags_of(assertions) | mode));
}

int MPI_Win_unlock(int rank, MPI_Win win)
{
	struct window *window = window_find(win);

	if (!window)
		return PMPI_Win_unlock(rank, win);
	return on_target(window, __func__, fi_ptrma_unlock, rank, 0);
}

int MPI_Win_flush(int rank, MPI_Win win)
{
	struct window *window = window_find(win);

	if (!window)
		return PMPI_Win_flush(rank, win);
	return on_target(window, __func__, fi_ptrma_flush, rank, 0);
}

int MPI_Win_flush_local(int rank, MPI_Win win)
{
	struct window *window = window_find(win);

	if (!window)
		return PMPI_Win_flush_local(rank, win);
	return on_target(window, __func__, fi_ptrma_flush_local, rank, 0);
}

int MPI_Win_lock_all(int assertions, MPI_Win win)
{
	struct window *window = window_find(win);

	if (!window)
		return PMPI_Win_lock_all(assertions, win);
	if (assertions & ~MPI_MODE_NOCHECK)
		return raise_assertion(window, __func__, assertions);
	return opened(window, true,
		      conclude(window, __func__,
			       fi_ptrma_lock_all(window->win, flags_of(assertions), NULL)));
}

int MPI_Win_unlock_all(MPI_Win win)
{
	struct window *window = window_find(win);

	if (!window)
		return PMPI_Win_unlock_all(win);
	return conclude(window, __func__, fi_ptrma_unlock_all(window->win, 0, NULL));
}

int MPI_Win_flush_all(MPI_Win win)
{
	struct window *window = window_find(win);

	if (!window)
		return PMPI_Win_flush_all(win);
	return conclude(window, __func__, fi_ptrma_flush_all(window->win, 0, NULL));
}

int MPI_Win_flush_local_all(MPI_Win win)
{
	struct window *window = window_find(win);

	if (!window)
		return PMPI_Win_flush_local_all(win);
	return conclude(window, __func__, fi_ptrma_flush_local_all(window->win, 0, NULL));
}

int MPI_Win_sync(MPI_Win win)
{
	struct window *window = window_find(win);

	if (!window)
		return PMPI_Win_sync(win);
	return conclude(window, __func__, fi_ptrma_sync(window->win));
}

int MPI_Win_fence(int assertions, MPI_Win win)
{
	struct window *window = window_find(win);

	if (!window)
		return PMPI_Win_fence(assertions, win);
	if (assertions & ~FENCE_ASSERTIONS)
		return raise_assertion(window, __func__, assertions);
	return opened(window, false,
		      conclude(window, __func__,
			       fi_ptrma_fence(window->win, flags_of(assertions), NULL)));
}

/* `ranks` has room for twice the group. False if one of it is not in the window. */
static bool translate(const struct window *window, MPI_Group group, int count, int *ranks,
		      fi_addr_t *addresses)
{
	int *in_window = ranks + count;

	for (int i = 0; i < count; i++)
		ranks[i] = i;
	if (PMPI_Group_translate_ranks(group, count, ranks, window->group, in_window))
		return false;
	for (int i = 0; i < count; i++) {
		if (!window_has_rank(window, in_window[i]))
			return false;
		addresses[i] = window->members[in_window[i]].address;
	}
	return true;
}

static int on_group(struct window *window, const char *call, group_call *function, MPI_Group group,
		    int assertions)
{
	fi_addr_t *addresses;
	int count, ret, *ranks;

	if (group == MPI_GROUP_NULL || PMPI_Group_size(group, &count))
		return error_raise(window, call, MPI_ERR_GROUP, "the group is not valid");
	if (!count)
		return conclude(window, call,
				function(window->win, NULL, 0, flags_of(assertions), NULL));
	addresses = calloc(count, sizeof(*addresses));
	ranks = calloc(count, 2 * sizeof(*ranks));
	if (!addresses || !ranks)
		ret = error_raise_code(window, call, -FI_ENOMEM);
	else if (!translate(window, group, count, ranks, addresses))
		ret = error_raise(window, call, MPI_ERR_GROUP,
				  "the group has a process that the window has not");
	else
		ret = conclude(window, call,
			       function(window->win, addresses, count, flags_of(assertions), NULL));
	free(addresses);
	free(ranks);
	return ret;
}

int MPI_Win_post(MPI_Group group, int assertions, MPI_Win win)
{
	struct window *window = window_find(win);

	if (!window)
		return PMPI_Win_post(group, assertions, win);
	if (assertions & ~POST_ASSERTIONS)
		return raise_assertion(window, __func__, assertions);
	return on_group(window, __func__, fi_ptrma_post, group, assertions);
}

int MPI_Win_start(MPI_Group group, int assertions, MPI_Win win)
{
	struct window *window = window_find(win);

	if (!window)
		return PMPI_Win_start(group, assertions, win);
	if (assertions & ~MPI_MODE_NOCHECK)
		return raise_assertion(window, __func__, assertions);
	return opened(window, false, on_group(window, __func__, fi_ptrma_start, group, assertions));
}

int MPI_Win_complete(MPI_Win win)
{
	struct window *window = window_find(win);

	if (!window)
		return PMPI_Win_complete(win);
	return conclude(window, __func__, fi_ptrma_complete(window->win, 0, NULL));
}

int MPI_Win_wait(MPI_Win win)
{
	struct window *window = window_find(win);

	if (!window)
		return PMPI_Win_wait(win);
	return conclude(window, __func__, fi_ptrma_wait(window->win, 0, NULL));
}

int MPI_Win_test(MPI_Win win, int *flag)
{
	struct window *window = window_find(win);
	int ret;

	if (!window || !flag)
		return PMPI_Win_test(win, flag);
	ret = fi_ptrma_test(window->win);
	*flag = !ret;
	if (ret != -FI_EAGAIN)
		return conclude(window, __func__, ret);
	shadow_run_mpi();
	return MPI_SUCCESS;
}
