/* SPDX-License-Identifier: MIT */
/*
 * A ring's reader gets the frame that the stamp announces, and not that of the lap before or after.
 * A writer that finds no room is told when there is some. Follows link/ring.c, for one line.
 */
#include "steps.inc"

#define FRAME 1
#define STAMP 2
#define CONSUMED 4
#define WAITS 8
#define NEXT_FRAME 16

byte frame;
bool stamp, consumed, writer_waits;
bool arrived, has_room, wakes;
byte delivered;

/* publish(), and find_room() from its announcement on. An early store guesses that there is room. */
active proctype writer()
{
	byte done;

	do
	:: d_step { STEP(FRAME, 0); frame = 1 }
	:: d_step { STEP(STAMP, UNLESS(WITHOUT_RELEASE_OF_STAMP, FRAME)); stamp = true }
	:: d_step { STEP(WAITS, 0); writer_waits = true }
	:: d_step { STEP(CONSUMED, UNLESS(WITHOUT_FENCE_IN_FIND_ROOM, WAITS)); has_room = consumed }
	:: d_step { STEP(NEXT_FRAME, FRAME | UNLESS(WITHOUT_ACQUIRE_OF_CONSUMED, CONSUMED));
		    frame = (has_room || !(done & CONSUMED) -> 2 : frame) }
	:: else -> break
	od
}

/* ptrma_ring_deliver() and tell_writer(). */
active proctype reader()
{
	byte done;

	do
	:: d_step { STEP(STAMP, 0); arrived = stamp }
	:: d_step { STEP(FRAME, UNLESS(WITHOUT_ACQUIRE_OF_STAMP, STAMP)); delivered = frame }
	:: d_step { STEP(CONSUMED, STAMP | UNLESS(WITHOUT_RELEASE_OF_CONSUMED, FRAME));
		    consumed = arrived }
	:: d_step { STEP(WAITS, UNLESS(WITHOUT_FENCE_IN_TELL_WRITER, CONSUMED));
		    wakes = writer_waits }
	:: else -> break
	od
}

active proctype verdict()
{
	timeout;
	assert(!arrived || delivered == 1 || (delivered == 2 && !has_room));
	assert(!arrived || has_room || wakes)
}
