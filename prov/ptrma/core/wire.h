/* SPDX-License-Identifier: MIT */
/*
 * The frames that every link carries; see docs/protocol.md. Little-endian. Nothing
 * in one is used as a pointer into the process that reads it.
 * A change here is a change of PTRMA_PROTOCOL_VERSION.
 */
#ifndef PTRMA_CORE_WIRE_H
#define PTRMA_CORE_WIRE_H

#include "link/connect/handshake.h"
#include "util/kind.h"

/* The most data in one frame. More goes in several, or as bulk where the link has that. */
#define PTRMA_INLINE_MAX (8 * PTRMA_KIB)

/* The most operands of an atomic as bulk. The target keeps them until they are all there. */
#define PTRMA_BULK_ATOMIC_MAX (96 * PTRMA_KIB)

/* The most transmit or receive contexts of an endpoint. */
#define PTRMA_CONTEXTS_MAX 1024

/* A connection has a queue for each transmit context, and one for the reads of rendezvous. */
#define PTRMA_QUEUE_RNDV 1
#define PTRMA_QUEUES (PTRMA_CONTEXTS_MAX + 1)

/* The queues that most endpoints use have the lowest numbers, which keeps their table short. */
static inline uint16_t ptrma_queue_of_context(unsigned int index)
{
	return (uint16_t)(index + (index >= PTRMA_QUEUE_RNDV));
}

/* A frame's first byte. A request has its enum ptrma_kind there. */
enum ptrma_frame_type {
	PTRMA_FRAME_REPLY = 0x40,
	PTRMA_FRAME_INTRODUCTION,
	PTRMA_FRAME_CONTROL,
	PTRMA_FRAME_CONTROL_REPLY,
	PTRMA_FRAME_FIN, /* of a rendezvous; a bare control header */
	/* The same, from an origin that is closing: `id` more requests may overfill a CQ. */
	PTRMA_FRAME_CLOSING,
	PTRMA_FRAME_SELECT,
	PTRMA_FRAME_EVENT,
	PTRMA_FRAME_COOP,
	/* Bare control headers, about messages of the kind `id` to the receive context `queue`. */
	PTRMA_FRAME_PAUSE,
	PTRMA_FRAME_RESUME,
};

_Static_assert(PTRMA_KIND_WRITE == 0 && PTRMA_KIND_READ == 1 && PTRMA_KIND_ATOMIC == 2 &&
		       PTRMA_KIND_FETCH_ATOMIC == 3 && PTRMA_KIND_COMPARE_ATOMIC == 4 &&
		       PTRMA_KIND_SEND == 5 && PTRMA_KIND_TAGGED_SEND == 6,
	       "wire format");

enum ptrma_role {
	PTRMA_REQUESTS,
	PTRMA_REPLIES,
	PTRMA_ROLES,
};

/* The requests, or the replies, that follow belong to this queue. A stream begins on queue 0. */
struct ptrma_select {
	uint8_t type, role;
	uint16_t queue;
};

enum ptrma_request_flag {
	PTRMA_REQUEST_LAST = 1 << 0, /* of its operation */
	PTRMA_REQUEST_BULK = 1 << 1, /* the data, either way, goes as bulk */
	PTRMA_REQUEST_CQ_DATA = 1 << 2,
	PTRMA_REQUEST_RNDV = 1 << 3,	  /* an RTS, or a read of its buffer */
	PTRMA_REQUEST_DELAY_ACK = 1 << 4, /* nobody waits for its ack */
	PTRMA_REQUEST_PIECES = 1 << 5,	  /* a list of pieces comes before the data */
	PTRMA_REQUEST_PROBE = 1 << 6, /* a direct way was refused: the memory may not be there */
};

#define PTRMA_REQUEST_LEN_BITS 21

/*
 * Followed by the data of a write or a message, an atomic's operands and then its compare values,
 * or the spans of an RTS. A message's tag is in `key`, and the id of its rendezvous in `addr`. An
 * empty request with CQ data has the length of its operation in `addr`.
 */
struct ptrma_request {
	uint8_t kind, flags;
	uint8_t op, datatype;
	union {
		struct {
			uint32_t len : PTRMA_REQUEST_LEN_BITS;
			/* Of a scalable endpoint; PTRMA_CONTEXTS_MAX for any higher one. */
			uint32_t context : 32 - PTRMA_REQUEST_LEN_BITS;
		};
		/* Set at once, since reading `len` after a narrower store waits for all stores. */
		uint32_t len_and_context;
	};
	uint64_t key, addr;
	union {
		uint64_t beyond;  /* bytes of the range in later frames; it is judged whole */
		uint64_t cq_data; /* in the last frame */
		struct {
			uint32_t count;
			uint32_t extent; /* all lie within so many bytes from addr */
		} pieces;
	};
};

