/* SPDX-License-Identifier: MIT */
/* Creating and freeing windows. The ranks agree on each: it is ptrma's for all, or for none. */

#include "window.h"

#include "error.h"
#include "shadow.h"

#include <dlfcn.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

/* A wait polls this long, as a sleep would cost as much. Then it looks at the MPI now and then. */
#define POLL_US 200
#define NAP_US 100

/* What a rank tells the others. */
struct card {
	struct fabric_name name;
	uint64_t key; /* rank 0's counts */
	MPI_Aint size, unit;
};

struct wish {
	int flavor;
	void *base;
	MPI_Aint size, unit;
	MPI_Info info;
	MPI_Comm comm;
	const void *caller; /* of MPI_Win_create() */
};

struct attempt {
	const struct wish *wish;
	int rank, count;
	struct card own, *cards;
	fi_addr_t *addresses;
	struct window *window;
	bool has_shadow;
	const char *step; /* that failed, if `code` is set */
	int code;
};

struct table windows = { .lock = PTHREAD_MUTEX_INITIALIZER };
static _Thread_local struct window *dying;

struct window *window_find_dying(MPI_Win handle)
{
	return dying && dying->handle == handle ? dying : window_find(handle);
}

static unsigned int idle(struct fid_ptrma_win *win, uint64_t waited_us)
{
	shadow_run_mpi();
	return waited_us < POLL_US ? 0 : NAP_US;
}

void window_await_room(void)
{
	fabric_poll();
	shadow_run_mpi();
	sched_yield();
}

/*
 * MPICH's mpi_f08 calls us where there is a buffer, and the PMPI functions elsewhere: it would make
 * a window here and lock it there. Its older bindings are exported under names without "f08".
 */
static bool is_from_mpi_f08(const void *caller)
{
	Dl_info info;

	return caller && dladdr(caller, &info) && strstr(info.dli_fname, "fort.so") &&
	       (!info.dli_sname || strstr(info.dli_sname, "f08"));
}

static int prepare(struct attempt *attempt)
{
	const struct wish *wish = attempt->wish;
	struct window *window;

	attempt->step = "was given a size or a unit out of range";
	if (wish->size < 0 || wish->unit <= 0 || wish->unit > INT_MAX)
		return -FI_EINVAL;
	attempt->step = "was given no memory";
	if (wish->flavor == MPI_WIN_FLAVOR_CREATE && wish->size && !wish->base)
		return -FI_EINVAL;
	attempt->step = "makes it with the module mpi_f08";
	if (is_from_mpi_f08(wish->caller))
		return -FI_EOPNOTSUPP;
	attempt->step = "cannot describe the window";
	attempt->cards = calloc(attempt->count, sizeof(*attempt->cards));
	attempt->addresses = calloc(attempt->count, sizeof(*attempt->addresses));
	window = calloc(1, sizeof(*window) + attempt->count * sizeof(*window->members));
	if (!attempt->cards || !attempt->addresses || !window ||
	    PMPI_Comm_group(wish->comm, &window->group)) {
		free(window);
		return -FI_ENOMEM;
	}
	attempt->window = window;
	window->rank = attempt->rank;
	window->count = attempt->count;
	window->size = attempt->own.size = wish->size;
	window->unit = attempt->own.unit = wish->unit;
	window->flavor = wish->flavor;
	window->model = MPI_WIN_UNIFIED;
	/* A count would not do: windows on other communicators are made at the same time. */
	attempt->step = "cannot draw a key";
	if (!attempt->rank && getentropy(&attempt->own.key, sizeof(attempt->own.key)))
		return -errno;
	return fabric_open(&attempt->own.name, &attempt->step);
}

