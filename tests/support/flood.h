/* SPDX-License-Identifier: MIT */
/* More messages than their receiver wants to hold. Message number i has the tag i. */
#ifndef TESTS_FLOOD_H
#define TESTS_FLOOD_H

#include "mail.h"

#define FLOOD_LIMIT (256 * KIB)
/* A bound for what a waiting message takes beside its data. */
#define MESSAGE_OVERHEAD ((size_t)320)

struct flood {
	size_t len;   /* of each; up to INJECT_SIZE they are injects */
	size_t count; /* sent so far, or to be received */
	bool newest_first;
};

/* Sends are only counted, and the target does not poll. The first has FLOOD_LIMIT as its limit. */
void flood_open(struct pair *pair, uint64_t caps);
void flood_open_unlimited(struct pair *pair, uint64_t caps);

const uint8_t *flood_bytes(size_t number);
ssize_t flood_send_one(struct node *node, fi_addr_t to, struct flood *flood);
/* Retries until `count` have been sent in all. */
void flood_send(struct node *node, fi_addr_t to, struct flood *flood, size_t count);
/* Until a send is refused although all earlier ones are complete. */
void flood_until_paused(struct pair *pair, struct flood *flood);
/* Returns when the origin has heard all that the target has said so far. */
void flood_sync(struct pair *pair);

/* Receives and checks a whole struct flood. */
void flood_receive(struct node *node, void *flood);
/* The same in the target, followed by flood_sync(). */
void flood_drain(struct pair *pair, struct flood *flood);

#endif
