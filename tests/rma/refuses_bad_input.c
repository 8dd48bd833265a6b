/* SPDX-License-Identifier: MIT */
/*
 * Bad input gives the error that fi_ptrma(7) names and a log line with the cause. No byte
 * changes, and the endpoint goes on working.
 */
#include <stdlib.h>
#include <string.h>

#include "../support/model.h"
#include "../support/pair.h"

#define LARGE (160 * KIB)

enum access {
	WRITE,
	ADD,
	READ,
	ATOMIC_READ,
	FETCH_ADD,
	SWAP,
	ACCESS_COUNT
};

/* One that fits a ring entry, and one that is cut into pieces. */
static const size_t lens[] = { 8, LARGE };

static uint8_t operand[LARGE], result[LARGE];

static ssize_t post(struct pair *p, enum access access, uint64_t offset, size_t len, uint64_t key)
{
	size_t count = len / sizeof(uint64_t);

	switch (access) {
	case WRITE:
		return fi_write(p->ep, operand, len, NULL, p->addr, offset, key, p);
	case ADD:
		return fi_atomic(p->ep, operand, count, NULL, p->addr, offset, key, FI_UINT64,
				 FI_SUM, p);
	case READ:
		return fi_read(p->ep, result, len, NULL, p->addr, offset, key, p);
	case SWAP:
		return fi_compare_atomic(p->ep, operand, count, NULL, operand, NULL, result, NULL,
					 p->addr, offset, key, FI_UINT64, FI_CSWAP_NE, p);
	default:
		return fi_fetch_atomic(p->ep, operand, count, NULL, result, NULL, p->addr, offset,
				       key, FI_UINT64,
				       access == FETCH_ADD ? FI_SUM : FI_ATOMIC_READ, p);
	}
}

static void open_pair(struct pair *p, const struct node_opts *opts)
{
	memset(operand, 0x11, sizeof(operand));
	pair_open(p, LARGE, opts);
}

static void close_pair(struct pair *p)
{
	assert_region(&p->region);
	assert_pair_works(p);
	pair_close(p);
}

static void assert_refused(struct pair *p, enum access access, uint64_t offset, size_t len,
			   uint64_t key, int err, const char *cause)
{
	static const uint8_t zeros[LARGE];

	log_forget();
	memset(result, 0, len);
	assert_ok(post(p, access, offset, len, key));
	await_entry(&p->origin, p, err);
	assert_logged(cause);
	assert_bytes(result, zeros, len);
}

static void assert_all_refused(struct pair *p, uint64_t offset, size_t len, uint64_t key, int err,
			       const char *cause)
{
	for (enum access access = 0; access < ACCESS_COUNT; access++)
		assert_refused(p, access, offset, len, key, err, cause);
}

/* For what the call itself turns down. */
#define assert_rejected(call, err, cause)     \
	do {                                  \
		log_forget();                 \
		assert_returns(call, -(err)); \
		assert_logged(cause);         \
	} while (0)

static void unknown_key(void)
{
	struct pair p;

	open_pair(&p, NULL);
	for (size_t i = 0; i < COUNT_OF(lens); i++) {
		assert_all_refused(&p, 0, lens[i], p.key + 1, FI_ENOKEY, "key");
		/* Equal to the real key in all that a narrow table would keep. */
		assert_all_refused(&p, 0, lens[i], p.key | 1ULL << 63, FI_ENOKEY, "key");
	}
	assert_int_equal(stat_of(&p.origin, "errors"), 4 * ACCESS_COUNT);
	close_pair(&p);
}

static void closed_key(void)
{
	struct pair p;

	open_pair(&p, NULL);
	assert_pair_works(&p);
	region_withdraw(&p.region);
	for (size_t i = 0; i < COUNT_OF(lens); i++)
		assert_all_refused(&p, 0, lens[i], p.key, FI_ENOKEY, "key");
	region_register(&p.region);
	close_pair(&p);
}

