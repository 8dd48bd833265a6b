/* SPDX-License-Identifier: MIT */
/*
 * Access to the memory of processes on this host, this one included. A domain publishes its regions
 * and windows in its control segment, and a local peer reaches them through handles (handle.h).
 * The calls here need the domain's mutex, but for open, close and thread_started.
 */
#ifndef PTRMA_LOCAL_LOCAL_H
#define PTRMA_LOCAL_LOCAL_H

#include "local/directory.h"
#include "local/stripe.h"
#include "util/choice.h"
#include "util/params.h"

#include <linux/futex.h>
#include <rdma/fi_ext_ptrma.h>

/* A domain's part. */
struct ptrma_local {
	struct ptrma_hazards hazards;
	struct ptrma_lock *lock;
	struct ptrma_loop *loop;
	unsigned int shm_paths;
	bool has_heavy_fence;
	struct ptrma_directory directory;
	struct ptrma_heap heap;
	/* See fi_ptrma_mem_source(3). The file's fd is -1 until a region lies in it. */
	fi_ptrma_locate_fn *locate;
	struct ptrma_heap_file user_file;
	size_t published_ranges;
	size_t watched; /* CQs and counters; see watch.h */
	/* Closed windows that a peer was still inside. */
	struct ptrma_retired_area *retired;
	struct ptrma_stripes *stripes;
	int stripes_fd;
	struct ptrma_guard *guard;
	char *row_buffer; /* NULL until rows.c needs it */

	struct ptrma_list peers;
	bool rank_taken[PTRMA_LOCAL_RANKS];
	atomic_bool warned_of_copy;
	size_t mapping_limit;
	struct ptrma_timer notice; /* tells peers that regions which they map have closed */
	struct robust_list_head robust_head;
	struct robust_list robust_life;
};

enum ptrma_copy_state {
	PTRMA_COPY_UNTRIED,
	PTRMA_COPY_WORKS,
	PTRMA_COPY_FORBIDDEN,
};

/* An endpoint's part. */
struct ptrma_counting {
	bool on;		 /* it must learn of every operation of its peers */
	struct ptrma_list peers; /* the local ones, also while they are still connecting */
};

/* The other end of a connection on this host. */
struct ptrma_local_peer {
	/* Accesses read these without the mutex. Only the last two change after attaching. */
	struct ptrma_local *local;
	struct ptrma_control_segment *control;
	struct ptrma_stripes *stripes;
	struct ptrma_local_flags *ours, *theirs;
	struct ptrma_local_terms offered, terms; /* by us, and by the peer */
	void *first_page;			 /* of its heap, for the aliased flags */
	pid_t pid;				 /* 0 if this PID namespace cannot see it */
	bool self;
	_Atomic enum ptrma_copy_state copy;
	atomic_int
		pagemap; /* 1 + its descriptor; 0 until that is needed, and -1 if there is none */

	void (*wake)(struct ptrma_local_peer *peer); /* its progress thread */
	struct ptrma_dir_view view;		     /* see view.h */
	struct ptrma_view_mapping *views;
	/* The region that was last found not to be mappable, for as long as its entry lasts. */
	struct {
		const struct ptrma_dir_entry *entry;
		uint64_t key;
		uint32_t generation;
	} unmappable;
	char *staging;		       /* NULL until it is mapped */
	struct ptrma_choice stages[8]; /* whether to stage a read, by the log of its chunks */
	char *control_seed;
	char *heap_seed; /* the first page again; the mappings of blocks grow out of it */
	char *user_seed; /* the same for its application's file; MAP_FAILED if that is out of reach
			  */
	struct ptrma_heap_file heap_file;
	struct ptrma_block_mapping *mappings, *mappings_by_key;
	struct ptrma_list handles; /* those that use no mapping */
	bool detached, hung_up;
	struct ptrma_list node;
	struct ptrma_counting *counting;
	struct ptrma_list counting_node;
};

/* The descriptors that go with the terms. */
enum {
	PTRMA_FD_CONTROL,
	PTRMA_FD_STRIPES,
	PTRMA_FD_HEAP,
	PTRMA_LOCAL_FDS,
};

/* setup.c */
int ptrma_local_open(struct ptrma_local *local, const struct ptrma_params *params,
		     struct ptrma_loop *loop, struct ptrma_lock *lock);
