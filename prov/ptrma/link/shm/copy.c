/* SPDX-License-Identifier: MIT */
/*
 * Cross-process copies, which must never reach a process that has inherited a dead peer's PID.
 * So each leads with the peer's guard page, and stops there in any other process.
 */

#include "link/shm/shm.h"

#include "util/log.h"
#include "util/memory.h"

#include <sodium.h>
#include <sys/mman.h>
#include <unistd.h>

struct shm_guard *ptrma_shm_guard_create(void)
{
	const uint64_t floor = UINT64_C(1) << 44;
	struct shm_guard *guard;
	uint64_t random[2];

	if (sodium_init() < 0)
		return NULL;
	randombytes_buf(random, sizeof(random));
	/* A range in which the kernel places nothing by itself. */
	guard = mmap((void *)((floor + random[0] % floor) & ~(ptrma_page_size() - 1)),
		     sizeof(*guard), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (guard == MAP_FAILED)
		return NULL;
	madvise(guard, sizeof(*guard), MADV_DONTFORK);
	guard->cookie = random[1];
	return guard;
}

/* Returns 0 or a positive errno. With EFAULT, *len becomes the bytes that were moved. */
static int copy_by_pid(const struct shm_stream *shm, void *local, uint64_t address, size_t *len,
		       bool write)
{
	uint64_t cookie = 0;
	size_t lead = write ? 1 : sizeof(cookie);
	uint64_t guard = shm->terms.guard + (write ? offsetof(struct shm_guard, sink) : 0);
	const struct iovec here[] = { { &cookie, lead }, { local, *len } };
	const struct iovec there[] = { { (void *)guard, lead }, { (void *)address, *len } };
	ssize_t moved = write ? process_vm_writev(shm->pid, here, 2, there, 2, 0)
			      : process_vm_readv(shm->pid, here, 2, there, 2, 0);

	if (moved < 0)
		return errno == EFAULT ? ESRCH : ptrma_errno();
	if (!write && cookie != shm->terms.cookie)
		return ESRCH;
	if ((size_t)moved == lead + *len)
		return 0;
	*len = (size_t)moved - ptrma_min((size_t)moved, lead);
	return EFAULT;
}

static void refuse(struct shm_stream *shm, int code)
{
	struct shm_link *link = shm_link_of(shm->stream.link);

	shm->copy = SHM_COPY_REFUSED;
	if (link->warned_of_copy)
		return;
	link->warned_of_copy = true;
	PTRMA_WARN(
		EP_DATA,
		"cross-process copy is refused (%s), so private memory takes the slower doorbell path; to get it back, allow ptrace and process_vm_readv between the job's processes (Yama, seccomp, dumpable, one PID namespace), or use fi_ptrma_mem_alloc",
		fi_strerror(code));
}

bool ptrma_shm_can_copy(struct shm_stream *shm)
{
	if (shm->copy == SHM_COPY_UNTRIED) {
		int code = shm->pid ? copy_by_pid(shm, NULL, 0, &(size_t){ 0 }, false) : ESRCH;

		if (code)
			refuse(shm, code);
		else
			shm->copy = SHM_COPY_WORKS;
	}
	return shm->copy == SHM_COPY_WORKS;
}

int ptrma_shm_copy(struct ptrma_stream *stream, void *local, uint64_t address, size_t *len,
		   bool write)
{
	struct shm_stream *shm = shm_stream_of(stream);
	size_t wanted = *len;
	int code = copy_by_pid(shm, local, address, len, write);

	if (!code)
		return PTRMA_OK;
	/* Frames would touch our own buffer unchecked. */
	if (code == EFAULT)
		return ptrma_memory_usable(local, wanted, !write) ? PTRMA_COPY_FAULTED
								  : PTRMA_UNMAPPED;
	if (code == ENOMEM)
		return ptrma_status_of_errno(code);
	/* The peer is dead, which frames will show; or only its main thread is, and frames will
	 * work. */
	if (code == ESRCH)
		shm->copy = SHM_COPY_REFUSED;
	else
		refuse(shm, code);
	return PTRMA_COPY_REFUSED;
}

int ptrma_shm_remote_get(struct ptrma_stream *stream, void *local, uint64_t address, size_t len)
{
	int ret;

	if (!(stream->link->env->params.shm_paths & PTRMA_SHM_COPY) || ptrma_shm_hung_up(stream) ||
	    !ptrma_shm_can_copy(shm_stream_of(stream)))
		return PTRMA_COPY_REFUSED;
	ret = ptrma_shm_copy(stream, local, address, &len, false);
	/* A sender that has closed may have reused the memory: the copy, then this look. */
	ptrma_fence();
	return ptrma_shm_hung_up(stream) ? PTRMA_PEER_GONE : ret;
}
