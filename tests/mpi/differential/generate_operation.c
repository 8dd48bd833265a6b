// SPDX-License-Identifier: MIT
/* Random operations, and MPI's rules on which of them may overlap. */
#include "generator.h"

#include <string.h>

#define BUFFER_MARGIN 32
#define MOST_BURST 24
#define FLOOD 1001
/* What the synchronization of a round may still need, once no operation is added. */
#define SPARE_STEPS 1024

/* What must come between two operations. */
enum conflict {
	NOTHING,
	LOCAL_COMPLETION,
	REMOTE_COMPLETION,
	ANOTHER_EPOCH
};

const struct element *generate_element(struct generator *generator)
{
	const struct element *element;

	do
		element = element_pick(generator->random, may_use(generator, EXOTIC_TYPES));
	while (element->size != element->extent && !may_use(generator, PADDED_PAIRS));
	return element;
}

/* For random bytes. An MPI may copy a long double by its value, and so not all of its bytes. */
static const struct element *copyable_element(struct generator *generator)
{
	const struct element *element;

	do
		element = generate_element(generator);
	while (element->fields[0].format == LONG_DOUBLE);
	return element;
}

enum op generate_op(struct generator *generator, const struct element *element, enum op limit)
{
	enum op op;

	do
		op = below(generator->random, limit);
	while (!element_has_op(element, op));
	return op;
}

static bool writes(const struct operation *operation)
{
	return operation->op != OP_NO_OP;
}

static bool is_atomic(const struct operation *operation)
{
	return operation->call != PUT && operation->call != GET;
}

static bool takes_one_element(const struct operation *operation)
{
	return operation->call == FETCH_AND_OP || operation->call == COMPARE_AND_SWAP;
}

static bool completes(const struct step *step, const struct step *earlier)
{
	const struct operation *operation = earlier->operation;

	if (!operation || step->rank != earlier->rank || step->thread != earlier->thread)
		return false;
	if (step->action == COMPLETE_REQUESTS)
		return operation->request && !writes(operation);
	if (step->target != EVERY && step->target != operation->area->target)
		return false;
	return step->action == FLUSH || step->action == UNLOCK ||
	       (step->action == FLUSH_LOCAL && !writes(operation));
}

struct step *add_step(struct generator *generator, struct step step)
{
	struct round *round = generator->round;

	for (int i = generator->settled; i < round->step_count; i++)
		if (completes(&step, &round->steps[i]))
			round->steps[i].operation->complete = true;
	if (round->step_count == MOST_STEPS)
		fail("the round has too many steps");
	round->steps[round->step_count] = step;
	return &round->steps[round->step_count++];
}

void add_request_completion(struct generator *generator, const struct origin *origin)
{
	add_step(generator,
		 (struct step){ .action = COMPLETE_REQUESTS,
				.rank = origin->rank,
				.thread = origin->thread,
				.completion = below(generator->random, COMPLETION_COUNT) });
}

static void add_flush(struct generator *generator, const struct origin *origin, enum action action,
		      int target)
{
	add_step(generator,
		 (struct step){ .action = action,
				.rank = origin->rank,
				.thread = origin->thread,
				.target = one_in(generator->random, 3) ? EVERY : target });
}

static bool overlap(const struct operation *a, const struct operation *b)
{
	long low = MAX(a->start + a->target->low, b->start + b->target->low);
	long high = MIN(a->start + a->target->high, b->start + b->target->high);

	for (long i = low - a->area->begin; i < high - a->area->begin; i++)
		if (a->footprint[i] && b->footprint[i])
			return true;
	return false;
}

static enum conflict conflict_with(const struct origin *origin, const struct operation *operation,
				   const struct step *step)
{
	const struct operation *earlier = step->operation;

	if (!earlier || earlier->area != operation->area ||
	    (!writes(earlier) && !writes(operation)) || !overlap(earlier, operation))
		return NOTHING;
	if (step->rank != origin->rank || step->thread != origin->thread)
		return ANOTHER_EPOCH;
	if (earlier->complete)
		return NOTHING;
	if (is_atomic(earlier) && is_atomic(operation))
		return NOTHING;
	if (!origin->passive)
		return ANOTHER_EPOCH;
	return writes(earlier) ? REMOTE_COMPLETION : LOCAL_COMPLETION;
}

