/* SPDX-License-Identifier: MIT */
/* Memory regions. Registering neither touches nor pins the memory. */
#ifndef PTRMA_OFI_MR_H
#define PTRMA_OFI_MR_H

#include "ofi/domain.h"

struct ptrma_mr {
	struct fid_mr mr;
	struct ptrma_ofi_domain *domain;
	struct ptrma_region region;
	struct ptrma_list counter_node;
	struct ptrma_mr *base; /* of a sub-region */
	size_t subregions;
};

/* As fi_mr_reg(), but with this key also in a domain whose keys the provider chooses. */
int ptrma_mr_open(struct ptrma_ofi_domain *domain, const void *buf, size_t len,
		  struct ptrma_ranges *attached, uint64_t access, uint64_t key, struct fid_mr **mr,
		  void *context);

int ptrma_mr_map_raw(const struct fi_mr_map_raw *map);

#endif
