/* SPDX-License-Identifier: MIT */
/* A slow receiver pauses its senders, so that its memory is bounded. Nothing else is held up. */
#include <stdlib.h>

#include "../support/flood.h"

#define MANY scaled(20000, 6000)
#define COUNT_LIMIT ((size_t)500)
/* What a sender can post before it hears of the pause. */
#define OVERRUN (3 * TX_DEPTH)
#define OTHER_TAG UINT64_MAX

static void assert_bounded(struct pair *p, size_t len)
{
	assert_in_range(message_stat(&p->target, "unexpected_high_water"), FLOOD_LIMIT,
			FLOOD_LIMIT + OVERRUN * (len + MESSAGE_OVERHEAD));
	assert_int_equal(message_stat(&p->target, "rendezvous"), 0);
}

static void outrun(size_t len)
{
	struct flood flood = { .len = len }, rest = { .len = len, .count = MANY };
	struct pair p;

	flood_open(&p, 0);
	flood_until_paused(&p, &flood);
	assert_bounded(&p, len);
	peer_start(&p.target, flood_receive, &rest, sizeof(rest));
	flood_send(&p.origin, p.addr, &flood, MANY);
	peer_finish(&p.target, &rest, sizeof(rest));
	assert_ok(fi_cntr_wait(p.origin.sends, MANY, -1));
	assert_bounded(&p, len);
	mail_close(&p);
}

static void injects_outrun_their_receiver(void)
{
	outrun(8);
}

static void sends_outrun_their_receiver(void)
{
	outrun(KIB);
}

static void count_pauses_too(void)
{
	struct flood flood = { .len = 8 };
	struct pair p;

	setenv("FI_PTRMA_UNEXPECTED_COUNT", "500", 1);
	flood_open_unlimited(&p, 0);
	flood_until_paused(&p, &flood);
	assert_in_range(flood.count, COUNT_LIMIT, COUNT_LIMIT + OVERRUN);
	assert_int_equal(message_stat(&p.target, "pauses"), 1);
	flood_drain(&p, &flood);
	mail_close(&p);
}

static void rendezvous_are_paused_too(void)
{
	struct flood flood = { .len = LARGE };
	struct pair p;

	flood_open(&p, 0);
	/* The pause may come at any send, and nothing would end it. */
	while (!message_stat(&p.target, "pauses")) {
		for (int i = 0; i < 10; i++)
			flood_send_one(&p.origin, p.addr, &flood);
	}
	flood_sync(&p);
	assert_returns(flood_send_one(&p.origin, p.addr, &flood), -FI_EAGAIN);
	flood_drain(&p, &flood);
	mail_close(&p);
}

/* Otherwise two ranks that each send a few bytes and then receive would wait for ever. */
static void pause_ends_with_the_backlog(void)
{
	struct flood flood = { .len = EAGER_SIZE };
	struct letter letter = { .len = 8, .flags = FI_COMPLETION };
	struct receive receive = { .len = 8 };
	struct pair p;

	flood_open(&p, 0);
	flood_until_paused(&p, &flood);
	flood_drain(&p, &flood);
	letter_leave(&p, &letter);
	receive_post(&p, &receive);
	assert_received(&p, &receive, &letter);
	mail_close(&p);
}

/* The receiver makes no call after it has posted for the last. */
static void last_of_many_is_received_first(void)
{
	struct receive last = { .len = 8, .tag = MANY - 1 };
	struct flood flood = { .len = 8 };
	struct pair p;

	flood_open(&p, 0);
	if (!config->self)
		flood_until_paused(&p, &flood);
	receive_post(&p, &last);
	flood_send(&p.origin, p.addr, &flood, MANY);
	assert_int_equal(pair_arrival(&p).entry.tag, last.tag);
	receive_finish(&p, &last, flood_bytes(last.tag), 8);
	flood.count--;
	flood.newest_first = true;
	flood_drain(&p, &flood);
	assert_int_equal(message_stat(&p.target, "pauses"), !config->self);
	assert_in_range(message_stat(&p.target, "unexpected_high_water"), flood.count * 8,
			MANY * (8 + MESSAGE_OVERHEAD));
	mail_close(&p);
}

static void do_post_for_itself(struct node *node, void *arg)
{
	assert_ok(fi_trecv(node->ep, NULL, 0, NULL, node_insert(node, &node->name), 0, UINT64_MAX,
			   NULL));
}

/* As MPICH keeps buffers posted for its active messages. */
static void receives_that_it_cannot_match_leave_it_paused(void)
{
	struct receive buffer = { .len = KIB, .untagged = true, .flags = FI_MULTI_RECV };
	struct letter untagged = { .len = KIB, .untagged = true, .flags = FI_COMPLETION };
	struct flood flood = { .len = 8 };
	struct pair p;

	flood_open(&p, 0);
	flood_until_paused(&p, &flood);
	peer_call(&p.target, do_post_for_itself, NULL, 0);
	receive_post(&p, &buffer);
	flood_sync(&p);
	assert_returns(flood_send_one(&p.origin, p.addr, &flood), -FI_EAGAIN);

	letter_send(&p, &untagged);
	await_entry(&p.origin, &untagged, 0);
	assert_ptr_equal(pair_arrival(&p).entry.op_context, &buffer);
	receive_finish(&p, &buffer, untagged.bytes, KIB);
	letter_free(&untagged);
	mail_close(&p);
}

