/* SPDX-License-Identifier: MIT */
/*
 * No frame is left in an shm ring while its reader sleeps, and an idle reader ends up with no
 * timer. Follows link/shm/frames.c, core/progress.c and core/wait.c, and uses their names.
 *
 * Each statement is at most one access to shared memory. They take effect in order, as the fences
 * in the code ensure; doorbell.pml has those, and ring.pml the wait for room.
 */

#define FRAMES 2
#define CALLS 2

mtype = { ASLEEP, AWAKE, POLLING };

/* Shared by the two processes. */
byte published;
bool dormant, ready, doorbell;
mtype poll_state = ASLEEP;
byte changes;		/* in one word with `poll_state` */

/* The reader's own. */
bool locked, lease_timer, leased;
bool listed = true;	/* the connection is on the active list */
bool recent;		/* the last poll is less than LAPSE_GAP ago */
byte delivered;

inline lock()
{
	atomic { !locked -> locked = true }
}

inline activate()
{
	dormant = false;
	listed = true
}

inline doze()
{
	listed = false;
	dormant = true;
#ifndef WITHOUT_LOOK_AFTER_DOZING
	if
	:: delivered < published -> activate(); delivered = published
	:: else
	fi
#endif
}

inline poll()
{
	if
	:: ready ->
		ready = false;
		if
		:: !listed && !dormant -> activate()
		:: else
		fi
	:: else
	fi;
	if
	:: listed && delivered < published -> delivered = published
	:: listed && delivered == published -> if :: doze() :: skip fi
	:: else
	fi
}

inline set_poll_state(how)
{
	d_step {
		poll_state = how;
#ifndef WITHOUT_COUNT_OF_CHANGES
		changes++
#endif
	}
}

inline arm()
{
	leased = false;
	set_poll_state(ASLEEP);
#ifndef WITHOUT_LOOK_AFTER_ARMING
	poll()
#endif
}

inline take_lease()
{
	leased = true;
	set_poll_state(POLLING);
#ifndef WITHOUT_TIMER_FOR_LEASE
	lease_timer = true
#endif
}

inline notify()
{
	if
	:: dormant ->
		dormant = false;
#ifndef WITHOUT_READY_BIT
		ready = true
#endif
	:: else
	fi;
	if
	:: atomic { poll_state == ASLEEP && changes != rung_for -> rung_for = changes };
		doorbell = true
	:: else
	fi
}

/* It may stop after any frame, so that a later one cannot make up for a lost wake-up. */
active proctype writer()
{
	byte rung_for = 255;

	do
	:: published < FRAMES -> published++; notify()
	:: break
	od;
	if
	:: poll_state == POLLING -> doorbell = true	/* nudge_if_late() */
	:: skip
	fi
}

/* After any call it may compute for ever. Whether its polls count as dense is left open. */
active proctype application()
{
	byte calls;

	do
	:: calls < CALLS ->
		calls++;
		lock();
		if
		:: recent = true;	/* ptrma_progress_poll() */
			if
			:: leased -> arm()
			:: !leased -> take_lease()
			:: skip
			fi;
			poll()
		:: leased -> arm()	/* ptrma_progress_wait(), before it sleeps */
		:: leased ->		/* sleep_on_input() */
			set_poll_state(ASLEEP);
			poll();
			locked = false;
			lock();
			if
			:: leased -> set_poll_state(POLLING)
			:: else
			fi
		fi;
		locked = false
	:: break
	od
}

active proctype clock()
{
end:	do
	:: atomic { recent -> recent = false }
	od
}

active proctype thread()
{
	bool rung, expired;

end:	do
	:: atomic {
		doorbell || lease_timer ->
		rung = doorbell;
		expired = lease_timer
	};
		lock();
		if
		:: !recent -> leased = false
		:: else
		fi;
		d_step {
			doorbell = doorbell && !rung;
			lease_timer = lease_timer && !expired;
			rung = false;
			expired = false
		};
		poll();
		if
		:: !leased ->
			if
			:: set_poll_state(AWAKE); poll()	/* await_requests() */
			:: skip
			fi;
			arm()
		:: else ->
#ifndef WITHOUT_RENEWAL
			lease_timer = true
#else
			skip
#endif
		fi;
		locked = false
	od
}

/* Runs once nothing else can. */
active proctype verdict()
{
	timeout;
	assert(delivered == published);
	assert(poll_state == ASLEEP && !lease_timer)
}
