/* SPDX-License-Identifier: MIT */
#include "node.h"

#include <sched.h>
#include <string.h>

#include "runner.h"

static const struct node_opts defaults;

struct fi_info *node_hints(const struct node_opts *opts)
{
	struct fi_info *hints = fi_allocinfo();

	if (!hints)
		fail_test("no memory for hints");
	opts = opts ? opts : &defaults;
	hints->caps = opts->caps ? opts->caps : FI_RMA | FI_ATOMIC;
	hints->addr_format = opts->addr_format;
	hints->fabric_attr->prov_name = strdup("ptrma");
	hints->ep_attr->type = opts->type ? opts->type : FI_EP_RDM;
	hints->tx_attr->op_flags = opts->op_flags;
	hints->tx_attr->size = opts->tx_size;
	hints->domain_attr->mr_mode = opts->mr_mode;
	hints->domain_attr->threading = opts->threading;
	hints->domain_attr->data_progress = opts->progress;
	hints->domain_attr->av_type = opts->av_type;
	return hints;
}

static const char *unless_empty(const char *text)
{
	return *text ? text : NULL;
}

static int open_domain(struct node *node, const struct node_opts *opts)
{
	struct fi_info *hints = node_hints(opts);
	int ret;

	ret = fi_getinfo(API_VERSION, unless_empty(opts->host), unless_empty(opts->service),
			 *opts->host || *opts->service ? FI_SOURCE : 0, hints, &node->info);
	fi_freeinfo(hints);
	if (ret)
		return ret;
	if (*opts->auth_key) {
		node->info->ep_attr->auth_key = (uint8_t *)strdup(opts->auth_key);
		node->info->ep_attr->auth_key_size = strlen(opts->auth_key);
	}
	assert_ok(fi_fabric(node->info->fabric_attr, &node->fabric, NULL));
	return fi_domain(node->fabric, node->info, &node->domain, NULL);
}

static struct fid_cntr *open_counter(struct node *node, enum fi_wait_obj wait_obj)
{
	struct fi_cntr_attr attr = { .events = FI_CNTR_EVENTS_COMP, .wait_obj = wait_obj };
	struct fid_cntr *cntr = NULL;

	assert_ok(fi_cntr_open(node->domain, &attr, &cntr, NULL));
	return cntr;
}

struct fid_cntr *node_counter(struct node *node)
{
	return open_counter(node, FI_WAIT_UNSPEC);
}

static void bind_counter(struct node *node, struct fid_cntr **cntr, const struct node_opts *opts,
			 uint64_t flag)
{
	if (!(opts->counters & flag))
		return;
	if (!*cntr)
		*cntr = open_counter(node, opts->wait_obj);
	assert_ok(fi_ep_bind(node->ep, &(*cntr)->fid, flag));
}

static void bind_cq(struct node *node, struct fid_cq **cq, const struct node_opts *opts,
		    uint64_t flags)
{
	struct fi_cq_attr attr = { .format = opts->cq_format ? opts->cq_format : FI_CQ_FORMAT_DATA,
				   .wait_obj = opts->wait_obj };

	if (!*cq)
		assert_ok(fi_cq_open(node->domain, &attr, cq, NULL));
	assert_ok(fi_ep_bind(node->ep, &(*cq)->fid, flags));
}

int node_open_endpoint(struct node *node, struct fi_info *info, const struct node_opts *opts)
{
	struct fi_av_attr av_attr = { .type = opts->av_type ? opts->av_type : FI_AV_TABLE };
	uint64_t rx_flags = FI_RECV | (opts->rx_selective ? FI_SELECTIVE_COMPLETION : 0);
	int ret = fi_endpoint(node->domain, info, &node->ep, node);

	if (ret)
		return ret;
	if (info->ep_attr->type != FI_EP_MSG)
		assert_ok(fi_av_open(node->domain, &av_attr, &node->av, NULL));
	assert_ok(fi_ep_bind(
		node->ep, info->ep_attr->type == FI_EP_MSG ? &node->eq->fid : &node->av->fid, 0));
	bind_cq(node, &node->tx_cq, opts,
		FI_TRANSMIT | (opts->selective ? FI_SELECTIVE_COMPLETION : 0));
	if (opts->one_cq)
		node->rx_cq = node->tx_cq;
	if (opts->one_cq || !opts->no_rx_cq)
		bind_cq(node, &node->rx_cq, opts, rx_flags);
	bind_counter(node, &node->sends, opts, FI_SEND);
	bind_counter(node, &node->receives, opts, FI_RECV);
	bind_counter(node, &node->reads, opts, FI_READ);
	bind_counter(node, &node->writes, opts, FI_WRITE);
	bind_counter(node, &node->remote_reads, opts, FI_REMOTE_READ);
	bind_counter(node, &node->remote_writes, opts, FI_REMOTE_WRITE);
	return fi_enable(node->ep);
}

