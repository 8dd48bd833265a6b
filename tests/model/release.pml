/* SPDX-License-Identifier: MIT */
/*
 * One process is done with some memory and says so in a word. Another that sees this finds its
 * stores, and cannot change what it has loaded. Several words in local/ have just this pair: a
 * stripe, a lock word and its holder, a hazard slot, a directory entry's link and generation,
 * `stale_mappings`, and an element that a light handle stores.
 */
#include "steps.inc"

#define LOAD 1
#define STORE 2
#define WORD 4

bool word, result, reused;
bool disturbed, seen, has_result;

active proctype first()
{
	byte done;

	do
	:: d_step { STEP(LOAD, 0); disturbed = reused }
	:: d_step { STEP(STORE, 0); result = true }
	:: d_step { STEP(WORD, UNLESS(WITHOUT_RELEASE, LOAD | STORE)); word = true }
	:: else -> break
	od
}

active proctype second()
{
	byte done;

	do
	:: d_step { STEP(WORD, 0); seen = word }
	:: d_step { STEP(LOAD, UNLESS(WITHOUT_ACQUIRE, WORD)); has_result = result }
	:: d_step { STEP(STORE, UNLESS(WITHOUT_ACQUIRE, WORD)); reused = true }
	:: else -> break
	od
}

active proctype verdict()
{
	timeout;
	assert(!seen || (has_result && !disturbed))
}
