/* SPDX-License-Identifier: MIT */
/* Creates the adapter's resources that a domain's connections share, for the first of them. */

#include "link/verbs/internal.h"

#include "util/log.h"

#include <fcntl.h>
#include <stdlib.h>

#define FIRST_CQ_SIZE 1024
#define FIXED_CQ_SIZE 65536

static int report_errno(const char *what)
{
	int code = ptrma_errno();

	return PTRMA_FAIL(code, DOMAIN, "verbs cannot %s: %s%s", what, fi_strerror(code),
			  code == ENOMEM || code == EPERM
				  ? "; see the limit on locked memory (ulimit -l)"
				  : "");
}

struct ibv_mr *ptrma_verbs_register(struct verbs_link *link, void *base, size_t len, int access)
{
	return link->device.api.ibv_reg_mr_iova(link->pd, base, len, (uintptr_t)base, access);
}

static int add_block(struct ptrma_registrar *registrar, size_t block, void *base, size_t len)
{
	struct verbs_link *link = container_of(registrar, struct verbs_link, registrar);
	struct ibv_mr **blocks = realloc(link->blocks, (block + 1) * sizeof(struct ibv_mr *));

	if (!blocks)
		return -ENOMEM;
	link->blocks = blocks;
	blocks[block] = ptrma_verbs_register(link, base, len, IBV_ACCESS_LOCAL_WRITE);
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

static struct ibv_cq *make_cq(const struct verbs_link *link)
{
	const struct verbs_device *device = &link->device;
	struct ibv_cq *cq = device->api.ibv_create_cq(device->context, FIRST_CQ_SIZE / 2, NULL,
						      link->channel, 0);

	if (!cq || !device->api.ibv_resize_cq(cq, FIRST_CQ_SIZE))
		return cq;
	/* This driver cannot grow it later. */
	device->api.ibv_destroy_cq(cq);
	return device->api.ibv_create_cq(
		device->context, (int)ptrma_min(FIXED_CQ_SIZE, (uint64_t)device->limits.max_cqe),
		NULL, link->channel, 0);
}

static int make_queues(struct verbs_link *link, uint32_t receives)
{
	const struct verbs_device *device = &link->device;
	struct ibv_srq_init_attr srq = { .attr = { .max_wr = receives, .max_sge = 1 } };
	int ret;

	link->channel = device->api.ibv_create_comp_channel(device->context);
	if (!link->channel)
		return report_errno("make a completion channel");
	link->cq = make_cq(link);
	if (!link->cq)
		return report_errno("make a completion queue");
	/* Leave room for entries that a destroyed queue pair has left behind. */
	link->cq_need = (int)(receives + VERBS_DEPTH);
	link->srq = device->api.ibv_create_srq(link->pd, &srq);
	if (!link->srq)
		return report_errno("make a shared receive queue");
	ret = watch(link, &link->completions, link->channel->fd);
	return ret ? ret : watch(link, &link->events, device->context->async_fd);
}

int ptrma_verbs_post_receive(struct verbs_link *link, uint64_t index)
{
	struct ibv_recv_wr receive = { index << 1 | 1, NULL, &link->receives[index], 1 }, *refused;

	return -ibv_post_srq_recv(link->srq, &receive, &refused);
}

static int fill_receive_queue(struct verbs_link *link, uint32_t receives)
{
	struct ptrma_link_env *env = link->link.env;
	size_t per_slot = env->pool.slot_size / VERBS_PACKET_SIZE;
	int ret = 0;

	for (uint32_t i = 0; i < receives && !ret; i++) {
		struct ptrma_slot *slot = &link->receive_slots[i / per_slot];

		if (!slot->data) {
			if (ptrma_pool_take(&env->pool, PTRMA_SLOT_CONTROL, 0, slot))
				return -ENOMEM;
			link->receive_slot_count++;
			env->resident_slots++;
		}
		link->receives[i] = ptrma_verbs_sge(link, slot, i % per_slot * VERBS_PACKET_SIZE,
						    VERBS_PACKET_SIZE);
		ret = ptrma_verbs_post_receive(link, i);
	}
	/* Pin some slots for sending now, before regions use up the locked memory. */
	return ret ? ret : ptrma_pool_provide(&env->pool, 1 + PTRMA_SLOTS_SPARED);
}

static int make_all(struct verbs_link *link)
{
	struct ptrma_pool *pool = &link->link.env->pool;
	uint64_t affordable = pool->cap / 4 * (pool->slot_size / VERBS_PACKET_SIZE);
	uint32_t receives = (uint32_t)ptrma_min(ptrma_min(VERBS_RECEIVES_MAX, affordable),
						(uint64_t)link->device.limits.max_srq_wr);
	int ret;

	link->pd = link->device.api.ibv_alloc_pd(link->device.context);
	if (!link->pd)
		return report_errno("make a protection domain");
	link->flush_mr = ptrma_verbs_register(link, &link->flush_byte, sizeof(link->flush_byte),
					      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
	if (!link->flush_mr)
		return report_errno("register memory");
	ret = make_queues(link, receives);
	if (!ret)
		ret = ptrma_pool_attach(pool, &link->registrar);
	return ret ? ret : fill_receive_queue(link, receives);
}

int ptrma_verbs_resources_open(struct verbs_link *link)
{
	int ret;

	if (link->pd)
		return 0;
	link->registrar = (struct ptrma_registrar){ .add = add_block, .remove = remove_block };
	ptrma_list_init(&link->registrar.node);
	link->completions.fd = link->events.fd = -1;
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
	ptrma_loop_remove(&env->loop, &link->events);
	ptrma_loop_remove(&env->loop, &link->completions);
	if (link->srq)
		api->ibv_destroy_srq(link->srq);
	if (link->cq)
		api->ibv_destroy_cq(link->cq);
	if (link->channel)
		api->ibv_destroy_comp_channel(link->channel);
	for (; link->receive_slot_count; env->resident_slots--)
		ptrma_link_give_slot(&link->link, &link->receive_slots[--link->receive_slot_count]);
	if (ptrma_list_linked(&link->registrar.node))
		ptrma_pool_detach(&env->pool, &link->registrar);
	free(link->blocks);
	if (link->flush_mr)
		api->ibv_dereg_mr(link->flush_mr);
	api->ibv_dealloc_pd(link->pd);
	link->srq = NULL;
	link->cq = NULL;
	link->channel = NULL;
	link->blocks = NULL;
	link->flush_mr = NULL;
	link->pd = NULL;
	link->armed = false;
}