static void range_past_the_end(void)
{
	static const struct {
		uint64_t offset;
		size_t len;
	} ranges[] = {
		{ LARGE - 7, 8 },  { LARGE, 8 },	  { 1, LARGE },
		{ 1ULL << 32, 8 }, { UINT64_MAX - 7, 8 }, { UINT64_MAX - 7, LARGE },
	};
	struct pair p;

	open_pair(&p, NULL);
	for (size_t i = 0; i < COUNT_OF(ranges); i++)
		assert_all_refused(&p, ranges[i].offset, ranges[i].len, p.key, FI_EFAULT, "range");
	close_pair(&p);
}

static void empty_operation_is_not_checked(void)
{
	struct pair p;

	open_pair(&p, NULL);
	p.served = true;
	for (enum access access = 0; access < ACCESS_COUNT; access++) {
		assert_ok(post(&p, access, 0, 0, ~p.key));
		assert_ok(post(&p, access, LARGE + 1, 0, p.key));
		await(&p.origin, 2);
	}
	assert_int_equal(log_count(""), 0);
	close_pair(&p);
}

static void check_rights(struct pair *p, uint64_t granted)
{
	static const uint64_t needs[ACCESS_COUNT] = {
		[WRITE] = FI_REMOTE_WRITE,
		[ADD] = FI_REMOTE_WRITE,
		[READ] = FI_REMOTE_READ,
		[ATOMIC_READ] = FI_REMOTE_READ,
		[FETCH_ADD] = FI_REMOTE_READ | FI_REMOTE_WRITE,
		[SWAP] = FI_REMOTE_READ | FI_REMOTE_WRITE,
	};
	struct region region = { .len = LARGE, .access = granted };

	region_open(&region, &p->target);
	for (enum access access = 0; access < ACCESS_COUNT; access++) {
		for (size_t i = 0; needs[access] & ~granted && i < COUNT_OF(lens); i++)
			assert_refused(p, access, 0, lens[i], region.key, FI_EACCES, "right");
	}
	assert_region(&region);

	for (enum access access = 0; access < ACCESS_COUNT; access++) {
		if (needs[access] & ~granted)
			continue;
		assert_ok(post(p, access, 0, 8, region.key));
		await_entry(&p->origin, p, 0);
		if (access == WRITE)
			memcpy(region.model, operand, 8);
		else if (access == ADD)
			add_u64(region.model, load_u64(operand));
		else
			assert_bytes(result, region.model, 8);
	}
	region_close(&region);
}

static void missing_right(void)
{
	struct pair p;

	open_pair(&p, NULL);
	check_rights(&p, FI_REMOTE_READ);
	check_rights(&p, FI_REMOTE_WRITE);
	check_rights(&p, FI_READ | FI_WRITE);
	close_pair(&p);
}

static void unknown_address(void)
{
	fi_addr_t known, unknown[] = { 1, 1ULL << 32, FI_ADDR_UNSPEC };
	struct pair p;

	open_pair(&p, NULL);
	known = p.addr;
	for (size_t i = 0; i < COUNT_OF(unknown); i++) {
		p.addr = unknown[i];
		for (enum access access = 0; access < ACCESS_COUNT; access++)
			assert_rejected(post(&p, access, 0, 8, p.key), FI_EADDRNOTAVAIL, "address");
	}
	p.addr = known;
	close_pair(&p);
}

static ssize_t post_atomic(struct pair *p, enum call call, enum fi_datatype type, enum fi_op op)
{
	if (call == CALL_PLAIN)
		return fi_atomic(p->ep, operand, 1, NULL, p->addr, 0, p->key, type, op, NULL);
	if (call == CALL_FETCH)
		return fi_fetch_atomic(p->ep, operand, 1, NULL, result, NULL, p->addr, 0, p->key,
				       type, op, NULL);
	return fi_compare_atomic(p->ep, operand, 1, NULL, operand, NULL, result, NULL, p->addr, 0,
				 p->key, type, op, NULL);
}

/* Past both ends are the types and the operation that libfabric 2 added. */
static void undefined_atomic(void)
{
	struct pair p;

	open_pair(&p, NULL);
	for (enum call call = 0; call < CALL_COUNT; call++) {
		for (int type = -1; type <= TYPE_COUNT; type++) {
			for (int op = -1; op <= OP_COUNT; op++) {
				if (!model_defines(call, type, op))
					assert_rejected(post_atomic(&p, call, type, op),
							FI_EOPNOTSUPP, "atomic");
			}
		}
	}
	close_pair(&p);
}

