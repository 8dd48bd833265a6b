/* SPDX-License-Identifier: MIT */
/*
 * Peers on one host reach each other through files that libpsm2 makes in /dev/shm. When they
 * connect, each opens the other's, and libpsm2 ends a process that cannot. So we look first, and
 * keep the file for as long as it is needed. Its name is not part of libpsm2's interface: with a
 * version that names it otherwise, nothing here has any effect.
 */

#include "link/psm2/device.h"

#include "util/fd.h"
#include "util/log.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

struct path {
	char text[sizeof(((struct psm_device *)NULL)->shm_file) + sizeof(".4294967295")];
};

static struct path path_of(uint64_t epid)
{
	struct path path;

	snprintf(path.text, sizeof(path.text), "/dev/shm/psm2_shm.%u%016" PRIx64 "0", getuid(),
		 epid);
	return path;
}

static struct path spare_path(const struct psm_device *device)
{
	struct path path;

	snprintf(path.text, sizeof(path.text), "%s.%d", device->shm_file, getpid());
	return path;
}

static int try_open(uint64_t epid)
{
	int fd = PTRMA_FD(open(path_of(epid).text, O_RDWR | O_CLOEXEC | O_NOFOLLOW));

	if (fd < 0)
		return -ptrma_errno();
	ptrma_fd_close(&fd);
	return 0;
}

void ptrma_psm2_shm_file_find(struct psm_device *device)
{
	if (!try_open(device->address.epid))
		memcpy(device->shm_file, path_of(device->address.epid).text,
		       sizeof(device->shm_file));
}

int ptrma_psm2_shm_file_check(const struct psm_device *device, uint64_t epid)
{
	int ret = *device->shm_file ? try_open(epid) : 0;

	return ret ? PTRMA_FAIL(-ret, EP_CTRL, "libpsm2 needs %s to connect on this host: %s",
				path_of(epid).text, fi_strerror(-ret))
		   : 0;
}

/* If a file is lost here, ptrma_psm2_shm_file_check() reports it later. */
static void add_name(const char *file, const char *name)
{
	if (link(file, name) && errno != EEXIST && errno != ENOENT)
		PTRMA_WARN(EP_CTRL, "cannot keep %s: %s", file, fi_strerror(errno));
}

void ptrma_psm2_shm_file_save(const struct psm_device *device)
{
	if (*device->shm_file)
		add_name(device->shm_file, spare_path(device).text);
}

void ptrma_psm2_shm_file_restore(const struct psm_device *device)
{
	if (!*device->shm_file)
		return;
	add_name(spare_path(device).text, device->shm_file);
	unlink(spare_path(device).text);
}

/* Keeps the file if a stopped peer has yet to open it, since libpsm2 would end that peer. */
void ptrma_psm2_shm_file_release(const struct psm_device *device)
{
	for (const struct psm_process *peer = device->processes; peer; peer = peer->hh.next) {
		if (peer->has_request)
			return;
	}
	if (*device->shm_file)
		unlink(device->shm_file);
}
