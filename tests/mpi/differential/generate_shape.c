// SPDX-License-Identifier: MIT
/* Random datatypes, from every constructor. */
#include "generator.h"

#include <stdlib.h>
#include <string.h>

#define MOST_DEPTH 3
#define TRIES 12

/* What the leaves of one datatype share. */
struct builder {
	struct random *random;
	struct pool *pool;
	bool may_shrink;
	const struct datatype *leaf;
	long run; /* a leaf may be so many in a row, to make large blocks */
};

static struct datatype *begin(struct builder *builder, enum constructor constructor,
			      const struct datatype *part)
{
	struct datatype *type = pool_allocate(builder->pool, sizeof(*type));

	type->constructor = constructor;
	type->large = one_in(builder->random, 3);
	type->parts[0] = part;
	type->count = 1;
	return type;
}

static const struct datatype *finish(struct builder *builder, struct datatype *type)
{
	typemap_derive(type, builder->pool);
	return type;
}

/* Displacements are multiples of this, so that elements fall on those of an area. */
static long grain(const struct builder *builder)
{
	return builder->leaf->extent;
}

static const struct datatype *named(struct builder *builder, const struct element *element)
{
	struct datatype *type = begin(builder, NAMED, NULL);

	type->element = element;
	return finish(builder, type);
}

static const struct datatype *resized(struct builder *builder, const struct datatype *part,
				      long lower_bound, long extent)
{
	struct datatype *type = begin(builder, RESIZED, part);

	type->lower_bound = lower_bound;
	type->extent = extent;
	return finish(builder, type);
}

static const struct datatype *contiguous(struct builder *builder, const struct datatype *part,
					 long length)
{
	struct datatype *type = begin(builder, CONTIGUOUS, part);

	type->lengths[0] = length;
	return finish(builder, type);
}

/* The MPIs disagree on the bounds of a struct of which only some members have markers. */
static const struct datatype *finish_struct(struct builder *builder, struct datatype *type)
{
	bool has_markers = false;

	finish(builder, type);
	for (int i = 0; i < type->count; i++)
		has_markers |= type->parts[i]->has_markers || !type->lengths[i];
	return has_markers ? resized(builder, type, type->lower_bound, type->extent) : type;
}

/* The signature once, with gaps and no alignment. */
static const struct datatype *record(struct builder *builder, const struct signature *signature)
{
	struct datatype *type;
	long at = 0;

	if (signature->count == 1)
		return named(builder, signature->elements[0]);
	type = begin(builder, STRUCT, NULL);
	type->count = signature->count;
	for (int i = 0; i < type->count; i++) {
		type->parts[i] = named(builder, signature->elements[i]);
		type->lengths[i] = 1;
		type->displacements[i] = at;
		at += type->parts[i]->extent + (one_in(builder->random, 2) ? 0 : 1 + i);
	}
	return resized(builder, finish(builder, type), 0, at);
}

static const struct datatype *strided(struct builder *builder, const struct datatype *part,
				      int count, long length)
{
	struct random *random = builder->random;
	bool in_bytes = one_in(random, 2);
	struct datatype *type = begin(builder, in_bytes ? HVECTOR : VECTOR, part);

	type->count = count;
	type->lengths[0] = length;
	type->stride = in_bytes ? length * part->extent + below(random, 3) * grain(builder)
				: length + below(random, 3);
	/* Open MPI takes a stride of -1 byte for the extent. */
	if (one_in(random, 4) && type->stride * (in_bytes ? 1 : part->extent) > 1)
		type->stride = -type->stride;
	return finish(builder, type);
}

static const struct datatype *nested(struct builder *builder, int depth);

/* An indexed type or a struct. The blocks are in a rotated order, and some may be empty. */
static const struct datatype *listed(struct builder *builder, enum constructor constructor,
				     int depth)
{
	struct random *random = builder->random;
	struct datatype *type = begin(builder, constructor, nested(builder, depth - 1));
	bool one_length = constructor == INDEXED_BLOCK || constructor == HINDEXED_BLOCK;
	bool in_extents = constructor == INDEXED || constructor == INDEXED_BLOCK;
	long unit = in_extents ? type->parts[0]->extent : grain(builder);
	long at = -below(random, 3) * unit, length = 1 + below(random, 3), turn;

	type->count = 1 + (int)below(random, MOST_PARTS);
	turn = below(random, type->count);
	for (int i = 0; i < type->count; i++) {
		long index = (i + turn) % type->count;
		const struct datatype *part = type->parts[0];

		if (constructor == STRUCT && index)
			part = type->parts[index] = nested(builder, depth - 1);
		type->lengths[index] = one_length || !i ? length : below(random, 4);
		type->displacements[index] = in_extents ? at / unit : at - part->lower_bound;
		at += type->lengths[index] * part->extent + below(random, 3) * unit;
	}
	return constructor == STRUCT ? finish_struct(builder, type) : finish(builder, type);
}

static void cut_subarray(struct random *random, struct datatype *type, int dimension)
{
	type->displacements[dimension] = below(random, 2);
	type->lengths[dimension] = 1 + below(random, 3);
	type->sizes[dimension] =
		type->displacements[dimension] + type->lengths[dimension] + below(random, 2);
}

