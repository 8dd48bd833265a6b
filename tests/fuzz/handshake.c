/* SPDX-License-Identifier: MIT */
/* The other side of a handshake says anything. It gets in only if we lend it the right proof. */
#include "fuzz.h"

#include "link/connect/handshake.h"
#include "util/fd.h"

#include <unistd.h>

enum option {
	CALLS = 1 << 0,
	SAME_HOST = 1 << 1,
	KNOWS_SECRET = 1 << 2,
	LOOKS_UP = 1 << 3,
	PASSES_FDS = 1 << 4, /* those of a real offer, on one host */
	CROSSES = 1 << 5,    /* we are calling the same peer, until its first greeting has come */
};

static bool over;

static void on_done(struct ptrma_handshake *handshake, enum ptrma_status status)
{
	REQUIRE(!over && status < PTRMA_STATUS_COUNT && (!status || !handshake->finished));
	over = true;
}

/* Above every other id, so that our own call goes first. */
static struct ptrma_id highest_id(void)
{
	struct ptrma_id id;

	memset(&id, 0xff, sizeof(id));
	return id;
}

static struct ptrma_handshake *start(struct ptrma_listener *listener, int ends[2],
				     unsigned int options)
{
	static const union ptrma_address nowhere = { .v4 = { .sin_family = AF_INET } };
	const struct ptrma_id peer = highest_id();
	const struct ptrma_handshake_attr call = {
		options & SAME_HOST ? PTRMA_LINK_SHM : PTRMA_LINK_TCP,
		options & LOOKS_UP ? PTRMA_BY_USER : PTRMA_BY_SECRET, listener->name.secret,
		options & SAME_HOST ? NULL : &nowhere, options & CROSSES ? &peer : NULL
	};
	struct ptrma_handshake *handshake;
	int fd;

	REQUIRE(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends));
	fd = PTRMA_FD(ends[0]);
	handshake = options & CALLS
			    ? ptrma_handshake_initiate(listener, fd, &call, on_done)
			    : ptrma_handshake_accept(listener, fd, options & SAME_HOST, on_done);
	REQUIRE(handshake);
	if (!(options & CALLS))
		ptrma_list_append(&listener->pending, &handshake->node);
	handshake->watch.ready(&handshake->watch);
	return handshake;
}

struct other_side {
	int fd;
	unsigned int options;
	size_t piece;
	struct ptrma_offer offer;
};

static void greet(struct ptrma_handshake *handshake, const struct other_side *other,
		  struct fuzz_input *input)
{
	struct ptrma_greeting greeting = { 0 };
	size_t len = fuzz_bytes(input, &greeting, sizeof(greeting));
	bool offers =
		greeting.step == PTRMA_GREETING_PROOF || greeting.step == PTRMA_GREETING_WELCOME;

	if (other->options & KNOWS_SECRET)
		greeting.proof = ptrma_session_prove(&handshake->session,
						     other->options & CALLS ? PTRMA_PROOF_LISTENER
									    : PTRMA_PROOF_INITIATOR,
						     handshake->secret);
	for (size_t at = 0; at < len && !over; at += other->piece) {
		REQUIRE(ptrma_send_with(other->fd, (char *)&greeting + at,
					ptrma_min(other->piece, len - at), other->offer.fds,
					offers && !at ? other->offer.fd_count : 0) > 0);
		handshake->watch.ready(&handshake->watch);
	}
}

static void greet_across(struct ptrma_handshake *handshake, const struct other_side *other,
			 struct fuzz_input *input)
{
	int ends[2];
	struct ptrma_handshake *own = start(handshake->listener, ends, CALLS | SAME_HOST | CROSSES);

	greet(handshake, other, input);
	ptrma_handshake_free(own);
	close(ends[1]);
	if (!over && handshake->awaited == PTRMA_GREETING_RELEASE) {
		REQUIRE(ptrma_timer_running(&handshake->timer));
		handshake->timer.expired(&handshake->timer);
		REQUIRE(handshake->awaited == PTRMA_GREETING_PROOF);
	}
}

static void converse(struct ptrma_handshake *handshake, const struct other_side *other,
		     struct fuzz_input *input)
{
	if (other->options & CROSSES)
		greet_across(handshake, other, input);
	while (!over && input->left)
		greet(handshake, other, input);
	shutdown(other->fd, SHUT_WR);
	if (!over)
		handshake->watch.ready(&handshake->watch);
	REQUIRE(over);
}

void fuzz_handshake(struct fuzz_input *input)
{
	static struct fuzz_rig rig;
	const unsigned int options = fuzz_byte(input);
	struct other_side other = { .options = options, .piece = 1 + fuzz_byte(input) };
	struct ptrma_stream *offered = NULL;
	struct ptrma_handshake *handshake;
	int ends[2];

	if (!rig.ep)
		fuzz_rig_open(&rig);
	ptrma_lock(&rig.core->domain->lock);
	if (options & PASSES_FDS) {
		struct ptrma_link *shm = rig.core->domain->env.links[PTRMA_LINK_SHM];
		const struct ptrma_stream_attr attr = { &rig.core->stats,
							.initiator = !(options & CALLS) };

		REQUIRE(!shm->ops->prepare(shm, &attr, &offered, &other.offer));
	}
	over = false;
	handshake = start(&rig.core->listener, ends, options);
	other.fd = ends[1];
	converse(handshake, &other, input);
	REQUIRE(!handshake->finished || !handshake->stream || (options & KNOWS_SECRET));
	ptrma_handshake_free(handshake);
	if (offered)
		offered->ops->disconnect(offered);
	ptrma_unlock(&rig.core->domain->lock);
	close(ends[1]);
}
