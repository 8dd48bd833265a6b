/* SPDX-License-Identifier: MIT */
/*
 * libptrma-mpi has two parts. The front is what programs preload: it needs only libc, and serves
 * every MPI. At the first window it loads the back end for the MPI's ABI, which is built on that
 * ABI's mpi.h and puts windows on the provider. The two must be of one release.
 */
#ifndef PTRMA_MPI_INTERFACE_H
#define PTRMA_MPI_INTERFACE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* One write, so that the lines of several ranks do not mix. Newer glibc splits one to stderr. */
#define SAY(format, ...) dprintf(STDERR_FILENO, "libptrma-mpi: " format "\n", __VA_ARGS__)

/* Evaluates `lookup` at first use. Relaxed, as every thread finds the same address. */
#define CACHED(lookup)                                                                \
	__extension__({                                                               \
		static void *_Atomic cache;                                           \
		void *address = atomic_load_explicit(&cache, memory_order_relaxed);   \
                                                                                      \
		if (__builtin_expect(!address, false)) {                              \
			address = lookup;                                             \
			atomic_store_explicit(&cache, address, memory_order_relaxed); \
		}                                                                     \
		address;                                                              \
	})

/*
 * An argument of an MPI call, to the front. Each is an integer or a pointer, and the calling
 * conventions of 64-bit Linux give each a word. The upper half of an int's word may be anything.
 */
typedef uintptr_t word;

enum flavor {
	FLAVOR_CREATE,
	FLAVOR_ALLOCATE,
	FLAVOR_DYNAMIC,
};

/* A call that creates a window. */
struct creation {
	enum flavor flavor;
	void *base; /* of a created window */
	intptr_t size, unit;
	word info, comm;
	void *allocated, *handle; /* where the results go */
	int rank, count;	  /* in the communicator */
};

/* Why a rank cannot put a window on ptrma, for the line "rank N STEP: CAUSE". */
struct failure {
	const char *step; /* a literal, whose address tells whether it has been said before */
	char cause[512];
};

/* A mapping of the file behind MPI_Alloc_mem(). */
struct extent {
	int fd;
	char *base;
	size_t len, offset;
};

struct front {
	/* The MPI's own function or variable of this name. NULL if it has none. */
	void *(*function)(const char *name);
	void *(*variable)(const char *name);
	bool (*has_world_model)(void);
	bool (*has_sessions)(void);
	bool (*has_lazy_locks)(void);
	/* False unless the range is within one extent. It calls nothing that could wait for us. */
	bool (*locate)(const void *base, size_t len, struct extent *extent);
	/*
	 * Collective. True if every rank passed NULL; else the lowest rank that failed prints why.
	 * *any becomes true if it was so on any rank.
	 */
	bool (*all_succeeded)(const struct creation *creation, const struct failure *failure,
			      bool *any);
	/*
	 * Prints and counts a failure that all ranks know of. The lowest rank that failed calls it.
	 */
	void (*report_fallback)(const struct creation *creation, const struct failure *failure);
};

struct attempt;

/* The back end also exports its PMPI_ functions, which pass on all that is not for its windows. */
struct backend {
	/* Local, and before the settings are final. NULL if this rank cannot take the window. */
	struct attempt *(*prepare)(const struct creation *creation, struct failure *failure);
	/* Collective. Writes the call's results, unless the window is to be the MPI's. */
	bool (*open)(struct attempt *attempt);
	/* After every prepare() that has succeeded. */
	void (*finish)(struct attempt *attempt);
	/* Before the MPI's own MPI_Finalize(). It may be called more than once. */
	void (*world_ends)(void);
	/* The first: the world model and all sessions have ended. The second: one begins again. */
	void (*mpi_ended)(void);
	void (*mpi_restarts)(void);
	/* As fi_ptrma_stats(). False without an endpoint. */
	bool (*statistics)(char *json, size_t len);
};

/* The names of a back end's backend_entry, and of a string with its release. */
#define BACKEND_ENTRY "ptrma_mpi_backend"
#define BACKEND_VERSION "ptrma_mpi_version"

/* Loads the provider at this path. NULL if that fails. Threads may call it at the same time. */
typedef const struct backend *backend_entry(const struct front *front, const char *provider,
					    struct failure *failure);

#endif
