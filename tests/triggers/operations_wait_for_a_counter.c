/* SPDX-License-Identifier: MIT */
/* Operations with FI_TRIGGER wait for a counter, and then need no call by the application. */
#include <stdio.h>
#include <stdlib.h>

#include "../support/triggered.h"

#define SIGNAL_TAG 9

static void trigger_send(struct work *w, struct rig *rig, uint64_t value, struct fid_cntr *cntr,
			 uint64_t threshold)
{
	work_init(w, rig, FI_OP_SEND, 0);
	w->value = value;
	assert_ok(work_trigger(w, cntr, threshold));
}

/* A second triggered send tells the partner when the first operation has completed. */
static void every_type_fires_unattended(void)
{
	for (enum fi_op_type type = 0; type < TRANSFER_TYPES; type++) {
		struct work w, signal;
		struct rig rig;

		fprintf(stderr, "type %d\n", type);
		rig_open(&rig);
		work_init(&w, &rig, type, 0);
		assert_ok(work_trigger(&w, rig.gate, 2));
		work_init(&signal, &rig, FI_OP_TSEND, 0);
		signal.op.tagged.msg.tag = SIGNAL_TAG;
		assert_ok(work_trigger(&signal, rig.own, 1));

		rig_knock(&rig);
		work_supply(&w, &rig);
		assert_int_equal(fi_cntr_read(rig.own), 0);
		assert_region(&rig.region);
		rig_knock(&rig);
		partner_do(&rig.partner, (struct order){ .verb = TRECV, .key = SIGNAL_TAG });

		work_expect_entry(&w, &rig, &w.trigger, 0);
		work_expect_entry(&signal, &rig, &signal.trigger, 0);
		expect_count(rig.own, 2);
		work_check(&w, &rig);
		rig_close(&rig);
	}
}

static void threshold_that_is_met_fires_at_once(void)
{
	struct work w[2];
	struct rig rig;

	rig_open(&rig);
	trigger_send(&w[0], &rig, 1, rig.spare, 0);
	assert_int_equal(partner_receive(&rig.partner), 1);
	assert_ok(fi_cntr_set(rig.spare, 5));
	trigger_send(&w[1], &rig, 2, rig.spare, 5);
	assert_int_equal(partner_receive(&rig.partner), 2);
	await(&rig.node, 2);
	rig_close(&rig);
}

/* On shm the write completes within its own call, and no later call comes. */
static void own_write_fires_the_next_operation(void)
{
	struct work w;
	struct rig rig;

	rig_open(&rig);
	for (uint64_t n = 1; n <= 3; n++) {
		trigger_send(&w, &rig, n, rig.own, 2 * n - 1);
		assert_ok(fi_inject_write(rig.node.ep, rig.region.model, 8, rig.partner_addr, 0,
					  rig.region.key));
		assert_int_equal(partner_receive(&rig.partner), n);
		expect_entry(rig.node.tx_cq, &w.trigger, 0);
	}
	rig_close(&rig);
}

static void order_is_by_threshold_then_posting(void)
{
	static const uint64_t thresholds[] = { 5, 2, 9, 2, 1, 5, 2, 10 };
	static const uint64_t expected[] = { 4, 1, 3, 6, 0, 5, 2 };
	struct work w[COUNT_OF(thresholds)];
	struct rig rig;

	rig_open(&rig);
	for (size_t i = 0; i < COUNT_OF(w); i++)
		trigger_send(&w[i], &rig, i, rig.spare, thresholds[i]);
	assert_ok(fi_cntr_add(rig.spare, 9));
	for (size_t i = 0; i < COUNT_OF(expected); i++)
		assert_int_equal(partner_receive(&rig.partner), expected[i]);
	await(&rig.node, COUNT_OF(expected));
	assert_nothing_sent(&rig);
	rig_close(&rig);
}

