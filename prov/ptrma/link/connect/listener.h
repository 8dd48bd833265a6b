/* SPDX-License-Identifier: MIT */
/* Where an endpoint can be reached: its name, its keys and its listening sockets. */
#ifndef PTRMA_LINK_CONNECT_LISTENER_H
#define PTRMA_LINK_CONNECT_LISTENER_H

#include "link/connect/listener_def.h"

struct ptrma_listener_attr {
	const union ptrma_address *address; /* NULL: an opaque name only */
	const void *job_key;
	size_t job_key_len;
	uint32_t tclass; /* as in fi_tx_attr */
	enum ptrma_ep_type type;
	struct ptrma_cm_exchange *exchange; /* of a connected endpoint, which has no sockets */
};

/* Binds, so that the name is known. Nobody is accepted before ptrma_listener_start(). */
int ptrma_listener_open(struct ptrma_listener *listener, struct ptrma_link_env *env,
			const struct ptrma_listener_attr *attr);
/* Before either has started: takes the name and the sockets of `other`, in place of its own. */
void ptrma_listener_take_over(struct ptrma_listener *listener, struct ptrma_listener *other);
int ptrma_listener_start(struct ptrma_listener *listener);
void ptrma_listener_close(struct ptrma_listener *listener);

static inline const struct ptrma_name *
ptrma_listener_public_name(const struct ptrma_listener *listener)
{
	return listener->alias.form ? &listener->alias : &listener->name;
}

bool ptrma_listener_is(const struct ptrma_listener *listener, const struct ptrma_name *name);

#endif
