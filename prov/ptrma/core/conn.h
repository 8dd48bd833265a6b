/* SPDX-License-Identifier: MIT */
/*
 * A peer: one connection, with this process as an origin and as a target on it. An endpoint sends
 * all its requests to another over one connection, the first there is, and answers a request on the
 * connection it came by. If both call at once there are two, and neither has to be dropped.
 */
#ifndef PTRMA_CORE_CONN_H
#define PTRMA_CORE_CONN_H

#include "core/control.h"
#include "core/ep.h"
#include "core/wire.h"
#include "link/connect/connector.h"

struct ptrma_origin {
	struct ptrma_list ops;		/* in the order posted, until complete */
	struct ptrma_op *unsent;	/* the first with anything left to do or send */
	const struct ptrma_op *in_bulk; /* the last to send bulk data; only for comparing */
	size_t unanswered;   /* requests of the user's operations, which later ones may not overtake
			      */
	size_t budget;	     /* bytes that may still be copied directly in this hold of the lock */
	size_t owed;	     /* the cost of the requests that are not yet answered */
	unsigned int moving; /* transfers by RDMA in flight */
	uint64_t sent;	     /* requests, on this connection */
	bool prompt;	     /* the last request will be answered at once */
	bool backpressure;
	bool receiving; /* the bulk data of a read */
};

/* A request whose data is moving as bulk. */
struct ptrma_bulk_request {
	bool active;
	struct ptrma_request request;
	struct ptrma_region *region; /* NULL once it is closed */
	enum ptrma_status status;
};

struct ptrma_target {
	struct ptrma_list deferred; /* requests that could not be served on arrival, in order */
	size_t deferred_cost;
	struct ptrma_deferred_request *filling; /* the last of them, while its bulk data arrives */
	struct ptrma_bulk_request in, out;
	uint64_t finished; /* requests, on this connection */
	/* The operation whose frames are arriving. */
	enum ptrma_status op_status;
	uint64_t op_len;
	/* Owed to the origin: acks, then perhaps one failure. */
	uint32_t acks, credit;
	enum ptrma_status failure;
	bool backpressure; /* as of its last message */
	bool ack_now;	   /* somebody waits for them */
	struct ptrma_delayed delayed_ack;
	uint64_t overfill; /* requests with CQ data that do not wait for room, as the origin is
			      closing */
};

struct ptrma_conn {
	struct ptrma_ep *ep;
	struct ptrma_stream *stream;
	struct ptrma_origin origin;
	struct ptrma_list work; /* in the engine's ready or stalled list */
	bool unflushed;
	bool must_introduce;
	bool send_first;	   /* to send first, before the answers */
	enum ptrma_status failure; /* the connection is to be torn down */
	struct ptrma_target target;
	struct ptrma_control control;
	struct ptrma_peer *peer;	 /* NULL until a caller has introduced itself */
	struct ptrma_rndv *rndvs;	 /* to it, by handle */
	struct ptrma_list unmatched_rts; /* its loans among the unexpected messages */
	bool wanted; /* to be connected even with nothing to send, so that its death is noticed */

	struct ptrma_list node;
	struct ptrma_timer retry;
	uint64_t backoff;
	struct ptrma_connector *connector;
	struct ptrma_session session;
	bool initiator;	 /* the connection is ours */
	bool introduced; /* counts among its source's connections */

	unsigned int addresses; /* that are bound to it */
	struct ptrma_name name; /* no form until an address is bound */
	struct ptrma_id id;
	struct ptrma_proof claim; /* of a caller, to be checked once we have its name */
	bool listed;		  /* in the port's by_id */
	UT_hash_handle hh;
};

extern const struct ptrma_link_upcalls ptrma_conn_upcalls;

/* Counted references, for addresses. NULL without memory. */
struct ptrma_conn *ptrma_conn_get(struct ptrma_ep *ep, const struct ptrma_name *name);
void ptrma_conn_put(struct ptrma_conn *conn);
void ptrma_conn_destroy(struct ptrma_conn *conn);
void ptrma_conn_accepted(struct ptrma_listener *listener, struct ptrma_stream *stream,
			 const struct ptrma_session *session);

/* Does all that can be done for the peer now. Only from the ready list; may free the peer. */
void ptrma_conn_run(struct ptrma_conn *conn);
void ptrma_conn_fail(struct ptrma_conn *conn, enum ptrma_status status);
void ptrma_conn_flush(struct ptrma_conn *conn);

static inline struct ptrma_name_text ptrma_conn_describe(const struct ptrma_conn *conn)
{
	return conn->name.form ? ptrma_name_format(&conn->name)
			       : (struct ptrma_name_text){ "a caller" };
}

