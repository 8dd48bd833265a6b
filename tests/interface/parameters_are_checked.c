/* SPDX-License-Identifier: MIT */
/* Parameters are understood as people type them, refused when wrong, and all documented. */
#include <arpa/inet.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../support/pair.h"
#include "../support/process.h"
#include "../support/sandbox.h"

#define PREFIX "FI_PTRMA_"

static void sizes_in_every_form(void)
{
	static const char *const forms[] = { "32768",	    "32k",	"32K",	   "32 KiB",
					     "0x8000",	    " 32k\r",	"\"32k\"", "\"32k\",\r",
					     "\"\"32k\"\"", "0.03125M", "32,768",  "3.2768e4" };

	for (size_t i = 0; i < COUNT_OF(forms); i++) {
		struct node node;

		setenv(PREFIX "SLOT_SIZE", forms[i], 1);
		node_open(&node, NULL);
		assert_int_equal(stat_of(&node, "slot_size"), 32 * KIB);
		node_close(&node);
	}
}

static void lists_in_every_form(void)
{
	static const char *const forms[] = { "TCP",	   " tcp , shm ",    "tcp,",
					     "'tcp'",	   "'tcp,shm',",     "\"tcp\", \"shm\"",
					     "^shm,verbs", "'^SHM, ^verbs'", "^ verbs,shm" };

	config_use(&configs[CONFIG_TCP4]);
	for (size_t i = 0; i < COUNT_OF(forms); i++) {
		struct pair p;

		setenv(PREFIX "LINKS", forms[i], 1);
		pair_open(&p, 8, NULL);
		assert_pair_works(&p);
		assert_route(&p.origin, "tcp", "batched");
		pair_close(&p);
	}
}

/* Whoever asks for other links is told when there is no RDMA device. */
static void default_links_in_every_form(void)
{
	static const char *const forms[] = { "SHM, Verbs, TCP,", ",", "''", " \r" };

	for (size_t i = 0; i < COUNT_OF(forms); i++) {
		struct pair p;

		setenv(PREFIX "LINKS", forms[i], 1);
		pair_open(&p, 8, NULL);
		assert_pair_works(&p);
		assert_true(ops_on(&p.origin, "shm", "copy,ring,doorbell") > 0);
		assert_int_equal(log_count(""), 0);
		pair_close(&p);
	}
}

/* Nobody has asked for verbs here, so it may be missing. */
static void exclusions_leave_the_other_defaults(void)
{
	struct pair p;

	setenv(PREFIX "LINKS", "^tcp", 1);
	setenv(PREFIX "SHM_PATHS", "^ring,copy", 1);
	pair_open(&p, 8, NULL);
	assert_pair_works(&p);
	assert_route(&p.origin, "shm", "doorbell");
	assert_int_equal(listeners_of(&p.target, AF_INET).count, 0);
	assert_int_equal(log_count(""), 0);
	pair_close(&p);
}

/* As a bare number, this interval would outlast the watchdog. */
static void times_take_units(void)
{
	char path[] = "/tmp/ptrma-interval-XXXXXX";
	int fd = mkstemp(path);
	struct node node;

	assert_true(fd >= 0);
	setenv(PREFIX "STATS", path, 1);
	setenv(PREFIX "STATS_INTERVAL", "200000 us", 1);
	setenv(PREFIX "TIMEOUT", "1.5 min", 1);
	setenv(PREFIX "FLUSH_DELAY", "1ms", 1);
	node_open(&node, NULL);
	while (!lseek(fd, 0, SEEK_END))
		sleep_ms(10);
	node_close(&node);
	unlink(path);
	close(fd);
}

static void assert_listens_on(const char *iface, const char *expected)
{
	char text[256] = "", host[INET6_ADDRSTRLEN];
	struct listeners found;
	struct peer peer;

	setenv(PREFIX "IFACE", iface, 1);
	peer_fork(&peer);
	peer_open(&peer, NULL);
	found = listeners_of(&peer, AF_UNSPEC);
	for (const struct listener *at = found.at; at < found.at + found.count; at++) {
		const void *bytes = at->sa.sa_family == AF_INET ? (const void *)&at->in.sin_addr
								: &at->in6.sin6_addr;

		if (inet_ntop(at->sa.sa_family, bytes, host, sizeof(host)))
			snprintf(text + strlen(text), sizeof(text) - strlen(text), "%s%s",
				 *text ? " " : "", host);
	}
	assert_string_equal(text, expected);
	peer_close(&peer);
}

