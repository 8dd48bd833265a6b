/* SPDX-License-Identifier: MIT */
/* fi_msg(3) and fi_tagged(3). */

#include "ofi/info.h"
#include "ofi/submit.h"
#include "ofi/trigger.h"

#include <rdma/fi_tagged.h>

#define PROBE_FLAGS (FI_PEEK | FI_CLAIM | FI_DISCARD)
/* Callers pass a send's flags to receives too, and every completion level is met. */
#define RECV_FLAGS                                                                \
	(PTRMA_RX_OP_FLAGS | FI_MORE | FI_REMOTE_CQ_DATA | FI_TRANSMIT_COMPLETE | \
	 FI_DELIVERY_COMPLETE)

static ssize_t post_send(struct fid_ep *ep, enum ptrma_kind kind, struct ptrma_vector data,
			 fi_addr_t peer, uint64_t tag, uint64_t flags, uint64_t cq_data,
			 void *context)
{
	return ptrma_submit(ep, &(struct ptrma_args){ .kind = kind,
						      .operand = data,
						      .key = tag,
						      .peer = peer,
						      .context = context,
						      .flags = flags,
						      .cq_data = cq_data,
						      .never_local = true });
}

PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE static ssize_t tagged_one(struct fid_ep *ep, const void *buf,
							      size_t len, fi_addr_t peer,
							      uint64_t tag, uint64_t flags,
							      uint64_t cq_data, void *context)
{
	return post_send(ep, PTRMA_KIND_TAGGED_SEND, PTRMA_ONE(buf, len), peer, tag, flags, cq_data,
			 context);
}

PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE static ssize_t inject_one(struct fid_ep *ep, const void *buf,
							      size_t len, fi_addr_t peer,
							      uint64_t tag, bool has_cq_data,
							      uint64_t cq_data)
{
	return post_send(ep, PTRMA_KIND_TAGGED_SEND, PTRMA_ONE(buf, len), peer, tag,
			 FI_INJECT | (has_cq_data ? FI_REMOTE_CQ_DATA : 0), cq_data, NULL);
}

/*
 * fabtests posts receives with a length and no buffer on connected endpoints, for empty messages.
 * Stock providers take them. Here they have no room, so a longer message is truncated.
 */
PTRMA_OUT_OF_LINE static bool may_lack_buffer(const struct ptrma_ctx *ctx)
{
	const struct ptrma_ofi_ep *ep;
	bool is_connected;

	ptrma_ofi_domain_lock(ctx->domain);
	ep = ptrma_ctx_endpoint(ctx);
	is_connected = ep && ep->cm;
	ptrma_ofi_domain_unlock(ctx->domain);
	return is_connected;
}

static int check_receive(const struct ptrma_ctx *ctx, struct ptrma_receive_attr *attr)
{
	uint64_t needed = FI_RECV | (attr->tagged ? FI_TAGGED : FI_MSG);
	uint64_t probe = attr->flags & PROBE_FLAGS;
	int ret;

	if (!ctx->rx || (needed & ~ptrma_caps_for_call(ctx->caps, attr->flags)))
		return PTRMA_FAIL(FI_EOPNOTSUPP, EP_DATA,
				  "the endpoint lacks the capability for this receive");
	if ((attr->flags & ~(RECV_FLAGS | PROBE_FLAGS)) || probe == FI_DISCARD ||
	    (probe && (!attr->tagged || (attr->flags & (FI_MULTI_RECV | FI_TRIGGER)))))
		return PTRMA_FAIL(FI_EBADFLAGS, EP_DATA, "a receive does not take the flags %#llx",
				  (unsigned long long)attr->flags);
	if ((probe & (FI_PEEK | FI_DISCARD)) ||
	    (attr->iov_count == 1 && attr->iov && !attr->iov->iov_base && attr->iov->iov_len &&
	     may_lack_buffer(ctx)))
		attr->iov_count = 0;
	ret = ptrma_vector_measure(&(struct ptrma_vector){ attr->iov, attr->iov_count },
				   &attr->len);
	if (!ret && (attr->flags & FI_MULTI_RECV) && attr->iov_count != 1)
		return PTRMA_FAIL(FI_EINVAL, EP_DATA, "a multi-receive buffer is one range");
	return ret;
}

