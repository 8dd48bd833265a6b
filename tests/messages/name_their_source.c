/* SPDX-License-Identifier: MIT */
/* Who sent a message: directed receives, FI_SOURCE and FI_SOURCE_ERR, with both kinds of name. */
#include <string.h>

#include "../support/mail.h"

static struct node_opts opts_for(uint64_t caps, bool socket_names)
{
	uint32_t format = config->ipv6 ? FI_SOCKADDR_IN6 : FI_SOCKADDR_IN;

	return mail_opts(
		&(struct node_opts){ .caps = caps, .addr_format = socket_names ? format : 0 });
}

static fi_addr_t origin_at_target(struct pair *p)
{
	return config->self ? p->addr : peer_insert(&p->target, &p->origin.name);
}

/* The receive is posted first. */
static struct arrival deliver(struct pair *p, struct letter *letter, struct receive *receive)
{
	receive_post(p, receive);
	letter_send(p, letter);
	await_entry(&p->origin, letter, 0);
	return pair_arrival(p);
}

static fi_addr_t source_of_next(struct pair *p, size_t len)
{
	struct letter letter = { .len = len };
	struct receive receive = { .len = len };

	receive_post(p, &receive);
	letter_send(p, &letter);
	await_entry(&p->origin, &letter, 0);
	return assert_received(p, &receive, &letter).source;
}

static void do_remove(struct node *node, void *addr)
{
	assert_ok(fi_av_remove(node->av, addr, 1, 0));
}

struct note {
	struct name to;
	struct letter letter;
};

static void do_send_note(struct node *node, void *arg)
{
	struct note *note = arg;

	assert_ok(fi_tsenddata(node->ep, NULL, 0, NULL, note->letter.data,
			       node_insert(node, &note->to), 0, NULL));
	await(node, 1);
}

/* An empty message from a third process. */
static struct letter send_note(struct peer *from, struct pair *p, uint64_t data)
{
	struct note note = { p->target.name, { .flags = FI_REMOTE_CQ_DATA, .data = data } };

	peer_call(from, do_send_note, &note, sizeof(note));
	return note.letter;
}

static void check_directed(bool socket_names)
{
	struct node_opts opts = opts_for(FI_SOURCE, socket_names);
	struct receive from_origin = { .len = LARGE, .directed = true }, from_other = from_origin;
	struct receive from_any = { .len = LARGE };
	struct letter letter = { .len = LARGE }, notes[2];
	struct peer other;
	struct pair p;

	peer_fork(&other);
	mail_open(&p, &opts);
	peer_open(&other, &opts);

	/* These two have come before their senders have addresses. */
	notes[0] = send_note(&other, &p, 1);
	letter_leave(&p, &letter);
	from_origin.source = origin_at_target(&p);
	from_other.source = peer_insert(&p.target, &other.name);
	receive_post(&p, &from_origin);
	await_entry(&p.origin, &letter, 0);
	assert_int_equal(assert_received(&p, &from_origin, &letter).source, from_origin.source);
	receive_post(&p, &from_other);
	assert_int_equal(assert_received(&p, &from_other, &notes[0]).source, from_other.source);

	/* A receive for another is passed by; of those that fit, the older wins. */
	receive_post(&p, &from_origin);
	receive_post(&p, &from_any);
	receive_post(&p, &from_other);
	notes[0] = send_note(&other, &p, 2);
	notes[1] = send_note(&other, &p, 3);
	assert_int_equal(assert_received(&p, &from_any, &notes[0]).source, from_other.source);
	assert_received(&p, &from_other, &notes[1]);
	letter_send(&p, &letter);
	await_entry(&p.origin, &letter, 0);
	assert_received(&p, &from_origin, &letter);
	peer_exit(&other);
	mail_close(&p);
}

static void directed_receive(void)
{
	check_directed(false);
}

static void directed_receive_by_socket_address(void)
{
	check_directed(true);
}

static void address_is_ignored_without_the_capability(void)
{
	struct node_opts opts = { .caps = FI_TAGGED | FI_RMA, .cq_format = FI_CQ_FORMAT_TAGGED };
	struct pair p;

	pair_open(&p, 8, &opts);
	p.served = true;
	mail_exchange(&p, (struct letter){ .len = 8 },
		      (struct receive){ .len = 8, .directed = true, .source = 77 }, true);
	mail_close(&p);
}

