/* SPDX-License-Identifier: MIT */
/* The shm link's insides. */
#ifndef PTRMA_SHM_SHM_H
#define PTRMA_SHM_SHM_H

#include "link/shm/segment.h"

#include <linux/futex.h>
#include <sys/types.h>

#define SHM_GROUPS 64

struct shm_directory {
	struct ptrma_control_segment *control;
	int fd;
	uint32_t issued;   /* entries ever used, counting the unused entry 0 */
	uint32_t reserved; /* entries that have pages */
	uint32_t *spare, spare_count;
	uint32_t lockwords; /* ever opened */
};

/* A page at a random address, by which a copy knows that a PID still means this process. */
struct shm_guard {
	uint64_t cookie;
	char sink;
};

struct shm_link {
	struct ptrma_link link;
	struct shm_directory directory;
	struct shm_guard *guard;
	uint32_t poll_state;
	struct ptrma_list streams;
	/* Polling looks at the active ones only, so its cost does not grow with idle peers. */
	struct ptrma_list active, dormant[SHM_GROUPS];
	size_t active_count;
	unsigned int next_group;
	bool local_rank_taken[PTRMA_LOCAL_RANKS];
	bool warned_of_copy;
	size_t mapping_limit;
	struct ptrma_timer notice; /* to peers, that mapped regions have closed */
	struct robust_list_head robust_head;
	struct robust_list robust_life;
};

enum shm_copy_state {
	SHM_COPY_UNTRIED,
	SHM_COPY_WORKS,
	SHM_COPY_REFUSED,
};

struct shm_stream {
	struct ptrma_stream stream;
	struct ptrma_list node, poll_node;
	struct ptrma_watch socket; /* doorbell and death notice */
	struct shm_segment *segment;
	int segment_fd;
	struct shm_side *ours, *theirs;
	struct ptrma_ring_end reader, writer;
	struct shm_terms our_terms, terms;

	struct ptrma_control_segment *control; /* the peer's, as are the next three */
	struct ptrma_stripes *stripes;
	char *heap; /* its first page */
	struct ptrma_heap_file heap_file;
	struct shm_mapping *mappings, *mappings_by_key;
	uint64_t last_block; /* the one last used, or SHM_NOT_MAPPABLE */
	char *last_base;

	pid_t pid;
	enum shm_copy_state copy;

	bool active, refused, hung_up, orphaned;
	unsigned int idle_polls;
	uint32_t rung_for; /* the peer's sleep in which we last rang */
	uint64_t nudge_at; /* 0: no answer is awaited */
};

static inline struct shm_stream *shm_stream_of(struct ptrma_stream *stream)
{
	return container_of(stream, struct shm_stream, stream);
}

static inline struct shm_link *shm_link_of(struct ptrma_link *link)
{
	return container_of(link, struct shm_link, link);
}

/* Only a hint, for choosing a path: frames arrive either way. */
static inline bool shm_peer_polls(const struct shm_stream *shm)
{
	return (atomic_load_explicit(&shm->control->poll_state, memory_order_relaxed) & 3) ==
	       PTRMA_POLLING;
}

/* shm.c. A full socket will wake it anyway, and a broken one shows as a hang-up. */
void ptrma_shm_wake_thread(struct shm_stream *shm);

/* directory.c */
int ptrma_shm_directory_open(struct shm_directory *directory);
void ptrma_shm_directory_close(struct shm_directory *directory);
uint32_t ptrma_shm_lookup(struct ptrma_control_segment *control, uint64_t key, bool lockword);
struct ptrma_lockword *ptrma_shm_open_lockword(struct ptrma_link *link, uint64_t key);
void ptrma_shm_close_lockword(struct ptrma_link *link, struct ptrma_lockword *lockword);
void ptrma_shm_publish(struct ptrma_link *link, struct ptrma_region *region);
bool ptrma_shm_withdraw(struct ptrma_link *link, struct ptrma_region *region);

/* frames.c */
char *ptrma_shm_reserve(struct ptrma_stream *stream, size_t len, enum ptrma_slot_class class);
void ptrma_shm_commit(struct ptrma_stream *stream, size_t len);
void ptrma_shm_flush(struct ptrma_stream *stream);
bool ptrma_shm_receive(struct shm_stream *shm);
bool ptrma_shm_poll(struct ptrma_link *link, uint64_t now);
void ptrma_shm_nudge(struct ptrma_link *link);
void ptrma_shm_set_poll_state(struct ptrma_link *link, enum ptrma_poll_state poll_state);
void ptrma_shm_activate(struct shm_stream *shm);
void ptrma_shm_stop_polling(struct shm_stream *shm);

/* direct.c */
bool ptrma_shm_direct_begin(struct ptrma_stream *stream, const struct ptrma_access *access,
			    struct ptrma_view *view);
bool ptrma_shm_lockword_begin(struct ptrma_stream *stream, uint64_t key,
			      struct ptrma_lockword_view *view);
bool ptrma_shm_hung_up(struct ptrma_stream *stream);
void ptrma_shm_direct_end(struct ptrma_stream *stream);
int ptrma_shm_map(struct ptrma_stream *stream, uint64_t key, struct ptrma_user_view *view);

/* mappings.c */
void ptrma_shm_mappings_init(struct shm_link *link);
/* Makes it the last block, mapping it if need be. The region with that key must be marked. */
bool ptrma_shm_reach_block(struct shm_stream *shm, uint64_t block, uint64_t key);
/* A mapping that outlives the connection. Negative errno. */
int ptrma_shm_map_for_user(struct shm_stream *shm, size_t offset, size_t len,
			   struct ptrma_mapping *mapping);
void ptrma_shm_drop_closed(struct shm_stream *shm);
void ptrma_shm_drop_all(struct shm_stream *shm);
void ptrma_shm_forget(struct ptrma_link *link, uint64_t key);
/* At the owner: a region on the heap has closed, and no peer is inside. */
void ptrma_shm_block_withdrawn(struct shm_link *link);

/* copy.c */
struct shm_guard *ptrma_shm_guard_create(void);
bool ptrma_shm_can_copy(struct shm_stream *shm);
int ptrma_shm_copy(struct ptrma_stream *stream, void *local, uint64_t address, size_t *len,
		   bool write);
int ptrma_shm_remote_get(struct ptrma_stream *stream, void *local, uint64_t address, size_t len);

#endif
