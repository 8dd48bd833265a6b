// SPDX-License-Identifier: MIT
#include "random_type.h"

#include <stdlib.h>

#define DEPTH 3
#define MOST 4 /* blocks, or dimensions */

#if MPI_VERSION >= 4
#define EITHER(plain, large) (random_below(2) ? (plain) : (large))
#else
#define EITHER(plain, large) (plain)
#endif

/* The same numbers in each type that a constructor takes. */
struct numbers {
	int ints[MOST];
	MPI_Aint addresses[MOST];
	MPI_Count counts[MOST];
};

static unsigned short state[3];

void random_seed(int seed)
{
	state[2] = seed + 1;
}

int random_below(int limit)
{
	return (int)(nrand48(state) % limit);
}

static void set(struct numbers *numbers, int index, MPI_Aint value)
{
	numbers->ints[index] = (int)value;
	numbers->addresses[index] = value;
	numbers->counts[index] = value;
}

static MPI_Aint extent_of(MPI_Datatype type, MPI_Aint *low)
{
	MPI_Aint extent;

	MPI_Type_get_extent(type, low, &extent);
	return extent;
}

static MPI_Datatype strided(MPI_Datatype part)
{
	int count = 1 + random_below(6), length = 1 + random_below(3);
	int sign = random_below(4) ? 1 : -1, stride = length + random_below(3);
	MPI_Aint low, bytes = stride * extent_of(part, &low) + random_below(2) * sizeof(int);
	MPI_Datatype type;

	/* Open MPI takes a stride of -1 byte for the extent. */
	if (bytes < (MPI_Aint)sizeof(int))
		sign = 1;
	switch (random_below(3)) {
	case 0:
		EITHER(MPI_Type_contiguous(count, part, &type),
		       MPI_Type_contiguous_c(count, part, &type));
		break;
	case 1:
		EITHER(MPI_Type_vector(count, length, sign * stride, part, &type),
		       MPI_Type_vector_c(count, length, sign * stride, part, &type));
		break;
	default:
		EITHER(MPI_Type_create_hvector(count, length, sign * bytes, part, &type),
		       MPI_Type_create_hvector_c(count, length, sign * bytes, part, &type));
	}
	return type;
}

/* In a rotated order, some of them empty. */
static MPI_Datatype indexed(MPI_Datatype part)
{
	int count = 1 + random_below(MOST), turn = random_below(count),
	    length = 1 + random_below(3);
	bool in_bytes = random_below(2), one_length = random_below(2);
	MPI_Aint low, unit = in_bytes ? extent_of(part, &low) : 1, at = -random_below(3);
	struct numbers lengths, places;
	MPI_Datatype type;

	for (int i = 0; i < count; i++) {
		int own = one_length || !i ? length : random_below(4);

		set(&lengths, (i + turn) % count, own);
		set(&places, (i + turn) % count, at * unit);
		at += own + random_below(3);
	}
	if (in_bytes && one_length)
		EITHER(MPI_Type_create_hindexed_block(count, length, places.addresses, part, &type),
		       MPI_Type_create_hindexed_block_c(count, length, places.counts, part, &type));
	else if (in_bytes)
		EITHER(MPI_Type_create_hindexed(count, lengths.ints, places.addresses, part, &type),
		       MPI_Type_create_hindexed_c(count, lengths.counts, places.counts, part,
						  &type));
	else if (one_length)
		EITHER(MPI_Type_create_indexed_block(count, length, places.ints, part, &type),
		       MPI_Type_create_indexed_block_c(count, length, places.counts, part, &type));
	else
		EITHER(MPI_Type_indexed(count, lengths.ints, places.ints, part, &type),
		       MPI_Type_indexed_c(count, lengths.counts, places.counts, part, &type));
	return type;
}

static MPI_Datatype subarray(MPI_Datatype part)
{
	int count = 1 + random_below(3), order = random_below(2) ? MPI_ORDER_C : MPI_ORDER_FORTRAN;
	struct numbers sizes, subsizes, starts;
	MPI_Datatype type;

	for (int i = 0; i < count; i++) {
		set(&starts, i, random_below(3));
		set(&subsizes, i, 1 + random_below(3));
		set(&sizes, i, starts.ints[i] + subsizes.ints[i] + random_below(2));
	}
	EITHER(MPI_Type_create_subarray(count, sizes.ints, subsizes.ints, starts.ints, order, part,
					&type),
	       MPI_Type_create_subarray_c(count, sizes.counts, subsizes.counts, starts.counts,
					  order, part, &type));
	return type;
}

