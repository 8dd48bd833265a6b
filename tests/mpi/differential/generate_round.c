// SPDX-License-Identifier: MIT
/* Random windows, their areas, and the synchronization around the operations. */
#include "generator.h"

#include <string.h>

struct program generate_program(unsigned long seed, const struct options *options)
{
	static const enum flavour flavours[] = { CREATE,   ALLOCATE, DYNAMIC, CREATE,
						 ALLOCATE, DYNAMIC,  SHARED };
	static const int units[] = { 1, 1, 2, 3, 4, 8, 8, 12, 16 };
	static const long sizes[] = { 256, 4 << 10, 4 << 10, 48 << 10, 320 << 10 };
	struct program program = { .seed = seed, .random = { scramble(seed) } };
	struct random *random = &program.random;

	do
		program.flavour = ONE_OF(random, flavours);
	while (!(options->flavours & 1u << program.flavour));
	program.avoided = !options->library || program.flavour == SHARED ? options->faulty : 0;
	program.threads = options->threads;
	program.margin = program.flavour == CREATE || program.flavour == DYNAMIC ? 64 : 0;
	program.size = one_in(random, 2) ? RANKS : 1 + (int)below(random, RANKS);
	program.rounds = 2 + (int)below(random, MOST_ROUNDS - 1);
	for (int i = 0; i < RANKS; i++) {
		struct member *member = &program.members[i];
		struct member *other = &program.members[below(random, i + 1)];
		long size = ONE_OF(random, sizes);

		if ((program.avoided & LARGE_WINDOWS) && size > 64 << 10)
			size = 64 << 10;
		*member = *other;
		other->world_rank = i;
		other->unit = program.flavour == DYNAMIC ? 1 : ONE_OF(random, units);
		other->size = one_in(random, 12) ? 0 : size - below(random, size / 2);
	}
	return program;
}

static void add_area(struct generator *generator, int target, long begin, long end)
{
	struct random *random = generator->random;
	struct round *round = generator->round;
	const struct element *element = one_in(random, 4) ? NULL : generate_element(generator);
	struct area area = { .target = target, .begin = begin, .element = element };
	long extent = element ? element->extent : 1;

	while (area.begin % generator->program->members[target].unit ||
	       (element && area.begin % element->alignment))
		area.begin++;
	area.end = area.begin + (end - area.begin) / extent * extent;
	if (area.end <= area.begin)
		return;
	if (element && one_in(random, 2)) {
		area.sharing = element->group != TEXT && one_in(random, 2) ? COMMUTING : CHAINED;
		area.op = generate_op(generator, element,
				      area.sharing == COMMUTING ? OP_REPLACE : OP_NO_OP);
		/* Most other operations soon hide an update that was lost. */
		if (element_has_op(element, OP_SUM) && one_in(random, 2))
			area.op = OP_SUM;
	}
	for (long at = area.begin; element && at < area.end; at += extent)
		element_random(element, random,
			       round->memory[target] + generator->program->margin + at);
	round->areas[round->area_count++] = area;
}

static void cut_areas(struct generator *generator, int target)
{
	struct random *random = generator->random;
	long size = generator->program->members[target].size, begin = 0;
	long whole = memory_size(generator->program, target);

	generator->round->memory[target] = pool_allocate(generator->pool, whole);
	random_bytes(random, generator->round->memory[target], whole);
	for (long left = 1 + below(random, MOST_AREAS / RANKS); left-- && begin < size;) {
		long end = left ? begin + below(random, size - begin) : size;

		add_area(generator, target, begin, end);
		begin = end;
	}
}

static unsigned int all_ranks(const struct generator *generator)
{
	return (1u << generator->program->size) - 1;
}

static int maybe(struct generator *generator, int assertion)
{
	return one_in(generator->random, 2) ? assertion : 0;
}

static void add_for_all(struct generator *generator, enum action action)
{
	add_step(generator, (struct step){ .action = action, .rank = EVERY, .target = EVERY });
}

/* Lets the others run ahead of one rank, as far as the synchronization allows them. */
static void maybe_pause(struct generator *generator)
{
	int rank = (int)below(generator->random, generator->program->size);

	if (one_in(generator->random, 2))
		add_step(generator, (struct step){ .action = PAUSE, .rank = rank });
}

static void add_threads(struct generator *generator, enum action fork_or_join)
{
	if (generator->round->threads > 1)
		add_for_all(generator, fork_or_join);
}

/* On every thread of every rank. Returns the set of ranks that they write to. */
static unsigned int add_operations(struct generator *generator, const unsigned int *targets,
				   bool passive)
{
	int size = generator->program->size, first = (int)below(generator->random, size);
	unsigned int written = 0;

	generator->settled = generator->round->step_count;
	maybe_pause(generator);
	add_threads(generator, FORK);
	for (int i = 0; i < size * generator->round->threads; i++) {
		struct origin origin = { .rank = (first + i) % size,
					 .thread = i / size,
					 .passive = passive };

		origin.targets = targets ? targets[origin.rank] : all_ranks(generator);
		written |= generate_operations(generator, &origin);
	}
	add_threads(generator, JOIN);
	return written;
}

