/* SPDX-License-Identifier: MIT */
/* An endpoint's statistics, as described in fi_ptrma(7). Fields are only ever added. */
#ifndef PTRMA_UTIL_STATS_H
#define PTRMA_UTIL_STATS_H

#include "util/kind.h"
#include "util/pool.h"

enum ptrma_path {
	PTRMA_PATH_SELF_DIRECT,
	PTRMA_PATH_SELF_QUEUED,
	PTRMA_PATH_SHM_MAPPED,
	PTRMA_PATH_SHM_RING,
	PTRMA_PATH_SHM_COPY,
	PTRMA_PATH_SHM_DOORBELL,
	PTRMA_PATH_TCP_BATCHED,
	PTRMA_PATH_TCP_BULK,
	PTRMA_PATH_VERBS_SEND,
	PTRMA_PATH_VERBS_RDMA,
	PTRMA_PATH_PSM2_AM,
	PTRMA_PATH_PSM2_MQ,
	PTRMA_PATH_COUNT,
};

struct ptrma_stats {
	struct ptrma_tally {
		uint64_t count, bytes;
	} operations[PTRMA_PATH_COUNT][PTRMA_KIND_COUNT];
	uint64_t errors, served, connections;
	uint64_t frames_sent, frames_received, socket_writes, doorbells, rdma_resets;
	uint64_t direct_locks, queued_locks, bundled_operations;
	uint64_t lock_waits, lock_wait_time, slot_waits;
	bool final; /* the endpoint is closing */
	uint64_t messages_received, messages_unexpected, messages_by_rndv, unexpected_high_water;
	uint64_t pauses; /* of senders */
};

static inline void ptrma_stats_count(struct ptrma_stats *stats, enum ptrma_path path,
				     enum ptrma_kind kind, uint64_t bytes)
{
	stats->operations[path][kind].count++;
	stats->operations[path][kind].bytes += bytes;
}

/* The paths on which the origin itself accesses the memory. */
enum ptrma_local_path {
	PTRMA_LOCAL_SELF,
	PTRMA_LOCAL_MAPPED,
	PTRMA_LOCAL_COPY,
	PTRMA_LOCAL_PATHS,
};

enum ptrma_path ptrma_path_of_local(enum ptrma_local_path path);

/*
 * What threads have done without the domain's mutex. Each hazard slot has one of these, which only
 * the thread in that slot writes. The fields are atomic only so that they can be read meanwhile.
 */
struct ptrma_local_stats {
	struct ptrma_local_tally {
		_Atomic uint64_t count, bytes;
	} operations[PTRMA_KIND_SEND][PTRMA_LOCAL_PATHS];
	_Atomic uint64_t locks;
} __attribute__((aligned(2 * PTRMA_CACHE_LINE)));

static inline void ptrma_stat_add(_Atomic uint64_t *stat, uint64_t amount)
{
	atomic_store_explicit(stat, atomic_load_explicit(stat, memory_order_relaxed) + amount,
			      memory_order_relaxed);
}

static inline void ptrma_local_stats_count(struct ptrma_local_stats *stats,
					   enum ptrma_local_path path, enum ptrma_kind kind,
					   uint64_t bytes)
{
	struct ptrma_local_tally *tally = &stats->operations[kind][path];

	ptrma_stat_add(&tally->count, 1);
	ptrma_stat_add(&tally->bytes, bytes);
}

void ptrma_stats_merge(struct ptrma_stats *stats, const struct ptrma_local_stats *local);

const char *ptrma_kind_name(enum ptrma_kind kind);

/* One JSON object, to be freed; NULL without memory. */
char *ptrma_stats_format(const struct ptrma_stats *stats, const char *endpoint, uint64_t wakeups,
			 const struct ptrma_pool *pool);

#endif
