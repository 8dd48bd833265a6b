/* SPDX-License-Identifier: MIT */
/*
 * Calls that the standard forbids, but that the MPI underneath carries out harmlessly. Programs
 * come to rely on them, so the library does the same. What every MPI tolerates is not listed here,
 * but simply never checked. tests/mpi/tolerance.c tries each on the MPI alone as well.
 */
#ifndef PTRMA_MPI_TOLERANCE_H
#define PTRMA_MPI_TOLERANCE_H

#include "pmpi.h"

#include <stdbool.h>

enum tolerance {
	/* Operations and flushes need no epoch, and epochs of different kinds may overlap. */
	ANY_EPOCH = 1 << 0,
	/* Any lock opens every target to operations and flushes. */
	UNLOCKED_TARGET = 1 << 1,
	/* MPI_Win_lock_all() within a lock, and a shared lock within that. */
	NESTED_LOCK_ALL = 1 << 2,
	COMPLETE_WITHOUT_START = 1 << 3,
	FREE_IN_EPOCH = 1 << 4,
	/*
	 * The origin has more data than the target's count and datatype hold. The rest is ignored.
	 */
	LONG_ORIGIN = 1 << 5,
	/* MPI_Compare_and_swap() compares the bits of any datatype. */
	SWAP_ANY_TYPE = 1 << 6,
	/* MPI_REPLACE copies bytes between any datatypes. */
	REPLACE_ANY_TYPE = 1 << 7,
	DETACH_ANY_ADDRESS = 1 << 8,
	/* Ranks may start on each other and post afterwards, as MPI_Win_start() does not wait. */
	START_BEFORE_POST = 1 << 9,
	/* An attribute's delete function may still use the window, and end its epochs. */
	CALLS_WHILE_FREED = 1 << 10,
	/* A window that was given no error handler uses that of MPI_COMM_SELF or MPI_COMM_WORLD. */
	COMM_HANDLER = 1 << 11,
};

/* On Open MPI, we tolerate what any component does that could have served the window. */
static inline unsigned int tolerances_of(int flavor, bool one_host)
{
#ifdef OPEN_MPI
	bool osc_sm = flavor == MPI_WIN_FLAVOR_ALLOCATE && one_host;
	bool osc_pt2pt = !pmpi_has.sessions; /* 5.0 dropped it, and added sessions */

	return NESTED_LOCK_ALL | COMPLETE_WITHOUT_START | FREE_IN_EPOCH | SWAP_ANY_TYPE |
	       REPLACE_ANY_TYPE | (osc_sm ? ANY_EPOCH : 0) | (osc_pt2pt ? DETACH_ANY_ADDRESS : 0) |
	       (osc_pt2pt && !one_host ? START_BEFORE_POST : 0);
#else
	return UNLOCKED_TARGET | LONG_ORIGIN | DETACH_ANY_ADDRESS | CALLS_WHILE_FREED |
	       COMM_HANDLER;
#endif
}

#endif
