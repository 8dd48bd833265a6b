/* SPDX-License-Identifier: MIT */
#include "ofi/trigger.h"

#include "ofi/hook.h"

#include <stdlib.h>

enum work_type {
	WORK_TRANSFER,
	WORK_RECEIVE,
	WORK_COUNTER,
};

struct ptrma_trigger {
	struct ptrma_threshold threshold; /* on its counter or among the due, until it starts */
	struct ptrma_list all;
	enum work_type type;
	struct ptrma_cntr *trigger;
	struct fi_deferred_work *request; /* NULL for FI_TRIGGER */
	struct ptrma_report report;
	struct ptrma_ctx *ctx;
	struct ptrma_binding *binding;
	struct ptrma_cq *reserved_in;
	union {
		struct ptrma_transfer transfer;
		struct ptrma_receive_attr receive;
		struct {
			bool add;
			uint64_t value;
		} change; /* of report.counter */
	};
	union {
		struct ptrma_iov iovs[PTRMA_OP_IOV_MAX];
		struct iovec buffers[PTRMA_IOV_LIMIT];
	};
};

static bool has_started(const struct ptrma_trigger *work)
{
	return !ptrma_list_linked(&work->threshold.node);
}

static void release(struct ptrma_trigger *work)
{
	if (!has_started(work)) {
		if (work->reserved_in)
			work->reserved_in->reserved--;
		if (work->type == WORK_RECEIVE)
			ptrma_peer_put(&work->ctx->domain->core.peers, work->receive.peer);
	}
	if (work->report.counter)
		work->report.counter->bindings--;
	ptrma_list_remove(&work->threshold.node);
	ptrma_list_remove(&work->all);
	free(work);
}

PTRMA_OUT_OF_LINE struct ptrma_report ptrma_trigger_completed(struct ptrma_trigger *work, bool last)
{
	struct ptrma_report report = work->report;

	if (last)
		release(work);
	return report;
}

/* Through the usual way of completions, which frees the work and uses its reservation. */
static void fail(struct ptrma_trigger *work, enum ptrma_status status)
{
	if (work->type == WORK_RECEIVE) {
		const struct ptrma_receipt receipt = { .context = work,
						       .flags = work->receive.flags,
						       .tagged = work->receive.tagged,
						       .releases =
							       work->receive.flags & FI_MULTI_RECV,
						       .status = status };

		work->ctx->rx->rx_queue.up->received(&work->ctx->rx->rx_queue, &receipt);
		return;
	}
	work->ctx->tx->outstanding++;
	ptrma_ep_report(&(struct ptrma_result){ &work->ctx->tx->core, work, work->transfer.flags,
						.kind = work->transfer.kind, .status = status });
}

/* With a status other than PTRMA_OK it fails instead. */
static void start(struct ptrma_trigger *work, enum ptrma_status status)
{
	struct ptrma_ctx *ctx = work->ctx;
	struct ptrma_peer *peer = work->type == WORK_RECEIVE ? work->receive.peer : NULL;
	int ret = 0;

	ptrma_list_remove(&work->threshold.node);
	if (work->type == WORK_COUNTER) {
		ptrma_cntr_change(work->report.counter, false, work->change.add,
				  work->change.value);
		release(work);
		return;
	}
	if (work->type == WORK_RECEIVE && !work->reserved_in)
		ctx->rx->unreserved++;
	if (!status && work->type == WORK_TRANSFER) {
		/* Copies, as the operation can complete and free the work within the call. */
		struct ptrma_transfer transfer = work->transfer;

		/* The CQ may have been bound meanwhile. */
		transfer.flags |= work->binding->forced_flags;
		ret = ptrma_post_triggered(ctx, &transfer);
	} else if (!status) {
		const struct ptrma_receive_attr attr = work->receive;

		ret = ptrma_rx_queue_post(&ctx->rx->rx_queue, &attr);
	}
	if (ret)
		status = ret == -FI_ENOMEM ? PTRMA_NO_MEMORY : PTRMA_UNREACHABLE;
	if (status)
		fail(work, status);
	ptrma_peer_put(&ctx->domain->core.peers, peer);
}

static void start_due(struct ptrma_work *work)
{
	struct ptrma_ofi_domain *domain =
		container_of(work, struct ptrma_ofi_domain, start_triggers);

	/* Starting one can make the next due: a loop, where recursion could run out of stack. */
	if (domain->starting_triggers)
		return;
	domain->starting_triggers = true;
	while (!ptrma_list_empty(&domain->due_triggers))
		start(ptrma_list_pop(&domain->due_triggers, struct ptrma_trigger, threshold.node),
		      PTRMA_OK);
	domain->starting_triggers = false;
}

void ptrma_triggers_init(struct ptrma_ofi_domain *domain)
{
	ptrma_list_init(&domain->triggers);
	ptrma_list_init(&domain->due_triggers);
	ptrma_work_init(&domain->start_triggers, start_due);
}

/* NULL unless it is one of the domain's. */
static struct ptrma_cntr *counter_in(const struct ptrma_ofi_domain *domain, struct fid_cntr *cntr)
{
	struct fid *own = cntr ? ptrma_unhook(&cntr->fid) : NULL;

