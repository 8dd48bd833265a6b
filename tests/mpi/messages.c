// SPDX-License-Identifier: MIT
/*
 * Point-to-point messages. In most cases each rank sends to the next in a ring, so that on two
 * hosts half of the messages stay at home. Every byte is checked, and the one after the last.
 */
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "job.h"

#define WORLD MPI_COMM_WORLD
#define LARGEST (3 * 1024 * 1024 + 5)
#define UNTOUCHED 0xa5
#define BURST 1500 /* more than an endpoint has outstanding */

/* Around the limits of an inject, of an eager message and of a slot. */
static const int sizes[] = { 0, 1, 255, 256, 257, 8191, 8192, 8193, 65537, LARGEST };

static int rank, next, previous;
static int salt; /* new for each exchange, and its tag */
static unsigned char *outgoing, *incoming;

static void prepare(int size)
{
	salt++;
	fill_bytes(outgoing, size, salt, rank);
	memset(incoming, UNTOUCHED, size + 1);
}

static void expect_status(const MPI_Status *status, int source, int tag, int size)
{
	int count;

	MPI_Get_count(status, MPI_BYTE, &count);
	expect("the source of a message of size", size, status->MPI_SOURCE, source);
	expect("the tag of a message of size", size, status->MPI_TAG, tag);
	expect("the count of a message of size", size, count, size);
}

static void expect_message(const MPI_Status *status, int source, int size)
{
	expect_status(status, source, salt, size);
	expect_bytes(incoming, size, salt, source);
	expect("the byte after a message of size", size, incoming[size], UNTOUCHED);
}

static void send_next(int size, MPI_Request *request)
{
	MPI_Isend(outgoing, size, MPI_BYTE, next, salt, WORLD, request);
}

static void receive_previous(int size)
{
	MPI_Status status;

	MPI_Recv(incoming, size + 1, MPI_BYTE, previous, salt, WORLD, &status);
	expect_message(&status, previous, size);
}

static void receive_first(int size,
			  int (*send)(const void *, int, MPI_Datatype, int, int, MPI_Comm))
{
	MPI_Request request;
	MPI_Status status;

	MPI_Irecv(incoming, size + 1, MPI_BYTE, previous, salt, WORLD, &request);
	MPI_Barrier(WORLD);
	send(outgoing, size, MPI_BYTE, next, salt, WORLD);
	MPI_Wait(&request, &status);
	expect_message(&status, previous, size);
}

static void expected(int size)
{
	receive_first(size, MPI_Send);
}

static void expected_ssend(int size)
{
	receive_first(size, MPI_Ssend);
}

/* An empty message that was sent later and has arrived shows that the first is waiting. */
static void await_arrival(void)
{
	MPI_Sendrecv(NULL, 0, MPI_BYTE, next, 0, NULL, 0, MPI_BYTE, previous, 0, WORLD,
		     MPI_STATUS_IGNORE);
}

