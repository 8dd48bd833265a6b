/* SPDX-License-Identifier: MIT */
/*
 * Each test runs in a forked process of its own, under a watchdog. So it may change its
 * environment, limits and privileges freely, and cmocka's assertions work in every thread and
 * in every process that it forks. Its stderr, libfabric's log included, is shown if it fails.
 *
 * A test program takes a pattern that selects tests: moves_the_right_bytes 'tcp6/inject*'.
 * PTRMA_TEST_WATCHDOG sets the seconds that one test may take; 0 is for debuggers. PTRMA_TEST_OMIT
 * is an extended pattern of tests to leave out, whose names are printed.
 */
#ifndef TESTS_RUNNER_H
#define TESTS_RUNNER_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* Needs the headers above. */
#include <cmocka.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define KIB ((size_t)1024)
#define MIB (KIB * KIB)

struct test {
	const char *name;
	void (*run)(void);
	bool remote; /* makes no sense when origin and target are one process */
	bool rdm;    /* needs addresses, further peers or a first contact, which connected endpoints
			lack */
};

/* clang-format off */
#define TEST(fn) { #fn, fn, false, false }
#define REMOTE_TEST(fn) { #fn, fn, true, false }
#define RDM_TEST(fn) { #fn, fn, false, true }
#define REMOTE_RDM_TEST(fn) { #fn, fn, true, true }
/* clang-format on */

/* Both return main's exit status. The second runs each test in every configuration. */
int run_plain(int argc, char **argv, const struct test *tests, size_t count);
int run_behaviour(int argc, char **argv, const struct test *tests, size_t count);

_Noreturn void skip_test(const char *reason);
_Noreturn void fail_at(const char *file, int line, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
void check_return(long got, long expected, const char *call, const char *file, int line);

#define fail_test(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)
/* For libfabric's return codes, which these name in words. */
#define assert_returns(call, expected) check_return(call, expected, #call, __FILE__, __LINE__)
#define assert_ok(call) check_return(call, 0, #call, __FILE__, __LINE__)

/* The provider's log lines that hold text, in any case, from all of the test's processes. */
size_t log_count(const char *text);
/* Makes log_count() ignore what has been logged so far. */
void log_forget(void);
#define assert_logged(text) (log_count(text) ? (void)0 : fail_test("no log line has '%s'", text))

/* A fork whose child dies with the caller and may be reached by the test's other processes. */
pid_t fork_child(void);
void assert_child_succeeds(pid_t pid);

/* Of CAP_TO_MASK() bits. For the calling thread, and the threads and processes that it starts. */
void drop_capabilities(uint32_t mask);

void sleep_ms(unsigned int ms);

/* PTRMA_TEST_SMALL chooses the second, where all is slow: in a guest, or under a sanitizer. */
size_t scaled(size_t full, size_t small);
bool under_valgrind(void);
/* qemu-user, which has no kernel copy and no robust futexes. */
bool under_qemu(void);

/* PTRMA_TEST_ROUNDS, for a long run of a test that looks for a race. */
size_t test_rounds(size_t usual);

/* The same sequence in every run. */
uint64_t random_u64(void);
void random_fill(void *buf, size_t len);
/* Exactly len bytes from malloc, so that ASan sees an overrun. */
uint8_t *random_buffer(size_t len);

#endif
