/* SPDX-License-Identifier: MIT */
/*
 * An origin writes to a counted region by the local path, and leaves an event that wakes the owner
 * only if that watches. An owner that begins to watch gets the event all the same, and one that
 * closes the region has counted every access. Follows local/watch.h, core/by_local.c and
 * core/regions.c. The steps take effect in order, as they are seq_cst or have a fence between them.
 */

#define WATCHED 1
#define UNANNOUNCED 2

bool live = true, inside, written, in_ring, origin_done;
byte watch;
bool woken;		/* the owner's progress thread, by a doorbell or a kick */
bool has_counter = true, counted;

inline poll()
{
	d_step { counted = counted || (in_ring && has_counter); in_ring = false }
}

active proctype origin()
{
	byte seen;

	inside = true;
	if
	:: live ->
		written = true;
#ifdef WITHOUT_STAYING_INSIDE
		inside = false;
#endif
		in_ring = true;
		seen = watch;
		if
		:: !seen ->
			d_step {
#ifndef WITHOUT_SECOND_LOOK
				seen = watch;
#endif
				watch = watch | UNANNOUNCED
			}
		:: else
		fi;
		woken = woken || (seen & WATCHED)
	:: else
	fi;
	inside = false;
	origin_done = true
}

active proctype thread()
{
end:	do
	:: woken -> woken = false; poll()
	od
}

inline begin_watch()
{
	d_step { before = watch; watch = WATCHED };
#ifndef WITHOUT_KICK
	woken = woken || before == UNANNOUNCED
#endif
}

active proctype owner()
{
	byte before;

	if
	:: begin_watch(); watch = 0
	:: skip
	fi;
	if
	:: begin_watch();
		counted		/* it sleeps; to sleep for ever is an invalid end state */
	:: live = false;
		!inside;
		poll();
		has_counter = false;
		origin_done;
		assert(counted == written)
	fi
}
