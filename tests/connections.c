/* SPDX-License-Identifier: MIT */
/* Who connects when and where, and who is kept out. Everything stays on loopback. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "support/pair.h"
#include "support/process.h"

#define NOBODY 65534

static void on_each_link(void (*check)(void))
{
	config_use(&configs[CONFIG_COPY]);
	check();
	config_use(&configs[CONFIG_TCP4]);
	check();
}

static void check_lazy(void)
{
	struct pair p;

	pair_open(&p, 8, NULL);
	assert_int_equal(stat_of(&p.origin, "connections"), 0);
	assert_int_equal(stat_of_peer(&p.target, "connections"), 0);
	assert_pair_works(&p);
	assert_int_equal(stat_of(&p.origin, "connections"), 1);
	assert_int_equal(stat_of_peer(&p.target, "connections"), 1);
	pair_close(&p);
}

static void first_operation_connects(void)
{
	on_each_link(check_lazy);
}

#define BURST 16

struct burst {
	struct name to;
	uint64_t key;
};

/* Each sum must be applied once and in order, whichever connection survives. */
static void do_burst(struct node *node, void *arg)
{
	uint64_t one = 1, fetched[BURST];
	struct burst *burst = arg;
	fi_addr_t addr = node_insert(node, &burst->to);

	for (size_t i = 0; i < BURST; i++)
		assert_ok(fi_fetch_atomic(node->ep, &one, 1, NULL, &fetched[i], NULL, addr, 0,
					  burst->key, FI_UINT64, FI_SUM, NULL));
	await(node, BURST);
	for (size_t i = 0; i < BURST; i++)
		assert_int_equal(fetched[i], fetched[0] + i);
	assert_route(node, config->link, config->paths);
}

static void check_crossing(void)
{
	struct peer peers[3];

	for (size_t i = 0; i < COUNT_OF(peers); i++)
		peer_fork(&peers[i]);
	for (size_t round = 0; round < 100; round++) {
		struct peer *sides[2] = { &peers[round % 3], &peers[(round + 1) % 3] };
		struct region regions[2] = { { .len = 8 }, { .len = 8 } };
		struct burst bursts[2];

		for (int i = 0; i < 2; i++) {
			peer_open(sides[i], NULL);
			region_open(&regions[i], sides[i]);
			bursts[!i] = (struct burst){ sides[i]->name, regions[i].key };
		}
		for (int i = 0; i < 2; i++)
			peer_start(sides[i], do_burst, &bursts[i], sizeof(bursts[i]));
		for (int i = 0; i < 2; i++)
			peer_finish(sides[i], &bursts[i], sizeof(bursts[i]));
		for (int i = 0; i < 2; i++) {
			add_u64(regions[i].model, BURST);
			region_close(&regions[i]);
			peer_close(sides[i]);
		}
	}
	for (size_t i = 0; i < COUNT_OF(peers); i++)
		peer_exit(&peers[i]);
}

static void both_sides_connect_at_once(void)
{
	on_each_link(check_crossing);
}

static void set_port_range(unsigned int first, unsigned int last)
{
	char range[32];

	snprintf(range, sizeof(range), "%u-%u", first, last);
	setenv("FI_PTRMA_PORT_RANGE", range, 1);
}

static void port_comes_from_the_range(void)
{
	struct node first, second;
	struct peer holder;
	unsigned int taken;
	struct pair p;

	config_use(&configs[CONFIG_TCP4]);
	peer_fork(&holder);
	peer_open(&holder, NULL);
	taken = port_of(&holder);

	set_port_range(taken, taken);
	assert_returns(node_try_open(&first, NULL), -FI_EADDRINUSE);
	assert_logged("FI_PTRMA_PORT_RANGE");

	set_port_range(taken - 30, taken);
	node_open(&second, NULL);
	peer_wrap(&p.target, &second);
	assert_in_range(port_of(&p.target), taken - 30, taken - 1);
	pair_join(&p, 8, NULL);
	assert_pair_works(&p);
	pair_close(&p);
	node_close(&second);
	peer_exit(&holder);
}

static void assert_only_loopback(struct peer *peer)
{
	struct listeners v4 = listeners_of(peer, AF_INET), v6 = listeners_of(peer, AF_INET6);

	assert_true(v4.count + v6.count > 0);
	for (size_t i = 0; i < v4.count; i++)
		assert_int_equal(ntohl(v4.at[i].in.sin_addr.s_addr) >> 24, IN_LOOPBACKNET);
	for (size_t i = 0; i < v6.count; i++)
		assert_true(IN6_IS_ADDR_LOOPBACK(&v6.at[i].in6.sin6_addr));
}

