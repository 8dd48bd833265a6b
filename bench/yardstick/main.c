// SPDX-License-Identifier: MIT
/*
 * One yardstick for any libfabric RDM provider; see usage().
 *
 * On ptrma a "stats" line follows the first contact and each case, so that a reader can tell what
 * carried it.
 */
#include "ofi.h"

#include "../remote.h"

#include <getopt.h>
#include <string.h>
#include <sys/wait.h>

struct options options = { .provider = "", .caps = FI_RMA | FI_ATOMIC | FI_TAGGED };
struct board *board;
bool is_target;

static const char *const target_names[] = { "polling", "computing", "intermittent", "self" };

static _Noreturn void usage(void)
{
	fputs("usage: ofi [OPTION]... PROVIDER TARGET [CASE]...\n"
	      "targets:\n"
	      "  polling       spins on its completion queue\n"
	      "  computing     makes no libfabric call\n"
	      "  intermittent  computes, and reads its queue every 500 us\n"
	      "  self          is the origin's own endpoint\n"
	      "options:\n"
	      "  --mapped      take the window from fi_ptrma_mem_alloc\n"
	      "  --locks       make it a window of ptrma's extension, for lock_put_unlock\n"
	      "  --counted     bind a counter to it; only the cases of a sized put apply\n"
	      "  --auto        ask for FI_PROGRESS_AUTO\n"
	      "  --no-atomic   do not ask for FI_ATOMIC\n"
	      "  --no-tagged   do not ask for FI_TAGGED\n"
	      "cases (default: all that apply):\n",
	      stderr);
	list_cases(stderr);
	exit(2);
}

static enum target_kind find_target(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(target_names); i++)
		if (!strcmp(target_names[i], name))
			return i;
	usage();
}

/*
 * The capabilities do not follow from the chosen cases: providers pick their protocol by them, so
 * a case would then measure something else when run alone.
 */
static void parse_options(int argc, char **argv)
{
	static const struct option known[] = {
		{ "mapped", no_argument, NULL, 'm' },
		{ "locks", no_argument, NULL, 'l' },
		{ "auto", no_argument, NULL, 'p' },
		{ "no-atomic", no_argument, NULL, 'a' },
		{ "no-tagged", no_argument, NULL, 't' },
		{ "counted", no_argument, NULL, 'c' },
		{ 0 },
	};

	for (int option; (option = getopt_long(argc, argv, "", known, NULL)) != -1;) {
		if (option == 'm')
			options.mapped = true;
		else if (option == 'l')
			options.locks = true;
		else if (option == 'c')
			options.counted = true;
		else if (option == 'p')
			options.auto_progress = true;
		else if (option == 'a')
			options.caps &= ~FI_ATOMIC;
		else if (option == 't')
			options.caps &= ~FI_TAGGED;
		else
			usage();
	}
	if (argc - optind < 2)
		usage();
	options.provider = argv[optind];
	options.target = find_target(argv[optind + 1]);
	options.cases = argv + optind + 2;
	if (options.locks && options.target == SELF)
		bench_fail("--locks", "needs another process as the target");
	for (char **name = options.cases; *name; name++)
		if (!check_case(*name))
			usage();
}

int main(int argc, char **argv)
{
	pid_t target = 0;
	int status = 0;

	parse_options(argc, argv);
	setlinebuf(stdout);
	board = bench_shared_alloc(sizeof(*board));
	bench_pin_origin();
	if (bench_is_remote_target()) {
		is_target = true;
		bench_pin_target();
		start_relay();
	} else if (bench_remote_host()) {
		target = bench_remote_start();
	} else if (options.target != SELF) {
		target = bench_fork_target();
		is_target = !target;
	}

	open_endpoint();
	meet_peer();
	if (options.locks)
		open_locks();
	if (is_target)
		serve();
	else
		run_cases();
	close_endpoint();
	if (is_target)
		return 0;

	if (target)
		MUST(waitpid(target, &status, 0) == target);
	if (status)
		bench_fail("the target", "failed");
	puts("verified");
	return 0;
}
