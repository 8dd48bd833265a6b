/* SPDX-License-Identifier: MIT */
/* Work that runs later, from a list. */
#ifndef PTRMA_UTIL_WORK_H
#define PTRMA_UTIL_WORK_H

#include "util/list.h"

struct ptrma_work {
	void (*run)(struct ptrma_work *work);
	struct ptrma_list node;
	uint64_t due; /* while it is delayed */
};

static inline void ptrma_work_init(struct ptrma_work *work, void (*run)(struct ptrma_work *work))
{
	work->run = run;
	ptrma_list_init(&work->node);
}

#endif
