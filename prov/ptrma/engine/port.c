/* SPDX-License-Identifier: MIT */
#include "engine/port.h"

#include "base/log.h"
#include "engine/peer.h"

#include <inttypes.h>
#include <stdlib.h>

static void append_stats(struct ptrma_port *port)
{
	const char *path = port->engine->env.params.stats;
	char *json;

	if (!*path)
		return;
	json = ptrma_port_format_stats(port);
	ptrma_stats_append(path, json);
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
	ptrma_list_append(&engine->ports, &port->node);
	ptrma_timer_init(&port->report, on_report);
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

void ptrma_port_finish(struct ptrma_port *port)
{
	struct ptrma_link_env *env = &port->engine->env;
	struct ptrma_wait wait = { .cond = &port->discharged,
				   .deadline = ptrma_now() + env->params.timeout };
	const struct ptrma_slot *slot;

	if (port->finished)
		return;
	port->finished = true;
	/* Sends the acks that were waiting for company. */
	ptrma_progress_poll(port->engine);
	while (port->obligations && ptrma_progress_wait(port->engine, &wait))
		;
	if (port->obligations)
		PTRMA_WARN(EP_CTRL, "closing with %zu injects that no peer has acknowledged",
			   port->obligations);
	while ((slot = unsent_replies(port)) && !ptrma_pool_await(&env->pool, *slot, wait.deadline))
		;
	ptrma_timer_stop(&env->loop, &port->report);
	port->stats.final = true;
	append_stats(port);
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
