/* SPDX-License-Identifier: MIT */
#include "hints.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static bool is_boolean(const char *value)
{
	return !strcmp(value, "true") || !strcmp(value, "false");
}

static bool is_ordering(const char *value)
{
	if (!strcmp(value, "none"))
		return true;
	for (;; value += sizeof("rar")) {
		if (strcspn(value, ",") != 3 || !strchr("rw", value[0]) || value[1] != 'a' ||
		    !strchr("rw", value[2]))
			return false;
		if (!value[3])
			return true;
	}
}

static bool is_ops(const char *value)
{
	return !strcmp(value, "same_op") || !strcmp(value, "same_op_no_op");
}

static bool is_number(const char *value)
{
	char *end;

	return strtoll(value, &end, 10) >= 0 && end != value && !*end;
}

static bool is_power_of_two(const char *value)
{
	return is_number(value) && __builtin_popcountll(strtoll(value, NULL, 10)) == 1;
}

static const struct {
	const char *key, *initial;
	bool (*is_valid)(const char *value);
} keys[HINT_COUNT] = {
	[HINT_NO_LOCKS] = { "no_locks", "false", is_boolean },
	[HINT_ORDERING] = { "accumulate_ordering", "rar,raw,war,waw", is_ordering },
	[HINT_OPS] = { "accumulate_ops", "same_op_no_op", is_ops },
	[HINT_GRANULARITY] = { "mpi_accumulate_granularity", "0", is_number },
	[HINT_SAME_SIZE] = { "same_size", "false", is_boolean },
	[HINT_SAME_UNIT] = { "same_disp_unit", "false", is_boolean },
	[HINT_ALIGNMENT] = { "mpi_minimum_memory_alignment", "", is_power_of_two },
};

/* Reads the hints before `end` from the info. An invalid value is ignored, as the standard says. */
static void read_hints(struct hints *hints, MPI_Info info, enum hint end)
{
	char value[MPI_MAX_INFO_VAL + 1];

	for (enum hint hint = 0; info != MPI_INFO_NULL && hint < end; hint++) {
		size_t len = 0;
		int found = false;

		if (NEXT(PMPI_Info_get)(info, keys[hint].key, MPI_MAX_INFO_VAL, value, &found) ||
		    !found)
			continue;
		for (const char *at = value; *at; at++) {
			if (!isspace((unsigned char)*at))
				value[len++] = *at;
		}
		value[len] = '\0';
		if (len < HINT_VALUE_MAX && keys[hint].is_valid(value))
			memcpy(hints->values[hint], value, len + 1);
	}
}

void hints_init(struct hints *hints, MPI_Info info, int flavor)
{
	for (enum hint hint = 0; hint < HINT_COUNT; hint++)
		memcpy(hints->values[hint], keys[hint].initial, strlen(keys[hint].initial) + 1);
	read_hints(hints, info, flavor == MPI_WIN_FLAVOR_ALLOCATE ? HINT_COUNT : HINT_ALIGNMENT);
}

size_t hints_alignment(const struct hints *hints)
{
	return strtoull(hints->values[HINT_ALIGNMENT], NULL, 10);
}

void hints_update(struct hints *hints, MPI_Info info)
{
	read_hints(hints, info, HINT_SAME_SIZE);
}

int hints_to_info(const struct hints *hints, MPI_Info info)
{
	int ret = MPI_SUCCESS;

	for (enum hint hint = 0; hint < HINT_COUNT && !ret; hint++) {
		if (*hints->values[hint])
			ret = NEXT(PMPI_Info_set)(info, keys[hint].key, hints->values[hint]);
	}
	return ret;
}
