/* SPDX-License-Identifier: MIT */
/* Creates the adapter's resources that a domain's connections share, for the first of them. */

#include "link/verbs/internal.h"

#include "util/log.h"
#include "util/maps.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>

/* A sender that finds no receive buffer pauses for most of a millisecond. */
#define RECEIVES_SHARED 80
#define RECEIVES_PER_PEER 16
#define RECEIVES_MAX 4096
#define INLINE_WANTED 256

static int report_errno(const char *what)
{
	int code = ptrma_errno();

	return PTRMA_FAIL(code, DOMAIN, "verbs cannot %s: %s%s", what, fi_strerror(code),
			  code == ENOMEM || code == EPERM
				  ? "; see the limit on locked memory (ulimit -l)"
				  : "");
}

/*
 * For whole pages of our own. A child has no use for them, and a fork would copy them, or on an
 * older kernel part them from the adapter's.
 */
static struct ibv_mr *register_own(struct verbs_link *link, void *base, size_t len, int access)
{
	madvise(base, len, MADV_DONTFORK);
	return link->device.api.ibv_reg_mr_iova(link->pd, base, len, (uintptr_t)base, access);
}

static int add_block(struct ptrma_registrar *registrar, size_t block, void *base, size_t len)
{
	struct verbs_link *link = container_of(registrar, struct verbs_link, registrar);
	struct ibv_mr **blocks = realloc(link->blocks, (block + 1) * sizeof(struct ibv_mr *));

	if (!blocks)
		return -ENOMEM;
	link->blocks = blocks;
	blocks[block] = register_own(link, base, len, IBV_ACCESS_LOCAL_WRITE);
	if (blocks[block])
		return 0;
	/* Warn sparingly: senders make do with the existing slots, and try again. */
	FI_WARN_SPARSE(&ptrma_provider, FI_LOG_DOMAIN,
		       "verbs cannot register the slot pool: %s; see the limit on locked memory "
		       "(ulimit -l)\n",
		       fi_strerror(errno));
	return -ENOMEM;
}

static void remove_block(struct ptrma_registrar *registrar, size_t block)
{
	struct verbs_link *link = container_of(registrar, struct verbs_link, registrar);

	link->device.api.ibv_dereg_mr(link->blocks[block]);
}

struct ibv_sge ptrma_verbs_sge(struct verbs_link *link, const struct ptrma_slot *slot,
			       size_t offset, size_t len)
{
	return (struct ibv_sge){
		(uintptr_t)slot->data + offset, (uint32_t)len,
		link->blocks[slot->index / link->link.env->pool.block_slots]->lkey
	};
}

static int watch(struct verbs_link *link, struct ptrma_watch *watch, int fd)
{
	watch->fd = fd;
	if (fcntl(fd, F_SETFL, O_NONBLOCK))
		return -ptrma_errno();
	return ptrma_loop_add(&link->link.env->loop, watch, EPOLLIN);
}

static int make_queues(struct verbs_link *link)
{
	const struct verbs_device *device = &link->device;
	struct ibv_srq_init_attr srq = { .attr = { .max_wr = link->receives.most, .max_sge = 1 } };
	int ret;

	link->channel = device->api.ibv_create_comp_channel(device->context);
	if (!link->channel)
		return report_errno("make a completion channel");
	link->srq = device->api.ibv_create_srq(link->pd, &srq);
	if (!link->srq)
		return report_errno("make a shared receive queue");
	ret = watch(link, &link->completions, link->channel->fd);
	return ret ? ret : watch(link, &link->events, device->context->async_fd);
}

int ptrma_verbs_post_receive(struct verbs_link *link, uint64_t index)
{
	struct ibv_recv_wr receive = { index << 1 | 1, NULL, &link->receives.buffers[index], 1 };
	struct ibv_recv_wr *refused;

	return -ibv_post_srq_recv(link->srq, &receive, &refused);
}

uint64_t ptrma_verbs_pinning_share(void)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_MEMLOCK, &limit) ? 0 : limit.rlim_cur / 4;
}

static uint32_t buffers_per_slot(const struct verbs_link *link)
{
	return (uint32_t)(link->link.env->pool.slot_size / VERBS_PACKET_SIZE);
}

static int add_receive(struct verbs_link *link)
{
	struct ptrma_link_env *env = link->link.env;
	struct verbs_receives *receives = &link->receives;
	uint32_t index = receives->count, per_slot = buffers_per_slot(link);
	struct ptrma_slot *slot = &receives->slots[index / per_slot];
	int ret;

	if (!slot->data) {
		/* Pin some slots for sending too, before regions use up the locked memory. */
		if (ptrma_pool_provide(&env->pool, 2 + PTRMA_SLOTS_SPARED) ||
		    ptrma_pool_take(&env->pool, PTRMA_SLOT_CONTROL, 0, slot))
			return -ENOMEM;
		env->resident_slots++;
	}
	receives->buffers[index] = ptrma_verbs_sge(link, slot, index % per_slot * VERBS_PACKET_SIZE,
						   VERBS_PACKET_SIZE);
	ret = ptrma_verbs_post_receive(link, index);
	receives->count += !ret;
	return ret;
}

static int fill_receives(struct verbs_link *link, uint64_t wanted)
{
	int ret = 0;

	while (!ret && link->receives.count < ptrma_min(wanted, link->receives.most))
		ret = add_receive(link);
	return ret;
}

