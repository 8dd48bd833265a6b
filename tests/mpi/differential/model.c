// SPDX-License-Identifier: MIT
#include "model.h"

#include "describe.h"

#include <string.h>

#define LARGEST_ELEMENT 32

static long origin_length(const struct operation *operation)
{
	return operation->origin.shape ? operation->origin.shape->length : 0;
}

static void update(const struct operation *operation, long index, unsigned char *target)
{
	const struct element *element = operation->target->map[index].element;
	const unsigned char *operand = buffer_entry(&operation->origin, index);

	if (operation->op == OP_REPLACE)
		element_copy(element, target, operand);
	else
		element_update(element, operation->op, target, operand,
			       operation->compare.shape ? buffer_entry(&operation->compare, 0)
							: NULL);
}

/* It fetches all of the target, and updates as much as the origin has data for. */
static void operate(const struct operation *operation, unsigned char *window)
{
	const struct entry *map = operation->target->map;
	unsigned char *start = window + operation->start;
	struct buffer result = operation->result;

	result.bytes = operation->expected;
	for (long i = 0; result.bytes && i < operation->target->length; i++)
		element_copy(map[i].element, buffer_entry(&result, i), start + map[i].offset);
	for (int time = 0; time < operation->times; time++)
		for (long i = 0; i < origin_length(operation); i++)
			update(operation, i, start + map[i].offset);
}

void model_round(const struct program *program, struct round *round, int rank)
{
	unsigned char *memory[RANKS];

	for (int i = 0; i < program->size; i++)
		memory[i] = pool_copy(&round->pool, round->memory[i], memory_size(program, i));
	for (struct step *step = round->steps; step < round->steps + round->step_count; step++) {
		struct operation *operation = step->operation;

		if (step->action == CHECK || step->action == FINAL_CHECK)
			step->expected =
				pool_copy(&round->pool, memory[rank], memory_size(program, rank));
		if (!operation)
			continue;
		if (step->rank == rank && operation->result.shape)
			operation->expected = pool_copy(&round->pool, operation->result.bytes,
							operation->result.size);
		if (!operation->to_nobody && operation->area->sharing != CHAINED)
			operate(operation, memory[step->target] + program->margin);
	}
}

/* Returns -1 if there is none. */
static long first_difference(const unsigned char *got, const unsigned char *expected, long size)
{
	long at = 0;

	if (!memcmp(got, expected, size))
		return -1;
	while (got[at] == expected[at])
		at++;
	return at;
}

static uint64_t link_of_chain(const struct operation *operation, long index)
{
	const struct entry *entry = &operation->target->map[index];
	const unsigned char *fetched = buffer_entry(&operation->result, index);
	long place = operation->start + entry->offset;
	unsigned char left[LARGEST_ELEMENT];

	element_copy(entry->element, left, fetched);
	update(operation, index, left);
	return element_hash(entry->element, left, place) -
	       element_hash(entry->element, fetched, place);
}

uint64_t model_check_result(const struct operation *operation)
{
	const struct element *element = operation->area->element;
	const struct buffer *result = &operation->result;
	uint64_t balance = 0;
	long at;

	for (long i = 0; element && !operation->to_nobody && i < operation->target->length; i++) {
		unsigned char *fetched = buffer_entry(result, i);

		element_normalize(element, fetched);
		if (operation->area->sharing != CHAINED)
			continue;
		element_copy(element, operation->expected + (fetched - result->bytes), fetched);
		if (i < origin_length(operation))
			balance += link_of_chain(operation, i);
	}
	at = first_difference(result->bytes, operation->expected, result->size);
	if (at >= 0) {
		describe_operation(operation);
		fail("byte %ld of that result buffer is %#x, not %#x", at - result->start,
		     result->bytes[at], operation->expected[at]);
	}
	return balance;
}

void model_check_memory(const struct program *program, const struct round *round,
			const struct step *check, int rank, unsigned char *memory,
			uint64_t balances[MOST_AREAS])
{
	unsigned char *got = memory + program->margin,
		      *expected = check->expected + program->margin;
	long at;

	for (int i = 0; i < round->area_count; i++) {
		const struct area *area = &round->areas[i];
		const struct element *element = area->element;

		if (area->target != rank || !element)
			continue;
		for (at = area->begin; at < area->end; at += element->extent) {
			element_normalize(element, got + at);
			if (area->sharing != CHAINED)
				continue;
			/* The model has left the first values there. */
			if (check->action == FINAL_CHECK)
				balances[i] += element_hash(element, expected + at, at) -
					       element_hash(element, got + at, at);
			element_copy(element, expected + at, got + at);
		}
	}
	at = first_difference(memory, check->expected, memory_size(program, rank));
	if (at >= 0) {
		describe_writers(round, rank, at - program->margin);
		fail("byte %ld of rank %d's window is %#x, not %#x", at - program->margin, rank,
		     memory[at], check->expected[at]);
	}
}
