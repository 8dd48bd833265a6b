/* SPDX-License-Identifier: MIT */
/*
 * One member's epochs on one window, after MPI-3's one-sided chapter. Events go in and actions come
 * out; nothing here does I/O. An event only records what happened and then runs the work queue, so
 * an action may raise further events at once. Members are named by rank.
 */
#ifndef PTRMA_SYNC_MACHINE_H
#define PTRMA_SYNC_MACHINE_H

#include "util/list.h"
#include "util/status.h"
#include "util/util.h"

#include <rdma/fi_ext_ptrma.h>

struct ptrma_handle;
struct ptrma_sync;

/* These cross the wire: only append. */
enum ptrma_sync_type {
	PTRMA_SYNC_LOCK,
	PTRMA_SYNC_UNLOCK,
	PTRMA_SYNC_CHANGED, /* look at the lock word and the counters again */
	PTRMA_SYNC_QUERY,
	PTRMA_SYNC_POST,
	PTRMA_SYNC_COMPLETE,
	PTRMA_SYNC_FENCE,
	/* These ask what has become of a message that the sender waits for, and may have missed. */
	PTRMA_SYNC_QUERY_POST,
	PTRMA_SYNC_QUERY_FENCE,
	/* See home.h. */
	PTRMA_SYNC_CACHE,
	PTRMA_SYNC_RECALL,
	PTRMA_SYNC_UNCACHE,
	PTRMA_SYNC_TYPES,
};

/* What members tell each other in active-target epochs. */
struct ptrma_sync_msg {
	enum ptrma_sync_type type;
	unsigned int round;	  /* of a fence */
	enum ptrma_status status; /* the failure that a fence or a complete passes on */
	uint64_t number; /* from 1: of the fence, or of the epoch between this origin and target */
	/* These two are only for its sending. */
	bool delay_reply;		 /* no call waits for its answer */
	const struct ptrma_epoch *after; /* it follows this one's operations; may be NULL */
};

/* Shared by the windows of an endpoint, since a thread's locks are ordered across all of them. */
struct ptrma_work_queue {
	struct ptrma_list lock_order;	 /* locks not yet granted, oldest first */
	atomic_size_t ordered;		 /* how many; the local path reads this */
	struct ptrma_list epochs, syncs; /* to be advanced */
	void (*advance)(struct ptrma_sync *sync);
	bool running;
};

/* A request's place among those of its thread. */
struct ptrma_lock_order {
	struct ptrma_list node;
	uintptr_t thread;
	struct ptrma_sync *sync;
	struct ptrma_epoch *epoch; /* NULL: the window's lock_all */
};

enum ptrma_epoch_kind {
	PTRMA_EPOCH_LOCK,
	PTRMA_EPOCH_SHARE, /* lock_all's lock on one member; operations go in a free epoch */
	PTRMA_EPOCH_FREE,  /* needs nothing from the target: NOCHECK, or under lock_all */
	PTRMA_EPOCH_START,
	/* An operation opens it: after a fence, or outside other epochs of a relaxed window. */
	PTRMA_EPOCH_IMPLICIT,
};

enum ptrma_epoch_state {
	PTRMA_EPOCH_WAITING, /* for an earlier lock, its delay, a post, lock_all or a fence */
	PTRMA_EPOCH_ASKED,
	PTRMA_EPOCH_GRANTED,
	PTRMA_EPOCH_ENDED,
};

/* Outstanding operations. */
struct ptrma_op_count {
	size_t all;
	size_t borrowing; /* these still use the caller's buffers */
};

/* Access to one target. It outlives its unlock until all that it has under way has ended. */
struct ptrma_epoch {
	struct ptrma_sync *sync;
	struct ptrma_member *member;
	struct ptrma_list node, due;
	struct ptrma_list busy;	       /* in the list of that name, unless it is at rest */
	struct ptrma_lock_order order; /* a start has the node in its member's `starting` */
	enum ptrma_epoch_kind kind;
	enum ptrma_epoch_state state;
	uint64_t flags;
	uint64_t number;    /* of a start */
	bool urgent;	    /* somebody waits, so the request is not to be delayed */
	bool tried, direct; /* the lock word; for a start, `tried` is having asked to watch */
	bool unlock_asked;  /* with the request */
	bool answered, abandoned, reported;
	bool reports_late; /* the call that closed it has returned, so a later call reports its
			      error */
	enum ptrma_status failure; /* of the epoch itself */
	enum ptrma_status error;   /* the first of its operations' that nobody has been told */
	struct ptrma_op_count ops;
	size_t unanswered; /* its messages */
	size_t watchers;
	uint64_t closed_at; /* on the window's clock; 0 while open */
	/* The asynchronous lock whose error entry ends this when read; only for comparing. */
	const struct ptrma_sync_wait *ended_by;
	struct ptrma_sync_wait *closer;
	struct ptrma_epoch *then; /* the share to release after this */
	size_t preceding;	  /* of a share: the epochs that name it so */

