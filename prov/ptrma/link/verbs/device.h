/* SPDX-License-Identifier: MIT */
/* Loads libibverbs at first use, and chooses the adapter's port for a domain. */
#ifndef PTRMA_VERBS_DEVICE_H
#define PTRMA_VERBS_DEVICE_H

#include "util/params.h"

#include <infiniband/verbs.h>

/* Posting and polling are inline in verbs.h, and need no symbol. */
/* clang-format off */
#define VERBS_FUNCTIONS(X) \
	X(ibv_get_device_list) X(ibv_free_device_list) X(ibv_open_device) X(ibv_close_device) \
	X(ibv_query_device) X(ibv_query_port) X(_ibv_query_gid_ex) X(ibv_query_pkey) \
	X(ibv_alloc_pd) X(ibv_dealloc_pd) X(ibv_reg_mr_iova) X(ibv_dereg_mr) \
	X(ibv_create_comp_channel) X(ibv_destroy_comp_channel) \
	X(ibv_create_cq) X(ibv_destroy_cq) \
	X(ibv_get_cq_event) X(ibv_ack_cq_events) X(ibv_create_srq) X(ibv_destroy_srq) \
	X(ibv_create_qp) X(ibv_modify_qp) X(ibv_destroy_qp) \
	X(ibv_get_async_event) X(ibv_ack_async_event) X(ibv_wc_status_str) X(ibv_fork_init)
/* clang-format on */

/* These are macros for wrappers that would need the library at link time. */
#undef ibv_query_port
#undef ibv_reg_mr_iova

struct verbs_api {
#define VERBS_FIELD(name) __typeof__(name) *(name);
	VERBS_FUNCTIONS(VERBS_FIELD)
#undef VERBS_FIELD
};

/* The top bit of a partition key. */
#define VERBS_FULL_MEMBER 0x8000

struct verbs_device {
	struct verbs_api api;
	struct ibv_context *context;
	struct ibv_device_attr limits;
	struct ibv_port_attr port;
	struct ibv_gid_entry gid; /* with the port's number */
	uint16_t pkey, pkey_index;
	bool copies_on_fork; /* the kernel gives a child copies of pinned private pages */
	int near_cpus;	     /* how many of the calling thread's CPUs are on its NUMA node */
};

/* -FI_ENODEV if there is none that fits the parameters. */
int ptrma_verbs_device_open(struct verbs_device *device, const struct ptrma_params *params);
void ptrma_verbs_device_close(struct verbs_device *device);

#endif
