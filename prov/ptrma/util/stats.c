/* SPDX-License-Identifier: MIT */
#include "util/stats.h"

#include "util/stats_file.h"
#include "util/util.h"

#include <inttypes.h>
#include <sys/utsname.h>
#include <unistd.h>

static const struct {
	const char *link, *path;
} path_names[PTRMA_PATH_COUNT] = {
	[PTRMA_PATH_SELF_DIRECT] = { "self", "direct" },
	[PTRMA_PATH_SELF_QUEUED] = { "self", "queued" },
	[PTRMA_PATH_SHM_MAPPED] = { "shm", "mapped" },
	[PTRMA_PATH_SHM_RING] = { "shm", "ring" },
	[PTRMA_PATH_SHM_COPY] = { "shm", "copy" },
	[PTRMA_PATH_SHM_DOORBELL] = { "shm", "doorbell" },
	[PTRMA_PATH_TCP_BATCHED] = { "tcp", "batched" },
	[PTRMA_PATH_TCP_BULK] = { "tcp", "bulk" },
	[PTRMA_PATH_VERBS_SEND] = { "verbs", "send" },
	[PTRMA_PATH_VERBS_RDMA] = { "verbs", "rdma" },
	[PTRMA_PATH_PSM2_AM] = { "psm2", "am" },
	[PTRMA_PATH_PSM2_MQ] = { "psm2", "mq" },
};

const char *ptrma_kind_name(enum ptrma_kind kind)
{
	static const char *const names[PTRMA_KIND_COUNT] = {
		[PTRMA_KIND_WRITE] = "write",
		[PTRMA_KIND_READ] = "read",
		[PTRMA_KIND_ATOMIC] = "atomic",
		[PTRMA_KIND_FETCH_ATOMIC] = "fetch_atomic",
		[PTRMA_KIND_COMPARE_ATOMIC] = "compare_atomic",
		[PTRMA_KIND_SEND] = "send",
		[PTRMA_KIND_TAGGED_SEND] = "tagged_send",
	};

	return names[kind];
}

enum ptrma_path ptrma_path_of_local(enum ptrma_local_path path)
{
	static const enum ptrma_path paths[PTRMA_LOCAL_PATHS] = {
		[PTRMA_LOCAL_SELF] = PTRMA_PATH_SELF_DIRECT,
		[PTRMA_LOCAL_MAPPED] = PTRMA_PATH_SHM_MAPPED,
		[PTRMA_LOCAL_COPY] = PTRMA_PATH_SHM_COPY,
	};

	return paths[path];
}

void ptrma_stats_merge(struct ptrma_stats *stats, const struct ptrma_local_stats *local)
{
	for (enum ptrma_local_path path = 0; path < PTRMA_LOCAL_PATHS; path++) {
		struct ptrma_tally *tallies = stats->operations[ptrma_path_of_local(path)];

		for (size_t kind = 0; kind < count_of(local->operations); kind++) {
			tallies[kind].count += local->operations[kind][path].count;
			tallies[kind].bytes += local->operations[kind][path].bytes;
		}
	}
	stats->direct_locks += local->locks;
}

static void put_operations(FILE *out, const struct ptrma_stats *stats)
{
	const char *separator = "";

	fputs(",\"operations\":[", out);
	for (int path = 0; path < PTRMA_PATH_COUNT; path++) {
		for (int kind = 0; kind < PTRMA_KIND_COUNT; kind++) {
			const struct ptrma_tally *tally = &stats->operations[path][kind];

			if (!tally->count)
				continue;
			fprintf(out,
				"%s{\"link\":\"%s\",\"path\":\"%s\",\"kind\":\"%s\",\"count\":%" PRIu64
				",\"bytes\":%" PRIu64 "}",
				separator, path_names[path].link, path_names[path].path,
				ptrma_kind_name((enum ptrma_kind)kind), tally->count, tally->bytes);
			separator = ",";
		}
	}
	fputc(']', out);
}

static void put_count(FILE *out, const char *name, uint64_t count)
{
	fprintf(out, ",\"%s\":%" PRIu64, name, count);
}

char *ptrma_stats_format(const struct ptrma_stats *stats, const char *endpoint, uint64_t wakeups,
			 const struct ptrma_pool *pool)
{
	struct utsname system = { 0 };
	struct ptrma_stats_line line;
	FILE *out;

	uname(&system);
	out = ptrma_stats_begin(&line, system.nodename, getpid(), endpoint, stats->final);
	if (!out)
		return NULL;
	put_operations(out, stats);
	put_count(out, "errors", stats->errors);
	put_count(out, "served", stats->served);
	put_count(out, "connections", stats->connections);
	put_count(out, "frames_sent", stats->frames_sent);
	put_count(out, "frames_received", stats->frames_received);
	put_count(out, "socket_writes", stats->socket_writes);
	put_count(out, "doorbells", stats->doorbells);
	put_count(out, "rdma_resets", stats->rdma_resets);
	fprintf(out, ",\"locks\":{\"direct\":%" PRIu64, stats->direct_locks);
	put_count(out, "queued", stats->queued_locks);
	put_count(out, "bundled_operations", stats->bundled_operations);
	put_count(out, "waits", stats->lock_waits);
	put_count(out, "wait_us", stats->lock_wait_time / PTRMA_US);
	fputc('}', out);
	fprintf(out, ",\"messages\":{\"received\":%" PRIu64, stats->messages_received);
	put_count(out, "rendezvous", stats->messages_by_rndv);
	put_count(out, "unexpected", stats->messages_unexpected);
	put_count(out, "unexpected_high_water", stats->unexpected_high_water);
	put_count(out, "pauses", stats->pauses);
	fputc('}', out);
	put_count(out, "wakeups", wakeups);
	fprintf(out, ",\"pool\":{\"slot_size\":%zu,\"slots\":%u,\"high_water\":%u", pool->slot_size,
		pool->slots, pool->high_water);
	put_count(out, "slot_waits", stats->slot_waits);
	fputc('}', out);
	return ptrma_stats_end(&line);
}