	/* The actions' own. */
	struct ptrma_list held, piggybacked;
	uint64_t token;
	uint64_t after;	      /* the position that its lock request followed, */
	uint16_t after_queue; /* and in which queue */
	uint16_t queue;	      /* of its outstanding operations, */
	bool several_queues;  /* unless they are in several */
};

/* The messages of one kind that we send to one member, for the answer to its query. */
struct ptrma_sent_msgs {
	uint64_t number; /* of the latest */
	size_t unanswered;
	enum ptrma_status status; /* of the latest answer */
};

/* What the local path may do on a member without asking the machine. */
enum ptrma_permit {
	PTRMA_MAY_ACCESS = 1 << 0, /* its epoch is granted, and has nothing under way */
	PTRMA_MAY_FLUSH = 1 << 1,
};

/* Made when first needed, so a member that is never touched costs nothing. */
struct ptrma_member {
	uint32_t rank;
	/* The local path uses these three without the mutex; see delegate.c. */
	_Atomic uint8_t permits;
	/* FI_PTRMA_SHARED or FI_PTRMA_EXCLUSIVE if it has taken the lock, which has no epoch yet.
	 */
	_Atomic uint8_t held;
	const struct ptrma_handle *_Atomic delegated; /* to its sync area */
	struct ptrma_list delegation;
	struct ptrma_epoch *reserve; /* so that taking the lock back cannot fail */
	struct ptrma_handle *area;   /* the actions' own */
	size_t epoch_count;	     /* closed ones too */

	struct ptrma_epoch *epoch;    /* that a call has opened on it */
	struct ptrma_epoch *implicit; /* takes operations while there is no other */
	struct ptrma_op_count ops;    /* of all its epochs, closed ones too */
	struct ptrma_list starting;   /* epochs that wait for its posts, oldest first */

	/* As our target. */
	uint64_t starts;     /* the number of our latest */
	uint64_t posts;	     /* the latest that has come, or whose start has failed without it */
	uint64_t lost_posts; /* those up to this one came before a connection was lost */
	bool unsure;	     /* one of its posts may not have reached us */

	/* As our origin. */
	struct ptrma_sent_msgs exposures; /* also those under NOCHECK, which send nothing */
	uint64_t completes;		  /* the latest that has come */
	bool exposed;			  /* our post waits for its complete */

	uint64_t stamp;
	struct ptrma_list node, expected;
};

#define PTRMA_MEMBERS_PER_PAGE 64

struct ptrma_member_page {
	struct ptrma_member *_Atomic at[PTRMA_MEMBERS_PER_PAGE];
};

enum ptrma_goal {
	PTRMA_GOAL_NONE,
	PTRMA_GOAL_GRANT,
	PTRMA_GOAL_LOCK_ALL,
	PTRMA_GOAL_FLUSH,
	PTRMA_GOAL_CLOSE,
	PTRMA_GOAL_FENCE,
	PTRMA_GOAL_EXPOSURE,
};

/* The caller sets `done`, which is called once, perhaps before the call that took it returns. */
struct ptrma_sync_wait {
	void (*done)(struct ptrma_sync_wait *wait);
	enum ptrma_status status;

	struct ptrma_list node;
	enum ptrma_goal goal;
	struct ptrma_member *member; /* of a flush; NULL: all */
	struct ptrma_epoch *epoch;
	bool local;
	uint64_t ticket; /* a flush is for the operations before it */
	size_t remaining;
};

enum ptrma_grab {
	PTRMA_GRAB_TAKEN,
	PTRMA_GRAB_CONTENDED, /* ask at once */
	PTRMA_GRAB_IMPOSSIBLE,
};

