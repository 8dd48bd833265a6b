/* SPDX-License-Identifier: MIT */
/* A window as an origin: carries out the machine's actions, by control messages and in sync areas.
 */
#include "local/lock.h"
#include "sync/window.h"

#include <stdlib.h>

static struct ptrma_window *window_of(struct ptrma_sync *sync)
{
	return container_of(sync, struct ptrma_window, sync);
}

static enum ptrma_status reach(struct ptrma_window *window, uint32_t rank, struct ptrma_conn **conn)
{
	return ptrma_channel_open(window->ep, ptrma_window_addr(window, rank), conn);
}

/* NULL if the target's address has not been used yet. */
static struct ptrma_conn *conn_of(const struct ptrma_epoch *epoch)
{
	const struct ptrma_window *window = window_of(epoch->sync);

	return ptrma_channel_find(window->ep, ptrma_window_addr(window, epoch->member->rank));
}

static void answered(struct ptrma_sync *sync, struct ptrma_epoch *epoch, uint32_t rank,
		     const struct ptrma_sync_header *header, enum ptrma_status status)
{
	const struct ptrma_sync_msg msg = ptrma_sync_header_msg(header);

	ptrma_sync_answered(sync, epoch, rank, &msg, status);
}

static void on_reply(struct ptrma_control_msg *msg, enum ptrma_status status, const char *body,
		     size_t len)
{
	struct ptrma_window *window = msg->owner;
	struct ptrma_epoch *epoch = msg->subject;
	struct ptrma_sync_header header;

	memcpy(&header, msg->body, sizeof(header));
	ptrma_window_meet(window, msg->conn);
	if (header.type == PTRMA_SYNC_LOCK)
		ptrma_piggyback_complete(msg->conn, &epoch->piggybacked, status, body, len);
	answered(&window->sync, epoch, (uint32_t)msg->tag, &header, status);
}

static void ignore_reply(struct ptrma_control_msg *msg, enum ptrma_status status, const char *body,
			 size_t len)
{
}

/* A message that holds the header, with room for `extra` bytes behind it. It is not yet sent. */
static enum ptrma_status compose(struct ptrma_window *window, uint32_t rank,
				 struct ptrma_sync_header header, size_t extra,
				 struct ptrma_control_msg **out)
{
	struct ptrma_conn *conn = NULL;
	enum ptrma_status status = reach(window, rank, &conn);
	struct ptrma_control_msg *msg;

	if (status)
		return status;
	msg = ptrma_control_msg_new(sizeof(header) + extra);
	if (!msg) {
		/* Ending the connection is the one way left to release what it holds. */
		ptrma_channel_abort(conn, PTRMA_NO_MEMORY);
		return PTRMA_NO_MEMORY;
	}
	header.rank = window->sync.rank;
	header.key = window->key;
	memcpy(msg->body, &header, sizeof(header));
	msg->conn = conn;
	msg->on_reply = on_reply;
	msg->owner = window;
	msg->tag = rank;
	*out = msg;
	return PTRMA_OK;
}

static void send_header(struct ptrma_sync *sync, uint32_t rank, struct ptrma_sync_header header,
			struct ptrma_epoch *epoch, const struct ptrma_epoch *after,
			bool delay_reply)
{
	struct ptrma_control_msg *msg = NULL;
	enum ptrma_status status = compose(window_of(sync), rank, header, 0, &msg);

	if (status) {
		answered(sync, epoch, rank, &header, status);
		return;
	}
	msg->subject = epoch;
	msg->delay_reply = delay_reply;
	/* It follows the epoch's operations, or else the request that it may withdraw. */
	if (after && after->ops.all && !after->abandoned) {
		msg->after.queue = after->queue;
		ptrma_channel_position(msg->conn, &msg->after);
	} else if (after) {
		msg->after = (struct ptrma_position){ after->after_queue, after->after };
	}
	ptrma_control_send(msg);
}

static struct ptrma_handle *new_area_handle(struct ptrma_window *window)
{
	struct ptrma_local_stats *stats = ptrma_channel_local_stats(window->ep);
	struct ptrma_area_handle *area = stats ? calloc(1, sizeof(*area)) : NULL;

