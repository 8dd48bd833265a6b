/* SPDX-License-Identifier: MIT */
/* Programs for simulated members: lists of calls, made at random times and sometimes given up. */
#ifndef TESTS_UNIT_SCRIPT_H
#define TESTS_UNIT_SCRIPT_H

#include "sim.h"

#define SCRIPT_GROUP_MAX 4

enum script_verb {
	SCRIPT_OP,
	SCRIPT_LOCK,
	SCRIPT_UNLOCK,
	SCRIPT_FLUSH,
	SCRIPT_FLUSH_ALL,
	SCRIPT_LOCK_ALL,
	SCRIPT_UNLOCK_ALL,
	SCRIPT_FENCE,
	SCRIPT_POST,
	SCRIPT_START,
	SCRIPT_COMPLETE,
	SCRIPT_WAIT,
};

struct script_step {
	enum script_verb verb;
	uint32_t rank, group[SCRIPT_GROUP_MAX], group_size;
	uint64_t flags;
	bool local;
	bool async;		    /* the program goes on without waiting for it */
	unsigned int phase;	    /* of active-target calls; the same on all members, from 1 */
	struct script_step *opener; /* of the epoch that it belongs to or ends */

	struct script *script;
	struct script_step *next;
	struct sim_call call;
	struct sim_tally tally; /* of the epoch that it opens */
	bool pending;
};

struct script_faults {
	unsigned int give_up_percent, deaths;
};

/* After sim_begin(). */
void scripts_begin(struct script_faults faults);
struct script_step *script_add(uint32_t rank, struct script_step step);
/* Runs them all, checks that every call has ended as it should, and calls sim_end(). */
void scripts_run(void);

#endif
