/* SPDX-License-Identifier: MIT */
#include "mail.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Untouched bytes lie before, between and after a buffer's pieces. */
#define GAP ((size_t)19)
#define UNTOUCHED 0xa5

struct node_opts mail_opts(const struct node_opts *opts)
{
	struct node_opts all = opts ? *opts : (struct node_opts){ 0 };

	all.caps |= MAIL_CAPS;
	all.cq_format = FI_CQ_FORMAT_TAGGED;
	return all;
}

void mail_open(struct pair *pair, const struct node_opts *opts)
{
	struct node_opts all = mail_opts(opts);

	pair_open(pair, 64, &all);
	pair->served = true;
}

void mail_close(struct pair *pair)
{
	assert_true(sends_on(&pair->origin, NULL) > 0);
	assert_no_arrival(pair);
	pair_close(pair);
}

static size_t block_len(size_t len)
{
	return len + (IOV_LIMIT + 1) * GAP;
}

static size_t pieces_of(uint8_t *block, size_t len, const struct cuts *cuts, struct iovec *iov)
{
	for (size_t i = 0, from = 0; i <= cuts->count; i++) {
		size_t to = i < cuts->count ? cuts->at[i] : len;

		iov[i] = (struct iovec){ block + (i + 1) * GAP + from, to - from };
		from = to;
	}
	return cuts->count + 1;
}

/* A block for `len` bytes, of which the first `filled` are given. */
static uint8_t *new_block(size_t len, const struct cuts *cuts, const uint8_t *bytes, size_t filled)
{
	uint8_t *block = malloc(block_len(len));
	struct iovec iov[IOV_LIMIT];

	if (!block)
		fail_test("no memory for %zu bytes", len);
	memset(block, UNTOUCHED, block_len(len));
	for (size_t i = 0, count = pieces_of(block, len, cuts, iov); i < count && filled; i++) {
		size_t piece = iov[i].iov_len < filled ? iov[i].iov_len : filled;

		memcpy(iov[i].iov_base, bytes, piece);
		bytes += piece;
		filled -= piece;
	}
	return block;
}

static ssize_t send_untagged(struct fid_ep *ep, const struct fi_msg_tagged *m, struct letter *l)
{
	bool data = l->flags & FI_REMOTE_CQ_DATA;
	void *buf = m->msg_iov->iov_base;

	switch (l->form) {
	case FORM_PLAIN:
		return data ? fi_senddata(ep, buf, l->len, NULL, l->data, m->addr, l)
			    : fi_send(ep, buf, l->len, NULL, m->addr, l);
	case FORM_VECTOR:
		return fi_sendv(ep, m->msg_iov, NULL, m->iov_count, m->addr, l);
	case FORM_INJECT:
		return data ? fi_injectdata(ep, buf, l->len, l->data, m->addr)
			    : fi_inject(ep, buf, l->len, m->addr);
	default:
		return fi_sendmsg(
			ep, &(struct fi_msg){ m->msg_iov, NULL, m->iov_count, m->addr, l, l->data },
			l->flags);
	}
}

static ssize_t send_tagged(struct fid_ep *ep, const struct fi_msg_tagged *m, struct letter *l)
{
	bool data = l->flags & FI_REMOTE_CQ_DATA;
	void *buf = m->msg_iov->iov_base;

	switch (l->form) {
	case FORM_PLAIN:
		return data ? fi_tsenddata(ep, buf, l->len, NULL, l->data, m->addr, l->tag, l)
			    : fi_tsend(ep, buf, l->len, NULL, m->addr, l->tag, l);
	case FORM_VECTOR:
		return fi_tsendv(ep, m->msg_iov, NULL, m->iov_count, m->addr, l->tag, l);
	case FORM_INJECT:
		return data ? fi_tinjectdata(ep, buf, l->len, l->data, m->addr, l->tag)
			    : fi_tinject(ep, buf, l->len, m->addr, l->tag);
	default:
		return fi_tsendmsg(ep, m, l->flags);
	}
}

