/* SPDX-License-Identifier: MIT */
/*
 * Introductions, by which a listener learns who has connected, and may use that connection too.
 *
 * Two endpoints often connect to each other at once. With one socket, a reply can share a write
 * with a request, and the kernel's acknowledgements travel with both. So an endpoint that has sent
 * nothing on its own stream yet takes the peer's instead, and the one with the higher id waits a
 * moment for that if anybody is connecting to it. On shm the handshake says who is calling, and
 * lets only one of two attempts through, so the other end just waits for the introduction.
 */
#include "core/internal.h"

#define STAND_BACK_FOR PTRMA_MS

struct ptrma_conn *ptrma_conn_find(struct ptrma_ep *ep, const struct ptrma_id *id)
{
	struct ptrma_conn *conn;

	HASH_FIND(hh, ep->by_id, id, sizeof(*id), conn);
	return conn;
}

bool ptrma_conn_list(struct ptrma_conn *conn, const struct ptrma_id *id)
{
	conn->id = *id;
	HASH_ADD(hh, conn->ep->by_id, id, sizeof(conn->id), conn);
	conn->listed = PTRMA_HASH_ADDED(conn);
	return conn->listed;
}

void ptrma_conn_unlist(struct ptrma_conn *conn)
{
	if (conn->listed)
		HASH_DELETE(hh, conn->ep->by_id, conn);
	conn->listed = false;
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

/* Our connection to the endpoint that has made this one, if we know that already. */
static struct ptrma_conn *counterpart(const struct ptrma_conn *accepted)
{
	return accepted->session.identified ? ptrma_conn_find(accepted->ep, &accepted->session.peer)
					    : NULL;
}

void ptrma_introduction_await(struct ptrma_conn *conn)
{
	struct ptrma_conn *own = counterpart(conn);

	conn->is_silent = true;
	ptrma_list_append(&conn->ep->silent_conns, &conn->silent);
	if (own && own->connector) {
		ptrma_connector_cancel(own->connector);
		own->connector = NULL;
	}
}

PTRMA_OUT_OF_LINE void ptrma_introduction_stop_awaiting(struct ptrma_conn *conn)
{
	struct ptrma_conn *own = counterpart(conn);

	conn->is_silent = false;
	ptrma_list_remove(&conn->silent);
	/* If it has not taken this one over, it connects after all. */
	if (own)
		ptrma_conn_wake(own);
}

bool ptrma_introduction_is_due(const struct ptrma_conn *own)
{
	struct ptrma_conn *conn;

	ptrma_list_for_each (&own->ep->silent_conns, conn, silent) {
		if (conn->session.identified &&
		    !memcmp(&conn->session.peer, &own->id, sizeof(own->id)))
			return true;
	}
	return false;
}

void ptrma_introduction_prepare(struct ptrma_conn *conn)
{
	const struct ptrma_ep *ep = conn->ep;

	conn->stands_back = !conn->stream->local && conn->name.form == PTRMA_NAME_OPAQUE &&
			    (ep->listener.pending_count || !ptrma_list_empty(&ep->silent_conns)) &&
			    memcmp(&ep->listener.id, &conn->id, sizeof(conn->id)) > 0;
	if (conn->stands_back)
		ptrma_timer_start(&ep->domain->env.loop, &conn->retry, STAND_BACK_FOR);
}

static bool can_take_over(const struct ptrma_conn *own, const struct ptrma_conn *accepted,
			  const struct ptrma_introduction *hello)
{
	return accepted->is_silent && !own->failure && (!own->stream || own->stands_back) &&
	       own->name.form == PTRMA_NAME_OPAQUE && own->peer == accepted->peer &&
	       ptrma_session_verify(&accepted->session, PTRMA_PROOF_CLAIM, own->name.secret,
				    &hello->proof);
}

/* The two exchange their streams, and the one that was accepted ends with what it has then. */
static void take_over(struct ptrma_conn *own, struct ptrma_conn *accepted)
{
	struct ptrma_stream *unused = own->stream;

	own->stream = accepted->stream;
	own->stream->owner = own;
	own->session = accepted->session;
	own->initiator = own->stands_back = false;
	own->must_introduce = true;
	ptrma_conn_wake(own);
	accepted->stream = unused;
	if (unused)
		unused->owner = accepted;
	ptrma_peer_put(&own->ep->domain->peers, accepted->peer);
	accepted->peer = NULL;
	ptrma_conn_fail(accepted, PTRMA_PEER_GONE);
}

/*
 * Both proofs are by the initiator's secret: the initiator owns it, and the listener has its name.
 */
PTRMA_OUT_OF_LINE void ptrma_introduction_send(struct ptrma_conn *conn)
{
	const struct ptrma_listener *listener = &conn->ep->listener;
	struct ptrma_introduction hello = { PTRMA_FRAME_INTRODUCTION, .id = listener->id,
					    .name = *ptrma_listener_public_name(listener) };
	size_t extra = others_size(&listener->others);
	char *frame = conn->stands_back
			      ? NULL
			      : ptrma_conn_reserve(conn, sizeof(hello) + extra, PTRMA_SLOT_CONTROL);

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

PTRMA_OUT_OF_LINE void ptrma_introduction_receive(struct ptrma_conn *conn, const char *frame,
						  size_t len)
{
	struct ptrma_peers *peers = &conn->ep->domain->peers;
	struct ptrma_other_addresses others = { 0 };
	struct ptrma_introduction hello;
	struct ptrma_conn *own;

	if (len < sizeof(hello) ||
	    !read_others(&others, frame + sizeof(hello), len - sizeof(hello)) ||
	    (!conn->initiator && conn->peer)) {
		ptrma_conn_fail(conn, PTRMA_PROTOCOL);
		return;
	}
	memcpy(&hello, frame, sizeof(hello));
	if (conn->initiator && ptrma_ep_is(conn->ep, PTRMA_EP_MSG)) {
		if (!ptrma_ep_conn(conn->ep, 0))
			conn->ep->up->connected(conn->ep, conn);
		return;
	}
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
	own = ptrma_conn_find(conn->ep, &hello.id);
	if (own && can_take_over(own, conn, &hello)) {
		take_over(own, conn);
		conn = own;
	}
	conn->peer->connections += !conn->introduced;
	conn->introduced = true;
	if (!own) {
		conn->claim = hello.proof;
		ptrma_conn_list(conn, &hello.id);
	}
	/* The caller hears of it after us, or its next request could pass our FI_CONNECTED. */
	if (ptrma_ep_is(conn->ep, PTRMA_EP_MSG)) {
		conn->name = hello.name;
		conn->must_introduce = true;
		ptrma_conn_wake(conn);
		conn->ep->up->connected(conn->ep, conn);
	}
}
