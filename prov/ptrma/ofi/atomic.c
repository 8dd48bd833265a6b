/* SPDX-License-Identifier: MIT */
/* fi_atomic(3). */

#include "local/atomic.h"
#include "ofi/submit.h"

#include <limits.h>

struct buffers {
	struct ptrma_vector operand, compare, result;
};

static struct ptrma_vector elements(const struct fi_ioc *ioc, size_t count)
{
	return (struct ptrma_vector){ (const struct iovec *)ioc, count };
}

static struct ptrma_args describe(enum ptrma_kind kind, struct buffers buffers,
				  enum fi_datatype datatype, enum fi_op op)
{
	struct ptrma_args args = { kind, op, datatype, .compare = buffers.compare,
				   .result = buffers.result };

	/* FI_ATOMIC_READ ignores its operand, which may be NULL. */
	if (op != FI_ATOMIC_READ)
		args.operand = buffers.operand;
	return args;
}

static ssize_t post(struct fid_ep *ep, enum ptrma_kind kind, struct buffers buffers, fi_addr_t peer,
		    uint64_t addr, uint64_t key, enum fi_datatype datatype, enum fi_op op,
		    uint64_t flags, void *context)
{
	struct ptrma_args args = describe(kind, buffers, datatype, op);

	args.addr = addr;
	args.key = key;
	args.peer = peer;
	args.context = context;
	args.flags = flags;
	return ptrma_submit(ep, &args);
}

static ssize_t post_msg(struct fid_ep *ep, enum ptrma_kind kind, const struct fi_msg_atomic *msg,
			struct buffers buffers, uint64_t flags)
{
	struct ptrma_args args;

	buffers.operand = elements(msg->msg_iov, msg->iov_count);
	args = describe(kind, buffers, msg->datatype, msg->op);
	ptrma_args_set_remote(&args, (const struct fi_rma_iov *)msg->rma_iov, msg->rma_iov_count);
	args.peer = msg->addr;
	args.context = msg->context;
	args.flags = ptrma_msg_flags(ep, flags);
	args.cq_data = msg->data;
	return ptrma_submit(ep, &args);
}

PTRMA_SPECIALIZED static ssize_t atomic_write(struct fid_ep *ep, const void *buf, size_t count,
					      void *desc, fi_addr_t peer, uint64_t addr,
					      uint64_t key, enum fi_datatype datatype,
					      enum fi_op op, void *context)
{
	return post(ep, PTRMA_KIND_ATOMIC, (struct buffers){ .operand = PTRMA_ONE(buf, count) },
		    peer, addr, key, datatype, op, ptrma_default_flags(ep), context);
}

static ssize_t atomic_writev(struct fid_ep *ep, const struct fi_ioc *iov, void **desc, size_t count,
			     fi_addr_t peer, uint64_t addr, uint64_t key, enum fi_datatype datatype,
			     enum fi_op op, void *context)
{
	return post(ep, PTRMA_KIND_ATOMIC, (struct buffers){ .operand = elements(iov, count) },
		    peer, addr, key, datatype, op, ptrma_default_flags(ep), context);
}

static ssize_t atomic_writemsg(struct fid_ep *ep, const struct fi_msg_atomic *msg, uint64_t flags)
{
	return post_msg(ep, PTRMA_KIND_ATOMIC, msg, (struct buffers){ 0 }, flags);
}

static ssize_t atomic_inject(struct fid_ep *ep, const void *buf, size_t count, fi_addr_t peer,
			     uint64_t addr, uint64_t key, enum fi_datatype datatype, enum fi_op op)
{
	return post(ep, PTRMA_KIND_ATOMIC, (struct buffers){ .operand = PTRMA_ONE(buf, count) },
		    peer, addr, key, datatype, op, FI_INJECT, NULL);
}

PTRMA_SPECIALIZED static ssize_t atomic_fetch(struct fid_ep *ep, const void *buf, size_t count,
					      void *desc, void *result, void *result_desc,
					      fi_addr_t peer, uint64_t addr, uint64_t key,
					      enum fi_datatype datatype, enum fi_op op,
					      void *context)
{
	const struct buffers buffers = { PTRMA_ONE(buf, count),
					 .result = PTRMA_ONE(result, count) };

	return post(ep, PTRMA_KIND_FETCH_ATOMIC, buffers, peer, addr, key, datatype, op,
		    ptrma_default_flags(ep), context);
}

static ssize_t atomic_fetchv(struct fid_ep *ep, const struct fi_ioc *iov, void **desc, size_t count,
			     struct fi_ioc *resultv, void **result_desc, size_t result_count,
			     fi_addr_t peer, uint64_t addr, uint64_t key, enum fi_datatype datatype,
			     enum fi_op op, void *context)
{
	const struct buffers buffers = { elements(iov, count),
					 .result = elements(resultv, result_count) };

