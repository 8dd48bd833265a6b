// SPDX-License-Identifier: MIT
#include "describe.h"

#include <stdio.h>

static void describe_type(const struct datatype *type)
{
	static const char *const names[] = {
		"named",    "dup",	"contiguous",	 "vector",	   "hvector",
		"indexed",  "hindexed", "indexed_block", "hindexed_block", "struct",
		"subarray", "darray",	"resized",
	};

	if (type->constructor == NAMED) {
		fputs(type->element->name, stderr);
		return;
	}
	fprintf(stderr, "%s[%ld elements, bounds %ld%+ld](", names[type->constructor],
		type->elements, type->lower_bound, type->extent);
	for (int i = 0; i < MOST_PARTS && type->parts[i]; i++) {
		fputs(i ? ", " : "", stderr);
		describe_type(type->parts[i]);
	}
	fputs(")", stderr);
}

static void describe_shape(const char *role, const struct shape *shape, bool absolute)
{
	if (!shape)
		return;
	fprintf(stderr, "    %s%s: %ld of ", role, absolute ? ", by address" : "", shape->count);
	describe_type(shape->type);
	fputs("\n", stderr);
}

void describe_operation(const struct operation *operation)
{
	static const char *const calls[] = {
		"put",
		"get",
		"accumulate",
		"get_accumulate",
		"fetch_and_op",
		"compare_and_swap",
		"read-modify-write",
	};
	static const char *const ops[] = {
		"sum", "prod", "min",	 "max",	   "land",    "lor",	 "lxor",  "band",
		"bor", "bxor", "minloc", "maxloc", "replace", "compare", "no_op",
	};
	static const char *const sharings[] = { "ordered", "commuting", "chained" };

	fprintf(stderr, "  %s%s%s (%s) at byte %ld of %s %d, %s, %d times\n",
		operation->request ? "r" : "", calls[operation->call], operation->large ? "_c" : "",
		ops[operation->op], operation->start,
		operation->to_nobody ? "MPI_PROC_NULL and not rank" : "rank",
		operation->area->target, sharings[operation->area->sharing], operation->times);
	describe_shape("target", operation->target, operation->absolute);
	describe_shape("origin", operation->origin.shape, operation->origin.absolute);
	describe_shape("result", operation->result.shape, operation->result.absolute);
}

static void describe_step(const struct round *round, int index)
{
	static const char *const actions[] = {
		"fill",	       "check",	 "final check",
		"pause",       "stop",	 "barrier",
		"fork",	       "join",	 "operate",
		"fence",       "post",	 "start",
		"complete",    "wait",	 "test",
		"lock",	       "unlock", "flush",
		"flush_local", "sync",	 "complete requests",
	};
	const struct step *step = &round->steps[index];

	fprintf(stderr,
		"step %d.%d: rank %d, thread %d: %s%s, target %d, group %#x, assertion %d\n",
		round->number, index, step->rank, step->thread, actions[step->action],
		step->exclusive ? " exclusive" : "", step->target, step->group, step->assertion);
	if (step->operation)
		describe_operation(step->operation);
}

void describe_round(const struct round *round)
{
	for (int i = 0; i < round->step_count; i++)
		describe_step(round, i);
}

void describe_writers(const struct round *round, int rank, long offset)
{
	for (int i = 0; i < round->step_count; i++) {
		const struct operation *operation = round->steps[i].operation;

		if (operation && operation->origin.shape && operation->area->target == rank &&
		    offset >= operation->start + operation->target->low &&
		    offset < operation->start + operation->target->high)
			describe_step(round, i);
	}
}

void describe_program(const struct program *program)
{
	static const char *const flavours[] = { "created", "allocated", "dynamic", "shared" };

	fprintf(stderr, "seed %lu: %d rounds on a %s window of %d ranks\n", program->seed,
		program->rounds, flavours[program->flavour], program->size);
}
