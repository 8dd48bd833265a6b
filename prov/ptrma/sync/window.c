/* SPDX-License-Identifier: MIT */
/* Opening and closing windows, and their members' ranks. */

#include "sync/window.h"

#include "util/log.h"

#include <inttypes.h>
#include <stdlib.h>

static enum ptrma_loss loss_of(struct ptrma_sync *sync, uint32_t rank, void *arg)
{
	const struct ptrma_window *window = container_of(sync, struct ptrma_window, sync);
	const struct ptrma_conn *lost = arg,
				*ours = ptrma_ep_conn(window->ep, ptrma_window_addr(window, rank));

	if (ours == lost)
		return PTRMA_LOSS_OUTBOUND;
	return ours && ours->peer == lost->peer ? PTRMA_LOSS_INBOUND : PTRMA_LOSS_NONE;
}

static void on_conn_lost(struct ptrma_control_upcalls *up, struct ptrma_conn *conn,
			 enum ptrma_status status, unsigned int local_rank)
{
	struct ptrma_windows *windows = container_of(up, struct ptrma_windows, up);
	struct ptrma_window *window;

	ptrma_service_conn_lost(windows, conn, local_rank);
	ptrma_list_for_each (&windows->all, window, node) {
		if (window->ep == conn->ep)
			ptrma_sync_lost(&window->sync, loss_of, conn, status);
	}
}

void ptrma_windows_init(struct ptrma_windows *windows)
{
	*windows = (struct ptrma_windows){ .up = { ptrma_service_called, on_conn_lost,
						   ptrma_window_op_done } };
	ptrma_list_init(&windows->all);
}

static int by_address(const void *a, const void *b)
{
	const struct ptrma_rank_entry *x = a, *y = b;

	return (x->addr > y->addr) - (x->addr < y->addr);
}

uint32_t ptrma_window_rank(const struct ptrma_window *window, fi_addr_t addr)
{
	const struct ptrma_rank_entry wanted = { addr, 0 }, *entry;

	if (!window->addrs)
		return addr < window->sync.count ? (uint32_t)addr : PTRMA_NO_RANK;
	entry = bsearch(&wanted, window->ranks, window->sync.count, sizeof(wanted), by_address);
	return entry ? entry->rank : PTRMA_NO_RANK;
}

bool ptrma_windows_have_member(struct ptrma_windows *windows, const struct ptrma_ep *ep,
			       fi_addr_t addr)
{
	for (const struct ptrma_window *window = windows->by_key; window;
	     window = window->hh.next) {
		if (window->ep == ep && ptrma_window_rank(window, addr) != PTRMA_NO_RANK)
			return true;
	}
	return false;
}

static int copy_members(struct ptrma_window *window, const fi_addr_t *members, size_t count)
{
	size_t in_place = 0;

	while (members && in_place < count && members[in_place] == in_place)
		in_place++;
	if (!members || in_place == count)
		return 0;
	window->addrs = malloc(count * sizeof(*window->addrs));
	window->ranks = malloc(count * sizeof(*window->ranks));
	if (!window->addrs || !window->ranks)
		return PTRMA_FAIL(FI_ENOMEM, EP_CTRL, "no memory for %zu members", count);
	for (uint32_t rank = 0; rank < count; rank++) {
		window->addrs[rank] = members[rank];
		window->ranks[rank] = (struct ptrma_rank_entry){ members[rank], rank };
	}
	qsort(window->ranks, count, sizeof(*window->ranks), by_address);
	for (size_t i = 1; i < count; i++) {
		if (window->ranks[i].addr == window->ranks[i - 1].addr)
			return PTRMA_FAIL(FI_EINVAL, EP_CTRL,
					  "address %" PRIu64 " is a member twice",
					  window->ranks[i].addr);
	}
	return 0;
}

static int find_own_rank(struct ptrma_ep *ep, const struct ptrma_window_attr *attr, uint32_t *own)
{
	*own = PTRMA_NO_RANK;
	if (attr->count >= PTRMA_NO_RANK)
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL, "a window has fewer than 2^32 members");
	for (uint32_t rank = 0; rank < attr->count; rank++) {
		fi_addr_t addr = attr->members ? attr->members[rank] : rank;
		const struct ptrma_name *name = ep->up->name_of(ep, addr);

		if (!name)
			return PTRMA_FAIL(FI_EINVAL, EP_CTRL,
					  "member %u, address %" PRIu64
					  ", is not in the address vector",
					  rank, addr);
		if (*own == PTRMA_NO_RANK && ptrma_listener_is(&ep->listener, name))
			*own = rank;
	}
	if (*own == PTRMA_NO_RANK)
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL, "the members do not include the caller");
	return 0;
}

static void end_delay(struct ptrma_delayed *delayed)
{
	ptrma_sync_hurry(&container_of(delayed, struct ptrma_window, delayed)->sync);
}

void ptrma_window_free(struct ptrma_window *window)
{
	ptrma_list_remove(&window->delayed.node);
	ptrma_list_remove(&window->node);
	free(window->addrs);
	free(window->ranks);
	free(window);
}

int ptrma_window_open(struct ptrma_windows *windows, struct ptrma_ep *ep,
		      struct ptrma_work_queue *work_queue, const struct ptrma_window_attr *attr,
		      struct ptrma_window **out)
{
	struct ptrma_window *window;
	uint32_t rank;
	int ret = find_own_rank(ep, attr, &rank);

	if (ret)
		return ret;
	if (ptrma_window_find(windows, attr->key))
		return PTRMA_FAIL(FI_EBUSY, EP_CTRL,
				  "the region with key %#" PRIx64 " has a window already",
				  attr->key);
	window = malloc(sizeof(*window));
	if (!window)
		return PTRMA_FAIL(FI_ENOMEM, EP_CTRL, "no memory for a window");
	*window = (struct ptrma_window){
		.key = attr->key, .windows = windows, .ep = ep, .delayed.run = end_delay
	};
	ptrma_list_init(&window->delayed.node);
	ptrma_list_append(&windows->all, &window->node);
	ret = copy_members(window, attr->members, attr->count);
	if (!ret) {
		HASH_ADD(hh, windows->by_key, key, sizeof(window->key), window);
		if (!PTRMA_HASH_ADDED(window))
			ret = PTRMA_FAIL(FI_ENOMEM, EP_CTRL, "no memory for the table of windows");
	}
	if (ret) {
		ptrma_window_free(window);
		return ret;
	}
	ptrma_sync_init(&window->sync, &ptrma_window_actions, work_queue, rank,
			(uint32_t)attr->count);
	window->sync.relaxed = attr->relaxed;
	if (windows->refused_msg)
		ptrma_sync_opened_late(&window->sync);
	ptrma_service_open(window);
	*out = window;
	return 0;
}

void ptrma_window_close(struct ptrma_window *window)
{
	struct ptrma_domain *domain = window->ep->domain;

	HASH_DELETE(hh, window->windows->by_key, window);
	window->windows->last = NULL;
	ptrma_service_close(window);
	ptrma_sync_close(&window->sync);
	ptrma_domain_drain(domain);
}
