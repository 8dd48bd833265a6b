/* SPDX-License-Identifier: MIT */
/*
 * A window: the state machines of this directory, joined to the core's control channel and to the
 * local path. Calls need the domain's mutex, unless they say otherwise.
 */
#ifndef PTRMA_SYNC_WINDOW_H
#define PTRMA_SYNC_WINDOW_H

#include "core/channel.h"
#include "local/handle.h"
#include "local/light.h"
#include "sync/lock_queue.h"
#include "sync/machine.h"

enum ptrma_lock_flag {
	PTRMA_LOCK_EXCLUSIVE = 1 << 0,
	PTRMA_LOCK_TRY = 1 << 1,
	PTRMA_LOCK_RECOVER = 1 << 2,
	PTRMA_LOCK_AND_UNLOCK = 1 << 3,
	PTRMA_LOCK_UNUSED = 1 << 4,  /* of an unlock: the request is withdrawn */
	PTRMA_LOCK_AT_HOME = 1 << 5, /* it is for all members; see home.h */
};

/* The body of a control message. In a lock request, piggybacked operations follow it. */
struct ptrma_sync_header {
	uint8_t type, flags, round, status;
	uint32_t rank; /* the sender's */
	uint64_t key;
	union {
		uint64_t lock;	 /* for an unlock, the id of the lock request */
		uint64_t number; /* of a struct ptrma_sync_msg */
	};
};

static inline struct ptrma_sync_msg ptrma_sync_header_msg(const struct ptrma_sync_header *header)
{
	return (struct ptrma_sync_msg){ (enum ptrma_sync_type)header->type, header->round,
					(enum ptrma_status)header->status,
					.number = header->number };
}

#define PTRMA_NO_RANK UINT32_MAX

/* The reply to a query. */
struct ptrma_lock_report {
	uint32_t holders, waiters;
	uint32_t holder; /* a rank */
	uint8_t exclusive, owner_dead, unused[2];
};

_Static_assert(sizeof(struct ptrma_sync_header) == 24 && sizeof(struct ptrma_lock_report) == 16,
	       "wire format");

/* A domain's windows. */
struct ptrma_windows {
	struct ptrma_channel_upcalls up;
	struct ptrma_regions *regions; /* by which the open ones are found */
	struct ptrma_window *last;
	struct ptrma_list all; /* also those that are closed but still have something under way */
	void (*serve)(struct ptrma_window *window); /* grants what locks it can */
	size_t closed_recalls;			    /* closed ones whose recall is unanswered */
	bool refused_msg; /* for want of its window, which may yet be opened */
};

struct ptrma_rank_entry {
	fi_addr_t addr;
	uint32_t rank;
};

/* A handle to a member's sync area. */
struct ptrma_area_handle {
	struct ptrma_handle handle;
	struct ptrma_area_handle *next;
};

struct ptrma_window {
	uint64_t key;
	struct ptrma_region *region; /* NULL once it is closed */
	struct ptrma_windows *windows;
	struct ptrma_ep *ep;
	struct ptrma_local *local;
	struct ptrma_sync sync;
	fi_addr_t *addrs;		/* by rank; NULL if each is its rank */
	struct ptrma_rank_entry *ranks; /* sorted by address */
	struct ptrma_work delayed;
	struct ptrma_area_handle *area_handles;

	struct ptrma_area *area; /* NULL if the directory is full */
	bool uses_counters;	 /* see counters.c */
	struct ptrma_lock_queue queue;
	struct ptrma_lockword private_lockword; /* without an area */
	struct ptrma_timer retry;		/* for piggybacked atomics that met a held stripe */
	uint64_t backoff;

	/* See home.h. */
	struct ptrma_home *home; /* NULL until somebody asks us for all members */
	bool is_recalling;

	struct ptrma_list node;
};

static inline struct ptrma_window *ptrma_window_find(struct ptrma_windows *windows, uint64_t key)
{
	if (!windows->last || windows->last->key != key) {
		const struct ptrma_region *region = ptrma_regions_find(windows->regions, key);

		windows->last = region ? region->window : NULL;
	}
	return windows->last;
}

int ptrma_window_set_members(struct ptrma_window *window, const fi_addr_t *members, size_t count);
/* PTRMA_NO_RANK for an address that is no member. It needs no mutex. */
uint32_t ptrma_window_rank(const struct ptrma_window *window, fi_addr_t addr);

static inline fi_addr_t ptrma_window_addr(const struct ptrma_window *window, uint32_t rank)
{
	return window->addrs ? window->addrs[rank] : rank;
}

bool ptrma_windows_have_member(struct ptrma_windows *windows, const struct ptrma_ep *ep,
			       fi_addr_t addr);

void ptrma_window_free(struct ptrma_window *window);

/* operations.c. `borrows`: the operation uses the caller's buffers until it completes. */
struct ptrma_epoch_ref ptrma_window_op_posted(struct ptrma_epoch *epoch, uint16_t queue,
					      bool borrows, bool own_error);
void ptrma_window_op_done(const struct ptrma_epoch_ref *ref, enum ptrma_status status);
/* False unless an operation with this context was waiting for its epoch, and has ended. */
bool ptrma_windows_cancel_op(struct ptrma_windows *windows, const struct ptrma_tx *tx,
			     const void *context);

