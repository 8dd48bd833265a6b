/* SPDX-License-Identifier: MIT */
/* A transfer of each type on one word, to post as a triggered operation or as deferred work. */
#ifndef TESTS_TRIGGERED_H
#define TESTS_TRIGGERED_H

#include <rdma/fi_trigger.h>

#include "partner.h"

#define TRANSFER_TYPES (FI_OP_COMPARE_ATOMIC + 1)

struct rig {
	struct node node;
	struct peer partner;
	struct region region; /* the partner's word */
	fi_addr_t partner_addr, own_addr;

	struct fid_cntr *gate;	/* counts the partner's knocks */
	struct fid_cntr *own;	/* the endpoint's, for all that it posts */
	struct fid_cntr *spare; /* bound to nothing */
	struct fid_mr *mr;
	uint64_t door;
};

struct work {
	struct fi_triggered_context trigger;
	struct fi_deferred_work deferred;
	union {
		struct fi_op_msg msg;
		struct fi_op_tagged tagged;
		struct fi_op_rma rma;
		struct fi_op_atomic atomic;
		struct fi_op_fetch_atomic fetch;
		struct fi_op_compare_atomic compare;
		struct fi_op_cntr cntr;
	} op;

	uint64_t value, compare, result;
	struct iovec iov;
	struct fi_ioc value_ioc, compare_ioc, result_ioc;
	struct fi_rma_iov remote;
	struct fi_rma_ioc remote_ioc;
};

void rig_open(struct rig *rig);
/* Asserts that the partner's word equals its model and that no entry is left. */
void rig_close(struct rig *rig);
/* The partner ticks the gate, without a call by this process. */
void rig_knock(struct rig *rig);

/* Fills in a transfer that sends or applies work->value, or receives into it. */
void work_init(struct work *work, struct rig *rig, enum fi_op_type type, uint64_t flags);
ssize_t work_trigger(struct work *work, struct fid_cntr *cntr, uint64_t threshold);
int work_queue(struct work *work, struct rig *rig, struct fid_cntr *cntr, uint64_t threshold);

/* Gives the buffers new values, and has the partner send what a receive is to get. */
void work_supply(struct work *work, struct rig *rig);
/* Once it has completed: the values on both sides are right. */
void work_check(struct work *work, struct rig *rig);
/* Its entry is the next one. */
void work_expect_entry(struct work *work, struct rig *rig, void *context, int err);

/* No message is on its way to the partner. */
void assert_nothing_sent(struct rig *rig);

#endif
