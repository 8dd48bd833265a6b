/* SPDX-License-Identifier: MIT */
/* fi_ptrma_transfer(3) and fi_ptrma_win_handle(3): checks their arguments, and posts. */

#include "local/atomic.h"
#include "ofi/info.h"
#include "ofi/post.h"
#include "ofi/win.h"

#include <inttypes.h>
#include <stdlib.h>

#define ALLOWED_FLAGS (FI_COMPLETION | FI_INJECT | FI_PTRMA_OWN_ERROR)

struct ptrma_win_handle {
	struct fi_ptrma_handle user;
	struct ptrma_win *win;
	fi_addr_t member;
	struct ptrma_handle handle;
	UT_hash_handle hh;
};

static int check_operation(const struct ptrma_ctx *ctx, const struct fi_ptrma_msg *msg,
			   struct ptrma_transfer *transfer)
{
	static const enum ptrma_kind kinds[] = {
		[FI_PTRMA_PUT] = PTRMA_KIND_WRITE,
		[FI_PTRMA_GET] = PTRMA_KIND_READ,
		[FI_PTRMA_ATOMIC] = PTRMA_KIND_ATOMIC,
		[FI_PTRMA_FETCH_ATOMIC] = PTRMA_KIND_FETCH_ATOMIC,
		[FI_PTRMA_COMPARE_ATOMIC] = PTRMA_KIND_COMPARE_ATOMIC,
	};

	if (transfer->flags & ~ALLOWED_FLAGS)
		return PTRMA_FAIL(
			FI_EBADFLAGS, EP_DATA,
			"a transfer takes only FI_COMPLETION, FI_INJECT and FI_PTRMA_OWN_ERROR");
	if (!msg || (unsigned int)msg->kind >= count_of(kinds) || !msg->pieces || !msg->count ||
	    msg->count > FI_PTRMA_PIECES_MAX)
		return PTRMA_FAIL(FI_EINVAL, EP_DATA, "a transfer needs a kind, and 1 to %d pieces",
				  FI_PTRMA_PIECES_MAX);
	transfer->kind = kinds[msg->kind];

	if (!ctx->tx || (ptrma_kind_flags(transfer->kind) & ~ctx->caps))
		return PTRMA_FAIL(FI_EOPNOTSUPP, EP_DATA,
				  "the window's endpoint lacks the capability for %s",
				  ptrma_kind_name(transfer->kind));
	if (ptrma_kind_is_atomic(transfer->kind) &&
	    !ptrma_atomic_defined(transfer->kind, msg->op, msg->datatype))
		return PTRMA_FAIL(FI_EOPNOTSUPP, EP_DATA,
				  "operation %u on datatype %u is undefined for %s", msg->op,
				  msg->datatype, ptrma_kind_name(transfer->kind));
	if ((transfer->flags & FI_PTRMA_OWN_ERROR) && !ctx->tx->binding.cq)
		return PTRMA_FAIL(FI_ENOCQ, EP_DATA, "FI_PTRMA_OWN_ERROR needs a transmit CQ");
	if (!ptrma_kind_inputs(transfer->kind, msg->op))
		transfer->flags &= ~FI_INJECT;
	transfer->flags |= ctx->tx->binding.forced_flags | PTRMA_NEEDS_EPOCH;
	return 0;
}

static int check_pieces(const struct fi_ptrma_msg *msg, struct ptrma_transfer *transfer)
{
	unsigned int inputs = ptrma_kind_inputs(transfer->kind, msg->op);

	for (size_t i = 0; i < msg->count; i++) {
		const struct fi_ptrma_piece *piece = &msg->pieces[i];

		if ((inputs && !piece->operand) || (inputs == 2 && !piece->compare) ||
		    (ptrma_kind_fetches(transfer->kind) && !piece->result))
			return PTRMA_FAIL(FI_EINVAL, EP_DATA, "piece %zu lacks a buffer", i);
		if (!piece->len || piece->len > UINT64_MAX - piece->addr ||
		    (ptrma_kind_is_atomic(transfer->kind) &&
		     !ptrma_atomic_fits(msg->datatype, piece->len)))
			return PTRMA_FAIL(
				FI_EINVAL, EP_DATA,
				"piece %zu is empty, wraps around or misfits the datatype", i);
		if (piece->len > PTRMA_MAX_MSG_SIZE - transfer->len)
			return PTRMA_FAIL(FI_EMSGSIZE, EP_DATA, "the length passes max_msg_size");
		transfer->len += piece->len;
	}
	if ((transfer->flags & FI_INJECT) && transfer->len > FI_PTRMA_INJECT_MAX)
		return PTRMA_FAIL(FI_EMSGSIZE, EP_DATA,
				  "%" PRIu64 " bytes pass FI_PTRMA_INJECT_MAX", transfer->len);
	return 0;
}

