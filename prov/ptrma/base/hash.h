/* SPDX-License-Identifier: MIT */
/* uthash, set to report a failed allocation where it would call exit(). */
#ifndef PTRMA_BASE_HASH_H
#define PTRMA_BASE_HASH_H

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

/* Whether the HASH_ADD just before found the memory it needed. */
#define PTRMA_HASH_ADDED(item) ((item)->hh.tbl != NULL)

#endif
