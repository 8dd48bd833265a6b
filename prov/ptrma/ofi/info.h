/* SPDX-License-Identifier: MIT */
/* Capabilities and limits, and the parts of fi_getinfo(). */
#ifndef PTRMA_OFI_INFO_H
#define PTRMA_OFI_INFO_H

#include "ofi/newer.h"

#include <rdma/fabric.h>
#include <stdbool.h>

#define PTRMA_NAME "ptrma"

#define PTRMA_PRIMARY_CAPS (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC)
#define PTRMA_TX_MODIFIERS (FI_SEND | FI_READ | FI_WRITE)
#define PTRMA_RX_MODIFIERS (FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define PTRMA_TX_OPTIONS (FI_FENCE | FI_TRIGGER | FI_NAMED_RX_CTX)
#define PTRMA_CAPS_OF_V2 (FI_TAGGED_DIRECTED_RECV | FI_TAGGED_MULTI_RECV)
#define PTRMA_RX_OPTIONS                                                                   \
	(PTRMA_CAPS_OF_V2 | FI_TRIGGER | FI_RMA_EVENT | FI_MULTI_RECV | FI_DIRECTED_RECV | \
	 FI_SOURCE | FI_SOURCE_ERR)
#define PTRMA_DOMAIN_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM | FI_SHARED_AV)
#define PTRMA_TX_CAPS (PTRMA_PRIMARY_CAPS | PTRMA_TX_MODIFIERS | PTRMA_TX_OPTIONS)
#define PTRMA_RX_CAPS (PTRMA_PRIMARY_CAPS | PTRMA_RX_MODIFIERS | PTRMA_RX_OPTIONS)
#define PTRMA_CAPS (PTRMA_TX_CAPS | PTRMA_RX_CAPS | PTRMA_DOMAIN_CAPS)

#define PTRMA_TX_OP_FLAGS                                                        \
	(FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | \
	 FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE | FI_TRIGGER)
#define PTRMA_RX_OP_FLAGS (FI_COMPLETION | FI_MULTI_RECV | FI_TRIGGER)

#define PTRMA_MAX_MSG_SIZE ((size_t)1 << 62)
#define PTRMA_QUEUE_SIZE 1024
#define PTRMA_QUEUE_SIZE_MAX 65536

struct ptrma_listener_attr;
struct ptrma_params;

int ptrma_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		  const struct fi_info *hints, struct fi_info **info);

int ptrma_info_set_addresses(struct fi_info *info, const char *node, const char *service,
			     uint64_t flags, const struct fi_info *hints);
/* Points `*field` at a copy. False without memory. */
bool ptrma_info_duplicate(void *field, const void *bytes, size_t len);

/* 0 if ptrma has no such endpoints. */
uint64_t ptrma_caps_of_type(enum fi_ep_type type);

/* Adds the modifiers that a primary capability implies when none is named. */
uint64_t ptrma_caps_complete(uint64_t caps);

/* Deferred work may be any kind of message on an endpoint that has one, as fabtests expects. */
static inline uint64_t ptrma_caps_for_call(uint64_t caps, uint64_t flags)
{
	return (flags & FI_TRIGGER) && (caps & (FI_MSG | FI_TAGGED)) ? caps | FI_MSG | FI_TAGGED
								     : caps;
}

/* The endpoint's key, or else the domain's, or else FI_PTRMA_AUTH_KEY. `ep_attr` may be NULL. */
void ptrma_choose_job_key(struct ptrma_listener_attr *attr, const struct fi_ep_attr *ep_attr,
			  const void *domain_key, size_t domain_key_size,
			  const struct ptrma_params *params);

/* The address family of a format that ptrma takes, AF_UNSPEC for either or opaque; else -1. */
int ptrma_format_family(uint32_t addr_format);

/* hints.c: reads FI_PROVIDER. The core does that only once too, just before it loads providers. */
void ptrma_filter_read(void);
/* Whether FI_PROVIDER or the hints, which may be NULL, ask for ptrma by name. */
bool ptrma_is_named(const struct fi_info *hints);
/* Whether the caller of fi_getinfo() is a utility provider that must not get this type. */
bool ptrma_refuses_layering(uint64_t flags, enum fi_ep_type type);
/* Whether `offer` can be narrowed to meet the hints. Logs the first that it cannot meet. */
bool ptrma_hints_met(const struct fi_info *hints, const struct fi_info *offer);

#endif
