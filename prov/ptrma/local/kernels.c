/* SPDX-License-Identifier: MIT */
#include "local/kernels.h"

#include <stdbool.h>
#include <string.h>

/*
 * In the tables below `t` is the target's element, `o` the operand and `c` the compare value. Each
 * row is an operation, when it stores, and what. W is the type in which to do arithmetic: for
 * integers an unsigned one, since signed overflow is undefined and users expect it to wrap.
 */
/* clang-format off */
#define OPS_OF_ALL(X, N, W) \
	X(N, FI_SUM, true, (W)t + (W)o) \
	X(N, FI_PROD, true, (W)t * (W)o) \
	X(N, FI_LOR, true, t != 0 || o != 0) \
	X(N, FI_LAND, true, t != 0 && o != 0) \
	X(N, FI_LXOR, true, (t != 0) != (o != 0)) \
	X(N, FI_ATOMIC_WRITE, true, o) \
	X(N, FI_CSWAP, c == t, o) \
	X(N, FI_CSWAP_NE, c != t, o)

#define OPS_OF_REAL(X, N, W) OPS_OF_ALL(X, N, W) \
	X(N, FI_MIN, o < t, o) \
	X(N, FI_MAX, o > t, o) \
	X(N, FI_CSWAP_LE, c <= t, o) \
	X(N, FI_CSWAP_LT, c < t, o) \
	X(N, FI_CSWAP_GE, c >= t, o) \
	X(N, FI_CSWAP_GT, c > t, o)

#define OPS_OF_INTEGER(X, N, W) OPS_OF_REAL(X, N, W) \
	X(N, FI_BOR, true, (W)t | (W)o) \
	X(N, FI_BAND, true, (W)t & (W)o) \
	X(N, FI_BXOR, true, (W)t ^ (W)o) \
	X(N, FI_MSWAP, true, ((W)o & (W)c) | ((W)t & ~(W)c))

#ifdef __FLT16_MANT_DIG__
#define HALVES(X) \
	X(FI_PTRMA_FLOAT16, _Float16, _Float16, OPS_OF_REAL) \
	X(FI_PTRMA_FLOAT16_COMPLEX, _Float16 _Complex, _Float16 _Complex, OPS_OF_ALL)
#else
#define HALVES(X)
#endif

#ifdef __FLT128_MANT_DIG__
#define QUADS(X) \
	X(FI_PTRMA_FLOAT128, _Float128, _Float128, OPS_OF_REAL) \
	X(FI_PTRMA_FLOAT128_COMPLEX, _Float128 _Complex, _Float128 _Complex, OPS_OF_ALL)
#else
#define QUADS(X)
#endif

/* A value and an index. A pair ends with its index: what follows may be somebody else's. */
#define PAIRS(X) \
	X(FI_PTRMA_SHORT_INT, short, int) \
	X(FI_PTRMA_INT_INT, int, int) \
	X(FI_PTRMA_LONG_INT, long, int) \
	X(FI_PTRMA_FLOAT_INT, float, int) \
	X(FI_PTRMA_DOUBLE_INT, double, int) \
	X(FI_PTRMA_LONG_DOUBLE_INT, long double, int) \
	X(FI_PTRMA_FLOAT_FLOAT, float, float) \
	X(FI_PTRMA_DOUBLE_DOUBLE, double, double)

#define DATATYPES(X) HALVES(X) QUADS(X) \
	X(FI_INT8, int8_t, uint32_t, OPS_OF_INTEGER) \
	X(FI_UINT8, uint8_t, uint32_t, OPS_OF_INTEGER) \
	X(FI_INT16, int16_t, uint32_t, OPS_OF_INTEGER) \
	X(FI_UINT16, uint16_t, uint32_t, OPS_OF_INTEGER) \
	X(FI_INT32, int32_t, uint32_t, OPS_OF_INTEGER) \
	X(FI_UINT32, uint32_t, uint32_t, OPS_OF_INTEGER) \
	X(FI_INT64, int64_t, uint64_t, OPS_OF_INTEGER) \
	X(FI_UINT64, uint64_t, uint64_t, OPS_OF_INTEGER) \
	X(FI_INT128, __int128_t, __uint128_t, OPS_OF_INTEGER) \
	X(FI_UINT128, __uint128_t, __uint128_t, OPS_OF_INTEGER) \
	X(FI_FLOAT, float, float, OPS_OF_REAL) \
	X(FI_DOUBLE, double, double, OPS_OF_REAL) \
	X(FI_LONG_DOUBLE, long double, long double, OPS_OF_REAL) \
	X(FI_FLOAT_COMPLEX, float _Complex, float _Complex, OPS_OF_ALL) \
	X(FI_DOUBLE_COMPLEX, double _Complex, double _Complex, OPS_OF_ALL) \
	X(FI_LONG_DOUBLE_COMPLEX, long double _Complex, long double _Complex, OPS_OF_ALL)

