/* SPDX-License-Identifier: MIT */
/*
 * When a cooperative write completes, its second half is written, and the peer neither reads the
 * buffer nor writes the region afterwards, however late it gets an invitation. Follows core/coop.c,
 * for two writes. The peer's copy may fail.
 */
#include "steps.inc"

#define WRITES 2
#define COPY 1
#define WORD 2

mtype = { VOID, OPEN, TAKEN, DONE };

/* One word. */
mtype state = VOID;
byte number;

chan ring = [WRITES] of { byte };
byte under_way;		/* the write that has not completed, or 0 */
byte half;		/* the last write that has reached it */

active proctype origin()
{
	byte write, done;
	bool written;

	for (write : 1 .. WRITES) {
		d_step { under_way = write; number = write; state = OPEN; done = 0 };
		ring ! write;
#ifndef WITHOUT_SWAP_IN_ORIGIN
		d_step { state = (state == OPEN -> VOID : state) };
#else
		state = VOID;
#endif
		/* COPY stands for whatever relies on the peer's copy. */
		do
		:: d_step { state != TAKEN && STEP(WORD, 0) }
		:: d_step { STEP(COPY, UNLESS(WITHOUT_ACQUIRE, WORD)); written = half == write }
		:: done == (WORD | COPY) -> break
		od;
		if
		:: state == DONE -> assert(written)
		:: else -> half = write
		fi;
		under_way = 0
	}
}

active proctype peer()
{
	byte write, done;
	bool taken, works;

end:	do
	:: ring ? write;
		d_step {
#ifndef WITHOUT_NUMBER
			taken = state == OPEN && number == write;
#else
			taken = state == OPEN;
#endif
			state = (taken -> TAKEN : state);
			done = (taken -> 0 : COPY | WORD)
		};
		if
		:: works = true
		:: works = false
		fi;
		do
		:: d_step { STEP(COPY, 0); assert(under_way == write); half = (works -> write : half) }
		:: d_step { STEP(WORD, UNLESS(WITHOUT_RELEASE, COPY)); state = (works -> DONE : VOID) }
		:: else -> break
		od
	od
}
