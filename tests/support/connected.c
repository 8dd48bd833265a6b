/* SPDX-License-Identifier: MIT */
#include "connected.h"

#include <string.h>

#include "runner.h"

static const struct node_opts defaults;

struct cm_event cm_next(struct node *node)
{
	_Alignas(8) char bytes[sizeof(struct fi_eq_cm_entry) + 2 * CM_DATA_SIZE];
	const struct fi_eq_cm_entry *entry = (const void *)bytes;
	struct cm_event event = { 0 };
	struct fi_eq_err_entry error = { .err_data = event.data, .err_data_size = CM_DATA_SIZE };
	ssize_t got = fi_eq_sread(node->eq, &event.type, bytes, sizeof(bytes), -1, 0);

	if (got == -FI_EAVAIL) {
		assert_returns(fi_eq_readerr(node->eq, &error, 0), sizeof(error));
		assert_ptr_equal(error.context, error.fid->context);
		event.err = error.err;
		event.fid = error.fid;
		event.len = error.err_data_size;
		return event;
	}
	assert_in_range(got, sizeof(*entry), sizeof(*entry) + CM_DATA_SIZE);
	event.fid = entry->fid;
	event.info = entry->info;
	event.len = (size_t)got - sizeof(*entry);
	memcpy(event.data, entry->data, event.len);
	return event;
}

struct cm_event cm_expect(struct node *node, uint32_t type)
{
	struct cm_event event = cm_next(node);

	assert_ok(-event.err);
	assert_int_equal(event.type, type);
	assert_ptr_equal(event.fid, type == FI_CONNREQ ? &node->pep->fid : &node->ep->fid);
	return event;
}

void assert_no_event(struct node *node)
{
	assert_returns(fi_eq_read(node->eq, &(uint32_t){ 0 }, &(struct fi_eq_cm_entry){ 0 },
				  sizeof(struct fi_eq_cm_entry), 0),
		       -FI_EAGAIN);
}

void do_post_idle_receive(struct node *node, void *arg)
{
	assert_ok(fi_recv(node->ep, NULL, 0, NULL, 0, node));
}

void do_await_shutdown(struct node *node, void *arg)
{
	struct fi_cq_err_entry entry = { 0 };

	cm_expect(node, FI_SHUTDOWN);
	assert_returns(fi_cq_readerr(node->rx_cq, &entry, 0), 1);
	assert_int_equal(entry.err, FI_ECANCELED);
	assert_ptr_equal(entry.op_context, node);
	assert_returns(fi_inject(node->ep, "", 1, 0), -FI_ENOTCONN);
	assert_ok(fi_shutdown(node->ep, 0));
	assert_no_event(node);
	assert_cq_empty(node->rx_cq);
	assert_cq_empty(node->tx_cq);
}

/* Also closes the node's endpoint, and opens its EQ. */
static struct fi_info *prepare(struct node *node, const struct node_opts *opts)
{
	struct fi_info *hints = node_hints(opts), *info;

	if (node->ep)
		assert_ok(fi_close(&node->ep->fid));
	node->ep = NULL;
	if (!node->eq)
		assert_ok(fi_eq_open(node->fabric,
				     &(struct fi_eq_attr){ .wait_obj = FI_WAIT_UNSPEC }, &node->eq,
				     NULL));
	hints->ep_attr->type = FI_EP_MSG;
	hints->caps &= ~(FI_DIRECTED_RECV | FI_SOURCE | FI_SOURCE_ERR);
	if (*opts->auth_key) {
		hints->ep_attr->auth_key = (uint8_t *)strdup(opts->auth_key);
		hints->ep_attr->auth_key_size = strlen(opts->auth_key);
	}
	assert_ok(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info));
	fi_freeinfo(hints);
	return info;
}

void node_open_passive(struct node *node, const struct node_opts *opts)
{
	struct fi_info *info = prepare(node, opts ? opts : &defaults);

	assert_ok(fi_passive_ep(node->fabric, info, &node->pep, NULL));
	fi_freeinfo(info);
	assert_ok(fi_pep_bind(node->pep, &node->eq->fid, 0));
	node->name.len = sizeof(node->name.bytes);
	assert_ok(fi_getname(&node->pep->fid, node->name.bytes, &node->name.len));
}

void node_open_connected(struct node *node, struct fi_info *request, const struct node_opts *opts)
{
	struct fi_info *info = prepare(node, opts ? opts : &defaults);

	assert_ok(node_open_endpoint(node, request ? request : info, opts ? opts : &defaults));
	fi_freeinfo(request);
	fi_freeinfo(info);
}

struct listening {
	struct node_opts opts;
	struct name name;
};

static void do_listen(struct node *node, void *arg)
{
	struct listening *listening = arg;

	node_open_passive(node, &listening->opts);
	assert_ok(fi_listen(node->pep));
	listening->name = node->name;
}

void peer_listen(struct peer *peer, const struct node_opts *opts)
{
	struct listening listening = { .opts = opts ? *opts : defaults };

	peer_call(peer, do_listen, &listening, sizeof(listening));
	peer->name = listening.name;
}

static void do_accept(struct node *node, void *opts)
{
	node_open_connected(node, cm_expect(node, FI_CONNREQ).info, opts);
	assert_ok(fi_accept(node->ep, NULL, 0));
	cm_expect(node, FI_CONNECTED);
	/* The connection needs nothing of it. */
	assert_ok(fi_close(&node->pep->fid));
	node->pep = NULL;
}

void peer_accept(struct peer *peer, const struct node_opts *opts)
{
	struct node_opts copy = opts ? *opts : defaults;

	peer_call(peer, do_accept, &copy, sizeof(copy));
}

void connect_to_peer(struct node *node, struct peer *peer, const struct node_opts *opts)
{
	peer_listen(peer, opts);
	node_open_connected(node, NULL, opts);
	assert_ok(fi_connect(node->ep, peer->name.bytes, NULL, 0));
	peer_accept(peer, opts);
	cm_expect(node, FI_CONNECTED);
}
