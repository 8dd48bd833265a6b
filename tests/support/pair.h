/* SPDX-License-Identifier: MIT */
/* What most tests need: this process as the origin, and a target as the configuration has it. */
#ifndef TESTS_PAIR_H
#define TESTS_PAIR_H

#include "config.h"
#include "node.h"
#include "peer.h"
#include "region.h"
#include "runner.h"
#include "stats.h"

struct pair {
	struct node origin;
	struct peer target;
	struct fid_ep *ep; /* the origin's */
	fi_addr_t addr;	   /* the target's */

	/* The first region, and its key and model. */
	struct region region;
	uint64_t key;
	uint8_t *model;

	/*
	 * Set by a test whose operations the target's side has to see (events, unbounded regions),
	 * or that follow such operations closely. They may then leave the forced path.
	 */
	bool served;
};

/* Both sides are opened with opts. No contact is made yet. */
void pair_open(struct pair *pair, size_t region_len, const struct node_opts *opts);
/* The same with a target that the caller has forked and opened. */
void pair_join(struct pair *pair, size_t region_len, const struct node_opts *opts);
/* Asserts that the region equals its model, no entry is left, and the forced route was taken. */
void pair_close(struct pair *pair);

/* Closes the first region and opens another in its place. */
void pair_set_region(struct pair *pair, struct region region);

/* Writes noise, waits, and updates the model. */
void pair_write(struct pair *pair, size_t offset, size_t len);
/* Reads, waits, and compares with the model. */
void pair_read(struct pair *pair, size_t offset, size_t len);
/* A write, a read and an atomic on the first eight bytes succeed. */
void assert_pair_works(struct pair *pair);

/* fi_writemsg() and fi_readmsg() with one range a side, in the first region. */
ssize_t pair_writemsg(struct pair *pair, const void *buf, size_t len, size_t offset, uint64_t flags,
		      void *context);
ssize_t pair_readmsg(struct pair *pair, void *buf, size_t len, size_t offset, uint64_t flags,
		     void *context);

/* Waits for the next entry of the target's receive CQ. */
struct fi_cq_err_entry pair_remote_entry(struct pair *pair);

/* Unaligned access to models. */
uint64_t load_u64(const void *at);
void add_u64(void *at, uint64_t value);

/* A context that stands for a number. */
void *context_of(size_t number);

#endif
