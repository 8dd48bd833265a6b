// SPDX-License-Identifier: MIT
/* The cases, and how the origin measures each. */
#include "ofi.h"

#include "../stats.h"

struct ofi_case {
	const char *name;
	void (*run)(const struct ofi_case *test);
	void (*call)(void);
	int calls, ops;
	size_t words_written; /* and the size of a sized call */
	bool accumulates;
	size_t queued; /* receives, or messages, among which each one is matched */
	bool locks;
	uint64_t caps;
	unsigned int not_for; /* a bit for each target_kind on which the case means nothing */
};

static void enter(enum phase phase)
{
	if (options.target == SELF)
		return;
	board->phase = phase;
	for (double since = 0; board->entered != (int)phase; watch(&since)) {
		update_board();
		reap();
	}
}

static double work_so_far(void)
{
	update_board();
	return board->work;
}

/* A new pattern for each case, so that what an earlier one wrote cannot pass for it. */
static void prepare_put(size_t words)
{
	expected.pattern += 0x0101010101010101;
	expected.words = words;
	size = 8 * words;
	for (size_t i = 0; i < words; i++)
		window->data[i] = expected.pattern;
}

static void verify(void)
{
	board->expected = expected;
	if (options.target == SELF)
		verify_window(&expected);
	else
		enter(VERIFY);
}

static struct bench_method method_of(const struct ofi_case *test, double gap)
{
	return (struct bench_method){
		.call = test->call,
		.calls = test->calls,
		.ops = test->ops,
		.gap = gap,
		.jitter = true,
		.duration = DURATION,
	};
}

static struct bench_times measure(const struct ofi_case *test)
{
	const struct bench_method method = method_of(test, 0);

	test->call();
	return bench_measure(&method);
}

static void run_dense(const struct ofi_case *test)
{
	enter(options.target == POLLING ? POLL : COMPUTE);
	bench_print(test->name, measure(test));
}

/* So that no receive stays posted at the target. */
static void end_echo(const struct ofi_case *test)
{
	board->last_echo = true;
	update_board();
	test->call();
	board->last_echo = false;
}

static void run_echo(const struct ofi_case *test)
{
	enter(ECHO);
	bench_print(test->name, measure(test));
	end_echo(test);
}

static void run_data_echo(const struct ofi_case *test)
{
	enter(ECHO_DATA);
	bench_print(test->name, measure(test));
}

/* A field for each size, named by it. */
static void run_sweep(const struct ofi_case *test)
{
	bool echo = test->caps == FI_TAGGED;

	enter(echo ? ECHO : options.target == POLLING ? POLL : COMPUTE);
	printf("%-32s", test->name);
	for (size_t next = 8; next <= 2 * MAX_SIZE; next *= 4) {
		const struct bench_method method = { test->call, next <= 2048 ? 8 : 1, 1,
						     .duration = DURATION / 8 };

		size = next < MAX_SIZE ? next : MAX_SIZE;
		test->call();
		printf(" %zu %.4f", size, bench_measure(&method).median);
	}
	if (echo)
		end_echo(test);
}

static void run_overlap(const struct ofi_case *test)
{
	enter(options.target == POLLING ? POLL : COMPUTE);
	printf("%-32s overlap_percent %.1f", test->name, overlap_percent());
}

/* Each call takes one entry out of the queue and puts it back, so the length stays. */
static void run_matching(const struct ofi_case *test, void (*queue)(uint64_t tag),
			 void (*match)(uint64_t tag))
{
	queued = test->queued;
	for (uint64_t tag = 0; tag < queued; tag++)
		queue(tag);
	bench_print(test->name, measure(test));
	for (uint64_t tag = 0; tag < queued; tag++) {
		match(tag);
		await_mail(tag);
	}
}

static void run_posted(const struct ofi_case *test)
{
	run_matching(test, receive_mail, send_mail);
}

static void run_unexpected(const struct ofi_case *test)
{
	run_matching(test, send_mail, receive_mail);
}

static void run_sparse(const struct ofi_case *test)
{
	const struct bench_method method = method_of(test, SPARSE_GAP);

	enter(COMPUTE);
	bench_print_disturbed(test->name, &method, work_so_far);
}

static void run_idle(const struct ofi_case *test)
{
	enter(SLEEP);
	printf("%-32s cpu_percent %.4f", test->name, board->idle_cpu);
}

/* To oneself, where no link hides the cost. */
#define MATCHING(kind, length)                                                        \
	{                                                                             \
		"match_" #kind "_" #length, run_##kind, match_##kind, 8, 1,           \
			.queued = length, .caps = FI_TAGGED, .not_for = ~(1u << SELF) \
	}