int node_try_open(struct node *node, const struct node_opts *opts)
{
	int ret;

	opts = opts ? opts : &defaults;
	*node = (struct node){ .name.len = sizeof(node->name.bytes) };
	ret = open_domain(node, opts);
	if (!ret)
		ret = node_open_endpoint(node, node->info, opts);
	if (!ret)
		ret = fi_getname(&node->ep->fid, node->name.bytes, &node->name.len);
	if (ret)
		node_close(node);
	return ret;
}

void node_open(struct node *node, const struct node_opts *opts)
{
	assert_ok(node_try_open(node, opts));
}

#define CLOSE(object)                                        \
	do {                                                 \
		if (object)                                  \
			assert_ok(fi_close(&(object)->fid)); \
	} while (0)

void node_close(struct node *node)
{
	CLOSE(node->ep);
	CLOSE(node->pep);
	CLOSE(node->eq);
	CLOSE(node->sends);
	CLOSE(node->receives);
	CLOSE(node->reads);
	CLOSE(node->writes);
	CLOSE(node->remote_reads);
	CLOSE(node->remote_writes);
	CLOSE(node->tx_cq);
	if (node->rx_cq != node->tx_cq)
		CLOSE(node->rx_cq);
	CLOSE(node->av);
	CLOSE(node->domain);
	CLOSE(node->fabric);
	fi_freeinfo(node->info);
	*node = (struct node){ 0 };
}

fi_addr_t node_insert(struct node *node, const struct name *name)
{
	fi_addr_t addr = FI_ADDR_NOTAVAIL;

	if (!node->av)
		fail_test("a connected endpoint has no address vector; is this an RDM_TEST?");
	assert_returns(fi_av_insert(node->av, name->bytes, 1, &addr, 0, NULL), 1);
	return addr;
}

/* Every CQ format is a prefix of the error entry, which therefore serves for all. */
static int finish_read(struct fid_cq *cq, struct fi_cq_err_entry *entry, ssize_t ret)
{
	if (ret != -FI_EAVAIL) {
		assert_returns(ret, 1);
		return 0;
	}
	/* Another thread may have been quicker. */
	ret = fi_cq_readerr(cq, entry, 0);
	if (ret == -FI_EAGAIN)
		return -FI_EAGAIN;
	assert_returns(ret, 1);
	assert_true(entry->err > 0);
	return entry->err;
}

int cq_next(struct fid_cq *cq, struct fi_cq_err_entry *entry)
{
	int err;

	*entry = (struct fi_cq_err_entry){ 0 };
	do
		err = finish_read(cq, entry, fi_cq_sread(cq, entry, 1, NULL, -1));
	while (err == -FI_EAGAIN);
	return err;
}

int cq_poll(struct fid_cq *cq, struct fi_cq_err_entry *entry)
{
	*entry = (struct fi_cq_err_entry){ 0 };
	for (unsigned int tries = 1;; tries++) {
		ssize_t ret = fi_cq_read(cq, entry, 1);
		int err = ret == -FI_EAGAIN ? -FI_EAGAIN : finish_read(cq, entry, ret);

		if (err != -FI_EAGAIN)
			return err;
		/* The target may need this CPU. */
		if (tries % 1024 == 0)
			sched_yield();
	}
}

void await_at(struct node *node, size_t count, const char *file, int line)
{
	struct fi_cq_err_entry entry;

	while (count--)
		check_return(-cq_next(node->tx_cq, &entry), 0, "the operation", file, line);
}

uint64_t await_entry_at(struct node *node, void *context, int err, const char *file, int line)
{
	struct fi_cq_err_entry entry;

	check_return(-cq_next(node->tx_cq, &entry), -err, "the operation", file, line);
	if (entry.op_context != context)
		fail_at(file, line, "the entry has context %p, not %p", entry.op_context, context);
	return entry.flags;
}
