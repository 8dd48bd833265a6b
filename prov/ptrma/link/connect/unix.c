/* SPDX-License-Identifier: MIT */
#include "link/connect/unix.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* What SO_PEERCRED reports for a user who has no id in this user namespace. */
#define OVERFLOW_UID 65534

struct ptrma_unix_address ptrma_unix_address(const char *text)
{
	struct ptrma_unix_address address = { .sun.sun_family = AF_UNIX };
	int len = snprintf(address.sun.sun_path + 1, sizeof(address.sun.sun_path) - 1, "ptrma-%s",
			   text);

	address.len = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)len);
	return address;
}

struct ptrma_unix_address ptrma_unix_for_name(const struct ptrma_name *name)
{
	struct ptrma_id id = ptrma_name_id(name);

	return ptrma_unix_address(ptrma_id_format(&id).text);
}

struct ptrma_unix_address ptrma_unix_for_lookup(const union ptrma_address *address)
{
	char any[sizeof("*:65535")];

	snprintf(any, sizeof(any), "*:%u", ptrma_address_port(address));
	return ptrma_unix_address(
		ptrma_address_is_wildcard(address) ? any : ptrma_address_format(address).text);
}

static bool every_uid_is_mapped(void)
{
	FILE *map = fopen("/proc/self/uid_map", "re");
	char line[64];
	bool all = map && fgets(line, sizeof(line), map) && strstr(line, " 4294967295");

	if (map)
		fclose(map);
	return all;
}

bool ptrma_unix_same_user(int fd)
{
	struct ucred peer;
	socklen_t len = sizeof(peer);

	return !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &len) && peer.uid == geteuid() &&
	       (peer.uid != OVERFLOW_UID || every_uid_is_mapped());
}
