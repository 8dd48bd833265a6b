/* SPDX-License-Identifier: MIT */
#include "util/thread.h"

#include "util/util.h"

#include <link.h>
#include <signal.h>

/* Linux's usual size, whatever `ulimit -s` says. It costs only the pages that are touched. */
#define STACK_SIZE (8 * PTRMA_MIB)

static int add_tls_size(struct dl_phdr_info *object, size_t size, void *total)
{
	for (size_t i = 0; i < object->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &object->dlpi_phdr[i];

		if (segment->p_type == PT_TLS)
			*(size_t *)total += segment->p_memsz + 2 * segment->p_align;
	}
	return 0;
}

/* glibc takes the program's thread-local data out of each thread's stack. */
static size_t stack_size(void)
{
	size_t size = STACK_SIZE;

	dl_iterate_phdr(add_tls_size, &size);
	return size;
}

int ptrma_thread_start(pthread_t *thread, const cpu_set_t *cpus, void *(*run)(void *), void *arg)
{
	sigset_t all, before;
	pthread_attr_t attr;
	int ret;

	pthread_attr_init(&attr);
	ret = pthread_attr_setstacksize(&attr, stack_size());
	if (!ret && cpus)
		ret = pthread_attr_setaffinity_np(&attr, sizeof(*cpus), cpus);
	/* The mask is inherited, so the thread is never open to the application's signals. */
	sigfillset(&all);
	/* Blocked, a fault in the application's memory would kill it in spite of its handler. */
	sigdelset(&all, SIGSEGV);
	sigdelset(&all, SIGBUS);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	if (!ret)
		ret = pthread_create(thread, &attr, run, arg);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	pthread_attr_destroy(&attr);
	return ret;
}
