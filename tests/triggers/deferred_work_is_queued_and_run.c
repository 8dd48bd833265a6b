/* SPDX-License-Identifier: MIT */
/* The domain's queue of deferred work. */
#include <stdio.h>
#include <stdlib.h>

#include "../support/triggered.h"
#include "../support/waiting.h"

#define SIGNAL_TAG 9

static int control(struct rig *rig, int command, void *arg)
{
	return fi_control(&rig->node.domain->fid, command, arg);
}

static void init_counting(struct work *w, enum fi_op_type type, struct fid_cntr *cntr,
			  uint64_t value)
{
	*w = (struct work){ .deferred = { .op_type = type, .op.cntr = &w->op.cntr },
			    .op.cntr = { cntr, value } };
}

static void queue_add(struct work *w, struct rig *rig, uint64_t value, struct fid_cntr *cntr,
		      uint64_t threshold)
{
	init_counting(w, FI_OP_CNTR_ADD, rig->own, value);
	assert_ok(work_queue(w, rig, cntr, threshold));
}

/* A deferred send tells the partner when the work has completed. */
static void check_every_type(uint64_t flags)
{
	struct work w[TRANSFER_TYPES], signals[TRANSFER_TYPES];
	struct rig rig;

	rig_open(&rig);
	for (enum fi_op_type type = 0; type < TRANSFER_TYPES; type++) {
		fprintf(stderr, "type %d\n", type);
		work_init(&w[type], &rig, type, flags);
		w[type].deferred.completion_cntr = rig.spare;
		assert_ok(work_queue(&w[type], &rig, rig.gate, 2 * type + 2));
		work_init(&signals[type], &rig, FI_OP_TSEND, 0);
		signals[type].op.tagged.msg.tag = SIGNAL_TAG;
		assert_ok(work_queue(&signals[type], &rig, rig.spare, type + 1));

		rig_knock(&rig);
		work_supply(&w[type], &rig);
		assert_int_equal(fi_cntr_read(rig.spare), type);
		rig_knock(&rig);
		partner_do(&rig.partner, (struct order){ .verb = TRECV, .key = SIGNAL_TAG });

		expect_count(rig.spare, type + 1);
		assert_int_equal(fi_cntr_read(rig.own), flags ? type + 1 : 0);
		if (flags)
			work_expect_entry(&w[type], &rig, &w[type].deferred.context, 0);
		work_check(&w[type], &rig);
	}
	assert_nothing_sent(&rig);
	rig_close(&rig);
}

static void every_type_runs_unattended_and_silently(void)
{
	check_every_type(0);
}

static void every_type_reports_if_asked(void)
{
	check_every_type(FI_COMPLETION);
}

static void counters_are_set_and_added_to(void)
{
	struct work set, add, signal;
	struct rig rig;

	rig_open(&rig);
	assert_ok(fi_cntr_set(rig.own, 3));
	queue_add(&add, &rig, 5, rig.gate, 2);
	init_counting(&set, FI_OP_CNTR_SET, rig.own, 100);
	assert_ok(work_queue(&set, &rig, rig.gate, 1));
	work_init(&signal, &rig, FI_OP_SEND, 0);
	signal.value = 42;
	assert_ok(work_queue(&signal, &rig, rig.own, 105));

	rig_knock(&rig);
	expect_count(rig.own, 100);
	rig_knock(&rig);
	assert_int_equal(partner_receive(&rig.partner), 42);
	expect_count(rig.own, 105);
	rig_close(&rig);
}

/* Each link fires the next, which must not nest. */
static void counter_drives_itself(void)
{
	const size_t count = 50000;
	struct work *w = calloc(count, sizeof(*w));
	struct rig rig;

	assert_non_null(w);
	rig_open(&rig);
	for (size_t i = 0; i < count; i++)
		queue_add(&w[i], &rig, 1, rig.own, i + 1);
	assert_ok(fi_cntr_add(rig.own, 1));
	expect_count(rig.own, count + 1);
	rig_close(&rig);
	free(w);
}

static void work_wakes_a_sleeper(void)
{
	struct work w;
	struct rig rig;

	rig_open(&rig);
	queue_add(&w, &rig, 7, rig.gate, 1);
	assert_ok(trywait(rig.node.fabric, &rig.own->fid));
	rig_knock(&rig);
	await_readable(&rig.own->fid);
	assert_int_equal(fi_cntr_read(rig.own), 7);
	rig_close(&rig);
}

