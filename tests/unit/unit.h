/* SPDX-License-Identifier: MIT */
/* cmocka's assertions work only in the main thread, so other threads hand their results back. */
#ifndef TESTS_UNIT_H
#define TESTS_UNIT_H

#include "util/util.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <unistd.h>

/* Needs the headers above. */
#include <cmocka.h>

#define WATCHDOG_SECONDS 120

/* A lost wake-up ends in SIGALRM. */
#define run_unit_tests(tests) (alarm(WATCHDOG_SECONDS), cmocka_run_group_tests(tests, NULL, NULL))

#endif