	if (!area)
		return NULL;
	area->handle.stats = stats;
	area->next = window->area_handles;
	window->area_handles = area;
	return &area->handle;
}

PTRMA_OUT_OF_LINE static bool bind_area(struct ptrma_window *window, struct ptrma_member *member)
{
	struct ptrma_local_peer *peer = ptrma_channel_local_peer(
		ptrma_channel_find(window->ep, ptrma_window_addr(window, member->rank)));

	/* The local path may be using a delegated handle, and must find it as it was. */
	if (!peer || member->delegated ||
	    (!member->area && !(member->area = new_area_handle(window))))
		return false;
	ptrma_handle_unbind(member->area);
	if (!ptrma_handle_open_area(member->area, peer, window->key))
		return false;
	ptrma_handle_bind(member->area);
	return true;
}

static bool enter_bound_area(const struct ptrma_member *member)
{
	return member->area && ptrma_handle_is_bound(member->area) &&
	       ptrma_handle_enter_locked(member->area);
}

/* Binds the member's handle first, if it is new or its window has been closed and opened again. */
static bool enter_area(struct ptrma_window *window, struct ptrma_member *member)
{
	return enter_bound_area(member) || bind_area(window, member);
}

static enum ptrma_grab grab(struct ptrma_epoch *epoch)
{
	const struct ptrma_handle *handle;
	bool taken;

	if ((epoch->flags & FI_PTRMA_HOME) || !enter_area(window_of(epoch->sync), epoch->member))
		return PTRMA_GRAB_IMPOSSIBLE;
	handle = epoch->member->area;
	taken = ptrma_local_lock(handle, epoch->sync->rank, epoch->flags & FI_PTRMA_EXCLUSIVE,
				 NULL) == PTRMA_TAKEN;
	ptrma_stat_add(&handle->stats[PTRMA_LOCKED_SLOT].locks, taken);
	ptrma_handle_leave(window_of(epoch->sync)->local, PTRMA_LOCKED_SLOT);
	epoch->token = handle->generation;
	return taken ? PTRMA_GRAB_TAKEN : PTRMA_GRAB_CONTENDED;
}

enum ptrma_status ptrma_window_send(struct ptrma_window *window, uint32_t rank,
				    enum ptrma_sync_type type, ptrma_reply_fn *on_answer)
{
	struct ptrma_control_msg *msg = NULL;
	enum ptrma_status status =
		compose(window, rank, (struct ptrma_sync_header){ .type = (uint8_t)type }, 0, &msg);

	if (status)
		return status;
	msg->on_reply = on_answer ? on_answer : ignore_reply;
	ptrma_control_send(msg);
	return PTRMA_OK;
}

void ptrma_window_tell_changed(struct ptrma_window *window, uint32_t rank)
{
	ptrma_window_send(window, rank, PTRMA_SYNC_CHANGED, NULL);
}

void ptrma_window_stop_waiting(struct ptrma_window *window, uint32_t rank)
{
	const struct ptrma_member *member = ptrma_member_find(&window->sync, rank);
	bool queued;

	if (!enter_bound_area(member))
		return;
	queued = ptrma_lockword_stop_waiting(ptrma_handle_lockword(member->area),
					     member->area->local_rank);
	ptrma_handle_leave(window->local, PTRMA_LOCKED_SLOT);
	if (queued)
		ptrma_window_tell_changed(window, rank);
}

static enum ptrma_status drop(struct ptrma_epoch *epoch)
{
	const struct ptrma_handle *handle = epoch->member->area;
	struct ptrma_window *window = window_of(epoch->sync);
	bool waiters;

	if (!ptrma_handle_is_bound(handle) || handle->generation != epoch->token ||
	    !ptrma_handle_enter_locked(handle)) {
		const struct ptrma_local_peer *peer = ptrma_channel_local_peer(conn_of(epoch));

		return peer && !ptrma_is_gone(ptrma_liveness_of(peer)) ? PTRMA_NO_WINDOW
								       : PTRMA_PEER_GONE;
	}
	waiters = ptrma_local_unlock(handle, epoch->flags & FI_PTRMA_EXCLUSIVE);
	ptrma_handle_leave(window->local, PTRMA_LOCKED_SLOT);
	if (waiters)
		ptrma_window_tell_changed(window, epoch->member->rank);
	return PTRMA_OK;
}

