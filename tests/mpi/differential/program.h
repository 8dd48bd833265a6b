/* SPDX-License-Identifier: MIT */
/*
 * A random one-sided program: a window, and some rounds on it. In a round each rank fills its
 * memory, all work on it under one kind of synchronization, and each checks its memory.
 *
 * Every process generates the steps of all ranks, in an order in which MPI could run them. The
 * model runs them all in that order, and the runner those of its own rank.
 */
#ifndef PTRMA_TESTS_DIFFERENTIAL_PROGRAM_H
#define PTRMA_TESTS_DIFFERENTIAL_PROGRAM_H

#include "typemap.h"

#define RANKS 4
#define MOST_THREADS 3
#define MOST_ROUNDS 6
#define MOST_AREAS (4 * RANKS)
#define MOST_STEPS 4096
#define EVERY (-1) /* rank, target or thread */

enum flavour {
	CREATE,
	ALLOCATE,
	DYNAMIC,
	SHARED
};

/* What a program can do without, since some MPI's own windows get it wrong. */
enum feature {
	EXOTIC_TYPES = 1 << 0,
	PADDED_PAIRS = 1 << 1,
	RECORDS = 1 << 2,	   /* datatypes of several predefined types */
	SHRUNKEN_EXTENTS = 1 << 3, /* shorter than the data, or negative */
	UNEQUAL_LENGTHS = 1 << 4,  /* of the origin, the result and the target */
	NEGATIVE_DISPLACEMENTS = 1 << 5,
	DERIVED_REQUESTS = 1 << 6,
	UNCHECKED_POSTS = 1 << 7,
	EARLY_POSTS = 1 << 8, /* while the origin is in an earlier epoch */
	EXCLUSIVE_LOCKS = 1 << 9,
	LARGE_WINDOWS = 1 << 10, /* of more than 64 KiB */
};

struct options {
	unsigned int flavours; /* a bit for each that is wanted */
	bool threads;
	bool library;	     /* if so, the MPI has only the shared windows */
	unsigned int faulty; /* the features to keep from the MPI's own windows */
};

struct program {
	unsigned long seed;
	struct random random;
	bool threads;
	unsigned int avoided;

	enum flavour flavour;
	int size, rounds;
	long margin; /* the bytes on each side of a rank's memory, which are checked with it */
	struct member {
		int world_rank, unit;
		long size;
	} members[RANKS];
};

/* A part of a rank's memory, for one round. In a dynamic window each is attached by itself. */
struct area {
	int target;
	long begin, end;
	const struct element
		*element; /* an array of these; or NULL, for puts and gets of anything */
	enum sharing {
		/* Operations overlap only where MPI orders them, or where both read. */
		ORDERED,
		/* All update it at once with one operation, whose order does not matter. */
		COMMUTING,
		/* All fetch and update it at once. model.h has the check. */
		CHAINED,
	} sharing;
	enum op op;
	int updates;
};

enum call {
	PUT,
	GET,
	ACCUMULATE,
	GET_ACCUMULATE,
	FETCH_AND_OP,
	COMPARE_AND_SWAP,
	/* An accumulate by hand, under an exclusive lock: get, compute, put. */
	READ_MODIFY_WRITE,
};

struct buffer {
	struct shape *shape; /* NULL if the call has no such buffer */
	unsigned char *bytes;
	long size, start; /* the call gets bytes + start */
	bool absolute;	  /* or it gets MPI_BOTTOM, and the address is in the datatype */
};

struct operation {
	enum call call;
	enum op op;
	bool request, large, to_nobody;
	int times; /* the call is made so often */
	struct area *area;
	struct shape *target;
	long start; /* in bytes */
	/* In a dynamic window the datatype may have the address, and this is the displacement. */
	bool absolute;
	long displacement;
	struct buffer origin, compare, result;

	/* The generator's. */
	bool *footprint; /* for each byte of the area */
	bool complete;
	/* The model's. */
	unsigned char *expected;
	/* The runner's. */
	MPI_Request handle;
	bool in_flight;
};

enum completion {
	BY_WAIT,
	BY_TEST,
	BY_GET_STATUS,
	BY_WAITALL,
	BY_TESTALL,
	BY_WAITANY,
	BY_TESTANY,
	BY_WAITSOME,
	BY_TESTSOME,
	COMPLETION_COUNT
};

struct step {
	enum action {
		FILL,
		CHECK,
		FINAL_CHECK,
		PAUSE,
		STOP, /* the whole process, and so the threads that serve its window */
		BARRIER,
		FORK, /* the steps up to JOIN are on their threads */
		JOIN,
		OPERATE,
		FENCE,
		POST,
		START,
		COMPLETE,
		WAIT,
		TEST,
		LOCK,
		UNLOCK,
		FLUSH,
		FLUSH_LOCAL,
		SYNC,
		COMPLETE_REQUESTS,
	} action;
	int rank, thread;
	int target; /* EVERY makes it the call's form for all */
	int assertion;
	bool exclusive;
	unsigned int group;
	enum completion completion;
	struct operation *operation;
	unsigned char *expected; /* the model's, for a check */
};

struct round {
	struct pool pool;
	int number, threads;
	unsigned char *memory[RANKS]; /* at the start, with the margins */
	struct area areas[MOST_AREAS];
	int area_count;
	struct step *steps;
	int step_count;
};

static inline long memory_size(const struct program *program, int rank)
{
	return program->members[rank].size + 2 * program->margin;
}

static inline unsigned char *buffer_entry(const struct buffer *buffer, long index)
{
	return buffer->bytes + buffer->start + buffer->shape->map[index].offset;
}

#endif
