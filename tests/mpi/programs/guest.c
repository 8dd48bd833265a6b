// SPDX-License-Identifier: MIT
/* usage: guest CASE. What a program can see of libptrma-mpi, beside its windows. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <mpi.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#define REQUIRE(condition)                                                              \
	do {                                                                            \
		if (!(condition)) {                                                     \
			fprintf(stderr, "line %d: not so: %s\n", __LINE__, #condition); \
			_exit(EXIT_FAILURE);                                            \
		}                                                                       \
	} while (0)

#if MPI_VERSION < 4
/* As mpi4py looks for it. */
int MPI_Put_c(const void *, MPI_Count, MPI_Datatype, int, MPI_Aint, MPI_Count, MPI_Datatype,
	      MPI_Win) __attribute__((weak));
#endif

static int rank, size, *cells;

static void start(void)
{
	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
}

static MPI_Win open_window(const char *on_ptrma)
{
	MPI_Info info;
	MPI_Win win;

	MPI_Info_create(&info);
	if (on_ptrma)
		MPI_Info_set(info, "ptrma", on_ptrma);
	MPI_Win_allocate(size * (MPI_Aint)sizeof(int), sizeof(int), info, MPI_COMM_WORLD, &cells,
			 &win);
	MPI_Info_free(&info);
	return win;
}

/* Every rank puts to every rank. Returns whether the window was on ptrma. */
static bool use_window(const char *on_ptrma)
{
	MPI_Win win = open_window(on_ptrma);
	const int own = 7 + rank;
	int found = false;
	char value[8];
	MPI_Info info;

	MPI_Win_fence(0, win);
	for (int target = 0; target < size; target++)
		MPI_Put(&own, 1, MPI_INT, target, rank, 1, MPI_INT, win);
	MPI_Win_fence(0, win);
	for (int origin = 0; origin < size; origin++)
		REQUIRE(cells[origin] == 7 + origin);
	MPI_Win_get_info(win, &info);
	MPI_Info_get(info, "ptrma", sizeof(value) - 1, value, &found);
	MPI_Info_free(&info);
	MPI_Win_free(&win);
	return found && !strcmp(value, "true");
}

static bool has_mapped(const char *name)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	bool found = false;
	char line[4096];

	while (!found && fgets(line, sizeof(line), maps))
		found = strstr(line, name);
	fclose(maps);
	return found;
}

static void expect_untouched(void)
{
	REQUIRE(errno == 0);
	for (int number = 1; number < 32; number++) {
		struct sigaction action;

		REQUIRE(!sigaction(number, NULL, &action));
		REQUIRE(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN);
	}
	REQUIRE(has_mapped("/libptrma-mpi.so") && !has_mapped("/libfabric"));
}

static bool runs(const char *command)
{
	return !system(command); /* NOLINT(cert-env33-c): a rank's child is what is tested */
}

static void make_no_window(void)
{
	MPI_Request request = MPI_REQUEST_NULL;

	/* Open MPI 5 is linked with libfabric, and so with whatever that does. */
	if (!getenv("MPI_BRINGS_LIBFABRIC"))
		expect_untouched();
	REQUIRE(runs(
		"grep -q libptrma-mpi /proc/self/maps && ! grep -qE 'libfabric|libmpi' /proc/self/maps"));
	start();
	errno = ENOTTY;
	dlerror();
	MPI_Wait(&request, MPI_STATUS_IGNORE); /* NOLINT(clang-analyzer-optin.mpi.MPI-Checker) */
	REQUIRE(errno == ENOTTY && !dlerror());
	REQUIRE(!has_mapped("/backend-") && !has_mapped("/provider.so"));
	REQUIRE(runs("grep -q /tool.so /proc/self/maps && ! grep -q libptrma /proc/self/maps"));
}

static void on_signal(int number)
{
	(void)number;
}

static void keep_handlers(void)
{
	struct sigaction before[32], after;
	bool had_libfabric;
	sigset_t mask;

	start();
	had_libfabric = has_mapped("/libfabric");
	signal(SIGINT, SIG_DFL);
	signal(SIGTERM, on_signal);
	unsetenv("IPATH_NO_BACKTRACE");
	for (int number = 1; number < 32; number++)
		sigaction(number, NULL, &before[number]);
	REQUIRE(use_window(NULL));
	REQUIRE(has_mapped("/libfabric") == had_libfabric);
	for (int number = 1; number < 32; number++)
		REQUIRE(!sigaction(number, NULL, &after) &&
			after.sa_handler == before[number].sa_handler);
	REQUIRE(!sigprocmask(SIG_BLOCK, NULL, &mask) && !sigismember(&mask, SIGINT));
}

static int count_free_below(int limit)
{
	int count = 0;

	for (int fd = 0; fd < limit; fd++)
		count += fcntl(fd, F_GETFD) < 0;
	return count;
}

