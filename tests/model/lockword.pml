/* SPDX-License-Identifier: MIT */
/*
 * Peers that take a window's lock word and requests that its owner grants exclude each other,
 * nobody passes one who was waiting when it came, nobody is left waiting for a free lock, and
 * nobody enters after a writer has died. One that dies while it waits or tries is not reported.
 * Follows local/lockword.c, sync/lock_queue.c and ofi/win_lock.c, and uses their names.
 *
 * Each statement is at most one access to the lock word, and they are seq_cst. A look that a waiter
 * repeats until it succeeds is a statement that blocks. Each peer locks once, as a reader or a
 * writer, so its ticket never changes. One channel stands for all connections.
 */

#define PEERS 3
#define MORTAL 0
#define REMOTE 2	/* has no lock word, as if on another host */
#define NO_LOCAL_RANK PEERS
#define BIT(rank) (1 << (rank))

#define BLOCKS_WRITERS 1
#define BLOCKS_ALL 2
#define QUEUED 4

mtype = { LOCK, UNLOCK, CHANGED, DEATH };
mtype = { GRANTED, OWNER_DEAD };

/* The lock word. The first two are one word, and the last two have a bit for each local rank. */
byte writer = NO_LOCAL_RANK, flags;
byte holder = NO_LOCAL_RANK;
byte queue_ticket;
byte readers, waiters;

byte next_ticket, ticket_of[PEERS];

#define IS_OLDER(rank, ticket) ((waiters & BIT(rank)) && ticket_of[rank] < (ticket))
#define HAS_OLDER_WAITER(ticket) (IS_OLDER(0, ticket) || IS_OLDER(1, ticket))

chan control = [PEERS] of { mtype, byte };
mtype answer[PEERS];
bool exclusive[PEERS];

/* The owner's own. Its queue is sorted by ticket. */
chan waiting = [PEERS] of { byte, byte };
byte holders;
bool held_exclusively, owner_dead;

/* The truth. A dead writer never leaves. */
byte reading, writing;
/* Those who wait, and for each peer those who were waiting when it came and still are. */
byte in_line, ahead_of[PEERS];

inline leave_line(rank)
{
	in_line = in_line & ~BIT(rank);
	ahead_of[0] = ahead_of[0] & in_line;
	ahead_of[1] = ahead_of[1] & in_line;
	ahead_of[2] = ahead_of[2] & in_line;
	ahead_of[rank] = 0
}

inline enter(rank)
{
	assert(!writing && !(exclusive[rank] && reading));
	assert(!ahead_of[rank]);
	writing = writing + exclusive[rank];
	reading = reading + !exclusive[rank];
	leave_line(rank)
}

inline leave()
{
	writing = writing - exclusive[_pid];
	reading = reading - !exclusive[_pid]
}

inline die()
{
	atomic { _pid == MORTAL -> leave_line(_pid); control!DEATH, _pid; goto done }
}

/* A ticket that nobody will read again is reset, to save states. */
inline stop_waiting(rank)
{
	waiters = waiters & ~BIT(rank);
	ticket_of[rank] = 0
}

inline drop()
{
	if
	:: atomic { exclusive[_pid] -> holder = NO_LOCAL_RANK };
		if
		:: d_step { writer = NO_LOCAL_RANK; tell = (flags & QUEUED) != 0 }
		:: die()
		fi
	:: d_step { !exclusive[_pid] -> readers = readers & ~BIT(_pid) };
		tell = (flags & QUEUED) != 0
	fi
}

/* The flags in `passed` do not hold the caller up. */
#define OBSTACLES(passed) (~((passed) | (exclusive[_pid] -> 0 : BLOCKS_WRITERS)))
#define IS_OPEN(passed) (writer == NO_LOCAL_RANK && !(flags & OBSTACLES(passed)))

