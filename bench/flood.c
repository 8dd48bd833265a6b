// SPDX-License-Identifier: MIT
/*
 * usage: flood PROVIDER [CASE]...
 *
 * Floods of small messages, sent as a runtime sends active messages: injects into multi-receive
 * buffers, with one endpoint for requests and another for replies. The sender looks at its three
 * completion queues before each request. The time is that of one request.
 */
#include "measure.h"
#include "stats.h"

#include <rdma/fi_cm.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define BURST 1000
#define BUFFERS 4
#define EVENTS_PER_POLL 16

#define OK(call) check(#call, call)

enum channel_id {
	REQUESTS,
	REPLIES,
	CHANNELS,
};

struct message {
	uint64_t number;
	uint64_t wants_reply;
};

struct buffer {
	struct fi_context2 context;
	char bytes[MIB];
};

static struct channel {
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	fi_addr_t peer;
	uint64_t sent, received;
	struct buffer buffers[BUFFERS];
} channels[CHANNELS];

/* The processes talk here, so that the provider carries only what is measured. */
static struct {
	char names[2][CHANNELS][256];
	atomic_bool ready[2], done;
} * board;

static bool is_target;
static struct fid_cq *tx_cq;
static uint64_t replies_due;

static void check(const char *what, long ret)
{
	if (ret)
		bench_fail(what, fi_strerror((int)labs(ret)));
}

static void post_buffer(struct channel *channel, struct buffer *buffer)
{
	const struct iovec iov = { buffer->bytes, sizeof(buffer->bytes) };
	const struct fi_msg msg = { &iov, NULL, 1, FI_ADDR_UNSPEC, buffer, 0 };

	OK(fi_recvmsg(channel->ep, &msg, FI_MULTI_RECV));
}

static bool read_entry(struct fid_cq *cq, struct fi_cq_data_entry *entry)
{
	ssize_t got = fi_cq_read(cq, entry, 1);

	if (got < 0 && got != -FI_EAGAIN)
		check("fi_cq_read", got);
	return got > 0;
}

/* True if a request has asked for a reply. */
static bool handle(struct channel *channel, const struct fi_cq_data_entry *entry)
{
	struct message message = { 0 };

	if (entry->len) {
		memcpy(&message, entry->buf, sizeof(message));
		if (entry->len != sizeof(message) || message.number != channel->received++)
			bench_fail("a message", "is out of order");
	}
	if (entry->flags & FI_MULTI_RECV)
		post_buffer(channel, entry->op_context);
	return message.wants_reply;
}

static void poll_replies(void)
{
	struct fi_cq_data_entry entry;

	read_entry(tx_cq, &entry);
	for (int i = 0; i < EVENTS_PER_POLL && read_entry(channels[REPLIES].cq, &entry); i++)
		handle(&channels[REPLIES], &entry);
}

static void inject(struct channel *channel, bool wants_reply)
{
	const struct message message = { channel->sent++, wants_reply };
	ssize_t ret;

	while ((ret = fi_inject(channel->ep, &message, sizeof(message), channel->peer)) ==
	       -FI_EAGAIN)
		poll_replies();
	check("fi_inject", ret);
	replies_due += wants_reply;
}

static void poll_all(void)
{
	struct fi_cq_data_entry entry;

	poll_replies();
	for (int i = 0; i < EVENTS_PER_POLL && read_entry(channels[REQUESTS].cq, &entry); i++) {
		if (handle(&channels[REQUESTS], &entry))
			inject(&channels[REPLIES], false);
	}
}

static void send_burst(bool each_is_answered)
{
	for (int i = 1; i <= BURST; i++) {
		poll_all();
		inject(&channels[REQUESTS], each_is_answered || i == BURST);
	}
	while (channels[REPLIES].received < replies_due)
		poll_all();
}

static void one_way(void)
{
	send_burst(false);
}

static void with_replies(void)
{
	send_burst(true);
}

static void open_channels(const char *provider)
{
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_DATA };
	struct fi_info *hints = fi_allocinfo(), *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;

	MUST(hints);
	hints->caps = FI_MSG | FI_MULTI_RECV;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->fabric_attr->prov_name = strdup(provider);
	OK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	OK(fi_fabric(info->fabric_attr, &fabric, NULL));
	OK(fi_domain(fabric, info, &domain, NULL));
	OK(fi_cq_open(domain, &cq_attr, &tx_cq, NULL));
	for (int id = 0; id < CHANNELS; id++) {
		struct channel *channel = &channels[id];
		size_t len = sizeof(board->names[0][0]), min_room = sizeof(struct message);

		OK(fi_av_open(domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &channel->av,
			      NULL));
		OK(fi_cq_open(domain, &cq_attr, &channel->cq, NULL));
		OK(fi_endpoint(domain, info, &channel->ep, NULL));
		OK(fi_setopt(&channel->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &min_room,
			     sizeof(min_room)));
		OK(fi_ep_bind(channel->ep, &channel->av->fid, 0));
		OK(fi_ep_bind(channel->ep, &tx_cq->fid, FI_TRANSMIT));
		OK(fi_ep_bind(channel->ep, &channel->cq->fid, FI_RECV));
		OK(fi_enable(channel->ep));
		OK(fi_getname(&channel->ep->fid, board->names[is_target][id], &len));
		for (int i = 0; i < BUFFERS; i++)
			post_buffer(channel, &channel->buffers[i]);
	}
	if (!is_target)
		printf("provider %s on libfabric %u.%u\n", info->fabric_attr->prov_name,
		       FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
	fi_freeinfo(hints);
	fi_freeinfo(info);
}

static void meet_peer(void)
{
	board->ready[is_target] = true;
	while (!board->ready[!is_target])
		usleep(1000);
	for (int id = 0; id < CHANNELS; id++)
		MUST(fi_av_insert(channels[id].av, board->names[!is_target][id], 1,
				  &channels[id].peer, 0, NULL) == 1);
}

static void run_case(char *const *chosen, const char *name, void (*call)(void))
{
	const struct bench_method method = { call, 1, BURST, .duration = DURATION };

	if (!bench_chosen(chosen, name))
		return;
	bench_print(name, bench_measure(&method));
	putchar('\n');
	bench_print_stats(channels[REQUESTS].ep);
}

int main(int argc, char **argv)
{
	pid_t target;
	int status;

	if (argc < 2)
		bench_fail("usage", "flood PROVIDER [flood_one_way] [flood_with_replies]");
	board = bench_shared_alloc(sizeof(*board));
	bench_pin_origin();
	target = bench_fork_target();
	is_target = !target;
	open_channels(argv[1]);
	meet_peer();
	if (is_target) {
		while (!board->done)
			poll_all();
		return 0;
	}
	with_replies();
	bench_print_stats(channels[REQUESTS].ep);
	run_case(argv + 2, "flood_one_way", one_way);
	run_case(argv + 2, "flood_with_replies", with_replies);
	board->done = true;
	MUST(waitpid(target, &status, 0) == target);
	if (status)
		bench_fail("the target", "failed");
	puts("verified");
	return 0;
}
