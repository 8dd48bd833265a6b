/* SPDX-License-Identifier: MIT */
/*
 * The fences that wakeup.pml takes for granted. A reader that stops polling a ring, or goes to sleep,
 * finds the frame or is seen by its writer. Follows link/shm/frames.c.
 */
#include "steps.inc"

#define STAMP 1
#define DORMANT 2
#define POLL_STATE 4

bool stamp, dormant, asleep;
bool found, sets_ready, rings;

/* notify() */
active proctype writer()
{
	byte done;

	do
	:: d_step { STEP(STAMP, 0); stamp = true }
	:: d_step { STEP(DORMANT, UNLESS(WITHOUT_FENCE_IN_NOTIFY, STAMP)); sets_ready = dormant }
	:: d_step { STEP(POLL_STATE, UNLESS(WITHOUT_FENCE_IN_NOTIFY, STAMP)); rings = asleep }
	:: else -> break
	od
}

active proctype reader()
{
	byte done;

	if
	:: true ->	/* doze() */
	   do
	   :: d_step { STEP(DORMANT, 0); dormant = true }
	   :: d_step { STEP(STAMP, UNLESS(WITHOUT_FENCE_IN_DOZE, DORMANT)); found = stamp }
	   :: else -> break
	   od
	:: true ->	/* ptrma_shm_set_poll_state(), and the poll after it */
	   do
	   :: d_step { STEP(POLL_STATE, 0); asleep = true }
	   :: d_step { STEP(STAMP, UNLESS(WITHOUT_FENCE_IN_ARMING, POLL_STATE)); found = stamp }
	   :: else -> break
	   od
	fi
}

active proctype verdict()
{
	timeout;
	assert(found || sets_ready || rings)
}
