/* SPDX-License-Identifier: MIT */
/* The window object of fi_ext_ptrma.h. */
#ifndef PTRMA_OFI_WIN_H
#define PTRMA_OFI_WIN_H

#include "ofi/ep.h"
#include "ofi/mr.h"

struct ptrma_win_handle;

struct ptrma_win {
	struct fid_ptrma_win win;
	struct ptrma_ofi_ep *ep;
	struct ptrma_list node;	     /* in the endpoint's */
	struct ptrma_window *window; /* NULL once a close has begun */
	struct ptrma_mr *mr;
	bool owns_mr;
	bool unmapped; /* peers cannot map its memory */
	void *base, *allocation;
	struct ptrma_ranges attached;	    /* to a dynamic window */
	struct ptrma_win_mapping *mappings; /* of other members' memory, by address */
	struct ptrma_win_handle *handles;   /* by address */
	atomic_bool has_light_handles;	    /* perhaps */
	atomic_uint threads_in_line;	    /* for a lock, and so on no list of pending calls */
	atomic_uint conflicts;		    /* locks that were found taken */
	int timeout_ms;
	unsigned int (*idle)(struct fid_ptrma_win *win, uint64_t waited_us);
	struct ptrma_cond changed;
};

static inline struct ptrma_win *ptrma_win_of(struct fid *fid)
{
	return container_of(fid, struct ptrma_win, win.fid);
}

extern const struct fi_ptrma_ops_win ptrma_win_ops;

int ptrma_win_open(struct fid_ep *ep, const struct fi_ptrma_win_attr *attr,
		   struct fid_ptrma_win **win, void *context);

int ptrma_win_attach(struct fid_ptrma_win *fid, void *base, size_t len);
int ptrma_win_detach(struct fid_ptrma_win *fid, const void *base);
int ptrma_win_transfer(struct fid_ptrma_win *fid, const struct fi_ptrma_msg *msg, uint64_t flags);
int ptrma_win_lock_query(struct fid_ptrma_win *fid, fi_addr_t target,
			 struct fi_ptrma_lock_state *state);
int ptrma_win_map(struct fid_ptrma_win *fid, fi_addr_t member, void **base, size_t *len);
int ptrma_win_handle(struct fid_ptrma_win *fid, fi_addr_t member, struct fi_ptrma_handle **handle);

/* A wait that polls shared memory. */
struct ptrma_spin {
	bool idles; /* the window's idle function decides how long */
	/* The rest is 0 at first. */
	unsigned int looks;
	uint64_t began, yielded;
	uint64_t waited; /* when the clock was last read */
};

/* For a caller that has found a lock taken: whether other threads are waiting for its CPU. */
bool ptrma_win_is_crowded(struct ptrma_win *win);
/* Between two looks. `soon`: what it waits for is probably running. False if it is to sleep. */
bool ptrma_win_pause(struct ptrma_win *win, struct ptrma_spin *spin, bool soon);

/* The rest need the mutex. */
void ptrma_win_unmap_all(struct ptrma_win *win);
/* Each handle's next operation takes the mutex, and binds it again. */
void ptrma_win_unbind_access(struct ptrma_win *win);
/* For good. */
void ptrma_win_unbind_handles(struct ptrma_win *win);
void ptrma_win_free_handles(struct ptrma_win *win);
int ptrma_win_find_ranks(const struct ptrma_win *win, const fi_addr_t *addrs, size_t count,
			 uint32_t *ranks);
/*
 * Lets go of it meanwhile. False at the window's timeout, which counts from `began` unless that is
 * 0. `for_reply`: only a frame can end the wait, and no counter.
 */
bool ptrma_win_block_until(struct ptrma_win *win, const bool *over, bool for_reply, uint64_t began);
/* Blocks, and lets go of it meanwhile. */
int ptrma_win_flush_all(struct ptrma_win *win);
/* False if no asynchronous call with this context is pending. */
bool ptrma_win_cancel(struct ptrma_ofi_ep *ep, void *context);

#endif
