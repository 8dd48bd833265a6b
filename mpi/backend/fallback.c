/* SPDX-License-Identifier: MIT */
#include "fallback.h"

#include "pmpi.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef OPEN_MPI
#define QUERY_HIP "MPIX_Query_rocm_support"
#else
#define QUERY_HIP "MPIX_Query_hip_support"
#endif

/* A runtime that is linked statically still loads its driver's library. */
static const struct {
	const char *library, *query;
} gpu_runtimes[] = {
	{ "libcuda.so", "MPIX_Query_cuda_support" },
	{ "libcudart.so", "MPIX_Query_cuda_support" },
	{ "libamdhip64.so", QUERY_HIP },
	{ "libhsa-runtime64.so", QUERY_HIP },
#ifndef OPEN_MPI
	{ "libze_loader.so", "MPIX_Query_ze_support" },
#endif
};

/* Sets a bit in `loaded` if the object is one of the runtimes. */
static int find_runtime(struct dl_phdr_info *object, size_t size, void *loaded)
{
	const char *name = basename(object->dlpi_name);

	for (size_t i = 0; i < COUNT_OF(gpu_runtimes); i++) {
		if (!strncmp(name, gpu_runtimes[i].library, strlen(gpu_runtimes[i].library)))
			*(unsigned int *)loaded |= 1u << i;
	}
	return 0;
}

/* Any buffer of any later call may be on the device, so the window's own memory tells nothing. */
bool fallback_for_gpu(struct failure *failure)
{
	unsigned int loaded = 0;

	dl_iterate_phdr(find_runtime, &loaded);
	for (size_t i = 0; i < COUNT_OF(gpu_runtimes); i++) {
		int (*takes_device_buffers)(void);

		if (!(loaded & 1u << i))
			continue;
		/* An MPI that cannot be asked may take them all the same, by way of UCX. */
		takes_device_buffers = (int (*)(void))dlsym(RTLD_DEFAULT, gpu_runtimes[i].query);
		if (takes_device_buffers && !takes_device_buffers())
			continue;
		failure->step = "may use GPU memory";
		snprintf(failure->cause, sizeof(failure->cause), "it has loaded %s",
			 gpu_runtimes[i].library);
		return true;
	}
	return false;
}

struct mapping {
	uintptr_t start, end;
	bool reachable;
};

/*
 * Parses a line of proc_pid_maps(5). A read-only file mapping is constant data, which a get may
 * read. Other protected memory may rely on a fault handler, and only the program's own threads can
 * run that.
 */
static struct mapping parse_mapping(char *line)
{
	struct mapping mapping;
	const char *rights;

	mapping.start = strtoull(line, &line, 16);
	mapping.end = strtoull(line + 1, &line, 16);
	rights = line + 1;
	mapping.reachable = rights[0] == 'r' && (rights[1] == 'w' || strchr(rights, '/'));
	return mapping;
}

/*
 * Returns the first address from `at` on that ptrma cannot reach, or one at or past `end` if there
 * is none. It touches no page.
 */
static uintptr_t reachable_until(uintptr_t at, uintptr_t end)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char *line = NULL;
	size_t room = 0;

	/* Without /proc we assume ordinary memory, as nearly all memory is. */
	if (!maps)
		return at ? end : at;
	while (at < end && getline(&line, &room, maps) > 0) {
		const struct mapping mapping = parse_mapping(line);

		if (mapping.end <= at)
			continue;
		if (mapping.start > at || !mapping.reachable)
			break;
		at = mapping.end;
	}
	free(line);
	fclose(maps);
	return at;
}

bool fallback_for_memory(const void *base, size_t len, struct failure *failure)
{
	uintptr_t start = (uintptr_t)base, stop = len ? reachable_until(start, start + len) : start;

	if (stop - start >= len)
		return false;
	failure->step = "has memory that ptrma cannot reach";
	snprintf(failure->cause, sizeof(failure->cause),
		 "%#" PRIxPTR " is protected, on a device, or not mapped", stop);
	return true;
}
