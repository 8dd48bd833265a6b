/* SPDX-License-Identifier: MIT */
/* Counts the posted operations that belong to an epoch. */
#include "sync/window.h"

struct ptrma_epoch_ref ptrma_window_op_posted(struct ptrma_epoch *epoch, uint16_t queue,
					      bool borrows, bool own_error)
{
	epoch->several_queues = epoch->ops.all && (epoch->several_queues || epoch->queue != queue);
	epoch->queue = queue;
	return (struct ptrma_epoch_ref){ epoch, ptrma_sync_op_posted(epoch, borrows), borrows,
					 own_error };
}

void ptrma_window_op_done(const struct ptrma_epoch_ref *ref, enum ptrma_status status)
{
	bool own = ref->own_error && ptrma_status_is_refusal(status);

	ptrma_sync_op_done(ref->epoch, ref->ticket, ref->borrows, own ? PTRMA_OK : status);
}
