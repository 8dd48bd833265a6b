/* SPDX-License-Identifier: MIT */
/*
 * A member leaves a fence, post or complete in a counter. An owner that sleeps, or refuses counters,
 * finds it there or gets a message, and with the counter it has the epoch's data. Follows
 * local/area.h and sync/counters.c, where the accesses to the counter and the listener are seq_cst.
 */
#include "steps.inc"

#define DATA 1
#define COUNTER 2
#define LISTENER 4

bool data, counter, wants_message;
bool sends, collected, has_data;

active proctype member()
{
	byte done;

	do
	:: d_step { STEP(DATA, 0); data = true }
	:: d_step { STEP(COUNTER, UNLESS(WITHOUT_RELEASE_OF_COUNTER, DATA)); counter = true }
	:: d_step { STEP(LISTENER, UNLESS(WITHOUT_SEQ_CST_IN_MEMBER, COUNTER));
		    sends = wants_message }
	:: else -> break
	od
}

/* ptrma_window_listen() or ptrma_window_refuse_counters(), and then the application. */
active proctype owner()
{
	byte done;

	do
	:: d_step { STEP(LISTENER, 0); wants_message = true }
	:: d_step { STEP(COUNTER, UNLESS(WITHOUT_SEQ_CST_IN_OWNER, LISTENER)); collected = counter }
	:: d_step { STEP(DATA, UNLESS(WITHOUT_ACQUIRE_OF_COUNTER, COUNTER)); has_data = data }
	:: else -> break
	od
}

active proctype verdict()
{
	timeout;
	assert(collected || sends);
	assert(!collected || has_data)
}
