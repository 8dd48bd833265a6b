/* SPDX-License-Identifier: MIT */
/* The beginning and the end of MPI in a process, in the world model and in sessions. */

#include "process.h"

#include "abi.h"
#include "layout.h"
#include "next.h"
#include "window.h"

#include <stdlib.h>

struct session {
	struct session *next;
	uintptr_t handle;
	MPI_Group world; /* its process set mpi://WORLD */
};

/* For the list, and to keep a session's group alive while it is in use. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct session *sessions;
static bool has_unfreed_windows; /* from an MPI that has ended */

bool process_has_world_model(void)
{
	int initialized = false, finalized = false;

	PMPI_Initialized(&initialized);
	PMPI_Finalized(&finalized);
	return initialized && !finalized;
}

bool process_has_sessions(void)
{
	bool any;

	pthread_mutex_lock(&lock);
	any = sessions;
	pthread_mutex_unlock(&lock);
	return any;
}

/* Under the lock. */
static bool mpi_is_down(void)
{
	return !sessions && !process_has_world_model();
}

static void end_if_last(void)
{
	pthread_mutex_lock(&lock);
	if (mpi_is_down() && !shadows_exist() && !has_unfreed_windows) {
		layouts_forget();
		fabric_close();
	}
	pthread_mutex_unlock(&lock);
}

/*
 * Under the lock. An MPI that starts again has dropped our keyval and our request, and reuses its
 * handles. An unfreed window stays open in the provider, as a slower rank may still be using it.
 */
static void forget_earlier_mpi(void)
{
	if (!mpi_is_down())
		return;
	has_unfreed_windows |= shadows_exist();
	table_clear(&windows, free);
	shadows_forget();
	layouts_forget();
}

static void begin_world_model(void)
{
	/* Again, for a program that loads its MPI late, as Python does. */
	abi_refuse_another_mpi();
	pthread_mutex_lock(&lock);
	forget_earlier_mpi();
	pthread_mutex_unlock(&lock);
}

int PMPI_Init(int *argc, char ***argv)
{
	begin_world_model();
	return NEXT(PMPI_Init)(argc, argv);
}

int PMPI_Init_thread(int *argc, char ***argv, int required, int *provided)
{
	begin_world_model();
	return NEXT(PMPI_Init_thread)(argc, argv, required, provided);
}

/* Afterwards, since attributes' delete functions may still use windows in there. */
int PMPI_Finalize(void)
{
	int ret = NEXT(PMPI_Finalize)();

	end_if_last();
	return ret;
}

#ifdef MPI_SESSION_NULL
int PMPI_Session_init(MPI_Info info, MPI_Errhandler errhandler, MPI_Session *handle)
{
	struct session *session = malloc(sizeof(*session));
	int ret = MPI_ERR_NO_MEM;

	abi_refuse_another_mpi();
	if (!session || (ret = NEXT(PMPI_Session_init)(info, errhandler, handle)) ||
	    (ret = PMPI_Group_from_session_pset(*handle, "mpi://WORLD", &session->world))) {
		free(session);
		return ret;
	}
	session->handle = (uintptr_t)*handle;
	pthread_mutex_lock(&lock);
	/* Not earlier: another thread may have ended the last session meanwhile. */
	forget_earlier_mpi();
	session->next = sessions;
	sessions = session;
	pthread_mutex_unlock(&lock);
	return MPI_SUCCESS;
}

static void forget_session(MPI_Session handle)
{
	pthread_mutex_lock(&lock);
	for (struct session **link = &sessions, *session; (session = *link);
	     link = &session->next) {
		if (session->handle == (uintptr_t)handle) {
			*link = session->next;
			PMPI_Group_free(&session->world);
			free(session);
			break;
		}
	}
	pthread_mutex_unlock(&lock);
}

int PMPI_Session_finalize(MPI_Session *handle)
{
	int ret;

	if (handle)
		forget_session(*handle);
	ret = NEXT(PMPI_Session_finalize)(handle);
	end_if_last();
	return ret;
}
#endif

static const char *find_outsiders(MPI_Group group, MPI_Group world, int *first_own)
{
	int count, own_count;
	MPI_Group own;

	/* In the order of `group`. */
	PMPI_Group_intersection(group, world, &own);
	PMPI_Group_size(group, &count);
	PMPI_Group_size(own, &own_count);
	PMPI_Group_translate_ranks(own, 1, &(int){ 0 }, group, first_own);
	PMPI_Group_free(&own);
	return own_count == count ? NULL : "some were spawned or connected";
}

const char *process_find_other_job(MPI_Group group, int *first_own)
{
	const char *cause = "it was built for an MPI without sessions";
	MPI_Group world;

	*first_own = 0;
	if (process_has_world_model()) {
		PMPI_Comm_group(MPI_COMM_WORLD, &world);
		cause = find_outsiders(group, world, first_own);
		PMPI_Group_free(&world);
		return cause;
	}
	pthread_mutex_lock(&lock);
	if (sessions)
		cause = find_outsiders(group, sessions->world, first_own);
	pthread_mutex_unlock(&lock);
	return cause;
}