static int find_source(struct ptrma_ctx *ctx, fi_addr_t addr, struct ptrma_receive_attr *attr)
{
	struct ptrma_ofi_ep *ep = ptrma_ctx_endpoint(ctx);
	uint64_t directed = FI_DIRECTED_RECV | (attr->tagged ? FI_TAGGED_DIRECTED_RECV : 0);
	struct ptrma_conn *conn;
	int ret;

	/* Taking a claimed message ignores the address. */
	if (addr == FI_ADDR_UNSPEC || (attr->flags & (FI_PEEK | FI_CLAIM)) == FI_CLAIM ||
	    !((ep ? &ep->ctx : ctx)->caps & directed))
		return 0;
	if (!ep || !ep->av)
		return PTRMA_FAIL(FI_ENOAV, EP_DATA, "a directed receive needs an address vector");
	ptrma_av_refresh(ep->av);
	ret = ptrma_ep_reach(&ep->core, addr & ep->av->address_mask, &conn);
	if (!ret)
		attr->peer = conn->peer;
	return ret;
}

static int queue_receive(struct ptrma_ctx *ctx, struct ptrma_receive_attr *attr, fi_addr_t source)
{
	struct ptrma_cq *cq = ctx->rx->shared ? NULL : ctx->rx->binding.cq;
	int ret = find_source(ctx, source, attr);

	if (ret)
		return ret;
	if (attr->flags & FI_TRIGGER)
		return ptrma_triggers_add_receive(ctx, PTRMA_COPY_OF(attr));
	if (attr->flags & FI_PEEK)
		ptrma_progress_poll(&ctx->domain->core);
	if (cq && !ptrma_cq_has_room(cq))
		return -FI_EAGAIN;
	++*(cq ? &cq->reserved : &ctx->rx->unreserved);
	ret = ptrma_rx_queue_post(&ctx->rx->rx_queue, attr);
	if (ret)
		ctx->rx->rx_queue.up->unreserve(&ctx->rx->rx_queue);
	ptrma_domain_drain(&ctx->domain->core);
	return ret;
}

static ssize_t post_receive(struct fid_ep *fid, struct ptrma_receive_attr *attr, fi_addr_t source)
{
	struct ptrma_ctx *ctx = ptrma_ctx_of(&fid->fid);
	int ret = check_receive(ctx, attr);

	if (ret)
		return ret;
	ptrma_ofi_domain_lock(ctx->domain);
	ret = queue_receive(ctx, attr, source);
	ptrma_ofi_domain_unlock(ctx->domain);
	return ret;
}

static ssize_t msg_recvmsg(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags)
{
	return post_receive(ep,
			    &(struct ptrma_receive_attr){ .iov = msg->msg_iov,
							  .iov_count = msg->iov_count,
							  .flags = flags,
							  .context = msg->context },
			    msg->addr);
}

static ssize_t msg_recvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t source, void *context)
{
	return msg_recvmsg(ep, &(struct fi_msg){ iov, desc, count, source, context, 0 },
			   ptrma_ctx_of(&ep->fid)->rx_flags);
}

static ssize_t msg_recv(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t source,
			void *context)
{
	return msg_recvv(ep, &(struct iovec){ buf, len }, NULL, 1, source, context);
}

static ssize_t tagged_recvmsg(struct fid_ep *ep, const struct fi_msg_tagged *msg, uint64_t flags)
{
	return post_receive(ep,
			    &(struct ptrma_receive_attr){ .iov = msg->msg_iov,
							  .iov_count = msg->iov_count,
							  .tagged = true,
							  .tag = msg->tag,
							  .ignore = msg->ignore,
							  .flags = flags,
							  .context = msg->context },
			    msg->addr);
}

/* A default of FI_MULTI_RECV is meant for the untagged receives, unless the capability says so. */
static ssize_t tagged_recvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t source, uint64_t tag, uint64_t ignore, void *context)
{
	const struct ptrma_ctx *ctx = ptrma_ctx_of(&ep->fid);
	/* The mask only tells the compiler that this is no probe. */
	const uint64_t flags = ctx->rx_flags & PTRMA_RX_OP_FLAGS;

	return tagged_recvmsg(
		ep, &(struct fi_msg_tagged){ iov, desc, count, source, tag, ignore, context, 0 },
		flags & ~(ctx->caps & FI_TAGGED_MULTI_RECV ? 0 : FI_MULTI_RECV));
}

PTRMA_SPECIALIZED static ssize_t tagged_recv(struct fid_ep *ep, void *buf, size_t len, void *desc,
					     fi_addr_t source, uint64_t tag, uint64_t ignore,
					     void *context)
{
	return tagged_recvv(ep, &(struct iovec){ buf, len }, NULL, 1, source, tag, ignore, context);
}

