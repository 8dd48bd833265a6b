/* SPDX-License-Identifier: MIT */
/* The ranks' timings, summed up. libptrma-mpi prints this at a job's end, and ptrma stats later. */
#ifndef PTRMA_MPI_SUMMARY_H
#define PTRMA_MPI_SUMMARY_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#define SUMMARY_NAME_MAX 256
#define SUMMARY_ROWS 64
#define SUMMARY_WORST 3
/* Waits under 1 us, under 10 us and so on, and those of 100 ms or more. */
#define SUMMARY_LENGTHS 7

struct tally {
	uint64_t count, ns;
};

/* The largest come first. The last row takes all names that find no other. */
struct rows {
	size_t count;
	struct row {
		char name[SUMMARY_NAME_MAX];
		struct tally tally;
	} at[SUMMARY_ROWS];
};

struct rank_times {
	uint64_t rank;
	char host[72];
	bool measured;	   /* it had PTRMA_MPI=off */
	uint64_t time_ns;  /* from MPI_Init() to MPI_Finalize() */
	uint64_t wait_ns;  /* in window calls */
	uint64_t stall_ns; /* the part of that which a busy target may have caused */
	uint64_t start_ns; /* how long ptrma takes to load, if this rank has tried */
	uint64_t windows;  /* on ptrma, with this rank as their first */
};

/* A zeroed summary is empty. */
struct summary {
	uint64_t ranks, measured, windows;
	uint64_t longest_ns, time_ns, wait_ns, stall_ns, start_ns;
	struct rank_times worst[SUMMARY_WORST], most_stalled;
	struct tally lengths[SUMMARY_LENGTHS];
	struct rows calls, paths, left;
};

void summary_add_rank(struct summary *summary, const struct rank_times *rank);
void summary_add_row(struct rows *rows, const char *name, struct tally tally);
void summary_add_tally(struct tally *sum, struct tally tally);

/* Whether a rank has stalled for longer than the machine's noise explains. */
bool summary_has_stall(const struct summary *summary);

/* What ptrma could save the job at most, if its ranks share the work evenly. 0 is nothing. */
uint64_t summary_saving_ns(const struct summary *summary);

/* Prints the report. The summary must have at least one rank. */
void summary_print(const struct summary *summary, FILE *out);

#endif
