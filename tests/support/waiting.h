/* SPDX-License-Identifier: MIT */
/* CQs, counters and EQs alike as sources of numbered events, and the ways to wait for them. */
#ifndef TESTS_WAITING_H
#define TESTS_WAITING_H

#include <pthread.h>
#include <stdatomic.h>

#include "partner.h"

/* Enough, as a rule, for another thread to have begun its wait. No result depends on it. */
#define HEAD_START_MS 5
#define TIMEOUT_MS 15

enum kind {
	CQ,
	COUNTER,
	EQ,
	KINDS
};

/* One thread at a time raises, and one takes. */
struct source {
	enum kind kind;
	struct fid_fabric *fabric;
	struct fid_wait *set;
	struct fid *fid;
	struct fid_cq *cq;
	struct fid_cntr *cntr;
	struct fid_eq *eq;
	uint64_t raised, taken;

	/* A CQ's entries are those of empty writes from this endpoint to itself. */
	struct fid_ep *ep;
	fi_addr_t self;
};

/* Of the running test's wait object; NULL if that is not a set's. */
struct fid_wait *set_open(struct node *node);
void set_close(struct fid_wait *set);

/* A member of the set, or without one, with the running test's wait object. */
void source_open(struct source *source, struct node *node, enum kind kind, struct fid_wait *set);
void source_close(struct source *source);
/* The set if there is one, else the source itself. */
struct fid *source_waitable(const struct source *source);

void source_raise(struct source *source);
/* Reads all that is there, checks that it comes in order, and returns how much it was. */
size_t source_take(struct source *source);
/* Takes the next event by the object's own blocking call. False at the timeout. */
bool source_wait(struct source *source, int timeout);

/* Runs check on a fresh source of each kind. */
void on_each_kind(void (*check)(struct source *source));

int trywait(struct fid_fabric *fabric, struct fid *fid);
int descriptor_of(struct fid *fid);
bool is_readable(struct fid *fid);
void await_readable(struct fid *fid);
/* Spins for a random moment, to move a call against what it races with. */
void jitter(void);
/* fi_trywait(), then a sleep without end outside libfabric: in epoll, or on the condition. */
void sleep_natively(struct fid_fabric *fabric, struct fid *fid);

struct task {
	pthread_t thread;
	atomic_int tid;
	void (*run)(void *arg);
	void *arg;
};

void task_start(struct task *task, void (*run)(void *arg), void *arg);
/* Returns once the kernel has seen the thread sleep for a while without a break. */
void task_await_sleep(struct task *task);
void task_join(struct task *task);

/* The times that a thread went to sleep or was pushed aside. */
uint64_t switches_of(pid_t tid);
uint64_t now_ms(void);

#endif
