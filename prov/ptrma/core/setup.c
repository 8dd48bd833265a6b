/* SPDX-License-Identifier: MIT */
/* Opens and closes domains, opens endpoints, and finishes what is still open at exit. */
#include "core/batch.h"
#include "core/internal.h"
#include "util/log.h"

#include "link/connect/routes.h"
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

static int open_links(struct ptrma_domain *domain)
{
	struct ptrma_link_env *env = &domain->env;
	size_t polled = 0;
	int ret;

	env->up = &ptrma_conn_upcalls;
	ret = ptrma_links_open(env);
	if (ret)
		return ret;
	ptrma_for_each_link (env, link) {
		if (link->ops->poll)
			domain->polled[polled++] = link;
	}
	ret = ptrma_progress_start(domain);
	if (ret)
		ptrma_links_close(env);
	return ret;
}

static void free_resources(struct ptrma_domain *domain)
{
	ptrma_routes_free(&domain->env.routes);
	ptrma_pool_destroy(&domain->env.pool);
	ptrma_local_close(&domain->env.local);
	ptrma_lock_destroy(&domain->lock);
	ptrma_loop_close(&domain->env.loop);
}

int ptrma_domain_open(struct ptrma_domain *domain, struct ptrma_channel_upcalls *channel)
{
	struct ptrma_link_env *env = &domain->env;
	int ret;

	memset(domain, 0, sizeof(*domain));
	ptrma_params_check_names();
	if ((ret = ptrma_params_read(&env->params)) || (ret = ptrma_loop_open(&env->loop)))
		return ret;
	ret = ptrma_local_open(&env->local, &env->params, &env->loop, &domain->lock);
	if (ret) {
		ptrma_loop_close(&env->loop);
		return ret;
	}
	domain->channel = channel;
	domain->generation = ptrma_fork_generation();
	ptrma_lock_init(&domain->lock);
	ptrma_list_init(&domain->eps);
	ptrma_list_init(&domain->inner_locks);
	ptrma_list_init(&domain->ready);
	ptrma_list_init(&domain->deferred);
	ptrma_list_init(&domain->stalled);
	ptrma_batches_init(domain);
	env->maps_fd = -1;
	ptrma_pool_init(&env->pool, &domain->lock);
	ptrma_pool_tune(&env->pool, env->params.slot_size, (uint32_t)env->params.slot_count,
			env->params.slot_align);
	ret = open_links(domain);
	if (ret)
		free_resources(domain);
	else
		set_listed(domain, true);
	return ret;
}

void ptrma_domain_close(struct ptrma_domain *domain)
{
	set_listed(domain, false);
	ptrma_progress_stop(domain, PTRMA_NEVER);
	ptrma_fd_close(&domain->progress.wake_fd);
	assert(ptrma_list_empty(&domain->eps) && !domain->outstanding);
	ptrma_links_close(&domain->env);
	ptrma_fd_close(&domain->env.maps_fd);
	free_resources(domain);
}

static void append_stats(struct ptrma_timer *timer)
{
	struct ptrma_ep *ep = container_of(timer, struct ptrma_ep, report);
	struct ptrma_link_env *env = &ep->domain->env;

	ptrma_ep_append_stats(ep);
	if (*env->params.stats && env->params.stats_interval)
		ptrma_timer_start(&env->loop, timer, env->params.stats_interval);
}

int ptrma_ep_open(struct ptrma_ep *ep, struct ptrma_domain *domain,
		  const struct ptrma_ep_upcalls *up, const struct ptrma_listener_attr *attr,
		  size_t tx_depth)
{
	int ret;

	assert(ptrma_lock_held(&domain->lock));
	*ep = (struct ptrma_ep){ .domain = domain,
				 .up = up,
				 .remote_gets = { .ep = ep, .queue = PTRMA_QUEUE_RNDV },
				 .tx_depth = tx_depth };
	ret = ptrma_listener_open(&ep->listener, &domain->env, attr);
	if (ret)
		return ret;
	ep->listener.stream_attr.stats = &ep->stats;
	ep->listener.stream_attr.counting = &ep->counting;
	ep->listener.stream_attr.tclass = attr->tclass;
	ep->listener.accepted = ptrma_conn_accepted;
	ptrma_list_init(&ep->counting.peers);
	ptrma_list_init(&ep->conns);
	ptrma_list_init(&ep->silent_conns);
	ptrma_list_init(&ep->txs);
	ptrma_list_init(&ep->spare_ops);
	ptrma_list_init(&ep->closers);
	ptrma_list_append(&domain->eps, &ep->node);
	ptrma_timer_init(&ep->report, append_stats);
	/* The first line comes now, so that the file tells of a process that is killed. */
	append_stats(&ep->report);
	return 0;
}

