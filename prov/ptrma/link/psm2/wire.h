/* SPDX-License-Identifier: MIT */
/*
 * What the two ends of a psm2 connection tell each other; see docs/psm2.md. A change here is a
 * change of PTRMA_PROTOCOL_VERSION.
 */
#ifndef PTRMA_PSM2_WIRE_H
#define PTRMA_PSM2_WIRE_H

#include <stdbool.h>
#include <stdint.h>

/* Credit counts packets. Every libpsm2 can carry the minimum; we never exceed the maximum. */
#define PSM_PACKET_MIN 256
#define PSM_PACKET_MAX 8192
/* A message of the matched queue. */
#define PSM_CHUNK_PACKETS 8
#define PSM_CHUNK_MAX (PSM_CHUNK_PACKETS * PSM_PACKET_MAX)
#define PSM_CREDIT_MAX 68

/* A process's PSM2 endpoint. */
struct psm_address {
	uint64_t epid;
	uint64_t incarnation; /* random, since a later process can get the same epid */
	uint32_t packet, handler;
};

/* The body of an offer. */
struct psm_offer {
	struct psm_address address;
	uint64_t token; /* random; on all that is sent to this end of the connection */
};

/* The arguments of an active message. The tag of a chunk has the first two. */
struct psm_header {
	uint64_t token;
	uint32_t first; /* how many packets went before it */
	uint32_t granted;
};

/* A control message: its sender's whole state, so only the latest counts. Packet counts wrap. */
struct psm_ctrl {
	uint32_t sent;	     /* or about to be */
	uint32_t granted;    /* the other end may send up to here */
	uint32_t wanted;     /* this end has something to send up to here */
	uint16_t phase;	     /* odd while it polls, and so needs no doorbell */
	uint16_t phase_ack;  /* the last phase that it has seen from the other end */
	uint8_t connect_req; /* counts its requests that the other end poll */
	uint8_t connect_ack; /* the request for which it polls, until the other connects */
	uint8_t connected, unused;
};

_Static_assert(sizeof(struct psm_offer) == 32, "wire format");
_Static_assert(sizeof(struct psm_header) == 16, "wire format");
_Static_assert(sizeof(struct psm_ctrl) == 20, "wire format");

static inline bool psm_polls(const struct psm_ctrl *ctrl)
{
	return ctrl->phase & 1;
}

/* Over an adapter, libpsm2 confirms a message of up to 8 bytes before it has left. */
static inline uint64_t psm_chunk_len(uint64_t data_len)
{
	return data_len <= 8 ? 12 : data_len;
}

/* By how many packets `a` is ahead of `b`, or 0. */
static inline uint32_t psm_ahead(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) > 0 ? a - b : 0;
}

#endif
