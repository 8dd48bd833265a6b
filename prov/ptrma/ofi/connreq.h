/* SPDX-License-Identifier: MIT */
/*
 * What the handle of an fi_info stands for: a connection request, or a passive endpoint. Users keep
 * an fi_info for longer than its handle lasts, so a handle is looked up before it is read. These
 * calls need no mutex.
 */
#ifndef PTRMA_OFI_CONNREQ_H
#define PTRMA_OFI_CONNREQ_H

#include "link/connect/handshake.h"

#include <rdma/fabric.h>

struct ptrma_cm_handle {
	struct ptrma_list node;
	struct fid *fid;
	unsigned int generation;  /* a forked child lacks the sockets */
	struct ptrma_name name;	  /* the passive endpoint's */
	size_t requests, backlog; /* of a passive endpoint */
};

void ptrma_cm_handle_add(struct ptrma_cm_handle *pep);
/* Rejects its requests, but for those that have an endpoint. */
void ptrma_cm_handle_remove(struct ptrma_cm_handle *pep);
void ptrma_cm_handle_set_backlog(struct ptrma_cm_handle *pep, size_t backlog);

/* NULL without memory, or if the backlog is full. */
struct fid *ptrma_connreq_add(struct ptrma_cm_handle *pep, struct ptrma_handshake *request);
/* Each ends the handle, and gives its request away. NULL if there is none. */
struct ptrma_handshake *ptrma_connreq_take(const struct fid *handle);
struct ptrma_handshake *ptrma_connreq_take_claimed(const void *claimant);
/* `data` may be NULL, and so may `request`. */
void ptrma_connreq_reject(struct ptrma_handshake *request, const struct ptrma_cm_data *data);

/*
 * Gives the passive endpoint's name, and of a request also the peer's. A request is then the
 * claimant's, unless that is NULL. False if the handle is over, or is claimed already.
 */
bool ptrma_cm_handle_claim(const struct fid *handle, const void *claimant, struct ptrma_name *own,
			   struct ptrma_name *peer);
/* Sets the handle, and the addresses that go with it. */
int ptrma_info_take_handle(struct fi_info *info, struct fid *handle);

/* Cuts what does not fit, as fi_cm(3) says. */
int ptrma_cm_data_set(struct ptrma_cm_data *data, const void *bytes, size_t len);
int ptrma_cm_getopt(fid_t fid, int level, int name, void *value, size_t *len);

#endif
