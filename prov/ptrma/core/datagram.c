/* SPDX-License-Identifier: MIT */
/*
 * Datagrams at their sender. Each travels as an injected message, whose outcome nobody hears of.
 * One that finds too many waiting for the same receiver is dropped, so no sender is ever held up.
 * That includes those which wait behind an RMA request, with which they keep their order.
 */
#include "core/internal.h"

#include "util/log.h"

/* Of memory, for the datagrams that one receiver has yet to acknowledge. */
#define WAITING_MAX (4 * PTRMA_MIB)

static size_t cost_of(uint64_t len)
{
	return sizeof(struct ptrma_op) + len;
}

static void on_done(const struct ptrma_op *op)
{
	const struct ptrma_result *result = &op->result;
	struct ptrma_conn *conn = result->context;

	conn->ep->datagrams--;
	conn->datagram_bytes -= cost_of(result->len);
	if (result->status)
		conn->ep->stats.errors++;
	else
		ptrma_stats_count(&conn->ep->stats, result->path, result->kind, result->len);
}

static bool has_room(const struct ptrma_conn *conn, uint64_t len)
{
	return conn->datagram_bytes + cost_of(len) <= WAITING_MAX;
}

int ptrma_datagram_send(struct ptrma_conn *conn, struct ptrma_tx *tx,
			const struct ptrma_transfer *transfer)
{
	struct ptrma_transfer copy = *transfer;
	struct ptrma_op *op;
	int ret;

	if (!has_room(conn, copy.len)) {
		FI_WARN_SPARSE(&ptrma_provider, FI_LOG_EP_DATA,
			       "dropping datagrams for %s, which does not keep up\n",
			       ptrma_conn_describe(conn).text);
		conn->ep->stats.errors++;
		/* A caller that only sends would not see the acks before its lease ends. */
		ptrma_progress_poll(conn->ep->domain);
		return 0;
	}
	copy.flags = FI_INJECT | (copy.flags & (FI_REMOTE_CQ_DATA | FI_MORE));
	copy.context = conn;
	ret = ptrma_op_new(tx, &copy, true, &op);
	if (ret)
		return ret;
	op->done = on_done;
	conn->ep->datagrams++;
	conn->datagram_bytes += cost_of(copy.len);
	ptrma_queue_post(conn->queues[0], op, false);
	return 0;
}
