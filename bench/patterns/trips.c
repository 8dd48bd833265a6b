// SPDX-License-Identifier: MIT
/*
 * Measures a step in round trips of ptrma's sockets, for two ranks that can map the same file.
 *
 * Each rank has a Lamport clock. A write is stamped with the sender's clock plus one, and reading
 * it brings the receiver's clock up to that. The clocks thus grow by the longest chain of messages.
 *
 * On a short link a message often arrives before the receiver has sent what does not depend on it,
 * which would lengthen the chain. So bytes that would advance the clock are held back until the
 * receiver has nothing else to do, as on a long link.
 */
#include "patterns.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

#define STREAMS 16
#define STAMPS 256
#define SAMPLES 9
/* Two ranks that contend may take turns. */
#define STEPS_IN_A_SAMPLE 2

/*
 * A rank is idle when its main thread has run this long without a write or a read. That is longer
 * than FI_PTRMA_FLUSH_DELAY, and does not pass while other processes have the CPU.
 */
#define IDLE_CPU_US 250
#define IDLE_POLLS 4
/* The main thread may be asleep. */
#define IDLE_US 2e4
#define NAP_US 50

/* One direction of a connection. A stamp holds from its offset to the next one's. */
struct stream {
	_Atomic uint32_t ports;
	struct stamp {
		uint64_t offset, time;
	} stamps[STAMPS];
	_Atomic uint64_t stamps_written;
	uint64_t bytes_written, last_time;
	uint64_t stamps_read, bytes_read;
};

/* By the rank that writes. */
static struct stream (*_Atomic streams)[STREAMS];
static _Atomic uint64_t lamport_clock;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static clockid_t main_thread;
static struct {
	double time, cpu_time;
	int polls;
} idle_since;
static _Thread_local bool was_held;

static void note_activity(void)
{
	idle_since.time = bench_now();
	idle_since.cpu_time = bench_clock(main_thread);
	idle_since.polls = 0;
}

static bool is_idle(void)
{
	return ++idle_since.polls > IDLE_POLLS &&
	       (bench_clock(main_thread) - idle_since.cpu_time > IDLE_CPU_US ||
		bench_now() - idle_since.time > IDLE_US);
}

/* Returns 0 for what is no TCP connection. The port is in the same place in both families. */
static uint32_t ports_of(int fd, int writer)
{
	struct sockaddr_in6 ends[2] = { 0 };

	if (getsockname(fd, (struct sockaddr *)&ends[job.rank], &(socklen_t){ sizeof(*ends) }) ||
	    getpeername(fd, (struct sockaddr *)&ends[job.other], &(socklen_t){ sizeof(*ends) }) ||
	    (ends->sin6_family != AF_INET && ends->sin6_family != AF_INET6))
		return 0;
	return (uint32_t)ends[writer].sin6_port << 16 | ends[!writer].sin6_port;
}

static struct stream *find_stream(int fd, bool writes)
{
	const int writer = writes ? job.rank : job.other;
	const uint32_t ports = streams ? ports_of(fd, writer) : 0;

	for (int i = 0; ports && i < STREAMS; i++) {
		struct stream *stream = &streams[writer][i];

		if (writes)
			atomic_compare_exchange_strong(&stream->ports, &(uint32_t){ 0 }, ports);
		if (stream->ports == ports)
			return stream;
	}
	if (ports && writes)
		bench_fail("counting round trips", "too many connections");
	return NULL;
}

EXPORTED ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	struct stream *stream = find_stream(fd, true);
	ssize_t written;

	if (!stream)
		return syscall(SYS_sendmsg, fd, message, flags);
	pthread_mutex_lock(&mutex);
	if (stream->last_time <= lamport_clock) {
		stream->last_time = lamport_clock + 1;
		stream->stamps[stream->stamps_written % STAMPS] =
			(struct stamp){ stream->bytes_written, stream->last_time };
		stream->stamps_written++;
	}
	written = syscall(SYS_sendmsg, fd, message, flags);
	if (written > 0) {
		stream->bytes_written += written;
		note_activity();
	}
	pthread_mutex_unlock(&mutex);
	return written;
}

EXPORTED ssize_t send(int fd, const void *bytes, size_t len, int flags)
{
	struct iovec iov = { (void *)bytes, len };

	return sendmsg(fd, &(struct msghdr){ .msg_iov = &iov, .msg_iovlen = 1 }, flags);
}

