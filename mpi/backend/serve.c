/* SPDX-License-Identifier: MIT */
#include "serve.h"

/* Polls must come closer together than a few copies by the kernel take, or peers ignore them. */
#define CALLS_PER_POLL 2

/* For the two below. The MPI's loop never takes it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned int served_windows; /* which some member reaches by frames */
static enum {
	HOOK_UNTRIED,
	HOOK_IN,
	HOOK_OUT, /* for good: the MPI has none, or is ending */
} hook;

/* The loop reads these. It may see a change late, as the endpoint outlasts the loop. */
static atomic_bool is_worthwhile, is_serving, is_ending;

/*
 * A poll in every turn of the MPI's loop would slow its messages. So that is only for this many
 * turns after a request, and otherwise we poll about once in a microsecond.
 */
#define EAGER_TURNS 4096

/* Turns for which the program counts as busy with windows, and not as waiting in the MPI. */
static atomic_uint busy_turns;
static atomic_uint turns;      /* since the last request; threads may lose a few */
static atomic_bool has_turned; /* see serve_take_turned() */

static bool is_poll_due(unsigned int turns_per_poll)
{
	unsigned int turn = LOAD(turns) + 1;

	STORE(turns, turn < EAGER_TURNS + turns_per_poll ? turn : EAGER_TURNS);
	return turn <= EAGER_TURNS + 1;
}

static bool serve_turn(void)
{
	if (!fabric_serve())
		return false;
	STORE(turns, 0);
	return true;
}

#ifdef OPEN_MPI

#define TURNS_PER_POLL 48

/* Returns the number of events, after which the loop does not yield. */
static int on_turn(void)
{
	STORE(has_turned, true);
	return LOAD(is_serving) && is_poll_due(TURNS_PER_POLL) && serve_turn();
}

static bool call_with_hook(const char *name)
{
	int (*function)(int (*callback)(void)) = front->function(name);

	return function && !function(on_turn);
}

static bool hook_in(void)
{
	return call_with_hook("opal_progress_register");
}

static void hook_out(void)
{
	call_with_hook("opal_progress_unregister");
}

#else

/* As in MPICH 5. An older mpi.h lacks them, and an older MPICH is not hooked. */
#define ASYNC_NOPROGRESS 0
#define ASYNC_DONE 1
#define STREAM_NULL 0x3c000000

/*
 * A turn of MPICH's loop can take longer than a request and its answer. So after a request we stay
 * for so many empty polls, and for so many polls in all, unless the program is only probing.
 */
#define TURNS_PER_POLL 16
#define LINGER_POLLS 48
#define POLLS_PER_TURN 4096

static int on_turn(void *thing)
{
	unsigned int left = is_poll_due(TURNS_PER_POLL), busy = LOAD(busy_turns);

	/* MPI_Finalize() waits for this. */
	if (LOAD(is_ending))
		return ASYNC_DONE;
	STORE(busy_turns, busy - !!busy);
	for (unsigned int polls = 0; left-- && polls < POLLS_PER_TURN && LOAD(is_serving);
	     polls++) {
		if (serve_turn() && !busy)
			left = LINGER_POLLS;
	}
	return ASYNC_NOPROGRESS;
}

static bool hook_in(void)
{
	int (*start)(int (*poll)(void *thing), void *state, int stream) =
		front->function("PMPIX_Async_start");
	int version = 0, subversion;

	NEXT(PMPI_Get_version)(&version, &subversion);
	return start && version >= 5 && sizeof(MPI_Comm) == sizeof(int) &&
	       !start(on_turn, NULL, STREAM_NULL);
}

static void hook_out(void)
{
}

#endif

static void update(void)
{
	STORE(is_worthwhile, served_windows);
	STORE(is_serving, hook == HOOK_IN && LOAD(is_worthwhile));
}

void serve_end(void)
{
	pthread_mutex_lock(&lock);
	STORE(is_ending, true);
	if (hook == HOOK_IN)
		hook_out();
	hook = HOOK_OUT;
	update();
	pthread_mutex_unlock(&lock);
}

static int on_finalize(MPI_Comm comm, int key, void *value, void *unused)
{
	serve_end();
	return MPI_SUCCESS;
}

static int copy_nothing(MPI_Comm comm, int key, void *unused, void *value, void *copy, int *copied)
{
	*copied = false;
	return MPI_SUCCESS;
}

/* For a call of MPI_Finalize() that passes the front by. */
static bool watch_finalize(void)
{
	int key, ret;

	if (NEXT(PMPI_Comm_create_keyval)(copy_nothing, on_finalize, &key, NULL))
		return false;
	ret = NEXT(PMPI_Comm_set_attr)(MPI_COMM_SELF, key, NULL);
	NEXT(PMPI_Comm_free_keyval)(&key);
	return !ret;
}

static bool is_all_mapped(const struct window *window)
{
	for (int rank = 0; rank < window->count; rank++) {
		if (window->members[rank].is_private)
			return false;
	}
	return true;
}

void serve_add(struct window *window)
{
	const bool is_private = window->count > 1 && window->members[window->rank].is_private;

	window->progress_mask =
		(is_all_mapped(window) ? MAPPED_CALLS_PER_PROGRESS : CALLS_PER_PROGRESS) - 1;
	window->call_mask =
		window->one_host && is_private ? CALLS_PER_POLL - 1 : window->progress_mask;
	window->is_served = is_private || !window->one_host;
	if (!window->is_served)
		return;
	pthread_mutex_lock(&lock);
	served_windows++;
	if (hook == HOOK_UNTRIED && front->has_world_model())
		hook = watch_finalize() && hook_in() ? HOOK_IN : HOOK_OUT;
	update();
	pthread_mutex_unlock(&lock);
}

void serve_remove(struct window *window)
{
	if (!window->is_served)
		return;
	pthread_mutex_lock(&lock);
	served_windows--;
	update();
	pthread_mutex_unlock(&lock);
}

void serve_in_call(void)
{
	if (!LOAD(is_worthwhile))
		return;
	STORE(busy_turns, 2 * CALLS_PER_POLL);
	fabric_serve();
}

bool serve_take_turned(void)
{
	const bool had_turned = LOAD(has_turned);

	STORE(has_turned, false);
	return had_turned;
}

void serve_forget(void)
{
	served_windows = 0;
}
