/* SPDX-License-Identifier: MIT */
#include "partner.h"

#define CAPS (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_RMA_EVENT | FI_SOURCE)

struct opening {
	struct base_opts opts;
	struct name name;
};

struct learning {
	struct name name;
	fi_addr_t addr;
};

static void open_av(struct node *node, const struct base_opts *opts)
{
	struct fi_av_attr attr = { .type = FI_AV_TABLE,
				   .rx_ctx_bits = opts->rx_ctx_bits,
				   .name = *opts->av_name ? opts->av_name : NULL,
				   .flags = opts->av_flags };

	assert_ok(fi_av_open(node->domain, &attr, &node->av, NULL));
}

void base_open(struct node *node, const struct base_opts *opts)
{
	static const struct base_opts defaults;
	struct fi_info *hints;

	use_link();
	opts = opts ? opts : &defaults;
	hints = node_hints(&(struct node_opts){ .caps = CAPS | opts->caps,
						.addr_format = opts->addr_format,
						.threading = FI_THREAD_SAFE });
	hints->ep_attr->tx_ctx_cnt = opts->tx_ctx_cnt;
	hints->ep_attr->rx_ctx_cnt = opts->rx_ctx_cnt;
	*node = (struct node){ 0 };
	assert_ok(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &node->info));
	fi_freeinfo(hints);
	assert_ok(fi_fabric(node->info->fabric_attr, &node->fabric, NULL));
	assert_ok(fi_domain(node->fabric, node->info, &node->domain, NULL));
	open_av(node, opts);
}

void base_finish(struct node *node)
{
	if (!node->tx_cq)
		node->tx_cq = cq_open(node);
	if (!node->rx_cq)
		node->rx_cq = cq_open(node);
	node->ep = ep_open(node, node->tx_cq, node->rx_cq);
	if (node->remote_writes)
		assert_ok(fi_ep_bind(node->ep, &node->remote_writes->fid, FI_REMOTE_WRITE));
	assert_ok(fi_enable(node->ep));
	node->name = name_of(node->ep);
}

void whole_open(struct node *node, const struct base_opts *opts)
{
	base_open(node, opts);
	base_finish(node);
}

struct fid_cq *cq_open(struct node *node)
{
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC };
	struct fid_cq *cq = NULL;

	assert_ok(fi_cq_open(node->domain, &attr, &cq, NULL));
	return cq;
}

struct fid_eq *eq_open(struct node *node, uint64_t flags)
{
	struct fi_eq_attr attr = { .flags = flags, .wait_obj = FI_WAIT_UNSPEC };
	struct fid_eq *eq = NULL;

	assert_ok(fi_eq_open(node->fabric, &attr, &eq, NULL));
	return eq;
}

struct fid_ep *ep_open(struct node *node, struct fid_cq *tx_cq, struct fid_cq *rx_cq)
{
	struct fid_ep *ep = NULL;

	assert_ok(fi_endpoint(node->domain, node->info, &ep, NULL));
	assert_ok(fi_ep_bind(ep, &node->av->fid, 0));
	if (tx_cq)
		assert_ok(fi_ep_bind(ep, &tx_cq->fid, FI_TRANSMIT));
	if (rx_cq)
		assert_ok(fi_ep_bind(ep, &rx_cq->fid, FI_RECV));
	return ep;
}

struct name name_of(struct fid_ep *ep)
{
	struct name name = { .len = sizeof(name.bytes) };

	assert_ok(fi_getname(&ep->fid, name.bytes, &name.len));
	return name;
}

struct fid_mr *word_register(struct node *node, uint64_t *word, uint64_t key)
{
	struct fid_mr *mr = NULL;

	assert_ok(fi_mr_reg(node->domain, word, sizeof(*word), FI_REMOTE_READ | FI_REMOTE_WRITE, 0,
			    key, 0, &mr, NULL));
	return mr;
}

struct fi_cq_err_entry expect_entry_at(struct fid_cq *cq, void *context, int err, const char *file,
				       int line)
{
	struct fi_cq_err_entry entry;

	check_return(-cq_next(cq, &entry), -err, "the operation", file, line);
	if (entry.op_context != context)
		fail_at(file, line, "the entry has context %p, not %p", entry.op_context, context);
	return entry;
}

static void do_open(struct node *node, void *arg)
{
	struct opening *opening = arg;

	whole_open(node, &opening->opts);
	opening->name = node->name;
}

void partner_open(struct peer *partner, const struct base_opts *opts)
{
	struct opening opening = { 0 };

	if (opts)
		opening.opts = *opts;
	peer_fork(partner);
	peer_call(partner, do_open, &opening, sizeof(opening));
	partner->name = opening.name;
}

static void do_learn(struct node *node, void *arg)
{
	struct learning *learning = arg;

	learning->addr = node_insert(node, &learning->name);
}

fi_addr_t partner_learn(struct peer *partner, struct fid_ep *ep)
{
	struct learning learning = { .name = name_of(ep) };

	peer_call(partner, do_learn, &learning, sizeof(learning));
	return learning.addr;
}

static ssize_t post_order(struct fid_ep *ep, struct order *o)
{
	switch (o->verb) {
	case SEND:
		return fi_send(ep, &o->value, 8, NULL, o->addr, o);
	case TSEND:
		return fi_tsend(ep, &o->value, 8, NULL, o->addr, o->key, o);
	case RECV:
		return fi_recv(ep, &o->value, 8, NULL, FI_ADDR_UNSPEC, o);
	case TRECV:
		return fi_trecv(ep, &o->value, 8, NULL, FI_ADDR_UNSPEC, o->key, 0, o);
	case WRITE:
		return fi_write(ep, &o->value, 8, NULL, o->addr, 0, o->key, o);
	default:
		return fi_writedata(ep, &o->value, 8, NULL, o->value, o->addr, 0, o->key, o);
	}
}

void do_order(struct node *node, void *arg)
{
	struct fi_cq_err_entry entry = { 0 };
	struct order *order = arg;

	assert_ok(post_order(node->ep, order));
	if (order->verb == RECV || order->verb == TRECV) {
		assert_returns(fi_cq_sreadfrom(node->rx_cq, &entry, 1, &order->source, NULL, -1),
			       1);
		assert_int_equal(entry.len, sizeof(order->value));
	} else {
		order->err = cq_next(node->tx_cq, &entry);
	}
	assert_ptr_equal(entry.op_context, order);
}

struct order partner_do(struct peer *partner, struct order order)
{
	peer_call(partner, do_order, &order, sizeof(order));
	return order;
}

void partner_send(struct peer *partner, fi_addr_t addr, uint64_t value)
{
	assert_ok(-partner_do(partner, (struct order){ .addr = addr, .value = value }).err);
}

uint64_t partner_receive(struct peer *partner)
{
	return partner_do(partner, (struct order){ .verb = RECV }).value;
}
