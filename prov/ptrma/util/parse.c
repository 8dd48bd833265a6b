/* SPDX-License-Identifier: MIT */
#include "util/parse.h"

#include "util/util.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define SPACE " \t\r\n"
#define DIGITS "0123456789"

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

struct ptrma_choices ptrma_parse_choices(char *text)
{
	return (struct ptrma_choices){ text, text[strspn(text, ",\"'" SPACE)] == '^' };
}

char *ptrma_parse_choice(struct ptrma_choices *choices)
{
	for (char *item; (item = ptrma_parse_item(&choices->rest));) {
		if (!choices->excluded || *item != '^')
			return item;
		if (item[1])
			return ptrma_parse_trim(item + 1);
	}
	return NULL;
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

/* digits * 10^exponent. Not strtod(), which follows the application's locale, and rounds. */
struct amount {
	uint64_t digits;
	int exponent;
	bool has_point;
	unsigned int commas;
};

static const char *scan_digits(const char *text, size_t count, uint64_t *digits)
{
	for (; count; count--, text++) {
		if (__builtin_mul_overflow(*digits, 10, digits) ||
		    __builtin_add_overflow(*digits, *text - '0', digits))
			return NULL;
	}
	return text;
}

static const char *scan_exponent(const char *text, struct amount *amount)
{
	size_t sign, count;

	if (tolower((unsigned char)*text) != 'e')
		return text;
	sign = text[1] == '+' || text[1] == '-';
	count = strspn(text + 1 + sign, DIGITS);
	if (!count || count > 2)
		return NULL;
	amount->exponent += (int)strtol(text + 1, NULL, 10);
	return text + 1 + sign + count;
}

static const char *scan_amount(const char *text, struct amount *amount)
{
	size_t whole, fraction = 0;
	bool may_group;

	*amount = (struct amount){ 0 };
	text += strspn(text, SPACE);
	if (!strncasecmp(text, "0x", 2))
		return scan_number(text, &amount->digits);
	whole = strspn(text, DIGITS);
	may_group = whole && whole <= 3 && *text != '0';
	text = scan_digits(text, whole, &amount->digits);
	for (; text && may_group && *text == ',' && strspn(text + 1, DIGITS) == 3; amount->commas++)
		text = scan_digits(text + 1, 3, &amount->digits);
	if (text && *text == '.') {
		fraction = strspn(text + 1, DIGITS);
		amount->has_point = true;
		amount->exponent = -(int)fraction;
		text = scan_digits(text + 1, fraction, &amount->digits);
	}
	text = text && whole + fraction ? scan_exponent(text, amount) : NULL;
	return text ? text + strspn(text, SPACE) : NULL;
}

/* Rounds down. False on overflow, and for 1,500, which is 1.5 in half of the world. */
static bool multiply(const struct amount *amount, uint64_t unit, uint64_t *value)
{
	__uint128_t product = (__uint128_t)amount->digits * unit;

	for (int i = amount->exponent; i < 0; i++)
		product /= 10;
	for (int i = 0; i < amount->exponent && product <= UINT64_MAX; i++)
		product *= 10;
	*value = (uint64_t)product;
	return product <= UINT64_MAX && (unit == 1 || amount->commas != 1 || amount->has_point);
}

bool ptrma_parse_size(const char *text, uint64_t *value)
{
	static const char units[] = "kmgt";
	struct amount amount;
	uint64_t factor = 1;
	const char *unit;

	text = scan_amount(text, &amount);
	if (!text)
		return false;
	unit = *text ? strchr(units, tolower((unsigned char)*text)) : NULL;
	if (unit) {
		factor <<= 10 * (unit - units + 1);
		text += tolower((unsigned char)text[1]) == 'i' ? 2 : 1;
	} else if (amount.exponent < 0) {
		/* Nothing is counted in halves, and 4.096 may mean thousands. */
		return false;
	}
	return at_end(tolower((unsigned char)*text) == 'b' ? text + 1 : text) &&
	       multiply(&amount, factor, value);
}

static const char *scan_time_unit(const char *text, uint64_t *unit)
{
	static const struct {
		uint64_t ns;
		const char *names[7];
	} units[] = {
		{ 1, { "ns", "nsec", "nanosecond" } },
		/* The micro sign and the Greek letter. */
		{ PTRMA_US, { "us", "\u00b5s", "\u03bcs", "usec", "microsecond" } },
		{ PTRMA_MS, { "ms", "msec", "millisecond" } },
		{ PTRMA_SECOND, { "s", "sec", "second" } },
		{ 60 * PTRMA_SECOND, { "m", "min", "minute" } },
		{ 3600 * PTRMA_SECOND, { "h", "hr", "hour" } },
		{ 86400 * PTRMA_SECOND, { "d", "day" } },
	};
	size_t len = strcspn(text, DIGITS "," SPACE);
	/* "ms" is no plural of "m". */
	size_t stem = len > 2 && tolower((unsigned char)text[len - 1]) == 's' ? len - 1 : len;

	for (size_t i = 0; i < count_of(units); i++) {
		for (const char *const *name = units[i].names; *name; name++) {
			size_t own = strlen(*name);

			if ((own == len || own == stem) && !strncasecmp(text, *name, own)) {
				*unit = units[i].ns;
				return text + len;
			}
		}
	}
	return NULL;
}

bool ptrma_parse_duration(const char *text, uint64_t unit, uint64_t *value)
{
	struct amount amount;

	if (at_end(scan_amount(text, &amount)))
		return multiply(&amount, unit, value);
	*value = 0;
	do {
		uint64_t part;

		text = scan_amount(text, &amount);
		text = text ? scan_time_unit(text, &unit) : NULL;
		if (!text || !multiply(&amount, unit, &part) ||
		    __builtin_add_overflow(*value, part, value))
			return false;
	} while (!at_end(text));
	return true;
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
