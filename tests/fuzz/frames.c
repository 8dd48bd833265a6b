/* SPDX-License-Identifier: MIT */
/*
 * A connected peer sends anything to an endpoint that has regions, a window, receives, and
 * operations of its own under way. Each of those must end, once, and everything must close.
 */
#include "frames.h"

#include "core/internal.h"
#include "sync/window.h"
#include "util/fd.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_ext_ptrma.h>
#include <rdma/fi_tagged.h>
#include <unistd.h>

/* Each by itself, so that a sanitizer sees an overrun. */
static char open_memory[LARGE], read_only[SMALL], window_memory[SMALL];
static char small_result[SMALL], large_result[LARGE], small_inbox[SMALL], large_inbox[LARGE];
static char multi_inbox[4 * SMALL];
static const char zeroes[LARGE];

/* It has no address, so nothing is ever dialed. */
static const struct ptrma_name name = { .form = PTRMA_NAME_OPAQUE };

static enum fi_ep_type type;
static struct fuzz_rig rig;
static struct fid_mr *regions[2];
static struct fid_cntr *writes; /* to the first */
static struct fid_ptrma_win *win;
static fi_addr_t peer;
static unsigned int transfers;
static char cancelable; /* a second context of transfers */
static bool is_querying;

/* Sets the type, and returns those of the options that an endpoint of that type can have. */
static unsigned int read_options(struct fuzz_input *input)
{
	const unsigned int options = fuzz_byte(input);

	type = FI_EP_RDM;
	if (!input->left || (*input->next != AS_CONNECTED && *input->next != AS_DATAGRAM))
		return options;
	type = fuzz_byte(input) == AS_CONNECTED ? FI_EP_MSG : FI_EP_DGRAM;
	return options & (INITIATOR | WITH_RECEIVES |
			  (type == FI_EP_MSG ? WITH_TRANSFERS | WITH_MESSAGE : UNTRUSTED));
}

static void open_objects(unsigned int options)
{
	const size_t own_rank = !(options & AS_HOME);
	fi_addr_t members[2] = { 0 };
	const struct fi_ptrma_win_attr attr = { sizeof(attr), KEY_WINDOW,	  window_memory,
						SMALL,	      .members = members, .count = 2 };

	fuzz_rig_open(&rig, type);
	REQUIRE(fi_av_insert(rig.av, &name, 1, &peer, 0, NULL) == 1);
	members[!own_rank] = peer;
	REQUIRE(fi_av_insert(rig.av, &rig.core->listener.name, 1, &members[own_rank], 0, NULL) ==
		1);
	REQUIRE(!fi_mr_reg(rig.domain, open_memory, LARGE, FI_REMOTE_READ | FI_REMOTE_WRITE, 0,
			   KEY_OPEN, 0, &regions[0], NULL));
	REQUIRE(!fi_mr_reg(rig.domain, read_only, SMALL, FI_REMOTE_READ, 0, KEY_READ_ONLY, 0,
			   &regions[1], NULL));
	REQUIRE(!fi_cntr_open(rig.domain, &(struct fi_cntr_attr){ 0 }, &writes, NULL));
	REQUIRE(!fi_mr_bind(regions[0], &writes->fid, FI_REMOTE_WRITE));
	REQUIRE(type != FI_EP_RDM || !fi_ptrma_win_open(rig.ep, &attr, &win, NULL));
}

/* As after a handshake, over the tcp link. */
static struct ptrma_stream *start_stream(int fd)
{
	struct ptrma_link *link = rig.core->domain->env.links[PTRMA_LINK_TCP];
	struct ptrma_offer offer = { 0 };
	struct ptrma_stream *stream;

	REQUIRE(!link->ops->prepare(link, &rig.core->listener.stream_attr, &stream, &offer));
	REQUIRE(!link->ops->start(stream, PTRMA_FD(fd), &offer));
	return stream;
}

static struct ptrma_conn *connect_peer(int fd, unsigned int options)
{
	struct ptrma_conn *conn;

	ptrma_lock(&rig.core->domain->lock);
	if (type == FI_EP_MSG)
		REQUIRE((conn = ptrma_conn_get(rig.core, &name)));
	else
		REQUIRE(!ptrma_ep_reach(rig.core, peer, &conn));
	conn->stream = start_stream(fd);
	conn->stream->owner = conn;
	rig.core->domain->remote_streams++;
	conn->stream->trusted = !(options & UNTRUSTED);
	conn->initiator = options & INITIATOR;
	ptrma_unlock(&rig.core->domain->lock);
	return conn;
}

