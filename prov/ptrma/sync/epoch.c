/* SPDX-License-Identifier: MIT */
/* The life of one epoch on one target, and the order in which a thread's locks are asked for. */

#include "sync/internal.h"

#include <stdlib.h>

/* More than a program has open at once is returned to the C library. */
#define SPARE_MAX 64

int ptrma_epochs_reserve(struct ptrma_sync *sync, size_t count)
{
	for (; sync->spare_count < count; sync->spare_count++) {
		struct ptrma_epoch *epoch = malloc(sizeof(*epoch));

		if (!epoch)
			return PTRMA_FAIL(FI_ENOMEM, EP_CTRL, "no memory for an epoch");
		ptrma_list_append(&sync->spare, &epoch->node);
	}
	return 0;
}

struct ptrma_epoch *ptrma_epoch_open(struct ptrma_sync *sync, struct ptrma_member *member,
				     enum ptrma_epoch_kind kind, uint64_t flags)
{
	struct ptrma_epoch *epoch = ptrma_list_pop(&sync->spare, struct ptrma_epoch, node);

	assert(sync->spare_count);
	sync->spare_count--;
	member->epoch_count++;
	*epoch = (struct ptrma_epoch){
		.sync = sync, .member = member, .kind = kind, .flags = flags
	};
	ptrma_list_init(&epoch->due);
	ptrma_list_init(&epoch->busy);
	ptrma_list_init(&epoch->order.node);
	ptrma_list_init(&epoch->held);
	ptrma_list_init(&epoch->piggybacked);
	if (kind == PTRMA_EPOCH_SHARE) {
		ptrma_list_append(&sync->others, &epoch->node);
	} else if (kind == PTRMA_EPOCH_IMPLICIT) {
		assert(!member->implicit);
		ptrma_list_append(&sync->implicit, &epoch->node);
		member->implicit = epoch;
	} else {
		assert(!member->epoch);
		ptrma_list_append(&sync->open, &epoch->node);
		member->epoch = epoch;
	}
	sync->ungranted += kind == PTRMA_EPOCH_LOCK;
	ptrma_epoch_touch(epoch);
	return epoch;
}

struct ptrma_epoch *ptrma_epoch_open_granted(struct ptrma_sync *sync, struct ptrma_member *member,
					     enum ptrma_epoch_kind kind, uint64_t flags)
{
	struct ptrma_epoch *epoch = ptrma_epoch_open(sync, member, kind, flags);

	epoch->state = PTRMA_EPOCH_GRANTED;
	sync->ungranted -= kind == PTRMA_EPOCH_LOCK;
	ptrma_list_remove(&epoch->due);
	return epoch;
}

void ptrma_epoch_convert(struct ptrma_epoch *epoch, enum ptrma_epoch_kind kind, uint64_t flags)
{
	const bool implicit = kind == PTRMA_EPOCH_IMPLICIT;
	struct ptrma_member *member = epoch->member;

	assert(epoch->state == PTRMA_EPOCH_GRANTED &&
	       !(implicit ? member->implicit : member->epoch));
	member->implicit = implicit ? epoch : NULL;
	member->epoch = implicit ? NULL : epoch;
	epoch->kind = kind;
	epoch->flags = flags;
	ptrma_list_move(implicit ? &epoch->sync->implicit : &epoch->sync->open, &epoch->node);
}

void ptrma_epoch_close(struct ptrma_epoch *epoch, struct ptrma_sync_wait *closer)
{
	struct ptrma_sync *sync = epoch->sync;

	assert(!epoch->closed_at);
	if (epoch->member->epoch == epoch)
		epoch->member->epoch = NULL;
	if (epoch->member->implicit == epoch)
		epoch->member->implicit = NULL;
	ptrma_list_move(&sync->others, &epoch->node);
	if (sync->mode == PTRMA_MODE_LOCKS && ptrma_list_empty(&sync->open))
		sync->mode = PTRMA_MODE_NONE;
	epoch->closed_at = ++sync->clock;
	epoch->closer = closer;
	if (closer)
		closer->remaining++;
	epoch->urgent = true;
	ptrma_epoch_touch(epoch);
}

void ptrma_epochs_touch(struct ptrma_list *epochs)
{
	struct ptrma_epoch *epoch;

	ptrma_list_for_each (epochs, epoch, node)
		ptrma_epoch_touch(epoch);
}

void ptrma_epoch_hurry(struct ptrma_epoch *epoch)
{
	if (epoch->urgent)
		return;
	epoch->urgent = true;
	ptrma_epoch_touch(epoch);
}

void ptrma_lock_order_join(struct ptrma_lock_order *order, struct ptrma_sync *sync,
			   struct ptrma_epoch *epoch, uintptr_t thread)
{
	*order = (struct ptrma_lock_order){ .thread = thread, .sync = sync, .epoch = epoch };
	ptrma_list_append(&sync->work_queue->lock_order, &order->node);
	sync->work_queue->ordered++;
}

