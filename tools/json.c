/* SPDX-License-Identifier: MIT */
#include "json.h"

#include <stdio.h>

json_int_t number_in(const json_t *object, const char *group, const char *name)
{
	json_int_t value = json_integer_value(
		json_object_get(group ? json_object_get(object, group) : object, name));

	return value > 0 ? value : 0;
}

void print_json(json_t *document)
{
	json_dumpf(document, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(4));
	putchar('\n');
	json_decref(document);
}