static ssize_t msg_send(struct fid_ep *ep, const void *buf, size_t len, void *desc, fi_addr_t peer,
			void *context)
{
	return post_send(ep, PTRMA_KIND_SEND, PTRMA_ONE(buf, len), peer, 0, ptrma_default_flags(ep),
			 0, context);
}

static ssize_t msg_sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t peer, void *context)
{
	return post_send(ep, PTRMA_KIND_SEND, (struct ptrma_vector){ iov, count }, peer, 0,
			 ptrma_default_flags(ep), 0, context);
}

static ssize_t msg_sendmsg(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags)
{
	return post_send(ep, PTRMA_KIND_SEND, (struct ptrma_vector){ msg->msg_iov, msg->iov_count },
			 msg->addr, 0, ptrma_msg_flags(ep, flags), msg->data, msg->context);
}

static ssize_t msg_inject(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t peer)
{
	return post_send(ep, PTRMA_KIND_SEND, PTRMA_ONE(buf, len), peer, 0, FI_INJECT, 0, NULL);
}

static ssize_t msg_senddata(struct fid_ep *ep, const void *buf, size_t len, void *desc,
			    uint64_t data, fi_addr_t peer, void *context)
{
	return post_send(ep, PTRMA_KIND_SEND, PTRMA_ONE(buf, len), peer, 0,
			 ptrma_default_flags(ep) | FI_REMOTE_CQ_DATA, data, context);
}

static ssize_t msg_injectdata(struct fid_ep *ep, const void *buf, size_t len, uint64_t data,
			      fi_addr_t peer)
{
	return post_send(ep, PTRMA_KIND_SEND, PTRMA_ONE(buf, len), peer, 0,
			 FI_INJECT | FI_REMOTE_CQ_DATA, data, NULL);
}

struct fi_ops_msg ptrma_msg_ops = {
	.size = sizeof(struct fi_ops_msg),
	.recv = msg_recv,
	.recvv = msg_recvv,
	.recvmsg = msg_recvmsg,
	.send = msg_send,
	.sendv = msg_sendv,
	.sendmsg = msg_sendmsg,
	.inject = msg_inject,
	.senddata = msg_senddata,
	.injectdata = msg_injectdata,
};

static ssize_t tagged_send(struct fid_ep *ep, const void *buf, size_t len, void *desc,
			   fi_addr_t peer, uint64_t tag, void *context)
{
	return tagged_one(ep, buf, len, peer, tag, ptrma_default_flags(ep), 0, context);
}

static ssize_t tagged_sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t peer, uint64_t tag, void *context)
{
	return post_send(ep, PTRMA_KIND_TAGGED_SEND, (struct ptrma_vector){ iov, count }, peer, tag,
			 ptrma_default_flags(ep), 0, context);
}

static ssize_t tagged_sendmsg(struct fid_ep *ep, const struct fi_msg_tagged *msg, uint64_t flags)
{
	return post_send(ep, PTRMA_KIND_TAGGED_SEND,
			 (struct ptrma_vector){ msg->msg_iov, msg->iov_count }, msg->addr, msg->tag,
			 ptrma_msg_flags(ep, flags), msg->data, msg->context);
}

static ssize_t tagged_inject(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t peer,
			     uint64_t tag)
{
	return inject_one(ep, buf, len, peer, tag, false, 0);
}

static ssize_t tagged_senddata(struct fid_ep *ep, const void *buf, size_t len, void *desc,
			       uint64_t data, fi_addr_t peer, uint64_t tag, void *context)
{
	return tagged_one(ep, buf, len, peer, tag, ptrma_default_flags(ep) | FI_REMOTE_CQ_DATA,
			  data, context);
}

static ssize_t tagged_injectdata(struct fid_ep *ep, const void *buf, size_t len, uint64_t data,
				 fi_addr_t peer, uint64_t tag)
{
	return inject_one(ep, buf, len, peer, tag, true, data);
}

struct fi_ops_tagged ptrma_tagged_ops = {
	.size = sizeof(struct fi_ops_tagged),
	.recv = tagged_recv,
	.recvv = tagged_recvv,
	.recvmsg = tagged_recvmsg,
	.send = tagged_send,
	.sendv = tagged_sendv,
	.sendmsg = tagged_sendmsg,
	.inject = tagged_inject,
	.senddata = tagged_senddata,
	.injectdata = tagged_injectdata,
};
