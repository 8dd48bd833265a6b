/* SPDX-License-Identifier: MIT */
#include "base/stats.h"

#include "base/log.h"
#include "base/util.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#define FORMAT_VERSION 1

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

/* A host name can hold any byte. */
static void put_escaped(FILE *out, const char *text)
{
	for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
		if (*c < ' ' || *c > '~' || *c == '"' || *c == '\\')
			fprintf(out, "\\u%04x", *c);
		else
			fputc(*c, out);
	}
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
	char *json = NULL;
	size_t len;
	FILE *out = open_memstream(&json, &len);
	int failed;

	if (!out)
		return NULL;
	uname(&system);
	fprintf(out, "{\"version\":%d,\"host\":\"", FORMAT_VERSION);
	put_escaped(out, system.nodename);
	fprintf(out, "\",\"pid\":%d,\"endpoint\":\"%s\"", (int)getpid(), endpoint);
	fprintf(out, ",\"final\":%s", stats->final ? "true" : "false");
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
	put_count(out, "rendezvous", stats->messages_lent);
	put_count(out, "unexpected", stats->messages_unexpected);
	put_count(out, "unexpected_high_water", stats->unexpected_high_water);
	fputc('}', out);
	put_count(out, "wakeups", wakeups);
	fprintf(out, ",\"pool\":{\"slot_size\":%zu,\"slots\":%u,\"high_water\":%u", pool->slot_size,
		pool->slots, pool->high_water);
	put_count(out, "slot_waits", stats->slot_waits);
	fputs("}}", out);
	failed = ferror(out);
	if (fclose(out) || failed) {
		free(json);
		return NULL;
	}
	return json;
}

/*
 * After a short write. Only a full disk or the size limit cuts one short, and these stop the other
 * writers too, so the fragment is normally still the file's end.
 */
static int remove_fragment(int fd, off_t len)
{
	off_t end = lseek(fd, 0, SEEK_CUR);
	struct rlimit limit;
	struct stat file;

	if (fstat(fd, &file) || !S_ISREG(file.st_mode))
		return EIO;
	if (file.st_size == end && ftruncate(fd, end - len))
		return ptrma_errno();
	return !getrlimit(RLIMIT_FSIZE, &limit) && (rlim_t)end >= limit.rlim_cur ? EFBIG : ENOSPC;
}

/* Returns 0 or an errno. */
static int append_line(const char *path, const char *json)
{
	struct iovec line[] = { { (char *)json, strlen(json) }, { "\n", 1 } };
	int fd = (int)TEMP_FAILURE_RETRY(
		open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY, 0666));
	ssize_t written;
	int error = 0;

	if (fd < 0)
		return ptrma_errno();
	written = TEMP_FAILURE_RETRY(writev(fd, line, count_of(line)));
	if (written < 0)
		error = ptrma_errno();
	else if ((size_t)written <= line[0].iov_len)
		error = remove_fragment(fd, written);
	/* NFS reports a full disk only here. */
	if (close(fd) && !error && errno != EINTR)
		error = ptrma_errno();
	return error;
}

/* libfabric's log is off by default, and the user has asked for this file. */
static void report_loss(const char *path, int error)
{
	static atomic_flag reported = ATOMIC_FLAG_INIT;

	if (!atomic_flag_test_and_set(&reported))
		dprintf(STDERR_FILENO, "ptrma: cannot write to FI_PTRMA_STATS=%s: %s\n", path,
			strerror(error));
}

/*
 * A write past the size limit, or to a pipe without a reader, raises a fatal signal in its thread.
 * So both are blocked meanwhile, and taken unless they were pending already.
 */
void ptrma_stats_append(const char *path, const char *json)
{
	static const int signals[] = { SIGXFSZ, SIGPIPE };

	sigset_t blocked, before, pending;
	int error;

	sigemptyset(&blocked);
	for (size_t i = 0; i < count_of(signals); i++)
		sigaddset(&blocked, signals[i]);
	pthread_sigmask(SIG_BLOCK, &blocked, &before);
	sigpending(&pending);

	error = json ? append_line(path, json) : ENOMEM;
	if (error) {
		report_loss(path, error);
		PTRMA_INFO(EP_CTRL, "statistics that were not written: %s", json ? json : "");
		for (size_t i = 0; i < count_of(signals); i++) {
			if (sigismember(&pending, signals[i]))
				sigdelset(&blocked, signals[i]);
		}
		while (sigtimedwait(&blocked, NULL, &(struct timespec){ 0 }) > 0 || errno == EINTR)
			;
	}
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}