#define DEFINE_KERNEL(N, OP, when, value) DEFINE_LOOP(N##_##OP, N, OP, when, value)
#define DEFINE_LOOP(name, N, OP, when, value) \
	static void name(char *target, const char *operand, const char *compare, size_t count) \
	{ \
		for (size_t i = 0; i < count; i++) { \
			const N##_element t = ((const N##_element *)target)[i]; \
			const N##_element o = ((const N##_element *)operand)[i]; \
			const N##_element c = (OP) >= FI_CSWAP ? ((const N##_element *)compare)[i] : 0; \
			(void)t; \
			(void)c; \
			if (when) \
				((N##_element *)target)[i] = (N##_element)(value); \
		} \
	}

#define DEFINE_KERNELS(N, T, W, OPS) \
	typedef T __attribute__((aligned(1), may_alias)) N##_element; \
	_Static_assert(sizeof(T) <= PTRMA_ELEMENT_MAX, "PTRMA_ELEMENT_MAX"); \
	OPS(DEFINE_KERNEL, N, W)

#define KERNEL_ENTRY(N, OP, when, value) [OP] = N##_##OP,
#define DATATYPE_ENTRY(N, T, W, OPS) [N] = { sizeof(T), .kernels = { OPS(KERNEL_ENTRY, N, W) } },

#define DEFINE_PAIR(N, V, I) \
	struct N##_pair { \
		V value; \
		I index; \
	}; \
	enum { N##_SIZE = offsetof(struct N##_pair, index) + sizeof(I) }; \
	static void N##_locate(char *target, const char *operand, unsigned int op) \
	{ \
		struct N##_pair t, o; \
		memcpy(&t, target, N##_SIZE); \
		memcpy(&o, operand, N##_SIZE); \
		if (op != FI_ATOMIC_WRITE && \
		    !(o.value == t.value ? o.index < t.index : \
		      op == FI_PTRMA_MINLOC ? o.value < t.value : o.value > t.value)) \
			return; \
		memcpy(target, &o.value, sizeof(V)); \
		memcpy(target + offsetof(struct N##_pair, index), &o.index, sizeof(I)); \
	}
#define PAIR_ENTRY(N, V, I) [N] = { N##_SIZE, .locate = N##_locate },

/* The upper half of a float. Few compilers have the type, so the arithmetic is a float's. */
static float load_bfloat16(const char *at)
{
	float value = 0;

	memcpy((char *)&value + 2, at, 2);
	return value;
}

/* To nearest, ties to even. A NaN that comes of bfloat16 values has nothing to round. */
static void store_bfloat16(char *at, float value)
{
	uint32_t bits;

	memcpy(&bits, &value, sizeof(bits));
	bits += 0x7fff + (bits >> 16 & 1);
	memcpy(at, (char *)&bits + 2, 2);
}

#define DEFINE_BFLOAT16_KERNEL(N, OP, when, value) \
	static void N##_##OP(char *target, const char *operand, const char *compare, size_t count) \
	{ \
		for (size_t at = 0; at < 2 * count; at += 2) { \
			const float t = load_bfloat16(target + at), o = load_bfloat16(operand + at); \
			const float c = (OP) >= FI_CSWAP ? load_bfloat16(compare + at) : 0; \
			(void)t; \
			(void)c; \
			if (when) \
				store_bfloat16(target + at, value); \
		} \
	}

DATATYPES(DEFINE_KERNELS)
OPS_OF_REAL(DEFINE_BFLOAT16_KERNEL, FI_PTRMA_BFLOAT16, float)
PAIRS(DEFINE_PAIR)

const struct ptrma_datatype ptrma_datatypes[PTRMA_DATATYPE_COUNT] = {
	DATATYPES(DATATYPE_ENTRY) PAIRS(PAIR_ENTRY)
	DATATYPE_ENTRY(FI_PTRMA_BFLOAT16, uint16_t, float, OPS_OF_REAL)
};

#ifdef __x86_64__
/* The baseline's vectors have 16 bytes. What codes accumulate is compiled for wider ones too. */
#define WIDE_OPS_OF_REAL(X, N, W) \
	X(N, FI_SUM, true, (W)t + (W)o) \
	X(N, FI_PROD, true, (W)t * (W)o) \
	X(N, FI_MIN, o < t, o) \
	X(N, FI_MAX, o > t, o)

#define WIDE_OPS_OF_INTEGER(X, N, W) WIDE_OPS_OF_REAL(X, N, W) \
	X(N, FI_BOR, true, (W)t | (W)o) \
	X(N, FI_BAND, true, (W)t & (W)o) \
	X(N, FI_BXOR, true, (W)t ^ (W)o)

#define WIDE_OPS(X) \
	WIDE_OPS_OF_INTEGER(X, FI_INT32, uint32_t) WIDE_OPS_OF_INTEGER(X, FI_UINT32, uint32_t) \
	WIDE_OPS_OF_INTEGER(X, FI_INT64, uint64_t) WIDE_OPS_OF_INTEGER(X, FI_UINT64, uint64_t) \
	WIDE_OPS_OF_REAL(X, FI_FLOAT, float) WIDE_OPS_OF_REAL(X, FI_DOUBLE, double) \
	X(FI_FLOAT_COMPLEX, FI_SUM, true, t + o) X(FI_DOUBLE_COMPLEX, FI_SUM, true, t + o)

#define DEFINE_WIDE(N, OP, when, value) \
	__attribute__((target("avx2"))) DEFINE_LOOP(N##_##OP##_avx2, N, OP, when, value) \
	__attribute__((target("avx512f"))) DEFINE_LOOP(N##_##OP##_avx512, N, OP, when, value)
#define WIDE_ENTRY(N, OP, when, value) [N][OP] = { N##_##OP##_avx2, N##_##OP##_avx512 },

WIDE_OPS(DEFINE_WIDE)

static const struct {
	ptrma_kernel *avx2, *avx512;
} wide[PTRMA_DATATYPE_COUNT][PTRMA_OP_COUNT] = { WIDE_OPS(WIDE_ENTRY) };
#endif
/* clang-format on */

ptrma_kernel *ptrma_kernel_for_vectors(unsigned int datatype, unsigned int op)
{
#ifdef __x86_64__
	if (wide[datatype][op].avx512 && __builtin_cpu_supports("avx512f"))
		return wide[datatype][op].avx512;
	if (wide[datatype][op].avx2 && __builtin_cpu_supports("avx2"))
		return wide[datatype][op].avx2;
#endif
	return ptrma_datatypes[datatype].kernels[op];
}
