/* SPDX-License-Identifier: MIT */
/* Targets for libFuzzer; see docs/testing.md. Each aborts on what must not happen. */
#ifndef TESTS_FUZZ_H
#define TESTS_FUZZ_H

#include "ofi/ep.h"

#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition)     \
	((condition) ? (void)0 \
		     : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), abort()))

struct fuzz_input {
	const uint8_t *next;
	size_t left;
};

/* 0 at the end of the input. */
static inline uint8_t fuzz_byte(struct fuzz_input *input)
{
	if (!input->left)
		return 0;
	input->left--;
	return *input->next++;
}

/* Returns how many there were. */
static inline size_t fuzz_bytes(struct fuzz_input *input, void *to, size_t len)
{
	len = ptrma_min(len, input->left);
	ptrma_copy(to, input->next, len);
	input->next += len;
	input->left -= len;
	return len;
}

struct fuzz_target {
	const char *name;
	void (*run)(struct fuzz_input *input);
};

/* Ends with one that has no name. */
extern const struct fuzz_target fuzz_targets[];

void fuzz_addresses(struct fuzz_input *input);
void fuzz_frames(struct fuzz_input *input);
void fuzz_handshake(struct fuzz_input *input);
void fuzz_parameters(struct fuzz_input *input);

/* A new endpoint on loopback, of the provider that is linked in. The domain stays. */
struct fuzz_rig {
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_eq *eq; /* a connected endpoint is bound to this, and not to the AV */
	struct fid_cq *cq;
	struct fid_ep *ep;
	struct ptrma_ep *core;
};

void fuzz_rig_open(struct fuzz_rig *rig, enum fi_ep_type type);
void fuzz_rig_close(struct fuzz_rig *rig);

#endif
