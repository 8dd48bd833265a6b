/* SPDX-License-Identifier: MIT */
/* What the core's files call in each other. Each calls only those that are listed before it. */
#ifndef PTRMA_CORE_INTERNAL_H
#define PTRMA_CORE_INTERNAL_H

#include "core/api.h"

/* control.c */
void ptrma_control_init(struct ptrma_conn *conn);
void ptrma_control_enqueue(struct ptrma_conn *conn, struct ptrma_control_msg *msg,
			   enum ptrma_frame_type type);
/* `fin` has the sender's connection, the id of its rendezvous, and a status. */
void ptrma_control_send_fin(struct ptrma_control_msg *fin, enum ptrma_path path);
/* Lets so many requests with CQ data pass a full CQ. Without memory they wait as usual. */
void ptrma_control_send_closing(struct ptrma_queue *queue, uint64_t requests);
void ptrma_control_receive(struct ptrma_conn *conn, const struct ptrma_control_header *header,
			   const char *body, size_t len);
void ptrma_control_run(struct ptrma_conn *conn);
/* Commits the replies that were waiting to share a write. */
void ptrma_control_send_delayed(struct ptrma_conn *conn);
/* Empties the channel, and moves our messages to `unanswered` for ptrma_control_fail(). */
void ptrma_control_reset(struct ptrma_conn *conn, struct ptrma_list *unanswered);
void ptrma_control_fail(struct ptrma_list *unanswered, enum ptrma_status status);

/* acks.c */
/* Fills the header of a reserved frame, which carries all the acks so far, and commits it. */
void ptrma_reply_commit(struct ptrma_queue *queue, char *frame, enum ptrma_outcome outcome,
			uint32_t len);
void ptrma_acks_send(struct ptrma_queue *queue);
/* The same, unless they had better wait for a later write. */
void ptrma_acks_send_or_delay(struct ptrma_queue *queue);
/* Leaves the acks in the stream's ack word. After false they must be sent as usual. */
bool ptrma_acks_leave(struct ptrma_queue *queue);
/* Hands what has been committed to the link, with any acks. */
void ptrma_conn_flush(struct ptrma_conn *conn);

static inline void ptrma_conn_update_awaited(struct ptrma_conn *conn)
{
	conn->stream->awaited = conn->credits_used + !ptrma_list_empty(&conn->control.awaited);
}

/* regions.c */
/* False while a peer is still inside, on some path. */
bool ptrma_domain_withdraw(struct ptrma_domain *domain, struct ptrma_region *region);
void ptrma_bulk_leave_region(struct ptrma_bulk_request *bulk);
/* Bulk data in or out of the region goes on as zeroes, or is discarded. */
void ptrma_conn_cut_bulk(struct ptrma_conn *conn, struct ptrma_region *region);

/* What has become of the first unsent operation of a queue. */
enum ptrma_step {
	PTRMA_STEP_DONE,   /* perhaps with an error */
	PTRMA_STEP_WAIT,   /* the connection will run again */
	PTRMA_STEP_FRAMES, /* the rest, if any, must go as requests */
};

/* pause.c */
void ptrma_pause_receive(struct ptrma_conn *conn, const struct ptrma_control_header *header);
/* For an eager message as it leaves. Its completion may then wait for the end of a pause. */
void ptrma_pause_withhold(struct ptrma_conn *conn, struct ptrma_op *op);
/* For a context that is closing: completes what the pauses withhold from it. */
void ptrma_pauses_release(struct ptrma_conn *conn, const struct ptrma_tx *tx);
void ptrma_pauses_end(struct ptrma_conn *conn);

/* send.c */
enum ptrma_step ptrma_send_message(struct ptrma_queue *queue, struct ptrma_op *op);
struct ptrma_region *ptrma_rndv_span(struct ptrma_conn *conn, uint64_t key);
void ptrma_rndv_refused(struct ptrma_conn *conn, const struct ptrma_op *op);
void ptrma_rndv_finished(struct ptrma_conn *conn, const struct ptrma_control_header *fin);
void ptrma_rndvs_fail(struct ptrma_conn *conn, enum ptrma_status status);

/* events.c. Only a local stream sends them. */
/* Whether the peer takes CQ data for this receive context in an event; and our side of that. */
bool ptrma_events_allowed(const struct ptrma_conn *conn, unsigned int context);
void ptrma_events_allow(struct ptrma_conn *conn, unsigned int context, bool allowed);
/* After false, the connection runs again when there is room. The room may be left unused. */
bool ptrma_event_reserve(struct ptrma_conn *conn, char **room);
void ptrma_event_send(struct ptrma_conn *conn, char *room, const struct ptrma_event_frame *event);
void ptrma_event_receive(struct ptrma_conn *conn, const char *frame, size_t len);

/* coop.c */
/*
 * Inside the handle. It may write most of the next range, and advance the operation. False while
 * the peer is copying for an invitation, in which case no write that may have made one can go on.
 */
bool ptrma_coop_write(struct ptrma_conn *conn, struct ptrma_op *op,
		      const struct ptrma_handle *handle, size_t *budget);
void ptrma_coop_receive(struct ptrma_conn *conn, const char *frame, size_t len);

/* staged.c */
/* Inside the handle, with no frame reserved. As ptrma_local_access(). */
int ptrma_staged_read(struct ptrma_conn *conn, const struct ptrma_handle *handle,
		      struct ptrma_iov range);
/* At the target, for a range that the peer may read. */
void ptrma_staged_serve(struct ptrma_local_peer *peer, uint64_t number, const char *source,
			size_t len);