/* `own` is NULL for a call that names its target in `msg`. */
static int post(struct ptrma_win *win, struct ptrma_win_handle *own, const struct fi_ptrma_msg *msg,
		uint64_t flags)
{
	struct ptrma_transfer transfer = { .key = win->mr->region.key, .flags = flags };
	int ret = check_operation(&win->ep->ctx, msg, &transfer);

	if (ret || (ret = check_pieces(msg, &transfer)))
		return ret;
	transfer.op = (uint8_t)msg->op;
	transfer.datatype = (uint8_t)msg->datatype;
	transfer.target = own ? own->member : msg->target;
	transfer.pieces = msg->pieces;
	transfer.count = msg->count;
	transfer.context = msg->context;
	return ptrma_post(&win->ep->ctx, own ? &own->handle : NULL, &transfer);
}

PTRMA_SPECIALIZED int ptrma_win_transfer(struct fid_ptrma_win *fid, const struct fi_ptrma_msg *msg,
					 uint64_t flags)
{
	return post(ptrma_win_of(&fid->fid), NULL, msg, flags);
}

PTRMA_SPECIALIZED static int handle_transfer(struct fi_ptrma_handle *handle,
					     const struct fi_ptrma_msg *msg, uint64_t flags)
{
	struct ptrma_win_handle *own = container_of(handle, struct ptrma_win_handle, user);

	return post(own->win, own, msg, flags);
}

PTRMA_SPECIALIZED static int handle_put(struct fi_ptrma_handle *handle, const void *buf, size_t len,
					uint64_t addr, uint64_t flags, void *context)
{
	const struct fi_ptrma_piece piece = { addr, len, .operand = buf };

	return handle_transfer(handle,
			       &(struct fi_ptrma_msg){ FI_PTRMA_PUT, .pieces = &piece, .count = 1,
						       .context = context },
			       flags);
}

PTRMA_SPECIALIZED static int handle_get(struct fi_ptrma_handle *handle, void *buf, size_t len,
					uint64_t addr, uint64_t flags, void *context)
{
	const struct fi_ptrma_piece piece = { addr, len, .result = buf };

	return handle_transfer(handle,
			       &(struct fi_ptrma_msg){ FI_PTRMA_GET, .pieces = &piece, .count = 1,
						       .context = context },
			       flags);
}

static int find_or_add(struct ptrma_win *win, fi_addr_t member, struct fi_ptrma_handle **out)
{
	static const struct fi_ptrma_ops_handle ops = { sizeof(ops), handle_put, handle_get,
							handle_transfer };
	struct ptrma_win_handle *own;
	uint32_t rank;
	int ret = ptrma_win_find_ranks(win, &member, 1, &rank);

	if (ret)
		return ret;
	HASH_FIND(hh, win->handles, &member, sizeof(member), own);
	if (!own && (own = malloc(sizeof(*own)))) {
		*own = (struct ptrma_win_handle){ { &ops }, win, .member = member };
		HASH_ADD(hh, win->handles, member, sizeof(member), own);
	}
	if (!own || !PTRMA_HASH_ADDED(own)) {
		free(own);
		return PTRMA_FAIL(FI_ENOMEM, EP_DATA, "no memory for a handle");
	}
	*out = &own->user;
	return 0;
}

int ptrma_win_handle(struct fid_ptrma_win *fid, fi_addr_t member, struct fi_ptrma_handle **handle)
{
	struct ptrma_win *win = ptrma_win_of(&fid->fid);
	int ret;

	if (!handle)
		return PTRMA_FAIL(FI_EINVAL, EP_DATA,
				  "fi_ptrma_win_handle needs a place for the handle");
	ptrma_ofi_domain_lock(win->ep->domain);
	ret = find_or_add(win, member, handle);
	ptrma_ofi_domain_unlock(win->ep->domain);
	return ret;
}

void ptrma_win_unbind_handles(struct ptrma_win *win)
{
	for (struct ptrma_win_handle *own = win->handles; own; own = own->hh.next)
		ptrma_handle_unbind(&own->handle);
}

void ptrma_win_free_handles(struct ptrma_win *win)
{
	struct ptrma_win_handle *own = win->handles, *next;

	HASH_CLEAR(hh, win->handles);
	for (; own; own = next) {
		next = own->hh.next;
		assert(!ptrma_handle_is_bound(&own->handle));
		free(own);
	}
}
