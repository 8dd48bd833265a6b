/* SPDX-License-Identifier: MIT */
#include "shadow.h"

#include "window.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* Not MPI_COMM_SELF, on which another thread may be in a collective call. */
static MPI_Comm alone;
/* Asking after it runs all of an MPI's transports, which a probe on `alone` does not. */
static MPI_Request unfinished;
static size_t count;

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

static int open_common(MPI_Comm comm, const struct window *window)
{
	MPI_Group self;
	int ret = PMPI_Group_incl(window->group, 1, &window->rank, &self);

	if (ret)
		return ret;
	ret = PMPI_Comm_create_group(comm, self, 0, &alone);
	PMPI_Group_free(&self);
	if (ret)
		return ret;
	PMPI_Comm_set_errhandler(alone, MPI_ERRORS_RETURN);
	ret = PMPI_Grequest_start(query, release, cancel, NULL, &unfinished);
	if (ret)
		PMPI_Comm_free(&alone);
	return ret;
}

static void close_common(void)
{
	PMPI_Grequest_complete(unfinished);
	PMPI_Wait(&unfinished, MPI_STATUS_IGNORE);
	PMPI_Comm_free(&alone);
}

static int create(struct window *window, MPI_Info info)
{
#ifdef MPICH
	/* Its Fortran bindings read the base and the size straight from the handle. */
	if (window->flavor == MPI_WIN_FLAVOR_DYNAMIC)
		return PMPI_Win_create_dynamic(info, alone, &window->handle);
	return PMPI_Win_create(window->base, window->size, window->unit, info, alone,
			       &window->handle);
#else
	void *unused;

	/* The one flavour that Open MPI has for a lone process, whatever its transports. */
	return PMPI_Win_allocate(0, 1, info, alone, &unused, &window->handle);
#endif
}

int shadow_open(struct window *window, MPI_Info info, MPI_Comm comm)
{
	int ret;

	pthread_mutex_lock(&lock);
	ret = count ? MPI_SUCCESS : open_common(comm, window);
	if (!ret && (ret = create(window, info)) && !count)
		close_common();
	count += !ret;
	pthread_mutex_unlock(&lock);
	return ret;
}

int shadow_close(MPI_Win *handle)
{
	int ret = PMPI_Win_free(handle);

	pthread_mutex_lock(&lock);
	if (!ret && !--count)
		close_common();
	pthread_mutex_unlock(&lock);
	return ret;
}

bool shadows_exist(void)
{
	return count;
}

void shadow_run_mpi(void)
{
	int done;

	PMPI_Request_get_status(unfinished, &done, MPI_STATUS_IGNORE);
}
