/* SPDX-License-Identifier: MIT */
/*
 * The four messages that turn a socket into a connection; see docs/protocol.md. The initiator
 * proves that it knows the secret first. Anyone can connect, and could use a proof from the
 * listener to test guesses at the job key.
 */
#ifndef PTRMA_LINK_CONNECT_HANDSHAKE_H
#define PTRMA_LINK_CONNECT_HANDSHAKE_H

#include "link/connect/handshake_def.h"

/* Sets up the listener's part of all its handshakes. */
void ptrma_handshakes_init(struct ptrma_listener *listener);

/* Both own `fd`, even when they return NULL. The second takes one that is still connecting. */
struct ptrma_handshake *ptrma_handshake_accept(struct ptrma_listener *listener, int fd,
					       bool same_host, ptrma_handshake_done *done);

struct ptrma_handshake_attr {
	enum ptrma_link_id link;
	enum ptrma_credential credential;
	const uint8_t *secret;
	const union ptrma_address *address; /* NULL: a Unix socket */
	const struct ptrma_id
		*peer; /* on shm, if a connection that the peer makes would do as well */
	bool patient;  /* the listener has answered before, so silence means that it is stopped */
};

struct ptrma_handshake *ptrma_handshake_initiate(struct ptrma_listener *listener, int fd,
						 const struct ptrma_handshake_attr *attr,
						 ptrma_handshake_done *done);

/*
 * A passive endpoint's handshake stops after PROOF. Parked, it belongs to no domain and needs no
 * mutex. It then either goes on in the domain of the endpoint that accepts it, or is rejected,
 * which frees it.
 */
void ptrma_handshake_park(struct ptrma_handshake *handshake);
int ptrma_handshake_resume(struct ptrma_handshake *handshake, struct ptrma_listener *listener,
			   ptrma_handshake_done *done);
void ptrma_handshake_reject(struct ptrma_handshake *handshake, const struct ptrma_cm_data *data);

/* Whether this process has been stopped during the last step, so that a failure may be our own. */
bool ptrma_handshake_was_stopped(const struct ptrma_handshake *handshake);

/* Hands over the stream if the handshake has succeeded; otherwise NULL. */
struct ptrma_stream *ptrma_handshake_take(struct ptrma_handshake *handshake);
void ptrma_handshake_free(struct ptrma_handshake *handshake);

#endif
