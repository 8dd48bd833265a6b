// SPDX-License-Identifier: MIT
/* Builds the model's datatypes with MPI's constructors. */
#include "runner.h"

/* The same numbers in each type that a constructor takes. */
struct numbers {
	int ints[MOST_PARTS];
	MPI_Aint addresses[MOST_PARTS];
	MPI_Count counts[MOST_PARTS];
};

#if MPI_VERSION >= 4
#define CHOOSE(plain, large_form) (type->large ? (large_form) : (plain))
#else
#define CHOOSE(plain, large_form) (plain)
#endif

static struct numbers numbers_of(const long *values)
{
	struct numbers numbers;

	for (int i = 0; i < MOST_PARTS; i++) {
		numbers.ints[i] = (int)values[i];
		numbers.addresses[i] = values[i];
		numbers.counts[i] = values[i];
	}
	return numbers;
}

static MPI_Datatype construct(const struct datatype *type, const MPI_Datatype *parts)
{
	struct numbers lengths = numbers_of(type->lengths), sizes = numbers_of(type->sizes);
	struct numbers places = numbers_of(type->displacements);
	int count = type->count, length = lengths.ints[0];
	MPI_Datatype part = parts[0], made;

	switch (type->constructor) {
	case NAMED:
		return type->element->handle;
	case DUP:
		MPI_Type_dup(part, &made);
		break;
	case CONTIGUOUS:
		EITHER(type->large, MPI_Type_contiguous, length, part, &made);
		break;
	case VECTOR:
		EITHER(type->large, MPI_Type_vector, count, length, type->stride, part, &made);
		break;
	case HVECTOR:
		EITHER(type->large, MPI_Type_create_hvector, count, length, type->stride, part,
		       &made);
		break;
	case INDEXED:
		CHOOSE(MPI_Type_indexed(count, lengths.ints, places.ints, part, &made),
		       MPI_Type_indexed_c(count, lengths.counts, places.counts, part, &made));
		break;
	case HINDEXED:
		CHOOSE(MPI_Type_create_hindexed(count, lengths.ints, places.addresses, part, &made),
		       MPI_Type_create_hindexed_c(count, lengths.counts, places.counts, part,
						  &made));
		break;
	case INDEXED_BLOCK:
		CHOOSE(MPI_Type_create_indexed_block(count, length, places.ints, part, &made),
		       MPI_Type_create_indexed_block_c(count, length, places.counts, part, &made));
		break;
	case HINDEXED_BLOCK:
		CHOOSE(MPI_Type_create_hindexed_block(count, length, places.addresses, part, &made),
		       MPI_Type_create_hindexed_block_c(count, length, places.counts, part, &made));
		break;
	case STRUCT:
		CHOOSE(MPI_Type_create_struct(count, lengths.ints, places.addresses, parts, &made),
		       MPI_Type_create_struct_c(count, lengths.counts, places.counts, parts,
						&made));
		break;
	case SUBARRAY:
		CHOOSE(MPI_Type_create_subarray(count, sizes.ints, lengths.ints, places.ints,
						type->order, part, &made),
		       MPI_Type_create_subarray_c(count, sizes.counts, lengths.counts,
						  places.counts, type->order, part, &made));
		break;
	case DARRAY:
		CHOOSE(MPI_Type_create_darray(type->processes, type->process, count, sizes.ints,
					      type->distributions, type->arguments, type->grid,
					      type->order, part, &made),
		       MPI_Type_create_darray_c(type->processes, type->process, count, sizes.counts,
						type->distributions, type->arguments, type->grid,
						type->order, part, &made));
		break;
	default:
		EITHER(type->large, MPI_Type_create_resized, part, type->lower_bound, type->extent,
		       &made);
	}
	return made;
}

static MPI_Datatype build(const struct datatype *type)
{
	MPI_Datatype parts[MOST_PARTS] = { MPI_DATATYPE_NULL }, made;

	for (int i = 0; i < MOST_PARTS && type->parts[i]; i++)
		parts[i] = build(type->parts[i]);
	made = construct(type, parts);
	for (int i = 0; i < MOST_PARTS && type->parts[i]; i++)
		if (type->parts[i]->constructor != NAMED)
			MPI_Type_free(&parts[i]);
	return made;
}

MPI_Datatype datatype_commit(const struct datatype *type, MPI_Aint shift)
{
	MPI_Datatype made = build(type), moved, part = made;
	MPI_Aint lower_bound, extent;

	MPI_Type_get_extent(made, &lower_bound, &extent);
	if (lower_bound != type->lower_bound || extent != type->extent)
		fail("the MPI gives a datatype the bounds %td%+td, and the model %ld%+ld",
		     (ptrdiff_t)lower_bound, (ptrdiff_t)extent, type->lower_bound, type->extent);
	if (shift) {
		MPI_Type_create_hindexed_block(1, 1, &shift, part, &moved);
		MPI_Type_create_resized(moved, lower_bound + shift, extent, &made);
		MPI_Type_free(&moved);
		if (type->constructor != NAMED)
			MPI_Type_free(&part);
	}
	if (shift || type->constructor != NAMED)
		MPI_Type_commit(&made);
	return made;
}
