/* SPDX-License-Identifier: MIT */
/* fi_rma(3). */

#include "ofi/submit.h"

static ssize_t post(struct fid_ep *ep, enum ptrma_kind kind, struct ptrma_vector local,
		    fi_addr_t peer, uint64_t addr, uint64_t key, uint64_t flags, uint64_t data,
		    void *context)
{
	struct ptrma_args args = { .kind = kind,
				   .addr = addr,
				   .key = key,
				   .peer = peer,
				   .context = context,
				   .flags = flags,
				   .cq_data = data };

	*(kind == PTRMA_KIND_READ ? &args.result : &args.operand) = local;
	return ptrma_submit(ep, &args);
}

/* One buffer and one range, as most calls have. */
PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE static ssize_t
write_one(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t peer, uint64_t addr,
	  uint64_t key, uint64_t flags, uint64_t data, void *context)
{
	return post(ep, PTRMA_KIND_WRITE, PTRMA_ONE(buf, len), peer, addr, key, flags, data,
		    context);
}

PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE static ssize_t
write_with_data(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t peer, uint64_t addr,
		uint64_t key, uint64_t flags, uint64_t data, void *context)
{
	return ptrma_submit(ep, &(struct ptrma_args){ .kind = PTRMA_KIND_WRITE,
						      .operand = PTRMA_ONE(buf, len),
						      .addr = addr,
						      .key = key,
						      .peer = peer,
						      .context = context,
						      .flags = flags | FI_REMOTE_CQ_DATA,
						      .cq_data = data,
						      .never_local = true });
}

PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE static ssize_t read_one(struct fid_ep *ep, void *buf,
							    size_t len, fi_addr_t peer,
							    uint64_t addr, uint64_t key,
							    uint64_t flags, void *context)
{
	return post(ep, PTRMA_KIND_READ, PTRMA_ONE(buf, len), peer, addr, key, flags, 0, context);
}

static bool is_one(const struct fi_msg_rma *msg)
{
	return msg->iov_count == 1 && msg->rma_iov_count == 1 && msg->msg_iov && msg->rma_iov &&
	       msg->msg_iov->iov_len == msg->rma_iov->len;
}

static ssize_t post_msg(struct fid_ep *ep, enum ptrma_kind kind, const struct fi_msg_rma *msg,
			uint64_t flags)
{
	struct ptrma_args args = { .kind = kind,
				   .peer = msg->addr,
				   .context = msg->context,
				   .flags = flags,
				   .cq_data = msg->data };

	ptrma_args_set_remote(&args, msg->rma_iov, msg->rma_iov_count);
	*(kind == PTRMA_KIND_READ ? &args.result : &args.operand) =
		(struct ptrma_vector){ msg->msg_iov, msg->iov_count };
	return ptrma_submit(ep, &args);
}

static ssize_t rma_read(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t peer,
			uint64_t addr, uint64_t key, void *context)
{
	return read_one(ep, buf, len, peer, addr, key, ptrma_default_flags(ep), context);
}

static ssize_t rma_readv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t peer, uint64_t addr, uint64_t key, void *context)
{
	return post(ep, PTRMA_KIND_READ, (struct ptrma_vector){ iov, count }, peer, addr, key,
		    ptrma_default_flags(ep), 0, context);
}

static ssize_t rma_readmsg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
	flags = ptrma_msg_flags(ep, flags);
	if (!is_one(msg))
		return post_msg(ep, PTRMA_KIND_READ, msg, flags);
	return read_one(ep, msg->msg_iov->iov_base, msg->rma_iov->len, msg->addr,
			msg->rma_iov->addr, msg->rma_iov->key, flags, msg->context);
}

/* Not by write_one(), whose further argument would make that a call and not a jump. */
PTRMA_SPECIALIZED static ssize_t rma_write(struct fid_ep *ep, const void *buf, size_t len,
					   void *desc, fi_addr_t peer, uint64_t addr, uint64_t key,
					   void *context)
{
	return post(ep, PTRMA_KIND_WRITE, PTRMA_ONE(buf, len), peer, addr, key,
		    ptrma_default_flags(ep), 0, context);
}

static ssize_t rma_writev(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			  fi_addr_t peer, uint64_t addr, uint64_t key, void *context)
{
	return post(ep, PTRMA_KIND_WRITE, (struct ptrma_vector){ iov, count }, peer, addr, key,
		    ptrma_default_flags(ep), 0, context);
}

static ssize_t rma_writemsg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
	flags = ptrma_msg_flags(ep, flags);
	if (!is_one(msg))
		return post_msg(ep, PTRMA_KIND_WRITE, msg, flags);
	return write_one(ep, msg->msg_iov->iov_base, msg->rma_iov->len, msg->addr,
			 msg->rma_iov->addr, msg->rma_iov->key, flags, msg->data, msg->context);
}

static ssize_t rma_inject(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t peer,
			  uint64_t addr, uint64_t key)
{
	return write_one(ep, buf, len, peer, addr, key, FI_INJECT, 0, NULL);
}

static ssize_t rma_writedata(struct fid_ep *ep, const void *buf, size_t len, void *desc,
			     uint64_t data, fi_addr_t peer, uint64_t addr, uint64_t key,
			     void *context)
{
	return write_with_data(ep, buf, len, peer, addr, key, ptrma_default_flags(ep), data,
			       context);
}

static ssize_t rma_injectdata(struct fid_ep *ep, const void *buf, size_t len, uint64_t data,
			      fi_addr_t peer, uint64_t addr, uint64_t key)
{
	return write_with_data(ep, buf, len, peer, addr, key, FI_INJECT, data, NULL);
}

struct fi_ops_rma ptrma_rma_ops = {
	.size = sizeof(struct fi_ops_rma),
	.read = rma_read,
	.readv = rma_readv,
	.readmsg = rma_readmsg,
	.write = rma_write,
	.writev = rma_writev,
	.writemsg = rma_writemsg,
	.inject = rma_inject,
	.writedata = rma_writedata,
	.injectdata = rma_injectdata,
};
