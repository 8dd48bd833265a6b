/* SPDX-License-Identifier: MIT */
/* Simulated time, chance, connections and deaths. */

#include "sim.h"

#include <inttypes.h>
#include <stdlib.h>

struct sim sim;
struct sim_coverage sim_coverage;

void sim_fail(const char *what, const char *file, int line)
{
	print_error("PTRMA_TEST_SEED=%" PRIu64 ", %u members, tick %" PRIu64 ": not so: %s\n",
		    sim.config.seed, sim.config.count, sim.now, what);
	_fail(file, line);
	abort();
}

void *sim_alloc(size_t size)
{
	void *memory = calloc(1, size);

	sim_check(memory);
	return memory;
}

/* SplitMix64, so that a seed means the same with every C library. */
uint32_t sim_below(uint32_t limit)
{
	uint64_t bits = sim.random += UINT64_C(0x9e3779b97f4a7c15);

	bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
	return (uint32_t)((bits >> 32) * limit >> 32);
}

bool sim_chance(unsigned int percent)
{
	return sim_below(100) < percent;
}

/* The rare long ones let whole exchanges pass a single message. */
uint64_t sim_delay(void)
{
	return sim.config.steady ? 1 : 1 + sim_below(sim_chance(5) ? 200 : 10);
}

static bool sooner(const struct sim_event *a, const struct sim_event *b)
{
	return a->time != b->time ? a->time < b->time : a->order < b->order;
}

void sim_after(uint64_t delay, struct sim_event *event, void (*run)(struct sim_event *event))
{
	size_t at = sim.event_count++;

	if (at == sim.event_room) {
		sim.event_room = 2 * at + 64;
		sim.events = realloc(sim.events, sim.event_room * sizeof(struct sim_event *));
		sim_check(sim.events);
	}
	event->run = run;
	event->time = sim.now + delay;
	event->order = ++sim.serial;
	for (; at && sooner(event, sim.events[(at - 1) / 2]); at = (at - 1) / 2)
		sim.events[at] = sim.events[(at - 1) / 2];
	sim.events[at] = event;
}

static struct sim_event *next_event(void)
{
	struct sim_event *first = sim.events[0], *last = sim.events[--sim.event_count];
	size_t at = 0;

	for (size_t child; (child = 2 * at + 1) < sim.event_count; at = child) {
		child += child + 1 < sim.event_count &&
			 sooner(sim.events[child + 1], sim.events[child]);
		if (!sooner(sim.events[child], last))
			break;
		sim.events[at] = sim.events[child];
	}
	sim.events[at] = last;
	return first;
}

void sim_run(void)
{
	while (sim.event_count) {
		struct sim_event *event = next_event();

		sim.now = event->time;
		/* Far beyond any run that ends. */
		sim_check(sim.serial < 20000000);
		event->run(event);
	}
}

void sim_send(struct sim_event *event, void (*run)(struct sim_event *event))
{
	struct sim_pair *pair = sim_pair(event->from, event->to);
	uint64_t arrival = sim.now + sim_delay();

	pair->connected = sim_pair(event->to, event->from)->connected = true;
	if (arrival > pair->last_arrival)
		pair->last_arrival = (uint32_t)arrival;
	sim_after(pair->last_arrival - sim.now, event, run);
}

void sim_reply(struct sim_event *event, void (*run)(struct sim_event *event))
{
	*event = (struct sim_event){ .from = event->to, .to = event->from };
	sim_send(event, run);
}

static enum ptrma_loss is_node(struct ptrma_sync *sync, uint32_t rank, void *node)
{
	return &sim.nodes[rank] == node ? PTRMA_LOSS_OUTBOUND : PTRMA_LOSS_NONE;
}

void sim_lose(struct sim_node *node, struct sim_node *other)
{
	if (node->sync)
		ptrma_sync_lost(node->sync, is_node, other, PTRMA_PEER_GONE);
}

static void on_obituary(struct sim_event *event)
{
	sim_pair(event->to, event->from)->mourned = true;
	if (!event->to->closed)
		sim_bury(event->to, event->from);
	sim_lose(event->to, event->from);
	free(event);
}

void sim_send_obituary(struct sim_node *dead, struct sim_node *to)
{
	struct sim_event *event = sim_alloc(sizeof(*event));

	*event = (struct sim_event){ .from = dead, .to = to };
	sim_send(event, on_obituary);
}

void sim_close(struct sim_node *node)
{
	sim_check(!ptrma_sync_may_close(node->sync));
	node->closed = true;
	sim_dismiss_all(node, PTRMA_NO_WINDOW);
	ptrma_sync_close(node->sync);
}

static void give_up_all(struct ptrma_sync *sync)
{
	while (!ptrma_list_empty(&sync->waits))
		ptrma_sync_give_up(sync,
				   ptrma_list_first(&sync->waits, struct ptrma_sync_wait, node),
				   PTRMA_CANCELED);
}

/* Nothing that its machine does from now on has any effect; it is wound up to free its memory. */
void sim_kill(struct sim_node *node)
{
	struct sim_call call = { .over = false };

	node->dead = node->closed = true;
	for (struct sim_node *other = sim.nodes; other < sim.nodes + sim.config.count; other++) {
		if (other != node && sim_pair(node, other)->connected)
			sim_send_obituary(node, other);
	}
	sim_dismiss_all(node, PTRMA_PEER_GONE);
	give_up_all(node->sync);
	if (node->sync->mode == PTRMA_MODE_LOCK_ALL)
		sim_check(!ptrma_sync_unlock_all(node->sync, sim_wait(&call)));
	give_up_all(node->sync);
	ptrma_sync_close(node->sync);
}

void sim_begin(struct sim_config config)
{
	sim = (struct sim){ .config = config, .random = config.seed };
	sim.nodes = sim_alloc(config.count * sizeof(*sim.nodes));
	sim.pairs = sim_alloc((size_t)config.count * config.count * sizeof(*sim.pairs));
	for (uint32_t rank = 0; rank < config.count; rank++) {
		struct sim_node *node = &sim.nodes[rank];

		node->rank = rank;
		node->near = rank < PTRMA_LOCAL_RANKS && sim_chance(config.near_percent);
		ptrma_lock_queue_init(&node->queue, &node->lockword, &node->tickets);
		ptrma_list_init(&node->requests);
		sim_open(node);
	}
}

static void check_at_rest(struct sim_node *node)
{
	sim_check(ptrma_list_empty(&node->requests) && !node->readers && !node->writers);
	sim_check(!node->queue.waiters && !node->queue.holders);
	sim_check(node->queue.owner_dead == node->tainted);
	sim_check(node->lockword.word == (node->tainted ? PTRMA_LOCKWORD_BLOCKS_ALL : 0));
	sim_check(!ptrma_lockword_readers(&node->lockword));
}

void sim_end(void)
{
	struct sim_node *end = sim.nodes + sim.config.count;

	sim_run();
	for (struct sim_node *node = sim.nodes; node < end; node++) {
		if (!node->closed) {
			check_at_rest(node);
			sim_close(node);
		}
	}
	sim_run();
	for (struct sim_node *node = sim.nodes; node < end; node++)
		sim_check(!node->sync && ptrma_list_empty(&node->work_queue.lock_order));
	free(sim.nodes);
	free(sim.pairs);
	free(sim.events);
}
