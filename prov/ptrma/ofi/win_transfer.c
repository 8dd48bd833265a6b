/* SPDX-License-Identifier: MIT */
/* fi_ptrma_transfer(3): one operation on any number of pieces of a member's window. */

#include "ofi/info.h"
#include "ofi/transfer.h"
#include "ofi/win.h"

#include <inttypes.h>
#include <stdlib.h>

#define ALLOWED_FLAGS (FI_COMPLETION | FI_INJECT | FI_PTRMA_OWN_ERROR)

/* A transfer that has been checked. */
struct job {
	const struct fi_ptrma_msg *msg;
	enum ptrma_kind kind;
	unsigned int inputs;
	uint64_t flags, key, len;
};

static int check_operation(const struct ptrma_ctx *ctx, struct job *job)
{
	static const enum ptrma_kind kinds[] = {
		[FI_PTRMA_PUT] = PTRMA_KIND_WRITE,
		[FI_PTRMA_GET] = PTRMA_KIND_READ,
		[FI_PTRMA_ATOMIC] = PTRMA_KIND_ATOMIC,
		[FI_PTRMA_FETCH_ATOMIC] = PTRMA_KIND_FETCH_ATOMIC,
		[FI_PTRMA_COMPARE_ATOMIC] = PTRMA_KIND_COMPARE_ATOMIC,
	};
	const struct fi_ptrma_msg *msg = job->msg;
	bool atomic;

	if (job->flags & ~ALLOWED_FLAGS)
		return PTRMA_FAIL(
			FI_EBADFLAGS, EP_DATA,
			"a transfer takes only FI_COMPLETION, FI_INJECT and FI_PTRMA_OWN_ERROR");
	if (!msg || (unsigned int)msg->kind >= count_of(kinds) || !msg->pieces || !msg->count ||
	    msg->count > FI_PTRMA_PIECES_MAX)
		return PTRMA_FAIL(FI_EINVAL, EP_DATA, "a transfer needs a kind, and 1 to %d pieces",
				  FI_PTRMA_PIECES_MAX);
	job->kind = kinds[msg->kind];
	job->inputs = ptrma_kind_inputs(job->kind, msg->op);
	atomic = ptrma_kind_is_atomic(job->kind);
	if (!ctx->tx || (ptrma_kind_flags(job->kind) & ~ctx->caps))
		return PTRMA_FAIL(FI_EOPNOTSUPP, EP_DATA,
				  "the window's endpoint lacks the capability for %s",
				  ptrma_kind_name(job->kind));
	if (atomic && !ptrma_atomic_defined(job->kind, msg->op, msg->datatype))
		return PTRMA_FAIL(FI_EOPNOTSUPP, EP_DATA,
				  "operation %u on datatype %u is undefined for %s", msg->op,
				  msg->datatype, ptrma_kind_name(job->kind));
	if ((job->flags & FI_PTRMA_OWN_ERROR) && !ctx->tx->cq)
		return PTRMA_FAIL(FI_ENOCQ, EP_DATA, "FI_PTRMA_OWN_ERROR needs a transmit CQ");
	job->flags = (job->inputs ? job->flags : job->flags & ~FI_INJECT) | ctx->tx->forced_flags;
	return 0;
}

static int check_pieces(struct job *job)
{
	const struct fi_ptrma_msg *msg = job->msg;

	for (size_t i = 0; i < msg->count; i++) {
		const struct fi_ptrma_piece *piece = &msg->pieces[i];

		if ((job->inputs && !piece->operand) || (job->inputs == 2 && !piece->compare) ||
		    (ptrma_kind_fetches(job->kind) && !piece->result))
			return PTRMA_FAIL(FI_EINVAL, EP_DATA, "piece %zu lacks a buffer", i);
		if (!piece->len || piece->len > UINT64_MAX - piece->addr ||
		    (ptrma_kind_is_atomic(job->kind) &&
		     !ptrma_atomic_fits(msg->datatype, piece->len)))
			return PTRMA_FAIL(
				FI_EINVAL, EP_DATA,
				"piece %zu is empty, wraps around or misfits the datatype", i);
		if (piece->len > PTRMA_MAX_MSG_SIZE - job->len)
			return PTRMA_FAIL(FI_EMSGSIZE, EP_DATA, "the length passes max_msg_size");
		job->len += piece->len;
	}
	if ((job->flags & FI_INJECT) && job->len > FI_PTRMA_INJECT_MAX)
		return PTRMA_FAIL(FI_EMSGSIZE, EP_DATA,
				  "%" PRIu64 " bytes pass FI_PTRMA_INJECT_MAX", job->len);
	return 0;
}

