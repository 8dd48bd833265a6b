/* SPDX-License-Identifier: MIT */
/*
 * No access through a handle touches a region that is closed, memory that is used again or a
 * mapping that is gone, and nobody waits for ever. Follows hazard.h, light.h, handle.c, bind.c,
 * owner.c and peer.c in local/, and uses their names.
 *
 * Each statement is at most one access to shared memory. They take effect in order, since setting
 * a slot, revoking and the loads after either are seq_cst. The exception is the store by which a
 * thread enters a light handle: it stays in its CPU's buffer for as long as it can, which is until
 * a heavy fence or the end of the access. Each thread has a slot to itself, and one connection
 * stands for all.
 */

#define THREADS 2
/* Of all threads together. Two beside light handles would make nine times as many states. */
#define ACCESSES (may_be_light -> 1 : 2)
#define BINDS 2
#define LOCKED_SLOT THREADS

/* The owner's. An entry's index is also its hazard, so there is no entry 0. */
byte generation[3];
byte region_in[3];	/* stands for the entry's plain fields */
byte lights[3];
bool closed;

/* The origin's hazard table. The two are one word. */
byte slots[THREADS + 1];
byte uses[THREADS + 1];
byte buffered[THREADS];
byte connection_lights;

/* The handle. */
byte bound, light, handle_entry, handle_generation, handle_region, handle_base;

/* The truth: the region that the memory belongs to, and the mapping that exists. 0 is none. */
byte memory, mapping;
byte accesses;
bool may_be_light;

inline hazard_clear(slot)
{
	d_step { buffered[slot] = 0; slots[slot] = 0; uses[slot]++ }
}

inline heavy_fence()
{
	d_step {
		slots[0] = slots[0] | buffered[0];
		slots[1] = slots[1] | buffered[1];
		buffered[0] = 0;
		buffered[1] = 0
	}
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

/* The threads are alike, so the first access may as well be the first one's. */
#define MAY_BEGIN (_pid <= accesses && accesses < ACCESSES)

inline enter()
{
	d_step { bound && MAY_BEGIN -> hazard = bound; accesses++ };
	slots[_pid] = hazard;
#ifndef WITHOUT_SECOND_LOOK_AT_BOUND
	ok = bound == hazard
#else
	ok = true
#endif
}

inline enter_lightly()
{
	d_step { light && MAY_BEGIN -> hazard = light; accesses++ };
	buffered[_pid] = hazard;
#ifndef WITHOUT_SECOND_LOOK_AT_LIGHT
	ok = light == hazard
#else
	ok = true
#endif
}

active [THREADS] proctype thread()
{
	byte hazard, base, region;
	bool ok;

end:	do
	:: if
	   :: enter()
	   :: enter_lightly()
	   fi;
		is_live();
		if
		:: d_step { ok -> base = handle_base; region = handle_region };
			assert(mapping == base && memory == region)
		:: else
		fi;
		d_step { hazard_clear(_pid); hazard = 0; base = 0; region = 0; ok = false }
	od
}

inline enter_locked()
{
	d_step { slots[LOCKED_SLOT] = handle_entry; ok = true };
	is_live()
}

inline leave_locked()
{
	d_step { slots[LOCKED_SLOT] = 0; ok = false }
}

inline make_light()
{
	enter_locked();
	if
	:: d_step { ok -> lights[handle_entry]++ };
		connection_lights++;
		light = handle_entry
	:: else
	fi;
	leave_locked()
}

inline make_heavy()
{
	light = 0;
#ifndef WITHOUT_HEAVY_FENCE_IN_UNBIND
	heavy_fence();
#endif
	connection_lights--;
#ifndef WITHOUT_LOOK_BEFORE_LOWERING_LIGHTS
	enter_locked();
#else
	ok = true;
#endif
	d_step { lights[handle_entry] = (lights[handle_entry] - ok) & 255 };
	leave_locked()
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
	if
	:: light -> make_heavy()
	:: else
	fi;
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

	if
	:: may_be_light = true
	:: skip
	fi;
	do
	:: d_step { binds < BINDS -> binds++ };
		open_and_bind();
		if
		:: bound -> unbind()
		:: bound && may_be_light -> make_light(); unbind()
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
#ifndef WITHOUT_HEAVY_FENCE_IN_DETACH
	if
	:: connection_lights -> heavy_fence()
	:: else
	fi;
#endif
	vacant = !slots[LOCKED_SLOT];
	vacant = vacant && !slots[0];
	d_step { forgotten = vacant && !slots[1]; vacant = false }
}

/* The code looks again after a nap; here the last, successful look stands for all. */
inline withdraw()
{
	generation[index] = 0;
#ifndef WITHOUT_HEAVY_FENCE_IN_WITHDRAW
	if
	:: lights[index] -> heavy_fence()
	:: else
	fi;
#endif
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
		d_step { lights[index] = 0; generation[index] = region };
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