/* fi_connect() finds the connection. A caller that has no work waits for the introduction. */
static void establish(struct ptrma_conn *conn, unsigned int options)
{
	REQUIRE(!fi_connect(rig.ep, &name, NULL, 0));
	if ((options & (INITIATOR | WITH_TRANSFERS | WITH_MESSAGE)) == INITIATOR)
		return;
	ptrma_lock(&rig.core->domain->lock);
	rig.core->up->connected(rig.core, conn);
	ptrma_unlock(&rig.core->domain->lock);
}

/* Returns the other end. */
static int accept_peer(void)
{
	int ends[2];

	REQUIRE(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends));
	ptrma_conn_accepted(&rig.core->listener, start_stream(ends[0]),
			    &(struct ptrma_session){ 0 });
	return ends[1];
}

#define TRANSFER(call) (REQUIRE(!(call)), transfers++)

/* Its blocks reach both ends of the buffer. */
static void post_strided_get(fi_addr_t from)
{
	const struct fi_ptrma_piece piece = { 0, 8, .result = small_result + SMALL - 8 };
	const struct fi_ptrma_stride stride = { SMALL / 8, 16, 0, -8 };
	const struct fi_ptrma_msg get = { FI_PTRMA_GET, .pieces = &piece, .count = 1,
					  .context = &transfers };
	struct fi_ptrma_handle *handle;

	REQUIRE(!fi_ptrma_win_handle(win, from, &handle));
	TRANSFER(fi_ptrma_handle_strided(handle, &get, &stride, FI_COMPLETION));
}

static void post_work(unsigned int options)
{
	const struct iovec multi = { multi_inbox, sizeof(multi_inbox) };
	const struct fi_ptrma_piece pieces[] = { { 0, 8, .result = small_result },
						 { 16, 8, .result = small_result + SMALL - 8 } };
	fi_addr_t to = peer;

	transfers = 0;
	if (options & WITH_TRANSFERS) {
		TRANSFER(fi_write(rig.ep, zeroes, 8, NULL, to, 0, 0, &transfers));
		TRANSFER(fi_read(rig.ep, small_result, SMALL, NULL, to, 0, 0, &transfers));
		TRANSFER(fi_read(rig.ep, large_result, LARGE, NULL, to, 0, 0, &transfers));
	}
	if (options & WITH_MESSAGE)
		TRANSFER(fi_tsend(rig.ep, zeroes, LARGE, NULL, to, 0, &transfers));
	if (options & WITH_LOCK) {
		const struct fi_ptrma_msg get = { FI_PTRMA_GET, .target = to, .pieces = pieces,
						  .count = 2, .context = &transfers };

		REQUIRE(!fi_ptrma_lock(win, to,
				       FI_PTRMA_EXCLUSIVE |
					       (options & WITH_STRIDES ? FI_PTRMA_NOCHECK : 0),
				       NULL));
		TRANSFER(fi_read(rig.ep, small_result, 8, NULL, to, 0, KEY_WINDOW, &transfers));
		TRANSFER(fi_ptrma_transfer(win, &get, FI_COMPLETION));
		if (options & WITH_STRIDES)
			post_strided_get(to);
		TRANSFER(fi_ptrma_unlock(win, to, FI_PTRMA_ASYNC, &transfers));
	} else if (options & WITH_STRIDES) {
		TRANSFER(fi_ptrma_lock_all(win, FI_PTRMA_HOME | FI_PTRMA_ASYNC, &transfers));
		post_strided_get(to);
	}
	if (options & WITH_RECEIVES) {
		REQUIRE(!fi_trecv(rig.ep, small_inbox, SMALL, NULL, FI_ADDR_UNSPEC, 0, 1, NULL));
		REQUIRE(!fi_trecv(rig.ep, large_inbox, LARGE, NULL, FI_ADDR_UNSPEC, 2, 0, NULL));
		REQUIRE(!fi_recvmsg(rig.ep,
				    &(struct fi_msg){ &multi, NULL, 1, .addr = FI_ADDR_UNSPEC },
				    FI_MULTI_RECV));
	}
}

static void on_answer(struct ptrma_query *query)
{
	is_querying = false;
}

