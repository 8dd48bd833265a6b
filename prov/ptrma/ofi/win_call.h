/* SPDX-License-Identifier: MIT */
/* A synchronization call, as win_ops.c gives it to the posted path. */
#ifndef PTRMA_OFI_WIN_CALL_H
#define PTRMA_OFI_WIN_CALL_H

#include "ofi/win.h"

enum ptrma_verb {
	PTRMA_VERB_LOCK,
	PTRMA_VERB_UNLOCK,
	PTRMA_VERB_FLUSH,
	PTRMA_VERB_FLUSH_LOCAL,
	PTRMA_VERB_LOCK_ALL,
	PTRMA_VERB_UNLOCK_ALL,
	PTRMA_VERB_FLUSH_ALL,
	PTRMA_VERB_FLUSH_LOCAL_ALL,
	/* The rest are of active epochs. */
	PTRMA_VERB_FENCE,
	PTRMA_VERB_POST,
	PTRMA_VERB_START,
	PTRMA_VERB_COMPLETE,
	PTRMA_VERB_WAIT,
	PTRMA_VERB_TEST,
	PTRMA_VERB_AWAIT_POST, /* of one target, for a start */
};

struct ptrma_win_call {
	enum ptrma_verb verb;
	uint64_t flags;
	void *context;
	const fi_addr_t *addrs; /* the target, or the group */
	size_t count;
	uint32_t *ranks; /* room for as many, and for one at least */
	bool in_line;	 /* a lock that has waited on the local path */
	uint64_t began;	 /* 0, or when an earlier step of the call began to wait */
};

#endif