struct membership {
	struct name names[2];
	struct fid_ptrma_win *win;
};

static void do_open_window(struct node *node, void *arg)
{
	/* Not allocated: operations that miss the lock's frame would then take the mapped path. */
	static uint64_t memory;
	struct membership *membership = arg;
	fi_addr_t members[] = { node_insert(node, &membership->names[0]),
				node_insert(node, &membership->names[1]) };
	struct fi_ptrma_win_attr attr = { .size = sizeof(attr),
					  .key = 7,
					  .base = &memory,
					  .len = 8,
					  .members = members,
					  .count = 2 };

	assert_ok(fi_ptrma_win_open(node->ep, &attr, &membership->win, NULL));
	if (!membership->win)
		fail_test("no window was returned");
}

static void do_close_window(struct node *node, void *arg)
{
	assert_ok(fi_close(&((struct membership *)arg)->win->fid));
}

static void assert_lock_works(struct pair *p)
{
	struct membership ours = { .names = { p->origin.name, p->target.name } }, theirs = ours;
	uint64_t word = random_u64(), got = 0;
	fi_addr_t target;

	peer_call(&p->target, do_open_window, &theirs, sizeof(theirs));
	do_open_window(&p->origin, &ours);
	/* The table is filled in order, so this is the address that the window has for it. */
	target = p->addr + 2;
	assert_ok(fi_ptrma_lock(ours.win, target, FI_PTRMA_EXCLUSIVE, NULL));
	assert_ok(fi_write(p->ep, &word, 8, NULL, target, 0, 7, NULL));
	assert_ok(fi_read(p->ep, &got, 8, NULL, target, 0, 7, NULL));
	assert_ok(fi_ptrma_unlock(ours.win, target, 0, NULL));
	assert_int_equal(got, word);
	do_close_window(&p->origin, &ours);
	peer_call(&p->target, do_close_window, &theirs, sizeof(theirs));
}

static void assert_all_else_works(struct pair *p)
{
	uint64_t flags = FI_TRANSMIT | FI_COMPLETION;

	assert_lock_works(p);
	assert_ok(fi_control(&p->ep->fid, FI_SETOPSFLAG, &flags));
	assert_pair_works(p);
}

/* The second is sent when the receiver has had its say about the first. */
static void do_send_twice(struct node *node, void *name)
{
	fi_addr_t addr = node_insert(node, name);

	for (int i = 0; i < 2; i++) {
		assert_ok(fi_tsend(node->ep, NULL, 0, NULL, addr, OTHER_TAG, NULL));
		await(node, 1);
	}
}

static void pause_holds_up_nothing_else(void)
{
	struct node_opts opts = mail_opts(NULL);
	struct flood flood = { .len = INJECT_SIZE };
	struct peer other;
	struct pair p;

	peer_fork(&other);
	flood_open(&p, 0);
	peer_open(&other, &opts);
	flood_until_paused(&p, &flood);

	peer_call(&other, do_send_twice, &p.target.name, sizeof(p.target.name));
	assert_all_else_works(&p);
	assert_ok(fi_tsend(p.ep, NULL, 0, NULL, node_insert(&p.origin, &other.name), 0, NULL));
	await(&p.origin, 1);
	assert_returns(flood_send_one(&p.origin, p.addr, &flood), -FI_EAGAIN);
	assert_int_equal(message_stat(&p.target, "pauses"), 1);
	flood_drain(&p, &flood);
	peer_exit(&other);
	mail_close(&p);
}

static void do_post_many(struct node *node, void *arg)
{
	for (size_t i = 0; i < *(size_t *)arg; i++)
		assert_ok(fi_trecv(node->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, i, 0, context_of(i)));
}

static void do_take_many(struct node *node, void *arg)
{
	for (size_t i = *(size_t *)arg; i--;)
		assert_ptr_equal(node_arrival(node).entry.op_context, context_of(i));
}

/* Far more than rx_attr->size, and than the CQ holds. */
static void any_number_of_receives_can_be_posted(void)
{
	size_t count = 3 * CQ_DEPTH;
	struct pair p;

	flood_open_unlimited(&p, 0);
	peer_call(&p.target, do_post_many, &count, sizeof(count));
	for (size_t i = 0; i < count; i++) {
		assert_ok(fi_tinject(p.ep, NULL, 0, p.addr, count - 1 - i));
		if ((i + 1) % TX_DEPTH == 0)
			assert_ok(fi_cntr_wait(p.origin.sends, i + 1, -1));
	}
	peer_call(&p.target, do_take_many, &count, sizeof(count));
	assert_int_equal(message_stat(&p.target, "unexpected"), 0);
	mail_close(&p);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		REMOTE_TEST(injects_outrun_their_receiver),
		REMOTE_TEST(sends_outrun_their_receiver),
		REMOTE_TEST(count_pauses_too),
		REMOTE_TEST(rendezvous_are_paused_too),
		REMOTE_TEST(pause_ends_with_the_backlog),
		REMOTE_RDM_TEST(receives_that_it_cannot_match_leave_it_paused),
		REMOTE_RDM_TEST(pause_holds_up_nothing_else),
		TEST(last_of_many_is_received_first),
		TEST(any_number_of_receives_can_be_posted),
	};

	return run_behaviour(argc, argv, tests, COUNT_OF(tests));
}
