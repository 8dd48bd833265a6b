/* SPDX-License-Identifier: MIT */
/* The messages of a handshake, and their proofs; see docs/protocol.md. */
#ifndef PTRMA_LINK_CONNECT_GREETING_H
#define PTRMA_LINK_CONNECT_GREETING_H

#include "link/connect/name.h"
#include "link/link.h"

#define PTRMA_PROTOCOL_VERSION 5

struct ptrma_proof {
	uint8_t bytes[16];
};

/* Unique to one connection, so that a proof is of no use on another. */
struct ptrma_session {
	uint8_t transcript[32];
	bool name_asked; /* by the listener */
	/* On shm, between opaque names: who the other end is, known before its introduction. */
	bool identified;
	struct ptrma_id peer;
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

#define PTRMA_GREETING_MAGIC UINT32_C(0x414d5270) /* "pRMA" */

enum ptrma_greeting_step {
	PTRMA_GREETING_HELLO = 1,
	PTRMA_GREETING_CHALLENGE,
	PTRMA_GREETING_PROOF,
	PTRMA_GREETING_WELCOME,
	PTRMA_GREETING_NAME,
	PTRMA_GREETING_REFUSAL,
	/* These are states of a handshake, and no greetings. */
	PTRMA_GREETING_CONNECTED, /* the socket becomes writable */
	PTRMA_GREETING_RELEASE,	  /* our own attempt ends, for which we hold the peer's */
	PTRMA_GREETING_SENT,	  /* our WELCOME leaves */
	PTRMA_GREETING_ACCEPT,	  /* the application answers a connection request */
};

/* Only endpoints of one type talk to each other. */
enum ptrma_ep_type {
	PTRMA_EP_RDM,
	PTRMA_EP_MSG,
	PTRMA_EP_DGRAM,
};

#define PTRMA_CM_DATA_MAX 256

/* Between connected endpoints it follows PROOF, and the WELCOME or rejection that answers that. */
struct ptrma_cm_data {
	struct ptrma_name name; /* the initiator's */
	uint32_t len;
	uint8_t bytes[PTRMA_CM_DATA_MAX];
};

_Static_assert(sizeof(struct ptrma_cm_data) == 308, "wire format");

struct ptrma_greeting {
	uint32_t magic; /* these two have the same offset in every version */
	uint16_t version;
	uint8_t step, link, credential, status;
	uint8_t asks_name;
	uint8_t ep_type;  /* in HELLO */
	uint8_t has_data; /* a struct ptrma_cm_data follows */
	uint8_t unused[3];
	uint8_t nonce[16];
	struct ptrma_proof proof;
	uint8_t body[64];
};

_Static_assert(sizeof(struct ptrma_greeting) == 112, "wire format");

static inline struct ptrma_greeting ptrma_greeting(enum ptrma_greeting_step step)
{
	return (struct ptrma_greeting){ PTRMA_GREETING_MAGIC, PTRMA_PROTOCOL_VERSION,
					.step = (uint8_t)step };
}

/* `status` is the listener's own, and the greeting has it as the initiator is to see it. */
struct ptrma_greeting ptrma_greeting_refusal(enum ptrma_status status);

/* With the offer's body and descriptors, unless that is NULL. A negative errno. */
int ptrma_greeting_send(int fd, struct ptrma_greeting greeting, const struct ptrma_offer *offer);
/* The same, followed by `data` unless that is NULL. */
int ptrma_greeting_send_with_data(int fd, struct ptrma_greeting greeting,
				  const struct ptrma_offer *offer,
				  const struct ptrma_cm_data *data);

#endif
