/* SPDX-License-Identifier: MIT */
/*
 * A forked process with a node of its own, which runs functions when told to by a pipe. Between
 * them it is blocked on that pipe and makes no libfabric call, unless it was asked to poll.
 *
 * Fork every peer before opening objects or starting threads: ThreadSanitizer cannot follow a
 * child of a threaded process.
 */
#ifndef TESTS_PEER_H
#define TESTS_PEER_H

#include <sys/types.h>

#include "node.h"

struct peer {
	pid_t pid;
	int commands, replies;
	bool stopped;
	bool borrowed;	    /* forked by another process, which waits for its end */
	struct node *local; /* set if the peer is the caller itself */
	struct name name;   /* after peer_open() */
};

/* Runs in the peer, on a copy of the argument that is then copied back. It may assert. */
typedef void peer_fn(struct node *node, void *arg);

void peer_fork(struct peer *peer);
void peer_fork_as_nobody(struct peer *peer);
/* Lets the caller's own open node stand in for a peer. */
void peer_wrap(struct peer *peer, struct node *node);
void peer_open(struct peer *peer, const struct node_opts *opts);
void peer_close(struct peer *peer);
/* Closes the node if it is open, and asserts that the process ends cleanly. */
void peer_exit(struct peer *peer);

void peer_call(struct peer *peer, peer_fn *fn, void *arg, size_t size);
/* The two halves of peer_call(), to keep several peers busy at once. */
void peer_start(struct peer *peer, peer_fn *fn, void *arg, size_t size);
void peer_finish(struct peer *peer, void *arg, size_t size);

/* Whether the peer reads its transmit CQ, which must stay empty, while it has nothing to do. */
void peer_poll(struct peer *peer, bool on);

/* The peer's memory, reached without libfabric. */
void peer_read(struct peer *peer, void *buf, const void *remote, size_t len);
void peer_write(struct peer *peer, void *remote, const void *buf, size_t len);

/* These return once the signal has taken effect. */
void peer_kill(struct peer *peer);
void peer_stop(struct peer *peer);
void peer_continue(struct peer *peer);

#endif