static void missing_capability(void)
{
	struct pair p;

	open_pair(&p, &(struct node_opts){ .caps = FI_RMA });
	assert_rejected(post(&p, ADD, 0, 8, p.key), FI_EOPNOTSUPP, "cap");
	pair_read(&p, 0, 8);
	pair_close(&p);
}

static void too_long(void)
{
	size_t len = INJECT_SIZE + 1, most;
	struct pair p;

	open_pair(&p, NULL);
	assert_rejected(fi_inject_write(p.ep, operand, len, p.addr, 0, p.key), FI_EMSGSIZE,
			"inject");
	assert_rejected(fi_inject_writedata(p.ep, operand, len, 0, p.addr, 0, p.key), FI_EMSGSIZE,
			"inject");
	assert_rejected(pair_writemsg(&p, operand, len, 0, FI_INJECT, NULL), FI_EMSGSIZE, "inject");
	assert_rejected(fi_inject_atomic(p.ep, operand, len, p.addr, 0, p.key, FI_UINT8, FI_SUM),
			FI_EMSGSIZE, "inject");

	most = p.origin.info->ep_attr->max_msg_size;
	assert_true(most < SIZE_MAX);
	assert_rejected(post(&p, WRITE, 0, most + 1, p.key), FI_EMSGSIZE, "size");
	assert_rejected(post(&p, READ, 0, most + 1, p.key), FI_EMSGSIZE, "size");
	/* In bytes this count wraps round to 8. */
	assert_rejected(fi_atomic(p.ep, operand, (1ULL << 61) + 1, NULL, p.addr, 0, p.key,
				  FI_UINT64, FI_SUM, NULL),
			FI_EMSGSIZE, "size");
	close_pair(&p);
}

static void malformed_rma(void)
{
	struct iovec local[IOV_LIMIT + 1];
	struct fi_rma_iov remote[IOV_LIMIT + 1];
	struct fi_msg_rma msg = { local, NULL, 1, 0, remote, 2, NULL, 0 };
	struct pair p;

	open_pair(&p, NULL);
	msg.addr = p.addr;
	for (size_t i = 0; i <= IOV_LIMIT; i++) {
		local[i] = (struct iovec){ operand, 8 };
		remote[i] = (struct fi_rma_iov){ 8 * i, 8, p.key };
	}
	assert_rejected(fi_writemsg(p.ep, &msg, 0), FI_EINVAL, "differ");
	assert_rejected(fi_readmsg(p.ep, &msg, 0), FI_EINVAL, "differ");

	assert_rejected(fi_writev(p.ep, local, NULL, IOV_LIMIT + 1, p.addr, 0, p.key, NULL),
			FI_EINVAL, "limit");
	local[0].iov_len *= IOV_LIMIT + 1;
	msg.rma_iov_count = IOV_LIMIT + 1;
	assert_rejected(fi_readmsg(p.ep, &msg, 0), FI_EINVAL, "limit");

	assert_rejected(pair_writemsg(&p, operand, 8, 0, FI_MULTI_RECV, NULL), FI_EBADFLAGS,
			"flag");
	assert_rejected(pair_readmsg(&p, result, 8, 0, FI_REMOTE_CQ_DATA, NULL), FI_EBADFLAGS,
			"flag");
	close_pair(&p);
}

static void malformed_atomic(void)
{
	struct fi_ioc two = { operand, 2 }, one = { operand, 1 }, out = { result, 2 };
	struct fi_rma_ioc remote = { 0, 1, 0 };
	struct fi_msg_atomic msg = { &two, NULL, 1, 0, &remote, 1, FI_UINT64, FI_SUM, NULL, 0 };
	struct pair p;

	open_pair(&p, NULL);
	msg.addr = p.addr;
	remote.key = p.key;
	assert_rejected(fi_atomicmsg(p.ep, &msg, 0), FI_EINVAL, "differ");
	remote.count = 2;
	assert_rejected(fi_atomicmsg(p.ep, &msg, FI_MULTI_RECV), FI_EBADFLAGS, "flag");
	assert_rejected(fi_fetch_atomicmsg(p.ep, &msg, &one, NULL, 1, 0), FI_EINVAL, "differ");
	msg.op = FI_CSWAP;
	assert_rejected(fi_compare_atomicmsg(p.ep, &msg, &one, NULL, 1, &out, NULL, 1, 0),
			FI_EINVAL, "differ");
	close_pair(&p);
}

