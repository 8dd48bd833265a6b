/* SPDX-License-Identifier: MIT */
/* A window as an origin: what the state machine's actions do in the engine. */

#include "sync/window.h"

#include <stdlib.h>

static struct ptrma_window *window_of(struct ptrma_sync *sync)
{
	return container_of(sync, struct ptrma_window, sync);
}

static enum ptrma_status reach(struct ptrma_window *window, uint32_t rank, struct ptrma_peer **peer)
{
	int ret;

	if (window->port->closing)
		return PTRMA_CANCELED;
	ret = ptrma_port_reach(window->port, ptrma_window_addr(window, rank), peer);
	if (!ret)
		return PTRMA_OK;
	return ret == -FI_ENOMEM ? PTRMA_NO_MEMORY : PTRMA_UNREACHABLE;
}

/* NULL if the target's address has not been used yet. */
static struct ptrma_peer *peer_of(const struct ptrma_epoch *epoch)
{
	const struct ptrma_window *window = window_of(epoch->sync);

	return ptrma_port_peer(window->port, ptrma_window_addr(window, epoch->member->rank));
}

static void answer(struct ptrma_sync *sync, struct ptrma_epoch *epoch, uint32_t rank,
		   const struct ptrma_note *note, enum ptrma_status status)
{
	const struct ptrma_signal signal = ptrma_note_signal(note);

	ptrma_sync_answered(sync, epoch, rank, &signal, status);
}

static void on_answer(struct ptrma_message *call, enum ptrma_status status, const char *body,
		      size_t len)
{
	struct ptrma_window *window = call->owner;
	struct ptrma_epoch *epoch = call->subject;
	struct ptrma_conn *conn = call->peer->conn;
	struct ptrma_note note;
	struct ptrma_op *op;

	memcpy(&note, call->body, sizeof(note));
	if (note.type == PTRMA_NOTE_LOCK) {
		ptrma_list_for_each (&epoch->bundled, op, node)
			op->path =
				conn ? conn->ops->frame_path(conn, false) : PTRMA_PATH_SELF_QUEUED;
		ptrma_bundle_complete(window->port, &epoch->bundled, status, body, len);
	}
	answer(&window->sync, epoch, (uint32_t)call->tag, &note, status);
}

static void ignore_answer(struct ptrma_message *call, enum ptrma_status status, const char *body,
			  size_t len)
{
}

/* A call that holds the note, with room for `extra` bytes behind it. Not yet queued. */
static enum ptrma_status compose(struct ptrma_window *window, uint32_t rank, struct ptrma_note note,
				 size_t extra, struct ptrma_message **out)
{
	struct ptrma_peer *peer = NULL;
	enum ptrma_status status = reach(window, rank, &peer);
	struct ptrma_message *call;

	if (status)
		return status;
	call = ptrma_message_new(sizeof(note) + extra);
	if (!call) {
		/* Ending the connection is the one way left to release what it holds. */
		ptrma_peer_fail(peer, PTRMA_NO_MEMORY);
		return PTRMA_NO_MEMORY;
	}
	note.rank = window->sync.rank;
	note.key = window->key;
	memcpy(call->body, &note, sizeof(note));
	call->peer = peer;
	call->answered = on_answer;
	call->owner = window;
	call->tag = rank;
	*out = call;
	return PTRMA_OK;
}

static void send_note(struct ptrma_sync *sync, uint32_t rank, struct ptrma_note note,
		      struct ptrma_epoch *epoch)
{
	struct ptrma_message *call = NULL;
	enum ptrma_status status = compose(window_of(sync), rank, note, 0, &call);

	if (status) {
		answer(sync, epoch, rank, &note, status);
		return;
	}
	call->subject = epoch;
	/* Behind the epoch's operations, and behind the request that it may withdraw. */
	if (epoch && epoch->ops.all && !epoch->abandoned)
		call->after = call->peer->origin.sent;
	else if (epoch)
		call->after = epoch->after;
	ptrma_control_call(call->peer, call);
}

