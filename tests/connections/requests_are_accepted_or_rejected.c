/* SPDX-License-Identifier: MIT */
/* The events and errors of fi_cm(3). Transfers on connected endpoints are in the behaviour suite.
 */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../support/connected.h"
#include "../support/pair.h"
#include "../support/process.h"

static struct node_opts opts = { .caps = FI_MSG | FI_RMA | FI_ATOMIC };
static struct node server, client;

/* Over each link, by an opaque name and by a socket address. */
static void in_every_way(void (*check)(void))
{
	opts.addr_format = FI_FORMAT_UNSPEC;
	on_shm_and_tcp(check);
	opts.addr_format = FI_SOCKADDR_IN;
	on_shm_and_tcp(check);
}

#define EVERY_WAY(name)                    \
	static void name##_once(void);     \
	static void name(void)             \
	{                                  \
		in_every_way(name##_once); \
	}                                  \
	static void name##_once(void)

static void open_server(void)
{
	node_open(&server, &opts);
	node_open_passive(&server, &opts);
	assert_ok(fi_listen(server.pep));
}

static void call(struct node *node, const struct name *name, const void *data, size_t len)
{
	if (!node->domain)
		node_open(node, &opts);
	node_open_connected(node, NULL, &opts);
	assert_ok(fi_connect(node->ep, name->bytes, data, len));
}

static void accept_request(struct node *node, struct fi_info *request, const void *data, size_t len)
{
	node_open_connected(node, request, &opts);
	assert_ok(fi_accept(node->ep, data, len));
}

static void connect_both(void)
{
	call(&client, &server.name, NULL, 0);
	accept_request(&server, cm_expect(&server, FI_CONNREQ).info, NULL, 0);
	cm_expect(&server, FI_CONNECTED);
	cm_expect(&client, FI_CONNECTED);
}

static void close_both(void)
{
	node_close(&client);
	node_close(&server);
}

static struct cm_event expect_error(struct node *node, int err)
{
	struct cm_event event = cm_next(node);

	assert_returns(-event.err, -err);
	assert_ptr_equal(event.fid, &node->ep->fid);
	return event;
}

static void assert_data(struct cm_event event, const void *bytes, size_t len)
{
	assert_int_equal(event.len, len < CM_DATA_SIZE ? len : CM_DATA_SIZE);
	assert_bytes(event.data, bytes, event.len);
}

EVERY_WAY(connection_data_arrives_and_is_cut_to_size)
{
	static const size_t lens[] = { 0, 1, CM_DATA_SIZE, CM_DATA_SIZE + 1 };
	uint8_t *ask = random_buffer(CM_DATA_SIZE + 1), *answer = random_buffer(CM_DATA_SIZE + 1);
	size_t size = 0, size_len = sizeof(size);

	open_server();
	assert_ok(fi_getopt(&server.pep->fid, FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE, &size,
			    &size_len));
	assert_int_equal(size, CM_DATA_SIZE);
	for (size_t i = 0; i < COUNT_OF(lens); i++) {
		struct cm_event request;

		call(&client, &server.name, ask, lens[i]);
		request = cm_expect(&server, FI_CONNREQ);
		assert_ok(fi_reject(server.pep, request.info->handle, answer, lens[i]));
		assert_returns(fi_reject(server.pep, request.info->handle, NULL, 0), -FI_EINVAL);
		assert_returns(
			fi_endpoint(server.domain, request.info, &(struct fid_ep *){ NULL }, NULL),
			-FI_EINVAL);
		fi_freeinfo(request.info);
		assert_data(expect_error(&client, FI_ECONNREFUSED), answer, lens[i]);

		call(&client, &server.name, ask, lens[i]);
		request = cm_expect(&server, FI_CONNREQ);
		assert_data(request, ask, lens[i]);
		accept_request(&server, request.info, answer, lens[i]);
		assert_data(cm_expect(&client, FI_CONNECTED), answer, lens[i]);
		assert_int_equal(cm_expect(&server, FI_CONNECTED).len, 0);
		assert_ok(fi_shutdown(client.ep, 0));
		cm_expect(&server, FI_SHUTDOWN);
	}
	assert_logged("cut to FI_OPT_CM_DATA_SIZE");
	close_both();
	free(ask);
	free(answer);
}

static void assert_knows(struct node *node, struct node *other)
{
	struct name peer = { .len = sizeof(peer.bytes) }, own = { .len = sizeof(own.bytes) };

	assert_ok(fi_getpeer(node->ep, peer.bytes, &peer.len));
	assert_ok(fi_getname(&other->ep->fid, own.bytes, &own.len));
	assert_int_equal(peer.len, own.len);
	assert_bytes(peer.bytes, own.bytes, own.len);
	peer.len--;
	assert_returns(fi_getpeer(node->ep, peer.bytes, &peer.len), -FI_ETOOSMALL);
}

EVERY_WAY(calls_need_the_right_state)
{
	struct fi_info *request;

	open_server();
	node_open(&client, &opts);
	node_open_connected(&client, NULL, &opts);
	assert_returns(fi_inject(client.ep, "", 1, 0), -FI_ENOTCONN);
	assert_returns(fi_shutdown(client.ep, 0), -FI_ENOTCONN);
	assert_returns(fi_accept(client.ep, NULL, 0), -FI_EOPBADSTATE);
	assert_returns(fi_connect(client.ep, NULL, NULL, 0), -FI_EINVAL);
	assert_returns(fi_connect(client.ep, server.name.bytes, NULL, 1), -FI_EINVAL);
	assert_ok(fi_connect(client.ep, server.name.bytes, NULL, 0));
	request = cm_expect(&server, FI_CONNREQ).info;
	assert_returns(fi_inject_write(client.ep, "", 1, 0, 0, 0), -FI_ENOTCONN);
	accept_request(&server, request, NULL, 0);
	cm_expect(&server, FI_CONNECTED);
	cm_expect(&client, FI_CONNECTED);
	assert_returns(fi_connect(client.ep, server.name.bytes, NULL, 0), -FI_EISCONN);
	assert_returns(fi_accept(server.ep, NULL, 0), -FI_EOPBADSTATE);
	assert_knows(&client, &server);
	assert_knows(&server, &client);
	close_both();
}

EVERY_WAY(shutdown_delivers_injects_and_cancels_receives)
{
	struct fi_cq_err_entry entry;
	char got = 0;

	open_server();
	connect_both();
	assert_ok(fi_recv(client.ep, &got, 1, NULL, 0, NULL));
	assert_ok(fi_inject(client.ep, "x", 1, 0));
	assert_ok(fi_shutdown(client.ep, 0));
	assert_returns(fi_cq_read(client.rx_cq, &entry, 1), -FI_EAVAIL);
	assert_int_equal(cq_next(client.rx_cq, &entry), FI_ECANCELED);
	cm_expect(&client, FI_SHUTDOWN);
	cm_expect(&server, FI_SHUTDOWN);
	for (int i = 0; i < 2; i++) {
		assert_ok(fi_recv(server.ep, &got, 1, NULL, 0, NULL));
		assert_int_equal(cq_next(server.rx_cq, &entry), i ? FI_ECANCELED : 0);
	}
	assert_int_equal(got, 'x');
	assert_returns(fi_inject(server.ep, "", 1, 0), -FI_ENOTCONN);
	assert_ok(fi_shutdown(server.ep, 0));
	assert_no_event(&server);
	assert_no_event(&client);
	close_both();
}

/* Servers take one caller's requests in turn, and expect no FI_CONNREQ before the FI_CONNECTED. */
EVERY_WAY(listener_is_connected_before_the_caller)
{
	struct fi_eq_cm_entry entry;
	uint32_t type;

	open_server();
	for (int i = 0; i < 10; i++) {
		call(&client, &server.name, NULL, 0);
		accept_request(&server, cm_expect(&server, FI_CONNREQ).info, NULL, 0);
		cm_expect(&client, FI_CONNECTED);
		assert_returns(fi_eq_read(server.eq, &type, &entry, sizeof(entry), 0),
			       sizeof(entry));
		assert_int_equal(type, FI_CONNECTED);
		assert_ok(fi_shutdown(client.ep, 0));
		cm_expect(&server, FI_SHUTDOWN);
	}
	close_both();
}

static void receive_without_a_buffer_has_no_room(void)
{
	struct fi_cq_err_entry entry;

	open_server();
	connect_both();
	for (size_t len = 0; len < 2; len++) {
		assert_ok(fi_recv(server.ep, NULL, 8, NULL, 0, NULL));
		assert_ok(fi_inject(client.ep, "x", len, 0));
		assert_int_equal(cq_next(server.rx_cq, &entry), len ? FI_ETRUNC : 0);
	}
	close_both();
}

static void peek_request(void)
{
	uint32_t type;

	assert_returns(fi_eq_sread(server.eq, &type, &(struct fi_eq_cm_entry){ 0 },
				   sizeof(struct fi_eq_cm_entry), -1, FI_PEEK),
		       sizeof(struct fi_eq_cm_entry));
	assert_int_equal(type, FI_CONNREQ);
}

EVERY_WAY(nobody_to_answer_means_refused)
{
	struct node second = { 0 };

	node_open(&server, &opts);
	node_open_passive(&server, &opts);
	call(&client, &server.name, NULL, 0);
	expect_error(&client, FI_ECONNREFUSED);

	assert_ok(fi_listen(server.pep));
	call(&client, &server.name, NULL, 0);
	node_open_connected(&server, cm_expect(&server, FI_CONNREQ).info, &opts);
	assert_ok(fi_close(&server.ep->fid));
	server.ep = NULL;
	expect_error(&client, FI_ECONNREFUSED);

	assert_ok(fi_control(&server.pep->fid, FI_BACKLOG, &(int){ 1 }));
	call(&client, &server.name, "data that the read has no room for", 34);
	peek_request();
	call(&second, &server.name, NULL, 0);
	expect_error(&second, FI_ECONNREFUSED);
	assert_no_event(&client);
	assert_ok(fi_close(&server.pep->fid));
	server.pep = NULL;
	expect_error(&client, FI_ECONNREFUSED);
	assert_no_event(&server);

	call(&client, &server.name, NULL, 0);
	expect_error(&client, FI_ECONNREFUSED);
	node_close(&second);
	close_both();
}

EVERY_WAY(other_types_of_endpoint_are_refused)
{
	struct node rdm;

	open_server();
	node_open(&rdm, &opts);
	call(&client, &rdm.name, NULL, 0);
	expect_error(&client, FI_ECONNREFUSED);
	assert_ok(fi_send(rdm.ep, "", 1, NULL, node_insert(&rdm, &server.name), &rdm));
	await_entry(&rdm, &rdm, FI_ECONNREFUSED);
	assert_no_event(&server);
	node_close(&rdm);
	close_both();
}

static void do_call(struct node *node, void *name)
{
	call(node, name, NULL, 0);
}

static void do_take_request(struct node *node, void *arg)
{
	fi_freeinfo(cm_expect(node, FI_CONNREQ).info);
}

/* Every process must be forked before this one has a thread, so each way has a test. */
static void peers_die_at_each_step(enum config_id id)
{
	struct peer callers[3], listener;
	struct fi_info *request;
	size_t descriptors;

	config_use(&configs[id]);
	for (size_t i = 0; i < COUNT_OF(callers); i++)
		peer_fork(&callers[i]);
	peer_fork(&listener);
	open_server();
	descriptors = descriptor_count();
	for (size_t step = 0; step < COUNT_OF(callers); step++) {
		peer_call(&callers[step], do_call, &server.name, sizeof(server.name));
		request = cm_expect(&server, FI_CONNREQ).info;
		if (step < 2)
			(step ? peer_stop : peer_kill)(&callers[step]);
		accept_request(&server, request, NULL, 0);
		if (step == 2)
			cm_expect(&server, FI_CONNECTED);
		if (step)
			peer_kill(&callers[step]);
		if (step == 2)
			cm_expect(&server, FI_SHUTDOWN);
		else
			expect_error(&server, FI_ECONNRESET);
		assert_no_event(&server);
		/* The pipes to the dead peers have gone too. */
		assert_int_equal(descriptor_count(), descriptors - 2 * (step + 1));
	}

	peer_open(&listener, &opts);
	peer_listen(&listener, &opts);
	call(&client, &listener.name, NULL, 0);
	peer_call(&listener, do_take_request, NULL, 0);
	peer_kill(&listener);
	expect_error(&client, FI_ECONNRESET);
	close_both();
}

static void peers_die_at_each_step_on_shm(void)
{
	peers_die_at_each_step(CONFIG_COPY);
}

static void peers_die_at_each_step_on_tcp(void)
{
	peers_die_at_each_step(CONFIG_TCP4);
}

EVERY_WAY(closing_at_any_step_leaks_nothing)
{
	const size_t descriptors = descriptor_count(), mappings = mapping_count("ptrma-");

	for (int step = 0; step < 4; step++) {
		open_server();
		call(&client, &server.name, NULL, 0);
		if (step == 1)
			peek_request();
		if (step > 1)
			accept_request(&server, cm_expect(&server, FI_CONNREQ).info, NULL, 0);
		if (step == 1) {
			assert_ok(fi_shutdown(client.ep, 0));
			expect_error(&client, FI_ECANCELED);
		}
		if (step == 3)
			cm_expect(&client, FI_CONNECTED);
		node_close(&server);
		node_close(&client);
	}
	assert_int_equal(descriptor_count(), descriptors);
	assert_int_equal(mapping_count("ptrma-"), mappings);
}

/* The close races with the progress thread's answer, and the caller must not ask again. */
EVERY_WAY(request_comes_once_if_its_endpoint_closes_at_once)
{
	open_server();
	for (int round = 0; round < 16; round++) {
		struct cm_event event;

		call(&client, &server.name, NULL, 0);
		accept_request(&server, cm_expect(&server, FI_CONNREQ).info, NULL, 0);
		if (round % 2)
			assert_ok(fi_shutdown(server.ep, 0));
		assert_ok(fi_close(&server.ep->fid));
		server.ep = NULL;
		event = cm_next(&client);
		/* Reset, if the close falls between the WELCOME and the introduction. */
		assert_true(event.err ? event.err == FI_ECONNREFUSED || event.err == FI_ECONNRESET
				      : event.type == FI_CONNECTED);
		assert_no_event(&server);
	}
	close_both();
}

/* Another endpoint binds in the same way as it looks for a port in FI_PTRMA_PORT_RANGE. */
static void port_is_kept_before_listening_and_free_after_closing(void)
{
	const int fd = socket(AF_INET, SOCK_STREAM, 0);
	struct sockaddr_in address;

	config_use(&configs[CONFIG_TCP4]);
	opts.addr_format = FI_SOCKADDR_IN;
	node_open(&server, &opts);
	node_open_passive(&server, &opts);
	memcpy(&address, server.name.bytes, sizeof(address));
	assert_ok(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)));
	assert_returns(bind(fd, (struct sockaddr *)&address, sizeof(address)), -1);
	close(fd);
	assert_ok(fi_listen(server.pep));
	connect_both();

	/* The connection still has the port. */
	assert_ok(fi_close(&server.pep->fid));
	node_open_passive(&server, &opts);
	assert_ok(fi_setname(&server.pep->fid, &address, sizeof(address)));
	assert_ok(fi_listen(server.pep));
	close_both();
}

