// SPDX-License-Identifier: MIT
/*
 * Every predefined operation on every predefined type that has it, against a model that computes
 * with small numbers. Each origin has a slot in each window, which it checks by itself.
 */
#include <complex.h>
#include <string.h>

#include "random_type.h"
#include "window.h"

#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

#define COUNT 9
#define SLOT 512 /* bytes */
#define FILLER 0xa5

enum {
	SIGNED = 1,
	UNSIGNED = 2,
	LOGICAL = 4,
	REAL = 8,
	COMPLEX = 16,
	PAIR = 32
};
enum {
	INTEGER = SIGNED | UNSIGNED,
	ORDERED = INTEGER | REAL,
	ANY = 63
};

/* Of a pair, the imaginary part stands for the index. */
typedef double complex number;

struct type {
	const char *name;
	MPI_Datatype type;
	int family;
	void (*store)(void *at, number value);
	number (*load)(const void *at);
};

/* clang-format off */
#define SCALAR(name, T) \
	static void store_##name(void *at, number value) { *(T *)at = (T)value; } \
	static number load_##name(const void *at) { return (number)*(const T *)at; }
#define TWO(name, V, I) \
	struct name##_pair { V first; I second; }; \
	static void store_##name(void *at, number value) \
	{ \
		((struct name##_pair *)at)->first = (V)creal(value); \
		((struct name##_pair *)at)->second = (I)cimag(value); \
	} \
	static number load_##name(const void *at) \
	{ \
		const struct name##_pair *pair = at; \
		return (double)pair->first + (double)pair->second * _Complex_I; \
	}

SCALAR(i8, int8_t) SCALAR(i16, int16_t) SCALAR(i32, int32_t) SCALAR(i64, int64_t)
SCALAR(u8, uint8_t) SCALAR(u16, uint16_t) SCALAR(u32, uint32_t) SCALAR(u64, uint64_t)
SCALAR(f32, float) SCALAR(f64, double) SCALAR(long, long double)
TWO(f32x2, float, float) TWO(f64x2, double, double) TWO(longx2, long double, long double)
TWO(i16_int, short, int) TWO(i32_int, int, int) TWO(i64_int, long, int) TWO(f32_int, float, int)
TWO(f64_int, double, int) TWO(long_int, long double, int)
#if defined(MPI_REAL16) && defined(__FLT128_MANT_DIG__)
#define HAS_QUADS
SCALAR(f128, _Float128) TWO(f128x2, _Float128, _Float128)
#endif
#if defined(MPI_REAL2) && defined(MPI_COMPLEX4) && defined(__FLT16_MANT_DIG__)
#define HAS_HALVES
TWO(f16x2, _Float16, _Float16)
#endif
#if defined(HAS_HALVES) || (defined(MPIX_C_FLOAT16) && defined(__FLT16_MANT_DIG__))
SCALAR(f16, _Float16)
#endif
#ifdef MPIX_BFLOAT16
/* The upper half of a float. */
static void store_bf16(void *at, number value)
{
	memcpy(at, (char *)&(float){ (float)value } + 2, 2);
}
static number load_bf16(const void *at)
{
	float value = 0;

	memcpy((char *)&value + 2, at, 2);
	return value;
}
#endif
#ifdef MPI_INTEGER16
SCALAR(i128, __int128_t)
#endif

#define T(name, family, as) { #name, MPI_##name, family, store_##as, load_##as }

static const struct type types[] = {
	T(SIGNED_CHAR, SIGNED, i8), T(SHORT, SIGNED, i16), T(INT, SIGNED, i32),
	T(LONG, SIGNED, i64), T(LONG_LONG, SIGNED, i64), T(INT8_T, SIGNED, i8),
	T(INT16_T, SIGNED, i16), T(INT32_T, SIGNED, i32), T(INT64_T, SIGNED, i64),
	T(AINT, SIGNED, i64), T(OFFSET, SIGNED, i64), T(COUNT, SIGNED, i64),
	T(INTEGER, SIGNED, i32), T(INTEGER1, SIGNED, i8), T(INTEGER2, SIGNED, i16),
	T(INTEGER4, SIGNED, i32), T(INTEGER8, SIGNED, i64),
	T(UNSIGNED_CHAR, UNSIGNED, u8), T(UNSIGNED_SHORT, UNSIGNED, u16),
	T(UNSIGNED, UNSIGNED, u32), T(UNSIGNED_LONG, UNSIGNED, u64),
	T(UNSIGNED_LONG_LONG, UNSIGNED, u64), T(UINT8_T, UNSIGNED, u8), T(UINT16_T, UNSIGNED, u16),
	T(UINT32_T, UNSIGNED, u32), T(UINT64_T, UNSIGNED, u64), T(BYTE, UNSIGNED, u8),
	T(CHAR, LOGICAL, u8), T(CHARACTER, LOGICAL, u8), T(WCHAR, LOGICAL, i32),
	T(C_BOOL, LOGICAL, u8), T(CXX_BOOL, LOGICAL, u8), T(LOGICAL, LOGICAL, i32),
	T(FLOAT, REAL, f32), T(DOUBLE, REAL, f64), T(LONG_DOUBLE, REAL, long), T(REAL, REAL, f32),
	T(DOUBLE_PRECISION, REAL, f64), T(REAL4, REAL, f32), T(REAL8, REAL, f64),
	T(C_FLOAT_COMPLEX, COMPLEX, f32x2), T(C_DOUBLE_COMPLEX, COMPLEX, f64x2),
	T(C_LONG_DOUBLE_COMPLEX, COMPLEX, longx2), T(CXX_FLOAT_COMPLEX, COMPLEX, f32x2),
	T(CXX_DOUBLE_COMPLEX, COMPLEX, f64x2), T(CXX_LONG_DOUBLE_COMPLEX, COMPLEX, longx2),
	T(COMPLEX, COMPLEX, f32x2), T(DOUBLE_COMPLEX, COMPLEX, f64x2),
	T(COMPLEX8, COMPLEX, f32x2), T(COMPLEX16, COMPLEX, f64x2),
	T(SHORT_INT, PAIR, i16_int), T(2INT, PAIR, i32_int), T(LONG_INT, PAIR, i64_int),
	T(FLOAT_INT, PAIR, f32_int), T(DOUBLE_INT, PAIR, f64_int),
	T(LONG_DOUBLE_INT, PAIR, long_int), T(2INTEGER, PAIR, i32_int), T(2REAL, PAIR, f32x2),
	T(2DOUBLE_PRECISION, PAIR, f64x2),
#ifdef HAS_QUADS
	T(REAL16, REAL, f128), T(COMPLEX32, COMPLEX, f128x2),
#endif
#ifdef HAS_HALVES
	T(REAL2, REAL, f16), T(COMPLEX4, COMPLEX, f16x2),
#endif
#if defined(MPIX_C_FLOAT16) && defined(__FLT16_MANT_DIG__)
	{ "C_FLOAT16", MPIX_C_FLOAT16, REAL, store_f16, load_f16 },
#endif
#ifdef MPIX_BFLOAT16
	{ "BFLOAT16", MPIX_BFLOAT16, REAL, store_bf16, load_bf16 },
#endif
#ifdef MPI_INTEGER16
	T(INTEGER16, SIGNED, i128),
#endif
};

#define O(name, families) { #name, MPI_##name, families }

static const struct operation {
	const char *name;
	MPI_Op op;
	int families;
} operations[] = {
	O(MAX, ORDERED), O(MIN, ORDERED), O(SUM, ORDERED | COMPLEX), O(PROD, ORDERED | COMPLEX),
	O(LAND, INTEGER | LOGICAL), O(LOR, INTEGER | LOGICAL), O(LXOR, INTEGER | LOGICAL),
	O(BAND, INTEGER), O(BOR, INTEGER), O(BXOR, INTEGER), O(MINLOC, PAIR), O(MAXLOC, PAIR),
	O(REPLACE, ANY), O(NO_OP, ANY),
};
/* clang-format on */

static struct window w;
static int target;

static number locate(bool least, number a, number b)
{
	if (creal(a) == creal(b))
		return cimag(a) < cimag(b) ? a : b;
	return (creal(a) < creal(b)) == least ? a : b;
}

static number combine(MPI_Op op, number a, number b)
{
	long x = (long)creal(a), y = (long)creal(b);

	if (op == MPI_MIN || op == MPI_MAX || op == MPI_MINLOC || op == MPI_MAXLOC)
		return locate(op == MPI_MIN || op == MPI_MINLOC, a, b);
	if (op == MPI_SUM || op == MPI_PROD)
		return op == MPI_SUM ? a + b : a * b;
	if (op == MPI_LAND || op == MPI_LOR || op == MPI_LXOR)
		return op == MPI_LAND ? x && y : op == MPI_LOR ? x || y : !x != !y;
	if (op == MPI_BAND || op == MPI_BOR || op == MPI_BXOR)
		return op == MPI_BAND ? x & y : op == MPI_BOR ? x | y : x ^ y;
	return op == MPI_REPLACE ? b : a;
}

static number pick(const struct type *type, MPI_Op op)
{
	double value = random_below(7) - 3;

	if (type->family == LOGICAL)
		return random_below(2);
	/* With the top bit of a byte, where a signed comparison would go wrong. */
	if (type->family == UNSIGNED)
		return op == MPI_MIN || op == MPI_MAX ? random_below(256) : random_below(4);
	return type->family & (COMPLEX | PAIR) ? value + random_below(4) * _Complex_I : value;
}

static void expect_number(const struct type *type, const char *what, const void *at, number want)
{
	number got = type->load(at);

	if (got != want)
		fail("%s on MPI_%s gives %g%+gi, not %g%+gi", what, type->name, creal(got),
		     cimag(got), creal(want), cimag(want));
}

static MPI_Aint slot(void)
{
	return window_disp(&w, target, 0) + w.rank * (MPI_Aint)SLOT;
}

/* With no flush between them, the calls also show that accumulates keep their order. */
static void try_operation(const struct type *type, const struct operation *op)
{
	_Alignas(32) unsigned char first[SLOT], operand[SLOT], fetched[SLOT], last[SLOT],
		single[32];
	number before[COUNT], by[COUNT];
	MPI_Aint low, extent, reach;

	MPI_Type_get_extent(type->type, &low, &extent);
	MPI_Type_get_true_extent(type->type, &low, &reach);
	memset(first, FILLER, SLOT);
	memset(operand, 0, SLOT);
	memset(fetched, FILLER, SLOT);
	for (int i = 0; i < COUNT; i++) {
		type->store(first + i * extent, before[i] = pick(type, op->op));
		type->store(operand + i * extent, by[i] = pick(type, op->op));
	}
	MPI_Accumulate(first, SLOT, MPI_BYTE, target, slot(), SLOT, MPI_BYTE, MPI_REPLACE, w.win);
	if (op->op != MPI_NO_OP)
		MPI_Accumulate(operand, COUNT, type->type, target, slot(), COUNT, type->type,
			       op->op, w.win);
	MPI_Get_accumulate(operand, COUNT, type->type, fetched, COUNT, type->type, target, slot(),
			   COUNT, type->type, op->op, w.win);
	MPI_Fetch_and_op(operand, single, type->type, target, slot(), op->op, w.win);
	MPI_Get_accumulate(NULL, 0, MPI_DATATYPE_NULL, last, SLOT, MPI_BYTE, target, slot(), SLOT,
			   MPI_BYTE, MPI_NO_OP, w.win);
	MPI_Win_flush(target, w.win);

	for (int i = 0; i < COUNT; i++) {
		number once = combine(op->op, before[i], by[i]),
		       twice = combine(op->op, once, by[i]);

		expect_number(type, op->name, fetched + i * extent, once);
		if (!i)
			expect_number(type, op->name, single, twice);
		expect_number(type, op->name, last + i * extent,
			      i ? twice : combine(op->op, twice, by[0]));
	}
	for (int i = 0; i < SLOT; i++)
		if ((i >= COUNT * extent || i % extent >= reach) &&
		    (last[i] != FILLER || fetched[i] != FILLER))
			fail("%s on MPI_%s wrote to byte %d", op->name, type->name, i);
}

static void try_swaps(const struct type *type)
{
	_Alignas(16) unsigned char zero[16] = { 0 }, one[16], seen[3][16];

	type->store(one, 1);
	MPI_Accumulate(zero, 1, type->type, target, slot(), 1, type->type, MPI_REPLACE, w.win);
	MPI_Compare_and_swap(one, one, seen[0], type->type, target, slot(), w.win);
	MPI_Compare_and_swap(one, zero, seen[1], type->type, target, slot(), w.win);
	MPI_Compare_and_swap(zero, zero, seen[2], type->type, target, slot(), w.win);
	MPI_Win_flush(target, w.win);
	for (int i = 0; i < ARRAY_SIZE(seen); i++)
		expect_number(type, "a swap", seen[i], i == 2);
}

static void try_type(const struct type *type)
{
	int size = 0;

	/* An MPI may have the name without the type. */
	if (type->type != MPI_DATATYPE_NULL)
		MPI_Type_size(type->type, &size);
	if (!size)
		return;
	for (int i = 0; i < ARRAY_SIZE(operations); i++)
		if (operations[i].families & type->family)
			try_operation(type, &operations[i]);
	if (type->family & (INTEGER | LOGICAL))
		try_swaps(type);
}

static void try_fortran_kinds(void)
{
	struct type kinds[] = { T(INTEGER, SIGNED, i16), T(REAL, REAL, f64),
				T(COMPLEX, COMPLEX, f32x2) };

	MPI_Type_create_f90_integer(4, &kinds[0].type);
	MPI_Type_create_f90_real(12, MPI_UNDEFINED, &kinds[1].type);
	MPI_Type_create_f90_complex(5, MPI_UNDEFINED, &kinds[2].type);
	for (int i = 0; i < ARRAY_SIZE(kinds); i++)
		try_type(&kinds[i]);
}

/* All ranks at once, on a window that ends with the index of its one pair. */
static void race_for_the_maximum(void)
{
	struct f64_int_pair best = { -1, -1 }, own, seen;
	MPI_Win win;

	MPI_Win_create(&best, sizeof(double) + sizeof(int), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
	MPI_Win_lock_all(0, win);
	for (int value = 0; value < 200; value++) {
		own = (struct f64_int_pair){ value, value * RANKS + w.rank };
		MPI_Fetch_and_op(&own, &seen, MPI_DOUBLE_INT, 0, 0, MPI_MAXLOC, win);
		MPI_Win_flush(0, win);
		if (seen.first < value - 1 ||
		    (seen.second >= 0 && seen.second / RANKS != (int)seen.first))
			fail("MAXLOC fetched the pair %g, %d", seen.first, seen.second);
	}
	MPI_Win_unlock_all(win);
	MPI_Win_free(&win);
	expect("the best index at rank", w.rank, best.second, w.rank ? -1 : 199 * RANKS);
}

void test_operations(void)
{
	random_seed(world_rank());
	for (int i = 0; i < FLAVOUR_COUNT; i++) {
		window_open(&w, flavours[i], RANKS * SLOT / sizeof(*w.words), MPI_INFO_NULL);
		MPI_Win_lock_all(0, w.win);
		/* All ranks aim at one, so that each type takes each link. */
		for (int t = 0; t < ARRAY_SIZE(types); t++) {
			target = t % RANKS;
			try_type(&types[t]);
		}
		try_fortran_kinds();
		MPI_Win_unlock_all(w.win);
		window_close(&w);
	}
	race_for_the_maximum();
}