static const struct ofi_case cases[] = {
	{ "put_8", run_dense, put_8, 8, 1, .words_written = 1 },
	{ "get_8", run_dense, get_8, 8, 1, .caps = FI_RMA },
	{ "fetch_add", run_dense, fetch_add, 8, 1, .caps = FI_ATOMIC },
	{ "compare_swap", run_dense, compare_swap, 8, 1, .caps = FI_ATOMIC },
	{ "fetch_add_sparse", run_sparse, fetch_add, 1, 1, .caps = FI_ATOMIC,
	  .not_for = 1 << POLLING | 1 << SELF },
	{ "put_8_stream", run_dense, put_stream, 1, DEPTH, .words_written = DEPTH },
	{ "put_64k", run_dense, put_sized, 8, 1, .words_written = MIB / 16 / 8 },
	{ "put_1m", run_dense, put_sized, 1, 1, .words_written = MIB / 8 },
	/* A target that does not poll would soon have its CQ full. */
	{ "writedata_64k", run_dense, writedata_sized, 8, 1, .words_written = MIB / 16 / 8,
	  .not_for = ~(1u << POLLING) },
	{ "writedata_1m", run_dense, writedata_sized, 1, 1, .words_written = MIB / 8,
	  .not_for = ~(1u << POLLING) },
	{ "get_put_1m", run_dense, get_then_put, 1, 1, .words_written = MIB / 8 },
	{ "accumulate_1m", run_dense, accumulate_sized, 1, 1, .words_written = MIB / 8,
	  .accumulates = true, .caps = FI_ATOMIC },
	{ "put_16m_overlap", run_overlap, .words_written = MAX_SIZE / 8 },
	{ "put_sweep", run_sweep, put_sized, .words_written = MAX_SIZE / 8 },
	{ "get_sweep", run_sweep, get_sized, .words_written = MAX_SIZE / 8 },
	{ "accumulate_sweep", run_sweep, accumulate_sized, .words_written = MAX_SIZE / 8,
	  .accumulates = true, .caps = FI_ATOMIC },
	{ "tagged_sweep", run_sweep, tagged_sized, .words_written = MAX_SIZE / 8, .caps = FI_TAGGED,
	  .not_for = ~(1u << POLLING) },
	{ "lock_put_unlock", run_dense, lock_put_unlock, 8, 1, .locks = true },
	MATCHING(posted, 10),
	MATCHING(posted, 10000),
	MATCHING(unexpected, 10),
	MATCHING(unexpected, 10000),
	{ "idle", run_idle, .not_for = 1 << SELF },
	{ "tagged_round_trip", run_echo, tagged_round_trip, 8, 1, .caps = FI_TAGGED,
	  .not_for = ~(1u << POLLING) },
	{ "writedata_round_trip", run_data_echo, writedata_round_trip, 8, 1,
	  .not_for = ~(1u << POLLING) },
};

static bool applies(const struct ofi_case *test)
{
	if (test->caps & ~options.caps || test->not_for & 1 << options.target)
		return false;
	if ((test->locks && !options.locks) || (options.counted && test->call != put_sized))
		return false;
	/* A put to oneself would copy the data onto itself. */
	return options.target != SELF || !test->words_written;
}

static void first_contact(void)
{
	prepare_put(1);
	/* Most providers connect only while the target polls. */
	enter(POLL);
	if (options.target != SELF)
		put_8();
	bench_print_stats(ep);
}

void run_cases(void)
{
	printf("provider %s on libfabric %u.%u\n", info->fabric_attr->prov_name,
	       FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
	first_contact();
	for (const struct ofi_case *test = cases; test < cases + ARRAY_SIZE(cases); test++) {
		if (!applies(test) || !bench_chosen(options.cases, test->name))
			continue;
		if (test->words_written)
			prepare_put(test->words_written);
		/* These do not leave the pattern at the target themselves, or need it there. */
		if (test->call == get_sized || test->call == get_then_put ||
		    test->call == tagged_sized || test->accumulates) {
			enter(POLL);
			put_sized();
		}
		test->run(test);
		putchar('\n');
		if (test->accumulates)
			verify_sums();
		verify();
		bench_print_stats(ep);
	}
	board->phase = QUIT;
	update_board();
}

void list_cases(FILE *file)
{
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		fprintf(file, "  %s\n", cases[i].name);
}

bool check_case(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		if (strcmp(cases[i].name, name) != 0)
			continue;
		if (!applies(&cases[i]))
			bench_fail(name, "does not apply to this target and these options");
		return true;
	}
	return false;
}
