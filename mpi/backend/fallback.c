/* SPDX-License-Identifier: MIT */
#include "fallback.h"

#include "pmpi.h"
#include "relaxed.h"
#include "util/maps.h"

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

static int count_loads(struct dl_phdr_info *object, size_t size, void *loads)
{
	*(unsigned long long *)loads = object->dlpi_adds;
	return 1;
}

/* A bit for each runtime. An MPI brings a hundred libraries, so a "none" is kept until one more
 * loads. */
static unsigned int loaded_runtimes(void)
{
	static atomic_ullong none_until;
	unsigned long long loads = 0;
	unsigned int loaded = 0;

	dl_iterate_phdr(count_loads, &loads);
	if (loads == LOAD(none_until))
		return 0;
	dl_iterate_phdr(find_runtime, &loaded);
	if (!loaded)
		STORE(none_until, loads);
	return loaded;
}

/* Any buffer of any later call may be on the device, so the window's own memory tells nothing. */
bool fallback_for_gpu(struct failure *failure)
{
	unsigned int loaded = loaded_runtimes();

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

/*
 * A read-only file mapping is constant data, which a get may read. Other protected memory may rely
 * on a fault handler, and only the program's own threads can run that.
 */
static bool is_reachable(const struct ptrma_map *map)
{
	return map->readable && (map->writable || map->of_file);
}

/*
 * Returns the first address from `at` on that ptrma cannot reach, or one at or past `end` if there
 * is none. It touches no page.
 */
static uintptr_t reachable_until(uintptr_t at, uintptr_t end)
{
	struct ptrma_maps maps;
	struct ptrma_map map;

	/* Without /proc we assume ordinary memory, as nearly all memory is. */
	if (!ptrma_maps_open(&maps, 0))
		return at ? end : at;
	while (at < end && ptrma_maps_next(&maps, at, &map) && map.start <= at &&
	       is_reachable(&map))
		at = map.end;
	ptrma_maps_close(&maps);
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
