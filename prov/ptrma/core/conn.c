/* SPDX-License-Identifier: MIT */
#include "core/conn.h"

#include "util/log.h"

#include <stdlib.h>

static void on_retry(struct ptrma_timer *timer)
{
	ptrma_conn_wake(container_of(timer, struct ptrma_conn, retry));
}

PTRMA_OUT_OF_LINE void ptrma_conn_retry(struct ptrma_conn *conn)
{
	ptrma_conn_stall(conn);
	ptrma_timer_back_off(&conn->ep->domain->env.loop, &conn->retry, &conn->backoff);
}

static struct ptrma_conn *create(struct ptrma_ep *ep)
{
	struct ptrma_conn *conn = calloc(1, sizeof(*conn));

	if (!conn)
		return NULL;
	conn->ep = ep;
	ptrma_list_init(&conn->work);
	ptrma_list_init(&conn->origin.ops);
	ptrma_list_init(&conn->unmatched_rts);
	ptrma_target_init(&conn->target);
	ptrma_control_init(&conn->control);
	ptrma_timer_init(&conn->retry, on_retry);
	ptrma_list_append(&ep->conns, &conn->node);
	return conn;
}

static struct ptrma_conn *find(struct ptrma_ep *ep, const struct ptrma_id *id)
{
	struct ptrma_conn *conn;

	HASH_FIND(hh, ep->by_id, id, sizeof(*id), conn);
	return conn;
}

static bool list(struct ptrma_conn *conn, const struct ptrma_id *id)
{
	conn->id = *id;
	HASH_ADD(hh, conn->ep->by_id, id, sizeof(conn->id), conn);
	conn->listed = PTRMA_HASH_ADDED(conn);
	return conn->listed;
}

static void unlist(struct ptrma_conn *conn)
{
	if (conn->listed)
		HASH_DELETE(hh, conn->ep->by_id, conn);
	conn->listed = false;
}

/* The peer is as new before anybody is told, since they may answer with more work for it. */
static void disconnect(struct ptrma_conn *conn, enum ptrma_status status)
{
	struct ptrma_domain *domain = conn->ep->domain;
	unsigned int local_rank = conn->stream ? conn->stream->local_rank : PTRMA_NO_LOCAL_RANK;
	const struct ptrma_op *in_bulk = conn->origin.in_bulk;
	struct ptrma_list ops, calls;

	ptrma_list_init(&ops);
	ptrma_list_init(&calls);
	ptrma_origin_reset(conn, &ops);
	ptrma_target_reset(conn);
	ptrma_control_reset(conn, &calls);
	if (conn->connector)
		ptrma_connector_cancel(conn->connector);
	if (conn->stream)
		conn->stream->ops->disconnect(conn->stream);
	ptrma_timer_stop(&domain->env.loop, &conn->retry);
	conn->connector = NULL;
	conn->stream = NULL;
	conn->failure = PTRMA_OK;
	conn->unflushed = conn->must_introduce = conn->wanted = false;

	ptrma_rx_queue_sender_lost(conn, status);
	ptrma_rndvs_fail(conn, status);
	domain->control->conn_lost(domain->control, conn, status, local_rank);
	ptrma_control_fail(&calls, status);
	while (!ptrma_list_empty(&ops)) {
		struct ptrma_op *op = ptrma_list_pop(&ops, struct ptrma_op, node);

		/* A fault in one operation's buffer is not the others' fault. */
		op->status = status == PTRMA_UNMAPPED && op != in_bulk ? PTRMA_PEER_GONE : status;
		ptrma_op_complete(conn->ep, op);
	}
}

void ptrma_conn_destroy(struct ptrma_conn *conn)
{
	disconnect(conn, PTRMA_CANCELED);
	ptrma_list_remove(&conn->work);
	unlist(conn);
	if (conn->introduced)
		conn->peer->connections--;
	ptrma_peer_put(&conn->ep->domain->peers, conn->peer);
	ptrma_list_remove(&conn->node);
	free(conn);
}

struct ptrma_conn *ptrma_conn_get(struct ptrma_ep *ep, const struct ptrma_name *name)
{
	struct ptrma_conn *conn;
	struct ptrma_id id;

