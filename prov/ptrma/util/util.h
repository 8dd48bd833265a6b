/* SPDX-License-Identifier: MIT */
/* Arithmetic, the clock and other things too small for a file. */
#ifndef PTRMA_UTIL_UTIL_H
#define PTRMA_UTIL_UTIL_H

#include <assert.h>
#include <rdma/fabric.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <time.h>

_Static_assert(sizeof(void *) == 8 && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
	       "wire formats and shared segments are those of a little-endian 64-bit machine");

/* libfabric's headers have these two before 2.0. */
#ifndef container_of
#define container_of(ptr, type, member) ((type *)((char *)(ptr)-offsetof(type, member)))
#endif
#ifndef count_of
#define count_of(array) (sizeof(array) / sizeof((array)[0]))
#endif

#define PTRMA_KIB ((size_t)1024)
#define PTRMA_MIB (1024 * PTRMA_KIB)
#define PTRMA_CACHE_LINE 64

/* Times are nanoseconds on CLOCK_MONOTONIC. */
#define PTRMA_US ((uint64_t)1000)
#define PTRMA_MS (1000 * PTRMA_US)
#define PTRMA_SECOND (1000 * PTRMA_MS)
#define PTRMA_NEVER UINT64_MAX

/*
 * A call that is worth a copy of all that it uses, so that checks of constant arguments fall away;
 * and what such a copy is to leave out. Across files this needs link-time optimization.
 */
#define PTRMA_SPECIALIZED __attribute__((flatten))
#define PTRMA_OUT_OF_LINE __attribute__((noinline))
/* The same for the end of a failure. The compiler takes the branches to it for unlikely. */
#define PTRMA_RARE __attribute__((noinline, cold))
/* An argument for either. The original, whose address is not taken, can stay in registers. */
#define PTRMA_COPY_OF(pointer) ((const __typeof__(*(pointer))[]){ *(pointer) })
#define PTRMA_LIKELY(condition) __builtin_expect(!!(condition), true)
#define PTRMA_UNLIKELY(condition) __builtin_expect(!!(condition), false)

static inline uint64_t ptrma_min(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline uint64_t ptrma_max(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

static inline uint64_t ptrma_round_up(uint64_t value, uint64_t power_of_two)
{
	return (value + power_of_two - 1) & ~(power_of_two - 1);
}

static inline uint32_t ptrma_log2_up(uint32_t value)
{
	return value > 1 ? 32 - (uint32_t)__builtin_clz(value - 1) : 0;
}

static inline uint64_t ptrma_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * PTRMA_SECOND + (uint64_t)now.tv_nsec;
}

/* libfabric's timeouts are milliseconds, and negative for none. */
static inline uint64_t ptrma_deadline(int timeout_ms)
{
	return timeout_ms < 0 ? PTRMA_NEVER : ptrma_now() + (uint64_t)timeout_ms * PTRMA_MS;
}

static inline struct timespec ptrma_timespec(uint64_t ns)
{
	return (struct timespec){ (time_t)(ns / PTRMA_SECOND), (long)(ns % PTRMA_SECOND) };
}

/* For the few POSIX calls that take no other clock. */
static inline struct timespec ptrma_wall_clock_in(uint64_t delay)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return ptrma_timespec((uint64_t)now.tv_sec * PTRMA_SECOND + (uint64_t)now.tv_nsec + delay);
}

/* memmove(), with the commonest sizes as one store and no call. */
static inline void ptrma_copy(void *to, const void *from, size_t len)
{
	if (len == 8)
		memmove(to, from, 8);
	else if (len == 4)
		memmove(to, from, 4);
	else if (len)
		memmove(to, from, len);
}

/*
 * The same into a frame. From about 2 KiB on, glibc copies by `rep movsb`. On AMD's processors that
 * takes a ring's lines three times as long from their reader, for about half of all alignments.
 */
static inline void ptrma_copy_to_frame(char *to, const char *from, size_t len)
{
	const size_t most = 2 * PTRMA_KIB;

	for (size_t piece; PTRMA_UNLIKELY(len > most); to += piece, from += piece, len -= piece) {
		piece = most;
		/* Or the compiler would know the length, and use that instruction itself. */
		__asm__("" : "+r"(piece));
		memcpy(to, from, piece);
	}
	ptrma_copy(to, from, len);
}

/* Keeps an earlier store from passing a later load: the middle of "announce, then look". */
static inline void ptrma_fence(void)
{
#ifdef __SANITIZE_THREAD__
	/* ThreadSanitizer has no fences; it runs this as a full barrier. */
	static atomic_int stand_in;

	atomic_fetch_add(&stand_in, 0);
#else
	atomic_thread_fence(memory_order_seq_cst);
#endif
}

/* Keeps later stores from passing an earlier one. */
static inline void ptrma_store_fence(void)
{
#ifdef __SANITIZE_THREAD__
	ptrma_fence();
#else
	atomic_thread_fence(memory_order_release);
#endif
}

/* Keeps a later load from passing earlier ones. */
static inline void ptrma_load_fence(void)
{
#ifdef __SANITIZE_THREAD__
	ptrma_fence();
#else
	atomic_thread_fence(memory_order_acquire);
#endif
}

/* The same as ptrma_fence(), just after a seq_cst read-modify-write. On x86 that has been a full
 * fence already. */
static inline void ptrma_fence_after_atomic(void)
{
#if defined(__x86_64__)
	atomic_signal_fence(memory_order_seq_cst);
#else
	ptrma_fence();
#endif
}

/* Differs between threads that are alive. Unlike pthread_self(), it costs no call. */
static inline uintptr_t ptrma_thread_id(void)
{
#if defined(__x86_64__)
	uintptr_t id;

	__asm__("mov %%fs:0, %0" : "=r"(id));
	return id;
#else
	return (uintptr_t)__builtin_thread_pointer();
#endif
}

static inline void ptrma_prefetch_for_write(const void *address)
{
#if defined(__x86_64__)
	/* Compilers emit this instruction only if all the code is built for it. */
	__asm__ volatile("prefetchw (%0)" : : "r"(address));
#else
	__builtin_prefetch(address, 1);
#endif
}

static inline void ptrma_cpu_relax(void)
{
#if defined(__x86_64__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	__asm__ volatile("yield");
#endif
}

#define PTRMA_BACK_OFF (PTRMA_US / 2)

/*
 * After a failed try for a lock in shared memory. Looking again at once would take the cache line
 * from the holder, which can do many more operations in the time of that one transfer.
 */
static inline void ptrma_back_off(void)
{
	for (uint64_t end = ptrma_now() + PTRMA_BACK_OFF; ptrma_now() < end;)
		ptrma_cpu_relax();
}

#endif
