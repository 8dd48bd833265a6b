/* SPDX-License-Identifier: MIT */
#include "triggered.h"

#include <string.h>

#define DOOR_KEY 1
#define TAG 5
#define MESSAGE UINT64_C(0x6d657373616765)

void rig_open(struct rig *rig)
{
	struct node *node = &rig->node;

	*rig = (struct rig){ .region.len = sizeof(uint64_t) };
	use_link();
	partner_open(&rig->partner, NULL);
	region_open(&rig->region, &rig->partner);

	base_open(node, &(struct base_opts){ .caps = FI_TRIGGER });
	node->tx_cq = cq_open(node);
	node->rx_cq = cq_open(node);
	rig->gate = node->remote_writes = node_counter(node);
	rig->own = node->writes = node_counter(node);
	rig->spare = node_counter(node);
	node->ep = ep_open(node, node->tx_cq, node->rx_cq);
	assert_ok(fi_ep_bind(node->ep, &rig->gate->fid, FI_REMOTE_WRITE));
	assert_ok(fi_ep_bind(node->ep, &rig->own->fid, FI_SEND | FI_RECV | FI_READ | FI_WRITE));
	assert_ok(fi_enable(node->ep));
	rig->mr = word_register(node, &rig->door, DOOR_KEY);
	rig->partner_addr = node_insert(node, &rig->partner.name);
	rig->own_addr = partner_learn(&rig->partner, node->ep);
}

void rig_close(struct rig *rig)
{
	assert_cq_empty(rig->node.tx_cq);
	assert_cq_empty(rig->node.rx_cq);
	region_close(&rig->region);
	CLOSE(rig->mr);
	if (rig->spare)
		CLOSE(rig->spare);
	node_close(&rig->node);
	peer_exit(&rig->partner);
}

void rig_knock(struct rig *rig)
{
	struct order order = { .verb = WRITE, .addr = rig->own_addr, .key = DOOR_KEY };

	assert_ok(-partner_do(&rig->partner, order).err);
}

static void init_atomic(struct work *w, struct rig *rig, uint64_t flags)
{
	struct fi_msg_atomic msg = { .msg_iov = &w->value_ioc,
				     .iov_count = 1,
				     .addr = rig->partner_addr,
				     .rma_iov = &w->remote_ioc,
				     .rma_iov_count = 1,
				     .datatype = FI_UINT64,
				     .op = FI_SUM,
				     .context = &w->deferred.context };
	struct fi_msg_compare compare = { &w->compare_ioc, NULL, 1 };
	struct fi_msg_fetch fetch = { &w->result_ioc, NULL, 1 };
	struct fid_ep *ep = rig->node.ep;

	w->value_ioc = (struct fi_ioc){ &w->value, 1 };
	w->compare_ioc = (struct fi_ioc){ &w->compare, 1 };
	w->result_ioc = (struct fi_ioc){ &w->result, 1 };
	w->remote_ioc = (struct fi_rma_ioc){ 0, 1, rig->region.key };
	if (w->deferred.op_type == FI_OP_ATOMIC) {
		w->op.atomic = (struct fi_op_atomic){ ep, msg, flags };
	} else if (w->deferred.op_type == FI_OP_FETCH_ATOMIC) {
		w->op.fetch = (struct fi_op_fetch_atomic){ ep, msg, fetch, flags };
	} else {
		msg.op = FI_CSWAP;
		w->op.compare = (struct fi_op_compare_atomic){ ep, msg, fetch, compare, flags };
	}
}

void work_init(struct work *w, struct rig *rig, enum fi_op_type type, uint64_t flags)
{
	void *context = &w->deferred.context;
	fi_addr_t addr = rig->partner_addr;
	struct fid_ep *ep = rig->node.ep;

	*w = (struct work){ .deferred = { .op_type = type, .op.msg = &w->op.msg },
			    .iov = { &w->value, sizeof(w->value) },
			    .remote = { 0, sizeof(w->value), rig->region.key } };
	if (type == FI_OP_RECV || type == FI_OP_SEND)
		w->op.msg = (struct fi_op_msg){ ep, { &w->iov, NULL, 1, addr, context, 0 }, flags };
	else if (type == FI_OP_TRECV || type == FI_OP_TSEND)
		w->op.tagged = (struct fi_op_tagged){
			ep, { &w->iov, NULL, 1, addr, TAG, 0, context, 0 }, flags
		};
	else if (type == FI_OP_READ || type == FI_OP_WRITE)
		w->op.rma = (struct fi_op_rma){
			ep, { &w->iov, NULL, 1, addr, &w->remote, 1, context, 0 }, flags
		};
	else
		init_atomic(w, rig, flags);
}