static uint64_t revoke_lockword(struct ptrma_sync *sync, struct ptrma_member *member)
{
	ptrma_handle_make_heavy(member->area);
	ptrma_hazards_drain(&window_of(sync)->local->hazards, member->area->hazard,
			    PTRMA_HAZARD_ENTRY, PTRMA_NEVER);
	return member->area->generation;
}

static void delay(struct ptrma_sync *sync)
{
	ptrma_channel_delay(window_of(sync)->ep, &window_of(sync)->delayed);
}

/* A message can follow only one queue. */
static bool can_follow(struct ptrma_epoch *epoch)
{
	return !epoch->several_queues &&
	       ptrma_channel_position(conn_of(epoch), &(struct ptrma_position){ epoch->queue, 0 });
}

static bool ask(struct ptrma_epoch *epoch, bool and_unlock)
{
	struct ptrma_window *window = window_of(epoch->sync);
	struct ptrma_position after = { 0, 0 };
	size_t len =
		ptrma_piggyback_gather(conn_of(epoch), &epoch->held, &epoch->piggybacked, &after);
	struct ptrma_sync_header header = { .type = PTRMA_SYNC_LOCK };
	struct ptrma_control_msg *msg = NULL;
	enum ptrma_status status;

	and_unlock &= ptrma_list_empty(&epoch->held);
	header.flags = (epoch->flags & FI_PTRMA_EXCLUSIVE ? PTRMA_LOCK_EXCLUSIVE : 0) |
		       (epoch->flags & FI_PTRMA_TRY ? PTRMA_LOCK_TRY : 0) |
		       (epoch->flags & FI_PTRMA_RECOVER ? PTRMA_LOCK_RECOVER : 0) |
		       (epoch->flags & FI_PTRMA_HOME ? PTRMA_LOCK_AT_HOME : 0) |
		       (and_unlock ? PTRMA_LOCK_AND_UNLOCK : 0);
	status = compose(window, epoch->member->rank, header, len, &msg);
	if (status) {
		ptrma_piggyback_complete(NULL, &epoch->piggybacked, status, NULL, 0);
		answered(epoch->sync, epoch, epoch->member->rank, &header, status);
		return false;
	}
	ptrma_piggyback_pack(msg->conn, &epoch->piggybacked, msg->body + sizeof(header));
	msg->subject = epoch;
	msg->after = after;
	ptrma_control_send(msg);
	epoch->after_queue = after.queue;
	epoch->after = after.requests;
	epoch->token = msg->id;
	ptrma_channel_stats(window->ep)->queued_locks++;
	return and_unlock;
}

static void release(struct ptrma_epoch *epoch)
{
	const struct ptrma_sync_header header = { PTRMA_SYNC_UNLOCK,
						  epoch->abandoned ? PTRMA_LOCK_UNUSED : 0,
						  .lock = epoch->token };

	send_header(epoch->sync, epoch->member->rank, header, epoch, epoch, epoch->reports_late);
}

/* The counter of a member that agrees with us on the members, and takes counters; or NULL. */
static _Atomic uint64_t *counter_at(const struct ptrma_sync *sync,
				    const struct ptrma_member *member,
				    const struct ptrma_sync_msg *msg)
{
	const struct ptrma_handle *handle = member->area;
	struct ptrma_area *area = ptrma_entry_area(handle->entry);

	if (handle->members != sync->count || handle->entry->rank != member->rank ||
	    atomic_load_explicit(&area->listener, memory_order_relaxed) == PTRMA_LISTENER_REFUSES)
		return NULL;
	return ptrma_counter_for(area, sync->count, sync->rank, msg);
}

