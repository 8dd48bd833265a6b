/* SPDX-License-Identifier: MIT */
/* Event queues: the application's own events, and those of registrations. */
#include <stdlib.h>

#include "../support/waiting.h"

#define MIN_DEPTH ((size_t)1024)
#define READERS ((size_t)3)
#define EVENTS ((size_t)900)

static ssize_t write_number(struct fid_eq *eq, uint64_t number)
{
	struct fi_eq_entry entry = { .data = number };

	return fi_eq_write(eq, FI_NOTIFY, &entry, sizeof(entry), 0);
}

static uint64_t read_number(struct fid_eq *eq, uint64_t flags)
{
	struct fi_eq_entry entry;
	uint32_t type = 0;

	assert_returns(fi_eq_sread(eq, &type, &entry, sizeof(entry), -1, flags), sizeof(entry));
	assert_int_equal(type, FI_NOTIFY);
	return entry.data;
}

static void assert_eq_empty(struct fid_eq *eq)
{
	struct fi_eq_err_entry error = { 0 };
	struct fi_eq_entry entry;
	uint32_t type;

	assert_returns(fi_eq_read(eq, &type, &entry, sizeof(entry), 0), -FI_EAGAIN);
	assert_returns(fi_eq_read(eq, &type, &entry, sizeof(entry), FI_PEEK), -FI_EAGAIN);
	assert_returns(fi_eq_readerr(eq, &error, 0), -FI_EAGAIN);
}

static void events_keep_type_length_and_order(void)
{
	static const size_t lens[] = { 1, sizeof(struct fi_eq_entry), 100, 5000 };
	uint8_t *sent = random_buffer(5000), got[6000];
	struct fid_eq *eq;
	struct node node;
	uint32_t type;

	base_open(&node, NULL);
	eq = eq_open(&node, FI_WRITE);
	for (size_t i = 0; i < COUNT_OF(lens); i++)
		assert_returns(fi_eq_write(eq, 100 + i, sent, lens[i], 0), lens[i]);
	for (size_t i = 0; i < COUNT_OF(lens); i++) {
		assert_returns(fi_eq_read(eq, &type, got, lens[i] - 1, 0), -FI_ETOOSMALL);
		assert_returns(fi_eq_readerr(eq, &(struct fi_eq_err_entry){ 0 }, 0), -FI_EAGAIN);
		assert_returns(fi_eq_read(eq, &type, got, sizeof(got), 0), lens[i]);
		assert_int_equal(type, 100 + i);
		assert_bytes(got, sent, lens[i]);
	}
	assert_returns(fi_eq_write(eq, 100, sent, MIB + 1, 0), -FI_EMSGSIZE);
	assert_eq_empty(eq);
	free(sent);
	CLOSE(eq);
	node_close(&node);
}

static void peek_leaves_the_event(void)
{
	struct fid_eq *eq;
	struct node node;

	base_open(&node, NULL);
	eq = eq_open(&node, FI_WRITE);
	assert_true(write_number(eq, 7) > 0);
	assert_int_equal(read_number(eq, FI_PEEK), 7);
	assert_int_equal(read_number(eq, FI_PEEK), 7);
	assert_true(is_readable(&eq->fid));
	assert_int_equal(read_number(eq, 0), 7);
	assert_false(is_readable(&eq->fid));
	assert_eq_empty(eq);
	CLOSE(eq);
	node_close(&node);
}

/* The queues are closed full, for the leak checker. */
static void full_queue_refuses_until_read(void)
{
	static const size_t sizes[] = { 0, 8, 1500 };
	struct fid_eq *eq;
	struct node node;

	base_open(&node, NULL);
	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		struct fi_eq_attr attr = { .size = sizes[i], .flags = FI_WRITE };
		size_t depth = sizes[i] > MIN_DEPTH ? sizes[i] : MIN_DEPTH;

		assert_ok(fi_eq_open(node.fabric, &attr, &eq, NULL));
		for (size_t n = 0; n < depth; n++)
			assert_true(write_number(eq, n) > 0);
		for (size_t n = 0; n < 2 * depth; n++) {
			assert_returns(write_number(eq, 0), -FI_EAGAIN);
			assert_int_equal(read_number(eq, 0), n);
			assert_true(write_number(eq, depth + n) > 0);
		}
		CLOSE(eq);
	}
	node_close(&node);
}

