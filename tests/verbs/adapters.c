/* SPDX-License-Identifier: MIT */
/* What real adapters and fabrics need, although Soft-RoCE does without it. */
#include <arpa/inet.h>
#include <errno.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../support/pair.h"
#include "../support/sandbox.h"
#include "library.h"
#include "pinning.h"

static atomic_uint connected, queues_made, queue_pairs_refused;
static struct ibv_qp_attr expected;

/* Soft-RoCE has only one partition key. */
static int check_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	if (mask & IBV_QP_PKEY_INDEX) {
		assert_int_equal(attr->pkey_index, expected.pkey_index);
		attr->pkey_index = 0;
	}
	if (mask & IBV_QP_AV) {
		assert_int_equal(attr->ah_attr.sl, expected.ah_attr.sl);
		assert_int_equal(attr->ah_attr.grh.traffic_class,
				 expected.ah_attr.grh.traffic_class);
		connected++;
	}
	return REAL(ibv_modify_qp)(qp, attr, mask);
}

/* One for frames, and one for RDMA. */
static void use_both_queue_pairs(struct pair *p)
{
	connected = 0;
	pair_write(p, 0, p->region.len);
	assert_int_equal(connected, 2);
}

static void settings_give_the_traffic_class_and_service_level(void)
{
	struct pair p;

	REPLACE(ibv_modify_qp, check_modify_qp);
	setenv("FI_PTRMA_VERBS_TCLASS", "106", 1);
	setenv("FI_PTRMA_VERBS_SL", "3", 1);
	expected.ah_attr.grh.traffic_class = 106;
	expected.ah_attr.sl = 3;
	pair_open(&p, 16 * KIB, NULL);
	use_both_queue_pairs(&p);
	pair_close(&p);
}

/* The origin's endpoint gives way to one in another domain. */
static void check_tclass(struct pair *p, uint32_t of_domain, uint32_t of_endpoint, uint8_t class)
{
	struct fi_av_attr av = { 0 };
	struct fi_cq_attr cq = { .format = FI_CQ_FORMAT_DATA };
	struct node *node = &p->origin;

	assert_ok(fi_close(&node->ep->fid));
	assert_ok(fi_close(&node->av->fid));
	assert_ok(fi_close(&node->tx_cq->fid));
	assert_ok(fi_close(&node->rx_cq->fid));
	assert_ok(fi_close(&node->domain->fid));
	node->info->domain_attr->tclass = of_domain;
	node->info->tx_attr->tclass = of_endpoint;
	assert_ok(fi_domain(node->fabric, node->info, &node->domain, NULL));
	assert_ok(fi_av_open(node->domain, &av, &node->av, NULL));
	assert_ok(fi_cq_open(node->domain, &cq, &node->tx_cq, NULL));
	assert_ok(fi_cq_open(node->domain, &cq, &node->rx_cq, NULL));
	assert_ok(fi_endpoint(node->domain, node->info, &node->ep, NULL));
	assert_ok(fi_ep_bind(node->ep, &node->av->fid, 0));
	assert_ok(fi_ep_bind(node->ep, &node->tx_cq->fid, FI_TRANSMIT));
	assert_ok(fi_ep_bind(node->ep, &node->rx_cq->fid, FI_RECV));
	assert_ok(fi_enable(node->ep));
	p->ep = node->ep;
	p->addr = node_insert(node, &p->target.name);
	expected.ah_attr.grh.traffic_class = class;
	use_both_queue_pairs(p);
}

static void code_point_of_the_program_comes_before_the_setting(void)
{
	struct pair p;

	peer_fork(&p.target);
	peer_open(&p.target, NULL);
	REPLACE(ibv_modify_qp, check_modify_qp);
	setenv("FI_PTRMA_VERBS_TCLASS", "106", 1);
	pair_join(&p, 16 * KIB, NULL);
	check_tclass(&p, fi_tc_dscp_set(10), FI_TC_UNSPEC, 40);
	check_tclass(&p, fi_tc_dscp_set(10), fi_tc_dscp_set(46), 184);
	check_tclass(&p, FI_TC_UNSPEC, FI_TC_BULK_DATA, 106);
	pair_close(&p);
}

static const uint16_t pkeys[] = { 0x7fff, 0, 0x0002, 0x8001, 0x8002 };

static int query_partitioned_port(struct ibv_context *context, uint8_t port,
				  struct _compat_ibv_port_attr *attr)
{
	int ret = REAL(ibv_query_port)(context, port, attr);

	((struct ibv_port_attr *)attr)->pkey_tbl_len = COUNT_OF(pkeys);
	return ret;
}