static void interfaces_by_subnet_and_by_exclusion(void)
{
	enter_namespaces(CLONE_NEWNET);
	shell("ip link set lo up");
	config_use(&configs[CONFIG_TCP6]);
	shell("ip link add one type veth peer name two;"
	      "ip address add 10.1.130.7/24 dev one; ip address add 10.2.0.7/24 dev two;"
	      "ip address add fd00:1::7/64 dev two nodad; ip link set one up; ip link set two up");
	assert_listens_on("10.1.0.0/16", "10.1.130.7");
	assert_listens_on("10.1.0.0/17,10.2.0.99/255.255.255.0", "10.2.0.7");
	assert_listens_on("fd00::/16, 10.1.128.0/17", "fd00:1::7 10.1.130.7");
	assert_listens_on("^two", "10.1.130.7");
	assert_listens_on("^10.1.0.0/16,fd00:1::7,absent0", "10.2.0.7");
	assert_listens_on("^one,two,::/0", "127.0.0.1");
}

static bool is_ours(const struct fi_param *param)
{
	return !strncmp(param->name, PREFIX, strlen(PREFIX));
}

static void empty_means_the_default(void)
{
	struct fi_param *params;
	struct pair p;
	int count;

	assert_ok(fi_getparams(&params, &count));
	for (int i = 0; i < count; i++) {
		/* The one that is set keeps the test on loopback. */
		if (is_ours(&params[i]))
			setenv(params[i].name, "", 0);
	}
	fi_freeparams(params);

	pair_open(&p, 8, NULL);
	assert_pair_works(&p);
	assert_int_equal(stat_of(&p.origin, "slot_size"), 64 * KIB);
	assert_int_equal(log_count(""), 0);
	pair_close(&p);
}

/* With or without a device in this host, there is none of this name. */
static void link_that_cannot_start_needs_a_stand_in(void)
{
	static const char *const alone[] = { "verbs", "shm,verbs", "verbs,shm" };
	struct node node;
	struct pair p;

	setenv(PREFIX "VERBS_DEVICE", "none_0", 1);
	for (size_t i = 0; i < COUNT_OF(alone); i++) {
		log_forget();
		setenv(PREFIX "LINKS", alone[i], 1);
		assert_returns(node_try_open(&node, NULL), -FI_ENODEV);
		assert_true(log_count("no usable RDMA device") || log_count("--with-verbs"));
	}
	config_use(&configs[CONFIG_TCP4]);
	setenv(PREFIX "LINKS", "verbs,tcp", 1);
	pair_open(&p, 8, NULL);
	assert_pair_works(&p);
	pair_close(&p);
}

static void wrong_values_are_refused(void)
{
	static const struct {
		const char *name, *value, *allowed;
	} cases[] = {
		{ PREFIX "LINKS", "shm,tpc", "tcp" },
		{ PREFIX "SHM_PATHS", "cma", "doorbell" },
		{ PREFIX "PORT_RANGE", "50100-50000", "65535" },
		{ PREFIX "PORT_RANGE", "65536", "65535" },
		{ PREFIX "VERBS_PORT", "0", "255" },
		{ PREFIX "VERBS_GID", "256", "255" },
		{ PREFIX "VERBS_PKEY", "0x8000", "0xffff" },
		{ PREFIX "VERBS_PKEY", "0x10001", "0xffff" },
		{ PREFIX "VERBS_TCLASS", "256", "255" },
		{ PREFIX "VERBS_SL", "16", "15" },
		{ PREFIX "TIMEOUT", "0", "86400" },
		{ PREFIX "TIMEOUT", "-1", "86400" },
		{ PREFIX "TIMEOUT", "soon", "86400" },
		{ PREFIX "PROGRESS_CPU", "first", "CPU" },
		{ PREFIX "SLOT_SIZE", "16383", "16" },
		{ PREFIX "SLOT_SIZE", "17m", "16" },
		{ PREFIX "SLOT_SIZE", "64q", "16" },
		/* 64k, if it were allowed to wrap. */
		{ PREFIX "SLOT_SIZE", "18014398509482048k", "16" },
		{ PREFIX "SLOT_COUNT", "3", "1048576" },
		{ PREFIX "SLOT_ALIGN", "96", "power of two" },
		{ PREFIX "FLUSH_DELAY", "10000001", "microseconds" },
		{ PREFIX "FLUSH_DELAY", "1min", "microseconds" },
		{ PREFIX "TIMEOUT", "999ms", "86400" },
		{ PREFIX "TIMEOUT", "1,500", "86400" },
		{ PREFIX "STATS_INTERVAL", "25h", "86400" },
		{ PREFIX "STATS_INTERVAL", "1us", "0.1" },
		{ PREFIX "LINKS", "shm,^tcp", "leave out" },
		{ PREFIX "LINKS", "^self", "except self" },
		{ PREFIX "SHM_PATHS", "^doorbell", "except doorbell" },
		{ PREFIX "IFACE", "lo,127.0.0.0/33", "10.1.0.0/16" },
		{ PREFIX "IFACE", "lo,^lo", "leave out" },
		{ PREFIX "IFACE", "^0.0.0.0/0,::/0", "no address" },
		{ PREFIX "UNEXPECTED_SIZE", "1025g", "1024g" },
		{ PREFIX "UNEXPECTED_COUNT", "0", "1 to 1g" },
	};

	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		struct node node;

		log_forget();
		setenv(cases[i].name, cases[i].value, 1);
		assert_returns(node_try_open(&node, NULL), -FI_EINVAL);
		assert_logged(cases[i].name);
		assert_logged(cases[i].value);
		assert_logged(cases[i].allowed);
		unsetenv(cases[i].name);
		config_use(config);
	}
}

