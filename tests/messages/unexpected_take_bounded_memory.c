/* SPDX-License-Identifier: MIT */
/* Unexpected messages take bounded memory, and hold up nothing else. */
#include <stdlib.h>
#include <string.h>

#include "../support/mail.h"

#define MANY scaled(100000, 6000)
#define BATCH ((size_t)500)
#define SOFT_CAP (256 * KIB)
#define HARD_CAP ((size_t)50)
/* What a sender can have under way before it hears of the soft cap. */
#define WINDOW (4 * MIB)
/* A bound for what a waiting message takes beside its data. */
#define OVERHEAD ((size_t)320)
#define OTHER_TAG UINT64_MAX

/* Message number i has the tag i and begins at noise[i % KIB]. */
static uint8_t noise[KIB + EAGER_SIZE];

struct run {
	size_t first, count, len;
};

static void open_with_cap(struct pair *p, const char *name, const char *value)
{
	if (name)
		setenv(name, value, 1);
	/* Sends are only counted, so that no CQ has to be read meanwhile. */
	mail_open(p, &(struct node_opts){ .selective = true, .counters = FI_SEND });
}

static void open_with_soft_cap(struct pair *p)
{
	open_with_cap(p, "FI_PTRMA_UNEXPECTED_SIZE", "256k");
}

static ssize_t send_numbered(struct pair *p, size_t i, size_t len)
{
	return len <= INJECT_SIZE ? fi_tinject(p->ep, noise + i % KIB, len, p->addr, i)
				  : fi_tsend(p->ep, noise + i % KIB, len, NULL, p->addr, i, NULL);
}

static void flood(struct pair *p, size_t count, size_t len)
{
	for (size_t i = 0; i < count; i++) {
		ssize_t ret;

		while ((ret = send_numbered(p, i, len)) == -FI_EAGAIN)
			sleep_ms(0);
		assert_ok(ret);
	}
	while (message_stat(&p->target, "unexpected") < count)
		sleep_ms(1);
}

static void receive_batch(struct node *node, size_t first, size_t count, size_t len, uint8_t *room)
{
	for (size_t i = count; i--;)
		assert_ok(fi_trecv(node->ep, room + i * len, len, NULL, FI_ADDR_UNSPEC, first + i,
				   0, room + i * len));
	for (size_t i = 0; i < count; i++) {
		struct fi_cq_err_entry entry;

		assert_ok(-cq_next(node->rx_cq, &entry));
		assert_ptr_equal(entry.op_context, room + (entry.tag - first) * len);
		assert_int_equal(entry.len, len);
		assert_bytes(entry.op_context, noise + entry.tag % KIB, len);
	}
}

/* The newest first, which is the worst for a search from the oldest. */
static void do_drain(struct node *node, void *arg)
{
	const struct run *run = arg;
	uint8_t *room = random_buffer(BATCH * run->len);

	for (size_t left = run->count, count; left; left -= count) {
		count = left < BATCH ? left : BATCH;
		receive_batch(node, run->first + left - count, count, run->len, room);
	}
	free(room);
}

static void drain(struct pair *p, size_t first, size_t count, size_t len)
{
	peer_call(&p->target, do_drain, &(struct run){ first, count, len }, sizeof(struct run));
}

static void take_the_last_first(struct pair *p, size_t len)
{
	flood(p, MANY, len);
	drain(p, MANY - 1, 1, len);
	drain(p, 0, MANY - 1, len);
	assert_ok(fi_cntr_wait(p->origin.sends, MANY, -1));
	assert_int_equal(message_stat(&p->target, "received"), MANY);
}

/* Injects stay eager past the soft cap too. */
static void last_of_many_eager_messages(void)
{
	struct pair p;

	open_with_soft_cap(&p);
	take_the_last_first(&p, 8);
	assert_int_equal(message_stat(&p.target, "rendezvous"), 0);
	assert_in_range(message_stat(&p.target, "unexpected_high_water"), MANY * 8,
			MANY * (8 + OVERHEAD));
	mail_close(&p);
}

static void last_of_many_past_the_soft_cap(void)
{
	struct pair p;

	open_with_soft_cap(&p);
	take_the_last_first(&p, KIB);
	assert_in_range(message_stat(&p.target, "rendezvous"), MANY - (SOFT_CAP + WINDOW) / KIB,
			MANY - SOFT_CAP / (KIB + OVERHEAD));
	assert_in_range(message_stat(&p.target, "unexpected_high_water"), SOFT_CAP,
			SOFT_CAP + WINDOW + MANY * OVERHEAD);
	mail_close(&p);
}

static void do_tell(struct node *node, void *name)
{
	assert_ok(fi_tinject(node->ep, NULL, 0, node_insert(node, name), OTHER_TAG));
}

