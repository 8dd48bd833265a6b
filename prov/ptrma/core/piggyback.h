/* SPDX-License-Identifier: MIT */
/*
 * Small operations inside a control call, to be applied when the target's upper layer says so. The
 * call holds their requests, one after another; the answer, for each a status byte and its data.
 */
#ifndef PTRMA_CORE_PIGGYBACK_H
#define PTRMA_CORE_PIGGYBACK_H

#include "core/conn.h"

#define PTRMA_PIGGYBACK_MAX (2 * PTRMA_KIB)

/* Moves from the front of `ops` to `bundle` those that fit. Returns the bytes they will take. */
size_t ptrma_piggyback_gather(struct ptrma_list *ops, struct ptrma_list *piggyback);
void ptrma_piggyback_pack(struct ptrma_conn *conn, struct ptrma_list *piggyback, char *body);
/* Completes them all: from the answer, or with `status` if that is a failure. */
void ptrma_piggyback_complete(struct ptrma_ep *ep, struct ptrma_list *piggyback,
			      enum ptrma_status status, const char *answer, size_t len);

/* The target's place in a bundle and in its answer. */
struct ptrma_piggyback_run {
	const char *next, *end;
	char *answer;
};

/* Checks the requests. Returns the length of their answer, or -1. */
ssize_t ptrma_piggyback_check(const char *body, size_t len);
/* False if a peer holds a stripe: call again later. */
bool ptrma_piggyback_apply(struct ptrma_conn *conn, struct ptrma_piggyback_run *run);

#endif
