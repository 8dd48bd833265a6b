/* SPDX-License-Identifier: MIT */
/* One endpoint with all that it needs, in the calling process. */
#ifndef TESTS_NODE_H
#define TESTS_NODE_H

#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext_ptrma.h>
#include <rdma/fi_rma.h>
#include <stdbool.h>

#include "deprecated.h"

#define API_VERSION FI_VERSION(1, 17)

/* The limits that fi_ptrma(7) states. */
#define INJECT_SIZE 256
#define IOV_LIMIT 4
#define TX_DEPTH ((size_t)1024)
#define CQ_DEPTH ((size_t)4096)

/* Zero is the default of every field. It holds no pointer, as it travels to peers. */
struct node_opts {
	uint64_t caps;	      /* FI_RMA | FI_ATOMIC */
	enum fi_ep_type type; /* FI_EP_RDM; for FI_EP_MSG see connected.h */
	uint64_t op_flags;
	uint64_t counters; /* one each for FI_SEND, _RECV, _READ, _WRITE, _REMOTE_READ, _WRITE */
	size_t tx_size;
	int mr_mode;
	enum fi_threading threading;
	enum fi_progress progress;
	enum fi_av_type av_type;
	enum fi_cq_format cq_format; /* FI_CQ_FORMAT_DATA */
	enum fi_wait_obj wait_obj;   /* FI_WAIT_NONE, on which ptrma sleeps too */
	bool selective;
	bool rx_selective;
	bool no_rx_cq;
	bool one_cq; /* rx_cq is tx_cq */

	uint32_t addr_format;
	char host[48];
	char service[8];
	char auth_key[32];
};

struct name {
	size_t len;
	_Alignas(8) char bytes[64];
};

struct node {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *tx_cq, *rx_cq;
	struct fid_cntr *sends, *receives, *reads, *writes, *remote_reads, *remote_writes;
	struct fid_ep *ep;
	struct fid_eq *eq; /* these two are for connected endpoints */
	struct fid_pep *pep;
	struct name name;
};

/* opts may be NULL throughout. */
struct fi_info *node_hints(const struct node_opts *opts);
void node_open(struct node *node, const struct node_opts *opts);
/* Returns the first error, with everything closed again. */
int node_try_open(struct node *node, const struct node_opts *opts);
/* Opens the endpoint alone, and binds it to the node's CQs and counters, which it opens if need be.
 */
int node_open_endpoint(struct node *node, struct fi_info *info, const struct node_opts *opts);
/* Closes the objects that are not NULL. */
void node_close(struct node *node);

fi_addr_t node_insert(struct node *node, const struct name *name);
struct fid_cntr *node_counter(struct node *node);

/* Sleeps until the next entry. Returns 0, or the positive code of an error entry. */
int cq_next(struct fid_cq *cq, struct fi_cq_err_entry *entry);
/* The same, by polling. */
int cq_poll(struct fid_cq *cq, struct fi_cq_err_entry *entry);

/* The next count entries of the transmit CQ are successes. */
#define await(node, count) await_at(node, count, __FILE__, __LINE__)
/* The next entry has this context and error code, which may be 0. Returns its flags. */
#define await_entry(node, context, err) await_entry_at(node, context, err, __FILE__, __LINE__)
#define assert_cq_empty(cq) \
	assert_returns(fi_cq_read(cq, &(struct fi_cq_err_entry){ 0 }, 1), -FI_EAGAIN)

void await_at(struct node *node, size_t count, const char *file, int line);
uint64_t await_entry_at(struct node *node, void *context, int err, const char *file, int line);

#endif
