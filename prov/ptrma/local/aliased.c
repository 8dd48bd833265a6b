/* SPDX-License-Identifier: MIT */
#include "local/aliased.h"

#include "local/process.h"
#include "util/util.h"

#if defined(__x86_64__) || defined(__GCC_HAVE_SYNC_COMPARE_AND_SWAP_16)
#define WIDEST_SWAP 16
#else
#define WIDEST_SWAP 8
#endif

#define BATCH ((size_t)32)

union element {
	uint8_t u8;
	uint16_t u16;
	uint32_t u32;
	uint64_t u64;
	__uint128_t u128;
	uint64_t vector __attribute__((vector_size(16)));
	char bytes[16];
};

/* One load, and never a swap: the memory may be read-only. */
static union element load(const volatile void *target, size_t size)
{
	union element seen = { .u128 = 0 };

	if (size == 1)
		seen.u8 = __atomic_load_n((const volatile uint8_t *)target, __ATOMIC_ACQUIRE);
	else if (size == 2)
		seen.u16 = __atomic_load_n((const volatile uint16_t *)target, __ATOMIC_ACQUIRE);
	else if (size == 4)
		seen.u32 = __atomic_load_n((const volatile uint32_t *)target, __ATOMIC_ACQUIRE);
	else if (size == 8)
		seen.u64 = __atomic_load_n((const volatile uint64_t *)target, __ATOMIC_ACQUIRE);
	else
		seen.vector = ((const volatile union element *)target)->vector;
	return seen;
}

#if WIDEST_SWAP == 16
/* C11's would need libatomic, which may use a lock of this process. */
static bool swap_16(void *target, __uint128_t old, __uint128_t new)
{
#ifdef __x86_64__
	/* Compilers emit this instruction only if all the code is built for it. */
	uint64_t low = (uint64_t)old, high = (uint64_t)(old >> 64);
	bool swapped;

	__asm__ volatile("lock cmpxchg16b %1"
			 : "=@ccz"(swapped), "+m"(*(__uint128_t *)target), "+a"(low), "+d"(high)
			 : "b"((uint64_t) new), "c"((uint64_t)(new >> 64))
			 : "memory");
	return swapped;
#else
	return __sync_bool_compare_and_swap((__uint128_t *)target, old, new);
#endif
}
#endif

static bool swap(void *target, const union element *old, const union element *new, size_t size)
{
	switch (size) {
	case 1:
		return __sync_bool_compare_and_swap((uint8_t *)target, old->u8, new->u8);
	case 2:
		return __sync_bool_compare_and_swap((uint16_t *)target, old->u16, new->u16);
	case 4:
		return __sync_bool_compare_and_swap((uint32_t *)target, old->u32, new->u32);
#if WIDEST_SWAP == 16
	case 16:
		return swap_16(target, old->u128, new->u128);
#endif
	default:
		return __sync_bool_compare_and_swap((uint64_t *)target, old->u64, new->u64);
	}
}

/* The widest aligned piece at the start of the range. It is whole elements, as they are aligned. */
static size_t swap_size(const char *target, size_t len)
{
	size_t size = WIDEST_SWAP;

	while (size > len || ((uintptr_t)target & (size - 1)))
		size /= 2;
	return size;
}

/* Turns a copy of the target's bytes from `at` on into their new values. */
static void compute(const struct ptrma_operands *operands, size_t at, void *copy, size_t len)
{
	const struct ptrma_operands part = {
		operands->op,
		operands->datatype,
		operands->operand ? operands->operand + at : NULL,
		operands->compare ? operands->compare + at : NULL,
		NULL,
	};

	if (part.op != FI_ATOMIC_READ)
		ptrma_atomic_apply(&part, copy, len);
}

/* One call computes all the pieces, and only one that has changed meanwhile is done again. */
static void apply_batch(const struct ptrma_operands *operands, char *target, size_t at, size_t size,
			size_t count)
{
	union element old[BATCH], new[BATCH];

	for (size_t i = 0; i < count; i++)
		new[i] = old[i] = load(target + at + i * size, size);
	compute(operands, at, new, count * size);
	for (size_t i = 0, from = at; i < count; i++, from += size) {
		while (new[i].u128 != old[i].u128 && !swap(target + from, &old[i], &new[i], size)) {
			new[i] = old[i] = load(target + from, size);
			compute(operands, from, &new[i], size);
		}
	}
	/* The result goes last, since it may overwrite the operands. */
	if (operands->result)
		ptrma_copy(operands->result + at, old, count * size);
}

static void apply_by_swaps(const struct ptrma_operands *operands, char *target, size_t len)
{
	for (size_t at = 0, count, size; at < len; at += count * size) {
		size = swap_size(target + at, len - at);
		/* Smaller pieces would leave gaps in the copy. */
		count = size == sizeof(union element) ? ptrma_min((len - at) / size, BATCH) : 1;
		apply_batch(operands, target, at, size, count);
	}
}

/* No instruction fits, so this excludes only the process's other mappings. */
static void apply_under_lock(const struct ptrma_operands *operands, char *target, size_t len)
{
	ptrma_process()->lock_aliased();
	ptrma_atomic_apply(operands, target, len);
	ptrma_process()->unlock_aliased();
}

PTRMA_OUT_OF_LINE void ptrma_atomic_apply_aliased(const struct ptrma_operands *operands,
						  char *target, size_t len)
{
	size_t size = ptrma_datatype_size(operands->datatype);

	if (size <= WIDEST_SWAP && !((size | (uintptr_t)target) & (size - 1)))
		apply_by_swaps(operands, target, len);
	else
		apply_under_lock(operands, target, len);
}
