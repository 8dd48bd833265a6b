/* SPDX-License-Identifier: MIT */
/* For hints, and for state that the program itself must order, such as that of its epochs. */
#ifndef PTRMA_MPI_RELAXED_H
#define PTRMA_MPI_RELAXED_H

#include <stdatomic.h>

#define LOAD(object) atomic_load_explicit(&(object), memory_order_relaxed)
#define STORE(object, value) atomic_store_explicit(&(object), value, memory_order_relaxed)

#define LIKELY(condition) __builtin_expect(!!(condition), true)
#define UNLIKELY(condition) __builtin_expect(!!(condition), false)

#endif
