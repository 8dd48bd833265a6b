/* SPDX-License-Identifier: MIT */
/* A connection's life: it is made for an address or accepted, connects, and is torn down. */
#include "core/internal.h"
#include "core/rx_queue.h"

#include "util/log.h"

#include <stdlib.h>

static void run(struct ptrma_work *work);

static void on_retry(struct ptrma_timer *timer)
{
	struct ptrma_conn *conn = container_of(timer, struct ptrma_conn, retry);

	conn->stands_back = false;
	ptrma_conn_wake(conn);
}

/* Every stream begins on the first queue. */
static void select_first_queue(struct ptrma_conn *conn)
{
	for (int role = 0; role < PTRMA_ROLES; role++)
		conn->sending[role] = conn->receiving[role] = conn->queues[0];
}

static struct ptrma_conn *create(struct ptrma_ep *ep)
{
	struct ptrma_conn *conn = calloc(1, sizeof(*conn));

	if (!conn)
		return NULL;
	if (!ptrma_conn_add_queue(conn, 0)) {
		free(conn->queues);
		free(conn);
		return NULL;
	}
	conn->ep = ep;
	select_first_queue(conn);
	ptrma_work_init(&conn->work, run);
	ptrma_list_init(&conn->active);
	ptrma_list_init(&conn->unmatched_rts);
	ptrma_control_init(conn);
	ptrma_list_init(&conn->lock_requests);
	ptrma_timer_init(&conn->retry, on_retry);
	ptrma_list_append(&ep->conns, &conn->node);
	return conn;
}

/* Moves every operation to `ops`. */
static void reset_queues(struct ptrma_conn *conn, struct ptrma_list *ops)
{
	ptrma_for_each_queue (conn, queue) {
		while (!ptrma_list_empty(&queue->origin.ops))
			ptrma_list_append(ops, ptrma_list_shift(&queue->origin.ops));
		while (!ptrma_list_empty(&queue->target.deferred))
			free(ptrma_list_pop(&queue->target.deferred, struct ptrma_deferred_request,
					    node));
		ptrma_queue_reset(queue);
	}
	select_first_queue(conn);
	ptrma_bulk_leave_region(&conn->in);
	ptrma_bulk_leave_region(&conn->out);
	conn->in.queue = conn->out.queue = conn->bulk_reply = NULL;
	conn->filling = NULL;
	conn->in_bulk = NULL;
	conn->credits_used = 0;
}

/* The connection is as new before anybody is told, since they may answer with more work for it. */
static void disconnect(struct ptrma_conn *conn, enum ptrma_status status)
{
	const struct ptrma_local_peer *local = conn->stream ? conn->stream->local : NULL;
	unsigned int local_rank = local ? local->offered.local_rank : PTRMA_NO_LOCAL_RANK;
	struct ptrma_domain *domain = conn->ep->domain;
	const struct ptrma_op *in_bulk = conn->in_bulk;
	/* Nothing of ours or of the peer's can depend on it. */
	const bool was_unused = conn->is_silent && !local;
	struct ptrma_list ops, unanswered;

	if (conn->is_silent)
		ptrma_introduction_stop_awaiting(conn);
	if (conn->connector)
		ptrma_connector_cancel(conn->connector);
	/* First, since this waits for the local operations, which look at the queues. */
	if (conn->stream) {
		conn->ep->domain->remote_streams -= !conn->stream->local;
		conn->ep->domain->input_streams -= !!conn->stream->link->ops->input_fd;
		conn->stream->ops->disconnect(conn->stream);
	}
	conn->connector = NULL;
	conn->stream = NULL;
	conn->failure = PTRMA_OK;
	conn->unflushed = conn->must_introduce = conn->watched = conn->stands_back = false;
	ptrma_timer_stop(&domain->env.loop, &conn->retry);
	ptrma_list_init(&ops);
	ptrma_list_init(&unanswered);
	reset_queues(conn, &ops);
	ptrma_control_reset(conn, &unanswered);

	ptrma_rx_queue_sender_lost(conn, status);
	ptrma_rndvs_fail(conn, status);
	ptrma_pauses_end(conn);
	if (!was_unused)
		domain->channel->conn_lost(domain->channel, conn->ep, conn, status, local_rank);
	ptrma_control_fail(&unanswered, status);
	while (!ptrma_list_empty(&ops)) {
		struct ptrma_op *op = ptrma_list_pop(&ops, struct ptrma_op, node);

		/* A fault in one operation's buffer is not the others' fault. */
		op->result.status =
			status == PTRMA_UNMAPPED && op != in_bulk ? PTRMA_PEER_GONE : status;
		ptrma_op_complete(op);
	}
}

