/* SPDX-License-Identifier: MIT */
/* Asynchronous insertion, and addresses given as host and port. */
#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "../support/partner.h"

static const struct base_opts by_socket = { .addr_format = FI_SOCKADDR_IN };

static struct sockaddr_in socket_address(const char *host, unsigned int port)
{
	struct sockaddr_in addr = { .sin_family = AF_INET, .sin_port = htons(port) };

	assert_int_equal(inet_pton(AF_INET, host, &addr.sin_addr), 1);
	return addr;
}

static void assert_holds(struct node *node, fi_addr_t addr, const char *host, unsigned int port)
{
	struct sockaddr_in got, expected = socket_address(host, port);
	size_t len = sizeof(got);

	assert_ok(fi_av_lookup(node->av, addr, &got, &len));
	assert_int_equal(len, sizeof(got));
	assert_bytes(&got, &expected, sizeof(got));
}

static void assert_reaches(struct node *node, fi_addr_t addr, struct peer *partner)
{
	struct order order = { .addr = addr, .value = random_u64() };

	do_order(node, &order);
	assert_ok(-order.err);
	assert_int_equal(partner_receive(partner), order.value);
}

static void expect_failure(struct node *node, struct fid_eq *eq, void *context, size_t index)
{
	struct fi_eq_err_entry error = { 0 };
	struct fi_eq_entry entry;
	const char *text;
	uint32_t type;

	assert_returns(fi_eq_sread(eq, &type, &entry, sizeof(entry), -1, 0), -FI_EAVAIL);
	assert_returns(fi_eq_readerr(eq, &error, 0), sizeof(error));
	assert_ptr_equal(error.fid, &node->av->fid);
	assert_ptr_equal(error.context, context);
	assert_int_equal(error.data, index);
	assert_int_equal(error.err, FI_EINVAL);
	text = fi_eq_strerror(eq, error.prov_errno, error.err_data, NULL, 0);
	assert_true(text && *text);
}

static void expect_completion(struct node *node, struct fid_eq *eq, void *context, size_t count)
{
	struct fi_eq_entry entry;
	uint32_t type;

	assert_returns(fi_eq_sread(eq, &type, &entry, sizeof(entry), -1, 0), sizeof(entry));
	assert_int_equal(type, FI_AV_COMPLETE);
	assert_ptr_equal(entry.fid, &node->av->fid);
	assert_ptr_equal(entry.context, context);
	assert_int_equal(entry.data, count);
	assert_returns(fi_eq_read(eq, &type, &entry, sizeof(entry), 0), -FI_EAGAIN);
}

static struct fid_eq *open_asynchronous(struct node *node, uint32_t addr_format)
{
	struct fid_eq *eq;

	whole_open(node, &(struct base_opts){ .addr_format = addr_format, .av_flags = FI_EVENT });
	eq = eq_open(node, 0);
	assert_ok(fi_av_bind(node->av, &eq->fid, 0));
	return eq;
}

static void close_asynchronous(struct node *node, struct fid_eq *eq)
{
	CLOSE(node->ep);
	CLOSE(node->av);
	CLOSE(eq);
	node->ep = NULL;
	node->av = NULL;
	node_close(node);
}

static void asynchronous_insertion_ends_in_an_event(void)
{
	fi_addr_t addr = FI_ADDR_NOTAVAIL;
	struct peer partner;
	struct fid_eq *eq;
	struct node node;

	partner_open(&partner, NULL);
	eq = open_asynchronous(&node, FI_FORMAT_UNSPEC);
	assert_ok(fi_av_insert(node.av, partner.name.bytes, 1, &addr, 0, &partner));
	expect_completion(&node, eq, &partner, 1);
	assert_int_equal(addr, 0);
	assert_reaches(&node, addr, &partner);
	close_asynchronous(&node, eq);
	peer_exit(&partner);
}

static void each_failure_precedes_the_completion(void)
{
	struct sockaddr_in list[4] = {
		[1] = socket_address("127.0.0.1", 5001), [3] = socket_address("127.0.0.1", 5003)
	};
	struct fid_eq *eq;
	struct node node;
	fi_addr_t addrs[4];

	eq = open_asynchronous(&node, FI_SOCKADDR_IN);
	assert_ok(fi_av_insert(node.av, list, 4, addrs, 0, list));
	expect_failure(&node, eq, list, 0);
	expect_failure(&node, eq, list, 2);
	expect_completion(&node, eq, list, 2);
	assert_true(addrs[0] == FI_ADDR_NOTAVAIL && addrs[2] == FI_ADDR_NOTAVAIL);
	assert_holds(&node, addrs[1], "127.0.0.1", 5001);
	assert_holds(&node, addrs[3], "127.0.0.1", 5003);

	assert_ok(fi_av_insert(node.av, list, 1, NULL, 0, addrs));
	expect_failure(&node, eq, addrs, 0);
	expect_completion(&node, eq, addrs, 0);
	assert_ok(fi_av_insert(node.av, list, 0, NULL, 0, &node));
	expect_completion(&node, eq, &node, 0);
	close_asynchronous(&node, eq);
}

static void hosts_and_ports_are_inserted_asynchronously_too(void)
{
	struct fid_eq *eq;
	struct node node;

	eq = open_asynchronous(&node, FI_SOCKADDR_IN);
	assert_ok(fi_av_insertsvc(node.av, "127.0.0.1", "5000", NULL, 0, &eq));
	expect_completion(&node, eq, &eq, 1);
	assert_ok(fi_av_insertsym(node.av, "127.0.0.2", 2, "6000", 3, NULL, 0, &node));
	expect_completion(&node, eq, &node, 6);
	assert_holds(&node, 0, "127.0.0.1", 5000);
	assert_holds(&node, 6, "127.0.0.3", 6002);
	close_asynchronous(&node, eq);
}

