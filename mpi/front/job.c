/* SPDX-License-Identifier: MIT */
#include "job.h"

#include "abi.h"
#include "load.h"
#include "settings.h"

#include <pthread.h>
#include <stdlib.h>

struct session {
	struct session *next;
	word handle;
	word world; /* its process set mpi://WORLD, from the first need on */
};

/* For the list, and to keep a session's group alive while it is in use. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct session *sessions;

bool job_has_world_model(void)
{
	const struct abi *abi = abi_find();
	int initialized = false, finalized = false;

	abi->Initialized(&initialized);
	abi->Finalized(&finalized);
	return initialized && !finalized;
}

bool job_has_sessions(void)
{
	bool any;

	pthread_mutex_lock(&lock);
	any = sessions;
	pthread_mutex_unlock(&lock);
	return any;
}

/* Under the lock. Returns the back end if it is loaded and MPI is not initialized, or else NULL. */
static const struct backend *idle_backend(void)
{
	const struct backend *backend = load_result();

	return backend && !sessions && !job_has_world_model() ? backend : NULL;
}

/* `session` is NULL for the world model. */
static void begin(struct session *session)
{
	const struct backend *backend;

	pthread_mutex_lock(&lock);
	if ((backend = idle_backend()))
		backend->mpi_restarts();
	if (session) {
		session->next = sessions;
		sessions = session;
	}
	pthread_mutex_unlock(&lock);
}

/* After the MPI's own call, since attributes' delete functions may still use windows in there. */
static int end(enum call call, const word *arguments)
{
	int ret = call_invoke(call, arguments);
	const struct backend *backend;

	pthread_mutex_lock(&lock);
	if ((backend = idle_backend()))
		backend->mpi_ended();
	pthread_mutex_unlock(&lock);
	return ret;
}

static int begin_session(const struct abi *abi, const word *arguments)
{
	struct session *session = calloc(1, sizeof(*session));
	int ret;

	if (!session)
		return abi->no_memory;
	if ((ret = call_invoke(CALL_Session_init, arguments))) {
		free(session);
		return ret;
	}
	session->handle = abi_handle_at(abi, (const void *)arguments[2], 0);
	/* Not earlier: another thread may have ended the last session meanwhile. */
	begin(session);
	return 0;
}

static void forget_session(const struct abi *abi, word handle)
{
	pthread_mutex_lock(&lock);
	for (struct session **link = &sessions, *session; (session = *link);
	     link = &session->next) {
		if (session->handle == handle) {
			*link = session->next;
			if (session->world)
				abi->Group_free(&session->world);
			free(session);
			break;
		}
	}
	pthread_mutex_unlock(&lock);
}

int job_begin_or_end(enum call call, const word *arguments)
{
	const struct abi *abi;

	if (call == CALL_Init || call == CALL_Init_thread) {
		begin(NULL);
		return call_invoke(call, arguments);
	}
	if (call == CALL_Finalize)
		return end(call, arguments);
	if (!(abi = abi_known()))
		return call_invoke(call, arguments);
	if (call == CALL_Session_init)
		return begin_session(abi, arguments);
	if (arguments[0])
		forget_session(abi, abi_handle_at(abi, (const void *)arguments[0], 0));
	return end(call, arguments);
}

/* Under the lock. 0 if there is no session. */
static word world_of_sessions(const struct abi *abi)
{
	if (sessions && !sessions->world &&
	    abi->Group_from_session_pset(sessions->handle, "mpi://WORLD", &sessions->world))
		sessions->world = 0;
	return sessions ? sessions->world : 0;
}

int job_rank(void)
{
	const struct abi *abi = abi_find();
	int rank = -1;
	word world;

	if (job_has_world_model()) {
		abi->Comm_rank(abi->comm_world, &rank);
		return rank;
	}
	pthread_mutex_lock(&lock);
	if ((world = world_of_sessions(abi)))
		abi->Group_rank(world, &rank);
	pthread_mutex_unlock(&lock);
	return rank;
}

static const char *find_outsiders(const struct abi *abi, word comm, word world, int *first_own)
{
	int count = 0, own_count = 0;
	word group = 0, own = 0;

	abi->Comm_group(comm, &group);
	/* In the order of `group`. */
	abi->Group_intersection(group, world, &own);
	abi->Group_size(group, &count);
	abi->Group_size(own, &own_count);
	abi->Group_translate_ranks(own, 1, &(int){ 0 }, group, first_own);
	abi->Group_free(&own);
	abi->Group_free(&group);
	return own_count == count ? NULL : "some were spawned or connected";
}

const char *job_may_lack_front(word comm, int *reporter)
{
	const struct abi *abi = abi_find();
	const char *cause = "a profiler hides the MPI's sessions";
	word world = 0;

	*reporter = 0;
	if (settings_missed_other_hosts())
		return "mpirun has not started them by ptrma's agent; put `ptrma run` after mpirun";
	if (abi_handle(abi, comm) == abi->comm_world)
		return NULL;
	if (job_has_world_model()) {
		abi->Comm_group(abi->comm_world, &world);
		cause = find_outsiders(abi, comm, world, reporter);
		abi->Group_free(&world);
		return cause;
	}
	pthread_mutex_lock(&lock);
	if ((world = world_of_sessions(abi)))
		cause = find_outsiders(abi, comm, world, reporter);
	pthread_mutex_unlock(&lock);
	return cause;
}
