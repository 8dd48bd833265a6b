/* SPDX-License-Identifier: MIT */
/* Creating windows. The ranks agree on each: it is ptrma's for all, or for none. */

#include "error.h"
#include "fallback.h"
#include "next.h"
#include "process.h"
#include "reach.h"
#include "setting.h"

#include <limits.h>
#include <stdlib.h>
#include <sys/random.h>

/* A wait polls this long, as a sleep would cost as much. Then it looks at the MPI now and then. */
#define POLL_US 200
#define NAP_US 100

struct arguments {
	int flavor;
	void *base;
	MPI_Aint size, unit;
	MPI_Info info;
	MPI_Comm comm;
};

struct attempt {
	const struct arguments *arguments;
	int rank, count;
	MPI_Group group; /* until the window has it */
	struct peer_info own, *peers;
	fi_addr_t *addresses;
	struct window *window;
	bool has_shadow;
	int code;
	struct failure failure; /* if `code` is set */
};

static unsigned int idle(struct fid_ptrma_win *win, uint64_t waited_us)
{
	shadow_run_mpi();
	return waited_us < POLL_US ? 0 : NAP_US;
}

/* Unless it has just said the same. */
static void say_left(int rank, const char *step, const char *cause)
{
	static const char *_Atomic last_said;

	if (atomic_exchange(&last_said, step) != step)
		SAY("a window is left to the MPI: rank %d %s: %s", rank, step, cause);
}

static int check_arguments(const struct arguments *arguments, struct failure *failure)
{
	failure->step = "was given a size or a unit out of range";
	if (arguments->size < 0 || arguments->unit <= 0 || arguments->unit > INT_MAX)
		return -FI_EINVAL;
	if (fallback_for_gpu(failure) ||
	    (arguments->flavor == MPI_WIN_FLAVOR_CREATE &&
	     fallback_for_memory(arguments->base, arguments->size, failure)))
		return -FI_EOPNOTSUPP;
	return 0;
}

static int prepare(struct attempt *attempt)
{
	const struct arguments *arguments = attempt->arguments;
	struct failure *failure = &attempt->failure;
	struct window *window;
	int ret = check_arguments(arguments, failure);

	if (ret)
		return ret;
	failure->step = "cannot describe the window";
	attempt->peers = calloc(attempt->count, sizeof(*attempt->peers));
	attempt->addresses = calloc(attempt->count, sizeof(*attempt->addresses));
	if (!attempt->peers || !attempt->addresses)
		return -FI_ENOMEM;
	window = calloc(1, sizeof(*window) + attempt->count * sizeof(*window->members));
	if (!window)
		return -FI_ENOMEM;
	attempt->window = window;
	window->group = attempt->group;
	window->rank = attempt->rank;
	window->count = attempt->count;
	window->size = attempt->own.size = arguments->size;
	window->unit = attempt->own.unit = (int)arguments->unit;
	window->flavor = arguments->flavor;
	window->model = MPI_WIN_UNIFIED;
	window->lazy_locks = setting_is_on("PTRMA_MPI_LAZY_LOCKS");
	hints_init(&window->hints, arguments->info, arguments->flavor);
	reach_describe(&attempt->own);
	/* A count would not do: windows on other communicators are made at the same time. */
	failure->step = "cannot draw a key";
	if (!attempt->rank && getentropy(&attempt->own.key, sizeof(attempt->own.key)))
		return -errno;
	return fabric_open(&attempt->own.name, failure);
}

static int open_part(struct attempt *attempt)
{
	const struct arguments *arguments = attempt->arguments;
	struct window *window = attempt->window;
	bool dynamic = arguments->flavor == MPI_WIN_FLAVOR_DYNAMIC, one_host = true;
	const struct fi_ptrma_win_attr attr = {
		.size = sizeof(attr),
		.key = attempt->peers[0].key,
		.base = arguments->base,
		.len = arguments->size,
		.members = attempt->addresses,
		.count = attempt->count,
		.flags = FI_PTRMA_RELAXED | (dynamic ? FI_PTRMA_DYNAMIC : 0),
		.idle = idle,
		.alignment = hints_alignment(&window->hints),
	};
	int ret;

	attempt->failure.step = "cannot take another rank's address";
	for (int rank = 0; rank < attempt->count; rank++) {
		const struct peer_info *peer = &attempt->peers[rank];

		if ((ret = fabric_address(&peer->name, &attempt->addresses[rank])))
			return ret;
		window->members[rank].address = attempt->addresses[rank];
		window->members[rank].size = dynamic ? PTRDIFF_MAX : peer->size;
		window->members[rank].unit = peer->unit;
		one_host &= peer->host == attempt->own.host;
	}
	window->tolerances = tolerances_of(window->flavor, one_host);
	attempt->failure.step = "cannot open its part of the window";
	if ((ret = fabric_open_window(&attr, &window->win)))
		return ret;
	window->base = window->flavor == MPI_WIN_FLAVOR_ALLOCATE ? fi_ptrma_win_base(window->win)
								 : arguments->base;
	attempt->failure.step = "gets no handle from the MPI";
	if (shadow_open(window, arguments->info, arguments->comm))
		return -FI_EOTHER;
	attempt->has_shadow = true;
	return table_add(&windows, (uintptr_t)window->handle, window) ? 0 : -FI_ENOMEM;
}

