/* SPDX-License-Identifier: MIT */
/* Opens and closes a window. */

#include "local/mappings.h"
#include "ofi/hook.h"
#include "ofi/unsupported.h"
#include "ofi/win.h"

#include <inttypes.h>
#include <stdlib.h>

/* -FI_EBUSY if a stopped peer is inside the region. */
static int release_memory(struct ptrma_win *win)
{
	struct ptrma_ofi_domain *domain = win->ep->domain;
	int ret = win->owns_mr ? fi_close(&win->mr->mr.fid) : 0;

	if (ret)
		return ret;
	win->owns_mr = false;
	if (win->allocation) {
		ptrma_ofi_domain_lock(domain);
		ptrma_heap_disown(&domain->core.env.local.heap, win->allocation);
		ptrma_ofi_domain_unlock(domain);
	}
	return 0;
}

static void close_window(struct ptrma_win *win)
{
	struct ptrma_domain *core = &win->ep->domain->core;
	uint64_t key = win->mr->region.key;

	/* First, since handles point to the permits in the window. */
	ptrma_ep_unbind_handles(&win->ep->core);
	ptrma_win_unbind_handles(win);
	ptrma_window_close(win->window);
	win->window = NULL;
	win->ep->unmapped_windows -= win->unmapped;
	ptrma_domain_drain(core);
	/*
	 * The other members are closing too, so their memory need not stay mapped until they say
	 * so.
	 */
	ptrma_mappings_drop_key(&core->env.local, key);
	ptrma_win_unmap_all(win);
}

/*
 * A relaxed window may have operations outside any epoch, and they complete first. Those behind a
 * fence that was given up might never, and are canceled as on any window.
 */
static int prepare_close(struct ptrma_win *win)
{
	struct ptrma_sync *sync = &win->window->sync;
	int ret;

	if (win->threads_in_line)
		return PTRMA_FAIL(FI_EBUSY, EP_CTRL,
				  "closing a window while a lock on it is pending");
	ret = ptrma_sync_may_close(sync);
	if (ret || !sync->relaxed || sync->fence.running)
		return ret;
	/* Or every attempt would return their failure again. */
	ptrma_sync_drop_failed(sync);
	ret = ptrma_win_flush_all(win);
	return ret ? ret : ptrma_sync_may_close(sync);
}

static int win_close(struct fid *fid)
{
	struct ptrma_win *win = ptrma_win_of(fid);
	struct ptrma_ofi_domain *domain = win->ep->domain;
	int ret;

	if (ptrma_domain_inherited(&domain->core))
		return 0;
	ptrma_ofi_domain_lock(domain);
	ret = win->window ? prepare_close(win) : 0;
	if (!ret && win->window)
		close_window(win);
	ptrma_ofi_domain_unlock(domain);
	if (ret || (ret = release_memory(win)))
		return ret;
	ptrma_ofi_domain_lock(domain);
	win->ep->windows--;
	ptrma_list_remove(&win->node);
	ptrma_win_free_handles(win);
	ptrma_ofi_domain_unlock(domain);
	ptrma_ranges_clear(&win->attached);
	free(win);
	return 0;
}

static struct fi_ops win_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = win_close,
	.bind = ptrma_no_bind,
	.control = ptrma_no_control,
	.ops_open = ptrma_no_ops_open,
};

/*
 * An older caller's structure is shorter. A newer one's may be longer, as long as it asks for
 * nothing that we lack.
 */
static int read_attr(const struct fi_ptrma_win_attr *given, struct fi_ptrma_win_attr *attr)
{
	if (!given || given->size < offsetof(struct fi_ptrma_win_attr, alignment))
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL,
				  "attr->size must be sizeof(struct fi_ptrma_win_attr)");
	for (size_t i = sizeof(*attr); i < given->size; i++) {
		if (((const char *)given)[i])
			return PTRMA_FAIL(FI_EINVAL, EP_CTRL, "the window needs a newer ptrma");
	}
	memcpy(attr, given, ptrma_min(given->size, sizeof(*attr)));
	if (attr->alignment & (attr->alignment - 1))
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL, "the alignment %zu is not a power of two",
				  attr->alignment);
	if ((attr->flags & ~(FI_PTRMA_DYNAMIC | FI_PTRMA_RELAXED)) ||
	    (attr->members && !attr->count))
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL,
				  "a window has an unknown flag, or a member list without a count");
	if ((attr->flags & FI_PTRMA_DYNAMIC) && (attr->base || attr->len || attr->mr))
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL, "a dynamic window begins without memory");
	return 0;
}

