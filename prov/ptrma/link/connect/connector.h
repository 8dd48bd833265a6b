/* SPDX-License-Identifier: MIT */
/* Connects to a peer: tries each link in turn, and on a network each of the peer's addresses. */
#ifndef PTRMA_LINK_CONNECT_CONNECTOR_H
#define PTRMA_LINK_CONNECT_CONNECTOR_H

#include "link/connect/handshake.h"

struct ptrma_connector;

/* Called once, from the loop, with the connector freed. On failure both pointers are NULL. */
typedef void ptrma_connect_done(void *owner, struct ptrma_stream *stream,
				const struct ptrma_session *session, enum ptrma_status status);

/* NULL without memory. */
struct ptrma_connector *ptrma_connector_start(struct ptrma_listener *listener,
					      const struct ptrma_name *name,
					      ptrma_connect_done *done, void *owner);
void ptrma_connector_cancel(struct ptrma_connector *connector);

#endif
