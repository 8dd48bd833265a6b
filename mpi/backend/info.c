/* SPDX-License-Identifier: MIT */
/* A window's info: what its shadow keeps, and our hints on top of that. */

#include "pmpi.h"
#include "window.h"

int PMPI_Win_set_info(MPI_Win win, MPI_Info info)
{
	struct window *window = window_find_or_freeing(win);
	int ret = NEXT(PMPI_Win_set_info)(win, info);

	if (window && !ret)
		hints_update(&window->hints, info);
	return ret;
}

int PMPI_Win_get_info(MPI_Win win, MPI_Info *info)
{
	const struct window *window = window_find_or_freeing(win);
	int ret = NEXT(PMPI_Win_get_info)(win, info);

	if (!window || ret)
		return ret;
	ret = hints_to_info(&window->hints, *info);
	if (!ret)
		ret = NEXT(PMPI_Info_set)(*info, "ptrma", "true");
	return ret ? ret : NEXT(PMPI_Info_set)(*info, "mpi_memory_alloc_kinds", "mpi,system");
}
