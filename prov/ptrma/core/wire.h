/* SPDX-License-Identifier: MIT */
/*
 * The frames that every link carries; see docs/protocol.md. Little-endian. Nothing
 * in one is used as a pointer into the process that reads it.
 * A change here is a change of PTRMA_PROTOCOL_VERSION.
 */
#ifndef PTRMA_CORE_WIRE_H
#define PTRMA_CORE_WIRE_H

#include "link/connect/handshake.h"

/* The most data in one frame. More goes in several, or as bulk where the link has that. */
#define PTRMA_INLINE_MAX (8 * PTRMA_KIB)

/* A frame's first byte. Below these, it is the enum ptrma_kind of a request. */
enum ptrma_frame_type {
	PTRMA_FRAME_REPLY = 0x40,
	PTRMA_FRAME_INTRODUCTION,
	PTRMA_FRAME_CALL,
	PTRMA_FRAME_ANSWER,
	PTRMA_FRAME_FIN, /* of a loan; a bare control header */
	/* The same, from an origin that is closing: `id` more requests may overfill a CQ. */
	PTRMA_FRAME_CLOSING,
};

enum ptrma_request_flag {
	PTRMA_REQUEST_LAST = 1 << 0, /* of its operation */
	PTRMA_REQUEST_BULK = 1 << 1, /* the data, either way, goes as bulk */
	PTRMA_REQUEST_CQ_DATA = 1 << 2,
	PTRMA_REQUEST_RNDV = 1 << 3,	  /* a message that is lent, or a read of one */
	PTRMA_REQUEST_DELAY_ACK = 1 << 4, /* nobody waits for its ack */
	PTRMA_REQUEST_PIECES = 1 << 5,	  /* a list of pieces comes before the data */
	PTRMA_REQUEST_PROBE = 1 << 6, /* a direct way was refused: the memory may not be there */
};

/*
 * Followed by the data of a write or a message, an atomic's operands and then its compare values,
 * or a loan's spans. A message's tag is in `key`, and a loan's handle in `addr`.
 */
struct ptrma_request {
	uint8_t kind, flags;
	uint8_t op, datatype;
	uint32_t len : 24;
	uint32_t context : 8; /* the receive context, at a scalable endpoint */
	uint64_t key, addr;
	union {
		uint64_t
			beyond; /* bytes of the range in later frames, so that it is judged whole */
		uint64_t cq_data; /* in the last frame */
		struct {
			uint32_t count;
			uint32_t extent; /* all lie within so many bytes from addr */
		} pieces;
	};
};

struct ptrma_piece {
	uint32_t offset, len;
};

struct ptrma_span {
	uint64_t address, len; /* at the sender, who checks every read against its own record */
};

/* What a reply says about the request after those that it acknowledges. */
enum ptrma_outcome {
	PTRMA_OUTCOME_NONE,
	PTRMA_OUTCOME_DATA, /* it succeeded, and its data follows in this frame */
	PTRMA_OUTCOME_FAILED,
	PTRMA_OUTCOME_BULK, /* its data follows as bulk; a later reply says how that went */
};

/* Requests are answered in order, so a reply needs no handle. */
struct ptrma_reply {
	uint8_t type, outcome, status;
	uint8_t backpressure; /* with unexpected messages: lend, whatever the size */
	uint32_t acks;	      /* so many of the oldest requests have been applied */
	uint32_t credit;      /* the cost of those answered */
	uint32_t len;
};

/*
 * The caller's first frame claims its identity, so that the listener can use the connection too.
 * Before it does, the listener shows in the same way that it has the caller's name.
 */
struct ptrma_introduction {
	uint8_t type, unused[7];
	struct ptrma_id id;
	struct ptrma_proof proof;
	struct ptrma_id peer;	/* of the name by which users know it */
	struct ptrma_name name; /* that one; its secret is blank unless it was asked for */
	uint8_t padding[4];
};

/* Begins a call or an answer of the control channel; see control.h. */
struct ptrma_control_header {
	uint8_t type, status;
	uint8_t path; /* by which a loan was read, for the statistics */
	uint8_t unused[5];
	uint64_t id; /* chosen by the caller, and never used twice */
	uint64_t after;
};

_Static_assert(sizeof(struct ptrma_control_header) == 24, "wire format");
_Static_assert(sizeof(struct ptrma_request) == 32, "wire format");
_Static_assert(sizeof(struct ptrma_reply) == 16, "wire format");
_Static_assert(sizeof(struct ptrma_introduction) == 120, "wire format");
_Static_assert(sizeof(struct ptrma_request) + PTRMA_INLINE_MAX <= PTRMA_FRAME_MAX,
	       "fits every link");

/* What a request with this much payload or bulk counts against the window: the memory to park it.
 */
static inline size_t ptrma_request_cost(size_t payload)
{
	return 2 * sizeof(struct ptrma_request) + payload;
}

#endif
