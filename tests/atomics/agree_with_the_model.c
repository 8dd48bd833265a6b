/* SPDX-License-Identifier: MIT */
/* Every call of fi_atomic(3), with every operation and datatype, agrees with the model. */
#include <stdlib.h>
#include <string.h>

#include "../support/model.h"
#include "../support/pair.h"

enum form {
	FORM_BUFFER,
	FORM_VECTOR,
	FORM_MESSAGE,
	FORM_INJECT_FLAG,
	FORM_INJECT_CALL
};

enum alias {
	ALIAS_NONE,
	ALIAS_OPERAND,
	ALIAS_COMPARE
};

struct trial {
	enum call call;
	enum fi_datatype type;
	enum fi_op op;
	size_t count, offset;
	enum form form;
	enum alias alias; /* which input the result overwrites */

	size_t size, len;
	uint8_t *operand, *compare, *result, *expected;
};

/* One byte into its block, so that nothing local is aligned either. */
static uint8_t *odd_buffer(size_t len)
{
	return random_buffer(len + 1) + 1;
}

/* Chooses the inputs, and the values that the target starts from. */
static void prepare(struct pair *p, struct trial *t)
{
	uint8_t *target = p->model + t->offset;

	t->size = model_size(t->type);
	t->len = t->count * t->size;
	t->operand = odd_buffer(t->len);
	t->compare = odd_buffer(t->len);
	t->result = odd_buffer(t->len);
	t->expected = odd_buffer(t->len);
	for (size_t at = 0; at < t->len; at += t->size) {
		model_pick(t->type, t->op, target + at);
		model_pick(t->type, t->op, t->operand + at);
		model_pick(t->type, t->op, t->compare + at);
		if (random_u64() % 4 == 0)
			memcpy(t->compare + at, target + at, t->size);
	}
	memcpy(t->expected, target, t->len);
	for (size_t at = 0; at < t->len; at += t->size)
		model_apply(t->type, t->op, t->expected + at, t->operand + at, t->compare + at);
}

static uint8_t *result_of(const struct trial *t)
{
	return t->alias == ALIAS_OPERAND   ? t->operand
	       : t->alias == ALIAS_COMPARE ? t->compare
					   : t->result;
}

static ssize_t post_buffer(struct pair *p, struct trial *t)
{
	const void *operand = t->op == FI_ATOMIC_READ ? NULL : t->operand;

	if (t->form == FORM_INJECT_CALL)
		return fi_inject_atomic(p->ep, operand, t->count, p->addr, t->offset, p->key,
					t->type, t->op);
	if (t->call == CALL_PLAIN)
		return fi_atomic(p->ep, operand, t->count, NULL, p->addr, t->offset, p->key,
				 t->type, t->op, t);
	if (t->call == CALL_FETCH)
		return fi_fetch_atomic(p->ep, operand, t->count, NULL, result_of(t), NULL, p->addr,
				       t->offset, p->key, t->type, t->op, t);
	return fi_compare_atomic(p->ep, operand, t->count, NULL, t->compare, NULL, result_of(t),
				 NULL, p->addr, t->offset, p->key, t->type, t->op, t);
}

static void split(const struct trial *t, uint8_t *buf, struct fi_ioc *ioc, size_t parts)
{
	for (size_t i = 0; i < parts; i++) {
		size_t first = t->count * i / parts, end = t->count * (i + 1) / parts;

		ioc[i] = (struct fi_ioc){ buf + first * t->size, end - first };
	}
}

