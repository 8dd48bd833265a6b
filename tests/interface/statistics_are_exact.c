/* SPDX-License-Identifier: MIT */
/* The figures that the other tests rely on are exact, and reach the file. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../support/pair.h"

static void assert_row(const json_t *stats, const char *kind, uint64_t count, uint64_t bytes)
{
	struct rows rows = { config->link, config->paths, kind };

	assert_int_equal(stats_sum(stats, rows, "count"), count);
	assert_int_equal(stats_sum(stats, rows, "bytes"), bytes);
}

static void operations_are_counted_by_kind(void)
{
	uint32_t zeros[5] = { 0 }, result[5];
	struct pair p;
	json_t *stats;

	pair_open(&p, 200 * KIB, NULL);
	stats = stats_read(&p.origin);
	assert_int_equal(json_array_size(json_object_get(stats, "operations")), 0);
	json_decref(stats);

	assert_ok(fi_inject_write(p.ep, p.model, 1, p.addr, 0, p.key));
	assert_ok(fi_atomic(p.ep, zeros, 2, NULL, p.addr, 0, p.key, FI_UINT32, FI_SUM, NULL));
	assert_ok(fi_fetch_atomic(p.ep, zeros, 3, NULL, result, NULL, p.addr, 0, p.key, FI_UINT32,
				  FI_SUM, NULL));
	await(&p.origin, 2);
	assert_ok(fi_compare_atomic(p.ep, zeros, 5, NULL, zeros, NULL, result, NULL, p.addr, 0,
				    p.key, FI_UINT32, FI_CSWAP, NULL));
	await(&p.origin, 1);
	pair_write(&p, 0, 200 * KIB);
	pair_read(&p, 0, 7);
	assert_ok(fi_write(p.ep, zeros, 4, NULL, p.addr, 0, ~p.key, NULL));
	await_entry(&p.origin, NULL, FI_ENOKEY);

	stats = stats_read(&p.origin);
	assert_row(stats, "write", 2, 200 * KIB + 1);
	assert_row(stats, "read", 1, 7);
	assert_row(stats, "atomic", 1, 8);
	assert_row(stats, "fetch_atomic", 1, 12);
	assert_row(stats, "compare_atomic", 1, 20);
	assert_int_equal(stats_number(stats, "errors"), 1);
	json_decref(stats);
	pair_close(&p);
}

static void small_buffer_is_not_written(void)
{
	char text[4096];
	size_t needed = 0, len;
	struct pair p;

	pair_open(&p, 8, NULL);
	assert_pair_works(&p);
	assert_returns(fi_ptrma_stats(p.ep, NULL, &needed), -FI_ETOOSMALL);
	assert_in_range(needed, 2, sizeof(text));

	memset(text, '!', sizeof(text));
	len = needed / 2;
	assert_returns(fi_ptrma_stats(p.ep, text, &len), -FI_ETOOSMALL);
	assert_int_equal(text[0], '!');
	len = sizeof(text);
	assert_ok(fi_ptrma_stats(p.ep, text, &len));
	assert_int_equal(len, strlen(text) + 1);
	pair_close(&p);
}

/* Every field that the manual promises to keep. */
static json_t *read_line(FILE *file, pid_t pid)
{
	static const char *const numbers[] = { "errors",	"served",	   "connections",
					       "frames_sent",	"frames_received", "doorbells",
					       "socket_writes", "wakeups" };
	char line[4096];
	json_t *stats;

	assert_non_null(fgets(line, sizeof(line), file));
	stats = json_loads(line, JSON_REJECT_DUPLICATES, NULL);
	assert_non_null(stats);
	assert_int_equal(stats_number(stats, "version"), 1);
	if (pid)
		assert_int_equal(stats_number(stats, "pid"), pid);
	assert_non_null(json_string_value(json_object_get(stats, "host")));
	assert_non_null(json_string_value(json_object_get(stats, "endpoint")));
	for (size_t i = 0; i < COUNT_OF(numbers); i++)
		stats_number(stats, numbers[i]);
	assert_true(stats_number(json_object_get(stats, "pool"), "high_water") <=
		    stats_number(json_object_get(stats, "pool"), "slots"));
	return stats;
}

static void each_endpoint_appends_a_line_as_it_opens_and_closes(void)
{
	FILE *file = tmpfile();
	char path[32], first[16];
	pid_t target_pid;
	json_t *stats;
	struct pair p;

	/* A file without a name leaves nothing behind if the test fails. */
	if (!file)
		fail_test("no temporary file");
	fputs("earlier\n", file);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fileno(file));
	setenv("FI_PTRMA_STATS", path, 1);
	fflush(file);

	pair_open(&p, 8, NULL);
	target_pid = p.target.pid;
	assert_pair_works(&p);
	pair_close(&p);

	rewind(file);
	assert_non_null(fgets(first, sizeof(first), file));
	assert_string_equal(first, "earlier\n");
	/* The two open side by side, and so in either order. */
	for (int i = 0; i < (target_pid ? 2 : 1); i++) {
		stats = read_line(file, 0);
		assert_row(stats, NULL, 0, 0);
		assert_true(json_is_false(json_object_get(stats, "final")));
		json_decref(stats);
	}
	stats = read_line(file, getpid());
	assert_row(stats, NULL, 3, 24);
	assert_true(json_is_true(json_object_get(stats, "final")));
	json_decref(stats);
	if (target_pid) {
		stats = read_line(file, target_pid);
		assert_row(stats, NULL, 0, 0);
		assert_int_equal(stats_number(stats, "connections"), 1);
		json_decref(stats);
	}
	assert_int_equal(fgetc(file), EOF);
	fclose(file);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(operations_are_counted_by_kind),
		TEST(small_buffer_is_not_written),
		RDM_TEST(each_endpoint_appends_a_line_as_it_opens_and_closes),
	};

	return run_behaviour(argc, argv, tests, COUNT_OF(tests));
}
