/* SPDX-License-Identifier: MIT */
/*
 * A ring of frames with one writer and one reader. A frame starts on a cache line with an 8-byte
 * stamp that names its position, so a small one costs the reader a single line and no index.
 */
#ifndef PTRMA_LINK_RING_H
#define PTRMA_LINK_RING_H

#include "link/link.h"

/* Just under 24 KiB: two of them are most of what an shm peer costs. */
#define PTRMA_RING_LINES 380

struct ptrma_ring {
	_Alignas(PTRMA_CACHE_LINE) _Atomic uint64_t consumed; /* lines; told only now and then */
	atomic_bool writer_waits;
	struct ptrma_ring_line {
		_Alignas(PTRMA_CACHE_LINE) _Atomic uint64_t stamp;
		char rest[PTRMA_CACHE_LINE - sizeof(uint64_t)];
	} line[PTRMA_RING_LINES];
};

/* Each side keeps its position in private memory, where the other cannot change it. */
struct ptrma_ring_end {
	struct ptrma_ring *ring;
	uint64_t position;
	uint64_t index;		/* the position within a lap, to save a division */
	uint64_t consumed;	/* as last seen, or as last told */
	uint64_t payload_until; /* for a writer: from this position on, every line has an old stamp
				 */
};

static inline struct ptrma_ring_line *ptrma_ring_next_line(const struct ptrma_ring_end *end)
{
	return &end->ring->line[end->index];
}

char *ptrma_ring_reserve(struct ptrma_ring_end *writer, size_t len);
void ptrma_ring_commit(struct ptrma_ring_end *writer, size_t len);
/* In a run of frames: takes a line from the reader's cache before a store has to wait for that. */
void ptrma_ring_prefetch(const struct ptrma_ring_end *writer);

/* Whether room has been made since ptrma_ring_reserve() last refused. */
bool ptrma_ring_drained(const struct ptrma_ring_end *writer);

/* As far as the reader has told. */
bool ptrma_ring_half_full(const struct ptrma_ring_end *writer);

bool ptrma_ring_pending(const struct ptrma_ring_end *reader);

/*
 * Hands the frames that have arrived, at most a ring's worth, to the core. Sets *wake_writer
 * if the writer waits for the room that this made. Returns how many, or -1 if the ring is corrupt.
 */
int ptrma_ring_deliver(struct ptrma_ring_end *reader, struct ptrma_stream *stream,
		       bool *wake_writer);

#endif
