/* SPDX-License-Identifier: MIT */
#include "core/conn.h"

#include "util/log.h"

#include <stdlib.h>

static void on_retry(struct ptrma_timer *timer)
{
	ptrma_peer_wake(container_of(timer, struct ptrma_peer, retry));
}

PTRMA_OUT_OF_LINE void ptrma_peer_retry(struct ptrma_peer *peer)
{
	ptrma_peer_stall(peer);
	ptrma_timer_back_off(&peer->port->engine->env.loop, &peer->retry, &peer->backoff);
}

static struct ptrma_peer *create(struct ptrma_port *port)
{
	struct ptrma_peer *peer = calloc(1, sizeof(*peer));

	if (!peer)
		return NULL;
	peer->port = port;
	ptrma_list_init(&peer->work);
	ptrma_list_init(&peer->origin.ops);
	ptrma_list_init(&peer->borrowed);
	ptrma_target_init(&peer->target);
	ptrma_control_init(&peer->control);
	ptrma_timer_init(&peer->retry, on_retry);
	ptrma_list_append(&port->peers, &peer->node);
	return peer;
}

static struct ptrma_peer *find(struct ptrma_port *port, const struct ptrma_id *id)
{
	struct ptrma_peer *peer;

	HASH_FIND(hh, port->by_id, id, sizeof(*id), peer);
	return peer;
}

static bool list(struct ptrma_peer *peer, const struct ptrma_id *id)
{
	peer->id = *id;
	HASH_ADD(hh, peer->port->by_id, id, sizeof(peer->id), peer);
	peer->listed = PTRMA_HASH_ADDED(peer);
	return peer->listed;
}

static void unlist(struct ptrma_peer *peer)
{
	if (peer->listed)
		HASH_DELETE(hh, peer->port->by_id, peer);
	peer->listed = false;
}

/* The peer is as new before anybody is told, since they may answer with more work for it. */
static void disconnect(struct ptrma_peer *peer, enum ptrma_status status)
{
	struct ptrma_engine *engine = peer->port->engine;
	unsigned int seat = peer->conn ? peer->conn->seat : PTRMA_NO_SEAT;
	const struct ptrma_op *in_bulk = peer->origin.in_bulk;
	struct ptrma_list ops, calls;

	ptrma_list_init(&ops);
	ptrma_list_init(&calls);
	ptrma_origin_reset(peer, &ops);
	ptrma_target_reset(peer);
	ptrma_control_reset(peer, &calls);
	if (peer->dial)
		ptrma_dial_cancel(peer->dial);
	if (peer->conn)
		peer->conn->ops->disconnect(peer->conn);
	ptrma_timer_stop(&engine->env.loop, &peer->retry);
	peer->dial = NULL;
	peer->conn = NULL;
	peer->failure = PTRMA_OK;
	peer->unflushed = peer->must_introduce = peer->wanted = false;

	ptrma_inbox_lender_lost(peer, status);
	ptrma_loans_fail(peer, status);
	engine->control->peer_lost(engine->control, peer, status, seat);
	ptrma_control_fail(&calls, status);
	while (!ptrma_list_empty(&ops)) {
		struct ptrma_op *op = ptrma_list_pop(&ops, struct ptrma_op, node);

		/* A fault in one operation's buffer is not the others' fault. */
		op->status = status == PTRMA_UNMAPPED && op != in_bulk ? PTRMA_PEER_GONE : status;
		ptrma_op_complete(peer->port, op);
	}
}

void ptrma_peer_destroy(struct ptrma_peer *peer)
{
	disconnect(peer, PTRMA_CANCELED);
	ptrma_list_remove(&peer->work);
	unlist(peer);
	if (peer->introduced)
		peer->source->connections--;
	ptrma_source_put(&peer->port->engine->sources, peer->source);
	ptrma_list_remove(&peer->node);
	free(peer);
}

struct ptrma_peer *ptrma_peer_get(struct ptrma_port *port, const struct ptrma_name *name)
{
	struct ptrma_peer *peer;
	struct ptrma_id id;

	if (ptrma_station_is(&port->station, name))
		name = ptrma_station_public_name(&port->station);
	id = ptrma_name_id(name);
	peer = find(port, &id);
	if (peer && !peer->name.form) {
		/* It called us. Anyone with our name could have said that it is this peer. */
		if (name->form == PTRMA_NAME_OPAQUE &&
		    ptrma_session_verify(&peer->session, PTRMA_PROOF_CLAIM, name->secret,
					 &peer->claim)) {
			peer->must_introduce = true;
		} else {
			unlist(peer);
			peer = NULL;
		}
	}
	if (!peer) {
		peer = create(port);
		if (peer)
			peer->source = ptrma_source_get(&port->engine->sources, &id, name);
		if (peer && (!peer->source || !list(peer, &id))) {
			ptrma_peer_destroy(peer);
			peer = NULL;
		}
	}
	if (peer) {
		peer->name = *name;
		peer->addresses++;
	}
	return peer;
}

