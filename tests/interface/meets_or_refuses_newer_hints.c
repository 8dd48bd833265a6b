/* SPDX-License-Identifier: MIT */
/* What libfabric 2.x adds is met or refused, whichever headers the provider was built on. */
#include <dlfcn.h>
#include <string.h>

#include "../support/partner.h"

/* libfabric 2.6's values and structures, whatever these headers are. */
#define AV_USER_ID (1ULL << 41)
#define PEER (1ULL << 43)
#define TAGGED_DIRECTED_RECV (1ULL << 45)
#define TAGGED_MULTI_RECV (1ULL << 46)
#define EXACT_DIRECTED_RECV (1ULL << 48)
#define MR_SINGLE_USE (1ULL << 41)
#define FIREWALL_ADDR (1ULL << 42)
#define SOCKADDR_IP 17
#define PROGRESS_CONTROL_UNIFIED 3
#define CNTR_EVENTS_BYTES 1
#define OP_DIFF 19
#define DATATYPE_FLOAT16 16
#define OPT_MAX_MSG_SIZE 12

struct domain_attr {
	char up_to_tclass[offsetof(struct fi_domain_attr, tclass)];
	uint32_t tclass;
	size_t max_ep_auth_key;
	uint32_t max_group_id;
	uint64_t max_cntr_value, max_err_cntr_value;
};

struct mr_attr {
	const struct iovec *mr_iov;
	size_t iov_count;
	uint64_t access, offset, requested_key;
	void *context;
	size_t auth_key_size;
	uint8_t *auth_key;
	int iface;
	uint64_t device;
	void *hmem_data;
	size_t page_size;
	const struct fid_mr *base_mr;
	size_t sub_mr_cnt;
};

static void need_libfabric(uint32_t version)
{
	if (FI_VERSION_LT(fi_version(), version))
		skip_test("this libfabric is older");
}

/* By the newest version of the symbol, since the one that we link to drops the new fields. */
static int ask(struct fi_info *hints, struct fi_info **info)
{
	__typeof__(fi_getinfo) *getinfo;
	int ret;

	*(void **)&getinfo = dlsym(RTLD_DEFAULT, "fi_getinfo");
	ret = getinfo(FI_VERSION(2, 0), NULL, NULL, 0, hints, info);
	fi_freeinfo(hints);
	return ret;
}

static struct domain_attr *newer(struct fi_info *info)
{
	return (struct domain_attr *)info->domain_attr;
}

#define assert_refuses(field, value)                              \
	do {                                                      \
		struct fi_info *hints = node_hints(NULL), *info_; \
                                                                  \
		(field) = (value);                                \
		assert_returns(ask(hints, &info_), -FI_ENODATA);  \
	} while (0)

static void hints_that_cannot_be_met_are_refused(void)
{
	need_libfabric(FI_VERSION(2, 0));
	assert_refuses(newer(hints)->max_group_id, 1);
	assert_refuses(newer(hints)->max_ep_auth_key, 2);
	assert_refuses(hints->domain_attr->auth_key_size, SIZE_MAX);
	assert_refuses(hints->domain_attr->caps, AV_USER_ID);
	assert_refuses(hints->caps, FI_MSG | AV_USER_ID);
	assert_refuses(hints->caps, FI_MSG | PEER);
	assert_refuses(hints->caps, FI_MSG | EXACT_DIRECTED_RECV);
}

static void other_hints_are_granted(void)
{
	struct fi_info *hints, *info;

	need_libfabric(FI_VERSION(2, 5));
	hints = node_hints(NULL);
	hints->domain_attr->data_progress = (enum fi_progress)PROGRESS_CONTROL_UNIFIED;
	newer(hints)->max_ep_auth_key = 1;
	newer(hints)->max_cntr_value = newer(hints)->max_err_cntr_value = UINT32_MAX;
	assert_ok(ask(hints, &info));
	assert_int_equal(newer(info)->max_ep_auth_key, 1);
	assert_int_equal(newer(info)->max_cntr_value, UINT64_MAX);
	assert_int_equal(newer(info)->max_err_cntr_value, UINT64_MAX);
	fi_freeinfo(info);
}

