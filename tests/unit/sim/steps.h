/* SPDX-License-Identifier: MIT */
/* For tests that make each call of the simulated members by hand. Nothing travels until sim_run().
 */
#ifndef TESTS_UNIT_STEPS_H
#define TESTS_UNIT_STEPS_H

#include "sim.h"

#include <rdma/fi_errno.h>

#define SHARED FI_PTRMA_SHARED
#define EXCLUSIVE FI_PTRMA_EXCLUSIVE
#define ASYNC FI_PTRMA_ASYNC

/* A call that is still waiting has this for its outcome. */
#define PENDING PTRMA_STATUS_COUNT

/* The calls so far, and the operations of put(). */
extern struct sim_call calls[];
extern struct sim_tally tally;

void begin_with(struct sim_config config);
void begin(uint32_t count);
struct ptrma_sync *at(uint32_t rank);

struct ptrma_sync_wait *fresh(void);
struct sim_call *accepted(int ret);

/* These call a function of the machine on a member, with a new wait for the last argument. */
#define CALL(verb, ...) accepted(ptrma_sync_##verb(__VA_ARGS__, fresh()))
#define assert_misuse(verb, ...) \
	assert_int_equal(ptrma_sync_##verb(__VA_ARGS__, fresh()), -FI_EOPBADSTATE)

/* Runs the simulation first. */
enum ptrma_status outcome(const struct sim_call *call);

#define assert_outcome(call, status) assert_int_equal(outcome(call), status)
#define assert_ok(call) assert_outcome(call, PTRMA_OK)

void give_up(uint32_t rank, struct sim_call *call);
void put(uint32_t origin, uint32_t target, bool borrows);
void hold(uint32_t rank, uint32_t target, uint64_t mode);

#endif
