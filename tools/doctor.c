/* SPDX-License-Identifier: MIT */
/* ptrma doctor: which routes are tried, and the report. */
#include "mpis.h"
#include "oob.h"
#include "probe.h"

#include <errno.h>
#include <rdma/fi_errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* A client that sends nothing holds up the next one for this long. */
#define REQUEST_SECONDS 2

#define SHM_CURE \
	"allow memfd_create and Unix sockets, and raise the limits on descriptors and file size"
#define PROVIDER_CURE "install ptrma again, with the libfabric that this host has"
#define SETTING_CURE "correct or unset it; fi_ptrma(7) and libptrma-mpi(7) list the settings"
#define SCHEDULER_CAUSE \
	"this kernel grants no short time slices (Linux 6.12 does), so the progress thread may wait for a computing thread's, above all where sched_wakeup_granularity_ns has been raised"
#define SCHEDULER_CURE \
	"name a spare core in FI_PTRMA_PROGRESS_CPU; before Linux 6.6, ulimit -e 25 or the default granularity also helps"

/* The connecting doctor sends this before each probe. An empty link says that it has finished. */
struct oob_request {
	char tool[8], link[8];
};

static const struct route routes[] = {
	{ "shm", "mapped", false, SHM_CURE },
	{ "shm", "ring", false, "give the two processes a CPU each; " SHM_CURE },
	{ "shm", "copy", false,
	  "set kernel.yama.ptrace_scope=0, and in a container allow process_vm_readv and process_vm_writev" },
	{ "shm", "doorbell", false, SHM_CURE },
	{ "tcp", NULL, false,
	  "name a common network in FI_PTRMA_IFACE, and ports that the firewall passes in FI_PTRMA_PORT_RANGE" },
	{ "verbs", NULL, true,
	  "install ibverbs-providers, bring a port up, raise ulimit -l, or choose with FI_PTRMA_VERBS_DEVICE" },
	{ "psm2", NULL, true, "install libpsm2 and bring the adapter up" },
};

/* Loading libpsm2 has effects of its own. */
static bool is_wanted(const struct route *route, const struct options *options)
{
	const char *links = getenv("FI_PTRMA_LINKS");

	if (options->connect && route->path)
		return false;
	return strcmp(route->link, "psm2") != 0 ||
	       (links && strcasestr(links, "psm2") && !strchr(links, '^'));
}

static void report(json_t *list, const struct route *route, const struct finding *finding)
{
	static const char *const words[] = { "fails", "works", "absent" };
	bool works = finding->verdict == VERDICT_WORKS;

	if (list) {
		json_array_append_new(list, json_pack("{ss ss? ss so? ss? ss?}", "link",
						      route->link, "path", route->path, "status",
						      words[finding->verdict], "latency_us",
						      works ? json_real(finding->latency_us) : NULL,
						      "cause", works ? NULL : finding->cause,
						      "cure", works ? NULL : route->cure));
		return;
	}
	printf("%-5s %-9s %-6s", route->link, route->path ? route->path : "",
	       words[finding->verdict]);
	if (works)
		printf(" %9.2f us a fetch-add\n", finding->latency_us);
	else
		printf("\n    cause: %s\n    cure:  %s\n", finding->cause, route->cure);
}

static int send_request(const struct oob_address *address, const char *link)
{
	struct oob_request request = { "ptrma 1", "" };
	int fd = oob_connect(address);

	snprintf(request.link, sizeof(request.link), "%s", link);
	if (fd >= 0)
		send(fd, &request, sizeof(request), MSG_NOSIGNAL);
	return fd;
}

/* `address` is NULL for this host. Prints an error and returns false if nothing could be tried. */
static bool try_route(const struct route *route, const struct oob_address *address,
		      struct finding *finding)
{
	pid_t target = 0;
	int ends[2];

	if (address) {
		ends[0] = send_request(address, route->link);
		if (ends[0] < 0)
			return false;
	} else if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) {
		complain("cannot make a socket: %s", strerror(errno));
		return false;
	} else {
		target = probe_start_target(route, ends[1]);
	}
	*finding = probe_as_origin(route, ends[0]);
	if (target > 0)
		waitpid(target, NULL, 0);
	return true;
}

static enum outcome try_routes(const struct options *options, const struct oob_address *address,
			       json_t *list)
{
	bool any_works = false, any_fails = false;
	int fd;

	for (const struct route *route = routes; route < routes + COUNT_OF(routes); route++) {
		struct finding finding;

		if (!is_wanted(route, options))
			continue;
		if (!try_route(route, address, &finding))
			return OUTCOME_NOTHING;
		report(list, route, &finding);
		any_works |= finding.verdict == VERDICT_WORKS;
		any_fails |= finding.verdict == VERDICT_FAILS;
	}
	if (address && (fd = send_request(address, "")) >= 0)
		close(fd);
	return any_fails || !any_works ? OUTCOME_PARTIAL : OUTCOME_FINE;
}

/* Takes `fd`. False once the other doctor has finished. */
static bool serve(int fd)
{
	struct oob_request request = { "", "" };
	bool valid;

	oob_set_timeout(fd, REQUEST_SECONDS);
	valid = recv(fd, &request, sizeof(request), MSG_WAITALL) == sizeof(request) &&
		!memcmp(request.tool, "ptrma 1", sizeof(request.tool));
	for (size_t i = 0; valid && i < COUNT_OF(routes); i++) {
		if (!routes[i].path &&
		    !strncmp(request.link, routes[i].link, sizeof(request.link))) {
			pid_t target = probe_start_target(&routes[i], fd);

			if (target > 0)
				waitpid(target, NULL, 0);
			return true;
		}
	}
	close(fd);
	return !valid || *request.link;
}

