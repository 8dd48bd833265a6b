/* SPDX-License-Identifier: MIT */
#include "core/ep.h"

#include "core/conn.h"
#include "util/log.h"
#include "util/stats_file.h"

#include <inttypes.h>
#include <stdlib.h>

static void append_stats(struct ptrma_port *port)
{
	const char *path = port->engine->env.params.stats;
	char *json;

	if (!*path)
		return;
	json = ptrma_port_format_stats(port);
	if (!ptrma_stats_append(path, json))
		PTRMA_INFO(EP_CTRL, "statistics that were not written: %s", json ? json : "");
	free(json);
}

static void plan_report(struct ptrma_port *port)
{
	struct ptrma_link_env *env = &port->engine->env;

	if (*env->params.stats && env->params.stats_interval)
		ptrma_timer_start(&env->loop, &port->report, env->params.stats_interval);
}

static void on_report(struct ptrma_timer *timer)
{
	struct ptrma_port *port = container_of(timer, struct ptrma_port, report);

	append_stats(port);
	plan_report(port);
}

int ptrma_port_open(struct ptrma_port *port, struct ptrma_engine *engine,
		    const struct ptrma_port_upcalls *up, const struct ptrma_station_attr *attr,
		    size_t op_limit)
{
	int ret;

	*port = (struct ptrma_port){ .engine = engine, .up = up, .op_limit = op_limit };
	ret = ptrma_station_open(&port->station, &engine->env, attr);
	if (ret)
		return ret;
	port->station.conn_attr.stats = &port->stats;
	port->station.accepted = ptrma_peer_accepted;
	ptrma_list_init(&port->peers);
	ptrma_list_init(&port->spare_ops);
	ptrma_list_init(&port->closers);
	ptrma_list_append(&engine->ports, &port->node);
	ptrma_timer_init(&port->report, on_report);
	/* So that the file tells of a process that is killed. */
	append_stats(port);
	plan_report(port);
	return 0;
}

int ptrma_port_enable(struct ptrma_port *port, bool counts_access)
{
	port->station.conn_attr.counts_access = counts_access;
	return ptrma_station_start(&port->station);
}

char *ptrma_port_format_stats(struct ptrma_port *port)
{
	return ptrma_stats_format(&port->stats, ptrma_id_format(&port->station.id).text,
				  atomic_load(&port->engine->progress.wakeups),
				  &port->engine->env.pool);
}

/* Without these, peers would see errors for operations that were applied. */
static const struct ptrma_slot *unsent_replies(struct ptrma_port *port)
{
	struct ptrma_peer *peer;

	ptrma_list_for_each (&port->peers, peer, node) {
		struct ptrma_conn *conn = peer->conn;

		if (conn && conn->ops->unsent && ptrma_list_empty(&peer->origin.ops) &&
		    conn->ops->unsent(conn))
			return conn->ops->unsent(conn);
	}
	return NULL;
}

static bool is_inject_of(const struct ptrma_closer *closer, const struct ptrma_op *op)
{
	return (op->flags & FI_INJECT) && (!closer->owner || closer->owner == op->owner);
}

/* The peer's application may read its CQ only after our close, or be closing against us. */
static void announce_closing(struct ptrma_peer *peer, const struct ptrma_closer *closer)
{
	uint64_t with_cq_data = 0, up_to_last_inject = 0;
	struct ptrma_op *op;

	ptrma_list_for_each (&peer->origin.ops, op, node) {
		with_cq_data += (op->flags & FI_REMOTE_CQ_DATA) && !ptrma_kind_is_message(op->kind);
		if (is_inject_of(closer, op))
			up_to_last_inject = with_cq_data;
	}
	if (up_to_last_inject)
		ptrma_control_announce_closing(peer, with_cq_data);
}

void ptrma_port_add_closer(struct ptrma_port *port, struct ptrma_closer *closer, const void *owner)
{
	struct ptrma_peer *peer;

	*closer = (struct ptrma_closer){ .owner = owner };
	ptrma_list_append(&port->closers, &closer->node);
	ptrma_list_for_each (&port->peers, peer, node)
		announce_closing(peer, closer);
}

PTRMA_OUT_OF_LINE void ptrma_port_inject_failed(struct ptrma_port *port, const struct ptrma_op *op)
{
	struct ptrma_closer *closer;

	ptrma_list_for_each (&port->closers, closer, node) {
		if (!closer->lost && is_inject_of(closer, op))
			closer->lost = op->status;
	}
}

/*
 * Not those that wait for somebody's call, which may never come: for the grant or the post of their
 * epoch, or with FI_FENCE for the receive of an earlier message.
 */
static bool awaits_only_peer(struct ptrma_peer *peer, const struct ptrma_closer *closer)
{
	struct ptrma_op *op;

	if (!closer->owner && !ptrma_list_empty(&peer->control.unsent))
		return true;
	ptrma_list_for_each (&peer->origin.ops, op, node) {
		if (op == peer->origin.unsent && (op->flags & FI_FENCE) && peer->loans)
			break;
		if (is_inject_of(closer, op))
			return true;
	}
	return false;
}

bool ptrma_port_wait_to_close(struct ptrma_port *port, const struct ptrma_closer *closer,
			      struct ptrma_wait *wait)
{
	struct ptrma_peer *peer;

	if (ptrma_progress_wait(port->engine, wait))
		return true;
	if (port->engine->impatient)
		return false;
	ptrma_list_for_each (&port->peers, peer, node) {
		if (!awaits_only_peer(peer, closer))
			continue;
		PTRMA_WARN(EP_CTRL, "closing waits for %s, which has yet to take our injects",
			   ptrma_peer_describe(peer).text);
		announce_closing(peer, closer);
		ptrma_engine_settle(port->engine);
		wait->deadline = ptrma_now() + port->engine->env.params.timeout;
		return true;
	}
	return false;
}