static int set_soft_limit(int soft)
{
	struct rlimit limit;

	REQUIRE(!getrlimit(RLIMIT_NOFILE, &limit));
	if (soft)
		REQUIRE(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){ soft, limit.rlim_max }));
	return (int)limit.rlim_cur;
}

/* Four descriptors are too few for the provider. */
static void run_short_of_descriptors(void)
{
	int limit = 1;

	start();
	REQUIRE(!use_window("false"));
	while (count_free_below(limit) < 4)
		limit++;
	set_soft_limit(limit);
	REQUIRE(use_window(NULL));
	REQUIRE(set_soft_limit(0) > limit && count_free_below(limit) == 4);
}

/* The window has connected only neighbours. */
static void run_short_before_lock_all(void)
{
	int limit = 1;
	MPI_Win wins[2];

	start();
	set_soft_limit(1024);
	for (int i = 0; i < 2; i++)
		wins[i] = open_window(NULL);
	MPI_Barrier(MPI_COMM_WORLD);
	while (!count_free_below(limit))
		limit++;
	for (int i = 0; i < 2; i++) {
		set_soft_limit(limit);
		MPI_Barrier(MPI_COMM_WORLD);
		MPI_Win_lock_all(0, wins[i]);
		MPI_Win_unlock_all(wins[i]);
		REQUIRE(set_soft_limit(0) > limit);
		MPI_Win_free(&wins[i]);
	}
}

/* The MPI has its messages on ptrma. Atomics exclude each other only if they lock the same file. */
static void share_stripes(void)
{
	char link[64], target[64];
	int files = 0;

	start();
	REQUIRE(use_window(NULL) && has_mapped("/libptrma-fi.so") && has_mapped("/provider.so"));
	for (int fd = 0; fd < 1024; fd++) {
		snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
		memset(target, 0, sizeof(target));
		files += readlink(link, target, sizeof(target) - 1) > 0 &&
			 strstr(target, "memfd:ptrma-stripes");
	}
	REQUIRE(files == 1);
}

static void have_enough_descriptors(void)
{
	start();
	set_soft_limit(1024);
	REQUIRE(use_window(NULL));
	REQUIRE(set_soft_limit(0) == 1024);
}

/*
 * Rank 0 hangs up on its peers a second before it ends, as if the launcher were slow to see that.
 * Under so low a limit, the provider's descriptors are those above it.
 */
static void die_holding_a_lock(void)
{
	const int limit = 64;
	MPI_Win win;

	start();
	REQUIRE(!use_window("false"));
	set_soft_limit(limit);
	win = open_window(NULL);
	if (!rank)
		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank) {
		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
		REQUIRE(!"the lock was granted");
	}
	for (int fd = limit; fd < set_soft_limit(0); fd++)
		shutdown(fd, SHUT_RDWR);
	sleep(1);
	_exit(42);
}

static void use_large_counts(void)
{
	const int own = 5;
	MPI_Win win;

	start();
	for (int on_ptrma = false; on_ptrma <= true; on_ptrma++) {
		win = open_window(on_ptrma ? "true" : "false");
		MPI_Win_fence(0, win);
		REQUIRE(!MPI_Put_c(&own, 1, MPI_INT, (rank + 1) % size, 0, 1, MPI_INT, win));
		MPI_Win_fence(0, win);
		REQUIRE(*cells == own);
		MPI_Win_free(&win);
	}
}

/* Only the last rank declines, as people may type it. */
static void decline_one_window(void)
{
	start();
	REQUIRE(!use_window(rank == size - 1 ? "False" : NULL));
	REQUIRE(use_window("true"));
}

static void expect_ptrma(void)
{
	start();
	REQUIRE(use_window(NULL));
}

/* The plug-in comes after the back end, and so does its destructor. */
static void end_in_a_destructor(void)
{
	MPI_Win *win;

	expect_ptrma();
	REQUIRE((win = dlsym(dlopen("./destructor.so", RTLD_NOW), "last_window")));
	*win = open_window(NULL);
	exit(EXIT_SUCCESS);
}

static void expect_mpi(void)
{
	start();
	REQUIRE(!use_window(NULL) && !use_window(NULL));
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} cases[] = {
		{ "idle", make_no_window },
		{ "signals", keep_handlers },
		{ "short", run_short_of_descriptors },
		{ "late", run_short_before_lock_all },
		{ "copies", share_stripes },
		{ "enough", have_enough_descriptors },
		{ "die", die_holding_a_lock },
		{ "large", use_large_counts },
		{ "decline", decline_one_window },
		{ "ptrma", expect_ptrma },
		{ "mpi", expect_mpi },
		{ "destructor", end_in_a_destructor },
	};

	for (size_t i = 0; argc > 1 && i < sizeof(cases) / sizeof(*cases); i++) {
		if (!strcmp(argv[1], cases[i].name)) {
			cases[i].run();
			return MPI_Finalize();
		}
	}
	REQUIRE(!"there is such a case");
}
