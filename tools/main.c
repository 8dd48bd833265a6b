/* SPDX-License-Identifier: MIT */
#include "commands.h"

#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] =
	"usage: ptrma run COMMAND...                       put an MPI job's windows on ptrma\n"
	"       ptrma run --measure COMMAND...             time them on the MPI: will ptrma help?\n"
	"       ptrma run --report COMMAND...              time them on ptrma: did it?\n"
	"       ptrma doctor [--json]                      try each link, path and MPI on this host\n"
	"       ptrma doctor --listen [ADDRESS:]PORT       wait for a doctor on another host\n"
	"       ptrma doctor --connect HOST:PORT [--json]  try the links to that host\n"
	"       ptrma stats [--json] FILE...               sum up a job's FI_PTRMA_STATS\n"
	"       ptrma --help | --version\n"
	"\n"
	"ptrma run goes before the launcher or after it, and ends as COMMAND does.\n"
	"Exit status otherwise: 0 all is well; 1 something does not work, or a line was skipped;\n"
	"2 wrong usage; 3 nothing could be tried or read.\n";

static enum outcome misuse(const char *problem)
{
	if (problem)
		complain("%s", problem);
	fputs(usage, stderr);
	return OUTCOME_USAGE;
}

/*
 * The options of `run` end at the first argument that is not one. Returns only if COMMAND does not
 * start.
 */
static enum outcome parse_run(char **args)
{
	enum mode mode = MODE_PLAIN;

	for (; *args && **args == '-'; args++) {
		const enum mode earlier = mode;

		if (!strcmp(*args, "--")) {
			args++;
			break;
		}
		if (!strcmp(*args, "--help") || !strcmp(*args, "-h")) {
			fputs(usage, stdout);
			return OUTCOME_FINE;
		}
		if (!strcmp(*args, "--measure")) {
			mode = MODE_MEASURE;
		} else if (!strcmp(*args, "--report")) {
			mode = MODE_REPORT;
		} else {
			complain(
				"run has no option %s; it has --measure and --report, and a launcher's go after its name",
				*args);
			return OUTCOME_USAGE;
		}
		if (earlier != MODE_PLAIN && earlier != mode) {
			complain("run takes --measure or --report, not both");
			return OUTCOME_USAGE;
		}
	}
	if (*args)
		return run(mode, args);
	complain("run needs a command, as in: ptrma run mpirun -n 4 ./program");
	return OUTCOME_USAGE;
}

static enum outcome parse(int argc, char **argv)
{
	static const struct option known[] = {
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'V' },
		{ "json", no_argument, NULL, 'j' },
		{ "listen", required_argument, NULL, 'l' },
		{ "connect", required_argument, NULL, 'c' },
		{ 0 },
	};
	struct options options = { .args = argv };
	const char *command;

	if (argc > 1 && !strcmp(argv[1], "run"))
		return parse_run(argv + 2);
	for (int option; (option = getopt_long(argc, argv, "hV", known, NULL)) != -1;) {
		if (option == 'h' || option == 'V') {
			fputs(option == 'h' ? usage : "ptrma " PACKAGE_VERSION "\n", stdout);
			return OUTCOME_FINE;
		}
		if (option == '?')
			return misuse(NULL);
		options.json |= option == 'j';
		if (option != 'j')
			*(option == 'l' ? &options.listen : &options.connect) = optarg;
	}
	command = optind < argc ? argv[optind++] : "";
	if (!strcmp(command, "doctor"))
		return optind < argc || (options.listen && options.connect)
			       ? misuse("doctor takes no file, and either --listen or --connect")
			       : doctor(&options);
	if (!strcmp(command, "stats"))
		return optind == argc || options.listen || options.connect
			       ? misuse("stats takes files, and no option but --json")
			       : stats(&options, argv + optind);
	return misuse("the command is run, doctor or stats");
}

int main(int argc, char **argv)
{
	enum outcome outcome;

	/* jansson's parser would report a lack of memory as bad input. */
	json_set_alloc_funcs(allocate, free);
	outcome = parse(argc, argv);
	if (fflush(stdout) || ferror(stdout)) {
		complain("cannot write the output: %s", strerror(errno));
		return OUTCOME_NOTHING;
	}
	return (int)outcome;
}
