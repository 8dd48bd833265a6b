/* SPDX-License-Identifier: MIT */
/* Poll sets. */

#include "ofi/cntr.h"
#include "ofi/cq.h"
#include "ofi/unsupported.h"

#include <stdlib.h>

struct member {
	struct ptrma_list node;
	struct fid *fid;
	uint64_t value, errors; /* of a counter, when last reported */
};

struct pollset {
	struct fid_poll poll;
	struct ptrma_ofi_domain *domain;
	struct ptrma_list members;
	size_t count;
};

static struct pollset *pollset_of(struct fid *fid)
{
	return container_of(fid, struct pollset, poll.fid);
}

static size_t *bindings_of(struct fid *fid)
{
	return fid->fclass == FI_CLASS_CQ ? &ptrma_cq_of(fid)->bindings
					  : &ptrma_cntr_of(fid)->bindings;
}

static bool has_news(struct member *member)
{
	const struct ptrma_cntr *cntr;
	uint64_t value;
	bool changed;

	if (member->fid->fclass == FI_CLASS_CQ)
		return ptrma_cq_count(ptrma_cq_of(member->fid));
	cntr = ptrma_cntr_of(member->fid);
	value = cntr->value;
	changed = value != member->value || cntr->errors != member->errors;
	member->value = value;
	member->errors = cntr->errors;
	return changed;
}

static int pollset_poll(struct fid_poll *fid, void **contexts, int room)
{
	struct pollset *set = pollset_of(&fid->fid);
	int found = 0;

	ptrma_ofi_domain_lock(set->domain);
	ptrma_progress_poll(&set->domain->core);
	/* Each goes to the end once it has been looked at, so that a short array starves none. */
	for (size_t i = 0; i < set->count && found < room; i++) {
		struct member *member = ptrma_list_pop(&set->members, struct member, node);

		ptrma_list_append(&set->members, &member->node);
		if (has_news(member))
			contexts[found++] = member->fid->context;
	}
	ptrma_ofi_domain_unlock(set->domain);
	return found;
}

static struct member *find_member(struct pollset *set, const struct fid *fid)
{
	struct member *member;

	ptrma_list_for_each (&set->members, member, node) {
		if (member->fid == fid)
			return member;
	}
	return NULL;
}

static int add_member(struct pollset *set, struct fid *fid)
{
	struct member *member;

	if (find_member(set, fid))
		return PTRMA_FAIL(FI_EALREADY, DOMAIN, "the object is in the poll set already");
	member = calloc(1, sizeof(*member));
	if (!member)
		return -FI_ENOMEM;
	member->fid = fid;
	ptrma_list_append(&set->members, &member->node);
	set->count++;
	++*bindings_of(fid);
	return 0;
}

static int pollset_add(struct fid_poll *poll, struct fid *fid, uint64_t flags)
{
	struct pollset *set = pollset_of(&poll->fid);
	int ret;

	if (flags || (fid->fclass != FI_CLASS_CQ && fid->fclass != FI_CLASS_CNTR))
		return PTRMA_FAIL(FI_EINVAL, DOMAIN,
				  "a poll set takes CQs and counters, and no flags");
	if ((fid->fclass == FI_CLASS_CQ ? ptrma_cq_of(fid)->domain : ptrma_cntr_of(fid)->domain) !=
	    set->domain)
		return PTRMA_FAIL(FI_EDOMAIN, DOMAIN, "the object belongs to another domain");
	ptrma_ofi_domain_lock(set->domain);
	ret = add_member(set, fid);
	ptrma_ofi_domain_unlock(set->domain);
	return ret;
}

static void remove_member(struct pollset *set, struct member *member)
{
	--*bindings_of(member->fid);
	set->count--;
	ptrma_list_remove(&member->node);
	free(member);
}

static int pollset_del(struct fid_poll *poll, struct fid *fid, uint64_t flags)
{
	struct pollset *set = pollset_of(&poll->fid);
	struct member *member;
	int ret = 0;

	ptrma_ofi_domain_lock(set->domain);
	member = find_member(set, fid);
	if (member)
		remove_member(set, member);
	else
		ret = PTRMA_FAIL(FI_EINVAL, DOMAIN, "the object is not in the poll set");
	ptrma_ofi_domain_unlock(set->domain);
	return ret;
}

static int pollset_close(struct fid *fid)
{
	struct pollset *set = pollset_of(fid);
	int ret = ptrma_ofi_domain_release(set->domain, &set->count, "poll set");

	if (ret <= 0)
		return ret;
	free(set);
	return 0;
}

static struct fi_ops pollset_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = pollset_close,
	.bind = ptrma_no_bind,
	.control = ptrma_no_control,
	.ops_open = ptrma_no_ops_open,
};

static struct fi_ops_poll pollset_ops = {
	.size = sizeof(struct fi_ops_poll),
	.poll = pollset_poll,
	.poll_add = pollset_add,
	.poll_del = pollset_del,
};

int ptrma_poll_open(struct fid_domain *domain, struct fi_poll_attr *attr, struct fid_poll **out)
{
	struct pollset *set;

	if (attr && attr->flags)
		return PTRMA_FAIL(FI_EINVAL, DOMAIN, "a poll set takes no flags");
	set = calloc(1, sizeof(*set));
	if (!set)
		return -FI_ENOMEM;
	set->poll = (struct fid_poll){ { FI_CLASS_POLL, NULL, &pollset_fid_ops }, &pollset_ops };
	set->domain = ptrma_ofi_domain_of(&domain->fid);
	ptrma_list_init(&set->members);
	ptrma_ofi_domain_adopt(set->domain);
	*out = &set->poll;
	return 0;
}
