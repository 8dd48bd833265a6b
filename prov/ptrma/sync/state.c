/* SPDX-License-Identifier: MIT */
/* The machine's work queue, its members, and the mode of its open epochs. */
#include "sync/internal.h"

#include <stdlib.h>

PTRMA_OUT_OF_LINE void ptrma_work_queue_run(struct ptrma_work_queue *work_queue)
{
	if (work_queue->running)
		return;
	work_queue->running = true;
	for (;;) {
		if (!ptrma_list_empty(&work_queue->epochs))
			ptrma_epoch_advance(
				ptrma_list_pop(&work_queue->epochs, struct ptrma_epoch, due));
		else if (!ptrma_list_empty(&work_queue->syncs))
			work_queue->advance(
				ptrma_list_pop(&work_queue->syncs, struct ptrma_sync, due));
		else
			break;
	}
	work_queue->running = false;
}

struct ptrma_member *ptrma_member_get(struct ptrma_sync *sync, uint32_t rank)
{
	struct ptrma_member_page *_Atomic *page = &sync->pages[rank / PTRMA_MEMBERS_PER_PAGE];
	struct ptrma_member *member = ptrma_member_find(sync, rank);

	if (member)
		return member;
	if (!*page)
		*page = calloc(1, sizeof(**page));
	member = *page ? calloc(1, sizeof(*member)) : NULL;
	if (!member) {
		PTRMA_WARN(EP_CTRL, "no memory for a member of the window");
		return NULL;
	}
	member->rank = rank;
	member->unsure = sync->unsure;
	ptrma_list_init(&member->starting);
	ptrma_list_init(&member->expected);
	ptrma_list_append(&sync->members, &member->node);
	(*page)->at[rank % PTRMA_MEMBERS_PER_PAGE] = member;
	return member;
}

enum ptrma_mode ptrma_sync_binding_mode(struct ptrma_sync *sync)
{
	struct ptrma_epoch *epoch;

	if (sync->all.refused ||
	    (sync->mode == PTRMA_MODE_FENCE && ptrma_list_empty(&sync->implicit)))
		return PTRMA_MODE_NONE;
	if (sync->mode != PTRMA_MODE_LOCKS)
		return sync->mode;
	ptrma_list_for_each (&sync->open, epoch, node) {
		if (!epoch->reported)
			return sync->mode;
	}
	return PTRMA_MODE_NONE;
}

void ptrma_sync_switch(struct ptrma_sync *sync, enum ptrma_mode mode, struct ptrma_sync_wait *wait)
{
	while (!ptrma_list_empty(&sync->open)) {
		struct ptrma_epoch *epoch = ptrma_list_first(&sync->open, struct ptrma_epoch, node);

		ptrma_epoch_close(epoch, epoch->reported ? NULL : wait);
	}
	sync->mode = mode;
	sync->all.refused = false;
}

void ptrma_sync_drop_failed(struct ptrma_sync *sync)
{
	struct ptrma_epoch *epoch;

	if (sync->all.refused)
		ptrma_sync_switch(sync, PTRMA_MODE_NONE, NULL);
	ptrma_list_for_each (&sync->open, epoch, node) {
		if (epoch->reported)
			ptrma_epoch_close(epoch, NULL);
	}
}

void ptrma_sync_close_implicit(struct ptrma_sync *sync, struct ptrma_sync_wait *wait)
{
	while (!ptrma_list_empty(&sync->implicit))
		ptrma_epoch_close(ptrma_list_first(&sync->implicit, struct ptrma_epoch, node),
				  wait);
}
