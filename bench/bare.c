// SPDX-License-Identifier: MIT
/*
 * The floor for an MPI job on two hosts, preloaded into both ranks of a job on one Open MPI host.
 *
 * libptrma-mpi moves the windows' data through shared memory, as on one host. This adds only what
 * no library could spare: the same number of bytes crosses the link between the pretend hosts, and
 * a flush waits for what was fetched. Nothing is acknowledged, checked or applied, and there is no
 * thread.
 */
#include "measure.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <mpi.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

/*
 * A flush gives up after this long, as if the peer's thread had been woken at just the right moment
 * and at no cost to the peer. That is a round trip and a wake-up.
 */
#define PATIENCE_US 50
/*
 * Reading the socket at every turn of the MPI's loop would cost more than it saves. So would
 * reading it long after the last request.
 */
#define SERVE_GAP_US 15
#define SERVE_FOR_US 2000

#define BUFFER_SIZE (64 * MIB)

/* `len` bytes follow it. */
struct header {
	uint32_t len;
	uint32_t fetched; /* the length of the reply that it asks for */
	uint32_t is_reply;
};

static int connection = -1, own_rank;
static char output[BUFFER_SIZE], input[MIB];
static size_t filled, sent, header_bytes, data_left;
static struct header arriving;
static unsigned long fetches, replies, awaited;
static double last_read, last_use;
static bool is_awaited; /* something in the output */

static void append(struct header header)
{
	if (sizeof(header) + header.len > sizeof(output) - filled)
		bench_fail("the floor", "has too much to send");
	memcpy(output + filled, &header, sizeof(header));
	filled += sizeof(header) + header.len;
	is_awaited |= header.fetched || header.is_reply;
}

static void write_output(void)
{
	const ssize_t written = send(connection, output + sent, filled - sent, MSG_DONTWAIT);

	MUST(written > 0 || errno == EAGAIN);
	sent += MAX(written, 0);
	is_awaited = sent < filled;
	if (!is_awaited)
		sent = filled = 0;
}

static void read_input(void)
{
	const ssize_t got = recv(connection, input, sizeof(input), MSG_DONTWAIT);

	if (got > 0)
		last_use = last_read;
	for (ssize_t at = 0; at < got;) {
		size_t part;

		if (header_bytes < sizeof(arriving)) {
			part = MIN(sizeof(arriving) - header_bytes, (size_t)(got - at));
			memcpy((char *)&arriving + header_bytes, input + at, part);
			header_bytes += part;
			data_left = arriving.len;
		} else {
			part = MIN(data_left, (size_t)(got - at));
			data_left -= part;
		}
		at += (ssize_t)part;
		if (header_bytes < sizeof(arriving) || data_left)
			continue;
		header_bytes = 0;
		replies += arriving.is_reply;
		if (arriving.fetched)
			append((struct header){ .len = arriving.fetched, .is_reply = true });
	}
}

/* Replies leave at once, and so do fetches. Other requests wait to share such a write. */
static void exchange(void)
{
	if (is_awaited)
		write_output();
	read_input();
	if (is_awaited)
		write_output();
	last_read = bench_now();
}

static int on_turn(void)
{
	const double now = bench_now();

	if (is_awaited || (now - last_read >= SERVE_GAP_US && now - last_use < SERVE_FOR_US))
		exchange();
	return 0;
}

static void await_replies(void)
{
	if (awaited == fetches)
		return;
	last_use = bench_now();
	while (replies < fetches && last_read < last_use + PATIENCE_US)
		exchange();
	awaited = fetches;
}

static void post(int rank, int count, MPI_Datatype type, bool writes, bool reads)
{
	int size;

	if (rank == own_rank || !count)
		return;
	PMPI_Type_size(type, &size);
	append((struct header){ .len = writes * count * size, .fetched = reads * count * size });
	fetches += reads;
}

static void enter_network_of(const char *process)
{
	char path[64];
	int fd;

	snprintf(path, sizeof(path), "/proc/%s/ns/net", process);
	MUST((fd = open(path, O_RDONLY)) >= 0);
	MUST(!setns(fd, CLONE_NEWNET));
	close(fd);
}

