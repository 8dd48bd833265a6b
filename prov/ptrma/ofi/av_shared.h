/* SPDX-License-Identifier: MIT */
/*
 * The table of a named address vector: a sealed memfd that its creator's progress thread hands to
 * processes of the same user over an abstract Unix socket. No lock guards it, so a process that
 * dies in the middle of an insertion costs one entry and blocks nobody.
 */
#ifndef PTRMA_OFI_AV_SHARED_H
#define PTRMA_OFI_AV_SHARED_H

#include "link/connect/name.h"
#include "ofi/domain.h"

struct ptrma_av_header {
	_Atomic uint64_t count; /* entries ever used */
	_Atomic uint64_t removals;
	/* Then the names, and as many fi_addr_t for map_addr. */
};

struct ptrma_shared_av {
	struct ptrma_av_header *header;
	size_t size, capacity;
	struct ptrma_name *names;
	fi_addr_t *addresses;
	int fd;
	struct ptrma_watch listener; /* the creator's only */
	int spare_fd;		     /* likewise, to refuse callers when descriptors have run out */
	_Atomic uint64_t removals;   /* as last acted on */
};

/* Without the domain's mutex. */
int ptrma_shared_av_open(struct ptrma_ofi_domain *domain, const struct fi_av_attr *attr,
			 struct ptrma_shared_av **shared);
void ptrma_shared_av_close(struct ptrma_ofi_domain *domain, struct ptrma_shared_av *shared);

/* At the lowest free place from *addr on. */
int ptrma_shared_av_add(struct ptrma_shared_av *shared, const struct ptrma_name *name,
			fi_addr_t *addr);
void ptrma_shared_av_remove(struct ptrma_shared_av *shared, fi_addr_t addr);

#endif
