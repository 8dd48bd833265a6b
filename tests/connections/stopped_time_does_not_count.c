/* SPDX-License-Identifier: MIT */
/* A process is stopped at first contact for longer than every timeout, as by a batch system. */
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "../support/calls.h"
#include "../support/pair.h"
#include "../support/process.h"

#define TIMEOUT_MS 1000
#define MARGIN_MS 200

static void open_team(void)
{
	setenv("FI_PTRMA_TIMEOUT", "1", 1);
	on_link = NETWORK;
	team_open(3, &(struct team_opts){ .cold = true, .timeout_ms = TIMEOUT_MS });
}

static void await_log(const char *text)
{
	while (!log_count(text))
		sleep_ms(10);
}

static struct fid_av *vector;

static void open_vector(uint64_t flags)
{
	char name[32];

	snprintf(name, sizeof(name), "stopped-%d", getppid());
	assert_ok(fi_av_open(me.node->domain, &(struct fi_av_attr){ .name = name, .flags = flags },
			     &vector, NULL));
}

static void create_vector(void)
{
	open_vector(0);
}

static void close_vector(void)
{
	assert_ok(fi_close(&vector->fid));
}

static void do_call_on_target(struct node *node, void *arg)
{
	assert_ok(fi_ptrma_lock(WIN, target, SHARED | ASYNC, node));
	open_vector(FI_READ);
	close_vector();
	await_entry(node, node, 0);
	assert_ok(fi_ptrma_unlock(WIN, target, 0, NULL));
}

/* Both for a connection, and for a named address vector that the stopped process has made. */
static void peers_wait_for_a_stopped_listener(void)
{
	open_team();
	run_in(target, create_vector);
	peer_stop(member(target));
	peer_start(member(1), do_call_on_target, NULL, 0);
	await_log("listens and does not answer");
	sleep_ms(MARGIN_MS);
	peer_continue(member(target));
	peer_finish(member(1), NULL, 0);
	run_in(target, close_vector);
	team_close();
}

/* Rank 0 is stopped inside its call, and the target goes on until it gives up the handshake. */
static void do_schedule(struct node *node, void *target_pid)
{
	while (!board[0])
		sleep_ms(1);
	sleep_ms(20);
	kill(getppid(), SIGSTOP);
	sleep_ms(20);
	kill(*(pid_t *)target_pid, SIGCONT);
	await_log("turned away");
	sleep_ms(MARGIN_MS);
	kill(getppid(), SIGCONT);
}

/* Neither the handshake's timeout nor the window's has run meanwhile. */
static void stopped_initiator_goes_on(void)
{
	size_t descriptors;
	pid_t pid;

	open_team();
	pid = member(target)->pid;
	peer_stop(member(target));
	peer_start(member(1), do_schedule, &pid, sizeof(pid));
	descriptors = descriptor_count();
	assert_ok(fi_ptrma_lock(WIN, target, EXCLUSIVE, NULL));
	while (descriptor_count() == descriptors)
		sleep_ms(1);
	board[0] = true;
	assert_ok(fi_ptrma_flush(WIN, target, 0, NULL));
	assert_ok(fi_ptrma_unlock(WIN, target, 0, NULL));
	peer_finish(member(1), &pid, sizeof(pid));
	peer_continue(member(target));
	team_close();
}

static void listener_that_dies_while_it_is_stopped_gives_an_error(void)
{
	uint64_t word;
	struct pair p;

	setenv("FI_PTRMA_TIMEOUT", "1", 1);
	config_use(&configs[CONFIG_TCP4]);
	pair_open(&p, 8, NULL);
	peer_stop(&p.target);
	assert_ok(fi_read(p.ep, &word, 8, NULL, p.addr, 0, p.key, NULL));
	await_log("listens and does not answer");
	peer_kill(&p.target);
	await_entry(&p.origin, NULL, FI_ECONNRESET);
	region_close(&p.region);
	node_close(&p.origin);
}

/* This process is that program, a server that reads for as long as its client sends. */
static void other_program_on_the_port_is_not_taken_for_a_stopped_peer(void)
{
	struct sockaddr_in address = { AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	int server = socket(AF_INET, SOCK_STREAM, 0), client;
	socklen_t len = sizeof(address);
	struct node node;
	uint64_t word = 0;
	fi_addr_t addr;

	assert_int_equal(bind(server, (struct sockaddr *)&address, len), 0);
	assert_int_equal(getsockname(server, (struct sockaddr *)&address, &len), 0);
	assert_int_equal(listen(server, 1), 0);
	setenv("FI_PTRMA_TIMEOUT", "1", 1);
	config_use(&configs[CONFIG_TCP4]);
	node_open(&node, &(struct node_opts){ .addr_format = FI_SOCKADDR_IN, .auth_key = "key" });
	assert_int_equal(fi_av_insert(node.av, &address, 1, &addr, 0, NULL), 1);
	assert_ok(fi_write(node.ep, &word, 8, NULL, addr, 0, 0, NULL));
	client = accept(server, NULL, NULL);
	while (read(client, &(char){ 0 }, 1) > 0)
		;
	close(client);
	await_entry(&node, NULL, FI_ECONNREFUSED);
	assert_logged("no ptrma endpoint");
	close(server);
	node_close(&node);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(peers_wait_for_a_stopped_listener),
		TEST(stopped_initiator_goes_on),
		TEST(listener_that_dies_while_it_is_stopped_gives_an_error),
		TEST(other_program_on_the_port_is_not_taken_for_a_stopped_peer),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
