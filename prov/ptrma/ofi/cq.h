/* SPDX-License-Identifier: MIT */
/* Completion queues. Room is reserved when an operation is posted, so none ever overruns. */
#ifndef PTRMA_OFI_CQ_H
#define PTRMA_OFI_CQ_H

#include "ofi/domain.h"
#include "ofi/waitset.h"

/* Told, under the domain's lock, when the application reads the error entry that has it. */
struct ptrma_cq_callback {
	void (*read)(struct ptrma_cq_callback *callback);
};

struct ptrma_completion {
	struct fi_cq_tagged_entry entry; /* every other format is the start of this one */
	enum ptrma_status status;
	fi_addr_t source;
	size_t overflow;
	/* From malloc(), and owned by the entry. */
	union {
		struct ptrma_name *unknown_name;    /* for FI_SOURCE_ERR */
		struct ptrma_cq_callback *callback; /* with FI_PTRMA_SYNC_EVENT */
	};
};

struct ptrma_cq {
	struct fid_cq cq;
	struct ptrma_ofi_domain *domain;
	struct ptrma_completion *ring;
	size_t capacity; /* a power of two */
	size_t head, count, reserved;
	size_t limit; /* of unread entries. Reservations do not count, or they could starve peers.
		       */
	size_t entry_size;
	bool wanted;	   /* a peer's operation waits for room */
	bool signalled;	   /* and no reader has returned for it yet */
	bool signal_shown; /* to the wait object, until anybody looks */
	unsigned int signals;
	bool has_threshold;
	struct ptrma_waiter waiter;
	struct ptrma_cond changed;
	size_t bindings;
	char err_data[sizeof(struct ptrma_name)]; /* for a reader that brings no buffer */
};

static inline struct ptrma_cq *ptrma_cq_of(struct fid *fid)
{
	return container_of(fid, struct ptrma_cq, cq.fid);
}

bool ptrma_cq_grow(struct ptrma_cq *cq);

static inline bool ptrma_cq_make_room(struct ptrma_cq *cq)
{
	return cq->count + cq->reserved < cq->capacity || ptrma_cq_grow(cq);
}

static inline bool ptrma_cq_has_room(struct ptrma_cq *cq)
{
	return cq->count < cq->limit && ptrma_cq_make_room(cq);
}

/* The entry to fill in. The caller knows that there is room. */
static inline struct ptrma_completion *ptrma_cq_add(struct ptrma_cq *cq)
{
	ptrma_cond_wake(&cq->changed);
	ptrma_waiter_update(&cq->waiter, true);
	return &cq->ring[(cq->head + cq->count++) & (cq->capacity - 1)];
}

#endif
