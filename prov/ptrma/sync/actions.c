/* SPDX-License-Identifier: MIT */
/* A window as an origin: what the state machine's actions do in the engine. */

#include "sync/window.h"

#include <stdlib.h>

static struct ptrma_window *window_of(struct ptrma_sync *sync)
{
	return container_of(sync, struct ptrma_window, sync);
}

static enum ptrma_status reach(struct ptrma_window *window, uint32_t rank, struct ptrma_conn **conn)
{
	int ret;

	if (window->ep->closing)
		return PTRMA_CANCELED;
	ret = ptrma_ep_reach(window->ep, ptrma_window_addr(window, rank), conn);
	if (!ret)
		return PTRMA_OK;
	return ret == -FI_ENOMEM ? PTRMA_NO_MEMORY : PTRMA_UNREACHABLE;
}

/* NULL if the target's address has not been used yet. */
static struct ptrma_conn *conn_of(const struct ptrma_epoch *epoch)
{
	const struct ptrma_window *window = window_of(epoch->sync);

	return ptrma_ep_conn(window->ep, ptrma_window_addr(window, epoch->member->rank));
}

static void answer(struct ptrma_sync *sync, struct ptrma_epoch *epoch, uint32_t rank,
		   const struct ptrma_sync_header *header, enum ptrma_status status)
{
	const struct ptrma_sync_msg msg = ptrma_sync_header_msg(header);

	ptrma_sync_answered(sync, epoch, rank, &msg, status);
}

static void on_answer(struct ptrma_control_msg *call, enum ptrma_status status, const char *body,
		      size_t len)
{
	struct ptrma_window *window = call->owner;
	struct ptrma_epoch *epoch = call->subject;
	struct ptrma_stream *stream = call->conn->stream;
	struct ptrma_sync_header header;
	struct ptrma_op *op;

	memcpy(&header, call->body, sizeof(header));
	if (header.type == PTRMA_SYNC_LOCK) {
		ptrma_list_for_each (&epoch->piggybacked, op, node)
			op->path = stream ? stream->ops->frame_path(stream, false)
					  : PTRMA_PATH_SELF_QUEUED;
		ptrma_piggyback_complete(window->ep, &epoch->piggybacked, status, body, len);
	}
	answer(&window->sync, epoch, (uint32_t)call->tag, &header, status);
}

static void ignore_answer(struct ptrma_control_msg *call, enum ptrma_status status,
			  const char *body, size_t len)
{
}

/* A call that holds the note, with room for `extra` bytes behind it. Not yet queued. */
static enum ptrma_status compose(struct ptrma_window *window, uint32_t rank,
				 struct ptrma_sync_header header, size_t extra,
				 struct ptrma_control_msg **out)
{
	struct ptrma_conn *conn = NULL;
	enum ptrma_status status = reach(window, rank, &conn);
	struct ptrma_control_msg *call;

	if (status)
		return status;
	call = ptrma_control_msg_new(sizeof(header) + extra);
	if (!call) {
		/* Ending the connection is the one way left to release what it holds. */
		ptrma_conn_fail(conn, PTRMA_NO_MEMORY);
		return PTRMA_NO_MEMORY;
	}
	header.rank = window->sync.rank;
	header.key = window->key;
	memcpy(call->body, &header, sizeof(header));
	call->conn = conn;
	call->answered = on_answer;
	call->owner = window;
	call->tag = rank;
	*out = call;
	return PTRMA_OK;
}

static void send_msg(struct ptrma_sync *sync, uint32_t rank, struct ptrma_sync_header header,
		     struct ptrma_epoch *epoch)
{
	struct ptrma_control_msg *call = NULL;
	enum ptrma_status status = compose(window_of(sync), rank, header, 0, &call);

	if (status) {
		answer(sync, epoch, rank, &header, status);
		return;
	}
	call->subject = epoch;
	/* Behind the epoch's operations, and behind the request that it may withdraw. */
	if (epoch && epoch->ops.all && !epoch->abandoned)
		call->after = call->conn->origin.sent;
	else if (epoch)
		call->after = epoch->after;
	ptrma_control_call(call->conn, call);
}

