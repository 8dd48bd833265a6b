/* SPDX-License-Identifier: MIT */
#include "util/params.h"

#include "util/fd.h"
#include "util/log.h"
#include "util/parse.h"
#include "util/util.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define PREFIX "FI_PTRMA_"
#define DAY (86400 * PTRMA_SECOND)

/* One for the process, as the environment is. Guarded by holding off forks. */
static char last_refusal[PTRMA_REFUSAL_MAX];

const char *const ptrma_link_names[PTRMA_LINK_COUNT] = { "self", "shm", "tcp", "verbs", "psm2" };

static int index_of(const char *word, const char *const *words, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (!strcasecmp(word, words[i]))
			return (int)i;
	}
	return -1;
}

static bool set_links(struct ptrma_params *params, char *text)
{
	static const enum ptrma_link_id usual[] = { PTRMA_LINK_SHM, PTRMA_LINK_VERBS,
						    PTRMA_LINK_TCP };
	struct ptrma_choices choices = ptrma_parse_choices(text);
	unsigned int seen = 1U << PTRMA_LINK_SELF;

	for (const char *item; (item = ptrma_parse_choice(&choices));) {
		int id = index_of(item, ptrma_link_names, PTRMA_LINK_COUNT);

		if (id < 0 || (choices.excluded && id == PTRMA_LINK_SELF))
			return false;
		if (!choices.excluded && !(seen & (1U << id)))
			params->links[params->link_count++] = (enum ptrma_link_id)id;
		seen |= 1U << id;
	}
	for (size_t i = 0; choices.excluded && i < count_of(usual); i++) {
		if (!(seen & (1U << usual[i])))
			params->links[params->link_count++] = usual[i];
	}
	params->links_named =
		!choices.excluded && (params->link_count != count_of(usual) ||
				      memcmp(params->links, usual, sizeof(usual)) != 0);
	return true;
}

static bool set_shm_paths(struct ptrma_params *params, char *text)
{
	static const char *const names[] = { "mapped", "ring", "copy", "doorbell" };
	struct ptrma_choices choices = ptrma_parse_choices(text);

	for (const char *item; (item = ptrma_parse_choice(&choices));) {
		int bit = index_of(item, names, count_of(names));

		if (bit < 0)
			return false;
		params->shm_paths |= 1U << bit;
	}
	if (choices.excluded)
		params->shm_paths ^= (1U << count_of(names)) - 1;
	return !choices.excluded || (params->shm_paths & PTRMA_SHM_DOORBELL);
}

static bool set_text(char *field, size_t size, const char *text)
{
	return (size_t)snprintf(field, size, "%s", text) < size;
}

static bool set_iface(struct ptrma_params *params, char *text)
{
	return set_text(params->iface, sizeof(params->iface), text);
}

static bool set_auth_key(struct ptrma_params *params, char *text)
{
	return set_text(params->auth_key, sizeof(params->auth_key), text);
}

static bool set_stats(struct ptrma_params *params, char *text)
{
	return set_text(params->stats, sizeof(params->stats), text);
}

static bool set_port_range(struct ptrma_params *params, char *text)
{
	uint64_t first, last;

	if (!ptrma_parse_range(text, &first, &last) || !first || last > UINT16_MAX)
		return false;
	params->first_port = (uint16_t)first;
	params->last_port = (uint16_t)last;
	return true;
}

static bool set_verbs_device(struct ptrma_params *params, char *text)
{
	return set_text(params->verbs_device, sizeof(params->verbs_device), text);
}

static bool set_number(unsigned int *field, const char *text, uint64_t least, uint64_t most)
{
	uint64_t value;

	if (!ptrma_parse_number(text, &value) || value < least || value > most)
		return false;
	*field = (unsigned int)value;
	return true;
}

static bool set_verbs_port(struct ptrma_params *params, char *text)
{
	return set_number(&params->verbs_port, text, 1, UINT8_MAX);
}

/* The top bit is the kind of membership, and the rest the partition. */
static bool set_verbs_pkey(struct ptrma_params *params, char *text)
{
	return set_number(&params->verbs_pkey, text, 1, UINT16_MAX) && params->verbs_pkey != 0x8000;
}

static bool set_verbs_tclass(struct ptrma_params *params, char *text)
{
	return set_number(&params->verbs_tclass, text, 0, UINT8_MAX);
}

static bool set_verbs_sl(struct ptrma_params *params, char *text)
{
	return set_number(&params->verbs_sl, text, 0, 15);
}

static bool set_verbs_gid(struct ptrma_params *params, char *text)
{
	uint64_t index;

	if (!ptrma_parse_number(text, &index) || index > UINT8_MAX)
		return false;
	params->verbs_gid = (int)index;
	return true;
}

static bool set_timeout(struct ptrma_params *params, char *text)
{
	return ptrma_parse_duration(text, PTRMA_SECOND, &params->timeout) &&
	       params->timeout >= PTRMA_SECOND && params->timeout <= DAY;
}