static void forked_child_cannot_answer(void)
{
	struct fi_info *request;
	pid_t child;

	open_server();
	call(&client, &server.name, NULL, 0);
	request = cm_expect(&server, FI_CONNREQ).info;
	child = fork_child();
	if (!child)
		_exit(fi_reject(server.pep, request->handle, NULL, 0) != -FI_EINVAL);
	assert_child_succeeds(child);
	accept_request(&server, request, NULL, 0);
	cm_expect(&client, FI_CONNECTED);
	close_both();
}

static void do_be_turned_away(struct node *node, void *name)
{
	call(node, name, NULL, 0);
	expect_error(node, FI_EKEYREJECTED);
	strcpy(opts.auth_key, "a wrong key");
	call(node, name, NULL, 0);
	expect_error(node, FI_EKEYREJECTED);
}

static void do_call_with_key(struct node *node, void *name)
{
	strcpy(opts.auth_key, "the job's key");
	call(node, name, NULL, 0);
}

static void another_user_needs_the_key(void)
{
	struct peer stranger;

	opts.addr_format = FI_SOCKADDR_IN;
	peer_fork_as_nobody(&stranger);
	strcpy(opts.auth_key, "the job's key");
	open_server();
	peer_call(&stranger, do_be_turned_away, &server.name, sizeof(server.name));
	assert_no_event(&server);
	peer_call(&stranger, do_call_with_key, &server.name, sizeof(server.name));
	accept_request(&server, cm_expect(&server, FI_CONNREQ).info, NULL, 0);
	cm_expect(&server, FI_CONNECTED);
	peer_exit(&stranger);
	node_close(&server);
}