static struct ptrma_stream *enter_lockword(struct ptrma_epoch *epoch,
					   struct ptrma_lockword_view *view)
{
	const struct ptrma_conn *conn = conn_of(epoch);
	struct ptrma_stream *stream = conn ? conn->stream : NULL;

	return stream && stream->ops->lockword_begin &&
			       stream->ops->lockword_begin(stream, window_of(epoch->sync)->key,
							   view)
		       ? stream
		       : NULL;
}

PTRMA_SPECIALIZED static enum ptrma_grab grab(struct ptrma_epoch *epoch)
{
	struct ptrma_lockword_view view = { .place = 0 };
	struct ptrma_stream *stream = enter_lockword(epoch, &view);
	bool taken;

	if (!stream)
		return PTRMA_GRAB_IMPOSSIBLE;
	/* The owner's queue tells a stranger that it is none of the members. */
	taken = ptrma_lockword_admits(view.lockword, epoch->sync->rank) &&
		ptrma_lockword_take(view.lockword, view.local_rank,
				    epoch->flags & FI_PTRMA_EXCLUSIVE);
	/* An owner that has just ended the connection has cleared our local rank, and will not
	 * again. */
	if (taken && stream->ops->hung_up(stream)) {
		ptrma_lockword_drop(view.lockword, view.local_rank,
				    epoch->flags & FI_PTRMA_EXCLUSIVE);
		taken = false;
	}
	stream->ops->direct_end(stream);
	epoch->token = (uint64_t)view.place << 32 | view.generation;
	stream->stats->direct_locks += taken;
	return taken ? PTRMA_GRAB_TAKEN : PTRMA_GRAB_CONTENDED;
}

static enum ptrma_status drop(struct ptrma_epoch *epoch)
{
	const struct ptrma_sync_header header = { .type = PTRMA_SYNC_RELEASED };
	struct ptrma_control_msg *call = NULL;
	struct ptrma_lockword_view view = { .place = (uint32_t)(epoch->token >> 32) };
	struct ptrma_stream *stream = enter_lockword(epoch, &view);
	bool ours, tell;

	if (!stream) {
		const struct ptrma_conn *conn = conn_of(epoch);

		return conn && conn->stream && !conn->stream->ops->hung_up(conn->stream)
			       ? PTRMA_NO_WINDOW
			       : PTRMA_PEER_GONE;
	}
	ours = view.generation == (uint32_t)epoch->token;
	tell = ours && ptrma_lockword_drop(view.lockword, view.local_rank,
					   epoch->flags & FI_PTRMA_EXCLUSIVE);
	stream->ops->direct_end(stream);
	if (tell && !compose(window_of(epoch->sync), epoch->member->rank, header, 0, &call)) {
		call->answered = ignore_answer;
		ptrma_control_call(call->conn, call);
	}
	return ours ? PTRMA_OK : PTRMA_NO_WINDOW;
}

static void delay(struct ptrma_sync *sync)
{
	ptrma_progress_delay(window_of(sync)->ep->domain, &window_of(sync)->delayed);
}

static bool can_follow(struct ptrma_epoch *epoch)
{
	const struct ptrma_conn *conn = conn_of(epoch);

	return !conn || (!conn->origin.unsent && !conn->origin.moving);
}

static bool ask(struct ptrma_epoch *epoch, bool and_unlock)
{
	struct ptrma_window *window = window_of(epoch->sync);
	/* A bundle must not overtake what was posted before it. */
	size_t len =
		can_follow(epoch) ? ptrma_piggyback_gather(&epoch->held, &epoch->piggybacked) : 0;
	struct ptrma_sync_header header = { .type = PTRMA_SYNC_LOCK };
	struct ptrma_control_msg *call = NULL;
	enum ptrma_status status;

	and_unlock &= ptrma_list_empty(&epoch->held);
	header.flags = (epoch->flags & FI_PTRMA_EXCLUSIVE ? PTRMA_LOCK_EXCLUSIVE : 0) |
		       (epoch->flags & FI_PTRMA_TRY ? PTRMA_LOCK_TRY : 0) |
		       (epoch->flags & FI_PTRMA_RECOVER ? PTRMA_LOCK_RECOVER : 0) |
		       (and_unlock ? PTRMA_LOCK_AND_UNLOCK : 0);
	status = compose(window, epoch->member->rank, header, len, &call);
	if (status) {
		ptrma_piggyback_complete(window->ep, &epoch->piggybacked, status, NULL, 0);
		answer(epoch->sync, epoch, epoch->member->rank, &header, status);
		return false;
	}
	ptrma_piggyback_pack(call->conn, &epoch->piggybacked, call->body + sizeof(header));
	call->subject = epoch;
	call->after = epoch->after = len && call->conn->origin.owed ? call->conn->origin.sent : 0;
	ptrma_control_call(call->conn, call);
	epoch->token = call->id;
	window->ep->stats.queued_locks++;
	return and_unlock;
}