static bool set_stats_interval(struct ptrma_params *params, char *text)
{
	return ptrma_parse_duration(text, PTRMA_SECOND, &params->stats_interval) &&
	       (!params->stats_interval || params->stats_interval >= 100 * PTRMA_MS) &&
	       params->stats_interval <= DAY;
}

static bool set_flush_delay(struct ptrma_params *params, char *text)
{
	return ptrma_parse_duration(text, PTRMA_US, &params->flush_delay) &&
	       params->flush_delay <= 10 * PTRMA_SECOND;
}

static bool set_progress_cpu(struct ptrma_params *params, char *text)
{
	return ptrma_parse_cpus(text, &params->progress_cpus);
}

static bool set_size(uint64_t *field, const char *text, uint64_t least, uint64_t most)
{
	return ptrma_parse_size(text, field) && *field >= least && *field <= most;
}

static bool set_verbs_cache_size(struct ptrma_params *params, char *text)
{
	return set_size(&params->verbs_cache_size, text, 0, PTRMA_MIB * PTRMA_MIB);
}

static bool set_slot_size(struct ptrma_params *params, char *text)
{
	return set_size(&params->slot_size, text, 16 * PTRMA_KIB, 16 * PTRMA_MIB);
}

static bool set_slot_count(struct ptrma_params *params, char *text)
{
	return set_size(&params->slot_count, text, 4, PTRMA_MIB);
}

static bool set_slot_align(struct ptrma_params *params, char *text)
{
	return set_size(&params->slot_align, text, 64, 2 * PTRMA_MIB) &&
	       !(params->slot_align & (params->slot_align - 1));
}

static bool set_unexpected_size(struct ptrma_params *params, char *text)
{
	return set_size(&params->unexpected_size, text, 0, PTRMA_MIB * PTRMA_MIB);
}

static bool set_unexpected_count(struct ptrma_params *params, char *text)
{
	return set_size(&params->unexpected_count, text, 1, PTRMA_KIB * PTRMA_MIB);
}

static const struct param {
	const char *name;
	bool (*set)(struct ptrma_params *params, char *text);
	const char *fallback; /* NULL: the field stays zero */
	const char *meaning, *allowed;
} table[] = {
	{ "links", set_links, "shm,verbs,tcp", "The links to try for each peer, in order",
	  "a list of shm, verbs, psm2, tcp and self, or ^ and those to leave out, except self" },
	{ "shm_paths", set_shm_paths, "mapped,ring,copy,doorbell",
	  "The shm paths that this process may take as an origin; doorbell is always the last resort",
	  "a list of mapped, ring, copy and doorbell, or ^ and those to leave out, except doorbell" },
	{ "iface", set_iface, NULL,
	  "Where to listen for other hosts, in order of preference; unset, everywhere",
	  "a list of interfaces, IP addresses or subnets such as 10.1.0.0/16, or ^ and those to leave out, up to 511 characters" },
	{ "port_range", set_port_range, NULL, "The TCP ports to choose from; unset, any",
	  "a port or FIRST-LAST, within 1-65535" },
	{ "verbs_device", set_verbs_device, NULL,
	  "The RDMA devices of which to take the nearest; unset, those with the best active port",
	  "a list of names such as mlx5_0, up to 127 characters" },
	{ "verbs_port", set_verbs_port, NULL, "The port of that device; unset, the best active one",
	  "1 to 255" },
	{ "verbs_gid", set_verbs_gid, NULL,
	  "The index of the port's GID; unset, InfiniBand's, or else RoCE v2 over IPv4 if there is one",
	  "0 to 255" },
	{ "verbs_pkey", set_verbs_pkey, NULL,
	  "The partition key; unset, the port's first with full membership",
	  "0x1 to 0xffff, except 0x8000" },
	{ "verbs_tclass", set_verbs_tclass, "0",
	  "The traffic class, which is 4 times the DSCP, unless the program asks for a DSCP",
	  "0 to 255" },
	{ "verbs_sl", set_verbs_sl, "0", "The service level", "0 to 15" },
	{ "verbs_cache_size", set_verbs_cache_size, "1g",
	  "How much of the program's buffers a domain keeps registered", "0 to 1024g" },
	{ "auth_key", set_auth_key, NULL,
	  "The job's key, which lets other hosts and users reach an endpoint named by socket address",
	  "text of up to 1023 characters" },
	{ "timeout", set_timeout, "30",
	  "How long a silent host is waited for, and how long a close waits for a peer",
	  "1 to 86400 seconds, or that with a unit, such as 2min" },
	{ "flush_delay", set_flush_delay, "100",
	  "How long a lock request, an operation with FI_MORE or a reply waits to share a write",
	  "0 to 10000000 microseconds, or that with a unit, such as 1ms" },
	{ "progress_cpu", set_progress_cpu, NULL,
	  "The CPUs for the progress thread; unset, those of the thread that opens the domain",
	  "a list of CPU numbers such as 3 or 0,4-7" },
	{ "slot_size", set_slot_size, "64k", "The size of a slot in the domain's buffer pool",
	  "16k to 16m" },
	{ "slot_count", set_slot_count, "1024", "The most slots that the pool grows to",
	  "4 to 1048576" },
	{ "slot_align", set_slot_align, "4096", "The alignment of a slot",
	  "a power of two from 64 to 2m" },
	{ "unexpected_size", set_unexpected_size, "64m",
	  "The memory for an endpoint's unexpected messages past which it pauses their senders",
	  "0 to 1024g" },
	{ "unexpected_count", set_unexpected_count, "1000000",
	  "The number of an endpoint's unexpected messages past which it pauses their senders",
	  "1 to 1g" },
	{ "stats", set_stats, NULL,
	  "Where each endpoint appends a JSON line of statistics as it closes", "a file's path" },
	{ "stats_interval", set_stats_interval, "0",
	  "How often each endpoint also appends its figures so far; 0 is never",
	  "0, or 0.1 to 86400 seconds, or that with a unit, such as 1h" },
};