static void assert_refusal_is_told(const char *name, const char *value)
{
	struct fi_info *hints = node_hints(NULL), *info;
	struct fid_domain *domain = NULL;
	char text[512], start[128];
	struct fid_fabric *fabric;
	struct fid_ep *ep;

	setenv(name, value, 1);
	assert_ok(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info));
	assert_ok(fi_fabric(info->fabric_attr, &fabric, NULL));
	assert_true(fi_domain(fabric, info, &domain, NULL) || fi_endpoint(domain, info, &ep, NULL));
	assert_ok(fi_ptrma_setting_error(fabric, text, sizeof(text)));
	snprintf(start, sizeof(start), "%s=%s is refused; ", name, value);
	assert_memory_equal(text, start, strlen(start));
	assert_ok(fi_ptrma_setting_error(fabric, text, sizeof(PREFIX)));
	assert_string_equal(text, PREFIX);
	if (domain)
		assert_ok(fi_close(&domain->fid));

	unsetenv(name);
	config_use(config);
	assert_ok(fi_domain(fabric, info, &domain, NULL));
	assert_returns(fi_ptrma_setting_error(fabric, text, sizeof(text)), -FI_ENOMSG);
	assert_ok(fi_close(&domain->fid));
	assert_ok(fi_close(&fabric->fid));
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

static void caller_can_ask_which_setting_was_refused(void)
{
	struct peer holder;
	char text[32];

	setenv(PREFIX "VERBS_DEVICE", "none_0", 1);
	assert_refusal_is_told(PREFIX "TIMEOUT", "soon");
	assert_refusal_is_told(PREFIX "IFACE", "absent0");
	assert_refusal_is_told(PREFIX "LINKS", "shm,verbs");
	snprintf(text, sizeof(text), "%d", CPU_SETSIZE - 1);
	assert_refusal_is_told(PREFIX "PROGRESS_CPU", text);
	peer_fork(&holder);
	peer_open(&holder, NULL);
	snprintf(text, sizeof(text), "%u-%u", port_of(&holder), port_of(&holder));
	assert_refusal_is_told(PREFIX "PORT_RANGE", text);
	peer_close(&holder);
}

static void long_text_is_refused_and_a_key_is_not_shown(void)
{
	char text[1025] = "";
	struct node node;

	memset(text, 'x', 1023);
	setenv(PREFIX "AUTH_KEY", text, 1);
	node_open(&node, NULL);
	node_close(&node);

	text[1023] = 'x';
	setenv(PREFIX "AUTH_KEY", text, 1);
	assert_returns(node_try_open(&node, NULL), -FI_EINVAL);
	assert_logged("1023 characters");
	assert_int_equal(log_count("xxx"), 0);
	unsetenv(PREFIX "AUTH_KEY");

	text[512] = '\0';
	setenv(PREFIX "IFACE", text, 1);
	assert_returns(node_try_open(&node, NULL), -FI_EINVAL);
	assert_logged("511 characters");
	unsetenv(PREFIX "IFACE");

	text[128] = '\0';
	setenv(PREFIX "VERBS_DEVICE", text, 1);
	assert_returns(node_try_open(&node, NULL), -FI_EINVAL);
	assert_logged("127 characters");
}