static void release(struct ptrma_epoch *epoch)
{
	const struct ptrma_sync_header header = { PTRMA_SYNC_UNLOCK,
						  epoch->abandoned ? PTRMA_LOCK_UNUSED : 0,
						  .lock = epoch->token };

	send_msg(epoch->sync, epoch->member->rank, header, epoch);
}

static void tell(struct ptrma_sync *sync, uint32_t rank, const struct ptrma_sync_msg *msg,
		 struct ptrma_epoch *epoch)
{
	const struct ptrma_sync_header header = { .type = (uint8_t)msg->type,
						  .round = (uint8_t)msg->round,
						  .status = (uint8_t)msg->status,
						  .number = msg->number };

	send_msg(sync, rank, header, epoch);
}

static enum ptrma_loss has_rank(struct ptrma_sync *sync, uint32_t rank, void *wanted)
{
	return rank == *(uint32_t *)wanted ? PTRMA_LOSS_OUTBOUND : PTRMA_LOSS_NONE;
}

static void watch(struct ptrma_sync *sync, uint32_t rank)
{
	struct ptrma_conn *conn = NULL;
	enum ptrma_status status = reach(window_of(sync), rank, &conn);

	if (status) {
		ptrma_sync_lost(sync, has_rank, &rank, status);
	} else if (!conn->stream) {
		conn->wanted = true;
		ptrma_conn_wake(conn);
	}
}

static void gate(struct ptrma_epoch *epoch, enum ptrma_status status)
{
	struct ptrma_window *window = window_of(epoch->sync);
	struct ptrma_conn *conn = NULL;

	if (!status)
		status = reach(window, epoch->member->rank, &conn);
	while (!ptrma_list_empty(&epoch->held)) {
		struct ptrma_op *op = ptrma_list_pop(&epoch->held, struct ptrma_op, node);

		op->status = status;
		if (status)
			ptrma_op_complete(window->ep, op);
		else
			ptrma_post_later(conn, op);
	}
}

static void closed(struct ptrma_sync *sync)
{
	ptrma_window_free(window_of(sync));
}

const struct ptrma_sync_actions ptrma_window_actions = {
	.grab = grab,
	.drop = drop,
	.delay = delay,
	.ask = ask,
	.can_follow = can_follow,
	.release = release,
	.tell = tell,
	.watch = watch,
	.gate = gate,
	.closed = closed,
};

static void on_report(struct ptrma_control_msg *call, enum ptrma_status status, const char *body,
		      size_t len)
{
	struct ptrma_query *query = call->subject;

	query->status = !status && len != sizeof(query->report) ? PTRMA_PROTOCOL : status;
	if (!query->status)
		memcpy(&query->report, body, len);
	query->done(query);
}

void ptrma_window_query(struct ptrma_window *window, uint32_t rank, struct ptrma_query *query)
{
	query->status =
		compose(window, rank, (struct ptrma_sync_header){ .type = PTRMA_SYNC_QUERY }, 0,
			&query->call);
	if (query->status) {
		query->done(query);
		return;
	}
	query->call->answered = on_report;
	query->call->subject = query;
	ptrma_control_call(query->call->conn, query->call);
}

void ptrma_window_forget_query(struct ptrma_query *query)
{
	query->call->answered = ignore_answer;
}
