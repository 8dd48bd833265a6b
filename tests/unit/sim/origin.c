/* SPDX-License-Identifier: MIT */
/* A simulated member as an origin: stands for sync/actions.c and the engine under it. */

#include "sim.h"

#include <stdlib.h>

#define PIGGYBACK_MAX 4

static struct sim_node *origin_of(const struct ptrma_epoch *epoch)
{
	return &sim.nodes[epoch->sync->rank];
}

static struct sim_node *target_of(const struct ptrma_epoch *epoch)
{
	return &sim.nodes[epoch->member->rank];
}

static bool reaches_directly(const struct sim_node *origin, const struct sim_node *target)
{
	return origin != target && origin->near && target->near && !origin->dead &&
	       !target->closed && sim_pair(origin, target)->connected;
}

/* Such a failure comes from inside the action, which the machine must bear. */
static bool fails_at_once(const struct sim_node *origin, const struct sim_node *target)
{
	return origin->dead || (sim_pair(origin, target)->mourned && sim_chance(50));
}

static void complete(struct sim_op *op, enum ptrma_status status)
{
	op->tally->pending--;
	op->tally->borrowing -= op->borrows;
	op->tally->failed += status != PTRMA_OK;
	ptrma_sync_op_done(op->epoch, op->ticket, op->borrows, status);
	free(op);
}

static void complete_all(struct ptrma_list *ops, enum ptrma_status status)
{
	while (!ptrma_list_empty(ops))
		complete(ptrma_list_pop(ops, struct sim_op, node), status);
}

static void on_ack(struct sim_event *event)
{
	struct sim_op *op = container_of(event, struct sim_op, event);

	complete(op, op->status);
}

static void on_arrival(struct sim_event *event)
{
	struct sim_op *op = container_of(event, struct sim_op, event);

	if (event->to->dead)
		op->status = PTRMA_PEER_GONE;
	else if (event->to->closed)
		op->status = PTRMA_BAD_KEY;
	else
		sim_apply(op);
	sim_reply(event, on_ack);
}

static void on_departure(struct sim_event *event)
{
	struct sim_op *op = container_of(event, struct sim_op, event);

	sim_pair(event->from, event->to)->unsent--;
	if (event->from->dead) {
		complete(op, PTRMA_CANCELED);
	} else if (reaches_directly(event->from, event->to) && sim_chance(70)) {
		sim_apply(op);
		complete(op, PTRMA_OK);
	} else {
		sim_send(event, on_arrival);
	}
}

static void launch(struct sim_op *op)
{
	sim_pair(op->event.from, op->event.to)->unsent++;
	sim_after(sim_delay(), &op->event, on_departure);
}

void sim_post(struct sim_node *origin, struct sim_node *target, struct sim_op model)
{
	struct sim_op *op = sim_alloc(sizeof(*op));

	*op = model;
	op->event = (struct sim_event){ .from = origin, .to = target };
	sim_check(!ptrma_sync_epoch_for(origin->sync, target->rank, &op->epoch) && op->epoch);
	op->ticket = ptrma_sync_op_posted(op->epoch, op->borrows);
	op->tally->pending++;
	op->tally->borrowing += op->borrows;
	if (op->epoch->state == PTRMA_EPOCH_GRANTED) {
		launch(op);
	} else if (op->epoch->state == PTRMA_EPOCH_ENDED) {
		sim_check(op->epoch->failure);
		complete(op, op->epoch->failure);
	} else {
		ptrma_list_append(&op->epoch->held, &op->node);
	}
}

static void take_answer(struct sim_msg *msg, struct sim_node *origin, struct sim_node *target)
{
	if (msg->msg.type == PTRMA_SYNC_LOCK)
		complete_all(&msg->epoch->piggybacked, msg->status);
	if (msg->msg.type != PTRMA_SYNC_CHANGED)
		ptrma_sync_answered(origin->sync, msg->epoch, target->rank, &msg->msg, msg->status);
	free(msg);
}

static void on_answer(struct sim_event *event)
{
	take_answer(container_of(event, struct sim_msg, event), event->to, event->from);
}

void sim_answer(struct sim_msg *msg, enum ptrma_status status)
{
	msg->status = status;
	sim_reply(&msg->event, on_answer);
}

static void send_msg(struct sim_node *origin, struct sim_node *target, struct sim_msg model)
{
	struct sim_msg *msg = sim_alloc(sizeof(*msg));

	*msg = model;
	msg->event = (struct sim_event){ .from = origin, .to = target };
	origin->msgs++;
	if (fails_at_once(origin, target)) {
		msg->status = PTRMA_PEER_GONE;
		take_answer(msg, origin, target);
	} else {
		sim_send(&msg->event, sim_serve);
	}
}

static enum ptrma_grab grab(struct ptrma_epoch *epoch)
{
	if (!reaches_directly(origin_of(epoch), target_of(epoch)))
		return PTRMA_GRAB_IMPOSSIBLE;
	return sim_take_lockword(origin_of(epoch), target_of(epoch),
				 epoch->flags & FI_PTRMA_EXCLUSIVE)
		       ? PTRMA_GRAB_TAKEN
		       : PTRMA_GRAB_CONTENDED;
}

