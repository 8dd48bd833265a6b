/* SPDX-License-Identifier: MIT */
/* Whoever lacks the secret reads and changes nothing, and holds little. All is on loopback. */
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../support/pair.h"
#include "../support/process.h"

/* From docs/protocol.md. */
#define GREETING_SIZE 112
#define MAGIC "pRMA"
#define NAME_PORT_OFFSET 26
#define NAME_SECRET_OFFSET 32
#define SECRET_SIZE 16
#define MAX_STRANGERS 256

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

/* The target is another user, whose key is "right". */
static void open_with_stranger(struct pair *p, const struct node_opts *origin_opts)
{
	peer_fork_as_nobody(&p->target);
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
	char text[16];

	snprintf(text, sizeof(text), "%u", *(unsigned int *)port);
	setenv("FI_PTRMA_PORT_RANGE", text, 1);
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
	on_shm_and_tcp(check_garbage);
}

static void do_count_descriptors(struct node *node, void *count)
{
	*(size_t *)count = descriptor_count();
}

static size_t descriptors_of(struct peer *peer)
{
	size_t count = 0;

	peer_call(peer, do_count_descriptors, &count, sizeof(count));
	return count;
}

static void check_idlers(void)
{
	struct listeners listeners;
	int idlers[3 * MAX_STRANGERS];
	size_t before;
	struct pair p;

	pair_open(&p, 8, NULL);
	listeners = listeners_of(&p.target, AF_UNSPEC);
	before = descriptors_of(&p.target);
	for (size_t i = 0; i < COUNT_OF(idlers); i++)
		idlers[i] = connect_to(&listeners.at[i % listeners.count]);
	assert_pair_works(&p);
	assert_in_range(descriptors_of(&p.target) - before, 1, MAX_STRANGERS + 4);
	for (size_t i = 0; i < COUNT_OF(idlers); i++)
		close(idlers[i]);
	pair_close(&p);
}

static void idlers_do_not_keep_a_member_out(void)
{
	on_shm_and_tcp(check_idlers);
}

static int call_target(struct pair *p)
{
	struct listeners listeners = listeners_of(&p->target, AF_UNSPEC);

	assert_int_equal(listeners.count, 1);
	return connect_to(&listeners.at[0]);
}

static void idler_is_hung_up_on(void)
{
	struct pair p;
	char byte;
	int fd;

	config_use(&configs[CONFIG_TCP4]);
	setenv("FI_PTRMA_TIMEOUT", "1", 1);
	pair_open(&p, 8, NULL);
	fd = call_target(&p);
	assert_int_equal(send(fd, MAGIC, 4, 0), 4);
	assert_int_equal(recv(fd, &byte, 1, 0), 0);
	close(fd);
	assert_pair_works(&p);
	pair_close(&p);
}

/* On a Unix socket nothing else ends the wait, since the caller may be a member that is stopped. */
static void check_oldest_idler(void)
{
	int idlers[MAX_STRANGERS + 1];
	struct listeners listeners;
	struct pair p;
	char byte;

	pair_open(&p, 8, NULL);
	listeners = listeners_of(&p.target, AF_UNSPEC);
	for (size_t i = 0; i < COUNT_OF(idlers); i++)
		idlers[i] = connect_to(&listeners.at[0]);
	assert_int_equal(recv(idlers[0], &byte, 1, 0), 0);
	assert_int_equal(poll(&(struct pollfd){ .fd = idlers[1], .events = POLLIN }, 1, 0), 0);
	assert_pair_works(&p);
	for (size_t i = 0; i < COUNT_OF(idlers); i++)
		close(idlers[i]);
	pair_close(&p);
}

static void oldest_idler_gives_way_to_the_next(void)
{
	on_shm_and_tcp(check_oldest_idler);
}

static void idler_of_another_user_is_hung_up_on_by_shm(void)
{
	struct listeners listeners;
	struct peer target;
	char byte;
	int fd;

	config_use(&configs[CONFIG_COPY]);
	peer_fork_as_nobody(&target);
	peer_open(&target, NULL);
	listeners = listeners_of(&target, AF_UNIX);
	fd = connect_to(&listeners.at[0]);
	assert_int_equal(recv(fd, &byte, 1, 0), 0);
	close(fd);
	peer_exit(&target);
}

static void receive_greeting(int fd, uint8_t *greeting)
{
	assert_int_equal(recv(fd, greeting, GREETING_SIZE, MSG_WAITALL), GREETING_SIZE);
}

static void send_greeting(int fd, const uint8_t *greeting)
{
	assert_int_equal(send(fd, greeting, GREETING_SIZE, MSG_NOSIGNAL), GREETING_SIZE);
}

