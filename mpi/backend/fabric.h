/* SPDX-License-Identifier: MIT */
/* The process's one endpoint, which all windows share. It is opened for the first window. */
#ifndef PTRMA_MPI_FABRIC_H
#define PTRMA_MPI_FABRIC_H

#include "interface.h"

#include <rdma/fi_errno.h>
#include <rdma/fi_ext_ptrma.h>

struct fabric_name {
	char bytes[FI_NAME_MAX];
};

/* These return 0 or a negative libfabric code. */
int fabric_open(int members, struct fabric_name *own, struct failure *failure);
int fabric_address(const struct fabric_name *name, fi_addr_t *address);
int fabric_open_window(const struct fi_ptrma_win_attr *attr, struct fid_ptrma_win **win);
/*
 * 0 if a member of the window answers. Each process is tried only once. Without a window nothing is
 * sent, and the result is positive for one that has not been tried.
 */
int fabric_reach(struct fid_ptrma_win *win, const struct fabric_name *name);

/* Before a call that may connect to every peer. */
void fabric_check_descriptors(void);

/* Makes progress and empties the completion queue, which completes the requests that are due. */
void fabric_poll(void);
/* The same for a post that gave -FI_EAGAIN. It leaves the requests to the next poll. */
void fabric_make_room(void);

/* Serves the peers once, without waiting for another thread. True if one had sent a request. */
bool fabric_serve(void);

/* As fi_ptrma_stats(). False without an endpoint. */
bool fabric_statistics(char *json, size_t len);

/* Only once no window is left. */
void fabric_close(void);

#endif
