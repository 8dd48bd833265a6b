/* SPDX-License-Identifier: MIT */
/* Operations are applied and completed in the order posted, and go out without further calls. */
#include <stdlib.h>
#include <string.h>

#include "../support/pair.h"

#define SPAN (200 * KIB)
#define STEPS 200

enum action {
	WRITE,
	WRITE_WITH_DATA,
	INJECT,
	READ,
	ADD,
	FETCH_ADD,
	ACTION_COUNT
};

/* What a read or fetch must bring back, if anything. */
struct step {
	uint8_t *operand, *result, *expected;
	size_t len;
	bool silent;
};

static void post_step(struct pair *p, struct step *step, enum action action, size_t offset,
		      size_t len)
{
	uint8_t *model = p->model + offset, *in = random_buffer(len);

	*step = (struct step){ .operand = in, .len = len, .silent = action == INJECT };
	if (action == READ || action == FETCH_ADD) {
		step->result = random_buffer(len);
		step->expected = memcpy(random_buffer(len), model, len);
	}

	if (action == WRITE)
		assert_ok(fi_write(p->ep, in, len, NULL, p->addr, offset, p->key, step));
	else if (action == WRITE_WITH_DATA)
		assert_ok(fi_writedata(p->ep, in, len, NULL, 1, p->addr, offset, p->key, step));
	else if (action == INJECT)
		assert_ok(fi_inject_write(p->ep, in, len, p->addr, offset, p->key));
	else if (action == READ)
		assert_ok(fi_read(p->ep, step->result, len, NULL, p->addr, offset, p->key, step));
	else if (action == ADD)
		assert_ok(fi_atomic(p->ep, in, len, NULL, p->addr, offset, p->key, FI_UINT8, FI_SUM,
				    step));
	else
		assert_ok(fi_fetch_atomic(p->ep, in, len, NULL, step->result, NULL, p->addr, offset,
					  p->key, FI_UINT8, FI_SUM, step));

	if (action <= INJECT)
		memcpy(model, in, len);
	for (size_t i = 0; action >= ADD && i < len; i++)
		model[i] += in[i];
}

static void finish_steps(struct pair *p, struct step *steps, size_t count)
{
	for (struct step *step = steps; step < steps + count; step++) {
		if (!step->silent)
			await_entry(&p->origin, step, 0);
		if (step->result)
			assert_bytes(step->result, step->expected, step->len);
		free(step->operand);
		free(step->result);
		free(step->expected);
	}
}

/* Every step covers the middle of the region, so any two that change places are noticed. */
static void run_random_steps(struct pair *p, bool with_data)
{
	static const size_t lens[] = { 1, 8, 8, 200, KIB, KIB + 1, 9 * KIB, SPAN / 2 };
	static struct step steps[STEPS];

	for (size_t i = 0; i < STEPS; i++) {
		enum action action = i == STEPS - 1 ? READ : random_u64() % ACTION_COUNT;
		size_t len = lens[random_u64() % COUNT_OF(lens)];

		if ((action == INJECT && len > INJECT_SIZE) ||
		    (action == WRITE_WITH_DATA && !with_data))
			action = WRITE;
		post_step(p, &steps[i], action, SPAN / 2 - random_u64() % len, len);
	}
	finish_steps(p, steps, STEPS);
	assert_region(&p->region);
}

static void mixed_kinds_and_sizes(void)
{
	struct pair p;

	pair_open(&p, SPAN, NULL);
	/* The first round races with setting up the connection. */
	run_random_steps(&p, false);
	run_random_steps(&p, false);
	pair_close(&p);
}

/* CQ data goes through the target, and direct accesses behind it must wait. */
static void mixed_paths(void)
{
	struct pair p;

	pair_open(&p, SPAN, NULL);
	p.served = true;
	run_random_steps(&p, true);
	run_random_steps(&p, true);
	pair_close(&p);
}

/* The small operation hits the last bytes of a transfer that no socket or ring takes whole. */
static void small_never_overtakes_large(void)
{
	static const enum action pairs[][2] = {
		{ READ, WRITE }, { READ, ADD }, { WRITE, READ }, { WRITE, WRITE }
	};
	size_t large = scaled(5, 2) * MIB;
	struct step steps[2];
	struct pair p;

	pair_open(&p, large, NULL);
	for (size_t i = 0; i < COUNT_OF(pairs); i++) {
		post_step(&p, &steps[0], pairs[i][0], 0, large);
		post_step(&p, &steps[1], pairs[i][1], large - 8, 8);
		finish_steps(&p, steps, 2);
	}
	pair_close(&p);
}

static void nothing_overtakes_what_a_stopped_target_holds(void)
{
	struct step steps[4];
	struct pair p;

	pair_open(&p, 4 * KIB, NULL);
	p.served = true;
	assert_pair_works(&p);

	peer_stop(&p.target);
	post_step(&p, &steps[0], WRITE_WITH_DATA, 0, 8);
	post_step(&p, &steps[1], READ, 0, 4 * KIB);
	post_step(&p, &steps[2], WRITE, 4, 2 * KIB);
	post_step(&p, &steps[3], FETCH_ADD, 0, 8);
	assert_returns(fi_cq_sread(p.origin.tx_cq, &(struct fi_cq_err_entry){ 0 }, 1, NULL, 10),
		       -FI_EAGAIN);
	peer_continue(&p.target);
	finish_steps(&p, steps, COUNT_OF(steps));
	pair_close(&p);
}

