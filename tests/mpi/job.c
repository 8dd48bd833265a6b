// SPDX-License-Identifier: MIT
/*
 * usage: job SUITE... [-CASE TO LEAVE OUT...], in an empty directory that four ranks share
 *
 * One program for all suites, since starting an MPI takes longer than most of them. A suite is
 * one of the table below, epochs:FLAVOUR or passive:FLAVOUR.
 */
#include "job.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static char **arguments;
static int own_rank;

int world_rank(void)
{
	return own_rank;
}

int ranks_on_host(void)
{
	char names[RANKS][MPI_MAX_PROCESSOR_NAME] = { "" };
	int count = 0, len;

	/* Not MPI_COMM_TYPE_SHARED, as MPICH is told that no two ranks share a host. */
	MPI_Get_processor_name(names[own_rank], &len);
	MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, names, sizeof(*names), MPI_CHAR,
		      MPI_COMM_WORLD);
	for (int rank = 0; rank < RANKS; rank++)
		count += !strcmp(names[rank], names[own_rank]);
	return count;
}

void fail(const char *format, ...)
{
	char text[256];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	fprintf(stderr, "rank %d: %s\n", own_rank, text);
	MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
	abort();
}

void expect(const char *what, int index, int64_t got, int64_t want)
{
	if (got != want)
		fail("%s %d is %#" PRIx64 ", not %#" PRIx64, what, index, got, want);
}

void *allocate(size_t size)
{
	void *memory = calloc(1, size);

	if (!memory)
		fail("no memory for %zu bytes", size);
	return memory;
}

int64_t pattern(int salt, int rank, int index)
{
	uint64_t id = (uint64_t)salt << 40 | (uint64_t)rank << 32 | (uint32_t)index;

	return (int64_t)((id + 1) * UINT64_C(0x9e3779b97f4a7c15) >> 8);
}

static unsigned char pattern_byte(int salt, int rank, int index)
{
	return pattern(salt, rank, index) >> 48;
}

void fill_bytes(unsigned char *bytes, int size, int salt, int rank)
{
	for (int i = 0; i < size; i++)
		bytes[i] = pattern_byte(salt, rank, i);
}

void expect_bytes(const unsigned char *bytes, int size, int salt, int rank)
{
	for (int i = 0; i < size; i++)
		if (bytes[i] != pattern_byte(salt, rank, i))
			fail("byte %d of %d from rank %d is %#x, not %#x", i, size, rank, bytes[i],
			     pattern_byte(salt, rank, i));
}

void signal_file(const char *name, int rank)
{
	char path[64];
	FILE *file;

	snprintf(path, sizeof(path), "signal.%s.%d", name, rank);
	file = fopen(path, "wx");
	if (!file || fclose(file))
		fail("cannot create %s", path);
}

void await_file(const char *name, int rank)
{
	const struct timespec nap = { .tv_nsec = 1000000 };
	char path[64];

	snprintf(path, sizeof(path), "signal.%s.%d", name, rank);
	while (access(path, F_OK))
		nanosleep(&nap, NULL);
}

static bool has_argument(const char *prefix, const char *name)
{
	size_t length = strlen(prefix);

	for (char **word = arguments; *word; word++)
		if (!strncmp(*word, prefix, length) && !strcmp(*word + length, name))
			return true;
	return false;
}

bool is_left_out(const char *name)
{
	return has_argument("-", name);
}

bool start_case(const char *name)
{
	if (is_left_out(name))
		return false;
	MPI_Barrier(MPI_COMM_WORLD);
	if (own_rank == 0)
		fprintf(stderr, "%s\n", name);
	return true;
}

static void run_suite(const char *name)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} suites[] = {
		{ "messages", test_messages },	   { "collectives", test_collectives },
		{ "threads", test_threads },	   { "datatypes", test_datatypes },
		{ "strided", test_strided },	   { "operations", test_operations },
		{ "requests", test_requests },	   { "objects", test_objects },
		{ "misuse", test_misuse },	   { "fatal", test_fatal },
		{ "progress", test_progress },	   { "window_threads", test_window_threads },
		{ "tolerance", test_tolerance },   { "locks", test_locks },
		{ "lazy_locks", test_lazy_locks }, { "queries", test_queries },
		{ "shapes", test_shapes },	   { "memory", test_memory },
		{ "fortran", test_fortran },	   { "waited", test_waited },
	};
	double start = MPI_Wtime();
	int index = 0;

	while (index < ARRAY_SIZE(suites) && strcmp(name, suites[index].name) != 0)
		index++;
	if (index < ARRAY_SIZE(suites))
		suites[index].run();
	else if (!strncmp(name, "epochs:", strlen("epochs:")))
		test_epochs(strchr(name, ':') + 1);
	else if (!strncmp(name, "passive:", strlen("passive:")))
		test_passive(strchr(name, ':') + 1);
	else
		fail("no suite is called %s", name);
	MPI_Barrier(MPI_COMM_WORLD);
	if (own_rank == 0)
		fprintf(stderr, "== %s passed in %.1f s\n", name, MPI_Wtime() - start);
}

int main(int argc, char **argv)
{
	int wanted, provided, size;

	arguments = argv + 1;
	/* Only where needed: the level changes what the MPI asks of the provider. */
	wanted = has_argument("", "threads") || has_argument("", "window_threads")
			 ? MPI_THREAD_MULTIPLE
			 : MPI_THREAD_SINGLE;
	MPI_Init_thread(NULL, NULL, wanted, &provided);
	MPI_Comm_rank(MPI_COMM_WORLD, &own_rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	if (argc < 2)
		fail("usage: %s SUITE... [-CASE TO LEAVE OUT...]", argv[0]);
	if (size != RANKS)
		fail("the test needs %d ranks, not %d", RANKS, size);
	if (provided < wanted)
		fail("the MPI offers thread level %d, not %d", provided, wanted);

	for (char **word = arguments; *word; word++)
		if (**word != '-')
			run_suite(*word);
	MPI_Finalize();
	return 0;
}