/* Otherwise two ranks that each send a few bytes and then receive would wait for ever. */
static void sends_are_eager_again_after_a_flood(void)
{
	size_t count = 2 * (SOFT_CAP + WINDOW) / EAGER_SIZE;
	struct letter letter = { .len = 8, .flags = FI_COMPLETION };
	struct receive receive = { .len = 8 };
	struct pair p;

	open_with_soft_cap(&p);
	flood(&p, count, EAGER_SIZE);
	drain(&p, 0, count, EAGER_SIZE);
	assert_true(message_stat(&p.target, "rendezvous") > 0);
	/* The receiver's word that it is done. */
	assert_ok(fi_trecv(p.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, OTHER_TAG, 0, NULL));
	peer_call(&p.target, do_tell, &p.origin.name, sizeof(p.origin.name));
	assert_int_equal(node_arrival(&p.origin).entry.err, 0);

	letter_leave(&p, &letter);
	receive_post(&p, &receive);
	assert_received(&p, &receive, &letter);
	mail_close(&p);
}

struct membership {
	struct name names[2];
	struct fid_ptrma_win *win;
};

static void do_open_window(struct node *node, void *arg)
{
	struct membership *membership = arg;
	fi_addr_t members[] = { node_insert(node, &membership->names[0]),
				node_insert(node, &membership->names[1]) };
	struct fi_ptrma_win_attr attr = {
		.size = sizeof(attr), .key = 7, .len = 8, .members = members, .count = 2
	};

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
	mail_exchange(p, (struct letter){ .len = LARGE, .tag = OTHER_TAG, .flags = FI_COMPLETION },
		      (struct receive){ .len = LARGE, .tag = OTHER_TAG }, true);
}

/* The second is sent when the receiver has had its say about the first. */
static void do_send_eagerly(struct node *node, void *name)
{
	fi_addr_t addr = node_insert(node, name);

	for (size_t tag = MANY; tag < MANY + 2; tag++) {
		assert_ok(fi_tsend(node->ep, noise + tag % KIB, KIB, NULL, addr, tag, NULL));
		await(node, 1);
	}
}

static void flood_holds_up_nothing_else(void)
{
	size_t count = 2 * (SOFT_CAP + WINDOW) / EAGER_SIZE;
	struct node_opts opts = mail_opts(NULL);
	struct peer other;
	struct pair p;

	peer_fork(&other);
	open_with_soft_cap(&p);
	peer_open(&other, &opts);
	flood(&p, count, EAGER_SIZE);

	peer_call(&other, do_send_eagerly, &p.target.name, sizeof(p.target.name));
	assert_all_else_works(&p);
	assert_in_range(fi_cntr_read(p.origin.sends), 1, count - 1);
	drain(&p, MANY, 2, KIB);
	drain(&p, 0, count, EAGER_SIZE);
	assert_ok(fi_cntr_wait(p.origin.sends, count + 1, -1));
	peer_exit(&other);
	mail_close(&p);
}

static void sends_fail_past_the_hard_cap(void)
{
	struct letter refused[] = { { .len = 8 }, { .len = LARGE }, { .form = FORM_INJECT } };
	struct pair p;

	open_with_cap(&p, "FI_PTRMA_UNEXPECTED_COUNT", "50");
	flood(&p, HARD_CAP, 8);
	for (size_t i = 0; i < COUNT_OF(refused); i++) {
		letter_send(&p, &refused[i]);
		await_entry(&p.origin, refused[i].form == FORM_INJECT ? NULL : &refused[i],
			    FI_ENOBUFS);
		letter_free(&refused[i]);
	}
	assert_int_equal(fi_cntr_readerr(p.origin.sends), COUNT_OF(refused));
	assert_logged("FI_PTRMA_UNEXPECTED_COUNT");
	if (!config->self)
		assert_all_else_works(&p);

	/* One receive makes room for one message. */
	drain(&p, 0, 1, 8);
	assert_ok(send_numbered(&p, HARD_CAP, 8));
	assert_ok(send_numbered(&p, HARD_CAP + 1, 8));
	await_entry(&p.origin, NULL, FI_ENOBUFS);
	drain(&p, 1, HARD_CAP, 8);
	assert_int_equal(message_stat(&p.target, "unexpected"), HARD_CAP + 1);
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

	open_with_cap(&p, NULL, NULL);
	peer_call(&p.target, do_post_many, &count, sizeof(count));
	for (size_t i = 0; i < count; i++) {
		assert_ok(send_numbered(&p, count - 1 - i, 0));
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
		TEST(last_of_many_eager_messages),
		TEST(last_of_many_past_the_soft_cap),
		TEST(sends_are_eager_again_after_a_flood),
		REMOTE_TEST(flood_holds_up_nothing_else),
		TEST(sends_fail_past_the_hard_cap),
		TEST(any_number_of_receives_can_be_posted),
	};

	random_fill(noise, sizeof(noise));
	return run_behaviour(argc, argv, tests, COUNT_OF(tests));
}
