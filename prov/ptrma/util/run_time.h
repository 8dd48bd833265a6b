/* SPDX-License-Identifier: MIT */
/*
 * The clock of the provider's timeouts, which stands still while the process is stopped by a
 * signal, a freezer or a debugger. The kernel has no such clock. So whoever waits reads this one
 * often, and a long gap between two readings counts as a short one.
 */
#ifndef PTRMA_UTIL_RUN_TIME_H
#define PTRMA_UTIL_RUN_TIME_H

#include "util/util.h"

/* A waiter reads the clock at least this often. */
#define PTRMA_RUN_TIME_TICK (50 * PTRMA_MS)

/* For any thread. */
uint64_t ptrma_run_time(void);

/* Until when, by ptrma_now(), a waiter for this run time may sleep. 0 once it has come. */
uint64_t ptrma_run_time_wake_at(uint64_t timeout);

#endif