static void listens_only_on_the_named_interface(void)
{
	static const char *const names[] = { "127.0.0.1", "lo", "::1,127.0.0.1", "::1" };

	for (size_t i = 0; i < COUNT_OF(names); i++) {
		struct pair p;

		config_use(&configs[strchr(names[i], ':') ? CONFIG_TCP6 : CONFIG_TCP4]);
		setenv("FI_PTRMA_IFACE", names[i], 1);
		pair_open(&p, 8, NULL);
		assert_only_loopback(&p.target);
		if (!strcmp(names[i], "::1"))
			assert_int_equal(listeners_of(&p.target, AF_INET).count, 0);
		assert_pair_works(&p);
		pair_close(&p);
	}
}

static void unknown_interface_is_named(void)
{
	struct node node;

	config_use(&configs[CONFIG_TCP4]);
	setenv("FI_PTRMA_IFACE", "nosuch0", 1);
	assert_true(node_try_open(&node, NULL) < 0);
	assert_logged("nosuch0");
}

static void links_are_tried_in_order(void)
{
	struct pair p;

	/* The target has no shm to offer. */
	config_use(&configs[CONFIG_TCP4]);
	peer_fork(&p.target);
	peer_open(&p.target, NULL);
	setenv("FI_PTRMA_LINKS", "shm,tcp", 1);
	pair_join(&p, 8, NULL);
	assert_pair_works(&p);
	pair_close(&p);

	setenv("FI_PTRMA_LINKS", "tcp,shm", 1);
	pair_open(&p, 8, NULL);
	assert_pair_works(&p);
	pair_close(&p);
}

/* A name that the test builds from host and port, with no key: the same user is let in as is. */
static void check_socket_address(void)
{
	struct node_opts opts = { .host = "127.0.0.1" };
	struct sockaddr_in addr = { .sin_family = AF_INET };
	struct pair p;

	peer_fork(&p.target);
	peer_open(&p.target, &opts);
	assert_int_equal(p.target.name.len, sizeof(addr));
	memcpy(&addr.sin_port, p.target.name.bytes + offsetof(struct sockaddr_in, sin_port), 2);
	addr.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	assert_int_not_equal(addr.sin_port, 0);
	assert_bytes(p.target.name.bytes, &addr, sizeof(addr));

	/* The service picks the port, which is free again as soon as its endpoint has closed. */
	peer_close(&p.target);
	snprintf(opts.service, sizeof(opts.service), "%u", ntohs(addr.sin_port));
	peer_open(&p.target, &opts);
	assert_bytes(p.target.name.bytes, &addr, sizeof(addr));

	pair_join(&p, 8, &(struct node_opts){ .addr_format = FI_SOCKADDR_IN });
	assert_pair_works(&p);
	pair_close(&p);
}

static void socket_address_names_an_endpoint(void)
{
	struct pair p;

	on_each_link(check_socket_address);

	config_use(&configs[CONFIG_TCP6]);
	pair_open(&p, 8, &(struct node_opts){ .host = "::1", .auth_key = "job" });
	assert_int_equal(p.target.name.len, sizeof(struct sockaddr_in6));
	assert_pair_works(&p);
	pair_close(&p);
}

static void assert_kept_out(struct pair *p, const char *cause)
{
	uint64_t value = ~load_u64(p->model), back = 0;

	log_forget();
	assert_ok(fi_write(p->ep, &value, 8, NULL, p->addr, 0, p->key, NULL));
	await_entry(&p->origin, NULL, FI_EKEYREJECTED);
	assert_ok(fi_read(p->ep, &back, 8, NULL, p->addr, 0, p->key, NULL));
	await_entry(&p->origin, NULL, FI_EKEYREJECTED);
	assert_int_equal(back, 0);
	assert_region(&p->region);
	assert_logged(cause);
}

static void do_become_nobody(struct node *node, void *done)
{
	*(bool *)done = getuid() != NOBODY && !setgid(NOBODY) && !setuid(NOBODY);
	prctl(PR_SET_DUMPABLE, 1);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
}

/* The target is another user, whose key is "right". */
static void open_with_stranger(struct pair *p, const struct node_opts *origin_opts)
{
	bool done = false;

	peer_fork(&p->target);
	peer_call(&p->target, do_become_nobody, &done, sizeof(done));
	if (!done)
		skip_test("only root can start a process of another user");
	peer_open(&p->target, &(struct node_opts){ .host = "127.0.0.1", .auth_key = "right" });
	pair_join(p, 8, origin_opts);
}