void letter_post(struct node *node, fi_addr_t addr, struct letter *letter)
{
	struct iovec iov[IOV_LIMIT];
	struct fi_msg_tagged msg = { iov, NULL, 0, addr, letter->tag, 0, letter, letter->data };

	letter->bytes = random_buffer(letter->len);
	letter->block = new_block(letter->len, &letter->cuts, letter->bytes, letter->len);
	msg.iov_count = pieces_of(letter->block, letter->len, &letter->cuts, iov);
	assert_ok((letter->untagged ? send_untagged : send_tagged)(node->ep, &msg, letter));
	if (letter->form == FORM_INJECT || (letter->flags & FI_INJECT))
		memset(letter->block, 0, block_len(letter->len));
}

void letter_send(struct pair *pair, struct letter *letter)
{
	letter_post(&pair->origin, pair->addr, letter);
}

bool letter_is_eager(const struct letter *letter)
{
	return letter->len <= EAGER_SIZE && !(letter->flags & FI_MATCH_COMPLETE);
}

static void await_letter(struct pair *pair, struct letter *letter)
{
	assert_int_equal(await_entry(&pair->origin, letter, 0),
			 FI_SEND | (letter->untagged ? FI_MSG : FI_TAGGED));
}

void letter_leave(struct pair *pair, struct letter *letter)
{
	letter_send(pair, letter);
	if (letter_is_eager(letter) && letter->form != FORM_INJECT)
		await_letter(pair, letter);
	else
		pair_read(pair, 0, 8);
}

void letter_free(struct letter *letter)
{
	free(letter->bytes);
	free(letter->block);
	letter->bytes = letter->block = NULL;
}

static ssize_t post(struct fid_ep *ep, const struct receive *r, const struct iovec *iov,
		    size_t count)
{
	fi_addr_t from = r->directed ? r->source : FI_ADDR_UNSPEC;
	struct fi_msg_tagged tagged = { iov, NULL, count, from, r->tag, r->ignore, r->context, 0 };
	struct fi_msg msg = { iov, NULL, count, from, r->context, 0 };

	switch (r->form) {
	case FORM_PLAIN:
		return r->untagged ? fi_recv(ep, r->base, r->len, NULL, from, r->context)
				   : fi_trecv(ep, r->base, r->len, NULL, from, r->tag, r->ignore,
					      r->context);
	case FORM_VECTOR:
		return r->untagged ? fi_recvv(ep, iov, NULL, count, from, r->context)
				   : fi_trecvv(ep, iov, NULL, count, from, r->tag, r->ignore,
					       r->context);
	default:
		return r->untagged ? fi_recvmsg(ep, &msg, r->flags)
				   : fi_trecvmsg(ep, &tagged, r->flags);
	}
}

static void do_post(struct node *node, void *arg)
{
	struct receive *receive = arg;
	struct iovec iov[IOV_LIMIT];
	size_t count;

	if (!receive->block)
		receive->block = new_block(receive->len, &receive->cuts, NULL, 0);
	count = pieces_of(receive->block, receive->len, &receive->cuts, iov);
	receive->base = receive->block + GAP;
	assert_ok(post(node->ep, receive, iov, count));
}

void receive_post(struct pair *pair, struct receive *receive)
{
	receive->context = receive;
	peer_call(&pair->target, do_post, receive, sizeof(*receive));
}

static void do_free(struct node *node, void *block)
{
	free(*(void **)block);
}

void receive_finish(struct pair *pair, struct receive *receive, const void *bytes, size_t len)
{
	uint8_t *expected = new_block(receive->len, &receive->cuts, bytes, len);
	uint8_t *got = new_block(receive->len, &receive->cuts, NULL, 0);

	peer_read(&pair->target, got, receive->block, block_len(receive->len));
	assert_bytes(got, expected, block_len(receive->len));
	peer_call(&pair->target, do_free, &receive->block, sizeof(void *));
	receive->block = NULL;
	free(got);
	free(expected);
}

struct cancellation {
	void *context;
	ssize_t ret;
};

static void do_cancel(struct node *node, void *arg)
{
	struct cancellation *cancellation = arg;

	cancellation->ret = fi_cancel(&node->ep->fid, cancellation->context);
}

int receive_cancel(struct pair *pair, struct receive *receive)
{
	struct cancellation cancellation = { .context = receive };

	peer_call(&pair->target, do_cancel, &cancellation, sizeof(cancellation));
	return (int)cancellation.ret;
}

