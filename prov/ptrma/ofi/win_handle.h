/* SPDX-License-Identifier: MIT */
/* fi_ptrma_win_handle(3): one member of one window, with all that its calls need looked up. */
#ifndef PTRMA_OFI_WIN_HANDLE_H
#define PTRMA_OFI_WIN_HANDLE_H

#include "ofi/win.h"

struct ptrma_win_handle {
	struct fi_ptrma_handle user;
	struct ptrma_light light;
	struct ptrma_window *window; /* these two are NULL once a close has begun */
	struct ptrma_member *member;
	struct ptrma_handle handle; /* to its memory */
	struct ptrma_win *win;
	fi_addr_t target;
	/* Calls that a light handle would have served. Threads may lose a few. */
	atomic_uint accesses, locks;
	atomic_bool may_be_light; /* a hint, which spares the counting */
	UT_hash_handle hh;
};

static inline struct ptrma_win_handle *ptrma_win_handle_of(struct fi_ptrma_handle *handle)
{
	return container_of(handle, struct ptrma_win_handle, user);
}

/* win_light.c. None needs the mutex, but for the last. */

/* Counts a call in one of the two counts, and makes the member's handles light in time. */
void ptrma_win_handle_used(struct ptrma_win_handle *own, atomic_uint *count);
/* These return false if nothing has happened. */
bool ptrma_win_copy_lightly(const struct ptrma_win_handle *own, void *buf, size_t len,
			    uint64_t addr, bool write);
bool ptrma_win_apply_lightly(const struct ptrma_win_handle *own, unsigned int op,
			     unsigned int datatype, uint64_t addr, const void *operand,
			     void *result);
void ptrma_win_make_handles_heavy(struct ptrma_win *win);
void ptrma_win_make_handles_heavy_locked(struct ptrma_win *win);

/* win_lock.c */
int ptrma_win_lock(struct fid_ptrma_win *fid, fi_addr_t target, uint64_t flags, void *context);
int ptrma_win_unlock(struct fid_ptrma_win *fid, fi_addr_t target, uint64_t flags, void *context);
int ptrma_win_flush(struct fid_ptrma_win *fid, fi_addr_t target, uint64_t flags, void *context);
int ptrma_win_flush_local(struct fid_ptrma_win *fid, fi_addr_t target, uint64_t flags,
			  void *context);
int ptrma_win_handle_lock(struct fi_ptrma_handle *handle, uint64_t flags);
int ptrma_win_handle_unlock(struct fi_ptrma_handle *handle);
int ptrma_win_handle_flush(struct fi_ptrma_handle *handle);

#endif
