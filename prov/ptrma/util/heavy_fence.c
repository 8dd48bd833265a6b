/* SPDX-License-Identifier: MIT */
#include "util/heavy_fence.h"

#include "util/thread.h"
#include "util/util.h"

#include <errno.h>
#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

static atomic_bool registered;

static long membarrier(int command)
{
	return syscall(SYS_membarrier, command, 0, 0);
}

bool ptrma_heavy_fence_exists(void)
{
	const long needed = MEMBARRIER_CMD_GLOBAL_EXPEDITED | MEMBARRIER_CMD_PRIVATE_EXPEDITED;
	long commands = membarrier(MEMBARRIER_CMD_QUERY);

	return commands >= 0 && (commands & needed) == needed;
}

static void *register_process(void *unused)
{
	registered = !membarrier(MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED) &&
		     !membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
	return NULL;
}

bool ptrma_heavy_fence_reaches_us(void)
{
	static atomic_flag begun = ATOMIC_FLAG_INIT;
	pthread_t thread;

	/* In a thread of its own, since neither the caller nor its peers should wait for it. */
	if (!registered && !atomic_flag_test_and_set(&begun) &&
	    !ptrma_thread_start(&thread, NULL, register_process, NULL))
		pthread_detach(thread);
	return registered;
}

/* A filter may forbid the call later on. No CPU keeps a store to itself for as long as this naps.
 */
static void fence_or_nap(int command)
{
	struct timespec nap = ptrma_timespec(10 * PTRMA_MS);

	if (!membarrier(command))
		return;
	while (nanosleep(&nap, &nap) && errno == EINTR)
		;
}

void ptrma_heavy_fence(void)
{
	fence_or_nap(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
}

void ptrma_heavy_fence_everywhere(void)
{
	fence_or_nap(MEMBARRIER_CMD_GLOBAL_EXPEDITED);
}
