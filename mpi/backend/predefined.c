/* SPDX-License-Identifier: MIT */
#include "predefined.h"

#include <stdlib.h>

struct table predefined_layouts = TABLE_INITIALIZER(predefined_layouts);

void layout_destroy(void *layout)
{
	if (layout)
		layout_clear(layout);
	free(layout);
}

static int describe(MPI_Datatype type, const struct type_args *args, struct layout *layout)
{
	struct layout byte = { .size = 1, .high = 1, .count = 1, .only = { .count = 1, .len = 1 } };
	MPI_Count size, low, span, index;
	MPI_Aint bound;
	int ret;

	if (NEXT(PMPI_Type_size_x)(type, &size) ||
	    NEXT(PMPI_Type_get_true_extent_x)(type, &low, &span) ||
	    NEXT(PMPI_Type_get_extent)(type, &bound, &layout->extent))
		return MPI_ERR_TYPE;
	/* Only MPI_SHORT_INT has a gap, between its value and its index. */
	index = type == MPI_SHORT_INT ? sizeof(int) : 0;
	if (!index)
		span = size;
	byte.element = args->combiner == MPI_COMBINER_NAMED
			       ? element_of_named(type, size, span)
			       : element_of_fortran(args->combiner, args->numbers, size);
	ret = layout_append(layout, &byte, 0, size - index, 1);
	if (!ret)
		ret = layout_append(layout, &byte, span - index, index, 1);
	layout->dense_size = layout_is_dense(layout) ? layout->size : 0;
	return ret;
}

static int add_locked(MPI_Datatype type, const struct type_args *args, const struct layout **out)
{
	struct layout *layout = calloc(1, sizeof(*layout));
	int ret = layout ? describe(type, args, layout) : MPI_ERR_NO_MEM;

	if (!ret && !table_add(&predefined_layouts, (uintptr_t)type, layout))
		ret = MPI_ERR_NO_MEM;
	if (ret)
		layout_destroy(layout);
	else
		*out = layout;
	return ret;
}

int predefined_add(MPI_Datatype type, const struct type_args *args, const struct layout **layout)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	int ret;

	pthread_mutex_lock(&lock);
	*layout = predefined_find(type);
	ret = *layout ? MPI_SUCCESS : add_locked(type, args, layout);
	pthread_mutex_unlock(&lock);
	return ret;
}