int ptrma_ep_set_address(struct ptrma_ep *ep, const union ptrma_address *address)
{
	const struct ptrma_listener_attr attr = { .address = address, .type = ep->listener.type };
	struct ptrma_listener other;
	struct ptrma_name name;
	int ret;

	ptrma_name_of_address(&name, address);
	if (ptrma_listener_is(&ep->listener, &name))
		return 0;
	ret = ptrma_listener_open(&other, &ep->domain->env, &attr);
	if (ret)
		return ret;
	/* The statistics go by the name, and would show the old one as an aborted endpoint. */
	ep->stats.final = true;
	ptrma_ep_append_stats(ep);
	ep->stats.final = false;
	ptrma_listener_take_over(&ep->listener, &other);
	ptrma_listener_close(&other);
	ptrma_ep_append_stats(ep);
	return 0;
}

/* A peer's adapter tells nobody when it uses a key. It has to ask again for one that is revoked. */
static int revoke_keys(struct ptrma_link *link)
{
	for (struct ptrma_region *region = link->env->regions.by_key; region;
	     region = region->hh.next) {
		if (!link->ops->rdma->withdraw(link, region))
			return PTRMA_FAIL(FI_EIO, EP_CTRL,
					  "the %s adapter keeps a region open to uncounted access",
					  link->ops->name);
	}
	return 0;
}

int ptrma_ep_count_access(struct ptrma_ep *ep)
{
	int ret;

	if (ep->counting.on)
		return 0;
	ptrma_for_each_link (&ep->domain->env, link) {
		if (link->ops->rdma && !ptrma_list_empty(&ep->conns) && (ret = revoke_keys(link)))
			return ret;
	}
	ptrma_counting_start(&ep->counting);
	return 0;
}

int ptrma_ep_enable(struct ptrma_ep *ep)
{
	return ptrma_listener_start(&ep->listener);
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

/*
 * A signal handler may have called exit() in the middle of one of our calls. That call never ends,
 * so finishing the domain would wait for ever for its lock or its hazard pointer.
 */
static bool can_finish(struct ptrma_domain *domain)
{
	struct ptrma_inner_lock *inner;
	bool idle;

	if (!ptrma_lock_at_exit(&domain->lock, PTRMA_SECOND))
		return false;
	idle = ptrma_hazards_drain(&domain->env.local.hazards, 0, 0,
				   ptrma_run_time() + PTRMA_SECOND);
	ptrma_list_for_each (&domain->inner_locks, inner, node) {
		idle = idle && ptrma_lock_at_exit(&inner->lock, PTRMA_SECOND);
		if (idle)
			ptrma_unlock(&inner->lock);
	}
	ptrma_unlock(&domain->lock);
	return idle;
}

/* Lists the domains that can still serve, and returns whether all can. */
static bool gather_domains(struct ptrma_list *serving)
{
	bool all = true;

	for (struct ptrma_domain *domain; (domain = unlist_any());) {
		if (ptrma_domain_inherited(domain))
			continue;
		if (can_finish(domain)) {
			ptrma_list_append(serving, &domain->node);
		} else {
			ptrma_progress_stop(domain, PTRMA_SECOND);
			all = false;
		}
	}
	return all;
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

static void finish_eps(struct ptrma_domain *domain, bool impatient)
{
	if (!ptrma_lock_at_exit(&domain->lock, PTRMA_SECOND))
		return;
	domain->impatient = impatient;
	/* Each lets go of the mutex, so the list can change. */
	for (struct ptrma_ep *ep; (ep = unfinished_ep(domain));)
		ptrma_ep_finish(ep);
	ptrma_unlock(&domain->lock);
}

static void abandon_links(struct ptrma_domain *domain)
{
	if (!ptrma_lock_at_exit(&domain->lock, PTRMA_SECOND))
		return;
	ptrma_for_each_link (&domain->env, link) {
		if (link->ops->abandon)
			link->ops->abandon(link);
	}
	ptrma_unlock(&domain->lock);
}

void ptrma_domains_abandon(void)
{
	struct ptrma_list serving;
	struct ptrma_domain *domain;
	bool impatient;

	ptrma_list_init(&serving);
	/* One that cannot serve may be the target of our injects, or of a peer that exits alike. */
	impatient = !gather_domains(&serving);
	/* All go on serving until all have finished, since one may be the target of another. */
	ptrma_list_for_each (&serving, domain, node)
		finish_eps(domain, impatient);
	ptrma_list_for_each (&serving, domain, node) {
		ptrma_list_remove(&domain->node);
		abandon_links(domain);
		ptrma_progress_stop(domain, PTRMA_SECOND);
	}
}
