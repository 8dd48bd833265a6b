/* SPDX-License-Identifier: MIT */
#include "create.h"

#include "fallback.h"
#include "reach.h"
#include "serve.h"
#include "shadow.h"

#include <limits.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/random.h>

/*
 * A wait polls, as the MPI's own do, until a wake-up no longer shows beside it, and yields its CPU
 * after the first moments. Then it sleeps SLEEP_US at a time, and runs the MPI in between.
 */
#define YIELD_AFTER_US 200
#define POLL_US 5000
#define SLEEP_US 100

struct attempt {
	const struct creation *creation;
	MPI_Info info;
	MPI_Comm comm;
	struct peer_info own, *peers;
	fi_addr_t *addresses;
	struct window *window; /* until the program has it */
	bool has_shadow;
	struct failure failure;
};

static unsigned int idle(struct fid_ptrma_win *win, uint64_t waited_us)
{
	progress_mpi();
	if (waited_us >= YIELD_AFTER_US)
		sched_yield();
	return waited_us < POLL_US ? 0 : SLEEP_US;
}

/*
 * Gives the failure the code's text, unless it has a cause already. Returns NULL if the code is 0.
 */
static const struct failure *explain(struct failure *failure, int code)
{
	if (code && !*failure->cause)
		snprintf(failure->cause, sizeof(failure->cause), "%s", fi_strerror(-code));
	return code ? failure : NULL;
}

static int check_arguments(const struct creation *creation, struct failure *failure)
{
	failure->step = "was given a size or a unit out of range";
	if (creation->size < 0 || creation->unit <= 0 || creation->unit > INT_MAX)
		return -FI_EINVAL;
	if (fallback_for_gpu(failure) ||
	    (creation->flavor == FLAVOR_CREATE &&
	     fallback_for_memory(creation->base, creation->size, failure)))
		return -FI_EOPNOTSUPP;
	return 0;
}

/* A session may ask for any level, and later. */
static bool has_threads(void)
{
	int level = MPI_THREAD_MULTIPLE;

	if (!front->has_sessions())
		NEXT(PMPI_Query_thread)(&level);
	return level == MPI_THREAD_MULTIPLE;
}

static int describe(struct attempt *attempt, struct failure *failure)
{
	static const int flavors[] = { [FLAVOR_CREATE] = MPI_WIN_FLAVOR_CREATE,
				       [FLAVOR_ALLOCATE] = MPI_WIN_FLAVOR_ALLOCATE,
				       [FLAVOR_DYNAMIC] = MPI_WIN_FLAVOR_DYNAMIC };
	const struct creation *creation = attempt->creation;
	struct window *window;

	attempt->peers = calloc(creation->count, sizeof(*attempt->peers));
	attempt->addresses = calloc(creation->count, sizeof(*attempt->addresses));
	window = calloc(1, sizeof(*window) + creation->count * sizeof(*window->members));
	if (!attempt->peers || !attempt->addresses || !window ||
	    NEXT(PMPI_Comm_group)(attempt->comm, &window->group)) {
		free(window);
		return -FI_ENOMEM;
	}
	attempt->window = window;
	window->rank = creation->rank;
	window->count = creation->count;
	window->size = attempt->own.size = creation->size;
	window->unit = attempt->own.unit = (int)creation->unit;
	window->flavor = flavors[creation->flavor];
	window->model = MPI_WIN_UNIFIED;
	window->has_threads = has_threads();
	attempt->own.is_mappable =
		creation->flavor == FLAVOR_ALLOCATE ||
		(creation->flavor == FLAVOR_CREATE &&
		 (!creation->size ||
		  front->locate(creation->base, creation->size, &(struct extent){ 0 })));
	hints_init(&window->hints, attempt->info, window->flavor);
	/*
	 * The key is random. A counter would not do, as windows on other communicators may be
	 * created at the same time.
	 */
	failure->step = "cannot generate a key";
	if (!creation->rank && getentropy(&attempt->own.key, sizeof(attempt->own.key)))
		return -errno;
	return 0;
}

struct attempt *create_prepare(const struct creation *creation, struct failure *failure)
{
	struct attempt *attempt;

	if (explain(failure, check_arguments(creation, failure)))
		return NULL;
	failure->step = "cannot describe the window";
	attempt = calloc(1, sizeof(*attempt));
	if (!attempt) {
		explain(failure, -FI_ENOMEM);
		return NULL;
	}
	attempt->creation = creation;
	attempt->info = (MPI_Info)creation->info;
	attempt->comm = (MPI_Comm)creation->comm;
	if (!explain(failure, describe(attempt, failure)))
		return attempt;
	create_finish(attempt);
	return NULL;
}