static int acquire_memory(struct ptrma_win *win, const struct fi_ptrma_win_attr *attr)
{
	struct ptrma_ofi_domain *domain = win->ep->domain;
	struct ptrma_ranges *attached = attr->flags & FI_PTRMA_DYNAMIC ? &win->attached : NULL;
	struct fid_mr *mr = attr->mr;
	struct fid *own;
	int ret = 0;

	if (!mr && !attr->base && attr->len) {
		ptrma_ofi_domain_lock(domain);
		ret = ptrma_heap_alloc(&domain->core.env.local.heap, attr->len, attr->alignment,
				       &win->allocation);
		ptrma_ofi_domain_unlock(domain);
	}
	if (!mr && !ret) {
		ret = ptrma_mr_open(domain, attr->base ? attr->base : win->allocation,
				    attached ? SIZE_MAX : attr->len, attached,
				    attr->access ? attr->access : FI_REMOTE_READ | FI_REMOTE_WRITE,
				    attr->key, &mr, NULL);
		win->owns_mr = !ret;
	}
	if (ret)
		return ret;
	own = win->owns_mr ? &mr->fid : ptrma_unhook(&mr->fid);
	if (!own && attr->mr)
		return PTRMA_FAIL(FI_EDOMAIN, EP_CTRL, "the region belongs to another provider");
	win->mr = container_of(own, struct ptrma_mr, mr.fid);
	if (win->mr->domain != domain)
		return PTRMA_FAIL(FI_EDOMAIN, EP_CTRL, "the region belongs to another domain");
	win->base = (void *)win->mr->region.base;
	return 0;
}

static int find_own_rank(const struct ptrma_ofi_ep *ep, size_t count,
			 struct ptrma_window_attr *attr)
{
	attr->rank = PTRMA_NO_RANK;
	if (count >= PTRMA_NO_RANK)
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL, "a window has fewer than 2^32 members");
	attr->count = (uint32_t)count;
	for (uint32_t rank = 0; rank < attr->count; rank++) {
		fi_addr_t addr = attr->members ? attr->members[rank] : rank;
		const struct ptrma_name *name = ptrma_av_name(ep->av, addr);

		if (!name)
			return PTRMA_FAIL(FI_EINVAL, EP_CTRL,
					  "member %u, address %" PRIu64
					  ", is not in the address vector",
					  rank, addr);
		if (attr->rank == PTRMA_NO_RANK && ptrma_listener_is(&ep->core.listener, name))
			attr->rank = rank;
	}
	if (attr->rank == PTRMA_NO_RANK)
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL, "the members do not include the caller");
	return 0;
}

static int open_window(struct ptrma_win *win, const struct fi_ptrma_win_attr *attr)
{
	struct ptrma_ofi_ep *ep = win->ep;
	struct ptrma_window_attr window_attr = { &win->mr->region, attr->members,
						 .relaxed = attr->flags & FI_PTRMA_RELAXED };
	int ret;

	ptrma_ofi_domain_lock(ep->domain);
	ptrma_av_refresh(ep->av);
	ret = find_own_rank(ep, attr->count ? attr->count : ptrma_av_count(ep->av), &window_attr);
	if (!ret)
		ret = ptrma_window_open(&ep->domain->windows, &ep->core, &ep->work_queue,
					&window_attr, &win->window);
	if (!ret) {
		/* Operations with this key now belong to its epochs. */
		ptrma_ep_unbind_handles(&ep->core);
		ep->windows++;
		ptrma_list_append(&ep->wins, &win->node);
		win->unmapped = win->mr->region.bounds.len && !win->mr->region.mappable;
		ep->unmapped_windows += win->unmapped;
	}
	ptrma_domain_drain(&ep->domain->core);
	ptrma_ofi_domain_unlock(ep->domain);
	return ret;
}

int ptrma_win_open(struct fid_ep *fid, const struct fi_ptrma_win_attr *given,
		   struct fid_ptrma_win **out, void *context)
{
	struct ptrma_ofi_ep *ep = ptrma_ofi_ep_of(ptrma_unhook(&fid->fid));
	struct fi_ptrma_win_attr attr = { 0 };
	struct ptrma_win *win;
	int ret = read_attr(given, &attr);

	if (ret)
		return ret;
	if (!ptrma_ep_is(&ep->core, PTRMA_EP_RDM))
		return PTRMA_FAIL(FI_EOPNOTSUPP, EP_CTRL, "a window needs an FI_EP_RDM endpoint");
	if (!ep->ctx.enabled)
		return PTRMA_FAIL(FI_EOPBADSTATE, EP_CTRL, "the endpoint is not enabled");
	if (!ep->av)
		return PTRMA_FAIL(FI_ENOAV, EP_CTRL, "the endpoint has no address vector");
	win = malloc(sizeof(*win));
	if (!win)
		return -FI_ENOMEM;
	*win = (struct ptrma_win){ .win = { { FI_PTRMA_CLASS_WIN, context, &win_fid_ops },
					    &ptrma_win_ops },
				   .ep = ep,
				   .timeout_ms = attr.timeout_ms > 0 ? attr.timeout_ms : -1,
				   .idle = attr.idle };
	ret = acquire_memory(win, &attr);
	if (!ret)
		ret = open_window(win, &attr);
	if (ret) {
		release_memory(win);
		free(win);
		return ret;
	}
	*out = &win->win;
	return 0;
}