static struct ptrma_conn *enter_latch(struct ptrma_epoch *epoch, struct ptrma_latch_view *view)
{
	const struct ptrma_peer *peer = peer_of(epoch);
	struct ptrma_conn *conn = peer ? peer->conn : NULL;

	return conn && conn->ops->latch_begin &&
			       conn->ops->latch_begin(conn, window_of(epoch->sync)->key, view)
		       ? conn
		       : NULL;
}

PTRMA_SPECIALIZED static enum ptrma_grab grab(struct ptrma_epoch *epoch)
{
	struct ptrma_latch_view view = { .place = 0 };
	struct ptrma_conn *conn = enter_latch(epoch, &view);
	bool taken;

	if (!conn)
		return PTRMA_GRAB_IMPOSSIBLE;
	/* The owner's queue tells a stranger that it is none of the members. */
	taken = ptrma_latch_admits(view.latch, epoch->sync->rank) &&
		ptrma_latch_take(view.latch, view.seat, epoch->flags & FI_PTRMA_EXCLUSIVE);
	/* An owner that has just ended the connection has cleared our seat, and will not again. */
	if (taken && conn->ops->hung_up(conn)) {
		ptrma_latch_drop(view.latch, view.seat, epoch->flags & FI_PTRMA_EXCLUSIVE);
		taken = false;
	}
	conn->ops->direct_end(conn);
	epoch->token = (uint64_t)view.place << 32 | view.generation;
	conn->stats->direct_locks += taken;
	return taken ? PTRMA_GRAB_TAKEN : PTRMA_GRAB_CONTENDED;
}

static enum ptrma_status drop(struct ptrma_epoch *epoch)
{
	const struct ptrma_note note = { .type = PTRMA_NOTE_LATCH_DROPPED };
	struct ptrma_message *call = NULL;
	struct ptrma_latch_view view = { .place = (uint32_t)(epoch->token >> 32) };
	struct ptrma_conn *conn = enter_latch(epoch, &view);
	bool ours, tell;

	if (!conn) {
		const struct ptrma_peer *peer = peer_of(epoch);

		return peer && peer->conn && !peer->conn->ops->hung_up(peer->conn)
			       ? PTRMA_NO_WINDOW
			       : PTRMA_PEER_GONE;
	}
	ours = view.generation == (uint32_t)epoch->token;
	tell = ours && ptrma_latch_drop(view.latch, view.seat, epoch->flags & FI_PTRMA_EXCLUSIVE);
	conn->ops->direct_end(conn);
	if (tell && !compose(window_of(epoch->sync), epoch->member->rank, note, 0, &call)) {
		call->answered = ignore_answer;
		ptrma_control_call(call->peer, call);
	}
	return ours ? PTRMA_OK : PTRMA_NO_WINDOW;
}

static void linger(struct ptrma_sync *sync)
{
	ptrma_progress_delay(window_of(sync)->port->engine, &window_of(sync)->lingering);
}

static bool can_follow(struct ptrma_epoch *epoch)
{
	const struct ptrma_peer *peer = peer_of(epoch);

	return !peer || (!peer->origin.unsent && !peer->origin.moving);
}