static inline void ptrma_conn_wake(struct ptrma_conn *conn)
{
	ptrma_list_move(&conn->ep->domain->ready, &conn->work);
}

/* Runs it again at the next poll. The caller knows that there will be one. */
static inline void ptrma_conn_stall(struct ptrma_conn *conn)
{
	if (!ptrma_list_linked(&conn->work))
		ptrma_list_append(&conn->ep->domain->stalled, &conn->work);
}

/* The same, with a timer in case nobody polls. It backs off until `backoff` is cleared. */
void ptrma_conn_retry(struct ptrma_conn *conn);

static inline char *ptrma_conn_reserve(struct ptrma_conn *conn, size_t len,
				       enum ptrma_slot_class class)
{
	return conn->stream->ops->reserve(conn->stream, len, class);
}

static inline void ptrma_conn_commit(struct ptrma_conn *conn, size_t len)
{
	conn->stream->ops->commit(conn->stream, len);
	conn->ep->stats.frames_sent++;
	conn->unflushed = true;
}

/* origin.c */
void ptrma_origin_send(struct ptrma_conn *conn, uint64_t patience);
/* A frame for the request if the window and the link have room; then commit it, once filled. */
char *ptrma_origin_reserve(struct ptrma_conn *conn, const struct ptrma_request *request);
void ptrma_origin_commit(struct ptrma_conn *conn, struct ptrma_op *op,
			 const struct ptrma_request *request);
/* As ptrma_post_later(), but ahead of the user's operations, which may be waiting for the peer. */
void ptrma_post_remote_get(struct ptrma_conn *conn, struct ptrma_op *op);
void ptrma_origin_conclude(struct ptrma_conn *conn, struct ptrma_op *op);
/* Forgets the connection, and moves every operation to `ops`. */
void ptrma_origin_reset(struct ptrma_conn *conn, struct ptrma_list *ops);

/* replies.c */
void ptrma_origin_reply(struct ptrma_conn *conn, const char *frame, size_t len);
void ptrma_origin_bulk_received(struct ptrma_conn *conn);

/* What is left of the operation's present range. */
static inline struct ptrma_access ptrma_op_access(const struct ptrma_op *op)
{
	const struct ptrma_iov *iov = &op->iovs[op->next.iov];

	return (struct ptrma_access){ iov->key,
				      iov->addr + op->next.offset,
				      iov->reach - op->next.offset,
				      ptrma_kind_rights(op->kind, op->op),
				      op->len,
				      op->remote_get != NULL,
				      ptrma_kind_is_atomic(op->kind) };
}

/* direct.c */
enum ptrma_step ptrma_direct_run(struct ptrma_conn *conn, struct ptrma_op *op, uint64_t patience);
enum ptrma_step ptrma_direct_remote_get(struct ptrma_conn *conn, struct ptrma_op *op);

/* rdma.c. PTRMA_STEP_FRAMES also if nothing is left. */
enum ptrma_step ptrma_rdma_run(struct ptrma_conn *conn, struct ptrma_op *op);
void ptrma_rdma_moved(struct ptrma_stream *stream, size_t len);
void ptrma_rdma_unmoved(struct ptrma_stream *stream);
struct ptrma_region *ptrma_rdma_region_of(struct ptrma_stream *stream, uint64_t key, bool rndv);

/* send.c. PTRMA_STEP_FRAMES means sent. */
enum ptrma_step ptrma_send_message(struct ptrma_conn *conn, struct ptrma_op *op);
struct ptrma_region *ptrma_rndv_span(struct ptrma_conn *conn, uint64_t key);
void ptrma_rndv_refused(struct ptrma_conn *conn, const struct ptrma_op *op);
void ptrma_rndv_finished(struct ptrma_conn *conn, const char *frame, size_t len);
void ptrma_rndvs_fail(struct ptrma_conn *conn, enum ptrma_status status);

/* target.c */
void ptrma_target_init(struct ptrma_target *target);
void ptrma_target_send_acks(struct ptrma_conn *conn);
void ptrma_target_request(struct ptrma_conn *conn, const char *frame, size_t len);
void ptrma_target_origin_closing(struct ptrma_conn *conn, const char *frame, size_t len);
void ptrma_target_bulk_received(struct ptrma_conn *conn);
/* For each request that was applied. `len`: of its operation so far. */
void ptrma_target_report(struct ptrma_conn *conn, const struct ptrma_request *request,
			 const struct ptrma_region *region, uint64_t len);
/* True if the data of a read has just finished leaving. */
bool ptrma_target_end_read(struct ptrma_conn *conn);
void ptrma_target_resume(struct ptrma_conn *conn);
void ptrma_target_cut_bulk(struct ptrma_conn *conn, struct ptrma_region *region);
void ptrma_target_reset(struct ptrma_conn *conn);

#endif
