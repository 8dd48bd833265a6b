/* SPDX-License-Identifier: MIT */
#include "summary.h"

#include "environment.h"

#include <inttypes.h>
#include <string.h>

#define CALLS_SHOWN 4
#define PATHS_IN_A_LINE 3
#define REASONS_SHOWN 3
#define NO_GAIN "there is nothing to gain from ptrma.\n"
#define BAR "################"
/* A stall below either of these limits counts as noise. */
#define LEAST_SHARE 0.01
#define LEAST_NS 10000000

/* A file's figures may be anything, and the sums go into JSON's signed integers. */
static void add(uint64_t *sum, uint64_t more)
{
	if (__builtin_add_overflow(*sum, more, sum) || *sum > INT64_MAX)
		*sum = INT64_MAX;
}

void summary_add_tally(struct tally *sum, struct tally tally)
{
	add(&sum->count, tally.count);
	add(&sum->ns, tally.ns);
}

static bool is_larger(const struct tally *a, const struct tally *b)
{
	return a->ns != b->ns ? a->ns > b->ns : a->count > b->count;
}

static size_t row_for(struct rows *rows, const char *name)
{
	char printable[SUMMARY_NAME_MAX];
	size_t at = 0;

	snprintf(printable, sizeof(printable), "%s", name);
	make_printable(printable);
	while (at < rows->count && strcmp(rows->at[at].name, printable) != 0)
		at++;
	if (at < rows->count)
		return at;
	if (at == SUMMARY_ROWS)
		snprintf(rows->at[--at].name, SUMMARY_NAME_MAX, "others");
	else
		memcpy(rows->at[rows->count++].name, printable, sizeof(printable));
	return at;
}

void summary_add_row(struct rows *rows, const char *name, struct tally tally)
{
	size_t at = row_for(rows, name);
	struct row row = rows->at[at];

	summary_add_tally(&row.tally, tally);
	for (; at && at < SUMMARY_ROWS - 1 && is_larger(&row.tally, &rows->at[at - 1].tally); at--)
		rows->at[at] = rows->at[at - 1];
	rows->at[at] = row;
}

void summary_add_rank(struct summary *summary, const struct rank_times *rank)
{
	struct rank_times own = *rank;

	own.host[sizeof(own.host) - 1] = '\0';
	make_printable(own.host);
	/* Several threads can stall at once, so their sum can exceed the rank's time. */
	if (own.stall_ns > own.time_ns)
		own.stall_ns = own.time_ns;
	summary->ranks++;
	summary->measured += own.measured;
	add(&summary->windows, own.windows);
	add(&summary->time_ns, own.time_ns);
	add(&summary->wait_ns, own.wait_ns);
	add(&summary->stall_ns, own.stall_ns);
	if (own.time_ns > summary->longest_ns)
		summary->longest_ns = own.time_ns;
	if (own.start_ns > summary->start_ns)
		summary->start_ns = own.start_ns;
	if (own.stall_ns > summary->most_stalled.stall_ns)
		summary->most_stalled = own;
	for (size_t i = 0; i < SUMMARY_WORST; i++) {
		const struct rank_times displaced = summary->worst[i];

		if (own.wait_ns > displaced.wait_ns) {
			summary->worst[i] = own;
			own = displaced;
		}
	}
}

static double seconds(uint64_t ns)
{
	return (double)ns / 1e9;
}

static double percent(uint64_t part, uint64_t whole)
{
	return whole ? 100 * (double)part / (double)whole : 0;
}

static const char *plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}

bool summary_has_stall(const struct summary *summary)
{
	const uint64_t worst = summary->most_stalled.stall_ns;

	return worst >= LEAST_NS && (double)worst >= LEAST_SHARE * (double)summary->longest_ns;
}

uint64_t summary_saving_ns(const struct summary *summary)
{
	const uint64_t mean = summary_has_stall(summary) ? summary->stall_ns / summary->ranks : 0;

	return mean > summary->start_ns ? mean - summary->start_ns : 0;
}

static void print_tally(FILE *out, const char *name, const struct tally *tally, uint64_t whole_ns)
{
	fprintf(out, "  %-26.26s %12" PRIu64 " %10.3f %6.1f%%", name, tally->count,
		seconds(tally->ns), percent(tally->ns, whole_ns));
}

static void print_calls(const struct summary *summary, FILE *out)
{
	fprintf(out, "%-28s %12s %10s %7s\n", "by call", "calls", "seconds", "share");
	for (size_t i = 0; i < summary->calls.count && i < CALLS_SHOWN; i++) {
		const struct row *row = &summary->calls.at[i];

		print_tally(out, row->name, &row->tally, summary->time_ns);
		fputc('\n', out);
	}
}

