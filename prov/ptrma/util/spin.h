/* SPDX-License-Identifier: MIT */
/* Whether a spin is worth trying. Each one in vain doubles the number that are left out. */
#ifndef PTRMA_UTIL_SPIN_H
#define PTRMA_UTIL_SPIN_H

#include <stdbool.h>
#include <stdint.h>

/* Zero at first. */
struct ptrma_spin_record {
	uint8_t skips, penalty;
};

static inline bool ptrma_spin_skips(struct ptrma_spin_record *record)
{
	if (!record->skips)
		return false;
	record->skips--;
	return true;
}

static inline void ptrma_spin_judge(struct ptrma_spin_record *record, bool has_paid)
{
	record->skips = record->penalty = has_paid ? 0 : (uint8_t)(2 * record->penalty + 1);
}

#endif
