/* SPDX-License-Identifier: MIT */
/* A connection that is up: hands each frame to the file that reads it, and runs the queues. */
#include "core/internal.h"

/* A few polls that take frames of this size add up to what would pass for a gap between polls. */
#define LONG_FRAME 512

static void send_own(struct ptrma_conn *conn)
{
	struct ptrma_queue *queue;

	ptrma_control_run(conn);
	ptrma_list_for_each (&conn->active, queue, node) {
		if (queue->origin.unsent && !conn->must_introduce)
			ptrma_origin_send(queue, false);
	}
}

/* Whoever came first goes last next time, or a busy queue could take all the link's room. */
static void rotate_active(struct ptrma_conn *conn)
{
	struct ptrma_queue *queue;

	/* A queue that is alone stays listed even while idle, as it will be wanted again. */
	if (conn->active.next == conn->active.prev)
		return;
	ptrma_list_for_each (&conn->active, queue, node) {
		if (!queue->origin.unsent && !queue->target.credit &&
		    ptrma_list_empty(&queue->target.deferred))
			ptrma_list_remove(&queue->node);
	}
	if (!ptrma_list_empty(&conn->active))
		ptrma_list_move(&conn->active, conn->active.next);
}

PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE void ptrma_conn_progress(struct ptrma_conn *conn)
{
	bool send_first = conn->send_first, used_link;
	struct ptrma_queue *queue;

	if (conn->must_introduce)
		ptrma_introduction_send(conn);
	/* The two roles alternate, or a run of the peer's reads would keep our own frames in. */
	conn->send_first = false;
	if (ptrma_target_end_read(conn) || send_first)
		send_own(conn);
	ptrma_list_for_each (&conn->active, queue, node) {
		conn->send_first |= !send_first && !ptrma_list_empty(&queue->target.deferred);
		ptrma_target_resume(queue);
	}
	send_own(conn);
	used_link = conn->unflushed;
	ptrma_conn_flush(conn);
	/* Only a run that has used the link counts, or idle runs could keep one queue first. */
	if (used_link)
		rotate_active(conn);
}

/* NULL, with the connection failed, if the id is wrong or there is no memory. */
static struct ptrma_queue *named_queue(struct ptrma_conn *conn, unsigned int id)
{
	struct ptrma_queue *queue = id < PTRMA_QUEUES ? ptrma_conn_queue(conn, id) : NULL;

	if (!queue)
		ptrma_conn_fail(conn, id < PTRMA_QUEUES ? PTRMA_NO_MEMORY : PTRMA_PROTOCOL);
	return queue;
}

PTRMA_OUT_OF_LINE static void on_select(struct ptrma_conn *conn, const char *frame, size_t len)
{
	struct ptrma_select select = { .role = PTRMA_ROLES };

	if (len == sizeof(select))
		memcpy(&select, frame, sizeof(select));
	if (select.role < PTRMA_ROLES)
		conn->receiving[select.role] = named_queue(conn, select.queue);
	else
		ptrma_conn_fail(conn, PTRMA_PROTOCOL);
}

PTRMA_OUT_OF_LINE static void on_control(struct ptrma_conn *conn, const char *frame, size_t len)
{
	struct ptrma_control_header header = { 0 };
	struct ptrma_queue *queue;

	if (len >= sizeof(header))
		memcpy(&header, frame, sizeof(header));
	if (header.type == PTRMA_FRAME_CONTROL || header.type == PTRMA_FRAME_CONTROL_REPLY) {
		ptrma_control_receive(conn, &header, frame + sizeof(header), len - sizeof(header));
	} else if (len != sizeof(header)) {
		ptrma_conn_fail(conn, PTRMA_PROTOCOL);
	} else if (header.type == PTRMA_FRAME_FIN) {
		ptrma_rndv_finished(conn, &header);
	} else if (header.type == PTRMA_FRAME_PAUSE || header.type == PTRMA_FRAME_RESUME) {
		ptrma_pause_receive(conn, &header);
	} else if ((queue = named_queue(conn, header.queue))) {
		queue->target.overfill = header.id;
		ptrma_conn_wake(conn);
	}
}

static void on_frame(struct ptrma_stream *stream, const char *frame, size_t len)
{
	struct ptrma_conn *conn = stream->owner;
	uint8_t type = len ? (uint8_t)frame[0] : 0;

	assert(ptrma_lock_held(&conn->ep->domain->lock));
	if (conn->failure)
		return;
	stream->stats->frames_received++;
	if (PTRMA_UNLIKELY(len >= LONG_FRAME))
		conn->ep->domain->progress.did_work = true;
	switch (type) {
	case PTRMA_FRAME_REPLY:
		ptrma_origin_reply(conn->receiving[PTRMA_REPLIES], frame, len);
		break;
	case PTRMA_FRAME_INTRODUCTION:
		ptrma_introduction_receive(conn, frame, len);
		break;
	case PTRMA_FRAME_CONTROL:
	case PTRMA_FRAME_CONTROL_REPLY:
	case PTRMA_FRAME_FIN:
	case PTRMA_FRAME_CLOSING:
	case PTRMA_FRAME_PAUSE:
	case PTRMA_FRAME_RESUME:
		on_control(conn, frame, len);
		break;
	case PTRMA_FRAME_EVENT:
		ptrma_event_receive(conn, frame, len);
		break;
	case PTRMA_FRAME_COOP:
		ptrma_coop_receive(conn, frame, len);
		break;
	case PTRMA_FRAME_SELECT:
		on_select(conn, frame, len);
		break;
	default:
		ptrma_target_request(conn->receiving[PTRMA_REQUESTS], frame, len);
	}
	/* A connection that has given its stream away stays silent. */
	conn = stream->owner;
	if (PTRMA_UNLIKELY(conn->is_silent))
		ptrma_introduction_stop_awaiting(conn);
	ptrma_conn_update_awaited(conn);
}

static void on_bulk_received(struct ptrma_stream *stream)
{
	struct ptrma_conn *conn = stream->owner;

	if (conn->bulk_reply)
		ptrma_origin_bulk_received(conn);
	else
		ptrma_target_bulk_received(conn);
}

static void on_writable(struct ptrma_stream *stream)
{
	struct ptrma_conn *conn = stream->owner;

	conn->ep->domain->progress.did_work = true;
	ptrma_conn_wake(conn);
}

static void on_closed(struct ptrma_stream *stream, enum ptrma_status status)
{
	struct ptrma_conn *conn = stream->owner;

	/* What the peer had served before it went has not failed. */
	if (stream->their_acks && status == PTRMA_PEER_GONE && !conn->failure)
		ptrma_origin_take_left_acks(conn);
	ptrma_conn_fail(conn, status);
}

static void on_vacated(struct ptrma_link_env *env, unsigned int local_rank)
{
	struct ptrma_channel_upcalls *channel =
		container_of(env, struct ptrma_domain, env)->channel;

	channel->local_rank_left(channel, local_rank);
}

const struct ptrma_link_upcalls ptrma_conn_upcalls = {
	.frame = on_frame,
	.bulk_received = on_bulk_received,
	.writable = on_writable,
	.closed = on_closed,
	.vacated = on_vacated,
	.moved = ptrma_rdma_moved,
	.unmoved = ptrma_rdma_unmoved,
	.region_of = ptrma_rdma_region_of,
};
