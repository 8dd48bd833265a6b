// SPDX-License-Identifier: MIT
/* The operations that are timed. Every write and atomic is delivery-complete, and every result is
 * checked. */
#include "ofi.h"

#include <rdma/fi_atomic.h>
#include <rdma/fi_tagged.h>

struct expectation expected;
size_t queued;

static struct fi_context2 contexts[DEPTH], mail_contexts[MAX_QUEUED];

void put_8(void)
{
	POST(fi_write(ep, window->data, 8, desc, REMOTE(data), contexts));
	expected.writes++;
	drain();
}

void put_stream(void)
{
	for (int i = 0; i < DEPTH; i++)
		POST(fi_write(ep, &window->data[i], 8, desc, peer,
			      remote.base + offsetof(struct window, data) + 8 * i, remote.key,
			      &contexts[i]));
	drain();
}

void get_8(void)
{
	window->got = 0;
	POST(fi_read(ep, &window->got, 8, desc, REMOTE(data), contexts));
	drain();
	require(window->got == expected.pattern, "get");
}

void fetch_add(void)
{
	window->operand = 1;
	POST(fi_fetch_atomic(ep, &window->operand, 1, desc, &window->fetched, desc, REMOTE(counter),
			     FI_UINT64, FI_SUM, contexts));
	drain();
	require(window->fetched == expected.counter++, "fetch-add");
}

void compare_swap(void)
{
	window->compare = expected.counter;
	window->operand = expected.counter + 1;
	POST(fi_compare_atomic(ep, &window->operand, 1, desc, &window->compare, desc,
			       &window->fetched, desc, REMOTE(counter), FI_UINT64, FI_CSWAP,
			       contexts));
	drain();
	require(window->fetched == expected.counter++, "compare-swap");
}

/* An inject, since MPI_Put has no completion of its own either: the unlock waits for it. */
void lock_put_unlock(void)
{
	OK(fi_ptrma_lock(win, peer, FI_PTRMA_EXCLUSIVE, NULL));
	expected.counter++;
	SUBMIT(fi_inject_write(ep, &expected.counter, 8, REMOTE(counter)));
	OK(fi_ptrma_unlock(win, peer, 0, NULL));
}

void post_receive(void)
{
	POST(fi_trecv(ep, is_target ? window->inbox : &window->message, is_target ? MAX_SIZE : 8,
		      desc, FI_ADDR_UNSPEC, TAG, 0, contexts));
}

/* The target answers with the start of what it got. */
void inject(void)
{
	SUBMIT(fi_tinject(ep, is_target ? window->inbox : window->data, 8, peer, TAG));
}

void tagged_round_trip(void)
{
	window->message = 0;
	post_receive();
	inject();
	drain();
	require(window->message == expected.pattern, "tagged round trip");
}

/* The target answers with what it got. */
void inject_data(void)
{
	if (is_target)
		SUBMIT(fi_inject_writedata(ep, window->inbox, 8, TAG, REMOTE(message)));
	else
		SUBMIT(fi_inject_writedata(ep, window->data, 8, TAG, REMOTE(inbox)));
}

void writedata_round_trip(void)
{
	window->message = 0;
	posted++;
	inject_data();
	drain();
	require(window->message == expected.pattern, "round trip with CQ data");
}

void receive_mail(uint64_t tag)
{
	window->mail[tag] = 0;
	SUBMIT(fi_trecv(ep, &window->mail[tag], 8, desc, FI_ADDR_UNSPEC, tag, 0,
			&mail_contexts[tag]));
}

void send_mail(uint64_t tag)
{
	uint64_t content = ~tag;

	SUBMIT(fi_tinject(ep, &content, 8, peer, tag));
}

void await_mail(uint64_t tag)
{
	posted++;
	drain();
	require(window->mail[tag] == ~tag, "matching");
}

/* At random: in any fixed order, the entry wanted would soon be the oldest. */
static uint64_t any_tag(void)
{
	return lrand48() % queued;
}

void match_posted(void)
{
	uint64_t tag = any_tag();

	send_mail(tag);
	await_mail(tag);
	receive_mail(tag);
}

void match_unexpected(void)
{
	uint64_t tag = any_tag();

	receive_mail(tag);
	await_mail(tag);
	send_mail(tag);
}
