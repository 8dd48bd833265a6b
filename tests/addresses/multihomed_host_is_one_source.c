/* SPDX-License-Identifier: MIT */
/* A server that names only its port is the same source by each of its host's addresses. */
#include <arpa/inet.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "../support/mail.h"
#include "../support/sandbox.h"

#define PORT "4711"
#define FIRST "10.9.0.2"
#define SECOND "10.9.0.3"
#define TENTH "10.9.0.11"
#define ADDRESSES                                                                                  \
	"ip link set lo up; for i in $(seq 2 11); do ip address add 10.9.0.$i/24 dev there; done;" \
	"ip link set there up; until ip -brief link show there | grep -qw UP; do sleep 0.01; done"

static struct node client;
static struct peer server;
static fi_addr_t client_at_server;

static struct node_opts opts_for(const char *host)
{
	struct node_opts opts = mail_opts(&(struct node_opts){
		.caps = FI_SOURCE, .addr_format = FI_SOCKADDR_IN, .auth_key = "job" });

	strcpy(host ? opts.host : opts.service, host ? host : PORT);
	return opts;
}

static struct name socket_name(const char *host)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_port = htons((uint16_t)strtol(PORT, NULL, 10)) };
	struct name name = { .len = sizeof(address) };

	assert_int_equal(inet_pton(AF_INET, host, &address.sin_addr), 1);
	memcpy(name.bytes, &address, sizeof(address));
	return name;
}

static fi_addr_t insert(const char *host)
{
	const struct name name = socket_name(host);

	return node_insert(&client, &name);
}

static void do_move_away(struct node *node, void *arg)
{
	assert_ok(unshare(CLONE_NEWNET));
}

static void do_shell(struct node *node, void *command)
{
	shell("%s", (char *)command);
}

/* Both hosts also have 172.17.0.1, as with Docker. */
static void open_both(bool one_host, const char *iface)
{
	char setup[] = ADDRESSES "; ip address add 172.17.0.1/16 dev there";
	const struct node_opts server_opts = opts_for(NULL), client_opts = opts_for("10.9.0.1");

	enter_namespaces(CLONE_NEWNET);
	unsetenv("FI_PTRMA_LINKS");
	setenv("FI_PTRMA_IFACE", iface, 1);
	peer_fork(&server);
	if (!one_host)
		peer_call(&server, do_move_away, NULL, 0);
	shell("ip link set lo up; ip link add here type veth peer name there netns %d;"
	      "ip link set here up",
	      server.pid);
	peer_call(&server, do_shell, setup, sizeof(setup));
	peer_open(&server, &server_opts);
	shell("ip address add 10.9.0.1/24 dev here; ip address add 172.17.0.1/16 dev here");
	assert_memory_equal(server.name.bytes, socket_name(FIRST).bytes, server.name.len);
	node_open(&client, &client_opts);
	client_at_server = peer_insert(&server, &client.name);
}

static void close_both(const char *link)
{
	json_t *stats = stats_read(&client);

	assert_int_equal(stats_sum(stats, (struct rows){ .link = link, .kind = "send" }, "count"),
			 stats_sum(stats, (struct rows){ .kind = "send" }, "count"));
	json_decref(stats);
	assert_cq_empty(client.rx_cq);
	peer_exit(&server);
	node_close(&client);
}

static void do_send(struct node *node, void *to)
{
	assert_ok(fi_send(node->ep, NULL, 0, NULL, *(fi_addr_t *)to, NULL));
	await(node, 1);
}

/* Returns once the client's provider has it. */
static void reply(void)
{
	peer_call(&server, do_send, &client_at_server, sizeof(client_at_server));
}

static void post(fi_addr_t from, size_t number)
{
	assert_ok(fi_recv(client.ep, NULL, 0, NULL, from, context_of(number)));
}

static void assert_arrived(fi_addr_t from, size_t number)
{
	struct fi_cq_tagged_entry entry;
	fi_addr_t source;

	assert_returns(fi_cq_readfrom(client.rx_cq, &entry, 1, &source), 1);
	assert_ptr_equal(entry.op_context, context_of(number));
	assert_int_equal(source, from);
}

static void check_request_and_replies(const char *host)
{
	fi_addr_t addr = insert(host);

	post(addr, 0);
	do_send(&client, &addr);
	reply();
	assert_arrived(addr, 0);
	reply();
	post(FI_ADDR_UNSPEC, 1);
	assert_arrived(addr, 1);
	reply();
	post(addr, 2);
	assert_arrived(addr, 2);
	assert_ok(fi_av_remove(client.av, &addr, 1, 0));
}

static void reply_comes_from_the_address_that_was_called(void)
{
	open_both(false, "");
	check_request_and_replies(SECOND);
	check_request_and_replies(TENTH);
	check_request_and_replies(FIRST);
	close_both("tcp");
}

static void loopback_is_one_of_them_on_its_own_host(void)
{
	open_both(true, "");
	check_request_and_replies("127.0.0.1");
	check_request_and_replies("127.0.1.1");
	check_request_and_replies(SECOND);
	close_both("shm");
}

static void so_is_each_that_iface_names(void)
{
	open_both(true, FIRST "," SECOND);
	check_request_and_replies(SECOND);
	close_both("shm");
}

static void server_may_speak_first(void)
{
	fi_addr_t addr;

	open_both(false, "");
	reply();
	addr = insert(SECOND);
	post(addr, 0);
	assert_arrived(addr, 0);
	close_both("tcp");
}

static void receives_for_several_addresses_match_in_order(void)
{
	fi_addr_t addrs[4];

	open_both(false, "");
	addrs[0] = addrs[3] = insert(SECOND);
	addrs[1] = insert(FIRST);
	addrs[2] = insert(TENTH);
	for (size_t i = 0; i < COUNT_OF(addrs); i++)
		post(addrs[i], i);
	for (size_t i = 0; i < COUNT_OF(addrs); i++) {
		reply();
		assert_arrived(addrs[i], i);
	}
	close_both("tcp");
}

static void addresses_that_lead_elsewhere_do_not_match(void)
{
	static const char *const hosts[] = { "127.0.0.1", "172.17.0.1", "10.9.0.12" };

	open_both(false, "");
	for (size_t i = 0; i < COUNT_OF(hosts); i++)
		post(insert(hosts[i]), i);
	post(FI_ADDR_UNSPEC, COUNT_OF(hosts));
	reply();
	assert_arrived(FI_ADDR_NOTAVAIL, COUNT_OF(hosts));
	close_both("tcp");
}

static void endpoint_knows_its_own_other_addresses(void)
{
	const struct node_opts opts = opts_for(NULL);
	fi_addr_t own, other;

	enter_namespaces(CLONE_NEWNET);
	unsetenv("FI_PTRMA_IFACE");
	shell("ip link set lo up");
	node_open(&client, &opts);
	own = node_insert(&client, &client.name);
	other = insert("127.0.0.2");
	post(other, 0);
	do_send(&client, &own);
	assert_arrived(other, 0);
	node_close(&client);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(reply_comes_from_the_address_that_was_called),
		TEST(loopback_is_one_of_them_on_its_own_host),
		TEST(so_is_each_that_iface_names),
		TEST(server_may_speak_first),
		TEST(receives_for_several_addresses_match_in_order),
		TEST(addresses_that_lead_elsewhere_do_not_match),
		TEST(endpoint_knows_its_own_other_addresses),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
