/* SPDX-License-Identifier: MIT */
#include "config.h"

#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runner.h"

#define PREFIX "FI_PTRMA_"

struct config configs[CONFIG_COUNT] = {
	[CONFIG_SELF] = {
		.name = "self",
		.self = true,
		.link = "self",
		.paths = "direct",
		.served_paths = "queued",
	},
	[CONFIG_MAPPED] = {
		.name = "mapped",
		.links = "shm",
		.shm_paths = "mapped",
		.mapped = true,
		.link = "shm",
		.paths = "mapped",
		.served_paths = "doorbell",
	},
	[CONFIG_RING] = {
		.name = "ring",
		.links = "shm",
		.shm_paths = "ring",
		.polling = true,
		.link = "shm",
		/* Large operations ring, and so do all while the target has lost its CPU. */
		.paths = "ring,doorbell",
	},
	[CONFIG_COPY] = {
		.name = "copy",
		.links = "shm",
		.shm_paths = "copy",
		.link = "shm",
		.paths = "copy",
		.served_paths = "doorbell",
	},
	[CONFIG_DOORBELL] = {
		.name = "doorbell",
		.links = "shm",
		.shm_paths = "doorbell",
		.link = "shm",
		.paths = "doorbell",
	},
	[CONFIG_DEFAULT] = {
		.name = "default",
		.polling = true,
		.link = "shm",
		.paths = "ring,copy,doorbell",
	},
	[CONFIG_TCP4] = {
		.name = "tcp4",
		.links = "tcp",
		.link = "tcp",
		.paths = "batched,bulk",
		.bulk_path = "bulk",
	},
	[CONFIG_TCP6] = {
		.name = "tcp6",
		.links = "tcp",
		.ipv6 = true,
		.link = "tcp",
		.paths = "batched,bulk",
		.bulk_path = "bulk",
	},
	[CONFIG_MSG_SHM] = {
		.name = "msg-shm",
		.links = "shm",
		.shm_paths = "copy",
		.connected = true,
		.link = "shm",
		.paths = "copy",
		.served_paths = "doorbell",
	},
	[CONFIG_MSG_TCP] = {
		.name = "msg-tcp",
		.links = "tcp",
		.connected = true,
		.link = "tcp",
		.paths = "batched,bulk",
		.bulk_path = "bulk",
	},
	[CONFIG_VERBS] = {
		.name = "verbs",
		.links = "verbs",
		.link = "verbs",
		.paths = "rdma,send",
		.bulk_path = "rdma",
	},
	[CONFIG_PSM2] = {
		.name = "psm2",
		.links = "psm2",
		.link = "psm2",
		.paths = "am,mq",
		.bulk_path = "mq",
	},
};

const struct config *config;

const struct config *config_of_network(void)
{
	const char *name = getenv("PTRMA_TEST_LINK");

	if (!name)
		return &configs[CONFIG_TCP4];
	for (size_t id = CONFIG_VERBS; id < CONFIG_COUNT; id++) {
		if (!strcmp(name, configs[id].name))
			return &configs[id];
	}
	fail_test("PTRMA_TEST_LINK is %s, and not verbs or psm2", name);
}

static bool have_ipv6_loopback(void)
{
	struct sockaddr_in6 addr = { .sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT };
	int fd = socket(AF_INET6, SOCK_STREAM, 0);
	bool bound;

	if (fd < 0)
		return false;
	bound = !bind(fd, (struct sockaddr *)&addr, sizeof(addr));
	close(fd);
	return bound;
}

static void set_or_unset(const char *name, const char *value)
{
	assert_int_equal(value ? setenv(name, value, 1) : unsetenv(name), 0);
}

void config_use(const struct config *next)
{
	if (next->ipv6 && !have_ipv6_loopback())
		skip_test("this host has no ::1");
	config = next;
	set_or_unset(PREFIX "LINKS", next->links);
	set_or_unset(PREFIX "SHM_PATHS", next->shm_paths);
	/* Always set: no test may listen beyond loopback. */
	set_or_unset(PREFIX "IFACE", next->ipv6 ? "::1" : "127.0.0.1");
}

void config_expect_no_copy(void)
{
	configs[CONFIG_COPY].paths = configs[CONFIG_MSG_SHM].paths = "doorbell";
}

bool config_is_possible(const struct config *wanted)
{
	if (!under_qemu() || wanted != &configs[CONFIG_COPY])
		return true;
	printf("left out: its part on %s\n", wanted->name);
	return false;
}

void config_clear_environment(void)
{
	for (size_t i = 0; environ[i];) {
		char *name = strndup(environ[i], strcspn(environ[i], "="));

		if (name && !strncmp(name, PREFIX, strlen(PREFIX)) && getenv(name))
			unsetenv(name);
		else
			i++;
		free(name);
	}
}

void on_shm_and_tcp(void (*check)(void))
{
	config_use(&configs[CONFIG_COPY]);
	check();
	config_use(&configs[CONFIG_TCP4]);
	check();
}