/* Blocks until the word is open. Sets `taken`, or else `tell` if the caller must send a request. */
inline take(passed)
{
	if
	:: d_step { exclusive[_pid] && IS_OPEN(passed) -> writer = _pid };
		if
#ifndef WITHOUT_LOOK_AT_READERS
		:: readers -> drop()
		:: !readers -> d_step { holder = _pid; taken = true; enter(_pid) }
#else
		:: d_step { holder = _pid; taken = true; enter(_pid) }
#endif
		:: die()
		fi
	:: !exclusive[_pid] && IS_OPEN(passed) ->
		readers = readers | BIT(_pid);
		if
		:: d_step { IS_OPEN(passed) -> taken = true; enter(_pid) }
		:: !IS_OPEN(passed) -> drop()
		fi
	fi;
#ifdef WITHOUT_REQUEST_AFTER_REFUSAL
	tell = false
#endif
}

inline arrive()
{
	if
	:: exclusive[_pid] = true
	:: skip
	fi;
	ahead_of[_pid] = in_line
}

#ifndef WITHOUT_LOOK_AT_WAITERS
#define MAY_TRY (!waiters)
#else
#define MAY_TRY true
#endif

inline first_try()
{
	if
	:: atomic { !MAY_TRY -> arrive() }
	:: atomic { MAY_TRY -> arrive() };
		if
		:: take(0)
		:: !IS_OPEN(0)
		fi
	fi
}

/*
 * The code also gives up on a line that stands still. Here a waiter that has begun to look does so
 * only after a writer's death, or the search could not find a notice that is missing.
 */
inline take_in_turn()
{
#ifndef WITHOUT_LOOK_AT_TICKETS
	!HAS_OLDER_WAITER(ticket_of[_pid]) || owner_dead;
#endif
#ifndef WITHOUT_LOOK_AT_QUEUE_TICKET
	!(flags & QUEUED) || queue_ticket >= ticket_of[_pid] || owner_dead;
#endif
	!(exclusive[_pid] && readers);
	if
	:: take(QUEUED)
	:: owner_dead -> tell = true
	fi
}

#define READS_FIRST(rank) (waiting?[_, rank] && !exclusive[rank])

/* A reader may keep the lock until the readers that are next in the owner's queue have it too. */
inline may_wait_for_readers()
{
	if
	:: !exclusive[_pid] -> waiters || !(READS_FIRST(0) || READS_FIRST(1) || READS_FIRST(2))
	:: skip
	fi
}

/* Unless it sets `taken`, the caller goes on to the owner's queue with its bit still set. */
inline wait_in_line()
{
	d_step { ticket_of[_pid] = next_ticket; next_ticket++ };
	d_step { waiters = waiters | BIT(_pid); in_line = in_line | BIT(_pid) };
	do
	:: !taken && !tell -> take_in_turn()
	:: !taken -> break
	:: d_step { taken -> stop_waiting(_pid) };
#ifndef WITHOUT_NOTICE_FROM_READER
		if
		:: !exclusive[_pid] && (flags & QUEUED) -> control!CHANGED, _pid
		:: else
		fi;
#endif
		may_wait_for_readers();
		break
	:: atomic { !taken && _pid == MORTAL -> die() }
	od
}

active [PEERS] proctype peer()
{
	bool taken, tell;

	if
	:: _pid != REMOTE ->
		first_try();
		if
		:: !taken && !tell -> wait_in_line()
		:: skip
		fi
	:: atomic { _pid == REMOTE -> arrive(); goto ask }
	fi;
	if
	:: taken ->
		if
		:: d_step { leave() };
			drop();
#ifndef WITHOUT_NOTICE_ON_DROP
			if
			:: atomic { tell -> control!CHANGED, _pid }
			:: else
			fi
#endif
		:: atomic { _pid == MORTAL && exclusive[_pid] -> die() }
		:: atomic { _pid == MORTAL && !exclusive[_pid] -> leave(); die() }
		fi
	:: atomic {
		!taken -> tell = false;
ask:		control!LOCK, _pid
	};
		if
		:: atomic { answer[_pid] == GRANTED -> leave(); control!UNLOCK, _pid }
		:: answer[_pid] == OWNER_DEAD
		fi
	fi;
done:	atomic { taken = false; tell = false; exclusive[_pid] = false; answer[_pid] = 0 }
}

