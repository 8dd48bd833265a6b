/* SPDX-License-Identifier: MIT */
/* Messages at their receiver: posted receives, and messages that came before theirs. */
#ifndef PTRMA_CORE_RX_QUEUE_H
#define PTRMA_CORE_RX_QUEUE_H

#include "core/match.h"
#include "core/op.h"
#include "core/peer.h"
#include "core/wire.h"

/* The return of this loan, which never exists, says that the receiver is no longer crowded. */
#define PTRMA_RNDV_RESUME 0

struct ptrma_domain;
struct ptrma_rx_queue;
struct ptrma_conn;
struct ptrma_ep;

/* How a receive, or one message of a multi-receive buffer, has ended. */
struct ptrma_receipt {
	void *context;
	uint64_t flags; /* those it was posted with */
	bool tagged;
	bool has_message; /* not if it only releases a multi-receive buffer */
	bool releases;
	bool has_cq_data;
	enum ptrma_status status;
	void *buf;
	uint64_t len, overflow, tag, cq_data;
	struct ptrma_peer *peer;
	struct ptrma_ep *ep; /* at which the message arrived */
};

struct ptrma_rx_queue_upcalls {
	/* Each receipt uses up one reservation. The caller makes one for each receive that it
	 * posts. */
	bool (*reserve)(struct ptrma_rx_queue *rx_queue);
	void (*unreserve)(struct ptrma_rx_queue *rx_queue);
	void (*received)(struct ptrma_rx_queue *rx_queue, const struct ptrma_receipt *receipt);
};

struct ptrma_rx_queue {
	struct ptrma_domain *domain;
	const struct ptrma_rx_queue_upcalls *up;
	struct ptrma_matcher matchers[2]; /* untagged, tagged */
	struct ptrma_list claimed;
	struct ptrma_list spare;
	size_t unexpected_count, unexpected_bytes;
	size_t remote_gets; /* loans being read */
	size_t min_multi_recv;
	bool closing;
};

struct ptrma_receive_attr {
	const struct iovec *iov;
	size_t iov_count, len;
	bool tagged;
	uint64_t tag, ignore;
	struct ptrma_peer *peer; /* NULL: any */
	uint64_t flags; /* libfabric's: FI_MULTI_RECV, FI_PEEK, FI_CLAIM and FI_DISCARD are read */
	void *context;
};

void ptrma_rx_queue_init(struct ptrma_rx_queue *rx_queue, struct ptrma_domain *domain,
			 const struct ptrma_rx_queue_upcalls *up);
/* With no pull under way. Loans that it holds go back unread. */
void ptrma_rx_queue_destroy(struct ptrma_rx_queue *rx_queue);

/* For a shared inbox, after closing one of its ports: drops the messages that came by it. */
void ptrma_rx_queue_forget_ep(struct ptrma_rx_queue *rx_queue, const struct ptrma_ep *ep);

/* On an error the reservation is still the caller's. ptrma_domain_drain() must follow. */
int ptrma_rx_queue_post(struct ptrma_rx_queue *rx_queue, const struct ptrma_receive_attr *attr);
/* False if no receive with this context is still unmatched. */
bool ptrma_rx_queue_cancel(struct ptrma_rx_queue *rx_queue, void *context);

/* For the engine. */
enum ptrma_status ptrma_rx_queue_arrive(struct ptrma_rx_queue *rx_queue, struct ptrma_conn *conn,
					const struct ptrma_request *request, const char *payload);
/* Whether the source should keep its data until there is a receive for it. */
bool ptrma_rx_queue_backpressure(const struct ptrma_rx_queue *rx_queue,
				 const struct ptrma_peer *peer);
void ptrma_remote_get_done(const struct ptrma_op *op);
void ptrma_rx_queue_sender_lost(struct ptrma_conn *conn, enum ptrma_status status);

#endif