/* fi_ptrma_lock_query() would block. */
static void query_lock(void)
{
	static struct ptrma_query query;
	struct ptrma_ofi_domain *domain = ptrma_ofi_domain_of(&rig.domain->fid);
	struct ptrma_window *window;

	ptrma_ofi_domain_lock(domain);
	window = ptrma_window_find(&domain->windows, KEY_WINDOW);
	if (!is_querying) {
		is_querying = true;
		query = (struct ptrma_query){ .done = on_answer };
		ptrma_window_query(window, ptrma_window_rank(window, peer), &query);
	}
	ptrma_domain_drain(&domain->core);
	ptrma_ofi_domain_unlock(domain);
}

/* Any may be refused, by a pause or by the rules of epochs. */
static void make_call(enum call call)
{
	const struct fi_msg_tagged any = { .addr = FI_ADDR_UNSPEC, .ignore = UINT64_MAX };

	switch (call) {
	case CALL_SEND:
		transfers += !fi_tsend(rig.ep, zeroes, 8, NULL, peer, 0, &cancelable);
		break;
	case CALL_INJECT:
		fi_inject(rig.ep, zeroes, 8, peer);
		break;
	case CALL_CANCEL:
		fi_cancel(&rig.ep->fid, &cancelable);
		break;
	case CALL_RECEIVE:
	case CALL_PEEK:
		fi_trecvmsg(rig.ep, &any, call == CALL_PEEK ? FI_PEEK : 0);
		break;
	case CALL_FENCE:
		transfers += !fi_ptrma_fence(win, FI_PTRMA_NOSUCCEED | FI_PTRMA_ASYNC, &transfers);
		break;
	case CALL_EXPOSE:
		if (!fi_ptrma_post(win, &peer, 1, 0, NULL))
			TRANSFER(fi_ptrma_wait(win, FI_PTRMA_ASYNC, &transfers));
		break;
	case CALL_ACCESS:
		if (!fi_ptrma_start(win, &peer, 1, 0, NULL))
			TRANSFER(fi_ptrma_complete(win, FI_PTRMA_ASYNC, &transfers));
		break;
	default:
		query_lock();
	}
}

/*
 * This process stands in for the local peer. `source` counts from a buffer that is not zero, and
 * `address` from the right one.
 */
static void take_coop(struct ptrma_conn *conn, struct fuzz_input *input)
{
	static char source[LARGE];
	struct ptrma_local *local = &rig.core->domain->env.local;
	struct ptrma_local_flags flags = { .coop = PTRMA_COOP_OPEN, .wanted = UINT16_MAX };
	struct ptrma_local_peer stand_in = { .local = local,
					     .control = local->directory.control,
					     .ours = &flags,
					     .theirs = &flags,
					     .pid = getpid(),
					     .copy = PTRMA_COPY_WORKS };
	struct ptrma_coop_frame coop = { 0 };
	size_t len = fuzz_bytes(input, &coop, sizeof(coop));
	const struct ptrma_region *region =
		ptrma_regions_find(&rig.core->domain->env.regions, coop.key);

	if (region)
		coop.address += (uintptr_t)ptrma_region_at(region, coop.addr);
	memset(source, 1, sizeof(source));
	coop.source += (uintptr_t)source;
	conn->stream->local = &stand_in;
	ptrma_coop_receive(conn, (const char *)&coop, len);
	conn->stream->local = NULL;
	REQUIRE(flags.coop != PTRMA_COOP_TAKEN);
}

static void send_next(struct ptrma_conn *conn, int fd, struct fuzz_input *input)
{
	uint32_t len = fuzz_byte(input);
	char bytes[sizeof(len) + UINT8_MAX];
	const char *start = bytes;

	if (len == TOGGLE_LEASE) {
		rig.core->domain->progress.leased = !rig.core->domain->progress.leased;
		return;
	}
	if (len == LOCAL_COOP) {
		take_coop(conn, input);
		return;
	}
	if (len == CALL) {
		ptrma_unlock(&rig.core->domain->lock);
		make_call(fuzz_byte(input) % (type == FI_EP_RDM ? CALLS : CALL_FENCE));
		ptrma_lock(&rig.core->domain->lock);
		return;
	}
	if (len == ZEROES) {
		start = zeroes;
		len = LARGE >> fuzz_byte(input) % 8;
	} else if (len == RAW) {
		len = fuzz_bytes(input, bytes, fuzz_byte(input));
	} else {
		len = fuzz_bytes(input, bytes + sizeof(len), len);
		memcpy(bytes, &len, sizeof(len));
		len += sizeof(len);
	}
	send(fd, start, len, MSG_NOSIGNAL);
}

