/* SPDX-License-Identifier: MIT */
/* Messages at their receiver: posted receives, and messages that came before theirs. */
#ifndef PTRMA_CORE_RX_QUEUE_H
#define PTRMA_CORE_RX_QUEUE_H

#include "core/receive.h"

void ptrma_rx_queue_init(struct ptrma_rx_queue *rx_queue, struct ptrma_domain *domain,
			 const struct ptrma_rx_queue_upcalls *up);
/* Cancels the posted receives, and from now on each that finds no message waiting. */
void ptrma_rx_queue_disconnect(struct ptrma_rx_queue *rx_queue);
/* With no remote get under way. Each RTS that it holds gets a FIN, unread. */
void ptrma_rx_queue_destroy(struct ptrma_rx_queue *rx_queue);

/* Appends an endpoint's receives and messages. ptrma_domain_drain() must follow. */
void ptrma_rx_queue_merge(struct ptrma_rx_queue *shared, struct ptrma_rx_queue *own);
/* For a shared queue, after closing one of its endpoints: drops the messages that came by it. */
void ptrma_rx_queue_forget_ep(struct ptrma_rx_queue *rx_queue, const struct ptrma_ep *ep);

/* On an error the reservation is still the caller's. ptrma_domain_drain() must follow. */
int ptrma_rx_queue_post(struct ptrma_rx_queue *rx_queue, const struct ptrma_receive_attr *attr);
/* False if no receive with this context is still unmatched. */
bool ptrma_rx_queue_cancel(struct ptrma_rx_queue *rx_queue, void *context);

/* For the core. */
enum ptrma_status ptrma_rx_queue_arrive(struct ptrma_rx_queue *rx_queue, struct ptrma_conn *conn,
					const struct ptrma_request *request, const char *payload);
void ptrma_rx_queue_sender_lost(struct ptrma_conn *conn, enum ptrma_status status);

#endif
