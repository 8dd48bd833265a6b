/* SPDX-License-Identifier: MIT */
#include "engine/atomic.h"

#include <rdma/fi_ext_ptrma.h>

#define OP_COUNT (FI_MSWAP + 1)
#define DATATYPE_COUNT (FI_PTRMA_DOUBLE_DOUBLE + 1)

typedef void kernel(char *target, const char *operand, const char *compare, size_t count);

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

#define DEFINE_KERNEL(N, OP, when, value) \
	static void N##_##OP(char *target, const char *operand, const char *compare, size_t count) \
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

DATATYPES(DEFINE_KERNELS)
PAIRS(DEFINE_PAIR)

static const struct {
	size_t size;
	kernel *kernels[OP_COUNT];
	void (*locate)(char *target, const char *operand, unsigned int op); /* of a pair */
} datatypes[DATATYPE_COUNT] = { DATATYPES(DATATYPE_ENTRY) PAIRS(PAIR_ENTRY) };
/* clang-format on */

size_t ptrma_datatype_size(unsigned int datatype)
{
	return datatype < DATATYPE_COUNT ? datatypes[datatype].size : 0;
}

bool ptrma_atomic_defined(enum ptrma_kind kind, unsigned int op, unsigned int datatype)
{
	if (!ptrma_datatype_size(datatype))
		return false;
	if (op == FI_ATOMIC_READ)
		return kind == PTRMA_KIND_FETCH_ATOMIC;
	if (datatypes[datatype].locate)
		return kind != PTRMA_KIND_COMPARE_ATOMIC &&
		       (op == FI_ATOMIC_WRITE || op == FI_PTRMA_MINLOC || op == FI_PTRMA_MAXLOC);
	return op < OP_COUNT && datatypes[datatype].kernels[op] &&
	       (op >= FI_CSWAP) == (kind == PTRMA_KIND_COMPARE_ATOMIC);
}

bool ptrma_atomic_valid(enum ptrma_kind kind, unsigned int op, unsigned int datatype)
{
	return datatype <= FI_UINT128 && ptrma_atomic_defined(kind, op, datatype);
}

bool ptrma_atomic_fits(unsigned int datatype, size_t len)
{
	size_t size = datatypes[datatype].size;

	return datatypes[datatype].locate ? len == size : !(len & (size - 1));
}

static void apply_to_pair(const struct ptrma_operands *operands, char *target, size_t len)
{
	char old[PTRMA_ELEMENT_MAX];

	memcpy(old, target, len);
	if (operands->op != FI_ATOMIC_READ)
		datatypes[operands->datatype].locate(target, operands->operand, operands->op);
	if (operands->result)
		memcpy(operands->result, old, len);
}

void ptrma_atomic_apply(const struct ptrma_operands *operands, char *target, size_t len)
{
	/* But for pairs every size is a power of two, and a division would double a scalar's cost.
	 */
	int shift = __builtin_ctzl(datatypes[operands->datatype].size);
	char old[16 * PTRMA_ELEMENT_MAX];
	kernel *apply;

	if (datatypes[operands->datatype].locate) {
		apply_to_pair(operands, target, len);
		return;
	}
	apply = datatypes[operands->datatype].kernels[operands->op];
	if (!apply) {
		memmove(operands->result, target, len);
		return;
	}
	if (!operands->result) {
		apply(target, operands->operand, operands->compare, len >> shift);
		return;
	}
	/* The result goes last, since it may overwrite the operands. */
	for (size_t done = 0, piece; done < len; done += piece) {
		piece = ptrma_min(len - done, sizeof(old));
		ptrma_copy(old, target + done, piece);
		apply(target + done, operands->operand + done,
		      operands->compare ? operands->compare + done : NULL, piece >> shift);
		ptrma_copy(operands->result + done, old, piece);
	}
}