/* The write sends what the read is still fetching, so order at the target is not enough. */
static void fence_waits_for_completion(void)
{
	static const size_t lens[] = { 8, 2 * KIB, 100 * KIB };
	struct pair p;

	pair_open(&p, 200 * KIB, &(struct node_opts){ .caps = FI_RMA | FI_ATOMIC | FI_FENCE });
	for (size_t i = 0; i < COUNT_OF(lens); i++) {
		uint8_t *buf = random_buffer(lens[i]);

		assert_ok(pair_readmsg(&p, buf, lens[i], 0, 0, context_of(0)));
		assert_ok(pair_writemsg(&p, buf, lens[i], lens[i], FI_FENCE, context_of(1)));
		await_entry(&p.origin, context_of(0), 0);
		await_entry(&p.origin, context_of(1), 0);
		memcpy(p.model + lens[i], p.model, lens[i]);
		assert_region(&p.region);
		free(buf);
	}
	pair_close(&p);
}

/* Watches the target's last word through the pipe, with no libfabric call on either side. */
static void await_in_memory(struct pair *p, uint64_t value)
{
	for (;;) {
		uint64_t seen = ~value;

		peer_read(&p->target, &seen, p->region.base + p->region.len - sizeof(seen),
			  sizeof(seen));
		if (seen == value)
			break;
		sleep_ms(1);
	}
	memcpy(p->model + p->region.len - sizeof(value), &value, sizeof(value));
}

static void posts_go_out_while_the_origin_computes(void)
{
	const size_t last = scaled(6, 2) * MIB, lens[] = { 8, 8, last, 8 };
	struct step step;
	struct pair p;

	pair_open(&p, last + sizeof(uint64_t), NULL);
	p.served = true; /* FI_MORE gathers small writes for the target */
	for (uint64_t round = 0; round < COUNT_OF(lens); round++) {
		/* An origin that has just been polling must not be counted on to go on. */
		for (size_t i = 0; i < round * 1000; i++)
			assert_cq_empty(p.origin.tx_cq);
		post_step(&p, &step, WRITE, 0, lens[round]);
		assert_ok(pair_writemsg(&p, &round, sizeof(round), last, round % 2 ? FI_MORE : 0,
					NULL));
		await_in_memory(&p, round);
		finish_steps(&p, &step, 1);
		await(&p.origin, 1);
	}
	pair_close(&p);
}

/* Each fetched value is the operation's place in the order. */
static void ten_times_the_queue_depth(void)
{
	static uint64_t fetched[10 * TX_DEPTH];
	size_t posted = 0, done = 0, refusals = 0;
	uint64_t one = 1, start;
	struct pair p;

	pair_open(&p, sizeof(one), NULL);
	start = load_u64(p.model);
	while (done < COUNT_OF(fetched)) {
		ssize_t ret = -FI_EAGAIN;

		if (posted < COUNT_OF(fetched)) {
			ret = fi_fetch_atomic(p.ep, &one, 1, NULL, &fetched[posted], NULL, p.addr,
					      0, p.key, FI_UINT64, FI_SUM, &fetched[posted]);
			refusals += ret == -FI_EAGAIN;
		}
		if (ret != -FI_EAGAIN) {
			assert_ok(ret);
			posted++;
			continue;
		}
		assert_true(posted == COUNT_OF(fetched) || posted - done >= TX_DEPTH);
		await_entry(&p.origin, &fetched[done], 0);
		assert_int_equal(fetched[done], start + done);
		done++;
	}
	assert_true(refusals > 0);
	add_u64(p.model, done);
	pair_close(&p);
}

static void queue_holds_as_many_as_asked_for(void)
{
	size_t depth = 3 * TX_DEPTH;
	struct pair p;

	pair_open(&p, 8, &(struct node_opts){ .tx_size = depth });
	p.served = true;
	assert_pair_works(&p);
	peer_stop(&p.target);
	for (size_t i = 0; i < depth; i++)
		assert_ok(fi_writedata(p.ep, NULL, 0, NULL, i, p.addr, 0, p.key, context_of(i)));
	assert_returns(fi_writedata(p.ep, NULL, 0, NULL, 0, p.addr, 0, p.key, NULL), -FI_EAGAIN);
	peer_continue(&p.target);
	for (size_t i = 0; i < depth; i++)
		await_entry(&p.origin, context_of(i), 0);
	pair_close(&p);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(mixed_kinds_and_sizes),
		TEST(mixed_paths),
		TEST(small_never_overtakes_large),
		REMOTE_TEST(nothing_overtakes_what_a_stopped_target_holds),
		TEST(fence_waits_for_completion),
		REMOTE_TEST(posts_go_out_while_the_origin_computes),
		TEST(ten_times_the_queue_depth),
		REMOTE_TEST(queue_holds_as_many_as_asked_for),
	};

	return run_behaviour(argc, argv, tests, COUNT_OF(tests));
}