void ptrma_conn_destroy(struct ptrma_conn *conn)
{
	disconnect(conn, PTRMA_CANCELED);
	assert(ptrma_list_empty(&conn->active) && ptrma_list_empty(&conn->lock_requests));
	ptrma_list_remove(&conn->work.node);
	ptrma_conn_unlist(conn);
	if (conn->introduced)
		conn->peer->connections--;
	ptrma_peer_put(&conn->ep->domain->peers, conn->peer);
	ptrma_list_remove(&conn->node);
	ptrma_for_each_queue (conn, queue)
		free(queue);
	free(conn->queues);
	free(conn);
}

struct ptrma_conn *ptrma_conn_get(struct ptrma_ep *ep, const struct ptrma_name *name)
{
	struct ptrma_conn *conn;
	struct ptrma_id id;

	if (ptrma_listener_is(&ep->listener, name))
		name = ptrma_listener_public_name(&ep->listener);
	id = ptrma_name_id(name);
	conn = ptrma_conn_find(ep, &id);
	if (conn && !conn->name.form) {
		/*
		 * It has connected to us. Anyone with our name could have claimed to be this peer.
		 */
		if (name->form == PTRMA_NAME_OPAQUE &&
		    ptrma_session_verify(&conn->session, PTRMA_PROOF_CLAIM, name->secret,
					 &conn->claim)) {
			conn->must_introduce = true;
		} else {
			ptrma_conn_unlist(conn);
			conn = NULL;
		}
	}
	if (!conn) {
		conn = create(ep);
		if (conn)
			conn->peer = ptrma_peer_get(&ep->domain->peers, &id, name);
		if (conn && (!conn->peer || !ptrma_conn_list(conn, &id))) {
			ptrma_conn_destroy(conn);
			conn = NULL;
		}
	}
	if (conn) {
		conn->name = *name;
		conn->addresses++;
	}
	return conn;
}

/* A connection outlives its last address, since the other side may be using it. */
void ptrma_conn_put(struct ptrma_conn *conn)
{
	assert(conn->addresses);
	if (!--conn->addresses && !conn->stream && !conn->connector &&
	    !ptrma_introduction_is_due(conn))
		ptrma_conn_destroy(conn);
}

static void attach(struct ptrma_conn *conn, struct ptrma_stream *stream, bool initiator)
{
	assert(!conn->stream);
	conn->stream = stream;
	conn->ep->domain->remote_streams += !stream->local;
	conn->ep->domain->input_streams += !!stream->link->ops->input_fd;
	stream->owner = conn;
	conn->initiator = conn->must_introduce = initiator;
	/* A connected endpoint has chosen its only peer, which has proved the secret or the key. */
	stream->trusted = !initiator || ptrma_ep_is(conn->ep, PTRMA_EP_MSG);
	ptrma_conn_wake(conn);
}

void ptrma_conn_accepted(struct ptrma_listener *listener, struct ptrma_stream *stream,
			 const struct ptrma_session *session)
{
	struct ptrma_conn *conn = create(container_of(listener, struct ptrma_ep, listener));

	if (!conn) {
		PTRMA_WARN(EP_CTRL, "no memory to accept a peer");
		stream->ops->disconnect(stream);
		return;
	}
	conn->session = *session;
	conn->ep->stats.connections++;
	ptrma_introduction_await(conn);
	attach(conn, stream, false);
}

