/* SPDX-License-Identifier: MIT */
#include "probe.h"

#include <poll.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_ext_ptrma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define API_VERSION FI_VERSION(1, 17)
#define KEY 1
#define SAMPLES 2000
#define MEASURE_US 2e5
#define WATCHDOG_SECONDS 40

/* What the target tells the origin. */
struct hello {
	int32_t error;
	char name[FI_NAME_MAX];
	char cause[300];
};

/* A probe process has one of each, and exits without closing them. */
static struct fid_ep *ep;
static struct fid_av *av;
static struct fid_cq *cq;

static int log_fd = -1;

/* libfabric logs to standard error, and nowhere else. Returns the descriptor that it had. */
static int begin_log(void)
{
	int before = dup(STDERR_FILENO);
	FILE *file;

	log_fd = memfd_create("ptrma-log", 0);
	if (log_fd < 0 && (file = tmpfile()))
		log_fd = fileno(file);
	dup2(log_fd, STDERR_FILENO);
	return before;
}

/* The provider's first warning, which is mostly the root of the others. */
static void explain(char *cause, size_t room, const char *fallback)
{
	char log[8192] = "", *rest = log;

	snprintf(cause, room, "%s", fallback);
	if (pread(log_fd, log, sizeof(log) - 1, 0) < 0)
		return;
	for (const char *line; (line = strsep(&rest, "\n"));) {
		const char *message = strstr(line, "<warn> ");

		if (message && (strstr(line, ":ptrma:") || strstr(line, "libptrma-fi"))) {
			snprintf(cause, room, "%s", message + strlen("<warn> "));
			return;
		}
	}
}

static int get_info(struct fi_info **info)
{
	struct fi_info *hints = fi_allocinfo();
	int ret = -FI_ENOMEM;

	if (hints && (hints->fabric_attr->prov_name = strdup("ptrma"))) {
		hints->caps = FI_RMA | FI_ATOMIC;
		hints->ep_attr->type = FI_EP_RDM;
		ret = fi_getinfo(API_VERSION, NULL, NULL, 0, hints, info);
	}
	fi_freeinfo(hints);
	return ret;
}

/* In a new process, as libfabric looks for providers only once. */
static bool is_found_as_set(void)
{
	struct fi_info *info;
	int status = -1;
	pid_t pid = fork();

	if (!pid) {
		begin_log();
		_exit(get_info(&info) ? EXIT_FAILURE : EXIT_SUCCESS);
	}
	return pid > 0 && waitpid(pid, &status, 0) == pid && !status;
}

static void choose_own_provider(struct provider *provider)
{
	char *link = installed_file("libptrma-fi.so");

	if (!realpath(link, provider->directory))
		snprintf(provider->directory, sizeof(provider->directory), "%s", link);
	*strrchr(provider->directory, '/') = '\0';
	free(link);
	setenv("FI_PROVIDER_PATH", provider->directory, 1);
	setenv("FI_PROVIDER", "ptrma", 1);
}

bool probe_provider(struct provider *provider, struct finding *finding)
{
	struct fi_info *info = NULL;
	int terminal, ret;

	provider->found_as_set = is_found_as_set();
	choose_own_provider(provider);
	terminal = begin_log();
	setenv("FI_LOG_LEVEL", "warn", 1);
	unsetenv("FI_LOG_PROV");
	unsetenv("FI_LOG_SUBSYS");
	unsetenv("FI_PTRMA_STATS");
	setenv("FI_PTRMA_TIMEOUT", "5", 0);
	ret = get_info(&info);
	fflush(stderr);
	dup2(terminal, STDERR_FILENO);
	close(terminal);
	snprintf(provider->libfabric, sizeof(provider->libfabric), "%u.%u", FI_MAJOR(fi_version()),
		 FI_MINOR(fi_version()));
	if (ret) {
		explain(finding->cause, sizeof(finding->cause),
			"libptrma-fi.so is not where it was installed");
		make_printable(finding->cause);
		return false;
	}
	snprintf(provider->version, sizeof(provider->version), "%u.%u",
		 FI_MAJOR(info->fabric_attr->prov_version),
		 FI_MINOR(info->fabric_attr->prov_version));
	fi_freeinfo(info);
	return true;
}