void ptrma_verbs_grow_receives(struct verbs_link *link)
{
	fill_receives(link, ptrma_min(RECEIVES_SHARED + RECEIVES_PER_PEER * link->stream_count,
				      ptrma_verbs_pinning_share() / VERBS_PACKET_SIZE));
}

/* They take at most a quarter of the pool, and of a completion queue. */
static int plan_receives(struct verbs_link *link)
{
	const struct ibv_device_attr *limits = &link->device.limits;
	struct verbs_receives *receives = &link->receives;
	uint64_t in_pool = (uint64_t)link->link.env->pool.cap / 4 * buffers_per_slot(link);
	uint64_t in_device = ptrma_min((uint64_t)limits->max_srq_wr, (uint64_t)limits->max_cqe / 4);

	receives->most = (uint32_t)ptrma_min(RECEIVES_MAX, ptrma_min(in_pool, in_device));
	receives->buffers = calloc(receives->most, sizeof(*receives->buffers));
	/* An empty one ends them. */
	receives->slots =
		calloc(receives->most / buffers_per_slot(link) + 2, sizeof(*receives->slots));
	return receives->buffers && receives->slots ? 0 : -ENOMEM;
}

static void free_receives(struct verbs_link *link)
{
	for (struct ptrma_slot *slot = link->receives.slots; slot && slot->data; slot++) {
		link->link.env->resident_slots--;
		ptrma_link_give_slot(&link->link, slot);
	}
	free(link->receives.buffers);
	free(link->receives.slots);
	link->receives = (struct verbs_receives){ 0 };
}

/*
 * No call tells whether libibverbs hides registered pages from a child, if the kernel has no need
 * of that. But hiding the first of our two pages splits their mapping.
 */
static bool library_hides_pages(const struct verbs_link *link)
{
	const uintptr_t page = (uintptr_t)link->flush_page;
	struct ptrma_maps maps;
	struct ptrma_map map;
	bool whole;

	if (!ptrma_maps_open(&maps, 0))
		return true;
	whole = ptrma_maps_next(&maps, page, &map) && map.end > page + ptrma_page_size();
	ptrma_maps_close(&maps);
	return !whole;
}

/* The processor never touches it, so a fork does it no harm. */
static int make_flush_page(struct verbs_link *link)
{
	char *page = mmap(NULL, 2 * ptrma_page_size(), PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (page == MAP_FAILED)
		return report_errno("map memory");
	link->flush_page = page;
	link->flush_mr =
		link->device.api.ibv_reg_mr_iova(link->pd, page, 1, (uintptr_t)page,
						 IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
	if (!link->flush_mr)
		return report_errno("register memory");
	return ptrma_verbs_pinner_open(&link->pinner, link->pd, library_hides_pages(link));
}

static int make_all(struct verbs_link *link)
{
	int ret;

	/* Otherwise a fork would part the driver's queues from the adapter's. */
	if (!link->device.copies_on_fork && link->device.api.ibv_fork_init())
		PTRMA_WARN(DOMAIN, "libibverbs is in use already, and a fork may break it on this "
				   "kernel; set RDMAV_FORK_SAFE=1");
	link->pd = link->device.api.ibv_alloc_pd(link->device.context);
	if (!link->pd)
		return report_errno("make a protection domain");
	if ((ret = make_flush_page(link)) || (ret = plan_receives(link)) ||
	    (ret = make_queues(link)) ||
	    (ret = ptrma_pool_attach(&link->link.env->pool, &link->registrar)))
		return ret;
	return fill_receives(link, RECEIVES_SHARED + RECEIVES_PER_PEER);
}

int ptrma_verbs_resources_open(struct verbs_link *link)
{
	int ret;

	if (link->pd)
		return 0;
	link->registrar = (struct ptrma_registrar){ .add = add_block, .remove = remove_block };
	ptrma_list_init(&link->registrar.node);
	link->completions.fd = link->events.fd = -1;
	link->inline_max = INLINE_WANTED;
	ret = make_all(link);
	if (ret)
		ptrma_verbs_resources_close(link);
	return ret;
}

void ptrma_verbs_resources_close(struct verbs_link *link)
{
	const struct verbs_api *api = &link->device.api;
	struct ptrma_link_env *env = link->link.env;

	if (!link->pd)
		return;
	ptrma_verbs_pinner_close(&link->pinner);
	ptrma_loop_remove(&env->loop, &link->events);
	ptrma_loop_remove(&env->loop, &link->completions);
	if (link->srq)
		api->ibv_destroy_srq(link->srq);
	while (link->cq_count)
		api->ibv_destroy_cq(link->cqs[--link->cq_count].cq);
	if (link->channel)
		api->ibv_destroy_comp_channel(link->channel);
	free_receives(link);
	if (ptrma_list_linked(&link->registrar.node))
		ptrma_pool_detach(&env->pool, &link->registrar);
	free(link->blocks);
	if (link->flush_mr)
		api->ibv_dereg_mr(link->flush_mr);
	if (link->flush_page)
		munmap(link->flush_page, 2 * ptrma_page_size());
	api->ibv_dealloc_pd(link->pd);
	link->srq = NULL;
	link->channel = NULL;
	link->blocks = NULL;
	link->flush_mr = NULL;
	link->flush_page = NULL;
	link->pd = NULL;
}
