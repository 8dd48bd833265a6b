/* SPDX-License-Identifier: MIT */
/*
 * What the provider and the back end call in libfabric. They are linked with this file instead,
 * because loading libfabric and all that it needs can take 0.2 s. No name here is exported.
 */
#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <rdma/providers/fi_log.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof(*(array)))

/* The headers' version, since it tells how long the structures of fi_dupinfo() are. */
uint32_t fi_version(void)
{
	return FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION);
}

/* Only as fi_allocinfo(). Passive endpoints need real copies, and the back end opens none. */
struct fi_info *fi_dupinfo(const struct fi_info *info)
{
	struct whole {
		struct fi_info info;
		struct fi_tx_attr tx;
		struct fi_rx_attr rx;
		struct fi_ep_attr ep;
		struct fi_domain_attr domain;
		struct fi_fabric_attr fabric;
	} *whole = info ? NULL : calloc(1, sizeof(*whole));

	if (!whole)
		return NULL;
	whole->info.tx_attr = &whole->tx;
	whole->info.rx_attr = &whole->rx;
	whole->info.ep_attr = &whole->ep;
	whole->info.domain_attr = &whole->domain;
	whole->info.fabric_attr = &whole->fabric;
	return &whole->info;
}

void fi_freeinfo(struct fi_info *info)
{
	for (struct fi_info *next; info; info = next) {
		next = info->next;
		free(info->src_addr);
		free(info->dest_addr);
		free(info->ep_attr->auth_key);
		free(info->domain_attr->auth_key);
		free(info->domain_attr->name);
		free(info->fabric_attr->name);
		free(info->fabric_attr->prov_name);
		free(info);
	}
}

/* The provider reads its own parameters from the environment, and defines them only for fi_info. */
int fi_param_define(const struct fi_provider *provider, const char *param_name,
		    enum fi_param_type type, const char *help_string_fmt, ...)
{
	return 0;
}

/* It asks only for FI_PROVIDER, which has no effect on libptrma-mpi. */
int fi_param_get(struct fi_provider *provider, const char *param_name, void *value)
{
	return -FI_ENODATA;
}

const char *fi_strerror(int errnum)
{
	switch (abs(errnum)) {
	case FI_ETOOSMALL:
		return "A buffer is too short";
	case FI_EOPBADSTATE:
		return "Not allowed in this state";
	case FI_EBADFLAGS:
		return "Unsupported flags";
	case FI_ETRUNC:
		return "The data was cut short";
	case FI_ENOKEY:
		return "No region has this key";
	default:
		return strerror(abs(errnum));
	}
}

static const char *const levels[] = {
	[FI_LOG_WARN] = "warn",
	[FI_LOG_TRACE] = "trace",
	[FI_LOG_INFO] = "info",
	[FI_LOG_DEBUG] = "debug",
};
static size_t levels_logged;

/* At load, since the progress thread must not read the environment while a program changes it. */
__attribute__((constructor)) static void read_log_level(void)
{
	const char *wanted = getenv("FI_LOG_LEVEL");

	for (size_t level = 0; wanted && level < COUNT(levels); level++) {
		if (!strcasecmp(wanted, levels[level]))
			levels_logged = level + 1;
	}
}

int fi_log_enabled(const struct fi_provider *prov, enum fi_log_level level,
		   enum fi_log_subsys subsys)
{
	return (size_t)level < levels_logged;
}

/* A line in 2 s for each caller, as in libfabric. */
int fi_log_ready(const struct fi_provider *prov, enum fi_log_level level, enum fi_log_subsys subsys,
		 uint64_t *showtime)
{
	const uint64_t now = (uint64_t)time(NULL);

	if (!fi_log_enabled(prov, level, subsys) || now < *showtime)
		return 0;
	*showtime = now + 2;
	return 1;
}

/* With one write, so that the lines of several ranks stay whole. */
void fi_log(const struct fi_provider *prov, enum fi_log_level level, enum fi_log_subsys subsys,
	    const char *func, int line, const char *fmt, ...)
{
	char text[1024];
	va_list arguments;

	va_start(arguments, fmt);
	vsnprintf(text, sizeof(text), fmt, arguments);
	va_end(arguments);
	dprintf(STDERR_FILENO, "libptrma-mpi:%d:%s():%d<%s> %.*s\n", getpid(), func, line,
		levels[level], (int)strcspn(text, "\n"), text);
}
