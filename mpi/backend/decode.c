/* SPDX-License-Identifier: MIT */
#include "decode.h"

#include "predefined.h"

/* Along one dimension of an array: runs of `run` indices from `start` on, `period` apart. */
struct selection {
	MPI_Count size, start, run, period;
};

typedef struct selection selector(const MPI_Count *numbers, MPI_Count dimension);

/* Appends `count` groups, a stride apart, of `length` consecutive copies of `part`. */
static int append_groups(struct layout *layout, const struct layout *part, MPI_Aint offset,
			 MPI_Count length, MPI_Count count, MPI_Aint stride)
{
	struct layout group = { .count = 0 };
	const struct layout *kept;
	int ret = layout_append(&group, part, 0, length, part->extent);
	int adopted = layout_adopt(layout, &group, &kept);

	if (ret || adopted)
		return ret ? ret : adopted;
	return layout_append(layout, kept, offset, count, stride);
}

/* Numbers: count, one length or one for each block, displacements. */
static int decode_indexed(const MPI_Count *numbers, bool one_length, MPI_Aint unit,
			  const struct layout *part, struct layout *layout)
{
	const MPI_Count *lengths = numbers + 1;
	const MPI_Count *displacements = lengths + (one_length ? 1 : numbers[0]);
	int ret = MPI_SUCCESS;

	for (MPI_Count i = 0; i < numbers[0] && !ret; i++)
		ret = layout_append(layout, part, displacements[i] * unit,
				    lengths[one_length ? 0 : i], part->extent);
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

static int append_selection(struct layout *row, const struct layout *part, struct selection chosen)
{
	const MPI_Count room = chosen.size - chosen.start;
	const MPI_Count whole = room < chosen.run || chosen.period <= 0
					? 0
					: (room - chosen.run) / chosen.period + 1;
	const MPI_Count rest = chosen.start + whole * chosen.period;
	int ret = append_groups(row, part, chosen.start * part->extent, chosen.run, whole,
				chosen.period * part->extent);

	row->extent = chosen.size * part->extent;
	/* The array's end may cut the last run short. */
	return ret ? ret
		   : layout_append(row, part, rest * part->extent, chosen.size - rest,
				   part->extent);
}

/* Works outward from the fastest dimension, whose layout becomes the element of the next. */
static int decode_array(const MPI_Count *numbers, selector *select, MPI_Count dimensions,
			MPI_Count order, const struct layout *part, struct layout *layout)
{
	struct layout rows[2];

	for (MPI_Count i = 0; i < dimensions; i++) {
		struct layout *row = &rows[i % 2];
		int ret, adopted;

		*row = (struct layout){ .count = 0 };
		ret = append_selection(
			row, part, select(numbers, order == MPI_ORDER_C ? dimensions - 1 - i : i));
		adopted = layout_adopt(layout, row, &part);
		if (ret || adopted)
			return ret ? ret : adopted;
	}
	return layout_append(layout, part, 0, 1, 0);
}

static int decode_copies(const struct type_args *args, const struct layout *part,
			 struct layout *layout)
{
	const MPI_Count *numbers = args->numbers;

	switch (args->combiner) {
	case MPI_COMBINER_DUP:
	case MPI_COMBINER_RESIZED:
		return layout_append(layout, part, 0, 1, 0);
	case MPI_COMBINER_CONTIGUOUS:
		return layout_append(layout, part, 0, numbers[0], part->extent);
	case MPI_COMBINER_VECTOR:
		return append_groups(layout, part, 0, numbers[1], numbers[0],
				     numbers[2] * part->extent);
	case MPI_COMBINER_HVECTOR:
		return append_groups(layout, part, 0, numbers[1], numbers[0], numbers[2]);
	case MPI_COMBINER_INDEXED:
		return decode_indexed(numbers, false, part->extent, part, layout);
	case MPI_COMBINER_HINDEXED:
		return decode_indexed(numbers, false, 1, part, layout);
	case MPI_COMBINER_INDEXED_BLOCK:
		return decode_indexed(numbers, true, part->extent, part, layout);
	case MPI_COMBINER_HINDEXED_BLOCK:
		return decode_indexed(numbers, true, 1, part, layout);
	case MPI_COMBINER_SUBARRAY:
		return decode_array(numbers, select_subarray, numbers[0],
				    numbers[1 + 3 * numbers[0]], part, layout);
	case MPI_COMBINER_DARRAY:
		return decode_array(numbers, select_darray, numbers[2], numbers[3 + 4 * numbers[2]],
				    part, layout);
	default:
		return MPI_ERR_TYPE;
	}
}

/* Points *part to a layout that `owner` may refer to. It may be in `room`. */
static int decode_part(MPI_Datatype type, struct layout *owner, struct layout *room,
		       const struct layout **part)
{
	int ret;

	if ((*part = predefined_find(type)))
		return MPI_SUCCESS;
	*room = (struct layout){ .count = 0 };
	ret = layout_decode(type, room, part);
	if (ret)
		layout_clear(room);
	return ret || *part != room ? ret : layout_adopt(owner, room, part);
}

/* A struct's numbers: count, lengths, displacements. Any other is made of one datatype. */
static int decode_derived(const struct type_args *args, struct layout *layout)
{
	const MPI_Count *numbers = args->numbers;
	const struct layout *part = NULL;
	struct layout room;
	int ret = MPI_SUCCESS;

	for (MPI_Count i = 0; i < args->type_count && !ret; i++) {
		if (!part || args->types[i] != args->types[i - 1])
			ret = decode_part(args->types[i], layout, &room, &part);
		if (!ret && args->combiner == MPI_COMBINER_STRUCT)
			ret = layout_append(layout, part, numbers[1 + numbers[0] + i],
					    numbers[1 + i], part->extent);
		else if (!ret)
			ret = decode_copies(args, part, layout);
	}
	return ret;
}

int layout_decode(MPI_Datatype type, struct layout *room, const struct layout **layout)
{
	struct type_args args;
	MPI_Aint low;
	int ret = type_args_read(type, &args);

	*layout = room;
	if (!ret && combiner_is_predefined(args.combiner))
		ret = predefined_add(type, &args, layout);
	else if (!ret)
		ret = NEXT(PMPI_Type_get_extent)(type, &low, &room->extent)
			      ? MPI_ERR_TYPE
			      : decode_derived(&args, room);
	room->dense_size = layout_is_dense(room) && !room->low ? room->size : 0;
	type_args_clear(&args);
	return ret;
}
