/* SPDX-License-Identifier: MIT */
/* A process's mappings, as the kernel lists them. Looking at them touches no page. */
#ifndef PTRMA_UTIL_MAPS_H
#define PTRMA_UTIL_MAPS_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>

struct ptrma_map {
	uint64_t start, end;
	bool readable, writable, shared;
	bool of_file;
};

struct ptrma_maps {
	int fd;
	FILE *lines;	   /* only where the kernel answers no queries */
	bool only_queries; /* the descriptor is not ours to close */
	bool failed;	   /* the end of the list has not been seen */
};

/* A `pid` of 0 is this process. False if the kernel will not tell. */
bool ptrma_maps_open(struct ptrma_maps *maps, pid_t pid);
/* The first mapping that ends after the address, which must grow from call to call. */
bool ptrma_maps_next(struct ptrma_maps *maps, uint64_t address, struct ptrma_map *map);
void ptrma_maps_close(struct ptrma_maps *maps);

/* A descriptor of the process's page map; -1 if the kernel will not tell, or few are left. */
int ptrma_pagemap_open(pid_t pid);
/*
 * Whether each page of the range is in memory, anonymous and mapped only once. It is false for one
 * that the process has not written since it mapped it, or since it forked.
 */
bool ptrma_pagemap_is_private(int pagemap, uint64_t address, size_t len);

#endif
