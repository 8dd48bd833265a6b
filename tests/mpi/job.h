/* SPDX-License-Identifier: MIT */
/* What the MPI tests share: the suites of one program, and checks of values. */
#ifndef PTRMA_TESTS_MPI_JOB_H
#define PTRMA_TESTS_MPI_JOB_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RANKS 4
#define ARRAY_SIZE(a) ((int)(sizeof(a) / sizeof((a)[0])))

/* The suites. Each is collective over MPI_COMM_WORLD. */
void test_messages(void);
void test_collectives(void);
void test_threads(void);
void test_epochs(const char *flavour);
void test_passive(const char *flavour);
/* These ask more than the MPIs do by themselves, and are for libptrma-mpi. */
void test_datatypes(void);
void test_strided(void);
void test_operations(void);
void test_requests(void);
void test_objects(void);
void test_misuse(void);
void test_fatal(void);
void test_progress(void);
void test_window_threads(void);
void test_tolerance(void);
void test_locks(void);
void test_lazy_locks(void);
void test_queries(void);
void test_shapes(void);
void test_memory(void);
void test_fortran(void);
void test_waited(void);

int world_rank(void);
/* Collective. */
int ranks_on_host(void);
bool is_left_out(const char *name);

/* Collective: false if the case is left out, and otherwise puts its name in the log. */
bool start_case(const char *name);

/* A value that differs in both halves for each set of arguments, with room for sums. */
int64_t pattern(int salt, int rank, int index);
void fill_bytes(unsigned char *bytes, int size, int salt, int rank);

/* A way to wait for another rank without calling MPI. Each name can be signalled once. */
void signal_file(const char *name, int rank);
void await_file(const char *name, int rank);

/* These end the job on a failure. */
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
void expect(const char *what, int index, int64_t got, int64_t want);
void expect_bytes(const unsigned char *bytes, int size, int salt, int rank);
void *allocate(size_t size);

#endif