/* From a local origin, about what it has applied itself. It costs no credit and gets no reply. */
struct ptrma_event_frame {
	uint8_t type, kind;
	uint8_t flags;	     /* PTRMA_REQUEST_LAST: the operation is done; PTRMA_REQUEST_CQ_DATA */
	uint8_t ranges;	     /* so many have been written, for the region's counter */
	uint32_t generation; /* of that region's entry */
	uint32_t context, padding;
	uint64_t len, cq_data; /* of the whole operation */
};

/*
 * From a local origin: the target may copy this part of a write, or stage this part of a read. Like
 * an event, it gets no reply.
 */
struct ptrma_coop_frame {
	uint8_t type, is_read, padding[2];
	uint32_t len;
	uint64_t word; /* a write's `coop` flag while this one is open; a read's number */
	uint64_t key, addr;
	uint64_t source; /* at the origin */
	uint64_t
		address; /* of the range in the target, whose key may have gone to another region */
};

/* `count` blocks of `len` bytes, a stride apart. Their data follows without gaps. */
struct ptrma_piece {
	uint32_t offset;
	int32_t stride;
	uint16_t len, count;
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

/* A queue's requests are answered in order, so a reply needs no id. */
struct ptrma_reply {
	uint8_t type, outcome, status;
	uint8_t unused;
	uint32_t acks;	 /* so many of the oldest requests have been applied */
	uint32_t credit; /* the cost of those answered */
	uint32_t len;
};

/*
 * The initiator's first frame claims its identity, so that the listener can use the connection too.
 * Before it does, the listener shows in the same way that it has the initiator's name.
 */
struct ptrma_introduction {
	uint8_t type, unused[7];
	struct ptrma_id id;
	struct ptrma_proof proof;
	struct ptrma_id peer;	/* of the name by which users know it */
	struct ptrma_name name; /* that one; its secret is blank unless it was asked for */
};

/* Begins a control message or its reply; see channel.h. */
struct ptrma_control_header {
	uint8_t type, status;
	uint8_t path;	     /* by which a rendezvous was read, for the statistics */
	uint8_t delay_reply; /* nobody waits for its reply, or for the acks before it */
	uint16_t queue;	     /* that `after`, or a closing, is about */
	uint16_t padding;
	uint64_t id; /* chosen by the sender, and never used twice */
	uint64_t after;
};

_Static_assert(sizeof(struct ptrma_select) == 4, "wire format");
_Static_assert(sizeof(struct ptrma_control_header) == 24, "wire format");
_Static_assert(sizeof(struct ptrma_request) == 32 && PTRMA_CONTEXTS_MAX < 1 << 11, "wire format");
_Static_assert(sizeof(struct ptrma_piece) == 12 && PTRMA_INLINE_MAX <= UINT16_MAX, "wire format");
_Static_assert(sizeof(struct ptrma_event_frame) == 32, "wire format");
_Static_assert(sizeof(struct ptrma_coop_frame) == 48, "wire format");
_Static_assert(sizeof(struct ptrma_reply) == 16, "wire format");
_Static_assert(sizeof(struct ptrma_introduction) == 104, "wire format");
_Static_assert(sizeof(struct ptrma_request) + PTRMA_INLINE_MAX <= PTRMA_FRAME_MAX,
	       "fits every link");

static inline uint32_t ptrma_len_and_context(uint64_t len, unsigned int context)
{
	assert(!(len >> PTRMA_REQUEST_LEN_BITS));
	return (uint32_t)len | context << PTRMA_REQUEST_LEN_BITS;
}

/* Field by field, since a wide load of fields just stored would wait for all earlier stores. */
static inline void ptrma_request_store(const struct ptrma_request *request, char *frame)
{
	struct __attribute__((packed)) unaligned {
		struct ptrma_request request;
	} *to = (struct unaligned *)frame;

	to->request.kind = request->kind;
	to->request.flags = request->flags;
	to->request.op = request->op;
	to->request.datatype = request->datatype;
	to->request.len_and_context = request->len_and_context;
	to->request.key = request->key;
	to->request.addr = request->addr;
	to->request.beyond = request->beyond;
}

static inline bool ptrma_request_has_pieces(const struct ptrma_request *request)
{
	return request->flags & PTRMA_REQUEST_PIECES;
}

static inline size_t ptrma_request_list_len(const struct ptrma_request *request)
{
	return ptrma_request_has_pieces(request)
		       ? request->pieces.count * sizeof(struct ptrma_piece)
		       : 0;
}

static inline size_t ptrma_request_payload(const struct ptrma_request *request)
{
	return ptrma_request_list_len(request) +
	       (size_t)request->len * ptrma_kind_inputs(request->kind, request->op);
}

static inline bool ptrma_request_is_bulk(const struct ptrma_request *request)
{
	return request->flags & PTRMA_REQUEST_BULK;
}

/* What the request counts against the queue's credits: the memory to defer it. */
static inline size_t ptrma_request_cost(const struct ptrma_request *request)
{
	return 2 * sizeof(*request) + ptrma_request_payload(request);
}

#endif