static int query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey)
{
	assert_in_range(index, 0, COUNT_OF(pkeys) - 1);
	*pkey = htons(pkeys[index]);
	return 0;
}

static void partition_the_port(void)
{
	REPLACE(ibv_query_port, query_partitioned_port);
	REPLACE(ibv_query_pkey, query_pkey);
}

static void check_partition(const char *setting, uint16_t index)
{
	struct pair p;

	setenv("FI_PTRMA_VERBS_PKEY", setting, 1);
	expected.pkey_index = index;
	pair_open(&p, 16 * KIB, NULL);
	use_both_queue_pairs(&p);
	pair_close(&p);
}

static void partition_key_with_full_membership_is_taken(void)
{
	partition_the_port();
	REPLACE(ibv_modify_qp, check_modify_qp);
	check_partition("", 3);
	check_partition("0x2", 4);
}

static void check_partitions_apart(const char *ours, const char *theirs)
{
	struct pair p;

	setenv("FI_PTRMA_VERBS_PKEY", theirs, 1);
	peer_fork(&p.target);
	peer_open(&p.target, NULL);
	setenv("FI_PTRMA_VERBS_PKEY", ours, 1);
	pair_join(&p, 8, NULL);
	close_after(&p, "tcp");
	assert_logged("another kind or partition");
	log_forget();
}

static int modify_qp_in_any_partition(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	attr->pkey_index = 0;
	return REAL(ibv_modify_qp)(qp, attr, mask);
}

static void partitions_that_cannot_meet_leave_it_to_the_next_link(void)
{
	partition_the_port();
	REPLACE(ibv_modify_qp, modify_qp_in_any_partition);
	setenv("FI_PTRMA_LINKS", "verbs,tcp", 1);
	check_partitions_apart("0x8001", "0x8002");
	check_partitions_apart("0x7fff", "0x7fff");
}

static int resize_no_cq(struct ibv_cq *cq, int size)
{
	fail_test("a completion queue is resized");
}

static struct ibv_cq *count_cq(struct ibv_context *context, int size, void *own,
			       struct ibv_comp_channel *channel, int vector)
{
	queues_made++;
	return REAL(ibv_create_cq)(context, size, own, channel, vector);
}

static struct ibv_qp *create_qp_with_little_inline(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	if (attr->cap.max_inline_data <= 96)
		return REAL(ibv_create_qp)(pd, attr);
	queue_pairs_refused++;
	errno = EINVAL;
	return NULL;
}

/* Each endpoint takes two of the origin's send queues. */
static void write_to_new_endpoints(struct pair *p, struct fid_ep **eps, size_t count)
{
	struct node *node = &p->origin;

	for (size_t i = 0; i < count; i++) {
		assert_ok(fi_endpoint(node->domain, node->info, &eps[i], NULL));
		assert_ok(fi_ep_bind(eps[i], &node->av->fid, 0));
		assert_ok(fi_ep_bind(eps[i], &node->tx_cq->fid, FI_TRANSMIT | FI_RECV));
		assert_ok(fi_enable(eps[i]));
		p->ep = eps[i];
		pair_write(p, 0, p->region.len);
	}
	p->ep = node->ep;
}

static void close_endpoints(struct fid_ep **eps, size_t count)
{
	for (size_t i = 0; i < count; i++)
		assert_ok(fi_close(&eps[i]->fid));
}

static void many_peers_need_no_resizing_and_one_search_for_the_inline_size(void)
{
	struct fid_ep *eps[10];
	struct pair p;

	REPLACE(ibv_resize_cq, resize_no_cq);
	REPLACE(ibv_create_cq, count_cq);
	REPLACE(ibv_create_qp, create_qp_with_little_inline);
	pair_open(&p, 16 * KIB, NULL);
	assert_pair_works(&p);
	write_to_new_endpoints(&p, eps, COUNT_OF(eps));
	assert_int_equal(queues_made, 2);
	assert_int_equal(queue_pairs_refused, 2);
	assert_pair_works(&p);
	close_endpoints(eps, COUNT_OF(eps));
	pair_close(&p);
}

static int (*real_post_receive)(struct ibv_srq *, struct ibv_recv_wr *, struct ibv_recv_wr **);
static atomic_uint buffers;

static int count_buffer(struct ibv_srq *srq, struct ibv_recv_wr *receive,
			struct ibv_recv_wr **refused)
{
	static uint64_t seen[1024];
	unsigned int i = 0;