static void unexpected(int size)
{
	MPI_Request request;

	send_next(size, &request);
	await_arrival();
	receive_previous(size);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void unexpected_ssend(int size)
{
	MPI_Request request;
	int done;

	MPI_Issend(outgoing, size, MPI_BYTE, next, salt, WORLD, &request);
	await_arrival();
	MPI_Barrier(WORLD);
	MPI_Test(&request, &done, MPI_STATUS_IGNORE);
	expect("the completion, before its receive, of a send of size", size, done, false);
	MPI_Barrier(WORLD);
	receive_previous(size);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void to_self(int size)
{
	MPI_Status status;

	MPI_Sendrecv(outgoing, size, MPI_BYTE, rank, salt, incoming, size + 1, MPI_BYTE, rank, salt,
		     WORLD, &status);
	expect_message(&status, rank, size);
}

static void probe(int size)
{
	MPI_Request request;
	MPI_Status status;
	int found;

	send_next(size, &request);
	MPI_Probe(MPI_ANY_SOURCE, salt, WORLD, &status);
	expect_status(&status, previous, salt, size);
	MPI_Iprobe(next, salt, WORLD, &found, &status);
	expect("the hit for a wrong source, size", size, found, false);
	MPI_Iprobe(previous, 0, WORLD, &found, &status);
	expect("the hit for a wrong tag, size", size, found, false);
	MPI_Iprobe(previous, MPI_ANY_TAG, WORLD, &found, &status);
	expect("the hit for any tag, size", size, found, true);
	expect_status(&status, previous, salt, size);
	receive_previous(size);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void claim(MPI_Message *message, int size)
{
	MPI_Message other;
	MPI_Status status;
	int found;

	MPI_Mprobe(MPI_ANY_SOURCE, salt, WORLD, message, &status);
	expect_status(&status, previous, salt, size);
	MPI_Improbe(MPI_ANY_SOURCE, salt, WORLD, &found, &other, &status);
	expect("the second hit on a claimed message of size", size, found, false);
}

static void claim_and_receive(int size)
{
	MPI_Message message;
	MPI_Status status;

	claim(&message, size);
	MPI_Mrecv(incoming, size + 1, MPI_BYTE, &message, &status);
	expect_message(&status, previous, size);
}

static void mprobe(int size)
{
	MPI_Request request;

	send_next(size, &request);
	claim_and_receive(size);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void mprobe_ssend(int size)
{
	MPI_Request request;

	MPI_Issend(outgoing, size, MPI_BYTE, next, salt, WORLD, &request);
	claim_and_receive(size);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* Receives into every second byte. */
static void receive_strided(int size, bool claimed)
{
	unsigned char *spread = allocate(2 * (size_t)size + 1);
	MPI_Datatype type;
	MPI_Request request;
	MPI_Message message;

	MPI_Type_vector(size, 1, 2, MPI_BYTE, &type);
	MPI_Type_commit(&type);
	send_next(size, &request);
	if (claimed) {
		claim(&message, size);
		MPI_Mrecv(spread, 1, type, &message, MPI_STATUS_IGNORE);
	} else {
		MPI_Recv(spread, 1, type, previous, salt, WORLD, MPI_STATUS_IGNORE);
	}
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	for (int i = 0; i < size; i++) {
		incoming[i] = spread[2 * i];
		expect("the gap after byte", i, spread[2 * i + 1], 0);
	}
	expect_bytes(incoming, size, salt, previous);
	MPI_Type_free(&type);
	free(spread);
}

static void strided(int size)
{
	receive_strided(size, false);
}

static void mprobe_strided(int size)
{
	receive_strided(size, true);
}

/* The message must pass the canceled receive by, and go to the one that was posted after it. */
static void cancel(int size)
{
	unsigned char *unused = allocate(size + 1);
	MPI_Request canceled, kept;
	MPI_Status status;
	int flag;

	MPI_Irecv(unused, size, MPI_BYTE, size % 2 ? previous : MPI_ANY_SOURCE, salt, WORLD,
		  &canceled);
	MPI_Irecv(incoming, size + 1, MPI_BYTE, previous, salt, WORLD, &kept);
	MPI_Cancel(&canceled);
	MPI_Wait(&canceled, &status);
	MPI_Test_cancelled(&status, &flag);
	expect("the canceled flag, size", size, flag, true);
	MPI_Barrier(WORLD);
	MPI_Send(outgoing, size, MPI_BYTE, next, salt, WORLD);
	MPI_Wait(&kept, &status);
	expect_message(&status, previous, size);
	free(unused);
}

/* A receive that has found its message goes on. */
static void late_cancel(int size)
{
	MPI_Request send, receive;
	MPI_Status status;
	int flag;

	send_next(size, &send);
	MPI_Probe(previous, salt, WORLD, &status);
	MPI_Irecv(incoming, size + 1, MPI_BYTE, previous, salt, WORLD, &receive);
	MPI_Cancel(&receive);
	MPI_Wait(&receive, &status);
	MPI_Test_cancelled(&status, &flag);
	expect("the canceled flag, size", size, flag, false);
	expect_message(&status, previous, size);
	MPI_Wait(&send, MPI_STATUS_IGNORE);
}

static void truncate_message(int size, bool send_first)
{
	MPI_Request send, receive;
	int room = size / 2, class;

	if (size == 0)
		return;
	if (send_first) {
		send_next(size, &send);
		await_arrival();
	}
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
	MPI_Irecv(incoming, room, MPI_BYTE, previous, salt, WORLD, &receive);
	if (!send_first) {
		MPI_Barrier(WORLD);
		send_next(size, &send);
	}
	MPI_Error_class(MPI_Wait(&receive, MPI_STATUS_IGNORE), &class);
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
	expect("the error class for size", size, class, MPI_ERR_TRUNCATE);
	MPI_Wait(&send, MPI_STATUS_IGNORE);
	expect_bytes(incoming, room, salt, previous);
	for (int i = room; i < size; i++)
		expect("beyond the receive, byte", i, incoming[i], UNTOUCHED);
}

static void truncate_expected(int size)
{
	truncate_message(size, false);
}

static void truncate_unexpected(int size)
{
	truncate_message(size, true);
}

static int burst_size(int i)
{
	return i % 50 == 7 ? 9000 : i % 300;
}

/* Every rank sends to every rank. Each kind of wildcard must take a sender's messages in order. */
static void wildcards(void)
{
	enum {
		EACH = 120,
		ROOM = 9000
	};
	static unsigned char buffers[EACH][ROOM];
	static MPI_Request sends[EACH * RANKS];
	int taken[RANKS] = { 0 }, turn = 0;

	for (int i = 0; i < EACH; i++) {
		fill_bytes(buffers[i], burst_size(i), i, rank);
		for (int to = 0; to < RANKS; to++)
			MPI_Isend(buffers[i], burst_size(i), MPI_BYTE, to, i, WORLD,
				  &sends[i * RANKS + to]);
	}
	for (int i = 0; i < EACH * RANKS; i++) {
		MPI_Status status;
		int from;

		do
			turn = (turn + 1) % RANKS;
		while (taken[turn] == EACH);
		MPI_Recv(incoming, ROOM, MPI_BYTE, i % 3 == 0 ? MPI_ANY_SOURCE : turn,
			 i % 3 == 1 ? taken[turn] : MPI_ANY_TAG, WORLD, &status);
		from = i % 3 == 0 ? status.MPI_SOURCE : turn;
		if (from < 0 || from >= RANKS)
			fail("a message came from rank %d", from);
		expect_status(&status, from, taken[from], burst_size(taken[from]));
		expect_bytes(incoming, burst_size(taken[from]), taken[from], from);
		taken[from]++;
	}
	MPI_Waitall(EACH * RANKS, sends, MPI_STATUSES_IGNORE);
}

/* Receives that all fit a message are used in the order posted, exact or not. */
static void posting_order(void)
{
	enum {
		COUNT = 64,
		TAG = 5
	};
	MPI_Request receives[COUNT];
	int got[COUNT];

	for (int i = 0; i < COUNT; i++)
		MPI_Irecv(&got[i], 1, MPI_INT, i % 2 ? MPI_ANY_SOURCE : previous,
			  i % 3 ? TAG : MPI_ANY_TAG, WORLD, &receives[i]);
	MPI_Barrier(WORLD);
	for (int i = 0; i < COUNT; i++)
		MPI_Send(&i, 1, MPI_INT, next, TAG, WORLD);
	MPI_Waitall(COUNT, receives, MPI_STATUSES_IGNORE);
	for (int i = 0; i < COUNT; i++)
		expect("the value in receive", i, got[i], i);
}

static void last_first(void)
{
	static MPI_Request sends[BURST];
	unsigned char *buffer = outgoing;

	for (int i = 0; i < BURST; buffer += burst_size(i++)) {
		fill_bytes(buffer, burst_size(i), i, rank);
		MPI_Isend(buffer, burst_size(i), MPI_BYTE, next, i, WORLD, &sends[i]);
	}
	for (int i = BURST - 1; i >= 0; i--) {
		MPI_Status status;

		MPI_Recv(incoming, LARGEST, MPI_BYTE, previous, i, WORLD, &status);
		expect_status(&status, previous, i, burst_size(i));
		expect_bytes(incoming, burst_size(i), i, previous);
	}
	MPI_Waitall(BURST, sends, MPI_STATUSES_IGNORE);
}

/* A rendezvous holds on to its send, so all of these are outstanding at once. */
static void many_large(void)
{
	enum {
		SIZE = 8200
	};
	static MPI_Request sends[BURST];

	prepare(SIZE);
	for (int i = 0; i < BURST; i++)
		send_next(SIZE, &sends[i]);
	await_arrival();
	for (int i = 0; i < BURST; i++) {
		memset(incoming, UNTOUCHED, SIZE);
		receive_previous(SIZE);
	}
	MPI_Waitall(BURST, sends, MPI_STATUSES_IGNORE);
}

/* No rank calls MPI until the end of each message has come. A job that needs a call never ends. */
static void overlap(void)
{
	volatile unsigned char *last = &incoming[LARGEST - 1];
	MPI_Request requests[2];
	MPI_Status statuses[2];

	prepare(LARGEST);
	outgoing[LARGEST - 1] = (unsigned char)~UNTOUCHED;
	MPI_Irecv(incoming, LARGEST, MPI_BYTE, previous, salt, WORLD, &requests[0]);
	signal_file("posted", rank);
	await_file("posted", next);
	send_next(LARGEST, &requests[1]);
	while (*last == UNTOUCHED)
		sched_yield();
	signal_file("arrived", rank);
	await_file("arrived", next);
	MPI_Waitall(2, requests, statuses);
	expect_status(&statuses[0], previous, salt, LARGEST);
	expect_bytes(incoming, LARGEST - 1, salt, previous);
}

static const struct {
	const char *name;
	void (*run)(int size);
} sized_cases[] = {
	{ "expected", expected },
	{ "unexpected", unexpected },
	{ "expected_ssend", expected_ssend },
	{ "unexpected_ssend", unexpected_ssend },
	{ "to_self", to_self },
	{ "strided", strided },
	{ "probe", probe },
	{ "mprobe", mprobe },
	{ "mprobe_ssend", mprobe_ssend },
	{ "mprobe_strided", mprobe_strided },
	{ "cancel", cancel },
	{ "late_cancel", late_cancel },
	{ "truncate_expected", truncate_expected },
	{ "truncate_unexpected", truncate_unexpected },
};

void test_messages(void)
{
	rank = world_rank();
	next = (rank + 1) % RANKS;
	previous = (rank + RANKS - 1) % RANKS;
	outgoing = allocate(LARGEST);
	incoming = allocate(LARGEST + 1);

	for (int c = 0; c < ARRAY_SIZE(sized_cases); c++) {
		if (!start_case(sized_cases[c].name))
			continue;
		for (int s = 0; s < ARRAY_SIZE(sizes); s++) {
			prepare(sizes[s]);
			sized_cases[c].run(sizes[s]);
		}
	}
	if (start_case("wildcards"))
		wildcards();
	if (start_case("posting_order"))
		posting_order();
	if (start_case("last_first"))
		last_first();
	if (start_case("many_large"))
		many_large();
	if (start_case("overlap"))
		overlap();
	free(outgoing);
	free(incoming);
}
