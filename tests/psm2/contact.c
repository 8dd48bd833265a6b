/* SPDX-License-Identifier: MIT */
/* Peers that stop, die, exit or fork around first contact, where libpsm2 would hang or crash. */
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../support/pair.h"

#define NOTE_SIZE 20

struct segment {
	char path[64];
};

static struct segment own_segment;
static atomic_bool stop_at_contact, in_contact;

/* libpsm2 creates its own segment by this call, and opens a peer's when either of them connects. */
int shm_open(const char *name, int flags, mode_t mode)
{
	int (*next)(const char *, int, mode_t) = dlsym(RTLD_NEXT, "shm_open");

	if (strstr(name, "psm2_shm") && (flags & O_CREAT))
		snprintf(own_segment.path, sizeof(own_segment.path), "/dev/shm%s", name);
	else if (strstr(name, "psm2_shm"))
		in_contact = true;
	return next(name, flags, mode);
}

/* A listener's first note tells the caller that it may connect now. */
ssize_t send(int fd, const void *buf, size_t len, int flags)
{
	ssize_t sent = sendto(fd, buf, len, flags, NULL, 0);

	if (len == NOTE_SIZE && atomic_exchange(&stop_at_contact, false))
		raise(SIGSTOP);
	return sent;
}

static void do_name_segment(struct node *node, void *segment)
{
	*(struct segment *)segment = own_segment;
}

static struct segment segment_of(struct peer *peer)
{
	struct segment segment = { "" };

	peer_call(peer, do_name_segment, &segment, sizeof(segment));
	assert_int_equal(access(segment.path, F_OK), 0);
	return segment;
}

static void do_stop_at_contact(struct node *node, void *arg)
{
	stop_at_contact = true;
}

static void do_await_contact(struct node *node, void *arg)
{
	while (!in_contact)
		sleep_ms(1);
}

static void await_stop(struct peer *peer)
{
	int status = 0;

	assert_int_equal(waitpid(peer->pid, &status, WUNTRACED), peer->pid);
	assert_true(WIFSTOPPED(status));
	peer->stopped = true;
}

/* On return the origin is inside psm2_ep_connect(), with a write waiting, and the target stopped.
 */
static void stop_in_mid_connect(struct pair *p)
{
	pair_open(p, 8, NULL);
	peer_call(&p->target, do_stop_at_contact, NULL, 0);
	assert_ok(fi_write(p->ep, p->model, 8, NULL, p->addr, 0, p->key, p));
	await_stop(&p->target);
	do_await_contact(NULL, NULL);
}

static void assert_another_pair_works(struct pair *other)
{
	peer_open(&other->target, NULL);
	pair_join(other, 8, NULL);
	assert_pair_works(other);
	pair_close(other);
}

static void target_stopped_in_mid_connect_is_waited_for(void)
{
	struct pair p, other;

	peer_fork(&other.target);
	stop_in_mid_connect(&p);
	assert_another_pair_works(&other);
	assert_cq_empty(p.origin.tx_cq);
	peer_continue(&p.target);
	await_entry(&p.origin, &p, 0);
	assert_pair_works(&p);
	pair_close(&p);
}

static void target_killed_in_mid_connect_is_an_error(void)
{
	struct pair p, other;

	peer_fork(&other.target);
	stop_in_mid_connect(&p);
	peer_kill(&p.target);
	await_entry(&p.origin, &p, FI_ECONNRESET);
	assert_another_pair_works(&other);
	region_close(&p.region);
	node_close(&p.origin);
}

struct visit {
	struct name target;
	uint64_t key;
	unsigned int delay_us;
	bool closes;
};

static void do_read(struct node *node, void *arg)
{
	const struct visit *visit = arg;
	static uint64_t word;

	assert_ok(fi_read(node->ep, &word, sizeof(word), NULL, node_insert(node, &visit->target), 0,
			  visit->key, NULL));
}

/* The target still has the request to connect, and opens the segment of one that has gone. */
static void origin_exits_while_the_target_is_stopped(void)
{
	struct segment segment;
	struct peer origin;
	struct pair p;

	peer_fork(&origin);
	pair_open(&p, 8, NULL);
	peer_open(&origin, NULL);
	segment = segment_of(&origin);
	peer_call(&p.target, do_stop_at_contact, NULL, 0);
	peer_call(&origin, do_read, &(struct visit){ p.target.name, .key = p.key },
		  sizeof(struct visit));
	await_stop(&p.target);
	peer_call(&origin, do_await_contact, NULL, 0);
	peer_exit(&origin);
	peer_continue(&p.target);
	assert_pair_works(&p);
	pair_close(&p);
	unlink(segment.path);
}

static void leave(struct node *node, const struct visit *visit)
{
	usleep(visit->delay_us);
	if (visit->closes)
		node_close(node);
	exit(EXIT_SUCCESS);
}

