/* SPDX-License-Identifier: MIT */
/* A simulated member as a target: stands for sync/service.c, and keeps the ledger of holders. */

#include "sim.h"

#include <stdlib.h>

struct request {
	struct ptrma_lock_request claim;
	struct ptrma_list node;
	struct sim_node *origin;
	struct sim_msg *msg; /* NULL once it is answered */
	uint64_t lock;
	bool holds, cleansed;
};

static bool conflicts(const struct sim_node *target, bool exclusive)
{
	return target->writers || (exclusive && target->readers);
}

static void book(struct sim_node *origin, struct sim_node *target, bool exclusive, int change)
{
	struct sim_pair *pair = sim_pair(origin, target);

	sim_check(change < 0 || (!conflicts(target, exclusive) && !target->tainted));
	*(exclusive ? &target->writers : &target->readers) += change;
	*(exclusive ? &pair->exclusive : &pair->shared) += change;
}

static struct request *first_waiter(struct sim_node *target)
{
	struct request *request;

	ptrma_list_for_each (&target->requests, request, node) {
		if (!request->holds)
			return request;
	}
	return NULL;
}

bool sim_take_lockword(struct sim_node *origin, struct sim_node *target, bool exclusive)
{
	if (ptrma_lockword_take(&target->lockword, origin->rank, exclusive) != PTRMA_TAKEN) {
		sim_check(target->readers || target->writers || target->tainted ||
			  first_waiter(target));
		return false;
	}
	sim_check(!first_waiter(target));
	book(origin, target, exclusive, 1);
	sim_coverage.direct++;
	return true;
}

bool sim_drop_lockword(struct sim_node *origin, struct sim_node *target, bool exclusive)
{
	book(origin, target, exclusive, -1);
	return ptrma_lockword_drop(&target->lockword, origin->rank, exclusive);
}

bool sim_under_exclusive_lock(const struct sim_op *op)
{
	return sim_pair(op->event.from, op->event.to)->exclusive;
}

bool sim_under_lock(const struct sim_op *op)
{
	return sim_pair(op->event.from, op->event.to)->shared || sim_under_exclusive_lock(op);
}

void sim_apply(struct sim_op *op)
{
	sim_check(op->within_epoch(op));
	op->tally->applied++;
}

static void forget(struct request *request, enum ptrma_status status)
{
	if (request->msg)
		sim_answer(request->msg, status);
	ptrma_list_remove(&request->node);
	free(request);
}

static void dismiss(struct sim_node *target, struct request *request, enum ptrma_parting why)
{
	bool exclusive = request->claim.exclusive;

	if (request->holds) {
		book(request->origin, target, exclusive, -1);
		target->tainted |= why == PTRMA_PARTING_DEATH && exclusive;
		target->tainted |= why != PTRMA_PARTING_UNLOCK && request->cleansed;
	}
	ptrma_lock_queue_leave(&target->queue, &request->claim, why);
	forget(request, PTRMA_CANCELED);
}

static void grant(struct sim_node *target, struct request *request)
{
	struct sim_msg *msg = request->msg;
	struct sim_op *op;

	sim_check(request == first_waiter(target));
	request->cleansed = target->tainted && request->claim.recover;
	target->tainted &= !request->cleansed;
	sim_coverage.queued++;
	sim_coverage.joined_readers += target->readers != 0;
	book(request->origin, target, request->claim.exclusive, 1);
	request->holds = true;
	ptrma_list_for_each (&msg->epoch->piggybacked, op, node) {
		sim_apply(op);
		sim_coverage.piggybacked++;
	}
	request->msg = NULL;
	sim_answer(msg, PTRMA_OK);
	if (msg->and_unlock)
		dismiss(target, request, PTRMA_PARTING_UNLOCK);
}

