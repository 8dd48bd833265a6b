/* SPDX-License-Identifier: MIT */
#include "engine/engine.h"

#include "base/fd.h"
#include "base/log.h"
#include "engine/peer.h"

#include <inttypes.h>

/* Guarded by holding off forks. */
static struct ptrma_list engines = { &engines, &engines };

static void set_listed(struct ptrma_engine *engine, bool listed)
{
	ptrma_fd_hold_forks();
	if (listed)
		ptrma_list_append(&engines, &engine->node);
	else
		ptrma_list_remove(&engine->node);
	ptrma_fd_allow_forks();
}

int ptrma_engine_open(struct ptrma_engine *engine, struct ptrma_control_upcalls *control)
{
	struct ptrma_link_env *env = &engine->env;
	int ret;

	memset(engine, 0, sizeof(*engine));
	ptrma_params_check_names();
	ret = ptrma_params_read(&env->params);
	if (!ret)
		ret = ptrma_stripes_own(&env->stripes, &env->stripes_fd);
	if (ret)
		return ret;
	ret = ptrma_loop_open(&env->loop);
	if (ret)
		goto release_stripes;
	engine->control = control;
	engine->generation = ptrma_fork_generation();
	ptrma_lock_init(&engine->lock);
	ptrma_list_init(&engine->ports);
	ptrma_list_init(&engine->ready);
	ptrma_list_init(&engine->chores);
	ptrma_list_init(&engine->stalled);
	ptrma_heap_init(&env->heap);
	env->heap.lock = &engine->lock;
	ptrma_pool_init(&env->pool, &engine->lock);
	ptrma_pool_tune(&env->pool, env->params.slot_size, (uint32_t)env->params.slot_count,
			env->params.slot_align);
	env->up = &ptrma_peer_upcalls;
	ret = ptrma_links_open(env);
	if (ret)
		goto free_base;
	for (int id = 0, count = 0; id < PTRMA_LINK_COUNT; id++) {
		if (env->links[id] && env->links[id]->ops->poll)
			engine->polled[count++] = env->links[id];
	}
	ret = ptrma_progress_start(engine);
	if (ret)
		goto close_links;
	set_listed(engine, true);
	return 0;

close_links:
	ptrma_links_close(env);
free_base:
	ptrma_pool_destroy(&env->pool);
	ptrma_heap_destroy(&env->heap);
	ptrma_lock_destroy(&engine->lock);
	ptrma_loop_close(&env->loop);
release_stripes:
	ptrma_stripes_release();
	return ret;
}

void ptrma_engine_close(struct ptrma_engine *engine)
{
	set_listed(engine, false);
	ptrma_progress_stop(engine, PTRMA_NEVER);
	ptrma_links_close(&engine->env);
	ptrma_pool_destroy(&engine->env.pool);
	ptrma_heap_destroy(&engine->env.heap);
	ptrma_lock_destroy(&engine->lock);
	ptrma_loop_close(&engine->env.loop);
	ptrma_stripes_release();
}

static struct ptrma_engine *unlist_any(void)
{
	struct ptrma_engine *engine = NULL;

	if (!ptrma_fd_try_hold_forks())
		return NULL;
	if (!ptrma_list_empty(&engines))
		engine = ptrma_list_pop(&engines, struct ptrma_engine, node);
	ptrma_fd_allow_forks();
	return engine;
}

static struct ptrma_port *unfinished_port(struct ptrma_engine *engine)
{
	struct ptrma_port *port;

	ptrma_list_for_each (&engine->ports, port, node) {
		if (!port->finished)
			return port;
	}
	return NULL;
}

static void abandon_links(struct ptrma_engine *engine)
{
	for (int id = 0; id < PTRMA_LINK_COUNT; id++) {
		struct ptrma_link *link = engine->env.links[id];

		if (link && link->ops->abandon)
			link->ops->abandon(link);
	}
}

/* exit() may have been called by a signal handler that interrupted us, so no wait is unbounded. */
void ptrma_engines_abandon(void)
{
	for (struct ptrma_engine *engine; (engine = unlist_any());) {
		if (ptrma_engine_inherited(engine))
			continue;
		if (ptrma_lock_at_exit(&engine->lock, PTRMA_SECOND)) {
			/* Each lets go of the lock, so the list can change. */
			for (struct ptrma_port *port; (port = unfinished_port(engine));)
				ptrma_port_finish(port);
			abandon_links(engine);
			ptrma_unlock(&engine->lock);
		}
		ptrma_progress_stop(engine, PTRMA_SECOND);
	}
}

