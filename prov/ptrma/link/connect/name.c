/* SPDX-License-Identifier: MIT */
#include "link/connect/name.h"

#include "util/util.h"

#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Only a hint: if two hosts get the same id, one connection attempt is refused. */
static int identify_host(uint8_t *host, size_t size)
{
	struct {
		char boot[64];
		uint64_t network;
	} facts = { { 0 }, 0 };
	int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
	uint8_t digest[crypto_generichash_BYTES_MIN];
	struct stat network;

	/* Do not fall back: this host's other processes have read the file, and would differ. */
	if (fd < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOMEM))
		return -errno;
	if (fd < 0 || read(fd, facts.boot, sizeof(facts.boot)) <= 0)
		gethostname(facts.boot, sizeof(facts.boot));
	if (fd >= 0)
		close(fd);
	if (!stat("/proc/thread-self/ns/net", &network))
		facts.network = network.st_ino;
	crypto_generichash(digest, sizeof(digest), (const uint8_t *)&facts, sizeof(facts), NULL, 0);
	memcpy(host, digest, size);
	return 0;
}

int ptrma_name_create(struct ptrma_name *name)
{
	*name = (struct ptrma_name){ .form = PTRMA_NAME_OPAQUE, .families = 1 };
	randombytes_buf(name->secret, sizeof(name->secret));
	return identify_host(name->host, sizeof(name->host));
}

void ptrma_name_of_address(struct ptrma_name *name, const union ptrma_address *address)
{
	*name = (struct ptrma_name){ .form = PTRMA_NAME_SOCKET, .families = 1 };
	name->port = ptrma_address_port(address);
	ptrma_name_add_address(name, address);
}

static size_t width(bool v6)
{
	return v6 ? sizeof(struct in6_addr) : sizeof(struct in_addr);
}

static size_t bytes_used(const struct ptrma_name *name, unsigned int *count)
{
	size_t used = 0;

	for (*count = 0; name->families >> *count > 1; ++*count)
		used += width((name->families >> *count) & 1);
	return used;
}

bool ptrma_name_add_address(struct ptrma_name *name, const union ptrma_address *address)
{
	bool v6 = address->any.sa_family == AF_INET6;
	unsigned int count;
	size_t used = bytes_used(name, &count);

	if (count == 7 || used + width(v6) > sizeof(name->addresses))
		return false;
	memcpy(name->addresses + used,
	       v6 ? (const void *)&address->v6.sin6_addr : (const void *)&address->v4.sin_addr,
	       width(v6));
	name->families ^= (v6 ? 2U : 3U) << count;
	return true;
}

void ptrma_name_addresses(const struct ptrma_name *name, struct ptrma_addresses *addresses)
{
	const uint8_t *bytes = name->addresses;

	memset(addresses, 0, sizeof(*addresses));
	for (unsigned int families = name->families; families > 1; families >>= 1) {
		union ptrma_address *address = &addresses->at[addresses->count++];
		bool v6 = families & 1;

		address->any.sa_family = v6 ? AF_INET6 : AF_INET;
		memcpy(v6 ? (void *)&address->v6.sin6_addr : (void *)&address->v4.sin_addr, bytes,
		       width(v6));
		ptrma_address_set_port(address, name->port);
		bytes += width(v6);
	}
}

bool ptrma_name_valid(const struct ptrma_name *name)
{
	unsigned int count;

	return (name->form == PTRMA_NAME_OPAQUE || name->form == PTRMA_NAME_SOCKET) &&
	       name->families && bytes_used(name, &count) <= sizeof(name->addresses);
}

struct ptrma_id ptrma_name_id(const struct ptrma_name *name)
{
	struct ptrma_id id;

	crypto_generichash(id.bytes, sizeof(id.bytes), (const uint8_t *)name, sizeof(*name), NULL,
			   0);
	return id;
}

struct ptrma_id_text ptrma_id_format(const struct ptrma_id *id)
{
	struct ptrma_id_text out;

	sodium_bin2hex(out.text, sizeof(out.text), id->bytes, sizeof(out.text) / 2);
	return out;
}

PTRMA_OUT_OF_LINE struct ptrma_name_text ptrma_name_format(const struct ptrma_name *name)
{
	struct ptrma_id id = ptrma_name_id(name);
	struct ptrma_addresses addresses;
	struct ptrma_name_text out;

	ptrma_name_addresses(name, &addresses);
	if (name->form == PTRMA_NAME_SOCKET)
		snprintf(out.text, sizeof(out.text), "fi_sockaddr_in%s://%s",
			 addresses.at[0].any.sa_family == AF_INET6 ? "6" : "",
			 ptrma_address_format(&addresses.at[0]).text);
	else
		snprintf(out.text, sizeof(out.text), "ptrma://%s%s%s", ptrma_id_format(&id).text,
			 addresses.count ? "@" : "",
			 addresses.count ? ptrma_address_format(&addresses.at[0]).text : "");
	return out;
}
