/* SPDX-License-Identifier: MIT */
#include "model.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "runner.h"

typedef unsigned __int128 wide;

enum family {
	SIGNED,
	UNSIGNED,
	REAL,
	COMPLEX
};

static const struct {
	const char *name;
	enum family family;
	size_t size;
} types[TYPE_COUNT] = {
	[FI_INT8] = { "int8", SIGNED, 1 },
	[FI_UINT8] = { "uint8", UNSIGNED, 1 },
	[FI_INT16] = { "int16", SIGNED, 2 },
	[FI_UINT16] = { "uint16", UNSIGNED, 2 },
	[FI_INT32] = { "int32", SIGNED, 4 },
	[FI_UINT32] = { "uint32", UNSIGNED, 4 },
	[FI_INT64] = { "int64", SIGNED, 8 },
	[FI_UINT64] = { "uint64", UNSIGNED, 8 },
	[FI_INT128] = { "int128", SIGNED, 16 },
	[FI_UINT128] = { "uint128", UNSIGNED, 16 },
	[FI_FLOAT] = { "float", REAL, sizeof(float) },
	[FI_DOUBLE] = { "double", REAL, sizeof(double) },
	[FI_LONG_DOUBLE] = { "long double", REAL, sizeof(long double) },
	[FI_FLOAT_COMPLEX] = { "float complex", COMPLEX, 2 * sizeof(float) },
	[FI_DOUBLE_COMPLEX] = { "double complex", COMPLEX, 2 * sizeof(double) },
	[FI_LONG_DOUBLE_COMPLEX] = { "long double complex", COMPLEX, 2 * sizeof(long double) },
};

/* An integer has only bits, and a floating number only the other two. */
struct value {
	wide bits;
	long double re, im;
};

size_t model_size(enum fi_datatype type)
{
	return types[type].size;
}

const char *model_name(enum fi_datatype type)
{
	return types[type].name;
}

static bool is_integer(enum fi_datatype type)
{
	return types[type].family == SIGNED || types[type].family == UNSIGNED;
}

static size_t part_size(enum fi_datatype type)
{
	return types[type].family == COMPLEX ? types[type].size / 2 : types[type].size;
}

bool model_defines(enum call call, enum fi_datatype type, enum fi_op op)
{
	if ((unsigned int)type >= TYPE_COUNT || (unsigned int)op >= OP_COUNT)
		return false;
	if ((op >= FI_CSWAP) != (call == CALL_COMPARE))
		return false;

	switch (op) {
	case FI_ATOMIC_READ:
		return call == CALL_FETCH;
	case FI_BOR:
	case FI_BAND:
	case FI_BXOR:
	case FI_MSWAP:
		return is_integer(type);
	case FI_MIN:
	case FI_MAX:
	case FI_CSWAP_LE:
	case FI_CSWAP_LT:
	case FI_CSWAP_GE:
	case FI_CSWAP_GT:
		return types[type].family != COMPLEX;
	default:
		return true;
	}
}

union part {
	float f;
	double d;
	long double l;
};

static long double load_part(const void *at, size_t size)
{
	union part part = { 0 };

	memcpy(&part, at, size);
	return size == sizeof(float) ? part.f : size == sizeof(double) ? part.d : part.l;
}

static void store_part(void *at, size_t size, long double number)
{
	union part part;

	memset(&part, 0, sizeof(part));
	if (size == sizeof(float))
		part.f = (float)number;
	else if (size == sizeof(double))
		part.d = (double)number;
	else
		part.l = number;
	memcpy(at, &part, size);
}

static struct value load(enum fi_datatype type, const void *element)
{
	const uint8_t *bytes = element;
	size_t size = part_size(type);
	struct value value = { 0 };

	if (is_integer(type)) {
		if (types[type].family == SIGNED && bytes[size - 1] & 0x80)
			value.bits = ~(wide)0;
		memcpy(&value.bits, bytes, size);
		return value;
	}
	value.re = load_part(bytes, size);
	if (types[type].family == COMPLEX)
		value.im = load_part(bytes + size, size);
	return value;
}

static void store(enum fi_datatype type, void *element, struct value value)
{
	size_t size = part_size(type);

	if (is_integer(type)) {
		memcpy(element, &value.bits, size);
		return;
	}
	store_part(element, size, value.re);
	if (types[type].family == COMPLEX)
		store_part((uint8_t *)element + size, size, value.im);
}

