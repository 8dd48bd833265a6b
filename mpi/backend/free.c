/* SPDX-License-Identifier: MIT */
/* MPI_Win_free(). */

#include "error.h"
#include "grequest.h"
#include "pmpi.h"
#include "serve.h"
#include "shadow.h"

#define FREE_CALL "MPI_Win_free"

/* A call of MPI_Win_free() that is under way. */
struct freeing {
	struct window *window;
	int class; /* of an error that has been raised */
	MPI_Errhandler saved_handler;
};

/* This thread's innermost one: an attribute's delete function may free another window. */
static _Thread_local struct freeing *current;

static void set_current(struct freeing *freeing)
{
	current = freeing;
	window_set_freeing(freeing ? freeing->window : NULL);
}

/*
 * An exposure epoch stays open, as its origins may never complete. The provider closes the window
 * all the same.
 */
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

static int check_epochs(const struct window *window)
{
	if (!window_tolerates(window, FREE_IN_EPOCH) &&
	    (window_is_locked(window) || LOAD(window->epochs.started) ||
	     LOAD(window->epochs.posted)))
		return error_raise(window, FREE_CALL, MPI_ERR_RMA_SYNC, "an epoch is open");
	return MPI_SUCCESS;
}

/*
 * Does all of MPI_Win_free() but free the shadow. If it returns an error class, it has raised that
 * error.
 */
static int end_use(struct window *window)
{
	int code, class = MPI_SUCCESS;

	end_access_epochs(window);
	/* The barrier that MPI asks for. The others go on after an error here, so we do too. */
	code = request_add_lost_error(window,
				      fi_ptrma_fence(window->win, FI_PTRMA_NOSUCCEED, NULL));
	if (code)
		class = error_raise_code(window, FREE_CALL, code);
	/* Before the shadow goes, since the MPI may give the handle to another thread at once. */
	table_remove(&windows, (uintptr_t)window->handle);
	return class;
}

static int end_use_when_deleted(MPI_Win win, int key, void *window, void *unused)
{
	current->class = check_epochs(window);
	if (!current->class) {
		current->class = end_use(window);
		return MPI_SUCCESS;
	}
	/* The MPI would raise the refusal again, and as another class. */
	NEXT(PMPI_Win_get_errhandler)(win, &current->saved_handler);
	NEXT(PMPI_Win_set_errhandler)(win, MPI_ERRORS_RETURN);
	return current->class;
}

static int copy_nothing(MPI_Win win, int key, void *unused, void *value, void *copy, int *copied)
{
	*copied = false;
	return MPI_SUCCESS;
}

/*
 * Leaves end_use() to one more attribute, so that the program's delete functions run before it.
 * MPICH puts a new key's attribute last, or, if the key is a reused one, at least not first.
 */
static bool defer_end_of_use(struct window *window)
{
	int key, ret;

	if (!window_tolerates(window, CALLS_WHILE_FREED) ||
	    NEXT(PMPI_Win_create_keyval)(copy_nothing, end_use_when_deleted, &key, NULL))
		return false;
	ret = NEXT(PMPI_Win_set_attr)(window->handle, key, window);
	NEXT(PMPI_Win_free_keyval)(&key);
	return !ret;
}

int PMPI_Win_free(MPI_Win *win)
{
	struct window *window = win ? window_find(*win) : NULL;
	struct freeing freeing = { window, MPI_SUCCESS, MPI_ERRHANDLER_NULL }, *outer = current;
	int ret;

	if (!window)
		return NEXT(PMPI_Win_free)(win);
	if (!defer_end_of_use(window)) {
		if ((ret = check_epochs(window)))
			return ret;
		freeing.class = end_use(window);
	}
	set_current(&freeing);
	ret = shadow_close(window, win);
	set_current(outer);
	if (freeing.saved_handler != MPI_ERRHANDLER_NULL) {
		NEXT(PMPI_Win_set_errhandler)(*win, freeing.saved_handler);
		NEXT(PMPI_Errhandler_free)(&freeing.saved_handler);
	}
	/* An attribute's delete function can refuse, and the window then lives on. */
	if (!ret || *win != window->handle ||
	    (!window_find(*win) && !table_add(&windows, (uintptr_t)*win, window))) {
		serve_remove(window);
		window_destroy(window);
	}
	return freeing.class ? freeing.class : ret;
}