	return own && ptrma_cntr_of(own)->domain == domain ? ptrma_cntr_of(own) : NULL;
}

static int create(struct ptrma_ofi_domain *domain, enum work_type type, void *context,
		  struct ptrma_trigger **out)
{
	const struct ptrma_queued *queued = context;
	const struct fi_triggered_context *triggered = context;
	struct ptrma_cntr *trigger, *counter;
	struct fid_cntr *completion = NULL;
	struct ptrma_trigger *work;

	if (!triggered || (triggered->event_type != FI_TRIGGER_THRESHOLD &&
			   triggered->event_type != PTRMA_EVENT_QUEUED))
		return PTRMA_FAIL(
			FI_EINVAL, EP_DATA,
			"FI_TRIGGER needs a struct fi_triggered_context with FI_TRIGGER_THRESHOLD");
	trigger = counter_in(domain, triggered->trigger.threshold.cntr);
	if (triggered->event_type == PTRMA_EVENT_QUEUED)
		completion = type == WORK_COUNTER ? queued->request->op.cntr->cntr
						  : queued->request->completion_cntr;
	counter = counter_in(domain, completion);
	if (!trigger || (completion && !counter))
		return PTRMA_FAIL(FI_EINVAL, EP_DATA, "the work's counters must be of this domain");
	work = malloc(sizeof(*work));
	if (!work)
		return PTRMA_FAIL(FI_ENOMEM, EP_DATA, "no memory for a triggered operation");
	*work = (struct ptrma_trigger){ .type = type,
					.threshold.value = triggered->trigger.threshold.threshold,
					.trigger = trigger,
					.report.context = context };
	if (triggered->event_type == PTRMA_EVENT_QUEUED) {
		work->request = queued->request;
		work->report = (struct ptrma_report){ queued->context,
						      !(queued->flags & FI_COMPLETION), counter };
	}
	*out = work;
	return 0;
}

/* In order of threshold, and then of arrival. */
static int enqueue(struct ptrma_trigger *work, struct ptrma_cq *cq)
{
	struct ptrma_cntr *trigger = work->trigger;
	struct ptrma_list *next = &trigger->thresholds;

	if (cq && !ptrma_cq_has_room(cq)) {
		free(work);
		return -FI_EAGAIN;
	}
	if (cq)
		cq->reserved++;
	work->reserved_in = cq;
	if (work->report.counter)
		work->report.counter->bindings++;
	if (work->type == WORK_RECEIVE && work->receive.peer)
		work->receive.peer->references++;
	while (next->prev != &trigger->thresholds &&
	       container_of(next->prev, struct ptrma_threshold, node)->value >
		       work->threshold.value)
		next = next->prev;
	ptrma_list_append(next, &work->threshold.node);
	ptrma_list_append(&trigger->domain->triggers, &work->all);
	ptrma_cntr_notify(trigger);
	ptrma_domain_drain(&trigger->domain->core);
	return 0;
}

PTRMA_OUT_OF_LINE int ptrma_triggers_add_transfer(struct ptrma_ctx *ctx,
						  const struct ptrma_transfer *transfer)
{
	struct ptrma_trigger *work = NULL;
	int ret;

	if (transfer->flags & FI_INJECT)
		return PTRMA_FAIL(
			FI_EBADFLAGS, EP_DATA,
			"FI_INJECT cannot wait for a trigger, which reads the buffer later");
	ptrma_ofi_domain_lock(ctx->domain);
	ret = create(ctx->domain, WORK_TRANSFER, transfer->context, &work);
	if (!ret) {
		work->transfer = *transfer;
		for (size_t i = 0; i < transfer->count; i++)
			work->iovs[i] = ptrma_transfer_iov(transfer, i);
		work->transfer.pieces = NULL;
		work->transfer.iovs = work->iovs;
		work->transfer.context = work;
		work->transfer.flags =
			(transfer->flags & ~(FI_TRIGGER | FI_MORE)) | PTRMA_IS_TRIGGERED;
		work->ctx = ctx->owner;
		work->binding = &ctx->tx->binding;
		ret = enqueue(work, work->binding->cq);
	}
	if (ret == -FI_EAGAIN)
		ptrma_progress_poll(&ctx->domain->core);
	ptrma_ofi_domain_unlock(ctx->domain);
	return ret;
}

PTRMA_OUT_OF_LINE int ptrma_triggers_add_receive(struct ptrma_ctx *ctx,
						 const struct ptrma_receive_attr *attr)
{
	struct ptrma_trigger *work = NULL;
	int ret = create(ctx->domain, WORK_RECEIVE, attr->context, &work);

	if (ret)
		return ret;
	ptrma_copy(work->buffers, attr->iov, attr->iov_count * sizeof(*attr->iov));
	work->receive = *attr;
	work->receive.iov = work->buffers;
	work->receive.context = work;
	work->receive.flags = (attr->flags & ~FI_TRIGGER) | PTRMA_IS_TRIGGERED;
	work->ctx = ctx->ep && ctx->ep->shared_rx ? ctx->ep->shared_rx : ctx->owner;
	work->binding = &ctx->rx->binding;
	return enqueue(work, ctx->rx->shared ? NULL : work->binding->cq);
}

