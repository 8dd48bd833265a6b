/* SPDX-License-Identifier: MIT */
/* Settings as people type them. Each parser returns false for text that it does not understand. */
#ifndef PTRMA_UTIL_PARSE_H
#define PTRMA_UTIL_PARSE_H

#include <sched.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Strips white space and enclosing quotes, in place. */
char *ptrma_parse_trim(char *text);
/* And trailing commas. */
char *ptrma_parse_trim_list(char *text);

/* The next item of a list separated by commas or white space, cut out in place; NULL at the end. */
char *ptrma_parse_item(char **rest);

/* The same for a list that a ^ before its first item turns into one of exclusions. */
struct ptrma_choices {
	char *rest;
	bool excluded;
};

struct ptrma_choices ptrma_parse_choices(char *text);
char *ptrma_parse_choice(struct ptrma_choices *choices);

/* Decimal or 0x hexadecimal. */
bool ptrma_parse_number(const char *text, uint64_t *value);

/*
 * A size or a count: also 1e6, 1,000,000 and 1.5M. The units are k, m, g and t, with or without "b"
 * or "ib", and all binary.
 */
bool ptrma_parse_size(const char *text, uint64_t *value);

/* "30s", "1.5 min" or "1h 30m", in nanoseconds. A bare number counts in `unit`. */
bool ptrma_parse_duration(const char *text, uint64_t unit, uint64_t *value);

/* How many letters must be inserted, dropped or changed; case does not count. `b` is short. */
size_t ptrma_parse_distance(const char *a, size_t a_len, const char *b);

/* "7" or "7-9". */
bool ptrma_parse_range(const char *text, uint64_t *first, uint64_t *last);

/* "0,4-7". */
bool ptrma_parse_cpus(const char *text, cpu_set_t *cpus);

#endif
