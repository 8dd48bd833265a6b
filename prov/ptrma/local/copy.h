/* SPDX-License-Identifier: MIT */
/*
 * Copies between processes by the kernel. One must never reach a process that has inherited a dead
 * peer's PID. So a write leads with the peer's guard page, and stops there in any other process.
 * A short read saves that page's cost, and checks afterwards that the peer still lives. None needs
 * the mutex.
 */
#ifndef PTRMA_LOCAL_COPY_H
#define PTRMA_LOCAL_COPY_H

#include "local/local.h"

/* What a local access may return beside an enum ptrma_status. */
enum {
	/* Nothing was moved, and the operation goes on by frames. */
	PTRMA_LOCAL_REFUSED = -1,
	/*
	 * The kernel could not reach the peer's range. It may be unmapped, or memory that a driver
	 * has mapped. Only the peer can tell, so the operation goes on by frames.
	 */
	PTRMA_LOCAL_FAULTED = -2,
	/* Nothing was moved, because somebody holds the stripe. */
	PTRMA_LOCAL_BUSY = -3,
};

/* A page at a random address, by which a copy knows that a PID still means this process. */
struct ptrma_guard {
	uint64_t cookie;
	char sink;
};

struct ptrma_guard *ptrma_guard_create(void);
/* `guard` may be NULL. */
void ptrma_guard_destroy(struct ptrma_guard *guard);

bool ptrma_copy_is_allowed(struct ptrma_local_peer *peer);
/* The first opens the peer's page map, which the second needs and the third closes. */
bool ptrma_copy_has_pagemap(struct ptrma_local_peer *peer);
bool ptrma_copy_pages_are_private(const struct ptrma_local_peer *peer, uint64_t address,
				  size_t len);
void ptrma_copy_close_pagemap(struct ptrma_local_peer *peer);
/* A fault sets *len to the bytes before it. */
int ptrma_copy_by_kernel(struct ptrma_local_peer *peer, void *local, uint64_t address, size_t *len,
			 bool write);
#define PTRMA_COPY_ROWS_MAX 128

/* Reads `count` rows, a stride apart, and leaves no gap between them. False if any has failed. */
bool ptrma_copy_rows(const struct ptrma_local_peer *peer, void *local, uint64_t address, size_t len,
		     uint64_t stride, size_t count);
/* Reads memory that the peer has named in a frame. */
int ptrma_local_get(struct ptrma_local_peer *peer, void *local, uint64_t address, size_t len);

#endif
