/* SPDX-License-Identifier: MIT */
#include "peer.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "config.h"
#include "process.h"
#include "runner.h"
#include "stats.h"

#define NOBODY 65534

enum verb {
	PEER_CALL,
	PEER_READ,
	PEER_WRITE,
	PEER_EXIT
};

/* Pointers to code mean the same on both sides of a fork. */
struct command {
	enum verb verb;
	peer_fn *fn;
	void *memory;
	size_t size;
};

struct opening {
	struct node_opts opts;
	struct name name;
};

static bool polling;

/*
 * A bare system call, unseen by ThreadSanitizer: a peer's progress thread and its main thread
 * are ordered through another process, so inspecting a region would look like a race.
 */
static void transfer(long call, int fd, const void *buf, size_t len)
{
	for (size_t done = 0; done < len;) {
		long ret = syscall(call, fd, (const char *)buf + done, len - done);

		if (ret > 0)
			done += ret;
		else if (!ret || errno != EINTR)
			fail_test("the process at the other end of the pipe is gone");
	}
}

static void put(int fd, const void *buf, size_t len)
{
	transfer(SYS_write, fd, buf, len);
}

static void get(int fd, void *buf, size_t len)
{
	transfer(SYS_read, fd, buf, len);
}

static void poll_until_readable(struct node *node, int fd)
{
	struct pollfd command = { .fd = fd, .events = POLLIN };

	while (poll(&command, 1, 0) <= 0) {
		for (int i = 0; i < 16; i++)
			assert_cq_empty(node->tx_cq);
	}
}

static void serve_call(struct node *node, const struct command *command, int in, int out)
{
	void *arg = malloc(command->size + 1);

	get(in, arg, command->size);
	command->fn(node, arg);
	put(out, arg, command->size);
	free(arg);
}

static _Noreturn void serve(int in, int out)
{
	struct command command = { .verb = PEER_EXIT };
	struct node node = { 0 };

	polling = false;
	for (;;) {
		if (polling && node.ep)
			poll_until_readable(&node, in);
		get(in, &command, sizeof(command));
		switch (command.verb) {
		case PEER_CALL:
			serve_call(&node, &command, in, out);
			break;
		case PEER_READ:
			put(out, command.memory, command.size);
			break;
		case PEER_WRITE:
			get(in, command.memory, command.size);
			break;
		case PEER_EXIT:
			node_close(&node);
			exit(EXIT_SUCCESS);
		}
		put(out, "", 1);
	}
}

void peer_fork(struct peer *peer)
{
	int down[2], up[2];

	assert_int_equal(pipe2(down, O_CLOEXEC), 0);
	assert_int_equal(pipe2(up, O_CLOEXEC), 0);
	/* Only for speed, so a refusal does not matter. */
	fcntl(down[0], F_SETPIPE_SZ, MIB);
	fcntl(up[0], F_SETPIPE_SZ, MIB);

	*peer = (struct peer){ .pid = fork_child(), .commands = down[1], .replies = up[0] };
	if (!peer->pid) {
		close(down[1]);
		close(up[0]);
		serve(down[0], up[1]);
	}
	close(down[0]);
	close(up[1]);
}

static void do_become_nobody(struct node *node, void *done)
{
	*(bool *)done = getuid() != NOBODY && !setgid(NOBODY) && !setuid(NOBODY);
	prctl(PR_SET_DUMPABLE, 1);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
}

void peer_fork_as_nobody(struct peer *peer)
{
	bool done = false;

	peer_fork(peer);
	peer_call(peer, do_become_nobody, &done, sizeof(done));
	if (!done)
		skip_test("only root can start a process of another user");
}

void peer_wrap(struct peer *peer, struct node *node)
{
	*peer = (struct peer){ .local = node, .name = node->name };
}

static void send_command(struct peer *peer, struct command command)
{
	put(peer->commands, &command, sizeof(command));
}

void peer_start(struct peer *peer, peer_fn *fn, void *arg, size_t size)
{
	if (peer->local) {
		fn(peer->local, arg);
		return;
	}
	send_command(peer, (struct command){ .verb = PEER_CALL, .fn = fn, .size = size });
	put(peer->commands, arg, size);
}