static void source_follows_the_address_vector(void)
{
	for (int socket_names = 0; socket_names <= 1; socket_names++) {
		struct node_opts opts = opts_for(FI_SOURCE, socket_names);
		fi_addr_t addr;
		struct pair p;

		mail_open(&p, &opts);
		addr = origin_at_target(&p);
		assert_int_equal(source_of_next(&p, 8), addr);
		assert_int_equal(source_of_next(&p, LARGE), addr);
		if (!config->self) {
			peer_call(&p.target, do_remove, &addr, sizeof(addr));
			assert_int_equal(source_of_next(&p, 8), FI_ADDR_NOTAVAIL);
			/* Its old place is taken by another. */
			assert_int_equal(peer_insert(&p.target, &p.target.name), addr);
			assert_int_equal(source_of_next(&p, 8), FI_ADDR_NOTAVAIL);
			addr = peer_insert(&p.target, &p.origin.name);
			assert_int_equal(source_of_next(&p, 8), addr);
		}
		mail_close(&p);
	}
}

static void do_answer(struct node *node, void *addr)
{
	assert_ok(fi_tsend(node->ep, "answer", 7, NULL, *(fi_addr_t *)addr, 0, NULL));
	await(node, 1);
}

static void stranger_is_named_and_can_be_answered(void)
{
	for (int round = 0; round < 4; round++) {
		struct node_opts opts = opts_for(FI_SOURCE | FI_SOURCE_ERR, round % 2);
		struct letter letter = { .len = round / 2 ? LARGE : 8, .tag = 3 };
		struct receive receive = { .len = LARGE, .tag = 3 };
		struct arrival arrival;
		char answer[8] = "";
		fi_addr_t addr;
		struct pair p;

		mail_open(&p, &opts);
		peer_poll(&p.target, false);
		arrival = deliver(&p, &letter, &receive);
		assert_int_equal(arrival.entry.err, FI_EADDRNOTAVAIL);
		assert_ptr_equal(arrival.entry.op_context, &receive);
		arrival.entry.err = 0;
		assert_describes(&arrival, &letter, LARGE);
		receive_finish(&p, &receive, letter.bytes, letter.len);
		letter_free(&letter);
		assert_int_equal(arrival.stranger.len, p.origin.name.len);
		assert_bytes(arrival.stranger.bytes, p.origin.name.bytes, p.origin.name.len);

		addr = peer_insert(&p.target, &arrival.stranger);
		assert_int_equal(source_of_next(&p, 8), addr);
		assert_ok(fi_trecv(p.ep, answer, sizeof(answer), NULL, p.addr, 0, 0, NULL));
		peer_call(&p.target, do_answer, &addr, sizeof(addr));
		arrival = node_arrival(&p.origin);
		assert_int_equal(arrival.entry.err, 0);
		assert_int_equal(arrival.source, p.addr);
		assert_string_equal(answer, "answer");
		mail_close(&p);
	}
}

static void write_with_cq_data_has_a_source(void)
{
	struct node_opts opts = opts_for(FI_SOURCE, false);
	fi_addr_t addr;
	struct pair p;

	mail_open(&p, &opts);
	peer_insert(&p.target, &p.target.name);
	addr = peer_insert(&p.target, &p.origin.name);
	assert_ok(fi_writedata(p.ep, NULL, 0, NULL, 5, p.addr, 0, p.key, NULL));
	await(&p.origin, 1);
	assert_int_equal(pair_arrival(&p).source, addr);
	pair_close(&p);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		RDM_TEST(directed_receive),
		RDM_TEST(directed_receive_by_socket_address),
		TEST(address_is_ignored_without_the_capability),
		RDM_TEST(source_follows_the_address_vector),
		REMOTE_RDM_TEST(stranger_is_named_and_can_be_answered),
		REMOTE_RDM_TEST(write_with_cq_data_has_a_source),
	};

	return run_behaviour(argc, argv, tests, COUNT_OF(tests));
}
