/* SPDX-License-Identifier: MIT */
#include "job.h"

#include "timings.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define uthash_malloc(size) allocate(size)
#include <uthash.h>

#define FORMAT_VERSION 1
#define LINE_START "{\"version\":"
/* A line with every row has about 10 KiB. */
#define LINE_LIMIT ((size_t)256 * 1024)
#define LINE_LIMIT_TEXT "256 KiB"

static const struct {
	const char *group, *name;
	bool is_maximum;
} figures[] = {
	{ NULL, "errors", false },	     { "locks", "direct", false },
	{ "locks", "queued", false },	     { "locks", "bundled_operations", false },
	{ "locks", "waits", false },	     { "locks", "wait_us", false },
	{ "messages", "received", false },   { "messages", "rendezvous", false },
	{ "messages", "unexpected", false }, { "messages", "unexpected_high_water", true },
	{ "pool", "slot_size", true },	     { "pool", "slots", true },
	{ "pool", "high_water", true },	     { "pool", "slot_waits", false },
};

/* The operations on one path. */
struct path {
	char link[16], path[16];
	json_int_t one_sided, messages, bytes;
};

struct paths {
	struct path *at;
	size_t count;
};

/* What the sum needs of an endpoint's last line. The parsed line takes 20 times as much. */
struct endpoint {
	UT_hash_handle hh;
	struct paths rows;
	json_int_t figures[COUNT_OF(figures)];
	bool final, unfinished; /* neither, if the line does not say */
	bool is_rank;		/* the line has a rank's timings, and stands for no endpoint */
	char id[];
};

struct line {
	size_t len;
	bool overlong; /* and `text` is only its end */
	char text[LINE_LIMIT + 1];
};

static const char *text_of(const json_t *object, const char *name)
{
	return json_string_value(json_object_get(object, name));
}

static json_int_t saturated_sum(json_int_t a, json_int_t b)
{
	return __builtin_add_overflow(a, b, &a) ? LLONG_MAX : a;
}

static void add_row(struct paths *rows, const struct path *more)
{
	for (size_t i = 0; i < rows->count; i++) {
		struct path *row = &rows->at[i];

		if (strcmp(row->link, more->link) != 0 || strcmp(row->path, more->path) != 0)
			continue;
		row->one_sided = saturated_sum(row->one_sided, more->one_sided);
		row->messages = saturated_sum(row->messages, more->messages);
		row->bytes = saturated_sum(row->bytes, more->bytes);
		return;
	}
	rows->at = reallocate(rows->at, (rows->count + 1) * sizeof(*more));
	rows->at[rows->count++] = *more;
}

static struct path row_of(const json_t *entry)
{
	struct path row = { .bytes = number_in(entry, NULL, "bytes") };
	bool message = strstr(text_of(entry, "kind") ?: "", "send");

	*(message ? &row.messages : &row.one_sided) = number_in(entry, NULL, "count");
	snprintf(row.link, sizeof(row.link), "%s", text_of(entry, "link") ?: "?");
	snprintf(row.path, sizeof(row.path), "%s", text_of(entry, "path") ?: "?");
	make_printable(row.link);
	make_printable(row.path);
	return row;
}

static struct endpoint *endpoint_for(struct job *job, const char *id)
{
	size_t len = strlen(id);
	struct endpoint *endpoint;

	HASH_FIND(hh, job->endpoints, id, len, endpoint);
	if (!endpoint) {
		endpoint = allocate(sizeof(*endpoint) + len + 1);
		memset(endpoint, 0, sizeof(*endpoint));
		memcpy(endpoint->id, id, len + 1);
		HASH_ADD_KEYPTR(hh, job->endpoints, endpoint->id, len, endpoint);
	}
	return endpoint;
}

static void add_record(struct job *job, const json_t *record)
{
	struct endpoint *endpoint = endpoint_for(job, text_of(record, "endpoint"));
	const json_t *timings = json_object_get(record, "mpi");
	json_t *entry;
	size_t index;

	if (endpoint->final)
		return;
	endpoint->final = json_is_true(json_object_get(record, "final"));
	endpoint->unfinished = json_is_false(json_object_get(record, "final"));
	endpoint->is_rank = timings;
	if (timings && endpoint->final)
		timings_add(&job->timings, timings, text_of(record, "host"));
	for (size_t i = 0; i < COUNT_OF(figures); i++)
		endpoint->figures[i] = number_in(record, figures[i].group, figures[i].name);
	endpoint->rows.count = 0;
	json_array_foreach (json_object_get(record, "operations"), index, entry) {
		struct path row = row_of(entry);

		add_row(&endpoint->rows, &row);
	}
	if (!job->hosts)
		job->hosts = json_object();
	json_object_set_new(job->hosts, text_of(record, "host"), json_true());
}

