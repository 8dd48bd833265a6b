/* SPDX-License-Identifier: MIT */
/*
 * The members of one window, each with the real state machine, queue and lock word, joined by a
 * simulated network. Everything follows from a seed. A ledger that is kept apart from the queues
 * checks every grant and every operation as it happens.
 */
#ifndef TESTS_UNIT_SIM_H
#define TESTS_UNIT_SIM_H

#include "../unit.h"
#include "sync/lock_queue.h"
#include "sync/machine.h"

struct sim_node;

struct sim_event {
	void (*run)(struct sim_event *event);
	struct sim_node *from, *to;
	uint64_t time, order;
};

/* One direction between two members. */
struct sim_pair {
	uint32_t last_arrival;
	uint16_t unsent;	   /* operations that a note would overtake */
	uint8_t shared, exclusive; /* locks that the first holds on the second */
	bool connected;
	bool mourned; /* the first knows that the second is dead */
};

struct sim_node {
	uint32_t rank;
	bool near; /* on the host where lock words can be taken; its local rank is its rank */
	bool dead, closed;
	struct ptrma_work_queue work_queue;
	struct ptrma_sync *sync; /* NULL once it has freed itself */
	struct sim_event hurry;
	bool delaying;
	size_t msgs, fence_msgs; /* sent */

	struct ptrma_lockword lockword;
	struct ptrma_tickets tickets;
	struct ptrma_lock_queue queue;
	struct ptrma_list requests; /* in the order of arrival */
	size_t readers, writers;
	bool tainted; /* a writer has died */
};

struct sim_tally {
	size_t pending, applied, failed;
	size_t borrowing; /* of those pending */
};

struct sim_op {
	struct sim_event event;
	struct ptrma_list node;
	struct ptrma_epoch *epoch;
	uint64_t ticket;
	enum ptrma_status status;

	/* The caller's. */
	bool (*within_epoch)(const struct sim_op *op);
	struct sim_tally *tally;
	unsigned int phase;
	bool borrows;
};

/* A call, and then its answer. */
struct sim_msg {
	struct sim_event event;
	struct ptrma_sync_msg msg;
	struct ptrma_epoch *epoch;
	uint64_t flags, lock;
	bool and_unlock, unused;
	enum ptrma_status status;
};

struct sim_call {
	struct ptrma_sync_wait wait;
	bool over;
	void (*then)(struct sim_call *call);
};

struct sim_config {
	uint64_t seed;
	uint32_t count;
	unsigned int near_percent;
	bool steady; /* every delay is one tick, and every bundle is full */
	bool relaxed;
};

extern struct sim {
	struct sim_config config;
	uint64_t random, now, serial;
	struct sim_node *nodes;
	struct sim_pair *pairs;
	struct sim_event **events; /* a heap */
	size_t event_count, event_room;
} sim;

/* How often the runs so far have met each case that they exist for. */
extern struct sim_coverage {
	size_t direct, queued, joined_readers, busy, withdrawn, owner_dead, piggybacked, notices;
	size_t left_early; /* a call with FI_PTRMA_LOCAL, before its operations had ended */
} sim_coverage;

#define sim_check(condition) ((condition) ? (void)0 : sim_fail(#condition, __FILE__, __LINE__))
_Noreturn void sim_fail(const char *what, const char *file, int line);

static inline struct sim_pair *sim_pair(const struct sim_node *from, const struct sim_node *to)
{
	return &sim.pairs[(size_t)from->rank * sim.config.count + to->rank];
}

/* network.c */
void sim_begin(struct sim_config config);
/* Until nothing is left to happen. */
void sim_run(void);
/* Closes the windows, and checks that nothing is left held or under way. */
void sim_end(void);
void *sim_alloc(size_t size);
uint32_t sim_below(uint32_t limit);
bool sim_chance(unsigned int percent);
uint64_t sim_delay(void);
void sim_after(uint64_t delay, struct sim_event *event, void (*run)(struct sim_event *event));
/* From event->from to event->to, behind all that was sent that way before. */
void sim_send(struct sim_event *event, void (*run)(struct sim_event *event));
void sim_reply(struct sim_event *event, void (*run)(struct sim_event *event));
void sim_close(struct sim_node *node);
void sim_kill(struct sim_node *node);
void sim_send_obituary(struct sim_node *dead, struct sim_node *to);
/* Tells the machine alone that its connection to `other` has ended. */
void sim_lose(struct sim_node *node, struct sim_node *other);

/* origin.c */
void sim_open(struct sim_node *node);
/* The wait to pass to the machine. */
struct ptrma_sync_wait *sim_wait(struct sim_call *call);
/* There must be an epoch for it. */
void sim_post(struct sim_node *origin, struct sim_node *target, struct sim_op op);
void sim_answer(struct sim_msg *msg, enum ptrma_status status);

/* target.c */
void sim_serve(struct sim_event *msg);
void sim_apply(struct sim_op *op);
bool sim_take_lockword(struct sim_node *origin, struct sim_node *target, bool exclusive);
bool sim_drop_lockword(struct sim_node *origin, struct sim_node *target, bool exclusive);
void sim_bury(struct sim_node *target, struct sim_node *dead);
void sim_dismiss_all(struct sim_node *target, enum ptrma_status status);
bool sim_under_lock(const struct sim_op *op);
bool sim_under_exclusive_lock(const struct sim_op *op);

#endif
