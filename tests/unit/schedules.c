/* SPDX-License-Identifier: MIT */
/*
 * Random programs under random schedules; the checks are in sim/. A failure names its seed, and
 * PTRMA_TEST_SEED in the environment runs that one alone. PTRMA_TEST_SCALE multiplies the runs.
 */

#include "sim/script.h"

#include <stdlib.h>

#define LOCKS_AT_ONCE 3
#define HOT_TARGETS 4

/* Many small runs find more than a few large ones. */
static const struct {
	uint32_t count, runs;
} sizes[] = { { 2, 300 }, { 3, 300 }, { 4, 200 }, { 7, 80 }, { 16, 20 }, { 100, 3 }, { 1000, 1 } };

static bool relaxed;

static unsigned int rounds(void)
{
	return sim.config.count > 50 ? 3 : 8;
}

static uint64_t sometimes(unsigned int percent, uint64_t flag)
{
	return sim_chance(percent) ? flag : 0;
}

static void add_ops(uint32_t rank, struct script_step *opener, uint32_t target)
{
	for (uint32_t ops = sim_below(4); ops; ops--)
		script_add(rank,
			   (struct script_step){ SCRIPT_OP, .rank = target, .opener = opener });
}

static void add_work(uint32_t rank, struct script_step *opener, uint32_t target)
{
	add_ops(rank, opener, target);
	if (!sim_chance(30))
		return;
	script_add(rank, (struct script_step){ sim_chance(70) ? SCRIPT_FLUSH : SCRIPT_FLUSH_ALL,
					       .rank = target, .local = sim_chance(30),
					       .async = sim_chance(30), .opener = opener });
	add_ops(rank, opener, target);
}

static struct script_step *add_lock(uint32_t rank, uint32_t target)
{
	struct script_step step = { SCRIPT_LOCK, .rank = target };

	step.flags = sim_chance(50) ? FI_PTRMA_EXCLUSIVE : FI_PTRMA_SHARED;
	step.flags |= sometimes(10, FI_PTRMA_TRY);
	step.flags |= sometimes(20, FI_PTRMA_RECOVER);
	step.flags |= sometimes(30, FI_PTRMA_ASYNC);
	step.async = (step.flags & FI_PTRMA_ASYNC) && sim_chance(50);
	return script_add(rank, step);
}

/* Taken in rising order, and released in any. */
static void add_ordered_locks(uint32_t rank)
{
	struct script_step *locks[LOCKS_AT_ONCE];
	uint32_t held = 0;

	for (uint32_t target = 0; target < HOT_TARGETS && target < sim.config.count; target++) {
		if (held < LOCKS_AT_ONCE && sim_chance(45))
			locks[held++] = add_lock(rank, target);
	}
	for (uint32_t i = 0; i < held; i++)
		add_work(rank, locks[i], locks[i]->rank);
	while (held) {
		uint32_t i = sim_below(held);

		script_add(rank,
			   (struct script_step){ SCRIPT_UNLOCK, .rank = locks[i]->rank,
						 .async = sim_chance(25), .opener = locks[i] });
		locks[i] = locks[--held];
	}
}

static void add_lock_all(uint32_t rank)
{
	uint64_t try_only = sometimes(15, FI_PTRMA_TRY);
	struct script_step *lock = script_add(
		rank, (struct script_step){ SCRIPT_LOCK_ALL, .async = sim_chance(30),
					    .flags = try_only | sometimes(30, FI_PTRMA_RECOVER) });

	for (uint32_t targets = sim_below(4); targets; targets--)
		add_work(rank, lock, sim_below(sim.config.count));
	script_add(rank, (struct script_step){ SCRIPT_UNLOCK_ALL, .async = sim_chance(25),
					       .opener = lock });
}

static void write_passive_programs(void)
{
	for (uint32_t rank = 0; rank < sim.config.count; rank++) {
		for (unsigned int round = 0; round < rounds(); round++) {
			/* Its cost grows with the members, so the number that call it does not. */
			if (sim_below(sim.config.count + 3) == 0)
				add_lock_all(rank);
			else
				add_ordered_locks(rank);
		}
	}
}

/* Takes `epochs` + 1 phases. */
static void add_fences(unsigned int phase, unsigned int epochs)
{
	uint64_t first_flags = sometimes(50, FI_PTRMA_NOPRECEDE);

	for (uint32_t rank = 0; rank < sim.config.count; rank++) {
		struct script_step *fence = NULL;

		for (unsigned int i = 0; i <= epochs; i++) {
			struct script_step step = { SCRIPT_FENCE, .phase = phase + i,
						    .opener = fence };

			step.flags = i == epochs ? FI_PTRMA_NOSUCCEED : (i ? 0 : first_flags);
			if (relaxed) {
				step.flags = sometimes(50, FI_PTRMA_NOPRECEDE);
				step.flags |= sometimes(50, FI_PTRMA_NOSUCCEED);
				step.flags |= sometimes(50, FI_PTRMA_LOCAL);
			}
			step.async = i < epochs && sim_chance(30);
			fence = script_add(rank, step);
			for (uint32_t n = i < epochs ? sim_below(3) : 0; n; n--)
				(relaxed ? add_work : add_ops)(rank, fence,
							       sim_below(sim.config.count));
		}
	}
}

