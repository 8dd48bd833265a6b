/* SPDX-License-Identifier: MIT */
/*
 * The origin of a staged read accepts only the chunk that it lacks, although the peer reuses the
 * slot, and may give its buffer to another origin at any time. Follows core/staged.c, for two chunks
 * and one slot.
 */
#include "steps.inc"

#define CHUNKS 2
#define OTHERS 9

#define ROOM 1
#define FILL 2
#define TELL 4

#define GIVE 1
#define OVERWRITE 2

#define AWAIT 1
#define COPY 2
#define CHECK 4
#define ASK 8

byte wanted = 1, staged, slot;
bool is_ours = true;

active proctype peer()
{
	byte chunk = 1, done;

	do
	:: chunk <= CHUNKS ->
		done = 0;
end:		do
		:: d_step { wanted >= chunk && STEP(ROOM, 0) }
		:: d_step { STEP(FILL, UNLESS(WITHOUT_ACQUIRE_OF_WANTED, ROOM)); slot = chunk }
		:: d_step { STEP(TELL, ROOM | UNLESS(WITHOUT_RELEASE_OF_STAGED, FILL));
			    staged = chunk }
		:: done == (ROOM | FILL | TELL) -> break
		od;
		chunk++
	:: break
	od;
	done = 0;
	do
	:: d_step { STEP(GIVE, 0); is_ours = false }
	:: d_step { STEP(OVERWRITE, UNLESS(WITHOUT_STORE_FENCE, GIVE)); slot = OTHERS }
	:: else -> break
	od
}

active proctype origin()
{
	byte chunk, done, copied;
	bool accepted;

	for (chunk : 1 .. CHUNKS) {
		done = 0;
end:		do
		:: d_step { staged >= chunk && STEP(AWAIT, 0) }
		:: d_step { STEP(COPY, UNLESS(WITHOUT_ACQUIRE_OF_STAGED, AWAIT)); copied = slot }
		:: d_step { STEP(CHECK, AWAIT | UNLESS(WITHOUT_LOAD_FENCE, COPY)); accepted = is_ours }
		:: d_step { STEP(ASK, AWAIT | UNLESS(WITHOUT_RELEASE_OF_WANTED, COPY));
			    wanted = chunk + 1 }
		:: done == (AWAIT | COPY | CHECK | ASK) -> break
		od;
		assert(!accepted || copied == chunk)
	}
}