static void do_read_and_leave(struct node *node, void *visit)
{
	do_read(node, visit);
	leave(node, visit);
}

static void do_leave(struct node *node, void *visit)
{
	leave(node, visit);
}

#define VISITS 40

/* From before the handshake until after the first operation. */
static struct visit visit_number(size_t number, const struct pair *p)
{
	return (struct visit){ p->target.name, p->key, (unsigned int)number * 40, number % 2 };
}

static void see_off(struct peer *peer, const struct segment *segment)
{
	assert_child_succeeds(peer->pid);
	peer->pid = 0;
	assert_int_equal(access(segment->path, F_OK), -1);
}

static void origins_leave_at_any_moment(void)
{
	struct peer origins[VISITS];
	struct pair p;

	for (size_t i = 0; i < VISITS; i++)
		peer_fork(&origins[i]);
	pair_open(&p, 8, NULL);
	for (size_t i = 0; i < VISITS; i++) {
		struct visit visit = visit_number(i, &p);
		struct segment segment;

		peer_open(&origins[i], NULL);
		segment = segment_of(&origins[i]);
		peer_start(&origins[i], do_read_and_leave, &visit, sizeof(visit));
		see_off(&origins[i], &segment);
		assert_pair_works(&p);
	}
	pair_close(&p);
}

static void targets_leave_at_any_moment(void)
{
	struct fi_cq_err_entry entry;
	struct peer targets[VISITS];
	struct pair p;

	for (size_t i = 0; i < VISITS; i++)
		peer_fork(&targets[i]);
	pair_open(&p, 8, NULL);
	for (size_t i = 0; i < VISITS; i++) {
		struct visit visit = visit_number(i, &p);
		struct segment segment;
		int err;

		peer_open(&targets[i], NULL);
		segment = segment_of(&targets[i]);
		visit.target = targets[i].name;
		peer_start(&targets[i], do_leave, &visit, sizeof(visit));
		do_read(&p.origin, &visit);
		/* It has no region, so that is the answer if it is still there. */
		err = cq_next(p.origin.tx_cq, &entry);
		if (err != FI_ENOKEY && err != FI_ECONNRESET && err != FI_ECONNREFUSED)
			fail_test("a read from a peer that leaves gave: %s", fi_strerror(err));
		see_off(&targets[i], &segment);
		assert_pair_works(&p);
	}
	assert_int_equal(log_count("libpsm2"), 0);
	pair_close(&p);
}

static void missing_segment_is_an_error(void)
{
	struct fi_cq_err_entry entry;
	struct pair p, other;
	int err;

	peer_fork(&other.target);
	pair_open(&p, 8, NULL);
	assert_int_equal(unlink(segment_of(&p.target).path), 0);
	assert_ok(fi_write(p.ep, p.model, 8, NULL, p.addr, 0, p.key, &p));
	/* Both look, and the first to find it missing hangs up. */
	err = cq_next(p.origin.tx_cq, &entry);
	if (err != FI_EHOSTUNREACH && err != FI_ECONNRESET)
		fail_test("the write gave: %s", fi_strerror(err));
	assert_logged("libpsm2 needs /dev/shm/psm2_shm");
	assert_another_pair_works(&other);
	region_close(&p.region);
	node_close(&p.origin);
	peer_exit(&p.target);
}

static void check_child_that_exits(bool uses_the_link)
{
	struct pair p, other;
	pid_t child;

	if (dlsym(RTLD_DEFAULT, "__tsan_init"))
		skip_test("ThreadSanitizer cannot follow a child of a threaded process");
	peer_fork(&other.target);
	pair_open(&p, 8, NULL);
	assert_pair_works(&p);
	child = fork_child();
	if (!child) {
		struct pair own;

		if (uses_the_link) {
			peer_fork(&own.target);
			assert_another_pair_works(&own);
		}
		exit(EXIT_SUCCESS);
	}
	assert_child_succeeds(child);
	assert_another_pair_works(&other);
	assert_pair_works(&p);
	pair_close(&p);
}

static void child_that_exits_leaves_its_parent_reachable(void)
{
	check_child_that_exits(false);
}

static void child_has_an_endpoint_of_its_own(void)
{
	check_child_that_exits(true);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(target_stopped_in_mid_connect_is_waited_for),
		TEST(target_killed_in_mid_connect_is_an_error),
		TEST(origin_exits_while_the_target_is_stopped),
		TEST(origins_leave_at_any_moment),
		TEST(targets_leave_at_any_moment),
		TEST(missing_segment_is_an_error),
		TEST(child_that_exits_leaves_its_parent_reachable),
		TEST(child_has_an_endpoint_of_its_own),
	};

	setenv("PTRMA_TEST_LINK", "psm2", 1);
	return run_behaviour(argc, argv, tests, COUNT_OF(tests));
}
