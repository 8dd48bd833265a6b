/* SPDX-License-Identifier: MIT */
/*
 * The target's side of RDMA. It pins a block of a region when a peer first asks for its key, and
 * unpins it when the region is closed or the program replaces some of its pages.
 */

#include "link/verbs/internal.h"

#include "util/log.h"

#include <stdlib.h>

/* Of one region. It bounds what peers can make us hold for a whole address space. */
#define BLOCKS_MAX 65536

/* A connection that has been given the answer. Named by its frame queue, as it may be gone. */
struct importer {
	uint32_t qp_num, serial;
};

struct block {
	struct verbs_ctrl answer; /* VERBS_KEY_REQUEST until it is decided */
	struct verbs_pin *pin;
	bool cached; /* the pin is the cache's */
	size_t importer_count;
	struct importer *importers;
	UT_hash_handle hh;
};

struct ptrma_export {
	struct block *blocks;
	struct verbs_monitored monitored;
};

struct waiting_request {
	struct ptrma_list node;
	struct verbs_stream *verbs;
	struct verbs_ctrl ask;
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

static bool may_pin(const struct ptrma_region *region)
{
	return !region->counter && !region->attached && !ptrma_region_unbounded(region);
}

/* No event tells of shmdt(), or that some process has truncated a file or punched a hole in it. */
static int monitor(struct verbs_link *link, const struct ptrma_region *region)
{
	struct verbs_monitored *range = &region->export->monitored;
	const uint64_t page = ptrma_page_size();

	if (ptrma_region_aliased(region, region->bounds.start, region->bounds.len))
		return -EOPNOTSUPP;
	/* The cache's userfaultfd may have some of the pages. */
	if (!range->node.next)
		ptrma_verbs_cache_forget(link, region->base / page * page,
					 ptrma_round_up(region->base + region->bounds.len, page));
	return ptrma_verbs_monitor_add(&link->monitor, range, region->base, region->bounds.len);
}

/* 0 if the adapter will keep seeing the program's pages; -EAGAIN if that is not known just now. */
static int secure_pages(struct verbs_link *link, const struct ptrma_region *region, bool rndv)
{
	/* Our heap and an allocator's file stay mapped, and a fork leaves their pages in place. */
	if (region->block || region->mappable)
		return 0;
	if (!link->device.copies_on_fork)
		return -ENOSYS;
	/* The user must leave a send buffer alone. */
	return rndv ? 0 : monitor(link, region);
}

static const char *why_insecure(int code)
{
	if (code == -ENOSYS)
		return "this system cannot keep them safe from a fork or a change of mapping";
	if (code == -EOPNOTSUPP)
		return "a shared mapping can lose its pages unnoticed";
	return code == -ESTALE ? "the program has replaced their pages"
			       : "userfaultfd cannot monitor them";
}

/* The part of the block that lies in the region. The access begins in both. */
static struct verbs_pin_attr describe(const struct ptrma_region *region,
				      const struct verbs_ctrl *ask)
{
	const struct ptrma_bounds *bounds = &region->bounds;
	const uint64_t addr = ask->bounds.start;
	const uint64_t before = addr - ptrma_max(ask->id.start, bounds->start);
	const uint64_t after = ptrma_min(ask->id.size - (addr - ask->id.start),
					 bounds->len - (addr - bounds->start));
	struct verbs_pin_attr attr = { .len = before + after,
				       .needed = (uintptr_t)ptrma_region_at(region, addr),
				       .needed_len = ptrma_min(ask->bounds.len, after) };

	attr.base = attr.needed - before;
	if (bounds->rights & FI_REMOTE_READ)
		attr.access |= IBV_ACCESS_REMOTE_READ;
	if (bounds->rights & FI_REMOTE_WRITE)
		attr.access |= IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE;
	return attr;
}

/* A cached key outlives the message, so only a trusted peer gets one. */
static void start_pinning(struct verbs_stream *verbs, const struct ptrma_region *region,
			  struct block *block, const struct verbs_ctrl *ask, bool may_cache)
{
	struct verbs_link *link = verbs_link_of(verbs->stream.link);
	const struct verbs_pin_attr attr = describe(region, ask);
	int ret = secure_pages(link, region, ask->id.rndv);

