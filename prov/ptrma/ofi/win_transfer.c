/* SPDX-License-Identifier: MIT */
/* fi_ptrma_transfer(3) and fi_ptrma_win_handle(3): checks their arguments, and posts. */

#include "local/access.h"
#include "local/atomic.h"
#include "ofi/info.h"
#include "ofi/post.h"
#include "ofi/win_handle.h"

#include <inttypes.h>
#include <stdlib.h>

#define ALLOWED_FLAGS (FI_COMPLETION | FI_INJECT | FI_MORE | FI_PTRMA_NOW | FI_PTRMA_OWN_ERROR)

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
			"a transfer takes only FI_COMPLETION, FI_INJECT, FI_MORE, FI_PTRMA_NOW and FI_PTRMA_OWN_ERROR");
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

/* The bytes of all of a piece's blocks, or 0 if there are none or their addresses wrap around. */
static uint64_t bytes_of(const struct fi_ptrma_piece *piece, const struct fi_ptrma_stride *stride)
{
	uint64_t bytes, last;
	int64_t distance;

	if (piece->len > UINT64_MAX - piece->addr)
		return 0;
	if (!stride)
		return piece->len;
	if (!stride->count || __builtin_mul_overflow(stride->count - 1, stride->addr, &distance) ||
	    __builtin_add_overflow(piece->addr, distance, &last) || piece->len > UINT64_MAX - last)
		return 0;
	return __builtin_mul_overflow(piece->len, stride->count, &bytes) ? UINT64_MAX : bytes;
}

static int check_pieces(const struct fi_ptrma_msg *msg, struct ptrma_transfer *transfer)
{
	unsigned int inputs = ptrma_kind_inputs(transfer->kind, msg->op);

	for (size_t i = 0; i < msg->count; i++) {
		const struct fi_ptrma_piece *piece = &msg->pieces[i];
		uint64_t bytes = bytes_of(piece, transfer->strides ? &transfer->strides[i] : NULL);

		if ((inputs && !piece->operand) || (inputs == 2 && !piece->compare) ||
		    (ptrma_kind_fetches(transfer->kind) && !piece->result))
			return PTRMA_FAIL(FI_EINVAL, EP_DATA, "piece %zu lacks a buffer", i);
		if (!bytes || (ptrma_kind_is_atomic(transfer->kind) &&
			       !ptrma_atomic_fits(msg->datatype, piece->len)))
			return PTRMA_FAIL(
				FI_EINVAL, EP_DATA,
				"piece %zu is empty, wraps around or misfits the datatype", i);
		if (bytes > PTRMA_MAX_MSG_SIZE - transfer->len)
			return PTRMA_FAIL(FI_EMSGSIZE, EP_DATA, "the length passes max_msg_size");
		transfer->len += bytes;
	}
	if ((transfer->flags & FI_INJECT) && transfer->len > FI_PTRMA_INJECT_MAX)
		return PTRMA_FAIL(FI_EMSGSIZE, EP_DATA,
				  "%" PRIu64 " bytes pass FI_PTRMA_INJECT_MAX", transfer->len);
	return 0;
}

/* `own` is NULL for a call that names its target in `msg`. */
static int post(struct ptrma_win *win, struct ptrma_win_handle *own, const struct fi_ptrma_msg *msg,
		const struct fi_ptrma_stride *strides, uint64_t flags)
{
	struct ptrma_transfer transfer = { .key = win->mr->region.key,
					   .flags = flags,
					   .strides = strides };
	int ret = check_operation(&win->ep->ctx, msg, &transfer);

	if (ret || (ret = check_pieces(msg, &transfer)))
		return ret;
	transfer.op = (uint8_t)msg->op;
	transfer.datatype = (uint8_t)msg->datatype;
	transfer.target = own ? own->target : msg->target;
	transfer.pieces = msg->pieces;
	transfer.count = msg->count;
	transfer.context = msg->context;
	return ptrma_post(&win->ep->ctx, own ? &own->handle : NULL, &transfer);
}

PTRMA_SPECIALIZED int ptrma_win_transfer(struct fid_ptrma_win *fid, const struct fi_ptrma_msg *msg,
					 uint64_t flags)
{
	return post(ptrma_win_of(&fid->fid), NULL, msg, NULL, flags);
}

static int post_on(struct fi_ptrma_handle *handle, const struct fi_ptrma_msg *msg,
		   const struct fi_ptrma_stride *strides, uint64_t flags)
{
	struct ptrma_win_handle *own = ptrma_win_handle_of(handle);

	return post(own->win, own, msg, strides, flags);
}

PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE static int post_list(struct fi_ptrma_handle *handle,
							 const struct fi_ptrma_msg *msg,
							 const struct fi_ptrma_stride *strides,
							 uint64_t flags)
{
	return post_on(handle, msg, strides, flags);
}

static int handle_strided(struct fi_ptrma_handle *handle, const struct fi_ptrma_msg *msg,
			  const struct fi_ptrma_stride *strides, uint64_t flags)
{
	if (!msg || !strides || msg->kind == FI_PTRMA_COMPARE_ATOMIC)
		return PTRMA_FAIL(
			FI_EINVAL, EP_DATA,
			"a strided transfer needs pieces and strides, and cannot be a compare");
	return post_list(handle, msg, strides, flags);
}

static int handle_transfer(struct fi_ptrma_handle *handle, const struct fi_ptrma_msg *msg,
			   uint64_t flags)
{
	return post_list(handle, msg, NULL, flags);
}

/* With a constant kind. */
static int post_one(struct fi_ptrma_handle *handle, struct fi_ptrma_msg msg,
		    struct fi_ptrma_piece piece, uint64_t flags)
{
	struct ptrma_win_handle *own = ptrma_win_handle_of(handle);

