// SPDX-License-Identifier: MIT
/* The four ways in which a program gets a window and its memory. */
#include "patterns.h"

#include <stdlib.h>
#include <string.h>

enum flavour flavour_named(const char *name)
{
	static const char *const names[] = {
		[ALLOCATE] = "allocate",
		[ALLOC_MEM] = "alloc_mem",
		[CREATE] = "create",
		[DYNAMIC] = "dynamic",
	};

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (!strcmp(names[i], name))
			return (enum flavour)i;
	bench_fail(name, "no such flavour");
}

struct window window_open(enum flavour flavour, int words)
{
	MPI_Aint bytes = words * (MPI_Aint)sizeof(long);
	long *memory = NULL;
	MPI_Win handle;

	if (flavour == ALLOCATE)
		MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &handle);
	else if (flavour == ALLOC_MEM)
		MPI_Alloc_mem(bytes, MPI_INFO_NULL, &memory);
	else
		memory = malloc(bytes);
	MUST(memory);
	if (flavour == DYNAMIC) {
		MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &handle);
		MPI_Win_attach(handle, memory, bytes);
	} else if (flavour != ALLOCATE) {
		MPI_Win_create(memory, bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &handle);
	}
	return (struct window){ handle, memory };
}

void window_close(enum flavour flavour, struct window *window)
{
	if (flavour == DYNAMIC)
		MPI_Win_detach(window->handle, window->memory);
	MPI_Win_free(&window->handle);
	if (flavour == ALLOC_MEM)
		MPI_Free_mem(window->memory);
	else if (flavour != ALLOCATE)
		free(window->memory);
}
