/* SPDX-License-Identifier: MIT */
/* The memory of dynamic windows. */

#include "error.h"
#include "pmpi.h"

static int raise_flavor(const struct window *window, const char *call)
{
	return error_raise(window, call, MPI_ERR_RMA_FLAVOR, "the window is not dynamic");
}

int PMPI_Win_attach(MPI_Win win, void *base, MPI_Aint size)
{
	struct window *window = window_find(win);
	int ret;

	if (!window)
		return NEXT(PMPI_Win_attach)(win, base, size);
	if (window->flavor != MPI_WIN_FLAVOR_DYNAMIC)
		return raise_flavor(window, THIS_CALL);
	if (size < 0)
		return error_raise(window, THIS_CALL, MPI_ERR_SIZE, "the size is negative");
	ret = fi_ptrma_attach(window->win, base, size);
	return ret ? error_raise_code(window, THIS_CALL, ret) : MPI_SUCCESS;
}

int PMPI_Win_detach(MPI_Win win, const void *base)
{
	struct window *window = window_find_or_freeing(win);
	int ret;

	if (!window)
		return NEXT(PMPI_Win_detach)(win, base);
	if (window->flavor != MPI_WIN_FLAVOR_DYNAMIC)
		return raise_flavor(window, THIS_CALL);
	ret = fi_ptrma_detach(window->win, base);
	if (!ret || (ret == -FI_ENOENT && window_tolerates(window, DETACH_ANY_ADDRESS)))
		return MPI_SUCCESS;
	return error_raise_code(window, THIS_CALL, ret);
}