static void errors_count_towards_the_threshold(void)
{
	struct work failing, w;
	struct rig rig;

	rig_open(&rig);
	trigger_send(&w, &rig, 42, rig.own, 2);
	work_init(&failing, &rig, FI_OP_WRITE, 0);
	failing.remote.key = 99;
	assert_ok(work_trigger(&failing, rig.own, 1));
	assert_ok(fi_cntr_add(rig.own, 1));
	assert_int_equal(partner_receive(&rig.partner), 42);
	expect_entry(rig.node.tx_cq, &failing.trigger, FI_ENOKEY);
	expect_entry(rig.node.tx_cq, &w.trigger, 0);
	assert_int_equal(fi_cntr_readerr(rig.own), 1);
	rig_close(&rig);
}

static void run_many(uint64_t step)
{
	const size_t count = 2 * CQ_DEPTH;
	struct work *w = calloc(count, sizeof(*w));
	struct rig rig;

	assert_non_null(w);
	rig_open(&rig);
	for (size_t i = 0; i < count; i++) {
		work_init(&w[i], &rig, FI_OP_FETCH_ATOMIC, 0);
		w[i].value = 1;
		assert_ok(work_trigger(&w[i], rig.own, 1 + i * step));
	}
	assert_ok(fi_cntr_add(rig.own, 1));
	for (size_t i = 0; i < count; i++) {
		expect_entry(rig.node.tx_cq, &w[i].trigger, 0);
		assert_int_equal(w[i].result, load_u64(rig.region.model));
		add_u64(rig.region.model, 1);
	}
	rig_close(&rig);
	free(w);
}

/* More than the transmit queue and the CQ hold: there is no caller to give -FI_EAGAIN to. */
static void burst_waits_for_room(void)
{
	run_many(0);
}

static void chain_runs_to_its_end(void)
{
	run_many(1);
}

static void cancel_withdraws_what_has_not_fired(void)
{
	struct work w, kept;
	struct rig rig;

	rig_open(&rig);
	trigger_send(&kept, &rig, 42, rig.spare, 1);
	for (enum fi_op_type type = 0; type < TRANSFER_TYPES; type++) {
		work_init(&w, &rig, type, 0);
		w.value = 1;
		assert_ok(work_trigger(&w, rig.spare, 1));
		assert_ok(fi_cancel(&rig.node.ep->fid, &w.trigger));
		work_expect_entry(&w, &rig, &w.trigger, FI_ECANCELED);
	}
	assert_ok(fi_cntr_add(rig.spare, 1));
	assert_int_equal(partner_receive(&rig.partner), 42);
	expect_entry(rig.node.tx_cq, &kept.trigger, 0);
	assert_nothing_sent(&rig);
	rig_close(&rig);
}

static void canceled_multi_receive_is_released(void)
{
	struct work w;
	struct rig rig;

	rig_open(&rig);
	for (int round = 0; round < 2; round++) {
		work_init(&w, &rig, FI_OP_RECV, FI_MULTI_RECV);
		assert_ok(work_trigger(&w, rig.spare, 1));
		assert_ok(fi_cancel(&rig.node.ep->fid, &w.trigger));
		assert_true(expect_entry(rig.node.rx_cq, &w.trigger, FI_ECANCELED).flags &
			    FI_MULTI_RECV);
	}
	rig_close(&rig);
}

/* FI_INJECT gives the buffer back at once, and a trigger reads it later. */
static void inject_cannot_wait_for_a_trigger(void)
{
	struct work w;
	struct rig rig;

	rig_open(&rig);
	work_init(&w, &rig, FI_OP_SEND, FI_INJECT);
	assert_returns(work_trigger(&w, rig.spare, 1), -FI_EBADFLAGS);
	work_init(&w, &rig, FI_OP_WRITE, FI_INJECT);
	assert_returns(work_queue(&w, &rig, rig.spare, 1), -FI_EBADFLAGS);
	rig_close(&rig);
}

static void closed_counter_drops_its_operations(void)
{
	struct work w;
	struct rig rig;

	rig_open(&rig);
	trigger_send(&w, &rig, 42, rig.spare, 1);
	CLOSE(rig.spare);
	rig.spare = NULL;
	assert_nothing_sent(&rig);
	rig_close(&rig);
}