/* False once the endpoint has hung up. */
static bool discard_output(int fd)
{
	static char sink[64 * PTRMA_KIB];
	ssize_t got;

	while ((got = read(fd, sink, sizeof(sink))) > 0)
		;
	return got && errno == EAGAIN;
}

/* With the lock but for calls, so that the progress thread plays next to no part. */
static bool converse(struct ptrma_conn *conn, int first, struct fuzz_input *input, bool may_accept)
{
	struct ptrma_domain *domain = rig.core->domain;
	bool leased, is_accepted = true, is_open = true;
	int fd = first;

	ptrma_lock(&domain->lock);
	leased = domain->progress.leased;
	while (input->left && is_accepted) {
		if (*input->next == ACCEPT && may_accept && fd == first) {
			fuzz_byte(input);
			fd = accept_peer();
		}
		send_next(conn, fd, input);
		ptrma_domain_poll(domain, ptrma_now());
		/* A connected endpoint frees a connection that ends. */
		is_accepted =
			discard_output(fd) && !ptrma_list_empty(&rig.core->conns) && conn->stream;
	}
	shutdown(first, SHUT_WR);
	shutdown(fd, SHUT_WR);
	while (is_open) {
		ptrma_domain_poll(domain, ptrma_now());
		is_open = discard_output(first) || discard_output(fd);
	}
	if (fd != first)
		close(fd);
	domain->progress.leased = leased;
	ptrma_unlock(&domain->lock);
	return is_accepted;
}

static void await_transfers(void)
{
	while (transfers) {
		struct fi_cq_err_entry entry = { 0 };
		ssize_t got = fi_cq_sread(rig.cq, &entry, 1, NULL, 10000);

		REQUIRE(got == 1 || (got == -FI_EAVAIL && fi_cq_readerr(rig.cq, &entry, 0) == 1));
		transfers -= entry.op_context == &transfers || entry.op_context == &cancelable;
	}
}

/* Either an error, or FI_CONNECTED and FI_SHUTDOWN. */
static void check_events(void)
{
	struct fi_eq_cm_entry entry;
	uint32_t event;

	if (fi_eq_readerr(rig.eq, &(struct fi_eq_err_entry){ 0 }, 0) < 0) {
		REQUIRE(fi_eq_read(rig.eq, &event, &entry, sizeof(entry), 0) > 0 &&
			event == FI_CONNECTED);
		REQUIRE(fi_eq_read(rig.eq, &event, &entry, sizeof(entry), 0) > 0 &&
			event == FI_SHUTDOWN);
	}
	REQUIRE(fi_eq_read(rig.eq, &event, &entry, sizeof(entry), 0) == -FI_EAGAIN);
}

bool fuzz_frames_accepts(struct fuzz_input *input)
{
	const unsigned int options = read_options(input);
	struct ptrma_conn *conn;
	bool is_accepted;
	int ends[2];

	REQUIRE(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends));
	open_objects(options);
	conn = connect_peer(ends[0], options);
	if (type == FI_EP_MSG)
		establish(conn, options);
	memset(open_memory, 0, sizeof(open_memory));
	memset(window_memory, 0, sizeof(window_memory));
	post_work(options);
	fi_cq_read(rig.cq, NULL, 0);
	is_accepted = converse(conn, ends[1], input, type != FI_EP_MSG && !(options & UNTRUSTED));
	close(ends[1]);
	await_transfers();
	if (type == FI_EP_MSG)
		check_events();
	/* Whatever it returns, no epoch is open afterwards. */
	if ((options & (WITH_LOCK | WITH_STRIDES)) == WITH_STRIDES)
		fi_ptrma_unlock_all(win, 0, NULL);

	REQUIRE(!memcmp(read_only, zeroes, SMALL));
	REQUIRE(!(options & UNTRUSTED) ||
		(!memcmp(open_memory, zeroes, LARGE) && !memcmp(window_memory, zeroes, SMALL)));
	REQUIRE(type != FI_EP_RDM || !fi_close(&win->fid));
	REQUIRE(!fi_close(&regions[0]->fid) && !fi_close(&regions[1]->fid));
	REQUIRE(!(options & UNTRUSTED) || !fi_cntr_read(writes));
	REQUIRE(!fi_close(&writes->fid));
	fuzz_rig_close(&rig);
	REQUIRE(!is_querying);
	return is_accepted;
}

void fuzz_frames(struct fuzz_input *input)
{
	fuzz_frames_accepts(input);
}
