/* SPDX-License-Identifier: MIT */
/* An endpoint as the engine sees it: a listener, its peers and its operations. */
#ifndef PTRMA_CORE_EP_H
#define PTRMA_CORE_EP_H

#include "core/domain.h"
#include "core/rx_queue.h"
#include "link/connect/listener.h"

struct ptrma_ep;
struct ptrma_conn;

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
	void (*complete)(struct ptrma_ep *ep, const struct ptrma_op *op);
	void (*discard)(struct ptrma_ep *ep, const struct ptrma_op *op);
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
};

#define PTRMA_CONNS_PER_PAGE 512

struct ptrma_ep {
	struct ptrma_domain *domain;
	const struct ptrma_ep_upcalls *up;
	struct ptrma_list node;
	struct ptrma_listener listener;
	struct ptrma_stats stats;
	struct ptrma_timer report; /* FI_PTRMA_STATS_INTERVAL */
	bool finished, closing;

	struct ptrma_list conns;
	struct ptrma_conn *by_id;
	/* By fi_addr_t, in pages, so that an address that is never contacted costs nothing here. */
	struct ptrma_conn ***by_addr;
	size_t page_count;

	struct ptrma_list spare_ops;
	size_t queued_ops, held_ops, op_limit;
	uint64_t last_handle; /* of a call or a loan */
	/* Injects, and the returns of loans: the application believes them done. */
	size_t obligations;
	struct ptrma_cond discharged;
	struct ptrma_list closers;
};

/* A close that is waiting for injects. */
struct ptrma_closer {
	struct ptrma_list node;
	const void *owner;	/* of the operations that it is for; NULL: all */
	enum ptrma_status lost; /* why the first of its injects failed */
};

int ptrma_ep_open(struct ptrma_ep *ep, struct ptrma_domain *domain,
		  const struct ptrma_ep_upcalls *up, const struct ptrma_listener_attr *attr,
		  size_t op_limit);
/* `counts_access`: every operation of a peer is to be reported by served(). */
int ptrma_ep_enable(struct ptrma_ep *ep, bool counts_access);
/* The caller removes it from the list when it has waited. */
void ptrma_ep_add_closer(struct ptrma_ep *ep, struct ptrma_closer *closer, const void *owner);
/*
 * As ptrma_progress_wait(), but the deadline moves on for as long as the closer's injects wait only
 * for a connected peer. One that is gone loses its connection, which fails them.
 */
bool ptrma_ep_wait_to_close(struct ptrma_ep *ep, const struct ptrma_closer *closer,
			    struct ptrma_wait *wait);
void ptrma_ep_inject_failed(struct ptrma_ep *ep, const struct ptrma_op *op);
/*
 * Lets injects and replies leave, which may sleep without the lock, and writes the statistics.
 * Returns why an inject was lost meanwhile.
 */
enum ptrma_status ptrma_ep_finish(struct ptrma_ep *ep);
void ptrma_ep_close(struct ptrma_ep *ep);

static inline void ptrma_ep_discharge(struct ptrma_ep *ep)
{
	if (!--ep->obligations)
		ptrma_cond_wake(&ep->discharged);
}

/* To be freed; NULL without memory. */
char *ptrma_ep_format_stats(struct ptrma_ep *ep);

static inline struct ptrma_conn *ptrma_ep_conn(const struct ptrma_ep *ep, fi_addr_t addr)
{
	struct ptrma_conn **page = addr / PTRMA_CONNS_PER_PAGE < ep->page_count
					   ? ep->by_addr[addr / PTRMA_CONNS_PER_PAGE]
					   : NULL;

	return page ? page[addr % PTRMA_CONNS_PER_PAGE] : NULL;
}

int ptrma_ep_bind_conn(struct ptrma_ep *ep, fi_addr_t addr, struct ptrma_conn **conn);

/* As ptrma_ep_conn(), but also on the address's first use. */
static inline int ptrma_ep_reach(struct ptrma_ep *ep, fi_addr_t addr, struct ptrma_conn **conn)
{
	*conn = ptrma_ep_conn(ep, addr);
	return *conn ? 0 : ptrma_ep_bind_conn(ep, addr, conn);
}

int ptrma_ep_peer(struct ptrma_ep *ep, fi_addr_t addr, struct ptrma_peer **peer);
void ptrma_ep_unbind_conn(struct ptrma_ep *ep, fi_addr_t addr);
/* Unbinds each address that no longer has the name that it was bound with. */
void ptrma_ep_recheck_conns(struct ptrma_ep *ep);

int ptrma_ep_add_op(struct ptrma_ep *ep);

/* An operation to fill in; it stays spare until it begins. -FI_EAGAIN at the limit. */
static inline int ptrma_ep_next_op(struct ptrma_ep *ep, bool past_limit, struct ptrma_op **op)
{
	int ret = 0;

	if (ep->queued_ops >= ep->op_limit && !past_limit)
		return -FI_EAGAIN;
	if (ptrma_list_empty(&ep->spare_ops))
		ret = ptrma_ep_add_op(ep);

	*op = ptrma_list_first(&ep->spare_ops, struct ptrma_op, node);
	return ret;
}

/* The same if there is one at hand, or NULL. */
static inline struct ptrma_op *ptrma_ep_spare_op(const struct ptrma_ep *ep)
{
	return ep->queued_ops >= ep->op_limit || ptrma_list_empty(&ep->spare_ops)
		       ? NULL
		       : ptrma_list_first(&ep->spare_ops, struct ptrma_op, node);
}

/* An operation that has begun must be posted or completed. */
void ptrma_op_begin(struct ptrma_ep *ep, struct ptrma_op *op);
void ptrma_op_hold(struct ptrma_ep *ep, struct ptrma_op *op);
void ptrma_op_complete(struct ptrma_ep *ep, struct ptrma_op *op);
/* Tells the upper layer. Reads only owner, kind, flags, context, len, status and path. */
void ptrma_op_report(struct ptrma_ep *ep, const struct ptrma_op *op);
void ptrma_op_log_failure(const struct ptrma_op *op, const char *where);

enum ptrma_step {
	PTRMA_STEP_DONE,   /* perhaps with an error */
	PTRMA_STEP_WAIT,   /* the peer will be run again */
	PTRMA_STEP_FRAMES, /* the rest must go by frames */
};

/*
 * The commonest case, without an operation: one range of memory that is mapped here, on a peer with
 * nothing outstanding. Unless it is done and counted, nothing has happened.
 */
enum ptrma_step ptrma_apply_at_once(struct ptrma_conn *conn, enum ptrma_kind kind,
				    const struct ptrma_access *access,
				    const struct ptrma_operands *operands);
/*
 * The next commonest: a message, or what that call has left to frames, in one request. It leaves
 * before its operation is filled in, which then goes to ptrma_post_sent(). False if it cannot now.
 */
bool ptrma_send_at_once(struct ptrma_conn *conn, const struct ptrma_request *request,
			const struct ptrma_operands *operands);
void ptrma_post_sent(struct ptrma_conn *conn, struct ptrma_op *op,
		     const struct ptrma_request *request);

/* Only queues, so it is safe in any upcall. */
void ptrma_post_later(struct ptrma_conn *conn, struct ptrma_op *op);
/* Cannot fail: whatever goes wrong from here on is the operation's status. */
void ptrma_post(struct ptrma_conn *conn, struct ptrma_op *op);

#endif
