/* SPDX-License-Identifier: MIT */
/* Opens and closes a domain's part of local access. */
#include "local/copy.h"
#include "local/mappings.h"
#include "local/process.h"
#include "util/heavy_fence.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool uses_shm(const struct ptrma_params *params)
{
	for (unsigned int i = 0; i < params->link_count; i++) {
		if (params->links[i] == PTRMA_LINK_SHM)
			return true;
	}
	return false;
}

int ptrma_local_open(struct ptrma_local *local, const struct ptrma_params *params,
		     struct ptrma_loop *loop, struct ptrma_lock *lock)
{
	int ret;

	*local = (struct ptrma_local){
		.lock = lock, .loop = loop, .shm_paths = params->shm_paths, .user_file.fd = -1
	};
	ret = ptrma_process()->own_stripes(&local->stripes, &local->stripes_fd);
	if (ret)
		return ret;
	ret = ptrma_directory_open(&local->directory, uses_shm(params));
	if (ret) {
		ptrma_process()->release_stripes();
		return ret;
	}
	local->hazards.table = &local->directory.control->hazards;
	local->has_heavy_fence = ptrma_heavy_fence_exists();
	ptrma_list_init(&local->peers);
	ptrma_heap_init(&local->heap, loop, lock);
	ptrma_mappings_init(local);
	return 0;
}

void ptrma_local_close(struct ptrma_local *local)
{
	assert(ptrma_list_empty(&local->peers));
	ptrma_timer_stop(local->loop, &local->notice);
	ptrma_local_free_retired(local);
	ptrma_guard_destroy(local->guard);
	free(local->row_buffer);
	ptrma_heap_destroy(&local->heap);
	ptrma_directory_close(&local->directory);
	ptrma_process()->release_stripes();
}

int ptrma_local_share(struct ptrma_local *local, int fds[PTRMA_LOCAL_FDS])
{
	fds[PTRMA_FD_CONTROL] = local->directory.fd;
	fds[PTRMA_FD_STRIPES] = local->stripes_fd < 0 ? -ENOMEM : local->stripes_fd;
	fds[PTRMA_FD_HEAP] = ptrma_heap_fd(&local->heap);
	for (int i = 0; i < PTRMA_LOCAL_FDS; i++) {
		if (fds[i] < 0)
			return fds[i];
	}
	local->directory.control->heap_fd = fds[PTRMA_FD_HEAP];
	local->guard = ptrma_guard_create();
	return local->guard ? 0 : -ENOMEM;
}

/*
 * A hang-up takes a thread to notice, and until then a store to a dead peer's mapped memory would
 * succeed. This replaces the C library's robust list, which the progress thread never uses.
 */
void ptrma_local_thread_started(struct ptrma_local *local)
{
	_Atomic uint32_t *life = &local->directory.control->life;

	if (!local->guard)
		return;
	local->robust_life.next = &local->robust_head.list;
	local->robust_head.list.next = &local->robust_life;
	local->robust_head.futex_offset = (long)((uintptr_t)life - (uintptr_t)&local->robust_life);
	/* Only then, since a peer takes the thread's ID for a promise that its end will be marked.
	 */
	if (!syscall(SYS_set_robust_list, &local->robust_head, sizeof(local->robust_head)))
		atomic_store(life, (uint32_t)syscall(SYS_gettid));
}
