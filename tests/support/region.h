/* SPDX-License-Identifier: MIT */
/*
 * Registered memory of a peer, between guard bytes and filled with noise. The test keeps a model
 * of it, changes the model as it expects the memory to change, and has the two compared.
 */
#ifndef TESTS_REGION_H
#define TESTS_REGION_H

#include "peer.h"

/* Not a page, so that regions begin in the middle of one. */
#define REGION_GUARD ((size_t)256)

enum memory {
	MEMORY_OF_CONFIG,
	MEMORY_PRIVATE,
	MEMORY_MAPPED
};

struct region {
	/* Set before region_open(). All but len may be zero. */
	size_t len;
	uint64_t access; /* FI_REMOTE_READ | FI_REMOTE_WRITE */
	enum memory memory;
	bool counted; /* bind a counter for FI_REMOTE_WRITE */
	bool keyed;   /* ask for the key below, not for a fresh one */
	uint64_t key;

	struct peer *owner;
	uint8_t *model;

	/* In the owner's process. */
	uint8_t *base;
	struct fid_mr *mr;
	struct fid_cntr *cntr;
};

void region_open(struct region *region, struct peer *owner);
/* Compares once more and frees everything. The owner may be dead. */
void region_close(struct region *region);

/* fi_close() and fi_mr_reg() alone; the memory stays. */
void region_withdraw(struct region *region);
void region_register(struct region *region);

/* Model to memory, and memory to model. */
void region_store(struct region *region);
void region_load(struct region *region);
void region_zero(struct region *region);

#define assert_region(region) region_compare(region, __FILE__, __LINE__)
void region_compare(const struct region *region, const char *file, int line);

/* Names the first difference only, where cmocka would list millions. */
#define assert_bytes(got, expected, len) bytes_compare(got, expected, len, __FILE__, __LINE__)
void bytes_compare(const void *got, const void *expected, size_t len, const char *file, int line);

#endif
