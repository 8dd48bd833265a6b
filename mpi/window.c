/* SPDX-License-Identifier: MIT */
/* Keeping windows, and freeing them. */

#include "window.h"

#include "error.h"
#include "next.h"
#include "request.h"

#include <sched.h>
#include <stdlib.h>

struct table windows = { .lock = PTHREAD_MUTEX_INITIALIZER };
static _Thread_local struct window *dying;

struct window *window_find_dying(MPI_Win handle)
{
	return dying && dying->handle == handle ? dying : window_find(handle);
}

void window_await_room(void)
{
	fabric_poll();
	shadow_run_mpi();
	sched_yield();
}

void window_destroy(struct window *window)
{
	if (window->win)
		fi_close(&window->win->fid);
	PMPI_Group_free(&window->group);
	free(window);
}

/* A post stays open, as nobody may ever answer it. The provider closes the window all the same. */
static void end_access_epochs(const struct window *window)
{
	for (int rank = 0; rank < window->count && LOAD(window->epochs.locks); rank++) {
		if (LOAD(window->members[rank].locked))
			PMPI_Win_unlock(rank, window->handle);
	}
	if (LOAD(window->epochs.all))
		PMPI_Win_unlock_all(window->handle);
	if (LOAD(window->epochs.started))
		PMPI_Win_complete(window->handle);
}

int PMPI_Win_free(MPI_Win *win)
{
	struct window *window = win ? window_find(*win) : NULL, *outer = dying;
	int code, class = MPI_SUCCESS, ret;

	if (!window)
		return NEXT(PMPI_Win_free)(win);
	if (!window_tolerates(window, FREE_IN_EPOCH) &&
	    (window_is_locked(window) || LOAD(window->epochs.started) ||
	     LOAD(window->epochs.posted)))
		return error_raise(window, THIS_CALL, MPI_ERR_RMA_SYNC, "an epoch is open");
	end_access_epochs(window);
	/* The barrier that MPI asks for. The others go on after an error here, so we do too. */
	code = request_add_lost_error(window,
				      fi_ptrma_fence(window->win, FI_PTRMA_NOSUCCEED, NULL));
	if (code)
		class = error_raise_code(window, THIS_CALL, code);
	/* First, since the MPI may give the handle to another thread's window at once. */
	table_remove(&windows, (uintptr_t)window->handle);
	dying = window;
	ret = shadow_close(win);
	dying = outer;
	/* An attribute's delete function can refuse, and the window then lives on. */
	if (!ret || *win != window->handle || !table_add(&windows, (uintptr_t)*win, window))
		window_destroy(window);
	return ret ? ret : class;
}