/* See counters.c. False if it takes a message. */
static bool store_counter(struct ptrma_sync *sync, uint32_t rank, const struct ptrma_sync_msg *msg)
{
	struct ptrma_window *window = window_of(sync);
	struct ptrma_member *member =
		window->uses_counters ? ptrma_member_get(&window->sync, rank) : NULL;
	_Atomic uint64_t *counter;
	bool wake = false;

	if (!member || !enter_area(window, member))
		return false;
	counter = counter_at(&window->sync, member, msg);
	if (counter) {
		atomic_store(counter, msg->number);
		wake = atomic_load(&ptrma_entry_area(member->area->entry)->listener);
	}
	ptrma_handle_leave(window->local, PTRMA_LOCKED_SLOT);
	if (wake)
		ptrma_window_tell_changed(window, rank);
	return counter;
}

static uint64_t load_counter(struct ptrma_sync *sync, uint32_t rank,
			     const struct ptrma_sync_msg *like)
{
	_Atomic uint64_t *counter =
		ptrma_counter_for(window_of(sync)->area, sync->count, rank, like);

	return counter ? atomic_load(counter) : 0;
}

static void tell(struct ptrma_sync *sync, uint32_t rank, const struct ptrma_sync_msg *msg,
		 struct ptrma_epoch *epoch)
{
	const struct ptrma_sync_header header = { .type = (uint8_t)msg->type,
						  .round = (uint8_t)msg->round,
						  .status = (uint8_t)msg->status,
						  .number = msg->number };

	/* Only a message can follow operations that are still on their way. */
	if (!msg->status && !(msg->after && msg->after->ops.all) && store_counter(sync, rank, msg))
		ptrma_sync_answered(sync, epoch, rank, msg, PTRMA_OK);
	else
		send_header(sync, rank, header, epoch, msg->after, msg->delay_reply);
}

static enum ptrma_loss has_rank(struct ptrma_sync *sync, uint32_t rank, void *wanted)
{
	return rank == *(uint32_t *)wanted ? PTRMA_LOSS_OUTBOUND : PTRMA_LOSS_NONE;
}

static void watch(struct ptrma_sync *sync, uint32_t rank)
{
	struct ptrma_conn *conn = NULL;
	enum ptrma_status status = reach(window_of(sync), rank, &conn);

	if (!status) {
		ptrma_channel_watch(conn);
		return;
	}
	ptrma_window_refuse_counters(window_of(sync));
	ptrma_sync_lost(sync, has_rank, &rank, status);
}

static void unblock(struct ptrma_epoch *epoch, enum ptrma_status status)
{
	struct ptrma_conn *conn = NULL;

	if (!status)
		status = reach(window_of(epoch->sync), epoch->member->rank, &conn);
	ptrma_channel_release(conn, &epoch->held, status);
}

static void closed(struct ptrma_sync *sync)
{
	ptrma_window_free(window_of(sync));
}

const struct ptrma_sync_actions ptrma_window_actions = {
	.grab = grab,
	.drop = drop,
	.revoke = revoke_lockword,
	.delay = delay,
	.ask = ask,
	.can_follow = can_follow,
	.release = release,
	.tell = tell,
	.store = store_counter,
	.load = load_counter,
	.watch = watch,
	.unblock = unblock,
	.closed = closed,
};

static void on_report(struct ptrma_control_msg *msg, enum ptrma_status status, const char *body,
		      size_t len)
{
	struct ptrma_query *query = msg->subject;

	query->status = !status && len != sizeof(query->report) ? PTRMA_PROTOCOL : status;
	if (!query->status)
		memcpy(&query->report, body, len);
	query->done(query);
}

void ptrma_window_query(struct ptrma_window *window, uint32_t rank, struct ptrma_query *query)
{
	query->status =
		compose(window, rank, (struct ptrma_sync_header){ .type = PTRMA_SYNC_QUERY }, 0,
			&query->msg);
	if (query->status) {
		query->done(query);
		return;
	}
	query->msg->on_reply = on_report;
	query->msg->subject = query;
	ptrma_control_send(query->msg);
}

void ptrma_window_forget_query(struct ptrma_query *query)
{
	query->msg->on_reply = ignore_reply;
}
