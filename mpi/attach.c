/* SPDX-License-Identifier: MIT */
/* The memory of dynamic windows. */

#include "error.h"

#include <stdlib.h>

/* Empty arrays may share an address with each other or a neighbour, so the provider gets none. */
static pthread_mutex_t empty_lock = PTHREAD_MUTEX_INITIALIZER;

static int attach_empty(struct window *window, const void *base)
{
	const void **grown;

	pthread_mutex_lock(&empty_lock);
	grown = reallocarray(window->empty, window->empty_count + 1, sizeof(*grown));
	if (grown) {
		window->empty = grown;
		grown[window->empty_count++] = base;
	}
	pthread_mutex_unlock(&empty_lock);
	return grown ? 0 : -FI_ENOMEM;
}

static bool detach_empty(struct window *window, const void *base)
{
	bool found = false;

	pthread_mutex_lock(&empty_lock);
	for (size_t i = 0; i < window->empty_count && !found; i++) {
		found = window->empty[i] == base;
		if (found)
			window->empty[i] = window->empty[--window->empty_count];
	}
	pthread_mutex_unlock(&empty_lock);
	return found;
}

static int raise_flavor(const struct window *window, const char *call)
{
	return error_raise(window, call, MPI_ERR_RMA_FLAVOR, "the window is not dynamic");
}

int MPI_Win_attach(MPI_Win win, void *base, MPI_Aint size)
{
	struct window *window = window_find(win);
	int ret;

	if (!window)
		return PMPI_Win_attach(win, base, size);
	if (window->flavor != MPI_WIN_FLAVOR_DYNAMIC)
		return raise_flavor(window, __func__);
	if (size < 0)
		return error_raise(window, __func__, MPI_ERR_SIZE, "the size is negative");
	ret = size ? fi_ptrma_attach(window->win, base, size) : attach_empty(window, base);
	return ret ? error_raise_code(window, __func__, ret) : MPI_SUCCESS;
}

int MPI_Win_detach(MPI_Win win, const void *base)
{
	struct window *window = window_find_dying(win);
	int ret;

	if (!window)
		return PMPI_Win_detach(win, base);
	if (window->flavor != MPI_WIN_FLAVOR_DYNAMIC)
		return raise_flavor(window, __func__);
	ret = detach_empty(window, base) ? 0 : fi_ptrma_detach(window->win, base);
	return ret ? error_raise_code(window, __func__, ret) : MPI_SUCCESS;
}