static void print_lengths(const struct summary *summary, FILE *out)
{
	static const char *const names[SUMMARY_LENGTHS] = {
		"under 1 us",  "under 10 us",  "under 100 us",	 "under 1 ms",
		"under 10 ms", "under 100 ms", "100 ms or more",
	};

	fputs("by length\n", out);
	for (size_t i = 0; i < SUMMARY_LENGTHS; i++) {
		const struct tally *tally = &summary->lengths[i];
		double share =
			tally->ns < summary->wait_ns ? percent(tally->ns, summary->wait_ns) : 100;
		int bar = (int)(share * (double)strlen(BAR) / 100 + 0.5);

		if (!tally->count)
			continue;
		print_tally(out, names[i], tally, summary->time_ns);
		fprintf(out, "%s%.*s\n", bar ? " " : "", bar, BAR);
	}
}

static void print_worst(const struct summary *summary, FILE *out)
{
	fputs("worst ranks\n", out);
	for (size_t i = 0; i < SUMMARY_WORST && summary->worst[i].wait_ns; i++) {
		const struct rank_times *rank = &summary->worst[i];
		char name[128];

		snprintf(name, sizeof(name), "%" PRIu64 " on %s", rank->rank, rank->host);
		fprintf(out, "  %-39.39s %10.3f %6.1f%%\n", name, seconds(rank->wait_ns),
			percent(rank->wait_ns, rank->time_ns));
	}
}

static uint64_t count_of_all(const struct rows *rows)
{
	uint64_t all = 0;

	for (size_t i = 0; i < rows->count; i++)
		add(&all, rows->at[i].tally.count);
	return all;
}

static void print_paths(const struct rows *paths, FILE *out)
{
	const uint64_t operations = count_of_all(paths);

	if (!operations) {
		fputs("paths:   only the MPI's own\n", out);
		return;
	}
	fprintf(out, "paths:   of %" PRIu64 " operation%s", operations, plural(operations));
	for (size_t i = 0; i < paths->count; i++)
		fprintf(out, ",%s%s %.1f%%",
			i % PATHS_IN_A_LINE == PATHS_IN_A_LINE - 1 ? "\n         " : " ",
			paths->at[i].name, percent(paths->at[i].tally.count, operations));
	fputc('\n', out);
}

static void print_windows(const struct summary *summary, FILE *out)
{
	fprintf(out, "windows: %" PRIu64 " on ptrma, %" PRIu64 " left to the MPI\n",
		summary->windows, count_of_all(&summary->left));
	for (size_t i = 0; i < summary->left.count && i < REASONS_SHOWN; i++)
		fprintf(out, "  %" PRIu64 " because a rank %s\n", summary->left.at[i].tally.count,
			summary->left.at[i].name);
}

static void print_saving(const struct summary *summary, FILE *out)
{
	const struct rank_times *worst = &summary->most_stalled;
	const uint64_t saving = summary_saving_ns(summary);
	const uint64_t mean = summary->stall_ns / summary->ranks;

	if (!summary_has_stall(summary)) {
		fputs("No rank stalled on a busy target: " NO_GAIN, out);
		return;
	}
	if (summary->start_ns >= LEAST_NS)
		fprintf(out, "ptrma takes %.2f s to load on this host.\n",
			seconds(summary->start_ns));
	if (worst->stall_ns <= summary->start_ns) {
		fputs("No rank stalled for as long as that: " NO_GAIN, out);
		return;
	}
	if (worst->stall_ns > mean + mean / 4)
		fprintf(out,
			"Rank %" PRIu64
			" stalled for %.2f s, which the job loses if the others wait for it.\n",
			worst->rank, seconds(worst->stall_ns));
	fprintf(out, "With the work shared evenly, ptrma could save at most %.2f s, or %.0f%%.\n",
		seconds(saving), percent(saving, summary->longest_ns));
}

void summary_print(const struct summary *summary, FILE *out)
{
	const bool measured = summary->measured == summary->ranks;

	fprintf(out, "ptrma: %" PRIu64 " rank%s ran %.2f s", summary->ranks, plural(summary->ranks),
		seconds(summary->longest_ns));
	if (!summary->calls.count) {
		fputs(".\nThe job made no window: " NO_GAIN, out);
		return;
	}
	fprintf(out, " %s, %.1f%% of it in window calls.\n",
		measured ? "without ptrma" : "with ptrma",
		percent(summary->wait_ns, summary->time_ns));
	print_calls(summary, out);
	print_lengths(summary, out);
	print_worst(summary, out);
	print_paths(&summary->paths, out);
	print_windows(summary, out);
	if (measured)
		print_saving(summary, out);
}
