/* SPDX-License-Identifier: MIT */
/* The set-up that the examples share. It stands in for a launcher: the ranks are forked. */
#ifndef EXAMPLES_RANKS_H
#define EXAMPLES_RANKS_H

#include <rdma/fi_ext_ptrma.h>
#include <rdma/fi_rma.h>

#define MAX_RANKS 256

/* A rank's fi_addr_t is its number. */
extern size_t rank, ranks;
/* Its completion is selective: the synchronization calls tell when operations are done. */
extern struct fid_ep *ep;
extern struct fid_domain *domain;
/* For both directions, with struct fi_cq_data_entry. */
extern struct fid_cq *cq;

/* Runs body in as many processes as argv[1] says (default: 4). Returns main's exit status. */
int run_ranks(int argc, char **argv, void (*body)(void));

/* Every rank calls these. The memory is zeroed, and peers on this host map it. */
struct fid_ptrma_win *open_window(uint64_t key, size_t len);
void close_window(struct fid_ptrma_win *win);

/* The launcher's barrier, outside libfabric. */
void barrier(void);

_Noreturn void die(const char *what, const char *why);
void check(ssize_t ret, const char *call);
#define CHECK(call) check(call, #call)

#endif
