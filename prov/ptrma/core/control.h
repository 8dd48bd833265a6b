/* SPDX-License-Identifier: MIT */
/*
 * The control channel: calls and their answers. They pass by queued data and need no credit, and
 * an answer can come much later than those to later calls. The engine does not read their bodies.
 */
#ifndef PTRMA_CORE_CONTROL_H
#define PTRMA_CORE_CONTROL_H

#include "util/list.h"
#include "util/stats.h"
#include "util/status.h"

#include <stdint.h>

struct ptrma_conn;
struct ptrma_op;

struct ptrma_control_msg {
	struct ptrma_list node;
	struct ptrma_conn *conn;
	uint64_t id;
	/* A call is delivered only when so many requests of its connection have been applied. */
	uint64_t after;
	enum ptrma_status status; /* of an answer or a return */
	uint8_t type, path;	  /* for the wire */
	/* For a call of ours: told once, with a failure if the connection ends. The engine frees
	 * it. */
	void (*answered)(struct ptrma_control_msg *call, enum ptrma_status status, const char *body,
			 size_t len);
	void *owner, *subject;
	uint64_t tag;
	size_t len;
	char body[];
};

struct ptrma_control_upcalls {
	/* The callee owns the call, and must answer it unless the peer is lost first. */
	void (*called)(struct ptrma_control_upcalls *up, struct ptrma_control_msg *call);
	/* `local rank`: the one that the peer had on this domain's lock words. */
	void (*conn_lost)(struct ptrma_control_upcalls *up, struct ptrma_conn *conn,
			  enum ptrma_status status, unsigned int local_rank);
	/* For an operation that has an epoch. */
	void (*op_done)(const struct ptrma_op *op);
};

struct ptrma_control {
	struct ptrma_list unsent;	 /* calls and answers */
	struct ptrma_list awaited;	 /* our calls that have left */
	struct ptrma_list early;	 /* the peer's calls that have overtaken their requests */
	size_t unanswered;		 /* the peer's calls */
	struct ptrma_list lock_requests; /* the upper layer's */
};

/* To be freed with free(). Room for a body of `len`, which may be lowered. NULL without memory. */
struct ptrma_control_msg *ptrma_control_msg_new(size_t len);

/* These only queue, so they are safe in any upcall; ptrma_domain_drain() sends. */
void ptrma_control_call(struct ptrma_conn *conn, struct ptrma_control_msg *call);
/* `answer` may be the call itself, with its body replaced. */
void ptrma_control_answer(const struct ptrma_control_msg *call, struct ptrma_control_msg *answer,
			  enum ptrma_status status);

/* `note` has the lender, the loan's handle as its id, and a status. */
void ptrma_control_finish_rndv(struct ptrma_control_msg *fin, enum ptrma_path path);

/* Lets so many requests with CQ data pass a full CQ. Without memory they wait as usual. */
void ptrma_control_announce_closing(struct ptrma_conn *conn, uint64_t requests);

/* For peer.c. */
void ptrma_control_init(struct ptrma_control *control);
void ptrma_control_receive(struct ptrma_conn *conn, const char *frame, size_t len);
void ptrma_control_run(struct ptrma_conn *conn);
/* Empties the channel, and moves our calls to `calls` for ptrma_control_fail(). */
void ptrma_control_reset(struct ptrma_conn *conn, struct ptrma_list *calls);
void ptrma_control_fail(struct ptrma_list *calls, enum ptrma_status status);

#endif
