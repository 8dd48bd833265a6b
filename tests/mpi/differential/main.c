// SPDX-License-Identifier: MIT
/*
 * usage: differential FIRST COUNT [threads] [library] [verbose] [FLAVOUR...] [-FEATURE...]
 *
 * Runs the programs of COUNT seeds on four ranks. With `threads` two run at once, and each has
 * threads of its own. A FEATURE is kept from the MPI's own windows, which with `library` are only
 * the shared ones. The name of a predefined datatype in its place adds that to the exotic types.
 */
#include "generator.h"
#include "runner.h"

#include <pthread.h>
#include <string.h>

/* A thread that runs every so many seeds. */
struct lane {
	pthread_t thread;
	MPI_Comm world;
	unsigned long first;
};

static struct options options;
static unsigned long end;
static int lane_count = 1;
static bool verbose;

static unsigned int feature_named(const char *name)
{
	static const struct {
		const char *name;
		enum feature feature;
	} features[] = {
		{ "-exotic_types", EXOTIC_TYPES },
		{ "-padded_pairs", PADDED_PAIRS },
		{ "-records", RECORDS },
		{ "-unequal_lengths", UNEQUAL_LENGTHS },
		{ "-negative_displacements", NEGATIVE_DISPLACEMENTS },
		{ "-shrunken_extents", SHRUNKEN_EXTENTS },
		{ "-derived_requests", DERIVED_REQUESTS },
		{ "-unchecked_posts", UNCHECKED_POSTS },
		{ "-early_posts", EARLY_POSTS },
		{ "-exclusive_locks", EXCLUSIVE_LOCKS },
		{ "-large_windows", LARGE_WINDOWS },
	};

	for (int i = 0; i < ARRAY_SIZE(features); i++)
		if (!strcmp(name, features[i].name))
			return features[i].feature;
	fail("no argument is called %s", name);
}

static bool has_word(char **words, const char *word)
{
	while (*words && strcmp(*words, word) != 0)
		words++;
	return *words;
}

static void *run_lane(void *argument)
{
	const struct lane *lane = argument;

	for (unsigned long seed = lane->first; seed < end; seed += lane_count) {
		struct program program = generate_program(seed, &options);

		run_program(&program, lane->world, verbose);
	}
	position_clear();
	return NULL;
}

static unsigned int flavours_among(char **words)
{
	static const char *const names[] = { "create", "allocate", "dynamic", "shared" };
	unsigned int flavours = 0;

	for (int i = 0; i < ARRAY_SIZE(names); i++)
		flavours |= has_word(words, names[i]) << i;
	return flavours ? flavours : ~0u;
}

int main(int argc, char **argv)
{
	int wanted, provided, rank, size;
	struct lane lanes[2];
	unsigned long first;

	options.flavours = flavours_among(argv);
	options.threads = has_word(argv, "threads");
	options.library = has_word(argv, "library");
	verbose = has_word(argv, "verbose");
	wanted = options.threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
	MPI_Init_thread(NULL, NULL, wanted, &provided);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	watchdog_start(rank);
	if (argc < 3 || size != RANKS)
		fail("usage: %s FIRST COUNT [WORD...], on %d ranks", argv[0], RANKS);
	if (provided < wanted)
		fail("the MPI offers thread level %d, not %d", provided, wanted);
	first = number_in(argv[1]);
	end = first + number_in(argv[2]);
	elements_init();
	for (int i = 3; i < argc; i++) {
		if (!strncmp(argv[i], "-MPI_", strlen("-MPI_")))
			element_mark_exotic(argv[i] + 1);
		else if (argv[i][0] == '-')
			options.faulty |= feature_named(argv[i]);
	}

	if (options.threads)
		lane_count = ARRAY_SIZE(lanes);
	for (int i = 0; i < lane_count; i++) {
		lanes[i].first = first + i;
		MPI_Comm_dup(MPI_COMM_WORLD, &lanes[i].world);
	}
	for (int i = 1; i < lane_count; i++)
		if (pthread_create(&lanes[i].thread, NULL, run_lane, &lanes[i]))
			fail("cannot start a thread");
	run_lane(&lanes[0]);
	for (int i = 1; i < lane_count; i++)
		pthread_join(lanes[i].thread, NULL);
	for (int i = 0; i < lane_count; i++)
		MPI_Comm_free(&lanes[i].world);
	MPI_Finalize();
	return 0;
}