bool ptrma_engine_inherited(const struct ptrma_engine *engine)
{
	return engine->generation != ptrma_fork_generation();
}

PTRMA_OUT_OF_LINE void ptrma_engine_run_ready(struct ptrma_engine *engine)
{
	for (;;) {
		if (!ptrma_list_empty(&engine->ready)) {
			ptrma_peer_run(ptrma_list_pop(&engine->ready, struct ptrma_peer, work));
		} else if (!ptrma_list_empty(&engine->chores)) {
			struct ptrma_delayed *chore =
				ptrma_list_pop(&engine->chores, struct ptrma_delayed, node);

			chore->run(chore);
		} else {
			return;
		}
	}
}

bool ptrma_engine_poll(struct ptrma_engine *engine, uint64_t now)
{
	bool any = false;

	while (!ptrma_list_empty(&engine->stalled))
		ptrma_list_append(&engine->ready, ptrma_list_shift(&engine->stalled));
	/* Before the links, so that what was held back for batching leaves at once. */
	ptrma_engine_settle(engine);
	for (struct ptrma_link **link = engine->polled; *link; link++) {
		if ((*link)->ops->poll(*link, now)) {
			any = true;
			engine->progress.toiled |= !(*link)->ops->same_host;
			ptrma_engine_settle(engine);
		}
	}
	ptrma_engine_settle(engine);
	return any;
}

void ptrma_engine_attend(struct ptrma_engine *engine, enum ptrma_attention attention)
{
	for (int id = 0; id < PTRMA_LINK_COUNT; id++) {
		struct ptrma_link *link = engine->env.links[id];

		if (link && link->ops->attend)
			link->ops->attend(link, attention);
	}
}

int ptrma_engine_add_region(struct ptrma_engine *engine, struct ptrma_region *region)
{
	int ret = ptrma_regions_add(&engine->env.regions, region);

	if (ret)
		return ret;
	region->block =
		ptrma_heap_find(&engine->env.heap, (void *)region->base, region->extent.len);
	if (region->block)
		region->block->regions++;
	for (int id = 0; id < PTRMA_LINK_COUNT; id++) {
		struct ptrma_link *link = engine->env.links[id];

		if (link && link->ops->publish)
			link->ops->publish(link, region);
	}
	return 0;
}

bool ptrma_engine_withdraw(struct ptrma_engine *engine, struct ptrma_region *region)
{
	bool vacant = true;

	for (int id = 0; id < PTRMA_LINK_COUNT; id++) {
		struct ptrma_link *link = engine->env.links[id];

		if (link && link->ops->withdraw && !link->ops->withdraw(link, region))
			vacant = false;
	}
	return vacant;
}

/* Peers give no notice of leaving a region, as that would slow every access: look again. */
static int end_direct_access(struct ptrma_engine *engine, struct ptrma_region *region)
{
	uint64_t waited = 0;

	for (uint64_t nap = PTRMA_US; !ptrma_engine_withdraw(engine, region);
	     nap = ptrma_min(2 * nap, 10 * PTRMA_MS)) {
		struct timespec time = ptrma_timespec(nap);

		if (waited >= engine->env.params.timeout)
			return PTRMA_FAIL(
				FI_EBUSY, MR,
				"a stopped peer is still inside the region with key %#" PRIx64,
				region->key);
		ptrma_engine_settle(engine);
		ptrma_unlock(&engine->lock);
		while (nanosleep(&time, &time) && errno == EINTR)
			;
		ptrma_lock(&engine->lock);
		waited += nap;
	}
	/* A link may have sent word to peers. */
	ptrma_engine_settle(engine);
	return 0;
}

static void cut_streams(struct ptrma_engine *engine, struct ptrma_region *region)
{
	struct ptrma_port *port;
	struct ptrma_peer *peer;

	ptrma_list_for_each (&engine->ports, port, node) {
		ptrma_list_for_each (&port->peers, peer, node)
			ptrma_target_cut_streams(peer, region);
	}
}

int ptrma_engine_remove_region(struct ptrma_engine *engine, struct ptrma_region *region)
{
	int ret;

	if (ptrma_regions_find(&engine->env.regions, region->key) == region)
		ptrma_regions_remove(&engine->env.regions, region);
	if (region->streams)
		cut_streams(engine, region);
	ret = end_direct_access(engine, region);
	if (!ret && region->block)
		region->block->regions--;
	return ret;
}

int ptrma_engine_count_region(struct ptrma_engine *engine, struct ptrma_region *region,
			      void *counter)
{
	int ret = end_direct_access(engine, region);

	if (!ret)
		region->counter = counter;
	return ret;
}
