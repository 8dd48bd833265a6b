/* SPDX-License-Identifier: MIT */
/*
 * Messages at their sender. A small one is a single frame. A large one is lent: its frame only says
 * where the data is, the receiver reads it from there once it has a receive, and then returns the
 * loan. A loan takes no place in the transmit queue, so any number can wait for their receives.
 */

#include "core/conn.h"
#include "core/request.h"

#include "util/log.h"

#include <inttypes.h>
#include <stdlib.h>

struct ptrma_loan {
	uint64_t handle;
	UT_hash_handle hh;
	void *owner, *context;
	uint64_t flags, len;
	enum ptrma_kind kind;
	unsigned int count;
	struct ptrma_region
		spans[]; /* readable by this peer only, under the keys from `handle` on */
};

static struct ptrma_loan *find_loan(struct ptrma_peer *peer, uint64_t handle)
{
	struct ptrma_loan *loan;

	HASH_FIND(hh, peer->loans, &handle, sizeof(handle), loan);
	return loan;
}

static struct ptrma_loan *lend(struct ptrma_peer *peer, const struct ptrma_op *op)
{
	struct ptrma_loan *loan =
		malloc(sizeof(*loan) + op->segment_count * sizeof(loan->spans[0]));

	if (!loan)
		return NULL;
	*loan = (struct ptrma_loan){ .handle = ++peer->port->last_handle * PTRMA_IOV_LIMIT,
				     .owner = op->owner,
				     .context = op->context,
				     .flags = op->flags,
				     .len = op->len,
				     .kind = op->kind,
				     .count = op->segment_count };
	for (unsigned int i = 0; i < loan->count; i++) {
		uintptr_t base = (uintptr_t)op->segments[i].operand;

		loan->spans[i] = (struct ptrma_region){
			.base = base, .extent = { base, op->segments[i].len, FI_REMOTE_READ }
		};
	}
	HASH_ADD(hh, peer->loans, handle, sizeof(loan->handle), loan);
	if (PTRMA_HASH_ADDED(loan))
		return loan;
	free(loan);
	return NULL;
}

/* Once it is out of the table. */
static void end_loan(struct ptrma_peer *peer, struct ptrma_loan *loan, enum ptrma_status status,
		     enum ptrma_path path)
{
	struct ptrma_op done;

	for (unsigned int i = 0; i < loan->count; i++) {
		ptrma_target_cut_streams(peer, &loan->spans[i]);
		if (loan->spans[i].export &&
		    !ptrma_engine_withdraw(peer->port->engine, &loan->spans[i]))
			ptrma_peer_fail(peer, PTRMA_ADAPTER);
	}
	done.owner = loan->owner;
	done.context = loan->context;
	done.flags = loan->flags;
	done.len = loan->len;
	done.kind = loan->kind;
	done.status = status;
	done.path = path;
	free(loan);
	ptrma_op_report(peer->port, &done);
	/* A fenced operation may be waiting for this. */
	if (peer->origin.unsent)
		ptrma_peer_wake(peer);
}

PTRMA_OUT_OF_LINE struct ptrma_region *ptrma_loan_span(struct ptrma_peer *peer, uint64_t key)
{
	struct ptrma_loan *loan = find_loan(peer, key - key % PTRMA_IOV_LIMIT);

	return loan && key % PTRMA_IOV_LIMIT < loan->count ? &loan->spans[key % PTRMA_IOV_LIMIT]
							   : NULL;
}

PTRMA_OUT_OF_LINE void ptrma_loan_refused(struct ptrma_peer *peer, const struct ptrma_op *op)
{
	struct ptrma_loan *loan = find_loan(peer, op->loan);

	if (!loan)
		return;
	HASH_DELETE(hh, peer->loans, loan);
	end_loan(peer, loan, op->status, op->path);
}

PTRMA_OUT_OF_LINE void ptrma_loan_returned(struct ptrma_peer *peer, const char *frame, size_t len)
{
	struct ptrma_control_header header;
	struct ptrma_loan *loan = NULL;

	if (len == sizeof(header)) {
		memcpy(&header, frame, sizeof(header));
		if (header.id == PTRMA_LOAN_RELIEF) {
			peer->origin.crowded = false;
			return;
		}
		loan = find_loan(peer, header.id);
	}
	if (!loan || header.status >= PTRMA_STATUS_COUNT || header.path >= PTRMA_PATH_COUNT) {
		ptrma_peer_fail(peer, PTRMA_PROTOCOL);
		return;
	}
	if (header.status)
		PTRMA_WARN(EP_DATA, "%s could not read a message of %" PRIu64 " bytes: %s",
			   ptrma_name_format(&peer->name).text, loan->len,
			   ptrma_status_text(header.status));
	HASH_DELETE(hh, peer->loans, loan);
	end_loan(peer, loan, (enum ptrma_status)header.status, (enum ptrma_path)header.path);
}

void ptrma_loans_fail(struct ptrma_peer *peer, enum ptrma_status status)
{
	struct ptrma_loan *loan = peer->loans;

	HASH_CLEAR(hh, peer->loans);
	for (struct ptrma_loan *next; loan; loan = next) {
		next = loan->hh.next;
		end_loan(peer, loan, status, PTRMA_PATH_SELF_QUEUED);
	}
}

static bool must_lend(const struct ptrma_peer *peer, const struct ptrma_op *op)
{
	if (op->flags & FI_INJECT)
		return false;
	return op->len > (peer->origin.crowded ? 0 : PTRMA_INLINE_MAX) ||
	       (op->flags & FI_MATCH_COMPLETE);
}

static void write_payload(const struct ptrma_op *op, char *payload)
{
	for (const struct ptrma_segment *segment = op->segments;
	     segment < op->segments + op->segment_count; segment++) {
		const struct ptrma_span span = { (uintptr_t)segment->operand, segment->len };
		size_t len = op->loan ? sizeof(span) : segment->len;

		ptrma_copy(payload, op->loan ? (const char *)&span : segment->operand, len);
		payload += len;
	}
}

enum ptrma_step ptrma_send_message(struct ptrma_peer *peer, struct ptrma_op *op)
{
	bool lent = must_lend(peer, op);
	struct ptrma_request request = {
		.kind = (uint8_t)op->kind,
		.flags = PTRMA_REQUEST_LAST | (lent ? PTRMA_REQUEST_LOAN : 0) |
			 (op->flags & FI_REMOTE_CQ_DATA ? PTRMA_REQUEST_CQ_DATA : 0) |
			 (lent || !op->awaited ? PTRMA_REQUEST_UNHURRIED : 0),
		.len = (uint32_t)(lent ? op->segment_count * sizeof(struct ptrma_span) : op->len),
		.context = op->rx_context,
		.key = op->segments[0].key,
		.cq_data = op->cq_data,
	};
	char *frame = ptrma_origin_reserve(peer, &request);

	if (!frame)
		return PTRMA_STEP_WAIT;
	if (lent) {
		const struct ptrma_loan *loan = lend(peer, op);

		if (!loan) {
			ptrma_peer_fail(peer, PTRMA_NO_MEMORY);
			return PTRMA_STEP_WAIT;
		}
		request.addr = op->loan = loan->handle;
	}
	memcpy(frame, &request, sizeof(request));
	write_payload(op, frame + sizeof(request));
	ptrma_origin_commit(peer, op, &request);
	op->next.segment = op->segment_count;
	return PTRMA_STEP_FRAMES;
}