static struct ptrma_iov iov_of(const struct job *job, const struct fi_ptrma_piece *piece)
{
	return (struct ptrma_iov){ job->inputs ? piece->operand : NULL,
				   job->inputs == 2 ? piece->compare : NULL,
				   ptrma_kind_fetches(job->kind) ? piece->result : NULL,
				   job->key,
				   piece->addr,
				   piece->len,
				   piece->len };
}

static bool complete_at_once(struct ptrma_binding *tx, const struct job *job,
			     struct ptrma_conn *peer)
{
	const struct fi_ptrma_msg *msg = job->msg;
	const struct ptrma_iov only = iov_of(job, msg->pieces);
	const struct ptrma_access access = {
		only.key,	   only.addr,
		only.len,	   ptrma_kind_rights(job->kind, msg->op),
		.total = only.len, .atomic = ptrma_kind_is_atomic(job->kind)
	};
	const struct ptrma_operands operands = { (uint8_t)msg->op, (uint8_t)msg->datatype,
						 only.operand, only.compare, only.result };

	if (ptrma_apply_at_once(peer, job->kind, &access, &operands) != PTRMA_STEP_DONE)
		return false;
	ptrma_binding_succeeded(tx, job->kind, job->flags, msg->context);
	/* The counter may have made triggered work due. */
	ptrma_domain_drain(peer->ep->domain);
	return true;
}

PTRMA_OUT_OF_LINE static int post(struct ptrma_binding *tx, const struct job *job,
				  struct ptrma_conn *peer, struct ptrma_epoch *epoch)
{
	const struct fi_ptrma_msg *msg = job->msg;
	size_t injected = job->flags & FI_INJECT ? job->len * job->inputs : 0;
	struct ptrma_op *op = NULL;
	int ret = ptrma_ep_next_op(peer->ep, false, &op);

	if (ret)
		return ret;
	if (msg->count > 1 || injected > sizeof(op->injected)) {
		struct ptrma_iov *list = malloc(msg->count * sizeof(*list) + injected);

		if (!list)
			return PTRMA_FAIL(FI_ENOMEM, EP_DATA, "no memory for a list of pieces");
		op->iovs = list;
	}
	for (size_t i = 0; i < msg->count; i++)
		op->iovs[i] = iov_of(job, &msg->pieces[i]);
	op->iov_count = (unsigned int)msg->count;
	op->context = msg->context;
	op->flags = job->flags;
	op->len = job->len;
	op->kind = job->kind;
	op->op = (uint8_t)msg->op;
	op->datatype = (uint8_t)msg->datatype;
	op->rx_context = 0;
	ptrma_binding_begin(tx, peer->ep, op, false);
	ptrma_window_post(epoch, peer, op);
	return 0;
}

static int issue(struct ptrma_win *win, struct job *job)
{
	struct ptrma_ofi_ep *ep = win->ep;
	struct ptrma_binding *tx = ep->ctx.tx;
	fi_addr_t target = job->msg->target;
	struct ptrma_epoch *epoch = NULL;
	struct ptrma_conn *peer = NULL;
	int ret;

	if (!win->window)
		return PTRMA_FAIL(FI_EOPBADSTATE, EP_DATA, "the window is being closed");
	if (tx->cq && !ptrma_cq_has_room(tx->cq))
		return -FI_EAGAIN;
	job->key = win->window->key;
	ret = ptrma_window_admit(&ep->domain->windows, &ep->core, target, job->key, &epoch);
	if (ret)
		return ret;
	if (!epoch && ptrma_window_rank(win->window, target) == PTRMA_NO_RANK)
		return PTRMA_FAIL(FI_EINVAL, EP_DATA,
				  "address %" PRIu64 " is not a member of the window", target);
	if (!epoch)
		return PTRMA_FAIL(FI_EOPBADSTATE, EP_DATA, "no epoch is open on address %" PRIu64,
				  target);
	ret = ptrma_ep_reach(&ep->core, target, &peer);
	if (ret || (job->msg->count == 1 && epoch->state == PTRMA_EPOCH_GRANTED &&
		    complete_at_once(tx, job, peer)))
		return ret;
	return post(tx, job, peer, epoch);
}

PTRMA_SPECIALIZED int ptrma_win_transfer(struct fid_ptrma_win *fid, const struct fi_ptrma_msg *msg,
					 uint64_t flags)
{
	struct ptrma_win *win = ptrma_win_of(&fid->fid);
	struct ptrma_ofi_domain *domain = win->ep->domain;
	struct job job = { .msg = msg, .flags = flags };
	int ret = check_operation(&win->ep->ctx, &job);

	if (ret || (ret = check_pieces(&job)))
		return ret;
	ptrma_ofi_domain_lock(domain);
	ret = issue(win, &job);
	/* Some callers only retry. */
	if (ret == -FI_EAGAIN)
		ptrma_progress_poll(&domain->core);
	ptrma_ofi_domain_unlock(domain);
	return ret;
}
