/* SPDX-License-Identifier: MIT */
/* An endpoint as the engine sees it: a station, its peers and its operations. */
#ifndef PTRMA_CORE_EP_H
#define PTRMA_CORE_EP_H

#include "core/domain.h"
#include "core/rx_queue.h"
#include "link/connect/listener.h"

struct ptrma_port;
struct ptrma_peer;

/* A peer's operation that this process has applied. */
struct ptrma_event {
	enum ptrma_kind kind;
	unsigned int context;
	uint64_t len;
	bool has_cq_data;
	uint64_t cq_data;
	struct ptrma_source *source;
};

struct ptrma_port_upcalls {
	/* Exactly one of these two for each operation posted; the second at close. */
	void (*complete)(struct ptrma_port *port, const struct ptrma_op *op);
	void (*discard)(struct ptrma_port *port, const struct ptrma_op *op);
	/* The name at an address, or NULL. */
	const struct ptrma_name *(*name_of)(struct ptrma_port *port, fi_addr_t addr);
	/* NULL if there is no such receive context. */
	struct ptrma_inbox *(*inbox_at)(struct ptrma_port *port, unsigned int context);
	/*
	 * For CQ data: 0, -FI_ENOCQ, or -FI_EAGAIN with a promise to poll once there is room. With
	 * `overfill` the limit is far higher.
	 */
	int (*event_room)(struct ptrma_port *port, unsigned int context, bool overfill);
	void (*served)(struct ptrma_port *port, const struct ptrma_event *event);
	void (*region_written)(void *counter);
};

#define PTRMA_PEERS_PER_PAGE 512

struct ptrma_port {
	struct ptrma_engine *engine;
	const struct ptrma_port_upcalls *up;
	struct ptrma_list node;
	struct ptrma_station station;
	struct ptrma_stats stats;
	struct ptrma_timer report; /* FI_PTRMA_STATS_INTERVAL */
	bool finished, closing;

	struct ptrma_list peers;
	struct ptrma_peer *by_id;
	/* By fi_addr_t, in pages, so that an address that is never contacted costs nothing here. */
	struct ptrma_peer ***by_addr;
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

int ptrma_port_open(struct ptrma_port *port, struct ptrma_engine *engine,
		    const struct ptrma_port_upcalls *up, const struct ptrma_station_attr *attr,
		    size_t op_limit);
/* `counts_access`: every operation of a peer is to be reported by served(). */
int ptrma_port_enable(struct ptrma_port *port, bool counts_access);
/* The caller removes it from the list when it has waited. */
void ptrma_port_add_closer(struct ptrma_port *port, struct ptrma_closer *closer, const void *owner);
/*
 * As ptrma_progress_wait(), but the deadline moves on for as long as the closer's injects wait only
 * for a connected peer. One that is gone loses its connection, which fails them.
 */
bool ptrma_port_wait_to_close(struct ptrma_port *port, const struct ptrma_closer *closer,
			      struct ptrma_wait *wait);
void ptrma_port_inject_failed(struct ptrma_port *port, const struct ptrma_op *op);
/*
 * Lets injects and replies leave, which may sleep without the lock, and writes the statistics.
 * Returns why an inject was lost meanwhile.
 */
enum ptrma_status ptrma_port_finish(struct ptrma_port *port);
void ptrma_port_close(struct ptrma_port *port);

static inline void ptrma_port_discharge(struct ptrma_port *port)
{
	if (!--port->obligations)
		ptrma_cond_wake(&port->discharged);
}

/* To be freed; NULL without memory. */
char *ptrma_port_format_stats(struct ptrma_port *port);

static inline struct ptrma_peer *ptrma_port_peer(const struct ptrma_port *port, fi_addr_t addr)
{
	struct ptrma_peer **page = addr / PTRMA_PEERS_PER_PAGE < port->page_count
					   ? port->by_addr[addr / PTRMA_PEERS_PER_PAGE]
					   : NULL;

	return page ? page[addr % PTRMA_PEERS_PER_PAGE] : NULL;
}

int ptrma_port_bind_peer(struct ptrma_port *port, fi_addr_t addr, struct ptrma_peer **peer);

/* As ptrma_port_peer(), but also on the address's first use. */
static inline int ptrma_port_reach(struct ptrma_port *port, fi_addr_t addr,
				   struct ptrma_peer **peer)
{
	*peer = ptrma_port_peer(port, addr);
	return *peer ? 0 : ptrma_port_bind_peer(port, addr, peer);
}

int ptrma_port_source(struct ptrma_port *port, fi_addr_t addr, struct ptrma_source **source);
void ptrma_port_unbind_peer(struct ptrma_port *port, fi_addr_t addr);
/* Unbinds each address that no longer has the name that it was bound with. */
void ptrma_port_recheck_peers(struct ptrma_port *port);

int ptrma_port_add_op(struct ptrma_port *port);

/* An operation to fill in; it stays spare until it begins. -FI_EAGAIN at the limit. */
static inline int ptrma_port_next_op(struct ptrma_port *port, bool past_limit, struct ptrma_op **op)
{
	int ret = 0;

	if (port->queued_ops >= port->op_limit && !past_limit)
		return -FI_EAGAIN;
	if (ptrma_list_empty(&port->spare_ops))
		ret = ptrma_port_add_op(port);

	*op = ptrma_list_first(&port->spare_ops, struct ptrma_op, node);
	return ret;
}

/* The same if there is one at hand, or NULL. */
static inline struct ptrma_op *ptrma_port_spare_op(const struct ptrma_port *port)
{
	return port->queued_ops >= port->op_limit || ptrma_list_empty(&port->spare_ops)
		       ? NULL
		       : ptrma_list_first(&port->spare_ops, struct ptrma_op, node);
}

/* An operation that has begun must be posted or completed. */
void ptrma_op_begin(struct ptrma_port *port, struct ptrma_op *op);
void ptrma_op_hold(struct ptrma_port *port, struct ptrma_op *op);
void ptrma_op_complete(struct ptrma_port *port, struct ptrma_op *op);
/* Tells the upper layer. Reads only owner, kind, flags, context, len, status and path. */
void ptrma_op_report(struct ptrma_port *port, const struct ptrma_op *op);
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
enum ptrma_step ptrma_apply_at_once(struct ptrma_peer *peer, enum ptrma_kind kind,
				    const struct ptrma_access *access,
				    const struct ptrma_operands *operands);
/*
 * The next commonest: a message, or what that call has left to frames, in one request. It leaves
 * before its operation is filled in, which then goes to ptrma_post_sent(). False if it cannot now.
 */
bool ptrma_send_at_once(struct ptrma_peer *peer, const struct ptrma_request *request,
			const struct ptrma_operands *operands);
void ptrma_post_sent(struct ptrma_peer *peer, struct ptrma_op *op,
		     const struct ptrma_request *request);

/* Only queues, so it is safe in any upcall. */
void ptrma_post_later(struct ptrma_peer *peer, struct ptrma_op *op);
/* Cannot fail: whatever goes wrong from here on is the operation's status. */
void ptrma_post(struct ptrma_peer *peer, struct ptrma_op *op);

#endif