/* local_lock.c: the local path for locks and flushes, without the mutex. */

/*
 * A lock for which nobody waits is tried so often before a ticket is drawn. Most are held for less
 * time than a ticket costs.
 */
#define PTRMA_TRIES_WITHOUT_TICKET 4

/* A lock that has to wait. Zero at first. */
struct ptrma_lock_wait {
	unsigned int tries;
	uint32_t ticket;
	uint32_t oldest; /* changes when the line moves */
	bool in_line, first;
};

/*
 * After PTRMA_BUSY the caller may try again with a wait. After any later value, or when it tires,
 * the machine is to take the call, and its request keeps the place in line. With `light`, only
 * a light handle is used.
 */
enum ptrma_take ptrma_window_lock_locally(struct ptrma_window *window, struct ptrma_member *member,
					  bool exclusive, const struct ptrma_light *light,
					  struct ptrma_lock_wait *wait);

enum ptrma_local_unlock {
	PTRMA_UNLOCKED,
	PTRMA_UNLOCKED_TELL, /* ptrma_window_tell_changed() must follow */
	PTRMA_UNLOCK_AFTER_FLUSH,
	PTRMA_UNLOCK_BY_MACHINE,
};

enum ptrma_local_unlock ptrma_window_unlock_locally(struct ptrma_window *window,
						    struct ptrma_member *member,
						    const struct ptrma_light *light);

/* A local operation is complete when its call returns, and the permit says that no other is due. */
static inline bool ptrma_member_is_flushed(const struct ptrma_member *member)
{
	return atomic_load_explicit(&member->permits, memory_order_acquire) & PTRMA_MAY_FLUSH;
}

/* These two return false if the machine is to take the call. */
bool ptrma_window_flush_locally(struct ptrma_window *window, uint32_t rank);
bool ptrma_window_flush_all_locally(struct ptrma_window *window);
/* With the mutex, after the machine has taken such a call: the next may need none. */
void ptrma_window_resume_locally(struct ptrma_window *window, uint32_t rank);

/* counters.c */

/* The counter for a message, in the area of a window with so many members; NULL if it has none. */
_Atomic uint64_t *ptrma_counter_for(struct ptrma_area *area, uint32_t members, uint32_t sender,
				    const struct ptrma_sync_msg *msg);
/* Gives the machine what it waits for, if the counters have that. */
void ptrma_window_collect(struct ptrma_window *window);
/* Before the machine gets a message, which must not pass what its sender has stored. */
void ptrma_window_collect_before(struct ptrma_window *window, uint32_t rank,
				 const struct ptrma_sync_msg *msg);
/* Before a caller stops collecting: if the machine still waits, the members are to wake it. */
void ptrma_window_listen(struct ptrma_window *window);
/* From now on, members are to send messages. Collects all that they have stored. */
void ptrma_window_refuse_counters(struct ptrma_window *window);
/* For a connection that the window uses. */
void ptrma_window_meet(struct ptrma_window *window, const struct ptrma_conn *conn);

/* actions.c */
extern const struct ptrma_sync_actions ptrma_window_actions;

/* Sends a bare message, whose `tag` is the rank. `on_answer`, if any, is not called on failure. */
enum ptrma_status ptrma_window_send(struct ptrma_window *window, uint32_t rank,
				    enum ptrma_sync_type type, ptrma_reply_fn *on_answer);
void ptrma_window_tell_changed(struct ptrma_window *window, uint32_t rank);
/* For a lock that has waited in line, and that the machine has then refused. */
void ptrma_window_stop_waiting(struct ptrma_window *window, uint32_t rank);

/* `done` is called once, unless the query is forgotten first. */
struct ptrma_query {
	void (*done)(struct ptrma_query *query);
	enum ptrma_status status;
	struct ptrma_lock_report report;
	struct ptrma_control_msg *msg;
};

void ptrma_window_query(struct ptrma_window *window, uint32_t rank, struct ptrma_query *query);
void ptrma_window_forget_query(struct ptrma_query *query);

/* service.c */
void ptrma_service_run(struct ptrma_window *window);
void ptrma_service_open(struct ptrma_window *window);
void ptrma_service_close(struct ptrma_window *window);
void ptrma_service_received(struct ptrma_channel_upcalls *up, struct ptrma_control_msg *msg);
void ptrma_service_local_rank_left(struct ptrma_channel_upcalls *up, unsigned int local_rank);
void ptrma_service_conn_lost(struct ptrma_windows *windows, struct ptrma_conn *conn,
			     unsigned int local_rank);

/* open.c */
void ptrma_windows_init(struct ptrma_windows *windows, struct ptrma_regions *regions);

struct ptrma_window_attr {
	struct ptrma_region *region;
	const fi_addr_t *members;
	uint32_t count, rank; /* the caller's */
	bool relaxed;
};

int ptrma_window_open(struct ptrma_windows *windows, struct ptrma_ep *ep,
		      struct ptrma_work_queue *work_queue, const struct ptrma_window_attr *attr,
		      struct ptrma_window **window);
/* After ptrma_sync_may_close(). It frees itself when what it still has under way has ended. */
void ptrma_window_close(struct ptrma_window *window);

#endif
