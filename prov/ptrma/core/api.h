/* SPDX-License-Identifier: MIT */
/* What ofi/ calls in the core. Every call needs the domain's mutex, unless it says otherwise. */
#ifndef PTRMA_CORE_API_H
#define PTRMA_CORE_API_H

#include "core/conn.h"
#include "core/progress.h"

/* setup.c. The first two go without the mutex. */
int ptrma_domain_open(struct ptrma_domain *domain, struct ptrma_channel_upcalls *channel);
void ptrma_domain_close(struct ptrma_domain *domain);
/* At exit, with no mutex: finishes the domains that are still open, and stops their threads. */
void ptrma_domains_abandon(void);
int ptrma_ep_open(struct ptrma_ep *ep, struct ptrma_domain *domain,
		  const struct ptrma_ep_upcalls *up, const struct ptrma_listener_attr *attr,
		  size_t tx_depth);
/* Before the endpoint is enabled. If this fails, it keeps the name that it has. */
int ptrma_ep_set_address(struct ptrma_ep *ep, const union ptrma_address *address);
int ptrma_ep_enable(struct ptrma_ep *ep);
/* From now on, every operation of a peer is reported by served(). A drain must follow. */
int ptrma_ep_count_access(struct ptrma_ep *ep);

/* close.c */
/* The caller removes it from the list when it has waited. */
void ptrma_ep_add_closer(struct ptrma_ep *ep, struct ptrma_closer *closer,
			 const struct ptrma_tx *tx);
/*
 * As ptrma_progress_wait(), but the deadline moves on for as long as the closer's injects wait only
 * for a connected peer. A peer that is gone loses its connection, which fails them.
 */
bool ptrma_ep_wait_to_close(struct ptrma_ep *ep, const struct ptrma_closer *closer,
			    struct ptrma_wait *wait);
/*
 * Lets injects and replies leave, which may sleep without the mutex, and writes the statistics.
 * Returns why an inject was lost meanwhile.
 */
enum ptrma_status ptrma_ep_finish(struct ptrma_ep *ep);
void ptrma_ep_close(struct ptrma_ep *ep);

/* pause.c. NULL unless this is a message, and its receiver has paused such messages. */
struct ptrma_pause *ptrma_pause_of(struct ptrma_conn *conn, const struct ptrma_transfer *transfer);
bool ptrma_pause_refuses(struct ptrma_pause *pause, const struct ptrma_tx *tx,
			 const struct ptrma_transfer *transfer);

/* datagram.c. Copies the message, or drops it. ptrma_domain_drain() must follow. */
int ptrma_datagram_send(struct ptrma_conn *conn, struct ptrma_tx *tx,
			const struct ptrma_transfer *transfer);

/* cancel.c. False unless a queued operation with this context had not begun, and has ended. */
bool ptrma_tx_cancel(const struct ptrma_tx *tx, const void *context);

/* addresses.c */
/* As ptrma_ep_conn(), but also on the address's first use. */
int ptrma_ep_reach(struct ptrma_ep *ep, fi_addr_t addr, struct ptrma_conn **conn);
void ptrma_ep_forget_address(struct ptrma_ep *ep, fi_addr_t addr);
/* Forgets each address that no longer has the name that it was first used with. */
void ptrma_ep_recheck_addresses(struct ptrma_ep *ep);

/* Makes address 0 of a connected endpoint lead to its connection. False without memory. */
bool ptrma_ep_set_only_conn(struct ptrma_ep *ep, struct ptrma_conn *conn);

/* connected.c. Unless they fail, the upcalls tell the rest. ptrma_domain_drain() must follow. */
int ptrma_ep_connect(struct ptrma_ep *ep, const struct ptrma_name *name);
/* `request` is a parked handshake, which it owns if it succeeds. */
int ptrma_ep_accept(struct ptrma_ep *ep, struct ptrma_handshake *request);
/* First as ptrma_ep_finish(), and with its result. */
enum ptrma_status ptrma_ep_shut_down(struct ptrma_ep *ep);

/* events.c. When a receive context closes, so that local peers learn of that. */
void ptrma_ep_refuse_events(struct ptrma_ep *ep, unsigned int context);
/*
 * Before its connections end: takes the event of every access that a local peer has begun, and lets
 * it begin no other. May sleep without the mutex, up to FI_PTRMA_TIMEOUT if that peer is stopped.
 */
void ptrma_ep_take_last_events(struct ptrma_ep *ep);

/* regions.c */
int ptrma_domain_add_region(struct ptrma_domain *domain, struct ptrma_region *region);
/* May sleep without the mutex. After -FI_EBUSY the region is out of reach; call again later. */
int ptrma_domain_remove_region(struct ptrma_domain *domain, struct ptrma_region *region);
/* From now on every remote write to the region is reported with `counter`. Errors as above. */
int ptrma_domain_count_region(struct ptrma_domain *domain, struct ptrma_region *region,
			      void *counter);

/*
 * origin.c. Appends the operation to the queue, and starts it if nothing is ahead. What goes wrong
 * from here on is its status. `may_sleep`: for a moment, on a stripe. Returns whether it has
 * completed by the local path. ptrma_domain_drain() must follow.
 */
bool ptrma_queue_post(struct ptrma_queue *queue, struct ptrma_op *op, bool may_sleep);

/*
 * Peers give no notice of leaving a region, as that would slow every access. So this naps without
 * the mutex, and the caller looks again. *waited is 0 at first. False at FI_PTRMA_TIMEOUT.
 */
bool ptrma_domain_await_vacancy(struct ptrma_domain *domain, uint64_t *waited);

#endif
