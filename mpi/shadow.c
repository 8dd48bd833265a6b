/* SPDX-License-Identifier: MIT */
#include "shadow.h"

#include "next.h"
#include "window.h"

/* For the next two. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* Asking after it runs all of an MPI's transports, which a probe on one communicator does not. */
static MPI_Request unfinished;
static atomic_size_t count;

static int query(void *unused, MPI_Status *status)
{
	return MPI_SUCCESS;
}

static int release(void *unused)
{
	return MPI_SUCCESS;
}

static int cancel(void *unused, int complete)
{
	return MPI_SUCCESS;
}

static int create_on(MPI_Comm alone, struct window *window, MPI_Info info)
{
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
 * On a communicator of its own, which belongs to the window's session. MPI_COMM_SELF may not exist,
 * and another thread may be in a collective call on it.
 */
static int create(struct window *window, MPI_Info info, MPI_Comm comm)
{
	MPI_Group self;
	MPI_Comm alone;
	int ret = PMPI_Group_incl(window->group, 1, &window->rank, &self);

	if (ret)
		return ret;
	ret = PMPI_Comm_create_group(comm, self, 0, &alone);
	PMPI_Group_free(&self);
	if (ret)
		return ret;
	PMPI_Comm_set_errhandler(alone, MPI_ERRORS_RETURN);
	ret = create_on(alone, window, info);
	PMPI_Comm_free(&alone);
	return ret;
}

static int hold(void)
{
	int ret = MPI_SUCCESS;

	pthread_mutex_lock(&lock);
	if (!count)
		ret = PMPI_Grequest_start(query, release, cancel, NULL, &unfinished);
	count += !ret;
	pthread_mutex_unlock(&lock);
	return ret;
}

static void let_go(void)
{
	pthread_mutex_lock(&lock);
	if (!--count) {
		PMPI_Grequest_complete(unfinished);
		NEXT(PMPI_Wait)(&unfinished, MPI_STATUS_IGNORE);
	}
	pthread_mutex_unlock(&lock);
}

int shadow_open(struct window *window, MPI_Info info, MPI_Comm comm)
{
	int ret = hold();

	if (!ret && (ret = create(window, info, comm)))
		let_go();
	return ret;
}

int shadow_close(MPI_Win *handle)
{
	int ret = NEXT(PMPI_Win_free)(handle);

	if (!ret)
		let_go();
	return ret;
}

bool shadows_exist(void)
{
	return count;
}

void shadows_forget(void)
{
	count = 0;
}

void shadow_run_mpi(void)
{
	int done;

	NEXT(PMPI_Request_get_status)(unfinished, &done, MPI_STATUS_IGNORE);
}
