/* SPDX-License-Identifier: MIT */
/* Endpoints, and the other things that users post to: contexts and aliases. */
#ifndef PTRMA_OFI_EP_H
#define PTRMA_OFI_EP_H

#include "core/rx_queue.h"
#include "ofi/av.h"
#include "ofi/cntr.h"
#include "ofi/cq.h"

enum ptrma_counted {
	PTRMA_COUNT_MESSAGES,
	PTRMA_COUNT_READS,
	PTRMA_COUNT_WRITES,
	PTRMA_COUNTED,
};

/* Where the completions of one direction go. */
struct ptrma_binding {
	struct ptrma_cq *cq;
	uint64_t forced_flags; /* FI_COMPLETION, unless completion is selective */
	struct ptrma_cntr *counters[PTRMA_COUNTED];
};

struct ptrma_transmitter {
	struct ptrma_binding binding;
	struct ptrma_tx core;
	size_t outstanding;    /* operations that have yet to be reported */
	atomic_uint notifying; /* local operations that have completed, and wait for the mutex */
};

struct ptrma_receiver {
	struct ptrma_rx_queue rx_queue;
	struct ptrma_binding binding;
	size_t unreserved; /* while there is no CQ: the reservations that it would hold */
	/*
	 * A shared one reports through the endpoint at which a message arrived, and reserves
	 * nothing.
	 */
	bool shared;
	struct ptrma_list endpoints;
};

/* What a struct fid_ep is. Any of its parts may be missing. */
struct ptrma_ctx {
	struct fid_ep fid;
	struct ptrma_ofi_domain *domain;
	struct ptrma_ctx *owner; /* itself, unless it is an alias */
	struct ptrma_ofi_ep *ep;
	struct ptrma_transmitter *tx;
	struct ptrma_receiver *rx;
	uint64_t caps, tx_flags, rx_flags;
	bool enabled;	   /* the owner's counts */
	size_t dependents; /* aliases, contexts, or endpoints that share it */
	struct ptrma_list aliases, alias_node;
};

/* A plain endpoint or a scalable one. */
struct ptrma_ofi_ep {
	struct ptrma_ctx ctx;
	struct fi_ops_ep ops; /* those of any context, and the two that open contexts */
	struct ptrma_ofi_domain *domain;
	struct ptrma_transmitter tx;
	struct ptrma_receiver receiver;
	size_t tx_contexts, rx_contexts; /* 1 for a direction that is not scalable */
	uint64_t tx_opened[PTRMA_CONTEXTS_MAX / 64], rx_opened[PTRMA_CONTEXTS_MAX / 64];
	struct ptrma_list contexts; /* those that are enabled */
	struct ptrma_ctx *shared_rx;
	struct ptrma_list shared_node;
	struct ptrma_av *av;
	struct ptrma_av_user av_user;
	struct ptrma_eq *eq;
	struct ptrma_cm *cm; /* NULL unless it is a connected endpoint */
	struct ptrma_list wins;
	size_t windows;
	atomic_size_t unmapped_windows; /* of those; waits read it without the mutex */
	atomic_bool crowded;		/* a wait has found another thread on its CPU */
	struct ptrma_work_queue work_queue;
	struct ptrma_list async_calls;
	struct ptrma_ep core;
	/* By context: the endpoint's own, or those of the receive contexts that are enabled. */
	struct ptrma_receiver *receivers[];
};

static inline struct ptrma_ctx *ptrma_ctx_of(struct fid *fid)
{
	return container_of(fid, struct ptrma_ctx, fid.fid);
}

static inline struct ptrma_ofi_ep *ptrma_ofi_ep_of(struct fid *fid)
{
	return ptrma_ctx_of(fid)->ep;
}

/* The endpoint through which it resolves addresses; NULL for a shared context without one. */
static inline struct ptrma_ofi_ep *ptrma_ctx_endpoint(const struct ptrma_ctx *ctx)
{
	if (ctx->ep || ptrma_list_empty(&ctx->rx->endpoints))
		return ctx->ep;
	return ptrma_list_first(&ctx->rx->endpoints, struct ptrma_ofi_ep, shared_node);
}

