/* SPDX-License-Identifier: MIT */
#include "layout.h"

#include <stdlib.h>

/* One copy of a part with so few runs is written out, and so is one of a tree this deep. */
#define FEW_RUNS 4
#define DEEP 8

struct run layout_repeat(const struct layout *part, MPI_Aint offset, MPI_Aint count,
			 MPI_Aint stride)
{
	struct run run = part->only;

	if (part->count > 1 || (count > 1 && run.count > 1 && run.count * run.stride != stride))
		return (struct run){ offset, stride, count, .part = part };
	run.offset += offset;
	if (run.count == 1)
		run.stride = stride;
	run.count *= count;
	if (!run.part && run.stride == run.len)
		return (struct run){ run.offset, 0, 1, .len = run.len * run.count };
	return run;
}

/* A block that touches the last one, or goes on at its stride, needs no run of its own. */
static bool extend(struct run *last, const struct run *run)
{
	if (last->part || run->part || run->count > 1)
		return false;
	if (last->count == 1 && last->offset + last->len == run->offset) {
		last->len += run->len;
		return true;
	}
	if (last->len != run->len)
		return false;
	if (last->count == 1)
		last->stride = run->offset - last->offset;
	if (last->offset + last->count * last->stride != run->offset)
		return false;
	last->count++;
	return true;
}

static bool grow(struct layout *layout)
{
	size_t capacity = layout->capacity ? 2 * layout->capacity : 4;
	struct run *runs = reallocarray(layout->runs, capacity, sizeof(*runs));

	if (!runs)
		return false;
	if (!layout->runs)
		runs[0] = layout->only;
	layout->runs = runs;
	layout->capacity = capacity;
	return true;
}

static int add_run(struct layout *layout, struct run run)
{
	if (run.part && run.part->depth >= layout->depth)
		layout->depth = run.part->depth + 1;
	if (layout->depth >= LAYOUT_DEPTH_MAX)
		return MPI_ERR_TYPE;
	if (!layout->count) {
		layout->only = run;
		layout->count++;
	} else if (!extend(layout->runs ? &layout->runs[layout->count - 1] : &layout->only, &run)) {
		if ((!layout->runs || layout->count >= layout->capacity) && !grow(layout))
			return MPI_ERR_NO_MEM;
		layout->runs[layout->count++] = run;
	}
	return MPI_SUCCESS;
}

static void keep(struct layout *layout, struct layout *part)
{
	part->next = layout->parts;
	layout->parts = part;
}

static int add_runs(struct layout *layout, const struct layout *part, MPI_Aint offset,
		    MPI_Aint count, MPI_Aint stride)
{
	struct run run = layout_repeat(part, offset, count, stride);
	struct layout *copy;
	int ret = MPI_SUCCESS;

	if (run.part == part && count == 1 && (part->count <= FEW_RUNS || part->depth >= DEEP)) {
		for (size_t i = 0; i < part->count && !ret; i++) {
			run = part->runs[i];
			run.offset += offset;
			ret = add_run(layout, run);
		}
		return ret;
	}
	if (run.part != part || part->count > 1)
		return add_run(layout, run);
	/* A part of one run is on its caller's stack. */
	copy = malloc(sizeof(*copy));
	if (!copy)
		return MPI_ERR_NO_MEM;
	*copy = *part;
	copy->parts = NULL;
	keep(layout, copy);
	run.part = copy;
	return add_run(layout, run);
}

int layout_append(struct layout *layout, const struct layout *part, MPI_Aint offset, MPI_Aint count,
		  MPI_Aint stride)
{
	const MPI_Aint last = (count - 1) * stride;
	const MPI_Aint low = offset + part->low + (last < 0 ? last : 0);
	const MPI_Aint high = offset + part->high + (last > 0 ? last : 0);

	if (count <= 0 || !part->count)
		return MPI_SUCCESS;
	if (!layout->count)
		layout->element = part->element;
	else if (!elements_agree(&layout->element, &part->element))
		layout->element.family = FAMILY_NONE;
	if (!layout->count || low < layout->low)
		layout->low = low;
	if (!layout->count || high > layout->high)
		layout->high = high;
	layout->size += count * part->size;
	return add_runs(layout, part, offset, count, stride);
}

int layout_adopt(struct layout *layout, struct layout *part, const struct layout **kept)
{
	struct layout *moved;

	for (struct layout *inner; (inner = part->parts);) {
		part->parts = inner->next;
		keep(layout, inner);
	}
	*kept = part;
	if (!part->runs)
		return MPI_SUCCESS;
	moved = malloc(sizeof(*moved));
	if (!moved) {
		layout_clear(part);
		return MPI_ERR_NO_MEM;
	}
	*moved = *part;
	part->runs = NULL;
	keep(layout, moved);
	*kept = moved;
	return MPI_SUCCESS;
}

void layout_clear(struct layout *layout)
{
	for (struct layout *part; (part = layout->parts); free(part)) {
		layout->parts = part->next;
		free(part->runs);
	}
	free(layout->runs);
	layout->runs = NULL;
	layout->count = 0;
}