static struct ptrma_lock_order *oldest_request(struct ptrma_work_queue *work_queue,
					       uintptr_t thread)
{
	struct ptrma_lock_order *order;

	ptrma_list_for_each (&work_queue->lock_order, order, node) {
		if (order->thread == thread)
			return order;
	}
	return NULL;
}

bool ptrma_lock_order_is_first(struct ptrma_lock_order *order)
{
	for (struct ptrma_list *node = order->node.prev;
	     node != &order->sync->work_queue->lock_order; node = node->prev) {
		struct ptrma_lock_order *earlier =
			container_of(node, struct ptrma_lock_order, node);

		if (earlier->thread != order->thread)
			continue;
		/* It has done the same for the one before it. */
		if (earlier->epoch)
			ptrma_epoch_hurry(earlier->epoch);
		return false;
	}
	return true;
}

void ptrma_lock_order_leave(struct ptrma_lock_order *order)
{
	struct ptrma_lock_order *next;

	assert(ptrma_list_linked(&order->node));
	ptrma_list_remove(&order->node);
	order->sync->work_queue->ordered--;
	next = oldest_request(order->sync->work_queue, order->thread);
	if (next && next->epoch)
		ptrma_epoch_touch(next->epoch);
	else if (next)
		ptrma_sync_touch(next->sync);
}

static void stop_waiting(struct ptrma_epoch *epoch)
{
	struct ptrma_sync *sync = epoch->sync;
	struct ptrma_list *starting = &epoch->member->starting;

	if (epoch->kind == PTRMA_EPOCH_LOCK) {
		ptrma_lock_order_leave(&epoch->order);
		sync->ungranted--;
	} else if (epoch->kind == PTRMA_EPOCH_START) {
		ptrma_list_remove(&epoch->order.node);
		if (!ptrma_list_empty(starting))
			ptrma_epoch_touch(
				ptrma_list_first(starting, struct ptrma_epoch, order.node));
	} else if (epoch->kind == PTRMA_EPOCH_SHARE && !epoch->closed_at) {
		sync->all.undecided--;
	}
}

/* To GRANTED or ENDED. */
static void decide(struct ptrma_epoch *epoch, enum ptrma_epoch_state state)
{
	struct ptrma_sync *sync = epoch->sync;

	if (!ptrma_epoch_decided(epoch))
		stop_waiting(epoch);
	epoch->state = state;
	if (epoch->kind == PTRMA_EPOCH_SHARE && !epoch->closed_at &&
	    epoch->failure != PTRMA_LOCK_BUSY)
		ptrma_status_merge(&sync->all.failure, epoch->failure);
	if (epoch->ops.all)
		sync->actions->unblock(epoch, epoch->failure);
	ptrma_sync_touch(sync);
}

static void request_lock(struct ptrma_epoch *epoch)
{
	const struct ptrma_sync_actions *actions = epoch->sync->actions;

	if (epoch->kind == PTRMA_EPOCH_LOCK && !ptrma_lock_order_is_first(&epoch->order))
		return;
	if (!epoch->tried) {
		enum ptrma_grab grab = actions->grab(epoch);

		epoch->tried = true;
		epoch->direct = grab == PTRMA_GRAB_TAKEN;
		epoch->urgent |= grab == PTRMA_GRAB_CONTENDED;
	}
	if (epoch->direct) {
		decide(epoch, PTRMA_EPOCH_GRANTED);
	} else if (epoch->urgent) {
		epoch->state = PTRMA_EPOCH_ASKED;
		epoch->unanswered++;
		epoch->unlock_asked = actions->ask(epoch, epoch->closed_at);
	} else {
		actions->delay(epoch->sync);
	}
}

static void tell_complete(struct ptrma_epoch *epoch)
{
	const struct ptrma_sync_msg complete = { PTRMA_SYNC_COMPLETE, .status = epoch->failure,
						 .number = epoch->number,
						 .delay_reply = epoch->reports_late,
						 .after = epoch };

	epoch->unanswered++;
	epoch->sync->actions->tell(epoch->sync, epoch->member->rank, &complete, epoch);
}

static void fail(struct ptrma_epoch *epoch)
{
	struct ptrma_member *member = epoch->member;

	decide(epoch, PTRMA_EPOCH_ENDED);
	if (epoch->kind != PTRMA_EPOCH_START)
		return;
	/* A target that has posted may not know of the failure. Another learns it when it posts. */
	if (epoch->number <= member->posts || (epoch->flags & FI_PTRMA_NOCHECK))
		tell_complete(epoch);
	member->posts = ptrma_max(member->posts, epoch->number);
}

static void await_post(struct ptrma_epoch *epoch)
{
	const struct ptrma_sync_msg query = { PTRMA_SYNC_QUERY_POST, .number = epoch->number };
	struct ptrma_member *member = epoch->member;

	/* The target has given up this exposure, or it could not have begun a later one. */
	if (epoch->number <= member->lost_posts || epoch->number < member->posts) {
		epoch->failure = PTRMA_PEER_GONE;
		fail(epoch);
	} else if (epoch->number == member->posts || (epoch->flags & FI_PTRMA_NOCHECK)) {
		decide(epoch, PTRMA_EPOCH_GRANTED);
	} else if (!epoch->tried) {
		epoch->tried = true;
		if (member->unsure)
			ptrma_sync_tell(epoch->sync, member->rank, query);
		else
			epoch->sync->actions->watch(epoch->sync, member->rank);
	}
}

