/* SPDX-License-Identifier: MIT */
#include "shadow.h"

#include "pmpi.h"
#include "progress.h"
#include "window.h"

/* For what follows, and so for the making of a shadow, which is collective over `common`. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_size_t count;
/* Not MPI_COMM_SELF, which may not exist, or on which another thread may be in a collective call.
 */
static MPI_Comm common;
static size_t common_users;

static int create(struct window *window, MPI_Info info)
{
	MPI_Comm alone = window->alone;
#ifdef OPEN_MPI
	void *unused;

	/* The one flavour that Open MPI has for a lone process, whatever its transports. */
	return NEXT(PMPI_Win_allocate)(0, 1, info, alone, &unused, &window->handle);
#else
	/* As like the window as can be, for bindings that read attributes straight from it. */
	if (window->flavor == MPI_WIN_FLAVOR_DYNAMIC)
		return NEXT(PMPI_Win_create_dynamic)(info, alone, &window->handle);
	return NEXT(PMPI_Win_create)(window->base, window->size, window->unit, info, alone,
				     &window->handle);
#endif
}

/*
 * A shadow's communicator has one member, and lives as long as the shadow: MPICH names a window
 * after it, and would give that name to another window too. Shadows share one, since communicators
 * are few, but not in sessions, each of which takes its own along when it ends.
 */
static int take_comm(struct window *window, MPI_Comm parent, bool shares)
{
	MPI_Group self;
	int ret;

	if (!shares || !common_users) {
		if ((ret = NEXT(PMPI_Group_incl)(window->group, 1, &window->rank, &self)))
			return ret;
		ret = NEXT(PMPI_Comm_create_group)(parent, self, 0, &window->alone);
		NEXT(PMPI_Group_free)(&self);
		if (ret)
			return ret;
		NEXT(PMPI_Comm_set_errhandler)(window->alone, MPI_ERRORS_RETURN);
	}
	if (shares && common_users++)
		window->alone = common;
	else if (shares)
		common = window->alone;
	return MPI_SUCCESS;
}

static void give_comm(struct window *window)
{
	if (!common_users || window->alone != common || !--common_users)
		NEXT(PMPI_Comm_free)(&window->alone);
}

static void drop_count(void)
{
	if (!--count)
		progress_close();
}

static int open_locked(struct window *window, MPI_Info info, MPI_Comm comm, bool shares)
{
	int ret = count ? 0 : progress_open();

	if (ret)
		return ret;
	count++;
	ret = take_comm(window, comm, shares);
	if (!ret && (ret = create(window, info)))
		give_comm(window);
	if (ret)
		drop_count();
	return ret;
}

int shadow_open(struct window *window, MPI_Info info, MPI_Comm comm)
{
	bool shares = !front->has_sessions();
	int ret;

	pthread_mutex_lock(&lock);
	ret = open_locked(window, info, comm, shares);
	pthread_mutex_unlock(&lock);
	return ret;
}

int shadow_close(struct window *window, MPI_Win *handle)
{
	int ret = NEXT(PMPI_Win_free)(handle);

	if (ret)
		return ret;
	pthread_mutex_lock(&lock);
	give_comm(window);
	drop_count();
	pthread_mutex_unlock(&lock);
	return MPI_SUCCESS;
}

bool shadows_exist(void)
{
	return count;
}

void shadows_forget(void)
{
	count = common_users = 0;
}
