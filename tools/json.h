/* SPDX-License-Identifier: MIT */
/* What the commands add to jansson. */
#ifndef PTRMA_TOOL_JSON_H
#define PTRMA_TOOL_JSON_H

#include <jansson.h>

/* 0 if it is missing or negative. `group` may be NULL. */
json_int_t number_in(const json_t *object, const char *group, const char *name);

/* Prints the document and drops it. */
void print_json(json_t *document);

#endif
