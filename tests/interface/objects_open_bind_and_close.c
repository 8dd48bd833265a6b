/* SPDX-License-Identifier: MIT */
/* Opening, binding and closing: names, address vectors, regions, counters and mappable memory. */
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "../support/pair.h"

#define NAME_LEN ((size_t)48)

static void name_is_sixty_bytes_and_unique(void)
{
	struct node a, b;
	char small[8];
	size_t len = 0;

	node_open(&a, NULL);
	node_open(&b, NULL);
	assert_int_equal(a.name.len, NAME_LEN);
	assert_memory_not_equal(a.name.bytes, b.name.bytes, NAME_LEN);
	assert_returns(fi_getname(&a.ep->fid, NULL, &len), -FI_ETOOSMALL);
	assert_int_equal(len, NAME_LEN);
	len = sizeof(small);
	assert_returns(fi_getname(&a.ep->fid, small, &len), -FI_ETOOSMALL);
	assert_int_equal(len, NAME_LEN);
	node_close(&a);
	node_close(&b);
}

static void assert_lookup(struct node *node, fi_addr_t addr, const struct name *name)
{
	struct name found = { .len = sizeof(found.bytes) };

	assert_ok(fi_av_lookup(node->av, addr, found.bytes, &found.len));
	assert_int_equal(found.len, name->len);
	assert_bytes(found.bytes, name->bytes, name->len);
}

static void check_address_vector(enum fi_av_type type)
{
	char packed[2 * NAME_LEN], text[256];
	size_t len = sizeof(text);
	fi_addr_t addrs[2];
	struct pair p;

	pair_open(&p, 8, &(struct node_opts){ .av_type = type });
	assert_pair_works(&p);
	assert_ok(fi_av_remove(p.origin.av, &p.addr, 1, 0));
	assert_returns(fi_write(p.ep, text, 8, NULL, p.addr, 0, p.key, NULL), -FI_EADDRNOTAVAIL);
	assert_true(fi_av_lookup(p.origin.av, p.addr, text, &len) < 0);
	assert_true(fi_av_remove(p.origin.av, &p.addr, 1, 0) < 0);

	/* The freed address now means another endpoint, and must not lead to the old one. */
	memcpy(packed, p.origin.name.bytes, NAME_LEN);
	memcpy(packed + NAME_LEN, p.target.name.bytes, NAME_LEN);
	assert_returns(fi_av_insert(p.origin.av, packed, 2, addrs, 0, NULL), 2);
	if (type == FI_AV_TABLE) {
		assert_int_equal(addrs[0], 0);
		assert_int_equal(addrs[1], 1);
	}
	assert_lookup(&p.origin, addrs[0], &p.origin.name);
	assert_lookup(&p.origin, addrs[1], &p.target.name);
	assert_ok(fi_write(p.ep, text, 8, NULL, addrs[0], 0, p.key, NULL));
	await_entry(&p.origin, NULL, FI_ENOKEY);
	p.addr = addrs[1];
	assert_pair_works(&p);
	pair_close(&p);
}

static void table_removes_and_reinserts(void)
{
	check_address_vector(FI_AV_TABLE);
}

static void map_removes_and_reinserts(void)
{
	check_address_vector(FI_AV_MAP);
}

static void addresses_are_cut_to_fit(void)
{
	char text[256], cut[8];
	size_t len = 4;
	struct node node;

	node_open(&node, NULL);
	memset(cut, '!', sizeof(cut));
	assert_ok(fi_av_lookup(node.av, node_insert(&node, &node.name), cut, &len));
	assert_int_equal(len, NAME_LEN);
	assert_bytes(cut, node.name.bytes, 4);
	assert_bytes(cut + 4, "!!!!", 4);

	len = sizeof(text);
	assert_ptr_equal(fi_av_straddr(node.av, node.name.bytes, text, &len), text);
	assert_int_equal(len, strlen(text) + 1);
	len = sizeof(cut);
	fi_av_straddr(node.av, node.name.bytes, cut, &len);
	assert_int_equal(len, strlen(text) + 1);
	assert_int_equal(strnlen(cut, sizeof(cut)), sizeof(cut) - 1);
	node_close(&node);
}

