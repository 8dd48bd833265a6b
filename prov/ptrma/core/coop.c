/* SPDX-License-Identifier: MIT */
/*
 * A cooperative write is a long one to the private memory of a local peer that polls. The origin
 * invites the peer to copy one half, and takes that back if the peer has not begun by the time that
 * its own half is done. So the write waits only for a peer that is in the middle of its half.
 */
#include "core/internal.h"

#include "local/access.h"
#include "local/copy.h"

/* The origin writes the end last and by itself, so a program that polls the last byte is right. */
#define TAIL PTRMA_KIB
/* The peer began later than we did, and may be slower. After this it has probably lost its CPU. */
#define EXTRA_PATIENCE (50 * PTRMA_US)

static uint64_t in_state(uint64_t word, enum ptrma_coop_state state)
{
	return (word & ~PTRMA_COOP_STATE_MASK) | state;
}

/* Acquire: once the peer is done, its copy comes before all that we do next. */
static enum ptrma_coop_state state_of(const struct ptrma_local_peer *peer)
{
	return atomic_load_explicit(&peer->ours->coop, memory_order_acquire) &
	       PTRMA_COOP_STATE_MASK;
}

static bool leave_open_state(_Atomic uint64_t *word, uint64_t open, enum ptrma_coop_state state)
{
	return atomic_compare_exchange_strong(word, &open, in_state(open, state));
}

/* Returns the invitation's word, or 0 if the ring is full. */
static uint64_t invite(struct ptrma_conn *conn, const struct ptrma_handle *handle,
		       const struct ptrma_iov *half)
{
	_Atomic uint64_t *word = &conn->stream->local->ours->coop;
	const struct ptrma_coop_frame coop = {
		PTRMA_FRAME_COOP,
		.len = (uint32_t)half->len,
		.word = in_state(*word + PTRMA_COOP_STATE_MASK + 1, PTRMA_COOP_OPEN),
		.key = half->key,
		.addr = half->addr,
		.source = (uintptr_t)half->operand,
		.address = ptrma_handle_address(handle, half->addr),
	};
	char *frame = ptrma_conn_reserve(conn, sizeof(coop), PTRMA_SLOT_DATA);

	if (!frame)
		return 0;
	/* Relaxed: the frame's commit publishes it. */
	atomic_store_explicit(word, coop.word, memory_order_relaxed);
	memcpy(frame, &coop, sizeof(coop));
	ptrma_conn_commit_event(conn, sizeof(coop));
	return coop.word;
}

static bool write_range(const struct ptrma_handle *handle, const struct ptrma_iov *range)
{
	return !ptrma_local_access(handle,
				   &(struct ptrma_access){ PTRMA_KIND_WRITE, .iov = *range });
}

/* Returns whether all of it is written. The caller finds the cause of a failure by itself. */
static bool write_halves(struct ptrma_conn *conn, struct ptrma_op *op,
			 const struct ptrma_handle *handle, const struct ptrma_iov *range)
{
	struct ptrma_local_peer *peer = handle->peer;
	struct ptrma_iov own = *range, other = *range;
	uint64_t word, began, now;
	bool written;

	own.len /= 2;
	other.operand += own.len;
	other.addr += own.len;
	other.reach = other.len -= own.len;
	if (!(word = invite(conn, handle, &other)))
		return false;
	op->invited = true;
	began = ptrma_now();
	written = write_range(handle, &own);
	if (!leave_open_state(&peer->ours->coop, word, PTRMA_COOP_VOID)) {
		now = ptrma_now();
		for (uint64_t until = now + 2 * (now - began) + EXTRA_PATIENCE;
		     state_of(peer) == PTRMA_COOP_TAKEN && ptrma_now() < until;)
			ptrma_cpu_relax();
	}
	switch (state_of(peer)) {
	case PTRMA_COOP_DONE:
		return written;
	case PTRMA_COOP_VOID:
		return written && write_range(handle, &other);
	default:
		return false;
	}
}

PTRMA_OUT_OF_LINE bool ptrma_coop_write(struct ptrma_conn *conn, struct ptrma_op *op,
					const struct ptrma_handle *handle, size_t *budget)
{
	struct ptrma_iov range = ptrma_op_rest(op);

	range.len = ptrma_min(range.len, *budget);
	/* After one failure it goes on alone, since the peer might be late every time. */
	if (!op->invited && state_of(handle->peer) != PTRMA_COOP_TAKEN &&
	    ptrma_coop_pays(handle, op->result.kind, range.len) &&
	    ptrma_handle_covers(handle, PTRMA_KIND_WRITE, op->op, &range)) {
		range.len -= TAIL;
		if (write_halves(conn, op, handle, &range)) {
			op->invited = false;
			ptrma_cursor_advance(&op->next, op, range.len);
			*budget -= range.len;
		}
	}
	return state_of(handle->peer) != PTRMA_COOP_TAKEN;
}

/* NULL if the invitation is to be declined. */
static char *memory_of(struct ptrma_conn *conn, const struct ptrma_coop_frame *coop)
{
	const struct ptrma_region *region =
		ptrma_regions_find(&conn->ep->domain->env.regions, coop->key);

	if (!region || (uintptr_t)ptrma_region_at(region, coop->addr) != coop->address ||
	    ptrma_bounds_check(&region->bounds, coop->addr, coop->len,
			       coop->is_read ? FI_REMOTE_READ : FI_REMOTE_WRITE) ||
	    (region->attached && !ptrma_ranges_cover(region->attached, coop->addr, coop->len)))
		return NULL;
	/* A whole address space has guard pages, which only the kernel can try. */
	if (coop->is_read && ptrma_region_unbounded(region) && !region->attached)
		return NULL;
	return ptrma_region_at(region, coop->addr);
}

static void take_half(struct ptrma_local_peer *peer, const struct ptrma_coop_frame *coop,
		      char *memory)
{
	bool written;

	if (!leave_open_state(&peer->theirs->coop, coop->word, PTRMA_COOP_TAKEN))
		return;
	written = memory && !ptrma_local_get(peer, memory, coop->source, coop->len);
	/* Release: the origin may now complete the write, and reuse its buffer. */
	atomic_store_explicit(&peer->theirs->coop,
			      in_state(coop->word, written ? PTRMA_COOP_DONE : PTRMA_COOP_VOID),
			      memory_order_release);
}

PTRMA_OUT_OF_LINE void ptrma_coop_receive(struct ptrma_conn *conn, const char *frame, size_t len)
{
	struct ptrma_local_peer *peer = conn->stream->local;
	struct ptrma_coop_frame coop = { .len = 0 };
	char *memory;

	/* Judge a copy: a peer can still write to a shared ring. */
	if (len == sizeof(coop))
		memcpy(&coop, frame, sizeof(coop));
	if (!peer || peer->self || !conn->stream->trusted || !coop.len ||
	    coop.len > PTRMA_LOCAL_BUDGET) {
		ptrma_conn_fail(conn, PTRMA_PROTOCOL);
		return;
	}
	conn->ep->domain->progress.did_work = true;
	memory = memory_of(conn, &coop);
	if (!coop.is_read)
		take_half(peer, &coop, memory);
	else if (memory)
		ptrma_staged_serve(peer, coop.word, memory, coop.len);
}
