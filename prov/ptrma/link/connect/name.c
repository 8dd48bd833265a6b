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
	*name = (struct ptrma_name){ .form = PTRMA_NAME_OPAQUE };
	randombytes_buf(name->secret, sizeof(name->secret));
	return identify_host(name->host, sizeof(name->host));
}

void ptrma_name_of_address(struct ptrma_name *name, const union ptrma_address *address)
{
	*name = (struct ptrma_name){ .form = PTRMA_NAME_SOCKET };
	name->port = ptrma_address_port(address);
	ptrma_name_add_address(name, address);
}

/*
 * A host's addresses have much in common, and those of IPv6 are often mostly zeroes. So a name
 * holds only the parts in which each differs from the previous one of its family, or else from
 * zero. A part is a byte of IPv4, or two of IPv6. Each address begins with its tag, and a mask with
 * a bit for each part that follows. The mask is the low half of an IPv4 tag, and follows an IPv6
 * tag.
 */
enum tag {
	TAG_END,
	TAG_V4 = 0x40,
	TAG_V6 = 0x60,
};

#define V4_MASK 0xfU

_Static_assert(sizeof(((struct ptrma_name *)NULL)->addresses) <= PTRMA_ADDRESSES_MAX,
	       "an address takes at least a byte");

struct cursor {
	size_t at;
	uint8_t last[2][sizeof(struct in6_addr)]; /* of IPv4, and of IPv6 */
};

static size_t part_size(bool v6)
{
	return v6 ? 2 : 1;
}

static size_t part_count(bool v6)
{
	return v6 ? 8 : 4;
}

/* Reads an address into `last`, and returns its family. AF_UNSPEC at the end, or at a flaw. */
static sa_family_t decode(const struct ptrma_name *name, struct cursor *cursor)
{
	const uint8_t *next = name->addresses + cursor->at;
	const size_t left = sizeof(name->addresses) - cursor->at;
	const bool v6 = left > 1 && *next == TAG_V6;
	unsigned int mask;
	size_t len;

	if (!v6 && (!left || (*next & ~V4_MASK) != TAG_V4))
		return AF_UNSPEC;
	mask = v6 ? next[1] : *next & V4_MASK;
	next += 1 + v6;
	len = 1 + v6 + (size_t)__builtin_popcount(mask) * part_size(v6);
	if (len > left)
		return AF_UNSPEC;
	for (; mask; mask &= mask - 1, next += part_size(v6))
		memcpy(cursor->last[v6] + (size_t)__builtin_ctz(mask) * part_size(v6), next,
		       part_size(v6));
	cursor->at += len;
	return v6 ? AF_INET6 : AF_INET;
}

static struct cursor end_of_addresses(const struct ptrma_name *name)
{
	struct cursor cursor = { 0 };

	while (decode(name, &cursor) != AF_UNSPEC)
		;
	return cursor;
}

bool ptrma_name_add_address(struct ptrma_name *name, const union ptrma_address *address)
{
	const bool v6 = address->any.sa_family == AF_INET6;
	const uint8_t *bytes =
		v6 ? address->v6.sin6_addr.s6_addr : (const uint8_t *)&address->v4.sin_addr;
	const struct cursor end = end_of_addresses(name);
	uint8_t code[2 + sizeof(struct in6_addr)] = { v6 ? TAG_V6 : TAG_V4 };
	size_t len = 1 + v6, size = part_size(v6);

	for (size_t part = 0; part < part_count(v6); part++) {
		if (!memcmp(bytes + part * size, end.last[v6] + part * size, size))
			continue;
		code[v6] |= (uint8_t)(1U << part);
		memcpy(code + len, bytes + part * size, size);
		len += size;
	}
	if (len > sizeof(name->addresses) - end.at)
		return false;
	memcpy(name->addresses + end.at, code, len);
	return true;
}

void ptrma_name_addresses(const struct ptrma_name *name, struct ptrma_addresses *addresses)
{
	struct cursor cursor = { 0 };

	memset(addresses, 0, sizeof(*addresses));
	for (sa_family_t family; (family = decode(name, &cursor)) != AF_UNSPEC;) {
		union ptrma_address *address = &addresses->at[addresses->count++];
		const bool v6 = family == AF_INET6;

		address->any.sa_family = family;
		memcpy(v6 ? (void *)&address->v6.sin6_addr : (void *)&address->v4.sin_addr,
		       cursor.last[v6], part_count(v6) * part_size(v6));
		ptrma_address_set_port(address, name->port);
	}
}

bool ptrma_name_valid(const struct ptrma_name *name)
{
	const size_t end = end_of_addresses(name).at;

	return (name->form == PTRMA_NAME_OPAQUE || name->form == PTRMA_NAME_SOCKET) &&
	       (end == sizeof(name->addresses) || name->addresses[end] == TAG_END);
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
