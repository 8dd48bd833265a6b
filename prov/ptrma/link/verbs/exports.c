/* SPDX-License-Identifier: MIT */
/*
 * The target's side of RDMA. It pins a region when a peer first asks for the key, and unpins it
 * when the region is closed or the program replaces some of its pages.
 */

#include "link/verbs/internal.h"

#include "util/log.h"

#include <sodium.h>
#include <stdlib.h>
#include <unistd.h>

/* An I/O address must have the same offset in its page, even a huge one, as the memory. */
#define IOVA_ALIGN (2 * PTRMA_MIB)
#define IOVA_LIMIT (UINT64_C(1) << 62)

/* A connection that has been given the answer. Named by its frame queue, as it may be gone. */
struct importer {
	uint32_t qp_num, serial;
};

struct ptrma_export {
	struct verbs_ctrl answer; /* VERBS_KEY_REQUEST until it is decided */
	struct ibv_mr *mr;
	struct verbs_monitored monitored;
	size_t importer_count;
	struct importer *importers;
};

void ptrma_verbs_answer_open(struct verbs_stream *verbs, struct verbs_qp_info theirs)
{
	struct ibv_qp_init_attr attr = { .send_cq = verbs->frames.cq->cq,
					 .cap = { 1, 1, 1, 1, 0 } };
	struct verbs_ctrl opened = { .type = VERBS_OPENED };

	ptrma_verbs_qp_destroy(verbs, &verbs->responder);
	/* An untrusted peer only reads rendezvous data. It gets one queue pair, so one guess. */
	if (theirs.qp_num && (verbs->stream.trusted || !verbs->opened))
		verbs->responder = ptrma_verbs_qp_create(
			verbs, &attr, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
			&opened.info);
	if (verbs->responder &&
	    ptrma_verbs_qp_connect(verbs, verbs->responder, opened.info.psn, theirs)) {
		ptrma_verbs_qp_destroy(verbs, &verbs->responder);
		opened.info.qp_num = 0;
	}
	verbs->opened = true;
	ptrma_verbs_send_ctrl(verbs, opened);
}

/* Pinning gives every page memory, which a large sparse mapping was never meant to have. */
static bool may_pin(const struct ptrma_region *region)
{
	uint64_t memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);

	return !region->counter && !region->attached && region->bounds.len &&
	       region->bounds.len <= memory / 2;
}

/*
 * Remote keys are easy to guess, and are given out again, so that a stale one could reach another
 * region at the same address. Random I/O addresses rule out both.
 */
static void pin(struct verbs_link *link, const struct ptrma_region *region,
		struct ptrma_export *export)
{
	int access = region->bounds.rights & FI_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0;
	uint64_t iova;

	assert(!export->mr);
	randombytes_buf(&iova, sizeof(iova));
	iova = iova % IOVA_LIMIT / IOVA_ALIGN * IOVA_ALIGN + region->base % IOVA_ALIGN;
	if (region->bounds.rights & FI_REMOTE_WRITE)
		access |= IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE;
	export->mr = link->device.api.ibv_reg_mr_iova(link->pd, (void *)region->base,
						      region->bounds.len, iova, access);
	if (!export->mr) {
		FI_WARN_SPARSE(
			&ptrma_provider, FI_LOG_MR,
			"%zu bytes cannot be pinned, and are served without RDMA: %s; see the "
			"limit on locked memory (ulimit -l)\n",
			(size_t)region->bounds.len, fi_strerror(errno));
		return;
	}
	export->answer.type = VERBS_KEY;
	export->answer.rkey = export->mr->rkey;
	export->answer.iova = iova;
	export->answer.bounds = region->bounds;
}

/* No event tells of shmdt(), or that some process has truncated a file or punched a hole in it. */
static int monitor(struct verbs_link *link, const struct ptrma_region *region,
		   struct ptrma_export *export)
{
	if (ptrma_region_aliased(region, region->bounds.start, region->bounds.len))
		return -EOPNOTSUPP;
	return ptrma_verbs_monitor_add(&link->monitor, &export->monitored, region->base,
				       region->bounds.len);
}

static const char *why_unmonitored(int code)
{
	if (code == -EOPNOTSUPP)
		return "a shared mapping can lose its pages unnoticed";
	return code == -ESTALE ? "the program has replaced their pages"
			       : "userfaultfd cannot monitor them";
}

/* False if it cannot be decided just now. */
static bool decide(struct verbs_link *link, const struct ptrma_region *region,
		   struct ptrma_export *export)
{
	bool pins = may_pin(region);
	/* No monitor: only we unmap the heap, and the user must leave a send buffer alone. */
	int ret = pins && !region->block && !export->answer.id.rndv ? monitor(link, region, export)
								    : 0;

