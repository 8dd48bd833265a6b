/* SPDX-License-Identifier: MIT */
/* fi_ptrma_win_map(3). */

#include "ofi/win.h"

#include <inttypes.h>
#include <stdlib.h>

struct ptrma_win_mapping {
	fi_addr_t member;
	struct ptrma_user_view view;
	UT_hash_handle hh;
};

static void release(struct ptrma_win_mapping *mapping)
{
	if (mapping->view.len)
		ptrma_mapping_unmap(&mapping->view.map);
	free(mapping);
}

void ptrma_win_unmap_all(struct ptrma_win *win)
{
	struct ptrma_win_mapping *mapping = win->mappings, *next;

	HASH_CLEAR(hh, win->mappings);
	for (; mapping; mapping = next) {
		next = mapping->hh.next;
		release(mapping);
	}
}

/* -FI_ENOKEY if there is no connection, or the member has not published the region. */
static int add(struct ptrma_win *win, fi_addr_t member, struct ptrma_win_mapping **out)
{
	const struct ptrma_conn *conn = ptrma_ep_conn(&win->ep->core, member);
	struct ptrma_win_mapping *mapping;
	int ret;

	if (!conn || !conn->stream)
		return -FI_ENOKEY;
	if (!conn->stream->local)
		return -FI_EOPNOTSUPP;
	mapping = calloc(1, sizeof(*mapping));
	if (!mapping)
		return -FI_ENOMEM;
	mapping->member = member;
	ret = ptrma_local_map(conn->stream->local, win->mr->region.key, &mapping->view);
	if (ret) {
		free(mapping);
		return ret;
	}
	HASH_ADD(hh, win->mappings, member, sizeof(member), mapping);
	if (!PTRMA_HASH_ADDED(mapping)) {
		release(mapping);
		return -FI_ENOMEM;
	}
	*out = mapping;
	return 0;
}

static int find_or_add(struct ptrma_win *win, fi_addr_t member, void **base, size_t *len)
{
	struct ptrma_win_mapping *mapping;
	uint32_t rank = 0;
	int ret = ptrma_win_find_ranks(win, &member, 1, &rank);

	if (ret)
		return ret;
	if (win->mr->region.attached)
		return -FI_EOPNOTSUPP;
	if (rank == win->window->sync.rank) {
		*base = win->base;
		*len = win->mr->region.bounds.len;
		return 0;
	}
	HASH_FIND(hh, win->mappings, &member, sizeof(member), mapping);
	if (!mapping && (ret = add(win, member, &mapping)))
		return ret;
	*base = mapping->view.base;
	*len = mapping->view.len;
	return 0;
}

static int try_map(struct ptrma_win *win, fi_addr_t member, void **base, size_t *len)
{
	int ret;

	ptrma_ofi_domain_lock(win->ep->domain);
	ret = find_or_add(win, member, base, len);
	ptrma_ofi_domain_unlock(win->ep->domain);
	return ret;
}

int ptrma_win_map(struct fid_ptrma_win *fid, fi_addr_t member, void **base, size_t *len)
{
	struct fi_ptrma_lock_state state = { .size = sizeof(state) };
	struct ptrma_win *win = ptrma_win_of(&fid->fid);
	int ret;

	if (!base || !len)
		return PTRMA_FAIL(FI_EINVAL, MR,
				  "fi_ptrma_win_map needs places for the address and the length");
	ret = try_map(win, member, base, len);
	if (ret == -FI_ENOKEY) {
		/* A query connects, and tells a dead member or a missing window. */
		ret = ptrma_win_lock_query(fid, member, &state);
		if (ret)
			return ret;
		ret = try_map(win, member, base, len);
	}
	if (ret == -FI_ENOMEM)
		return PTRMA_FAIL(
			FI_ENOMEM, MR,
			"no memory or address space to map the window of address %" PRIu64, member);
	return ret == -FI_ENOKEY ? -FI_EOPNOTSUPP : ret;
}
