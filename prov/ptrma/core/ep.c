/* SPDX-License-Identifier: MIT */
#include "core/ep.h"

#include "core/conn.h"
#include "util/log.h"
#include "util/stats_file.h"

#include <inttypes.h>
#include <stdlib.h>

static void append_stats(struct ptrma_ep *ep)
{
	const char *path = ep->domain->env.params.stats;
	char *json;

	if (!*path)
		return;
	json = ptrma_ep_format_stats(ep);
	if (!ptrma_stats_append(path, json))
		PTRMA_INFO(EP_CTRL, "statistics that were not written: %s", json ? json : "");
	free(json);
}

static void plan_report(struct ptrma_ep *ep)
{
	struct ptrma_link_env *env = &ep->domain->env;

	if (*env->params.stats && env->params.stats_interval)
		ptrma_timer_start(&env->loop, &ep->report, env->params.stats_interval);
}

static void on_report(struct ptrma_timer *timer)
{
	struct ptrma_ep *ep = container_of(timer, struct ptrma_ep, report);

	append_stats(ep);
	plan_report(ep);
}

int ptrma_ep_open(struct ptrma_ep *ep, struct ptrma_domain *domain,
		  const struct ptrma_ep_upcalls *up, const struct ptrma_listener_attr *attr,
		  size_t op_limit)
{
	int ret;

	*ep = (struct ptrma_ep){ .domain = domain, .up = up, .op_limit = op_limit };
	ret = ptrma_listener_open(&ep->listener, &domain->env, attr);
	if (ret)
		return ret;
	ep->listener.stream_attr.stats = &ep->stats;
	ep->listener.accepted = ptrma_conn_accepted;
	ptrma_list_init(&ep->conns);
	ptrma_list_init(&ep->spare_ops);
	ptrma_list_init(&ep->closers);
	ptrma_list_append(&domain->eps, &ep->node);
	ptrma_timer_init(&ep->report, on_report);
	/* So that the file tells of a process that is killed. */
	append_stats(ep);
	plan_report(ep);
	return 0;
}

int ptrma_ep_enable(struct ptrma_ep *ep, bool counts_access)
{
	ep->listener.stream_attr.counts_access = counts_access;
	return ptrma_listener_start(&ep->listener);
}

char *ptrma_ep_format_stats(struct ptrma_ep *ep)
{
	return ptrma_stats_format(&ep->stats, ptrma_id_format(&ep->listener.id).text,
				  atomic_load(&ep->domain->progress.wakeups),
				  &ep->domain->env.pool);
}

/* Without these, peers would see errors for operations that were applied. */
static const struct ptrma_slot *unsent_replies(struct ptrma_ep *ep)
{
	struct ptrma_conn *conn;

	ptrma_list_for_each (&ep->conns, conn, node) {
		struct ptrma_stream *stream = conn->stream;

		if (stream && stream->ops->unsent && ptrma_list_empty(&conn->origin.ops) &&
		    stream->ops->unsent(stream))
			return stream->ops->unsent(stream);
	}
	return NULL;
}

static bool is_inject_of(const struct ptrma_closer *closer, const struct ptrma_op *op)
{
	return (op->flags & FI_INJECT) && (!closer->owner || closer->owner == op->owner);
}

/* The peer's application may read its CQ only after our close, or be closing against us. */
static void announce_closing(struct ptrma_conn *conn, const struct ptrma_closer *closer)
{
	uint64_t with_cq_data = 0, up_to_last_inject = 0;
	struct ptrma_op *op;

	ptrma_list_for_each (&conn->origin.ops, op, node) {
		with_cq_data += (op->flags & FI_REMOTE_CQ_DATA) && !ptrma_kind_is_message(op->kind);
		if (is_inject_of(closer, op))
			up_to_last_inject = with_cq_data;
	}
	if (up_to_last_inject)
		ptrma_control_announce_closing(conn, with_cq_data);
}

void ptrma_ep_add_closer(struct ptrma_ep *ep, struct ptrma_closer *closer, const void *owner)
{
	struct ptrma_conn *conn;

	*closer = (struct ptrma_closer){ .owner = owner };
	ptrma_list_append(&ep->closers, &closer->node);
	ptrma_list_for_each (&ep->conns, conn, node)
		announce_closing(conn, closer);
}

PTRMA_OUT_OF_LINE void ptrma_ep_inject_failed(struct ptrma_ep *ep, const struct ptrma_op *op)
{
	struct ptrma_closer *closer;

	ptrma_list_for_each (&ep->closers, closer, node) {
		if (!closer->lost && is_inject_of(closer, op))
			closer->lost = op->status;
	}
}

/*
 * Not those that wait for somebody's call, which may never come: for the grant or the post of their
 * epoch, or with FI_FENCE for the receive of an earlier message.
 */
static bool awaits_only_conn(struct ptrma_conn *conn, const struct ptrma_closer *closer)
{
	struct ptrma_op *op;

	if (!closer->owner && !ptrma_list_empty(&conn->control.unsent))
		return true;
	ptrma_list_for_each (&conn->origin.ops, op, node) {
		if (op == conn->origin.unsent && (op->flags & FI_FENCE) && conn->rndvs)
			break;
		if (is_inject_of(closer, op))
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
		if (!awaits_only_conn(conn, closer))
			continue;
		PTRMA_WARN(EP_CTRL, "closing waits for %s, which has yet to take our injects",
			   ptrma_conn_describe(conn).text);
		announce_closing(conn, closer);
		ptrma_domain_drain(ep->domain);
		wait->deadline = ptrma_now() + ep->domain->env.params.timeout;
		return true;
	}
	return false;
}

