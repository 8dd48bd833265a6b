/* SPDX-License-Identifier: MIT */
/* Who sent a message: one record for each endpoint, whichever connection it uses or used. */
#ifndef PTRMA_ENGINE_SOURCE_H
#define PTRMA_ENGINE_SOURCE_H

#include "base/hash.h"
#include "link/name.h"

#include <rdma/fabric.h>

struct ptrma_source {
	struct ptrma_id id;	/* of the name by which users know it */
	struct ptrma_name name; /* with a blank secret, unless it told us that */
	size_t references;
	size_t unexpected_bytes;
	bool backlogged; /* it may have been told that the receiver is crowded */
	/* The upper layer's memo of its address. */
	uint64_t looked_up_in;
	fi_addr_t addr;
	UT_hash_handle hh;
};

struct ptrma_sources {
	struct ptrma_source *by_id;
};

/* Takes a reference. NULL without memory. */
struct ptrma_source *ptrma_source_get(struct ptrma_sources *sources, const struct ptrma_id *id,
				      const struct ptrma_name *name);
/* `source` may be NULL. */
void ptrma_source_put(struct ptrma_sources *sources, struct ptrma_source *source);

/* Quick to say no, so that a whole address vector can be searched. */
bool ptrma_source_has_name(const struct ptrma_source *source, const struct ptrma_name *name);

#endif