/* Rank 1's socket is on the second host. */
static void connect_ranks(void)
{
	const char *second = getenv("PTRMA_HOST_nb");
	struct addrinfo *first;
	int fd, on = 1;

	if (!second || getaddrinfo("na", NULL, &(struct addrinfo){ .ai_family = AF_INET }, &first))
		bench_fail("the floor", "runs only under tests/mpi/two-hosts");
	if (own_rank)
		enter_network_of(second);
	MUST((fd = socket(AF_INET, SOCK_STREAM, 0)) >= 0);
	if (own_rank)
		enter_network_of("1");
	else
		MUST(!bind(fd, first->ai_addr, first->ai_addrlen) && !listen(fd, 1) &&
		     !getsockname(fd, first->ai_addr, &first->ai_addrlen));
	PMPI_Bcast(first->ai_addr, (int)first->ai_addrlen, MPI_BYTE, 0, MPI_COMM_WORLD);
	if (own_rank)
		MUST(!connect(fd, first->ai_addr, first->ai_addrlen));
	connection = own_rank ? fd : accept(fd, NULL, NULL);
	MUST(!setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)));
	freeaddrinfo(first);
}

static void call_with_hook(const char *name)
{
	int (*function)(int (*callback)(void)) = dlsym(RTLD_DEFAULT, name);

	if (!function || function(on_turn))
		bench_fail("the floor", "needs Open MPI's progress loop");
}

EXPORTED int MPI_Init(int *argc, char ***argv)
{
	const int ret = PMPI_Init(argc, argv);

	PMPI_Comm_rank(MPI_COMM_WORLD, &own_rank);
	connect_ranks();
	call_with_hook("opal_progress_register");
	return ret;
}

EXPORTED int MPI_Finalize(void)
{
	PMPI_Barrier(MPI_COMM_WORLD);
	call_with_hook("opal_progress_unregister");
	if (!replies)
		bench_fail("the floor", "has seen no fetch");
	return PMPI_Finalize();
}

/* The calls that ARMCI-MPI makes by default. A window's ranks are taken for the world's. */

EXPORTED int MPI_Accumulate(const void *origin, int count, MPI_Datatype type, int rank,
			    MPI_Aint displacement, int target_count, MPI_Datatype target_type,
			    MPI_Op op, MPI_Win win)
{
	post(rank, target_count, target_type, true, false);
	return PMPI_Accumulate(origin, count, type, rank, displacement, target_count, target_type,
			       op, win);
}

EXPORTED int MPI_Get_accumulate(const void *origin, int count, MPI_Datatype type, void *result,
				int result_count, MPI_Datatype result_type, int rank,
				MPI_Aint displacement, int target_count, MPI_Datatype target_type,
				MPI_Op op, MPI_Win win)
{
	post(rank, target_count, target_type, op != MPI_NO_OP, true);
	return PMPI_Get_accumulate(origin, count, type, result, result_count, result_type, rank,
				   displacement, target_count, target_type, op, win);
}

EXPORTED int MPI_Fetch_and_op(const void *origin, void *result, MPI_Datatype type, int rank,
			      MPI_Aint displacement, MPI_Op op, MPI_Win win)
{
	post(rank, 1, type, op != MPI_NO_OP, true);
	return PMPI_Fetch_and_op(origin, result, type, rank, displacement, op, win);
}

EXPORTED int MPI_Win_flush(int rank, MPI_Win win)
{
	if (rank != own_rank)
		await_replies();
	return PMPI_Win_flush(rank, win);
}

EXPORTED int MPI_Win_flush_local(int rank, MPI_Win win)
{
	if (rank != own_rank)
		await_replies();
	return PMPI_Win_flush_local(rank, win);
}

EXPORTED int MPI_Win_flush_local_all(MPI_Win win)
{
	await_replies();
	return PMPI_Win_flush_local_all(win);
}
