/* SPDX-License-Identifier: MIT */
/*
 * What an adapter or a faulty peer can do and libpsm2's shared-memory device never does, injected
 * on the way to the real library. ptrma makes its calls one at a time, so nothing here is locked.
 */
#include <dlfcn.h>
#include <psm2.h>
#include <psm2_am.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "../support/mail.h"

#define REAL(name) ((__typeof__(name) *)dlsym(library, #name))

/* As if each packet were lost, and resent only after its sender has polled so often. */
#define POLLS_LATE 4

enum fault {
	NONE,
	LATE,
	SEND_FAILS,
	POLL_FAILS,
	PAST_CREDIT,
	REPEATED,
	HUGE_FRAME,
};

struct late_packet {
	struct late_packet *next;
	psm2_epaddr_t to;
	psm2_handler_t handler;
	psm2_amarg_t args[2];
	psm2_am_completion_fn_t done;
	void *context;
	size_t len;
	char data[];
};

static void *library;
static _Atomic enum fault fault;
static uint32_t payload_limit;
static struct late_packet *late, **late_end = &late;
static unsigned int polls_waited;

/* ptrma then finds the functions below first, and the library's own for the rest. */
void *dlopen(const char *file, int flags)
{
	void *(*next)(const char *, int) = dlsym(RTLD_NEXT, "dlopen");

	if (!file || strcmp(file, "libpsm2.so.2") != 0)
		return next(file, flags);
	library = next(file, flags | RTLD_GLOBAL);
	return library ? next(NULL, flags) : NULL;
}

psm2_error_t psm2_am_get_parameters(psm2_ep_t ep, struct psm2_am_parameters *parameters,
				    size_t size, size_t *filled)
{
	psm2_error_t err = REAL(psm2_am_get_parameters)(ep, parameters, size, filled);

	if (payload_limit)
		parameters->max_request_short = payload_limit;
	return err;
}

psm2_error_t psm2_am_request_short(psm2_epaddr_t to, psm2_handler_t handler, psm2_amarg_t *args,
				   int count, void *data, size_t len, int flags,
				   psm2_am_completion_fn_t done, void *context)
{
	enum fault now = fault;

	assert_int_equal(count, 2);
	assert_true(!payload_limit || (len + 3) / 4 * 4 <= payload_limit);
	if (now == LATE) {
		struct late_packet *packet = malloc(sizeof(*packet) + len);

		if (!packet)
			fail_test("no memory for a packet");
		*packet = (struct late_packet){ NULL, to,      handler, { args[0], args[1] },
						done, context, len };
		memcpy(packet->data, data, len);
		*late_end = packet;
		late_end = &packet->next;
		return PSM2_OK;
	}
	if (now == SEND_FAILS)
		return PSM2_EP_NO_NETWORK;
	/* The low half of the second argument is the packet's number. */
	if (now == PAST_CREDIT)
		args[1].u32w1 += 1000;
	if (now == REPEATED)
		args[1].u32w1--;
	if (now == HUGE_FRAME)
		memset(data, 0xff, sizeof(uint32_t));
	return REAL(psm2_am_request_short)(to, handler, args, count, data, len, flags, done,
					   context);
}

psm2_error_t psm2_poll(psm2_ep_t ep)
{
	if (fault == POLL_FAILS)
		return PSM2_EP_DEVICE_FAILURE;
	if (late && ++polls_waited % POLLS_LATE == 0) {
		struct late_packet *packet = late;

		late = packet->next;
		if (!late)
			late_end = &late;
		assert_ok(REAL(psm2_am_request_short)(
			packet->to, packet->handler, packet->args, 2, packet->data, packet->len,
			PSM2_AM_FLAG_NOREPLY, packet->done, packet->context));
		free(packet);
	}
	return REAL(psm2_poll)(ep);
}

static void move_every_size(struct pair *p)
{
	for (size_t len = 1; len <= p->region.len; len = 3 * len + 1) {
		pair_write(p, 0, len);
		pair_read(p, 0, len);
		assert_pair_works(p);
	}
	assert_true(ops_on(&p->origin, "psm2", "mq") > 0);
}