static wide pick_integer(size_t size)
{
	wide top = (wide)1 << (8 * size - 1);
	wide noise = (wide)random_u64() << 64 | random_u64();
	wide choices[] = { 0, 0, 1, 3, ~(wide)0, top, top - 1, top + 1, noise, noise };

	return choices[random_u64() % COUNT_OF(choices)];
}

/* Sums and products of these are exact in their type, so rounding plays no part. */
static long double pick_part(enum fi_datatype type, enum fi_op op)
{
	size_t size = part_size(type);
	long double epsilon = size == sizeof(float)    ? FLT_EPSILON
			      : size == sizeof(double) ? DBL_EPSILON
						       : LDBL_EPSILON;
	/* Lost if the provider computes in a narrower type. */
	long double fine = op == FI_PROD ? 3 : 1 + 16 * epsilon;
	long double choices[] = { 0, -0.0L, 1, fine, -2.5L, 0.25L, INFINITY, NAN };
	size_t count = COUNT_OF(choices) - (types[type].family == COMPLEX ? 2 : 0);

	return choices[random_u64() % count];
}

void model_pick(enum fi_datatype type, enum fi_op op, void *element)
{
	struct value value = { 0 };

	if (is_integer(type)) {
		value.bits = pick_integer(types[type].size);
	} else {
		value.re = pick_part(type, op);
		value.im = random_u64() % 2 ? pick_part(type, op) : 0;
	}
	store(type, element, value);
}

static bool equal(struct value a, struct value b)
{
	return a.bits == b.bits && a.re == b.re && a.im == b.im;
}

static bool less(enum fi_datatype type, struct value a, struct value b)
{
	if (types[type].family == SIGNED)
		return (__int128)a.bits < (__int128)b.bits;
	return is_integer(type) ? a.bits < b.bits : a.re < b.re;
}

static bool truth(struct value value)
{
	return !equal(value, (struct value){ 0 });
}

static struct value from_truth(bool yes)
{
	return (struct value){ .bits = yes, .re = yes };
}

static struct value product(enum fi_datatype type, struct value a, struct value b)
{
	if (types[type].family != COMPLEX)
		return (struct value){ .bits = a.bits * b.bits, .re = a.re * b.re };
	return (struct value){ .re = a.re * b.re - a.im * b.im, .im = a.re * b.im + a.im * b.re };
}

static struct value compute(enum fi_datatype type, enum fi_op op, struct value old,
			    struct value arg, struct value cmp)
{
	switch (op) {
	case FI_MIN:
		return less(type, arg, old) ? arg : old;
	case FI_MAX:
		return less(type, old, arg) ? arg : old;
	case FI_SUM:
		return (struct value){ old.bits + arg.bits, old.re + arg.re, old.im + arg.im };
	case FI_PROD:
		return product(type, old, arg);
	case FI_LOR:
		return from_truth(truth(old) || truth(arg));
	case FI_LAND:
		return from_truth(truth(old) && truth(arg));
	case FI_LXOR:
		return from_truth(truth(old) != truth(arg));
	case FI_BOR:
		return (struct value){ .bits = old.bits | arg.bits };
	case FI_BAND:
		return (struct value){ .bits = old.bits & arg.bits };
	case FI_BXOR:
		return (struct value){ .bits = old.bits ^ arg.bits };
	case FI_ATOMIC_READ:
		return old;
	case FI_ATOMIC_WRITE:
		return arg;
	case FI_CSWAP:
		return equal(cmp, old) ? arg : old;
	case FI_CSWAP_NE:
		return equal(cmp, old) ? old : arg;
	case FI_CSWAP_LE:
		return less(type, cmp, old) || equal(cmp, old) ? arg : old;
	case FI_CSWAP_LT:
		return less(type, cmp, old) ? arg : old;
	case FI_CSWAP_GE:
		return less(type, old, cmp) || equal(cmp, old) ? arg : old;
	case FI_CSWAP_GT:
		return less(type, old, cmp) ? arg : old;
	case FI_MSWAP:
		return (struct value){ .bits = (arg.bits & cmp.bits) | (old.bits & ~cmp.bits) };
	default:
		fail_test("the model has no operation %d", op);
	}
}

void model_apply(enum fi_datatype type, enum fi_op op, void *target, const void *operand,
		 const void *compare)
{
	store(type, target,
	      compute(type, op, load(type, target), load(type, operand), load(type, compare)));
}

static bool same_part(long double a, long double b)
{
	return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

bool model_same(enum fi_datatype type, const void *a, const void *b)
{
	struct value x = load(type, a), y = load(type, b);

	return x.bits == y.bits && same_part(x.re, y.re) && same_part(x.im, y.im);
}