/* Each vector is cut at different places. */
static ssize_t post_vectors(struct pair *p, struct trial *t)
{
	uint64_t flags = t->form == FORM_INJECT_FLAG ? FI_INJECT : 0;
	struct fi_ioc in[4], cmp[2], out[3], there[3];
	struct fi_rma_ioc remote[3];
	struct fi_msg_atomic msg = { in, NULL, 4, p->addr, remote, 3, t->type, t->op, t, 0 };

	split(t, t->operand, in, 4);
	split(t, t->compare, cmp, 2);
	split(t, result_of(t), out, 3);
	split(t, p->model + t->offset, there, 3);
	if (there[0].count) {
		there[0].count--;
		there[1] =
			(struct fi_ioc){ (uint8_t *)there[1].addr - t->size, there[1].count + 1 };
	}
	for (size_t i = 0; i < 3; i++)
		remote[i] = (struct fi_rma_ioc){ (uint8_t *)there[i].addr - p->model,
						 there[i].count, p->key };

	if (t->form != FORM_VECTOR && t->call == CALL_PLAIN)
		return fi_atomicmsg(p->ep, &msg, flags);
	if (t->form != FORM_VECTOR && t->call == CALL_FETCH)
		return fi_fetch_atomicmsg(p->ep, &msg, out, NULL, 3, flags);
	if (t->form != FORM_VECTOR)
		return fi_compare_atomicmsg(p->ep, &msg, cmp, NULL, 2, out, NULL, 3, flags);
	if (t->call == CALL_PLAIN)
		return fi_atomicv(p->ep, in, NULL, 4, p->addr, t->offset, p->key, t->type, t->op,
				  t);
	if (t->call == CALL_FETCH)
		return fi_fetch_atomicv(p->ep, in, NULL, 4, out, NULL, 3, p->addr, t->offset,
					p->key, t->type, t->op, t);
	return fi_compare_atomicv(p->ep, in, NULL, 4, cmp, NULL, 2, out, NULL, 3, p->addr,
				  t->offset, p->key, t->type, t->op, t);
}

static void post(struct pair *p, struct trial *t)
{
	bool plain_buffer = t->form == FORM_BUFFER || t->form == FORM_INJECT_CALL;

	assert_ok(plain_buffer ? post_buffer(p, t) : post_vectors(p, t));
	if (t->form >= FORM_INJECT_FLAG) {
		random_fill(t->operand, t->len);
		random_fill(t->compare, t->len);
	}
}

static void assert_elements(const struct trial *t, const char *what, const uint8_t *got,
			    const uint8_t *expected)
{
	for (size_t at = 0; at < t->len; at += t->size) {
		if (!model_same(t->type, got + at, expected + at))
			fail_test("%s element %zu of %zu is wrong: %s on %s, call %d, form %d",
				  what, at / t->size, t->count, fi_tostr(&t->op, FI_TYPE_ATOMIC_OP),
				  model_name(t->type), t->call, t->form);
	}
}

static void check(struct pair *p, struct trial *t, const uint8_t *actual)
{
	if (t->call != CALL_PLAIN)
		assert_elements(t, "fetched", result_of(t), p->model + t->offset);
	assert_elements(t, "target", actual + t->offset, t->expected);
	/* The same value may have other padding. All bytes outside must be as they were. */
	memcpy(p->model + t->offset, actual + t->offset, t->len);

	free(t->operand - 1);
	free(t->compare - 1);
	free(t->result - 1);
	free(t->expected - 1);
}

/* The trials must not overlap, as they are all in flight at once. */
static void run_trials(struct pair *p, struct trial *trials, size_t count)
{
	uint8_t *actual = random_buffer(p->region.len);

	for (size_t i = 0; i < count; i++)
		prepare(p, &trials[i]);
	region_store(&p->region);
	for (size_t i = 0; i < count; i++)
		post(p, &trials[i]);
	for (size_t i = 0; i < count; i++) {
		uint64_t direction = trials[i].call == CALL_PLAIN ? FI_WRITE : FI_READ;

		if (trials[i].form != FORM_INJECT_CALL)
			assert_int_equal(await_entry(&p->origin, &trials[i], 0),
					 FI_ATOMIC | direction);
	}
	if (trials[0].form == FORM_INJECT_CALL)
		assert_ok(fi_cntr_wait(p->origin.writes, count, -1));

	peer_read(&p->target, actual, p->region.base, p->region.len);
	for (size_t i = 0; i < count; i++)
		check(p, &trials[i], actual);
	assert_region(&p->region);
	free(actual);
}

#define COMBINATIONS ((size_t)CALL_COUNT * TYPE_COUNT * OP_COUNT)