	if (ret == -EAGAIN)
		return;
	if (ret) {
		FI_WARN_SPARSE(&ptrma_provider, FI_LOG_MR,
			       "%zu bytes are served without RDMA, as %s: %s; memory from "
			       "fi_ptrma_mem_alloc has no such limit\n",
			       (size_t)region->bounds.len, why_insecure(ret), fi_strerror(-ret));
		block->answer.type = VERBS_REFUSED;
		return;
	}
	if (may_cache && ask->id.rndv && verbs->stream.trusted && attr.needed_len == attr.len)
		block->pin = ptrma_verbs_cache_get(link, attr.base, attr.len, attr.access);
	block->cached = block->pin;
	if (block->cached)
		block->pin->users++;
	else
		block->pin = ptrma_verbs_pin(&link->pinner, &attr);
}

static void conclude(const struct ptrma_region *region, struct block *block)
{
	const struct verbs_pin *pin = block->pin;

	if (pin->mr) {
		block->answer.type = VERBS_KEY;
		block->answer.rkey = pin->mr->rkey;
		block->answer.iova = pin->iova + (region->base - pin->attr.base);
		block->answer.bounds = region->bounds;
	} else if (pin->error == ENODATA && block->answer.id.size > VERBS_BLOCK_MIN) {
		block->answer.type = VERBS_SPARSE;
	} else {
		FI_WARN_SPARSE(
			&ptrma_provider, FI_LOG_MR,
			"%zu bytes cannot be pinned, and are served without RDMA: %s; see the "
			"limit on locked memory (ulimit -l)\n",
			pin->attr.len, fi_strerror(pin->error));
		block->answer.type = VERBS_REFUSED;
	}
}

static bool is_decided(const struct block *block)
{
	return block->answer.type != VERBS_KEY_REQUEST;
}

/* It stays undecided while it is being pinned, and without a pin if that cannot begin just now. */
static void decide(struct verbs_stream *verbs, const struct ptrma_region *region,
		   struct block *block, const struct verbs_ctrl *ask)
{
	if (!may_pin(region)) {
		block->answer.type = VERBS_REFUSED;
		return;
	}
	if (!block->pin) {
		start_pinning(verbs, region, block, ask, true);
	} else if (block->cached && verbs_pin_failed(block->pin)) {
		ptrma_verbs_pin_put(&verbs_link_of(verbs->stream.link)->pinner, block->pin);
		block->pin = NULL;
		start_pinning(verbs, region, block, ask, false);
	}
	if (block->pin && block->pin->done)
		conclude(region, block);
}

/* NULL without room for it. */
static struct block *find_or_add_block(struct ptrma_region *region, struct verbs_block_id id)
{
	struct ptrma_export *export = region->export;
	struct block *block;

	if (!export && !(export = region->export = calloc(1, sizeof(*export))))
		return NULL;
	HASH_FIND(hh, export->blocks, &id, sizeof(id), block);
	if (block || HASH_COUNT(export->blocks) == BLOCKS_MAX ||
	    !(block = calloc(1, sizeof(*block))))
		return block;
	block->answer = (struct verbs_ctrl){ .type = VERBS_KEY_REQUEST, .id = id };
	HASH_ADD(hh, export->blocks, answer.id, sizeof(id), block);
	if (PTRMA_HASH_ADDED(block))
		return block;
	free(block);
	return NULL;
}

static struct verbs_stream *find_importer(struct verbs_link *link, struct importer importer)
{
	const struct verbs_queue *queue = ptrma_verbs_queue_find(link, importer.qp_num);

	return queue && queue->serial == importer.serial ? queue->stream : NULL;
}

/* False without memory. */
static bool add_importer(struct verbs_stream *verbs, struct block *block)
{
	struct verbs_link *link = verbs_link_of(verbs->stream.link);
	struct importer *importers;
	size_t kept = 0;

	for (size_t i = 0; i < block->importer_count; i++) {
		const struct verbs_stream *other = find_importer(link, block->importers[i]);

		if (other && other != verbs)
			block->importers[kept++] = block->importers[i];
	}
	block->importer_count = kept;
	importers = realloc(block->importers, (kept + 1) * sizeof(*importers));
	if (!importers)
		return false;
	importers[block->importer_count++] =
		(struct importer){ verbs->frames.info.qp_num, verbs->frames.serial };
	block->importers = importers;
	return true;
}

/* Its type is VERBS_KEY_REQUEST while the block is being pinned. */
static struct verbs_ctrl answer_to(struct verbs_stream *verbs, const struct verbs_ctrl *ask)
{
	const struct verbs_ctrl absent = { .type = VERBS_ABSENT, .id = ask->id };
	struct ptrma_region *region;
	struct block *block;