static void asynchronous_insertion_needs_a_queue(void)
{
	struct sockaddr_in addr = socket_address("127.0.0.1", 5000);
	struct node node;

	base_open(&node,
		  &(struct base_opts){ .addr_format = FI_SOCKADDR_IN, .av_flags = FI_EVENT });
	assert_returns(fi_av_insert(node.av, &addr, 1, NULL, 0, NULL), -FI_ENOEQ);
	assert_returns(fi_av_insertsvc(node.av, "127.0.0.1", "5000", NULL, 0, NULL), -FI_ENOEQ);
	assert_returns(fi_av_insertsym(node.av, "127.0.0.1", 1, "5000", 1, NULL, 0, NULL),
		       -FI_ENOEQ);
	assert_returns(fi_av_bind(node.av, &node.domain->fid, 0), -FI_EINVAL);
	assert_returns(fi_av_lookup(node.av, 0, &addr, &(size_t){ sizeof(addr) }), -FI_EINVAL);
	node_close(&node);
}

static void check_host_and_port(const struct base_opts *opts)
{
	char port[8], text[48];
	struct sockaddr_in name;
	struct peer partner;
	struct node node;
	fi_addr_t addr;

	partner_open(&partner, &by_socket);
	memcpy(&name, partner.name.bytes, sizeof(name));
	snprintf(port, sizeof(port), "%u", ntohs(name.sin_port));
	snprintf(text, sizeof(text), "fi_sockaddr_in://127.0.0.1:%s", port);
	whole_open(&node, opts);

	assert_returns(fi_av_insertsvc(node.av, "127.0.0.1", port, &addr, 0, NULL), 1);
	assert_reaches(&node, addr, &partner);
	assert_ok(fi_av_remove(node.av, &addr, 1, 0));
	assert_returns(fi_av_insertsvc(node.av, text, NULL, &addr, 0, NULL), 1);
	assert_reaches(&node, addr, &partner);
	assert_ok(fi_av_remove(node.av, &addr, 1, 0));
	assert_returns(fi_av_insertsym(node.av, "127.0.0.1", 1, port, 1, &addr, 0, NULL), 1);
	assert_reaches(&node, addr, &partner);
	node_close(&node);
	peer_exit(&partner);
}

static void host_and_port_reach_the_peer(void)
{
	check_host_and_port(&by_socket);
}

static void host_and_port_work_beside_opaque_names(void)
{
	check_host_and_port(NULL);
}

static void symmetric_insertion_counts_ports_then_hosts(void)
{
	static const char *const hosts[] = { "127.0.0.254", "127.0.0.255", "127.0.1.0" };
	fi_addr_t addrs[7] = { [6] = 77 };
	struct node node;

	base_open(&node, &by_socket);
	assert_returns(fi_av_insertsym(node.av, hosts[0], 3, "5000", 2, addrs, 0, NULL), 6);
	for (size_t i = 0; i < 6; i++) {
		assert_int_equal(addrs[i], i);
		assert_holds(&node, i, hosts[i / 2], 5000 + i % 2);
	}
	assert_int_equal(addrs[6], 77);
	assert_returns(fi_av_insertsym(node.av, hosts[0], 0, "5000", 2, NULL, 0, NULL), 0);
	node_close(&node);
}

/* No case gets as far as a name server. */
static void malformed_host_or_port_inserts_nothing(void)
{
	static const char *const wrong[][2] = {
		{ NULL, NULL },
		{ "127.0.0.1", "65536" },
		{ "127.0.0.1", "-1" },
		{ "::1", "5000" },
		{ "fi_sockaddr_in://127.0.0.1:70000", NULL },
	};
	struct node node;
	char name[64];

	base_open(&node, &by_socket);
	for (size_t i = 0; i < COUNT_OF(wrong); i++) {
		fprintf(stderr, "case %zu\n", i);
		assert_true(fi_av_insertsvc(node.av, wrong[i][0], wrong[i][1], NULL, 0, NULL) <= 0);
	}
	assert_true(fi_av_insertsym(node.av, "127.0.0.1", SIZE_MAX / 2 + 2, "1", 2, NULL, 0, NULL) <
		    0);
	assert_returns(fi_av_insertsvc(node.av, "127.0.0.1", "5000", NULL, FI_SEND, NULL),
		       -FI_EBADFLAGS);
	assert_returns(fi_av_lookup(node.av, 0, name, &(size_t){ sizeof(name) }), -FI_EINVAL);

	/* Ports do not wrap. */
	assert_true(fi_av_insertsym(node.av, "127.0.0.1", 1, "65535", 3, NULL, 0, NULL) <= 1);
	assert_returns(fi_av_lookup(node.av, 1, name, &(size_t){ sizeof(name) }), -FI_EINVAL);
	node_close(&node);
}

int main(int argc, char **argv)
{
	static const struct variant_test tests[] = {
		OVER(LINKS, asynchronous_insertion_ends_in_an_event),
		OVER(ONCE, each_failure_precedes_the_completion),
		OVER(ONCE, hosts_and_ports_are_inserted_asynchronously_too),
		OVER(ONCE, asynchronous_insertion_needs_a_queue),
		OVER(LINKS, host_and_port_reach_the_peer),
		OVER(LINKS, host_and_port_work_beside_opaque_names),
		OVER(ONCE, symmetric_insertion_counts_ports_then_hosts),
		OVER(ONCE, malformed_host_or_port_inserts_nothing),
	};

	return run_variants(argc, argv, tests, COUNT_OF(tests));
}