/* The flags of its completion, which are also the capabilities that it needs. */
static inline uint64_t ptrma_kind_flags(enum ptrma_kind kind)
{
	static const uint64_t flags[PTRMA_KIND_COUNT] = {
		[PTRMA_KIND_WRITE] = FI_RMA | FI_WRITE,
		[PTRMA_KIND_READ] = FI_RMA | FI_READ,
		[PTRMA_KIND_ATOMIC] = FI_ATOMIC | FI_WRITE,
		[PTRMA_KIND_FETCH_ATOMIC] = FI_ATOMIC | FI_READ,
		[PTRMA_KIND_COMPARE_ATOMIC] = FI_ATOMIC | FI_READ,
		[PTRMA_KIND_SEND] = FI_MSG | FI_SEND,
		[PTRMA_KIND_TAGGED_SEND] = FI_TAGGED | FI_SEND,
	};

	return flags[kind];
}

extern struct fi_ops_msg ptrma_msg_ops;
extern struct fi_ops_tagged ptrma_tagged_ops;
extern struct fi_ops_rma ptrma_rma_ops;
extern struct fi_ops_atomic ptrma_atomic_ops;

/* upcalls.c */
extern const struct ptrma_ep_upcalls ptrma_ofi_ep_upcalls;
extern const struct ptrma_rx_queue_upcalls ptrma_receiver_upcalls;

/* binding.c. What is in use needs the domain's mutex. */
/* Binds a CQ or a counter to the directions that `ctx` has, also once it is enabled. */
int ptrma_bind(struct ptrma_ctx *ctx, struct fid *other, uint64_t flags);
/* Gives a context the CQ and the counters of its scalable endpoint, where it has none. */
int ptrma_bind_defaults(struct ptrma_ctx *ctx);
void ptrma_binding_unbind(struct ptrma_ofi_domain *domain, struct ptrma_binding *binding);
/* Before a close: the caller may have seen the completion of a call that has yet to return. */
void ptrma_transmitter_await_local(struct ptrma_transmitter *tx, struct ptrma_ofi_domain *domain);
void ptrma_receiver_init(struct ptrma_receiver *receiver, struct ptrma_ofi_domain *domain);
void ptrma_receiver_destroy(struct ptrma_receiver *receiver, struct ptrma_ofi_domain *domain);
int ptrma_ofi_ep_enable(struct ptrma_ctx *ctx);

/* ctx.c */
void ptrma_ctx_init(struct ptrma_ctx *ctx, struct ptrma_ofi_domain *domain, struct fid fid);
int ptrma_ctx_control(struct fid *fid, int command, void *arg,
		      int (*enable)(struct ptrma_ctx *ctx));
int ptrma_ctx_getname(fid_t fid, void *addr, size_t *len);
int ptrma_ctx_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops,
		       void *context);

/* context.c */
int ptrma_tx_context(struct fid_ep *sep, int index, struct fi_tx_attr *attr, struct fid_ep **tx,
		     void *context);
int ptrma_rx_context(struct fid_ep *sep, int index, struct fi_rx_attr *attr, struct fid_ep **rx,
		     void *context);
/* These need the mutex. The first follows a bind to the endpoint. */
int ptrma_ofi_ep_bind_contexts(struct ptrma_ofi_ep *ep);
/* `other` is a shared context. */
int ptrma_ofi_ep_share(struct ptrma_ofi_ep *ep, struct fid *other);
void ptrma_ofi_ep_unshare(struct ptrma_ofi_ep *ep);

static inline struct ptrma_ofi_ep *ptrma_ofi_ep_of_core(struct ptrma_ep *core)
{
	return container_of(core, struct ptrma_ofi_ep, core);
}

/* Checks the arguments of fi_setname(). */
static inline int ptrma_ofi_ep_import_address(const struct ptrma_ofi_ep *ep, const void *addr,
					      size_t len, union ptrma_address *address)
{
	if (ep->domain->addr_format == FI_FORMAT_UNSPEC ||
	    !ptrma_address_import(address, addr, len))
		return PTRMA_FAIL(FI_EINVAL, EP_CTRL, "only a socket address can be set");
	return 0;
}

#endif
