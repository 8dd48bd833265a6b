// SPDX-License-Identifier: MIT
/*
 * floors [CASE]...
 *
 * What this machine's kernel and caches allow, with no library in the way.
 */
#include "measure.h"
#include "remote.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/futex.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define MESSAGE_SIZE 64
#define SHORT_SLICE_NS 100000
#define TAKE_OVER_NS 200000
#define TARGET_START_US 20000
/* A matrix of words, like that of the patterns. */
#define SIDE 528
#define BAND 16
#define STREAM_SIZE (sizeof(uint64_t) * SIDE * SIDE)

enum target_kind {
	NO_TARGET,
	SLEEPING,
	COMPUTING,
};

struct floor_case {
	const char *name;
	void (*call)(void);
	int calls;
	enum target_kind target; /* what its main thread does */
	void *(*echo)(void *);	 /* its second thread, on the same CPU */
	bool wakes;		 /* the echo thread sleeps between samples */
	bool sparse;		 /* the samples are as far apart as if it did */
	bool short_slice;
	bool probes;	 /* the echo first asks the kernel whether a word is writable */
	bool is_watched; /* the origin has a sleeping thread too */
	bool streams;	 /* the echo answers with STREAM_SIZE bytes */
};

static struct {
	OWN_LINE atomic_uint ping;
	OWN_LINE atomic_uint pong;
	OWN_LINE atomic_ulong word;
	OWN_LINE atomic_ulong work; /* the steps of a computing target */
} * shared;

static const struct floor_case *running;
static char destination[STREAM_SIZE], source[STREAM_SIZE];
static pid_t target;
static int connection, listener, origin_epoll, origin_timer;
static unsigned int sequence;

/* From Linux 6.12 a short slice lets a waking thread preempt a computing one, unprivileged. */
static void ask_short_slice(void)
{
	struct {
		uint32_t size, policy;
		uint64_t flags;
		int32_t nice;
		uint32_t priority;
		uint64_t runtime, deadline, period;
	} attr = { .size = sizeof(attr), .runtime = SHORT_SLICE_NS };

	if (running->short_slice)
		MUST(!syscall(SYS_sched_setattr, 0, &attr, 0));
}

static void set_nodelay(int fd)
{
	int on = 1;

	MUST(!setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)));
}

static void *echo_memory(void *arg)
{
	bool sleeps = running->wakes;

	ask_short_slice();
	for (unsigned int last = 0;;) {
		unsigned int seen = shared->ping;

		if (seen != last)
			shared->pong = last = seen;
		else if (sleeps)
			syscall(SYS_futex, &shared->ping, FUTEX_WAIT, last, NULL);
	}
	return arg;
}

/* The quickest call that reports a word which cannot be written, and does not raise a signal. */
static void probe(void *word)
{
	uint32_t unused = 0;

	MUST(syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, NULL, word,
		     FUTEX_OP(FUTEX_OP_OR, 0, FUTEX_OP_CMP_EQ, 0)) >= 0);
}

static void *echo_tcp(void *arg)
{
	int fd = accept(listener, NULL, NULL), epoll_fd = epoll_create1(0);
	struct epoll_event event = { .events = EPOLLIN };
	char message[MESSAGE_SIZE];

	ask_short_slice();
	set_nodelay(fd);
	MUST(!epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &event));
	for (;;) {
		if (running->wakes)
			epoll_wait(epoll_fd, &event, 1, -1);
		if (recv(fd, message, sizeof(message), MSG_DONTWAIT) <= 0)
			continue;
		if (running->probes)
			probe(destination);
		MUST(send(fd, destination, running->streams ? STREAM_SIZE : MESSAGE_SIZE, 0) > 0);
	}
	return arg;
}

static void cpu_atomic(void)
{
	shared->word++;
}

static void memcpy_1m(void)
{
	memcpy(destination, source, MIB);
	/* Nobody reads the copy, so the compiler would drop it. */
	__asm__ volatile("" : : "r"(destination) : "memory");
}

static void cross_write(size_t len)
{
	struct iovec local = { source, len }, remote = { destination, len };

	MUST(process_vm_writev(target, &local, 1, &remote, 1, 0) == (ssize_t)len);
}

static void cross_write_8(void)
{
	cross_write(8);
}

/* A write that cannot reach the heir of a dead process's PID must first touch a second page. */
static void cross_write_8_guarded(void)
{
	const struct iovec local[] = { { source, 1 }, { source, 8 } };
	const struct iovec remote[] = { { destination + MIB / 2, 1 }, { destination, 8 } };

	MUST(process_vm_writev(target, local, 2, remote, 2, 0) == 9);
}

static void cross_write_1m(void)
{
	cross_write(MIB);
}

static void cross_read_then_write_8(void)
{
	struct iovec local = { source, 8 }, remote = { destination, 8 };

	MUST(process_vm_readv(target, &local, 1, &remote, 1, 0) == 8);
	cross_write(8);
}