static void smaller_payload_of_the_two_is_used(void)
{
	struct pair p;

	payload_limit = 2050;
	peer_fork(&p.target);
	peer_open(&p.target, NULL);
	payload_limit = 259;
	pair_join(&p, 300 * KIB, NULL);
	move_every_size(&p);
	pair_close(&p);
}

/* Notes and chunks then overtake them. */
static void late_packets_are_waited_for(void)
{
	struct pair p;

	fault = LATE;
	pair_open(&p, 300 * KIB, NULL);
	move_every_size(&p);
	pair_close(&p);
}

static void late_packets_leave_while_the_origin_computes(void)
{
	uint64_t word;
	struct pair p;

	fault = LATE;
	pair_open(&p, 8, NULL);
	assert_pair_works(&p);
	add_u64(p.model, 1);
	assert_ok(fi_write(p.ep, p.model, 8, NULL, p.addr, 0, p.key, NULL));
	do {
		sleep_ms(1);
		peer_read(&p.target, &word, p.region.base, sizeof(word));
	} while (word != load_u64(p.model));
	await(&p.origin, 1);
	pair_close(&p);
}

static void do_receive_and_close(struct node *node, void *arg)
{
	uint64_t word;

	assert_ok(fi_trecv(node->ep, &word, sizeof(word), NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
	assert_int_equal(node_arrival(node).entry.err, 0);
	assert_ok(fi_close(&node->ep->fid));
	node->ep = NULL;
}

static void late_ack_is_not_lost_by_a_close(void)
{
	uint64_t word = 0;
	struct pair p;

	fault = LATE;
	mail_open(&p, NULL);
	peer_start(&p.target, do_receive_and_close, NULL, 0);
	assert_ok(fi_tsend(p.ep, &word, sizeof(word), NULL, p.addr, 0, &word));
	await_entry(&p.origin, &word, 0);
	peer_finish(&p.target, NULL, 0);
	mail_close(&p);
}

/* The write fails with nothing applied, and the connection is then made anew. */
static void check_fault(enum fault injected, int err, const char *cause)
{
	uint64_t other;
	struct pair p;

	pair_open(&p, 8, NULL);
	assert_pair_works(&p);
	other = ~load_u64(p.model);
	fault = injected;
	assert_ok(fi_write(p.ep, &other, sizeof(other), NULL, p.addr, 0, p.key, &p));
	await_entry(&p.origin, &p, err);
	fault = NONE;
	assert_logged(cause);
	assert_region(&p.region);
	assert_pair_works(&p);
	pair_close(&p);
}

static void failed_send_is_an_error(void)
{
	check_fault(SEND_FAILS, FI_EHOSTUNREACH, "libpsm2 cannot send");
}

static void packet_past_the_credit_ends_the_connection(void)
{
	check_fault(PAST_CREDIT, FI_ECONNRESET, "broke the protocol");
}

static void repeated_packet_ends_the_connection(void)
{
	check_fault(REPEATED, FI_ECONNRESET, "broke the protocol");
}

static void huge_frame_ends_the_connection(void)
{
	check_fault(HUGE_FRAME, FI_ECONNRESET, "broke the protocol");
}

static void failed_device_is_an_error(void)
{
	struct fi_cq_err_entry entry;
	struct pair p;

	pair_open(&p, 8, NULL);
	assert_pair_works(&p);
	peer_stop(&p.target);
	assert_ok(fi_write(p.ep, p.model, 8, NULL, p.addr, 0, p.key, NULL));
	fault = POLL_FAILS;
	assert_int_equal(cq_poll(p.origin.tx_cq, &entry), FI_EHOSTUNREACH);
	assert_logged("libpsm2 fails");
	fault = NONE;
	peer_continue(&p.target);
	assert_pair_works(&p);
	pair_close(&p);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(smaller_payload_of_the_two_is_used),
		TEST(late_packets_are_waited_for),
		TEST(late_packets_leave_while_the_origin_computes),
		TEST(late_ack_is_not_lost_by_a_close),
		TEST(failed_send_is_an_error),
		TEST(packet_past_the_credit_ends_the_connection),
		TEST(repeated_packet_ends_the_connection),
		TEST(huge_frame_ends_the_connection),
		TEST(failed_device_is_an_error),
	};

	setenv("PTRMA_TEST_LINK", "psm2", 1);
	return run_behaviour(argc, argv, tests, COUNT_OF(tests));
}