#ifndef WITHOUT_BLOCK_ON_WRITERS
#define FLAGS_OF_READERS BLOCKS_WRITERS
#else
#define FLAGS_OF_READERS 0
#endif
#define IS_CLOSED (owner_dead || (holders && held_exclusively))
#define FLAGS_AT_REST (IS_CLOSED -> BLOCKS_ALL : (holders -> FLAGS_OF_READERS : 0))

/* Leaves the first request in `who` and `ticket`. */
inline announce_first()
{
	atomic { waiting?<ticket, who>; queue_ticket = ticket };
	flags = FLAGS_AT_REST | QUEUED
}

inline join()
{
	if
	:: atomic {
		waiters & BIT(sender) ->
#ifndef WITHOUT_KEEPING_THE_PLACE
		ticket = ticket_of[sender];
#else
		ticket = next_ticket;
		next_ticket++;
#endif
		waiting!!ticket, sender
	};
#ifndef WITHOUT_QUEUING_BEFORE_CLEARING
		announce_first();
#endif
		d_step { stop_waiting(sender) }
	:: atomic { !(waiters & BIT(sender)) -> waiting!!next_ticket, sender; next_ticket++ }
	fi
}

inline look_at_direct_holders()
{
	if
	:: busy
	:: d_step { !busy -> busy = writer != NO_LOCAL_RANK };
		busy = busy || (exclusive[who] && readers)
	fi
}

inline conflicts()
{
	announce_first();
	d_step {
		busy = holders && (held_exclusively || exclusive[who]);
#ifndef WITHOUT_OWNER_LOOKING_AT_TICKETS
		busy = busy || HAS_OLDER_WAITER(ticket)
#endif
	};
	look_at_direct_holders();
	if
	:: d_step { !busy -> flags = BLOCKS_ALL | QUEUED };
#ifndef WITHOUT_SECOND_LOOK_AT_HOLDERS
		look_at_direct_holders();
#endif
		if
		:: busy -> announce_first()
		:: else
		fi
	:: else
	fi
}

/* A request counts as waiting once the owner has announced it. */
inline serve_queue()
{
	do
	:: atomic { empty(waiting) -> flags = FLAGS_AT_REST; queue_ticket = 0; break }
	:: atomic {
		nempty(waiting) && owner_dead ->
		waiting?ticket, who;
		leave_line(who);
		answer[who] = OWNER_DEAD
	}
	:: nempty(waiting) && !owner_dead ->
		conflicts();
		if
		:: atomic {
			busy -> busy = false;
			in_line = in_line | (waiting??[_, eval(sender)] -> BIT(sender) : 0);
			break
		}
		:: atomic {
			!busy -> waiting?ticket, who;
			holders++;
			held_exclusively = exclusive[who];
			enter(who);
			answer[who] = GRANTED
		}
		fi
	od
}

inline local_rank_died()
{
#ifndef WITHOUT_CLEARING_A_DEAD_WAITER
	d_step { stop_waiting(sender) };
#endif
	readers = readers & ~BIT(sender);
	if
	:: writer == sender ->
		if
#ifndef WITHOUT_LOOK_AT_HOLDER
		:: holder != sender
#endif
		:: else ->
			assert(writing);
#ifndef WITHOUT_BLOCK_BEFORE_CLEARING_THE_DEAD
			flags = BLOCKS_ALL;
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
	byte sender, who, ticket;
	bool busy;

end:	do
	:: if
	   :: control?LOCK, sender -> join()
	   :: atomic { control?UNLOCK, _ -> holders-- }
	   :: control?CHANGED, _
	   :: control?DEATH, sender -> local_rank_died()
	   fi;
	   serve_queue();
	   atomic { sender = 0; who = 0; ticket = 0 }
	od
}