static void ping_spinner(void)
{
	shared->ping = ++sequence;
	while (shared->pong != sequence)
		;
}

static void ping_sleeper(void)
{
	shared->ping = ++sequence;
	syscall(SYS_futex, &shared->ping, FUTEX_WAKE, 1);
	while (shared->pong != sequence)
		;
}

static void ask_tcp(void)
{
	MUST(send(connection, source, MESSAGE_SIZE, 0) > 0);
}

static void await_tcp(void *buffer, size_t len)
{
	for (size_t done = 0; done < len;) {
		const ssize_t got =
			recv(connection, (char *)buffer + done, len - done, MSG_DONTWAIT);

		MUST(got > 0 || (got < 0 && errno == EAGAIN));
		done += got > 0 ? (size_t)got : 0;
	}
}

static void ping_tcp(void)
{
	ask_tcp();
	await_tcp(destination, MESSAGE_SIZE);
}

static void ping_tcp_twice(void)
{
	ping_tcp();
	ping_tcp();
}

/* A band of rows at a time, while that is in the cache. */
static void fetch_transposed(void)
{
	typedef uint64_t two_words __attribute__((vector_size(16)));
	static two_words matrix[SIDE][SIDE / 2], band[BAND][SIDE / 2];

	ask_tcp();
	for (size_t first = 0; first < SIDE; first += BAND) {
		await_tcp(band, sizeof(band));
		for (size_t column = 0; column < SIDE; column += 2) {
#pragma GCC unroll 8
			for (size_t row = 0; row < BAND; row += 2) {
				const two_words upper = band[row][column / 2],
						lower = band[row + 1][column / 2];

				matrix[column][(first + row) / 2] =
					(two_words){ upper[0], lower[0] };
				matrix[column + 1][(first + row) / 2] =
					(two_words){ upper[1], lower[1] };
			}
		}
	}
	__asm__ volatile("" : : "r"(matrix) : "memory");
}

static void watch_connection(int command, uint32_t events)
{
	MUST(!epoll_ctl(origin_epoll, command, connection,
			&(struct epoll_event){ .events = events }));
}

static void set_timer(long ns)
{
	MUST(!timerfd_settime(origin_timer, 0, &(struct itimerspec){ .it_value.tv_nsec = ns },
			      NULL));
}

/*
 * The origin's thread must not be woken by the reply. It must be by what comes later, and also if
 * the origin stops polling.
 */
static void ping_tcp_beside_thread(void)
{
	ask_tcp();
	watch_connection(EPOLL_CTL_MOD, 0);
	set_timer(TAKE_OVER_NS);
	await_tcp(destination, MESSAGE_SIZE);
	set_timer(0);
	watch_connection(EPOLL_CTL_MOD, EPOLLIN);
}

static const struct floor_case cases[] = {
	{ "cpu_atomic", cpu_atomic, 256, .target = NO_TARGET },
	{ "memcpy_1m", memcpy_1m, 1, .target = NO_TARGET },
	{ "cma_write_8", cross_write_8, 16, .target = COMPUTING },
	{ "cma_write_8_guarded", cross_write_8_guarded, 16, .target = COMPUTING },
	{ "cma_read_then_write_8", cross_read_then_write_8, 16, .target = COMPUTING },
	{ "cma_read_then_write_8_sparse", cross_read_then_write_8, 1, COMPUTING, .sparse = true },
	{ "cma_write_1m", cross_write_1m, 1, .target = COMPUTING },
	{ "cacheline_round_trip", ping_spinner, 16, SLEEPING, .echo = echo_memory },
	{ "tcp_round_trip_polling", ping_tcp, 1, SLEEPING, .echo = echo_tcp },
	{ "tcp_round_trip_probing", ping_tcp, 1, SLEEPING, echo_tcp, .probes = true },
	{ "tcp_two_round_trips_polling", ping_tcp_twice, 1, SLEEPING, .echo = echo_tcp },
	{ "futex_wake_computing", ping_sleeper, 1, COMPUTING, echo_memory, .wakes = true },
	{ "tcp_wake_computing", ping_tcp, 1, COMPUTING, echo_tcp, .wakes = true },
	{ "futex_wake_computing_short_slice", ping_sleeper, 1, COMPUTING, echo_memory,
	  .wakes = true, .short_slice = true },
	{ "tcp_wake_computing_short_slice", ping_tcp, 1, COMPUTING, echo_tcp, .wakes = true,
	  .short_slice = true },
	{ "tcp_wake_computing_safe", ping_tcp_beside_thread, 1, COMPUTING, echo_tcp, .wakes = true,
	  .short_slice = true, .probes = true, .is_watched = true },
	{ "tcp_transpose_polling", fetch_transposed, 2, SLEEPING, echo_tcp, .streams = true },
	{ "tcp_transpose_computing", fetch_transposed, 2, COMPUTING, echo_tcp, .wakes = true,
	  .short_slice = true, .streams = true },
};