static void failure_is_reported_unasked(void)
{
	struct work w;
	struct rig rig;

	rig_open(&rig);
	work_init(&w, &rig, FI_OP_WRITE, 0);
	w.remote.key = 99;
	w.deferred.completion_cntr = rig.spare;
	assert_ok(work_queue(&w, &rig, rig.gate, 1));
	rig_knock(&rig);
	expect_entry(rig.node.tx_cq, &w.deferred.context, FI_ENOKEY);
	assert_int_equal(fi_cntr_readerr(rig.spare), 1);
	assert_int_equal(fi_cntr_read(rig.spare), 0);
	rig_close(&rig);
}

/* Each piece adds a bit of its own, so the sum tells which have run. */
static void cancel_takes_one_piece(void)
{
	struct work w[3];
	struct rig rig;

	rig_open(&rig);
	for (size_t i = 0; i < COUNT_OF(w); i++)
		queue_add(&w[i], &rig, 1 << i, rig.spare, 1);
	assert_ok(control(&rig, FI_CANCEL_WORK, &w[1].deferred));
	assert_returns(control(&rig, FI_CANCEL_WORK, &w[1].deferred), -FI_ENOENT);
	assert_ok(fi_cntr_add(rig.spare, 1));
	expect_count(rig.own, 5);
	assert_returns(control(&rig, FI_CANCEL_WORK, &w[0].deferred), -FI_ENOENT);

	assert_ok(work_queue(&w[1], &rig, rig.spare, 1));
	expect_count(rig.own, 7);
	rig_close(&rig);
}

/* FI_CANCEL_WORK comes too late for it, and no message may ever come. */
static void receive_that_has_fired_can_be_canceled(void)
{
	struct work w;
	struct rig rig;

	rig_open(&rig);
	work_init(&w, &rig, FI_OP_TRECV, 0);
	w.deferred.completion_cntr = rig.spare;
	assert_ok(work_queue(&w, &rig, rig.gate, 0));
	assert_returns(control(&rig, FI_CANCEL_WORK, &w.deferred), -FI_ENOENT);
	assert_ok(fi_cancel(&rig.node.ep->fid, &w.deferred.context));
	expect_entry(rig.node.rx_cq, &w.deferred.context, FI_ECANCELED);
	assert_int_equal(fi_cntr_readerr(rig.spare), 1);
	rig_close(&rig);
}

static void flush_takes_one_counters_work_or_all(void)
{
	struct work w[5], triggered;
	struct rig rig;

	rig_open(&rig);
	queue_add(&w[0], &rig, 1, rig.spare, 1);
	queue_add(&w[1], &rig, 2, rig.gate, 1);
	assert_ok(control(&rig, FI_FLUSH_WORK, rig.spare));
	assert_ok(fi_cntr_add(rig.spare, 1));
	assert_ok(fi_cntr_add(rig.gate, 1));
	expect_count(rig.own, 2);

	/* A triggered operation is the endpoint's, not the queue's. */
	queue_add(&w[2], &rig, 4, rig.spare, 2);
	queue_add(&w[3], &rig, 8, rig.gate, 2);
	work_init(&triggered, &rig, FI_OP_READ, 0);
	assert_ok(work_trigger(&triggered, rig.gate, 2));
	assert_ok(control(&rig, FI_FLUSH_WORK, NULL));
	queue_add(&w[4], &rig, 16, rig.gate, 2);
	assert_ok(fi_cntr_add(rig.spare, 1));
	assert_ok(fi_cntr_add(rig.gate, 1));
	expect_count(rig.own, 2 + 1 + 16);
	expect_entry(rig.node.tx_cq, &triggered.trigger, 0);
	rig_close(&rig);
}

static void work_holds_the_counters_that_it_changes(void)
{
	struct work add, receive;
	struct rig rig;

	rig_open(&rig);
	init_counting(&add, FI_OP_CNTR_ADD, rig.spare, 1);
	assert_ok(work_queue(&add, &rig, rig.gate, 1));
	assert_busy(rig.spare);
	assert_ok(control(&rig, FI_CANCEL_WORK, &add.deferred));

	/* Also between firing and completion. */
	work_init(&receive, &rig, FI_OP_RECV, 0);
	receive.deferred.completion_cntr = rig.spare;
	assert_ok(work_queue(&receive, &rig, rig.gate, 1));
	assert_busy(rig.spare);
	rig_knock(&rig);
	assert_busy(rig.spare);
	partner_send(&rig.partner, rig.own_addr, 42);
	expect_count(rig.spare, 1);
	assert_int_equal(receive.value, 42);
	rig_close(&rig);
}

