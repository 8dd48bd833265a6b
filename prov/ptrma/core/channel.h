/* SPDX-License-Identifier: MIT */
/*
 * The control channel, which is all that sync/ sees of the core. A control message needs no credit
 * and passes queued data. Its reply can come much later than those to later messages. The core does
 * not read their bodies. Every call needs the domain's mutex, and only queues work, so it is safe
 * in any upcall.
 */
#ifndef PTRMA_CORE_CHANNEL_H
#define PTRMA_CORE_CHANNEL_H

#include "local/local.h"
#include "util/stats.h"
#include "util/work.h"

struct ptrma_conn;
struct ptrma_ep;
struct ptrma_tx;

/* A point in the requests that one queue has sent on a connection. Zero is the beginning. */
struct ptrma_position {
	uint16_t queue;
	uint64_t requests;
};

struct ptrma_control_msg;

typedef void ptrma_reply_fn(struct ptrma_control_msg *msg, enum ptrma_status status,
			    const char *body, size_t len);

struct ptrma_control_msg {
	struct ptrma_list node;
	struct ptrma_conn *conn;
	uint64_t id;
	struct ptrma_position after; /* the target takes the message only once it is this far */
	enum ptrma_status status;    /* of a reply */
	bool delay_reply; /* nobody waits for it, or for the acks of the requests that it follows */
	uint8_t type, path; /* the core's own */
	/* Called once, with a failure if the connection ends. The core then frees the message. */
	ptrma_reply_fn *on_reply;
	void *owner, *subject;
	uint64_t tag;
	size_t len;
	char body[];
};

/* What an operation carries for the epoch that it belongs to. */
struct ptrma_epoch_ref {
	void *epoch; /* NULL: none */
	uint64_t ticket;
	bool borrows;	/* it uses the caller's buffers until it completes */
	bool own_error; /* FI_PTRMA_OWN_ERROR */
};

struct ptrma_channel_upcalls {
	/* The callee owns the message, and must reply unless the connection is lost first. */
	void (*received)(struct ptrma_channel_upcalls *up, struct ptrma_control_msg *msg);
	/* `local_rank`: the one that the peer had on this domain's lock words. */
	void (*conn_lost)(struct ptrma_channel_upcalls *up, struct ptrma_ep *ep,
			  struct ptrma_conn *conn, enum ptrma_status status,
			  unsigned int local_rank);
	void (*op_done)(const struct ptrma_epoch_ref *ref, enum ptrma_status status);
	/* It may have touched a lock word since its connection was lost, and has died there. */
	void (*local_rank_left)(struct ptrma_channel_upcalls *up, unsigned int local_rank);
};

/* control.c */

/* To be freed with free(). Room for a body of `len`, which may be lowered. NULL without memory. */
struct ptrma_control_msg *ptrma_control_msg_new(size_t len);
/* On its `conn`. */
void ptrma_control_send(struct ptrma_control_msg *msg);
/* `reply` may be the message itself, with its body replaced. */
void ptrma_control_reply(const struct ptrma_control_msg *msg, struct ptrma_control_msg *reply,
			 enum ptrma_status status);

/* epochs.c */

struct ptrma_local *ptrma_channel_local(struct ptrma_ep *ep);
struct ptrma_stats *ptrma_channel_stats(struct ptrma_ep *ep);
/* One for each hazard slot. NULL without memory. */
struct ptrma_local_stats *ptrma_channel_local_stats(struct ptrma_ep *ep);
/* Runs it at the application's next poll, or after FI_PTRMA_FLUSH_DELAY. */
void ptrma_channel_delay(struct ptrma_ep *ep, struct ptrma_work *work);

enum ptrma_status ptrma_channel_open(struct ptrma_ep *ep, fi_addr_t addr, struct ptrma_conn **conn);
/* NULL if the address has not been used yet. */
struct ptrma_conn *ptrma_channel_find(const struct ptrma_ep *ep, fi_addr_t addr);
/* Connects even with nothing to send, so that the peer's death is noticed. */
void ptrma_channel_watch(struct ptrma_conn *conn);
void ptrma_channel_abort(struct ptrma_conn *conn, enum ptrma_status status);
/* Whether it is about to be lost. Asking the kernel costs a system call. */
bool ptrma_channel_is_failing(const struct ptrma_conn *conn, bool ask_kernel);
bool ptrma_channel_same_peer(const struct ptrma_conn *a, const struct ptrma_conn *b);
/* NULL unless it is connected, on this host. `conn` may be NULL. */
struct ptrma_local_peer *ptrma_channel_local_peer(const struct ptrma_conn *conn);
/* Whether it is connected, by another link than those. */
bool ptrma_channel_is_remote(const struct ptrma_conn *conn);
/* A list for the caller, which lasts as long as the connection. */
struct ptrma_list *ptrma_channel_lock_requests(struct ptrma_conn *conn);

/*
 * Sets after->requests so that a message follows what after->queue has in flight. False if the
 * queue also has operations that the message would pass. `conn` may be NULL.
 */
bool ptrma_channel_position(const struct ptrma_conn *conn, struct ptrma_position *after);

/* Empties a list of held operations: posts them to `conn`, or fails them if `status` says so. */
void ptrma_channel_release(struct ptrma_conn *conn, struct ptrma_list *ops,
			   enum ptrma_status status);

/* cancel.c. Ends the held operation that has this context; false if there is none. */
bool ptrma_channel_cancel(struct ptrma_list *ops, const struct ptrma_tx *tx, const void *context);

/*
 * piggyback.c: small operations inside a control message, which the target applies when its sync/
 * says so. The message holds their requests, and the reply a status byte and the data for each.
 */

/*
 * Moves from the front of `ops` to `taken` those that fit, and sets the position that their message
 * must follow. Returns the bytes that they will take.
 */
size_t ptrma_piggyback_gather(const struct ptrma_conn *conn, struct ptrma_list *ops,
			      struct ptrma_list *taken, struct ptrma_position *after);
void ptrma_piggyback_pack(struct ptrma_conn *conn, struct ptrma_list *ops, char *body);
/* Completes them all: from the reply, or with `status` if that is a failure. */
void ptrma_piggyback_complete(const struct ptrma_conn *conn, struct ptrma_list *ops,
			      enum ptrma_status status, const char *reply, size_t len);

/* The target's place in the requests and in their reply. */
struct ptrma_piggyback_run {
	const char *next, *end;
	char *reply;
};

/* Checks the requests. Returns the length of their reply, or -1. */
ssize_t ptrma_piggyback_check(const char *body, size_t len);
/* False if a peer holds a stripe: call again later. */
bool ptrma_piggyback_apply(struct ptrma_conn *conn, struct ptrma_piggyback_run *run);

#endif
