/* SPDX-License-Identifier: MIT */
#include "link/verbs/device.h"

#include "util/library.h"
#include "util/log.h"
#include "util/parse.h"
#include "util/util.h"

#include <dlfcn.h>
#include <glob.h>
#include <ifaddrs.h>
#include <netinet/in.h>
#include <stdio.h>

#define SYSFS_DEVICES "/sys/class/infiniband_verbs/uverbs*"
#define LIBRARY "libibverbs.so.1"
/* IBV_FORK_UNNEEDED, which older headers lack. */
#define FORK_UNNEEDED 2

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

	return ptrma_library_load(LIBRARY, symbols, count_of(symbols), api);
}

/* Linux does from 5.12, and rdma-core can tell from 35. */
static bool kernel_copies_on_fork(void)
{
	void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_NOLOAD);
	int (*fork_status)(void);

	if (!library)
		return false;
	*(void **)&fork_status = dlsym(library, "ibv_is_fork_initialized");
	dlclose(library);
	return fork_status && fork_status() == FORK_UNNEEDED;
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

static int count_near_cpus(const struct ibv_device *device)
{
	char path[sizeof(device->ibdev_path) + 32], text[1024];
	cpu_set_t near, ours;
	FILE *file;
	bool known;

	snprintf(path, sizeof(path), "%s/device/local_cpulist", device->ibdev_path);
	file = fopen(path, "re");
	if (!file)
		return 0;
	known = fgets(text, sizeof(text), file) && ptrma_parse_cpus(ptrma_parse_trim(text), &near);
	fclose(file);
	if (!known || sched_getaffinity(0, sizeof(ours), &ours))
		return 0;
	CPU_AND(&near, &near, &ours);
	return CPU_COUNT(&near);
}

/* Whether both GIDs lie in one IPv4 subnet of this host's. */
static bool share_ipv4_subnet(const union ibv_gid *a, const union ibv_gid *b)
{
	struct ifaddrs *all;
	in_addr_t first, second;
	bool shared = false;

	memcpy(&first, a->raw + sizeof(*a) - sizeof(first), sizeof(first));
	memcpy(&second, b->raw + sizeof(*b) - sizeof(second), sizeof(second));
	if (getifaddrs(&all))
		return false;
	for (const struct ifaddrs *at = all; at; at = at->ifa_next) {
		const struct sockaddr_in *address = (const struct sockaddr_in *)at->ifa_addr;
		const struct sockaddr_in *mask = (const struct sockaddr_in *)at->ifa_netmask;

		if (address && mask && address->sin_family == AF_INET &&
		    address->sin_addr.s_addr == first)
			shared |= !((first ^ second) & mask->sin_addr.s_addr);
	}
	freeifaddrs(all);
	return shared;
}

/*
 * Processes that choose different ports must still reach each other, and a host's ports may be on
 * separate networks. Both GIDs are of one kind. A link-local address tells nothing of its network.
 */
static bool are_interchangeable(const struct verbs_device *a, const struct verbs_device *b)
{
	struct in6_addr address;

	memcpy(&address, a->gid.gid.raw, sizeof(address));
	if (a->port.active_width != b->port.active_width ||
	    a->port.active_speed != b->port.active_speed || a->pkey != b->pkey ||
	    a->gid.gid.global.subnet_prefix != b->gid.gid.global.subnet_prefix)
		return false;
	if (a->gid.gid_type == IBV_GID_TYPE_IB)
		return a->port.sm_lid == b->port.sm_lid;
	if (IN6_IS_ADDR_V4MAPPED(&address))
		return share_ipv4_subnet(&a->gid.gid, &b->gid.gid);
	return !IN6_IS_ADDR_LINKLOCAL(&address);
}

/* The user vouches for the devices in FI_PTRMA_VERBS_DEVICE. */
static bool is_better(const struct choice *choice, const struct verbs_device *candidate)
{
	int score = score_gid(&candidate->gid);

	if (score != choice->score)
		return score > choice->score;
	return candidate->near_cpus > choice->device->near_cpus &&
	       (*choice->params->verbs_device || are_interchangeable(candidate, choice->device));
}

/* Takes the first key that fits with full membership, or else the first that fits. */
static bool find_pkey(struct verbs_device *device, uint8_t port, unsigned int wanted)
{
	device->pkey = 0;
	for (uint16_t index = 0;
	     index < device->port.pkey_tbl_len && !(device->pkey & VERBS_FULL_MEMBER); index++) {
		__be16 entry;
		uint16_t pkey, partition;

		if (device->api.ibv_query_pkey(device->context, port, index, &entry))
			break;
		pkey = ntohs(entry);
		partition = pkey & ~VERBS_FULL_MEMBER;
		if (partition && (!wanted || partition == (wanted & ~VERBS_FULL_MEMBER)) &&
		    (!device->pkey || (pkey & VERBS_FULL_MEMBER))) {
			device->pkey = pkey;
			device->pkey_index = index;
		}
	}
	return device->pkey;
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
	if (!find_pkey(candidate, number, choice->params->verbs_pkey)) {
		skip_device(choice, device, "has no partition key that fits FI_PTRMA_VERBS_PKEY");
		return;
	}
	skip_device(choice, device, wanted < 0 ? "has no GID" : "has no FI_PTRMA_VERBS_GID");
	for (int index = 0; index < candidate->port.gid_tbl_len; index++) {
		if ((wanted >= 0 && index != wanted) ||
		    candidate->api._ibv_query_gid_ex(candidate->context, number, (uint32_t)index,
						     &candidate->gid, 0, sizeof(candidate->gid)) ||
		    !is_better(choice, candidate))
			continue;
		choice->score = score_gid(&candidate->gid);
		*choice->device = *candidate;
	}
}

static void consider_device(struct choice *choice, struct ibv_device *device)
{
	struct verbs_device candidate = { .api = choice->device->api,
					  .near_cpus = count_near_cpus(device) };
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

static bool is_named(const struct ptrma_params *params, const struct ibv_device *device)
{
	char names[sizeof(params->verbs_device)], *rest = names;
	const char *name;

	memcpy(names, params->verbs_device, sizeof(names));
	while ((name = ptrma_parse_item(&rest)) && strcasecmp(name, device->name) != 0)
		;
	return name;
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
		if (!*wanted || is_named(choice->params, list[i]))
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
		device->copies_on_fork = kernel_copies_on_fork();
		PTRMA_INFO(DOMAIN, "verbs uses %s, port %u, GID %u, partition key %#x",
			   device->context->device->name, device->gid.port_num,
			   device->gid.gid_index, device->pkey);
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
