/* SPDX-License-Identifier: MIT */
#include "local/inherit.h"

#include "util/aliasing.h"
#include "util/log.h"
#include "util/util.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct ptrma_tracked_file {
	struct ptrma_list node;
	struct ptrma_heap_file file;
	struct ptrma_list mappings;
	/* During a fork, and in the child: the first page, which keeps the locks, or MAP_FAILED. */
	void *holder;
};

static pthread_once_t handlers_once = PTHREAD_ONCE_INIT;
/* A leaf lock, held across fork(). */
static pthread_mutex_t files_lock = PTHREAD_MUTEX_INITIALIZER;
static struct ptrma_list files = { &files, &files };
/* Those that the ancestors had. */
static struct ptrma_list inherited = { &inherited, &inherited };

int ptrma_heap_file_identify(struct ptrma_heap_file *file, int fd)
{
	struct stat status;

	if (fstat(fd, &status))
		return -ptrma_errno();
	*file = (struct ptrma_heap_file){ .fd = fd,
					  .device = status.st_dev,
					  .inode = status.st_ino };
	return 0;
}

int ptrma_heap_file_reopen(const struct ptrma_heap_file *file)
{
	struct ptrma_heap_file found = { 0 };
	char path[64];
	int place, fd = -1;

	if (file->pid)
		snprintf(path, sizeof(path), "/proc/%d/fd/%d", (int)file->pid, file->fd);
	else
		snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", file->fd);
	/* The number may by now mean a device or a pipe, which must not be opened. */
	place = open(path, O_PATH | O_CLOEXEC);
	if (place < 0)
		return -1;
	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", place);
	if (!ptrma_heap_file_identify(&found, place) && ptrma_heap_file_is(&found, file))
		fd = open(path, O_RDWR | O_CLOEXEC);
	close(place);
	return fd;
}

static struct flock lock_of(const struct ptrma_mapping *mapping, short type)
{
	return (struct flock){ .l_type = type,
			       .l_whence = SEEK_SET,
			       .l_start = (off_t)mapping->offset,
			       .l_len = (off_t)mapping->len };
}

/* Another owner's block got its flag when it was mapped. */
static void flag_blocks(const struct ptrma_tracked_file *tracked, void *first_page)
{
	const struct ptrma_mapping *mapping;

	if (tracked->file.pid || first_page == MAP_FAILED)
		return;
	ptrma_list_for_each (&tracked->mappings, mapping, node)
		*ptrma_aliased_flag(first_page, mapping->offset) = true;
}

static void lock_ranges(struct ptrma_tracked_file *tracked)
{
	int fd = ptrma_heap_file_reopen(&tracked->file);
	struct ptrma_mapping *mapping;

	tracked->holder =
		fd < 0 ? MAP_FAILED : mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	ptrma_list_for_each (&tracked->mappings, mapping, node) {
		struct flock lock = lock_of(mapping, F_RDLCK);
		bool locked = tracked->holder != MAP_FAILED && !fcntl(fd, F_OFD_SETLK, &lock);

		/* Another owner would not know of the child, which could then spoil its memory. */
		if (tracked->file.pid)
			madvise(mapping->base, mapping->len, locked ? MADV_DOFORK : MADV_DONTFORK);
		else
			mapping->untracked |= !locked;
	}
	/* The child could not do it. */
	if (tracked->holder == MAP_FAILED)
		flag_blocks(tracked, tracked->file.first_page);
	if (fd >= 0)
		close(fd);
}

static void before_fork(void)
{
	struct ptrma_tracked_file *tracked;
	int saved = errno;

	pthread_mutex_lock(&files_lock);
	ptrma_list_for_each (&files, tracked, node)
		lock_ranges(tracked);
	errno = saved;
}

static void in_parent(void)
{
	struct ptrma_tracked_file *tracked;

	ptrma_list_for_each (&files, tracked, node) {
		if (tracked->holder != MAP_FAILED)
			munmap(tracked->holder, 1);
	}
	pthread_mutex_unlock(&files_lock);
}

/* Its own children inherit the holders, and need no further locks. */
static void in_child(void)
{
	while (!ptrma_list_empty(&files))
		ptrma_list_move(&inherited, files.next);
	pthread_mutex_unlock(&files_lock);
}

static void install_handlers(void)
{
	pthread_atfork(before_fork, in_parent, in_child);
}

static struct ptrma_tracked_file *find_or_add(const struct ptrma_heap_file *file)
{
	struct ptrma_tracked_file *tracked;

	ptrma_list_for_each (&files, tracked, node) {
		if (ptrma_heap_file_is(&tracked->file, file))
			return tracked;
	}
	tracked = malloc(sizeof(*tracked));
	if (tracked) {
		tracked->file = *file;
		ptrma_list_init(&tracked->mappings);
		ptrma_list_append(&files, &tracked->node);
	}
	return tracked;
}

int ptrma_mapping_track(struct ptrma_mapping *mapping, const struct ptrma_heap_file *file)
{
	pthread_once(&handlers_once, install_handlers);
	pthread_mutex_lock(&files_lock);
	mapping->file = find_or_add(file);
	if (mapping->file)
		ptrma_list_append(&mapping->file->mappings, &mapping->node);
	pthread_mutex_unlock(&files_lock);
	return mapping->file ? 0 : -ENOMEM;
}

void ptrma_mapping_unmap(struct ptrma_mapping *mapping)
{
	struct ptrma_tracked_file *tracked = mapping->file;

	/* A child that is forked from here on has no right to the memory. */
	if (tracked) {
		pthread_mutex_lock(&files_lock);
		ptrma_list_remove(&mapping->node);
		if (ptrma_list_empty(&tracked->mappings)) {
			ptrma_list_remove(&tracked->node);
			free(tracked);
		}
		pthread_mutex_unlock(&files_lock);
		mapping->file = NULL;
	}
	munmap(mapping->base, mapping->len);
}

bool ptrma_mapping_inherited(const struct ptrma_mapping *mapping, int fd)
{
	struct flock lock = lock_of(mapping, F_WRLCK);

	return mapping->untracked || (!fcntl(fd, F_OFD_GETLK, &lock) && lock.l_type != F_UNLCK);
}

void ptrma_mappings_flag_inherited(void)
{
	const struct ptrma_tracked_file *tracked;

	/* Only a fork changes the list, before the child has a second thread. */
	ptrma_list_for_each (&inherited, tracked, node)
		flag_blocks(tracked, tracked->holder);
}
