/* SPDX-License-Identifier: MIT */
/* First contact: tries each link in turn, and on a network each of the peer's addresses. */
#ifndef PTRMA_LINK_CONNECT_CONNECTOR_H
#define PTRMA_LINK_CONNECT_CONNECTOR_H

#include "link/connect/handshake.h"

struct ptrma_dial;

/* Called once, from the loop, after the dial is freed. `conn` and `session` are NULL on failure. */
typedef void ptrma_dial_done(void *owner, struct ptrma_conn *conn,
			     const struct ptrma_session *session, enum ptrma_status status);

/* NULL without memory. */
struct ptrma_dial *ptrma_dial_start(struct ptrma_station *station, const struct ptrma_name *name,
				    ptrma_dial_done *done, void *owner);
void ptrma_dial_cancel(struct ptrma_dial *dial);

#endif