bool ptrma_triggers_cancel(struct ptrma_ctx *ctx, void *context)
{
	struct ptrma_trigger *work;

	ptrma_list_for_each (&ctx->domain->triggers, work, all) {
		/* Deferred work is the domain's until it starts. */
		if ((work->request && !has_started(work)) || work->report.context != context ||
		    ((!ctx->tx || work->binding != &ctx->tx->binding) &&
		     (!ctx->rx || work->binding != &ctx->rx->binding)))
			continue;
		if (has_started(work))
			return work->type == WORK_RECEIVE
				       ? ptrma_rx_queue_cancel(&ctx->rx->rx_queue, work)
				       : ptrma_post_cancel(ctx, work);
		start(work, PTRMA_CANCELED);
		return true;
	}
	return false;
}

void ptrma_triggers_drop_binding(struct ptrma_ofi_domain *domain,
				 const struct ptrma_binding *binding, bool started_too)
{
	struct ptrma_trigger *work;

	ptrma_list_for_each (&domain->triggers, work, all) {
		if (work->binding == binding && (started_too || !has_started(work)))
			release(work);
	}
}

size_t ptrma_triggers_count_waiting(const struct ptrma_ofi_domain *domain,
				    const struct ptrma_binding *binding)
{
	struct ptrma_trigger *work;
	size_t count = 0;

	ptrma_list_for_each (&domain->triggers, work, all)
		count += work->binding == binding && !has_started(work);
	return count;
}

void ptrma_triggers_give_cq(struct ptrma_ofi_domain *domain, const struct ptrma_binding *binding,
			    struct ptrma_cq *cq)
{
	struct ptrma_trigger *work;

	ptrma_list_for_each (&domain->triggers, work, all) {
		if (work->binding == binding)
			work->reserved_in = cq;
	}
}

static void share(struct ptrma_trigger *work, struct ptrma_ctx *shared)
{
	if (work->reserved_in && !has_started(work))
		work->reserved_in->reserved--;
	work->reserved_in = NULL;
	work->ctx = shared;
	work->binding = &shared->rx->binding;
}

/* A receive that takes no more messages stays, and ends in the endpoint's own queue. */
void ptrma_triggers_share(struct ptrma_ofi_ep *ep)
{
	struct ptrma_rx_queue *own = &ep->receiver.rx_queue;
	struct ptrma_receive *receive;
	struct ptrma_trigger *work;

	ptrma_list_for_each (&ep->domain->triggers, work, all) {
		if (work->binding == &ep->receiver.binding && !has_started(work))
			share(work, ep->shared_rx);
	}
	for (size_t i = 0; i < count_of(own->matchers); i++) {
		ptrma_list_for_each (&own->matchers[i].posted, receive, posted.order) {
			if (receive->flags & PTRMA_IS_TRIGGERED)
				share(receive->context, ep->shared_rx);
		}
	}
}

void ptrma_triggers_drop_counter(struct ptrma_cntr *cntr)
{
	size_t held_by_others = cntr->bindings;
	struct ptrma_trigger *work;

	ptrma_list_for_each (&cntr->thresholds, work, threshold.node)
		held_by_others -= work->report.counter == cntr;
	if (held_by_others)
		return;
	ptrma_list_for_each (&cntr->thresholds, work, threshold.node)
		release(work);
}

/* Those with this request, or on this counter, or with neither all. Returns how many. */
size_t ptrma_triggers_withdraw(struct ptrma_ofi_domain *domain,
			       const struct fi_deferred_work *request, struct fid_cntr *cntr)
{
	const struct ptrma_cntr *trigger = counter_in(domain, cntr);
	struct ptrma_trigger *work;
	size_t count = 0;

	ptrma_ofi_domain_lock(domain);
	ptrma_list_for_each (&domain->triggers, work, all) {
		if (!work->request || has_started(work) || (request && work->request != request) ||
		    (cntr && work->trigger != trigger))
			continue;
		release(work);
		count++;
	}
	ptrma_ofi_domain_unlock(domain);
	return count;
}

int ptrma_triggers_add_counter_change(struct ptrma_ofi_domain *domain, struct ptrma_queued *queued)
{
	const struct fi_deferred_work *request = queued->request;
	struct ptrma_trigger *work = NULL;
	int ret;

	if (request->completion_cntr || !request->op.cntr->cntr)
		return PTRMA_FAIL(
			FI_EINVAL, DOMAIN,
			"work on a counter names that counter, and no completion counter");
	ptrma_ofi_domain_lock(domain);
	/* As in fi_cntr_set(), since the work may be due at once. */
	if (request->op_type == FI_OP_CNTR_SET)
		ptrma_progress_poll(&domain->core);
	ret = create(domain, WORK_COUNTER, queued, &work);
	if (!ret) {
		work->change.add = request->op_type == FI_OP_CNTR_ADD;
		work->change.value = request->op.cntr->value;
		ret = enqueue(work, NULL);
	}
	ptrma_ofi_domain_unlock(domain);
	return ret;
}
