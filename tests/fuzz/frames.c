/* SPDX-License-Identifier: MIT */
/*
 * A connected peer sends anything to an endpoint that has regions, a window, receives, and
 * operations of its own under way. Each of those must end, once, and everything must close.
 */
#include "fuzz.h"

#include "core/conn.h"
#include "util/fd.h"

#include <rdma/fi_ext_ptrma.h>
#include <rdma/fi_tagged.h>
#include <unistd.h>

#define LARGE (9 * PTRMA_KIB)
#define SMALL 64

enum key {
	KEY_OPEN = 1,
	KEY_READ_ONLY,
	KEY_WINDOW,
};

enum option {
	UNTRUSTED = 1 << 0,
	INITIATOR = 1 << 1,
	WITH_TRANSFERS = 1 << 2,
	WITH_MESSAGE = 1 << 3,
	WITH_LOCK = 1 << 4,
	WITH_RECEIVES = 1 << 5,
	WITH_STRIDES = 1 << 6, /* under a lock that needs no grant; without WITH_LOCK, lock_all */
	AS_HOME = 1 << 7,      /* the endpoint is the first member, and not the peer */
};

/* In place of a frame's length. */
#define RAW 0xff
#define ZEROES 0xfe
#define TOGGLE_LEASE 0xfd /* replies are delayed only under one */

/* Each by itself, so that a sanitizer sees an overrun. */
static char open_memory[LARGE], read_only[SMALL], window_memory[SMALL];
static char small_result[SMALL], large_result[LARGE], small_inbox[SMALL], large_inbox[LARGE];
static char multi_inbox[4 * SMALL];
static const char zeroes[LARGE];

static struct fuzz_rig rig;
static struct fid_mr *regions[2];
static struct fid_cntr *writes; /* to the first */
static struct fid_ptrma_win *win;
static fi_addr_t peer;
static unsigned int transfers;

static void open_objects(unsigned int options)
{
	const size_t own_rank = !(options & AS_HOME);
	fi_addr_t members[2] = { 0 };
	/* It has no address, so nothing is ever dialed. */
	const struct ptrma_name name = { .form = PTRMA_NAME_OPAQUE };
	const struct fi_ptrma_win_attr attr = { sizeof(attr), KEY_WINDOW,	  window_memory,
						SMALL,	      .members = members, .count = 2 };

	fuzz_rig_open(&rig);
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
	REQUIRE(!fi_ptrma_win_open(rig.ep, &attr, &win, NULL));
}

/* As after a handshake, over the tcp link. */
static struct ptrma_conn *connect_peer(int fd, unsigned int options)
{
	struct ptrma_link *link = rig.core->domain->env.links[PTRMA_LINK_TCP];
	struct ptrma_offer offer = { 0 };
	struct ptrma_conn *conn;

	ptrma_lock(&rig.core->domain->lock);
	REQUIRE(!ptrma_ep_reach(rig.core, peer, &conn));
	REQUIRE(!link->ops->prepare(link, &rig.core->listener.stream_attr, &conn->stream, &offer));
	REQUIRE(!link->ops->start(conn->stream, PTRMA_FD(fd), &offer));
	conn->stream->owner = conn;
	rig.core->domain->remote_streams++;
	conn->stream->trusted = !(options & UNTRUSTED);
	conn->initiator = options & INITIATOR;
	ptrma_unlock(&rig.core->domain->lock);
	return conn;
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

static void send_next(int fd, struct fuzz_input *input)
{
	uint32_t len = fuzz_byte(input);
	char bytes[sizeof(len) + UINT8_MAX];
	const char *start = bytes;

	if (len == TOGGLE_LEASE) {
		rig.core->domain->progress.leased = !rig.core->domain->progress.leased;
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

/* With the lock all the while, so that the progress thread plays no part. */
static void converse(struct ptrma_conn *conn, int fd, struct fuzz_input *input)
{
	struct ptrma_domain *domain = rig.core->domain;
	static char sink[64 * PTRMA_KIB];
	bool leased;

	ptrma_lock(&domain->lock);
	leased = domain->progress.leased;
	while (conn->stream) {
		if (input->left)
			send_next(fd, input);
		else
			shutdown(fd, SHUT_WR);
		ptrma_domain_poll(domain, ptrma_now());
		while (read(fd, sink, sizeof(sink)) > 0)
			;
	}
	domain->progress.leased = leased;
	ptrma_unlock(&domain->lock);
}

static void await_transfers(void)
{
	while (transfers) {
		struct fi_cq_err_entry entry = { 0 };
		ssize_t got = fi_cq_sread(rig.cq, &entry, 1, NULL, 10000);

		REQUIRE(got == 1 || (got == -FI_EAVAIL && fi_cq_readerr(rig.cq, &entry, 0) == 1));
		transfers -= entry.op_context == &transfers;
	}
}

void fuzz_frames(struct fuzz_input *input)
{
	unsigned int options = fuzz_byte(input);
	struct ptrma_conn *conn;
	int ends[2];

	REQUIRE(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends));
	open_objects(options);
	conn = connect_peer(ends[0], options);
	memset(open_memory, 0, sizeof(open_memory));
	memset(window_memory, 0, sizeof(window_memory));
	post_work(options);
	fi_cq_read(rig.cq, NULL, 0);
	converse(conn, ends[1], input);
	close(ends[1]);
	await_transfers();
	/* Whatever it returns, no epoch is open afterwards. */
	if ((options & (WITH_LOCK | WITH_STRIDES)) == WITH_STRIDES)
		fi_ptrma_unlock_all(win, 0, NULL);

	REQUIRE(!memcmp(read_only, zeroes, SMALL));
	REQUIRE(!(options & UNTRUSTED) ||
		(!memcmp(open_memory, zeroes, LARGE) && !memcmp(window_memory, zeroes, SMALL)));
	REQUIRE(!fi_close(&win->fid) && !fi_close(&regions[0]->fid) && !fi_close(&regions[1]->fid));
	REQUIRE(!(options & UNTRUSTED) || !fi_cntr_read(writes));
	REQUIRE(!fi_close(&writes->fid));
	fuzz_rig_close(&rig);
}
