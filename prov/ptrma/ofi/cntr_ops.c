/* SPDX-License-Identifier: MIT */
/* fi_cntr(3). */

#include "local/watch.h"
#include "ofi/hook.h"
#include "ofi/mr.h"
#include "ofi/trigger.h"
#include "ofi/unsupported.h"

#include <stdlib.h>

/* The values are those that the caller has seen, since the local path may count meanwhile. */
static void record_shown(struct ptrma_cntr *cntr, uint64_t value, uint64_t errors)
{
	cntr->value_shown = value;
	cntr->errors_shown = errors;
	ptrma_waiter_update(&cntr->waiter, ptrma_cntr_has_news(cntr));
}

/* Whoever has seen a count can rely on the work that it triggers having started. */
static void start_triggered(struct ptrma_cntr *cntr)
{
	if (ptrma_list_empty(&cntr->thresholds))
		return;
	ptrma_cntr_notify(cntr);
	ptrma_domain_drain(&cntr->domain->core);
}

static uint64_t read_field(struct fid_cntr *fid, bool errors)
{
	struct ptrma_cntr *cntr = ptrma_cntr_of(&fid->fid);
	uint64_t value;

	ptrma_ofi_domain_lock(cntr->domain);
	ptrma_progress_poll(&cntr->domain->core);
	value = errors ? cntr->errors : cntr->value;
	if (errors)
		cntr->errors_known = value;
	record_shown(cntr, errors ? cntr->value_shown : value, errors ? value : cntr->errors_shown);
	start_triggered(cntr);
	ptrma_ofi_domain_unlock(cntr->domain);
	return value;
}

static int change_field(struct fid_cntr *fid, bool errors, bool add, uint64_t value)
{
	struct ptrma_cntr *cntr = ptrma_cntr_of(&fid->fid);

	ptrma_ofi_domain_lock(cntr->domain);
	/* Events of operations that are complete at their origins count before a set. */
	if (!add)
		ptrma_progress_poll(&cntr->domain->core);
	ptrma_cntr_change(cntr, errors, add, value);
	if (errors)
		cntr->errors_known = cntr->errors;
	ptrma_domain_drain(&cntr->domain->core);
	ptrma_ofi_domain_unlock(cntr->domain);
	return 0;
}

static uint64_t cntr_read(struct fid_cntr *fid)
{
	return read_field(fid, false);
}

static uint64_t cntr_readerr(struct fid_cntr *fid)
{
	return read_field(fid, true);
}

static int cntr_add(struct fid_cntr *fid, uint64_t value)
{
	return change_field(fid, false, true, value);
}

static int cntr_set(struct fid_cntr *fid, uint64_t value)
{
	return change_field(fid, false, false, value);
}

static int cntr_adderr(struct fid_cntr *fid, uint64_t value)
{
	return change_field(fid, true, true, value);
}

static int cntr_seterr(struct fid_cntr *fid, uint64_t value)
{
	return change_field(fid, true, false, value);
}

static void add_sleeper(struct ptrma_wait *wait)
{
	struct ptrma_cntr *cntr = container_of(wait->cond, struct ptrma_cntr, changed);

	cntr->sleepers++;
	ptrma_cntr_update_watched(cntr);
}

static int cntr_wait(struct fid_cntr *fid, uint64_t threshold, int timeout)
{
	struct ptrma_cntr *cntr = ptrma_cntr_of(&fid->fid);
	struct ptrma_wait wait = { .cond = &cntr->changed,
				   .deadline = ptrma_deadline(timeout),
				   .interruptible = true,
				   .before_sleep = add_sleeper };
	uint64_t errors, value;
	int ret = 0;

	ptrma_ofi_domain_lock(cntr->domain);
	ptrma_progress_keep_pace(&cntr->domain->core);
	/* Progress is automatic, so the operation may have failed before this call. */
	errors = cntr->errors_known;
	while ((value = cntr->value) < threshold && !ret) {
		if (cntr->errors != errors)
			ret = -FI_EAVAIL;
		else if (!ptrma_progress_wait(&cntr->domain->core, &wait))
			ret = wait.interrupted ? -FI_EINTR : -FI_ETIMEDOUT;
	}
	cntr->sleepers -= !wait.before_sleep;
	ptrma_cntr_update_watched(cntr);
	if (ret == -FI_EAVAIL)
		cntr->errors_known = cntr->errors;
	record_shown(cntr, ret ? cntr->value_shown : value,
		     ret == -FI_EAVAIL ? cntr->errors : cntr->errors_shown);
	start_triggered(cntr);
	ptrma_ofi_domain_unlock(cntr->domain);
	return ret;
}