static void malformed_name_is_not_inserted(void)
{
	char packed[2 * NAME_LEN] = { 0 };
	fi_addr_t addrs[2];
	struct node node;
	int errors[2];

	node_open(&node, NULL);
	memcpy(packed + NAME_LEN, node.name.bytes, NAME_LEN);
	assert_returns(fi_av_insert(node.av, packed, 2, addrs, FI_SYNC_ERR, errors), 1);
	assert_int_equal(addrs[0], FI_ADDR_NOTAVAIL);
	assert_int_not_equal(errors[0], 0);
	assert_int_equal(errors[1], 0);
	assert_lookup(&node, addrs[1], &node.name);
	node_close(&node);
}

static void objects_in_use_do_not_close(void)
{
	struct pair p;

	pair_open(&p, 8, &(struct node_opts){ .counters = FI_WRITE });
	assert_returns(fi_close(&p.origin.av->fid), -FI_EBUSY);
	assert_returns(fi_close(&p.origin.tx_cq->fid), -FI_EBUSY);
	assert_returns(fi_close(&p.origin.rx_cq->fid), -FI_EBUSY);
	assert_returns(fi_close(&p.origin.writes->fid), -FI_EBUSY);
	assert_returns(fi_close(&p.origin.domain->fid), -FI_EBUSY);
	assert_returns(fi_close(&p.origin.fabric->fid), -FI_EBUSY);
	assert_pair_works(&p);
	pair_close(&p);
}

static void region_holds_its_key_and_domain(void)
{
	struct fid_domain *domain;
	struct fid_mr *mr, *other;
	struct fid_cntr *cntr;
	struct node node;
	uint64_t word;

	node_open(&node, &(struct node_opts){ .caps = FI_RMA | FI_RMA_EVENT });
	assert_ok(fi_domain(node.fabric, node.info, &domain, NULL));
	assert_ok(fi_mr_reg(domain, &word, 8, FI_REMOTE_WRITE, 0, 7, 0, &mr, NULL));
	assert_returns(fi_mr_reg(domain, &word, 8, FI_REMOTE_READ, 0, 7, 0, &other, NULL),
		       -FI_ENOKEY);
	assert_returns(fi_close(&domain->fid), -FI_EBUSY);

	/* Another domain has keys of its own. */
	assert_ok(fi_mr_regv(node.domain, &(struct iovec){ &word, 8 }, 1, FI_REMOTE_WRITE, 0, 7, 0,
			     &other, NULL));
	cntr = node_counter(&node);
	assert_ok(fi_mr_bind(other, &cntr->fid, FI_REMOTE_WRITE));
	assert_ok(fi_mr_enable(other));

	assert_ok(fi_close(&other->fid));
	assert_ok(fi_close(&cntr->fid));
	assert_ok(fi_close(&mr->fid));
	assert_ok(fi_close(&domain->fid));
	node_close(&node);
}

static void queue_past_the_limit_is_refused(void)
{
	struct fid_cq *cq;
	struct node node;

	node_open(&node, NULL);
	assert_returns(
		fi_cq_open(node.domain, &(struct fi_cq_attr){ .size = (1 << 24) + 1 }, &cq, NULL),
		-FI_EINVAL);
	assert_logged("16777216");
	node_close(&node);
}

static void malformed_registration_is_refused(void)
{
	uint64_t words[2];
	struct iovec iov[2] = { { &words[0], 8 }, { &words[1], 8 } };
	struct fi_mr_attr attr = { .mr_iov = iov, .iov_count = 2, .access = FI_REMOTE_WRITE };
	struct node node;
	struct fid_mr *mr;

	node_open(&node, NULL);
	assert_returns(fi_mr_regattr(node.domain, &attr, 0, &mr), -FI_EINVAL);
	attr.iov_count = 1;
	/* In libfabric 2 this flag changes what mr_iov points to. */
	assert_returns(fi_mr_regattr(node.domain, &attr, 1ULL << 40, &mr), -FI_EBADFLAGS);
	assert_ok(fi_mr_regattr(node.domain, &attr, 0, &mr));
	assert_ok(fi_close(&mr->fid));
	node_close(&node);
}

