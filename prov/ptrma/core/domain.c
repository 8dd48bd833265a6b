/* SPDX-License-Identifier: MIT */
#include "core/domain.h"

#include "core/conn.h"
#include "util/fd.h"

/* Guarded by holding off forks. */
static struct ptrma_list domains = { &domains, &domains };

static void set_listed(struct ptrma_domain *domain, bool listed)
{
	ptrma_fd_hold_forks();
	if (listed)
		ptrma_list_append(&domains, &domain->node);
	else
		ptrma_list_remove(&domain->node);
	ptrma_fd_allow_forks();
}

int ptrma_domain_open(struct ptrma_domain *domain, struct ptrma_control_upcalls *control)
{
	struct ptrma_link_env *env = &domain->env;
	int ret;

	memset(domain, 0, sizeof(*domain));
	ptrma_params_check_names();
	ret = ptrma_params_read(&env->params);
	if (!ret)
		ret = ptrma_stripes_own(&env->stripes, &env->stripes_fd);
	if (ret)
		return ret;
	ret = ptrma_loop_open(&env->loop);
	if (ret)
		goto release_stripes;
	domain->control = control;
	domain->generation = ptrma_fork_generation();
	ptrma_lock_init(&domain->lock);
	ptrma_list_init(&domain->eps);
	ptrma_list_init(&domain->ready);
	ptrma_list_init(&domain->deferred);
	ptrma_list_init(&domain->stalled);
	ptrma_heap_init(&env->heap, &env->loop, &domain->lock);
	ptrma_pool_init(&env->pool, &domain->lock);
	ptrma_pool_tune(&env->pool, env->params.slot_size, (uint32_t)env->params.slot_count,
			env->params.slot_align);
	env->up = &ptrma_conn_upcalls;
	ret = ptrma_links_open(env);
	if (ret)
		goto free_base;
	for (int id = 0, count = 0; id < PTRMA_LINK_COUNT; id++) {
		if (env->links[id] && env->links[id]->ops->poll)
			domain->polled[count++] = env->links[id];
	}
	ret = ptrma_progress_start(domain);
	if (ret)
		goto close_links;
	set_listed(domain, true);
	return 0;

close_links:
	ptrma_links_close(env);
free_base:
	ptrma_pool_destroy(&env->pool);
	ptrma_heap_destroy(&env->heap);
	ptrma_lock_destroy(&domain->lock);
	ptrma_loop_close(&env->loop);
release_stripes:
	ptrma_stripes_release();
	return ret;
}

void ptrma_domain_close(struct ptrma_domain *domain)
{
	set_listed(domain, false);
	ptrma_progress_stop(domain, PTRMA_NEVER);
	ptrma_links_close(&domain->env);
	ptrma_pool_destroy(&domain->env.pool);
	ptrma_heap_destroy(&domain->env.heap);
	ptrma_lock_destroy(&domain->lock);
	ptrma_loop_close(&domain->env.loop);
	ptrma_stripes_release();
}

static struct ptrma_domain *unlist_any(void)
{
	struct ptrma_domain *domain = NULL;

	if (!ptrma_fd_try_hold_forks())
		return NULL;
	if (!ptrma_list_empty(&domains))
		domain = ptrma_list_pop(&domains, struct ptrma_domain, node);
	ptrma_fd_allow_forks();
	return domain;
}

static struct ptrma_ep *unfinished_ep(struct ptrma_domain *domain)
{
	struct ptrma_ep *ep;

	ptrma_list_for_each (&domain->eps, ep, node) {
		if (!ep->finished)
			return ep;
	}
	return NULL;
}

static void abandon_links(struct ptrma_domain *domain)
{
	ptrma_for_each_link (&domain->env, link) {
		if (link->ops->abandon)
			link->ops->abandon(link);
	}
}

/*
 * Lists the engines that can still serve, and returns whether all can. exit() may have been called
 * by a signal handler that interrupted us, and so holds a lock.
 */
static bool gather_domains(struct ptrma_list *serving)
{
	bool all = true;

	for (struct ptrma_domain *domain; (domain = unlist_any());) {
		if (ptrma_domain_inherited(domain))
			continue;
		if (ptrma_lock_at_exit(&domain->lock, PTRMA_SECOND)) {
			ptrma_list_append(serving, &domain->node);
			ptrma_unlock(&domain->lock);
		} else {
			ptrma_progress_stop(domain, PTRMA_SECOND);
			all = false;
		}
	}
	return all;
}

static void finish_eps(struct ptrma_domain *domain, bool impatient)
{
	if (!ptrma_lock_at_exit(&domain->lock, PTRMA_SECOND))
		return;
	domain->impatient = impatient;
	/* Each lets go of the lock, so the list can change. */
	for (struct ptrma_ep *ep; (ep = unfinished_ep(domain));)
		ptrma_ep_finish(ep);
	ptrma_unlock(&domain->lock);
}

void ptrma_domains_abandon(void)
{
	struct ptrma_list serving, finished;
	struct ptrma_domain *domain;
	bool impatient;

	ptrma_list_init(&serving);
	ptrma_list_init(&finished);
	/* One that cannot serve may be the target of our injects, or of a peer that exits alike. */
	impatient = !gather_domains(&serving);
	/* All go on serving until all have finished, since one may be the target of another. */
	while (!ptrma_list_empty(&serving)) {
		domain = ptrma_list_pop(&serving, struct ptrma_domain, node);
		finish_eps(domain, impatient);
		ptrma_list_append(&finished, &domain->node);
	}
	while (!ptrma_list_empty(&finished)) {
		domain = ptrma_list_pop(&finished, struct ptrma_domain, node);
		if (ptrma_lock_at_exit(&domain->lock, PTRMA_SECOND)) {
			abandon_links(domain);
			ptrma_unlock(&domain->lock);
		}
		ptrma_progress_stop(domain, PTRMA_SECOND);
	}
}

bool ptrma_domain_inherited(const struct ptrma_domain *domain)
{
	return domain->generation != ptrma_fork_generation();
}

PTRMA_OUT_OF_LINE void ptrma_domain_run_ready(struct ptrma_domain *domain)
{
	for (;;) {
		if (!ptrma_list_empty(&domain->ready)) {
			ptrma_conn_run(ptrma_list_pop(&domain->ready, struct ptrma_conn, work));
		} else if (!ptrma_list_empty(&domain->deferred)) {
			struct ptrma_delayed *work =
				ptrma_list_pop(&domain->deferred, struct ptrma_delayed, node);

			work->run(work);
		} else {
			return;
		}
	}
}

bool ptrma_domain_poll(struct ptrma_domain *domain, uint64_t now)
{
	bool any = false;

	while (!ptrma_list_empty(&domain->stalled))
		ptrma_list_append(&domain->ready, ptrma_list_shift(&domain->stalled));
	/* Before the links, so that what was held back for batching leaves at once. */
	ptrma_domain_drain(domain);
	for (struct ptrma_link **link = domain->polled; *link; link++) {
		if ((*link)->ops->poll(*link, now)) {
			any = true;
			domain->progress.did_work |= !(*link)->ops->same_host;
			ptrma_domain_drain(domain);
		}
	}
	ptrma_domain_drain(domain);
	return any;
}

void ptrma_domain_set_poll_state(struct ptrma_domain *domain, enum ptrma_poll_state poll_state)
{
	ptrma_for_each_link (&domain->env, link) {
		if (link->ops->set_poll_state)
			link->ops->set_poll_state(link, poll_state);
	}
}
