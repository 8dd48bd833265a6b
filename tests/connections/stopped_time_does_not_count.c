/* SPDX-License-Identifier: MIT */
/* A process is stopped at first contact for longer than every timeout, as by a batch system. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "../support/calls.h"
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

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(peers_wait_for_a_stopped_listener),
		TEST(stopped_initiator_goes_on),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