/* Keys are checked when a peer connects, so a region's own could not be enforced. */
static void region_has_no_auth_key_but_its_domains(void)
{
	uint64_t word;
	struct fi_mr_attr attr = { .mr_iov = &(struct iovec){ &word, sizeof(word) },
				   .iov_count = 1,
				   .access = FI_REMOTE_WRITE,
				   .auth_key = (uint8_t *)"one",
				   .auth_key_size = 3 };
	struct fid_domain *keyed;
	struct node node;
	struct fid_mr *mr;

	node_open(&node, NULL);
	assert_returns(fi_mr_regattr(node.domain, &attr, 0, &mr), -FI_EINVAL);
	assert_logged("auth_key");

	node.info->domain_attr->auth_key = (uint8_t *)strdup("one");
	node.info->domain_attr->auth_key_size = 3;
	assert_ok(fi_domain(node.fabric, node.info, &keyed, NULL));
	assert_ok(fi_mr_regattr(keyed, &attr, 0, &mr));
	assert_ok(fi_close(&mr->fid));
	attr.auth_key = (uint8_t *)"two";
	assert_returns(fi_mr_regattr(keyed, &attr, 0, &mr), -FI_EINVAL);
	assert_ok(fi_close(&keyed->fid));
	node_close(&node);
}

static void endpoint_needs_enabling(void)
{
	struct fid_ep *ep;
	size_t value = 1;
	struct pair p;

	pair_open(&p, 8, NULL);
	assert_ok(fi_endpoint(p.origin.domain, p.origin.info, &ep, NULL));
	assert_ok(fi_ep_bind(ep, &p.origin.tx_cq->fid, FI_TRANSMIT | FI_RECV));
	assert_ok(fi_ep_bind(ep, &p.origin.av->fid, 0));
	assert_returns(fi_write(ep, &value, 8, NULL, p.addr, 0, p.key, NULL), -FI_EOPBADSTATE);
	assert_returns(fi_setopt(&ep->fid, FI_OPT_ENDPOINT, 1000, &value, sizeof(value)),
		       -FI_ENOPROTOOPT);
	assert_ok(fi_enable(ep));

	/* It shares the first one's address vector and CQ, and outlives its use of them. */
	assert_ok(fi_write(ep, &value, 8, NULL, p.addr, 0, p.key, ep));
	await_entry(&p.origin, ep, 0);
	memcpy(p.model, &value, 8);
	assert_ok(fi_close(&ep->fid));
	pair_read(&p, 0, 8);
	pair_close(&p);
}

/* Closing must give the buffers back: the stopped target answers only afterwards. */
static void endpoint_closes_with_operations_in_flight(void)
{
	static const enum config_id ids[] = { CONFIG_DOORBELL, CONFIG_TCP4 };

	setenv("FI_PTRMA_TIMEOUT", "1", 1);
	for (size_t i = 0; i < COUNT_OF(ids); i++) {
		uint8_t *buf = calloc(1, MIB), *zeros = calloc(1, MIB);
		struct pair p;

		config_use(&configs[ids[i]]);
		pair_open(&p, MIB, NULL);
		assert_pair_works(&p);
		peer_stop(&p.target);
		for (int n = 0; n < 8; n++)
			assert_ok(fi_read(p.ep, buf, MIB, NULL, p.addr, 0, p.key, NULL));
		assert_ok(fi_close(&p.ep->fid));
		p.origin.ep = NULL;
		peer_continue(&p.target);

		region_close(&p.region);
		peer_exit(&p.target);
		assert_bytes(buf, zeros, MIB);
		node_close(&p.origin);
		free(buf);
		free(zeros);
	}
}

static void domains_of_one_process_reach_each_other(void)
{
	struct node second;
	struct pair p;

	node_open(&second, NULL);
	peer_wrap(&p.target, &second);
	pair_join(&p, 100 * KIB, NULL);
	assert_pair_works(&p);
	pair_write(&p, 0, p.region.len);
	pair_close(&p);
	node_close(&second);
}

