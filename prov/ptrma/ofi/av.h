/* SPDX-License-Identifier: MIT */
/* Address vectors. Table and map are the same: an address is an index. Inserting never connects. */
#ifndef PTRMA_OFI_AV_H
#define PTRMA_OFI_AV_H

#include "ofi/av_shared.h"

struct ptrma_av {
	struct fid_av av;
	struct ptrma_ofi_domain *domain;
	struct ptrma_name *names;	/* a free entry has no form */
	struct ptrma_shared_av *shared; /* of a named one; it holds the names and the count */
	size_t count, capacity;
	unsigned int context_bits; /* the top ones of an fi_addr_t */
	uint64_t address_mask;	   /* the others */
	bool asynchronous, read_only;
	struct ptrma_eq *eq;
	size_t first_free; /* none below it is free */
	uint64_t version;  /* changes with the contents, and is that of no other in the domain */
	struct ptrma_list users;
	size_t bindings;
};

/* An endpoint that is bound to it. */
struct ptrma_av_user {
	struct ptrma_list node;
	struct ptrma_ep *ep;
};

static inline struct ptrma_av *ptrma_av_of(struct fid *fid)
{
	return container_of(fid, struct ptrma_av, av.fid);
}

static inline size_t ptrma_av_count(const struct ptrma_av *av)
{
	return av->shared ? ptrma_min(atomic_load(&av->shared->header->count), av->shared->capacity)
			  : av->count;
}

/* NULL if the address is not in use. */
static inline const struct ptrma_name *ptrma_av_name(const struct ptrma_av *av, fi_addr_t addr)
{
	struct ptrma_name *name = addr < ptrma_av_count(av) ? &av->names[addr] : NULL;

	/* Acquire, against another process that has just written the entry. */
	if (!name || !atomic_load_explicit(ptrma_name_form(name), memory_order_acquire))
		return NULL;
	return ptrma_name_valid(name) ? name : NULL;
}

/* False if another process has removed an address since the last refresh. It needs no mutex. */
static inline bool ptrma_av_is_current(const struct ptrma_av *av)
{
	return !av->shared || av->shared->header->removals == av->shared->removals;
}

void ptrma_av_catch_up(struct ptrma_av *av);

/* Before using an address, and not from an upcall: another process may have removed it. */
static inline void ptrma_av_refresh(struct ptrma_av *av)
{
	if (!ptrma_av_is_current(av))
		ptrma_av_catch_up(av);
}

int ptrma_av_add(struct ptrma_av *av, const struct ptrma_name *name, fi_addr_t *addr);
int ptrma_av_remove(struct ptrma_av *av, fi_addr_t addr);

int ptrma_av_insert(struct fid_av *av, const void *addr, size_t count, fi_addr_t *addrs,
		    uint64_t flags, void *context);
int ptrma_av_insertsvc(struct fid_av *av, const char *node, const char *service, fi_addr_t *addr,
		       uint64_t flags, void *context);
int ptrma_av_insertsym(struct fid_av *av, const char *node, size_t nodes, const char *service,
		       size_t services, fi_addr_t *addrs, uint64_t flags, void *context);

/* Sets *size to the distance to the next address in an array, also when this one is wrong. */
bool ptrma_name_import(uint32_t format, const void *addr, struct ptrma_name *name, size_t *size);

/* FI_ADDR_NOTAVAIL if it is not there. A search is remembered until the next change. */
fi_addr_t ptrma_av_find(const struct ptrma_av *av, struct ptrma_peer *peer);

/* As fi_getname() does. */
int ptrma_name_give(const struct ptrma_name *name, void *addr, size_t *len);

/* Writes a name as users know it, cut to *len, and sets *len to its full length. */
void ptrma_name_export(const struct ptrma_name *name, void *addr, size_t *len);

#endif
