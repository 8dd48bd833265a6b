/* SPDX-License-Identifier: MIT */
/*
 * Small operations inside a control call, to be applied when the target's upper layer says so. The
 * call holds their requests, one after another; the answer, for each a status byte and its data.
 */
#ifndef PTRMA_CORE_PIGGYBACK_H
#define PTRMA_CORE_PIGGYBACK_H

#include "core/conn.h"

#define PTRMA_BUNDLE_MAX (2 * PTRMA_KIB)

/* Moves from the front of `ops` to `bundle` those that fit. Returns the bytes they will take. */
size_t ptrma_bundle_gather(struct ptrma_list *ops, struct ptrma_list *bundle);
void ptrma_bundle_pack(struct ptrma_peer *peer, struct ptrma_list *bundle, char *body);
/* Completes them all: from the answer, or with `status` if that is a failure. */
void ptrma_bundle_complete(struct ptrma_port *port, struct ptrma_list *bundle,
			   enum ptrma_status status, const char *answer, size_t len);

/* The target's place in a bundle and in its answer. */
struct ptrma_bundle_run {
	const char *next, *end;
	char *answer;
};

/* Checks the requests. Returns the length of their answer, or -1. */
ssize_t ptrma_bundle_check(const char *body, size_t len);
/* False if a peer holds a stripe: call again later. */
bool ptrma_bundle_apply(struct ptrma_peer *peer, struct ptrma_bundle_run *run);

#endif
