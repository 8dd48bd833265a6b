/* SPDX-License-Identifier: MIT */
#include "runner.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <linux/capability.h>
#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "pair.h"

#define EXIT_SKIP 77
#define WATCHDOG_SECONDS 60
#define LOG_SHOWN (32 * KIB)

struct job {
	char name[128];
	const struct test *test;
	const struct config *config;
};

/* cmocka catches these, which would hide a sanitizer's report. */
static const int fault_signals[] = { SIGFPE, SIGILL, SIGSEGV, SIGBUS, SIGSYS };
static struct sigaction fault_actions[COUNT_OF(fault_signals)];

static pid_t runner_pid;
static int log_fd;
static off_t log_start;

void skip_test(const char *reason)
{
	printf("%s\n", reason);
	fflush(stdout);
	_exit(EXIT_SKIP);
}

void fail_at(const char *file, int line, const char *format, ...)
{
	va_list args;

	fprintf(stderr, "%s:%d: ", file, line);
	va_start(args, format);
	vfprintf(stderr, format, args);
	va_end(args);
	fputc('\n', stderr);
	abort();
}

static const char *describe(long code)
{
	return code < 0 ? fi_strerror((int)-code) : "no error";
}

void check_return(long got, long expected, const char *call, const char *file, int line)
{
	if (got != expected)
		fail_at(file, line, "%s gave %ld (%s), not %ld (%s)", call, got, describe(got),
			expected, describe(expected));
}

static off_t log_end(void)
{
	return lseek(log_fd, 0, SEEK_END);
}

static char *log_text(off_t from)
{
	size_t len = log_end() - from;
	char *text = calloc(1, len + 1);

	if (!text || pread(log_fd, text, len, from) < 0)
		fail_test("cannot read the log");
	return text;
}

size_t log_count(const char *text)
{
	char *log = log_text(log_start), *rest = log, *line;
	size_t count = 0;

	while ((line = strsep(&rest, "\n"))) {
		/* The prefix holds a function's name, which must not pass for the message. */
		const char *message = strstr(line, "<warn>");

		if (message && strstr(line, ":ptrma:") && strcasestr(message, text))
			count++;
	}
	free(log);
	return count;
}

void log_forget(void)
{
	log_start = log_end();
}

/* A process that a test kills never gets to report by its exit status. */
static bool log_has_sanitizer_report(void)
{
	char *log = log_text(0);
	bool found = strstr(log, "WARNING: ThreadSanitizer") || strstr(log, ": runtime error: ") ||
		     strstr(log, "ERROR: AddressSanitizer");

	free(log);
	return found;
}

static void log_show(void)
{
	off_t end = log_end();
	char *text = log_text(end > (off_t)LOG_SHOWN ? end - (off_t)LOG_SHOWN : 0);

	fprintf(stderr, "%s\n", text);
	free(text);
}

pid_t fork_child(void)
{
	pid_t parent = getpid(), pid;

	fflush(NULL);
	pid = fork();
	assert_true(pid >= 0);
	if (pid)
		return pid;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != parent)
		_exit(EXIT_FAILURE);
	/* Yama would close the copy path between siblings. */
	prctl(PR_SET_PTRACER, runner_pid);
	return 0;
}

void assert_child_succeeds(pid_t pid)
{
	int status;

	assert_int_equal(waitpid(pid, &status, 0), pid);
	if (status)
		fail_test("process %d ended with wait status %#x", pid, status);
}

void sleep_ms(unsigned int ms)
{
	struct timespec left = { ms / 1000, ms % 1000 * 1000000L };

	while (nanosleep(&left, &left))
		;
}

size_t scaled(size_t full, size_t small)
{
	return getenv("PTRMA_TEST_SMALL") ? small : full;
}

bool under_valgrind(void)
{
	return getenv("PTRMA_TEST_VALGRIND");
}

bool under_qemu(void)
{
	return getenv("PTRMA_TEST_QEMU");
}

size_t test_rounds(size_t usual)
{
	const char *rounds = getenv("PTRMA_TEST_ROUNDS");

	return rounds ? strtoul(rounds, NULL, 10) : usual;
}

uint64_t random_u64(void)
{
	static _Thread_local uint64_t state = 1;
	unsigned __int128 product;

	state += 0x9e3779b97f4a7c15;
	product = (unsigned __int128)state * (state ^ 0xd1b54a32d192ed03);
	return (uint64_t)(product >> 64) ^ (uint64_t)product;
}

void random_fill(void *buf, size_t len)
{
	uint64_t word;
	size_t done;

	for (done = 0; len - done >= sizeof(word); done += sizeof(word)) {
		word = random_u64();
		memcpy((char *)buf + done, &word, sizeof(word));
	}
	word = random_u64();
	memcpy((char *)buf + done, &word, len - done);
}

uint8_t *random_buffer(size_t len)
{
	uint8_t *buf = malloc(len ? len : 1);

	if (!buf)
		fail_test("no memory for %zu bytes", len);
	random_fill(buf, len);
	return buf;
}

void drop_capabilities(uint32_t mask)
{
	const uint32_t kept = ~mask;
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct data[_LINUX_CAPABILITY_U32S_3] = { 0 };

	assert_int_equal(syscall(SYS_capget, &header, data), 0);
	data[0].effective &= kept;
	data[0].permitted &= kept;
	assert_int_equal(syscall(SYS_capset, &header, data), 0);
}

