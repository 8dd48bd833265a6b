/* SPDX-License-Identifier: MIT */
/* What inbox.c, which matches, shares with receive.c, which moves the data. */
#ifndef PTRMA_CORE_RECEIVE_H
#define PTRMA_CORE_RECEIVE_H

#include "core/rx_queue.h"

/* A message as it arrived. */
struct ptrma_envelope {
	struct ptrma_ep *ep;
	struct ptrma_peer *peer;
	uint64_t tag, len, cq_data;
	bool has_cq_data;
	enum ptrma_status status;  /* a loan that was lost with its connection */
	struct ptrma_conn *sender; /* NULL if the payload is the data */
	uint64_t rndv;
	const char *payload; /* for a loan, a private copy of its spans */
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
/* After admitting it. Returns whether the receive takes further messages; if not, it may be gone.
 */
bool ptrma_receive_fill(struct ptrma_receive *receive, const struct ptrma_envelope *envelope);
/* Takes no further messages. It ends with `status`, once those under way are in. */
void ptrma_receive_retire(struct ptrma_receive *receive, enum ptrma_status status);

/* Returns a loan without reading it. */
void ptrma_envelope_discard(const struct ptrma_envelope *envelope);
struct ptrma_receipt ptrma_envelope_receipt(const struct ptrma_envelope *envelope);

#endif
