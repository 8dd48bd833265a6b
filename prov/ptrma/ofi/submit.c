/* SPDX-License-Identifier: MIT */
#include "ofi/submit.h"

#include "local/atomic.h"
#include "ofi/info.h"
#include "ofi/trigger.h"

#define ALLOWED_FLAGS (PTRMA_TX_OP_FLAGS | FI_MORE | FI_FENCE)

_Static_assert(sizeof(struct iovec) == sizeof(struct fi_ioc) &&
		       offsetof(struct iovec, iov_len) == offsetof(struct fi_ioc, count) &&
		       sizeof(struct fi_rma_iov) == sizeof(struct fi_rma_ioc) &&
		       offsetof(struct fi_rma_iov, key) == offsetof(struct fi_rma_ioc, key),
	       "vectors of elements are read as vectors of bytes");

/* A position in a local vector. One that the operation lacks is never the shortest. */
struct cursor {
	const struct iovec *next;
	char *at;
	size_t left;
};

static struct cursor cursor_at(const struct ptrma_vector *vector)
{
	return (struct cursor){ vector->count ? vector->iov : NULL, NULL,
				vector->count ? 0 : SIZE_MAX };
}

static size_t contiguous(struct cursor *cursor, int shift)
{
	for (; !cursor->left; cursor->next++) {
		cursor->at = cursor->next->iov_base;
		cursor->left = cursor->next->iov_len << shift;
	}
	return cursor->left;
}

static char *step(struct cursor *cursor, size_t len)
{
	char *at = cursor->at;

	if (cursor->next) {
		cursor->at += len;
		cursor->left -= len;
	}
	return at;
}

/* Cuts wherever any of the vectors has a gap. They are known to be of one length. */
static size_t cut(struct ptrma_iov *iovs, const struct ptrma_args *args,
		  const struct fi_rma_iov *remote, size_t remote_count, int shift)
{
	struct cursor operand = cursor_at(&args->operand), compare = cursor_at(&args->compare),
		      result = cursor_at(&args->result);

	size_t count = 0;

	for (const struct fi_rma_iov *range = remote; range < remote + remote_count; range++) {
		uint64_t addr = range->addr;

		for (size_t left = range->len << shift, len; left; left -= len, addr += len) {
			len = ptrma_min(
				ptrma_min(left, contiguous(&operand, shift)),
				ptrma_min(contiguous(&compare, shift), contiguous(&result, shift)));
			iovs[count++] = (struct ptrma_iov){ step(&operand, len),
							    step(&compare, len),
							    step(&result, len),
							    range->key,
							    addr,
							    len,
							    left };
		}
	}
	if (!count)
		iovs[count++] = (struct ptrma_iov){ .key = remote_count ? remote->key : 0 };
	return count;
}

int ptrma_vector_measure(const struct ptrma_vector *vector, size_t *units)
{
	*units = 0;
	if (vector->count == 1 && vector->iov && vector->iov->iov_base) {
		*units = ptrma_min(vector->iov->iov_len, PTRMA_MAX_MSG_SIZE + 1);
		return 0;
	}
	if (vector->count > PTRMA_IOV_LIMIT)
		return PTRMA_FAIL(FI_EINVAL, EP_DATA,
				  "a vector of %zu elements passes iov_limit, %d", vector->count,
				  PTRMA_IOV_LIMIT);
	for (size_t i = 0; i < vector->count; i++) {
		if (!vector->iov || (vector->iov[i].iov_len && !vector->iov[i].iov_base))
			return PTRMA_FAIL(FI_EINVAL, EP_DATA, "a local buffer is NULL");
		*units = ptrma_min(
			*units + ptrma_min(vector->iov[i].iov_len, PTRMA_MAX_MSG_SIZE + 1),
			PTRMA_MAX_MSG_SIZE + 1);
	}
	return 0;
}

static int lengths_differ(void)
{
	return PTRMA_FAIL(FI_EINVAL, EP_DATA,
			  "the local and remote lengths of the operation differ");
}

static int measure_local(const struct ptrma_args *args, size_t *units)
{
	unsigned int inputs = ptrma_kind_inputs(args->kind, args->op);
	size_t compared, fetched;
	int ret = ptrma_vector_measure(inputs ? &args->operand : &args->result, units);

	compared = fetched = *units;
	if (!ret && inputs == 2)
		ret = ptrma_vector_measure(&args->compare, &compared);
	if (!ret && inputs && ptrma_kind_fetches(args->kind))
		ret = ptrma_vector_measure(&args->result, &fetched);
	return ret || (compared == *units && fetched == *units) ? ret : lengths_differ();
}

static int check_remote(const struct ptrma_args *args, size_t units)
{
	if (args->remote_count > PTRMA_IOV_LIMIT)
		return PTRMA_FAIL(FI_EINVAL, EP_DATA, "%zu remote ranges pass rma_iov_limit, %d",
				  args->remote_count, PTRMA_IOV_LIMIT);
	for (size_t i = 0; i < args->remote_count; i++) {
		if (args->remote[i].len > units)
			return lengths_differ();
		units -= args->remote[i].len;
	}
	return units ? lengths_differ() : 0;
}