/* A connection outlives its last address, since the other side may be using it. */
void ptrma_peer_put(struct ptrma_peer *peer)
{
	if (!--peer->addresses && !peer->conn && !peer->dial)
		ptrma_peer_destroy(peer);
}

static void attach(struct ptrma_peer *peer, struct ptrma_conn *conn, bool dialed)
{
	peer->conn = conn;
	conn->owner = peer;
	peer->dialed = peer->must_introduce = dialed;
	conn->trusted = !dialed;
	ptrma_peer_wake(peer);
}

void ptrma_peer_accepted(struct ptrma_station *station, struct ptrma_conn *conn,
			 const struct ptrma_session *session)
{
	struct ptrma_peer *peer = create(container_of(station, struct ptrma_port, station));

	if (!peer) {
		PTRMA_WARN(EP_CTRL, "no memory to accept a peer");
		conn->ops->disconnect(conn);
		return;
	}
	peer->session = *session;
	peer->port->stats.connections++;
	attach(peer, conn, false);
}

static void on_dialed(void *owner, struct ptrma_conn *conn, const struct ptrma_session *session,
		      enum ptrma_status status)
{
	struct ptrma_peer *peer = owner;

	peer->dial = NULL;
	if (!conn) {
		ptrma_peer_fail(peer, status);
		return;
	}
	PTRMA_INFO(EP_CTRL, "connected to %s by %s", ptrma_name_format(&peer->name).text,
		   conn->ops->name);
	peer->session = *session;
	peer->port->stats.connections++;
	attach(peer, conn, true);
}

PTRMA_OUT_OF_LINE static void connect_peer(struct ptrma_peer *peer)
{
	struct ptrma_station *station = &peer->port->station;
	struct ptrma_link *self = station->env->links[PTRMA_LINK_SELF];
	struct ptrma_conn *conn;

	if (!ptrma_station_is(station, &peer->name))
		peer->dial = ptrma_dial_start(station, &peer->name, on_dialed, peer);
	else if (ptrma_source_introduce(&peer->port->engine->sources, peer->source,
					&station->others, true) &&
		 !self->ops->prepare(self, &station->conn_attr, &conn, NULL))
		attach(peer, conn, false);
	if (!peer->dial && !peer->conn)
		ptrma_peer_fail(peer, PTRMA_NO_MEMORY);
}

PTRMA_OUT_OF_LINE void ptrma_peer_fail(struct ptrma_peer *peer, enum ptrma_status status)
{
	if (!peer->failure)
		peer->failure = status;
	ptrma_peer_wake(peer);
}

