/* SPDX-License-Identifier: MIT */
/*
 * The MPI, as the back end sees it. A back end is linked to no MPI: it finds each function and
 * variable through the front. So it serves every MPI of its ABI, whatever that one's version and
 * soname, and also one that was opened privately.
 */
#ifndef PTRMA_MPI_PMPI_H
#define PTRMA_MPI_PMPI_H

#include "interface.h"

#include <mpi.h>

extern const struct front *front;

/* What the running MPI has. It may be older or newer than mpi.h. */
extern struct pmpi_features {
	bool sessions, large_counts;
} pmpi_has;

void pmpi_init(const struct front *new_front);

/* Ends the process if the MPI lacks it, as the loader would. */
void *pmpi_function(const char *name) __attribute__((cold, returns_nonnull));

/* The MPI's own function of this name. */
#define NEXT(function) ((__typeof__(&function))CACHED(pmpi_function(#function)))

#ifdef OPEN_MPI
/* Its predefined handles are addresses. One that this version lacks is NULL, and so equals none. */
#undef OMPI_PREDEFINED_GLOBAL
#define OMPI_PREDEFINED_GLOBAL(type, global) ((type)CACHED(front->variable(#global)))
#endif

/* In a PMPI_ function, the name by which the program knows it. */
#define THIS_CALL (&__func__[1])

/* MPI 4's functions, which an older mpi.h lacks. */
/* clang-format off */
#define ORIGIN_C const void *, MPI_Count, MPI_Datatype
#define RESULT_C void *, MPI_Count, MPI_Datatype
#define TARGET_C int, MPI_Aint, MPI_Count, MPI_Datatype
int PMPI_Put_c(ORIGIN_C, TARGET_C, MPI_Win);
int PMPI_Rput_c(ORIGIN_C, TARGET_C, MPI_Win, MPI_Request *);
int PMPI_Get_c(RESULT_C, TARGET_C, MPI_Win);
int PMPI_Rget_c(RESULT_C, TARGET_C, MPI_Win, MPI_Request *);
int PMPI_Accumulate_c(ORIGIN_C, TARGET_C, MPI_Op, MPI_Win);
int PMPI_Raccumulate_c(ORIGIN_C, TARGET_C, MPI_Op, MPI_Win, MPI_Request *);
int PMPI_Get_accumulate_c(ORIGIN_C, RESULT_C, TARGET_C, MPI_Op, MPI_Win);
int PMPI_Rget_accumulate_c(ORIGIN_C, RESULT_C, TARGET_C, MPI_Op, MPI_Win, MPI_Request *);
int PMPI_Win_shared_query_c(MPI_Win, int, MPI_Aint *, MPI_Aint *, void *);
int PMPI_Type_get_envelope_c(MPI_Datatype, MPI_Count *, MPI_Count *, MPI_Count *, MPI_Count *, int *);
int PMPI_Type_get_contents_c(MPI_Datatype, MPI_Count, MPI_Count, MPI_Count, MPI_Count, int *,
			     MPI_Aint *, MPI_Count *, MPI_Datatype *);
#if MPI_VERSION * 10 + MPI_SUBVERSION < 41
int PMPI_Request_get_status_all(int, const MPI_Request *, int *, MPI_Status *);
int PMPI_Request_get_status_any(int, const MPI_Request *, int *, int *, MPI_Status *);
int PMPI_Request_get_status_some(int, const MPI_Request *, int *, int *, MPI_Status *);
#endif
/* clang-format on */

#endif
