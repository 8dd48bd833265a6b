/* SPDX-License-Identifier: MIT */
/* A window's members and their ranks, and the memory that it holds. */
#include "sync/window.h"

#include "util/log.h"

#include <inttypes.h>
#include <stdlib.h>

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
	struct ptrma_window *window;

	ptrma_list_for_each (&windows->all, window, node) {
		if (window->region && window->ep == ep &&
		    ptrma_window_rank(window, addr) != PTRMA_NO_RANK)
			return true;
	}
	return false;
}

int ptrma_window_set_members(struct ptrma_window *window, const fi_addr_t *members, size_t count)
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

void ptrma_window_free(struct ptrma_window *window)
{
	for (struct ptrma_area_handle *area; (area = window->area_handles);) {
		window->area_handles = area->next;
		ptrma_handle_unbind(&area->handle);
		free(area);
	}
	ptrma_list_remove(&window->delayed.node);
	ptrma_list_remove(&window->node);
	free(window->home);
	free(window->addrs);
	free(window->ranks);
	free(window);
}
