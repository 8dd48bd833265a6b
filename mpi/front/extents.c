/* SPDX-License-Identifier: MIT */
#include "extents.h"

#include "util/backing.h"

#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

pthread_mutex_t extents_lock = PTHREAD_MUTEX_INITIALIZER;

static int file = -1;
static struct stat identity;
static size_t file_end;
static bool is_child;
static void *by_address;
/* Ranges of the file that are free again. */
static struct mapped_extent *free_ranges;

/* Extents that overlap count as equal, so a byte finds the extent that holds it. */
static int compare(const void *first, const void *second)
{
	const struct extent *a = first, *b = second;

	if ((uintptr_t)a->base + a->len <= (uintptr_t)b->base)
		return -1;
	return (uintptr_t)b->base + b->len <= (uintptr_t)a->base;
}

/* A program may close descriptors that are not its own, and the number may then be one of its
 * files. */
static bool has_file(void)
{
	struct stat now;

	return file >= 0 && !fstat(file, &now) && now.st_dev == identity.st_dev &&
	       now.st_ino == identity.st_ino;
}

static void read_range(char *to, off_t from, off_t end)
{
	while (from < end) {
		const ssize_t len = pread(file, to, (size_t)(end - from), from);

		if (len > 0) {
			to += len;
			from += len;
		} else if (!len || errno != EINTR) {
			return;
		}
	}
}

/*
 * Copying a hole would take pages, so this asks the file where its data is. It reads the file too,
 * since the program may have protected a page of the mapping.
 */
static void copy_data(const struct extent *extent, char *copy)
{
	const off_t start = (off_t)extent->offset, end = start + (off_t)extent->len;

	if (!has_file()) {
		memcpy(copy, extent->base, extent->len);
		return;
	}
	for (off_t data = start, hole; (data = lseek(file, data, SEEK_DATA)) >= 0 && data < end;
	     data = hole) {
		hole = lseek(file, data, SEEK_HOLE);
		hole = hole < 0 || hole > end ? end : hole;
		read_range(copy + (data - start), data, hole);
	}
}

/* For twalk(), which passes no argument. */
static enum fork_step {
	BEFORE_FORK,
	IN_PARENT,
	IN_CHILD,
} fork_step;

/*
 * The MPIs' memory is private, so a child must get a copy as of the fork. Without memory for one,
 * its own stores at least stay its own.
 */
static void take_step(const void *node, VISIT visit, int depth)
{
	struct mapped_extent *mapped = *(struct mapped_extent *const *)node;
	const struct extent *extent = &mapped->extent;
	const int rights = PROT_READ | PROT_WRITE;

	if (visit != postorder && visit != leaf)
		return;
	if (fork_step == BEFORE_FORK) {
		mapped->snapshot = mmap(NULL, extent->len, rights,
					MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
		if (mapped->snapshot != MAP_FAILED)
			copy_data(extent, mapped->snapshot);
	} else if (fork_step == IN_PARENT) {
		if (mapped->snapshot != MAP_FAILED)
			munmap(mapped->snapshot, extent->len);
	} else if (mapped->snapshot != MAP_FAILED) {
		mremap(mapped->snapshot, extent->len, extent->len, MREMAP_MAYMOVE | MREMAP_FIXED,
		       extent->base);
	} else if (!has_file() ||
		   mmap(extent->base, extent->len, rights, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE,
			file, (off_t)extent->offset) == MAP_FAILED) {
		/* A fault in the child is better than a store to the parent's memory. */
		mprotect(extent->base, extent->len, PROT_READ);
	}
}

static void take_step_for_all(enum fork_step step)
{
	int saved = errno;

	fork_step = step;
	/* A child's extents are private already. */
	if (!is_child)
		twalk(by_address, take_step);
	if (step == IN_CHILD && has_file()) {
		close(file);
		file = -1;
	}
	errno = saved;
}

static void before_fork(void)
{
	pthread_mutex_lock(&extents_lock);
	take_step_for_all(BEFORE_FORK);
}

static void in_parent(void)
{
	take_step_for_all(IN_PARENT);
	pthread_mutex_unlock(&extents_lock);
}

static void in_child(void)
{
	take_step_for_all(IN_CHILD);
	is_child = true;
	pthread_mutex_unlock(&extents_lock);
}

/* The first page is in no extent: peers map it in place of keeping a descriptor. */
static bool create_file(void)
{
	int fd = memfd_create("ptrma-alloc-mem", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	/* Not in the place of a standard stream that the program has closed. */
	file = fd < 0 ? fd : fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	if (fd >= 0)
		close(fd);
	if (file < 0)
		return false;
	if (fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) || fstat(file, &identity) ||
	    pthread_atfork(before_fork, in_parent, in_child)) {
		close(file);
		file = -1;
		return false;
	}
	file_end = (size_t)getpagesize();
	return true;
}

static struct mapped_extent *take_range(size_t len)
{
	struct mapped_extent *mapped;

	for (struct mapped_extent **link = &free_ranges; (mapped = *link);
	     link = &mapped->next_free) {
		if (mapped->room >= len) {
			*link = mapped->next_free;
			return mapped;
		}
	}
	mapped = malloc(sizeof(*mapped));
	if (!mapped)
		return NULL;
	/* A power of two, so that sizes which grow little by little can reuse it. */
	*mapped = (struct mapped_extent){ .extent = { file, .offset = file_end },
					  .room = (size_t)2 << (63 - __builtin_clzl(len - 1)) };
	file_end += mapped->room;
	return mapped;
}

static void give_range(struct mapped_extent *mapped)
{
	mapped->next_free = free_ranges;
	free_ranges = mapped;
}

struct mapped_extent *extents_map(size_t len)
{
	struct mapped_extent *mapped;
	struct extent *extent;

	if (is_child || !ptrma_memory_is_available(len) ||
	    !(file < 0 ? create_file() : has_file()) || !(mapped = take_range(len)))
		return NULL;
	extent = &mapped->extent;
	extent->len = len;
	extent->base = ptrma_memfd_extend(file, extent->offset, len)
			       ? MAP_FAILED
			       : mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED, file,
				      (off_t)extent->offset);
	if (extent->base != MAP_FAILED && tsearch(mapped, &by_address, compare))
		return mapped;
	if (extent->base != MAP_FAILED)
		munmap(extent->base, len);
	give_range(mapped);
	return NULL;
}

void extents_drop_pages(void *base, size_t len)
{
	madvise(base, len, is_child ? MADV_DONTNEED : MADV_REMOVE);
}

void extents_unmap(struct mapped_extent *mapped)
{
	tdelete(mapped, &by_address, compare);
	extents_drop_pages(mapped->extent.base, mapped->extent.len);
	munmap(mapped->extent.base, mapped->extent.len);
	give_range(mapped);
}

struct mapped_extent *extents_find(const void *address)
{
	struct mapped_extent **found =
		tfind(&(struct extent){ .base = (char *)address, .len = 1 }, &by_address, compare);

	return found ? *found : NULL;
}

bool extents_locate(const void *base, size_t len, struct extent *extent)
{
	const struct mapped_extent *mapped;

	pthread_mutex_lock(&extents_lock);
	mapped = is_child ? NULL : extents_find(base);
	if (mapped)
		*extent = mapped->extent;
	pthread_mutex_unlock(&extents_lock);
	return mapped && len <= extent->len - (size_t)((const char *)base - extent->base);
}