/* by_local.c. `budget`: the bytes that may still be copied in this hold of the mutex. */
enum ptrma_step ptrma_run_locally(struct ptrma_conn *conn, struct ptrma_op *op, bool in_order,
				  bool may_sleep, size_t *budget);
enum ptrma_step ptrma_get_locally(struct ptrma_conn *conn, struct ptrma_op *op, size_t *budget);

/* by_rdma.c */
enum ptrma_step ptrma_run_by_rdma(struct ptrma_queue *queue, struct ptrma_op *op);
void ptrma_rdma_moved(struct ptrma_stream *stream, void *context, size_t len);
void ptrma_rdma_unmoved(struct ptrma_stream *stream);
struct ptrma_region *ptrma_rdma_region_of(struct ptrma_stream *stream, uint64_t key, bool rndv);

/* origin.c */
/* Only queues, so it is safe in any upcall. */
void ptrma_queue_post_later(struct ptrma_queue *queue, struct ptrma_op *op);
void ptrma_origin_send(struct ptrma_queue *queue, bool may_sleep);
/* For batch.c. The first appends the operation and leaves it unsent. */
void ptrma_queue_open_batch(struct ptrma_queue *queue, struct ptrma_op *op, unsigned int room);
void ptrma_queue_send_batch(struct ptrma_queue *queue);
void ptrma_origin_conclude(struct ptrma_queue *queue, struct ptrma_op *op);
/* For the oldest unanswered requests. They return false if the peer has broken the protocol. */
bool ptrma_origin_answer(struct ptrma_queue *queue, enum ptrma_status status);
bool ptrma_origin_take_acks(struct ptrma_queue *queue, uint32_t acks, uint32_t credit);
/* Empties the ack word, when no reply can be on its way. Returns whether it held any. */
bool ptrma_origin_take_left_acks(struct ptrma_conn *conn);
/* For whoever waits for delayed acks. True if it has taken them all; else they will be sent. */
bool ptrma_origin_claim_acks(struct ptrma_queue *queue);

/* replies.c */
void ptrma_origin_reply(struct ptrma_queue *queue, const char *frame, size_t len);
void ptrma_origin_bulk_received(struct ptrma_conn *conn);

/* target.c */
void ptrma_target_request(struct ptrma_queue *queue, const char *frame, size_t len);
void ptrma_target_bulk_received(struct ptrma_conn *conn);
/* For each request that was applied. `len`: of its operation so far. */
void ptrma_target_report(struct ptrma_conn *conn, const struct ptrma_request *request,
			 const struct ptrma_region *region, uint64_t len);
/* True if the data of a read has just finished leaving. */
bool ptrma_target_end_read(struct ptrma_conn *conn);
void ptrma_target_resume(struct ptrma_queue *queue);

/* introduce.c */
struct ptrma_conn *ptrma_conn_find(struct ptrma_ep *ep, const struct ptrma_id *id);
bool ptrma_conn_list(struct ptrma_conn *conn, const struct ptrma_id *id);
void ptrma_conn_unlist(struct ptrma_conn *conn);
/* For a connection that we have just accepted, until its first frame or its end. */
void ptrma_introduction_await(struct ptrma_conn *conn);
void ptrma_introduction_stop_awaiting(struct ptrma_conn *conn);
/* Whether its peer has connected to us, so that it waits to take that connection over. */
bool ptrma_introduction_is_due(const struct ptrma_conn *own);
/* For a connection that we have just made. */
void ptrma_introduction_prepare(struct ptrma_conn *conn);
void ptrma_introduction_send(struct ptrma_conn *conn);
/* The stream may belong to another connection afterwards. */
void ptrma_introduction_receive(struct ptrma_conn *conn, const char *frame, size_t len);

/* NULL after the last. */
static inline struct ptrma_op *ptrma_origin_after(const struct ptrma_origin *origin,
						  const struct ptrma_op *op)
{
	return op->node.next == &origin->ops ? NULL
					     : container_of(op->node.next, struct ptrma_op, node);
}

/* The operation that the next answer is about, or NULL. */
static inline struct ptrma_op *ptrma_origin_awaiting(const struct ptrma_origin *origin)
{
	struct ptrma_op *op = ptrma_list_first(&origin->ops, struct ptrma_op, node);

	return !ptrma_list_empty(&origin->ops) && op->answered < op->frames ? op : NULL;
}

/* Only the last operation can be an open batch, and only while it is unsent. */
static inline struct ptrma_op *ptrma_origin_batch(const struct ptrma_origin *origin)
{
	struct ptrma_op *last =
		origin->unsent ? container_of(origin->ops.prev, struct ptrma_op, node) : NULL;

	return last && last->batch_room ? last : NULL;
}

static inline bool ptrma_origin_batch_is_next(const struct ptrma_origin *origin)
{
	return origin->unsent && origin->unsent->batch_room;
}

static inline void ptrma_origin_close_batch(struct ptrma_origin *origin)
{
	struct ptrma_op *batch = ptrma_origin_batch(origin);

	if (batch)
		batch->batch_room = 0;
}

/* dispatch.c */
extern const struct ptrma_link_upcalls ptrma_conn_upcalls;
/* Does all that can be done on a connection that is up. */
void ptrma_conn_progress(struct ptrma_conn *conn);

/* lifecycle.c */
/* Counted references, for addresses. NULL without memory. */
struct ptrma_conn *ptrma_conn_get(struct ptrma_ep *ep, const struct ptrma_name *name);
void ptrma_conn_put(struct ptrma_conn *conn);
void ptrma_conn_destroy(struct ptrma_conn *conn);
void ptrma_conn_accepted(struct ptrma_listener *listener, struct ptrma_stream *stream,
			 const struct ptrma_session *session);

#endif