static void do_call_and_register(struct node *node, void *name)
{
	static uint64_t word = 5;

	call(node, name, NULL, 0);
	assert_ok(fi_mr_reg(node->domain, &word, sizeof(word), FI_REMOTE_READ | FI_REMOTE_WRITE, 0,
			    1, 0, &(struct fid_mr *){ NULL }, NULL));
}

/* The caller is blocked on a pipe from fi_connect() on, and never reads its EQ. */
static void caller_is_reached_without_a_call(enum config_id id)
{
	uint64_t one = 1, fetched = 0;
	struct peer caller;

	config_use(&configs[id]);
	peer_fork(&caller);
	open_server();
	peer_call(&caller, do_call_and_register, &server.name, sizeof(server.name));
	accept_request(&server, cm_expect(&server, FI_CONNREQ).info, NULL, 0);
	cm_expect(&server, FI_CONNECTED);
	for (uint64_t expected = 5; expected < 8; expected++) {
		assert_ok(fi_fetch_atomic(server.ep, &one, 1, NULL, &fetched, NULL, 0, 0, 1,
					  FI_UINT64, FI_SUM, NULL));
		await(&server, 1);
		assert_int_equal(fetched, expected);
	}
	assert_route(&server, config->link, config->paths);
	peer_kill(&caller);
	node_close(&server);
}

