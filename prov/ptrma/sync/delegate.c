/* SPDX-License-Identifier: MIT */
/*
 * How the machine lets the local path work without it, and takes that back.
 *
 * A member's permits let operations and flushes pass the mutex while its epoch is at rest. Any
 * change to the epoch clears them. A member with no epoch at all can also be delegated: then
 * local_lock.c takes and releases its lock word, and records that in the permits alone. Before the
 * machine looks at such a member it reclaims it, and makes an epoch for a lock that is held.
 */
#include "sync/internal.h"

void ptrma_sync_permit(struct ptrma_sync *sync, struct ptrma_member *member)
{
	const struct ptrma_epoch *epoch = member->epoch;
	bool may_flush;

	if (!epoch && sync->mode != PTRMA_MODE_LOCK_ALL)
		epoch = member->implicit;
	if (!epoch || !ptrma_epoch_at_rest(epoch) || member->ops.all || sync->all.pending ||
	    (member->implicit && !ptrma_epoch_at_rest(member->implicit)))
		return;
	may_flush =
		sync->relaxed || epoch->kind == PTRMA_EPOCH_LOCK || epoch->kind == PTRMA_EPOCH_FREE;
	/* Release: whoever sees this sees the grant, and what the epoch's reads have fetched. */
	atomic_store_explicit(&member->permits,
			      PTRMA_MAY_ACCESS | (may_flush ? PTRMA_MAY_FLUSH : 0),
			      memory_order_release);
}

void ptrma_sync_delegate(struct ptrma_sync *sync, struct ptrma_member *member,
			 const struct ptrma_handle *lockword)
{
	if (member->delegated || member->epoch_count || !sync->spare_count ||
	    (sync->mode != PTRMA_MODE_NONE && sync->mode != PTRMA_MODE_LOCKS) ||
	    sync->exposure.open || sync->fence.running || sync->fence.unclaimed)
		return;
	assert(!member->permits && !member->ops.all);
	member->reserve = ptrma_list_pop(&sync->spare, struct ptrma_epoch, node);
	sync->spare_count--;
	ptrma_list_append(&sync->delegated, &member->delegation);
	member->delegated = lockword;
}

PTRMA_OUT_OF_LINE static void reclaim(struct ptrma_sync *sync, struct ptrma_member *member)
{
	struct ptrma_epoch *epoch;
	unsigned int permits;
	uint64_t token;

	/* seq_cst, as the "revoke" of local/hazard.h. After the wait the permits are stable. */
	member->delegated = NULL;
	token = sync->actions->revoke(sync, member);
	permits = member->permits;
	ptrma_list_remove(&member->delegation);
	ptrma_list_append(&sync->spare, &member->reserve->node);
	sync->spare_count++;
	if (!permits)
		return;
	assert(sync->mode == PTRMA_MODE_NONE || sync->mode == PTRMA_MODE_LOCKS);
	sync->mode = PTRMA_MODE_LOCKS;
	epoch = ptrma_epoch_open(sync, member, PTRMA_EPOCH_LOCK,
				 permits & PTRMA_HOLDS_EXCLUSIVE ? FI_PTRMA_EXCLUSIVE
								 : FI_PTRMA_SHARED);
	epoch->state = PTRMA_EPOCH_GRANTED;
	epoch->tried = epoch->direct = true;
	epoch->token = token;
	sync->ungranted--;
	ptrma_list_remove(&epoch->due);
}

struct ptrma_member *ptrma_sync_reclaim(struct ptrma_sync *sync, struct ptrma_member *member)
{
	if (member && member->delegated)
		reclaim(sync, member);
	return member;
}

void ptrma_sync_reclaim_all(struct ptrma_sync *sync)
{
	while (!ptrma_list_empty(&sync->delegated))
		reclaim(sync, ptrma_list_first(&sync->delegated, struct ptrma_member, delegation));
}