	if (ptrma_listener_is(&ep->listener, name))
		name = ptrma_listener_public_name(&ep->listener);
	id = ptrma_name_id(name);
	conn = find(ep, &id);
	if (conn && !conn->name.form) {
		/* It called us. Anyone with our name could have said that it is this peer. */
		if (name->form == PTRMA_NAME_OPAQUE &&
		    ptrma_session_verify(&conn->session, PTRMA_PROOF_CLAIM, name->secret,
					 &conn->claim)) {
			conn->must_introduce = true;
		} else {
			unlist(conn);
			conn = NULL;
		}
	}
	if (!conn) {
		conn = create(ep);
		if (conn)
			conn->peer = ptrma_peer_get(&ep->domain->peers, &id, name);
		if (conn && (!conn->peer || !list(conn, &id))) {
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
	if (!--conn->addresses && !conn->stream && !conn->connector)
		ptrma_conn_destroy(conn);
}

static void attach(struct ptrma_conn *conn, struct ptrma_stream *stream, bool initiator)
{
	conn->stream = stream;
	stream->owner = conn;
	conn->initiator = conn->must_introduce = initiator;
	stream->trusted = !initiator;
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
	attach(conn, stream, false);
}

static void on_connected(void *owner, struct ptrma_stream *stream,
			 const struct ptrma_session *session, enum ptrma_status status)
{
	struct ptrma_conn *conn = owner;

	conn->connector = NULL;
	if (!stream) {
		ptrma_conn_fail(conn, status);
		return;
	}
	PTRMA_INFO(EP_CTRL, "connected to %s by %s", ptrma_name_format(&conn->name).text,
		   stream->ops->name);
	conn->session = *session;
	conn->ep->stats.connections++;
	attach(conn, stream, true);
}

PTRMA_OUT_OF_LINE static void connect_conn(struct ptrma_conn *conn)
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

PTRMA_OUT_OF_LINE void ptrma_conn_fail(struct ptrma_conn *conn, enum ptrma_status status)
{
	if (!conn->failure)
		conn->failure = status;
	ptrma_conn_wake(conn);
}

/* A peer that has an address is kept, and the next operation connects anew. */
PTRMA_OUT_OF_LINE static void tear_down(struct ptrma_conn *conn)
{
	const char *cause = ptrma_status_text(conn->failure);
	const struct ptrma_name_text who = ptrma_conn_describe(conn);

	if (conn->failure == PTRMA_PEER_GONE && ptrma_list_empty(&conn->origin.ops) && !conn->rndvs)
		PTRMA_INFO(EP_CTRL, "%s: %s", who.text, cause);
	else
		PTRMA_WARN(EP_DATA, "operations with %s fail: %s", who.text, cause);
	disconnect(conn, conn->failure);
	if (!conn->addresses)
		ptrma_conn_destroy(conn);
}

/* What follows an introduction. */
#define OTHERS_START offsetof(struct ptrma_other_addresses, host)

static size_t others_size(const struct ptrma_other_addresses *others)
{
	return others->count ? sizeof(others->host) + others->count * sizeof(*others->at) : 0;
}

static bool read_others(struct ptrma_other_addresses *others, const char *bytes, size_t len)
{
	others->count = len / sizeof(*others->at);
	if (others->count > count_of(others->at) || len != others_size(others))
		return false;
	memcpy((char *)others + OTHERS_START, bytes, len);
	return true;
}

/* Both proofs are by the caller's secret: the caller owns it, and the listener has its name. */
PTRMA_OUT_OF_LINE static void introduce(struct ptrma_conn *conn)
{
	const struct ptrma_listener *listener = &conn->ep->listener;
	struct ptrma_introduction hello = { PTRMA_FRAME_INTRODUCTION, .id = listener->id,
					    .name = *ptrma_listener_public_name(listener) };
	size_t extra = others_size(&listener->others);
	char *frame = ptrma_conn_reserve(conn, sizeof(hello) + extra, PTRMA_SLOT_CONTROL);

	if (!frame)
		return;
	hello.proof = conn->initiator ? ptrma_session_prove(&conn->session, PTRMA_PROOF_CLAIM,
							    listener->name.secret)
				      : ptrma_session_prove(&conn->session, PTRMA_PROOF_REVERSE,
							    conn->name.secret);
	hello.peer = ptrma_name_id(&hello.name);
	if (!conn->initiator || !conn->session.name_asked || !listener->tells_name)
		memset(hello.name.secret, 0, sizeof(hello.name.secret));
	memcpy(frame, &hello, sizeof(hello));
	memcpy(frame + sizeof(hello), (const char *)&listener->others + OTHERS_START, extra);
	ptrma_conn_commit(conn, sizeof(hello) + extra);
	conn->must_introduce = false;
}

PTRMA_OUT_OF_LINE static void on_introduction(struct ptrma_conn *conn, const char *frame,
					      size_t len)
{
	struct ptrma_peers *peers = &conn->ep->domain->peers;
	struct ptrma_other_addresses others = { 0 };
	struct ptrma_introduction hello;

	if (len < sizeof(hello) ||
	    !read_others(&others, frame + sizeof(hello), len - sizeof(hello)) ||
	    (!conn->initiator && conn->peer)) {
		ptrma_conn_fail(conn, PTRMA_PROTOCOL);
		return;
	}
	memcpy(&hello, frame, sizeof(hello));
	if (conn->initiator) {
		conn->stream->trusted =
			ptrma_session_verify(&conn->session, PTRMA_PROOF_REVERSE,
					     conn->ep->listener.name.secret, &hello.proof);
		return;
	}
	if (!ptrma_name_valid(&hello.name)) {
		ptrma_conn_fail(conn, PTRMA_PROTOCOL);
		return;
	}
	conn->peer = ptrma_peer_get(peers, &hello.peer, &hello.name);
	if (!conn->peer || !ptrma_peer_introduce(peers, conn->peer, &others,
						 !memcmp(others.host, conn->ep->listener.name.host,
							 sizeof(others.host)))) {
		ptrma_conn_fail(conn, PTRMA_NO_MEMORY);
		return;
	}
	conn->introduced = true;
	conn->peer->connections++;
	if (!find(conn->ep, &hello.id)) {
		conn->claim = hello.proof;
		list(conn, &hello.id);
	}
}

static void update_awaited(struct ptrma_conn *conn)
{
	conn->stream->awaited = conn->origin.owed || !ptrma_list_empty(&conn->control.awaited);
}

PTRMA_OUT_OF_LINE void ptrma_conn_flush(struct ptrma_conn *conn)
{
	if (!conn->unflushed)
		return;
	ptrma_target_send_acks(conn);
	conn->unflushed = false;
	update_awaited(conn);
	conn->stream->ops->flush(conn->stream);
}

static void send_own(struct ptrma_conn *conn)
{
	ptrma_control_run(conn);
	if (!conn->must_introduce)
		ptrma_origin_send(conn, 0);
}

void ptrma_conn_run(struct ptrma_conn *conn)
{
	if (conn->failure) {
		tear_down(conn);
		return;
	}
	if (!conn->stream) {
		if (!conn->connector && (conn->origin.unsent || conn->wanted ||
					 !ptrma_list_empty(&conn->control.unsent)))
			connect_conn(conn);
		return;
	}
	if (conn->must_introduce)
		introduce(conn);
	/* The two roles take turns, or a run of reads would keep our own frames in. */
	conn->send_first = !conn->send_first;
	if (ptrma_target_end_read(conn) || conn->send_first)
		send_own(conn);
	ptrma_target_resume(conn);
	send_own(conn);
	ptrma_conn_flush(conn);
}

static void on_frame(struct ptrma_stream *stream, const char *frame, size_t len)
{
	struct ptrma_conn *conn = stream->owner;
	uint8_t type = len ? (uint8_t)frame[0] : 0;

	if (conn->failure)
		return;
	stream->stats->frames_received++;
	if (type == PTRMA_FRAME_REPLY)
		ptrma_origin_reply(conn, frame, len);
	else if (type == PTRMA_FRAME_INTRODUCTION)
		on_introduction(conn, frame, len);
	else if (type == PTRMA_FRAME_CALL || type == PTRMA_FRAME_ANSWER)
		ptrma_control_receive(conn, frame, len);
	else if (type == PTRMA_FRAME_FIN)
		ptrma_rndv_finished(conn, frame, len);
	else if (type == PTRMA_FRAME_CLOSING)
		ptrma_target_origin_closing(conn, frame, len);
	else
		ptrma_target_request(conn, frame, len);
	update_awaited(conn);
}

static void on_bulk_received(struct ptrma_stream *stream)
{
	struct ptrma_conn *conn = stream->owner;

	if (conn->origin.receiving)
		ptrma_origin_bulk_received(conn);
	else
		ptrma_target_bulk_received(conn);
}

static void on_writable(struct ptrma_stream *stream)
{
	ptrma_conn_wake(stream->owner);
}

static void on_closed(struct ptrma_stream *stream, enum ptrma_status status)
{
	ptrma_conn_fail(stream->owner, status);
}

const struct ptrma_link_upcalls ptrma_conn_upcalls = {
	.frame = on_frame,
	.bulk_received = on_bulk_received,
	.writable = on_writable,
	.closed = on_closed,
	.moved = ptrma_rdma_moved,
	.unmoved = ptrma_rdma_unmoved,
	.region_of = ptrma_rdma_region_of,
};
