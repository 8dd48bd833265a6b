/* SPDX-License-Identifier: MIT */
/*
 * Completion queues. None ever overruns: a posted operation reserves its entry, and the ring keeps
 * room for as many local operations as can be under way. The entries have a lock of their own, so
 * that the local path and a reader need the domain's mutex only while the queue is watched.
 */
#ifndef PTRMA_OFI_CQ_H
#define PTRMA_OFI_CQ_H

#include "ofi/domain.h"
#include "ofi/waitset.h"

/* Told, under the domain's mutex, when the application reads the error entry that has it. */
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
	size_t limit; /* of unread entries; reservations do not count, or they could starve peers */
	size_t entry_size;
	bool has_threshold;

	/* Under the domain's mutex. */
	size_t reserved;
	unsigned int sleepers, signals;
	bool wanted;	   /* a peer's operation waits for room */
	bool signalled;	   /* and no reader has returned for it yet */
	bool signal_shown; /* to the wait object, until anybody looks */
	struct ptrma_waiter waiter;
	struct ptrma_cond changed;
	size_t bindings;
	char err_data[sizeof(struct ptrma_name)]; /* for a reader that brings no buffer */

	/* Under this lock, inside which no other is taken. */
	_Alignas(2 * PTRMA_CACHE_LINE) struct ptrma_inner_lock entries;
	size_t head;
	atomic_size_t count;
	/* These change only under both locks. */
	struct ptrma_completion *ring;
	size_t capacity;	   /* a power of two */
	atomic_size_t local_limit; /* the local path adds no entry from this count on */
	bool watched;		   /* a change must be followed by ptrma_cq_notify() */
};

static inline struct ptrma_cq *ptrma_cq_of(struct fid *fid)
{
	return container_of(fid, struct ptrma_cq, cq.fid);
}

/* Relaxed: entries are read and written under their lock, and this only says whether to take it. */
static inline size_t ptrma_cq_count(const struct ptrma_cq *cq)
{
	return atomic_load_explicit(&cq->count, memory_order_relaxed);
}

/* For a thread that is in a hazard slot, and adds its entry before it leaves. */
static inline bool ptrma_cq_has_local_room(const struct ptrma_cq *cq)
{
	/* Acquire: the ring has grown before the limit does. */
	return ptrma_cq_count(cq) < atomic_load_explicit(&cq->local_limit, memory_order_acquire);
}

/* The entry to fill in. The caller knows that there is room, and needs no mutex. */
static inline struct ptrma_completion *ptrma_cq_begin_entry(struct ptrma_cq *cq)
{
	size_t count;

	ptrma_leaf_lock(&cq->entries.lock);
	count = ptrma_cq_count(cq);
	assert(count < cq->capacity);
	atomic_store_explicit(&cq->count, count + 1, memory_order_relaxed);
	return &cq->ring[(cq->head + count) & (cq->capacity - 1)];
}

/* After true, ptrma_cq_notify() must follow. */
static inline bool ptrma_cq_end_entry(struct ptrma_cq *cq)
{
	bool watched = cq->watched;

	ptrma_leaf_unlock(&cq->entries.lock);
	return watched;
}

/* The rest need the domain's mutex. */

void ptrma_cq_notify(struct ptrma_cq *cq);
bool ptrma_cq_grow(struct ptrma_cq *cq);
/* The next reader polls, for the sake of a peer's operation that found no room. */
void ptrma_cq_want_room(struct ptrma_cq *cq);

/* For one more entry or reservation. */
static inline bool ptrma_cq_make_room(struct ptrma_cq *cq)
{
	size_t local_limit = atomic_load_explicit(&cq->local_limit, memory_order_relaxed);

	assert(ptrma_lock_held(&cq->domain->core.lock));
	return ptrma_max(ptrma_cq_count(cq), local_limit) + PTRMA_HAZARD_SLOTS + cq->reserved <
		       cq->capacity ||
	       ptrma_cq_grow(cq);
}

static inline bool ptrma_cq_has_room(struct ptrma_cq *cq)
{
	return ptrma_cq_count(cq) < cq->limit && ptrma_cq_make_room(cq);
}

static inline void ptrma_cq_add(struct ptrma_cq *cq, struct ptrma_completion completion)
{
	*ptrma_cq_begin_entry(cq) = completion;
	if (ptrma_cq_end_entry(cq))
		ptrma_cq_notify(cq);
}

#endif
