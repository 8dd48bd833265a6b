/* SPDX-License-Identifier: MIT */
/* ptrma stats: the table, and what to do about it. */
#include "job.h"

#include <stdio.h>
#include <string.h>

#define NUMBER "%" JSON_INTEGER_FORMAT

static bool is_named(const json_t *row, const char *field, const char *name)
{
	return !name || !strcmp(json_string_value(json_object_get(row, field)), name);
}

/* Sums a column over the rows with this link and path. NULL matches any. */
static double total(const json_t *sum, const char *column, const char *link, const char *path)
{
	double all = 0;
	json_t *row;
	size_t index;

	json_array_foreach (json_object_get(sum, "paths"), index, row) {
		if (is_named(row, "link", link) && is_named(row, "path", path))
			all += (double)number_in(row, NULL, column);
	}
	return all;
}

static void hint_if(json_t *hints, bool applies, const char *text)
{
	if (applies)
		json_array_append_new(hints, json_string(text));
}

static bool has_ended(const json_t *sum)
{
	return json_is_true(json_object_get(sum, "ended"));
}

static json_t *hints_for(const json_t *sum)
{
	double all = total(sum, "one_sided", NULL, NULL);
	double half = (all - total(sum, "one_sided", "self", NULL)) / 2;
	json_t *hints = json_array();

	hint_if(hints, !has_ended(sum),
		"The job was aborted or killed, or is still running, so its last figures are missing. FI_PTRMA_STATS_INTERVAL writes them as it goes.");
	hint_if(hints, !all && has_ended(sum) && json_is_null(json_object_get(sum, "mpi")),
		"No put, get or atomic used ptrma. Start an MPI job with `ptrma run --report`, which says where its windows go.");
	hint_if(hints, total(sum, "one_sided", "shm", "doorbell") > half,
		"Most operations had to wake their target. Run `ptrma doctor` inside the job to see whether cross-process copies are refused; remote counters, CQ data and dynamic windows also take this path.");
	hint_if(hints, total(sum, "one_sided", "shm", "copy") > half,
		"Most operations were copied by the kernel. Memory from fi_ptrma_mem_alloc, or from MPI_Win_allocate under libptrma-mpi, needs no system call.");
	hint_if(hints,
		total(sum, "one_sided", "tcp", NULL) > half && number_in(sum, NULL, "hosts") == 1,
		"Most operations went by tcp within one host. shm needs its name in FI_PTRMA_LINKS, one user and one network namespace.");
	hint_if(hints, number_in(sum, "pool", "slot_waits"),
		"Connections waited for buffers. Raise FI_PTRMA_SLOT_COUNT, or with verbs the locked-memory limit.");
	hint_if(hints, number_in(sum, NULL, "errors"),
		"Operations failed. FI_LOG_LEVEL=warn names each cause.");
	return hints;
}

static void print_paths(const json_t *sum)
{
	double all = total(sum, "one_sided", NULL, NULL) + total(sum, "messages", NULL, NULL);
	json_t *row;
	size_t index;

	printf("%-6s %-9s %12s %12s %15s %6s\n", "link", "path", "one-sided", "messages", "bytes",
	       "share");
	json_array_foreach (json_object_get(sum, "paths"), index, row) {
		double one_sided = (double)number_in(row, NULL, "one_sided");
		double messages = (double)number_in(row, NULL, "messages");

		printf("%-6s %-9s %12.0f %12.0f %15.0f %5.1f%%\n",
		       json_string_value(json_object_get(row, "link")),
		       json_string_value(json_object_get(row, "path")), one_sided, messages,
		       (double)number_in(row, NULL, "bytes"),
		       all ? 100 * (one_sided + messages) / all : 0);
	}
}

static void print_endpoints(const json_t *sum)
{
	print_paths(sum);
	printf("\nendpoints: " NUMBER " on " NUMBER " host(s), " NUMBER " of them not closed\n",
	       number_in(sum, NULL, "endpoints"), number_in(sum, NULL, "hosts"),
	       number_in(sum, NULL, "unfinished"));
	printf("locks:     " NUMBER " taken directly, " NUMBER " by request; " NUMBER
	       " waited, for %.3f s in all\n",
	       number_in(sum, "locks", "direct"), number_in(sum, "locks", "queued"),
	       number_in(sum, "locks", "waits"), (double)number_in(sum, "locks", "wait_us") / 1e6);
	printf("messages:  " NUMBER " received, " NUMBER " before their receive\n",
	       number_in(sum, "messages", "received"), number_in(sum, "messages", "unexpected"));
	printf("pool:      at most " NUMBER " slots in use, " NUMBER " waits for one\n",
	       number_in(sum, "pool", "high_water"), number_in(sum, "pool", "slot_waits"));
	printf("errors:    " NUMBER "\n", number_in(sum, NULL, "errors"));
}

static void print_table(const json_t *sum, const struct summary *timings)
{
	const bool has_endpoints = number_in(sum, NULL, "endpoints");
	json_t *hint;
	size_t index;

	if (has_endpoints)
		print_endpoints(sum);
	json_array_foreach (json_object_get(sum, "hints"), index, hint)
		printf("hint:      %s\n", json_string_value(hint));
	if (timings->ranks && has_endpoints)
		putchar('\n');
	if (timings->ranks)
		summary_print(timings, stdout);
}

enum outcome stats(const struct options *options, char *const *files)
{
	bool whole = true, readable = false;
	json_int_t skipped = 0;
	struct job job = { 0 };
	json_t *sum;

	for (char *const *file = files; *file; file++) {
		long lines = job_read(&job, *file);

		whole &= !lines;
		readable |= lines >= 0;
		skipped += lines > 0 ? lines : 0;
	}
	if (!job.endpoints) {
		if (skipped)
			complain("no line could be read");
		else
			complain("%s: the job did not use ptrma, or could not write there",
				 readable ? "there are no statistics" : "there is no file");
		return OUTCOME_NOTHING;
	}
	sum = job_sum(&job);
	job_free(&job);
	json_object_set_new(sum, "skipped_lines", json_integer(skipped));
	json_object_set_new(sum, "hints", hints_for(sum));
	if (options->json) {
		print_json(sum);
	} else {
		print_table(sum, &job.timings);
		json_decref(sum);
	}
	return whole ? OUTCOME_FINE : OUTCOME_PARTIAL;
}
