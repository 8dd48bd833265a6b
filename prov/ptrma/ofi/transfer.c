/* SPDX-License-Identifier: MIT */
#include "ofi/transfer.h"

#include "ofi/info.h"
#include "ofi/trigger.h"

#define ALLOWED_FLAGS (PTRMA_TX_OP_FLAGS | FI_MORE | FI_FENCE)

_Static_assert(sizeof(struct iovec) == sizeof(struct fi_ioc) &&
		       offsetof(struct iovec, iov_len) == offsetof(struct fi_ioc, count) &&
		       sizeof(struct fi_rma_iov) == sizeof(struct fi_rma_ioc) &&
		       offsetof(struct fi_rma_iov, key) == offsetof(struct fi_rma_ioc, key),
	       "vectors of elements are read as vectors of bytes");

/* A position in a local vector. One that the operation lacks is never the shortest. */
struct walk {
	const struct iovec *next;
	char *at;
	size_t left;
};

static struct walk walk_from(const struct ptrma_vector *vector)
{
	return (struct walk){ vector->count ? vector->iov : NULL, NULL,
			      vector->count ? 0 : SIZE_MAX };
}

static size_t contiguous(struct walk *walk, int shift)
{
	for (; !walk->left; walk->next++) {
		walk->at = walk->next->iov_base;
		walk->left = walk->next->iov_len << shift;
	}
	return walk->left;
}

static char *step(struct walk *walk, size_t len)
{
	char *at = walk->at;

	if (walk->next) {
		walk->at += len;
		walk->left -= len;
	}
	return at;
}

