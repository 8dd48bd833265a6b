/* SPDX-License-Identifier: MIT */
/*
 * Triggered operations and the deferred work queue. Work waits on its counter's list, and is
 * started by whoever makes progress. Calls need the domain's mutex unless they say so.
 */
#ifndef PTRMA_OFI_TRIGGER_H
#define PTRMA_OFI_TRIGGER_H

#include "ofi/post.h"

#include <rdma/fi_trigger.h>

/* Deferred work goes through the ordinary calls, as a triggered operation with this event type. */
#define PTRMA_EVENT_QUEUED ((enum fi_trigger_event)0x7074)

struct ptrma_queued {
	struct fi_triggered_context triggered;
	struct fi_deferred_work *request;
	void *context;
	uint64_t flags;
};

struct ptrma_trigger;

void ptrma_triggers_init(struct ptrma_ofi_domain *domain);

/* These three take the mutex themselves. */
int ptrma_triggers_control(struct ptrma_ofi_domain *domain, int command, void *arg);
int ptrma_triggers_add_counter_change(struct ptrma_ofi_domain *domain, struct ptrma_queued *queued);
size_t ptrma_triggers_withdraw(struct ptrma_ofi_domain *domain,
			       const struct fi_deferred_work *request, struct fid_cntr *cntr);

/* Both for a call with FI_TRIGGER whose arguments have been checked. The first takes the mutex. */
int ptrma_triggers_add_transfer(struct ptrma_ctx *ctx, const struct ptrma_transfer *transfer);
int ptrma_triggers_add_receive(struct ptrma_ctx *ctx, const struct ptrma_receive_attr *attr);

bool ptrma_triggers_cancel(struct ptrma_ctx *ctx, void *context);
/* With `started_too`, also the receives that its receive queue has just dropped. */
void ptrma_triggers_drop_binding(struct ptrma_ofi_domain *domain,
				 const struct ptrma_binding *binding, bool started_too);
/* For a CQ that is bound late: how many have yet to start, and then that they have room in it. */
size_t ptrma_triggers_count_waiting(const struct ptrma_ofi_domain *domain,
				    const struct ptrma_binding *binding);
void ptrma_triggers_give_cq(struct ptrma_ofi_domain *domain, const struct ptrma_binding *binding,
			    struct ptrma_cq *cq);
/* Before the endpoint's receives move to the shared context that it has just been given. */
void ptrma_triggers_share(struct ptrma_ofi_ep *ep);
/* Drops what waits for it, unless something else keeps the counter from closing. */
void ptrma_triggers_drop_counter(struct ptrma_cntr *cntr);

/* With `last`, this frees the work. */
struct ptrma_report ptrma_trigger_completed(struct ptrma_trigger *work, bool last);

#endif
