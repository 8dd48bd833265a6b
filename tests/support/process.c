/* SPDX-License-Identifier: MIT */
#include "process.h"

#include <ctype.h>
#include <dirent.h>
#include <dlfcn.h>
#include <linux/futex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>

#include "runner.h"

struct search {
	int family;
	struct listeners found;
};

static DIR *open_directory(const char *path)
{
	DIR *dir = opendir(path);

	if (!dir)
		fail_test("cannot open %s", path);
	return dir;
}

/* The next entry of a directory of numbers, or -1. */
static int next_number(DIR *dir)
{
	for (struct dirent *entry; (entry = readdir(dir));) {
		if (entry->d_name[0] != '.')
			return (int)strtol(entry->d_name, NULL, 10);
	}
	return -1;
}

static void do_find_listeners(struct node *node, void *arg)
{
	DIR *dir = open_directory("/proc/self/fd");
	struct search *search = arg;

	for (int fd; (fd = next_number(dir)) >= 0;) {
		struct listener listener = { .len = sizeof(listener.storage) };
		socklen_t len = sizeof(int);
		int listening = 0;

		if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &len) || !listening)
			continue;
		assert_int_equal(getsockname(fd, &listener.sa, &listener.len), 0);
		if (search->family != AF_UNSPEC && search->family != listener.sa.sa_family)
			continue;
		assert_true(search->found.count < MAX_LISTENERS);
		search->found.at[search->found.count++] = listener;
	}
	closedir(dir);
}

struct listeners listeners_of(struct peer *peer, int family)
{
	struct search search = { .family = family };

	peer_call(peer, do_find_listeners, &search, sizeof(search));
	return search.found;
}

unsigned int port_of(struct peer *peer)
{
	struct listeners listeners = listeners_of(peer, AF_INET);

	assert_int_equal(listeners.count, 1);
	return ntohs(listeners.at[0].in.sin_port);
}

size_t descriptor_count(void)
{
	DIR *dir = open_directory("/proc/self/fd");
	size_t count = 0;

	while (next_number(dir) >= 0)
		count++;
	closedir(dir);
	return count;
}

size_t mapping_count(const char *text)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	size_t count = 0;
	char line[1024];

	if (!maps)
		fail_test("cannot open /proc/self/maps");
	while (fgets(line, sizeof(line), maps))
		count += strstr(line, text) != NULL;
	fclose(maps);
	return count;
}

/* Finds the line that begins with field. False if the thread has gone. */
static bool status_line(pid_t tid, const char *field, char *line, int size)
{
	bool found = false;
	FILE *status;

	snprintf(line, size, "/proc/%d/status", tid);
	status = fopen(line, "re");
	if (!status)
		return false;
	while (!found && fgets(line, size, status))
		found = !strncmp(line, field, strlen(field)) && line[strlen(field)] == ':';
	fclose(status);
	return found;
}

size_t named_threads(pid_t pid, pid_t *tids, size_t room)
{
	char path[32], own_name[256], name[256];
	size_t count = 0;
	DIR *dir;

	assert_true(status_line(pid, "Name", own_name, sizeof(own_name)));
	snprintf(path, sizeof(path), "/proc/%d/task", pid);
	dir = open_directory(path);
	for (pid_t tid; (tid = next_number(dir)) >= 0;) {
		if (!status_line(tid, "Name", name, sizeof(name)) || !strcmp(name, own_name))
			continue;
		if (count < room)
			tids[count] = tid;
		count++;
	}
	closedir(dir);
	return count;
}

uint64_t thread_status(pid_t tid, const char *field, int base)
{
	char line[256];

	if (!status_line(tid, field, line, sizeof(line)))
		fail_test("thread %d has no %s", tid, field);
	return strtoull(line + strlen(field) + 1, NULL, base);
}

/* The number of the system call that it is blocked in, or 0, and that call's second argument. */
static long blocked_in(pid_t tid, unsigned long *second)
{
	char line[256] = "", *rest;
	FILE *file;
	long call;

	snprintf(line, sizeof(line), "/proc/self/task/%d/syscall", tid);
	file = fopen(line, "re");
	if (!file || !fgets(line, sizeof(line), file))
		skip_test("this kernel does not show a thread's system call");
	fclose(file);
	call = strtol(line, &rest, 10);
	strtoul(rest, &rest, 16);
	*second = strtoul(rest, NULL, 16);
	return call;
}

bool thread_sleeps(pid_t tid)
{
	unsigned long operation;
	const long call = blocked_in(tid, &operation);

	return call == SYS_ppoll ||
	       (call == SYS_futex && (operation & FUTEX_CMD_MASK) == FUTEX_WAIT_BITSET);
}

bool thread_is_in_epoll(pid_t tid)
{
	unsigned long events;
	const long call = blocked_in(tid, &events);

#ifdef SYS_epoll_wait
	if (call == SYS_epoll_wait)
		return true;
#endif
	return call == SYS_epoll_pwait;
}

static bool thread_in_a_library(pid_t tid)
{
	char line[256] = "";
	Dl_info there, here;
	FILE *file;
	bool shown;

	snprintf(line, sizeof(line), "/proc/%d/syscall", tid);
	file = fopen(line, "re");
	/* Where the kernel does not tell, the test takes its chance rather than not run. */
	if (!file)
		return false;
	shown = fgets(line, sizeof(line), file);
	fclose(file);
	/* The call's number, or -1 outside one; the last word is the program counter. */
	if (!shown || isdigit(line[0]))
		return false;
	if (line[0] != '-' || !dladdr((void *)strtoull(strrchr(line, ' '), NULL, 16), &there))
		return true;
	return !(dladdr(thread_in_a_library, &here) && here.dli_fbase == there.dli_fbase) &&
	       !strstr(there.dli_fname, "libptrma-fi") && !strstr(there.dli_fname, "vdso");
}

bool stopped_in_a_library(pid_t pid)
{
	bool found = false;
	char path[32];
	DIR *dir;

	snprintf(path, sizeof(path), "/proc/%d/task", pid);
	dir = open_directory(path);
	for (pid_t tid; !found && (tid = next_number(dir)) >= 0;)
		found = thread_in_a_library(tid);
	closedir(dir);
	return found;
}