static MPI_Datatype darray(MPI_Datatype part)
{
	const int ways[] = { MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_NONE };
	int count = 1 + random_below(3), order = random_below(2) ? MPI_ORDER_C : MPI_ORDER_FORTRAN;
	int way[MOST], argument[MOST], grid[MOST], processes = 1, rank;
	struct numbers sizes;
	MPI_Datatype type;

	for (int i = 0; i < count; i++) {
		way[i] = ways[random_below(ARRAY_SIZE(ways))];
		grid[i] = way[i] == MPI_DISTRIBUTE_NONE ? 1 : 1 + random_below(3);
		/* Enough that every process has some. */
		set(&sizes, i, 3 * grid[i] - random_below(2));
		argument[i] = way[i] == MPI_DISTRIBUTE_CYCLIC ? 2 : 3;
		if (random_below(2))
			argument[i] = MPI_DISTRIBUTE_DFLT_DARG;
		processes *= grid[i];
	}
	rank = random_below(processes);
	EITHER(MPI_Type_create_darray(processes, rank, count, sizes.ints, way, argument, grid,
				      order, part, &type),
	       MPI_Type_create_darray_c(processes, rank, count, sizes.counts, way, argument, grid,
					order, part, &type));
	return type;
}

static MPI_Datatype resized(MPI_Datatype part, MPI_Aint low, MPI_Aint extent)
{
	MPI_Datatype type;

	EITHER(MPI_Type_create_resized(part, low, extent, &type),
	       MPI_Type_create_resized_c(part, low, extent, &type));
	return type;
}

static MPI_Datatype nested(bool mixed, int depth);

static MPI_Datatype structure(bool mixed, int depth)
{
	int count = 1 + random_below(MOST);
	MPI_Datatype parts[MOST], type, bounded;
	struct numbers lengths, places;
	MPI_Aint at = 0, low;

	for (int i = 0; i < count; i++) {
		MPI_Aint extent;

		parts[i] = nested(mixed, depth - 1);
		extent = extent_of(parts[i], &low);
		set(&lengths, i, random_below(3));
		set(&places, i, at - low);
		at += lengths.ints[i] * extent + (1 + random_below(2)) * sizeof(int);
	}
	EITHER(MPI_Type_create_struct(count, lengths.ints, places.addresses, parts, &type),
	       MPI_Type_create_struct_c(count, lengths.counts, places.counts, parts, &type));
	for (int i = 0; i < count; i++)
		MPI_Type_free(&parts[i]);
	/* A resized member's bounds would otherwise be the whole struct's. */
	bounded = resized(type, 0, at);
	MPI_Type_free(&type);
	return bounded;
}

static MPI_Datatype leaf(bool mixed)
{
	const MPI_Datatype types[] = { MPI_INT,	   MPI_CHAR,	  MPI_SHORT,
				       MPI_DOUBLE, MPI_SHORT_INT, MPI_DOUBLE_INT };
	MPI_Datatype type;

	MPI_Type_dup(types[mixed ? random_below(ARRAY_SIZE(types)) : 0], &type);
	return type;
}

static MPI_Datatype nested(bool mixed, int depth)
{
	int choice = random_below(8), size;
	MPI_Datatype part, type;
	MPI_Aint low, extent;

	if (!depth || !choice)
		return leaf(mixed);
	if (choice == 1)
		return structure(mixed, depth);
	part = nested(mixed, depth - 1);
	extent = extent_of(part, &low);
	MPI_Type_size(part, &size);
	/* The array constructors set the lower bound to 0, whatever lies below; and need data. */
	if (choice == 2 && !low && size)
		type = random_below(2) ? subarray(part) : darray(part);
	else if (choice == 3)
		type = resized(part, low - (MPI_Aint)sizeof(int),
			       extent + (1 + random_below(3)) * sizeof(int));
	else
		type = random_below(2) ? strided(part) : indexed(part);
	MPI_Type_free(&part);
	return type;
}

MPI_Datatype random_type(bool mixed)
{
	MPI_Datatype type = nested(mixed, 1 + random_below(DEPTH));

	MPI_Type_commit(&type);
	return type;
}
