/* SPDX-License-Identifier: MIT */
/* The FI_PTRMA_ variables. */
#ifndef PTRMA_UTIL_PARAMS_H
#define PTRMA_UTIL_PARAMS_H

#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>

/* These cross the wire: only append. */
enum ptrma_link_id {
	PTRMA_LINK_SELF,
	PTRMA_LINK_SHM,
	PTRMA_LINK_TCP,
	PTRMA_LINK_VERBS,
	PTRMA_LINK_PSM2,
	PTRMA_LINK_COUNT,
};

extern const char *const ptrma_link_names[PTRMA_LINK_COUNT];

/* In the order of their names in params.c. The doorbell is there whether named or not. */
enum ptrma_shm_path {
	PTRMA_SHM_MAPPED = 1 << 0,
	PTRMA_SHM_RING = 1 << 1,
	PTRMA_SHM_COPY = 1 << 2,
	PTRMA_SHM_DOORBELL = 1 << 3,
};

struct ptrma_params {
	enum ptrma_link_id links[PTRMA_LINK_COUNT]; /* in the order to try, without self */
	unsigned int link_count;
	bool links_named; /* by the user */
	unsigned int shm_paths;
	uint16_t first_port, last_port; /* 0: any */
	uint64_t timeout, flush_delay, stats_interval;
	cpu_set_t progress_cpus; /* empty: inherited */
	uint64_t slot_size, slot_count, slot_align;
	uint64_t unexpected_size, unexpected_count;
	unsigned int verbs_port; /* 0: the best */
	int verbs_gid;		 /* -1: the best */
	unsigned int verbs_pkey; /* 0: the first */
	unsigned int verbs_tclass, verbs_sl;
	uint64_t verbs_cache_size;
	char verbs_device[128];
	char iface[512];
	char auth_key[1024];
	char stats[PATH_MAX];
};

void ptrma_params_define(void);
/* Warns of each variable that looks like one of ours and is not. */
void ptrma_params_check_names(void);

/* -FI_EINVAL, and a log line, for a wrong value. */
int ptrma_params_read(struct ptrma_params *params);

#define PTRMA_REFUSAL_MAX 512

/*
 * As PTRMA_FAIL(), for a setting that is wrong or cannot be met. The text names it and its value.
 */
int ptrma_params_refuse(int code, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* That text, cut to `len`. False if nothing was refused since the settings were last read. */
bool ptrma_params_last_refusal(char *buf, size_t len);

#endif
