/* SPDX-License-Identifier: MIT */
/* What locks and epochs need of endpoints and connections, beside control messages (channel.h). */
#include "core/internal.h"

struct ptrma_local *ptrma_channel_local(struct ptrma_ep *ep)
{
	return &ep->domain->env.local;
}

struct ptrma_stats *ptrma_channel_stats(struct ptrma_ep *ep)
{
	return &ep->stats;
}

struct ptrma_local_stats *ptrma_channel_local_stats(struct ptrma_ep *ep)
{
	return ptrma_ep_local_stats(ep);
}

void ptrma_channel_delay(struct ptrma_ep *ep, struct ptrma_work *work)
{
	ptrma_progress_delay(ep->domain, work);
}

enum ptrma_status ptrma_channel_open(struct ptrma_ep *ep, fi_addr_t addr, struct ptrma_conn **conn)
{
	int ret;

	if (ep->closing)
		return PTRMA_CANCELED;
	ret = ptrma_ep_reach(ep, addr, conn);
	if (!ret)
		return PTRMA_OK;
	return ret == -FI_ENOMEM ? PTRMA_NO_MEMORY : PTRMA_UNREACHABLE;
}

struct ptrma_conn *ptrma_channel_find(const struct ptrma_ep *ep, fi_addr_t addr)
{
	return ptrma_ep_conn(ep, addr);
}

void ptrma_channel_watch(struct ptrma_conn *conn)
{
	if (conn->stream)
		return;
	conn->watched = true;
	ptrma_conn_wake(conn);
}

void ptrma_channel_abort(struct ptrma_conn *conn, enum ptrma_status status)
{
	ptrma_conn_fail(conn, status);
}

bool ptrma_channel_is_failing(const struct ptrma_conn *conn, bool ask_kernel)
{
	return conn->failure || (ask_kernel && conn->stream->ops->hung_up(conn->stream));
}

bool ptrma_channel_same_peer(const struct ptrma_conn *a, const struct ptrma_conn *b)
{
	return a->peer == b->peer;
}

struct ptrma_local_peer *ptrma_channel_local_peer(const struct ptrma_conn *conn)
{
	return conn && conn->stream ? conn->stream->local : NULL;
}

bool ptrma_channel_is_remote(const struct ptrma_conn *conn)
{
	return conn->stream && !conn->stream->local;
}

struct ptrma_list *ptrma_channel_lock_requests(struct ptrma_conn *conn)
{
	return &conn->lock_requests;
}

bool ptrma_channel_position(const struct ptrma_conn *conn, struct ptrma_position *after)
{
	const struct ptrma_queue *queue = conn ? ptrma_conn_find_queue(conn, after->queue) : NULL;

	after->requests = queue && queue->origin.credits_used ? queue->origin.sent : 0;
	return !queue || (!queue->origin.unsent && !queue->origin.rdmas);
}

/* So that a control message can follow them in the same write.  Without a local path or an adapter,
 * none can end in here. */
static void commit_frames(struct ptrma_queue *queue)
{
	const struct ptrma_conn *conn = queue->conn;

	if (conn->stream && !conn->stream->local && !conn->stream->link->ops->rdma &&
	    !conn->must_introduce && !conn->failure)
		ptrma_origin_send(queue, false);
}

void ptrma_channel_release(struct ptrma_conn *conn, struct ptrma_list *ops,
			   enum ptrma_status status)
{
	while (!ptrma_list_empty(ops)) {
		struct ptrma_op *op = ptrma_list_pop(ops, struct ptrma_op, node);
		struct ptrma_queue *queue =
			status ? NULL : ptrma_conn_queue(conn, op->result.tx->queue);

		if (queue) {
			ptrma_queue_post_later(queue, op);
			if (queue->origin.unsent == op)
				commit_frames(queue);
		} else {
			op->result.status = status ? status : PTRMA_NO_MEMORY;
			ptrma_op_complete(op);
		}
	}
}
