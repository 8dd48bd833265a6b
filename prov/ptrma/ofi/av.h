/* SPDX-License-Identifier: MIT */
/* Address vectors. Table and map are the same: an address is an index. Inserting never connects. */
#ifndef PTRMA_OFI_AV_H
#define PTRMA_OFI_AV_H

#include "link/name.h"
#include "ofi/domain.h"

struct ptrma_av {
	struct fid_av av;
	struct ptrma_domain *domain;
	struct ptrma_name *names; /* a free entry has no form */
	size_t count, capacity;
	size_t first_free; /* none below it is free */
	uint64_t version;  /* changes with the contents, and is that of no other in the domain */
	struct ptrma_list endpoints;
	size_t bindings;
};

static inline const struct ptrma_name *ptrma_av_name(const struct ptrma_av *av, fi_addr_t addr)
{
	return addr < av->count && av->names[addr].form ? &av->names[addr] : NULL;
}

/* FI_ADDR_NOTAVAIL if it is not there. A search is remembered until the next change. */
fi_addr_t ptrma_av_find(const struct ptrma_av *av, struct ptrma_source *source);

/* Writes a name as users know it, cut to *len, and sets *len to its full length. */
void ptrma_name_export(const struct ptrma_name *name, void *addr, size_t *len);

#endif