/* Adds the weakest flush after which the operation may follow. False if none would do. */
static bool make_way(struct generator *generator, const struct origin *origin,
		     struct operation *operation)
{
	const struct area *area = operation->area;
	enum conflict worst = NOTHING;

	if (area->sharing != ORDERED)
		return true;
	operation->footprint = pool_allocate(generator->pool, area->end - area->begin);
	for (long i = 0; i < operation->target->length; i++) {
		const struct entry *entry = &operation->target->map[i];

		memset(operation->footprint + (operation->start + entry->offset - area->begin),
		       true, entry->element->extent);
	}
	for (int i = generator->settled; i < generator->round->step_count; i++) {
		enum conflict conflict =
			conflict_with(origin, operation, &generator->round->steps[i]);

		worst = MAX(worst, conflict);
	}
	if (worst == LOCAL_COMPLETION || worst == REMOTE_COMPLETION)
		add_flush(generator, origin, worst == LOCAL_COMPLETION ? FLUSH_LOCAL : FLUSH,
			  area->target);
	return worst != ANOTHER_EPOCH;
}

static void choose_call(struct generator *generator, const struct origin *origin,
			struct operation *operation)
{
	struct random *random = generator->random;
	const struct area *area = operation->area;
	bool exclusive = origin->exclusive & 1u << area->target;

	operation->op = area->op;
	if (area->sharing == COMMUTING) {
		operation->call = exclusive && !one_in(random, 4) ? READ_MODIFY_WRITE : ACCUMULATE;
	} else if (area->sharing == ORDERED && (!area->element || one_in(random, 3))) {
		operation->call = origin->only_writes || one_in(random, 2) ? PUT : GET;
		operation->op = operation->call == PUT ? OP_REPLACE : OP_NO_OP;
	} else if (origin->only_writes) {
		operation->call = ACCUMULATE;
		operation->op = generate_op(generator, area->element, OP_COMPARE_AND_SWAP);
	} else {
		if (area->sharing == ORDERED)
			operation->op = generate_op(generator, area->element, OP_COUNT);
		if (operation->op == OP_COMPARE_AND_SWAP)
			operation->call = COMPARE_AND_SWAP;
		else if (area->sharing == ORDERED && writes(operation) && one_in(random, 2))
			operation->call = ACCUMULATE;
		else
			operation->call = one_in(random, 4) ? FETCH_AND_OP : GET_ACCUMULATE;
	}
	if (operation->call <= GET_ACCUMULATE) {
		operation->request = origin->passive && one_in(random, origin->only_writes ? 2 : 3);
		operation->large = one_in(random, 3);
	}
}

static bool must_be_predefined(const struct generator *generator, const struct operation *operation)
{
	return takes_one_element(operation) ||
	       (operation->request && !may_use(generator, DERIVED_REQUESTS));
}

/* Mostly few. Otherwise next to a size at which ptrma changes its way, or anything that fits. */
static long choose_repeats(struct random *random, const struct signature *signature, long room)
{
	static const long thresholds[] = { 2 << 10, 8 << 10, 16 << 10, 64 << 10 };
	long threshold = ONE_OF(random, thresholds), size = 0, extent = 0, repeats;

	for (int i = 0; i < signature->count; i++) {
		size += signature->elements[i]->size;
		extent += signature->elements[i]->extent;
	}
	repeats = threshold / size - 1 + below(random, 3);
	if (repeats * extent <= room && one_in(random, 2))
		return repeats;
	if (one_in(random, 32))
		return 0;
	return 1 + below(random, MAX(1, MIN(room / extent, one_in(random, 4) ? room : 48)));
}

/* Anywhere in the area that a displacement can name, and often at one of its ends. */
static bool choose_start(struct generator *generator, struct operation *operation)
{
	const struct area *area = operation->area;
	const struct program *program = generator->program;
	long unit = program->members[area->target].unit, step = unit;
	long first = area->begin - operation->target->low,
	     last = area->end - operation->target->high;
	long choice = below(generator->random, 4), places;

	while (area->element && step % area->element->extent)
		step += unit;
	if (program->flavour != DYNAMIC)
		first = MAX(first, 0);
	first += ((area->begin - first) % step + step) % step;
	if (first > last)
		return false;
	places = (last - first) / step + 1;
	operation->start = first + step * (choice == 0	 ? 0
					   : choice == 1 ? places - 1
							 : below(generator->random, places));
	return true;
}

