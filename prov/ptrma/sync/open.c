/* SPDX-License-Identifier: MIT */
/* Opens and closes windows, and tells them of lost connections. */

#include "sync/home.h"

#include "util/log.h"

#include <inttypes.h>
#include <stdlib.h>

static enum ptrma_loss loss_of(struct ptrma_sync *sync, uint32_t rank, void *lost)
{
	const struct ptrma_window *window = container_of(sync, struct ptrma_window, sync);
	const struct ptrma_conn *ours =
		ptrma_channel_find(window->ep, ptrma_window_addr(window, rank));

	if (ours == lost)
		return PTRMA_LOSS_OUTBOUND;
	return ours && ptrma_channel_same_peer(ours, lost) ? PTRMA_LOSS_INBOUND : PTRMA_LOSS_NONE;
}

static bool had_counters_with(struct ptrma_window *window, struct ptrma_conn *lost)
{
	for (uint32_t rank = 0;
	     rank < window->sync.count && ptrma_area_has_counters(window->sync.count); rank++) {
		if (loss_of(&window->sync, rank, lost))
			return true;
	}
	return false;
}

static void on_conn_lost(struct ptrma_channel_upcalls *up, struct ptrma_ep *ep,
			 struct ptrma_conn *conn, enum ptrma_status status, unsigned int local_rank)
{
	struct ptrma_windows *windows = container_of(up, struct ptrma_windows, up);
	struct ptrma_window *window;

	ptrma_service_conn_lost(windows, conn, local_rank);
	ptrma_list_for_each (&windows->all, window, node) {
		if (window->ep != ep)
			continue;
		/* A member that has stored a counter and then ended has done its part. */
		if (had_counters_with(window, conn))
			ptrma_window_refuse_counters(window);
		for (uint32_t rank = 0; window->home && rank < window->sync.count; rank++) {
			if (loss_of(&window->sync, rank, conn))
				ptrma_home_forget(window->home, rank);
		}
		ptrma_sync_lost(&window->sync, loss_of, conn, status);
	}
}

void ptrma_windows_init(struct ptrma_windows *windows, struct ptrma_regions *regions)
{
	*windows = (struct ptrma_windows){ .up = { ptrma_service_received, on_conn_lost,
						   ptrma_window_op_done,
						   ptrma_service_local_rank_left },
					   .regions = regions,
					   .serve = ptrma_service_run };
	ptrma_list_init(&windows->all);
}

static void end_delay(struct ptrma_work *delayed)
{
	ptrma_sync_hurry(&container_of(delayed, struct ptrma_window, delayed)->sync);
}

int ptrma_window_open(struct ptrma_windows *windows, struct ptrma_ep *ep,
		      struct ptrma_work_queue *work_queue, const struct ptrma_window_attr *attr,
		      struct ptrma_window **out)
{
	struct ptrma_window *window;
	int ret;

	if (attr->region->window)
		return PTRMA_FAIL(FI_EBUSY, EP_CTRL,
				  "the region with key %#" PRIx64 " has a window already",
				  attr->region->key);
	window = malloc(sizeof(*window));
	if (!window)
		return PTRMA_FAIL(FI_ENOMEM, EP_CTRL, "no memory for a window");
	*window = (struct ptrma_window){ .key = attr->region->key,
					 .windows = windows,
					 .ep = ep,
					 .local = ptrma_channel_local(ep) };
	ptrma_work_init(&window->delayed, end_delay);
	ptrma_list_append(&windows->all, &window->node);
	ret = ptrma_window_set_members(window, attr->members, attr->count);
	if (ret || !ptrma_sync_init(&window->sync, &ptrma_window_actions, work_queue, attr->rank,
				    attr->count)) {
		ptrma_window_free(window);
		return ret ? ret : PTRMA_FAIL(FI_ENOMEM, EP_CTRL, "no memory for a window");
	}
	window->region = attr->region;
	attr->region->window = window;
	window->sync.relaxed = attr->relaxed;
	if (windows->refused_msg)
		ptrma_sync_opened_late(&window->sync);
	ptrma_service_open(window);
	*out = window;
	return 0;
}

void ptrma_window_close(struct ptrma_window *window)
{
	window->region->window = NULL;
	window->region = NULL;
	window->windows->last = NULL;
	ptrma_service_close(window);
	ptrma_sync_close(&window->sync);
}