/* ask(), release() and tell() are each followed by exactly one ptrma_sync_answered(). */
struct ptrma_sync_actions {
	enum ptrma_grab (*grab)(struct ptrma_epoch *epoch);
	enum ptrma_status (*drop)(struct ptrma_epoch *epoch);
	/* Waits for the threads that are using a delegated lock word. Returns an epoch's token. */
	uint64_t (*revoke)(struct ptrma_sync *sync, struct ptrma_member *member);
	/* To be followed by ptrma_sync_hurry() before long. */
	void (*delay)(struct ptrma_sync *sync);
	/* Takes along what held operations it can. Returns whether it took the unlock too. */
	bool (*ask)(struct ptrma_epoch *epoch, bool and_unlock);
	/* Whether a message sent now would arrive after the epoch's outstanding operations. */
	bool (*can_follow)(struct ptrma_epoch *epoch);
	/* Withdraws the request if it is still queued. */
	void (*release)(struct ptrma_epoch *epoch);
	/* `epoch` is that of a complete, and otherwise NULL. */
	void (*tell)(struct ptrma_sync *sync, uint32_t rank, const struct ptrma_sync_msg *msg,
		     struct ptrma_epoch *epoch);
	/* Stores the message in the member's counter, which needs no answer. False if it cannot. */
	bool (*store)(struct ptrma_sync *sync, uint32_t rank, const struct ptrma_sync_msg *msg);
	/* The number of the member's latest such message in our counters; 0 if there is none. */
	uint64_t (*load)(struct ptrma_sync *sync, uint32_t rank, const struct ptrma_sync_msg *like);
	/* From now on the member's death must lead to ptrma_sync_lost(). */
	void (*watch)(struct ptrma_sync *sync, uint32_t rank);
	/* Sends the held operations on their way, or fails them. */
	void (*unblock)(struct ptrma_epoch *epoch, enum ptrma_status status);
	/* After ptrma_sync_close(), when nothing refers to the machine any more. */
	void (*closed)(struct ptrma_sync *sync);
};

enum ptrma_mode {
	PTRMA_MODE_NONE,
	PTRMA_MODE_LOCKS,
	PTRMA_MODE_LOCK_ALL,
	PTRMA_MODE_START, /* on a relaxed window, locks on other targets may be open too */
	PTRMA_MODE_FENCE, /* never on a relaxed window, which needs no fence to take operations */
};

/* The member that FI_PTRMA_HOME asks. */
#define PTRMA_HOME_RANK 0

struct ptrma_lock_all {
	bool pending;
	uint64_t flags;
	struct ptrma_lock_order order;
	struct ptrma_epoch **shares; /* by rank; NULL under NOCHECK, or with the next */
	struct ptrma_epoch *home;    /* the share that stands for all, under FI_PTRMA_HOME */
	uint32_t held;		     /* so many from rank 0 on */
	size_t undecided;
	enum ptrma_status failure;
	bool refused; /* it was asynchronous and has failed, but its epoch is still open */
	struct ptrma_sync_wait *wait;
	const struct ptrma_sync_wait *ended_by; /* as for an epoch */
};

/* What one round's source has said. It can be a fence ahead, or any number if they fail. */
struct ptrma_fence_round {
	uint64_t heard; /* the number of its latest fence */
	uint64_t sound; /* and of the latest in which it knew of no failure */
	enum ptrma_status failure;
	bool unsure; /* one of its messages may not have reached us */
	struct ptrma_sent_msgs onward;
};

struct ptrma_fence {
	uint64_t number; /* from 1, and the same on every member */
	bool running, awaited;
	bool unclaimed;	   /* it timed out; the next call is for the same one */
	bool sent, lost;   /* in this round */
	bool keeps_epochs; /* the implicit ones stay open */
	bool is_local;	   /* FI_PTRMA_LOCAL */
	bool follows;	   /* its first message has followed all outstanding operations */
	unsigned int round;
	size_t unanswered;
	enum ptrma_status failure;
	enum ptrma_status lost_ops;   /* the next fence fails for all, as its promise is broken */
	struct ptrma_sync_wait drain; /* for the implicit epochs */
	size_t ops; /* of a relaxed window: those from before drain's ticket, in any epoch */
	struct ptrma_fence_round *rounds; /* behind the pages of members, in one allocation */
};

struct ptrma_exposure {
	bool open, awaited;
	size_t missing;
	enum ptrma_status failure;
};

