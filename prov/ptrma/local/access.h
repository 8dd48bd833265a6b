/* SPDX-License-Identifier: MIT */
/*
 * The local path: the origin itself reads or writes the target's memory. The caller is inside the
 * handle, and need not hold the mutex.
 */
#ifndef PTRMA_LOCAL_ACCESS_H
#define PTRMA_LOCAL_ACCESS_H

#include "local/copy.h"
#include "local/handle.h"
#include "local/transfer.h"

/* One call moves at most so much, so that neither the owner's close nor a poll waits long. */
#define PTRMA_LOCAL_BUDGET (4 * PTRMA_MIB)

/* A contiguous range of an operation. */
struct ptrma_access {
	enum ptrma_kind kind;
	uint8_t op, datatype;
	struct ptrma_iov iov;
	uint64_t patience; /* how long an atomic may sleep for its stripe */
	char *bounce;	   /* for an atomic by kernel copy; NULL: a little of the stack */
	size_t bounce_len;
};

/* False for a wrong access, which goes by frames so that its target judges it. */
static inline bool ptrma_handle_covers(const struct ptrma_handle *handle, enum ptrma_kind kind,
				       unsigned int op, const struct ptrma_iov *iov)
{
	return iov->key == handle->key &&
	       !ptrma_bounds_check(&handle->bounds, iov->addr, iov->reach,
				   ptrma_kind_rights(kind, op));
}

/* What decides between frames and a copy by the kernel. */
struct ptrma_shape {
	enum ptrma_kind kind;
	uint64_t len, blocks; /* of the whole operation */
	bool in_burst;	      /* FI_MORE: others follow it at once */
};

/* False if the operation is to go by frames instead. */
bool ptrma_handle_suits(const struct ptrma_handle *handle, struct ptrma_shape shape);

/* Below this, asking for the target's help costs about what it would save. */
static inline bool ptrma_may_coop(enum ptrma_kind kind, size_t len)
{
	return kind == PTRMA_KIND_WRITE ? len >= 128 * PTRMA_KIB
					: kind == PTRMA_KIND_READ && len > 8 * PTRMA_KIB;
}

/* Whether the peer polls, and frames may go to it by the ring. */
bool ptrma_local_reads_its_ring(const struct ptrma_local_peer *peer);

/* Whether the target should be invited to do a part of the copy; see coop.c and staged.c. */
bool ptrma_coop_pays(const struct ptrma_handle *handle, enum ptrma_kind kind, size_t len);
/* A guess at the opposite of ptrma_handle_suits() that needs no handle, and so spares a request the
 * cost of opening one. */
bool ptrma_local_prefers_frames(struct ptrma_local_peer *peer, const struct ptrma_iov *iov,
				struct ptrma_shape shape);

/*
 * Carries out a range that the handle covers. An atomic may end sooner, and then lowers iov.len.
 * Returns an enum ptrma_status, or one of the values in copy.h.
 */
int ptrma_local_access(const struct ptrma_handle *handle, struct ptrma_access *access);

/*
 * The same for the blocks that begin with that range, on mapped memory. It may end sooner, and then
 * lowers stride->count. PTRMA_LOCAL_REFUSED if the handle does not cover them.
 */
int ptrma_local_access_blocks(const struct ptrma_handle *handle, const struct ptrma_access *access,
			      struct fi_ptrma_stride *stride);

/*
 * Carries out a whole operation, if that needs no waiting. After false the caller posts it, which
 * is harmless: bytes may be copied again, and an atomic has been applied whole or not at all.
 */
bool ptrma_local_transfer(const struct ptrma_handle *handle, const struct ptrma_transfer *transfer);

#endif