static bool involves_target(const struct ptrma_epoch *epoch)
{
	return epoch->kind != PTRMA_EPOCH_FREE && epoch->kind != PTRMA_EPOCH_IMPLICIT;
}

static void advance_waiting(struct ptrma_epoch *epoch)
{
	const struct ptrma_sync *sync = epoch->sync;

	if (epoch->kind == PTRMA_EPOCH_START)
		await_post(epoch);
	else if (involves_target(epoch))
		request_lock(epoch);
	else if (epoch->kind == PTRMA_EPOCH_FREE ? !sync->all.pending : !sync->fence.running)
		decide(epoch, PTRMA_EPOCH_GRANTED);
}

/* Under FI_PTRMA_LOCAL the closing call returns as the last message leaves. */
static void let_closer_go(struct ptrma_epoch *epoch)
{
	if (!(epoch->flags & FI_PTRMA_LOCAL) || !epoch->closer || epoch->ops.borrowing ||
	    epoch->error)
		return;
	epoch->closer->remaining--;
	epoch->closer = NULL;
	epoch->reports_late = true;
	ptrma_sync_touch(epoch->sync);
}

static void release(struct ptrma_epoch *epoch)
{
	const struct ptrma_sync_actions *actions = epoch->sync->actions;
	bool by_msg = involves_target(epoch) && !epoch->direct;

	if (epoch->ops.all && by_msg && !actions->can_follow(epoch))
		return;
	if (epoch->ops.all && epoch->direct)
		return;
	epoch->state = PTRMA_EPOCH_ENDED;
	if (epoch->direct) {
		epoch->failure = actions->drop(epoch);
	} else if (epoch->kind == PTRMA_EPOCH_START) {
		let_closer_go(epoch);
		tell_complete(epoch);
	} else if (by_msg) {
		epoch->unanswered++;
		actions->release(epoch);
	}
}

static void abandon(struct ptrma_epoch *epoch)
{
	bool asked = epoch->state == PTRMA_EPOCH_ASKED;

	epoch->failure = PTRMA_CANCELED;
	decide(epoch, PTRMA_EPOCH_ENDED);
	if (asked) {
		epoch->unanswered++;
		epoch->sync->actions->release(epoch);
	}
}

static void recycle(struct ptrma_epoch *epoch)
{
	struct ptrma_sync *sync = epoch->sync;

	assert(ptrma_list_empty(&epoch->held) && ptrma_list_empty(&epoch->piggybacked));
	epoch->member->epoch_count--;
	ptrma_list_remove(&epoch->busy);
	ptrma_list_remove(&epoch->due);
	ptrma_list_remove(&epoch->node);
	if (sync->spare_count >= SPARE_MAX) {
		free(epoch);
		return;
	}
	ptrma_list_append(sync->spare.next, &epoch->node);
	sync->spare_count++;
}

static void finish(struct ptrma_epoch *epoch)
{
	struct ptrma_sync *sync = epoch->sync;

	if (epoch->closer) {
		ptrma_status_merge(&epoch->closer->status,
				   epoch->failure ? epoch->failure : epoch->error);
		epoch->closer->remaining--;
	} else if (epoch->reports_late && epoch->kind != PTRMA_EPOCH_SHARE) {
		ptrma_status_merge(&sync->late_error,
				   epoch->failure ? epoch->failure : epoch->error);
		epoch->reports_late = false;
	}
	if (epoch->then && !--epoch->then->preceding)
		ptrma_epoch_close(epoch->then, epoch->then->reports_late ? NULL : epoch->closer);
	epoch->closer = NULL;
	epoch->then = NULL;
	ptrma_sync_touch(sync);
	if (!epoch->watchers)
		recycle(epoch);
}

void ptrma_epoch_advance(struct ptrma_epoch *epoch)
{
	if (epoch->failure && epoch->state != PTRMA_EPOCH_ENDED)
		fail(epoch);
	else if (epoch->state == PTRMA_EPOCH_ASKED && epoch->answered)
		decide(epoch, epoch->unlock_asked ? PTRMA_EPOCH_ENDED : PTRMA_EPOCH_GRANTED);
	else if (epoch->abandoned && !ptrma_epoch_decided(epoch))
		abandon(epoch);
	else if (epoch->state == PTRMA_EPOCH_WAITING)
		advance_waiting(epoch);
	if (!epoch->closed_at) {
		ptrma_epoch_clear_busy(epoch);
		return;
	}
	if (epoch->state == PTRMA_EPOCH_GRANTED && !epoch->failure)
		release(epoch);
	if (epoch->state == PTRMA_EPOCH_ENDED && !epoch->ops.all && !epoch->unanswered)
		finish(epoch);
}
