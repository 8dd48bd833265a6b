/* SPDX-License-Identifier: MIT */
/* Locked memory, as the kernel counts and limits it, and what else the link's tests share. */
#ifndef TESTS_VERBS_PINNING_H
#define TESTS_VERBS_PINNING_H

#include "../support/pair.h"

size_t pinned_bytes(pid_t pid);
size_t pinned_beside_the_pool(struct peer *peer);
/* Only the soft limit, so that it can be raised again. Root is held to it too. */
void limit_pinning(struct peer *peer, size_t bytes);

/* How many of the origin's operations have gone by RDMA. */
uint64_t by_rdma(struct pair *p);
/* Reads a byte until that goes by RDMA, which it does once. */
void learn_key(struct pair *p, size_t offset);

/* As pair_close(), for a pair that took another link than the configuration's. */
void close_after(struct pair *p, const char *link);

#endif
