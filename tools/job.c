/* SPDX-License-Identifier: MIT */
#include "job.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FORMAT_VERSION 1
#define LINE_START "{\"version\":"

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

json_int_t job_number(const json_t *object, const char *group, const char *name)
{
	json_int_t value = json_integer_value(
		json_object_get(group ? json_object_get(object, group) : object, name));

	return value > 0 ? value : 0;
}

static const char *text_of(const json_t *object, const char *name)
{
	return json_string_value(json_object_get(object, name));
}

/* Returns what is wrong with it, or NULL. */
static const char *add_line(json_t *endpoints, const char *line)
{
	json_t *record = json_loads(line, 0, NULL);
	const char *problem = NULL;

	if (!record)
		return "cut off, or not JSON";
	if (!text_of(record, "endpoint") || !text_of(record, "host") ||
	    !json_is_array(json_object_get(record, "operations")))
		problem = "not an endpoint's statistics";
	else if (job_number(record, NULL, "version") != FORMAT_VERSION)
		problem = "in a format that needs a newer ptrma";
	else if (!json_is_true(json_object_get(
			 json_object_get(endpoints, text_of(record, "endpoint")), "final")))
		json_object_set(endpoints, text_of(record, "endpoint"), record);
	json_decref(record);
	return problem;
}

/* A writer that was killed leaves no newline, so the next one's line may follow on the same. */
static void rescue_tail(json_t *endpoints, const char *line, size_t len)
{
	const char *last = NULL;

	for (const char *at = line + 1;
	     (at = memmem(at, len - (size_t)(at - line), LINE_START, strlen(LINE_START))); at++)
		last = at;
	if (last)
		add_line(endpoints, last);
}

long job_read(json_t *endpoints, const char *path)
{
	FILE *file = strcmp(path, "-") != 0 ? fopen(path, "re") : stdin;
	long number = 0, skipped = 0;
	char *line = NULL;
	size_t room = 0;

	for (ssize_t len; file && (len = getline(&line, &room, file)) > 0;) {
		const char *start =
			!number++ && !strncmp(line, "\xef\xbb\xbf", 3) ? line + 3 : line;
		bool blank = start + strspn(start, " \t\r\n") == line + len;
		const char *problem = blank ? NULL : add_line(endpoints, start);

		if (!problem)
			continue;
		complain("%s:%ld: %s; skipped", path, number, problem);
		rescue_tail(endpoints, line, (size_t)len);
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

static void add_to(json_t *object, const char *name, json_int_t more, bool is_maximum)
{
	json_int_t value = job_number(object, NULL, name);

	if (is_maximum)
		value = more > value ? more : value;
	else if (__builtin_add_overflow(value, more, &value))
		value = LLONG_MAX;
	json_object_set_new(object, name, json_integer(value));
}

static json_t *row_for(json_t *paths, const json_t *entry)
{
	static const char *const names[] = { "link", "path" };
	json_t *fresh = json_object(), *row;
	size_t index;

	for (size_t i = 0; i < COUNT_OF(names); i++) {
		char text[16];

		snprintf(text, sizeof(text), "%s", text_of(entry, names[i]) ?: "?");
		make_printable(text);
		json_object_set_new(fresh, names[i], json_string(text));
	}
	json_array_foreach (paths, index, row) {
		if (json_equal(json_object_get(row, "link"), json_object_get(fresh, "link")) &&
		    json_equal(json_object_get(row, "path"), json_object_get(fresh, "path"))) {
			json_decref(fresh);
			return row;
		}
	}
	json_array_append_new(paths, fresh);
	return fresh;
}

static void add_endpoint(json_t *sum, const json_t *record)
{
	json_t *entry;
	size_t index;

	json_array_foreach (json_object_get(record, "operations"), index, entry) {
		json_t *row = row_for(json_object_get(sum, "paths"), entry);
		bool message = strstr(text_of(entry, "kind") ?: "", "send");
		json_int_t count = job_number(entry, NULL, "count");

		add_to(row, "one_sided", message ? 0 : count, false);
		add_to(row, "messages", message ? count : 0, false);
		add_to(row, "bytes", job_number(entry, NULL, "bytes"), false);
	}
	for (size_t i = 0; i < COUNT_OF(figures); i++)
		add_to(figures[i].group ? json_object_get(sum, figures[i].group) : sum,
		       figures[i].name, job_number(record, figures[i].group, figures[i].name),
		       figures[i].is_maximum);
	add_to(sum, "endpoints", 1, false);
	add_to(sum, "unfinished", json_is_false(json_object_get(record, "final")), false);
}

json_t *job_sum(json_t *endpoints)
{
	json_t *sum = json_pack("{si s[] s{} s{} s{}}", "version", 1, "paths", "locks", "messages",
				"pool");
	json_t *hosts = json_object(), *record;
	const char *id;

	json_object_foreach (endpoints, id, record) {
		add_endpoint(sum, record);
		json_object_set_new(hosts, text_of(record, "host"), json_true());
	}
	add_to(sum, "hosts", (json_int_t)json_object_size(hosts), false);
	json_decref(hosts);
	return sum;
}
