/* SPDX-License-Identifier: MIT */
/* libpsm2's own connections. There is one to each process, shared by all our connections to it. */

#include "link/psm2/device.h"

#include "util/log.h"

#include <inttypes.h>
#include <stdlib.h>

/* libpsm2 aborts on an epid of a later format. */
#define EPID_FORMAT 7
#define HANDLERS_MAX 256

static int connect_locked(struct psm_device *device, struct psm_process *process, uint64_t timeout)
{
	const psm2_epid_t epid = process->address.epid;
	psm2_error_t err, its_err;
	psm2_epaddr_t epaddr;

	assert(psm_locked(&device->lib_lock) && !process->epaddr);
	err = device->lib.ep_connect(device->ep, 1, &epid, NULL, &its_err, &epaddr,
				     (int64_t)(process->same_host ? PSM_CONNECT_TIME : timeout));
	process->has_request = err == PSM2_TIMEOUT && process->same_host;
	if (process->has_request)
		return -EAGAIN;
	if (!err) {
		process->epaddr = epaddr;
		return 0;
	}
	/* Over an adapter, a second attempt fails an assertion. */
	process->given_up = true;
	return PTRMA_FAIL(err == PSM2_TIMEOUT ? ETIMEDOUT : EHOSTUNREACH, EP_CTRL,
			  "libpsm2 cannot connect to epid %#" PRIx64 ": %s", epid,
			  device->lib.error_get_string(err));
}

static int add(struct psm_device *device, const struct psm_address *address,
	       struct psm_process **out)
{
	struct psm_process *process = calloc(1, sizeof(*process));
	int same_host = 0;

	if (!process)
		return -ENOMEM;
	device->lib.ep_epid_share_memory(device->ep, address->epid, &same_host);
	process->address = *address;
	process->same_host = same_host;
	HASH_ADD(hh, device->processes, address.epid, sizeof(address->epid), process);
	if (!PTRMA_HASH_ADDED(process)) {
		free(process);
		return -ENOMEM;
	}
	*out = process;
	return 0;
}

static int find_locked(struct psm_device *device, const struct psm_address *address,
		       struct psm_process **out)
{
	bool is_self = address->epid == device->address.epid;
	const struct psm_address *known = is_self ? &device->address : NULL;
	struct psm_process *process;
	int ret;

	assert(psm_locked(&device->lib_lock));
	HASH_FIND(hh, device->processes, &address->epid, sizeof(address->epid), process);
	if (process)
		known = &process->address;
	if (known && memcmp(known, address, sizeof(*address)) != 0)
		return PTRMA_FAIL(EADDRINUSE, EP_CTRL,
				  "libpsm2 takes epid %#" PRIx64
				  " for another process than the peer",
				  address->epid);
	ret = process ? 0 : add(device, address, &process);
	if (!ret && is_self && !process->epaddr)
		ret = connect_locked(device, process, PSM_CONNECT_TIME);
	if (!ret)
		*out = process;
	return ret;
}

int ptrma_psm2_process_find(struct psm_device *device, const struct psm_address *address,
			    struct psm_process **process)
{
	int ret;

	if (address->packet < PSM_PACKET_MIN || address->handler >= HANDLERS_MAX)
		return PTRMA_FAIL(EPROTO, EP_CTRL, "the peer's psm2 offer is malformed");
	if ((address->epid ^ device->address.epid) & EPID_FORMAT)
		return PTRMA_FAIL(EPROTO, EP_CTRL, "the peer has another PSM2_ADDR_FMT");
	pthread_mutex_lock(&device->lib_lock);
	ret = find_locked(device, address, process);
	pthread_mutex_unlock(&device->lib_lock);
	return ret;
}

static int check_reachable(const struct psm_device *device, const struct psm_process *process)
{
	int ret;

	if (process->given_up)
		return PTRMA_FAIL(EHOSTUNREACH, EP_CTRL,
				  "libpsm2 has failed to connect to epid %#" PRIx64 " before",
				  process->address.epid);
	if (!process->same_host)
		return 0;
	ret = ptrma_psm2_shm_file_check(device, device->address.epid);
	return ret ? ret : ptrma_psm2_shm_file_check(device, process->address.epid);
}

int ptrma_psm2_process_connect(struct psm_device *device, struct psm_process *process,
			       uint64_t timeout)
{
	int ret = 0;

	pthread_mutex_lock(&device->lib_lock);
	if (!process->epaddr) {
		ret = check_reachable(device, process);
		if (!ret)
			ret = connect_locked(device, process, timeout);
	}
	pthread_mutex_unlock(&device->lib_lock);
	return ret;
}

bool ptrma_psm2_process_connected(struct psm_device *device, struct psm_process *process)
{
	bool connected;

	pthread_mutex_lock(&device->lib_lock);
	connected = process->epaddr;
	pthread_mutex_unlock(&device->lib_lock);
	return connected;
}

void ptrma_psm2_process_left(struct psm_device *device, struct psm_process *process)
{
	pthread_mutex_lock(&device->lib_lock);
	process->has_request = false;
	pthread_mutex_unlock(&device->lib_lock);
}
