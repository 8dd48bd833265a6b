/* SPDX-License-Identifier: MIT */
#include "report.h"

#include "abi.h"
#include "common/environment.h"
#include "create.h"
#include "job.h"
#include "load.h"
#include "record.h"
#include "settings.h"

#include <stdlib.h>
#include <string.h>

/* The provider's statistics with every row. */
#define STATISTICS_MAX 16384

static bool has_begun;

static bool is_wanted(void)
{
	return settings_get(ENV_REPORT);
}

static void describe_rank(struct profile *profile)
{
	profile->times.rank = job_rank();
	profile->times.measured = !settings_ptrma_is_on();
	profile->pid = getpid();
	gethostname(profile->times.host, sizeof(profile->times.host) - 1);
}

/* Each row of "operations" begins with its link and its path, as fi_ptrma(7) shows. */
static void count_paths(struct profile *profile)
{
	const struct backend *backend = load_result();
	char json[STATISTICS_MAX];

	if (!backend || !backend->statistics(json, sizeof(json)))
		return;
	for (const char *row = json; (row = strstr(row, "{\"link\":")); row++) {
		const char *count = strstr(row, "\"count\":");
		char link[8], path[12], name[sizeof(profile->paths->name)];
		size_t at = 0;

		if (!count ||
		    sscanf(row, "{\"link\":\"%7[^\"]\",\"path\":\"%11[^\"]", link, path) != 2)
			continue;
		snprintf(name, sizeof(name), "%s %s", link, path);
		while (at < TIMING_PATHS - 1 && profile->paths[at].count &&
		       strcmp(profile->paths[at].name, name) != 0)
			at++;
		memcpy(profile->paths[at].name, name, strlen(name) + 1);
		profile->paths[at].count += strtoull(count + strlen("\"count\":"), NULL, 10);
	}
}

static void add_profile(struct summary *summary, const struct profile *profile)
{
	summary_add_rank(summary, &profile->times);
	for (enum call call = 0; call < CALL_COUNT; call++) {
		if (profile->calls[call].count)
			summary_add_row(&summary->calls, calls[call].symbol + 1,
					profile->calls[call]);
	}
	for (size_t i = 0; i < SUMMARY_LENGTHS; i++)
		summary_add_tally(&summary->lengths[i], profile->lengths[i]);
	for (size_t i = 0; i < TIMING_PATHS && profile->paths[i].count; i++)
		summary_add_row(&summary->paths, profile->paths[i].name,
				(struct tally){ .count = profile->paths[i].count });
	for (size_t i = 0; i < TIMING_REASONS && profile->left[i].count; i++)
		summary_add_row(&summary->left, profile->left[i].text,
				(struct tally){ .count = profile->left[i].count });
}

/* A job on ptrma would pay this at its first window, so it is subtracted from the saving. */
static uint64_t time_loading(void)
{
	const uint64_t start = timing_now_ns();

	create_load_backend(&(struct failure){ .step = NULL });
	return timing_now_ns() - start;
}

static void publish(struct profile *profiles, int count, struct summary *summary)
{
	char *screen = NULL;
	size_t len;
	FILE *out = open_memstream(&screen, &len);

	for (int rank = 0; rank < count; rank++)
		add_profile(summary, &profiles[rank]);
	if (summary->measured == summary->ranks && summary_has_stall(summary))
		summary->start_ns = profiles->times.start_ns = time_loading();
	for (int rank = 0; rank < count; rank++)
		record_append(&profiles[rank], true);
	if (!out)
		return;
	summary_print(summary, out);
	/* The program's own output comes first, in case both go to one terminal or file. */
	fflush(stdout);
	if (!fclose(out))
		dprintf(STDERR_FILENO, "%s", screen);
	free(screen);
}

/* Collective. */
static int end_report(word comm, int key, void *value, void *unused)
{
	struct profile own = { .pid = 0 }, *all = NULL;
	struct summary *summary = NULL;
	const struct abi *abi = abi_find();
	int count = 0, ready;

	timing_stop(&own);
	describe_rank(&own);
	count_paths(&own);
	abi->Comm_size(abi->comm_world, &count);
	if (!own.times.rank) {
		all = calloc(count, sizeof(*all));
		summary = calloc(1, sizeof(*summary));
		if (!all || !summary)
			SAY("no memory for a report on %d ranks", count);
	}
	ready = all && summary;
	if (!abi->Bcast(&ready, 1, abi->int_type, 0, abi->comm_world) && ready &&
	    !abi->Gather(&own, sizeof(own), abi->byte_type, all, sizeof(own), abi->byte_type, 0,
			 abi->comm_world) &&
	    all && summary)
		publish(all, count, summary);
	free(all);
	free(summary);
	return 0;
}

static int copy_nothing(word comm, int key, void *unused, void *value, void *copy, int *copied)
{
	*copied = false;
	return 0;
}

void report_begin(void)
{
	struct profile profile = { .pid = 0 };
	const struct abi *abi;
	int key;

	if (has_begun || !is_wanted() || !(abi = abi_known()) || !job_has_world_model())
		return;
	has_begun = true;
	if (settings_missed_other_hosts()) {
		if (!job_rank())
			SAY("%s",
			    "no report, as other hosts may lack the library; put `ptrma run` after mpirun");
		return;
	}
	/*
	 * MPI_Finalize() deletes this communicator's attributes first, and the oldest last. The
	 * program's own delete functions may still pass messages, which our collective calls would
	 * hold up.
	 */
	abi->Comm_create_keyval(copy_nothing, end_report, &key, NULL);
	abi->Comm_set_attr(abi->comm_self, key, NULL);
	abi->Comm_free_keyval(&key);
	describe_rank(&profile);
	/* So that the file shows a job that never reaches MPI_Finalize(). */
	if (!profile.times.rank)
		record_append(&profile, false);
	timing_start();
}

/* Sessions have no point at which all ranks are sure to meet. */
void report_end_session(void)
{
	static atomic_flag warned = ATOMIC_FLAG_INIT;

	if (is_wanted() && !has_begun && abi_known() && !job_rank() &&
	    !atomic_flag_test_and_set(&warned))
		SAY("%s", "a report covers only the time between MPI_Init and MPI_Finalize");
}
