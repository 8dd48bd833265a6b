/* SPDX-License-Identifier: MIT */
/*
 * A lease ends when its poller loses the CPU. So these give the provider a clock that moves only
 * when a poller reads it, and timers that never expire.
 */
#ifndef TESTS_WOUND_CLOCK_H
#define TESTS_WOUND_CLOCK_H

#include "node.h"

/* Before any domain is open. */
void wound_clock_install(void);
/* Stops the real time, and polls until both nodes, which are in this process, have a lease. */
void wound_clock_take_leases(struct node *one, struct node *other);
/* The calling thread winds the clock too. */
void wound_clock_join(void);
uint64_t wound_clock_ns(void);
/* How often the provider has set a timer since the real time stopped. */
uint64_t wound_clock_settings(void);
void wound_clock_end(void);

#endif