/* Cuts wherever any of the vectors has a gap. They are known to be of one length. */
static void cut(struct ptrma_op *op, const struct ptrma_transfer *transfer,
		const struct fi_rma_iov *remote, size_t remote_count, int shift)
{
	struct walk operand = walk_from(&transfer->operand),
		    compare = walk_from(&transfer->compare), result = walk_from(&transfer->result);

	op->iov_count = 0;
	for (const struct fi_rma_iov *range = remote; range < remote + remote_count; range++) {
		uint64_t addr = range->addr;

		for (size_t left = range->len << shift, len; left; left -= len, addr += len) {
			len = ptrma_min(
				ptrma_min(left, contiguous(&operand, shift)),
				ptrma_min(contiguous(&compare, shift), contiguous(&result, shift)));
			op->iovs[op->iov_count++] = (struct ptrma_iov){ step(&operand, len),
									step(&compare, len),
									step(&result, len),
									range->key,
									addr,
									len,
									left };
		}
	}
	if (!op->iov_count)
		op->iovs[op->iov_count++] =
			(struct ptrma_iov){ .key = remote_count ? remote->key : 0 };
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

static int measure_local(const struct ptrma_transfer *transfer, size_t *units)
{
	unsigned int inputs = ptrma_kind_inputs(transfer->kind, transfer->op);
	size_t compared, fetched;
	int ret = ptrma_vector_measure(inputs ? &transfer->operand : &transfer->result, units);

	compared = fetched = *units;
	if (!ret && inputs == 2)
		ret = ptrma_vector_measure(&transfer->compare, &compared);
	if (!ret && inputs && ptrma_kind_fetches(transfer->kind))
		ret = ptrma_vector_measure(&transfer->result, &fetched);
	return ret || (compared == *units && fetched == *units) ? ret : lengths_differ();
}

static int check_remote(const struct ptrma_transfer *transfer, size_t units)
{
	if (transfer->remote_count > PTRMA_IOV_LIMIT)
		return PTRMA_FAIL(FI_EINVAL, EP_DATA, "%zu remote ranges pass rma_iov_limit, %d",
				  transfer->remote_count, PTRMA_IOV_LIMIT);
	for (size_t i = 0; i < transfer->remote_count; i++) {
		if (transfer->remote[i].len > units)
			return lengths_differ();
		units -= transfer->remote[i].len;
	}
	return units ? lengths_differ() : 0;
}

static int check_call(const struct ptrma_ctx *ctx, const struct ptrma_transfer *transfer)
{
	bool atomic = ptrma_kind_is_atomic(transfer->kind);
	unsigned long long unknown =
		transfer->flags &
		~(ALLOWED_FLAGS | (transfer->kind == PTRMA_KIND_READ ? 0 : FI_REMOTE_CQ_DATA));
	uint64_t needed = atomic ? FI_ATOMIC : ptrma_kind_flags(transfer->kind);

	if (!ctx->tx)
		return PTRMA_FAIL(FI_EOPNOTSUPP, EP_DATA,
				  "this is no endpoint or context that transmits");
	if (!ctx->owner->enabled || !ctx->ep->ctx.enabled)
		return PTRMA_FAIL(FI_EOPBADSTATE, EP_DATA, "the endpoint is not enabled");
	if (unknown)
		return PTRMA_FAIL(FI_EBADFLAGS, EP_DATA, "%s does not take the flags %#llx",
				  ptrma_kind_name(transfer->kind), unknown);
	if ((needed & ~ptrma_caps_for_call(ctx->caps, transfer->flags)) ||
	    (atomic && !(ctx->caps & (FI_READ | FI_WRITE))))
		return PTRMA_FAIL(FI_EOPNOTSUPP, EP_DATA,
				  "the endpoint lacks the capability for %s",
				  ptrma_kind_name(transfer->kind));
	if (atomic && !ptrma_atomic_valid(transfer->kind, transfer->op, transfer->datatype))
		return PTRMA_FAIL(FI_EOPNOTSUPP, EP_DATA,
				  "operation %u on datatype %u is undefined for %s", transfer->op,
				  transfer->datatype, ptrma_kind_name(transfer->kind));
	return 0;
}

static int check_size(const struct ptrma_transfer *transfer, uint64_t flags, size_t units,
		      int shift)
{
	if (units > PTRMA_MAX_MSG_SIZE >> shift)
		return PTRMA_FAIL(FI_EMSGSIZE, EP_DATA, "the length passes max_msg_size");
	if ((flags & FI_INJECT) && (flags & FI_MATCH_COMPLETE) &&
	    ptrma_kind_is_message(transfer->kind))
		return PTRMA_FAIL(FI_EBADFLAGS, EP_DATA,
				  "an injected message cannot wait for its match");
	if ((flags & FI_INJECT) && units << shift > PTRMA_INJECT_SIZE)
		return PTRMA_FAIL(FI_EMSGSIZE, EP_DATA, "%zu bytes pass inject_size, %d",
				  units << shift, PTRMA_INJECT_SIZE);
	return transfer->remote ? check_remote(transfer, units) : 0;
}

static int find_conn(struct ptrma_ofi_ep *ep, const struct ptrma_transfer *transfer, bool triggered,
		     struct ptrma_conn **peer, struct ptrma_epoch **epoch)
{
	fi_addr_t addr = transfer->peer & ep->av->address_mask;
	int ret = 0;

	ptrma_av_refresh(ep->av);
	if (ep->windows && !ptrma_kind_is_message(transfer->kind))
		ret = ptrma_window_admit(&ep->domain->windows, &ep->core, addr,
					 transfer->remote ? transfer->remote->key : transfer->key,
					 epoch);
	if (ret == -FI_EAGAIN && triggered)
		ret = 0;
	return ret ? ret : ptrma_ep_reach(&ep->core, addr, peer);
}

static inline char *only_buffer(const struct ptrma_vector *vector)
{
	return vector->count ? vector->iov->iov_base : NULL;
}

static bool is_awaited(const struct ptrma_ctx *ctx, const struct ptrma_plan *plan)
{
	return (plan->flags & FI_COMPLETION) || ctx->tx->counters[PTRMA_COUNT_MESSAGES];
}

static uint8_t rx_context_of(const struct ptrma_ctx *ctx, const struct ptrma_plan *plan)
{
	unsigned int bits = ctx->ep->av->context_bits;

	return bits ? (uint8_t)ptrma_min(plan->transfer->peer >> (64 - bits), UINT8_MAX) : 0;
}

/* The operation has its segments. */
static void begin_op(struct ptrma_ctx *ctx, const struct ptrma_plan *plan, bool triggered,
		     struct ptrma_op *op)
{
	const struct ptrma_transfer *transfer = plan->transfer;

	op->context = transfer->context;
	op->flags = plan->flags;
	op->cq_data = transfer->cq_data;
	op->len = plan->units << plan->shift;
	op->kind = transfer->kind;
	op->awaited = triggered || is_awaited(ctx, plan);
	op->op = (uint8_t)transfer->op;
	op->datatype = (uint8_t)transfer->datatype;
	op->rx_context = rx_context_of(ctx, plan);
	ptrma_binding_begin(ctx->tx, &ctx->ep->core, op, triggered);
}

static bool send_at_once(struct ptrma_ctx *ctx, struct ptrma_conn *peer,
			 const struct ptrma_plan *plan, const struct ptrma_access *access,
			 const struct ptrma_operands *operands)
{
	enum ptrma_kind kind = plan->transfer->kind;
	bool delayed_ack = ptrma_kind_is_message(kind) && !is_awaited(ctx, plan);
	const struct ptrma_request request = {
		.kind = (uint8_t)kind,
		.flags = PTRMA_REQUEST_LAST | (delayed_ack ? PTRMA_REQUEST_DELAY_ACK : 0) |
			 (plan->flags & FI_REMOTE_CQ_DATA ? PTRMA_REQUEST_CQ_DATA : 0),
		.op = operands->op,
		.datatype = operands->datatype,
		.len = (uint32_t)access->len,
		.context = rx_context_of(ctx, plan),
		.key = access->key,
		.addr = access->addr,
		.cq_data = plan->flags & FI_REMOTE_CQ_DATA ? plan->transfer->cq_data : 0,
	};
	struct ptrma_op *op = ptrma_ep_spare_op(&ctx->ep->core);

	if (!op || access->len > PTRMA_INLINE_MAX / 2 ||
	    !ptrma_send_at_once(peer, &request, operands))
		return false;
	op->iovs[0] = (struct ptrma_iov){ NULL,		NULL,	     operands->result, access->key,
					  access->addr, access->len, access->len };
	op->iov_count = 1;
	begin_op(ctx, plan, false, op);
	ptrma_post_sent(peer, op, &request);
	return true;
}

/* One buffer and one range that wait for nothing. False if nothing has happened. */
static bool issue_at_once(struct ptrma_ctx *ctx, struct ptrma_conn *peer,
			  const struct ptrma_plan *plan, bool may_send)
{
	const struct ptrma_transfer *transfer = plan->transfer;
	const struct fi_rma_iov *range = transfer->remote;
	size_t len = plan->units << plan->shift;
	bool message = ptrma_kind_is_message(transfer->kind);
	enum ptrma_step step = PTRMA_STEP_FRAMES;
	struct ptrma_operands operands;
	struct ptrma_access access;

	if (!len || (plan->flags & (FI_FENCE | PTRMA_IS_WORK)) ||
	    (plan->flags & (message ? FI_MATCH_COMPLETE : FI_REMOTE_CQ_DATA)) ||
	    (transfer->operand.count | transfer->compare.count | transfer->result.count |
	     transfer->remote_count) > 1)
		return false;
	access = (struct ptrma_access){ range ? range->key : transfer->key,
					range ? range->addr : transfer->addr,
					len,
					ptrma_kind_rights(transfer->kind, transfer->op),
					len,
					false,
					ptrma_kind_is_atomic(transfer->kind) };
	operands = (struct ptrma_operands){ (uint8_t)transfer->op, (uint8_t)transfer->datatype,
					    only_buffer(&transfer->operand),
					    only_buffer(&transfer->compare),
					    only_buffer(&transfer->result) };
	if (!message)
		step = ptrma_apply_at_once(peer, transfer->kind, &access, &operands);
	if (step != PTRMA_STEP_DONE)
		return step == PTRMA_STEP_FRAMES && may_send &&
		       send_at_once(ctx, peer, plan, &access, &operands);
	ptrma_binding_succeeded(ctx->tx, transfer->kind, plan->flags, transfer->context);
	/* The counter may have made triggered work due. */
	ptrma_domain_drain(&ctx->domain->core);
	return true;
}

PTRMA_OUT_OF_LINE static int post_op(struct ptrma_ctx *ctx, const struct ptrma_plan *plan,
				     bool triggered, struct ptrma_conn *peer,
				     struct ptrma_epoch *epoch)
{
	const struct ptrma_transfer *transfer = plan->transfer;
	const struct fi_rma_iov whole = { transfer->addr, plan->units, transfer->key };
	struct ptrma_op *op = NULL;
	int ret = ptrma_ep_next_op(&ctx->ep->core, triggered, &op);

	if (ret)
		return ret;
	cut(op, transfer, transfer->remote ? transfer->remote : &whole,
	    transfer->remote ? transfer->remote_count : 1, plan->shift);
	begin_op(ctx, plan, triggered, op);
	if (epoch)
		ptrma_window_post(epoch, peer, op);
	else
		ptrma_post(peer, op);
	return 0;
}

/* For what is out of line: the original can then stay in registers. */
static struct ptrma_plan copy_of(const struct ptrma_plan *plan, struct ptrma_transfer *transfer)
{
	*transfer = *plan->transfer;
	return (struct ptrma_plan){ transfer, plan->flags, plan->units, plan->shift };
}

int ptrma_transfer_issue(struct ptrma_ctx *ctx, const struct ptrma_plan *plan, bool triggered)
{
	struct ptrma_epoch *epoch = NULL;
	struct ptrma_conn *peer = NULL;
	struct ptrma_transfer transfer;
	struct ptrma_plan copy;
	int ret = find_conn(ctx->ep, plan->transfer, triggered, &peer, &epoch);

	if (ret || ((!epoch || epoch->state == PTRMA_EPOCH_GRANTED) &&
		    issue_at_once(ctx, peer, plan, !epoch && !triggered)))
		return ret;
	copy = copy_of(plan, &transfer);
	return post_op(ctx, &copy, triggered, peer, epoch);
}

PTRMA_SPECIALIZED ssize_t ptrma_transfer(struct fid_ep *fid, const struct ptrma_transfer *transfer)
{
	struct ptrma_ctx *ctx = ptrma_ctx_of(&fid->fid);
	struct ptrma_plan plan = { .transfer = transfer, .flags = transfer->flags };
	int ret = check_call(ctx, transfer);

	if (!ret && ptrma_kind_is_atomic(transfer->kind))
		plan.shift = __builtin_ctzl(ptrma_datatype_size(transfer->datatype));
	if (!ptrma_kind_inputs(transfer->kind, transfer->op))
		plan.flags &= ~FI_INJECT;
	if (ret || (ret = measure_local(transfer, &plan.units)) ||
	    (ret = check_size(transfer, plan.flags, plan.units, plan.shift)))
		return ret;

	ptrma_ofi_domain_lock(ctx->domain);
	if (plan.flags & FI_TRIGGER) {
		struct ptrma_transfer later;
		const struct ptrma_plan copy = copy_of(&plan, &later);

		ret = ptrma_works_add_transfer(ctx, &copy);
	} else if (ctx->tx->cq && !ptrma_cq_has_room(ctx->tx->cq)) {
		ret = -FI_EAGAIN;
	} else {
		ret = ptrma_transfer_issue(ctx, &plan, false);
	}
	/* Some callers only retry. */
	if (ret == -FI_EAGAIN)
		ptrma_progress_poll(&ctx->domain->core);
	ptrma_ofi_domain_unlock(ctx->domain);
	return ret;
}
