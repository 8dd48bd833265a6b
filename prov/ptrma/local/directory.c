/* SPDX-License-Identifier: MIT */
#include "local/directory.h"

#include "util/fd.h"
#include "util/log.h"
#include "util/memory.h"

#include <stdlib.h>
#include <sys/mman.h>

#define MAX_CHAIN 64

_Static_assert(PTRMA_AREA_LINES_MAX < PTRMA_DIR_STEP, "growing once makes room for any run");

#define SEGMENT_SIZE (PTRMA_STAGING_OFFSET + PTRMA_STAGING_SIZE)
#define OFFSET_OF(field) offsetof(struct ptrma_control_segment, field)

/* Returns the descriptor. */
static int map_shared(struct ptrma_control_segment **control)
{
	int fd = ptrma_memfd_create("ptrma-control", SEGMENT_SIZE);
	int ret = fd < 0 ? fd : ptrma_memfd_reserve(fd, 0, OFFSET_OF(entries));

	if (!ret && !(*control = ptrma_memfd_map(fd, SEGMENT_SIZE)))
		ret = -ptrma_errno();
	if (ret && fd >= 0)
		ptrma_fd_close(&fd);
	return ret ? ret : fd;
}

int ptrma_directory_open(struct ptrma_directory *directory, bool shared)
{
	*directory = (struct ptrma_directory){ .issued = 1 };
	directory->fd = shared ? map_shared(&directory->control) : -ENODEV;
	if (directory->fd >= 0)
		return 0;
	directory->control = mmap(NULL, SEGMENT_SIZE, PROT_READ | PROT_WRITE,
				  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (directory->control == MAP_FAILED)
		return PTRMA_FAIL_ERRNO(DOMAIN, "cannot map the directory of regions");
	/* A huge page would take 2 MiB for each word that is touched. */
	madvise(directory->control, SEGMENT_SIZE, MADV_NOHUGEPAGE);
	return 0;
}

void ptrma_directory_close(struct ptrma_directory *directory)
{
	munmap(directory->control, SEGMENT_SIZE);
	if (directory->fd >= 0)
		ptrma_fd_close(&directory->fd);
	free(directory->next_spare);
}

char *ptrma_directory_staging(struct ptrma_directory *directory)
{
	if (!directory->has_staging && directory->fd >= 0 &&
	    ptrma_memfd_reserve(directory->fd, PTRMA_STAGING_OFFSET, PTRMA_STAGING_SIZE))
		return NULL;
	directory->has_staging = true;
	return (char *)directory->control + PTRMA_STAGING_OFFSET;
}

/* The link in the chain that leads to the key's entry, and that entry; or the chain's last link. */
static _Atomic uint32_t *find_link(struct ptrma_dir_view view, uint64_t key,
				   enum ptrma_entry_kind kind, uint32_t *index)
{
	/* Keys are counters or pointers; multiplying by 2^64 over the golden ratio spreads both. */
	_Atomic uint32_t *link =
		&view.buckets[(key * UINT64_C(0x9e3779b97f4a7c15) >> 48) % PTRMA_DIR_BUCKETS];

	for (int steps = 0; steps <= MAX_CHAIN; steps++) {
		struct ptrma_dir_entry *entry;

		/* Acquire: the entry's key was written before it was linked. */
		*index = atomic_load_explicit(link, memory_order_acquire);
		if (!*index || *index >= view.count)
			break;
		entry = &view.entries[*index];
		if (atomic_load_explicit(&entry->key, memory_order_relaxed) == key &&
		    ptrma_generation_kind(
			    atomic_load_explicit(&entry->generation, memory_order_relaxed)) == kind)
			return link;
		/* The last entry that a search reaches stays the last. */
		if (steps < MAX_CHAIN)
			link = &entry->next;
	}
	*index = 0;
	return link;
}

uint32_t ptrma_directory_find(struct ptrma_dir_view view, uint64_t key, enum ptrma_entry_kind kind)
{
	uint32_t index;

	find_link(view, key, kind, &index);
	return index;
}

static bool grow(struct ptrma_directory *directory)
{
	const size_t entry = sizeof(struct ptrma_dir_entry);
	uint32_t *spare;

	if (directory->reserved == PTRMA_DIR_ENTRIES)
		return false;
	spare = realloc(directory->next_spare,
			(directory->reserved + PTRMA_DIR_STEP) * sizeof(*spare));
	if (!spare)
		return false;
	directory->next_spare = spare;
	if (directory->fd >= 0 &&
	    ptrma_memfd_reserve(directory->fd, OFFSET_OF(entries) + directory->reserved * entry,
				PTRMA_DIR_STEP * entry))
		return false;
	directory->reserved += PTRMA_DIR_STEP;
	/* Relaxed: a peer that reads an old count only misses the entries past it. */
	atomic_store_explicit(&directory->control->entry_count, directory->reserved,
			      memory_order_relaxed);
	return true;
}

static uint32_t take_run(struct ptrma_directory *directory, uint32_t lines)
{
	uint32_t index = directory->spare[lines];

	if (index) {
		directory->spare[lines] = directory->next_spare[index];
		return index;
	}
	if (directory->issued + lines > directory->reserved && !grow(directory))
		return 0;
	directory->issued += lines;
	return directory->issued - lines;
}

uint32_t ptrma_directory_add(struct ptrma_directory *directory, uint64_t key,
			     enum ptrma_entry_kind kind, uint32_t lines)
{
	uint32_t index;
	_Atomic uint32_t *tail = find_link(ptrma_directory_view(directory), key, kind, &index);

	assert(lines && lines < count_of(directory->spare));
	if (index)
		return 0;
	index = atomic_load_explicit(tail, memory_order_relaxed) ? 0 : take_run(directory, lines);
	if (index)
		atomic_store_explicit(&directory->control->entries[index].key, key,
				      memory_order_relaxed);
	else
		FI_WARN_ONCE(
			&ptrma_provider, FI_LOG_MR,
			"the shm directory is full: further regions and locks take the doorbell path\n");
	return index;
}

uint32_t ptrma_directory_next_generation(const struct ptrma_directory *directory,
					 enum ptrma_entry_kind kind)
{
	return (1 + directory->generations % (UINT32_MAX >> 2)) << 2 | kind;
}

/* Release: whoever finds the entry, or sees its generation, sees its fields. */
void ptrma_directory_publish(struct ptrma_directory *directory, uint32_t index,
			     enum ptrma_entry_kind kind)
{
	struct ptrma_dir_entry *entry = &directory->control->entries[index];
	uint32_t generation = ptrma_directory_next_generation(directory, kind), found;
	_Atomic uint32_t *tail =
		find_link(ptrma_directory_view(directory), entry->key, kind, &found);

	assert(!*tail && !entry->generation);
	directory->generations++;
	atomic_store_explicit(&entry->lights, 0, memory_order_relaxed);
	atomic_store_explicit(&entry->next, 0, memory_order_relaxed);
	atomic_store_explicit(&entry->generation, generation, memory_order_release);
	atomic_store_explicit(tail, index, memory_order_release);
}

void ptrma_directory_withdraw(struct ptrma_directory *directory, uint32_t index)
{
	struct ptrma_dir_entry *entry = &directory->control->entries[index];
	uint32_t found;
	_Atomic uint32_t *link = find_link(ptrma_directory_view(directory), entry->key,
					   ptrma_generation_kind(entry->generation), &found);

	if (found == index)
		atomic_store(link, atomic_load(&entry->next));
	/* seq_cst: this is the "revoke" of local/hazard.h. */
	atomic_store(&entry->generation, 0);
}

void ptrma_directory_free(struct ptrma_directory *directory, uint32_t index, uint32_t lines)
{
	directory->next_spare[index] = directory->spare[lines];
	directory->spare[lines] = index;
}