static void another_user_needs_the_key(void)
{
	static const struct {
		struct node_opts opts;
		const char *variable;
		bool welcome;
	} cases[] = {
		{ { .host = "127.0.0.1" }, "", false },
		{ { .host = "127.0.0.1", .auth_key = "wrong" }, "", false },
		{ { .host = "127.0.0.1", .auth_key = "right" }, "", true },
		{ { .host = "127.0.0.1" }, "right", true },
	};

	/* shm is offered and must decline. */
	config_use(&configs[CONFIG_TCP4]);
	unsetenv("FI_PTRMA_LINKS");
	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		struct pair p;

		setenv("FI_PTRMA_AUTH_KEY", cases[i].variable, 1);
		open_with_stranger(&p, &cases[i].opts);
		if (cases[i].welcome) {
			assert_pair_works(&p);
			pair_close(&p);
			continue;
		}
		assert_kept_out(&p, "key");
		region_close(&p.region);
		node_close(&p.origin);
		peer_exit(&p.target);
	}
}

static void do_set_port(struct node *node, void *port)
{
	set_port_range(*(unsigned int *)port, *(unsigned int *)port);
}

/* The name of an earlier endpoint on the same port is right in all but its secret. */
static void stale_name_is_refused(void)
{
	struct name stale;
	unsigned int port;
	fi_addr_t fresh;
	struct pair p;

	config_use(&configs[CONFIG_TCP4]);
	peer_fork(&p.target);
	peer_open(&p.target, NULL);
	stale = p.target.name;
	port = port_of(&p.target);
	peer_close(&p.target);
	peer_call(&p.target, do_set_port, &port, sizeof(port));
	peer_open(&p.target, NULL);
	pair_join(&p, 8, NULL);

	fresh = p.addr;
	p.addr = node_insert(&p.origin, &stale);
	assert_kept_out(&p, "secret");
	p.addr = fresh;
	assert_pair_works(&p);
	pair_close(&p);
}

static int connect_to(const struct listener *listener)
{
	static const int types[] = { SOCK_STREAM, SOCK_SEQPACKET };

	for (size_t i = 0; i < COUNT_OF(types); i++) {
		int fd = socket(listener->sa.sa_family, types[i], 0);

		if (fd < 0)
			continue;
		if (!connect(fd, &listener->sa, listener->len))
			return fd;
		close(fd);
	}
	fail_test("cannot connect to the target's listener: %s", strerror(errno));
}

/* The target must hang up, having said no more than its half of a handshake. */
static void send_garbage(const struct listener *listener, int fill, size_t len)
{
	uint8_t *garbage = random_buffer(len), reply[KIB];
	int fd = connect_to(listener);
	size_t received = 0;

	if (fill >= 0)
		memset(garbage, fill, len);
	send(fd, garbage, len, MSG_NOSIGNAL);
	/* Too little to judge; only the end of it shows that no more is coming. */
	if (len < KIB)
		shutdown(fd, SHUT_WR);
	for (ssize_t got; (got = recv(fd, reply, sizeof(reply), 0)) > 0;)
		received += got;
	assert_true(received < sizeof(reply));
	close(fd);
	free(garbage);
}

static void check_garbage(void)
{
	struct listeners listeners;
	int silent[MAX_LISTENERS];
	struct pair p;

	pair_open(&p, 4 * KIB, NULL);
	listeners = listeners_of(&p.target, AF_UNSPEC);
	assert_true(listeners.count > 0);
	for (size_t i = 0; i < listeners.count; i++) {
		silent[i] = connect_to(&listeners.at[i]);
		for (size_t len = 1; len <= 64 * KIB; len *= 16) {
			send_garbage(&listeners.at[i], -1, len);
			send_garbage(&listeners.at[i], 0, len);
			send_garbage(&listeners.at[i], 0xff, len);
		}
	}
	assert_region(&p.region);
	assert_pair_works(&p);
	for (size_t i = 0; i < listeners.count; i++)
		close(silent[i]);
	pair_close(&p);
}

static void garbage_changes_nothing(void)
{
	on_each_link(check_garbage);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(first_operation_connects),
		TEST(both_sides_connect_at_once),
		TEST(port_comes_from_the_range),
		TEST(listens_only_on_the_named_interface),
		TEST(unknown_interface_is_named),
		TEST(links_are_tried_in_order),
		TEST(socket_address_names_an_endpoint),
		TEST(another_user_needs_the_key),
		TEST(stale_name_is_refused),
		TEST(garbage_changes_nothing),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
