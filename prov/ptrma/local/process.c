/* SPDX-License-Identifier: MIT */
#include "local/process.h"

#include "util/fd.h"
#include "util/log.h"
#include "util/memory.h"

#include <sched.h>
#include <sys/mman.h>

/* Guarded by holding off forks. */
static struct {
	struct ptrma_stripes *stripes;
	int fd;
	unsigned int generation;
	size_t users;
} own;

static int create_own(struct ptrma_stripes **stripes, int *fd)
{
	void *map = NULL;

	*fd = ptrma_memfd_share("ptrma-stripes", sizeof(**stripes), &map);
	if (*fd < 0) {
		*fd = -1;
		map = mmap(NULL, sizeof(**stripes), PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		if (map == MAP_FAILED)
			return PTRMA_FAIL_ERRNO(DOMAIN, "cannot map the atomic locks");
	}
	*stripes = map;
	return 0;
}

/* Installs the candidate unless this process has stripes already, and returns those in force. */
static struct ptrma_stripes *adopt(struct ptrma_stripes *candidate, int candidate_fd, int *fd)
{
	struct ptrma_stripes *stripes;

	ptrma_fd_hold_forks();
	/* A forked child must not go on using its parent's. */
	if (!own.stripes || own.generation != ptrma_fork_generation()) {
		own.stripes = candidate;
		own.fd = candidate_fd;
		own.users = 0;
		own.generation = ptrma_fork_generation();
	}
	stripes = own.stripes;
	own.users += stripes != NULL;
	*fd = own.fd;
	ptrma_fd_allow_forks();
	return stripes;
}

static int own_stripes(struct ptrma_stripes **stripes, int *fd)
{
	struct ptrma_stripes *candidate = NULL;
	int candidate_fd, ret;

	*stripes = adopt(NULL, -1, fd);
	if (*stripes)
		return 0;
	ret = create_own(&candidate, &candidate_fd);
	if (ret)
		return ret;
	*stripes = adopt(candidate, candidate_fd, fd);
	if (*stripes != candidate) {
		munmap(candidate, sizeof(*candidate));
		ptrma_fd_close(&candidate_fd);
	}
	return 0;
}

static void release_stripes(void)
{
	struct ptrma_stripes *unused = NULL;
	int fd = -1;

	ptrma_fd_hold_forks();
	if (!--own.users) {
		unused = own.stripes;
		fd = own.fd;
		own.stripes = NULL;
	}
	ptrma_fd_allow_forks();
	if (unused)
		munmap(unused, sizeof(*unused));
	ptrma_fd_close(&fd);
}

static uint32_t new_holder(void)
{
	static _Atomic uint32_t issued;

	return PTRMA_HOLDER_OWNER + 1 +
	       atomic_fetch_add(&issued, 1) % (PTRMA_HOLDER_MAX - PTRMA_HOLDER_OWNER);
}

/* It names the holder's fork generation, so that a child does not wait for a thread of its parent.
 */
static atomic_uint aliased_lock;

/* Acquire here and release below order the data between holders. */
static void lock_aliased(void)
{
	const unsigned int ours = ptrma_fork_generation() + 1;

	while (atomic_exchange_explicit(&aliased_lock, ours, memory_order_acquire) == ours)
		sched_yield();
}

static void unlock_aliased(void)
{
	atomic_store_explicit(&aliased_lock, 0, memory_order_release);
}

/*
 * libptrma-mpi's front defines this, and without that there is only one copy. The number changes
 * with struct ptrma_process and struct ptrma_stripes.
 */
extern const void *_Atomic ptrma_process_1 __attribute__((weak, visibility("default")));

const struct ptrma_process *ptrma_process(void)
{
	static atomic_size_t mappings;
	static const struct ptrma_process ours = { own_stripes,	 release_stripes, new_holder,
						   lock_aliased, unlock_aliased,  &mappings };
	const void *first = &ptrma_process_1 ? ptrma_process_1 : &ours;

	/* Neither copy is ever unloaded. */
	return first || !atomic_compare_exchange_strong(&ptrma_process_1, &first, &ours) ? first
											 : &ours;
}
