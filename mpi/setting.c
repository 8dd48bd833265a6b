/* SPDX-License-Identifier: MIT */
#include "setting.h"

#include "error.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* Around a value, as in the provider's settings. */
#define PADDING " \t\r\n\"',"

static bool is_among(const char *value, const char *const *words)
{
	value += strspn(value, PADDING);
	for (; *words; words++) {
		size_t len = strlen(*words);

		if (!strncasecmp(value, *words, len) && !value[len + strspn(value + len, PADDING)])
			return true;
	}
	return false;
}

static void refuse(const char *name, const char *value)
{
	static atomic_flag said = ATOMIC_FLAG_INIT;
	char printable[64] = "";

	for (size_t i = 0; value[i] && i < sizeof(printable) - 1; i++)
		printable[i] = isprint((unsigned char)value[i]) ? value[i] : '?';
	if (!atomic_flag_test_and_set(&said))
		SAY("%s=%s is refused, and 0 is used; allowed: 0, 1, no, yes, "
		    "false, true, off, on",
		    name, printable);
}

bool setting_is_on(const char *name)
{
	static const char *const on[] = { "1", "y", "yes", "true", "on", NULL };
	static const char *const off[] = { "", "0", "n", "no", "false", "off", NULL };
	const char *value = getenv(name);

	if (!value || is_among(value, off))
		return false;
	if (is_among(value, on))
		return true;
	refuse(name, value);
	return false;
}
