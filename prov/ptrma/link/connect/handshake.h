/* SPDX-License-Identifier: MIT */
/*
 * The four messages that turn a socket into a connection; see docs/protocol.md. The initiator
 * proves that it knows the secret first. Anyone can connect, and could use a proof from the
 * listener to test guesses at the job key.
 */
#ifndef PTRMA_LINK_CONNECT_HANDSHAKE_H
#define PTRMA_LINK_CONNECT_HANDSHAKE_H

#include "link/connect/listener_def.h"

#define PTRMA_PROTOCOL_VERSION 4

struct ptrma_proof {
	uint8_t bytes[16];
};

/* Unique to one connection, so that a proof is of no use on another. */
struct ptrma_session {
	uint8_t transcript[32];
	bool name_asked; /* by the listener */
};

enum ptrma_proof_purpose {
	PTRMA_PROOF_INITIATOR = 1,
	PTRMA_PROOF_LISTENER,
	PTRMA_PROOF_CLAIM,   /* the initiator owns its name, for anyone who has that name */
	PTRMA_PROOF_REVERSE, /* the listener has the initiator's name and may send requests */
};

struct ptrma_proof ptrma_session_prove(const struct ptrma_session *session,
				       enum ptrma_proof_purpose purpose, const uint8_t *secret);
bool ptrma_session_verify(const struct ptrma_session *session, enum ptrma_proof_purpose purpose,
			  const uint8_t *secret, const struct ptrma_proof *proof);

enum ptrma_credential {
	PTRMA_BY_SECRET = 1,
	PTRMA_BY_JOB_KEY,
	PTRMA_BY_USER, /* only to look up a name */
};

struct ptrma_greeting {
	uint32_t magic; /* these two have the same offset in every version */
	uint16_t version;
	uint8_t step, link, credential, status;
	uint8_t asks_name;
	uint8_t unused[5];
	uint8_t nonce[16];
	struct ptrma_proof proof;
	uint8_t body[64];
};

_Static_assert(sizeof(struct ptrma_greeting) == 112, "wire format");

struct ptrma_handshake;

/* Called once, from the loop; the callee frees the handshake. */
typedef void ptrma_handshake_done(struct ptrma_handshake *handshake, enum ptrma_status status);

struct ptrma_handshake {
	struct ptrma_list node; /* the owner's */
	void *owner;
	struct ptrma_listener *listener;
	struct ptrma_address_text where;
	struct ptrma_session session;
	struct ptrma_name found; /* by a lookup */

	ptrma_handshake_done *done;
	struct ptrma_watch watch;
	struct ptrma_timer timer;
	uint64_t stopped_before; /* how long this process had been, as the timer started */
	bool same_host, finished;
	uint8_t awaited;
	uint8_t secret[PTRMA_SECRET_SIZE];
	struct ptrma_stream *stream;
	struct ptrma_greeting hello, in;
	size_t received;
	struct ptrma_offer theirs;
};

/* Both own `fd`, even when they return NULL. The second takes one that is still connecting. */
struct ptrma_handshake *ptrma_handshake_accept(struct ptrma_listener *listener, int fd,
					       bool same_host, ptrma_handshake_done *done);

struct ptrma_handshake_attr {
	enum ptrma_link_id link;
	enum ptrma_credential credential;
	const uint8_t *secret;
	const union ptrma_address *address; /* NULL: a Unix socket */
};

struct ptrma_handshake *ptrma_handshake_initiate(struct ptrma_listener *listener, int fd,
						 const struct ptrma_handshake_attr *attr,
						 ptrma_handshake_done *done);

/* Whether this process has been stopped during the last step, so that a failure may be our own. */
bool ptrma_handshake_was_stopped(const struct ptrma_handshake *handshake);

/* Hands over the stream if the handshake has succeeded; otherwise NULL. */
struct ptrma_stream *ptrma_handshake_take(struct ptrma_handshake *handshake);
void ptrma_handshake_free(struct ptrma_handshake *handshake);

#endif
