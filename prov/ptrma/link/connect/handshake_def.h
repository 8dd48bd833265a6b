/* SPDX-License-Identifier: MIT */
/* A handshake's state. It is apart from handshake.h because the steps work on it. */
#ifndef PTRMA_LINK_CONNECT_HANDSHAKE_DEF_H
#define PTRMA_LINK_CONNECT_HANDSHAKE_DEF_H

#include "link/connect/greeting.h"
#include "link/connect/listener_def.h"

struct ptrma_handshake;

/* Called once, from the loop; the callee frees the handshake. */
typedef void ptrma_handshake_done(struct ptrma_handshake *handshake, enum ptrma_status status);

struct ptrma_handshake {
	struct ptrma_list node; /* the owner's */
	void *owner;
	const union ptrma_address *address; /* an initiator's, as in its attributes */
	struct ptrma_listener *listener;
	struct ptrma_address_text where;
	struct ptrma_session session;
	struct ptrma_name found; /* by a lookup */

	ptrma_handshake_done *done;
	struct ptrma_watch watch;
	struct ptrma_timer timer;
	uint64_t stopped_before; /* how long this process had been, as the timer started */
	bool initiator, same_host, finished;
	bool patient;	    /* as in its attributes */
	bool half_closed;   /* to see whether a silent listener is running */
	bool answered_late; /* after that, so it has failed although the listener is ours */
	enum ptrma_greeting_step awaited;
	uint8_t secret[PTRMA_SECRET_SIZE];
	struct ptrma_stream *stream;
	struct ptrma_greeting hello, in;
	struct ptrma_cm_data data; /* if `in` has any */
	size_t received;
	struct ptrma_offer ours, theirs;
	struct ptrma_list outgoing, blocked; /* in the listener's lists */
};

#endif
