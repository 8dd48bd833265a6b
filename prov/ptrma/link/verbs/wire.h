/* SPDX-License-Identifier: MIT */
/* What the verbs link itself sends; see docs/verbs.md. A change is a new protocol version. */
#ifndef PTRMA_VERBS_WIRE_H
#define PTRMA_VERBS_WIRE_H

#include "link/link.h"

/* One SEND or receive buffer. Each frame or control message in it follows its 32-bit length. */
#define VERBS_PACKET_SIZE (16 * PTRMA_KIB)
#define VERBS_CTRL_FLAG (UINT32_C(1) << 31)
/* How many key requests an origin may have unanswered. */
#define VERBS_KEY_REQUESTS_MAX 64

/* One end of a queue pair: its number and its first packet sequence number. */
struct verbs_qp_info {
	uint32_t qp_num, psn;
};

struct verbs_offer {
	uint8_t gid[16];
	uint16_t lid;
	uint8_t mtu, link_layer, gid_type;
	uint8_t reads; /* RDMA reads that it serves at once on a queue pair */
	uint16_t pkey;
	struct verbs_qp_info frames;
	uint64_t flush_addr; /* a byte that peers read to flush their writes */
	uint32_t flush_rkey, padding;
};

enum verbs_ctrl_type {
	VERBS_OPEN,	   /* the origin's queue pair for RDMA, in place of any earlier one */
	VERBS_OPENED,	   /* the target's; number 0 means that there will be none */
	VERBS_KEY_REQUEST, /* asks for a block's remote key; `bounds` is the access that needs it */
	VERBS_KEY,	   /* gives that key, and the bounds of the whole region */
	VERBS_REFUSED,	   /* the origin must use frames for this block */
	VERBS_SPARSE,	   /* too much of it is untouched; the origin may ask for a smaller block */
	VERBS_ABSENT,	   /* no such memory now; the target sends no update later */
	VERBS_FORGET,	   /* cancels an earlier KEY, REFUSED or SPARSE */
};

/* Regions are pinned in aligned blocks of 16 MiB, 1 MiB or 64 KiB, in the addresses that peers use.
 */
#define VERBS_BLOCK_MAX (16 * PTRMA_MIB)
#define VERBS_BLOCK_MIN (64 * PTRMA_KIB)
#define VERBS_BLOCK_RATIO 16

struct verbs_block_id {
	uint64_t key, start;
	uint32_t size, rndv;
};

struct verbs_ctrl {
	uint32_t type, rkey;
	union {
		struct verbs_qp_info info;
		uint64_t iova; /* of the region's first byte */
	};
	struct verbs_block_id id;
	struct ptrma_bounds bounds;
};

_Static_assert(sizeof(struct verbs_offer) == 48, "wire format");
_Static_assert(sizeof(struct verbs_ctrl) == 64, "wire format");
_Static_assert(sizeof(uint32_t) + PTRMA_FRAME_MAX <= VERBS_PACKET_SIZE, "a frame fits a packet");

#endif
