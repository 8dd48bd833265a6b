/* SPDX-License-Identifier: MIT */
#include "local/view.h"

#include "local/mappings.h"
#include "util/memory.h"

#include <stdlib.h>
#include <sys/mman.h>

#define ENTRIES_START offsetof(struct ptrma_control_segment, entries)
#define END_OF(count) (ENTRIES_START + (count) * sizeof(struct ptrma_dir_entry))

struct ptrma_view_mapping {
	struct ptrma_view_mapping *next;
	char *base;
	size_t len;
};

bool ptrma_view_open(struct ptrma_local_peer *peer, int fd)
{
	if (!(peer->control = ptrma_memfd_map(fd, END_OF(PTRMA_DIR_STEP))) ||
	    !(peer->control_seed = ptrma_mappings_seed(fd)))
		return false;
	madvise(peer->control, END_OF(PTRMA_DIR_STEP), MADV_DONTDUMP);
	peer->view = (struct ptrma_dir_view){ peer->control->buckets, peer->control->entries,
					      PTRMA_DIR_STEP };
	return true;
}

PTRMA_OUT_OF_LINE void ptrma_view_extend(struct ptrma_local_peer *peer, uint32_t count)
{
	const size_t page = ptrma_page_size(), lead = ENTRIES_START % page;
	struct ptrma_view_mapping *mapping;

	/* The count is only the peer's word. */
	if (count > PTRMA_DIR_ENTRIES || !(mapping = malloc(sizeof(*mapping))))
		return;
	count = UINT32_C(1) << ptrma_log2_up(count);
	mapping->len = ptrma_round_up(END_OF(count), page) - (ENTRIES_START - lead);
	mapping->base =
		ptrma_mappings_range(&peer->control_seed, ENTRIES_START - lead, mapping->len);
	if (!mapping->base) {
		free(mapping);
		return;
	}
	mapping->next = peer->views;
	peer->views = mapping;
	peer->view.entries = (struct ptrma_dir_entry *)(mapping->base + lead);
	peer->view.count = count;
}

const char *ptrma_view_staging(struct ptrma_local_peer *peer)
{
	if (!peer->staging)
		peer->staging = ptrma_mappings_range(&peer->control_seed, PTRMA_STAGING_OFFSET,
						     PTRMA_STAGING_SIZE);
	return peer->staging;
}

void ptrma_view_close(struct ptrma_local_peer *peer)
{
	if (peer->staging)
		munmap(peer->staging, PTRMA_STAGING_SIZE);
	for (struct ptrma_view_mapping *mapping; (mapping = peer->views); free(mapping)) {
		peer->views = mapping->next;
		munmap(mapping->base, mapping->len);
	}
	if (peer->control_seed)
		munmap(peer->control_seed, ptrma_page_size());
	if (peer->control)
		munmap(peer->control, END_OF(PTRMA_DIR_STEP));
}