struct arrival node_arrival(struct node *node)
{
	struct arrival arrival = { .source = FI_ADDR_NOTAVAIL };
	/* With room for the fields that later versions of libfabric add. */
	struct fi_cq_err_entry error[2] = { { .err_data = arrival.stranger.bytes,
					      .err_data_size = sizeof(arrival.stranger.bytes) } };
	ssize_t ret = fi_cq_sreadfrom(node->rx_cq, &arrival.entry, 1, &arrival.source, NULL, -1);

	if (ret == -FI_EAVAIL) {
		ret = fi_cq_readerr(node->rx_cq, error, 0);
		arrival.entry = *error;
		arrival.entry.err_data = NULL;
		arrival.stranger.len = error->err_data_size;
	}
	assert_returns(ret, 1);
	return arrival;
}

static void do_arrival(struct node *node, void *arrival)
{
	*(struct arrival *)arrival = node_arrival(node);
}

struct arrival pair_arrival(struct pair *pair)
{
	struct arrival arrival = { 0 };

	peer_call(&pair->target, do_arrival, &arrival, sizeof(arrival));
	return arrival;
}

static void do_no_arrival(struct node *node, void *arg)
{
	if (node->rx_cq)
		assert_cq_empty(node->rx_cq);
}

void assert_no_arrival(struct pair *pair)
{
	if (pair->target.pid || pair->target.local)
		peer_call(&pair->target, do_no_arrival, NULL, 0);
}

void assert_describes(const struct arrival *arrival, const struct letter *letter, size_t room)
{
	const struct fi_cq_err_entry *entry = &arrival->entry;
	size_t len = letter->len < room ? letter->len : room;

	assert_returns(-entry->err, len < letter->len ? -FI_ETRUNC : 0);
	assert_int_equal(entry->flags & ~FI_MULTI_RECV,
			 FI_RECV | (letter->untagged ? FI_MSG : FI_TAGGED) |
				 (letter->flags & FI_REMOTE_CQ_DATA));
	assert_int_equal(entry->len, len);
	assert_int_equal(entry->olen, letter->len - len);
	if (!letter->untagged)
		assert_int_equal(entry->tag, letter->tag);
	if (letter->flags & FI_REMOTE_CQ_DATA)
		assert_int_equal(entry->data, letter->data);
}

struct arrival assert_received(struct pair *pair, struct receive *receive, struct letter *letter)
{
	struct arrival arrival = pair_arrival(pair);

	assert_ptr_equal(arrival.entry.op_context, receive);
	assert_describes(&arrival, letter, receive->len);
	assert_false(arrival.entry.flags & FI_MULTI_RECV);
	receive_finish(pair, receive, letter->bytes, arrival.entry.len);
	letter_free(letter);
	return arrival;
}

void mail_exchange(struct pair *pair, struct letter letter, struct receive receive, bool expected)
{
	if (!expected)
		letter_leave(pair, &letter);
	receive_post(pair, &receive);
	if (expected)
		letter_send(pair, &letter);
	if (letter.form != FORM_INJECT && (expected || !letter_is_eager(&letter))) {
		await_letter(pair, &letter);
		memset(letter.block, 0, block_len(letter.len));
	}
	assert_received(pair, &receive, &letter);
}

struct insertion {
	struct name name;
	fi_addr_t addr;
};

static void do_insert(struct node *node, void *arg)
{
	struct insertion *insertion = arg;

	insertion->addr = node_insert(node, &insertion->name);
}

fi_addr_t peer_insert(struct peer *peer, const struct name *name)
{
	struct insertion insertion = { .name = *name };

	peer_call(peer, do_insert, &insertion, sizeof(insertion));
	return insertion.addr;
}

struct figure {
	char name[32];
	uint64_t value;
};

static void do_message_stat(struct node *node, void *arg)
{
	json_t *stats = stats_read(node);
	struct figure *figure = arg;

	figure->value = stats_number(json_object_get(stats, "messages"), figure->name);
	json_decref(stats);
}

uint64_t message_stat(struct peer *peer, const char *name)
{
	struct figure figure = { 0 };

	snprintf(figure.name, sizeof(figure.name), "%s", name);
	peer_call(peer, do_message_stat, &figure, sizeof(figure));
	return figure.value;
}

uint64_t sends_on(struct node *node, const char *paths)
{
	json_t *stats = stats_read(node);
	uint64_t count =
		stats_sum(stats, (struct rows){ config->link, paths, "send,tagged_send" }, "count");

	json_decref(stats);
	return count;
}
