/* SPDX-License-Identifier: MIT */
/* The parsers of settings. */

#include "util/parse.h"
#include "unit.h"
#include "util/util.h"

#include <stdio.h>

struct example {
	const char *text;
	uint64_t value;
};

typedef bool parser(const char *text, uint64_t *value);

static void accepts(parser *parse, const struct example *examples, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		uint64_t value = ~examples[i].value;

		if (!parse(examples[i].text, &value) || value != examples[i].value)
			fail_msg("'%s' is refused or misread", examples[i].text);
	}
}

static void refuses(parser *parse, const char *const *texts, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		uint64_t value;

		if (parse(texts[i], &value))
			fail_msg("'%s' is accepted", texts[i]);
	}
}

static void numbers(void **state)
{
	static const struct example good[] = {
		{ "0", 0 },	{ " 42\t\n", 42 }, { "010", 10 },
		{ "0x1f", 31 }, { "0X1F", 31 },	   { "18446744073709551615", UINT64_MAX },
	};
	static const char *const bad[] = {
		"", " ", "-1", "+1", "1.5", "1 2", "1,2", "1k", "0x", "ten", "18446744073709551616",
	};

	accepts(ptrma_parse_number, good, count_of(good));
	refuses(ptrma_parse_number, bad, count_of(bad));
}

static void sizes(void **state)
{
	static const struct example good[] = {
		{ "65536", 65536 },	  { "0x10000", 65536 },
		{ "64k", 65536 },	  { "64KB", 65536 },
		{ "64 KiB", 65536 },	  { "512b", 512 },
		{ "2m", 2 << 20 },	  { "17179869183G", UINT64_MAX << 30 },
		{ "1.5M", 3 << 19 },	  { ".5 GiB", 1 << 29 },
		{ "1.1k", 1126 },	  { "1T", 1ULL << 40 },
		{ "1e6", 1000000 },	  { "2.5E+06", 2500000 },
		{ "1,000,000", 1000000 }, { "65,536", 65536 },
		{ "1,024.5k", 1049088 },  { "1,024,", 1024 },
	};
	static const char *const bad[] = {
		"",	 "k",	      "-1k",	"1p",		"1kk",
		"1ib",	 "1kbb",      "1k 2",	"17179869184g", ".",
		".k",	 "1e",	      "1e20",	"1e-1",		"1.5",
		"4.096", "1.000.000", "1,5M",	"1,500M",	"0,500",
		"1,00",	 "1000,000",  "1,0000", "0x1.8k",	"inf",
	};

	accepts(ptrma_parse_size, good, count_of(good));
	refuses(ptrma_parse_size, bad, count_of(bad));
}

static bool duration_or_seconds(const char *text, uint64_t *value)
{
	return ptrma_parse_duration(text, PTRMA_SECOND, value);
}

static void durations(void **state)
{
	static const struct example good[] = {
		{ "0", 0 },
		{ "30", 30 * PTRMA_SECOND },
		{ "0x10", 16 * PTRMA_SECOND },
		{ "1.5", 1500 * PTRMA_MS },
		{ "30s", 30 * PTRMA_SECOND },
		{ "30 Seconds", 30 * PTRMA_SECOND },
		{ "2min", 120 * PTRMA_SECOND },
		{ "2m", 120 * PTRMA_SECOND },
		{ "2 mins,", 120 * PTRMA_SECOND },
		{ "1.5 min", 90 * PTRMA_SECOND },
		{ "2ms", 2 * PTRMA_MS },
		{ "2MS", 2 * PTRMA_MS },
		{ "100us", 100 * PTRMA_US },
		{ "100 \u00b5s", 100 * PTRMA_US },
		{ "7ns", 7 },
		{ "1e-4s", 100 * PTRMA_US },
		{ "0.1s", 100 * PTRMA_MS },
		{ "1h", 3600 * PTRMA_SECOND },
		{ "1h30m", 5400 * PTRMA_SECOND },
		{ "1 min 30 s", 90 * PTRMA_SECOND },
		{ "1 day", 86400 * PTRMA_SECOND },
		{ "1,000,000us", PTRMA_SECOND },
	};
	static const char *const bad[] = {
		"",	  "s",	  "-1s",     "1k",  "1 2", "1min 30", "1,5s",	     "1,500",
		"1,500s", "1:30", "1 month", "1ss", "1mi", "1e11",    "1e10s 1e10s",
	};

	accepts(duration_or_seconds, good, count_of(good));
	refuses(duration_or_seconds, bad, count_of(bad));
}