static void unknown_name_is_warned_of_with_the_nearest(void)
{
	static const struct {
		const char *typed, *meant;
	} cases[] = {
		{ PREFIX "LINK", PREFIX "LINKS" },	{ PREFIX "SLOTSIZE", PREFIX "SLOT_SIZE" },
		{ PREFIX "TIMEUOT", PREFIX "TIMEOUT" }, { PREFIX "AUTHKEY", PREFIX "AUTH_KEY" },
		{ "fi_ptrma_stats", PREFIX "STATS" },
	};

	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		char line[128];
		struct node node;

		log_forget();
		setenv(cases[i].typed, "private", 1);
		node_open(&node, NULL);
		node_close(&node);
		unsetenv(cases[i].typed);
		snprintf(line, sizeof(line), "%s is unknown, and ignored; the nearest is %s",
			 cases[i].typed, cases[i].meant);
		assert_logged(line);
		assert_int_equal(log_count(""), 1);
	}
}

static cpu_set_t cpus_of(pid_t tid)
{
	cpu_set_t cpus;

	assert_int_equal(sched_getaffinity(tid, sizeof(cpus), &cpus), 0);
	return cpus;
}

static void progress_thread_runs_where_it_is_told(void)
{
	cpu_set_t allowed = cpus_of(0), now;
	int last = CPU_SETSIZE - 1;
	char text[16];
	struct pair p;
	pid_t tid = 0;

	while (!CPU_ISSET(last, &allowed))
		last--;
	snprintf(text, sizeof(text), "%d", last);
	setenv(PREFIX "PROGRESS_CPU", text, 1);
	pair_open(&p, 8, NULL);
	assert_pair_works(&p);

	assert_int_equal(named_threads(p.target.pid, &tid, 1), 1);
	now = cpus_of(tid);
	assert_true(CPU_COUNT(&now) == 1 && CPU_ISSET(last, &now));
	now = cpus_of(p.target.pid);
	assert_true(CPU_EQUAL(&now, &allowed));
	pair_close(&p);
}

static bool is_defined(const char *name, const struct fi_param *params, int count)
{
	for (int i = 0; i < count; i++) {
		if (!strcmp(params[i].name, name))
			return params[i].help_string && *params[i].help_string;
	}
	return false;
}

static void manual_lists_exactly_the_parameters(void)
{
	const char *srcdir = getenv("srcdir"); /* from make check */
	int count, ours = 0, listed = 0;
	struct fi_param *params;
	char line[PATH_MAX];
	FILE *manual;

	snprintf(line, sizeof(line), "%s/man/fi_ptrma.7", srcdir ? srcdir : ".");
	manual = fopen(line, "re");
	if (!manual)
		fail_test("cannot open %s", line);
	assert_ok(fi_getparams(&params, &count));
	for (int i = 0; i < count; i++)
		ours += is_ours(&params[i]);

	/* A parameter's entry is a tagged paragraph with its name in bold. */
	for (bool tag = false; fgets(line, sizeof(line), manual); tag = !strcmp(line, ".TP")) {
		line[strcspn(line, "\n")] = '\0';
		if (!tag || strncmp(line, ".B " PREFIX, strlen(".B " PREFIX)) != 0)
			continue;
		if (!is_defined(line + strlen(".B "), params, count))
			fail_test("fi_getparams() does not explain %s", line + strlen(".B "));
		listed++;
	}
	assert_true(ours > 0);
	assert_int_equal(listed, ours);
	fi_freeparams(params);
	fclose(manual);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(sizes_in_every_form),
		TEST(lists_in_every_form),
		TEST(default_links_in_every_form),
		TEST(exclusions_leave_the_other_defaults),
		TEST(times_take_units),
		TEST(interfaces_by_subnet_and_by_exclusion),
		TEST(empty_means_the_default),
		TEST(wrong_values_are_refused),
		TEST(caller_can_ask_which_setting_was_refused),
		TEST(long_text_is_refused_and_a_key_is_not_shown),
		TEST(unknown_name_is_warned_of_with_the_nearest),
		TEST(link_that_cannot_start_needs_a_stand_in),
		TEST(progress_thread_runs_where_it_is_told),
		TEST(manual_lists_exactly_the_parameters),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
