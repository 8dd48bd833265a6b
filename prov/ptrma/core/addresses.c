/* SPDX-License-Identifier: MIT */
/* Which connection each of an endpoint's addresses leads to. */
#include "core/internal.h"

#include "util/log.h"

#include <inttypes.h>
#include <stdlib.h>

static struct ptrma_conn **place_for(struct ptrma_ep *ep, fi_addr_t addr)
{
	size_t page = addr / PTRMA_CONNS_PER_PAGE;

	if (page >= ep->page_count) {
		struct ptrma_conn ***pages = realloc(ep->by_addr, (page + 1) * sizeof(*pages));

		if (!pages)
			return NULL;
		ep->by_addr = pages;
		while (ep->page_count <= page)
			pages[ep->page_count++] = NULL;
	}
	if (!ep->by_addr[page])
		ep->by_addr[page] = calloc(PTRMA_CONNS_PER_PAGE, sizeof(struct ptrma_conn *));
	return ep->by_addr[page] ? &ep->by_addr[page][addr % PTRMA_CONNS_PER_PAGE] : NULL;
}

PTRMA_OUT_OF_LINE static int add_address(struct ptrma_ep *ep, fi_addr_t addr)
{
	const struct ptrma_name *name = ep->up->name_of(ep, addr);
	struct ptrma_conn **place;

	if (ptrma_ep_is(ep, PTRMA_EP_MSG))
		return PTRMA_FAIL(FI_ENOTCONN, EP_DATA, "the endpoint is not connected");
	if (!name)
		return PTRMA_FAIL(FI_EADDRNOTAVAIL, EP_DATA,
				  "address %" PRIu64 " is not in the address vector", addr);
	place = place_for(ep, addr);
	if (!place || !(*place = ptrma_conn_get(ep, name)))
		return PTRMA_FAIL(FI_ENOMEM, EP_DATA, "no memory for a new peer");
	return 0;
}

int ptrma_ep_reach(struct ptrma_ep *ep, fi_addr_t addr, struct ptrma_conn **conn)
{
	int ret = 0;

	while (!(*conn = ptrma_ep_conn(ep, addr)) && !(ret = add_address(ep, addr)))
		;
	return ret;
}

bool ptrma_ep_set_only_conn(struct ptrma_ep *ep, struct ptrma_conn *conn)
{
	struct ptrma_conn **place = place_for(ep, 0);

	if (place)
		*place = conn;
	return place;
}

void ptrma_ep_forget_address(struct ptrma_ep *ep, fi_addr_t addr)
{
	struct ptrma_conn *conn = ptrma_ep_conn(ep, addr);

	if (!conn)
		return;
	if (conn->stream && conn->stream->local)
		ptrma_local_forget_regions(conn->stream->local);
	ep->by_addr[addr / PTRMA_CONNS_PER_PAGE][addr % PTRMA_CONNS_PER_PAGE] = NULL;
	ptrma_conn_put(conn);
}

void ptrma_ep_recheck_addresses(struct ptrma_ep *ep)
{
	for (fi_addr_t addr = 0; addr < ep->page_count * PTRMA_CONNS_PER_PAGE; addr++) {
		const struct ptrma_conn *conn = ptrma_ep_conn(ep, addr);
		const struct ptrma_name *name = conn ? ep->up->name_of(ep, addr) : NULL;

		if (conn && (!name || memcmp(name, &conn->name, sizeof(*name)) != 0))
			ptrma_ep_forget_address(ep, addr);
	}
}
