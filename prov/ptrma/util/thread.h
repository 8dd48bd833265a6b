/* SPDX-License-Identifier: MIT */
/* ptrma's own threads, which are never cancelled. */
#ifndef PTRMA_UTIL_THREAD_H
#define PTRMA_UTIL_THREAD_H

#include <pthread.h>
#include <sched.h>

/*
 * With every signal blocked but those of a fault. `cpus` may be NULL. Returns 0 or a positive
 * errno.
 */
int ptrma_thread_start(pthread_t *thread, const cpu_set_t *cpus, void *(*run)(void *), void *arg);

/* Asks that the calling thread, when woken, take the CPU from one that computes. */
void ptrma_thread_ask_to_preempt(void);

#endif
