/* SPDX-License-Identifier: MIT */
/*
 * FI_PTRMA_HOME: no member is held exclusively once lock_all has returned, no caller passes a recall
 * that waits, and nobody waits for ever. Follows home.c, service.c and lock_all.c in sync/, and uses
 * their names.
 *
 * A step is the handling of one message, which a window does under its mutex. The home and a member
 * each send on a connection of their own, so the messages between them arrive in any order. A caller
 * that the home refuses takes the members in order, which is how lock_all.c waits. lockword.pml has
 * the lock word, and no connection is lost here.
 */

#define MEMBERS 3
#define CALLERS 2
#define LOCKERS 2
#define CLIENTS (CALLERS + LOCKERS)
#define is_locker(client) (client >= CALLERS)

mtype = { MISSING, ASKED, VOID, CACHED, OK, BUSY };

/* The members' locks. */
chan waiting[MEMBERS] = [CLIENTS] of { byte };
byte readers[MEMBERS];
bool is_written[MEMBERS], is_cached[MEMBERS], is_recalling[MEMBERS];

/* The home. The order in its two lists makes no difference, as each is served all at once. */
mtype shares[MEMBERS] = MISSING;
byte missing = MEMBERS, unanswered, holders;
bool pending[CALLERS];
byte recalls;		/* a bit for each member */

/* What is under way. */
bool cache_msg[MEMBERS], recall_msg[MEMBERS], recall_reply[MEMBERS];
mtype cache_reply[MEMBERS], reply[CLIENTS];

hidden byte i;

inline serve_member(m)
{
	do
	:: waiting[m]?[_] ->
		waiting[m]?<i>;
		if
		:: is_written[m] || is_locker(i) && (readers[m] || is_cached[m]) -> break
		:: else
		fi;
		waiting[m]?_;
		is_written[m] = is_locker(i);
		readers[m] = readers[m] + !is_locker(i);
		reply[i] = OK
	:: else -> break
	od;
#ifndef WITHOUT_RECALL
	if
	:: len(waiting[m]) && is_cached[m] && !is_recalling[m] ->
		is_recalling[m] = true;
		recall_msg[m] = true
	:: else
	fi;
#endif
	skip
}

inline forget(m)
{
	if
#ifndef WITHOUT_VOID_SHARE
	:: shares[m] == ASKED -> shares[m] = VOID
#endif
	:: shares[m] == CACHED -> shares[m] = MISSING; missing++
	:: else
	fi
}

#ifdef WITHOUT_WAIT_FOR_CALLERS
#define may_return_shares true
#else
#define may_return_shares (!holders)
#endif

/* The mutant leaves a share in use until its recall is granted. */
#ifdef WITHOUT_PRIORITY_OF_RECALL
#define has_priority false
#else
#define has_priority true
#endif

inline serve_home()
{
	for (i : 0 .. MEMBERS - 1) {
		if
		:: (recalls & 1 << i) && may_return_shares ->
			recalls = recalls & ~(1 << i);
			recall_reply[i] = true;
			if
			:: !has_priority -> forget(i)
			:: else
			fi
		:: else
		fi
	}
	for (i : 0 .. CALLERS - 1) {
		if
		:: pending[i] && !unanswered ->
			pending[i] = false;
			if
			:: missing || recalls && has_priority -> reply[i] = BUSY
			:: else -> assert(!recalls); holders++; reply[i] = OK
			fi
		:: else
		fi
	}
	skip
}

inline ask()
{
	if
	:: !unanswered && !recalls ->
		for (i : 0 .. MEMBERS - 1) {
			if
			:: shares[i] == MISSING ->
				shares[i] = ASKED;
				unanswered++;
				cache_msg[i] = true
			:: else
			fi
		}
	:: else
	fi
}

proctype messages(byte m)
{
end:	do
	:: d_step {
		cache_msg[m] -> cache_msg[m] = false;
		if
#ifdef WITHOUT_REFUSAL_DURING_RECALL
		:: is_cached[m] -> cache_reply[m] = OK
#endif
		:: !is_recalling[m] && (is_cached[m] || !is_written[m] && !len(waiting[m])) ->
			is_cached[m] = true;
			cache_reply[m] = OK
		:: else -> cache_reply[m] = BUSY
		fi
	}
	:: d_step {
		cache_reply[m] ->
		if
		:: cache_reply[m] == OK && shares[m] == ASKED -> shares[m] = CACHED; missing--
		:: else -> shares[m] = MISSING
		fi;
		cache_reply[m] = 0;
		unanswered--;
		serve_home()
	}
	:: d_step {
		recall_msg[m] -> recall_msg[m] = false;
		if
		:: has_priority -> forget(m)
		:: else
		fi;
		recalls = recalls | 1 << m;
		serve_home()
	}
	:: d_step {
		recall_reply[m] -> recall_reply[m] = false;
		is_recalling[m] = false;
		is_cached[m] = false;
		serve_member(m)
	}
	od
}

/* Locks the members from `first` to `last` in order, and unlocks them in the opposite one. */
inline lock_and_unlock(first, last)
{
	next = first;
	do
	:: d_step { next <= last -> waiting[next]!self; serve_member(next) };
		d_step { reply[self] -> reply[self] = 0; next++ }
	:: next > last -> break
	od;
	do
	:: d_step {
		next > first -> next--;
		is_written[next] = false;
		readers[next] = readers[next] - !is_locker(self);
		serve_member(next)
	}
	:: next == first -> break
	od
}

proctype caller(byte self)
{
	byte next;

	d_step { pending[self] = true; ask(); serve_home() };
	if
	:: d_step {
		reply[self] == OK -> reply[self] = 0;
		holders--;
		serve_home()
	}
	:: d_step { reply[self] == BUSY -> reply[self] = 0 };
		lock_and_unlock(0, MEMBERS - 1)
	fi
}

proctype locker(byte self, first, last)
{
	byte next;

	lock_and_unlock(first, last)
}

#define is_any_written (is_written[0] || is_written[1] || is_written[2])

init
{
	atomic {
		run messages(0);
		run messages(1);
		run messages(2);
		run caller(0);
		run caller(1);
		run locker(2, 1, 2);
		run locker(3, 0, 1)
	}
end:	atomic { holders && is_any_written -> assert(false) }
}
