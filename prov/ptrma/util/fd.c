/* SPDX-License-Identifier: MIT */
#include "util/fd.h"

#include "util/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pthread_once_t handlers_once = PTHREAD_ONCE_INIT;
/* A leaf lock, held across fork(). */
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static bool *ours;
static size_t table_size;
static unsigned int generation;
static int lowest;

static void lock_table(void)
{
	pthread_mutex_lock(&table_lock);
}

void ptrma_fd_allow_forks(void)
{
	pthread_mutex_unlock(&table_lock);
}

static void forget_parent(void)
{
	for (size_t fd = 0; fd < table_size; fd++) {
		if (ours[fd])
			close((int)fd);
		ours[fd] = false;
	}
	generation++;
	ptrma_fd_allow_forks();
}

static void install_handlers(void)
{
	pthread_atfork(lock_table, ptrma_fd_allow_forks, forget_parent);
}

void ptrma_fd_hold_forks(void)
{
	pthread_once(&handlers_once, install_handlers);
	lock_table();
}

bool ptrma_fd_try_hold_forks(void)
{
	return ptrma_lock_within(&table_lock, PTRMA_SECOND);
}

void ptrma_fd_set_lowest(int fd)
{
	ptrma_fd_hold_forks();
	lowest = fd;
	ptrma_fd_allow_forks();
}

/* Where no higher one is free, a low one is better than none. */
static int move_up(int fd)
{
	int moved = fd < lowest ? fcntl(fd, F_DUPFD_CLOEXEC, lowest) : -1;

	if (moved < 0)
		return fd;
	close(fd);
	return moved;
}

int ptrma_fd_record(int fd)
{
	if (fd < 0)
		return -1;
	fd = move_up(fd);
	if ((size_t)fd >= table_size) {
		size_t size = 2 * (size_t)fd + 256;
		bool *grown = realloc(ours, size * sizeof(*ours));

		if (!grown) {
			close(fd);
			errno = ENOMEM;
			return -1;
		}
		memset(grown + table_size, 0, (size - table_size) * sizeof(*ours));
		ours = grown;
		table_size = size;
	}
	ours[fd] = true;
	return fd;
}

int ptrma_fd_record_and_allow(int fd)
{
	fd = ptrma_fd_record(fd);
	ptrma_fd_allow_forks();
	return fd;
}

void ptrma_fd_close(int *fd)
{
	int saved = errno;

	if (*fd < 0)
		return;
	lock_table();
	ours[*fd] = false;
	close(*fd);
	ptrma_fd_allow_forks();
	*fd = -1;
	errno = saved;
}

unsigned int ptrma_fork_generation(void)
{
	return generation;
}