static void counter_is_set_and_added_to(void)
{
	struct fid_cntr *cntr;
	struct node node;

	node_open(&node, NULL);
	cntr = node_counter(&node);
	assert_ok(fi_cntr_set(cntr, 1ULL << 40));
	assert_ok(fi_cntr_add(cntr, 2));
	assert_ok(fi_cntr_wait(cntr, (1ULL << 40) + 2, 0));
	assert_ok(fi_cntr_seterr(cntr, 7));
	assert_ok(fi_cntr_adderr(cntr, 1));
	assert_int_equal(fi_cntr_read(cntr), (1ULL << 40) + 2);
	assert_int_equal(fi_cntr_readerr(cntr), 8);
	assert_ok(fi_close(&cntr->fid));
	node_close(&node);
}

static void allocated_memory_is_zeroed_and_aligned(void)
{
	static const size_t lens[] = { 1, 4 * KIB, MIB + 1, 1 };
	uint8_t *zeros = calloc(1, MIB + 1);
	void *kept = NULL, *base = NULL;
	struct node node;

	node_open(&node, NULL);
	/* Left for the domain to free. */
	assert_ok(fi_ptrma_mem_alloc(node.domain, 100, &kept));
	for (size_t i = 0; i < 2 * COUNT_OF(lens); i++) {
		assert_ok(fi_ptrma_mem_alloc(node.domain, lens[i / 2], &base));
		assert_int_equal((uintptr_t)base % sysconf(_SC_PAGESIZE), 0);
		assert_bytes(base, zeros, lens[i / 2]);
		random_fill(base, lens[i / 2]);
		assert_ok(fi_ptrma_mem_free(node.domain, base));
	}
	assert_bytes(kept, zeros, 100);
	node_close(&node);
	free(zeros);
}

static void misuse_of_allocated_memory_is_refused(void)
{
	struct node node, other;
	struct rlimit limit;
	struct fid_mr *mr;
	void *base = NULL;

	node_open(&node, NULL);
	node_open(&other, NULL);
	assert_returns(fi_ptrma_mem_alloc(node.domain, 0, &base), -FI_EINVAL);
	assert_returns(fi_ptrma_mem_alloc(node.domain, SIZE_MAX, &base), -FI_ENOMEM);

	assert_ok(fi_ptrma_mem_alloc(node.domain, 64 * KIB, &base));
	assert_returns(fi_ptrma_mem_free(node.domain, (char *)base + 4 * KIB), -FI_EINVAL);
	assert_returns(fi_ptrma_mem_free(other.domain, base), -FI_EINVAL);
	assert_ok(
		fi_mr_reg(node.domain, (char *)base + 100, 8, FI_REMOTE_READ, 0, 1, 0, &mr, NULL));
	assert_returns(fi_ptrma_mem_free(node.domain, base), -FI_EBUSY);
	assert_ok(fi_close(&mr->fid));
	assert_ok(fi_ptrma_mem_free(node.domain, base));
	assert_returns(fi_ptrma_mem_free(node.domain, base), -FI_EINVAL);

	/* Passing this limit raises SIGXFSZ unless the provider looks first. */
	assert_int_equal(getrlimit(RLIMIT_FSIZE, &limit), 0);
	limit.rlim_cur = 16 * MIB;
	assert_int_equal(setrlimit(RLIMIT_FSIZE, &limit), 0);
	assert_returns(fi_ptrma_mem_alloc(node.domain, 32 * MIB, &base), -FI_ENOMEM);
	node_close(&node);
	node_close(&other);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(name_is_sixty_bytes_and_unique),
		TEST(table_removes_and_reinserts),
		TEST(map_removes_and_reinserts),
		TEST(addresses_are_cut_to_fit),
		TEST(malformed_name_is_not_inserted),
		TEST(objects_in_use_do_not_close),
		TEST(region_holds_its_key_and_domain),
		TEST(queue_past_the_limit_is_refused),
		TEST(malformed_registration_is_refused),
		TEST(region_has_no_auth_key_but_its_domains),
		TEST(endpoint_needs_enabling),
		TEST(endpoint_closes_with_operations_in_flight),
		TEST(domains_of_one_process_reach_each_other),
		TEST(counter_is_set_and_added_to),
		TEST(allocated_memory_is_zeroed_and_aligned),
		TEST(misuse_of_allocated_memory_is_refused),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