/* Returns what is wrong with the text from `start` on, or NULL. */
static const char *add_line(struct job *job, const struct line *line, const char *start)
{
	json_t *record = json_loadb(start, (size_t)(line->text + line->len - start), 0, NULL);
	const char *problem = NULL;

	if (!record)
		return "cut off, or not JSON";
	if (!text_of(record, "endpoint") || !text_of(record, "host") ||
	    !json_is_array(json_object_get(record, "operations")))
		problem = "not an endpoint's statistics";
	else if (number_in(record, NULL, "version") != FORMAT_VERSION)
		problem = "in a format that needs a newer ptrma";
	else
		add_record(job, record);
	json_decref(record);
	return problem;
}

/* A writer that was killed leaves no newline, so the next one's line may follow on the same. */
static void rescue_tail(struct job *job, const struct line *line)
{
	const char *end = line->text + line->len, *last = NULL;

	for (const char *at = line->text + 1;
	     (at = memmem(at, (size_t)(end - at), LINE_START, strlen(LINE_START))); at++)
		last = at;
	if (last)
		add_line(job, line, last);
}

/* getline() would hold a line of any length. False at the file's end. */
static bool read_line(FILE *file, struct line *line)
{
	line->len = 0;
	line->overlong = false;
	for (int c = 0; c != '\n' && (c = getc_unlocked(file)) != EOF;) {
		if (line->len == LINE_LIMIT) {
			line->len /= 2;
			memcpy(line->text, line->text + line->len, line->len);
			line->overlong = true;
		}
		line->text[line->len++] = (char)c;
	}
	line->text[line->len] = '\0';
	return line->len;
}

long job_read(struct job *job, const char *path)
{
	struct line *line = allocate(sizeof(*line));
	FILE *file = strcmp(path, "-") != 0 ? fopen(path, "re") : stdin;
	long number = 0, skipped = 0;

	while (file && read_line(file, line)) {
		bool has_bom = !number++ && !strncmp(line->text, "\xef\xbb\xbf", 3);
		const char *start = line->text + (has_bom ? 3 : 0), *problem = NULL;

		if (line->overlong)
			problem = "longer than " LINE_LIMIT_TEXT;
		else if (start + strspn(start, " \t\r\n") != line->text + line->len)
			problem = add_line(job, line, start);
		if (!problem)
			continue;
		complain("%s:%ld: %s; skipped", path, number, problem);
		rescue_tail(job, line);
		skipped++;
	}
	if (!file || ferror(file)) {
		complain("%s: %s", path, strerror(errno));
		skipped = -1;
	}
	free(line);
	if (file && file != stdin)
		fclose(file);
	return skipped;
}

static json_t *paths_of(const struct job *job)
{
	json_t *paths = json_array();
	struct paths rows = { 0 };

	for (const struct endpoint *each = job->endpoints; each; each = each->hh.next) {
		for (size_t i = 0; i < each->rows.count; i++)
			add_row(&rows, &each->rows.at[i]);
	}
	for (size_t i = 0; i < rows.count; i++) {
		const struct path *row = &rows.at[i];

		json_array_append_new(paths,
				      json_pack("{ss ss sI sI sI}", "link", row->link, "path",
						row->path, "one_sided", row->one_sided, "messages",
						row->messages, "bytes", row->bytes));
	}
	free(rows.at);
	return paths;
}

static json_int_t figure_of(const struct job *job, size_t figure)
{
	json_int_t all = 0;

	for (const struct endpoint *each = job->endpoints; each; each = each->hh.next) {
		if (!figures[figure].is_maximum)
			all = saturated_sum(all, each->figures[figure]);
		else if (each->figures[figure] > all)
			all = each->figures[figure];
	}
	return all;
}

json_t *job_sum(const struct job *job)
{
	json_t *sum = json_pack("{si so s{} s{} s{}}", "version", 1, "paths", paths_of(job),
				"locks", "messages", "pool");
	json_int_t endpoints = 0, unfinished = 0;
	bool aborted = false;

	for (size_t i = 0; i < COUNT_OF(figures); i++)
		json_object_set_new(figures[i].group ? json_object_get(sum, figures[i].group) : sum,
				    figures[i].name, json_integer(figure_of(job, i)));
	for (const struct endpoint *each = job->endpoints; each; each = each->hh.next) {
		endpoints += !each->is_rank;
		unfinished += !each->is_rank && each->unfinished;
		aborted |= each->unfinished;
	}
	json_object_set_new(sum, "ended", json_boolean(!aborted));
	json_object_set_new(sum, "mpi",
			    job->timings.ranks ? timings_sum(&job->timings) : json_null());
	json_object_set_new(sum, "endpoints", json_integer(endpoints));
	json_object_set_new(sum, "unfinished", json_integer(unfinished));
	json_object_set_new(sum, "hosts", json_integer((json_int_t)json_object_size(job->hosts)));
	return sum;
}

void job_free(struct job *job)
{
	struct endpoint *next = job->endpoints;

	/* This frees only the table, and leaves the endpoints linked. */
	HASH_CLEAR(hh, job->endpoints);
	for (struct endpoint *each; (each = next);) {
		next = each->hh.next;
		free(each->rows.at);
		free(each);
	}
	json_decref(job->hosts);
}
