/* SPDX-License-Identifier: MIT */
#include "window.h"

#include <stdlib.h>

struct table windows = TABLE_INITIALIZER(windows);
static _Thread_local struct window *being_freed;

struct window *window_find_or_freeing(MPI_Win handle)
{
	return being_freed && being_freed->handle == handle ? being_freed : window_find(handle);
}

void window_set_freeing(struct window *window)
{
	being_freed = window;
}

int window_get_handle(struct window *window, int rank, struct fi_ptrma_handle **handle)
{
	struct member *member = &window->members[rank];
	int code;

	if ((*handle = member_handle(member)))
		return 0;
	code = fi_ptrma_win_handle(window->win, member->address, handle);
	/* Release: see member_handle(). */
	if (!code)
		atomic_store_explicit(&member->handle, *handle, memory_order_release);
	return code;
}

void window_destroy(struct window *window)
{
	/* The first may only report a failure that has come after the last fence. */
	if (window->win && fi_close(&window->win->fid))
		fi_close(&window->win->fid);
	NEXT(PMPI_Group_free)(&window->group);
	free(window);
}
