/* SPDX-License-Identifier: MIT */
/*
 * The library defines PMPI_ functions, so that it lies beneath profilers and the Fortran bindings.
 * The MPI's own function of such a name is the next definition in the loader's order.
 */
#ifndef PTRMA_MPI_NEXT_H
#define PTRMA_MPI_NEXT_H

#include <mpi.h>
#include <stdatomic.h>

/* Ends the process if the MPI lacks it, as the loader would. */
void *next_definition(const char *name) __attribute__((cold, returns_nonnull));

/*
 * Evaluates `lookup` at first use: another library's constructor may call MPI before ours would
 * run. Relaxed, as every thread finds the same address.
 */
#define CACHED(function, lookup)                                                      \
	__extension__({                                                               \
		static void *_Atomic cache;                                           \
		void *address = atomic_load_explicit(&cache, memory_order_relaxed);   \
                                                                                      \
		if (!address) {                                                       \
			address = lookup;                                             \
			atomic_store_explicit(&cache, address, memory_order_relaxed); \
		}                                                                     \
		(__typeof__(&function))address;                                       \
	})

#define NEXT(function) CACHED(function, next_definition(#function))

/* In a PMPI_ function, the name by which the program knows it. */
#define THIS_CALL (&__func__[1])

#endif
