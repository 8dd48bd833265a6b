/* SPDX-License-Identifier: MIT */
#include "error.h"

#include "pmpi.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

#define LAUNCHER_SECONDS 5

struct meaning {
	int code, class;
	const char *text;
};

static struct meaning meaning_of(int code)
{
	static const struct meaning meanings[] = {
		{ FI_EOPBADSTATE, MPI_ERR_RMA_SYNC,
		  "not allowed in the epochs that are open (FI_LOG_LEVEL=warn names the rule)" },
		{ FI_EFAULT, MPI_ERR_RMA_RANGE,
		  "an operation accessed memory that is not attached, or not mapped" },
		{ FI_ENOENT, MPI_ERR_BASE, "nothing is attached at this address" },
		{ FI_EOPNOTSUPP, MPI_ERR_OP, "the operation is not defined for the datatype" },
		{ FI_EINVAL, MPI_ERR_ARG, "a buffer is NULL, or a range wraps around" },
		{ FI_ENOMEM, MPI_ERR_NO_MEM, "out of memory" },
		{ FI_EMFILE, MPI_ERR_OTHER,
		  "this rank or its peer is out of file descriptors (ulimit -n)" },
		{ FI_ENOKEY, MPI_ERR_WIN, "the target has freed the window" },
		{ FI_PTRMA_EOWNERDEAD, MPI_ERR_OTHER, "a process died while it held the lock" },
	};

	for (size_t i = 0; i < sizeof(meanings) / sizeof(*meanings); i++) {
		if (meanings[i].code == -code)
			return meanings[i];
	}
	return (struct meaning){ -code, code ? MPI_ERR_OTHER : MPI_SUCCESS, fi_strerror(-code) };
}

int error_class(int code)
{
	return meaning_of(code).class;
}

/* Frees the handler. */
static bool is_fatal(MPI_Errhandler handler)
{
	bool fatal = handler == MPI_ERRORS_ARE_FATAL;

#ifdef MPI_ERRORS_ABORT
	fatal |= handler == MPI_ERRORS_ABORT;
#endif
	NEXT(PMPI_Errhandler_free)(&handler);
	return fatal;
}

/*
 * The communicator whose error handler is used instead of the window's default, or MPI_COMM_NULL.
 */
static MPI_Comm comm_with_handler(const struct window *window)
{
	const MPI_Comm comms[] = { MPI_COMM_SELF, MPI_COMM_WORLD };
	MPI_Errhandler handler;

	if (!window_tolerates(window, COMM_HANDLER) || LOAD(window->has_handler) ||
	    !front->has_world_model())
		return MPI_COMM_NULL;
	for (size_t i = 0; i < sizeof(comms) / sizeof(MPI_Comm); i++) {
		if (!NEXT(PMPI_Comm_get_errhandler)(comms[i], &handler) && !is_fatal(handler))
			return comms[i];
	}
	return MPI_COMM_NULL;
}

int PMPI_Win_set_errhandler(MPI_Win win, MPI_Errhandler handler)
{
	struct window *window = window_find_or_freeing(win);
	int ret = NEXT(PMPI_Win_set_errhandler)(win, handler);

	if (window && !ret)
		STORE(window->has_handler, true);
	return ret;
}

int error_raise(const struct window *window, const char *call, int class, const char *format, ...)
{
	MPI_Comm comm = comm_with_handler(window);
	MPI_Errhandler handler;
	char cause[256];
	va_list args;

	if (comm != MPI_COMM_NULL) {
		NEXT(PMPI_Comm_call_errhandler)(comm, class);
		return class;
	}
	/* The MPI's own fatal message would name only the class, so we print the cause first. */
	if (!NEXT(PMPI_Win_get_errhandler)(window->handle, &handler) && is_fatal(handler)) {
		va_start(args, format);
		vsnprintf(cause, sizeof(cause), format, args);
		va_end(args);
		SAY("%s on rank %d: %s", call, window->rank, cause);
	}
	NEXT(PMPI_Win_call_errhandler)(window->handle, class);
	return class;
}

/*
 * We learn of a rank's death before the launcher does, and the launcher reports the status of the
 * first rank that it sees exit. So we wait for it to end the job, once, before our error can end
 * this rank too.
 */
static void await_launcher(void)
{
	static atomic_bool waited;
	struct timespec left = { .tv_sec = LAUNCHER_SECONDS };

	while (!waited && clock_nanosleep(CLOCK_MONOTONIC, 0, &left, &left) == EINTR)
		;
	waited = true;
}

static bool means_death(int code)
{
	return code == -FI_ECONNRESET || code == -FI_ECONNREFUSED || code == -FI_PTRMA_EOWNERDEAD;
}

int error_raise_code(const struct window *window, const char *call, int code)
{
	const struct meaning meaning = meaning_of(code);

	if (means_death(code))
		await_launcher();
	/* Each operation that failed has left an entry in the completion queue. */
	fabric_poll();
	return error_raise(window, call, meaning.class, "%s", meaning.text);
}

int error_raise_rank(const struct window *window, const char *call, int rank)
{
	return error_raise(window, call, MPI_ERR_RANK, "the window has %d ranks, and no rank %d",
			   window->count, rank);
}