	if (!verbs->responder || (!ask->id.rndv && verbs->counting->on))
		return (struct verbs_ctrl){ .type = VERBS_REFUSED, .id = ask->id };
	region = verbs->stream.link->env->up->region_of(&verbs->stream, ask->id.key, ask->id.rndv);
	if (!region ||
	    ptrma_bounds_check(&region->bounds, ask->bounds.start, ask->bounds.len,
			       ask->bounds.rights) ||
	    !(block = find_or_add_block(region, ask->id)))
		return absent;
	if (!is_decided(block))
		decide(verbs, region, block, ask);
	if (is_decided(block) ? add_importer(verbs, block) : !!block->pin)
		return block->answer;
	return absent;
}

static bool is_valid(const struct verbs_ctrl *ask)
{
	uint32_t size = VERBS_BLOCK_MAX;

	while (size > VERBS_BLOCK_MIN && size != ask->id.size)
		size /= VERBS_BLOCK_RATIO;
	return ask->id.size == size && ask->id.start == ask->bounds.start / size * size &&
	       ask->id.rndv <= 1 && ask->bounds.len;
}

void ptrma_verbs_answer_key_request(struct verbs_stream *verbs, const struct verbs_ctrl *ask)
{
	struct waiting_request *waiting;
	struct verbs_ctrl answer;

	if (!is_valid(ask) || verbs->answers > VERBS_KEY_REQUESTS_MAX) {
		ptrma_verbs_fail(verbs, PTRMA_PROTOCOL);
		return;
	}
	answer = answer_to(verbs, ask);
	if (answer.type != VERBS_KEY_REQUEST) {
		ptrma_verbs_send_ctrl(verbs, answer);
	} else if ((waiting = malloc(sizeof(*waiting)))) {
		*waiting = (struct waiting_request){ .verbs = verbs, .ask = *ask };
		ptrma_list_append(&verbs_link_of(verbs->stream.link)->key_requests, &waiting->node);
		verbs->answers++;
	} else {
		ptrma_verbs_fail(verbs, PTRMA_NO_MEMORY);
	}
}

static void drop_request(struct waiting_request *waiting)
{
	waiting->verbs->answers--;
	ptrma_list_remove(&waiting->node);
	free(waiting);
}

/* Each is judged anew, as its region may have been closed or replaced meanwhile. */
void ptrma_verbs_answer_waiting(struct verbs_pinner *pinner)
{
	struct verbs_link *link = container_of(pinner, struct verbs_link, pinner);
	struct waiting_request *waiting;

	ptrma_list_for_each (&link->key_requests, waiting, node) {
		struct verbs_stream *verbs = waiting->verbs;
		struct verbs_ctrl answer;

		if (verbs->closed)
			continue;
		answer = answer_to(verbs, &waiting->ask);
		if (answer.type == VERBS_KEY_REQUEST)
			continue;
		drop_request(waiting);
		ptrma_verbs_send_ctrl(verbs, answer);
	}
}

void ptrma_verbs_drop_key_requests(struct verbs_stream *verbs)
{
	struct waiting_request *waiting;

	ptrma_list_for_each (&verbs_link_of(verbs->stream.link)->key_requests, waiting, node) {
		if (waiting->verbs == verbs)
			drop_request(waiting);
	}
}

/* The adapter refuses a deregistered key at once. VERBS_FORGET only spares peers that error. */
static void free_block(struct verbs_link *link, struct block *block)
{
	const struct verbs_ctrl forget = { .type = VERBS_FORGET, .id = block->answer.id };

	for (size_t i = 0; i < block->importer_count; i++) {
		struct verbs_stream *verbs = find_importer(link, block->importers[i]);

		if (verbs)
			ptrma_verbs_send_ctrl(verbs, forget);
	}
	if (block->pin)
		ptrma_verbs_pin_put(&link->pinner, block->pin);
	free(block->importers);
	free(block);
}

/* Nobody will learn the key or the address of a pin that is not done yet. */
static bool revoke_all(struct verbs_link *link, struct ptrma_export *export)
{
	struct block *block, *next;
	bool all = true;

	/* Buffers in the region rely on its being monitored. */
	if (export->monitored.node.next)
		ptrma_verbs_cache_forget(link, export->monitored.start, export->monitored.end);
	for (block = export->blocks; block; block = block->hh.next) {
		if (block->pin && !block->cached)
			all &= ptrma_verbs_pin_revoke(&link->pinner, block->pin);
	}
	if (!all)
		return false;
	block = export->blocks;
	HASH_CLEAR(hh, export->blocks);
	for (; block; block = next) {
		next = block->hh.next;
		free_block(link, block);
	}
	return true;
}

void ptrma_verbs_revoke_monitored(struct verbs_monitor *monitor)
{
	struct verbs_monitored *range;

	ptrma_list_for_each (&monitor->ranges, range, node)
		revoke_all(container_of(monitor, struct verbs_link, monitor),
			   container_of(range, struct ptrma_export, monitored));
}

bool ptrma_verbs_withdraw(struct ptrma_link *base, struct ptrma_region *region)
{
	struct verbs_link *link = verbs_link_of(base);
	struct ptrma_export *export = region->export;

	if (!export)
		return true;
	if (!revoke_all(link, export))
		return false;
	region->export = NULL;
	ptrma_verbs_monitor_remove(&link->monitor, &export->monitored);
	free(export);
	return true;
}
