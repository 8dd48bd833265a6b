/* SPDX-License-Identifier: MIT */
/*
 * How the machine lets the local path work without it, and takes that back.
 *
 * A member's permits let operations and flushes pass the mutex while its epoch is at rest. Any
 * change to the epoch clears them. A member with no epoch at all can also be delegated: then
 * local_lock.c takes and releases its lock word, and records that in `held` alone. Before the
 * machine looks at such a member it reclaims it, and makes an epoch for a lock that is held.
 *
 * On a relaxed window a delegated member has its implicit epoch, which takes the operations under
 * the lock. So those need no reclaim, and the lock leaves the permits alone.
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

void ptrma_sync_permit_flush_all(struct ptrma_sync *sync)
{
	/* Release, as for a member's permits. */
	if (sync->relaxed && ptrma_list_empty(&sync->busy) && !sync->all.pending &&
	    !sync->all.refused && !sync->late_error)
		atomic_store_explicit(&sync->may_flush_all, true, memory_order_release);
}

/* Leaves the member with a granted implicit epoch, and no other. */
static bool open_implicit(struct ptrma_sync *sync, struct ptrma_member *member)
{
	if (!member->epoch_count && sync->spare_count) {
		ptrma_epoch_open(sync, member, PTRMA_EPOCH_IMPLICIT, 0);
		ptrma_work_queue_run(sync->work_queue);
		ptrma_sync_permit(sync, member);
	}
	return member->epoch_count == 1 && member->implicit &&
	       member->implicit->state == PTRMA_EPOCH_GRANTED;
}

static bool reserve_epoch(struct ptrma_sync *sync, struct ptrma_member *member)
{
	if (member->epoch_count || !sync->spare_count)
		return false;
	assert(!member->permits && !member->ops.all);
	member->reserve = ptrma_list_pop(&sync->spare, struct ptrma_epoch, node);
	sync->spare_count--;
	return true;
}

void ptrma_sync_delegate(struct ptrma_sync *sync, struct ptrma_member *member,
			 const struct ptrma_handle *area)
{
	if (member->delegated ||
	    (sync->mode != PTRMA_MODE_NONE && sync->mode != PTRMA_MODE_LOCKS) ||
	    sync->exposure.open || sync->fence.running || sync->fence.unclaimed ||
	    !(sync->relaxed ? open_implicit(sync, member) : reserve_epoch(sync, member)))
		return;
	ptrma_list_append(&sync->delegated, &member->delegation);
	member->delegated = area;
}

PTRMA_OUT_OF_LINE static void reclaim(struct ptrma_sync *sync, struct ptrma_member *member)
{
	struct ptrma_epoch *epoch;
	uint64_t token, mode;

	/* seq_cst, as the "revoke" of local/hazard.h. After the wait `held` is stable. */
	member->delegated = NULL;
	token = sync->actions->revoke(sync, member);
	mode = atomic_exchange(&member->held, 0);
	ptrma_list_remove(&member->delegation);
	if (!sync->relaxed) {
		ptrma_list_append(&sync->spare, &member->reserve->node);
		sync->spare_count++;
	}
	if (!mode)
		return;
	assert(sync->mode == PTRMA_MODE_NONE || sync->mode == PTRMA_MODE_LOCKS);
	sync->mode = PTRMA_MODE_LOCKS;
	/* The implicit epoch becomes the lock's, so that the release waits for its operations. */
	if (sync->relaxed)
		ptrma_epoch_convert(member->implicit, PTRMA_EPOCH_LOCK, mode);
	else
		ptrma_epoch_open_granted(sync, member, PTRMA_EPOCH_LOCK, mode);
	epoch = member->epoch;
	epoch->tried = epoch->direct = true;
	epoch->token = token;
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

struct ptrma_member *ptrma_member_to_use(struct ptrma_sync *sync, uint32_t rank)
{
	struct ptrma_member *member = ptrma_member_find(sync, rank);

	return sync->relaxed ? member : ptrma_sync_reclaim(sync, member);
}