static bool choose_target(struct generator *generator, struct operation *operation,
			  struct shape_wish *wish)
{
	struct random *random = generator->random;
	const struct area *area = operation->area;

	wish->room = area->end - area->begin;
	wish->repeats = takes_one_element(operation)
				? 1
				: choose_repeats(random, &wish->signature, wish->room);
	wish->or_fewer = one_in(random, 2);
	wish->may_overlap = operation->call == GET;
	operation->target = generate_shape(generator, wish);
	if (!operation->target || !choose_start(generator, operation))
		return false;
	if (generator->program->flavour == DYNAMIC && operation->target->count &&
	    !wish->predefined && one_in(random, 3)) {
		operation->absolute = true;
		if (may_use(generator, NEGATIVE_DISPLACEMENTS))
			operation->displacement = -below(random, 3) * 1000;
	}
	return true;
}

/* The target of an earlier operation, so that the two meet, and a datatype is used again. */
static bool reuse_target(const struct operation *earlier, struct operation *operation,
			 const struct shape_wish *wish)
{
	if (!earlier || !operation->area->element || earlier->call == GET ||
	    (wish->predefined && earlier->target->type->constructor != NAMED) ||
	    (takes_one_element(operation) && earlier->target->length != 1))
		return false;
	operation->target = earlier->target;
	operation->start = earlier->start;
	return true;
}

/* It holds so many more repeats than the target does, or with a negative number fewer. */
static void choose_buffer(struct generator *generator, const struct operation *operation,
			  struct shape_wish wish, long more, struct buffer *buffer)
{
	struct random *random = generator->random;

	wish.repeats = MAX(0, operation->target->length / wish.signature.count + more);
	wish.or_fewer = false;
	wish.room = 4096 + 4 * (operation->area->end - operation->area->begin);
	wish.may_overlap = buffer == &operation->origin;
	if (!more && operation->call != GET && one_in(random, 4))
		buffer->shape = operation->target;
	while (!buffer->shape) {
		buffer->shape = generate_shape(generator, &wish);
		wish.room *= 2;
	}
	buffer->start = BUFFER_MARGIN - buffer->shape->low;
	buffer->size = buffer->start + buffer->shape->high + BUFFER_MARGIN;
	buffer->bytes = pool_allocate(generator->pool, buffer->size);
	buffer->absolute = !wish.predefined && buffer->shape->count && one_in(random, 12);
	random_bytes(random, buffer->bytes, buffer->size);
}

static void choose_values(struct generator *generator, const struct operation *operation,
			  const struct operation *earlier)
{
	struct area *area = operation->area;
	const struct element *element = area->element;
	const struct buffer *origin = &operation->origin;
	struct random *random = generator->random;

	for (long i = 0; i < origin->shape->length; i++) {
		if (operation->op == OP_PROD)
			element_random_factor(element, random, area->updates < GROWING_UPDATES,
					      buffer_entry(origin, i));
		else
			element_random(element, random, buffer_entry(origin, i));
	}
	area->updates++;
	if (operation->call != COMPARE_AND_SWAP)
		return;
	/* Something that the target has held, so that many succeed. */
	element_copy(element, buffer_entry(&operation->compare, 0),
		     earlier && earlier->start == operation->start && earlier->origin.shape &&
				     earlier->origin.shape->length
			     ? buffer_entry(&earlier->origin, 0)
			     : generator->round->memory[area->target] + generator->program->margin +
				       operation->start);
}

static void choose_buffers(struct generator *generator, struct operation *operation,
			   const struct shape_wish *wish, const struct operation *earlier)
{
	struct random *random = generator->random;
	bool unequal = operation->call <= GET_ACCUMULATE && may_use(generator, UNEQUAL_LENGTHS);
	long fewer = 0, more = unequal && one_in(random, 6) ? 1 + below(random, 3) : 0;

	if (unequal && one_in(random, 6))
		fewer = 1 + below(random, 1 + operation->target->length / wish->signature.count);
	if (operation->call != PUT && operation->call != ACCUMULATE &&
	    operation->call != READ_MODIFY_WRITE)
		choose_buffer(generator, operation, *wish, more, &operation->result);
	if (operation->call == COMPARE_AND_SWAP)
		choose_buffer(generator, operation, *wish, 0, &operation->compare);
	if (!writes(operation))
		return;
	choose_buffer(generator, operation, *wish, -fewer, &operation->origin);
	if (operation->area->element)
		choose_values(generator, operation, earlier);
}