/* Collective. False if a rank has no endpoint. */
static bool exchange_names(struct attempt *attempt)
{
	const struct creation *creation = attempt->creation;
	int first = 0;

	reach_describe(&attempt->own);
	attempt->own.code = fabric_open(creation->count, &attempt->own.name, &attempt->failure);
	if (NEXT(PMPI_Allgather)(&attempt->own, sizeof(attempt->own), MPI_BYTE, attempt->peers,
				 sizeof(attempt->own), MPI_BYTE, attempt->comm))
		return false;
	while (first < creation->count && !attempt->peers[first].code)
		first++;
	if (first == creation->rank)
		front->report_fallback(creation, explain(&attempt->failure, attempt->own.code));
	return first == creation->count;
}

static int open_part(struct attempt *attempt)
{
	const struct creation *creation = attempt->creation;
	struct window *window = attempt->window;
	bool dynamic = creation->flavor == FLAVOR_DYNAMIC;
	struct fi_ptrma_win_attr attr = {
		.size = sizeof(attr),
		.key = attempt->peers[0].key,
		.base = creation->base,
		.len = creation->size,
		.members = attempt->addresses,
		.count = creation->count,
		.flags = FI_PTRMA_RELAXED | (dynamic ? FI_PTRMA_DYNAMIC : 0),
		.idle = idle,
		.alignment = hints_alignment(&window->hints),
	};
	int ret;

	window->one_host = true;
	attempt->failure.step = "cannot insert another rank's address";
	for (int rank = 0; rank < creation->count; rank++) {
		const struct peer_info *peer = &attempt->peers[rank];

		if ((ret = fabric_address(&peer->name, &attempt->addresses[rank])))
			return ret;
		window->members[rank].address = attempt->addresses[rank];
		window->members[rank].size = dynamic ? PTRDIFF_MAX : peer->size;
		window->members[rank].unit = peer->unit;
		window->members[rank].is_here = peer->host == attempt->own.host;
		window->members[rank].is_private =
			!peer->is_mappable || !window->members[rank].is_here;
		window->one_host &= window->members[rank].is_here;
	}
	window->tolerances = tolerances_of(window->flavor, window->one_host);
	window->lazy_locks = front->has_lazy_locks();
	attempt->failure.step = "cannot open its part of the window";
	if ((ret = fabric_open_window(&attr, &window->win)))
		return ret;
	window->base = creation->flavor == FLAVOR_ALLOCATE ? fi_ptrma_win_base(window->win)
							   : creation->base;
	attempt->failure.step = "gets no handle from the MPI";
	if (shadow_open(window, attempt->info, attempt->comm))
		return -FI_EOTHER;
	attempt->has_shadow = true;
	return table_add(&windows, (uintptr_t)window->handle, window) ? 0 : -FI_ENOMEM;
}

/* Collective, and a barrier. */
static bool all_succeeded(struct attempt *attempt, int code, bool *any)
{
	return front->all_succeeded(attempt->creation, explain(&attempt->failure, code), any);
}

bool create_open(struct attempt *attempt)
{
	const struct creation *creation = attempt->creation;
	struct window *window = attempt->window;

	bool must_try;
	int code;

	if (!exchange_names(attempt))
		return false;
	code = open_part(attempt);
	/* Most windows are among ranks that have met, and need no further collective call. */
	must_try = !code && !reach_is_known(window, attempt->peers);
	if (!all_succeeded(attempt, code, &must_try) ||
	    (must_try &&
	     !all_succeeded(attempt, reach_members(window, attempt->peers, &attempt->failure),
			    &must_try)))
		return false;
	serve_add(window);
	*(MPI_Win *)creation->handle = window->handle;
	if (creation->allocated)
		*(void **)creation->allocated = window->base;
	attempt->window = NULL;
	return true;
}

void create_finish(struct attempt *attempt)
{
	struct window *window = attempt->window;

	if (window && attempt->has_shadow) {
		table_remove(&windows, (uintptr_t)window->handle);
		shadow_close(window, &window->handle);
	}
	if (window)
		window_destroy(window);
	free(attempt->peers);
	free(attempt->addresses);
	free(attempt);
}
