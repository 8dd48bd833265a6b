/* SPDX-License-Identifier: MIT */
/*
 * A reader that does not take the stripe never accepts an element that its holder has written only
 * in part. Follows ptrma_stripes_lock(), ptrma_stripes_unlock() and ptrma_stripe_read() in
 * local/stripe.c.
 */
#include "steps.inc"

#define ODD 1
#define LOW 2
#define HIGH 4
#define EVEN 8

#define BEFORE 1
#define ELEMENT 2
#define AFTER 4

byte sequence;
bool low, high;

active proctype holder()
{
	byte done;

	do
	:: d_step { STEP(ODD, 0); sequence++ }
	:: d_step { STEP(LOW, UNLESS(WITHOUT_STORE_FENCE, ODD)); low = true }
	:: d_step { STEP(HIGH, UNLESS(WITHOUT_STORE_FENCE, ODD)); high = true }
	:: d_step { STEP(EVEN, ODD | UNLESS(WITHOUT_RELEASE_OF_NUMBER, LOW | HIGH)); sequence++ }
	:: else -> break
	od
}

active proctype reader()
{
	byte done, before, after;
	bool torn;

	do
	:: d_step { STEP(BEFORE, 0); before = sequence }
	:: d_step { STEP(ELEMENT, UNLESS(WITHOUT_ACQUIRE_OF_NUMBER, BEFORE)); torn = low != high }
	:: d_step { STEP(AFTER, BEFORE | UNLESS(WITHOUT_ACQUIRE_OF_ELEMENT, ELEMENT));
		    after = sequence }
	:: else -> break
	od;
	assert(before % 2 || after != before || !torn)
}
