/* SPDX-License-Identifier: MIT */
#include "flatten.h"

#include "type_args.h"

/* Along one dimension of an array: runs of `run` indices from `start` on, `period` apart. */
struct selection {
	MPI_Count size, start, run, period;
};

typedef struct selection selector(const MPI_Count *numbers, MPI_Count dimension);

static int flatten_predefined(MPI_Datatype type, const struct type_args *args,
			      struct layout *layout)
{
	struct block block = { 0, 1 };
	struct layout byte = { &block, .count = 1, .size = 1, .extent = 1 };
	MPI_Count size, low, span, index;
	int ret;

	if (NEXT(PMPI_Type_size_x)(type, &size) ||
	    NEXT(PMPI_Type_get_true_extent_x)(type, &low, &span))
		return MPI_ERR_TYPE;
	/* Only MPI_SHORT_INT has a gap, between its value and its index. */
	index = type == MPI_SHORT_INT ? sizeof(int) : 0;
	if (!index)
		span = size;
	byte.element = args->combiner == MPI_COMBINER_NAMED
			       ? element_of_named(type, size, span)
			       : element_of_fortran(args->combiner, args->numbers, size);
	ret = layout_append(layout, &byte, 0, size - index);
	return ret ? ret : layout_append(layout, &byte, span - index, index);
}

/* Numbers: count, length, stride. */
static int flatten_vector(const MPI_Count *numbers, MPI_Aint unit, const struct layout *part,
			  struct layout *layout)
{
	int ret = MPI_SUCCESS;

	for (MPI_Count i = 0; i < numbers[0] && !ret; i++)
		ret = layout_append(layout, part, i * numbers[2] * unit, numbers[1]);
	return ret;
}

/* Numbers: count, one length or one for each block, displacements. */
static int flatten_indexed(const MPI_Count *numbers, bool one_length, MPI_Aint unit,
			   const struct layout *part, struct layout *layout)
{
	const MPI_Count *lengths = numbers + 1;
	const MPI_Count *displacements = lengths + (one_length ? 1 : numbers[0]);
	int ret = MPI_SUCCESS;

	for (MPI_Count i = 0; i < numbers[0] && !ret; i++)
		ret = layout_append(layout, part, displacements[i] * unit,
				    lengths[one_length ? 0 : i]);
	return ret;
}

/* Numbers: dimensions, sizes, subsizes, starts, order. */
static struct selection select_subarray(const MPI_Count *numbers, MPI_Count dimension)
{
	const MPI_Count count = numbers[0], *column = numbers + 1 + dimension;

	return (struct selection){ column[0], column[2 * count], column[count], column[0] };
}

/* Numbers: processes, rank, dimensions, sizes, distributions, their arguments, grid, order. */
static struct selection select_darray(const MPI_Count *numbers, MPI_Count dimension)
{
	const MPI_Count count = numbers[2], *column = numbers + 3 + dimension;
	const MPI_Count size = column[0], distribution = column[count], *grid = column + 3 * count;
	MPI_Count run = column[2 * count], coordinate = numbers[1];

	if (distribution == MPI_DISTRIBUTE_NONE)
		return (struct selection){ size, 0, size, size };
	/* The grid is in C's order, whichever the array has. */
	for (MPI_Count later = 1; dimension + later < count; later++)
		coordinate /= grid[later];
	if (run == MPI_DISTRIBUTE_DFLT_DARG)
		run = distribution == MPI_DISTRIBUTE_BLOCK ? (size + *grid - 1) / *grid : 1;
	return (struct selection){ size, coordinate % *grid * run, run, *grid * run };
}

/*
 * Works outward from the fastest dimension, whose layout becomes the element of the next.
 * Overwrites `part`.
 */
static int flatten_array(const MPI_Count *numbers, selector *select, MPI_Count dimensions,
			 MPI_Count order, struct layout *part, struct layout *layout)
{
	int ret = MPI_SUCCESS;

	for (MPI_Count i = 0; i < dimensions && !ret; i++) {
		const struct selection chosen =
			select(numbers, order == MPI_ORDER_C ? dimensions - 1 - i : i);
		struct layout row = { .extent = chosen.size * part->extent };

		for (MPI_Count at = chosen.start; at < chosen.size && !ret; at += chosen.period)
			ret = layout_append(&row, part, at * part->extent,
					    chosen.run < chosen.size - at ? chosen.run
									  : chosen.size - at);
		layout_clear(part);
		*part = row;
	}
	return ret ? ret : layout_append(layout, part, 0, 1);
}

static int flatten_copies(const struct type_args *args, struct layout *part, struct layout *layout)
{
	const MPI_Count *numbers = args->numbers;

	switch (args->combiner) {
	case MPI_COMBINER_DUP:
	case MPI_COMBINER_RESIZED:
		return layout_append(layout, part, 0, 1);
	case MPI_COMBINER_CONTIGUOUS:
		return layout_append(layout, part, 0, numbers[0]);
	case MPI_COMBINER_VECTOR:
		return flatten_vector(numbers, part->extent, part, layout);
	case MPI_COMBINER_HVECTOR:
		return flatten_vector(numbers, 1, part, layout);
	case MPI_COMBINER_INDEXED:
		return flatten_indexed(numbers, false, part->extent, part, layout);
	case MPI_COMBINER_HINDEXED:
		return flatten_indexed(numbers, false, 1, part, layout);
	case MPI_COMBINER_INDEXED_BLOCK:
		return flatten_indexed(numbers, true, part->extent, part, layout);
	case MPI_COMBINER_HINDEXED_BLOCK:
		return flatten_indexed(numbers, true, 1, part, layout);
	case MPI_COMBINER_SUBARRAY:
		return flatten_array(numbers, select_subarray, numbers[0],
				     numbers[1 + 3 * numbers[0]], part, layout);
	case MPI_COMBINER_DARRAY:
		return flatten_array(numbers, select_darray, numbers[2],
				     numbers[3 + 4 * numbers[2]], part, layout);
	default:
		return MPI_ERR_TYPE;
	}
}

/* A struct's numbers: count, lengths, displacements. Any other is made of one datatype. */
static int flatten_derived(const struct type_args *args, struct layout *layout)
{
	const MPI_Count *numbers = args->numbers;
	int ret = MPI_SUCCESS;

	for (MPI_Count i = 0; i < args->type_count && !ret; i++) {
		struct layout part = { .count = 0 };
		bool predefined;

		ret = layout_flatten(args->types[i], &part, &predefined);
		if (!ret && args->combiner == MPI_COMBINER_STRUCT)
			ret = layout_append(layout, &part, numbers[1 + numbers[0] + i],
					    numbers[1 + i]);
		else if (!ret)
			ret = flatten_copies(args, &part, layout);
		layout_clear(&part);
	}
	return ret;
}

int layout_flatten(MPI_Datatype type, struct layout *layout, bool *predefined)
{
	struct type_args args;
	MPI_Aint low;
	int ret = type_args_read(type, &args);

	*predefined = combiner_is_predefined(args.combiner);
	if (!ret && NEXT(PMPI_Type_get_extent)(type, &low, &layout->extent))
		ret = MPI_ERR_TYPE;
	if (!ret)
		ret = *predefined ? flatten_predefined(type, &args, layout)
				  : flatten_derived(&args, layout);
	type_args_clear(&args);
	return ret;
}