/* A peer that has an address is kept, and the next operation connects anew. */
PTRMA_OUT_OF_LINE static void tear_down(struct ptrma_peer *peer)
{
	const char *cause = ptrma_status_text(peer->failure);
	const struct ptrma_name_text who = ptrma_peer_describe(peer);

	if (peer->failure == PTRMA_PEER_GONE && ptrma_list_empty(&peer->origin.ops) && !peer->loans)
		PTRMA_INFO(EP_CTRL, "%s: %s", who.text, cause);
	else
		PTRMA_WARN(EP_DATA, "operations with %s fail: %s", who.text, cause);
	disconnect(peer, peer->failure);
	if (!peer->addresses)
		ptrma_peer_destroy(peer);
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
PTRMA_OUT_OF_LINE static void introduce(struct ptrma_peer *peer)
{
	const struct ptrma_station *station = &peer->port->station;
	struct ptrma_introduction hello = { PTRMA_FRAME_INTRODUCTION, .id = station->id,
					    .name = *ptrma_station_public_name(station) };
	size_t extra = others_size(&station->others);
	char *frame = ptrma_peer_reserve(peer, sizeof(hello) + extra, PTRMA_SLOT_CONTROL);

	if (!frame)
		return;
	hello.proof = peer->dialed ? ptrma_session_prove(&peer->session, PTRMA_PROOF_CLAIM,
							 station->name.secret)
				   : ptrma_session_prove(&peer->session, PTRMA_PROOF_REVERSE,
							 peer->name.secret);
	hello.source = ptrma_name_id(&hello.name);
	if (!peer->dialed || !peer->session.name_asked || !station->tells_name)
		memset(hello.name.secret, 0, sizeof(hello.name.secret));
	memcpy(frame, &hello, sizeof(hello));
	memcpy(frame + sizeof(hello), (const char *)&station->others + OTHERS_START, extra);
	ptrma_peer_commit(peer, sizeof(hello) + extra);
	peer->must_introduce = false;
}

PTRMA_OUT_OF_LINE static void on_introduction(struct ptrma_peer *peer, const char *frame,
					      size_t len)
{
	struct ptrma_sources *sources = &peer->port->engine->sources;
	struct ptrma_other_addresses others = { 0 };
	struct ptrma_introduction hello;

	if (len < sizeof(hello) ||
	    !read_others(&others, frame + sizeof(hello), len - sizeof(hello)) ||
	    (!peer->dialed && peer->source)) {
		ptrma_peer_fail(peer, PTRMA_PROTOCOL);
		return;
	}
	memcpy(&hello, frame, sizeof(hello));
	if (peer->dialed) {
		peer->conn->trusted =
			ptrma_session_verify(&peer->session, PTRMA_PROOF_REVERSE,
					     peer->port->station.name.secret, &hello.proof);
		return;
	}
	if (!ptrma_name_valid(&hello.name)) {
		ptrma_peer_fail(peer, PTRMA_PROTOCOL);
		return;
	}
	peer->source = ptrma_source_get(sources, &hello.source, &hello.name);
	if (!peer->source ||
	    !ptrma_source_introduce(
		    sources, peer->source, &others,
		    !memcmp(others.host, peer->port->station.name.host, sizeof(others.host)))) {
		ptrma_peer_fail(peer, PTRMA_NO_MEMORY);
		return;
	}
	peer->introduced = true;
	peer->source->connections++;
	if (!find(peer->port, &hello.id)) {
		peer->claim = hello.proof;
		list(peer, &hello.id);
	}
}

static void note_awaited(struct ptrma_peer *peer)
{
	peer->conn->awaited = peer->origin.owed || !ptrma_list_empty(&peer->control.awaited);
}

PTRMA_OUT_OF_LINE void ptrma_peer_flush(struct ptrma_peer *peer)
{
	if (!peer->unflushed)
		return;
	ptrma_target_send_acks(peer);
	peer->unflushed = false;
	note_awaited(peer);
	peer->conn->ops->flush(peer->conn);
}

static void send_own(struct ptrma_peer *peer)
{
	ptrma_control_run(peer);
	if (!peer->must_introduce)
		ptrma_origin_send(peer, 0);
}

void ptrma_peer_run(struct ptrma_peer *peer)
{
	if (peer->failure) {
		tear_down(peer);
		return;
	}
	if (!peer->conn) {
		if (!peer->dial && (peer->origin.unsent || peer->wanted ||
				    !ptrma_list_empty(&peer->control.unsent)))
			connect_peer(peer);
		return;
	}
	if (peer->must_introduce)
		introduce(peer);
	/* The two roles take turns, or a run of reads would keep our own frames in. */
	peer->own_turn = !peer->own_turn;
	if (ptrma_target_end_read(peer) || peer->own_turn)
		send_own(peer);
	ptrma_target_resume(peer);
	send_own(peer);
	ptrma_peer_flush(peer);
}

static void on_frame(struct ptrma_conn *conn, const char *frame, size_t len)
{
	struct ptrma_peer *peer = conn->owner;
	uint8_t type = len ? (uint8_t)frame[0] : 0;

	if (peer->failure)
		return;
	conn->stats->frames_received++;
	if (type == PTRMA_FRAME_REPLY)
		ptrma_origin_reply(peer, frame, len);
	else if (type == PTRMA_FRAME_INTRODUCTION)
		on_introduction(peer, frame, len);
	else if (type == PTRMA_FRAME_CALL || type == PTRMA_FRAME_ANSWER)
		ptrma_control_receive(peer, frame, len);
	else if (type == PTRMA_FRAME_RETURN)
		ptrma_loan_returned(peer, frame, len);
	else if (type == PTRMA_FRAME_CLOSING)
		ptrma_target_origin_closing(peer, frame, len);
	else
		ptrma_target_request(peer, frame, len);
	note_awaited(peer);
}

static void on_bulk_received(struct ptrma_conn *conn)
{
	struct ptrma_peer *peer = conn->owner;

	if (peer->origin.receiving)
		ptrma_origin_bulk_received(peer);
	else
		ptrma_target_bulk_received(peer);
}

static void on_writable(struct ptrma_conn *conn)
{
	ptrma_peer_wake(conn->owner);
}

static void on_closed(struct ptrma_conn *conn, enum ptrma_status status)
{
	ptrma_peer_fail(conn->owner, status);
}

const struct ptrma_link_upcalls ptrma_peer_upcalls = {
	.frame = on_frame,
	.bulk_received = on_bulk_received,
	.writable = on_writable,
	.closed = on_closed,
	.moved = ptrma_rdma_moved,
	.unmoved = ptrma_rdma_unmoved,
	.region_of = ptrma_rdma_region_of,
};