/* The ranks may have two connections, and the other may have an earlier message. */
static void advance_clock(uint64_t time)
{
	for (int i = 0; i < STREAMS; i++) {
		const struct stream *stream = &streams[job.other][i];
		const struct stamp *next = &stream->stamps[stream->stamps_read % STAMPS];

		if (stream->stamps_read < stream->stamps_written && next->time > lamport_clock)
			time = MIN(time, next->time);
	}
	lamport_clock = time;
	note_activity();
}

/* How many of len bytes that have arrived may be read now. */
static size_t release(struct stream *stream, size_t len)
{
	for (; stream->stamps_read < stream->stamps_written; stream->stamps_read++) {
		const struct stamp *next = &stream->stamps[stream->stamps_read % STAMPS];

		if (next->offset > stream->bytes_read)
			return MIN(len, next->offset - stream->bytes_read);
		if (next->time > lamport_clock && is_idle())
			advance_clock(next->time);
		if (next->time > lamport_clock)
			return 0;
	}
	return len;
}

EXPORTED ssize_t recv(int fd, void *bytes, size_t len, int flags)
{
	ssize_t got = recvfrom(fd, &(char){ 0 }, 1, flags | MSG_PEEK, NULL, NULL);
	struct stream *stream;
	int arrived = 0;

	if (got <= 0)
		return got;
	stream = find_stream(fd, false);
	if (!stream)
		return recvfrom(fd, bytes, len, flags, NULL, NULL);
	/* Before the stamps are read, so that each of these bytes has its own. */
	MUST(!ioctl(fd, FIONREAD, &arrived));
	pthread_mutex_lock(&mutex);
	len = release(stream, MIN(len, (size_t)arrived));
	was_held = !len;
	errno = EAGAIN;
	got = len ? recvfrom(fd, bytes, len, flags, NULL, NULL) : -1;
	if (got > 0) {
		stream->bytes_read += got;
		note_activity();
	}
	pthread_mutex_unlock(&mutex);
	return got;
}

/* The socket stays readable, so ptrma's thread would spin and keep the main thread off its CPU. */
EXPORTED int epoll_wait(int fd, struct epoll_event *events, int count, int timeout)
{
	if (was_held && timeout) {
		was_held = false;
		usleep(NAP_US);
	}
	return epoll_pwait(fd, events, count, timeout, NULL);
}

/* Only the handshake comes this way, and it is not held back. */
EXPORTED ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
	ssize_t got = syscall(SYS_recvmsg, fd, message, flags);
	struct stream *stream = got > 0 ? find_stream(fd, false) : NULL;

	if (stream)
		stream->bytes_read += got;
	return got;
}

void prepare_to_measure(void)
{
	const size_t size = 2 * sizeof(*streams);
	char name[] = "trips.XXXXXX";
	void *memory;
	int fd = -1;

	if (job.rank == ORIGIN)
		MUST((fd = mkstemp(name)) >= 0 && !ftruncate(fd, (off_t)size));
	MPI_Bcast(name, sizeof(name), MPI_CHAR, ORIGIN, MPI_COMM_WORLD);
	if (job.rank == TARGET)
		MUST((fd = open(name, O_RDWR)) >= 0);
	memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	MUST(memory != MAP_FAILED);
	close(fd);
	MUST(!pthread_getcpuclockid(pthread_self(), &main_thread));
	MPI_Barrier(MPI_COMM_WORLD);
	if (job.rank == ORIGIN)
		unlink(name);
	streams = memory;
}

static double count_trips(const struct pattern *pattern)
{
	const uint64_t before = lamport_clock;

	for (int i = 0; i < STEPS_IN_A_SAMPLE; i++) {
		job.step++;
		pattern->step();
	}
	return (double)(lamport_clock - before) / 2 / STEPS_IN_A_SAMPLE;
}

double median_step(const struct pattern *pattern)
{
	double samples[SAMPLES];

	/* The first steps make contact. */
	count_trips(pattern);
	for (int i = 0; i < SAMPLES; i++)
		samples[i] = count_trips(pattern);
	bench_sort(samples, SAMPLES);
	return samples[SAMPLES / 2];
}
