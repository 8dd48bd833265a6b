/* SPDX-License-Identifier: MIT */
/*
 * Back-pressure at the receiver. Past its limits it pauses each sender that has a backlog of
 * unexpected messages. It resumes one whenever the application may be waiting for that sender.
 */
#ifndef PTRMA_CORE_BACKLOG_H
#define PTRMA_CORE_BACKLOG_H

#include "core/receive.h"

void ptrma_backlogs_init(struct ptrma_rx_queue *rx_queue);
/* Resumes every sender. */
void ptrma_backlogs_end(struct ptrma_rx_queue *rx_queue);
void ptrma_backlogs_drop(struct ptrma_conn *lost);

static inline bool ptrma_rx_queue_is_full(const struct ptrma_rx_queue *rx_queue)
{
	const struct ptrma_params *params = &rx_queue->domain->env.params;

	return rx_queue->unexpected_bytes > params->unexpected_size ||
	       rx_queue->unexpected_count >= params->unexpected_count;
}

/* Before a full queue keeps a message of `size` bytes. False if its sender ignores the pause. */
bool ptrma_backlog_admit(struct ptrma_rx_queue *rx_queue, struct ptrma_conn *conn,
			 struct ptrma_message_class class, size_t size);
/* After one of the peer's messages has left the queue. */
void ptrma_backlog_shrunk(struct ptrma_rx_queue *rx_queue, struct ptrma_peer *peer);
/* A receive or a peek has found no message. */
void ptrma_backlogs_missed(struct ptrma_rx_queue *rx_queue, const struct ptrma_receive_attr *attr);
/* The peer holds up our messages, so we may be waiting for each other. */
void ptrma_backlogs_yield_to(const struct ptrma_peer *peer);

#endif
