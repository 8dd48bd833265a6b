/* SPDX-License-Identifier: MIT */
#include "local/copy.h"

#include "util/fd.h"
#include "util/log.h"
#include "util/maps.h"
#include "util/memory.h"

#include <sodium.h>
#include <sys/mman.h>
#include <unistd.h>

/* In a longer one the guard page costs nothing to speak of. */
#define SHORT_READ (32 * PTRMA_KIB)

struct ptrma_guard *ptrma_guard_create(void)
{
	struct ptrma_guard *guard;

	if (sodium_init() < 0)
		return NULL;
	guard = mmap((void *)ptrma_vacant_address(), sizeof(*guard), PROT_READ | PROT_WRITE,
		     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (guard == MAP_FAILED)
		return NULL;
	madvise(guard, sizeof(*guard), MADV_DONTFORK);
	randombytes_buf(&guard->cookie, sizeof(guard->cookie));
	return guard;
}

void ptrma_guard_destroy(struct ptrma_guard *guard)
{
	if (guard)
		munmap(guard, sizeof(*guard));
}

/* False also if the kernel would not mark the peer's death. */
static bool is_known_to_live(const struct ptrma_local_peer *peer)
{
	/* After a copy's loads: the kernel marks a death before it gives the PID to another. */
	ptrma_load_fence();
	return atomic_load_explicit(&peer->control->life, memory_order_relaxed) & FUTEX_TID_MASK;
}

/* These two return 0 or a positive errno. With EFAULT, *len becomes the bytes that were moved. */
static int copy_after_guard(const struct ptrma_local_peer *peer, void *local, uint64_t address,
			    size_t *len, bool write)
{
	uint64_t cookie = 0;
	size_t lead = write ? 1 : sizeof(cookie);
	uint64_t guard = peer->terms.guard + (write ? offsetof(struct ptrma_guard, sink) : 0);
	const struct iovec here[] = { { &cookie, lead }, { local, *len } };
	const struct iovec there[] = { { (void *)guard, lead }, { (void *)address, *len } };
	ssize_t moved = write ? process_vm_writev(peer->pid, here, 2, there, 2, 0)
			      : process_vm_readv(peer->pid, here, 2, there, 2, 0);

	if (moved < 0)
		return errno == EFAULT ? ESRCH : ptrma_errno();
	if (!write && cookie != peer->terms.cookie)
		return ESRCH;
	if ((size_t)moved == lead + *len)
		return 0;
	*len = (size_t)moved - ptrma_min((size_t)moved, lead);
	return EFAULT;
}

static int read_from_living(const struct ptrma_local_peer *peer, void *local, uint64_t address,
			    size_t *len)
{
	const struct iovec here = { local, *len }, there = { (void *)address, *len };
	ssize_t moved = process_vm_readv(peer->pid, &here, 1, &there, 1, 0);

	if (!is_known_to_live(peer))
		return ESRCH;
	if (moved < 0 && errno != EFAULT)
		return ptrma_errno();
	if ((size_t)moved == *len)
		return 0;
	*len = moved < 0 ? 0 : (size_t)moved;
	return EFAULT;
}

PTRMA_OUT_OF_LINE static void refuse(struct ptrma_local_peer *peer, int code)
{
	peer->copy = PTRMA_COPY_FORBIDDEN;
	if (atomic_exchange(&peer->local->warned_of_copy, true))
		return;
	PTRMA_WARN(
		EP_DATA,
		"cross-process copy is refused (%s), so private memory takes the slower doorbell path; to get it back, allow ptrace and process_vm_readv between the job's processes (Yama, seccomp, dumpable, one PID namespace), or use fi_ptrma_mem_alloc",
		fi_strerror(code));
}

bool ptrma_copy_is_allowed(struct ptrma_local_peer *peer)
{
	if (peer->copy == PTRMA_COPY_UNTRIED) {
		int code =
			peer->pid ? copy_after_guard(peer, NULL, 0, &(size_t){ 0 }, false) : ESRCH;

		if (code)
			refuse(peer, code);
		else
			peer->copy = PTRMA_COPY_WORKS;
	}
	return peer->copy == PTRMA_COPY_WORKS;
}

/* If the PID has passed to another process, the guard stops the copy that would follow. */
PTRMA_OUT_OF_LINE bool ptrma_copy_has_pagemap(struct ptrma_local_peer *peer)
{
	if (!peer->pagemap) {
		int fd = PTRMA_FD(ptrma_pagemap_open(peer->pid)), untried = 0;

		if (!atomic_compare_exchange_strong(&peer->pagemap, &untried, fd < 0 ? -1 : fd + 1))
			ptrma_fd_close(&fd);
	}
	return peer->pagemap > 0;
}

PTRMA_OUT_OF_LINE bool ptrma_copy_pages_are_private(const struct ptrma_local_peer *peer,
						    uint64_t address, size_t len)
{
	return peer->pagemap > 0 && ptrma_pagemap_is_private(peer->pagemap - 1, address, len);
}

void ptrma_copy_close_pagemap(struct ptrma_local_peer *peer)
{
	if (peer->pagemap > 0)
		ptrma_fd_close(&(int){ peer->pagemap - 1 });
}

/* One frame, since every return that follows a system call is mispredicted. */
PTRMA_SPECIALIZED PTRMA_OUT_OF_LINE int ptrma_copy_by_kernel(struct ptrma_local_peer *peer,
							     void *local, uint64_t address,
							     size_t *len, bool write)
{
	size_t wanted = *len;
	int code = !write && wanted <= SHORT_READ && is_known_to_live(peer)
			   ? read_from_living(peer, local, address, len)
			   : copy_after_guard(peer, local, address, len, write);

	if (!code)
		return PTRMA_OK;
	/* Frames would touch our own buffer unchecked. */
	if (code == EFAULT)
		return ptrma_memory_usable(local, wanted, !write) ? PTRMA_LOCAL_FAULTED
								  : PTRMA_UNMAPPED;
	if (code == ENOMEM)
		return ptrma_status_of_errno(code);
	/*
	 * The peer is dead, which frames will show; or only its main thread is, and frames will
	 * work.
	 */
	if (code == ESRCH)
		peer->copy = PTRMA_COPY_FORBIDDEN;
	else
		refuse(peer, code);
	return PTRMA_LOCAL_REFUSED;
}

bool ptrma_copy_rows(const struct ptrma_local_peer *peer, void *local, uint64_t address, size_t len,
		     uint64_t stride, size_t count)
{
	uint64_t cookie = 0;
	const struct iovec here[] = { { &cookie, sizeof(cookie) }, { local, len * count } };
	struct iovec there[1 + PTRMA_COPY_ROWS_MAX];

	assert(count <= PTRMA_COPY_ROWS_MAX);
	if (stride == len) {
		len *= count;
		count = 1;
	}
	there[0] = (struct iovec){ (void *)peer->terms.guard, sizeof(cookie) };
	for (size_t i = 0; i < count; i++)
		there[1 + i] = (struct iovec){ (void *)(address + i * stride), len };
	return process_vm_readv(peer->pid, here, 2, there, 1 + count, 0) ==
		       (ssize_t)(sizeof(cookie) + len * count) &&
	       cookie == peer->terms.cookie;
}

int ptrma_local_get(struct ptrma_local_peer *peer, void *local, uint64_t address, size_t len)
{
	int ret;

	if (peer->self) {
		memmove(local, (const void *)address, len);
		return PTRMA_OK;
	}
	if (!(peer->local->shm_paths & PTRMA_SHM_COPY) || ptrma_is_gone(ptrma_liveness_of(peer)) ||
	    !ptrma_copy_is_allowed(peer))
		return PTRMA_LOCAL_REFUSED;
	ret = ptrma_copy_by_kernel(peer, local, address, &len, false);
	/* A sender that has closed may have reused the memory: the copy, then this look. */
	ptrma_fence();
	return ptrma_is_gone(ptrma_liveness_of(peer)) ? PTRMA_PEER_GONE : ret;
}
