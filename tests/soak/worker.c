/* SPDX-License-Identifier: MIT */
/* A worker's life, from era to era. */
#include "soak.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../support/process.h"

struct worker me;

static struct seat *my_seat(void)
{
	return &board->seats[me.rank];
}

static void open_worker(void)
{
	uint64_t incarnation = my_seat()->incarnation;
	void *mapped = NULL;
	char timeout[16];

	snprintf(timeout, sizeof(timeout), "%dms", TIMEOUT_MS);
	setenv("FI_PTRMA_TIMEOUT", timeout, 1);
	setenv("FI_PTRMA_UNEXPECTED_SIZE", "16k", 1);
	me.random = board->seed ^ incarnation << 32;
	if (me.rank == 1 || (me.rank >= ELDERS && !draw(&me.random, 4)))
		setenv("FI_PTRMA_LINKS", "tcp", 1);
	else if (me.rank >= ELDERS && !draw(&me.random, 4))
		setenv("FI_PTRMA_SHM_PATHS", "ring,doorbell", 1);
	node_open(&me.node,
		  &(struct node_opts){ .caps = FI_RMA | FI_ATOMIC | FI_TAGGED, .one_cq = true });
	assert_ok(fi_ptrma_mem_alloc(me.node.domain, sizeof(struct arena), &mapped));
	me.memory[0] = calloc(1, sizeof(struct arena));
	me.memory[1] = mapped;
	for (size_t i = 0; i < 2; i++)
		assert_ok(fi_mr_reg(me.node.domain, me.memory[i], sizeof(struct arena),
				    FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY_PRIVATE + i, 0,
				    &me.regions[i], NULL));
	churn();
	post_receive();
	my_seat()->name = me.node.name;
}

static void meet(unsigned int rank)
{
	struct contact *contact = &me.contacts[rank];

	if (contact->incarnation)
		assert_ok(fi_av_remove(me.node.av, &contact->addr, 1, 0));
	memset(contact, 0, sizeof(*contact));
	contact->addr = node_insert(&me.node, &board->seats[rank].name);
	contact->incarnation = board->seats[rank].incarnation;
	for (size_t i = 0; i < 2; i++)
		memset(me.memory[i]->slabs[rank], 0, SLAB_SIZE);
	my_seat()->sent[rank] = 0;
}

static void join(void)
{
	fi_addr_t members[WORKERS];
	const struct fi_ptrma_win_attr attr = { .size = sizeof(attr),
						.key = KEY_WINDOW,
						.len = sizeof(struct guarded),
						.members = members,
						.count = WORKERS };

	for (unsigned int rank = 0; rank < WORKERS; rank++) {
		if (me.contacts[rank].incarnation != board->seats[rank].incarnation)
			meet(rank);
		members[rank] = me.contacts[rank].addr;
	}
	my_seat()->increments = (struct tally){ 0 };
	assert_ok(fi_ptrma_win_open(me.node.ep, &attr, &me.win, NULL));
}

static void work(void)
{
	while (!board->enough)
		take_step();
}

static void check_tally(const struct tally *tally, uint64_t value)
{
	assert_in_range(value, tally->confirmed, tally->attempted);
}

/* The dead's last requests stay in their connections, and its messages in the receive queue. */
static void await_death_notices(void)
{
	for (int quiet = 0; quiet < 3; quiet++) {
		uint64_t events = stat_of(&me.node, "frames_received") + me.receives;

		serve_inbox();
		if (stat_of(&me.node, "frames_received") + me.receives != events)
			quiet = -1;
	}
}

static void check(void)
{
	const struct guarded *guarded = fi_ptrma_win_base(me.win);
	fi_addr_t self = me.contacts[me.rank].addr;

	for (unsigned int rank = 0; rank < WORKERS; rank++) {
		while (rank != board->victim &&
		       me.contacts[rank].received < board->seats[rank].sent[me.rank])
			serve_inbox();
	}
	await_death_notices();
	assert_ok(fi_ptrma_lock(me.win, self, FI_PTRMA_EXCLUSIVE | FI_PTRMA_RECOVER, NULL));
	check_tally(&my_seat()->increments, guarded->first);
	for (size_t i = 0; i < 2; i++)
		check_tally(&my_seat()->sums[i], me.memory[i]->counter);
	assert_ok(fi_ptrma_unlock(me.win, self, 0, NULL));
}

static void leave(void)
{
	struct mallinfo2 heap;

	assert_ok(fi_close(&me.win->fid));
	heap = mallinfo2();
	my_seat()->usage = (struct usage){ descriptor_count(), heap.uordblks + heap.hblkhd,
					   mapping_count("memfd:ptrma-") };
}

static void close_worker(void)
{
	assert_true(me.rank >= ELDERS || ops_on(&me.node, "tcp", NULL));
	assert_true(me.rank ||
		    (ops_on(&me.node, "shm", "mapped") && ops_on(&me.node, "shm", "copy")));
	assert_ok(fi_close(&me.churn_region->fid));
	for (size_t i = 0; i < 2; i++)
		assert_ok(fi_close(&me.regions[i]->fid));
	assert_ok(fi_ptrma_mem_free(me.node.domain, me.memory[1]));
	node_close(&me.node);
}

void run_worker(unsigned int rank)
{
	static void (*const stages[STAGES])(void) = { join, work, check, leave };

	me.rank = rank;
	open_worker();
	my_seat()->stage = board->stage;
	while (!board->quit) {
		uint64_t stage = board->stage;

		if (stage == my_seat()->stage) {
			serve_inbox();
			continue;
		}
		stages[(stage - 1) % STAGES]();
		my_seat()->stage = stage;
	}
	close_worker();
	exit(EXIT_SUCCESS);
}
