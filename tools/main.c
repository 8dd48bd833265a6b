/* SPDX-License-Identifier: MIT */
#include "tool.h"

#include <errno.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] =
	"usage: ptrma doctor [--json]                      try each link and path on this host\n"
	"       ptrma doctor --listen [ADDRESS:]PORT       wait for a doctor on another host\n"
	"       ptrma doctor --connect HOST:PORT [--json]  try the links to that host\n"
	"       ptrma stats [--json] FILE...               sum up a job's FI_PTRMA_STATS\n"
	"       ptrma --help | --version\n"
	"\n"
	"Exit status: 0 all is well; 1 something does not work, or a line was skipped;\n"
	"2 wrong usage; 3 nothing could be tried or read.\n";

void complain(const char *format, ...)
{
	va_list args;

	fflush(stdout);
	fputs("ptrma: ", stderr);
	va_start(args, format);
	vfprintf(stderr, format, args);
	va_end(args);
	fputc('\n', stderr);
}

void *reallocate(void *memory, size_t size)
{
	memory = realloc(memory, size);
	if (!memory) {
		complain("out of memory");
		exit(OUTCOME_NOTHING);
	}
	return memory;
}

void *allocate(size_t size)
{
	return reallocate(NULL, size);
}

void make_printable(char *text)
{
	for (unsigned char *c = (unsigned char *)text; *c; c++) {
		if (*c < ' ' || *c > '~')
			*c = '?';
	}
}

void print_json(json_t *document)
{
	json_dumpf(document, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(4));
	putchar('\n');
	json_decref(document);
}

static enum outcome misuse(const char *problem)
{
	if (problem)
		complain("%s", problem);
	fputs(usage, stderr);
	return OUTCOME_USAGE;
}

static enum outcome run(int argc, char **argv)
{
	static const struct option known[] = {
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'V' },
		{ "json", no_argument, NULL, 'j' },
		{ "listen", required_argument, NULL, 'l' },
		{ "connect", required_argument, NULL, 'c' },
		{ 0 },
	};
	struct options options = { 0 };
	const char *command;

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
	return misuse("the command is doctor or stats");
}

int main(int argc, char **argv)
{
	static char line[BUFSIZ];
	enum outcome outcome;

	/* Whole lines, since several processes may share it. */
	setvbuf(stderr, line, _IOLBF, sizeof(line));
	/* jansson's parser would report a lack of memory as bad input. */
	json_set_alloc_funcs(allocate, free);
	outcome = run(argc, argv);
	if (fflush(stdout) || ferror(stdout)) {
		complain("cannot write the output: %s", strerror(errno));
		return OUTCOME_NOTHING;
	}
	return (int)outcome;
}