static atomic_int times_read[EVENTS];

static void read_a_share(void *eq)
{
	for (size_t i = 0; i < EVENTS / READERS; i++)
		times_read[read_number(eq, 0)]++;
}

static void each_event_goes_to_one_reader(void)
{
	struct task tasks[READERS];
	struct fid_eq *eq;
	struct node node;

	base_open(&node, NULL);
	eq = eq_open(&node, FI_WRITE);
	for (size_t i = 0; i < READERS; i++)
		task_start(&tasks[i], read_a_share, eq);
	for (size_t n = 0; n < EVENTS; n++)
		assert_true(write_number(eq, n) > 0);
	for (size_t i = 0; i < READERS; i++)
		task_join(&tasks[i]);
	for (size_t n = 0; n < EVENTS; n++)
		assert_int_equal(times_read[n], 1);
	CLOSE(eq);
	node_close(&node);
}

static void registrations_are_reported_if_asked(void)
{
	for (int asked = 0; asked < 2; asked++) {
		struct fi_eq_entry entry;
		struct fid_eq *eq;
		struct fid_mr *mr;
		struct node node;
		uint32_t type;

		base_open(&node, NULL);
		eq = eq_open(&node, 0);
		assert_ok(fi_domain_bind(node.domain, &eq->fid, asked ? FI_REG_MR : 0));
		assert_ok(fi_mr_reg(node.domain, &type, sizeof(type), FI_REMOTE_READ, 0, 5, 0, &mr,
				    &node));
		if (asked) {
			assert_returns(fi_eq_sread(eq, &type, &entry, sizeof(entry), -1, 0),
				       sizeof(entry));
			assert_int_equal(type, FI_MR_COMPLETE);
			assert_ptr_equal(entry.fid, &mr->fid);
			assert_ptr_equal(entry.context, &node);
		}
		assert_eq_empty(eq);
		CLOSE(mr);
		CLOSE(node.av);
		CLOSE(node.domain);
		assert_busy(node.fabric);
		CLOSE(eq);
		CLOSE(node.fabric);
		fi_freeinfo(node.info);
	}
}

static void endpoint_holds_its_queue(void)
{
	struct fid_eq *eq;
	struct fid_ep *ep;
	struct node node;

	base_open(&node, NULL);
	eq = eq_open(&node, 0);
	node.tx_cq = cq_open(&node);
	ep = ep_open(&node, node.tx_cq, node.tx_cq);
	assert_ok(fi_ep_bind(ep, &eq->fid, 0));
	assert_ok(fi_enable(ep));
	assert_busy(eq);
	assert_eq_empty(eq);
	CLOSE(ep);
	CLOSE(eq);
	node_close(&node);
}

static void misuse_is_refused(void)
{
	struct fid_eq *eq;
	struct node node;

	base_open(&node, NULL);
	assert_returns(fi_eq_open(node.fabric, NULL, &eq, NULL), -FI_EINVAL);
	assert_true(fi_eq_open(node.fabric, &(struct fi_eq_attr){ .flags = FI_MSG }, &eq, NULL) <
		    0);
	eq = eq_open(&node, 0);
	assert_true(write_number(eq, 1) < 0);
	assert_eq_empty(eq);
	assert_returns(fi_domain_bind(node.domain, &node.av->fid, 0), -FI_EINVAL);
	CLOSE(eq);
	node_close(&node);
}

int main(int argc, char **argv)
{
	static const struct variant_test tests[] = {
		OVER(ONCE, events_keep_type_length_and_order),
		OVER(ONCE, peek_leaves_the_event),
		OVER(ONCE, full_queue_refuses_until_read),
		OVER(ONCE, each_event_goes_to_one_reader),
		OVER(ONCE, registrations_are_reported_if_asked),
		OVER(ONCE, endpoint_holds_its_queue),
		OVER(ONCE, misuse_is_refused),
	};

	return run_variants(argc, argv, tests, COUNT_OF(tests));
}