/* Runs every defined atomic in the manner of the pattern, whose offset is the misalignment. */
static void run_every_atomic(struct pair *p, struct trial pattern)
{
	static struct trial trials[COMBINATIONS];
	size_t count = 0, stride = (pattern.count + 1) * LARGEST_ELEMENT;

	for (size_t i = 0; i < COMBINATIONS; i++) {
		struct trial t = pattern;

		t.call = i / TYPE_COUNT / OP_COUNT;
		t.type = i / OP_COUNT % TYPE_COUNT;
		t.op = i % OP_COUNT;
		t.offset += count * stride;
		if (model_defines(t.call, t.type, t.op) &&
		    (t.form != FORM_INJECT_CALL || t.call == CALL_PLAIN))
			trials[count++] = t;
	}
	pair_set_region(p, (struct region){ .len = count * stride });
	run_trials(p, trials, count);
}

static void run_patterns(const struct trial *patterns, size_t count)
{
	struct pair p;

	pair_open(&p, 1, &(struct node_opts){ .counters = FI_WRITE });
	for (size_t i = 0; i < count; i++)
		run_every_atomic(&p, patterns[i]);
	pair_close(&p);
}

static void single_elements(void)
{
	/* Several draws, as one element shows only one outcome of a compare. */
	static const struct trial patterns[] = {
		{ .count = 1 },
		{ .count = 1 },
		{ .count = 1 },
		{ .count = 1, .offset = 1 },
		{ .count = 1, .offset = 7 },
	};

	run_patterns(patterns, COUNT_OF(patterns));
}

static void arrays_at_any_alignment(void)
{
	static const struct trial patterns[] = {
		{ .count = 15, .offset = 3 },
		{ .count = 64 },
		{ .count = 67, .offset = 1 },
	};

	run_patterns(patterns, COUNT_OF(patterns));
}

static void vector_and_message_forms(void)
{
	static const struct trial patterns[] = {
		{ .count = 1, .form = FORM_VECTOR },
		{ .count = 13, .offset = 5, .form = FORM_VECTOR },
		{ .count = 1, .form = FORM_MESSAGE },
		{ .count = 13, .offset = 5, .form = FORM_MESSAGE },
	};

	run_patterns(patterns, COUNT_OF(patterns));
}

static void inject_returns_the_buffers_at_once(void)
{
	static const struct trial patterns[] = {
		{ .count = INJECT_SIZE / LARGEST_ELEMENT, .form = FORM_INJECT_CALL },
		{ .count = INJECT_SIZE / LARGEST_ELEMENT, .form = FORM_INJECT_FLAG },
	};

	run_patterns(patterns, COUNT_OF(patterns));
}

static void result_may_overwrite_an_input(void)
{
	static const struct trial patterns[] = {
		{ .count = 1, .alias = ALIAS_OPERAND },
		{ .count = 1, .alias = ALIAS_COMPARE },
		{ .count = 21, .alias = ALIAS_OPERAND },
		{ .count = 21, .alias = ALIAS_COMPARE, .form = FORM_MESSAGE },
	};

	run_patterns(patterns, COUNT_OF(patterns));
}

static void no_elements(void)
{
	run_patterns(&(struct trial){ .count = 0 }, 1);
}

/* These are cut into pieces, and with an odd offset an element lies across each cut. */
static void long_arrays(void)
{
	static const struct trial trials[] = {
		{ CALL_PLAIN, FI_UINT64, FI_SUM, 40000, .offset = 3 },
		{ CALL_PLAIN, FI_DOUBLE, FI_SUM, 20000, .form = FORM_MESSAGE },
		{ CALL_FETCH, FI_INT128, FI_PROD, 9000, .offset = 9, .alias = ALIAS_OPERAND },
		{ CALL_FETCH, FI_UINT8, FI_BXOR, 70001, .form = FORM_VECTOR },
		{ CALL_FETCH, FI_INT32, FI_ATOMIC_READ, 40000, .offset = 1 },
		{ CALL_COMPARE, FI_INT64, FI_CSWAP_GT, 20000, .offset = 5, .alias = ALIAS_COMPARE },
		{ CALL_COMPARE, FI_LONG_DOUBLE_COMPLEX, FI_CSWAP, 5000, .offset = 17,
		  .form = FORM_MESSAGE },
	};
	struct pair p;

	pair_open(&p, 320 * KIB, NULL);
	for (size_t i = 0; i < COUNT_OF(trials); i++) {
		struct trial t = trials[i];

		run_trials(&p, &t, 1);
	}
	pair_close(&p);
}

