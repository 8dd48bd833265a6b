/* SPDX-License-Identifier: MIT */
/* Completion of messages by counter and on request, and endpoints as OpenSHMEM sets them up. */
#include <stdlib.h>
#include <string.h>

#include "../support/mail.h"

struct tally {
	uint64_t done, failed;
};

/* Reading the errors first lets the wait pass them. */
static void assert_tally(struct fid_cntr *cntr, struct tally tally)
{
	assert_int_equal(fi_cntr_readerr(cntr), tally.failed);
	assert_ok(fi_cntr_wait(cntr, tally.done, -1));
	assert_int_equal(fi_cntr_read(cntr), tally.done);
}

static void do_check_receives(struct node *node, void *tally)
{
	assert_tally(node->receives, *(struct tally *)tally);
}

static void assert_receives(struct pair *p, uint64_t done, uint64_t failed)
{
	peer_call(&p->target, do_check_receives, &(struct tally){ done, failed },
		  sizeof(struct tally));
}

static void do_check_no_remote_access(struct node *node, void *arg)
{
	assert_int_equal(fi_cntr_read(node->remote_reads), 0);
	assert_int_equal(fi_cntr_read(node->remote_writes), 0);
}

/* MPICH asserts that its RMA counter is never ahead, so the read of a rendezvous must not show. */
static void messages_tick_their_own_counters_once(void)
{
	static const struct letter letters[] = { { .len = 8 },
						 { .len = 8, .form = FORM_INJECT },
						 { .len = LARGE, .untagged = true },
						 { .len = LARGE, .cuts = { 2, { 5, 9000 } } } };
	uint64_t counters =
		FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
	struct pair p;

	mail_open(&p, &(struct node_opts){ .counters = counters });
	for (size_t i = 0; i < COUNT_OF(letters); i++) {
		mail_exchange(&p, letters[i],
			      (struct receive){ .len = LARGE, .untagged = letters[i].untagged },
			      true);
		assert_tally(p.origin.sends, (struct tally){ i + 1, 0 });
		assert_receives(&p, i + 1, 0);
	}
	assert_tally(p.origin.reads, (struct tally){ 0, 0 });
	assert_tally(p.origin.writes, (struct tally){ 0, 0 });
	do_check_no_remote_access(&p.origin, NULL);
	peer_call(&p.target, do_check_no_remote_access, NULL, 0);
	mail_close(&p);
}

static void only_failures_and_requests_write_entries(void)
{
	struct receive cut = { .len = 1 }, canceled = { .len = 1 }, peek = { .flags = FI_PEEK };
	struct letter last = { .len = 8 };
	struct arrival arrival;
	struct pair p;

	mail_open(&p, &(struct node_opts){ .selective = true,
					   .rx_selective = true,
					   .counters = FI_SEND | FI_RECV });
	for (size_t i = 0; i < 4; i++) {
		struct letter letter = { i % 2 ? LARGE : 8, .form = i / 2 ? FORM_PLAIN : FORM_MSG };
		struct receive receive = { letter.len, .form = letter.form };

		receive_post(&p, &receive);
		letter_send(&p, &letter);
		assert_tally(p.origin.sends, (struct tally){ i + 1, 0 });
		assert_receives(&p, i + 1, 0);
		receive_finish(&p, &receive, letter.bytes, letter.len);
		letter_free(&letter);
	}
	mail_exchange(&p, (struct letter){ .len = LARGE, .flags = FI_COMPLETION },
		      (struct receive){ .len = LARGE, .flags = FI_COMPLETION }, true);

	receive_post(&p, &cut);
	letter_send(&p, &last);
	assert_received(&p, &cut, &last);
	assert_receives(&p, 5, 1);
	receive_post(&p, &canceled);
	assert_ok(receive_cancel(&p, &canceled));
	assert_int_equal(pair_arrival(&p).entry.err, FI_ECANCELED);
	receive_finish(&p, &canceled, NULL, 0);
	/* A miss is an entry, but no failed receive. */
	receive_post(&p, &peek);
	arrival = pair_arrival(&p);
	assert_int_equal(arrival.entry.err, FI_ENOMSG);
	receive_finish(&p, &peek, NULL, 0);
	assert_receives(&p, 5, 2);
	mail_close(&p);
}

static void do_complete_by_default(struct node *node, void *arg)
{
	assert_ok(
		fi_control(&node->ep->fid, FI_SETOPSFLAG, &(uint64_t){ FI_RECV | FI_COMPLETION }));
}

/* As Open MPI has it. An inject still writes no entry. */
static void op_flags_apply_to_calls_without_flags(void)
{
	struct pair p;

	mail_open(&p, &(struct node_opts){
			      .selective = true, .rx_selective = true, .op_flags = FI_COMPLETION });
	peer_call(&p.target, do_complete_by_default, NULL, 0);
	mail_exchange(&p, (struct letter){ .len = 8, .form = FORM_INJECT },
		      (struct receive){ .len = 8, .form = FORM_PLAIN }, true);
	for (enum form form = FORM_PLAIN; form <= FORM_VECTOR; form++)
		mail_exchange(&p, (struct letter){ .len = LARGE, .form = form },
			      (struct receive){ .len = LARGE, .form = form }, true);
	mail_close(&p);
}

