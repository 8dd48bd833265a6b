/* SPDX-License-Identifier: MIT */
/* The few questions about a window that its shadow would answer wrongly. */

#include "error.h"
#include "pmpi.h"

static void *predefined_attribute(struct window *window, int key, bool *found)
{
	*found = true;
	if (key == MPI_WIN_BASE)
		return window->base;
	if (key == MPI_WIN_SIZE)
		return &window->size;
	if (key == MPI_WIN_DISP_UNIT)
		return &window->unit;
	if (key == MPI_WIN_CREATE_FLAVOR)
		return &window->flavor;
	*found = key == MPI_WIN_MODEL;
	return &window->model;
}

int PMPI_Win_get_attr(MPI_Win win, int key, void *value, int *flag)
{
	struct window *window = window_find_or_freeing(win);
	bool found = false;
	void *attribute = window ? predefined_attribute(window, key, &found) : NULL;

	if (!found || !value || !flag)
		return NEXT(PMPI_Win_get_attr)(win, key, value, flag);
	*(void **)value = attribute;
	*flag = true;
	return MPI_SUCCESS;
}

int PMPI_Win_get_group(MPI_Win win, MPI_Group *group)
{
	const struct window *window = window_find_or_freeing(win);

	if (!window || !group)
		return NEXT(PMPI_Win_get_group)(win, group);
	/* MPI has no call to copy a group. */
	return NEXT(PMPI_Group_union)(window->group, MPI_GROUP_EMPTY, group);
}

/* Rank 0 if no rank has memory. */
static int lowest_with_memory(const struct window *window)
{
	for (int rank = 0; rank < window->count; rank++) {
		if (window->members[rank].size)
			return rank;
	}
	return 0;
}

/*
 * Since MPI 4.1, any window but a dynamic one may be queried. Memory that the caller cannot map has
 * the size 0.
 */
static int query_shared(const struct window *window, const char *call, int rank, MPI_Aint *size,
			int *unit, void **base)
{
	size_t len = 0;
	int ret;

	if (window->flavor == MPI_WIN_FLAVOR_DYNAMIC)
		return error_raise(window, call, MPI_ERR_RMA_FLAVOR, "the window is dynamic");
	if (rank == MPI_PROC_NULL)
		rank = lowest_with_memory(window);
	if (!window_has_rank(window, rank))
		return error_raise_rank(window, call, rank);
	*base = NULL;
	ret = fi_ptrma_win_map(window->win, window->members[rank].address, base, &len);
	if (ret && ret != -FI_EOPNOTSUPP)
		return error_raise_code(window, call, ret);
	*size = ret ? 0 : (MPI_Aint)len;
	*unit = window->members[rank].unit;
	return MPI_SUCCESS;
}

int PMPI_Win_shared_query(MPI_Win win, int rank, MPI_Aint *size, int *unit, void *base)
{
	const struct window *window = window_find(win);

	if (!window || !size || !unit || !base)
		return NEXT(PMPI_Win_shared_query)(win, rank, size, unit, base);
	return query_shared(window, THIS_CALL, rank, size, unit, base);
}

int PMPI_Win_shared_query_c(MPI_Win win, int rank, MPI_Aint *size, MPI_Aint *unit, void *base)
{
	const struct window *window = window_find(win);
	int narrow_unit = 0, ret;

	if (!window || !size || !unit || !base)
		return NEXT(PMPI_Win_shared_query_c)(win, rank, size, unit, base);
	ret = query_shared(window, THIS_CALL, rank, size, &narrow_unit, base);
	*unit = narrow_unit;
	return ret;
}
