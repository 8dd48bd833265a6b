/* SPDX-License-Identifier: MIT */
#include "type_args.h"

#include <stdlib.h>

struct envelope {
	MPI_Count ints, addresses, counts, types;
	int combiner;
};

struct contents {
	int *ints;
	MPI_Aint *addresses;
	MPI_Count *counts;
};

static int get_envelope(MPI_Datatype type, struct envelope *sizes)
{
	int ints = 0, addresses = 0, types = 0, combiner = 0, ret;

	if (pmpi_has.large_counts)
		return NEXT(PMPI_Type_get_envelope_c)(type, &sizes->ints, &sizes->addresses,
						      &sizes->counts, &sizes->types,
						      &sizes->combiner);
	ret = NEXT(PMPI_Type_get_envelope)(type, &ints, &addresses, &types, &combiner);
	*sizes = (struct envelope){ ints, addresses, 0, types, combiner };
	return ret;
}

static int get_contents(MPI_Datatype type, const struct envelope *sizes,
			const struct contents *contents, MPI_Datatype *types)
{
	if (pmpi_has.large_counts)
		return NEXT(PMPI_Type_get_contents_c)(type, sizes->ints, sizes->addresses,
						      sizes->counts, sizes->types, contents->ints,
						      contents->addresses, contents->counts, types);
	return NEXT(PMPI_Type_get_contents)(type, sizes->ints, sizes->addresses, sizes->types,
					    contents->ints, contents->addresses, types);
}

/* The large counts come first, except behind the leading integers of the array constructors. */
static void merge(const struct envelope *sizes, const struct contents *contents, MPI_Count *numbers)
{
	MPI_Count leading = 0;

	if (sizes->combiner == MPI_COMBINER_SUBARRAY)
		leading = 1;
	else if (sizes->combiner == MPI_COMBINER_DARRAY)
		leading = 3;
	for (MPI_Count i = 0; i < sizes->ints; i++)
		numbers[i < leading ? i : sizes->counts + i] = contents->ints[i];
	for (MPI_Count i = 0; i < sizes->counts; i++)
		numbers[leading + i] = contents->counts[i];
	for (MPI_Count i = 0; i < sizes->addresses; i++)
		numbers[sizes->ints + sizes->counts + i] = contents->addresses[i];
}

/* `few` has room for FEW_ARGUMENTS. */
static void *room_for(MPI_Count count, size_t size, void *few)
{
	return count <= FEW_ARGUMENTS ? few : calloc(count, size);
}

static void release(void *room, const void *few)
{
	if (room != few)
		free(room);
}

int type_args_read(MPI_Datatype type, struct type_args *args)
{
	int ints[FEW_ARGUMENTS], ret = MPI_ERR_NO_MEM;
	MPI_Aint addresses[FEW_ARGUMENTS];
	MPI_Count counts[FEW_ARGUMENTS];
	struct contents contents;
	struct envelope sizes;

	args->combiner = args->type_count = 0;
	args->numbers = args->few_numbers;
	args->types = args->few_types;
	if (get_envelope(type, &sizes))
		return MPI_ERR_TYPE;
	args->combiner = sizes.combiner;
	if (sizes.combiner == MPI_COMBINER_NAMED)
		return MPI_SUCCESS;
	contents = (struct contents){ room_for(sizes.ints, sizeof(*ints), ints),
				      room_for(sizes.addresses, sizeof(*addresses), addresses),
				      room_for(sizes.counts, sizeof(*counts), counts) };
	args->numbers = room_for(sizes.ints + sizes.addresses + sizes.counts, sizeof(MPI_Count),
				 args->few_numbers);
	args->types = room_for(sizes.types, sizeof(MPI_Datatype), args->few_types);
	if (contents.ints && contents.addresses && contents.counts && args->numbers && args->types)
		ret = get_contents(type, &sizes, &contents, args->types) ? MPI_ERR_TYPE
									 : MPI_SUCCESS;
	if (!ret) {
		args->type_count = sizes.types;
		merge(&sizes, &contents, args->numbers);
	}
	release(contents.ints, ints);
	release(contents.addresses, addresses);
	release(contents.counts, counts);
	return ret;
}

void type_args_clear(struct type_args *args)
{
	for (MPI_Count i = 0; i < args->type_count; i++) {
		struct envelope sizes;

		if (!get_envelope(args->types[i], &sizes) &&
		    !combiner_is_predefined(sizes.combiner))
			NEXT(PMPI_Type_free)(&args->types[i]);
	}
	release(args->numbers, args->few_numbers);
	release(args->types, args->few_types);
}