/* Before 2.0 these bits are about device memory. */
static void tagged_capabilities_are_only_for_libfabric_2(void)
{
	struct fi_info *hints = node_hints(&(struct node_opts){ .caps = FI_TAGGED }), *info = NULL;

	hints->rx_attr->caps = FI_TAGGED | TAGGED_DIRECTED_RECV | TAGGED_MULTI_RECV;
	assert_returns(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info),
		       FI_VERSION_LT(fi_version(), FI_VERSION(2, 0)) ? -FI_ENODATA : 0);
	if (info)
		assert_int_equal(info->caps & hints->rx_attr->caps, hints->rx_attr->caps);
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

static void send_to_self(struct node *node, fi_addr_t self, uint64_t tag, uint64_t value)
{
	assert_ok(tag ? fi_tsend(node->ep, &value, 8, NULL, self, tag, NULL)
		      : fi_send(node->ep, &value, 8, NULL, self, NULL));
	expect_entry(node->tx_cq, NULL, 0);
}

static void only_tagged_receives_are_directed(void)
{
	uint64_t wrong = 0, right = 0, untagged = 0;
	struct node node, other;
	fi_addr_t self, elsewhere;

	need_libfabric(FI_VERSION(2, 0));
	whole_open(&node, &(struct base_opts){ .caps = TAGGED_DIRECTED_RECV });
	whole_open(&other, NULL);
	self = node_insert(&node, &node.name);
	elsewhere = node_insert(&node, &other.name);
	assert_ok(fi_trecv(node.ep, &wrong, 8, NULL, elsewhere, 1, 0, &wrong));
	assert_ok(fi_trecv(node.ep, &right, 8, NULL, self, 1, 0, &right));
	assert_ok(fi_recv(node.ep, &untagged, 8, NULL, elsewhere, &untagged));
	send_to_self(&node, self, 1, 7);
	expect_entry(node.rx_cq, &right, 0);
	send_to_self(&node, self, 0, 8);
	expect_entry(node.rx_cq, &untagged, 0);
	node_close(&node);
	node_close(&other);
}

static void tagged_buffer_takes_several_messages(void)
{
	uint64_t words[2] = { 0 }, flags = FI_RECV | FI_MULTI_RECV;
	struct fi_cq_err_entry entry;
	struct node node;
	fi_addr_t self;

	need_libfabric(FI_VERSION(2, 0));
	whole_open(&node, &(struct base_opts){ .caps = TAGGED_MULTI_RECV });
	self = node_insert(&node, &node.name);
	assert_ok(fi_setopt(&node.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &(size_t){ 8 },
			    sizeof(size_t)));
	assert_ok(fi_control(&node.ep->fid, FI_SETOPSFLAG, &flags));
	send_to_self(&node, self, 2, 7);
	assert_ok(fi_trecv(node.ep, words, sizeof(words), NULL, FI_ADDR_UNSPEC, 2, 1, words));
	send_to_self(&node, self, 4, 9);
	send_to_self(&node, self, 3, 8);
	for (size_t i = 0; i < COUNT_OF(words); i++) {
		entry = expect_entry(node.rx_cq, words, 0);
		assert_ptr_equal(entry.buf, &words[i]);
		assert_int_equal(entry.tag, 2 + i);
		assert_int_equal(words[i], 7 + i);
		assert_int_equal(entry.flags & FI_MULTI_RECV, i ? FI_MULTI_RECV : 0);
	}
	node_close(&node);
}

static void ip_addresses_of_either_family_are_reached(void)
{
	static const struct node_opts opts[] = { { .addr_format = SOCKADDR_IP,
						   .host = "127.0.0.1" },
						 { .addr_format = SOCKADDR_IP, .host = "::1" } };
	struct node nodes[COUNT_OF(opts)];
	struct fid_mr *mr;
	uint64_t word = 0, value = 7;

	need_libfabric(FI_VERSION(2, 3));
	for (size_t i = 0; i < COUNT_OF(opts); i++) {
		node_open(&nodes[i], &opts[i]);
		assert_int_equal(nodes[i].info->addr_format, SOCKADDR_IP);
	}
	mr = word_register(&nodes[1], &word, 1);
	assert_ok(fi_write(nodes[0].ep, &value, 8, NULL, node_insert(&nodes[0], &nodes[1].name), 0,
			   1, NULL));
	await(&nodes[0], 1);
	CLOSE(mr);
	assert_int_equal(word, 7);
	node_close(&nodes[0]);
	node_close(&nodes[1]);
}