static int open_part(struct attempt *attempt)
{
	const struct wish *wish = attempt->wish;
	struct window *window = attempt->window;
	bool dynamic = wish->flavor == MPI_WIN_FLAVOR_DYNAMIC;
	const struct fi_ptrma_win_attr attr = { .size = sizeof(attr),
						.key = attempt->cards[0].key,
						.base = wish->base,
						.len = wish->size,
						.members = attempt->addresses,
						.count = attempt->count,
						.flags = dynamic ? FI_PTRMA_DYNAMIC : 0,
						.idle = idle };
	int ret;

	attempt->step = "cannot take another rank's address";
	for (int rank = 0; rank < attempt->count; rank++) {
		const struct card *card = &attempt->cards[rank];

		if ((ret = fabric_address(&card->name, &attempt->addresses[rank])))
			return ret;
		window->members[rank] =
			(struct member){ attempt->addresses[rank],
					 dynamic ? PTRDIFF_MAX : card->size, card->unit };
	}
	attempt->step = "cannot open its part of the window";
	if ((ret = fabric_open_window(&attr, &window->win)))
		return ret;
	window->base = fi_ptrma_win_base(window->win);
	attempt->step = "gets no handle from the MPI";
	if (shadow_open(window, wish->info, wish->comm))
		return -FI_EOTHER;
	attempt->has_shadow = true;
	return table_add(&windows, (uintptr_t)window->handle, window) ? 0 : -FI_ENOMEM;
}

/*
 * ptrma may be able to open where it cannot connect: behind a firewall, or with wrong settings.
 * Each rank tries the next, which is cheap, and crosses from host to host.
 */
static int reach_next(struct attempt *attempt)
{
	/* Finding out can take as long as FI_PTRMA_TIMEOUT. */
	static _Atomic fi_addr_t unreachable = FI_ADDR_NOTAVAIL;
	fi_addr_t next = attempt->addresses[(attempt->rank + 1) % attempt->count];
	struct fi_ptrma_lock_state state = { .size = sizeof(state) };
	int ret;

	attempt->step = "cannot reach the next rank (FI_LOG_LEVEL=warn tells more)";
	if (next == unreachable)
		return -FI_EHOSTUNREACH;
	ret = fi_ptrma_lock_query(attempt->window->win, next, &state);
	if (ret == -FI_ETIMEDOUT || ret == -FI_EHOSTUNREACH)
		unreachable = next;
	return ret;
}

/* Collective, and a barrier. The lowest rank that failed says why, unless it has just done so. */
static bool all_succeeded(const struct attempt *attempt)
{
	static const char *_Atomic last_said;
	int own = attempt->code ? attempt->rank : INT_MAX, first = own;

	if (PMPI_Allreduce(&own, &first, 1, MPI_INT, MPI_MIN, attempt->wish->comm))
		return false;
	if (first == attempt->rank && atomic_exchange(&last_said, attempt->step) != attempt->step)
		fprintf(stderr, MESSAGE_PREFIX "a window is left to the MPI: rank %d %s: %s\n",
			attempt->rank, attempt->step, fi_strerror(-attempt->code));
	return first == INT_MAX;
}

static void destroy(struct window *window)
{
	if (window->win)
		fi_close(&window->win->fid);
	PMPI_Group_free(&window->group);
	free(window->empty);
	free(window);
}

/* Collective. NULL if the window is to be the MPI's, which then also reports wrong arguments. */
static struct window *take_over(const struct wish *wish)
{
	struct attempt attempt = { .wish = wish };
	bool agreed;
	int inter;

	if (wish->comm == MPI_COMM_NULL || PMPI_Comm_test_inter(wish->comm, &inter) || inter)
		return NULL;
	PMPI_Comm_rank(wish->comm, &attempt.rank);
	PMPI_Comm_size(wish->comm, &attempt.count);
	attempt.code = prepare(&attempt);
	agreed = all_succeeded(&attempt) && !attempt.code &&
		 !PMPI_Allgather(&attempt.own, sizeof(attempt.own), MPI_BYTE, attempt.cards,
				 sizeof(attempt.own), MPI_BYTE, wish->comm);
	if (agreed) {
		attempt.code = open_part(&attempt);
		agreed = all_succeeded(&attempt);
	}
	if (agreed && attempt.count > 1) {
		attempt.code = reach_next(&attempt);
		agreed = all_succeeded(&attempt);
	}
	free(attempt.cards);
	free(attempt.addresses);
	if (agreed)
		return attempt.window;
	if (attempt.has_shadow) {
		table_remove(&windows, (uintptr_t)attempt.window->handle);
		shadow_close(&attempt.window->handle);
	}
	if (attempt.window)
		destroy(attempt.window);
	return NULL;
}

