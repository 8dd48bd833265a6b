/* SPDX-License-Identifier: MIT */
#include "record.h"

#include "settings.h"
#include "util/parse.h"
#include "util/stats_file.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/random.h>

/* A reader of version 1 takes the line for an endpoint that did nothing. */
#define IDLE_ENDPOINT                                                                        \
	"\"operations\":[],\"errors\":0,\"served\":0,\"connections\":0,\"frames_sent\":0,"   \
	"\"frames_received\":0,\"socket_writes\":0,\"doorbells\":0,\"rdma_resets\":0,"       \
	"\"locks\":{\"direct\":0,\"queued\":0,\"bundled_operations\":0,\"waits\":0,"         \
	"\"wait_us\":0},\"messages\":{\"received\":0,\"rendezvous\":0,\"unexpected\":0,"     \
	"\"unexpected_high_water\":0,\"pauses\":0},\"wakeups\":0,\"pool\":{\"slot_size\":0," \
	"\"slots\":0,\"high_water\":0,\"slot_waits\":0}"

static void put_row(FILE *out, bool first, const char *name, struct tally tally)
{
	fputs(first ? "{\"name\":\"" : ",{\"name\":\"", out);
	ptrma_stats_put_escaped(out, name);
	fprintf(out, "\",\"count\":%" PRIu64, tally.count);
	if (tally.ns)
		fprintf(out, ",\"ns\":%" PRIu64, tally.ns);
	fputc('}', out);
}

static void put_timings(FILE *out, const struct profile *profile)
{
	const struct rank_times *times = &profile->times;
	size_t rows = 0;

	fprintf(out,
		"{\"rank\":%" PRIu64 ",\"measured\":%s,\"time_ns\":%" PRIu64 ",\"wait_ns\":%" PRIu64
		",\"stall_ns\":%" PRIu64 ",\"start_ns\":%" PRIu64 ",\"windows\":%" PRIu64
		",\"calls\":[",
		times->rank, times->measured ? "true" : "false", times->time_ns, times->wait_ns,
		times->stall_ns, times->start_ns, times->windows);
	for (enum call call = 0; call < CALL_COUNT; call++) {
		if (profile->calls[call].count)
			put_row(out, !rows++, calls[call].symbol + 1, profile->calls[call]);
	}
	fputs("],\"lengths\":[", out);
	for (size_t i = 0; i < SUMMARY_LENGTHS; i++)
		fprintf(out, "%s{\"count\":%" PRIu64 ",\"ns\":%" PRIu64 "}", i ? "," : "",
			profile->lengths[i].count, profile->lengths[i].ns);
	fputs("],\"paths\":[", out);
	for (size_t i = 0; i < TIMING_PATHS && profile->paths[i].count; i++)
		put_row(out, !i, profile->paths[i].name,
			(struct tally){ .count = profile->paths[i].count });
	fputs("],\"left\":[", out);
	for (size_t i = 0; i < TIMING_REASONS && profile->left[i].count; i++)
		put_row(out, !i, profile->left[i].text,
			(struct tally){ .count = profile->left[i].count });
	fputs("]}", out);
}

/* To be freed. NULL without memory. */
static char *format(const struct profile *profile, bool final)
{
	/* Only rank 0 writes, in MPI_Init() and MPI_Finalize(). */
	static uint64_t job;
	struct ptrma_stats_line line;
	char id[2 * sizeof(job) + 1];
	FILE *out;

	if (!job && getentropy(&job, sizeof(job)))
		job = getpid();
	snprintf(id, sizeof(id), "%016" PRIx64, job + profile->times.rank);
	out = ptrma_stats_begin(&line, profile->times.host, (int)profile->pid, id, final);
	if (!out)
		return NULL;
	fputs("," IDLE_ENDPOINT ",\"mpi\":", out);
	put_timings(out, profile);
	return ptrma_stats_end(&line);
}

void record_append(const struct profile *profile, bool final)
{
	const char *setting = settings_get("FI_PTRMA_STATS"), *path;
	char copy[PATH_MAX + 16], *json;

	snprintf(copy, sizeof(copy), "%s", setting ? setting : "");
	path = ptrma_parse_trim(copy);
	if (!*path)
		return;
	json = format(profile, final);
	ptrma_stats_append(path, json);
	free(json);
}