	if (!(flags & FI_COMPLETION))
		ptrma_win_handle_used(own, &own->accesses);
	msg.pieces = &piece;
	msg.count = 1;
	return post_on(handle, &msg, NULL, flags);
}

/* Whether these are all the checks that a copy needs, beside those of a light handle. */
static bool is_plain_copy(const void *buf, size_t len, uint64_t flags)
{
	return !(flags & ~(FI_INJECT | FI_MORE | FI_PTRMA_NOW)) && buf &&
	       len - 1 < (flags & FI_INJECT ? FI_PTRMA_INJECT_MAX : PTRMA_LOCAL_BUDGET);
}

/* Each of the two has a function for one word, which saves no register, and one for the rest. */
PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE static int put_any(struct fi_ptrma_handle *handle,
						       const void *buf, size_t len, uint64_t addr,
						       uint64_t flags, void *context)
{
	if (is_plain_copy(buf, len, flags) &&
	    ptrma_win_copy_lightly(ptrma_win_handle_of(handle), (void *)buf, len, addr, true))
		return 0;
	return post_one(handle, (struct fi_ptrma_msg){ FI_PTRMA_PUT, .context = context },
			(struct fi_ptrma_piece){ addr, len, .operand = buf }, flags);
}

PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE static int get_any(struct fi_ptrma_handle *handle, void *buf,
						       size_t len, uint64_t addr, uint64_t flags,
						       void *context)
{
	if (is_plain_copy(buf, len, flags) &&
	    ptrma_win_copy_lightly(ptrma_win_handle_of(handle), buf, len, addr, false))
		return 0;
	return post_one(handle, (struct fi_ptrma_msg){ FI_PTRMA_GET, .context = context },
			(struct fi_ptrma_piece){ addr, len, .result = buf }, flags);
}

static bool copy_word(struct fi_ptrma_handle *handle, void *buf, size_t len, uint64_t addr,
		      uint64_t flags, bool write)
{
	return len == sizeof(uint64_t) && is_plain_copy(buf, sizeof(uint64_t), flags) &&
	       ptrma_win_copy_lightly(ptrma_win_handle_of(handle), buf, sizeof(uint64_t), addr,
				      write);
}

PTRMA_SPECIALIZED static int handle_put(struct fi_ptrma_handle *handle, const void *buf, size_t len,
					uint64_t addr, uint64_t flags, void *context)
{
	return PTRMA_LIKELY(copy_word(handle, (void *)buf, len, addr, flags, true))
		       ? 0
		       : put_any(handle, buf, len, addr, flags, context);
}

PTRMA_SPECIALIZED static int handle_get(struct fi_ptrma_handle *handle, void *buf, size_t len,
					uint64_t addr, uint64_t flags, void *context)
{
	return PTRMA_LIKELY(copy_word(handle, buf, len, addr, flags, false))
		       ? 0
		       : get_any(handle, buf, len, addr, flags, context);
}

PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE static int atomic_any(struct fi_ptrma_handle *handle,
							  unsigned int op, unsigned int datatype,
							  uint64_t addr, const void *operand,
							  void *result)
{
	const struct fi_ptrma_piece piece = { addr, ptrma_datatype_size(datatype), operand, NULL,
					      result };

	if (result)
		return post_one(handle,
				(struct fi_ptrma_msg){ FI_PTRMA_FETCH_ATOMIC, op, datatype,
						       .context = NULL },
				piece, FI_INJECT);
	return post_one(handle,
			(struct fi_ptrma_msg){ FI_PTRMA_ATOMIC, op, datatype, .context = NULL },
			piece, FI_INJECT);
}

PTRMA_SPECIALIZED static int handle_atomic(struct fi_ptrma_handle *handle, unsigned int op,
					   unsigned int datatype, uint64_t addr,
					   const void *operand, void *result)
{
	if (PTRMA_LIKELY(ptrma_win_apply_lightly(ptrma_win_handle_of(handle), op, datatype, addr,
						 operand, result)))
		return 0;
	return atomic_any(handle, op, datatype, addr, operand, result);
}

static int find_or_add(struct ptrma_win *win, fi_addr_t member, struct fi_ptrma_handle **out)
{
	static const struct fi_ptrma_ops_handle ops = { sizeof(ops),
							handle_put,
							handle_get,
							handle_transfer,
							handle_strided,
							handle_atomic,
							ptrma_win_handle_lock,
							ptrma_win_handle_unlock,
							ptrma_win_handle_flush };
	struct ptrma_win_handle *own;
	struct ptrma_member *state;
	uint32_t rank;
	int ret = ptrma_win_find_ranks(win, &member, 1, &rank);

	if (ret)
		return ret;
	HASH_FIND(hh, win->handles, &member, sizeof(member), own);
	if (!own && (state = ptrma_member_get(&win->window->sync, rank)) &&
	    (own = malloc(sizeof(*own)))) {
		*own = (struct ptrma_win_handle){
			{ &ops },
			{ &win->window->local->hazards, win->window->local->hazards.table, NULL },
			win->window,
			state,
			.win = win,
			.target = member,
			.may_be_light = win->window->local->has_heavy_fence
		};
		HASH_ADD(hh, win->handles, target, sizeof(member), own);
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

void ptrma_win_unbind_access(struct ptrma_win *win)
{
	ptrma_win_make_handles_heavy_locked(win);
	for (struct ptrma_win_handle *own = win->handles; own; own = own->hh.next)
		ptrma_handle_unbind(&own->handle);
}

void ptrma_win_unbind_handles(struct ptrma_win *win)
{
	ptrma_win_unbind_access(win);
	for (struct ptrma_win_handle *own = win->handles; own; own = own->hh.next) {
		own->window = NULL;
		own->member = NULL;
	}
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