static _Noreturn void be_target(void)
{
	pthread_t thread;

	memset(destination, 1, sizeof(destination));
	if (running->echo)
		MUST(!(errno = pthread_create(&thread, NULL, running->echo, NULL)));
	for (uint64_t steps = 0;; steps++) {
		if (running->target == SLEEPING)
			pause();
		bench_compute_step(steps);
		atomic_store_explicit(&shared->work, steps, memory_order_relaxed);
	}
}

/* Returns the port. */
static uint16_t listen_on(uint32_t address)
{
	struct sockaddr_in addr = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(address) };
	socklen_t len = sizeof(addr);

	listener = socket(AF_INET, SOCK_STREAM, 0);
	MUST(!bind(listener, (struct sockaddr *)&addr, len));
	MUST(!listen(listener, 1));
	MUST(!getsockname(listener, (struct sockaddr *)&addr, &len));
	return addr.sin_port;
}

/* The connection waits in the backlog until the target accepts it. */
static void connect_to(const char *host, uint16_t port)
{
	struct addrinfo *found;
	int ret = getaddrinfo(host, NULL, &(struct addrinfo){ .ai_family = AF_INET }, &found);

	if (ret)
		bench_fail(host, gai_strerror(ret));
	((struct sockaddr_in *)found->ai_addr)->sin_port = port;
	connection = socket(AF_INET, SOCK_STREAM, 0);
	set_nodelay(connection);
	MUST(!connect(connection, found->ai_addr, found->ai_addrlen));
	freeaddrinfo(found);
}

static void *end_with_origin(void *arg)
{
	char nothing;

	bench_remote_receive(&nothing, 1);
	_exit(0);
}

static _Noreturn void be_remote_target(void)
{
	uint16_t port = listen_on(INADDR_ANY);
	pthread_t thread;

	bench_pin_target();
	bench_remote_send(&port, sizeof(port));
	MUST(!(errno = pthread_create(&thread, NULL, end_with_origin, NULL)));
	be_target();
}

static void start_target(void)
{
	uint16_t port;

	shared->ping = shared->pong = sequence = 0;
	if (bench_remote_host()) {
		target = bench_remote_start();
		if (!bench_remote_receive(&port, sizeof(port)))
			bench_fail(bench_remote_host(), "the target there has ended");
		connect_to(bench_remote_host(), port);
	} else {
		if (running->echo == echo_tcp)
			connect_to("127.0.0.1", listen_on(INADDR_LOOPBACK));
		target = bench_fork_target();
		if (!target)
			be_target();
		if (running->echo == echo_tcp)
			close(listener);
	}
	if (running->is_watched) {
		origin_epoll = epoll_create1(0);
		origin_timer = timerfd_create(CLOCK_MONOTONIC, 0);
		watch_connection(EPOLL_CTL_ADD, EPOLLIN);
	}
	usleep(TARGET_START_US);
}

static void stop_target(void)
{
	if (bench_remote_host())
		bench_remote_hang_up();
	else
		MUST(!kill(target, SIGKILL));
	MUST(waitpid(target, NULL, 0) == target);
	if (running->echo == echo_tcp)
		close(connection);
	if (running->is_watched) {
		close(origin_epoll);
		close(origin_timer);
	}
}

static double work_so_far(void)
{
	return (double)shared->work;
}

static void run_case(void)
{
	struct bench_method method = {
		.call = running->call,
		.calls = running->calls,
		.ops = 1,
		.gap = (running->wakes && !running->streams) || running->sparse ? SPARSE_GAP : 0,
		.duration = DURATION,
	};

	/* Untouched pages would all be the one zero page, which always hits the cache. */
	memset(source, 2, MIB);
	if (bench_is_remote_target())
		be_remote_target();
	if (running->target != NO_TARGET)
		start_target();

	if (method.gap && !bench_remote_host())
		bench_print_disturbed(running->name, &method, work_so_far);
	else
		bench_print(running->name, bench_measure(&method));
	putchar('\n');

	if (running->target != NO_TARGET)
		stop_target();
}

static bool is_case(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		if (!strcmp(cases[i].name, name))
			return true;
	return false;
}

static int usage(void)
{
	fputs("usage: floors [CASE]...\ncases (default: all):\n", stderr);
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		fprintf(stderr, "  %s\n", cases[i].name);
	return 2;
}

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++)
		if (!is_case(argv[i]))
			return usage();
	if (bench_remote_host() && (argc != 2 || strncmp(argv[1], "tcp_", 4) != 0))
		bench_fail("between hosts", "name one case, of those for TCP");

	setlinebuf(stdout);
	shared = bench_shared_alloc(sizeof(*shared));
	bench_pin_origin();
	for (running = cases; running < cases + ARRAY_SIZE(cases); running++)
		if (bench_chosen(argv + 1, running->name))
			run_case();
	puts("verified");
	return 0;
}