static void release_is_reported_unasked(void)
{
	struct receive buffer = { .len = 200, .untagged = true, .flags = FI_MULTI_RECV };
	uint8_t *bytes = random_buffer(200);
	struct pair p;

	mail_open(&p, &(struct node_opts){ .rx_selective = true, .counters = FI_RECV });
	receive_post(&p, &buffer);
	for (size_t at = 0; at < 200; at += 100)
		assert_ok(fi_send(p.ep, bytes + at, 100, NULL, p.addr, NULL));
	await(&p.origin, 2);
	assert_true(pair_arrival(&p).entry.flags & FI_MULTI_RECV);
	assert_receives(&p, 2, 0);
	receive_finish(&p, &buffer, bytes, 200);
	free(bytes);
	mail_close(&p);
}

/* A further endpoint of the origin's domain, with one counter for all and no CQ. */
static struct fid_ep *open_context(struct node *node, struct fid_cntr *cntr, uint64_t caps,
				   uint64_t counted)
{
	struct fi_info *info = fi_dupinfo(node->info);
	struct fid_ep *ep;

	/* OpenSHMEM edits these after fi_getinfo(). */
	info->caps = info->tx_attr->caps = caps;
	info->rx_attr->caps = 0;
	info->mode = 0;
	assert_ok(fi_endpoint(node->domain, info, &ep, NULL));
	assert_ok(fi_ep_bind(ep, &node->av->fid, 0));
	assert_ok(fi_ep_bind(ep, &cntr->fid, counted));
	assert_ok(fi_enable(ep));
	fi_freeinfo(info);
	return ep;
}

static void counters_alone_complete_messages(void)
{
	struct letter letter = { .len = LARGE };
	struct receive receive = { .len = LARGE };
	struct node bare = { 0 };
	struct pair p;

	mail_open(&p, &(struct node_opts){ .no_rx_cq = true, .counters = FI_RECV });
	bare.sends = node_counter(&p.origin);
	bare.ep = open_context(&p.origin, bare.sends, FI_TAGGED | FI_SEND, FI_SEND);
	for (uint64_t count = 1; count <= 2; count++) {
		letter.len = count == 1 ? LARGE : 8;
		letter_post(&bare, p.addr, &letter);
		receive_post(&p, &receive);
		assert_receives(&p, count, 0);
		assert_tally(bare.sends, (struct tally){ count, 0 });
		receive_finish(&p, &receive, letter.bytes, letter.len);
		letter_free(&letter);
	}
	assert_int_equal(sends_on(&bare, NULL), 2);
	node_close(&bare);
	assert_pair_works(&p);
	pair_close(&p);
}

struct watch {
	struct fid_cntr *cntr;
	uint64_t count;
};

static void do_watch(struct node *node, void *arg)
{
	struct watch *watch = arg;

	assert_tally(watch->cntr, (struct tally){ watch->count, 0 });
}

/* shmem_put and shmem_atomic_add from two contexts, shmem_quiet, and shmem_wait_until. */
static void contexts_of_openshmem(void)
{
	struct node contexts[2] = { 0 };
	size_t rounds = 100, len = 2 * LARGE;
	uint64_t one = 1;
	struct pair p;

	pair_open(&p, 8, &(struct node_opts){ .caps = FI_RMA | FI_ATOMIC | FI_RMA_EVENT });
	p.served = true;
	pair_set_region(&p, (struct region){ .len = 8 + len, .counted = true });
	random_fill(p.model + 8, len);
	for (size_t i = 0; i < COUNT_OF(contexts); i++) {
		struct node *context = &contexts[i];
		size_t at = 8 + i * LARGE;

		context->writes = node_counter(&p.origin);
		context->ep = open_context(&p.origin, context->writes,
					   FI_RMA | FI_ATOMIC | FI_WRITE | FI_READ, FI_WRITE);
		assert_ok(
			fi_write(context->ep, p.model + at, LARGE, NULL, p.addr, at, p.key, NULL));
		for (size_t round = 0; round < rounds; round++)
			assert_ok(fi_inject_atomic(context->ep, &one, 1, p.addr, 0, p.key,
						   FI_UINT64, FI_SUM));
	}
	add_u64(p.model, 2 * rounds);
	peer_call(&p.target, do_watch, &(struct watch){ p.region.cntr, 2 * (rounds + 1) },
		  sizeof(struct watch));
	assert_region(&p.region);
	for (size_t i = 0; i < COUNT_OF(contexts); i++) {
		assert_tally(contexts[i].writes, (struct tally){ rounds + 1, 0 });
		assert_int_equal(ops_on(&contexts[i], config->link, NULL), rounds + 1);
		node_close(&contexts[i]);
	}
	assert_pair_works(&p);
	pair_close(&p);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(messages_tick_their_own_counters_once),
		TEST(only_failures_and_requests_write_entries),
		TEST(op_flags_apply_to_calls_without_flags),
		TEST(release_is_reported_unasked),
		REMOTE_RDM_TEST(counters_alone_complete_messages),
		REMOTE_RDM_TEST(contexts_of_openshmem),
	};

	return run_behaviour(argc, argv, tests, COUNT_OF(tests));
}
