/* SPDX-License-Identifier: MIT */
/* RDM endpoints. */
#ifndef PTRMA_OFI_EP_H
#define PTRMA_OFI_EP_H

#include "engine/port.h"
#include "ofi/av.h"
#include "ofi/cntr.h"
#include "ofi/cq.h"

enum ptrma_counted {
	PTRMA_COUNT_SEND,
	PTRMA_COUNT_RECV,
	PTRMA_COUNT_READ,
	PTRMA_COUNT_WRITE,
	PTRMA_COUNT_REMOTE_READ,
	PTRMA_COUNT_REMOTE_WRITE,
	PTRMA_COUNTED,
};

/* One direction of an endpoint. */
struct ptrma_side {
	struct ptrma_cq *cq;
	uint64_t op_flags;
	uint64_t forced_flags; /* FI_COMPLETION, unless completion is selective */
};

struct ptrma_ep {
	struct fid_ep ep;
	struct ptrma_domain *domain;
	uint64_t caps;
	bool enabled;
	struct ptrma_side tx, rx;
	struct ptrma_cntr *counters[PTRMA_COUNTED];
	struct ptrma_av *av;
	struct ptrma_list av_node;
	size_t windows;
	struct ptrma_agenda agenda;
	struct ptrma_list async_calls;
	struct ptrma_inbox inbox;
	struct ptrma_port port;
};

static inline struct ptrma_ep *ptrma_ep_of(struct fid *fid)
{
	return container_of(fid, struct ptrma_ep, ep.fid);
}

/* Finds the peer, an operation and room in the CQ. On success the caller must post the operation.
 */
static inline int ptrma_ep_begin(struct ptrma_ep *ep, fi_addr_t addr, struct ptrma_peer **peer,
				 struct ptrma_op **op)
{
	struct ptrma_cq *cq = ep->tx.cq;
	int ret = ptrma_port_reach(&ep->port, addr, peer);

	if (!ret)
		ret = cq && !ptrma_cq_has_room(cq) ? -FI_EAGAIN : ptrma_port_next_op(&ep->port, op);
	if (!ret && cq)
		cq->reserved++;
	return ret;
}

/* The flags of its completion, which are also the capabilities that it needs. */
static inline uint64_t ptrma_kind_flags(enum ptrma_kind kind)
{
	static const uint64_t flags[PTRMA_KIND_COUNT] = {
		[PTRMA_KIND_WRITE] = FI_RMA | FI_WRITE,
		[PTRMA_KIND_READ] = FI_RMA | FI_READ,
		[PTRMA_KIND_ATOMIC] = FI_ATOMIC | FI_WRITE,
		[PTRMA_KIND_FETCH_ATOMIC] = FI_ATOMIC | FI_READ,
		[PTRMA_KIND_COMPARE_ATOMIC] = FI_ATOMIC | FI_READ,
		[PTRMA_KIND_SEND] = FI_MSG | FI_SEND,
		[PTRMA_KIND_TAGGED_SEND] = FI_TAGGED | FI_SEND,
	};

	return flags[kind];
}

extern struct fi_ops_msg ptrma_msg_ops;
extern struct fi_ops_tagged ptrma_tagged_ops;
extern struct fi_ops_rma ptrma_rma_ops;
extern struct fi_ops_atomic ptrma_atomic_ops;
extern const struct ptrma_port_upcalls ptrma_ep_upcalls;
extern const struct ptrma_inbox_upcalls ptrma_ep_inbox_upcalls;

#endif