void peer_finish(struct peer *peer, void *arg, size_t size)
{
	char done;

	if (peer->local)
		return;
	get(peer->replies, arg, size);
	get(peer->replies, &done, 1);
}

void peer_call(struct peer *peer, peer_fn *fn, void *arg, size_t size)
{
	peer_start(peer, fn, arg, size);
	peer_finish(peer, arg, size);
}

void peer_read(struct peer *peer, void *buf, const void *remote, size_t len)
{
	if (peer->local)
		memcpy(buf, remote, len);
	else
		send_command(peer, (struct command){ PEER_READ, NULL, (void *)remote, len });
	peer_finish(peer, buf, len);
}

/*
 * The progress thread will come to this memory at the word of another process, an order that
 * ThreadSanitizer cannot see. It does see that of the domain's lock, which this call takes.
 */
static void order_before_progress_thread(struct node *node)
{
	json_decref(stats_read(node));
}

void peer_write(struct peer *peer, void *remote, const void *buf, size_t len)
{
	if (peer->local) {
		memcpy(remote, buf, len);
		order_before_progress_thread(peer->local);
		return;
	}
	send_command(peer, (struct command){ PEER_WRITE, NULL, remote, len });
	put(peer->commands, buf, len);
	peer_finish(peer, NULL, 0);
}

static void do_open(struct node *node, void *arg)
{
	struct opening *opening = arg;

	node_open(node, &opening->opts);
	opening->name = node->name;
}

void peer_open(struct peer *peer, const struct node_opts *opts)
{
	struct opening opening = { 0 };

	if (opts)
		opening.opts = *opts;
	peer_call(peer, do_open, &opening, sizeof(opening));
	peer->name = opening.name;
}

static void do_close(struct node *node, void *arg)
{
	node_close(node);
}

void peer_close(struct peer *peer)
{
	peer_call(peer, do_close, NULL, 0);
}

static void do_poll(struct node *node, void *on)
{
	polling = *(bool *)on;
}

void peer_poll(struct peer *peer, bool on)
{
	peer_call(peer, do_poll, &on, sizeof(on));
}

static void forget(struct peer *peer)
{
	close(peer->commands);
	close(peer->replies);
	peer->pid = 0;
}

void peer_exit(struct peer *peer)
{
	if (!peer->pid)
		return;
	send_command(peer, (struct command){ .verb = PEER_EXIT });
	if (!peer->borrowed)
		assert_child_succeeds(peer->pid);
	forget(peer);
}

static int signal_and_wait(struct peer *peer, int signo, int options)
{
	int status = 0;

	if (peer->pid <= 0)
		fail_test("the peer has no process");
	assert_int_equal(kill(peer->pid, signo), 0);
	assert_int_equal(waitpid(peer->pid, &status, options), peer->pid);
	return status;
}

/*
 * libpsm2's shared-memory device has one queue for all who send to a process, and a sender that
 * halts while writing to it blocks the others. ptrma cannot help that; see docs/psm2.md.
 */
static bool must_halt_outside_libraries(void)
{
	return config && config->links && strstr(config->links, "psm2");
}

void peer_kill(struct peer *peer)
{
	int status;

	if (!peer->stopped && must_halt_outside_libraries())
		peer_stop(peer);
	status = signal_and_wait(peer, SIGKILL, 0);
	assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
	forget(peer);
}

void peer_stop(struct peer *peer)
{
	for (;;) {
		int status = signal_and_wait(peer, SIGSTOP, WUNTRACED);

		assert_true(WIFSTOPPED(status));
		peer->stopped = true;
		if (!must_halt_outside_libraries() || !stopped_in_a_library(peer->pid))
			return;
		peer_continue(peer);
		sleep_ms(1);
	}
}

void peer_continue(struct peer *peer)
{
	int status = signal_and_wait(peer, SIGCONT, WCONTINUED);

	assert_true(WIFCONTINUED(status));
	peer->stopped = false;
}