void ptrma_params_define(void)
{
	/* All are strings to libfabric, whose own parser reads "64k" as 64. */
	for (size_t i = 0; i < count_of(table); i++)
		fi_param_define(&ptrma_provider, table[i].name, FI_PARAM_STRING,
				"%s: %s (default: %s)", table[i].meaning, table[i].allowed,
				table[i].fallback ? table[i].fallback : "unset");
}

/* Text as it may appear in the log: on one line. */
static const char *printable(char *text)
{
	for (char *c = text; *c; c++) {
		if (iscntrl((unsigned char)*c))
			*c = '?';
	}
	return text;
}

static void set_refusal(const char *text)
{
	ptrma_fd_hold_forks();
	set_text(last_refusal, sizeof(last_refusal), text);
	ptrma_fd_allow_forks();
}

int ptrma_params_refuse(int code, const char *format, ...)
{
	char text[PTRMA_REFUSAL_MAX];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	set_refusal(printable(text));
	return PTRMA_FAIL(code, CORE, "%s", text);
}

bool ptrma_params_last_refusal(char *buf, size_t len)
{
	bool any;

	ptrma_fd_hold_forks();
	any = *last_refusal;
	set_text(buf, len, last_refusal);
	ptrma_fd_allow_forks();
	return any;
}

struct variable {
	char name[64];
};

static struct variable variable_of(const struct param *param)
{
	struct variable variable;

	snprintf(variable.name, sizeof(variable.name), PREFIX "%s", param->name);
	for (char *c = variable.name; *c; c++)
		*c = (char)toupper((unsigned char)*c);
	return variable;
}

static void warn_unless_known(const char *entry)
{
	size_t len = strcspn(entry, "="), least = SIZE_MAX;
	struct variable nearest = { "" };
	char shown[64];

	for (size_t i = 0; i < count_of(table); i++) {
		size_t distance = ptrma_parse_distance(entry + strlen(PREFIX), len - strlen(PREFIX),
						       table[i].name);

		if (distance < least) {
			least = distance;
			nearest = variable_of(&table[i]);
		}
	}
	set_text(shown, ptrma_min(len + 1, sizeof(shown)), entry);
	if (least || strncmp(entry, nearest.name, len) != 0)
		PTRMA_WARN(CORE, "%s is unknown, and ignored; the nearest is %s", printable(shown),
			   nearest.name);
}

void ptrma_params_check_names(void)
{
	for (char **entry = environ; entry && *entry; entry++) {
		if (!strncasecmp(*entry, PREFIX, strlen(PREFIX)))
			warn_unless_known(*entry);
	}
}

static int read_one(struct ptrma_params *params, const struct param *param)
{
	const struct variable variable = variable_of(param);
	char copy[PATH_MAX + 16], *text;
	/* Not fi_param_get(), which would write the job's key to the log. */
	const char *value = getenv(variable.name);

	if (!value)
		value = "";
	if (set_text(copy, sizeof(copy), value)) {
		text = param->set == set_auth_key || param->set == set_stats
			       ? ptrma_parse_trim(copy)
			       : ptrma_parse_trim_list(copy);
		if (!*text && !param->fallback)
			return 0;
		if (!*text) {
			set_text(copy, sizeof(copy), param->fallback);
			text = copy;
		}
		if (param->set(params, text))
			return 0;
	}
	return ptrma_params_refuse(FI_EINVAL, "%s=%.127s is refused; allowed: %s", variable.name,
				   param->set == set_auth_key ? "..." : value, param->allowed);
}

int ptrma_params_read(struct ptrma_params *params)
{
	int ret = 0;

	set_refusal("");
	memset(params, 0, sizeof(*params));
	params->verbs_gid = -1;
	for (size_t i = 0; i < count_of(table); i++) {
		if (read_one(params, &table[i]))
			ret = -FI_EINVAL;
	}
	return ret;
}