static bool takes_path(const struct route *route, const char *path)
{
	return route->path && !strcmp(route->path, path);
}

static int open_endpoint(const struct route *route)
{
	static uint64_t private_counter;
	void *counter = &private_counter;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fi_info *info;
	struct fid_mr *mr;
	int ret;

	setenv("FI_PTRMA_LINKS", route->link, 1);
	setenv("FI_PTRMA_SHM_PATHS", route->path ? route->path : "", 1);
	if ((ret = get_info(&info)) || (ret = fi_fabric(info->fabric_attr, &fabric, NULL)) ||
	    (ret = fi_domain(fabric, info, &domain, NULL)) ||
	    (takes_path(route, "mapped") && (ret = fi_ptrma_mem_alloc(domain, 8, &counter))) ||
	    (ret = fi_mr_reg(domain, counter, 8, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0, &mr,
			     NULL)) ||
	    (ret = fi_av_open(domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &av, NULL)) ||
	    (ret = fi_cq_open(domain, &(struct fi_cq_attr){ 0 }, &cq, NULL)) ||
	    (ret = fi_endpoint(domain, info, &ep, NULL)) || (ret = fi_ep_bind(ep, &av->fid, 0)) ||
	    (ret = fi_ep_bind(ep, &cq->fid, FI_TRANSMIT)))
		return ret;
	return fi_enable(ep);
}

/* Returns 0 in the child. */
static pid_t fork_probe(void)
{
	pid_t pid;

	fflush(stdout);
	pid = fork();
	if (!pid) {
		close(begin_log());
		alarm(WATCHDOG_SECONDS);
	}
	return pid;
}

static int try_settings(char *cause, size_t room)
{
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fi_info *info;
	int ret;

	if (get_info(&info) || fi_fabric(info->fabric_attr, &fabric, NULL))
		return 0;
	ret = fi_domain(fabric, info, &domain, NULL);
	return fi_ptrma_setting_error(fabric, cause, room) ? 0 : ret;
}

/* Any other failure is left to the routes, which know its cure. */
int probe_settings(struct finding *finding)
{
	struct hello answer = { 0 };
	int ends[2];
	pid_t pid;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		return 0;
	pid = fork_probe();
	if (!pid) {
		answer.error = -try_settings(answer.cause, sizeof(answer.cause));
		send(ends[1], &answer, sizeof(answer), MSG_NOSIGNAL);
		exit(EXIT_SUCCESS);
	}
	close(ends[1]);
	recv(ends[0], &answer, sizeof(answer), MSG_WAITALL);
	close(ends[0]);
	if (pid > 0)
		waitpid(pid, NULL, 0);
	snprintf(finding->cause, sizeof(finding->cause), "%s", answer.cause);
	make_printable(finding->cause);
	return -answer.error;
}

/* The target makes no libfabric call while the origin works, except that it polls for the ring. */
static void run_target(const struct route *route, int fd)
{
	struct hello hello = { .error = -open_endpoint(route) };
	struct pollfd origin = { .fd = fd, .events = POLLIN };
	size_t len = sizeof(hello.name);
	bool polls = !hello.error && takes_path(route, "ring");

	if (!hello.error)
		hello.error = -fi_getname(&ep->fid, hello.name, &len);
	explain(hello.cause, sizeof(hello.cause), fi_strerror(hello.error));
	send(fd, &hello, sizeof(hello), MSG_NOSIGNAL);
	while (!poll(&origin, 1, polls ? 0 : -1)) {
		for (int i = 0; i < 1000; i++)
			fi_cq_read(cq, &(struct fi_cq_entry){ 0 }, 1);
	}
}

pid_t probe_start_target(const struct route *route, int fd)
{
	pid_t pid = fork_probe();

	if (!pid) {
		run_target(route, fd);
		exit(EXIT_SUCCESS);
	}
	close(fd);
	return pid;
}

