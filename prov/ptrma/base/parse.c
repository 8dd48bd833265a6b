/* SPDX-License-Identifier: MIT */
#include "base/parse.h"

#include "base/util.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define SPACE " \t\r\n"

/* In "a","b" the first quote ends an item, and is no partner of the last. */
static bool opens_an_item(const char *text)
{
	const char *end = strchr(text + 1, text[0]);

	return end[1] && strchr("," SPACE, end[1]);
}

static char *trim(char *text, bool list)
{
	const char *tail = list ? "," SPACE : SPACE;

	for (;;) {
		size_t len;

		text += strspn(text, SPACE);
		len = strlen(text);
		while (len && strchr(tail, text[len - 1]))
			text[--len] = '\0';
		if (len < 2 || !strchr("\"'", text[0]) || text[len - 1] != text[0] ||
		    (list && opens_an_item(text)))
			return text;
		text[len - 1] = '\0';
		text++;
	}
}

char *ptrma_parse_trim(char *text)
{
	return trim(text, false);
}

char *ptrma_parse_trim_list(char *text)
{
	return trim(text, true);
}

char *ptrma_parse_item(char **rest)
{
	char *item = *rest + strspn(*rest, "," SPACE);
	char *end = item + strcspn(item, "," SPACE);

	if (item == end)
		return NULL;
	*rest = *end ? end + 1 : end;
	*end = '\0';
	return ptrma_parse_trim(item);
}

/* The scanners return what follows the thing scanned and any space after it, or NULL. */
static const char *scan_number(const char *text, uint64_t *value)
{
	char *end;

	text += strspn(text, SPACE);
	if (!isdigit((unsigned char)*text))
		return NULL;
	errno = 0;
	*value = strtoull(text, &end, strncasecmp(text, "0x", 2) ? 10 : 16);
	return errno ? NULL : end + strspn(end, SPACE);
}

static const char *scan_range(const char *text, uint64_t *first, uint64_t *last)
{
	text = scan_number(text, first);
	if (!text)
		return NULL;
	*last = *first;
	if (*text == '-' || *text == ':')
		text = scan_number(text + 1, last);
	return *first <= *last ? text : NULL;
}

static bool at_end(const char *text)
{
	return text && !text[strspn(text, "," SPACE)];
}

bool ptrma_parse_number(const char *text, uint64_t *value)
{
	return at_end(scan_number(text, value));
}

bool ptrma_parse_size(const char *text, uint64_t *value)
{
	static const char units[] = "kmg";
	const char *unit;

	text = scan_number(text, value);
	if (!text)
		return false;
	unit = *text ? strchr(units, tolower((unsigned char)*text)) : NULL;
	if (unit) {
		unsigned int shift = 10 * (unsigned int)(unit - units + 1);

		if (*value > UINT64_MAX >> shift)
			return false;
		*value <<= shift;
		text += tolower((unsigned char)text[1]) == 'i' ? 2 : 1;
	}
	return at_end(tolower((unsigned char)*text) == 'b' ? text + 1 : text);
}

bool ptrma_parse_range(const char *text, uint64_t *first, uint64_t *last)
{
	return at_end(scan_range(text, first, last));
}

bool ptrma_parse_cpus(const char *text, cpu_set_t *cpus)
{
	CPU_ZERO(cpus);
	while (!at_end(text)) {
		uint64_t first, last;

		text = scan_range(text + strspn(text, ","), &first, &last);
		if (!text || last >= CPU_SETSIZE)
			return false;
		for (; first <= last; first++)
			CPU_SET(first, cpus);
	}
	return true;
}

size_t ptrma_parse_distance(const char *a, size_t a_len, const char *b)
{
	size_t row[32], b_len = strnlen(b, sizeof(row) / sizeof(*row) - 1);

	for (size_t j = 0; j <= b_len; j++)
		row[j] = j;
	for (size_t i = 0; i < a_len; i++) {
		size_t diagonal = row[0]++;

		for (size_t j = 0; j < b_len; j++) {
			bool differ = tolower((unsigned char)a[i]) != tolower((unsigned char)b[j]);
			size_t best =
				ptrma_min(diagonal + differ, ptrma_min(row[j], row[j + 1]) + 1);

			diagonal = row[j + 1];
			row[j + 1] = best;
		}
	}
	return row[b_len];
}
