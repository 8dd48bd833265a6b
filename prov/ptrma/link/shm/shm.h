/* SPDX-License-Identifier: MIT */
/* The shm link's insides: a pair of rings for each stream, beside the local peer's access. */
#ifndef PTRMA_LINK_SHM_SHM_H
#define PTRMA_LINK_SHM_SHM_H

#include "link/ring.h"

#define SHM_GROUPS 64

/* What a stream's two ends share. A change here is a change of PTRMA_PROTOCOL_VERSION. */
struct shm_segment {
	struct shm_end {
		struct ptrma_local_flags flags;
		atomic_bool dormant; /* this end is not polling its ring; either end clears it */
		/* In a line that stays in this end's cache until the other needs it. */
		_Alignas(PTRMA_CACHE_LINE) _Atomic uint64_t acks;
		struct ptrma_ring incoming;
	} ends[2]; /* the listener's, then the initiator's */
};

_Static_assert(sizeof(struct shm_segment) <= 48 * PTRMA_KIB, "a peer costs under 64 KiB in all");

struct shm_link {
	struct ptrma_link link;
	int fds[PTRMA_LOCAL_FDS];
	uint32_t poll_state;
	/* Polling looks at the active streams only, so its cost does not grow with idle peers. */
	struct ptrma_list active, dormant[SHM_GROUPS];
	size_t active_count;
	unsigned int next_group;
};

struct shm_stream {
	struct ptrma_stream stream;
	struct ptrma_local_peer local;
	struct ptrma_list poll_node;
	struct ptrma_watch socket; /* doorbell and death notice */
	struct shm_segment *segment;
	int segment_fd;
	struct shm_end *ours, *theirs;
	struct ptrma_ring_end reader, writer;
	uint8_t our_group, their_group;
	bool active, refused, unflushed;
	unsigned int idle_polls;
	uint32_t rung_for; /* the peer's sleep in which we last rang */
	uint32_t patience; /* nanoseconds by which a nudge is put off */
	uint64_t nudge_at; /* 0: no reply is awaited */
};

static inline struct shm_stream *shm_stream_of(struct ptrma_stream *stream)
{
	return container_of(stream, struct shm_stream, stream);
}

static inline struct shm_link *shm_link_of(struct ptrma_link *link)
{
	return container_of(link, struct shm_link, link);
}

/* frames.c */
char *ptrma_shm_reserve(struct ptrma_stream *stream, size_t len, enum ptrma_slot_class class);
void ptrma_shm_commit(struct ptrma_stream *stream, size_t len);
void ptrma_shm_commit_event(struct ptrma_stream *stream, size_t len);
void ptrma_shm_flush(struct ptrma_stream *stream);
bool ptrma_shm_receive(struct shm_stream *shm);
bool ptrma_shm_poll(struct ptrma_link *link, uint64_t now);
void ptrma_shm_nudge(struct ptrma_link *link);
void ptrma_shm_set_poll_state(struct ptrma_link *link, enum ptrma_poll_state poll_state);
void ptrma_shm_activate(struct shm_stream *shm);
void ptrma_shm_stop_polling(struct shm_stream *shm);
void ptrma_shm_wake_thread(struct ptrma_local_peer *peer);

#endif
