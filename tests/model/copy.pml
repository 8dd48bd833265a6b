/* SPDX-License-Identifier: MIT */
/*
 * A kernel copy is not trusted if its source may have passed to another use: a sender's buffer after
 * its close, or a PID after its process's death. Follows ptrma_local_get() and read_from_living() in
 * local/copy.c.
 */
#include "steps.inc"

#define COPY 1
#define LOOK 2

bool gone, reused;

active proctype peer()
{
	gone = true;
	reused = true
}

active proctype reader()
{
	byte done;
	bool wrong, refused;

	do
	:: d_step { STEP(COPY, 0); wrong = reused }
	:: d_step { STEP(LOOK, UNLESS(WITHOUT_FENCE_AFTER_COPY, COPY)); refused = gone }
	:: else -> break
	od;
	assert(refused || !wrong)
}
