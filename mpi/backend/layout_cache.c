/* SPDX-License-Identifier: MIT */
#include "layout_cache.h"

#include "decode.h"

#include <stdlib.h>

/*
 * Many programs make a datatype for one transfer, and the attribute that lets us keep a layout
 * costs more than decoding a small one. So a layout is kept only once a thread has spent as much on
 * decoding as an attribute costs. The unit is a run. The price is a prime, so that no datatype of a
 * loop is passed over for ever.
 */
#define DECODING_COST 10
#define ATTRIBUTE_COST 257

static struct table derived = TABLE_INITIALIZER(derived);
static int watch_key = MPI_KEYVAL_INVALID;

static int forget(MPI_Datatype type, int key, void *value, void *unused)
{
	layout_destroy(table_remove(&derived, (uintptr_t)type));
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
	table_clear(&derived, layout_destroy);
	table_clear(&predefined_layouts, layout_destroy);
	watch_key = MPI_KEYVAL_INVALID;
}

static bool is_worth_keeping(const struct layout *layout)
{
	static _Thread_local size_t spent;

	spent += DECODING_COST + layout->count;
	for (const struct layout *part = layout->parts; part; part = part->next)
		spent += DECODING_COST + part->count;
	if (spent < ATTRIBUTE_COST)
		return false;
	spent %= ATTRIBUTE_COST;
	return true;
}

/* Returns the layout to use, which is still `room` if it could not be kept. */
static const struct layout *keep(MPI_Datatype type, struct layout *room)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	struct layout *kept = malloc(sizeof(*kept));
	bool added;

	if (!kept)
		return room;
	*kept = *room;
	pthread_mutex_lock(&lock);
	added = !table_find(&derived, (uintptr_t)type) && !watch(type) &&
		table_add(&derived, (uintptr_t)type, kept);
	pthread_mutex_unlock(&lock);
	if (added)
		return kept;
	free(kept);
	return room;
}

const struct layout *layout_find(MPI_Datatype type)
{
	const struct layout *layout = predefined_find(type);

	return layout ? layout : table_find(&derived, (uintptr_t)type);
}

int layout_get(MPI_Datatype type, struct layout *room, const struct layout **layout)
{
	int ret = MPI_SUCCESS;

	if (!(*layout = layout_find(type))) {
		if (!type || type == MPI_DATATYPE_NULL)
			return MPI_ERR_TYPE;
		*room = (struct layout){ .count = 0 };
		ret = layout_decode(type, room, layout);
		if (!ret && *layout == room && is_worth_keeping(room))
			*layout = keep(type, room);
	}
	/* In Open MPI, a datatype that its Fortran compiler lacked has the size 0. */
	return !ret && !(*layout)->size && predefined_find(type) ? MPI_ERR_TYPE : ret;
}
