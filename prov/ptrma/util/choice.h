/* SPDX-License-Identifier: MIT */
/* Chooses the quicker of two ways by their last times, and tries the other less and less often. */
#ifndef PTRMA_UTIL_CHOICE_H
#define PTRMA_UTIL_CHOICE_H

#include "util/spin.h"

/* Zero at first. The ways are false and true, and the first call gives true. */
struct ptrma_choice {
	uint32_t time[2];
	struct ptrma_spin_record trials;
};

static inline bool ptrma_choice_quicker(const struct ptrma_choice *choice)
{
	return choice->time[true] < choice->time[false];
}

static inline bool ptrma_choice_next(struct ptrma_choice *choice)
{
	return ptrma_choice_quicker(choice) == ptrma_spin_skips(&choice->trials);
}

/* A change of the lead brings a trial at once, since one interrupted turn may have caused it. */
static inline void ptrma_choice_record(struct ptrma_choice *choice, bool way, uint64_t time)
{
	const bool leader = ptrma_choice_quicker(choice);

	choice->time[way] = time < UINT32_MAX ? (uint32_t)time : UINT32_MAX;
	if (ptrma_choice_quicker(choice) != leader)
		ptrma_spin_judge(&choice->trials, true);
	else if (way != leader)
		ptrma_spin_judge(&choice->trials, false);
}

#endif
