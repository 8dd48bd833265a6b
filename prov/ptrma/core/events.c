/* SPDX-License-Identifier: MIT */
/*
 * Events of operations that a local origin has carried out itself. Nobody answers an event, and its
 * operation completes at once. So the owner never defers one: the ring bounds those under way, and
 * an owner whose CQ is full takes back its leave to send more with CQ data.
 */
#include "core/internal.h"

/* CQ data for a later receive context always goes in a request. */
static uint64_t bit_of(unsigned int context)
{
	return context < 64 ? UINT64_C(1) << context : 0;
}

/* Relaxed, here and below: it guards no data, and an event that crosses a change is still taken. */
bool ptrma_events_allowed(const struct ptrma_conn *conn, unsigned int context)
{
	return atomic_load_explicit(&conn->stream->local->theirs->open_cqs, memory_order_relaxed) &
	       bit_of(context);
}

void ptrma_events_allow(struct ptrma_conn *conn, unsigned int context, bool allowed)
{
	struct ptrma_local_peer *peer = conn->stream ? conn->stream->local : NULL;
	uint64_t before, after;

	if (!peer)
		return;
	before = atomic_load_explicit(&peer->ours->open_cqs, memory_order_relaxed);
	after = allowed ? before | bit_of(context) : before & ~bit_of(context);
	if (after != before)
		atomic_store_explicit(&peer->ours->open_cqs, after, memory_order_relaxed);
}

void ptrma_ep_refuse_events(struct ptrma_ep *ep, unsigned int context)
{
	struct ptrma_conn *conn;

	ptrma_list_for_each (&ep->conns, conn, node)
		ptrma_events_allow(conn, context, false);
}

static bool expects_events(const struct ptrma_ep *ep, const struct ptrma_local_peer *peer)
{
	return ep->counting.on || ep->domain->env.regions.counted ||
	       atomic_load_explicit(&peer->ours->open_cqs, memory_order_relaxed);
}

/* False if there is none. A peer sends its event before it leaves the region. */
static bool shut_out_senders(struct ptrma_ep *ep, bool *vacant)
{
	struct ptrma_conn *conn;
	bool any = false;

	*vacant = true;
	ptrma_list_for_each (&ep->conns, conn, node) {
		struct ptrma_local_peer *peer = conn->stream ? conn->stream->local : NULL;

		if (peer && expects_events(ep, peer)) {
			*vacant &= ptrma_local_shut_out(peer);
			any = true;
		}
	}
	return any;
}

/* Their origins have had a success, and a region's counter outlives the endpoint. */
void ptrma_ep_take_last_events(struct ptrma_ep *ep)
{
	uint64_t waited = 0;
	bool vacant;

	if (!shut_out_senders(ep, &vacant))
		return;
	while (!vacant && ptrma_domain_await_vacancy(ep->domain, &waited))
		shut_out_senders(ep, &vacant);
	ptrma_domain_poll(ep->domain, ptrma_now());
}

static void report(struct ptrma_conn *conn, const struct ptrma_event *event)
{
	struct ptrma_ep *ep = conn->ep;
	int room = event->has_cq_data ? ep->up->event_room(ep, event->context, true) : 0;

	/* Any other failure means that the context has closed, and its entries go with it. */
	if (room == -FI_EAGAIN)
		ptrma_conn_fail(conn, PTRMA_NO_MEMORY);
	if (!room)
		ep->up->served(ep, event);
	if (event->has_cq_data && ep->up->event_room(ep, event->context, false))
		ptrma_events_allow(conn, event->context, false);
}

static void take(struct ptrma_conn *conn, const struct ptrma_event_frame *frame)
{
	const struct ptrma_event event = { frame->kind,	   frame->context,
					   frame->len,	   frame->flags & PTRMA_REQUEST_CQ_DATA,
					   frame->cq_data, conn->peer };
	const struct ptrma_region *region =
		frame->ranges ? ptrma_regions_find_counted(&conn->ep->domain->env.regions,
							   frame->generation)
			      : NULL;

	for (unsigned int i = 0; region && region->counter && i < frame->ranges; i++)
		conn->ep->up->region_written(region->counter);
	if (frame->flags & PTRMA_REQUEST_LAST)
		report(conn, &event);
}

PTRMA_OUT_OF_LINE void ptrma_event_receive(struct ptrma_conn *conn, const char *frame, size_t len)
{
	struct ptrma_event_frame event = { .kind = PTRMA_KIND_COUNT };

	/* Judge a copy: a peer can still write to a shared ring. */
	if (len == sizeof(event))
		memcpy(&event, frame, sizeof(event));
	if (event.kind > PTRMA_KIND_COMPARE_ATOMIC || !conn->stream->trusted)
		ptrma_conn_fail(conn, PTRMA_PROTOCOL);
	else
		take(conn, &event);
}

bool ptrma_event_reserve(struct ptrma_conn *conn, char **room)
{
	*room = conn->stream->local->self
			? NULL
			: ptrma_conn_reserve(conn, sizeof(struct ptrma_event_frame),
					     PTRMA_SLOT_DATA);
	return *room || conn->stream->local->self;
}

void ptrma_event_send(struct ptrma_conn *conn, char *room, const struct ptrma_event_frame *event)
{
	if (!room) {
		take(conn, event);
		return;
	}
	memcpy(room, event, sizeof(*event));
	ptrma_conn_commit_event(conn, sizeof(*event));
}
