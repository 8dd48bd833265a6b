/* SPDX-License-Identifier: MIT */
/*
 * Acks in an ack word reach the origin once and in order, and one that waits for them needs no
 * timer. Follows core/acks.c and ptrma_origin_claim_acks(). Every request costs 1.
 */
#define REQUESTS 3

/* Of each reply: its acks, and the number of the request that has failed, or 0. */
chan ring = [REQUESTS] of { byte, byte };
byte word;
bool wanted;

inline reply(acks, failed)
{
	d_step { taken = word; word = 0; wanted = false };
	if
	:: taken + acks + failed -> ring!taken + acks, failed
	:: else
	fi
}

active proctype target()
{
	byte served, taken;
	bool ack_now;

	do
	:: served < REQUESTS ->
	   served++;
	   if
	   :: reply(0, served)
	   :: reply(1, 0)	/* it has no lease */
	   :: d_step { word++; ack_now = wanted };	/* ptrma_acks_leave() */
	      if
	      :: ack_now -> reply(0, 0)
	      :: else
	      fi
	   fi
	:: else -> break
	od
}

/* It has sent them all, and an operation waits behind them. Each reply makes it claim again. */
active proctype origin()
{
	byte answered, acks, failed, seen;

	do
	:: answered < REQUESTS ->
	   d_step {
		seen = word;
#ifndef WITHOUT_WANTED
		wanted = true
#endif
	   };
	   if
#ifdef WITHOUT_NEED_FOR_ALL
	   :: seen ->
#else
	   :: seen == REQUESTS - answered ->
#endif
	      d_step { acks = word; word = 0; wanted = false };
	      answered = answered + acks
	   :: else
	   fi;
	   if
	   :: answered < REQUESTS ->
	      ring?acks, failed;
	      answered = answered + acks + (failed > 0);
	      assert(!failed || failed == answered)
	   :: else
	   fi
	:: else -> break
	od;
	assert(answered == REQUESTS)
}