	while (i < buffers && seen[i] != receive->sg_list->addr)
		i++;
	assert_true(i < COUNT_OF(seen));
	seen[i] = receive->sg_list->addr;
	buffers += i == buffers;
	return real_post_receive(srq, receive, refused);
}

static struct ibv_srq *watch_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	real_post_receive = pd->context->ops.post_srq_recv;
	pd->context->ops.post_srq_recv = count_buffer;
	return REAL(ibv_create_srq)(pd, attr);
}

static void receive_buffers_grow_with_the_peers_up_to_a_quarter_of_the_pool(void)
{
	struct fid_ep *eps[6];
	struct pair p;

	REPLACE(ibv_create_srq, watch_srq);
	setenv("FI_PTRMA_SLOT_COUNT", "128", 1);
	pair_open(&p, 8, NULL);
	assert_pair_works(&p);
	assert_int_equal(buffers, 96);
	write_to_new_endpoints(&p, eps, 1);
	assert_int_equal(buffers, 96 + 16);
	write_to_new_endpoints(&p, eps + 1, COUNT_OF(eps) - 1);
	assert_int_equal(buffers, 128);
	close_endpoints(eps, COUNT_OF(eps));
	pair_close(&p);
}

#define NODES "/run/numa"

static struct ibv_device **list_devices_on_nodes(int *count)
{
	struct ibv_device **list = REAL(ibv_get_device_list)(count);

	for (size_t i = 0; list[i]; i++)
		snprintf(list[i]->ibdev_path, sizeof(list[i]->ibdev_path), NODES "/%s",
			 list[i]->name);
	return list;
}

/* The library would look for the key under the path that we gave the device. */
static int query_default_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey)
{
	*pkey = 0xffff;
	return 0;
}

static struct ibv_context *contexts[4];

static struct ibv_context *record_open(struct ibv_device *device)
{
	return contexts[device->name[strlen("rxe")] - '0'] = REAL(ibv_open_device)(device);
}

static int record_close(struct ibv_context *context)
{
	contexts[context->device->name[strlen("rxe")] - '0'] = NULL;
	return REAL(ibv_close_device)(context);
}

/* The number of the device that a domain keeps open, if it is opened on this CPU. */
static size_t chosen_on(int cpu)
{
	struct node node;
	size_t chosen = 0;
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(cpu, &cpus);
	assert_int_equal(sched_setaffinity(0, sizeof(cpus), &cpus), 0);
	node_open(&node, NULL);
	while (chosen < COUNT_OF(contexts) && !contexts[chosen])
		chosen++;
	node_close(&node);
	return chosen;
}

static void nearest_adapter_on_the_same_network_is_taken(void)
{
	if (!getenv("PTRMA_TEST_GUEST"))
		skip_test("only the emulated guest may be given another device");
	shell("ip link add roce2 up type dummy && ip address add 192.0.2.2/24 dev roce2 &&"
	      "rdma link add rxe2 type rxe netdev roce2 && mkdir -p " NODES "/rxe0/device " NODES
	      "/rxe2/device && echo 0,4-7 >" NODES "/rxe0/device/local_cpulist && echo 1-3 >" NODES
	      "/rxe2/device/local_cpulist");
	REPLACE(ibv_get_device_list, list_devices_on_nodes);
	REPLACE(ibv_query_pkey, query_default_pkey);
	REPLACE(ibv_open_device, record_open);
	REPLACE(ibv_close_device, record_close);
	assert_int_equal(chosen_on(0), 0);
	assert_int_equal(chosen_on(1), 2);

	shell("ip address flush dev roce2 && ip address add 198.51.100.2/24 dev roce2");
	assert_int_equal(chosen_on(0), chosen_on(1));
	setenv("FI_PTRMA_VERBS_DEVICE", "rxe0,rxe2", 1);
	assert_int_equal(chosen_on(0), 0);
	assert_int_equal(chosen_on(1), 2);
	shell("rdma link delete rxe2 && ip link delete roce2");
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(settings_give_the_traffic_class_and_service_level),
		TEST(code_point_of_the_program_comes_before_the_setting),
		TEST(partition_key_with_full_membership_is_taken),
		TEST(partitions_that_cannot_meet_leave_it_to_the_next_link),
		TEST(many_peers_need_no_resizing_and_one_search_for_the_inline_size),
		TEST(receive_buffers_grow_with_the_peers_up_to_a_quarter_of_the_pool),
		TEST(nearest_adapter_on_the_same_network_is_taken),
	};

	setenv("PTRMA_TEST_LINK", "verbs", 1);
	return run_behaviour(argc, argv, tests, COUNT_OF(tests));
}
