/* SPDX-License-Identifier: MIT */
/* A receive, and moving a matched message into it. rx_queue.c does the matching. */
#ifndef PTRMA_CORE_RECEIVE_H
#define PTRMA_CORE_RECEIVE_H

#include "core/match.h"
#include "core/op.h"

struct ptrma_rx_queue;

/* How a receive, or one message of a multi-receive buffer, has ended. */
struct ptrma_receipt {
	void *context;
	uint64_t flags; /* those it was posted with */
	bool tagged;
	bool has_message; /* not if it only releases a multi-receive buffer */
	bool releases;
	bool has_cq_data;
	void *buf;
	enum ptrma_status status; /* apart from those, as in struct ptrma_target */
	uint64_t len, overflow, tag, cq_data;
	struct ptrma_peer *peer;
	struct ptrma_ep *ep; /* at which the message arrived */
};

struct ptrma_rx_queue_upcalls {
	/* Each receipt uses up one reservation. The caller makes one for each receive. */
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
	struct ptrma_list backlogs; /* see backlog.h */
	struct ptrma_timer backlog_check;
	size_t remote_gets; /* under way */
	size_t min_multi_recv;
	bool closing;
	bool disconnected; /* its endpoint was a connected one, so no more will arrive */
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

/* A message as it arrived. */
struct ptrma_envelope {
	struct ptrma_ep *ep;
	struct ptrma_peer *peer;
	uint64_t tag, len, cq_data;
	bool has_cq_data;
	enum ptrma_status status;  /* an RTS fails with its connection */
	struct ptrma_conn *sender; /* NULL if the payload is the data */
	uint64_t rndv;
	const char *payload; /* for an RTS, a private copy of its spans */
	size_t payload_len;
};

struct ptrma_receive {
	struct ptrma_posted posted;
	struct ptrma_rx_queue *rx_queue;
	struct ptrma_peer *peer;
	void *context;
	uint64_t flags;
	bool tagged;
	bool active;		  /* it takes further messages */
	size_t remote_gets;	  /* under way into it */
	enum ptrma_status ending; /* a failure to report after them */
	size_t len, used, min_room;
	size_t iov_count;
	struct iovec iov[PTRMA_IOV_LIMIT];
};

/* NULL without memory. */
struct ptrma_receive *ptrma_receive_new(struct ptrma_rx_queue *rx_queue,
					const struct ptrma_receive_attr *attr);

/*
 * Whether it can take the message. If not, it was a multi-receive buffer without room, and has been
 * retired.
 */
bool ptrma_receive_admit(struct ptrma_receive *receive, const struct ptrma_envelope *envelope);
/* After admitting it. Returns whether the receive takes more messages; if not, it may be gone. */
bool ptrma_receive_fill(struct ptrma_receive *receive, const struct ptrma_envelope *envelope);
/* Takes no further messages. It ends with `status`, once those under way are in. */
void ptrma_receive_retire(struct ptrma_receive *receive, enum ptrma_status status);

/* Sends the FIN of an RTS, without reading the data. */
void ptrma_envelope_discard(const struct ptrma_envelope *envelope);
struct ptrma_receipt ptrma_envelope_receipt(const struct ptrma_envelope *envelope);

#endif