static enum ptrma_status deliver_injects(struct ptrma_port *port)
{
	struct ptrma_wait wait = { .cond = &port->discharged,
				   .deadline = ptrma_now() + port->engine->env.params.timeout };
	struct ptrma_closer closer;

	ptrma_port_add_closer(port, &closer, NULL);
	/* Also sends the acks that were delayed to share a frame. */
	ptrma_progress_poll(port->engine);
	while (port->obligations && ptrma_port_wait_to_close(port, &closer, &wait))
		;
	ptrma_list_remove(&closer.node);
	if (port->obligations && !closer.lost)
		closer.lost = PTRMA_SILENT;
	if (closer.lost)
		PTRMA_WARN(EP_CTRL, "closing, and not every inject was delivered: %s",
			   ptrma_status_text(closer.lost));
	return closer.lost;
}

enum ptrma_status ptrma_port_finish(struct ptrma_port *port)
{
	struct ptrma_link_env *env = &port->engine->env;
	const struct ptrma_slot *slot;
	enum ptrma_status lost;
	uint64_t deadline;

	if (port->finished)
		return PTRMA_OK;
	port->finished = true;
	/* At exit other threads still run, and one that went on injecting would keep us waiting. */
	port->op_limit = 0;
	lost = deliver_injects(port);
	deadline = ptrma_now() + env->params.timeout;
	while ((slot = unsent_replies(port)) && !ptrma_pool_await(&env->pool, *slot, deadline))
		;
	ptrma_timer_stop(&env->loop, &port->report);
	port->stats.final = true;
	append_stats(port);
	return lost;
}

void ptrma_port_close(struct ptrma_port *port)
{
	ptrma_port_finish(port);
	ptrma_station_close(&port->station);
	port->closing = true;
	/* First, so that nothing which ends below can find a peer that is gone. */
	for (; port->page_count; port->page_count--)
		free(port->by_addr[port->page_count - 1]);
	while (!ptrma_list_empty(&port->peers))
		ptrma_peer_destroy(ptrma_list_pop(&port->peers, struct ptrma_peer, node));
	free(port->by_addr);
	while (!ptrma_list_empty(&port->spare_ops))
		free(ptrma_list_pop(&port->spare_ops, struct ptrma_op, node));
	ptrma_list_remove(&port->node);
	/* Slots that this freed may have woken other ports' peers. */
	ptrma_engine_settle(port->engine);
}

static struct ptrma_peer **place_for(struct ptrma_port *port, fi_addr_t addr)
{
	size_t page = addr / PTRMA_PEERS_PER_PAGE;

	if (page >= port->page_count) {
		struct ptrma_peer ***pages = realloc(port->by_addr, (page + 1) * sizeof(*pages));

		if (!pages)
			return NULL;
		port->by_addr = pages;
		while (port->page_count <= page)
			pages[port->page_count++] = NULL;
	}
	if (!port->by_addr[page])
		port->by_addr[page] = calloc(PTRMA_PEERS_PER_PAGE, sizeof(struct ptrma_peer *));
	return port->by_addr[page] ? &port->by_addr[page][addr % PTRMA_PEERS_PER_PAGE] : NULL;
}

PTRMA_OUT_OF_LINE int ptrma_port_bind_peer(struct ptrma_port *port, fi_addr_t addr,
					   struct ptrma_peer **peer)
{
	const struct ptrma_name *name = port->up->name_of(port, addr);
	struct ptrma_peer **place;

	if (!name)
		return PTRMA_FAIL(FI_EADDRNOTAVAIL, EP_DATA,
				  "address %" PRIu64 " is not in the address vector", addr);
	place = place_for(port, addr);
	*peer = place ? *place = ptrma_peer_get(port, name) : NULL;
	if (!*peer)
		return PTRMA_FAIL(FI_ENOMEM, EP_DATA, "no memory for a new peer");
	return 0;
}

int ptrma_port_source(struct ptrma_port *port, fi_addr_t addr, struct ptrma_source **source)
{
	struct ptrma_peer *peer = NULL;
	int ret = ptrma_port_reach(port, addr, &peer);

	if (!ret)
		*source = peer->source;
	return ret;
}

void ptrma_port_unbind_peer(struct ptrma_port *port, fi_addr_t addr)
{
	struct ptrma_peer *peer = ptrma_port_peer(port, addr);

	if (!peer)
		return;
	port->by_addr[addr / PTRMA_PEERS_PER_PAGE][addr % PTRMA_PEERS_PER_PAGE] = NULL;
	ptrma_peer_put(peer);
}

void ptrma_port_recheck_peers(struct ptrma_port *port)
{
	for (fi_addr_t addr = 0; addr < port->page_count * PTRMA_PEERS_PER_PAGE; addr++) {
		const struct ptrma_peer *peer = ptrma_port_peer(port, addr);
		const struct ptrma_name *name = peer ? port->up->name_of(port, addr) : NULL;

		if (peer && (!name || memcmp(name, &peer->name, sizeof(*name)) != 0))
			ptrma_port_unbind_peer(port, addr);
	}
}

int ptrma_port_add_op(struct ptrma_port *port)
{
	struct ptrma_op *op = malloc(sizeof(*op));

	if (!op)
		return port->queued_ops
			       ? -FI_EAGAIN
			       : PTRMA_FAIL(FI_ENOMEM, EP_DATA, "no memory for an operation");
	op->segments = op->own_segments;
	ptrma_list_append(&port->spare_ops, &op->node);
	return 0;
}