/* One piece has not fired, one is a posted receive, and one waits for the partner to match it. */
static void closed_endpoint_lets_go_of_counters(void)
{
	struct work w[3];
	struct rig rig;

	rig_open(&rig);
	work_init(&w[0], &rig, FI_OP_WRITE, 0);
	work_init(&w[1], &rig, FI_OP_RECV, 0);
	work_init(&w[2], &rig, FI_OP_TSEND, FI_MATCH_COMPLETE);
	for (size_t i = 0; i < COUNT_OF(w); i++) {
		w[i].deferred.completion_cntr = rig.spare;
		assert_ok(work_queue(&w[i], &rig, rig.gate, !i));
	}
	assert_nothing_sent(&rig);
	CLOSE(rig.node.ep);
	rig.node.ep = NULL;
	assert_ok(fi_cntr_add(rig.gate, 1));
	assert_int_equal(fi_cntr_read(rig.spare), 0);
	rig_close(&rig);
}

static void closed_counter_drops_the_work_on_itself(void)
{
	struct work add, send;
	struct rig rig;

	rig_open(&rig);
	init_counting(&add, FI_OP_CNTR_ADD, rig.spare, 1);
	assert_ok(work_queue(&add, &rig, rig.spare, 1));
	work_init(&send, &rig, FI_OP_SEND, 0);
	send.deferred.completion_cntr = rig.own;
	assert_ok(work_queue(&send, &rig, rig.spare, 1));
	CLOSE(rig.spare);
	rig.spare = NULL;
	assert_nothing_sent(&rig);
	rig_close(&rig);
}

static void refused_close_drops_nothing(void)
{
	struct work w;
	struct rig rig;

	rig_open(&rig);
	queue_add(&w, &rig, 7, rig.gate, 1);
	assert_busy(rig.gate);
	rig_knock(&rig);
	expect_count(rig.own, 7);
	rig_close(&rig);
}

/* It could be neither canceled nor flushed through the domain that took it. */
static void work_of_another_domain_is_refused(void)
{
	struct node other;
	struct work w;
	struct rig rig;

	rig_open(&rig);
	base_open(&other, NULL);
	work_init(&w, &rig, FI_OP_SEND, 0);
	w.deferred.triggering_cntr = rig.gate;
	assert_returns(fi_control(&other.domain->fid, FI_QUEUE_WORK, &w.deferred), -FI_EINVAL);
	node_close(&other);
	rig_close(&rig);
}

static void malformed_work_is_refused(void)
{
	struct work w;
	struct rig rig;

	rig_open(&rig);
	assert_returns(control(&rig, FI_QUEUE_WORK, NULL), -FI_EINVAL);
	assert_true(control(&rig, FI_CANCEL_WORK, NULL) < 0);
	work_init(&w, &rig, FI_OP_SEND, 0);
	assert_returns(work_queue(&w, &rig, NULL, 0), -FI_EINVAL);
	w.op.msg.ep = NULL;
	assert_returns(work_queue(&w, &rig, rig.gate, 0), -FI_EINVAL);
	w.deferred.op.msg = NULL;
	assert_returns(work_queue(&w, &rig, rig.gate, 0), -FI_EINVAL);

	init_counting(&w, FI_OP_CNTR_ADD + 50, rig.own, 1);
	assert_returns(work_queue(&w, &rig, rig.gate, 0), -FI_ENOSYS);
	init_counting(&w, FI_OP_CNTR_ADD, NULL, 1);
	assert_returns(work_queue(&w, &rig, rig.gate, 0), -FI_EINVAL);
	init_counting(&w, FI_OP_CNTR_ADD, rig.own, 1);
	w.deferred.completion_cntr = rig.spare;
	assert_returns(work_queue(&w, &rig, rig.gate, 0), -FI_EINVAL);
	assert_int_equal(fi_cntr_read(rig.own), 0);
	rig_close(&rig);
}

int main(int argc, char **argv)
{
	static const struct variant_test tests[] = {
		OVER(LINKS, every_type_runs_unattended_and_silently),
		OVER(LINKS, every_type_reports_if_asked),
		OVER(LINKS, counters_are_set_and_added_to),
		OVER(ONCE, counter_drives_itself),
		OVER(LINKS, work_wakes_a_sleeper),
		OVER(LINKS, failure_is_reported_unasked),
		OVER(ONCE, cancel_takes_one_piece),
		OVER(ONCE, receive_that_has_fired_can_be_canceled),
		OVER(ONCE, flush_takes_one_counters_work_or_all),
		OVER(ONCE, work_holds_the_counters_that_it_changes),
		OVER(LINKS, closed_endpoint_lets_go_of_counters),
		OVER(ONCE, closed_counter_drops_the_work_on_itself),
		OVER(ONCE, refused_close_drops_nothing),
		OVER(ONCE, work_of_another_domain_is_refused),
		OVER(ONCE, malformed_work_is_refused),
	};

	return run_variants(argc, argv, tests, COUNT_OF(tests));
}
