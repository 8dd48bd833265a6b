/* SPDX-License-Identifier: MIT */
/*
 * A connection, on which this process is both an origin and a target. An endpoint sends all its
 * requests to another over one connection, the first there is, and replies on the connection that a
 * request came by. If both connect at once there may be two, and neither has to be dropped;
 * introduce.c makes that rare.
 *
 * A connection carries a queue for each transmit context. Each queue has its own order, credits and
 * failures, so a request that must wait holds up only its own.
 */
#ifndef PTRMA_CORE_CONN_H
#define PTRMA_CORE_CONN_H

#include "core/op.h"
#include "link/connect/connector.h"

/* Our operations on a queue. */
struct ptrma_origin {
	struct ptrma_list ops;	 /* in the order posted, until complete */
	atomic_bool busy;	 /* that list is not empty; the local path reads this */
	bool prompt;		 /* the last request will be answered at once */
	unsigned int rdmas;	 /* transfers in flight */
	struct ptrma_op *unsent; /* the first with anything left to do or send */
	size_t credits_used;	 /* by requests that are not yet answered */
	size_t rndvs;		 /* messages that wait to be read */
	uint64_t sent;		 /* requests */
	struct ptrma_list batch; /* among the domain's, if it may have an open batch */
};

/* The peer's requests on a queue. */
struct ptrma_target {
	struct ptrma_list deferred; /* those that could not be served on arrival, in order */
	size_t deferred_cost;
	uint64_t finished; /* requests */
	/* The operation whose frames are arriving. */
	enum ptrma_status op_status;
	uint64_t op_len;
	struct ptrma_probed op_probed;
	/*
	 * Owed to the origin: acks, then perhaps one failure. These fields lie apart, or the
	 * compiler would load two at once, which waits for all stores if one was just written.
	 */
	uint32_t acks;
	enum ptrma_status failure;
	uint32_t credit;
	bool left_acks; /* older ones are in the ack word, unless the origin has taken them */
	struct ptrma_work delayed_ack;
	bool ack_now;	       /* somebody waits for them */
	uint64_t last_delayed; /* `finished`, as of the start of that delay */
	uint64_t overfill; /* requests with CQ data that may pass a full CQ, as the origin closes */
};

struct ptrma_queue {
	struct ptrma_conn *conn;
	uint16_t id;
	struct ptrma_list node; /* among the connection's active ones */
	struct ptrma_origin origin;
	struct ptrma_target target;
};

struct ptrma_deferred_request {
	struct ptrma_list node;
	struct ptrma_request request;
	char payload[];
};

/* A request whose data is moving as bulk. */
struct ptrma_bulk_request {
	struct ptrma_queue *queue; /* NULL: there is none */
	struct ptrma_request request;
	struct ptrma_region *region; /* NULL once it is closed */
	enum ptrma_status status;
};

struct ptrma_conn {
	struct ptrma_ep *ep;
	struct ptrma_stream *stream; /* NULL while not connected */
	struct ptrma_work work;	     /* in the domain's ready or stalled list */
	enum ptrma_status failure;   /* the connection is to be torn down */
	bool unflushed;
	bool must_introduce;
	bool send_first; /* the next run sends our requests before its replies */

	struct ptrma_queue **queues; /* by id; NULL until used, but for the first */
	size_t queue_count;
	struct ptrma_list active; /* queues with something to send or to serve */
	/* Which queue the requests and the replies in each direction belong to at present. */
	struct ptrma_queue *sending[PTRMA_ROLES], *receiving[PTRMA_ROLES];

	/* As an origin. */
	size_t credits_used;		/* by all queues */
	uint8_t asks_too;		/* for so many posts, the peer counts as fetching from us */
	uint32_t datagram_bytes;	/* the memory of those that have not ended */
	struct ptrma_pause *pauses;	/* of our messages, by the peer */
	const struct ptrma_op *in_bulk; /* the last to send bulk data; only for comparing */
	struct ptrma_queue *bulk_reply; /* the one whose read's data is arriving */
	struct ptrma_rndv *rndvs;	/* by id */

	/* As a target. */
	struct ptrma_bulk_request in, out;
	struct ptrma_deferred_request *filling; /* while its bulk data arrives */
	struct ptrma_list unmatched_rts;

	struct {
		struct ptrma_list unsent;  /* messages and replies */
		struct ptrma_list awaited; /* our messages that have left */
		struct ptrma_list early;   /* the peer's, which have passed their requests */
		size_t unanswered;	   /* the peer's */
		struct ptrma_list delayed; /* replies that wait to share a write, */
		struct ptrma_work delay;   /* until this runs */
	} control;
	struct ptrma_list lock_requests; /* for sync/ */

	struct ptrma_peer *peer; /* NULL until an initiator has introduced itself */
	bool watched;		 /* to be connected even with nothing to send */
	struct ptrma_list node;
	struct ptrma_list silent; /* among the endpoint's, while `is_silent` */
	struct ptrma_timer retry;
	uint64_t backoff;
	struct ptrma_connector *connector;
	struct ptrma_session session;
	bool initiator;	  /* we made the connection */
	bool is_silent;	  /* the peer has made it, and has sent no frame yet */
	bool stands_back; /* until `retry`: the peer may be connecting too, so we send nothing */
	bool introduced;  /* counts among its peer's connections */