static bool ask(struct ptrma_epoch *epoch, bool and_unlock)
{
	struct ptrma_window *window = window_of(epoch->sync);
	/* A bundle must not overtake what was posted before it. */
	size_t len = can_follow(epoch) ? ptrma_bundle_gather(&epoch->held, &epoch->bundled) : 0;
	struct ptrma_note note = { .type = PTRMA_NOTE_LOCK };
	struct ptrma_message *call = NULL;
	enum ptrma_status status;

	and_unlock &= ptrma_list_empty(&epoch->held);
	note.flags = (epoch->flags & FI_PTRMA_EXCLUSIVE ? PTRMA_NOTE_EXCLUSIVE : 0) |
		     (epoch->flags & FI_PTRMA_TRY ? PTRMA_NOTE_TRY : 0) |
		     (epoch->flags & FI_PTRMA_RECOVER ? PTRMA_NOTE_RECOVER : 0) |
		     (and_unlock ? PTRMA_NOTE_AND_UNLOCK : 0);
	status = compose(window, epoch->member->rank, note, len, &call);
	if (status) {
		ptrma_bundle_complete(window->port, &epoch->bundled, status, NULL, 0);
		answer(epoch->sync, epoch, epoch->member->rank, &note, status);
		return false;
	}
	ptrma_bundle_pack(call->peer, &epoch->bundled, call->body + sizeof(note));
	call->subject = epoch;
	call->after = epoch->after = len && call->peer->origin.owed ? call->peer->origin.sent : 0;
	ptrma_control_call(call->peer, call);
	epoch->token = call->id;
	window->port->stats.queued_locks++;
	return and_unlock;
}

static void release(struct ptrma_epoch *epoch)
{
	const struct ptrma_note note = { PTRMA_NOTE_UNLOCK,
					 epoch->abandoned ? PTRMA_NOTE_UNUSED : 0,
					 .lock = epoch->token };

	send_note(epoch->sync, epoch->member->rank, note, epoch);
}

static void tell(struct ptrma_sync *sync, uint32_t rank, const struct ptrma_signal *signal,
		 struct ptrma_epoch *epoch)
{
	const struct ptrma_note note = { .type = (uint8_t)signal->type,
					 .round = (uint8_t)signal->round,
					 .status = (uint8_t)signal->status,
					 .number = signal->number };

	send_note(sync, rank, note, epoch);
}

static enum ptrma_loss has_rank(struct ptrma_sync *sync, uint32_t rank, void *wanted)
{
	return rank == *(uint32_t *)wanted ? PTRMA_LOSS_OUTBOUND : PTRMA_LOSS_NONE;
}

static void watch(struct ptrma_sync *sync, uint32_t rank)
{
	struct ptrma_peer *peer = NULL;
	enum ptrma_status status = reach(window_of(sync), rank, &peer);

	if (status) {
		ptrma_sync_lost(sync, has_rank, &rank, status);
	} else if (!peer->conn) {
		peer->wanted = true;
		ptrma_peer_wake(peer);
	}
}

static void gate(struct ptrma_epoch *epoch, enum ptrma_status status)
{
	struct ptrma_window *window = window_of(epoch->sync);
	struct ptrma_peer *peer = NULL;

	if (!status)
		status = reach(window, epoch->member->rank, &peer);
	while (!ptrma_list_empty(&epoch->held)) {
		struct ptrma_op *op = ptrma_list_pop(&epoch->held, struct ptrma_op, node);

		op->status = status;
		if (status)
			ptrma_op_complete(window->port, op);
		else
			ptrma_post_later(peer, op);
	}
}

static void closed(struct ptrma_sync *sync)
{
	ptrma_window_free(window_of(sync));
}

const struct ptrma_sync_actions ptrma_window_actions = {
	.grab = grab,
	.drop = drop,
	.linger = linger,
	.ask = ask,
	.can_follow = can_follow,
	.release = release,
	.tell = tell,
	.watch = watch,
	.gate = gate,
	.closed = closed,
};

static void on_report(struct ptrma_message *call, enum ptrma_status status, const char *body,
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
	query->status = compose(window, rank, (struct ptrma_note){ .type = PTRMA_NOTE_QUERY }, 0,
				&query->call);
	if (query->status) {
		query->done(query);
		return;
	}
	query->call->answered = on_report;
	query->call->subject = query;
	ptrma_control_call(query->call->peer, query->call);
}

void ptrma_window_forget_query(struct ptrma_query *query)
{
	query->call->answered = ignore_answer;
}