/* `base` is where an allocated window's address goes. */
static bool create(const struct wish *wish, void *base, MPI_Win *handle)
{
	const struct window *window = handle ? take_over(wish) : NULL;

	if (!window)
		return false;
	*handle = window->handle;
	if (base)
		*(void **)base = window->base;
	return true;
}

int MPI_Win_create(void *base, MPI_Aint size, int unit, MPI_Info info, MPI_Comm comm, MPI_Win *win)
{
	const struct wish wish = { MPI_WIN_FLAVOR_CREATE,      base, size, unit, info, comm,
				   __builtin_return_address(0) };

	if (create(&wish, NULL, win))
		return MPI_SUCCESS;
	return PMPI_Win_create(base, size, unit, info, comm, win);
}

int MPI_Win_allocate(MPI_Aint size, int unit, MPI_Info info, MPI_Comm comm, void *base,
		     MPI_Win *win)
{
	const struct wish wish = { MPI_WIN_FLAVOR_ALLOCATE, NULL, size, unit, info, comm, NULL };

	if (create(&wish, base, win))
		return MPI_SUCCESS;
	return PMPI_Win_allocate(size, unit, info, comm, base, win);
}

int MPI_Win_create_dynamic(MPI_Info info, MPI_Comm comm, MPI_Win *win)
{
	const struct wish wish = { MPI_WIN_FLAVOR_DYNAMIC, NULL, 0, 1, info, comm, NULL };

	if (create(&wish, NULL, win))
		return MPI_SUCCESS;
	return PMPI_Win_create_dynamic(info, comm, win);
}

#if MPI_VERSION >= 4
int MPI_Win_create_c(void *base, MPI_Aint size, MPI_Aint unit, MPI_Info info, MPI_Comm comm,
		     MPI_Win *win)
{
	const struct wish wish = { MPI_WIN_FLAVOR_CREATE,      base, size, unit, info, comm,
				   __builtin_return_address(0) };

	if (create(&wish, NULL, win))
		return MPI_SUCCESS;
	return PMPI_Win_create_c(base, size, unit, info, comm, win);
}

int MPI_Win_allocate_c(MPI_Aint size, MPI_Aint unit, MPI_Info info, MPI_Comm comm, void *base,
		       MPI_Win *win)
{
	const struct wish wish = { MPI_WIN_FLAVOR_ALLOCATE, NULL, size, unit, info, comm, NULL };

	if (create(&wish, base, win))
		return MPI_SUCCESS;
	return PMPI_Win_allocate_c(size, unit, info, comm, base, win);
}
#endif

int MPI_Win_free(MPI_Win *win)
{
	struct window *window = win ? window_find(*win) : NULL, *outer = dying;
	int ret;

	if (!window)
		return PMPI_Win_free(win);
	/* The barrier that MPI asks for. It is refused in an open epoch. */
	ret = fi_ptrma_fence(window->win, FI_PTRMA_NOPRECEDE, NULL);
	if (ret)
		return error_raise_code(window, __func__, ret);
	/* First, since the MPI may give the handle to another thread's window at once. */
	table_remove(&windows, (uintptr_t)window->handle);
	dying = window;
	ret = shadow_close(win);
	dying = outer;
	/* An attribute's delete function can refuse, and the window then lives on. */
	if (!ret || *win != window->handle || !table_add(&windows, (uintptr_t)*win, window))
		destroy(window);
	return ret;
}