	unsigned int addresses; /* that are bound to it */
	struct ptrma_name name; /* no form until an address is bound */
	struct ptrma_id id;
	struct ptrma_proof claim; /* of an initiator, to be checked once we have its name */
	bool listed;		  /* in the endpoint's by_id */
	UT_hash_handle hh;
};

#define ptrma_for_each_queue(conn, queue)                                     \
	for (struct ptrma_queue **queue##_at = (conn)->queues, *queue;        \
	     queue##_at < (conn)->queues + (conn)->queue_count; queue##_at++) \
		if ((queue = *queue##_at))

static inline struct ptrma_queue *ptrma_conn_find_queue(const struct ptrma_conn *conn,
							unsigned int id)
{
	return id < conn->queue_count ? conn->queues[id] : NULL;
}

struct ptrma_queue *ptrma_conn_add_queue(struct ptrma_conn *conn, unsigned int id);

/* Makes it at its first use. NULL without memory. */
static inline struct ptrma_queue *ptrma_conn_queue(struct ptrma_conn *conn, unsigned int id)
{
	struct ptrma_queue *queue = ptrma_conn_find_queue(conn, id);

	return queue ? queue : ptrma_conn_add_queue(conn, id);
}

bool ptrma_conn_has_ops(const struct ptrma_conn *conn);

/* As new. What was on its lists has been taken off. */
void ptrma_queue_reset(struct ptrma_queue *queue);

static inline struct ptrma_name_text ptrma_conn_describe(const struct ptrma_conn *conn)
{
	return conn->name.form ? ptrma_name_format(&conn->name)
			       : (struct ptrma_name_text){ "an unnamed peer" };
}

/* It runs before the mutex is released. */
static inline void ptrma_conn_wake(struct ptrma_conn *conn)
{
	assert(ptrma_lock_held(&conn->ep->domain->lock));
	ptrma_list_move(&conn->ep->domain->ready, &conn->work.node);
}

/* It runs at the next poll. The caller knows that there will be one. */
static inline void ptrma_conn_stall(struct ptrma_conn *conn)
{
	if (!ptrma_list_linked(&conn->work.node))
		ptrma_list_append(&conn->ep->domain->stalled, &conn->work.node);
}

/* The same, with a timer in case nobody polls. It backs off until `backoff` is cleared. */
void ptrma_conn_retry(struct ptrma_conn *conn);
/* It is torn down when it runs next. */
void ptrma_conn_fail(struct ptrma_conn *conn, enum ptrma_status status);

/* The connection's runs visit the queue until it has nothing left to do. */
static inline void ptrma_queue_activate(struct ptrma_queue *queue)
{
	if (!ptrma_list_linked(&queue->node))
		ptrma_list_append(&queue->conn->active, &queue->node);
}

static inline void ptrma_queue_wake(struct ptrma_queue *queue)
{
	ptrma_queue_activate(queue);
	ptrma_conn_wake(queue->conn);
}

static inline void ptrma_queue_complete(struct ptrma_queue *queue, struct ptrma_op *op)
{
	ptrma_op_complete(op);
	/* Release, and after the completion: a local operation that sees this comes after both. */
	if (ptrma_list_empty(&queue->origin.ops))
		atomic_store_explicit(&queue->origin.busy, false, memory_order_release);
}

/* Room for a frame, or NULL. The connection runs again when there is room. */
static inline char *ptrma_conn_reserve(struct ptrma_conn *conn, size_t len,
				       enum ptrma_slot_class class)
{
	assert(len <= PTRMA_FRAME_MAX);
	return conn->stream->ops->reserve(conn->stream, len, class);
}

static inline void ptrma_conn_commit(struct ptrma_conn *conn, size_t len)
{
	conn->stream->ops->commit(conn->stream, len);
	conn->ep->stats.frames_sent++;
	conn->unflushed = true;
}

/* Only on shm. The frame leaves at once, and lets a peer sleep on that watches for no events. */
static inline void ptrma_conn_commit_event(struct ptrma_conn *conn, size_t len)
{
	conn->stream->ops->commit_event(conn->stream, len);
	conn->ep->stats.frames_sent++;
}

bool ptrma_queue_select(struct ptrma_queue *queue, enum ptrma_role role);

/* As ptrma_conn_reserve(), for a request or a reply of this queue. */
static inline char *ptrma_queue_reserve(struct ptrma_queue *queue, enum ptrma_role role, size_t len)
{
	if (queue->conn->sending[role] != queue && !ptrma_queue_select(queue, role))
		return NULL;
	return ptrma_conn_reserve(queue->conn, len,
				  role == PTRMA_REQUESTS ? PTRMA_SLOT_DATA : PTRMA_SLOT_CONTROL);
}

/* A frame for the request, if the credits and the link allow. Commit it once it is filled in. */
char *ptrma_queue_reserve_request(struct ptrma_queue *queue, const struct ptrma_request *request);
void ptrma_queue_commit_request(struct ptrma_queue *queue, struct ptrma_op *op,
				const struct ptrma_request *request);

#endif
