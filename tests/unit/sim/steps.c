/* SPDX-License-Identifier: MIT */
#include "steps.h"

struct sim_call calls[4096];
static size_t call_count;
struct sim_tally tally;

void begin_with(struct sim_config config)
{
	sim_begin(config);
	call_count = 0;
	tally = (struct sim_tally){ 0 };
}

void begin(uint32_t count)
{
	begin_with((struct sim_config){ .count = count, .steady = true });
}

struct ptrma_sync *at(uint32_t rank)
{
	return sim.nodes[rank].sync;
}

struct ptrma_sync_wait *fresh(void)
{
	assert_true(call_count < sizeof(calls) / sizeof(*calls));
	return sim_wait(&calls[call_count++]);
}

struct sim_call *accepted(int ret)
{
	assert_int_equal(ret, 0);
	return &calls[call_count - 1];
}

enum ptrma_status outcome(const struct sim_call *call)
{
	sim_run();
	return call->over ? call->wait.status : PENDING;
}

void give_up(uint32_t rank, struct sim_call *call)
{
	assert_outcome(call, PENDING);
	ptrma_sync_give_up(at(rank), &call->wait, PTRMA_TIMED_OUT);
	assert_outcome(call, PTRMA_TIMED_OUT);
}

static bool anywhere(const struct sim_op *op)
{
	return true;
}

void put(uint32_t origin, uint32_t target, bool borrows)
{
	sim_post(&sim.nodes[origin], &sim.nodes[target],
		 (struct sim_op){ .within_epoch = anywhere, .tally = &tally, .borrows = borrows });
}

void hold(uint32_t rank, uint32_t target, uint64_t mode)
{
	assert_ok(CALL(lock, at(rank), target, mode | ASYNC, 1));
}
