/* SPDX-License-Identifier: MIT */
/* Timing a rank's window calls, for `ptrma run --measure` and `--report`. */
#ifndef PTRMA_MPI_TIMING_H
#define PTRMA_MPI_TIMING_H

#include "calls.h"
#include "common/summary.h"

#define TIMING_REASONS 3
#define TIMING_PATHS 12

/* What rank 0 gathers from each rank, as bytes. */
struct profile {
	struct rank_times times;
	uint64_t pid;
	struct tally calls[CALL_COUNT], lengths[SUMMARY_LENGTHS];
	struct {
		char name[24];
		uint64_t count;
	} paths[TIMING_PATHS];
	struct {
		char text[SUMMARY_NAME_MAX];
		uint64_t count;
	} left[TIMING_REASONS];
};

extern atomic_bool timing_on __attribute__((visibility("hidden")));

/* Relaxed: it changes only in MPI_Init() and MPI_Finalize(), which no other call may overlap. */
static inline bool timing_is_on(void)
{
	return atomic_load_explicit(&timing_on, memory_order_relaxed);
}

uint64_t timing_now_ns(void);

void timing_start(void);
/* Fills in the times, and the calls and windows. */
void timing_stop(struct profile *profile);

int timing_call(enum call call, const word *arguments,
		int (*carry_out)(enum call call, const word *arguments));

/* One rank counts each window. */
void timing_count_window(void);
void timing_count_left(const struct failure *failure);

#endif
