/* SPDX-License-Identifier: MIT */
#include "util/thread.h"

#include "util/util.h"

#include <link.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Linux's usual size, whatever `ulimit -s` says. It costs only the pages that are touched. */
#define STACK_SIZE (8 * PTRMA_MIB)

/* The shortest that Linux grants. */
#define SHORT_SLICE (100 * PTRMA_US)
/* Triples the weight. More would let a flood of requests starve the application. */
#define NICE_STEPS 5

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

/*
 * CFS lets a woken thread preempt if its lead, at most half of sched_latency, exceeds the wake-up
 * granularity divided by its weight. Servers are often tuned so that nice 0 never does. Only
 * RLIMIT_NICE or a capability allows a lower value, and Linux applies it to this thread alone.
 */
static void lower_nice_value(int nice)
{
	for (int value = nice - NICE_STEPS; value < nice; value++) {
		if (!setpriority(PRIO_PROCESS, 0, value))
			return;
	}
}

void ptrma_thread_ask_to_preempt(void)
{
	struct {
		uint32_t size, policy;
		uint64_t flags;
		int32_t nice;
		uint32_t priority;
		uint64_t runtime, deadline, period;
	} attr = { 0 };
	bool has_slices;

	if (syscall(SYS_sched_getattr, 0, &attr, sizeof(attr), 0) || attr.policy != SCHED_OTHER)
		return;
	/* Before Linux 6.12 a thread's slice reads as 0, and a new one is ignored. */
	has_slices = attr.runtime;
	attr.runtime = SHORT_SLICE;
	if (!has_slices || syscall(SYS_sched_setattr, 0, &attr, 0))
		lower_nice_value(attr.nice);
}