static enum ptrma_status deliver_injects(struct ptrma_ep *ep)
{
	struct ptrma_wait wait = { .cond = &ep->discharged,
				   .deadline = ptrma_now() + ep->domain->env.params.timeout };
	struct ptrma_closer closer;

	ptrma_ep_add_closer(ep, &closer, NULL);
	/* Also sends the acks that were delayed to share a frame. */
	ptrma_progress_poll(ep->domain);
	while (ep->obligations && ptrma_ep_wait_to_close(ep, &closer, &wait))
		;
	ptrma_list_remove(&closer.node);
	if (ep->obligations && !closer.lost)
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
	uint64_t deadline;

	if (ep->finished)
		return PTRMA_OK;
	ep->finished = true;
	/* At exit other threads still run, and one that went on injecting would keep us waiting. */
	ep->op_limit = 0;
	lost = deliver_injects(ep);
	deadline = ptrma_now() + env->params.timeout;
	while ((slot = unsent_replies(ep)) && !ptrma_pool_await(&env->pool, *slot, deadline))
		;
	ptrma_timer_stop(&env->loop, &ep->report);
	ep->stats.final = true;
	append_stats(ep);
	return lost;
}

void ptrma_ep_close(struct ptrma_ep *ep)
{
	ptrma_ep_finish(ep);
	ptrma_listener_close(&ep->listener);
	ep->closing = true;
	/* First, so that nothing which ends below can find a peer that is gone. */
	for (; ep->page_count; ep->page_count--)
		free(ep->by_addr[ep->page_count - 1]);
	while (!ptrma_list_empty(&ep->conns))
		ptrma_conn_destroy(ptrma_list_pop(&ep->conns, struct ptrma_conn, node));
	free(ep->by_addr);
	while (!ptrma_list_empty(&ep->spare_ops))
		free(ptrma_list_pop(&ep->spare_ops, struct ptrma_op, node));
	ptrma_list_remove(&ep->node);
	/* Slots that this freed may have woken other ports' peers. */
	ptrma_domain_drain(ep->domain);
}

static struct ptrma_conn **place_for(struct ptrma_ep *ep, fi_addr_t addr)
{
	size_t page = addr / PTRMA_CONNS_PER_PAGE;

	if (page >= ep->page_count) {
		struct ptrma_conn ***pages = realloc(ep->by_addr, (page + 1) * sizeof(*pages));

		if (!pages)
			return NULL;
		ep->by_addr = pages;
		while (ep->page_count <= page)
			pages[ep->page_count++] = NULL;
	}
	if (!ep->by_addr[page])
		ep->by_addr[page] = calloc(PTRMA_CONNS_PER_PAGE, sizeof(struct ptrma_conn *));
	return ep->by_addr[page] ? &ep->by_addr[page][addr % PTRMA_CONNS_PER_PAGE] : NULL;
}

PTRMA_OUT_OF_LINE int ptrma_ep_bind_conn(struct ptrma_ep *ep, fi_addr_t addr,
					 struct ptrma_conn **conn)
{
	const struct ptrma_name *name = ep->up->name_of(ep, addr);
	struct ptrma_conn **place;

	if (!name)
		return PTRMA_FAIL(FI_EADDRNOTAVAIL, EP_DATA,
				  "address %" PRIu64 " is not in the address vector", addr);
	place = place_for(ep, addr);
	*conn = place ? *place = ptrma_conn_get(ep, name) : NULL;
	if (!*conn)
		return PTRMA_FAIL(FI_ENOMEM, EP_DATA, "no memory for a new peer");
	return 0;
}

int ptrma_ep_peer(struct ptrma_ep *ep, fi_addr_t addr, struct ptrma_peer **peer)
{
	struct ptrma_conn *conn = NULL;
	int ret = ptrma_ep_reach(ep, addr, &conn);

	if (!ret)
		*peer = conn->peer;
	return ret;
}

void ptrma_ep_unbind_conn(struct ptrma_ep *ep, fi_addr_t addr)
{
	struct ptrma_conn *conn = ptrma_ep_conn(ep, addr);

	if (!conn)
		return;
	ep->by_addr[addr / PTRMA_CONNS_PER_PAGE][addr % PTRMA_CONNS_PER_PAGE] = NULL;
	ptrma_conn_put(conn);
}

void ptrma_ep_recheck_conns(struct ptrma_ep *ep)
{
	for (fi_addr_t addr = 0; addr < ep->page_count * PTRMA_CONNS_PER_PAGE; addr++) {
		const struct ptrma_conn *conn = ptrma_ep_conn(ep, addr);
		const struct ptrma_name *name = conn ? ep->up->name_of(ep, addr) : NULL;

		if (conn && (!name || memcmp(name, &conn->name, sizeof(*name)) != 0))
			ptrma_ep_unbind_conn(ep, addr);
	}
}

int ptrma_ep_add_op(struct ptrma_ep *ep)
{
	struct ptrma_op *op = malloc(sizeof(*op));

	if (!op)
		return ep->queued_ops
			       ? -FI_EAGAIN
			       : PTRMA_FAIL(FI_ENOMEM, EP_DATA, "no memory for an operation");
	op->iovs = op->own_iovs;
	ptrma_list_append(&ep->spare_ops, &op->node);
	return 0;
}
