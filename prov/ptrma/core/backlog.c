/* SPDX-License-Identifier: MIT */
#include "core/backlog.h"

#include "core/internal.h"
#include "util/log.h"

#include <stdlib.h>

/* A sender with less than this waiting here is not the one who floods. */
#define FAIR_SHARE (64 * PTRMA_KIB)
/* What a resumed sender may add before we look again at why it was resumed. */
#define ALLOWANCE (256 * PTRMA_KIB)
/* How long a backlog may stand still while the application waits, as a part of the timeout. */
#define CHECKS_PER_TIMEOUT 30
#define CHECK_PERIOD_MAX (1000 * PTRMA_MS)
/* For an application that makes no call: room for a million injects. */
#define RESERVE (512 * PTRMA_MIB)
/* A paused sender may overrun by the count limit, and always by two of the longest queues. */
#define OVERRUN_MIN 131072

/* It lasts from a sender's first message to a full queue until that queue has room again. */
struct ptrma_backlog {
	struct ptrma_list node;	    /* among its queue's */
	struct ptrma_backlog *next; /* of its peer */
	struct ptrma_rx_queue *rx_queue;
	struct ptrma_conn *conn;
	struct ptrma_message_class class;
	/* Only while the sender is paused. Made ahead, so that resuming cannot fail. */
	struct ptrma_control_msg *resume;
	uint64_t allowance;
	uint32_t overrun;   /* messages since the pause */
	bool has_shrunk;    /* since the last check */
	uint64_t still_for; /* the time for which it has not */
};

static const struct ptrma_params *params_of(const struct ptrma_rx_queue *rx_queue)
{
	return &rx_queue->domain->env.params;
}

static uint64_t fair_share(const struct ptrma_rx_queue *rx_queue)
{
	return ptrma_min(FAIR_SHARE, params_of(rx_queue)->unexpected_size / 2);
}

static uint64_t check_period(const struct ptrma_rx_queue *rx_queue)
{
	return ptrma_min(params_of(rx_queue)->timeout / CHECKS_PER_TIMEOUT, CHECK_PERIOD_MAX);
}

static void check_later(struct ptrma_rx_queue *rx_queue)
{
	if (!ptrma_timer_running(&rx_queue->backlog_check))
		ptrma_timer_start(&rx_queue->domain->env.loop, &rx_queue->backlog_check,
				  check_period(rx_queue));
}

static void tell_sender(const struct ptrma_backlog *backlog, struct ptrma_control_msg *msg,
			enum ptrma_frame_type type)
{
	msg->id = backlog->class.tagged ? PTRMA_KIND_TAGGED_SEND : PTRMA_KIND_SEND;
	msg->after.queue = backlog->class.context;
	ptrma_control_enqueue(backlog->conn, msg, type);
}

/* Without memory the sender goes on, and its next message tries again. */
static void pause_sender(struct ptrma_backlog *backlog)
{
	struct ptrma_control_msg *pause = ptrma_control_msg_new(0);

	backlog->resume = pause ? ptrma_control_msg_new(0) : NULL;
	if (!backlog->resume) {
		free(pause);
		return;
	}
	backlog->overrun = 0;
	backlog->conn->ep->stats.pauses++;
	tell_sender(backlog, pause, PTRMA_FRAME_PAUSE);
	check_later(backlog->rx_queue);
}

static void resume_sender(struct ptrma_backlog *backlog, uint64_t allowance)
{
	if (!backlog->resume)
		return;
	tell_sender(backlog, backlog->resume, PTRMA_FRAME_RESUME);
	backlog->resume = NULL;
	backlog->allowance = allowance;
}

static void destroy(struct ptrma_backlog *backlog)
{
	struct ptrma_rx_queue *rx_queue = backlog->rx_queue;
	struct ptrma_backlog **link = &backlog->conn->peer->backlogs;

	while (*link != backlog)
		link = &(*link)->next;
	*link = backlog->next;
	ptrma_list_remove(&backlog->node);
	if (ptrma_list_empty(&rx_queue->backlogs))
		ptrma_timer_stop(&rx_queue->domain->env.loop, &rx_queue->backlog_check);
	free(backlog->resume);
	free(backlog);
}

