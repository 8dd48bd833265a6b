/* SPDX-License-Identifier: MIT */
/* A connected endpoint: an ordinary one with a single connection, which is made on request. */
#include "core/internal.h"

#include "util/log.h"

int ptrma_ep_connect(struct ptrma_ep *ep, const struct ptrma_name *name)
{
	struct ptrma_conn *conn = ptrma_conn_get(ep, name);

	if (!conn)
		return PTRMA_FAIL(FI_ENOMEM, EP_CTRL, "no memory for a connection");
	conn->watched = true;
	ptrma_conn_wake(conn);
	return 0;
}

static void on_welcomed(struct ptrma_handshake *handshake, enum ptrma_status status)
{
	struct ptrma_ep *ep = container_of(handshake->listener, struct ptrma_ep, listener);
	struct ptrma_stream *stream = ptrma_handshake_take(handshake);

	if (stream)
		ptrma_conn_accepted(&ep->listener, stream, &handshake->session);
	ep->listener.pending_count--;
	ptrma_handshake_free(handshake);
	if (ptrma_list_empty(&ep->conns))
		ep->up->disconnected(ep, status ? status : PTRMA_NO_MEMORY);
}

int ptrma_ep_accept(struct ptrma_ep *ep, struct ptrma_handshake *request)
{
	int ret = ptrma_handshake_resume(request, &ep->listener, on_welcomed);

	if (ret)
		return ret;
	ptrma_list_append(&ep->listener.pending, &request->node);
	ep->listener.pending_count++;
	return 0;
}

enum ptrma_status ptrma_ep_shut_down(struct ptrma_ep *ep)
{
	const enum ptrma_status lost = ptrma_ep_finish(ep);

	ptrma_ep_take_last_events(ep);
	if (!ptrma_list_empty(&ep->listener.pending))
		on_welcomed(ptrma_list_first(&ep->listener.pending, struct ptrma_handshake, node),
			    PTRMA_CANCELED);
	else if (!ptrma_list_empty(&ep->conns))
		ptrma_conn_fail(ptrma_list_first(&ep->conns, struct ptrma_conn, node),
				PTRMA_CANCELED);
	return lost;
}
