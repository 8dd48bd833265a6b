/* SPDX-License-Identifier: MIT */
/* The three ways to insert addresses, and how their results are reported. */

#include "ofi/av.h"
#include "ofi/eq.h"
#include "ofi/info.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <netdb.h>
#include <stdlib.h>

struct batch {
	struct ptrma_av *av;
	fi_addr_t *addrs;
	uint64_t flags;
	void *context;
	size_t done;
	int inserted, lost_event;
};

static int begin(struct batch *batch, size_t count)
{
	const struct ptrma_av *av = batch->av;

	if ((batch->flags & ~(FI_MORE | FI_SYNC_ERR)) ||
	    ((batch->flags & FI_SYNC_ERR) && av->asynchronous))
		return PTRMA_FAIL(
			FI_EBADFLAGS, AV,
			"inserting takes only FI_MORE and, without FI_EVENT, FI_SYNC_ERR");
	if (count > INT_MAX)
		return PTRMA_FAIL(FI_EINVAL, AV, "one call inserts up to INT_MAX addresses");
	if (av->read_only)
		return PTRMA_FAIL(FI_EACCES, AV, "the address vector was opened with FI_READ");
	if (av->asynchronous && !av->eq)
		return PTRMA_FAIL(FI_ENOEQ, AV,
				  "the address vector has FI_EVENT and no event queue");
	return 0;
}

static void report(struct batch *batch, uint64_t data, int error)
{
	const struct fi_eq_entry entry = { &batch->av->av.fid, batch->context, data };

	if (batch->av->asynchronous && ptrma_eq_report(batch->av->eq, FI_AV_COMPLETE, entry, error))
		batch->lost_event = -FI_ENOMEM;
}

/* `name` is NULL for one that is wrong. */
static void insert(struct batch *batch, const struct ptrma_name *name)
{
	fi_addr_t addr = FI_ADDR_NOTAVAIL;
	int ret;

	if (name) {
		ptrma_ofi_domain_lock(batch->av->domain);
		ret = ptrma_av_add(batch->av, name, &addr);
		ptrma_ofi_domain_unlock(batch->av->domain);
	} else {
		ret = PTRMA_FAIL(FI_EINVAL, AV,
				 "address %zu is no endpoint's name in this domain's format",
				 batch->done);
	}
	if (batch->addrs)
		batch->addrs[batch->done] = ret ? FI_ADDR_NOTAVAIL : addr;
	if ((batch->flags & FI_SYNC_ERR) && batch->context)
		((int *)batch->context)[batch->done] = -ret;
	if (ret)
		report(batch, batch->done, -ret);
	batch->inserted += !ret;
	batch->done++;
}

static int end(struct batch *batch)
{
	report(batch, (uint64_t)batch->inserted, 0);
	return batch->av->asynchronous ? batch->lost_event : batch->inserted;
}

int ptrma_av_insert(struct fid_av *fid, const void *addr, size_t count, fi_addr_t *addrs,
		    uint64_t flags, void *context)
{
	struct batch batch = { ptrma_av_of(&fid->fid), addrs, flags, .context = context };
	int ret = count && !addr ? PTRMA_FAIL(FI_EINVAL, AV, "the addresses are NULL")
				 : begin(&batch, count);
	const char *next = addr;

	if (ret)
		return ret;
	for (size_t size; batch.done < count; next += size) {
		struct ptrma_name name;

		insert(&batch, ptrma_name_import(batch.av->domain->addr_format, next, &name, &size)
				       ? &name
				       : NULL);
	}
	return end(&batch);
}

/* The node that is `step` after this one: the next address, or the next number in a host name. */
static bool step_node(const char *node, size_t step, char *out, size_t size)
{
	size_t stem = strlen(node);
	uint8_t bytes[sizeof(struct in6_addr)];
	int family = strchr(node, ':') ? AF_INET6 : AF_INET;

	if (!step)
		return (size_t)snprintf(out, size, "%s", node) < size;
	if (inet_pton(family, node, bytes) == 1) {
		for (size_t i = family == AF_INET ? sizeof(struct in_addr) : sizeof(bytes); i--;
		     step >>= 8) {
			step += bytes[i];
			bytes[i] = (uint8_t)step;
		}
		return !step && inet_ntop(family, bytes, out, (socklen_t)size);
	}
	while (stem && isdigit((unsigned char)node[stem - 1]))
		stem--;
	return node[stem] &&
	       (size_t)snprintf(out, size, "%.*s%0*llu", (int)stem, node, (int)strlen(node + stem),
				strtoull(node + stem, NULL, 10) + step) < size;
}

int ptrma_av_insertsym(struct fid_av *fid, const char *node, size_t nodes, const char *service,
		       size_t services, fi_addr_t *addrs, uint64_t flags, void *context)
{
	struct batch batch = { ptrma_av_of(&fid->fid), addrs, flags, .context = context };
	int family = ptrma_format_family(batch.av->domain->addr_format), ret;
	size_t count;

	if (!node || !service || __builtin_mul_overflow(nodes, services, &count))
		return PTRMA_FAIL(FI_EINVAL, AV, "inserting by name needs a node and a service");
	ret = begin(&batch, count);
	if (ret)
		return ret;
	for (size_t n = 0; batch.done < count; n++) {
		union ptrma_address address = { .v6.sin6_family = AF_INET };
		char host[NI_MAXHOST];
		bool found =
			step_node(node, n, host, sizeof(host)) &&
			!ptrma_address_resolve(host, service, family, false, false, &address) &&
			!ptrma_address_is_wildcard(&address);

		for (size_t s = 0, port = ptrma_address_port(&address); s < services; s++, port++) {
			struct ptrma_name name;

			ptrma_address_set_port(&address, (uint16_t)port);
			ptrma_name_of_address(&name, &address);
			insert(&batch, found && port <= UINT16_MAX ? &name : NULL);
		}
	}
	return end(&batch);
}

int ptrma_av_insertsvc(struct fid_av *fid, const char *node, const char *service, fi_addr_t *addr,
		       uint64_t flags, void *context)
{
	const char *host = node && !service ? strstr(node, "://") : NULL;
	const char *colon = host ? strrchr(host + 3, ':') : NULL;
	char copy[NI_MAXHOST];

	/* "fi_sockaddr_in://host:port", as fi_av_straddr() writes it. */
	if (colon) {
		int brackets = host[3] == '[' && colon[-1] == ']';

		host += 3 + brackets;
		snprintf(copy, sizeof(copy), "%.*s", (int)(colon - host) - brackets, host);
		node = copy;
		service = colon + 1;
	}
	return ptrma_av_insertsym(fid, node, 1, service, 1, addr, flags, context);
}
