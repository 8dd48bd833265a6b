/* SPDX-License-Identifier: MIT */
/* Opens and closes the links that the settings name. */
#include "link/link.h"

#include "util/log.h"

#include <stdlib.h>

#define SHM_NEEDS "; it needs memfd_create, spare descriptors and a file size limit above 17 MiB"

/* NULL: configure left it out. */
static const struct ptrma_link_ops *const all_ops[PTRMA_LINK_COUNT] = {
	[PTRMA_LINK_SELF] = &ptrma_self_ops,   [PTRMA_LINK_SHM] = &ptrma_shm_ops,
	[PTRMA_LINK_TCP] = &ptrma_tcp_ops,
#ifdef HAVE_VERBS
	[PTRMA_LINK_VERBS] = &ptrma_verbs_ops,
#endif
#ifdef HAVE_PSM2
	[PTRMA_LINK_PSM2] = &ptrma_psm2_ops,
#endif
};

static int open_link(struct ptrma_link_env *env, enum ptrma_link_id id)
{
	const char *name = ptrma_link_names[id];

	if (all_ops[id])
		return all_ops[id]->open(env, &env->links[id]);
	if (env->params.links_named)
		PTRMA_WARN(DOMAIN, "ptrma was built without its %s link (configure --with-%s)",
			   name, name);
	return -FI_ENODEV;
}

int ptrma_links_open(struct ptrma_link_env *env)
{
	enum ptrma_link_id failed = PTRMA_LINK_SELF;
	int ret = open_link(env, PTRMA_LINK_SELF);

	if (ret)
		return ret;
	ptrma_list_init(&env->starved);
	for (unsigned int i = 0; i < env->params.link_count; i++) {
		enum ptrma_link_id id = env->params.links[i];
		int failure = open_link(env, id);

		/* Most hosts have no adapter, and their users have not asked for one. */
		if (!failure || (failure == -FI_ENODEV && !env->params.links_named))
			continue;
		PTRMA_WARN(DOMAIN, "the %s link cannot start: %s%s", ptrma_link_names[id],
			   fi_strerror(-failure), id == PTRMA_LINK_SHM ? SHM_NEEDS : "");
		ret = failure;
		failed = id;
	}
	if (!ret || ptrma_links_use_network(env))
		return 0;
	ptrma_links_close(env);
	if (!env->params.links_named)
		return ret;
	return ptrma_params_refuse(-ret, "FI_PTRMA_LINKS=%.127s is refused; %s cannot start: %s",
				   getenv("FI_PTRMA_LINKS"), ptrma_link_names[failed],
				   fi_strerror(-ret));
}

void ptrma_links_close(struct ptrma_link_env *env)
{
	for (int id = 0; id < PTRMA_LINK_COUNT; id++) {
		if (env->links[id])
			all_ops[id]->close(env->links[id]);
		env->links[id] = NULL;
	}
}
