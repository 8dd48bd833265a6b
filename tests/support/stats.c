/* SPDX-License-Identifier: MIT */
#include "stats.h"

#include <stdio.h>
#include <string.h>

#include "runner.h"

struct query {
	char name[32];
	uint64_t value;
};

json_t *stats_read(struct node *node)
{
	char text[8192];
	size_t len = sizeof(text);
	json_error_t error;
	json_t *stats;

	assert_ok(fi_ptrma_stats(node->ep, text, &len));
	stats = json_loads(text, JSON_REJECT_DUPLICATES, &error);
	if (!stats)
		fail_test("%s in %s", error.text, text);
	return stats;
}

uint64_t stats_number(const json_t *object, const char *name)
{
	const json_t *value = json_object_get(object, name);

	if (!json_is_integer(value))
		fail_test("the statistics have no number '%s'", name);
	return json_integer_value(value);
}

static bool selects(const char *list, const json_t *row, const char *column)
{
	const char *word = json_string_value(json_object_get(row, column));

	if (!word)
		fail_test("a row of the statistics has no '%s'", column);
	if (!list)
		return true;
	for (size_t len; *list; list += len + (list[len] == ',')) {
		len = strcspn(list, ",");
		if (len == strlen(word) && !strncmp(list, word, len))
			return true;
	}
	return false;
}

uint64_t stats_sum(const json_t *stats, struct rows rows, const char *column)
{
	const json_t *operations = json_object_get(stats, "operations");
	uint64_t sum = 0;

	assert_true(json_is_array(operations));
	for (size_t i = 0; i < json_array_size(operations); i++) {
		const json_t *row = json_array_get(operations, i);

		if (selects(rows.link, row, "link") && selects(rows.path, row, "path") &&
		    selects(rows.kind, row, "kind"))
			sum += stats_number(row, column);
	}
	return sum;
}

uint64_t stat_of(struct node *node, const char *name)
{
	json_t *stats = stats_read(node), *pool = json_object_get(stats, "pool");
	uint64_t value = stats_number(json_object_get(pool, name) ? pool : stats, name);

	json_decref(stats);
	return value;
}

static void do_query(struct node *node, void *arg)
{
	struct query *query = arg;

	query->value = stat_of(node, query->name);
}

uint64_t stat_of_peer(struct peer *peer, const char *name)
{
	struct query query = { 0 };

	snprintf(query.name, sizeof(query.name), "%s", name);
	peer_call(peer, do_query, &query, sizeof(query));
	return query.value;
}

uint64_t ops_on(struct node *node, const char *link, const char *paths)
{
	json_t *stats = stats_read(node);
	uint64_t count = stats_sum(stats, (struct rows){ .link = link, .path = paths }, "count");

	json_decref(stats);
	return count;
}

void assert_route(struct node *node, const char *link, const char *paths)
{
	json_t *stats = stats_read(node);

	if (stats_sum(stats, (struct rows){ .link = link, .path = paths }, "count") !=
	    stats_sum(stats, (struct rows){ 0 }, "count"))
		fail_test("expected only %s on %s: %s", paths ? paths : "operations", link,
			  json_dumps(stats, JSON_COMPACT));
	json_decref(stats);
}
