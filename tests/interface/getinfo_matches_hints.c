/* SPDX-License-Identifier: MIT */
/* fi_getinfo() matches hints for real, and gives MPI and OpenSHMEM libraries what they rely on. */
#include <netinet/in.h>
#include <string.h>

#include "../support/model.h"
#include "../support/pair.h"

#define DIRECTIONS (FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define REACH (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define ATOMIC_ORDERS \
	(FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)
#define RMA_ORDERS (FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW)

/* Frees the hints. NULL if they do not match. */
static struct fi_info *ask(uint32_t version, struct fi_info *hints)
{
	struct fi_info *info = NULL;
	int ret = fi_getinfo(version, NULL, NULL, 0, hints, &info);

	fi_freeinfo(hints);
	if (ret == -FI_ENODATA)
		return NULL;
	assert_ok(ret);
	/* No utility provider may be layered on top. */
	for (struct fi_info *each = info; each; each = each->next)
		assert_string_equal(each->fabric_attr->prov_name, "ptrma");
	return info;
}

static struct fi_info *answer(uint32_t version, struct fi_info *hints)
{
	struct fi_info *info = ask(version, hints);

	if (!info)
		fail_test("the hints were refused");
	return info;
}

/* Each changes one field of hints that otherwise match. */
#define assert_refuses(field, value)                                  \
	do {                                                          \
		struct fi_info *hints_ = node_hints(NULL);            \
                                                                      \
		hints_->field = (value);                              \
		if (ask(API_VERSION, hints_))                         \
			fail_test("%s = %s matched", #field, #value); \
	} while (0)

#define assert_grants(field, relation, value)              \
	do {                                               \
		struct fi_info *info_ = node_hints(NULL);  \
                                                           \
		info_->field = (value);                    \
		info_ = answer(API_VERSION, info_);        \
		assert_true(info_->field relation(value)); \
		fi_freeinfo(info_);                        \
	} while (0)

static void assert_contract(const struct fi_info *info)
{
	assert_int_equal(info->ep_attr->type, FI_EP_RDM);
	assert_int_equal(info->mode | info->tx_attr->mode | info->rx_attr->mode, 0);
	assert_int_equal(info->caps & (DIRECTIONS | REACH), DIRECTIONS | REACH);
	assert_int_equal((info->tx_attr->caps | info->rx_attr->caps) & ~info->caps, 0);
	assert_int_equal(info->caps & FI_HMEM, 0);

	assert_non_null(info->fabric_attr->name);
	assert_non_null(info->domain_attr->name);
	assert_int_equal(info->domain_attr->mr_mode, 0);
	assert_int_equal(info->domain_attr->mr_key_size, 8);
	assert_int_equal(info->domain_attr->cq_data_size, 8);
	assert_int_equal(info->domain_attr->resource_mgmt, FI_RM_ENABLED);
	assert_int_equal(info->domain_attr->max_ep_tx_ctx, 1024);
	assert_int_equal(info->domain_attr->max_ep_rx_ctx, 1024);
	assert_int_not_equal(info->domain_attr->max_ep_stx_ctx, 0);

	assert_true(info->ep_attr->max_msg_size >= 1ULL << 40);
	assert_true(info->ep_attr->max_order_raw_size >= info->ep_attr->max_msg_size);
	assert_true(info->ep_attr->max_order_war_size >= info->ep_attr->max_msg_size);
	assert_true(info->ep_attr->max_order_waw_size >= info->ep_attr->max_msg_size);
	assert_int_equal(info->tx_attr->msg_order & (ATOMIC_ORDERS | RMA_ORDERS),
			 ATOMIC_ORDERS | RMA_ORDERS);
	assert_int_equal(info->tx_attr->inject_size, INJECT_SIZE);
	assert_int_equal(info->tx_attr->iov_limit, IOV_LIMIT);
	assert_int_equal(info->tx_attr->rma_iov_limit, IOV_LIMIT);
	assert_int_equal(info->tx_attr->size, TX_DEPTH);
}

static void without_hints_at_every_version(void)
{
	uint32_t versions[] = { FI_VERSION(1, 5), FI_VERSION(1, 9), API_VERSION, fi_version() };
	uint64_t caps = FI_RMA | FI_ATOMIC;

	for (size_t i = 0; i < COUNT_OF(versions); i++) {
		struct fi_info *info = answer(versions[i], NULL);

		assert_contract(info);
		assert_int_equal(info->caps & caps, caps);
		assert_int_equal(info->domain_attr->threading, FI_THREAD_SAFE);
		assert_int_equal(info->domain_attr->data_progress, FI_PROGRESS_AUTO);
		assert_int_equal(info->domain_attr->control_progress, FI_PROGRESS_AUTO);
		fi_freeinfo(info);
	}
}

static void assert_message_contract(const struct fi_info *info, uint64_t caps)
{
	caps |= FI_SEND | FI_RECV | REACH;
	assert_int_equal(info->caps & caps, caps);
	assert_true(info->tx_attr->caps & FI_SEND);
	assert_true(info->rx_attr->caps & FI_RECV);
	assert_true(info->tx_attr->msg_order & info->rx_attr->msg_order & FI_ORDER_SAS);
	assert_int_equal(info->mode | info->tx_attr->mode | info->rx_attr->mode, 0);
	assert_int_equal(info->rx_attr->iov_limit, IOV_LIMIT);
	assert_int_equal(info->domain_attr->mr_mode, 0);
	assert_int_equal(info->domain_attr->cq_data_size, 8);
	/* Leading zeros would cost Open MPI bits of its communicator numbers. */
	assert_true(info->ep_attr->mem_tag_format >> 63);
}

static void messages_are_offered(void)
{
	uint64_t sources = FI_SOURCE | FI_SOURCE_ERR;
	struct fi_info *info = answer(API_VERSION, NULL);

	assert_message_contract(info, FI_MSG | FI_TAGGED | FI_MULTI_RECV | FI_DIRECTED_RECV);
	/* MPICH would ask for them, and then get errors for messages from strangers. */
	assert_int_equal(info->caps & sources, 0);
	fi_freeinfo(info);

	info = answer(API_VERSION, node_hints(&(struct node_opts){ .caps = FI_MSG | sources }));
	assert_message_contract(info, FI_MSG | sources);
	assert_int_equal(info->caps & (FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV), 0);
	fi_freeinfo(info);
	assert_refuses(caps, FI_TAGGED | FI_HMEM);
	assert_refuses(rx_attr->iov_limit, IOV_LIMIT + 1);
	assert_grants(ep_attr->mem_tag_format, ==, 0x00c000007fffffff);
}

static void hints_of_open_mpi_for_messages(void)
{
	for (int major = 4; major <= 5; major++) {
		uint64_t caps = FI_TAGGED | FI_DIRECTED_RECV | REACH | (major == 5 ? FI_MSG : 0);
		struct fi_info *info = node_hints(&(struct node_opts){
			.caps = caps,
			.op_flags = FI_COMPLETION,
			.mr_mode = major == 5 ? FI_MR_ALLOCATED : 0,
			.threading = FI_THREAD_DOMAIN,
			.av_type = FI_AV_MAP,
		});

		info->mode = FI_CONTEXT | FI_CONTEXT2;
		info->domain_attr->resource_mgmt = FI_RM_ENABLED;
		info->domain_attr->cq_data_size = 4;
		info->tx_attr->msg_order = info->rx_attr->msg_order = FI_ORDER_SAS;
		info->rx_attr->op_flags = FI_COMPLETION;
		info = answer(major == 4 ? FI_VERSION(1, 5) : fi_version(), info);
		assert_message_contract(info, caps);
		assert_int_equal(info->tx_attr->op_flags, FI_COMPLETION);
		assert_int_equal(info->rx_attr->op_flags, FI_COMPLETION);
		fi_freeinfo(info);
	}
}

static void hints_of_open_mpi(void)
{
	for (int major = 4; major <= 5; major++) {
		struct fi_info *info = node_hints(NULL);

		info->mode = FI_CONTEXT | FI_CONTEXT2;
		info->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
		info->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
		if (major == 5) {
			info->domain_attr->mr_mode |= FI_MR_ENDPOINT;
			info->domain_attr->threading = FI_THREAD_DOMAIN;
			info->tx_attr->op_flags |= FI_COMPLETION;
		}
		info = answer(major == 4 ? FI_VERSION(1, 5) : fi_version(), info);
		assert_contract(info);
		assert_int_equal(info->domain_attr->threading,
				 major == 4 ? FI_THREAD_SAFE : FI_THREAD_DOMAIN);
		assert_int_equal(info->tx_attr->op_flags,
				 FI_DELIVERY_COMPLETE | (major == 4 ? 0 : FI_COMPLETION));
		fi_freeinfo(info);
	}
}

/* MPICH asks for all that the answer without hints had. */
static void hints_of_mpich(void)
{
	struct fi_info *all = answer(fi_version(), NULL), *info = node_hints(NULL);

	info->caps = all->caps;
	info->mode = FI_CONTEXT | FI_CONTEXT2 | FI_ASYNC_IOV | FI_RX_CQ_DATA;
	info->domain_attr->mr_mode = FI_MR_ENDPOINT;
	info->domain_attr->av_type = FI_AV_TABLE;
	info->domain_attr->threading = FI_THREAD_DOMAIN;
	info->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	info->domain_attr->control_progress = FI_PROGRESS_MANUAL;
	info->domain_attr->resource_mgmt = FI_RM_ENABLED;
	info->domain_attr->cq_data_size = 4;
	info->tx_attr->msg_order = FI_ORDER_SAS | ATOMIC_ORDERS;
	info->tx_attr->op_flags = FI_COMPLETION | FI_DELIVERY_COMPLETE;
	info->rx_attr->op_flags = FI_COMPLETION;
	info = answer(fi_version(), info);

	assert_contract(info);
	assert_int_equal(info->caps, all->caps);
	assert_int_equal(info->domain_attr->threading, FI_THREAD_DOMAIN);
	assert_int_equal(info->domain_attr->av_type, FI_AV_TABLE);
	fi_freeinfo(info);
	fi_freeinfo(all);
}

/* OpenSHMEM leaves some attributes out altogether, and any may be missing. */
static void hints_without_attributes(void)
{
	struct fi_info hints = { .caps = FI_RMA | FI_ATOMIC | FI_RMA_EVENT }, *info;

	assert_ok(fi_getinfo(FI_VERSION(1, 5), NULL, NULL, 0, &hints, &info));
	assert_contract(info);
	assert_true(info->caps & FI_RMA_EVENT);
	fi_freeinfo(info);
}

static void what_cannot_be_met_is_refused(void)
{
	assert_refuses(ep_attr->type, FI_EP_SOCK_STREAM);
	assert_refuses(caps, FI_RMA | FI_HMEM);
	assert_refuses(caps, FI_RMA | FI_COLLECTIVE);
	assert_refuses(caps, FI_RMA | FI_RMA_PMEM);
	assert_refuses(addr_format, FI_ADDR_PSMX2);
	assert_refuses(ep_attr->protocol, FI_PROTO_IWARP);
	assert_refuses(ep_attr->tx_ctx_cnt, 1025);
	assert_refuses(tx_attr->caps, FI_RMA | FI_HMEM);
	assert_refuses(tx_attr->inject_size, INJECT_SIZE + 1);
	assert_refuses(tx_attr->iov_limit, IOV_LIMIT + 1);
	assert_refuses(tx_attr->rma_iov_limit, IOV_LIMIT + 1);
	assert_refuses(tx_attr->size, 65537);
	assert_refuses(tx_attr->op_flags, FI_COMMIT_COMPLETE);
	assert_refuses(domain_attr->cq_data_size, 9);
	assert_refuses(domain_attr->mr_key_size, 9);
	assert_refuses(domain_attr->mr_iov_limit, 2);
	assert_refuses(domain_attr->max_ep_tx_ctx, 1025);
	assert_refuses(domain_attr->name, strdup("elsewhere"));
	assert_refuses(fabric_attr->name, strdup("elsewhere"));
}

static void what_can_be_met_is_granted(void)
{
	for (enum fi_threading model = FI_THREAD_SAFE; model <= FI_THREAD_ENDPOINT; model++)
		assert_grants(domain_attr->threading, ==, model);
	assert_grants(domain_attr->av_type, ==, FI_AV_MAP);
	assert_grants(domain_attr->av_type, ==, FI_AV_TABLE);
	assert_grants(domain_attr->mr_mode, ==, FI_MR_BASIC);
	assert_grants(domain_attr->mr_mode, ==, FI_MR_SCALABLE);
	assert_grants(domain_attr->cq_data_size, >=, 4);
	assert_grants(tx_attr->inject_size, >=, INJECT_SIZE);
	assert_grants(tx_attr->size, >=, 65536);
	assert_grants(addr_format, ==, FI_SOCKADDR_IN);
	assert_grants(ep_attr->max_msg_size, ==, SIZE_MAX);
	assert_grants(ep_attr->max_order_waw_size, ==, SIZE_MAX);
}

static void primary_capabilities_are_only_those_asked_for(void)
{
	static const uint64_t asked[][2] = {
		{ FI_RMA, FI_RMA | DIRECTIONS },
		{ FI_ATOMIC, FI_ATOMIC | DIRECTIONS },
		{ FI_RMA | FI_WRITE, FI_RMA | FI_WRITE },
		{ FI_RMA | FI_REMOTE_READ, FI_RMA | FI_REMOTE_READ },
	};

	for (size_t i = 0; i < COUNT_OF(asked); i++) {
		struct fi_info *info = node_hints(&(struct node_opts){ .caps = asked[i][0] });

		info = answer(API_VERSION, info);
		assert_int_equal(info->caps & (FI_RMA | FI_ATOMIC | DIRECTIONS), asked[i][1]);
		fi_freeinfo(info);
	}
}

/* Open MPI 5 would reuse such objects, although they were opened for other capabilities. */
static void open_objects_in_the_hints_are_not_returned(void)
{
	struct fi_info *info = node_hints(NULL);
	struct node node;

	node_open(&node, NULL);
	info->fabric_attr->fabric = node.fabric;
	info->domain_attr->domain = node.domain;
	info = answer(API_VERSION, info);
	assert_null(info->fabric_attr->fabric);
	assert_null(info->domain_attr->domain);
	fi_freeinfo(info);
	node_close(&node);
}

static void node_and_service_become_an_address(void)
{
	struct fi_info *hints = node_hints(NULL), *info;

	for (int source = 0; source <= 1; source++) {
		const struct sockaddr_in *addr;

		assert_ok(fi_getinfo(API_VERSION, "127.0.0.1", "4711", source ? FI_SOURCE : 0,
				     hints, &info));
		addr = source ? info->src_addr : info->dest_addr;
		assert_int_equal(info->addr_format, FI_SOCKADDR_IN);
		assert_int_equal(source ? info->src_addrlen : info->dest_addrlen, sizeof(*addr));
		assert_int_equal(ntohl(addr->sin_addr.s_addr), INADDR_LOOPBACK);
		assert_int_equal(ntohs(addr->sin_port), 4711);
		fi_freeinfo(info);
	}
	assert_returns(fi_getinfo(API_VERSION, "no address", NULL, FI_NUMERICHOST, hints, &info),
		       -FI_ENODATA);
	fi_freeinfo(hints);
}

static void check_validity(struct node *node, enum call call, enum fi_datatype type, enum fi_op op)
{
	static const uint64_t flags[CALL_COUNT] = { 0, FI_FETCH_ATOMIC, FI_COMPARE_ATOMIC };
	int expected = model_defines(call, type, op) ? 0 : -FI_EOPNOTSUPP, got;
	struct fi_atomic_attr attr = { 0 };
	size_t count = 0;

	if (call == CALL_PLAIN)
		got = fi_atomicvalid(node->ep, type, op, &count);
	else if (call == CALL_FETCH)
		got = fi_fetch_atomicvalid(node->ep, type, op, &count);
	else
		got = fi_compare_atomicvalid(node->ep, type, op, &count);
	if (got != expected)
		fail_test("call %d, type %d, op %d gave %d, not %d", call, type, op, got, expected);
	assert_returns(fi_query_atomic(node->domain, type, op, &attr, flags[call]), expected);
	if (expected)
		return;

	assert_int_equal(attr.size, model_size(type));
	assert_int_equal(attr.count, count);
	assert_in_range(count, 1 << 30, node->info->ep_attr->max_order_waw_size / attr.size);
}

static void validity_queries_tell_the_truth(void)
{
	struct fi_atomic_attr attr;
	struct node node;

	node_open(&node, NULL);
	for (enum call call = 0; call < CALL_COUNT; call++) {
		for (int type = -1; type < TYPE_COUNT + 4; type++) {
			for (int op = -1; op <= OP_COUNT; op++)
				check_validity(&node, call, type, op);
		}
	}
	assert_returns(fi_query_atomic(node.domain, FI_INT32, FI_CSWAP, &attr,
				       FI_FETCH_ATOMIC | FI_COMPARE_ATOMIC),
		       -FI_EBADFLAGS);
	node_close(&node);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(without_hints_at_every_version),
		TEST(messages_are_offered),
		TEST(hints_of_open_mpi_for_messages),
		TEST(hints_of_open_mpi),
		TEST(hints_of_mpich),
		TEST(hints_without_attributes),
		TEST(what_cannot_be_met_is_refused),
		TEST(what_can_be_met_is_granted),
		TEST(primary_capabilities_are_only_those_asked_for),
		TEST(open_objects_in_the_hints_are_not_returned),
		TEST(node_and_service_become_an_address),
		TEST(validity_queries_tell_the_truth),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