static void cq_data_without_a_receive_cq(void)
{
	struct pair p;

	open_pair(&p, &(struct node_opts){ .no_rx_cq = true });
	assert_ok(fi_writedata(p.ep, operand, 8, NULL, 1, p.addr, 0, p.key, &p));
	await_entry(&p.origin, &p, FI_ENOCQ);
	assert_logged("CQ");
	close_pair(&p);
}

static void ranges_before_a_refused_one_are_applied(void)
{
	struct iovec local = { operand, 16 };
	struct fi_rma_iov remote[2];
	struct fi_msg_rma msg = { &local, NULL, 1, 0, remote, 2, NULL, 0 };
	struct pair p;

	open_pair(&p, NULL);
	msg.addr = p.addr;
	remote[0] = (struct fi_rma_iov){ 16, 8, p.key };
	remote[1] = (struct fi_rma_iov){ LARGE - 4, 8, p.key };
	assert_ok(fi_writemsg(p.ep, &msg, 0));
	await_entry(&p.origin, NULL, FI_EFAULT);
	memcpy(p.model + 16, operand, 8);
	close_pair(&p);
}

static void failure_keeps_its_place_among_successes(void)
{
	struct pair p;

	open_pair(&p, NULL);
	p.served = true;
	for (size_t i = 0; i < 12; i++)
		assert_ok(fi_write(p.ep, operand, lens[i / 2 % 2], NULL, p.addr, 0,
				   i % 3 == 1 ? ~p.key : p.key, context_of(i)));
	for (size_t i = 0; i < 12; i++)
		await_entry(&p.origin, context_of(i), i % 3 == 1 ? FI_ENOKEY : 0);
	memcpy(p.model, operand, LARGE);
	close_pair(&p);
}

static void silent_operations_report_failure(void)
{
	struct fi_cq_err_entry entry;
	char text[256];
	struct pair p;

	open_pair(&p, &(struct node_opts){ .selective = true,
					   .op_flags = FI_COMPLETION,
					   .counters = FI_READ | FI_WRITE });
	assert_ok(fi_inject_write(p.ep, operand, 8, p.addr, 0, ~p.key));
	assert_int_equal(cq_next(p.origin.tx_cq, &entry), FI_ENOKEY);
	assert_null(entry.op_context);
	assert_int_equal(entry.flags, FI_RMA | FI_WRITE);
	assert_non_null(strcasestr(fi_cq_strerror(p.origin.tx_cq, entry.prov_errno, entry.err_data,
						  text, sizeof(text)),
				   "key"));

	assert_ok(pair_readmsg(&p, result, 8, LARGE, 0, &p));
	await_entry(&p.origin, &p, FI_EFAULT);
	assert_int_equal(fi_cntr_readerr(p.origin.writes), 1);
	assert_int_equal(fi_cntr_readerr(p.origin.reads), 1);
	assert_int_equal(fi_cntr_read(p.origin.writes), 0);
	assert_int_equal(fi_cntr_read(p.origin.reads), 0);
	close_pair(&p);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(unknown_key),
		TEST(closed_key),
		TEST(range_past_the_end),
		TEST(empty_operation_is_not_checked),
		TEST(missing_right),
		RDM_TEST(unknown_address),
		TEST(undefined_atomic),
		TEST(missing_capability),
		TEST(too_long),
		TEST(malformed_rma),
		TEST(malformed_atomic),
		TEST(cq_data_without_a_receive_cq),
		TEST(ranges_before_a_refused_one_are_applied),
		TEST(failure_keeps_its_place_among_successes),
		TEST(silent_operations_report_failure),
	};

	return run_behaviour(argc, argv, tests, COUNT_OF(tests));
}
