/* SPDX-License-Identifier: MIT */
/* Event queues. Each has a lock of its own, which may be taken under a domain's. */
#ifndef PTRMA_OFI_EQ_H
#define PTRMA_OFI_EQ_H

#include "ofi/domain.h"
#include "ofi/waitset.h"

struct ptrma_eq {
	struct fid_eq eq;
	struct ptrma_fabric *fabric;
	unsigned int generation;
	bool writable;
	atomic_uint references; /* the user's, and one for each object that it is bound to */
	atomic_uint endpoints;	/* of those objects */
	struct ptrma_lock lock;
	bool closed; /* by the user, so events are dropped */
	struct ptrma_cond changed;
	struct ptrma_list events;
	size_t count, limit; /* the limit is for the user's own events */
	struct ptrma_waiter waiter;
	uint8_t err_data[PTRMA_CM_DATA_MAX]; /* for a reader who gives no buffer */
};

static inline struct ptrma_eq *ptrma_eq_of(struct fid *fid)
{
	return container_of(fid, struct ptrma_eq, eq.fid);
}

int ptrma_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **eq,
		  void *context);

/* An error entry if `error`, a positive code, is not 0. -FI_ENOMEM. */
int ptrma_eq_report(struct ptrma_eq *eq, uint32_t type, struct fi_eq_entry entry, int error);

struct ptrma_cm_report {
	uint32_t type;
	int error;
	struct fid *fid;
	struct fi_info *info;		  /* of a request; the EQ then owns it */
	const struct ptrma_cm_data *data; /* may be NULL */
};

/* Made ahead, so that the end of a connection is always told. NULL without memory; free() frees it.
 */
struct ptrma_eq_event *ptrma_eq_new_cm_event(void);
void ptrma_eq_report_cm(struct ptrma_eq *eq, struct ptrma_eq_event *event,
			const struct ptrma_cm_report *report);
/* Drops those of an endpoint that closes, since they point at it. `eq` may be NULL. */
void ptrma_eq_drop_cm(struct ptrma_eq *eq, const struct fid *fid);

/* For a domain or an address vector. *place must be empty. */
int ptrma_eq_get(struct ptrma_eq **place, struct fid *fid);
/* The same for an endpoint, which also keeps the user from closing the EQ. */
int ptrma_eq_bind(struct ptrma_eq **place, struct fid *fid);
/* These undo them. `eq` may be NULL. */
void ptrma_eq_put(struct ptrma_eq *eq);
void ptrma_eq_unbind(struct ptrma_eq *eq);

#endif
