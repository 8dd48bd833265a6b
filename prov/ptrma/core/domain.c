/* SPDX-License-Identifier: MIT */
#include "core/domain.h"

#include "core/conn.h"
#include "util/fd.h"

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
	ptrma_heap_init(&env->heap, &env->loop, &engine->lock);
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
	ptrma_for_each_link (&engine->env, link) {
		if (link->ops->abandon)
			link->ops->abandon(link);
	}
}

/*
 * Lists the engines that can still serve, and returns whether all can. exit() may have been called
 * by a signal handler that interrupted us, and so holds a lock.
 */
static bool gather_engines(struct ptrma_list *serving)
{
	bool all = true;

	for (struct ptrma_engine *engine; (engine = unlist_any());) {
		if (ptrma_engine_inherited(engine))
			continue;
		if (ptrma_lock_at_exit(&engine->lock, PTRMA_SECOND)) {
			ptrma_list_append(serving, &engine->node);
			ptrma_unlock(&engine->lock);
		} else {
			ptrma_progress_stop(engine, PTRMA_SECOND);
			all = false;
		}
	}
	return all;
}

static void finish_ports(struct ptrma_engine *engine, bool impatient)
{
	if (!ptrma_lock_at_exit(&engine->lock, PTRMA_SECOND))
		return;
	engine->impatient = impatient;
	/* Each lets go of the lock, so the list can change. */
	for (struct ptrma_port *port; (port = unfinished_port(engine));)
		ptrma_port_finish(port);
	ptrma_unlock(&engine->lock);
}

void ptrma_engines_abandon(void)
{
	struct ptrma_list serving, finished;
	struct ptrma_engine *engine;
	bool impatient;

	ptrma_list_init(&serving);
	ptrma_list_init(&finished);
	/* One that cannot serve may be the target of our injects, or of a peer that exits alike. */
	impatient = !gather_engines(&serving);
	/* All go on serving until all have finished, since one may be the target of another. */
	while (!ptrma_list_empty(&serving)) {
		engine = ptrma_list_pop(&serving, struct ptrma_engine, node);
		finish_ports(engine, impatient);
		ptrma_list_append(&finished, &engine->node);
	}
	while (!ptrma_list_empty(&finished)) {
		engine = ptrma_list_pop(&finished, struct ptrma_engine, node);
		if (ptrma_lock_at_exit(&engine->lock, PTRMA_SECOND)) {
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
	ptrma_for_each_link (&engine->env, link) {
		if (link->ops->attend)
			link->ops->attend(link, attention);
	}
}