static void end(struct ptrma_backlog *backlog)
{
	resume_sender(backlog, 0);
	destroy(backlog);
}

void ptrma_backlogs_end(struct ptrma_rx_queue *rx_queue)
{
	struct ptrma_backlog *backlog;

	ptrma_list_for_each (&rx_queue->backlogs, backlog, node)
		end(backlog);
}

void ptrma_backlogs_drop(struct ptrma_conn *lost)
{
	for (struct ptrma_backlog *backlog = lost->peer ? lost->peer->backlogs : NULL, *next;
	     backlog; backlog = next) {
		next = backlog->next;
		if (backlog->conn == lost)
			destroy(backlog);
	}
}

/*
 * The application may depend on a paused sender in a way that no receive shows: through a third
 * process, or a flag that the sender has yet to write. While it waits in the provider, that could
 * be a deadlock. If it makes no call it is probably computing, so then the memory has a bound.
 */
static bool may_be_stuck(const struct ptrma_backlog *backlog)
{
	const struct ptrma_rx_queue *rx_queue = backlog->rx_queue;
	const struct ptrma_params *params = params_of(rx_queue);

	if (!backlog->still_for)
		return false;
	return ptrma_progress_is_awaited(rx_queue->domain, check_period(rx_queue)) ||
	       (backlog->still_for >= params->timeout &&
		rx_queue->unexpected_count < params->unexpected_count &&
		rx_queue->unexpected_bytes < params->unexpected_size + RESERVE);
}

static void check_backlogs(struct ptrma_timer *timer)
{
	struct ptrma_rx_queue *rx_queue = container_of(timer, struct ptrma_rx_queue, backlog_check);
	struct ptrma_backlog *backlog;
	size_t stuck = 0;

	ptrma_list_for_each (&rx_queue->backlogs, backlog, node) {
		backlog->still_for =
			backlog->has_shrunk ? 0 : backlog->still_for + check_period(rx_queue);
		backlog->has_shrunk = false;
		stuck += backlog->resume && may_be_stuck(backlog);
	}
	ptrma_list_for_each (&rx_queue->backlogs, backlog, node) {
		if (stuck && backlog->resume && may_be_stuck(backlog)) {
			PTRMA_INFO(EP_DATA,
				   "nobody receives the messages of %s, so it may send more",
				   ptrma_conn_describe(backlog->conn).text);
			resume_sender(
				backlog,
				ptrma_max(params_of(rx_queue)->unexpected_size / stuck, ALLOWANCE));
		}
		if (backlog->resume)
			check_later(rx_queue);
	}
}

void ptrma_backlogs_init(struct ptrma_rx_queue *rx_queue)
{
	ptrma_list_init(&rx_queue->backlogs);
	ptrma_timer_init(&rx_queue->backlog_check, check_backlogs);
}

static const struct ptrma_peer *primary_of(const struct ptrma_peer *peer)
{
	return peer->primary ? peer->primary : peer;
}

/*
 * Whatever its tag or kind, the sender may send what a receive wants after its flood. But runtimes
 * keep multi-receive buffers posted all the time, and those show no wait for the other kind.
 */
static bool could_match(const struct ptrma_backlog *backlog, const struct ptrma_peer *source,
			bool tagged, uint64_t flags)
{
	return (!source || primary_of(source) == backlog->conn->peer) &&
	       (tagged == backlog->class.tagged || !(flags & FI_MULTI_RECV));
}

static bool has_receive(const struct ptrma_backlog *backlog)
{
	const struct ptrma_rx_queue *rx_queue = backlog->rx_queue;
	struct ptrma_receive *receive;

	for (size_t i = 0; i < count_of(rx_queue->matchers); i++) {
		ptrma_list_for_each (&rx_queue->matchers[i].posted, receive, posted.order) {
			if (could_match(backlog, receive->peer, receive->tagged, receive->flags))
				return true;
		}
	}
	return false;
}

