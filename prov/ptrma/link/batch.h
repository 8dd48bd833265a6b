/* SPDX-License-Identifier: MIT */
/* For links that carry a stream: frames gather in a slot, each behind its 32-bit length. */
#ifndef PTRMA_LINK_BATCH_H
#define PTRMA_LINK_BATCH_H

#include "link/link.h"

#include <rdma/fi_errno.h>

struct ptrma_batch {
	struct ptrma_slot slot; /* held only while the link has a use for it */
	size_t sent, filled;
	bool refused; /* writable() is owed */
};

/* Room for a frame. -FI_EAGAIN until writable(), or -FI_ENOMEM. */
static inline int ptrma_batch_reserve(struct ptrma_batch *batch, struct ptrma_stream *stream,
				      size_t len, enum ptrma_slot_class class, char **frame)
{
	int ret;

	if (stream->out.left ||
	    batch->filled + sizeof(uint32_t) + len > stream->link->env->pool.slot_size) {
		batch->refused = true;
		return -FI_EAGAIN;
	}
	ret = batch->slot.data ? 0 : ptrma_stream_take_slot(stream, class, &batch->slot);
	if (!ret)
		*frame = batch->slot.data + batch->filled + sizeof(uint32_t);
	return ret;
}

static inline void ptrma_batch_commit(struct ptrma_batch *batch, size_t len)
{
	uint32_t prefix = (uint32_t)len;

	memcpy(batch->slot.data + batch->filled, &prefix, sizeof(prefix));
	batch->filled += sizeof(prefix) + len;
}

#endif
