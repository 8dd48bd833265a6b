/* SPDX-License-Identifier: MIT */
/* Counts and cancels the posted operations that belong to an epoch. */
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

bool ptrma_windows_cancel_op(struct ptrma_windows *windows, const struct ptrma_tx *tx,
			     const void *context)
{
	struct ptrma_window *window;
	struct ptrma_epoch *epoch;

	ptrma_list_for_each (&windows->all, window, node) {
		struct ptrma_sync *sync = &window->sync;
		struct ptrma_list *const lists[] = { &sync->open, &sync->implicit, &sync->others };

		for (size_t i = 0; i < count_of(lists) && sync->ops.all; i++) {
			ptrma_list_for_each (lists[i], epoch, node) {
				if (ptrma_channel_cancel(&epoch->held, tx, context))
					return true;
			}
		}
	}
	return false;
}