static void refuse(struct sim_node *target, struct request *request, enum ptrma_status verdict)
{
	if (verdict == PTRMA_OWNER_DEAD) {
		sim_check(target->tainted && !request->claim.recover);
		sim_coverage.owner_dead++;
	} else {
		sim_check(verdict == PTRMA_LOCK_BUSY && request->claim.try_only);
		sim_check(conflicts(target, request->claim.exclusive) ||
			  first_waiter(target) != request);
		sim_coverage.busy++;
	}
	forget(request, verdict);
}

static void serve_queue(struct sim_node *target)
{
	const struct request *waiter;
	enum ptrma_status verdict;

	for (struct ptrma_lock_request *claim;
	     (claim = ptrma_lock_queue_next(&target->queue, &verdict));) {
		if (verdict)
			refuse(target, container_of(claim, struct request, claim), verdict);
		else
			grant(target, container_of(claim, struct request, claim));
	}
	/* Nobody waits without need, so a run of readers has been granted whole. */
	waiter = first_waiter(target);
	sim_check(!waiter ||
		  (!waiter->claim.try_only && conflicts(target, waiter->claim.exclusive)));
}

static void on_lock(struct sim_node *target, struct sim_msg *msg)
{
	struct request *request = sim_alloc(sizeof(*request));

	*request = (struct request){ .claim = { .exclusive = msg->flags & FI_PTRMA_EXCLUSIVE,
						.try_only = msg->flags & FI_PTRMA_TRY,
						.recover = msg->flags & FI_PTRMA_RECOVER },
				     .origin = msg->event.from,
				     .msg = msg,
				     .lock = msg->lock };
	ptrma_list_append(&target->requests, &request->node);
	ptrma_lock_queue_join(&target->queue, &request->claim, PTRMA_NO_LOCAL_RANK);
}

static void on_unlock(struct sim_node *target, const struct sim_msg *msg)
{
	struct request *request;

	ptrma_list_for_each (&target->requests, request, node) {
		if (request->lock != msg->lock)
			continue;
		sim_check(request->holds || msg->unused);
		sim_coverage.withdrawn += !request->holds;
		dismiss(target, request, msg->unused ? PTRMA_PARTING_UNUSED : PTRMA_PARTING_UNLOCK);
		return;
	}
	sim_check(msg->unused);
}

void sim_serve(struct sim_event *event)
{
	struct sim_msg *msg = container_of(event, struct sim_msg, event);
	struct sim_node *origin = event->from, *target = event->to;

	if (target->closed) {
		if (target->dead)
			sim_send_obituary(target, origin);
		sim_answer(msg, target->dead ? PTRMA_PEER_GONE : PTRMA_NO_WINDOW);
		return;
	}
	if (msg->msg.type == PTRMA_SYNC_LOCK) {
		on_lock(target, msg);
	} else if (msg->msg.type == PTRMA_SYNC_UNLOCK) {
		on_unlock(target, msg);
		sim_answer(msg, PTRMA_OK);
	} else if (msg->msg.type == PTRMA_SYNC_CHANGED) {
		sim_coverage.notices++;
		sim_answer(msg, PTRMA_OK);
	} else {
		sim_answer(msg, ptrma_sync_received(target->sync, origin->rank, &msg->msg));
	}
	serve_queue(target);
}

void sim_bury(struct sim_node *target, struct sim_node *dead)
{
	struct sim_pair *pair = sim_pair(dead, target);
	struct request *request;

	ptrma_list_for_each (&target->requests, request, node) {
		if (request->origin == dead)
			dismiss(target, request, PTRMA_PARTING_DEATH);
	}
	/* What it still holds, it took directly. */
	target->tainted |= pair->exclusive != 0;
	target->writers -= pair->exclusive;
	target->readers -= pair->shared;
	pair->exclusive = pair->shared = 0;
	if (dead->near)
		ptrma_lock_queue_local_rank_died(&target->queue, dead->rank);
	serve_queue(target);
}

void sim_dismiss_all(struct sim_node *target, enum ptrma_status status)
{
	while (!ptrma_list_empty(&target->requests))
		forget(ptrma_list_pop(&target->requests, struct request, node), status);
}