static bool cntr_look(struct ptrma_waiter *waiter, bool to_sleep)
{
	struct ptrma_cntr *cntr = container_of(waiter, struct ptrma_cntr, waiter);
	uint64_t value;
	bool ready;

	ptrma_ofi_domain_lock(cntr->domain);
	if (to_sleep)
		ptrma_progress_hand_over(&cntr->domain->core);
	ptrma_cntr_update_watched(cntr);
	value = cntr->value;
	ready = value != cntr->value_shown || cntr->errors != cntr->errors_shown;
	record_shown(cntr, to_sleep ? value : cntr->value_shown,
		     to_sleep ? cntr->errors : cntr->errors_shown);
	ptrma_ofi_domain_unlock(cntr->domain);
	return ready;
}

static int cntr_control(struct fid *fid, int command, void *arg)
{
	uint64_t *flags = arg;

	if (command == FI_SETOPSFLAG)
		return *flags ? PTRMA_FAIL(FI_EBADFLAGS, CNTR, "a counter has no flags") : 0;
	if (command != FI_GETOPSFLAG)
		return ptrma_waiter_control(&ptrma_cntr_of(fid)->waiter, command, arg);
	*flags = 0;
	return 0;
}

static int cntr_close(struct fid *fid)
{
	struct ptrma_cntr *cntr = ptrma_cntr_of(fid);
	int ret;

	if (ptrma_domain_inherited(&cntr->domain->core))
		return 0;
	ptrma_ofi_domain_lock(cntr->domain);
	ptrma_triggers_drop_counter(cntr);
	ptrma_ofi_domain_unlock(cntr->domain);
	ret = ptrma_ofi_domain_release(cntr->domain, &cntr->bindings, "counter");
	if (ret <= 0)
		return ret;
	ptrma_ofi_domain_lock(cntr->domain);
	/* Its regions may be closed later, as on the sockets and psm2 providers. */
	while (!ptrma_list_empty(&cntr->regions))
		ptrma_list_pop(&cntr->regions, struct ptrma_mr, counter_node)->region.counter =
			NULL;
	if (cntr->watched)
		ptrma_local_watch(&cntr->domain->core.env.local, false);
	ptrma_ofi_domain_unlock(cntr->domain);
	ptrma_waiter_close(&cntr->waiter);
	free(cntr);
	return 0;
}

static struct fi_ops cntr_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = cntr_close,
	.bind = ptrma_no_bind,
	.control = cntr_control,
	.ops_open = ptrma_unhook_ops_open,
};

static struct fi_ops_cntr cntr_ops = {
	.size = sizeof(struct fi_ops_cntr),
	.read = cntr_read,
	.readerr = cntr_readerr,
	.add = cntr_add,
	.set = cntr_set,
	.wait = cntr_wait,
	.adderr = cntr_adderr,
	.seterr = cntr_seterr,
};

int ptrma_cntr_open(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **out,
		    void *context)
{
	struct fi_cntr_attr defaults = { .events = FI_CNTR_EVENTS_COMP };
	struct ptrma_cntr *cntr;
	int ret;

	attr = attr ? attr : &defaults;
	if (attr->events != FI_CNTR_EVENTS_COMP || attr->flags)
		return PTRMA_FAIL(FI_EINVAL, CNTR,
				  "a counter counts completions, and takes no flags");
	cntr = aligned_alloc(_Alignof(struct ptrma_cntr), sizeof(*cntr));
	if (!cntr)
		return -FI_ENOMEM;
	*cntr = (struct ptrma_cntr){ .cntr = { { FI_CLASS_CNTR, context, &cntr_fid_ops },
					       &cntr_ops } };
	cntr->domain = ptrma_ofi_domain_of(&domain->fid);
	ptrma_list_init(&cntr->thresholds);
	ptrma_list_init(&cntr->regions);
	ret = ptrma_waiter_open(&cntr->waiter, attr->wait_obj, attr->wait_set, cntr_look);
	if (ret) {
		free(cntr);
		return ret;
	}
	ptrma_ofi_domain_adopt(cntr->domain);
	ptrma_ofi_domain_lock(cntr->domain);
	ptrma_cntr_update_watched(cntr);
	ptrma_ofi_domain_unlock(cntr->domain);
	*out = &cntr->cntr;
	return 0;
}
