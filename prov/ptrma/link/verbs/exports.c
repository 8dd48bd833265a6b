/* SPDX-License-Identifier: MIT */
/* The target's side of RDMA: a region is pinned when a peer first asks, and until it is closed. */

#include "link/verbs/verbs.h"

#include "base/log.h"

#include <stdlib.h>
#include <unistd.h>

/* The largest page. An I/O address must lie in its page as the memory does. */
#define IOVA_ALIGN (1024 * PTRMA_MIB)

struct ptrma_export {
	struct verbs_note answer;
	struct ibv_mr *mr;
	size_t told_count;
	uint32_t *told; /* the numbers of those connections' queue pairs for frames */
};

void ptrma_verbs_answer_open(struct verbs_conn *verbs, struct verbs_end theirs)
{
	struct ibv_qp_init_attr attr = { .cap = { 1, 1, 1, 1, 0 } };
	struct verbs_note opened = { .type = VERBS_OPENED };

	ptrma_verbs_pair_destroy(verbs, &verbs->responder);
	if (theirs.qp_num)
		verbs->responder = ptrma_verbs_pair_create(
			verbs, &attr, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
			&opened.end);
	if (verbs->responder &&
	    ptrma_verbs_pair_connect(verbs, verbs->responder, opened.end.psn, theirs)) {
		ptrma_verbs_pair_destroy(verbs, &verbs->responder);
		opened.end.qp_num = 0;
	}
	ptrma_verbs_send_note(verbs, opened);
}

/* Pinning gives every page memory, which a large sparse mapping was never meant to have. */
static bool may_pin(const struct ptrma_region *region)
{
	uint64_t memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);

	return !region->counter && region->extent.len && region->extent.len <= memory / 2;
}

/*
 * An adapter gives out a remote key again, and a stale one would then reach another region at the
 * same address. So each registration gets I/O addresses that none before it has had.
 */
static void pin(struct verbs_link *link, const struct ptrma_region *region,
		struct ptrma_export *export)
{
	uint64_t iova = link->next_iova + region->base % IOVA_ALIGN;
	int access = region->extent.rights & FI_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0;

	if (region->extent.rights & FI_REMOTE_WRITE)
		access |= IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE;
	export->mr = link->device.api.ibv_reg_mr_iova(link->pd, (void *)region->base,
						      region->extent.len, iova, access);
	if (!export->mr) {
		FI_WARN_SPARSE(
			&ptrma_provider, FI_LOG_MR,
			"%zu bytes cannot be pinned, and are served without RDMA: %s; see the "
			"limit on locked memory (ulimit -l)\n",
			(size_t)region->extent.len, fi_strerror(errno));
		return;
	}
	link->next_iova =
		ptrma_round_up(iova + region->extent.len, IOVA_ALIGN) % (UINT64_C(1) << 63);
	export->answer.type = VERBS_KEY;
	export->answer.rkey = export->mr->rkey;
	export->answer.iova = iova;
	export->answer.extent = region->extent;
}

/* NULL without memory. */
static const struct ptrma_export *export_to(struct verbs_conn *verbs, struct ptrma_region *region,
					    struct verbs_region_id id)
{
	struct ptrma_export *export = region->export;
	uint32_t *told;

	if (!export) {
		export = region->export = calloc(1, sizeof(*export));
		if (!export)
			return NULL;
		export->answer = (struct verbs_note){ .type = VERBS_REFUSED, .id = id };
		if (may_pin(region))
			pin(verbs_link_of(verbs->conn.link), region, export);
	}
	for (size_t i = 0; i < export->told_count; i++) {
		if (export->told[i] == verbs->frames.end.qp_num)
			return export;
	}
	told = realloc(export->told, (export->told_count + 1) * sizeof(*told));
	if (!told)
		return NULL;
	told[export->told_count++] = verbs->frames.end.qp_num;
	export->told = told;
	return export;
}

void ptrma_verbs_answer_ask(struct verbs_conn *verbs, struct verbs_region_id id)
{
	struct verbs_note answer = { .type = VERBS_REFUSED };

	if (verbs->responder && (id.loan || !verbs->counts_access)) {
		struct ptrma_region *region =
			verbs->conn.link->env->up->region_of(&verbs->conn, id.key, id.loan);
		const struct ptrma_export *export = region ? export_to(verbs, region, id) : NULL;

		answer = export ? export->answer : (struct verbs_note){ .type = VERBS_ABSENT };
	}
	answer.id = id;
	ptrma_verbs_send_note(verbs, answer);
}

/* The adapter refuses a deregistered key at once; the notes only spare peers that error. */
bool ptrma_verbs_withdraw(struct ptrma_link *base, struct ptrma_region *region)
{
	struct verbs_link *link = verbs_link_of(base);
	struct ptrma_export *export = region->export;

	if (!export)
		return true;
	if (export->mr && link->device.api.ibv_dereg_mr(export->mr))
		return false;
	region->export = NULL;
	for (size_t i = 0; i < export->told_count; i++) {
		const struct verbs_queue *queue = ptrma_verbs_queue_find(link, export->told[i]);

		/* The number may be another connection's by now, which then forgets for nothing. */
		if (queue && queue->conn->conn.owner && !queue->conn->confirmed)
			ptrma_verbs_send_note(queue->conn,
					      (struct verbs_note){ .type = VERBS_FORGET,
								   .id = export->answer.id });
	}
	free(export->told);
	free(export);
	return true;
}