/* Has the origin call a socket of ours in place of the target. Returns the accepted one. */
static int intercept_call(struct pair *p)
{
	struct sockaddr_in addr = { .sin_family = AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
	int listener = socket(AF_INET, SOCK_STREAM, 0), fd;
	struct name name = p->target.name;
	socklen_t len = sizeof(addr);
	uint16_t port;

	assert_int_equal(bind(listener, (struct sockaddr *)&addr, len), 0);
	assert_int_equal(listen(listener, 1), 0);
	assert_int_equal(getsockname(listener, (struct sockaddr *)&addr, &len), 0);
	port = ntohs(addr.sin_port);
	memcpy(name.bytes + NAME_PORT_OFFSET, &port, sizeof(port));
	assert_ok(
		fi_read(p->ep, &(uint64_t){ 0 }, 0, NULL, node_insert(&p->origin, &name), 0, 0, p));
	fd = accept(listener, NULL, NULL);
	close(listener);
	return fd;
}

/* The same on shm, where our socket takes the place of an endpoint that has closed. */
static int intercept_shm_call(struct pair *p)
{
	int listener = socket(AF_UNIX, SOCK_STREAM, 0), fd;
	struct listeners listeners;
	struct peer wrapped;
	struct node former;

	node_open(&former, NULL);
	peer_wrap(&wrapped, &former);
	listeners = listeners_of(&wrapped, AF_UNIX);
	node_close(&former);
	/* One of the two is the origin's, and still taken. */
	assert_int_equal(listeners.count, 2);
	assert_true(!bind(listener, &listeners.at[0].sa, listeners.at[0].len) ||
		    !bind(listener, &listeners.at[1].sa, listeners.at[1].len));
	assert_int_equal(listen(listener, 1), 0);
	assert_ok(fi_read(p->ep, NULL, 0, NULL, node_insert(&p->origin, &wrapped.name), 0, 0, p));
	fd = accept(listener, NULL, NULL);
	close(listener);
	return fd;
}

static void check_another_version(void)
{
	uint8_t greeting[GREETING_SIZE] = MAGIC "\x4d";
	struct pair p;
	int fd;

	log_forget();
	pair_open(&p, 8, NULL);
	fd = config == &configs[CONFIG_TCP4] ? intercept_call(&p) : intercept_shm_call(&p);
	send_greeting(fd, greeting);
	await_entry(&p.origin, &p, FI_EKEYREJECTED);
	assert_int_equal(log_count("version 77, and this process version 5"), 1);
	close(fd);

	fd = call_target(&p);
	send_greeting(fd, greeting);
	receive_greeting(fd, greeting);
	assert_memory_equal(greeting, MAGIC "\5", 6);
	assert_int_equal(log_count("version 77, and this process version 5"), 2);
	assert_int_equal(recv(fd, greeting, 1, 0), 0);
	close(fd);
	assert_pair_works(&p);
	pair_close(&p);
}

static void another_version_is_refused_naming_both(void)
{
	on_shm_and_tcp(check_another_version);
}

static void overheard_handshake_is_of_no_use(void)
{
	uint8_t heard[4][GREETING_SIZE], answer[GREETING_SIZE];
	struct pair p;
	int ends[2];

	config_use(&configs[CONFIG_TCP4]);
	pair_open(&p, 8, NULL);
	ends[0] = intercept_call(&p);
	ends[1] = call_target(&p);
	for (size_t i = 0; i < COUNT_OF(heard); i++) {
		receive_greeting(ends[i % 2], heard[i]);
		send_greeting(ends[!(i % 2)], heard[i]);
	}
	receive_greeting(ends[0], answer);
	close(ends[0]);
	close(ends[1]);
	await_entry(&p.origin, &p, FI_ECONNRESET);
	assert_int_equal(stat_of_peer(&p.target, "connections"), 1);
	assert_null(memmem(heard, sizeof(heard), p.target.name.bytes + NAME_SECRET_OFFSET,
			   SECRET_SIZE));

	/* As the caller, and then as the listener. */
	ends[1] = call_target(&p);
	ends[0] = intercept_call(&p);
	for (size_t i = 0; i < COUNT_OF(heard); i += 2) {
		send_greeting(ends[1], heard[i]);
		receive_greeting(ends[1], answer);
		receive_greeting(ends[0], answer);
		send_greeting(ends[0], heard[i + 1]);
	}
	assert_int_equal(recv(ends[1], answer, 1, 0), 0);
	await_entry(&p.origin, &p, FI_EKEYREJECTED);
	assert_int_equal(stat_of_peer(&p.target, "connections"), 1);
	close(ends[0]);
	close(ends[1]);
	assert_pair_works(&p);
	pair_close(&p);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(another_user_needs_the_key),
		TEST(stale_name_is_refused),
		TEST(garbage_changes_nothing),
		TEST(idlers_do_not_keep_a_member_out),
		TEST(idler_is_hung_up_on),
		TEST(oldest_idler_gives_way_to_the_next),
		TEST(idler_of_another_user_is_hung_up_on_by_shm),
		TEST(another_version_is_refused_naming_both),
		TEST(overheard_handshake_is_of_no_use),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
