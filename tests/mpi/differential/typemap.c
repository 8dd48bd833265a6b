// SPDX-License-Identifier: MIT
#include "typemap.h"

#include <limits.h>

static struct block listed_block(const struct datatype *type, int index)
{
	const struct datatype *part = type->parts[0];

	switch (type->constructor) {
	case CONTIGUOUS:
		return (struct block){ 0, type->lengths[0], part };
	case VECTOR:
		return (struct block){ index * type->stride * part->extent, type->lengths[0],
				       part };
	case HVECTOR:
		return (struct block){ index * type->stride, type->lengths[0], part };
	case INDEXED:
	case INDEXED_BLOCK:
		return (struct block){ type->displacements[index] * part->extent,
				       type->lengths[index], part };
	case HINDEXED:
	case HINDEXED_BLOCK:
		return (struct block){ type->displacements[index], type->lengths[index], part };
	case STRUCT:
		return (struct block){ type->displacements[index], type->lengths[index],
				       type->parts[index] };
	default:
		return (struct block){ 0, 1, part };
	}
}

static bool has_index(const struct datatype *type, int dimension, long index)
{
	int coordinate = type->process, processes = type->grid[dimension];
	long run = type->arguments[dimension];

	if (type->constructor == SUBARRAY)
		return index >= type->displacements[dimension] &&
		       index < type->displacements[dimension] + type->lengths[dimension];
	if (type->distributions[dimension] == MPI_DISTRIBUTE_NONE)
		return true;
	/* The grid of processes is in C's order, whatever the array's is. */
	for (int i = type->count - 1; i > dimension; i--)
		coordinate /= type->grid[i];
	if (run == MPI_DISTRIBUTE_DFLT_DARG)
		run = type->distributions[dimension] == MPI_DISTRIBUTE_CYCLIC
			      ? 1
			      : howmany(type->sizes[dimension], processes);
	return index / run % processes == coordinate % processes;
}

static bool has_cell(const struct datatype *type, long cell)
{
	for (int i = 0; i < type->count; i++) {
		int dimension = type->order == MPI_ORDER_C ? type->count - 1 - i : i;

		if (!has_index(type, dimension, cell % type->sizes[dimension]))
			return false;
		cell /= type->sizes[dimension];
	}
	return true;
}

static void list_cells(struct datatype *type, struct pool *pool)
{
	const struct datatype *part = type->parts[0];
	long cells = 1;

	for (int i = 0; i < type->count; i++)
		cells *= type->sizes[i];
	type->blocks = pool_allocate(pool, cells * sizeof(*type->blocks));
	for (long cell = 0; cell < cells; cell++)
		if (has_cell(type, cell))
			type->blocks[type->block_count++] =
				(struct block){ cell * part->extent, 1, part };
	type->lower_bound = 0;
	type->extent = cells * part->extent;
}

static void list_blocks(struct datatype *type, struct pool *pool)
{
	type->blocks = pool_allocate(pool, type->count * sizeof(*type->blocks));
	for (int i = 0; i < type->count; i++)
		if (listed_block(type, i).length)
			type->blocks[type->block_count++] = listed_block(type, i);
}

void typemap_derive(struct datatype *type, struct pool *pool)
{
	bool is_array = type->constructor == SUBARRAY || type->constructor == DARRAY;
	bool sets_bounds = is_array || type->constructor == RESIZED;
	long lower = LONG_MAX, upper = LONG_MIN;

	if (type->constructor == NAMED) {
		type->elements = 1;
		type->size = type->element->size;
		type->extent = type->high = type->element->extent;
		return;
	}
	if (is_array)
		list_cells(type, pool);
	else
		list_blocks(type, pool);

	type->has_markers = sets_bounds;
	type->low = LONG_MAX;
	type->high = LONG_MIN;
	for (long i = 0; i < type->block_count; i++) {
		const struct block *block = &type->blocks[i];
		const struct datatype *part = block->part;
		long last = block->offset + (block->length - 1) * part->extent;

		lower = MIN(lower, block->offset + part->lower_bound);
		upper = MAX(upper, last + part->lower_bound + part->extent);
		type->low = MIN(type->low, block->offset + part->low);
		type->high = MAX(type->high, last + part->high);
		type->elements += block->length * part->elements;
		type->size += block->length * part->size;
		type->has_markers |= part->has_markers;
	}
	/* The generator aligns every displacement, so no extent is rounded up. */
	if (!sets_bounds) {
		type->lower_bound = lower;
		type->extent = upper - lower;
	}
}

struct shape shape_of(const struct datatype *type, long count)
{
	long reach = (count - 1) * type->extent;

	if (!count)
		return (struct shape){ .type = type, .handle = MPI_DATATYPE_NULL };
	return (struct shape){ .type = type,
			       .count = count,
			       .low = type->low + MIN(reach, 0),
			       .high = type->high + MAX(reach, 0),
			       .length = count * type->elements,
			       .handle = MPI_DATATYPE_NULL };
}

static struct entry *flatten(const struct datatype *type, long count, long offset,
			     struct entry *entry)
{
	for (; count--; offset += type->extent) {
		if (type->constructor == NAMED)
			*entry++ = (struct entry){ offset, type->element };
		for (long i = 0; i < type->block_count; i++)
			entry = flatten(type->blocks[i].part, type->blocks[i].length,
					offset + type->blocks[i].offset, entry);
	}
	return entry;
}

void shape_flatten(struct shape *shape, struct pool *pool)
{
	shape->map = pool_allocate(pool, shape->length * sizeof(*shape->map));
	flatten(shape->type, shape->count, 0, shape->map);
}
