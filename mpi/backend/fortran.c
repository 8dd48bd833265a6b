/* SPDX-License-Identifier: MIT */
/*
 * Fortran's MPI_WIN_GET_ATTR, the one call whose bindings read the handle without going through a
 * PMPI_ function. The MPI answers for the shadow, and we then correct the predefined attributes.
 */

#include "pmpi.h"
#include "window.h"

/* Fortran gets the attribute itself, where C gets a pointer to it. */
static void correct_attribute(MPI_Win win, int key, MPI_Aint *value)
{
	const struct window *window = window_find_or_freeing(win);

	if (!window)
		return;
	if (key == MPI_WIN_BASE)
		*value = (MPI_Aint)window->base;
	else if (key == MPI_WIN_SIZE)
		*value = window->size;
	else if (key == MPI_WIN_DISP_UNIT)
		*value = window->unit;
	else if (key == MPI_WIN_CREATE_FLAVOR)
		*value = window->flavor;
	else if (key == MPI_WIN_MODEL)
		*value = window->model;
}

#ifdef OPEN_MPI

typedef void get_attr(MPI_Fint *win, MPI_Fint *key, MPI_Aint *value, MPI_Fint *flag,
		      MPI_Fint *error);
/* mpif.h and the module mpi call the first, and the module mpi_f08 the second. */
get_attr mpi_win_get_attr_, pmpi_win_get_attr_;

#define DEFINE(name)                                                                              \
	void name(MPI_Fint *win, MPI_Fint *key, MPI_Aint *value, MPI_Fint *flag, MPI_Fint *error) \
	{                                                                                         \
		MPI_Fint code = MPI_SUCCESS;                                                      \
                                                                                                  \
		NEXT(name)(win, key, value, flag, &code);                                         \
		if (!code)                                                                        \
			correct_attribute(NEXT(PMPI_Win_f2c)(*win), *key, value);                 \
		if (error)                                                                        \
			*error = code;                                                            \
	}

DEFINE(mpi_win_get_attr_)
DEFINE(pmpi_win_get_attr_)

#else

/* All of MPICH's bindings call this. A predefined key is one more in Fortran than in C. */
int MPII_Win_get_attr(MPI_Win win, int key, void *value, int *flag, int type);

int MPII_Win_get_attr(MPI_Win win, int key, void *value, int *flag, int type)
{
	int ret = NEXT(MPII_Win_get_attr)(win, key, value, flag, type);

	if (!ret)
		correct_attribute(win, key - 1, value);
	return ret;
}

#endif
