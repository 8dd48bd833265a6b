/* SPDX-License-Identifier: MIT */
/* A statistics file that cannot be written costs the program one line on standard error. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../support/node.h"
#include "../support/runner.h"

/* The limit also applies to the provider's shared memory. */
#define LIMIT ((off_t)(256 * MIB))

static int file_of_size(off_t size)
{
	int fd = memfd_create("file", 0);

	assert_int_equal(ftruncate(fd, size), 0);
	assert_int_equal(lseek(fd, 0, SEEK_END), size);
	return fd;
}

static off_t size_of(int fd)
{
	struct stat file;

	assert_int_equal(fstat(fd, &file), 0);
	return file.st_size;
}

static void write_statistics_to(int fd)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	setenv("FI_PTRMA_STATS", path, 1);
}

static void limit_files(void)
{
	assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ LIMIT, LIMIT }), 0);
}

/* Two, and so four lines to write. */
static void close_endpoints(int errors)
{
	int saved = dup(STDERR_FILENO);
	struct node nodes[2];

	dup2(errors, STDERR_FILENO);
	for (size_t i = 0; i < COUNT_OF(nodes); i++)
		node_open(&nodes[i], NULL);
	for (size_t i = 0; i < COUNT_OF(nodes); i++)
		node_close(&nodes[i]);
	dup2(saved, STDERR_FILENO);
	close(saved);
}

static void assert_reported_once(int error)
{
	char said[4096] = "", *expected;
	int errors = file_of_size(0);

	close_endpoints(errors);
	assert_true(pread(errors, said, sizeof(said) - 1, 0) >= 0);
	assert_true(asprintf(&expected, "ptrma: cannot write to FI_PTRMA_STATS=%s: %s\n",
			     getenv("FI_PTRMA_STATS"), strerror(error)) > 0);
	assert_string_equal(said, expected);
	free(expected);
	close(errors);
}

static void assert_file_stays(off_t size)
{
	int fd = file_of_size(size);

	write_statistics_to(fd);
	limit_files();
	assert_reported_once(EFBIG);
	assert_int_equal(size_of(fd), size);
}

static void file_at_the_size_limit(void)
{
	assert_file_stays(LIMIT);
}

static void file_with_room_for_part_of_a_line(void)
{
	assert_file_stays(LIMIT - 100);
}

static void standard_error_at_the_size_limit_too(void)
{
	int fd = file_of_size(LIMIT);

	write_statistics_to(fd);
	limit_files();
	close_endpoints(fd);
	assert_int_equal(size_of(fd), LIMIT);
}

static void standard_error_without_a_reader(void)
{
	int ends[2];

	signal(SIGPIPE, SIG_DFL);
	assert_int_equal(pipe(ends), 0);
	close(ends[0]);
	setenv("FI_PTRMA_STATS", "/dev/full", 1);
	close_endpoints(ends[1]);
}

static void missing_directory(void)
{
	setenv("FI_PTRMA_STATS", "/proc/self/missing/stats", 1);
	assert_reported_once(ENOENT);
}

static void full_disk(void)
{
	setenv("FI_PTRMA_STATS", "/dev/full", 1);
	assert_reported_once(ENOSPC);
}

static void signals_of_the_program_are_left_alone(void)
{
	struct sigaction action;
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGXFSZ);
	pthread_sigmask(SIG_SETMASK, &set, NULL);
	raise(SIGXFSZ);
	assert_file_stays(LIMIT);

	sigpending(&set);
	assert_true(sigismember(&set, SIGXFSZ));
	pthread_sigmask(SIG_SETMASK, NULL, &set);
	assert_true(sigismember(&set, SIGXFSZ) && !sigismember(&set, SIGPIPE));
	sigaction(SIGXFSZ, NULL, &action);
	assert_true(action.sa_handler == SIG_DFL);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(file_at_the_size_limit),
		TEST(file_with_room_for_part_of_a_line),
		TEST(standard_error_at_the_size_limit_too),
		TEST(standard_error_without_a_reader),
		TEST(missing_directory),
		TEST(full_disk),
		TEST(signals_of_the_program_are_left_alone),
	};
	struct fi_param *params;
	int count;

	/* libfabric's log is off for users. This starts it before the runner asks for warnings. */
	unsetenv("FI_LOG_LEVEL");
	setenv("FI_PROVIDER", "ptrma", 1);
	if (!fi_getparams(&params, &count))
		fi_freeparams(params);
	/* A test may inherit it as ignored. */
	signal(SIGXFSZ, SIG_DFL);
	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