void ptrma_local_close(struct ptrma_local *local);
/* Prepares for peers in other processes, and gives the descriptors that they need. */
int ptrma_local_share(struct ptrma_local *local, int fds[PTRMA_LOCAL_FDS]);
/* Called once by the progress thread, which lives as long as the domain. */
void ptrma_local_thread_started(struct ptrma_local *local);

/* owner.c. A region or lock that is not published is still served, by frames. */
void ptrma_local_publish(struct ptrma_local *local, struct ptrma_region *region);
/* No access begins after this. It is repeated until it returns true: no peer is inside any more. */
bool ptrma_local_withdraw(struct ptrma_local *local, struct ptrma_region *region);
/* The same for a range that is attached to the window with this key and area. */
void ptrma_local_publish_range(struct ptrma_local *local, const struct ptrma_region *region,
			       struct ptrma_area *area, struct ptrma_range *range);
bool ptrma_local_withdraw_range(struct ptrma_local *local, struct ptrma_range *range);
/* NULL if the directory is full. `rank` is the caller's among the members. */
struct ptrma_area *ptrma_local_open_area(struct ptrma_local *local, uint64_t key, uint32_t members,
					 uint32_t rank);
void ptrma_local_close_area(struct ptrma_local *local, struct ptrma_area *area, uint32_t members);
void ptrma_local_free_retired(struct ptrma_local *local);

/* peer.c. The first fills in `offered`; the caller then sets terms, flags, pid and wake. */
void ptrma_local_peer_init(struct ptrma_local_peer *peer, struct ptrma_local *local,
			   struct ptrma_counting *counting);
/* Before the peer can make its first access. */
void ptrma_local_set_flags(struct ptrma_local_peer *peer, struct ptrma_local_flags *ours,
			   struct ptrma_local_flags *theirs);
/* Every access that begins after this has an event. Those under way are not waited for. */
void ptrma_counting_start(struct ptrma_counting *counting);
int ptrma_local_attach(struct ptrma_local_peer *peer, const int fds[PTRMA_LOCAL_FDS]);
void ptrma_local_attach_self(struct ptrma_local_peer *peer, struct ptrma_local_flags *flags);
/* Unbinds the handles to its regions, and unmaps them. The next access finds them again. */
void ptrma_local_forget_regions(struct ptrma_local_peer *peer);
/*
 * Revokes our handles, waits for our threads, and lets the peer begin no more accesses. True if the
 * peer is still inside one of our regions: then keep it until it hangs up.
 */
bool ptrma_local_detach(struct ptrma_local_peer *peer);
/* Before that: the peer begins no more accesses. False during one that may yet send an event. */
bool ptrma_local_shut_out(struct ptrma_local_peer *peer);
/* The peer is dead, or has detached and closed its socket: either way it is inside no region. */
void ptrma_local_hung_up(struct ptrma_local_peer *peer);
void ptrma_local_peer_destroy(struct ptrma_local_peer *peer);

/* Where a peer's end shows. */
struct ptrma_liveness {
	const atomic_bool *closed;
	const _Atomic uint32_t *life;
};

static inline struct ptrma_liveness ptrma_liveness_of(const struct ptrma_local_peer *peer)
{
	return (struct ptrma_liveness){ &peer->theirs->closed, &peer->control->life };
}

/* Without the mutex. It is true as soon as anybody can know of the death, before the hang-up. */
static inline bool ptrma_is_gone(struct ptrma_liveness liveness)
{
	/* seq_cst, since closing a connection revokes all entries for it (local/hazard.h). */
	return PTRMA_UNLIKELY(atomic_load(liveness.closed)) ||
	       PTRMA_UNLIKELY(atomic_load_explicit(liveness.life, memory_order_relaxed) &
			      FUTEX_OWNER_DIED);
}

static inline bool ptrma_local_peer_counts(const struct ptrma_local_peer *peer)
{
	return atomic_load(&peer->theirs->counts_access);
}

/* Without the mutex. Only a hint, for choosing a path: frames arrive either way. */
static inline bool ptrma_local_peer_polls(const struct ptrma_local_peer *peer)
{
	return (atomic_load_explicit(&peer->control->poll_state, memory_order_relaxed) & 3) ==
	       PTRMA_POLLING;
}

#endif
