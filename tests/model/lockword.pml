/* SPDX-License-Identifier: MIT */
/*
 * Peers that take a window's lock word and requests that its owner grants exclude each other,
 * nobody is left queued for a free lock, and nobody enters after a writer has died. One that dies
 * while it tries is not reported. Follows local/lockword.c and sync/lock_queue.c, and uses their
 * names.
 *
 * Each statement is at most one access to the lock word, and they are seq_cst. Each peer locks
 * once, as a reader or a writer, by the lock word or by a request. One channel stands for all
 * connections.
 */

#define PEERS 3
#define NO_LOCAL_RANK PEERS

mtype = { WAITERS_NONE, WAITERS_BLOCK_WRITERS, WAITERS_BLOCK_ALL };
mtype = { LOCK, UNLOCK, RELEASED, DEATH };
mtype = { GRANTED, OWNER_DEAD };

/* The lock word. The first two are one word. */
byte writer = NO_LOCAL_RANK;
mtype waiters = WAITERS_NONE;
byte holder = NO_LOCAL_RANK;
byte readers;		/* a bit for each local rank */

chan control = [PEERS] of { mtype, byte };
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

/* Outside the lock, but with its local rank in the word. */
inline may_die()
{
	if
	:: _pid == 0 -> control!DEATH, _pid; goto done
	:: skip
	fi
}

inline drop()
{
	if
	:: atomic { exclusive[_pid] -> holder = NO_LOCAL_RANK };
		may_die();
		atomic { writer = NO_LOCAL_RANK; tell = waiters == WAITERS_BLOCK_ALL }
	:: atomic { !exclusive[_pid] -> readers = readers & ~(1 << _pid) };
		tell = waiters == WAITERS_BLOCK_ALL
	fi
}

inline take()
{
	if
	:: atomic {
		exclusive[_pid] && writer == NO_LOCAL_RANK && waiters == WAITERS_NONE ->
		writer = _pid
	};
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
	:: exclusive[_pid] && (writer != NO_LOCAL_RANK || waiters != WAITERS_NONE)
	:: atomic { !exclusive[_pid] -> readers = readers | 1 << _pid };
		if
		:: writer != NO_LOCAL_RANK || waiters == WAITERS_BLOCK_ALL -> drop()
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
			:: tell -> control!RELEASED, _pid
			:: else
			fi
#endif
		:: _pid == 0 && exclusive[_pid] -> control!DEATH, _pid
		:: _pid == 0 && !exclusive[_pid] -> leave(); control!DEATH, _pid
		fi
	:: else ->
		control!LOCK, _pid;
		if
		:: answer[_pid] == GRANTED -> enter(); leave(); control!UNLOCK, _pid
		:: answer[_pid] == OWNER_DEAD
		fi
	fi;
done:	skip
}

inline conflicts()
{
#ifndef WITHOUT_BLOCK_BEFORE_LOOK
	waiters = WAITERS_BLOCK_ALL;
#endif
	if
	:: holders && (held_exclusively || exclusive[who]) -> busy = true
	:: else ->
		busy = writer != NO_LOCAL_RANK;
		busy = busy || (exclusive[who] && readers)
	fi;
#ifdef WITHOUT_BLOCK_BEFORE_LOOK
	waiters = WAITERS_BLOCK_ALL
#endif
}

inline waiters_at_rest()
{
	if
	:: owner_dead || (holders && held_exclusively) -> waiters = WAITERS_BLOCK_ALL
#ifndef WITHOUT_BLOCK_ON_WRITERS
	:: !owner_dead && holders && !held_exclusively -> waiters = WAITERS_BLOCK_WRITERS
#endif
	:: else -> waiters = WAITERS_NONE
	fi
}

inline serve_queue()
{
	do
	:: empty(waiting) -> waiters_at_rest(); break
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

inline local_rank_died()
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
#ifndef WITHOUT_BLOCK_BEFORE_CLEARING_THE_DEAD
			waiters = WAITERS_BLOCK_ALL;
#endif
			owner_dead = true
		fi;
		holder = NO_LOCAL_RANK;
		writer = NO_LOCAL_RANK
	:: else
	fi
}

active proctype owner()
{
	byte who;
	bool busy;

end:	do
	:: if
	   :: atomic { control?LOCK, who -> waiting!who }
	   :: atomic { control?UNLOCK, who -> holders-- }
	   :: control?RELEASED, who
	   :: control?DEATH, who -> local_rank_died()
	   fi;
	   serve_queue();
	   who = 0
	od
}