static void sub_region_lies_in_its_base_and_keeps_it_open(void)
{
	uint64_t words[3];
	struct iovec range = { &words[1], 16 };
	struct mr_attr attr = {
		.mr_iov = &range, .iov_count = 1, .access = FI_REMOTE_READ, .requested_key = 2
	};
	struct fid_mr *base, *sub;
	struct node node = { 0 };

	need_libfabric(FI_VERSION(2, 0));
	assert_ok(ask(node_hints(NULL), &node.info));
	assert_ok(fi_fabric(node.info->fabric_attr, &node.fabric, NULL));
	assert_ok(fi_domain(node.fabric, node.info, &node.domain, NULL));
	assert_ok(fi_mr_reg(node.domain, words, 16, FI_REMOTE_WRITE, 0, 1, 0, &base, NULL));
	attr.base_mr = base;
	assert_returns(fi_mr_regattr(node.domain, (void *)&attr, 0, &sub), -FI_EINVAL);
	range.iov_len = 8;
	assert_ok(fi_mr_regattr(node.domain, (void *)&attr, 0, &sub));
	assert_busy(base);
	CLOSE(sub);
	CLOSE(base);
	node_close(&node);
}

static void calls_refuse_what_is_new(void)
{
	struct fi_cntr_attr bytes = { .events = (enum fi_cntr_events)CNTR_EVENTS_BYTES };
	size_t size = 8, count;
	struct fid_domain *domain;
	struct fid_cntr *cntr;
	struct fid_mr *mr;
	struct node node;
	fi_addr_t addr;

	node_open(&node, NULL);
	assert_returns(fi_cntr_open(node.domain, &bytes, &cntr, NULL), -FI_EINVAL);
	assert_returns(
		fi_mr_reg(node.domain, &size, 8, FI_REMOTE_READ, 0, 1, MR_SINGLE_USE, &mr, NULL),
		-FI_EBADFLAGS);
	assert_returns(fi_av_insert(node.av, node.name.bytes, 1, &addr, FIREWALL_ADDR, NULL),
		       -FI_EBADFLAGS);
	assert_returns(fi_av_insert(node.av, node.name.bytes, 1, &addr, AV_USER_ID, NULL),
		       -FI_EBADFLAGS);
	assert_returns(fi_atomicvalid(node.ep, FI_INT32, (enum fi_op)OP_DIFF, &count),
		       -FI_EOPNOTSUPP);
	assert_returns(fi_atomicvalid(node.ep, (enum fi_datatype)DATATYPE_FLOAT16, FI_SUM, &count),
		       -FI_EOPNOTSUPP);
	assert_returns(
		fi_setopt(&node.ep->fid, FI_OPT_ENDPOINT, OPT_MAX_MSG_SIZE, &size, sizeof(size)),
		-FI_ENOPROTOOPT);
	node.info->domain_attr->auth_key_size = SIZE_MAX;
	assert_returns(fi_domain(node.fabric, node.info, &domain, NULL), -FI_EINVAL);
	node_close(&node);
}

int main(int argc, char **argv)
{
	static const struct variant_test tests[] = {
		OVER(ONCE, hints_that_cannot_be_met_are_refused),
		OVER(ONCE, other_hints_are_granted),
		OVER(ONCE, tagged_capabilities_are_only_for_libfabric_2),
		OVER(ONCE, only_tagged_receives_are_directed),
		OVER(ONCE, tagged_buffer_takes_several_messages),
		OVER(ONCE, ip_addresses_of_either_family_are_reached),
		OVER(ONCE, sub_region_lies_in_its_base_and_keeps_it_open),
		OVER(ONCE, calls_refuse_what_is_new),
	};

	return run_variants(argc, argv, tests, COUNT_OF(tests));
}
