/* SPDX-License-Identifier: MIT */
#include "core/domain.h"

#include "util/fd.h"

bool ptrma_domain_inherited(const struct ptrma_domain *domain)
{
	return domain->generation != ptrma_fork_generation();
}

PTRMA_OUT_OF_LINE void ptrma_domain_run_work(struct ptrma_domain *domain)
{
	for (;;) {
		struct ptrma_list *list =
			ptrma_list_empty(&domain->ready) ? &domain->deferred : &domain->ready;
		struct ptrma_work *work;

		if (ptrma_list_empty(list))
			return;
		work = ptrma_list_pop(list, struct ptrma_work, node);
		work->run(work);
	}
}

static inline bool poll_links(struct ptrma_domain *domain, uint64_t now, bool is_armed)
{
	bool any = false;

	while (!ptrma_list_empty(&domain->stalled))
		ptrma_list_append(&domain->ready, ptrma_list_shift(&domain->stalled));
	/* Before the links, so that frames which were waiting to share a write leave at once. */
	ptrma_domain_drain(domain);
	for (struct ptrma_link **link = domain->polled; *link; link++) {
		if (is_armed && (*link)->ops->input_fd)
			continue;
		if ((*link)->ops->poll(*link, now)) {
			any = true;
			domain->progress.did_work |= !(*link)->ops->same_host;
			ptrma_domain_drain(domain);
		}
	}
	ptrma_domain_drain(domain);
	return any;
}

bool ptrma_domain_poll(struct ptrma_domain *domain, uint64_t now)
{
	return poll_links(domain, now, false);
}

void ptrma_domain_poll_armed(struct ptrma_domain *domain, uint64_t now)
{
	poll_links(domain, now, true);
}

void ptrma_domain_set_poll_state_but(struct ptrma_domain *domain, enum ptrma_poll_state poll_state,
				     const struct ptrma_link *spared)
{
	assert(ptrma_lock_held(&domain->lock));
	ptrma_for_each_link (&domain->env, link) {
		if (link->ops->set_poll_state && link != spared)
			link->ops->set_poll_state(link, poll_state);
	}
}
