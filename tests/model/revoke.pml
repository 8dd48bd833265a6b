/* SPDX-License-Identifier: MIT */
/*
 * No access through a handle touches a region that is closed, memory that is used again or a
 * mapping that is gone, and nobody waits for ever. Follows hazard.h, handle.c, bind.c, owner.c and
 * peer.c in local/, and uses their names.
 *
 * Each statement is at most one access to shared memory. They take effect in order, since setting
 * a slot, revoking and the loads after either are seq_cst. Each thread has a slot to itself, and
 * one connection stands for all.
 */

#define THREADS 2
#define ACCESSES 2	/* of all threads together */
#define BINDS 2
#define LOCKED_SLOT THREADS

/* The owner's. An entry's index is also its hazard, so there is no entry 0. */
byte generation[3];
byte region_in[3];	/* stands for the entry's plain fields */
bool closed;

/* The origin's hazard table. The two are one word. */
byte slots[THREADS + 1];
byte uses[THREADS + 1];

/* The handle. */
byte bound, handle_entry, handle_generation, handle_region, handle_base;

/* The truth: the region that the memory belongs to, and the mapping that exists. 0 is none. */
byte memory, mapping;
byte accesses;

inline hazard_clear(slot)
{
	d_step { slots[slot] = 0; uses[slot]++ }
}

inline is_live()
{
#ifndef WITHOUT_LOOK_AT_GENERATION
	ok = ok && generation[handle_entry] == handle_generation;
#endif
#ifndef WITHOUT_LOOK_AT_CLOSED
	ok = ok && !closed
#endif
}

/* They are alike, so the first access may as well be the first thread's. */
active [THREADS] proctype thread()
{
	byte hazard, base, region;
	bool ok;

end:	do
	:: d_step { bound && _pid <= accesses && accesses < ACCESSES -> hazard = bound; accesses++ };
		slots[_pid] = hazard;
#ifndef WITHOUT_SECOND_LOOK_AT_BOUND
		ok = bound == hazard;
#else
		ok = true;
#endif
		is_live();
		if
		:: d_step { ok -> base = handle_base; region = handle_region };
			assert(mapping == base && memory == region)
		:: else
		fi;
		d_step { hazard_clear(_pid); hazard = 0; base = 0; region = 0; ok = false }
	od
}

/* Waits for the access that is under way, and not for one that begins later. */
inline drain(slot)
{
	if
	:: d_step { slots[slot] == handle_entry -> seen = uses[slot] };
		d_step { uses[slot] != seen -> seen = 0 }
	:: slots[slot] != handle_entry
	fi
}

inline unbind()
{
	bound = 0;
#ifndef WITHOUT_WAIT_IN_UNBIND
	drain(0);
	drain(1)
#endif
}

/* The search takes no hazard, so it may find an entry that is withdrawn or used again by now. */
inline open_and_bind()
{
	if
	:: handle_entry = 1
	:: d_step { binds > 1 -> handle_entry = 2 }
	fi;
	handle_generation = generation[handle_entry];
	d_step { ok = handle_generation != 0; slots[LOCKED_SLOT] = ok * handle_entry };
	is_live();
	if
	:: d_step { ok -> handle_region = region_in[handle_entry] };
		d_step { mapping = binds; handle_base = binds }
	:: else
	fi;
	slots[LOCKED_SLOT] = 0;
	d_step { bound = ok * handle_entry; ok = false }
}

/* Whichever thread of the origin holds the domain's mutex. */
active proctype mutex_holder()
{
	byte binds, seen;
	bool ok;

	do
	:: d_step { binds < BINDS -> binds++ };
		open_and_bind();
		if
		:: bound -> unbind()
		:: else
		fi;
		mapping = 0
	:: else -> break
	od
}

/* A connection that nobody was inside is forgotten, and its slots are never read again. */
inline detach()
{
	closed = true;
	vacant = !slots[LOCKED_SLOT];
	vacant = vacant && !slots[0];
	d_step { forgotten = vacant && !slots[1]; vacant = false }
}

/* The code looks again after a nap; here the last, successful look stands for all. */
inline withdraw()
{
	generation[index] = 0;
#ifndef WITHOUT_WAIT_IN_WITHDRAW
	forgotten || slots[LOCKED_SLOT] != index;
	forgotten || slots[0] != index;
	forgotten || slots[1] != index
#endif
}

/* The second region has the first one's memory, and its entry or another. */
active proctype owner()
{
	byte index = 1, region;
	bool vacant, forgotten;

	do
	:: d_step { region < 2 -> region++; memory = region; region_in[index] = region };
		generation[index] = region;
		if
		:: region == 1 -> detach()
		:: skip
		fi;
		withdraw();
		memory = 0;
		if
		:: region == 1 -> index = 2
		:: skip
		fi
	:: else -> break
	od
}
