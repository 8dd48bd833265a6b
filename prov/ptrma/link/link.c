/* SPDX-License-Identifier: MIT */
#include "link/link.h"

#include <rdma/fi_errno.h>

bool ptrma_links_use_network(const struct ptrma_link_env *env)
{
	for (int id = PTRMA_LINK_SELF + 1; id < PTRMA_LINK_COUNT; id++) {
		if (env->links[id] && !env->links[id]->ops->same_host)
			return true;
	}
	return false;
}

int ptrma_stream_take_slot(struct ptrma_stream *stream, enum ptrma_slot_class class,
			   struct ptrma_slot *slot)
{
	struct ptrma_link_env *env = stream->link->env;
	/* The reserve lies at the cap, which a pool that must be pinned may never reach. */
	int ret = class == PTRMA_SLOT_DATA ? ptrma_pool_provide(&env->pool, 1 + PTRMA_SLOTS_SPARED)
					   : 0;

	if (!ret && !ptrma_pool_take(&env->pool, class, 0, slot))
		return 0;
	if (env->pool.used == env->resident_slots)
		return -FI_ENOMEM;
	stream->stats->slot_waits += !ptrma_list_linked(&stream->starved);
	ptrma_list_move(&env->starved, &stream->starved);
	return -FI_EAGAIN;
}

void ptrma_link_give_slot(struct ptrma_link *link, struct ptrma_slot *slot)
{
	struct ptrma_link_env *env = link->env;

	if (!slot->data)
		return;
	ptrma_pool_give(&env->pool, slot);
	while (!ptrma_list_empty(&env->starved))
		env->up->writable(ptrma_list_pop(&env->starved, struct ptrma_stream, starved));
}
