/* SPDX-License-Identifier: MIT */
#include "layout_cache.h"

#include "flatten.h"

#include <stdlib.h>

struct table layouts = { .lock = PTHREAD_MUTEX_INITIALIZER };
static int watch_key = MPI_KEYVAL_INVALID;

static void destroy(void *layout)
{
	if (layout)
		layout_clear(layout);
	free(layout);
}

static int forget(MPI_Datatype type, int key, void *value, void *unused)
{
	destroy(table_remove(&layouts, (uintptr_t)type));
	return MPI_SUCCESS;
}

static int copy_nothing(MPI_Datatype type, int key, void *unused, void *value, void *copy,
			int *copied)
{
	*copied = false;
	return MPI_SUCCESS;
}

/* Sets an attribute, whose delete function tells us when the datatype is freed, in any language. */
static int watch(MPI_Datatype type)
{
	if (watch_key == MPI_KEYVAL_INVALID &&
	    NEXT(PMPI_Type_create_keyval)(copy_nothing, forget, &watch_key, NULL))
		return MPI_ERR_INTERN;
	return NEXT(PMPI_Type_set_attr)(type, watch_key, NULL) ? MPI_ERR_TYPE : MPI_SUCCESS;
}

void layouts_forget(void)
{
	table_clear(&layouts, destroy);
	watch_key = MPI_KEYVAL_INVALID;
}

static int flatten_and_cache(MPI_Datatype type, const struct layout **out)
{
	struct layout *layout = calloc(1, sizeof(*layout));
	bool predefined;
	int ret;

	if (!layout)
		return MPI_ERR_NO_MEM;
	ret = layout_flatten(type, layout, &predefined);
	/* In Open MPI, a datatype that its Fortran compiler lacked has the size 0. */
	if (!ret && predefined && !layout->size)
		ret = MPI_ERR_TYPE;
	if (!ret && !predefined)
		ret = watch(type);
	if (!ret && !table_add(&layouts, (uintptr_t)type, layout))
		ret = MPI_ERR_NO_MEM;
	if (ret)
		destroy(layout);
	else
		*out = layout;
	return ret;
}

int layout_add(MPI_Datatype type, const struct layout **layout)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	int ret;

	if (!type || type == MPI_DATATYPE_NULL)
		return MPI_ERR_TYPE;
	pthread_mutex_lock(&lock);
	*layout = table_find(&layouts, (uintptr_t)type);
	ret = *layout ? MPI_SUCCESS : flatten_and_cache(type, layout);
	pthread_mutex_unlock(&lock);
	return ret;
}
