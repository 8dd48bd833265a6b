/* SPDX-License-Identifier: MIT */
/* The deferred work queue, as triggered operations. */

#include "ofi/hook.h"
#include "ofi/trigger.h"

#include <rdma/fi_tagged.h>

/* Puts `queued` in the place of an operation's context, and returns the flags to post it with. */
static uint64_t intercept(struct ptrma_queued *queued, void **context, uint64_t flags)
{
	queued->context = *context;
	queued->flags = flags;
	*context = queued;
	return flags | FI_TRIGGER;
}

static ssize_t queue_atomic(struct ptrma_queued *queued)
{
	const struct fi_deferred_work *request = queued->request;

	if (request->op_type == FI_OP_ATOMIC) {
		struct fi_op_atomic op = *request->op.atomic;

		return fi_atomicmsg(op.ep, &op.msg, intercept(queued, &op.msg.context, op.flags));
	}
	if (request->op_type == FI_OP_FETCH_ATOMIC) {
		struct fi_op_fetch_atomic op = *request->op.fetch_atomic;

		return fi_fetch_atomicmsg(op.ep, &op.msg, op.fetch.msg_iov, NULL,
					  op.fetch.iov_count,
					  intercept(queued, &op.msg.context, op.flags));
	}
	struct fi_op_compare_atomic op = *request->op.compare_atomic;

	return fi_compare_atomicmsg(op.ep, &op.msg, op.compare.msg_iov, NULL, op.compare.iov_count,
				    op.fetch.msg_iov, NULL, op.fetch.iov_count,
				    intercept(queued, &op.msg.context, op.flags));
}

static bool is_of_domain(struct fid_ep *ep, const struct ptrma_ofi_domain *domain)
{
	struct fid *own = ep ? ptrma_unhook(&ep->fid) : NULL;

	return own && ptrma_ctx_of(own)->domain == domain;
}

static ssize_t queue_work(struct ptrma_ofi_domain *domain, struct fi_deferred_work *request)
{
	struct ptrma_queued queued = {
		.triggered = { PTRMA_EVENT_QUEUED,
			       { .threshold = { request->triggering_cntr, request->threshold } } },
		.request = request
	};

	/* The description of every transfer begins with its endpoint. */
	if (request->op_type <= FI_OP_COMPARE_ATOMIC && !is_of_domain(request->op.msg->ep, domain))
		return PTRMA_FAIL(FI_EINVAL, DOMAIN, "the work needs an endpoint of this domain");
	switch (request->op_type) {
	case FI_OP_RECV:
	case FI_OP_SEND: {
		struct fi_op_msg op = *request->op.msg;

		return (request->op_type == FI_OP_RECV ? fi_recvmsg : fi_sendmsg)(
			op.ep, &op.msg, intercept(&queued, &op.msg.context, op.flags));
	}
	case FI_OP_TRECV:
	case FI_OP_TSEND: {
		struct fi_op_tagged op = *request->op.tagged;

		return (request->op_type == FI_OP_TRECV ? fi_trecvmsg : fi_tsendmsg)(
			op.ep, &op.msg, intercept(&queued, &op.msg.context, op.flags));
	}
	case FI_OP_READ:
	case FI_OP_WRITE: {
		struct fi_op_rma op = *request->op.rma;

		return (request->op_type == FI_OP_READ ? fi_readmsg : fi_writemsg)(
			op.ep, &op.msg, intercept(&queued, &op.msg.context, op.flags));
	}
	case FI_OP_ATOMIC:
	case FI_OP_FETCH_ATOMIC:
	case FI_OP_COMPARE_ATOMIC:
		return queue_atomic(&queued);
	case FI_OP_CNTR_SET:
	case FI_OP_CNTR_ADD:
		return ptrma_triggers_add_counter_change(domain, &queued);
	default:
		return PTRMA_FAIL(FI_ENOSYS, DOMAIN, "unknown type of work, %d", request->op_type);
	}
}

int ptrma_triggers_control(struct ptrma_ofi_domain *domain, int command, void *arg)
{
	struct fi_deferred_work *request = arg;

	if (command == FI_FLUSH_WORK) {
		ptrma_triggers_withdraw(domain, NULL, arg);
		return 0;
	}
	if (command != FI_QUEUE_WORK && command != FI_CANCEL_WORK)
		return -FI_ENOSYS;
	if (!request || !request->op.msg)
		return PTRMA_FAIL(FI_EINVAL, DOMAIN, "the work or its operation is NULL");
	if (command == FI_QUEUE_WORK)
		return (int)queue_work(domain, request);
	return ptrma_triggers_withdraw(domain, request, NULL) ? 0 : -FI_ENOENT;
}