static void on_connected(void *owner, struct ptrma_stream *stream,
			 const struct ptrma_session *session, enum ptrma_status status)
{
	struct ptrma_conn *conn = owner;

	conn->connector = NULL;
	/* It has just taken over the peer's. */
	if (conn->stream) {
		if (stream)
			stream->ops->disconnect(stream);
		return;
	}
	if (!stream) {
		ptrma_conn_fail(conn, status);
		return;
	}
	PTRMA_INFO(EP_CTRL, "connected to %s by %s", ptrma_name_format(&conn->name).text,
		   stream->link->ops->name);
	conn->session = *session;
	conn->ep->stats.connections++;
	attach(conn, stream, true);
	ptrma_introduction_prepare(conn);
}

PTRMA_OUT_OF_LINE static void start_connecting(struct ptrma_conn *conn)
{
	struct ptrma_listener *listener = &conn->ep->listener;
	struct ptrma_link *self = listener->env->links[PTRMA_LINK_SELF];
	struct ptrma_stream *stream;

	if (!ptrma_listener_is(listener, &conn->name))
		conn->connector = ptrma_connector_start(listener, &conn->name, on_connected, conn);
	else if (ptrma_peer_introduce(&conn->ep->domain->peers, conn->peer, &listener->others,
				      true) &&
		 !self->ops->prepare(self, &listener->stream_attr, &stream, NULL))
		attach(conn, stream, false);
	if (!conn->connector && !conn->stream)
		ptrma_conn_fail(conn, PTRMA_NO_MEMORY);
}

/* A connected endpoint never connects again. */
static void end_only_conn(struct ptrma_conn *conn)
{
	const enum ptrma_status status = conn->failure;
	struct ptrma_ep *ep = conn->ep;

	if (ptrma_ep_conn(ep, 0))
		ep->by_addr[0][0] = NULL;
	disconnect(conn, status);
	ptrma_conn_destroy(conn);
	ep->up->disconnected(ep, status);
}

/* A connection that has an address is kept, and the next operation connects anew. */
PTRMA_OUT_OF_LINE static void tear_down(struct ptrma_conn *conn)
{
	const char *cause = ptrma_status_text(conn->failure);
	const struct ptrma_name_text who = ptrma_conn_describe(conn);

	if ((conn->failure == PTRMA_PEER_GONE || conn->failure == PTRMA_CANCELED) &&
	    !ptrma_conn_has_ops(conn) && !conn->rndvs)
		PTRMA_INFO(EP_CTRL, "%s: %s", who.text, cause);
	else
		PTRMA_WARN(EP_DATA, "operations with %s fail: %s", who.text, cause);
	/* A read whose data has all left may have succeeded, and so it counts. */
	ptrma_target_end_read(conn);
	if (ptrma_ep_is(conn->ep, PTRMA_EP_MSG)) {
		end_only_conn(conn);
		return;
	}
	disconnect(conn, conn->failure);
	if (!conn->addresses)
		ptrma_conn_destroy(conn);
}

static void run(struct ptrma_work *work)
{
	struct ptrma_conn *conn = container_of(work, struct ptrma_conn, work);

	if (conn->connector && conn->stream) {
		ptrma_connector_cancel(conn->connector);
		conn->connector = NULL;
	}
	if (conn->failure)
		tear_down(conn);
	else if (conn->stream)
		ptrma_conn_progress(conn);
	else if (!conn->connector &&
		 (conn->watched || !ptrma_list_empty(&conn->active) ||
		  !ptrma_list_empty(&conn->control.unsent)) &&
		 !ptrma_introduction_is_due(conn))
		start_connecting(conn);
}
