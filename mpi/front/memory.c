/* SPDX-License-Identifier: MIT */
/*
 * Programs call MPI_Alloc_mem() as they would malloc(), for a list's nodes or for each transfer's
 * buffer. So blocks come in powers of two, from extents that hold many, and freed ones are used
 * again. What a block has beyond its size is never touched, and so takes no pages.
 */
#include "memory.h"

#include "abi.h"
#include "extents.h"
#include "settings.h"

#include <errno.h>
#include <string.h>

#define SMALLEST_CLASS 4
/* Anything larger has an extent of its own, which goes with it. */
#define LARGEST_CLASS 26
#define OWN_EXTENT 0

#define FIRST_EXTENT ((size_t)1 << 20)
#define LARGEST_EXTENT ((size_t)256 << 20)

/*
 * Free blocks from this class on keep their pages only up to so many bytes in all. Past that the
 * earlier ones lose theirs, since the latest is the likeliest to be used again.
 */
#define LARGE_CLASS 17
#define KEPT_MAX ((size_t)1 << LARGEST_CLASS)

struct free_block {
	struct free_block *next;
	bool is_kept;
};

static struct size_class {
	struct free_block *free;
	char *unused, *end; /* of its newest extent */
	size_t extent_len;
} classes[LARGEST_CLASS + 1];

static size_t kept;

static bool add_extent(struct size_class *class, unsigned int shift)
{
	size_t len = class->extent_len < LARGEST_EXTENT ? 2 * class->extent_len : LARGEST_EXTENT;
	struct mapped_extent *mapped;

	if (!len)
		len = (size_t)1 << shift > FIRST_EXTENT ? (size_t)1 << shift : FIRST_EXTENT;
	mapped = extents_map(len);
	if (!mapped)
		return false;
	mapped->size_class = shift;
	class->unused = mapped->extent.base;
	class->end = class->unused + len;
	class->extent_len = len;
	return true;
}

static void *take_block(unsigned int shift)
{
	struct size_class *class = &classes[shift];
	struct free_block *block = class->free;

	if (block) {
		class->free = block->next;
		kept -= (size_t)block->is_kept << shift;
		return block;
	}
	if (class->unused == class->end && !add_extent(class, shift))
		return NULL;
	class->unused += (size_t)1 << shift;
	return class->unused - ((size_t)1 << shift);
}

/* The kept blocks are the first of each list. The first page holds the link, and so stays. */
static void drop_kept_pages(void)
{
	const size_t page = (size_t)getpagesize();

	for (unsigned int shift = LARGE_CLASS; shift <= LARGEST_CLASS; shift++) {
		for (struct free_block *block = classes[shift].free; block && block->is_kept;
		     block = block->next) {
			block->is_kept = false;
			extents_drop_pages((char *)block + page, ((size_t)1 << shift) - page);
		}
	}
	kept = 0;
}

static void give_block(struct free_block *block, unsigned int shift)
{
	const size_t len = shift >= LARGE_CLASS ? (size_t)1 << shift : 0;

	if (kept + len > KEPT_MAX)
		drop_kept_pages();
	*block = (struct free_block){ classes[shift].free, len > 0 };
	classes[shift].free = block;
	kept += len;
}

static void *take(size_t size)
{
	const size_t page = (size_t)getpagesize();
	struct mapped_extent *mapped;

	if (size <= (size_t)1 << SMALLEST_CLASS)
		return take_block(SMALLEST_CLASS);
	if (size <= (size_t)1 << LARGEST_CLASS)
		return take_block(64 - (unsigned int)__builtin_clzl(size - 1));
	mapped = extents_map((size + page - 1) / page * page);
	if (!mapped)
		return NULL;
	mapped->size_class = OWN_EXTENT;
	return mapped->extent.base;
}

/* Any other key may ask for a kind of memory, or an alignment, that only the MPI knows. */
static bool has_only_known_keys(const struct abi *abi, word info)
{
	int count = 0, found = false;
	char value[8];

	if (abi_handle(abi, info) == abi->info_null)
		return true;
	if (abi->Info_get_nkeys(info, &count))
		return false;
	return !count ||
	       (count == 1 && !abi->Info_get(info, "alloc_shm", sizeof(value) - 1, value, &found) &&
		found);
}

/* Looking at the environment takes longer than an allocation. */
static bool is_wanted(void)
{
	static const char on, off;

	return CACHED((void *)(settings_ptrma_is_on() ? &on : &off)) == &on;
}

bool memory_allocate(intptr_t size, word info, void *result)
{
	const struct abi *abi = abi_known();
	int saved = errno;
	void *base = NULL;

	if (size > 0 && result && abi && is_wanted() && has_only_known_keys(abi, info)) {
		pthread_mutex_lock(&extents_lock);
		base = take((size_t)size);
		pthread_mutex_unlock(&extents_lock);
	}
	if (base)
		memcpy(result, &base, sizeof(base));
	errno = saved;
	return base;
}

bool memory_free(void *base)
{
	struct mapped_extent *mapped;
	int saved = errno;

	pthread_mutex_lock(&extents_lock);
	mapped = extents_find(base);
	if (mapped && mapped->size_class == OWN_EXTENT)
		extents_unmap(mapped);
	else if (mapped)
		give_block(base, mapped->size_class);
	pthread_mutex_unlock(&extents_lock);
	errno = saved;
	return mapped;
}