static int check_call(const struct ptrma_ctx *ctx, const struct ptrma_args *args)
{
	bool atomic = ptrma_kind_is_atomic(args->kind);
	unsigned long long unknown =
		args->flags &
		~(ALLOWED_FLAGS | (args->kind == PTRMA_KIND_READ ? 0 : FI_REMOTE_CQ_DATA));
	uint64_t needed = atomic ? FI_ATOMIC : ptrma_kind_flags(args->kind);

	if (!ctx->tx)
		return PTRMA_FAIL(FI_EOPNOTSUPP, EP_DATA,
				  "this is no endpoint or context that transmits");
	if (!ctx->owner->enabled || !ctx->ep->ctx.enabled)
		return PTRMA_FAIL(FI_EOPBADSTATE, EP_DATA, "the endpoint is not enabled");
	if (!ctx->ep->av)
		return PTRMA_FAIL(FI_ENOAV, EP_DATA, "the endpoint has no address vector");
	if (unknown)
		return PTRMA_FAIL(FI_EBADFLAGS, EP_DATA, "%s does not take the flags %#llx",
				  ptrma_kind_name(args->kind), unknown);
	if ((needed & ~ptrma_caps_for_call(ctx->caps, args->flags)) ||
	    (atomic && !(ctx->caps & (FI_READ | FI_WRITE))))
		return PTRMA_FAIL(FI_EOPNOTSUPP, EP_DATA,
				  "the endpoint lacks the capability for %s",
				  ptrma_kind_name(args->kind));
	if (atomic && !ptrma_atomic_valid(args->kind, args->op, args->datatype))
		return PTRMA_FAIL(FI_EOPNOTSUPP, EP_DATA,
				  "operation %u on datatype %u is undefined for %s", args->op,
				  args->datatype, ptrma_kind_name(args->kind));
	return 0;
}

static int check_size(const struct ptrma_args *args, uint64_t flags, size_t units, int shift)
{
	if (units > PTRMA_MAX_MSG_SIZE >> shift)
		return PTRMA_FAIL(FI_EMSGSIZE, EP_DATA, "the length passes max_msg_size");
	if ((flags & FI_INJECT) && (flags & FI_MATCH_COMPLETE) && ptrma_kind_is_message(args->kind))
		return PTRMA_FAIL(FI_EBADFLAGS, EP_DATA,
				  "an injected message cannot wait for its match");
	if ((flags & FI_INJECT) && units << shift > PTRMA_INJECT_SIZE)
		return PTRMA_FAIL(FI_EMSGSIZE, EP_DATA, "%zu bytes pass inject_size, %d",
				  units << shift, PTRMA_INJECT_SIZE);
	return args->remote ? check_remote(args, units) : 0;
}

static int post_or_defer(struct ptrma_ctx *ctx, const struct ptrma_transfer *transfer,
			 bool never_local)
{
	struct ptrma_transfer_copy copy;

	if ((transfer->flags & FI_TRIGGER) && ptrma_ep_is(&ctx->ep->core, PTRMA_EP_DGRAM))
		return PTRMA_FAIL(FI_EOPNOTSUPP, EP_DATA, "a datagram endpoint has no triggers");
	if (transfer->flags & FI_TRIGGER)
		return ptrma_triggers_add_transfer(ctx, ptrma_transfer_copy(&copy, transfer));
	return never_local ? ptrma_post_with_mutex(ctx, transfer) : ptrma_post(ctx, NULL, transfer);
}

PTRMA_OUT_OF_LINE static int submit_vectors(struct ptrma_ctx *ctx, struct ptrma_args args,
					    struct ptrma_transfer transfer, int shift)
{
	const struct fi_rma_iov whole = { args.addr, transfer.len >> shift, args.key };
	struct ptrma_iov iovs[PTRMA_OP_IOV_MAX];

	transfer.iovs = iovs;
	transfer.count = cut(iovs, &args, args.remote ? args.remote : &whole,
			     args.remote ? args.remote_count : 1, shift);
	return post_or_defer(ctx, &transfer, false);
}

static char *only_buffer(const struct ptrma_vector *vector)
{
	return vector->count ? vector->iov->iov_base : NULL;
}

PTRMA_SPECIALIZED ssize_t ptrma_submit(struct fid_ep *fid, const struct ptrma_args *args)
{
	struct ptrma_ctx *ctx = ptrma_ctx_of(&fid->fid);
	uint64_t flags = args->flags;
	struct ptrma_transfer transfer;
	struct fi_ptrma_piece piece;
	int shift = 0, ret = check_call(ctx, args);
	const struct ptrma_av *av;
	size_t units;

	if (!ret && ptrma_kind_is_atomic(args->kind))
		shift = __builtin_ctzl(ptrma_datatype_size(args->datatype));
	if (!ptrma_kind_inputs(args->kind, args->op))
		flags &= ~FI_INJECT;
	if (ret || (ret = measure_local(args, &units)) ||
	    (ret = check_size(args, flags, units, shift)))
		return ret;
	av = ctx->ep->av;
	transfer = (struct ptrma_transfer){
		.kind = args->kind,
		.op = (uint8_t)args->op,
		.datatype = (uint8_t)args->datatype,
		.rx_context = av->context_bits
				      ? (uint16_t)ptrma_min(args->peer >> (64 - av->context_bits),
							    PTRMA_CONTEXTS_MAX)
				      : 0,
		.target = args->peer & av->address_mask,
		.key = args->remote ? args->remote->key : args->key,
		.count = 1,
		.len = units << shift,
		.flags = flags,
		.cq_data = args->cq_data,
		.context = args->context,
	};
	if ((args->operand.count | args->compare.count | args->result.count | args->remote_count) >
	    1)
		return submit_vectors(ctx, *args, transfer, shift);
	piece = (struct fi_ptrma_piece){ args->remote ? args->remote->addr : args->addr,
					 transfer.len, only_buffer(&args->operand),
					 only_buffer(&args->compare), only_buffer(&args->result) };
	transfer.pieces = &piece;
	return post_or_defer(ctx, &transfer, args->never_local);
}
