/* SPDX-License-Identifier: MIT */
/*
 * The frames that every link carries; see docs/protocol.md. Little-endian, and never a pointer.
 * A change here is a change of PTRMA_PROTOCOL_VERSION.
 */
#ifndef PTRMA_ENGINE_WIRE_H
#define PTRMA_ENGINE_WIRE_H

#include "link/handshake.h"

/* The most data in one frame. More goes in several, or as bulk where the link has that. */
#define PTRMA_INLINE_MAX (8 * PTRMA_KIB)

/* A frame's first byte. Below these, it is the enum ptrma_kind of a request. */
enum ptrma_frame_type {
	PTRMA_FRAME_REPLY = 0x40,
	PTRMA_FRAME_INTRODUCTION,
	PTRMA_FRAME_CALL,
	PTRMA_FRAME_ANSWER,
};

enum ptrma_request_flag {
	PTRMA_REQUEST_LAST = 1 << 0, /* of its operation */
	PTRMA_REQUEST_BULK = 1 << 1, /* the data, either way, goes as bulk */
	PTRMA_REQUEST_CQ_DATA = 1 << 2,
};

/* Followed by a write's data, or an atomic's operands and then its compare values. */
struct ptrma_request {
	uint8_t kind, flags;
	uint8_t op, datatype;
	uint32_t len;
	uint64_t key, addr;
	union {
		uint64_t
			beyond; /* bytes of the range in later frames, so that it is judged whole */
		uint64_t cq_data; /* in the last frame */
	};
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
	uint8_t type, outcome, status, unused;
	uint32_t acks;	 /* so many of the oldest requests have been applied */
	uint32_t credit; /* the cost of those answered */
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
};

/* Begins a call or an answer of the control channel; see control.h. */
struct ptrma_control_header {
	uint8_t type, status, unused[6];
	uint64_t id; /* chosen by the caller, and never used twice */
	uint64_t after;
};

_Static_assert(sizeof(struct ptrma_control_header) == 24, "wire format");
_Static_assert(sizeof(struct ptrma_request) == 32, "wire format");
_Static_assert(sizeof(struct ptrma_reply) == 16, "wire format");
_Static_assert(sizeof(struct ptrma_introduction) == 40, "wire format");
_Static_assert(sizeof(struct ptrma_request) + PTRMA_INLINE_MAX <= PTRMA_FRAME_MAX,
	       "fits every link");

/* What a request with this much payload or bulk counts against the window: the memory to park it.
 */
static inline size_t ptrma_request_cost(size_t payload)
{
	return 2 * sizeof(struct ptrma_request) + payload;
}

#endif