/* NULL without memory. */
static struct ptrma_backlog *get(struct ptrma_rx_queue *rx_queue, struct ptrma_conn *conn,
				 struct ptrma_message_class class)
{
	struct ptrma_backlog *backlog;

	for (backlog = conn->peer->backlogs; backlog; backlog = backlog->next) {
		if (backlog->conn == conn && ptrma_message_class_equal(backlog->class, class))
			return backlog;
	}
	backlog = malloc(sizeof(*backlog));
	if (!backlog)
		return NULL;
	/* The first check may come at once, so it does not count. */
	*backlog = (struct ptrma_backlog){ .next = conn->peer->backlogs,
					   .rx_queue = rx_queue,
					   .conn = conn,
					   .class = class,
					   .has_shrunk = true };
	conn->peer->backlogs = backlog;
	ptrma_list_append(&rx_queue->backlogs, &backlog->node);
	return backlog;
}

PTRMA_OUT_OF_LINE bool ptrma_backlog_admit(struct ptrma_rx_queue *rx_queue, struct ptrma_conn *conn,
					   struct ptrma_message_class class, size_t size)
{
	struct ptrma_backlog *backlog = conn->peer->unexpected_bytes > fair_share(rx_queue)
						? get(rx_queue, conn, class)
						: NULL;

	if (!backlog)
		return true;
	if (backlog->resume) {
		if (backlog->overrun >=
		    ptrma_max(params_of(rx_queue)->unexpected_count, OVERRUN_MIN))
			return false;
		backlog->overrun++;
	} else if (backlog->allowance >= size) {
		backlog->allowance -= size;
	} else if (has_receive(backlog)) {
		backlog->allowance = ALLOWANCE;
	} else {
		pause_sender(backlog);
	}
	return true;
}

/* Well below the limits, so that a pause and its end are paid for by many messages. */
static bool has_room(const struct ptrma_rx_queue *rx_queue)
{
	const struct ptrma_params *params = params_of(rx_queue);

	return rx_queue->unexpected_bytes <= params->unexpected_size / 4 * 3 &&
	       rx_queue->unexpected_count <= params->unexpected_count / 4 * 3;
}

void ptrma_backlog_shrunk(struct ptrma_rx_queue *rx_queue, struct ptrma_peer *peer)
{
	if (has_room(rx_queue))
		ptrma_backlogs_end(rx_queue);
	for (struct ptrma_backlog *backlog = peer->backlogs, *next; backlog; backlog = next) {
		next = backlog->next;
		backlog->has_shrunk |= backlog->rx_queue == rx_queue;
		if (peer->unexpected_bytes <= fair_share(rx_queue) / 2)
			end(backlog);
	}
}

static void resume_for(struct ptrma_backlog *backlog, const struct ptrma_receive_attr *attr)
{
	if (could_match(backlog, attr->peer, attr->tagged, attr->flags))
		resume_sender(backlog, ALLOWANCE);
}

PTRMA_OUT_OF_LINE void ptrma_backlogs_missed(struct ptrma_rx_queue *rx_queue,
					     const struct ptrma_receive_attr *attr)
{
	struct ptrma_backlog *backlog;

	if (!attr->peer) {
		ptrma_list_for_each (&rx_queue->backlogs, backlog, node)
			resume_for(backlog, attr);
		return;
	}
	for (backlog = primary_of(attr->peer)->backlogs; backlog; backlog = backlog->next) {
		if (backlog->rx_queue == rx_queue)
			resume_for(backlog, attr);
	}
}

void ptrma_backlogs_yield_to(const struct ptrma_peer *peer)
{
	for (struct ptrma_backlog *backlog = primary_of(peer)->backlogs; backlog;
	     backlog = backlog->next)
		resume_sender(backlog, ALLOWANCE);
}
