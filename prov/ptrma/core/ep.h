/* SPDX-License-Identifier: MIT */
/* An endpoint in the core: its listener, its connections and its transmit contexts. */
#ifndef PTRMA_CORE_EP_H
#define PTRMA_CORE_EP_H

#include "core/domain.h"
#include "core/wire.h"
#include "link/connect/listener.h"
#include "local/cache.h"

/* A transmit context. It has a queue of its own on each connection, so it holds up no other. */
struct ptrma_tx {
	struct ptrma_handle_cache handles;
	struct ptrma_ep *ep;
	uint16_t queue; /* the number of those queues */
	size_t queued;	/* operations that count against the endpoint's tx_depth */
	struct ptrma_list node;
};

/* How an operation has ended. */
struct ptrma_result {
	struct ptrma_tx *tx;
	void *context;
	uint64_t flags, len;
	enum ptrma_kind kind;
	enum ptrma_status status;
	enum ptrma_path path;
	unsigned int joined; /* further operations, in its batch */
};

/* A peer's operation that this process has applied. */
struct ptrma_event {
	enum ptrma_kind kind;
	unsigned int context;
	uint64_t len;
	bool has_cq_data;
	uint64_t cq_data;
	struct ptrma_peer *peer;
};

struct ptrma_ep_upcalls {
	/* Exactly one of these two for each operation posted; the second at close. */
	void (*complete)(const struct ptrma_result *result);
	void (*discard)(const struct ptrma_result *result);
	/* The name at an address, or NULL. */
	const struct ptrma_name *(*name_of)(struct ptrma_ep *ep, fi_addr_t addr);
	/* NULL if there is no such receive context. */
	struct ptrma_rx_queue *(*rx_queue_at)(struct ptrma_ep *ep, unsigned int context);
	/*
	 * For CQ data: 0, -FI_ENOCQ, or -FI_EAGAIN with a promise to poll once there is room. With
	 * `overfill` the limit is far higher.
	 */
	int (*event_room)(struct ptrma_ep *ep, unsigned int context, bool overfill);
	void (*served)(struct ptrma_ep *ep, const struct ptrma_event *event);
	void (*region_written)(void *counter);
	/* Only for a connected endpoint, and once each. The second may come without the first. */
	void (*connected)(struct ptrma_ep *ep, struct ptrma_conn *conn);
	void (*disconnected)(struct ptrma_ep *ep, enum ptrma_status status);
};

#define PTRMA_CONNS_PER_PAGE 512

struct ptrma_ep {
	struct ptrma_domain *domain;
	const struct ptrma_ep_upcalls *up;
	struct ptrma_list node;
	struct ptrma_listener listener;
	struct ptrma_counting counting;
	struct ptrma_stats stats;
	struct ptrma_local_stats *local_stats; /* by hazard slot; NULL until a handle is bound */
	struct ptrma_timer report;	       /* FI_PTRMA_STATS_INTERVAL */
	bool finished, closing;

	struct ptrma_list conns;
	struct ptrma_conn *by_id;
	struct ptrma_list silent_conns;
	/* By fi_addr_t, in pages, so that an address that is never contacted costs nothing here. */
	struct ptrma_conn ***by_addr;
	size_t page_count;

	struct ptrma_list txs;
	struct ptrma_tx remote_gets; /* the core's own reads of rendezvous buffers */
	struct ptrma_list spare_ops;
	struct ptrma_iov *kept_list; /* NULL until an inject has needed it; see op.c */
	bool kept_list_in_use;
	size_t tx_depth;  /* of each context */
	size_t held_ops;  /* waiting for a grant */
	uint64_t last_id; /* of a control message or a rendezvous */
	/* Injects, and the FINs of rendezvous: the application believes them done. */
	size_t obligations;
	size_t datagrams; /* among them, which take no place in the transmit queue */
	struct ptrma_cond discharged;
	struct ptrma_list closers;
};

static inline bool ptrma_ep_is(const struct ptrma_ep *ep, enum ptrma_ep_type type)
{
	return ep->listener.type == type;
}

static inline bool ptrma_is_datagram(const struct ptrma_ep *ep, enum ptrma_kind kind)
{
	return ptrma_ep_is(ep, PTRMA_EP_DGRAM) && ptrma_kind_is_message(kind);
}

/* A close that is waiting for injects. */
struct ptrma_closer {
	struct ptrma_list node;
	const struct ptrma_tx *tx; /* whose injects; NULL: all */
	enum ptrma_status lost;	   /* why the first of them failed */
};

void ptrma_tx_init(struct ptrma_tx *tx, struct ptrma_ep *ep, unsigned int index);
/* With nothing outstanding. */
void ptrma_tx_destroy(struct ptrma_tx *tx);

/* Empties the contexts' caches, when a key has changed its meaning. */
void ptrma_ep_unbind_handles(struct ptrma_ep *ep);
/* NULL without memory. */
struct ptrma_local_stats *ptrma_ep_local_stats(struct ptrma_ep *ep);

/* Counts the operation, and tells the upper layer. */
void ptrma_ep_report(const struct ptrma_result *result);

static inline void ptrma_ep_discharge(struct ptrma_ep *ep)
{
	assert(ep->obligations);
	if (--ep->obligations <= ep->datagrams)
		ptrma_cond_wake(&ep->discharged);
}

/* To be freed; NULL without memory. */
char *ptrma_ep_format_stats(struct ptrma_ep *ep);
/* To the file of FI_PTRMA_STATS. */
void ptrma_ep_append_stats(struct ptrma_ep *ep);

/* NULL if the address has not been used yet. */
static inline struct ptrma_conn *ptrma_ep_conn(const struct ptrma_ep *ep, fi_addr_t addr)
{
	struct ptrma_conn **page = addr / PTRMA_CONNS_PER_PAGE < ep->page_count
					   ? ep->by_addr[addr / PTRMA_CONNS_PER_PAGE]
					   : NULL;

	assert(ptrma_lock_held(&ep->domain->lock));
	return page ? page[addr % PTRMA_CONNS_PER_PAGE] : NULL;
}

#endif