static void closed_endpoint_drops_its_operations(void)
{
	struct work dropped[TRANSFER_TYPES], kept;
	struct fid_ep *ep;
	struct rig rig;

	rig_open(&rig);
	ep = ep_open(&rig.node, rig.node.tx_cq, rig.node.rx_cq);
	assert_ok(fi_enable(ep));
	for (enum fi_op_type type = 0; type < TRANSFER_TYPES; type++) {
		work_init(&dropped[type], &rig, type, 0);
		dropped[type].op.msg.ep = ep;
		dropped[type].value = 1;
		assert_ok(work_trigger(&dropped[type], rig.spare, 1));
	}
	trigger_send(&kept, &rig, 42, rig.spare, 1);
	CLOSE(ep);
	assert_ok(fi_cntr_add(rig.spare, 1));
	assert_int_equal(partner_receive(&rig.partner), 42);
	expect_entry(rig.node.tx_cq, &kept.trigger, 0);
	rig_close(&rig);
}

static void address_that_has_gone_gives_an_error_entry(void)
{
	struct work w;
	struct rig rig;

	rig_open(&rig);
	trigger_send(&w, &rig, 42, rig.spare, 1);
	assert_ok(fi_av_remove(rig.node.av, &rig.partner_addr, 1, 0));
	assert_ok(fi_cntr_add(rig.spare, 1));
	expect_entry(rig.node.tx_cq, &w.trigger, FI_EHOSTUNREACH);
	assert_int_equal(fi_cntr_readerr(rig.own), 1);
	rig_close(&rig);
}

static void malformed_trigger_is_refused(void)
{
	struct node other;
	struct work w;
	struct rig rig;

	rig_open(&rig);
	base_open(&other, NULL);
	other.writes = node_counter(&other);
	for (enum fi_op_type type = 0; type < TRANSFER_TYPES; type++) {
		work_init(&w, &rig, type, 0);
		assert_returns(work_trigger(&w, NULL, 1), -FI_EINVAL);
		work_init(&w, &rig, type, 0);
		assert_returns(work_trigger(&w, other.writes, 1), -FI_EINVAL);
	}
	work_init(&w, &rig, FI_OP_SEND, 0);
	w.op.msg.msg.context = NULL;
	assert_returns(fi_sendmsg(rig.node.ep, &w.op.msg.msg, FI_TRIGGER), -FI_EINVAL);
	w.op.msg.msg.context = &w.trigger;
	w.trigger.event_type = FI_TRIGGER_XPU;
	assert_true(fi_sendmsg(rig.node.ep, &w.op.msg.msg, FI_TRIGGER) < 0);
	w.op.msg.msg.iov_count = IOV_LIMIT + 1;
	assert_returns(work_trigger(&w, rig.spare, 1), -FI_EINVAL);
	node_close(&other);
	rig_close(&rig);
}

int main(int argc, char **argv)
{
	static const struct variant_test tests[] = {
		OVER(LINKS, every_type_fires_unattended),
		OVER(LINKS, threshold_that_is_met_fires_at_once),
		OVER(LINKS, own_write_fires_the_next_operation),
		OVER(LINKS, order_is_by_threshold_then_posting),
		OVER(LINKS, errors_count_towards_the_threshold),
		OVER(LINKS, burst_waits_for_room),
		OVER(LINKS, chain_runs_to_its_end),
		OVER(ONCE, cancel_withdraws_what_has_not_fired),
		OVER(ONCE, canceled_multi_receive_is_released),
		OVER(ONCE, inject_cannot_wait_for_a_trigger),
		OVER(ONCE, closed_counter_drops_its_operations),
		OVER(ONCE, closed_endpoint_drops_its_operations),
		OVER(ONCE, address_that_has_gone_gives_an_error_entry),
		OVER(ONCE, malformed_trigger_is_refused),
	};

	return run_variants(argc, argv, tests, COUNT_OF(tests));
}