struct ptrma_sync {
	const struct ptrma_sync_actions *actions;
	struct ptrma_work_queue *work_queue;
	uint32_t rank, count;
	bool relaxed; /* FI_PTRMA_RELAXED; set before the first call */
	bool unsure;  /* for members yet to be made */
	enum ptrma_mode mode;
	struct ptrma_member_page *_Atomic *pages; /* by rank; read without the mutex too */
	struct ptrma_list members, delegated;
	/* Members whose post or complete is due, and some for which none is due any more. */
	struct ptrma_list expected;
	atomic_bool may_flush_all; /* on the local path; as a member's PTRMA_MAY_FLUSH */
	struct ptrma_list open, implicit, others, spare; /* epochs */
	struct ptrma_list busy; /* the epochs that a flush_all has to look at */
	struct ptrma_op_count ops;
	size_t spare_count, ungranted;
	struct ptrma_list waits;
	struct ptrma_list due;
	uint64_t clock;
	size_t unanswered;
	bool closed;
	enum ptrma_status late_error; /* of an epoch that reports late */
	struct ptrma_lock_all all;
	struct ptrma_fence fence;
	struct ptrma_exposure exposure;
};

/* It needs no mutex. Acquire: a member is filled in before it is stored. */
static inline struct ptrma_member *ptrma_member_find(const struct ptrma_sync *sync, uint32_t rank)
{
	struct ptrma_member_page *page = atomic_load_explicit(
		&sync->pages[rank / PTRMA_MEMBERS_PER_PAGE], memory_order_acquire);

	assert(rank < sync->count);
	return page ? atomic_load_explicit(&page->at[rank % PTRMA_MEMBERS_PER_PAGE],
					   memory_order_acquire)
		    : NULL;
}

/* NULL, and a log line, without memory. */
struct ptrma_member *ptrma_member_get(struct ptrma_sync *sync, uint32_t rank);

void ptrma_work_queue_init(struct ptrma_work_queue *work_queue);
/* False without memory. */
bool ptrma_sync_init(struct ptrma_sync *sync, const struct ptrma_sync_actions *actions,
		     struct ptrma_work_queue *work_queue, uint32_t rank, uint32_t count);
/* -FI_EBUSY in an open epoch or with a wait pending. */
int ptrma_sync_may_close(struct ptrma_sync *sync);
void ptrma_sync_close(struct ptrma_sync *sync);
/*
 * Closes the epochs of locks, or of a lock_all, whose failure has been reported. One of the user's
 * calls must follow, to run the work queue.
 */
void ptrma_sync_drop_failed(struct ptrma_sync *sync);

/*
 * The user's calls. An error is misuse or lack of memory: it is logged, nothing has changed, and
 * the wait is not taken. Without FI_PTRMA_ASYNC or FI_PTRMA_WAIT a lock on another member need
 * not wait for its grant.
 */
int ptrma_sync_lock(struct ptrma_sync *sync, uint32_t rank, uint64_t flags, uintptr_t thread,
		    struct ptrma_sync_wait *wait);
int ptrma_sync_unlock(struct ptrma_sync *sync, uint32_t rank, struct ptrma_sync_wait *wait);
int ptrma_sync_flush(struct ptrma_sync *sync, uint32_t rank, bool local,
		     struct ptrma_sync_wait *wait);
/* For a target of the start that is open. */
int ptrma_sync_await_post(struct ptrma_sync *sync, uint32_t rank, struct ptrma_sync_wait *wait);
int ptrma_sync_lock_all(struct ptrma_sync *sync, uint64_t flags, uintptr_t thread,
			struct ptrma_sync_wait *wait);
int ptrma_sync_unlock_all(struct ptrma_sync *sync, struct ptrma_sync_wait *wait);
int ptrma_sync_flush_all(struct ptrma_sync *sync, bool local, struct ptrma_sync_wait *wait);
int ptrma_sync_fence(struct ptrma_sync *sync, uint64_t flags, struct ptrma_sync_wait *wait);
int ptrma_sync_post(struct ptrma_sync *sync, const uint32_t *group, size_t count, uint64_t flags,
		    struct ptrma_sync_wait *wait);
int ptrma_sync_start(struct ptrma_sync *sync, const uint32_t *group, size_t count, uint64_t flags,
		     struct ptrma_sync_wait *wait);
int ptrma_sync_complete(struct ptrma_sync *sync, uint64_t flags, struct ptrma_sync_wait *wait);
/* With `test`, -FI_EAGAIN if it would have to wait. */
int ptrma_sync_wait_for_origins(struct ptrma_sync *sync, bool test, struct ptrma_sync_wait *wait);
/*
 * The caller cannot know when an asynchronous lock or lock_all fails, so its epoch stays open and
 * fails the operations. Now the caller knows: the epoch ends, unless it has had operations.
 */