/* A flood of small sums runs into those of other ranks, and leaves a stopped target much to do. */
static int choose_times(struct generator *generator, const struct origin *origin,
			const struct operation *operation)
{
	const struct area *area = operation->area;

	if (operation->call != ACCUMULATE || operation->request || operation->target->length > 16 ||
	    !element_has_op(area->element, OP_BXOR))
		return 1;
	if ((area != generator->contended || operation->op != OP_SUM) && !origin->only_writes)
		return 1;
	return one_in(generator->random, 3) ? FLOOD : 1;
}

static const struct operation *latest_in(const struct round *round, const struct area *area)
{
	for (int i = round->step_count; i--;)
		if (round->steps[i].operation && round->steps[i].operation->area == area)
			return round->steps[i].operation;
	return NULL;
}

/* Returns whether it added one that writes. */
static bool try_operation(struct generator *generator, const struct origin *origin,
			  struct area *area, bool in_burst)
{
	struct random *random = generator->random;
	struct operation *operation = pool_allocate(generator->pool, sizeof(*operation));
	const struct operation *earlier = latest_in(generator->round, area);
	struct shape_wish wish = { .signature = { { area->element }, 1 } };

	if (area->updates == EXACT_UPDATES ||
	    generator->round->step_count > MOST_STEPS - SPARE_STEPS)
		return false;
	operation->area = area;
	choose_call(generator, origin, operation);
	wish.predefined = must_be_predefined(generator, operation);
	if (!area->element) {
		if (!wish.predefined && may_use(generator, RECORDS))
			wish.signature.count += (int)below(random, 3);
		for (int i = 0; i < wish.signature.count; i++)
			wish.signature.elements[i] = copyable_element(generator);
	}
	if (!((in_burst || one_in(random, 2)) && reuse_target(earlier, operation, &wish)) &&
	    !choose_target(generator, operation, &wish))
		return false;
	if (!make_way(generator, origin, operation))
		return false;
	choose_buffers(generator, operation, &wish, earlier);
	operation->times = choose_times(generator, origin, operation);
	operation->to_nobody = operation->call != READ_MODIFY_WRITE && one_in(random, 40);
	add_step(generator, (struct step){ .action = OPERATE,
					   .rank = origin->rank,
					   .thread = origin->thread,
					   .target = area->target,
					   .operation = operation });
	return writes(operation);
}

static bool may_reach(const struct origin *origin, const struct area *area)
{
	return origin->targets & 1u << area->target &&
	       !(origin->only_writes && area->sharing == CHAINED);
}

unsigned int generate_operations(struct generator *generator, const struct origin *origin)
{
	struct random *random = generator->random;
	struct round *round = generator->round;
	struct area *areas[MOST_AREAS], *contended = generator->contended;
	unsigned int written = 0;
	int count = 0;

	for (int i = 0; i < round->area_count; i++)
		if (may_reach(origin, &round->areas[i]))
			areas[count++] = &round->areas[i];
	for (long left = count ? below(random, 6) : 0; left--;) {
		struct area *area = contended && may_reach(origin, contended) && !one_in(random, 4)
					    ? contended
					    : areas[below(random, count)];
		long most = area->end - area->begin > 4096 ? 4 : MOST_BURST;
		long burst = 1 + below(random, one_in(random, 4) ? most : 2);

		for (long i = 0; i < burst; i++)
			if (try_operation(generator, origin, area, i > 0))
				written |= 1u << area->target;
		if (origin->passive && (origin->only_writes || one_in(random, 3)))
			add_request_completion(generator, origin);
		if (origin->passive && one_in(random, 3))
			add_flush(generator, origin,
				  !origin->only_writes && one_in(random, 3) ? FLUSH : FLUSH_LOCAL,
				  area->target);
	}
	return written;
}