static void caller_is_reached_without_a_call_on_shm(void)
{
	caller_is_reached_without_a_call(CONFIG_COPY);
}

static void caller_is_reached_without_a_call_on_tcp(void)
{
	caller_is_reached_without_a_call(CONFIG_TCP4);
}

EVERY_WAY(shared_receives_outlast_a_connection)
{
	struct fi_cq_err_entry entry;
	struct fid_ep *shared;
	char got[2] = "";

	open_server();
	assert_ok(fi_srx_context(server.domain, NULL, &shared, NULL));
	for (int i = 0; i < 2; i++)
		assert_ok(fi_recv(shared, &got[i], 1, NULL, FI_ADDR_UNSPEC, &got[i]));
	for (int i = 0; i < 2; i++) {
		call(&client, &server.name, NULL, 0);
		node_open_connected(&server, cm_expect(&server, FI_CONNREQ).info, &opts);
		assert_ok(fi_ep_bind(server.ep, &shared->fid, 0));
		assert_ok(fi_accept(server.ep, NULL, 0));
		cm_expect(&server, FI_CONNECTED);
		cm_expect(&client, FI_CONNECTED);
		assert_ok(fi_inject(client.ep, &"ab"[i], 1, 0));
		assert_ok(fi_shutdown(client.ep, 0));
		cm_expect(&server, FI_SHUTDOWN);
		assert_ok(-cq_next(server.rx_cq, &entry));
		assert_ptr_equal(entry.op_context, &got[i]);
		assert_cq_empty(server.rx_cq);
	}
	assert_bytes(got, "ab", 2);
	assert_ok(fi_close(&server.ep->fid));
	server.ep = NULL;
	assert_ok(fi_close(&shared->fid));
	close_both();
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(connection_data_arrives_and_is_cut_to_size),
		TEST(calls_need_the_right_state),
		TEST(shutdown_delivers_injects_and_cancels_receives),
		TEST(listener_is_connected_before_the_caller),
		TEST(receive_without_a_buffer_has_no_room),
		TEST(nobody_to_answer_means_refused),
		TEST(other_types_of_endpoint_are_refused),
		TEST(peers_die_at_each_step_on_shm),
		TEST(peers_die_at_each_step_on_tcp),
		TEST(closing_at_any_step_leaks_nothing),
		TEST(request_comes_once_if_its_endpoint_closes_at_once),
		TEST(port_is_kept_before_listening_and_free_after_closing),
		TEST(forked_child_cannot_answer),
		TEST(another_user_needs_the_key),
		TEST(caller_is_reached_without_a_call_on_shm),
		TEST(caller_is_reached_without_a_call_on_tcp),
		TEST(shared_receives_outlast_a_connection),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
