/* SPDX-License-Identifier: MIT */
/* Errors go to the window's handler, as one of MPI's classes. */
#ifndef PTRMA_MPI_ERROR_H
#define PTRMA_MPI_ERROR_H

#include "window.h"

/* The class of a negative libfabric code. */
int error_class(int code);

/* These return the class, if the handler returns. `call` is the MPI function's name. */
int error_raise(const struct window *window, const char *call, int class, const char *format, ...)
	__attribute__((cold, format(printf, 4, 5)));
int error_raise_code(const struct window *window, const char *call, int code) __attribute__((cold));
int error_raise_rank(const struct window *window, const char *call, int rank) __attribute__((cold));

/* For a rank that is not in the window. MPI_PROC_NULL is no error: a call on it does nothing. */
static inline int error_raise_rank_unless_null(const struct window *window, const char *call,
					       int rank)
{
	return rank == MPI_PROC_NULL ? MPI_SUCCESS : error_raise_rank(window, call, rank);
}

#endif