/* Once it is known, promises some of the ranks that nobody writes to them. */
static void assert_no_put(struct generator *generator, struct step *steps, unsigned int written)
{
	for (int rank = 0; rank < generator->program->size; rank++)
		if (!(written & 1u << rank))
			steps[rank].assertion |= maybe(generator, MPI_MODE_NOPUT);
}

/* A step for each rank, which have `common` and perhaps `own` as assertions. Returns the first. */
static struct step *add_for_each(struct generator *generator, enum action action, int common,
				 int own)
{
	struct step *first = &generator->round->steps[generator->round->step_count];

	for (int rank = 0; rank < generator->program->size; rank++)
		add_step(generator, (struct step){ .action = action,
						   .rank = rank,
						   .target = EVERY,
						   .assertion = common | maybe(generator, own) });
	return first;
}

static void add_fences(struct generator *generator)
{
	struct step *fences =
		add_for_each(generator, FENCE, maybe(generator, MPI_MODE_NOPRECEDE), 0);

	for (long left = 1 + below(generator->random, 3); left--;) {
		assert_no_put(generator, fences, add_operations(generator, NULL, false));
		fences = add_for_each(generator, FENCE,
				      left ? 0 : maybe(generator, MPI_MODE_NOSUCCEED),
				      MPI_MODE_NOSTORE);
	}
}

static void add_post_and_start(struct generator *generator, bool first)
{
	int size = generator->program->size;
	int no_check = one_in(generator->random, 4) && may_use(generator, UNCHECKED_POSTS)
			       ? MPI_MODE_NOCHECK
			       : 0;
	unsigned int targets[RANKS] = { 0 };
	struct step *posts, *starts;

	if (!may_use(generator, EARLY_POSTS))
		add_for_all(generator, BARRIER);
	posts = add_for_each(generator, POST, no_check, first ? 0 : MPI_MODE_NOSTORE);
	if (no_check)
		add_for_all(generator, BARRIER);
	starts = add_for_each(generator, START, no_check, 0);
	for (int origin = 0; origin < size; origin++) {
		for (int target = 0; target < size; target++) {
			if (one_in(generator->random, 3))
				continue;
			starts[origin].group = targets[origin] |= 1u << target;
			posts[target].group |= 1u << origin;
		}
	}
	assert_no_put(generator, posts, add_operations(generator, targets, false));
	add_for_all(generator, COMPLETE);
	add_for_all(generator, one_in(generator->random, 2) ? WAIT : TEST);
}

static void complete_all_requests(struct generator *generator)
{
	for (int rank = 0; rank < generator->program->size; rank++)
		add_request_completion(generator,
				       &(struct origin){ .rank = rank, .thread = EVERY });
}

/* The others write to a rank that is stopped, so a call that ends too early comes to light. */
static void add_writes_to_stopped_rank(struct generator *generator)
{
	int size = generator->program->size, stopped = (int)below(generator->random, size);

	generator->settled = generator->round->step_count;
	add_step(generator, (struct step){ .action = STOP, .rank = stopped });
	for (int rank = 0; rank < size; rank++)
		if (rank != stopped)
			generate_operations(generator,
					    &(struct origin){ .rank = rank,
							      .passive = true,
							      .only_writes = true,
							      .targets = 1u << stopped });
}

/* The call's form for all targets, or the other one for each. */
static void add_for_targets(struct generator *generator, enum action action, bool at_once)
{
	for (int target = 0; target < (at_once ? 1 : generator->program->size); target++)
		add_step(generator, (struct step){ .action = action,
						   .rank = EVERY,
						   .target = at_once ? EVERY : target });
}

/* All hold shared locks on all, and flushes and barriers hand the data on. */
static void add_long_epoch(struct generator *generator)
{
	struct random *random = generator->random;
	bool lock_all = !one_in(random, 3);

	if (lock_all)
		add_for_each(generator, LOCK, 0, MPI_MODE_NOCHECK);
	else
		add_for_targets(generator, LOCK, false);
	for (long left = below(random, 5);; left--) {
		if (one_in(random, 2))
			add_writes_to_stopped_rank(generator);
		else
			add_operations(generator, NULL, true);
		if (!left)
			break;
		add_for_targets(generator, FLUSH, one_in(random, 2));
		add_for_all(generator, BARRIER);
		/* It also gives a late write the time to arrive. */
		if (one_in(random, 4))
			add_for_all(generator, SYNC);
		add_for_all(generator, CHECK);
		add_for_all(generator, BARRIER);
	}
	if (one_in(random, 2))
		complete_all_requests(generator);
	add_for_targets(generator, UNLOCK, lock_all);
}

/*
 * A process locks a target once, so each thread has its own targets. Several locks are taken in the
 * order of ranks, and not in a round with MPI_Win_lock_all, whose order is open.
 */
