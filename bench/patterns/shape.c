// SPDX-License-Identifier: MIT
/* Sizes and datatypes vary with a seed, so that no figure depends on one lucky size. */
#include "patterns.h"

#include <stdlib.h>

static int between(int least, int most)
{
	return least + (int)(lrand48() % (most - least + 1));
}

MPI_Datatype shape_new_tile(const struct shape *shape)
{
	MPI_Datatype tile;

	MPI_Type_vector(shape->tile_rows, shape->tile_columns, shape->side, MPI_LONG, &tile);
	MPI_Type_commit(&tile);
	return tile;
}

void shape_choose(struct shape *shape, long seed)
{
	srand48(seed);
	shape->side = between(384, 640);
	shape->tile_rows = between(48, 80);
	shape->tile_columns = between(48, 80);
	shape->batch = between(192, 320);
	shape->stride = between(768, 1280);
	/* Enough for the largest matrix, and for the widest batch. */
	shape->words = between(640 * 640, 1000 * 640);
	shape->halo = between(96, 160);
	shape->payload = between(4, 12);
	shape->opened_words = between(1 << 16, 3 << 16);

	shape->tile = shape_new_tile(shape);
	MPI_Type_vector(shape->side, 1, shape->side, MPI_LONG, &shape->column);
	MPI_Type_commit(&shape->column);
	MPI_Type_create_hvector(shape->side, 1, sizeof(long), shape->column, &shape->transposed);
	MPI_Type_commit(&shape->transposed);
}

void shape_free(struct shape *shape)
{
	MPI_Type_free(&shape->transposed);
	MPI_Type_free(&shape->column);
	MPI_Type_free(&shape->tile);
}
