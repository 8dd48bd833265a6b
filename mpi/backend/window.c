/* SPDX-License-Identifier: MIT */
#include "window.h"

#include <stdlib.h>

struct table windows = { .lock = PTHREAD_MUTEX_INITIALIZER };
static _Thread_local struct window *dying;

struct window *window_find_dying(MPI_Win handle)
{
	return dying && dying->handle == handle ? dying : window_find(handle);
}

void window_set_dying(struct window *window)
{
	dying = window;
}

void window_destroy(struct window *window)
{
	if (window->win)
		fi_close(&window->win->fid);
	NEXT(PMPI_Group_free)(&window->group);
	free(window);
}
