/* SPDX-License-Identifier: MIT */
#include "shadow.h"

#include "grequest.h"
#include "pmpi.h"
#include "progress.h"
#include "window.h"

/*
 * Guards the variables below. It also serializes the creation of shadows, which is collective over
 * `common`.
 */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_size_t count;
/*
 * The shadows' shared communicator. MPI_COMM_SELF would not do: it may not exist, or another thread
 * may be in a collective call on it.
 */
static MPI_Comm common;
static size_t common_users;

static int create(struct window *window, MPI_Info info)
{
	MPI_Comm shadow_comm = window->shadow_comm;
#ifdef OPEN_MPI
	void *unused;

	/* The one flavour that Open MPI has for a lone process, whatever its transports. */
	return NEXT(PMPI_Win_allocate)(0, 1, info, shadow_comm, &unused, &window->handle);
#else
	/*
	 * As similar to the window as possible, since some bindings read attributes straight from
	 * it.
	 */
	if (window->flavor == MPI_WIN_FLAVOR_DYNAMIC)
		return NEXT(PMPI_Win_create_dynamic)(info, shadow_comm, &window->handle);
	return NEXT(PMPI_Win_create)(window->base, window->size, window->unit, info, shadow_comm,
				     &window->handle);
#endif
}

/*
 * A shadow's communicator has one member. It must live as long as the shadow, because MPICH names a
 * window after it and would give that name to another window too. Shadows share one, since an MPI
 * has few communicators. In sessions they do not, since a session that ends takes its communicators
 * with it.
 */
static int acquire_comm(struct window *window, MPI_Comm parent, bool shares)
{
	MPI_Group self;
	int ret;

	if (!shares || !common_users) {
		if ((ret = NEXT(PMPI_Group_incl)(window->group, 1, &window->rank, &self)))
			return ret;
		ret = NEXT(PMPI_Comm_create_group)(parent, self, 0, &window->shadow_comm);
		NEXT(PMPI_Group_free)(&self);
		if (ret)
			return ret;
		NEXT(PMPI_Comm_set_errhandler)(window->shadow_comm, MPI_ERRORS_RETURN);
	}
	if (shares && common_users++)
		window->shadow_comm = common;
	else if (shares)
		common = window->shadow_comm;
	return MPI_SUCCESS;
}

static void release_comm(struct window *window)
{
	if (!common_users || window->shadow_comm != common || !--common_users)
		NEXT(PMPI_Comm_free)(&window->shadow_comm);
}

static void drop_count(void)
{
	if (--count)
		return;
	requests_free_spare();
	progress_close();
}

static int open_locked(struct window *window, MPI_Info info, MPI_Comm comm, bool shares)
{
	int ret = count ? 0 : progress_open();

	if (ret)
		return ret;
	count++;
	ret = acquire_comm(window, comm, shares);
	if (!ret && (ret = create(window, info)))
		release_comm(window);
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
	release_comm(window);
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
