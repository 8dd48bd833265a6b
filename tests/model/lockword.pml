/* SPDX-License-Identifier: MIT */
/*
 * Peers that take a window's latch and requests that its owner grants exclude each other, nobody
 * is left queued for a free lock, and nobody enters after a writer has died. One that dies while it
 * tries is not reported. Follows local/lockword.c and sync/queue.c, and uses their names.
 *
 * Each statement is at most one access to the latch, and they are seq_cst. Each peer locks once,
 * as a reader or a writer, by the latch or from afar. One channel stands for all connections.
 */

#define PEERS 3
#define NO_SEAT PEERS

mtype = { BAR_NONE, BAR_WRITERS, BAR_ALL };
mtype = { LOCK, UNLOCK, LATCH_DROPPED, DEATH };
mtype = { GRANTED, OWNER_DEAD };

/* The latch. The first two are one word. */
byte writer = NO_SEAT;
mtype bar = BAR_NONE;
byte holder = NO_SEAT;
byte readers;		/* a bit a seat */

chan calls = [PEERS] of { mtype, byte };
mtype answer[PEERS];
bool exclusive[PEERS];

/* The owner's own. */
chan waiting = [PEERS] of { byte };
byte holders;
bool held_exclusively, owner_dead;

/* The truth. A dead writer never leaves. */
byte reading, writing;

inline enter()
{
	d_step {
		assert(!writing && !(exclusive[_pid] && reading));
		writing = writing + exclusive[_pid];
		reading = reading + !exclusive[_pid]
	}
}

inline leave()
{
	d_step {
		writing = writing - exclusive[_pid];
		reading = reading - !exclusive[_pid]
	}
}

/* Outside the lock, but with its seat in the word. */
inline may_die()
{
	if
	:: _pid == 0 -> calls!DEATH, _pid; goto done
	:: skip
	fi
}

inline drop()
{
	if
	:: atomic { exclusive[_pid] -> holder = NO_SEAT };
		may_die();
		atomic { writer = NO_SEAT; tell = bar == BAR_ALL }
	:: atomic { !exclusive[_pid] -> readers = readers & ~(1 << _pid) };
		tell = bar == BAR_ALL
	fi
}

inline take()
{
	if
	:: atomic { exclusive[_pid] && writer == NO_SEAT && bar == BAR_NONE -> writer = _pid };
		may_die();
#ifndef WITHOUT_LOOK_AT_READERS
		if
		:: readers -> drop()
		:: else -> holder = _pid; taken = true
		fi
#else
		holder = _pid;
		taken = true
#endif
	:: exclusive[_pid] && (writer != NO_SEAT || bar != BAR_NONE)
	:: atomic { !exclusive[_pid] -> readers = readers | 1 << _pid };
		if
		:: writer != NO_SEAT || bar == BAR_ALL -> drop()
		:: else -> taken = true
		fi
	fi;
	tell = false
}

active [PEERS] proctype peer()
{
	bool taken, tell;

	if
	:: exclusive[_pid] = true
	:: skip
	fi;
	if
	:: take();
#ifdef WITHOUT_REQUEST_AFTER_REFUSAL
		if
		:: !taken -> goto done
		:: else
		fi
#endif
	:: _pid == PEERS - 1	/* from another host */
	fi;
	if
	:: taken ->
		enter();
		if
		:: leave();
			drop();
#ifndef WITHOUT_NOTICE_ON_DROP
			if
			:: tell -> calls!LATCH_DROPPED, _pid
			:: else
			fi
#endif
		:: _pid == 0 && exclusive[_pid] -> calls!DEATH, _pid
		:: _pid == 0 && !exclusive[_pid] -> leave(); calls!DEATH, _pid
		fi
	:: else ->
		calls!LOCK, _pid;
		if
		:: answer[_pid] == GRANTED -> enter(); leave(); calls!UNLOCK, _pid
		:: answer[_pid] == OWNER_DEAD
		fi
	fi;
done:	skip
}

inline conflicts()
{
#ifndef WITHOUT_BAR_BEFORE_LOOK
	bar = BAR_ALL;
#endif
	if
	:: holders && (held_exclusively || exclusive[who]) -> busy = true
	:: else ->
		busy = writer != NO_SEAT;
		busy = busy || (exclusive[who] && readers)
	fi;
#ifdef WITHOUT_BAR_BEFORE_LOOK
	bar = BAR_ALL
#endif
}

inline bar_at_rest()
{
	if
	:: owner_dead || (holders && held_exclusively) -> bar = BAR_ALL
#ifndef WITHOUT_BAR_ON_WRITERS
	:: !owner_dead && holders && !held_exclusively -> bar = BAR_WRITERS
#endif
	:: else -> bar = BAR_NONE
	fi
}

inline serve_queue()
{
	do
	:: empty(waiting) -> bar_at_rest(); break
	:: atomic { nempty(waiting) && owner_dead -> waiting?who; answer[who] = OWNER_DEAD }
	:: atomic { nempty(waiting) && !owner_dead -> waiting?<who> };
		conflicts();
		if
		:: atomic { busy -> busy = false }; break
		:: atomic {
			!busy -> waiting?who;
			holders++;
			held_exclusively = exclusive[who];
			answer[who] = GRANTED
		}
		fi
	od
}

inline seat_died()
{
	readers = readers & ~(1 << who);
	if
	:: writer == who ->
		if
#ifndef WITHOUT_LOOK_AT_HOLDER
		:: holder != who
#endif
		:: else ->
			assert(writing);
#ifndef WITHOUT_BAR_BEFORE_CLEARING_THE_DEAD
			bar = BAR_ALL;
#endif
			owner_dead = true
		fi;
		holder = NO_SEAT;
		writer = NO_SEAT
	:: else
	fi
}

active proctype owner()
{
	byte who;
	bool busy;

end:	do
	:: if
	   :: atomic { calls?LOCK, who -> waiting!who }
	   :: atomic { calls?UNLOCK, who -> holders-- }
	   :: calls?LATCH_DROPPED, who
	   :: calls?DEATH, who -> seat_died()
	   fi;
	   serve_queue();
	   who = 0
	od
}
