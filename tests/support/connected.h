/* SPDX-License-Identifier: MIT */
/* Connected endpoints. Each takes the place of an open node's endpoint, on the same CQs. */
#ifndef TESTS_CONNECTED_H
#define TESTS_CONNECTED_H

#include "peer.h"

/* From fi_ptrma(7). */
#define CM_DATA_SIZE ((size_t)256)

struct cm_event {
	uint32_t type;
	int err; /* 0 unless it is an error entry */
	struct fid *fid;
	struct fi_info *info;
	size_t len;
	uint8_t data[CM_DATA_SIZE];
};

/* Sleeps until the node's EQ has an entry. */
struct cm_event cm_next(struct node *node);
/* The next entry is this event, of the node's endpoint or its passive one. */
struct cm_event cm_expect(struct node *node, uint32_t type);
void assert_no_event(struct node *node);

/* A receive for which no message will come. */
void do_post_idle_receive(struct node *node, void *arg);
/* One FI_SHUTDOWN comes, by which time that receive is canceled. No other entry is left. */
void do_await_shutdown(struct node *node, void *arg);

/* opts may be NULL throughout. The node's name is then that of its passive endpoint. */
void node_open_passive(struct node *node, const struct node_opts *opts);
/* For a request's info, which it frees; or with NULL, to connect. */
void node_open_connected(struct node *node, struct fi_info *request, const struct node_opts *opts);
/* Of a peer that is open. */
void peer_listen(struct peer *peer, const struct node_opts *opts);
/* Takes one request, and closes the passive endpoint. */
void peer_accept(struct peer *peer, const struct node_opts *opts);
/* Returns once both have FI_CONNECTED. */
void connect_to_peer(struct node *node, struct peer *peer, const struct node_opts *opts);

#endif