static void distribute(struct random *random, struct datatype *type, int dimension)
{
	const int ways[] = { MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_NONE };
	int way = ONE_OF(random, ways);
	int processes = way == MPI_DISTRIBUTE_NONE ? 1 : 1 + (int)below(random, 3);

	type->distributions[dimension] = way;
	type->grid[dimension] = processes;
	type->processes *= processes;
	/* Enough that every process has some. */
	type->sizes[dimension] = 3 * processes - below(random, 2);
	type->arguments[dimension] = way == MPI_DISTRIBUTE_CYCLIC ? 2 : 3;
	if (one_in(random, 2))
		type->arguments[dimension] = MPI_DISTRIBUTE_DFLT_DARG;
}

static const struct datatype *array(struct builder *builder, enum constructor constructor,
				    const struct datatype *part)
{
	struct random *random = builder->random;
	struct datatype *type;

	/* The MPIs disagree on whether the part's own lower bound counts. */
	if (part->lower_bound)
		part = resized(builder, part, 0, part->extent);
	type = begin(builder, constructor, part);
	type->count = 1 + (int)below(random, 3);
	type->order = one_in(random, 2) ? MPI_ORDER_C : MPI_ORDER_FORTRAN;
	type->processes = 1;
	for (int i = 0; i < type->count; i++)
		(constructor == SUBARRAY ? cut_subarray : distribute)(random, type, i);
	type->process = (int)below(random, type->processes);
	return finish(builder, type);
}

static const struct datatype *nested(struct builder *builder, int depth)
{
	struct random *random = builder->random;
	enum constructor constructor = DUP + below(random, RESIZED);
	long count = 1 + below(random, 5), extra = below(random, 3);
	const struct datatype *part;

	if (!depth)
		return builder->run > 1 ? contiguous(builder, builder->leaf, builder->run)
					: builder->leaf;
	if (constructor >= INDEXED && constructor <= STRUCT)
		return listed(builder, constructor, depth);
	part = nested(builder, depth - 1);
	switch (constructor) {
	case DUP:
		return finish(builder, begin(builder, DUP, part));
	case CONTIGUOUS:
		return contiguous(builder, part, count);
	case SUBARRAY:
	case DARRAY:
		return array(builder, constructor, part);
	case RESIZED:
		/* The copies of a shrunken type interleave, as in a transpose, or they overlap. */
		return resized(builder, part, part->lower_bound - extra * grain(builder),
			       count == 1 && builder->may_shrink
				       ? grain(builder)
				       : part->extent + count * grain(builder));
	default:
		return strided(builder, part, (int)count, 1 + extra);
	}
}

/* So many copies of a type, and then so many leaves. */
static const struct datatype *topped_up(struct builder *builder, const struct datatype *part,
					long copies, long leaves)
{
	struct datatype *type = begin(builder, STRUCT, part);

	type->count = 2;
	type->lengths[0] = copies;
	type->parts[1] = builder->leaf;
	type->lengths[1] = leaves;
	type->displacements[1] = shape_of(part, copies).high;
	return finish_struct(builder, type);
}

static bool try_shape(struct builder *builder, const struct shape_wish *wish, struct shape *shape)
{
	struct random *random = builder->random;
	const struct datatype *type;
	long each, copies, rest;

	builder->run = one_in(random, 2) ? 1 : 1 + below(random, 1 + wish->repeats / 8);
	type = nested(builder, 1 + (int)below(random, MOST_DEPTH));
	each = type->elements / wish->signature.count;
	copies = wish->repeats / each;
	rest = wish->or_fewer ? 0 : wish->repeats % each;
	if (!copies)
		return false;
	if (rest)
		*shape = shape_of(topped_up(builder, type, copies, rest), 1);
	else if (one_in(random, 4))
		*shape = shape_of(strided(builder, type, (int)copies, 1), 1);
	else if (one_in(random, 8) && builder->may_shrink)
		*shape = shape_of(resized(builder, type, 0, -type->extent), copies);
	else
		*shape = shape_of(type, copies);
	return true;
}

static bool overlaps_itself(const struct shape *shape)
{
	struct pool pool = { 0 };
	bool *taken = pool_allocate(&pool, shape->high - shape->low), overlaps = false;

	for (long i = 0; i < shape->length && !overlaps; i++) {
		bool *first = taken + shape->map[i].offset - shape->low;

		overlaps = memchr(first, true, shape->map[i].element->extent);
		memset(first, true, shape->map[i].element->extent);
	}
	pool_free(&pool);
	return overlaps;
}

struct shape *generate_shape(struct generator *generator, const struct shape_wish *wish)
{
	struct builder builder = { .random = generator->random,
				   .pool = generator->pool,
				   .may_shrink = may_use(generator, SHRUNKEN_EXTENTS) };
	struct shape *shape = pool_allocate(generator->pool, sizeof(*shape));
	int tries = wish->predefined || one_in(generator->random, 4) ? 0 : TRIES;

	builder.leaf = record(&builder, &wish->signature);
	/* The last try is an array of leaves. */
	for (; tries >= 0; tries--) {
		if (!tries)
			*shape = shape_of(builder.leaf, wish->repeats);
		else if (!try_shape(&builder, wish, shape))
			continue;
		if (shape->high - shape->low > wish->room)
			continue;
		shape_flatten(shape, generator->pool);
		shape->kept = one_in(generator->random, 2);
		if (!tries || wish->may_overlap || !overlaps_itself(shape))
			return shape;
	}
	return NULL;
}
