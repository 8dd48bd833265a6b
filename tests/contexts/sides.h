/* SPDX-License-Identifier: MIT */
/* Three scalable endpoints, in domains of this process, and ways to hold up the origin's context 0.
 */
#ifndef TESTS_SIDES_H
#define TESTS_SIDES_H

#include "../support/links.h"
#include "../support/threads.h"

#define CONTEXTS 3
#define KEY 1
/* Longer than any frame or ring. */
#define LONG (MIB + 4321)
#define MESSAGE (300 * KIB)
/* Each context writes to its own part of the region. */
#define PART (2 * MIB)
#define WAITING 16
/* More than a connection lets an origin send ahead. */
#define LONG_WRITES 12
#define ROUNDS scaled(4, 2)
/* A watchdog that can say what it was waiting for. */
#define PATIENCE_MS 20000

struct side {
	struct contexts contexts;
	struct peer self;
	struct region region;
};

/* Every address vector has them in this order. */
enum {
	ORIGIN,
	TARGET,
	THIRD,
	SIDES
};

extern struct side sides[SIDES];
/* The origin's transmit contexts, and the target's receive contexts. */
extern struct context *const tx, *const rx;
extern uint8_t *noise;

#define next_entry(context) next_entry_at(context, __FILE__, __LINE__)
#define assert_completes(context, count) check_entries(context, count, 0, __FILE__, __LINE__)
#define assert_fails(context, err) check_entries(context, 1, err, __FILE__, __LINE__)

fi_addr_t rx_addr(size_t index);
struct fi_cq_err_entry next_entry_at(const struct context *context, const char *file, int line);
void check_entries(const struct context *context, size_t count, int err, const char *file,
		   int line);
/* The value is the CQ data too. */
ssize_t write_word(size_t index, fi_addr_t to, uint64_t value, uint64_t flags);
void write_long(size_t index, const void *buf, uint64_t key);
void read_long(size_t index, void *buf, uint64_t key);
uint64_t word_of(size_t index);
void sides_open(void);
void sides_close(void);
/* Fills the CQ of the target's context 0, and leaves `waiting` more writes waiting for room. */
void overfill_cq(size_t waiting);
void drain_cq(size_t waiting);
void assert_context_1_goes_on(void);
void close_context(struct context *context);
/* A read of the same context ends only after the sends before it have their acks. */
void await_sends(void);
/* With nothing outstanding, only a pause refuses an inject. */
void inject_until_paused(void);

#endif