static enum outcome run_listener(const struct oob_address *address)
{
	int listener = oob_listen(address), fd = -1;

	if (listener < 0)
		return OUTCOME_NOTHING;
	while ((fd = accept(listener, NULL, NULL)) >= 0 && serve(fd))
		;
	if (fd < 0)
		complain("cannot accept a connection: %s", strerror(errno));
	close(listener);
	return fd < 0 ? OUTCOME_NOTHING : OUTCOME_FINE;
}

static char **copy_of_environment(void)
{
	size_t size = sizeof(*environ);

	for (char **entry = environ; *entry; entry++)
		size += sizeof(*entry);
	return memcpy(allocate(size), environ, size);
}

static bool excludes_ptrma(const char *filter)
{
	return filter && *filter == '^' && strcasestr(filter, "ptrma");
}

/* Checks the settings that the provider itself does not read. */
static bool find_wrong_setting(struct finding *finding)
{
	const char *on = getenv(ENV_ON), *lazy = getenv(ENV_LAZY_LOCKS),
		   *filter = getenv("FI_PROVIDER");
	const size_t room = sizeof(finding->cause);

	if (environment_parse_toggle(on) == TOGGLE_OFF)
		snprintf(finding->cause, room, ENV_ON "=%s leaves every window to the MPI", on);
	else if (environment_parse_toggle(on) == TOGGLE_WRONG)
		snprintf(finding->cause, room, ENV_ON "=%.64s is refused; allowed: " TOGGLE_VALUES,
			 on);
	else if (environment_parse_toggle(lazy) == TOGGLE_WRONG)
		snprintf(finding->cause, room,
			 ENV_LAZY_LOCKS "=%.64s is refused; allowed: " TOGGLE_VALUES, lazy);
	else if (excludes_ptrma(filter))
		snprintf(finding->cause, room,
			 "FI_PROVIDER=%.64s hides it from programs that are written to libfabric",
			 filter);
	else
		return false;
	make_printable(finding->cause);
	return true;
}

/* A thread's slice reads as 0 where it cannot be chosen. From Linux 5.13 only root sees the
 * granularity. */
static bool may_delay_progress(void)
{
	struct {
		uint32_t before[6];
		uint64_t runtime, after[2];
	} attr = { .runtime = 0 };
	const char *cpus = getenv("FI_PTRMA_PROGRESS_CPU");

	if (cpus && *cpus)
		return false;
	return syscall(SYS_sched_getattr, 0, &attr, sizeof(attr), 0) || !attr.runtime;
}

/* Only a hint, which leaves the exit status alone: most such hosts are quick enough. */
static void report_scheduler(json_t *list)
{
	if (!may_delay_progress())
		return;
	if (list)
		json_array_append_new(list, json_pack("{ss ss}", "cause", SCHEDULER_CAUSE, "cure",
						      SCHEDULER_CURE));
	else
		printf("sparse operations may take milliseconds\n    cause: %s\n    cure:  %s\n",
		       SCHEDULER_CAUSE, SCHEDULER_CURE);
}

static void print_provider(const struct provider *provider)
{
	printf("ptrma %s runs on libfabric %s\n", provider->version, provider->libfabric);
	if (!provider->found_as_set)
		printf("    programs that are written to libfabric need FI_PROVIDER=ptrma FI_PROVIDER_PATH=%s\n",
		       provider->directory);
}

enum outcome doctor(const struct options *options)
{
	const char *where = options->listen ? options->listen : options->connect,
		   *cure = PROVIDER_CURE;
	json_t *list = NULL, *mpis = NULL, *hints = NULL;
	enum outcome outcome = OUTCOME_NOTHING;
	struct provider provider;
	struct finding finding;
	struct oob_address address;
	char **environment;
	bool found, wrong;
	int refusal = 0;

	if (where && !oob_parse(where, options->listen, &address))
		return OUTCOME_USAGE;
	if (options->json) {
		list = json_array();
		mpis = json_array();
		hints = json_array();
	}
	/* The probes change it. */
	environment = copy_of_environment();
	wrong = find_wrong_setting(&finding);
	found = probe_provider(&provider, &finding);
	if (!list && found)
		print_provider(&provider);
	else if (!list)
		printf("libfabric %s cannot load ptrma\n    cause: %s\n    cure:  %s\n",
		       provider.libfabric, finding.cause, PROVIDER_CURE);
	if (found) {
		wrong = wrong || (refusal = probe_settings(&finding));
		cure = wrong ? SETTING_CURE : NULL;
	}
	if (!list && found && wrong)
		printf("a setting turns ptrma off\n    cause: %s\n    cure:  %s\n", finding.cause,
		       cure);
	report_scheduler(hints);
	/* A wrong value would only fail every route in turn. */
	if (found && refusal != -FI_EINVAL)
		outcome = options->listen ? run_listener(&address)
					  : try_routes(options, where ? &address : NULL, list);
	if (found && (wrong || (!where && !mpis_try(mpis, environment))))
		outcome = OUTCOME_PARTIAL;
	free(environment);
	if (list)
		print_json(json_pack("{si ss ss? sb ss? ss? so so so}", "version", 1, "libfabric",
				     provider.libfabric, "provider",
				     found ? provider.version : NULL, "found_by_libfabric",
				     provider.found_as_set, "cause", cure ? finding.cause : NULL,
				     "cure", cure, "routes", list, "mpis", mpis, "hints", hints));
	return outcome;
}