static void add_lock_epoch(struct generator *generator, struct origin origin, bool with_lock_all)
{
	struct random *random = generator->random;
	struct step step = { .rank = origin.rank, .thread = origin.thread };
	int size = generator->program->size, locked[RANKS], count = 0;
	long only = with_lock_all || one_in(random, 2) ? below(random, size) : EVERY;

	if (generator->contended && !one_in(random, 4))
		only = generator->contended->target;
	if (with_lock_all && one_in(random, 3)) {
		locked[count++] = EVERY;
		origin.targets = all_ranks(generator);
	} else {
		for (int target = 0; target < size; target++) {
			if ((origin.rank + target) % generator->round->threads != origin.thread ||
			    (only == EVERY ? one_in(random, 3) : target != only))
				continue;
			locked[count++] = target;
			origin.targets |= 1u << target;
		}
		origin.exclusive = origin.targets & random_bits(random);
	}
	step.action = LOCK;
	for (int i = 0; i < count; i++) {
		step.target = locked[i];
		step.exclusive = step.target != EVERY && origin.exclusive & 1u << step.target;
		add_step(generator, step);
	}
	step.action = PAUSE;
	if (count && one_in(random, 3))
		add_step(generator, step);
	generate_operations(generator, &origin);
	step.action = UNLOCK;
	while (count) {
		long index = below(random, count);

		step.target = locked[index];
		locked[index] = locked[--count];
		add_step(generator, step);
	}
}

static void add_locks(struct generator *generator)
{
	int size = generator->program->size, threads = generator->round->threads;
	bool with_lock_all = threads == 1 && one_in(generator->random, 2);

	add_threads(generator, FORK);
	for (int turn = 0; turn < 3; turn++)
		for (int i = 0; i < size * threads; i++)
			add_lock_epoch(generator,
				       (struct origin){ .rank = i % size,
							.thread = i / size,
							.passive = true },
				       with_lock_all);
	add_threads(generator, JOIN);
}

/* A lock on one rank guards the memory of another. That needs MPI_Win_lock to wait, as the MPIs do.
 */
static void add_mutex(struct generator *generator)
{
	int size = generator->program->size, target = generator->contended->target;
	int guard = (target + 1 + (int)below(generator->random, size - 1)) % size;

	for (int i = 0; i < 2 * size; i++) {
		struct origin origin = { .rank = i % size,
					 .passive = true,
					 .targets = 1u << target,
					 .exclusive = 1u << target };

		add_step(generator,
			 (struct step){ LOCK, origin.rank, .target = guard, .exclusive = true });
		add_step(generator,
			 (struct step){ LOCK, origin.rank, .target = target,
					.assertion = maybe(generator, MPI_MODE_NOCHECK) });
		generate_operations(generator, &origin);
		add_step(generator, (struct step){ UNLOCK, origin.rank, .target = target });
		add_step(generator, (struct step){ UNLOCK, origin.rank, .target = guard });
	}
}

/* Best is a sum of integers, in which no lost update is hidden by a later one. */
static void choose_contended(struct generator *generator)
{
	struct round *round = generator->round;

	for (struct area *area = round->areas; area < round->areas + round->area_count; area++) {
		bool best = area->sharing == COMMUTING && area->op == OP_SUM &&
			    element_has_op(area->element, OP_BXOR);

		if (area->sharing != ORDERED && one_in(generator->random, best ? 1 : 8)) {
			generator->contended = area;
			return;
		}
	}
}

static void add_epochs(struct generator *generator)
{
	long mode = below(generator->random, 5);

	choose_contended(generator);
	if (mode == 0) {
		add_fences(generator);
	} else if (mode == 1) {
		add_post_and_start(generator, true);
		if (one_in(generator->random, 2))
			add_post_and_start(generator, false);
	} else {
		add_for_all(generator, BARRIER);
		if (mode == 2 || !may_use(generator, EXCLUSIVE_LOCKS))
			add_long_epoch(generator);
		else if (generator->contended && generator->program->size > 1 &&
			 one_in(generator->random, 5))
			add_mutex(generator);
		else
			add_locks(generator);
		complete_all_requests(generator);
		add_for_all(generator, BARRIER);
	}
}

void generate_round(struct program *program, int number, struct round *round)
{
	struct generator generator = {
		.program = program, .round = round, .random = &program->random, .pool = &round->pool
	};

	*round = (struct round){ .number = number, .threads = 1 };
	round->steps = pool_allocate(&round->pool, MOST_STEPS * sizeof(*round->steps));
	if (program->threads)
		round->threads += (int)below(&program->random, MOST_THREADS);
	for (int rank = 0; rank < program->size; rank++)
		cut_areas(&generator, rank);

	maybe_pause(&generator);
	add_for_all(&generator, FILL);
	add_epochs(&generator);
	add_for_all(&generator, FINAL_CHECK);
}
