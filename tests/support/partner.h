/* SPDX-License-Identifier: MIT */
/* A node put together piece by piece, and a partner in another process that acts on order. */
#ifndef TESTS_PARTNER_H
#define TESTS_PARTNER_H

#include <rdma/fi_tagged.h>

#include "pair.h"
#include "variants.h"

#define RX_CTX_BITS 12
#define CLOSE(object) assert_ok(fi_close(&(object)->fid))
#define assert_busy(object) assert_returns(fi_close(&(object)->fid), -FI_EBUSY)

/* Zero is the default of every field. It holds no pointer, as it travels to partners. */
struct base_opts {
	uint64_t caps; /* besides messages, tags, RMA, atomics, FI_RMA_EVENT and FI_SOURCE */
	uint32_t addr_format;
	size_t tx_ctx_cnt, rx_ctx_cnt;
	int rx_ctx_bits;
	uint64_t av_flags;
	char av_name[48];
};

/* Opens a node's fabric, domain and address vector; node_close() undoes it. opts may be NULL. */
void base_open(struct node *node, const struct base_opts *opts);
/* Adds an enabled endpoint, with plain CQs where the node has none yet. */
void base_finish(struct node *node);
void whole_open(struct node *node, const struct base_opts *opts);

struct fid_cq *cq_open(struct node *node);
struct fid_eq *eq_open(struct node *node, uint64_t flags);
/* Bound to the address vector, and to the CQs that are not NULL. Not enabled. */
struct fid_ep *ep_open(struct node *node, struct fid_cq *tx_cq, struct fid_cq *rx_cq);
struct name name_of(struct fid_ep *ep);
/* Under key, for every access. */
struct fid_mr *word_register(struct node *node, uint64_t *word, uint64_t key);

/* Sleeps until the next entry, which must have this context and error code. */
#define expect_entry(cq, context, err) expect_entry_at(cq, context, err, __FILE__, __LINE__)
struct fi_cq_err_entry expect_entry_at(struct fid_cq *cq, void *context, int err, const char *file,
				       int line);
/* Sleeps until the counter has reached value, which it must not have passed. */
#define expect_count(cntr, value)                            \
	do {                                                 \
		assert_ok(fi_cntr_wait(cntr, value, -1));    \
		assert_int_equal(fi_cntr_read(cntr), value); \
	} while (0)

enum verb {
	SEND,
	TSEND,
	RECV,
	TRECV,
	WRITE,
	WRITE_DATA /* the value is the CQ data too */
};

/* One operation on one word. key is also the tag. */
struct order {
	enum verb verb;
	fi_addr_t addr;
	uint64_t value, key;
	/* Results, as is the value of a receive. */
	int err;
	fi_addr_t source;
};

/* Before this process opens anything. */
void partner_open(struct peer *partner, const struct base_opts *opts);
/* Returns the address by which the partner knows the endpoint. */
fi_addr_t partner_learn(struct peer *partner, struct fid_ep *ep);
/* These return once the operation has completed; the last two want it to succeed. */
struct order partner_do(struct peer *partner, struct order order);
void partner_send(struct peer *partner, fi_addr_t addr, uint64_t value);
uint64_t partner_receive(struct peer *partner);
/* What the partner runs, for peer_start() or for a node of this process. */
void do_order(struct node *node, void *order);

#endif
