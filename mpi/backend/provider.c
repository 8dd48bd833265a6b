/* SPDX-License-Identifier: MIT */
#include "provider.h"

#include <dlfcn.h>
#include <pthread.h>
#include <rdma/fi_errno.h>
#include <rdma/providers/fi_prov.h>
#include <string.h>

#define API_VERSION FI_VERSION(1, 17)

static const struct fi_provider *provider;

bool provider_load(const char *path, struct failure *failure)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	void *library = dlopen(path, RTLD_NOW);
	struct fi_provider *(*entry)(void) = library ? dlsym(library, "fi_prov_ini") : NULL;

	if (!entry) {
		failure->step = "cannot load the provider";
		snprintf(failure->cause, sizeof(failure->cause), "%s", dlerror());
		return false;
	}
	pthread_mutex_lock(&lock);
	if (!provider)
		provider = entry();
	pthread_mutex_unlock(&lock);
	return true;
}

int provider_open_fabric(struct fi_info **info, struct fid_fabric **fabric)
{
	struct fi_info *hints = fi_allocinfo();
	int ret = -FI_ENOMEM;

	if (hints && (hints->fabric_attr->prov_name = strdup(provider->name))) {
		hints->caps = FI_RMA | FI_ATOMIC;
		hints->ep_attr->type = FI_EP_RDM;
		hints->domain_attr->threading = FI_THREAD_SAFE;
		/* MPI's default order of accumulates. */
		hints->tx_attr->msg_order = FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW |
					    FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW;
		ret = provider->getinfo(API_VERSION, NULL, NULL, 0, hints, info);
	}
	fi_freeinfo(hints);
	if (!ret && !(ret = provider->fabric((*info)->fabric_attr, fabric, NULL)))
		(*fabric)->api_version = API_VERSION;
	return ret;
}

void provider_clean_up(void)
{
	provider->cleanup();
}
