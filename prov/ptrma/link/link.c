/* SPDX-License-Identifier: MIT */
#include "link/link.h"

#include "base/log.h"

static const struct ptrma_link_ops *const all_ops[PTRMA_LINK_COUNT] = {
	[PTRMA_LINK_SELF] = &ptrma_self_ops,
	[PTRMA_LINK_SHM] = &ptrma_shm_ops,
	[PTRMA_LINK_TCP] = &ptrma_tcp_ops,
};

int ptrma_links_open(struct ptrma_link_env *env)
{
	int ret = ptrma_self_ops.open(env, &env->links[PTRMA_LINK_SELF]);
	bool any = false;

	if (ret)
		return ret;
	for (unsigned int i = 0; i < env->params.link_count; i++) {
		enum ptrma_link_id id = env->params.links[i];

		ret = all_ops[id]->open(env, &env->links[id]);
		if (ret)
			PTRMA_WARN(DOMAIN, "the %s link cannot start: %s", all_ops[id]->name,
				   fi_strerror(-ret));
		any |= !ret;
	}
	if (any || !ret)
		return 0;
	ptrma_links_close(env);
	return ret;
}

void ptrma_links_close(struct ptrma_link_env *env)
{
	for (int id = 0; id < PTRMA_LINK_COUNT; id++) {
		if (env->links[id])
			all_ops[id]->close(env->links[id]);
		env->links[id] = NULL;
	}
}
