/* SPDX-License-Identifier: MIT */
#include "layout.h"

#include <stdlib.h>

static bool grow(struct layout *layout)
{
	size_t capacity = layout->capacity ? 2 * layout->capacity : 4;
	struct block *blocks = reallocarray(layout->blocks, capacity, sizeof(*blocks));

	if (!blocks)
		return false;
	layout->blocks = blocks;
	layout->capacity = capacity;
	return true;
}

static int append_block(struct layout *layout, MPI_Aint offset, MPI_Aint len)
{
	struct block *last = layout->count ? &layout->blocks[layout->count - 1] : NULL;

	if (!last || offset < layout->low)
		layout->low = offset;
	if (!last || offset + len > layout->high)
		layout->high = offset + len;
	layout->size += len;
	if (last && last->offset + last->len == offset)
		last->len += len;
	else if ((last && layout->count < layout->capacity) || grow(layout))
		layout->blocks[layout->count++] = (struct block){ offset, len };
	else
		return MPI_ERR_NO_MEM;
	return MPI_SUCCESS;
}

int layout_append(struct layout *layout, const struct layout *part, MPI_Aint offset,
		  MPI_Count copies)
{
	int ret = MPI_SUCCESS;

	if (copies <= 0 || !part->count)
		return MPI_SUCCESS;
	if (!layout->count)
		layout->element = part->element;
	else if (!elements_agree(&layout->element, &part->element))
		layout->element.family = FAMILY_NONE;
	if (layout_is_dense(part))
		return append_block(layout, offset + part->blocks->offset, copies * part->size);
	for (; copies && !ret; copies--, offset += part->extent) {
		for (size_t i = 0; i < part->count && !ret; i++)
			ret = append_block(layout, offset + part->blocks[i].offset,
					   part->blocks[i].len);
	}
	return ret;
}

void layout_clear(struct layout *layout)
{
	free(layout->blocks);
	*layout = (struct layout){ .count = 0 };
}
