/* SPDX-License-Identifier: MIT */
/* Closing an endpoint or a context, which first delivers what the application believes done. */
#include "core/internal.h"

#include "util/log.h"

#include <stdlib.h>

/* Long enough for a first contact, since a program may close right after its only datagram. */
#define DATAGRAM_PATIENCE PTRMA_SECOND

/* Without these, peers would see errors for operations that were applied. */
static const struct ptrma_slot *unsent_replies(struct ptrma_ep *ep)
{
	struct ptrma_conn *conn;

	ptrma_list_for_each (&ep->conns, conn, node) {
		struct ptrma_stream *stream = conn->stream;

		if (stream && stream->ops->unsent && !ptrma_conn_has_ops(conn) &&
		    stream->ops->unsent(stream))
			return stream->ops->unsent(stream);
	}
	return NULL;
}

static bool is_inject_of(const struct ptrma_closer *closer, const struct ptrma_op *op)
{
	return (op->result.flags & FI_INJECT) && (!closer->tx || closer->tx == op->result.tx);
}

/* The peer's application may read its CQ only after our close, or be closing against us. */
static void announce_closing(struct ptrma_queue *queue, const struct ptrma_closer *closer)
{
	uint64_t with_cq_data = 0, up_to_last_inject = 0;
	struct ptrma_op *op;

	ptrma_list_for_each (&queue->origin.ops, op, node) {
		with_cq_data += (op->result.flags & FI_REMOTE_CQ_DATA) &&
				!ptrma_kind_is_message(op->result.kind);
		if (is_inject_of(closer, op))
			up_to_last_inject = with_cq_data;
	}
	if (up_to_last_inject)
		ptrma_control_send_closing(queue, with_cq_data);
}

void ptrma_ep_add_closer(struct ptrma_ep *ep, struct ptrma_closer *closer,
			 const struct ptrma_tx *tx)
{
	struct ptrma_conn *conn;

	*closer = (struct ptrma_closer){ .tx = tx };
	ptrma_list_append(&ep->closers, &closer->node);
	ptrma_list_for_each (&ep->conns, conn, node) {
		ptrma_for_each_queue (conn, queue)
			announce_closing(queue, closer);
		/* No reply comes for them now, which would have started what waits behind them. */
		if (ptrma_origin_claim_acks(conn->queues[0]))
			ptrma_conn_wake(conn);
		ptrma_pauses_release(conn, tx);
	}
}

/*
 * Not those that wait for somebody's call, which may never come: for the grant or the post of their
 * epoch, or with FI_FENCE for the receive of an earlier message.
 */
static bool awaits_only_peer(struct ptrma_queue *queue, const struct ptrma_closer *closer)
{
	struct ptrma_op *op;

	if (!closer->tx && !ptrma_list_empty(&queue->conn->control.unsent))
		return true;
	ptrma_list_for_each (&queue->origin.ops, op, node) {
		if (op == queue->origin.unsent && (op->result.flags & FI_FENCE) &&
		    queue->origin.rndvs)
			break;
		if (is_inject_of(closer, op) &&
		    !ptrma_is_datagram(queue->conn->ep, op->result.kind))
			return true;
	}
	return false;
}

bool ptrma_ep_wait_to_close(struct ptrma_ep *ep, const struct ptrma_closer *closer,
			    struct ptrma_wait *wait)
{
	struct ptrma_conn *conn;

	if (ptrma_progress_wait(ep->domain, wait))
		return true;
	if (ep->domain->impatient)
		return false;
	ptrma_list_for_each (&ep->conns, conn, node) {
		ptrma_for_each_queue (conn, queue) {
			if (!awaits_only_peer(queue, closer))
				continue;
			PTRMA_WARN(EP_CTRL,
				   "closing waits for %s, which has yet to take our injects",
				   ptrma_conn_describe(conn).text);
			announce_closing(queue, closer);
			ptrma_domain_drain(ep->domain);
			wait->timeout = ptrma_run_time() + ep->domain->env.params.timeout;
			return true;
		}
	}
	return false;
}

static uint64_t give_up_at(const struct ptrma_ep *ep, bool for_datagrams)
{
	return ptrma_run_time() + ptrma_min(ep->domain->env.params.timeout,
					    for_datagrams ? DATAGRAM_PATIENCE : PTRMA_NEVER);
}

static void await_datagrams(struct ptrma_ep *ep)
{
	struct ptrma_wait wait = { .cond = &ep->discharged, .timeout = give_up_at(ep, true) };

	while (ep->datagrams && ptrma_progress_wait(ep->domain, &wait))
		;
}

static enum ptrma_status deliver_injects(struct ptrma_ep *ep)
{
	struct ptrma_wait wait = { .cond = &ep->discharged, .timeout = give_up_at(ep, false) };
	struct ptrma_closer closer;

	ptrma_ep_add_closer(ep, &closer, NULL);
	/* This also sends the acks that were delayed. */
	ptrma_progress_poll(ep->domain);
	while (ep->obligations > ep->datagrams && ptrma_ep_wait_to_close(ep, &closer, &wait))
		;
	await_datagrams(ep);
	ptrma_list_remove(&closer.node);
	if (ep->obligations > ep->datagrams && !closer.lost)
		closer.lost = PTRMA_SILENT;
	if (closer.lost)
		PTRMA_WARN(EP_CTRL, "closing, and not every inject was delivered: %s",
			   ptrma_status_text(closer.lost));
	return closer.lost;
}

enum ptrma_status ptrma_ep_finish(struct ptrma_ep *ep)
{
	struct ptrma_link_env *env = &ep->domain->env;
	const struct ptrma_slot *slot;
	enum ptrma_status lost;
	uint64_t timeout, wake_at;

	if (ep->finished)
		return PTRMA_OK;
	ep->finished = true;
	/* At exit other threads still run, and one that went on injecting would keep us waiting. */
	ep->tx_depth = 0;
	/* Replies that were waiting to share a write leave now. */
	ptrma_progress_hand_over(ep->domain);
	lost = deliver_injects(ep);
	/* Nobody misses the ack of a datagram. */
	timeout = give_up_at(ep, ptrma_ep_is(ep, PTRMA_EP_DGRAM) && !ep->stats.served);
	while ((slot = unsent_replies(ep)) && (wake_at = ptrma_run_time_wake_at(timeout)))
		ptrma_pool_await(&env->pool, *slot, wake_at);
	ptrma_timer_stop(&env->loop, &ep->report);
	ep->stats.final = true;
	ptrma_ep_append_stats(ep);
	return lost;
}

void ptrma_ep_close(struct ptrma_ep *ep)
{
	ptrma_ep_finish(ep);
	ptrma_listener_close(&ep->listener);
	ptrma_ep_take_last_events(ep);
	ep->closing = true;
	/* First, so that nothing which ends below can find a connection that is gone. */
	for (; ep->page_count; ep->page_count--)
		free(ep->by_addr[ep->page_count - 1]);
	while (!ptrma_list_empty(&ep->conns))
		ptrma_conn_destroy(ptrma_list_pop(&ep->conns, struct ptrma_conn, node));
	assert(!ep->obligations && !ep->held_ops && !ep->remote_gets.queued);
	free(ep->by_addr);
	free(ep->local_stats);
	free(ep->kept_list);
	while (!ptrma_list_empty(&ep->spare_ops))
		free(ptrma_list_pop(&ep->spare_ops, struct ptrma_op, node));
	ptrma_list_remove(&ep->node);
	/* Slots that this freed may have woken other endpoints' connections. */
	ptrma_domain_drain(ep->domain);
}