/* Locks are striped by address, and no stripe is longer than this. */
static void elements_across_an_address_boundary(void)
{
	static const enum fi_datatype types[] = { FI_UINT16, FI_UINT64, FI_LONG_DOUBLE_COMPLEX };
	size_t boundary;
	struct pair p;

	pair_open(&p, 66 * KIB, NULL);
	boundary = KIB + -((uintptr_t)p.region.base + KIB) % (64 * KIB);
	for (size_t i = 0; i < COUNT_OF(types); i++) {
		size_t size = model_size(types[i]);
		struct trial one = { CALL_FETCH, types[i], FI_SUM, 1, .offset = boundary - 1 };
		struct trial many = { CALL_COMPARE, types[i], FI_CSWAP_NE, 9,
				      .offset = boundary - 4 * size - size / 2 };

		run_trials(&p, &one, 1);
		run_trials(&p, &many, 1);
	}
	pair_close(&p);
}

static void cq_data_reaches_the_target(void)
{
	uint64_t operand = 5;
	struct fi_ioc local = { &operand, 1 };
	struct fi_rma_ioc remote = { 0, 1, 0 };
	struct fi_msg_atomic msg = { &local, NULL, 1, 0, &remote, 1, FI_UINT64, FI_SUM, NULL, 77 };
	struct fi_cq_err_entry entry;
	struct pair p;

	pair_open(&p, sizeof(operand), NULL);
	p.served = true;
	msg.addr = p.addr;
	remote.key = p.key;
	assert_ok(fi_atomicmsg(p.ep, &msg, FI_REMOTE_CQ_DATA));
	await(&p.origin, 1);
	add_u64(p.model, operand);
	assert_region(&p.region);

	entry = pair_remote_entry(&p);
	assert_int_equal(entry.flags, FI_ATOMIC | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
	assert_int_equal(entry.data, 77);
	pair_close(&p);
}

/* It takes several frames, and only the last may raise the event. */
static void long_fetch_with_cq_data(void)
{
	static uint64_t operands[2 * KIB], results[2 * KIB];
	struct fi_ioc local = { operands, COUNT_OF(operands) }, result = { results, local.count };
	struct fi_rma_ioc remote = { 0, local.count, 0 };
	struct fi_msg_atomic msg = { &local, NULL, 1, 0, &remote, 1, FI_UINT64, FI_SUM, NULL, 77 };
	struct fi_cq_err_entry entry;
	struct pair p;

	pair_open(&p, sizeof(operands), NULL);
	p.served = true;
	msg.addr = p.addr;
	remote.key = p.key;
	random_fill(operands, sizeof(operands));
	assert_ok(fi_fetch_atomicmsg(p.ep, &msg, &result, NULL, 1, FI_REMOTE_CQ_DATA));
	await(&p.origin, 1);
	assert_bytes(results, p.model, sizeof(results));
	for (size_t i = 0; i < COUNT_OF(operands); i++)
		add_u64(p.model + 8 * i, operands[i]);

	entry = pair_remote_entry(&p);
	assert_int_equal(entry.data, 77);
	assert_int_equal(entry.len, sizeof(operands));
	pair_close(&p);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(single_elements),
		TEST(arrays_at_any_alignment),
		TEST(vector_and_message_forms),
		TEST(inject_returns_the_buffers_at_once),
		TEST(result_may_overwrite_an_input),
		TEST(no_elements),
		TEST(long_arrays),
		TEST(elements_across_an_address_boundary),
		TEST(cq_data_reaches_the_target),
		TEST(long_fetch_with_cq_data),
	};

	return run_behaviour(argc, argv, tests, COUNT_OF(tests));
}
