/* SPDX-License-Identifier: MIT */
#include "ofi/cntr.h"

#include "ofi/hook.h"
#include "ofi/trigger.h"
#include "ofi/unsupported.h"

#include <stdlib.h>

static void record_shown(struct ptrma_cntr *cntr, bool value, bool errors)
{
	if (value)
		cntr->value_shown = cntr->value;
	if (errors)
		cntr->errors_shown = cntr->errors;
	ptrma_waiter_update(&cntr->waiter, ptrma_cntr_has_news(cntr));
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
	record_shown(cntr, !errors, errors);
	ptrma_ofi_domain_unlock(cntr->domain);
	return value;
}

static int change_field(struct fid_cntr *fid, bool errors, bool add, uint64_t value)
{
	struct ptrma_cntr *cntr = ptrma_cntr_of(&fid->fid);
	uint64_t *field = errors ? &cntr->errors : &cntr->value;

	ptrma_ofi_domain_lock(cntr->domain);
	*field = add ? *field + value : value;
	if (errors)
		cntr->errors_known = *field;
	ptrma_cntr_changed(cntr);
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

static int cntr_wait(struct fid_cntr *fid, uint64_t threshold, int timeout)
{
	struct ptrma_cntr *cntr = ptrma_cntr_of(&fid->fid);
	struct ptrma_wait wait = { .cond = &cntr->changed,
				   .deadline = ptrma_deadline(timeout),
				   .interruptible = true };
	uint64_t errors;
	int ret = 0;

	ptrma_ofi_domain_lock(cntr->domain);
	/* Progress is automatic, so the operation may have failed before this call. */
	errors = cntr->errors_known;
	while (!ret && cntr->value < threshold) {
		if (cntr->errors != errors)
			ret = -FI_EAVAIL;
		else if (!ptrma_progress_wait(&cntr->domain->core, &wait))
			ret = wait.interrupted ? -FI_EINTR : -FI_ETIMEDOUT;
	}
	if (ret == -FI_EAVAIL)
		cntr->errors_known = cntr->errors;
	record_shown(cntr, !ret, ret == -FI_EAVAIL);
	ptrma_ofi_domain_unlock(cntr->domain);
	return ret;
}

static bool cntr_look(struct ptrma_waiter *waiter, bool to_sleep)
{
	struct ptrma_cntr *cntr = container_of(waiter, struct ptrma_cntr, waiter);
	bool ready;

	ptrma_ofi_domain_lock(cntr->domain);
	if (to_sleep)
		ptrma_progress_hand_over(&cntr->domain->core);
	ready = ptrma_cntr_has_news(cntr);
	record_shown(cntr, to_sleep, to_sleep);
	ptrma_ofi_domain_unlock(cntr->domain);
	return ready;
}

static int cntr_control(struct fid *fid, int command, void *arg)
{
	return ptrma_waiter_control(&ptrma_cntr_of(fid)->waiter, command, arg);
}

static int cntr_close(struct fid *fid)
{
	struct ptrma_cntr *cntr = ptrma_cntr_of(fid);
	int ret;

	if (ptrma_domain_inherited(&cntr->domain->core))
		return 0;
	ptrma_ofi_domain_lock(cntr->domain);
	ptrma_works_drop_counter(cntr);
	ptrma_ofi_domain_unlock(cntr->domain);
	ret = ptrma_ofi_domain_release(cntr->domain, &cntr->bindings, "counter");
	if (ret <= 0)
		return ret;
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
	struct ptrma_cntr *cntr;
	int ret;

	if (!attr || attr->events != FI_CNTR_EVENTS_COMP || attr->flags)
		return PTRMA_FAIL(FI_EINVAL, CNTR,
				  "a counter counts completions, and takes no flags");
	cntr = calloc(1, sizeof(*cntr));
	if (!cntr)
		return -FI_ENOMEM;
	cntr->cntr = (struct fid_cntr){ { FI_CLASS_CNTR, context, &cntr_fid_ops }, &cntr_ops };
	cntr->domain = ptrma_ofi_domain_of(&domain->fid);
	ptrma_list_init(&cntr->works);
	ret = ptrma_waiter_open(&cntr->waiter, attr->wait_obj, attr->wait_set, cntr_look);
	if (ret) {
		free(cntr);
		return ret;
	}
	ptrma_ofi_domain_adopt(cntr->domain);
	*out = &cntr->cntr;
	return 0;
}