/* Each member reaches those a few distances on. There may be none, and one may be 0. */
static void add_exchange(unsigned int phase)
{
	uint32_t count = sim.config.count, distances[SCRIPT_GROUP_MAX], size = 0;

	for (uint32_t distance = sim_below(3); distance < count && size < SCRIPT_GROUP_MAX;
	     distance += 1 + sim_below(count / 2))
		distances[size++] = distance;
	for (uint32_t rank = 0; rank < count; rank++) {
		struct script_step post = { SCRIPT_POST, .group_size = size, .phase = phase };
		struct script_step start = { SCRIPT_START, .group_size = size, .phase = phase };
		struct script_step *opener;

		for (uint32_t i = 0; i < size; i++) {
			post.group[i] = (rank + count - distances[i]) % count;
			start.group[i] = (rank + distances[i]) % count;
		}
		script_add(rank, post);
		opener = script_add(rank, start);
		for (uint32_t i = 0; i < size; i++)
			(relaxed ? add_work : add_ops)(rank, opener, start.group[i]);
		script_add(rank, (struct script_step){ SCRIPT_COMPLETE, .async = sim_chance(25),
						       .flags = sometimes(50, FI_PTRMA_LOCAL),
						       .opener = opener });
		script_add(rank, (struct script_step){ .verb = SCRIPT_WAIT });
	}
}

static void write_active_programs(void)
{
	unsigned int phase = 1;

	for (unsigned int round = 0; round < rounds(); round++) {
		if (!round || sim_chance(25)) {
			unsigned int epochs = 1 + sim_below(3);

			add_fences(phase, epochs);
			phase += epochs + 1;
		} else {
			add_exchange(phase++);
		}
	}
}

static uint64_t from_environment(const char *name, uint64_t otherwise)
{
	const char *text = getenv(name);

	return text ? strtoull(text, NULL, 10) : otherwise;
}

/* False if only one seed was wanted, so that not every case will have come up. */
static bool explore(void (*write_programs)(void), bool give_ups, bool deaths)
{
	uint64_t only = from_environment("PTRMA_TEST_SEED", 0);
	uint64_t scale = from_environment("PTRMA_TEST_SCALE", 1);

	sim_coverage = (struct sim_coverage){ 0 };
	for (size_t i = 0; i < sizeof(sizes) / sizeof(*sizes); i++) {
		uint32_t count = sizes[i].count;

		for (uint64_t run = 0; run < sizes[i].runs * scale; run++) {
			uint64_t seed = run * 10000 + count;

			if (only && seed != only)
				continue;
			/* Some on one host, all, or none. */
			sim_begin((struct sim_config){ seed, count, (run + 1) % 3 * 50,
						       .relaxed = relaxed });
			scripts_begin((struct script_faults){
				give_ups ? 25 : 0, deaths ? 1 + sim_below(count / 2 + 1) : 0 });
			write_programs();
			scripts_run();
		}
	}
	return !only;
}

static void locks_exclude_keep_order_and_end(void **state)
{
	if (explore(write_passive_programs, false, false))
		assert_true(sim_coverage.direct && sim_coverage.queued && sim_coverage.busy &&
			    sim_coverage.joined_readers && sim_coverage.piggybacked &&
			    sim_coverage.notices);
}

static void locks_bear_giving_up(void **state)
{
	if (explore(write_passive_programs, true, false))
		assert_true(sim_coverage.withdrawn);
}

static void locks_bear_deaths(void **state)
{
	if (explore(write_passive_programs, false, true))
		assert_true(sim_coverage.owner_dead);
}

static void locks_bear_both(void **state)
{
	explore(write_passive_programs, true, true);
}

static void active_epochs_contain_their_operations(void **state)
{
	if (explore(write_active_programs, false, false))
		assert_true(sim_coverage.left_early);
}

static void active_epochs_bear_giving_up(void **state)
{
	explore(write_active_programs, true, false);
}

static void active_epochs_bear_deaths(void **state)
{
	explore(write_active_programs, false, true);
}

static void active_epochs_bear_both(void **state)
{
	explore(write_active_programs, true, true);
}

static void relaxed_windows_keep_the_same_promises(void **state)
{
	relaxed = true;
	for (int faults = 0; faults < 2; faults++) {
		explore(write_passive_programs, faults, faults);
		explore(write_active_programs, faults, faults);
	}
	relaxed = false;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(locks_exclude_keep_order_and_end),
		cmocka_unit_test(locks_bear_giving_up),
		cmocka_unit_test(locks_bear_deaths),
		cmocka_unit_test(locks_bear_both),
		cmocka_unit_test(active_epochs_contain_their_operations),
		cmocka_unit_test(active_epochs_bear_giving_up),
		cmocka_unit_test(active_epochs_bear_deaths),
		cmocka_unit_test(active_epochs_bear_both),
		cmocka_unit_test(relaxed_windows_keep_the_same_promises),
	};

	return run_unit_tests(tests);
}