static double now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static int fetch_add(fi_addr_t target, uint64_t expected)
{
	struct fi_cq_err_entry entry = { 0 };
	uint64_t one = 1, fetched = ~expected;
	ssize_t ret = fi_fetch_atomic(ep, &one, 1, NULL, &fetched, NULL, target, 0, KEY, FI_UINT64,
				      FI_SUM, NULL);

	if (!ret)
		ret = fi_cq_sread(cq, &entry, 1, NULL, -1);
	if (ret == -FI_EAVAIL && fi_cq_readerr(cq, &entry, 0) == 1)
		return -entry.err;
	if (ret < 0)
		return (int)ret;
	return fetched == expected ? 0 : -FI_EIO;
}

/* The provider takes the next path where one does not work, so only its statistics can tell. */
static bool was_taken(const struct route *route)
{
	char json[8192], row[64];
	size_t len = sizeof(json);

	snprintf(row, sizeof(row), "\"link\":\"%s\",\"path\":\"%s", route->link,
		 route->path ? route->path : "");
	return !fi_ptrma_stats(ep, json, &len) && strstr(json, row);
}

static int by_value(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

static int measure(const struct route *route, fi_addr_t target, double *median)
{
	static double samples[SAMPLES];
	int ret = fetch_add(target, 0);
	/* A target polls only once it has a CPU, which may take a while. */
	double end = now_us() + MEASURE_US, last_chance = end + 20 * MEASURE_US;
	size_t count = 0;

	while (!ret) {
		double start = now_us();

		ret = fetch_add(target, count + 1);
		samples[count++ % SAMPLES] = now_us() - start;
		if ((count >= SAMPLES || start > end) &&
		    (!takes_path(route, "ring") || start > last_chance || was_taken(route)))
			break;
	}
	count = count < SAMPLES ? count : SAMPLES;
	qsort(samples, count, sizeof(*samples), by_value);
	*median = samples[count / 2];
	return ret;
}

static void run_origin(const struct route *route, int fd, struct finding *finding)
{
	struct hello hello = { 0 };
	bool received = recv(fd, &hello, sizeof(hello), MSG_WAITALL) == sizeof(hello);
	int ret = open_endpoint(route);
	fi_addr_t target = 0;

	if (!ret && (!received || hello.error)) {
		ret = received ? -hello.error : -FI_ECONNRESET;
		snprintf(finding->cause, sizeof(finding->cause), "at the target: %.*s",
			 (int)sizeof(hello.cause),
			 received ? hello.cause : "it exited without an answer");
	} else {
		if (!ret && fi_av_insert(av, hello.name, 1, &target, 0, NULL) != 1)
			ret = -FI_EINVAL;
		if (!ret)
			ret = measure(route, target, &finding->latency_us);
		explain(finding->cause, sizeof(finding->cause),
			ret ? fi_strerror(-ret) : "the provider took a slower path");
	}
	if (!ret && was_taken(route))
		*finding = (struct finding){ VERDICT_WORKS, finding->latency_us, "" };
	else if (ret == -FI_ENODEV && route->needs_adapter)
		finding->verdict = VERDICT_ABSENT;
}

struct finding probe_as_origin(const struct route *route, int fd)
{
	struct finding finding = { .cause = "no process could be started" };
	struct finding *shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE,
				      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t pid = shared == MAP_FAILED ? -1 : fork_probe();
	int status = 0;

	if (!pid) {
		run_origin(route, fd, shared);
		exit(EXIT_SUCCESS);
	}
	if (pid > 0 && waitpid(pid, &status, 0) == pid)
		finding = *shared;
	if (WIFSIGNALED(status)) {
		finding.verdict = VERDICT_FAILS;
		snprintf(finding.cause, sizeof(finding.cause), "the origin was ended by: %s",
			 strsignal(WTERMSIG(status)));
	}
	make_printable(finding.cause);
	if (shared != MAP_FAILED)
		munmap(shared, sizeof(*shared));
	/* A local target holds a copy of this end too. */
	shutdown(fd, SHUT_RDWR);
	close(fd);
	return finding;
}
