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

int type_args_read(MPI_Datatype type, struct type_args *args)
{
	struct contents contents;
	struct envelope sizes;
	int ret = MPI_ERR_NO_MEM;

	*args = (struct type_args){ .type_count = 0 };
	if (get_envelope(type, &sizes))
		return MPI_ERR_TYPE;
	args->combiner = sizes.combiner;
	if (sizes.combiner == MPI_COMBINER_NAMED)
		return MPI_SUCCESS;
	/* One more of each, so that none is empty. */
	contents = (struct contents){ calloc(sizes.ints + 1, sizeof(int)),
				      calloc(sizes.addresses + 1, sizeof(MPI_Aint)),
				      calloc(sizes.counts + 1, sizeof(MPI_Count)) };
	args->numbers = calloc(sizes.ints + sizes.addresses + sizes.counts + 1, sizeof(MPI_Count));
	args->types = calloc(sizes.types + 1, sizeof(MPI_Datatype));
	if (contents.ints && contents.addresses && contents.counts && args->numbers && args->types)
		ret = get_contents(type, &sizes, &contents, args->types) ? MPI_ERR_TYPE
									 : MPI_SUCCESS;
	if (!ret) {
		args->type_count = sizes.types;
		merge(&sizes, &contents, args->numbers);
	}
	free(contents.ints);
	free(contents.addresses);
	free(contents.counts);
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
	free(args->numbers);
	free(args->types);
}