static _Noreturn void run_in_child(const struct job *job)
{
	static char line[BUFSIZ];
	const char *watchdog = getenv("PTRMA_TEST_WATCHDOG");

	/* A failed assertion must not jump back into this process's copy of cmocka's loop. */
	setenv("CMOCKA_TEST_ABORT", "1", 1);
	for (size_t i = 0; i < COUNT_OF(fault_signals); i++)
		sigaction(fault_signals[i], &fault_actions[i], NULL);
	dup2(log_fd, STDERR_FILENO);
	/* Unbuffered, newer glibc writes a line in pieces, which mix with another process's. */
	setvbuf(stderr, line, _IOLBF, sizeof(line));
	alarm(watchdog ? strtoul(watchdog, NULL, 10) : WATCHDOG_SECONDS);
	/* Root could reach into processes and pin memory, and so pass where users fail. */
	drop_capabilities(CAP_TO_MASK(CAP_SYS_PTRACE) | CAP_TO_MASK(CAP_IPC_LOCK));

	config_use(job->config);
	job->test->run();
	exit(EXIT_SUCCESS);
}

static void run_job(void **state)
{
	int status = -1;
	bool skipped;
	pid_t pid;

	log_fd = memfd_create("test-log", MFD_CLOEXEC);
	assert_return_code(fcntl(log_fd, F_SETFL, O_APPEND), 0);
	pid = fork_child();
	if (!pid)
		run_in_child(*state);

	waitpid(pid, &status, 0);
	if (!status && log_has_sanitizer_report())
		status = W_EXITCODE(EXIT_FAILURE, 0);
	skipped = WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SKIP;
	if (status && !skipped)
		log_show();
	close(log_fd);

	if (skipped)
		skip();
	else if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM)
		fail_msg("stopped by the watchdog");
	else if (WIFSIGNALED(status))
		fail_msg("%s", strsignal(WTERMSIG(status)));
	else if (status)
		fail_msg("exit status %d", WEXITSTATUS(status));
}

static bool is_omitted(const char *name)
{
	const char *patterns = getenv("PTRMA_TEST_OMIT");

	return patterns && !fnmatch(patterns, name, FNM_EXTMATCH);
}

/* An emulator translates code at its first use, which each test's processes would then repeat. */
static void warm_up(void)
{
	static const enum config_id ids[] = { CONFIG_MAPPED, CONFIG_COPY, CONFIG_DOORBELL,
					      CONFIG_TCP4 };

	for (size_t i = 0; i < COUNT_OF(ids); i++) {
		struct node target;
		struct pair p;

		config_use(&configs[ids[i]]);
		node_open(&target, NULL);
		peer_wrap(&p.target, &target);
		pair_join(&p, 64 * KIB, NULL);
		assert_pair_works(&p);
		pair_write(&p, 0, 64 * KIB);
		pair_read(&p, 0, 64 * KIB);
		pair_close(&p);
		node_close(&target);
	}
	config_clear_environment();
}

static void prepare(void)
{
	struct fi_param *params;
	int count;

	runner_pid = getpid();
	setvbuf(stdout, NULL, _IOLBF, 0);
	for (size_t i = 0; i < COUNT_OF(fault_signals); i++)
		sigaction(fault_signals[i], NULL, &fault_actions[i]);

	config_clear_environment();
	if (under_qemu())
		config_expect_no_copy();
	setenv("FI_PROVIDER", "ptrma", 1);
	setenv("FI_LOG_LEVEL", "warn", 0);

	/* libfabric takes 150 ms to start. Done here, every fork inherits the result. */
	if (!fi_getparams(&params, &count))
		fi_freeparams(params);
	if ((under_valgrind() || under_qemu()) && !config)
		warm_up();
}

static int run_matrix(int argc, char **argv, const struct test *tests, size_t test_count,
		      const struct config *list, size_t list_count)
{
	struct CMUnitTest units[test_count * list_count];
	struct job jobs[test_count * list_count];
	size_t count = 0, omitted = 0;

	prepare();
	for (size_t c = 0; c < list_count; c++) {
		for (size_t t = 0; t < test_count; t++) {
			struct job *job = &jobs[count];

			*job = (struct job){ .test = &tests[t], .config = &list[c] };
			snprintf(job->name, sizeof(job->name), "%s%s%s",
				 list_count > 1 ? list[c].name : "", list_count > 1 ? "/" : "",
				 tests[t].name);
			if ((tests[t].remote && list[c].self) ||
			    (tests[t].rdm && list[c].connected) ||
			    (argc > 1 && fnmatch(argv[1], job->name, 0)))
				continue;
			if (is_omitted(job->name)) {
				printf("left out: %s\n", job->name);
				omitted++;
				continue;
			}
			units[count++] = (struct CMUnitTest){ .name = job->name,
							      .test_func = run_job,
							      .initial_state = job };
		}
	}
	if (!count && omitted)
		return 0;
	if (!count) {
		fprintf(stderr, "no test matches\n");
		return EXIT_FAILURE;
	}
	return _cmocka_run_group_tests(argv[0], units, count, NULL, NULL) ? EXIT_FAILURE : 0;
}

int run_plain(int argc, char **argv, const struct test *tests, size_t count)
{
	return run_matrix(argc, argv, tests, count, &configs[CONFIG_DEFAULT], 1);
}

int run_behaviour(int argc, char **argv, const struct test *tests, size_t count)
{
	const struct config *network = config_of_network();

	if (network != &configs[CONFIG_TCP4])
		return run_matrix(argc, argv, tests, count, network, 1);
	return run_matrix(argc, argv, tests, count, configs, CONFIG_VERBS);
}
