/* SPDX-License-Identifier: MIT */
#include "util/stats_file.h"

#include "util/util.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define FORMAT_VERSION 1

void ptrma_stats_put_escaped(FILE *out, const char *text)
{
	for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
		if (*c < ' ' || *c > '~' || *c == '"' || *c == '\\')
			fprintf(out, "\\u%04x", *c);
		else
			fputc(*c, out);
	}
}

FILE *ptrma_stats_begin(struct ptrma_stats_line *line, const char *host, int pid,
			const char *endpoint, bool final)
{
	line->json = NULL;
	line->out = open_memstream(&line->json, &line->len);
	if (!line->out)
		return NULL;
	fprintf(line->out, "{\"version\":%d,\"host\":\"", FORMAT_VERSION);
	ptrma_stats_put_escaped(line->out, host);
	fprintf(line->out, "\",\"pid\":%d,\"endpoint\":\"%s\",\"final\":%s", pid, endpoint,
		final ? "true" : "false");
	return line->out;
}

char *ptrma_stats_end(struct ptrma_stats_line *line)
{
	int failed;

	fputc('}', line->out);
	failed = ferror(line->out);
	if (fclose(line->out) || failed) {
		free(line->json);
		return NULL;
	}
	return line->json;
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
		return errno;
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
		return errno;
	written = TEMP_FAILURE_RETRY(writev(fd, line, count_of(line)));
	if (written < 0)
		error = errno;
	else if ((size_t)written <= line[0].iov_len)
		error = remove_fragment(fd, written);
	/* NFS reports a full disk only here. */
	if (close(fd) && !error && errno != EINTR)
		error = errno;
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
bool ptrma_stats_append(const char *path, const char *json)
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
		for (size_t i = 0; i < count_of(signals); i++) {
			if (sigismember(&pending, signals[i]))
				sigdelset(&blocked, signals[i]);
		}
		while (sigtimedwait(&blocked, NULL, &(struct timespec){ 0 }) > 0 || errno == EINTR)
			;
	}
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return !error;
}