static enum ptrma_status drop(struct ptrma_epoch *epoch)
{
	struct sim_node *origin = origin_of(epoch), *target = target_of(epoch);

	if (!reaches_directly(origin, target))
		return PTRMA_PEER_GONE;
	if (sim_drop_lockword(origin, target, epoch->flags & FI_PTRMA_EXCLUSIVE))
		send_msg(origin, target, (struct sim_msg){ .msg.type = PTRMA_SYNC_CHANGED });
	return PTRMA_OK;
}

static void on_hurry(struct sim_event *event)
{
	struct sim_node *node = container_of(event, struct sim_node, hurry);

	node->delaying = false;
	if (node->sync)
		ptrma_sync_hurry(node->sync);
}

static void delay(struct ptrma_sync *sync)
{
	struct sim_node *node = &sim.nodes[sync->rank];

	if (!node->delaying)
		sim_after(4 * sim_delay(), &node->hurry, on_hurry);
	node->delaying = true;
}

static bool can_follow(struct ptrma_epoch *epoch)
{
	return !sim_pair(origin_of(epoch), target_of(epoch))->unsent;
}

static bool ask(struct ptrma_epoch *epoch, bool and_unlock)
{
	uint32_t room = sim.config.steady ? PIGGYBACK_MAX : sim_below(PIGGYBACK_MAX + 1);

	for (; room && can_follow(epoch) && !ptrma_list_empty(&epoch->held); room--)
		ptrma_list_append(&epoch->piggybacked, ptrma_list_shift(&epoch->held));
	and_unlock &= ptrma_list_empty(&epoch->held);
	epoch->token = ++sim.serial;
	send_msg(origin_of(epoch), target_of(epoch),
		 (struct sim_msg){ .msg.type = PTRMA_SYNC_LOCK,
				   .epoch = epoch,
				   .flags = epoch->flags,
				   .lock = epoch->token,
				   .and_unlock = and_unlock });
	return and_unlock;
}

static void release(struct ptrma_epoch *epoch)
{
	send_msg(origin_of(epoch), target_of(epoch),
		 (struct sim_msg){ .msg.type = PTRMA_SYNC_UNLOCK,
				   .epoch = epoch,
				   .lock = epoch->token,
				   .unused = epoch->abandoned });
}

static void tell(struct ptrma_sync *sync, uint32_t rank, const struct ptrma_sync_msg *msg,
		 struct ptrma_epoch *epoch)
{
	sim.nodes[sync->rank].fence_msgs += msg->type == PTRMA_SYNC_FENCE;
	send_msg(&sim.nodes[sync->rank], &sim.nodes[rank],
		 (struct sim_msg){ .msg = *msg, .epoch = epoch });
}

/* The members of a simulation share no memory. */
static bool store(struct ptrma_sync *sync, uint32_t rank, const struct ptrma_sync_msg *msg)
{
	return false;
}

static void watch(struct ptrma_sync *sync, uint32_t rank)
{
	struct sim_node *origin = &sim.nodes[sync->rank], *target = &sim.nodes[rank];

	if (fails_at_once(origin, target))
		sim_lose(origin, target);
	else if (target->dead)
		sim_send_obituary(target, origin);
	else
		sim_pair(origin, target)->connected = sim_pair(target, origin)->connected = true;
}

static void unblock(struct ptrma_epoch *epoch, enum ptrma_status status)
{
	if (status)
		complete_all(&epoch->held, status);
	while (!ptrma_list_empty(&epoch->held))
		launch(ptrma_list_pop(&epoch->held, struct sim_op, node));
}

static void closed(struct ptrma_sync *sync)
{
	sim.nodes[sync->rank].sync = NULL;
	free(sync);
}

static const struct ptrma_sync_actions actions = {
	.grab = grab,
	.drop = drop,
	.delay = delay,
	.ask = ask,
	.can_follow = can_follow,
	.release = release,
	.tell = tell,
	.store = store,
	.watch = watch,
	.unblock = unblock,
	.closed = closed,
};

void sim_open(struct sim_node *node)
{
	node->sync = sim_alloc(sizeof(*node->sync));
	ptrma_work_queue_init(&node->work_queue);
	assert_true(ptrma_sync_init(node->sync, &actions, &node->work_queue, node->rank,
				    sim.config.count));
	node->sync->relaxed = sim.config.relaxed;
}

static void on_done(struct ptrma_sync_wait *wait)
{
	struct sim_call *call = container_of(wait, struct sim_call, wait);

	sim_check(!call->over);
	call->over = true;
	if (call->then)
		call->then(call);
}

struct ptrma_sync_wait *sim_wait(struct sim_call *call)
{
	call->over = false;
	call->wait.done = on_done;
	return &call->wait;
}