	return post(ep, PTRMA_KIND_FETCH_ATOMIC, buffers, peer, addr, key, datatype, op,
		    ptrma_default_flags(ep), context);
}

static ssize_t atomic_fetchmsg(struct fid_ep *ep, const struct fi_msg_atomic *msg,
			       struct fi_ioc *resultv, void **result_desc, size_t result_count,
			       uint64_t flags)
{
	return post_msg(ep, PTRMA_KIND_FETCH_ATOMIC, msg,
			(struct buffers){ .result = elements(resultv, result_count) }, flags);
}

PTRMA_SPECIALIZED static ssize_t
atomic_compare(struct fid_ep *ep, const void *buf, size_t count, void *desc, const void *compare,
	       void *compare_desc, void *result, void *result_desc, fi_addr_t peer, uint64_t addr,
	       uint64_t key, enum fi_datatype datatype, enum fi_op op, void *context)
{
	const struct buffers buffers = { PTRMA_ONE(buf, count), PTRMA_ONE(compare, count),
					 PTRMA_ONE(result, count) };

	return post(ep, PTRMA_KIND_COMPARE_ATOMIC, buffers, peer, addr, key, datatype, op,
		    ptrma_default_flags(ep), context);
}

static ssize_t atomic_comparev(struct fid_ep *ep, const struct fi_ioc *iov, void **desc,
			       size_t count, const struct fi_ioc *comparev, void **compare_desc,
			       size_t compare_count, struct fi_ioc *resultv, void **result_desc,
			       size_t result_count, fi_addr_t peer, uint64_t addr, uint64_t key,
			       enum fi_datatype datatype, enum fi_op op, void *context)
{
	const struct buffers buffers = { elements(iov, count), elements(comparev, compare_count),
					 elements(resultv, result_count) };

	return post(ep, PTRMA_KIND_COMPARE_ATOMIC, buffers, peer, addr, key, datatype, op,
		    ptrma_default_flags(ep), context);
}

static ssize_t atomic_comparemsg(struct fid_ep *ep, const struct fi_msg_atomic *msg,
				 const struct fi_ioc *comparev, void **compare_desc,
				 size_t compare_count, struct fi_ioc *resultv, void **result_desc,
				 size_t result_count, uint64_t flags)
{
	const struct buffers buffers = { .compare = elements(comparev, compare_count),
					 .result = elements(resultv, result_count) };

	return post_msg(ep, PTRMA_KIND_COMPARE_ATOMIC, msg, buffers, flags);
}

/* Not logged: callers ask about every pair. */
static int valid(enum ptrma_kind kind, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	if (!ptrma_atomic_valid(kind, op, datatype))
		return -FI_EOPNOTSUPP;
	/* More work too, but OpenSHMEM keeps this in an int. */
	if (count)
		*count = INT_MAX;
	return 0;
}

static int write_valid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	return valid(PTRMA_KIND_ATOMIC, datatype, op, count);
}

static int fetch_valid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	return valid(PTRMA_KIND_FETCH_ATOMIC, datatype, op, count);
}

static int compare_valid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	return valid(PTRMA_KIND_COMPARE_ATOMIC, datatype, op, count);
}

int ptrma_query_atomic(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
		       struct fi_atomic_attr *attr, uint64_t flags)
{
	enum ptrma_kind kind = PTRMA_KIND_ATOMIC;
	int ret;

	if (flags & FI_TAGGED)
		return -FI_EOPNOTSUPP;
	if (flags == FI_FETCH_ATOMIC)
		kind = PTRMA_KIND_FETCH_ATOMIC;
	else if (flags == FI_COMPARE_ATOMIC)
		kind = PTRMA_KIND_COMPARE_ATOMIC;
	else if (flags)
		return PTRMA_FAIL(FI_EBADFLAGS, DOMAIN,
				  "name at most one of FI_FETCH_ATOMIC and FI_COMPARE_ATOMIC");
	ret = valid(kind, datatype, op, attr ? &attr->count : NULL);
	if (!ret && attr)
		attr->size = ptrma_datatype_size(datatype);
	return ret;
}

struct fi_ops_atomic ptrma_atomic_ops = {
	.size = sizeof(struct fi_ops_atomic),
	.write = atomic_write,
	.writev = atomic_writev,
	.writemsg = atomic_writemsg,
	.inject = atomic_inject,
	.readwrite = atomic_fetch,
	.readwritev = atomic_fetchv,
	.readwritemsg = atomic_fetchmsg,
	.compwrite = atomic_compare,
	.compwritev = atomic_comparev,
	.compwritemsg = atomic_comparemsg,
	.writevalid = write_valid,
	.readwritevalid = fetch_valid,
	.compwritevalid = compare_valid,
};