void ptrma_sync_failure_read(struct ptrma_sync *sync, const struct ptrma_sync_wait *wait);
/* Lets the local path access the member, and flush it, if its epoch is at rest. */
void ptrma_sync_permit(struct ptrma_sync *sync, struct ptrma_member *member);
void ptrma_sync_permit_flush_all(struct ptrma_sync *sync);
/* Lets the local path take and release the member's lock, if no rule needs the machine for that. */
void ptrma_sync_delegate(struct ptrma_sync *sync, struct ptrma_member *member,
			 const struct ptrma_handle *area);

/* at_once.c: post, start, complete and wait on a relaxed window, where they need no wait. */
enum ptrma_attempt {
	PTRMA_ATTEMPT_DONE,
	PTRMA_ATTEMPT_EARLY,   /* a counter has yet to change: try again, or make the call above */
	PTRMA_ATTEMPT_REFUSED, /* make the call above, which does whatever is left */
};

enum ptrma_attempt ptrma_sync_post_at_once(struct ptrma_sync *sync, const uint32_t *group,
					   size_t count);
enum ptrma_attempt ptrma_sync_start_at_once(struct ptrma_sync *sync, const uint32_t *group,
					    size_t count);
enum ptrma_attempt ptrma_sync_complete_at_once(struct ptrma_sync *sync);
enum ptrma_attempt ptrma_sync_wait_at_once(struct ptrma_sync *sync);
/* The same for a fence, which looks so often in each round. ptrma_sync_fence() resumes it. */
enum ptrma_attempt ptrma_sync_fence_at_once(struct ptrma_sync *sync, unsigned int looks);

/* The member whose message this round of a fence waits for. */
uint32_t ptrma_fence_source(const struct ptrma_sync *sync, unsigned int round);

/* Ends a wait early, with this status. */
void ptrma_sync_give_up(struct ptrma_sync *sync, struct ptrma_sync_wait *wait,
			enum ptrma_status status);

/* Whether the fault lies with an operation, and not with its lock or its connection. */
static inline bool ptrma_status_is_refusal(enum ptrma_status status)
{
	return status == PTRMA_BAD_KEY || status == PTRMA_BAD_RANGE || status == PTRMA_NO_RIGHT ||
	       status == PTRMA_UNMAPPED || status == PTRMA_NO_CQ;
}

/* The epoch that an operation on `rank` would belong to; NULL if none. -FI_ENOMEM. */
int ptrma_sync_epoch_for(struct ptrma_sync *sync, uint32_t rank, struct ptrma_epoch **epoch);
/* Returns its ticket. Without a grant, the caller holds the operation for unblock() or fails it. */
uint64_t ptrma_sync_op_posted(struct ptrma_epoch *epoch, bool borrows);
void ptrma_sync_op_done(struct ptrma_epoch *epoch, uint64_t ticket, bool borrows,
			enum ptrma_status status);

void ptrma_sync_answered(struct ptrma_sync *sync, struct ptrma_epoch *epoch, uint32_t rank,
			 const struct ptrma_sync_msg *msg, enum ptrma_status status);
/* Returns the answer for the sender. */
enum ptrma_status ptrma_sync_received(struct ptrma_sync *sync, uint32_t rank,
				      const struct ptrma_sync_msg *msg);
/* For a message that is not the machine's, but whose answer needs the window to be there. */
void ptrma_sync_retain(struct ptrma_sync *sync);
void ptrma_sync_release(struct ptrma_sync *sync);
void ptrma_sync_hurry(struct ptrma_sync *sync);
/* For a new window: messages may have come before it was open. */
void ptrma_sync_opened_late(struct ptrma_sync *sync);

enum ptrma_loss {
	PTRMA_LOSS_NONE,
	PTRMA_LOSS_INBOUND,  /* a second connection, which carried only the member's requests */
	PTRMA_LOSS_OUTBOUND, /* the one that carried ours */
};

typedef enum ptrma_loss ptrma_loss_fn(struct ptrma_sync *sync, uint32_t rank, void *arg);

/* A connection has ended; `loss_of` tells what it was to each member. */
void ptrma_sync_lost(struct ptrma_sync *sync, ptrma_loss_fn *loss_of, void *arg,
		     enum ptrma_status status);

#endif