/* Collective, and a barrier. The lowest rank that failed says why. */
static bool all_succeeded(const struct attempt *attempt)
{
	const struct failure *failure = &attempt->failure;
	int own = attempt->code ? attempt->rank : INT_MAX, first = own;

	if (PMPI_Allreduce(&own, &first, 1, MPI_INT, MPI_MIN, attempt->arguments->comm))
		return false;
	if (first == attempt->rank)
		say_left(first, failure->step,
			 *failure->cause ? failure->cause : fi_strerror(-attempt->code));
	return first == INT_MAX;
}

/* Collective. */
static bool agree(struct attempt *attempt)
{
	attempt->code = prepare(attempt);
	if (!all_succeeded(attempt) || attempt->code ||
	    PMPI_Allgather(&attempt->own, sizeof(attempt->own), MPI_BYTE, attempt->peers,
			   sizeof(attempt->own), MPI_BYTE, attempt->arguments->comm))
		return false;
	attempt->code = open_part(attempt);
	if (!all_succeeded(attempt))
		return false;
	if (attempt->count == 1)
		return true;
	attempt->code = reach_members(attempt->window, attempt->peers, &attempt->failure);
	return all_succeeded(attempt);
}

/*
 * The processes of another job may lack the library, and would meet our collective calls with the
 * MPI's. Each member sees by itself that the window spans jobs, so none needs to be told.
 */
static bool is_of_one_job(const struct attempt *attempt)
{
	int first_own = 0;
	const char *cause = attempt->arguments->comm == MPI_COMM_WORLD
				    ? NULL
				    : process_find_other_job(attempt->group, &first_own);

	if (cause && first_own == attempt->rank)
		say_left(first_own, "cannot tell whether all ranks have the library", cause);
	return !cause;
}

/* NULL if the window is to be the MPI's, which then also reports wrong arguments. */
static struct window *take_over(const struct arguments *arguments)
{
	struct attempt attempt = { .arguments = arguments };
	MPI_Comm comm = arguments->comm;
	bool agreed;
	int inter;

	if (comm == MPI_COMM_NULL || PMPI_Comm_test_inter(comm, &inter) || inter ||
	    PMPI_Comm_group(comm, &attempt.group))
		return NULL;
	PMPI_Comm_rank(comm, &attempt.rank);
	PMPI_Comm_size(comm, &attempt.count);
	agreed = is_of_one_job(&attempt) && agree(&attempt);
	free(attempt.peers);
	free(attempt.addresses);
	if (agreed)
		return attempt.window;
	if (attempt.has_shadow) {
		table_remove(&windows, (uintptr_t)attempt.window->handle);
		shadow_close(attempt.window, &attempt.window->handle);
	}
	if (attempt.window)
		window_destroy(attempt.window);
	else
		PMPI_Group_free(&attempt.group);
	return NULL;
}

/* `base` is where an allocated window's address goes. */
static bool create(const struct arguments *arguments, void *base, MPI_Win *handle)
{
	const struct window *window = handle ? take_over(arguments) : NULL;

	if (!window)
		return false;
	*handle = window->handle;
	if (base)
		*(void **)base = window->base;
	return true;
}

/* U is the type of a unit. */
#define DEFINE(create_name, allocate_name, U)                                                    \
	int create_name(void *base, MPI_Aint size, U unit, MPI_Info info, MPI_Comm comm,         \
			MPI_Win *win)                                                            \
	{                                                                                        \
		if (create(&(struct arguments){ MPI_WIN_FLAVOR_CREATE, base, size, unit, info,   \
						comm },                                          \
			   NULL, win))                                                           \
			return MPI_SUCCESS;                                                      \
		return NEXT(create_name)(base, size, unit, info, comm, win);                     \
	}                                                                                        \
	int allocate_name(MPI_Aint size, U unit, MPI_Info info, MPI_Comm comm, void *base,       \
			  MPI_Win *win)                                                          \
	{                                                                                        \
		if (create(&(struct arguments){ MPI_WIN_FLAVOR_ALLOCATE, NULL, size, unit, info, \
						comm },                                          \
			   base, win))                                                           \
			return MPI_SUCCESS;                                                      \
		return NEXT(allocate_name)(size, unit, info, comm, base, win);                   \
	}

DEFINE(PMPI_Win_create, PMPI_Win_allocate, int)
#if MPI_VERSION >= 4
DEFINE(PMPI_Win_create_c, PMPI_Win_allocate_c, MPI_Aint)
#endif

int PMPI_Win_create_dynamic(MPI_Info info, MPI_Comm comm, MPI_Win *win)
{
	const struct arguments arguments = { MPI_WIN_FLAVOR_DYNAMIC, MPI_BOTTOM, 0, 1, info, comm };

	if (create(&arguments, NULL, win))
		return MPI_SUCCESS;
	return NEXT(PMPI_Win_create_dynamic)(info, comm, win);
}