static ssize_t post_triggered(struct work *w, void *context)
{
	struct fi_op_compare_atomic *compare = &w->op.compare;
	struct fi_op_fetch_atomic *fetch = &w->op.fetch;
	struct fi_op_atomic *atomic = &w->op.atomic;
	struct fi_op_tagged *tagged = &w->op.tagged;
	enum fi_op_type type = w->deferred.op_type;
	struct fi_op_msg *msg = &w->op.msg;
	struct fi_op_rma *rma = &w->op.rma;

	switch (type) {
	case FI_OP_RECV:
	case FI_OP_SEND:
		msg->msg.context = context;
		return (type == FI_OP_RECV ? fi_recvmsg : fi_sendmsg)(msg->ep, &msg->msg,
								      msg->flags | FI_TRIGGER);
	case FI_OP_TRECV:
	case FI_OP_TSEND:
		tagged->msg.context = context;
		return (type == FI_OP_TRECV ? fi_trecvmsg : fi_tsendmsg)(
			tagged->ep, &tagged->msg, tagged->flags | FI_TRIGGER);
	case FI_OP_READ:
	case FI_OP_WRITE:
		rma->msg.context = context;
		return (type == FI_OP_READ ? fi_readmsg : fi_writemsg)(rma->ep, &rma->msg,
								       rma->flags | FI_TRIGGER);
	case FI_OP_ATOMIC:
		atomic->msg.context = context;
		return fi_atomicmsg(atomic->ep, &atomic->msg, atomic->flags | FI_TRIGGER);
	case FI_OP_FETCH_ATOMIC:
		fetch->msg.context = context;
		return fi_fetch_atomicmsg(fetch->ep, &fetch->msg, &w->result_ioc, NULL, 1,
					  fetch->flags | FI_TRIGGER);
	default:
		compare->msg.context = context;
		return fi_compare_atomicmsg(compare->ep, &compare->msg, &w->compare_ioc, NULL, 1,
					    &w->result_ioc, NULL, 1, compare->flags | FI_TRIGGER);
	}
}

/* The descriptions of an ordinary call are the caller's again when it returns, so they are wiped.
 */
ssize_t work_trigger(struct work *w, struct fid_cntr *cntr, uint64_t threshold)
{
	ssize_t ret;

	w->trigger.event_type = FI_TRIGGER_THRESHOLD;
	w->trigger.trigger.threshold = (struct fi_trigger_threshold){ cntr, threshold };
	ret = post_triggered(w, &w->trigger);
	memset(&w->op, 0, sizeof(w->op));
	memset(&w->iov, 0, sizeof(*w) - offsetof(struct work, iov));
	return ret;
}

int work_queue(struct work *w, struct rig *rig, struct fid_cntr *cntr, uint64_t threshold)
{
	w->deferred.triggering_cntr = cntr;
	w->deferred.threshold = threshold;
	return fi_control(&rig->node.domain->fid, FI_QUEUE_WORK, &w->deferred);
}

static bool receives(const struct work *w)
{
	return w->deferred.op_type == FI_OP_RECV || w->deferred.op_type == FI_OP_TRECV;
}

void work_supply(struct work *w, struct rig *rig)
{
	struct order order = { .addr = rig->own_addr, .value = MESSAGE, .key = TAG };

	w->value = random_u64();
	w->compare = load_u64(rig->region.model);
	order.verb = w->deferred.op_type == FI_OP_RECV ? SEND : TSEND;
	if (receives(w))
		assert_ok(-partner_do(&rig->partner, order).err);
}

void work_check(struct work *w, struct rig *rig)
{
	struct order order = { .verb = TRECV, .key = TAG };
	enum fi_op_type type = w->deferred.op_type;
	uint8_t *model = rig->region.model;

	if (receives(w))
		assert_int_equal(w->value, MESSAGE);
	if (type == FI_OP_SEND)
		assert_int_equal(partner_receive(&rig->partner), w->value);
	if (type == FI_OP_TSEND)
		assert_int_equal(partner_do(&rig->partner, order).value, w->value);
	if (type == FI_OP_READ)
		assert_int_equal(w->value, load_u64(model));
	if (type == FI_OP_FETCH_ATOMIC || type == FI_OP_COMPARE_ATOMIC)
		assert_int_equal(w->result, load_u64(model));
	if (type == FI_OP_ATOMIC || type == FI_OP_FETCH_ATOMIC)
		add_u64(model, w->value);
	if (type == FI_OP_WRITE || type == FI_OP_COMPARE_ATOMIC)
		memcpy(model, &w->value, sizeof(w->value));
	assert_region(&rig->region);
}

void work_expect_entry(struct work *w, struct rig *rig, void *context, int err)
{
	expect_entry(receives(w) ? rig->node.rx_cq : rig->node.tx_cq, context, err);
}

/* Messages arrive in order, so any other would be received in place of this one. */
void assert_nothing_sent(struct rig *rig)
{
	struct order order = { .addr = rig->partner_addr, .value = random_u64() };

	do_order(&rig->node, &order);
	assert_int_equal(partner_receive(&rig->partner), order.value);
}