	if (ret == -EAGAIN)
		return false;
	export->answer.type = VERBS_REFUSED;
	if (ret)
		FI_WARN_SPARSE(&ptrma_provider, FI_LOG_MR,
			       "%zu bytes are served without RDMA, as %s: %s; memory from "
			       "fi_ptrma_mem_alloc needs no monitor\n",
			       (size_t)region->bounds.len, why_unmonitored(ret), fi_strerror(-ret));
	else if (pins)
		pin(link, region, export);
	return true;
}

static struct verbs_stream *find_importer(struct verbs_link *link, struct importer importer)
{
	const struct verbs_queue *queue = ptrma_verbs_queue_find(link, importer.qp_num);

	return queue && queue->serial == importer.serial ? queue->stream : NULL;
}

/* NULL without memory, or while the program is changing its mappings. */
static const struct ptrma_export *export_to(struct verbs_stream *verbs, struct ptrma_region *region,
					    struct verbs_region_id id)
{
	struct verbs_link *link = verbs_link_of(verbs->stream.link);
	struct ptrma_export *export = region->export;
	struct importer *importers;
	size_t kept = 0;

	if (!export) {
		export = region->export = calloc(1, sizeof(*export));
		if (!export)
			return NULL;
		export->answer = (struct verbs_ctrl){ .type = VERBS_KEY_REQUEST, .id = id };
	}
	if (export->answer.type == VERBS_KEY_REQUEST && !decide(link, region, export))
		return NULL;
	for (size_t i = 0; i < export->importer_count; i++) {
		const struct verbs_stream *other = find_importer(link, export->importers[i]);

		if (other && other != verbs)
			export->importers[kept++] = export->importers[i];
	}
	export->importer_count = kept;
	importers = realloc(export->importers, (export->importer_count + 1) * sizeof(*importers));
	if (!importers)
		return NULL;
	importers[export->importer_count++] =
		(struct importer){ verbs->frames.info.qp_num, verbs->frames.serial };
	export->importers = importers;
	return export;
}

void ptrma_verbs_answer_key_request(struct verbs_stream *verbs, struct verbs_region_id id)
{
	struct verbs_ctrl answer = { .type = VERBS_REFUSED };

	if (verbs->responder && (id.rndv || !verbs->counts_access)) {
		struct ptrma_region *region =
			verbs->stream.link->env->up->region_of(&verbs->stream, id.key, id.rndv);
		const struct ptrma_export *export = region ? export_to(verbs, region, id) : NULL;

		answer = export ? export->answer : (struct verbs_ctrl){ .type = VERBS_ABSENT };
	}
	answer.id = id;
	ptrma_verbs_send_ctrl(verbs, answer);
}

/* The adapter refuses a deregistered key at once. VERBS_FORGET only spares peers that error. */
static bool revoke_key(struct verbs_link *link, struct ptrma_export *export)
{
	int ret = export->mr ? link->device.api.ibv_dereg_mr(export->mr) : 0;

	/* EIO: the device is gone, and its registrations with it. */
	if (ret && ret != EIO)
		return false;
	export->mr = NULL;
	export->answer = (struct verbs_ctrl){ .type = VERBS_KEY_REQUEST, .id = export->answer.id };
	for (size_t i = 0; i < export->importer_count; i++) {
		struct verbs_stream *verbs = find_importer(link, export->importers[i]);

		if (verbs)
			ptrma_verbs_send_ctrl(verbs,
					      (struct verbs_ctrl){ .type = VERBS_FORGET,
								   .id = export->answer.id });
	}
	export->importer_count = 0;
	return true;
}

void ptrma_verbs_revoke_monitored(struct verbs_monitor *monitor)
{
	struct verbs_monitored *range;

	ptrma_list_for_each (&monitor->ranges, range, node) {
		struct ptrma_export *export = container_of(range, struct ptrma_export, monitored);

		if (export->mr)
			revoke_key(container_of(monitor, struct verbs_link, monitor), export);
	}
}

bool ptrma_verbs_withdraw(struct ptrma_link *base, struct ptrma_region *region)
{
	struct verbs_link *link = verbs_link_of(base);
	struct ptrma_export *export = region->export;

	if (!export)
		return true;
	if (!revoke_key(link, export))
		return false;
	region->export = NULL;
	ptrma_verbs_monitor_remove(&link->monitor, &export->monitored);
	free(export->importers);
	free(export);
	return true;
}