/* 7-9 becomes 7009. */
static bool range_as_number(const char *text, uint64_t *value)
{
	uint64_t first, last;

	if (!ptrma_parse_range(text, &first, &last))
		return false;
	*value = 1000 * first + last;
	return true;
}

static void ranges(void **state)
{
	static const struct example good[] = {
		{ "7", 7007 },	     { "7-9", 7009 }, { "7:9", 7009 },
		{ " 7 - 9 ", 7009 }, { "7-7", 7007 },
	};
	static const char *const bad[] = { "", "-", "7-", "-9", "9-7", "7--9", "7-8-9", "7,9" };

	accepts(range_as_number, good, count_of(good));
	refuses(range_as_number, bad, count_of(bad));
}

static bool cpus_as_mask(const char *text, uint64_t *mask)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(62, &cpus);
	if (!ptrma_parse_cpus(text, &cpus))
		return false;
	*mask = 0;
	for (int cpu = 0; cpu < 64; cpu++)
		*mask |= (uint64_t) !!CPU_ISSET(cpu, &cpus) << cpu;
	return true;
}

static void cpu_lists(void **state)
{
	static const struct example good[] = {
		{ "3", 0x8 }, { "0,4-7", 0xf1 }, { "0, 2 3,", 0xd }, { "1-2,2-3", 0xe }, { "", 0 },
	};
	static const char *const bad[] = { "all", "1,x", "3-1", "1-", "0-18446744073709551615" };
	cpu_set_t cpus;
	char text[32];

	accepts(cpus_as_mask, good, count_of(good));
	refuses(cpus_as_mask, bad, count_of(bad));
	snprintf(text, sizeof(text), "0-%d", CPU_SETSIZE - 1);
	assert_true(ptrma_parse_cpus(text, &cpus));
	assert_int_equal(CPU_COUNT(&cpus), CPU_SETSIZE);
	snprintf(text, sizeof(text), "%d", CPU_SETSIZE);
	assert_false(ptrma_parse_cpus(text, &cpus));
}

static void trimming(void **state)
{
	char examples[][2][16] = {
		{ "", "" },	    { " \t\r\n", "" },	    { " a b ", "a b" }, { "\"a\"", "a" },
		{ "''", "" },	    { " \" 'a' \" ", "a" }, { "\"a'", "\"a'" }, { "'", "'" },
		{ "a'b'", "a'b'" }, { "'bob's'", "bob's" }, { "a,", "a," },
	};

	for (size_t i = 0; i < count_of(examples); i++)
		assert_string_equal(ptrma_parse_trim(examples[i][0]), examples[i][1]);
}

static void list_items(void **state)
{
	static const char *const items[] = { "shm", "tcp", "self", "::1" };
	char text[] = ", shm,,'tcp'\tself , ::1", *rest = text;

	for (size_t i = 0; i < count_of(items); i++) {
		const char *item = ptrma_parse_item(&rest);

		assert_non_null(item);
		assert_string_equal(item, items[i]);
	}
	assert_null(ptrma_parse_item(&rest));
	assert_null(ptrma_parse_item(&rest));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(numbers),    cmocka_unit_test(sizes),
		cmocka_unit_test(durations),  cmocka_unit_test(ranges),
		cmocka_unit_test(cpu_lists),  cmocka_unit_test(trimming),
		cmocka_unit_test(list_items),
	};

	return run_unit_tests(tests);
}
