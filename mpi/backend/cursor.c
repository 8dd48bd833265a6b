/* SPDX-License-Identifier: MIT */
#include "cursor.h"

/* Goes down to the run's first blocks. */
static void enter(struct cursor *cursor, const struct run *run, uintptr_t base)
{
	for (; run->part; run = layout_runs(run->part)) {
		base += (uintptr_t)run->offset;
		cursor->levels[cursor->depth++] = (struct level){ run, base, run->count - 1, 1 };
	}
	cursor->at = base + (uintptr_t)run->offset;
	cursor->left = cursor->len = (size_t)run->len;
	cursor->blocks_after = (size_t)run->count - 1;
	cursor->stride = run->stride;
}

void cursor_begin(struct cursor *cursor, const struct layout *layout, MPI_Aint copies,
		  uintptr_t address)
{
	cursor->root = layout_repeat(layout, 0, copies, layout->extent);
	cursor->depth = 0;
	enter(cursor, &cursor->root, address);
}

void cursor_begin_endless(struct cursor *cursor)
{
	cursor->depth = 0;
	enter(cursor, &(struct run){ .count = 1, .len = PTRDIFF_MAX }, 0);
}

void cursor_next_run(struct cursor *cursor)
{
	struct level *level = &cursor->levels[cursor->depth - 1];

	while (level->next_run == level->run->part->count && !level->copies_left) {
		cursor->depth--;
		level--;
	}
	if (level->next_run == level->run->part->count) {
		level->copy += (uintptr_t)level->run->stride;
		level->copies_left--;
		level->next_run = 0;
	}
	enter(cursor, &layout_runs(level->run->part)[level->next_run++], level->copy);
}
