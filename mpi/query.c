/* SPDX-License-Identifier: MIT */
/* The few questions about a window that its shadow would answer wrongly. */

#include "error.h"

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

int MPI_Win_get_attr(MPI_Win win, int key, void *value, int *flag)
{
	struct window *window = window_find_dying(win);
	bool found = false;
	void *attribute = window ? predefined_attribute(window, key, &found) : NULL;

	if (!found || !value || !flag)
		return PMPI_Win_get_attr(win, key, value, flag);
	*(void **)value = attribute;
	*flag = true;
	return MPI_SUCCESS;
}

int MPI_Win_get_group(MPI_Win win, MPI_Group *group)
{
	const struct window *window = window_find_dying(win);

	if (!window || !group)
		return PMPI_Win_get_group(win, group);
	/* MPI has no call to copy a group. */
	return PMPI_Group_union(window->group, MPI_GROUP_EMPTY, group);
}

/* Since MPI 4.1 any window may be asked. Only the caller's own part can be loaded and stored. */
static int query_shared(const struct window *window, const char *call, int rank, MPI_Aint *size,
			MPI_Aint *unit, void *base)
{
	if (MPI_VERSION * 10 + MPI_SUBVERSION < 41 || window->flavor == MPI_WIN_FLAVOR_DYNAMIC)
		return error_raise(window, call, MPI_ERR_RMA_FLAVOR, "the window is not shared");
	if (rank == MPI_PROC_NULL)
		rank = window->rank;
	if (!window_has_rank(window, rank))
		return error_raise_rank(window, call, rank);
	*size = rank == window->rank ? window->size : 0;
	*unit = window->members[rank].unit;
	*(void **)base = rank == window->rank ? window->base : NULL;
	return MPI_SUCCESS;
}

int MPI_Win_shared_query(MPI_Win win, int rank, MPI_Aint *size, int *unit, void *base)
{
	const struct window *window = window_find(win);
	MPI_Aint wide_unit = 0;
	int ret;

	if (!window || !size || !unit || !base)
		return PMPI_Win_shared_query(win, rank, size, unit, base);
	ret = query_shared(window, __func__, rank, size, &wide_unit, base);
	*unit = (int)wide_unit;
	return ret;
}

#if MPI_VERSION >= 4
int MPI_Win_shared_query_c(MPI_Win win, int rank, MPI_Aint *size, MPI_Aint *unit, void *base)
{
	const struct window *window = window_find(win);

	if (!window || !size || !unit || !base)
		return PMPI_Win_shared_query_c(win, rank, size, unit, base);
	return query_shared(window, __func__, rank, size, unit, base);
}
#endif
