/* SPDX-License-Identifier: MIT */
/* The link starts only when it is named, and says what is missing when it cannot. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "../support/pair.h"
#include "../support/process.h"

static bool no_library, no_device;
static unsigned int loads;

/* Debian's libfabric links libpsm2, so the process's maps cannot tell whether ptrma asked for it.
 */
void *dlopen(const char *file, int flags)
{
	void *(*next)(const char *, int) = dlsym(RTLD_NEXT, "dlopen");

	if (file && !strcmp(file, "libpsm2.so.2")) {
		loads++;
		if (no_library)
			file = "/nonexistent/libpsm2.so.2";
	}
	return next(file, flags);
}

int stat(const char *path, struct stat *status)
{
	if (no_device && !strncmp(path, "/dev/hfi1", strlen("/dev/hfi1"))) {
		errno = ENOENT;
		return -1;
	}
	return fstatat(AT_FDCWD, path, status, 0);
}

static void not_loaded_unless_named(void)
{
	struct pair p;

	config_use(&configs[CONFIG_DEFAULT]);
	pair_open(&p, 8, NULL);
	assert_pair_works(&p);
	assert_int_equal(loads, 0);
	assert_int_equal(mapping_count("psm2_shm"), 0);
	pair_close(&p);

	config_use(&configs[CONFIG_PSM2]);
	pair_open(&p, 8, NULL);
	assert_pair_works(&p);
	assert_int_equal(loads, 1);
	assert_true(mapping_count("psm2_shm") > 0);
	pair_close(&p);
}

static void check_cannot_start(const char *cause)
{
	struct config next = configs[CONFIG_TCP4];
	struct node node;
	struct pair p;

	/* Twice, since libpsm2 takes a start that has failed for one that has succeeded. */
	for (int i = 0; i < 2; i++) {
		log_forget();
		assert_returns(node_try_open(&node, NULL), -FI_ENODEV);
		assert_logged(cause);
	}
	next.links = "psm2,tcp";
	config_use(&next);
	pair_open(&p, 8, NULL);
	assert_pair_works(&p);
	pair_close(&p);
}

static void missing_library_is_named(void)
{
	no_library = true;
	check_cannot_start("cannot load libpsm2.so.2");
}

static void missing_device_is_named(void)
{
	no_device = true;
	check_cannot_start("no Omni-Path adapter");
}

/* libpsm2 would abort, or never answer. */
static void peer_with_another_address_format_takes_the_next_link(void)
{
	struct config next = configs[CONFIG_TCP4];
	struct pair p;

	next.links = "psm2,tcp";
	config_use(&next);
	setenv("PSM2_ADDR_FMT", "2", 1);
	peer_fork(&p.target);
	peer_open(&p.target, NULL);
	setenv("PSM2_ADDR_FMT", "1", 1);
	pair_join(&p, 8, NULL);
	assert_pair_works(&p);
	assert_logged("PSM2_ADDR_FMT");
	pair_close(&p);
}

struct settings {
	void (*handlers[NSIG])(int);
	cpu_set_t cpus;
};

static void read_settings(struct settings *settings)
{
	memset(settings, 0, sizeof(*settings));
	for (int signo = 1; signo < NSIG; signo++) {
		struct sigaction action;

		if (!sigaction(signo, NULL, &action))
			settings->handlers[signo] = action.sa_handler;
	}
	sched_getaffinity(0, sizeof(settings->cpus), &settings->cpus);
}

static void signal_handlers_and_affinity_are_as_before(void)
{
	struct settings before, after;
	struct pair p;

	read_settings(&before);
	pair_open(&p, 8, NULL);
	assert_pair_works(&p);
	read_settings(&after);
	assert_bytes(&after, &before, sizeof(after));
	pair_close(&p);
	assert_int_equal(log_count(""), 0);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(not_loaded_unless_named),
		TEST(missing_library_is_named),
		TEST(missing_device_is_named),
		TEST(peer_with_another_address_format_takes_the_next_link),
		TEST(signal_handlers_and_affinity_are_as_before),
	};

	setenv("PTRMA_TEST_LINK", "psm2", 1);
	return run_behaviour(argc, argv, tests, COUNT_OF(tests));
}
