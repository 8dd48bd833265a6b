/* SPDX-License-Identifier: MIT */
#include "link/verbs/device.h"

#include "util/library.h"
#include "util/log.h"
#include "util/util.h"

#include <glob.h>
#include <netinet/in.h>
#include <stdio.h>

#define SYSFS_DEVICES "/sys/class/infiniband_verbs/uverbs*"

/* The best port so far, or the reason for skipping the last one. */
struct choice {
	struct verbs_device *device;
	const struct ptrma_params *params;
	int score;
	char why_not[192];
};

static bool kernel_has_devices(void)
{
	glob_t found;
	bool any = !glob(SYSFS_DEVICES, GLOB_NOSORT, NULL, &found);

	globfree(&found);
	return any;
}

static int load(struct verbs_api *api)
{
#define SYMBOL(name) { #name, offsetof(struct verbs_api, name) },
	static const struct ptrma_symbol symbols[] = { VERBS_FUNCTIONS(SYMBOL) };

	return ptrma_library_load("libibverbs.so.1", symbols, count_of(symbols), api);
}

/* Higher is better: InfiniBand, then what is most likely to be routed. */
static int score_gid(const struct ibv_gid_entry *entry)
{
	struct in6_addr address;

	memcpy(&address, entry->gid.raw, sizeof(address));
	if (entry->gid_type == IBV_GID_TYPE_IB)
		return 5;
	if (entry->gid_type != IBV_GID_TYPE_ROCE_V2)
		return 1;
	if (IN6_IS_ADDR_V4MAPPED(&address))
		return 4;
	return IN6_IS_ADDR_LINKLOCAL(&address) ? 2 : 3;
}

static void skip_device(struct choice *choice, const struct ibv_device *device, const char *why)
{
	snprintf(choice->why_not, sizeof(choice->why_not), "%s %s", device->name, why);
}

static void consider_port(struct choice *choice, struct verbs_device *candidate, uint8_t number)
{
	const struct ibv_device *device = candidate->context->device;
	int wanted = choice->params->verbs_gid;

	memset(&candidate->port, 0, sizeof(candidate->port));
	if (candidate->api.ibv_query_port(candidate->context, number,
					  (struct _compat_ibv_port_attr *)&candidate->port) ||
	    candidate->port.state != IBV_PORT_ACTIVE) {
		skip_device(choice, device, "has a port that is not active");
		return;
	}
	skip_device(choice, device, wanted < 0 ? "has no GID" : "has no FI_PTRMA_VERBS_GID");
	for (int index = 0; index < candidate->port.gid_tbl_len; index++) {
		if ((wanted >= 0 && index != wanted) ||
		    candidate->api._ibv_query_gid_ex(candidate->context, number, (uint32_t)index,
						     &candidate->gid, 0, sizeof(candidate->gid)) ||
		    score_gid(&candidate->gid) <= choice->score)
			continue;
		choice->score = score_gid(&candidate->gid);
		*choice->device = *candidate;
	}
}

static void consider_device(struct choice *choice, struct ibv_device *device)
{
	struct verbs_device candidate = { .api = choice->device->api };
	struct ibv_context *earlier = choice->device->context, *unused;
	unsigned int wanted = choice->params->verbs_port;

	/* iWARP connects only through librdmacm. */
	if (device->transport_type != IBV_TRANSPORT_IB) {
		skip_device(choice, device, "is neither InfiniBand nor RoCE");
		return;
	}
	candidate.context = candidate.api.ibv_open_device(device);
	if (!candidate.context) {
		skip_device(choice, device, "cannot be opened; see the rights on /dev/infiniband");
		return;
	}
	if (candidate.api.ibv_query_device(candidate.context, &candidate.limits) ||
	    !candidate.limits.max_srq || !candidate.limits.max_qp_rd_atom ||
	    !candidate.limits.max_qp_init_rd_atom) {
		skip_device(choice, device, "lacks shared receive queues or RDMA reads");
	} else {
		skip_device(choice, device, "has no FI_PTRMA_VERBS_PORT");
		for (unsigned int port = 1; port <= candidate.limits.phys_port_cnt; port++) {
			if (!wanted || port == wanted)
				consider_port(choice, &candidate, (uint8_t)port);
		}
	}
	unused = choice->device->context == earlier ? candidate.context : earlier;
	if (unused)
		candidate.api.ibv_close_device(unused);
}

static void choose(struct choice *choice)
{
	const struct verbs_api *api = &choice->device->api;
	struct ibv_device **list = api->ibv_get_device_list(NULL);
	const char *wanted = choice->params->verbs_device;

	if (list && *list)
		snprintf(choice->why_not, sizeof(choice->why_not),
			 "none is called FI_PTRMA_VERBS_DEVICE=%s", wanted);
	else
		strcpy(choice->why_not,
		       "libibverbs has no driver for any (Debian: ibverbs-providers)");
	for (size_t i = 0; list && list[i]; i++) {
		if (!*wanted || !strcasecmp(wanted, list[i]->name))
			consider_device(choice, list[i]);
	}
	if (list)
		api->ibv_free_device_list(list);
}

int ptrma_verbs_device_open(struct verbs_device *device, const struct ptrma_params *params)
{
	struct choice choice = { device, params, 0, "the kernel has none" };

	memset(device, 0, sizeof(*device));
	/* First, since loading the library and its drivers takes milliseconds. */
	if (kernel_has_devices()) {
		int ret = load(&device->api);

		if (ret)
			return ret;
		choose(&choice);
	}
	if (device->context) {
		PTRMA_INFO(DOMAIN, "verbs uses %s, port %u, GID %u", device->context->device->name,
			   device->gid.port_num, device->gid.gid_index);
		return 0;
	}
	if (params->links_named || *params->verbs_device)
		PTRMA_WARN(DOMAIN, "no usable RDMA device: %s", choice.why_not);
	else
		PTRMA_INFO(DOMAIN, "no usable RDMA device: %s", choice.why_not);
	return -FI_ENODEV;
}

void ptrma_verbs_device_close(struct verbs_device *device)
{
	device->api.ibv_close_device(device->context);
}
