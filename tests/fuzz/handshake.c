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
	CONNECTED = 1 << 6,  /* we are a connected endpoint that calls, or else a passive one */
	REJECTS = 1 << 7,    /* the request, if it comes to one */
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
		options & SAME_HOST ? NULL : &nowhere, .peer = options & CROSSES ? &peer : NULL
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
	struct {
		struct ptrma_greeting greeting;
		struct ptrma_cm_data data;
	} out = { 0 };
	size_t len = fuzz_bytes(input, &out.greeting, sizeof(out.greeting));
	bool offers = out.greeting.step == PTRMA_GREETING_PROOF ||
		      out.greeting.step == PTRMA_GREETING_WELCOME;

	if (out.greeting.has_data)
		len += fuzz_bytes(input, &out.data, sizeof(out.data));
	if (other->options & KNOWS_SECRET)
		out.greeting.proof = ptrma_session_prove(
			&handshake->session,
			other->options & CALLS ? PTRMA_PROOF_LISTENER : PTRMA_PROOF_INITIATOR,
			handshake->secret);
	for (size_t at = 0; at < len && !over; at += other->piece) {
		REQUIRE(ptrma_send_with(other->fd, (char *)&out + at,
					ptrma_min(other->piece, len - at), other->offer.fds,
					offers && !at ? other->offer.fd_count : 0) > 0);
		handshake->watch.ready(&handshake->watch);
		/* Connection data takes a read of its own. */
		if (!over)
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

static void never_called(struct ptrma_listener *listener, struct ptrma_handshake *request)
{
	abort();
}

static void set_type(struct ptrma_listener *listener, unsigned int options)
{
	static struct ptrma_cm_exchange exchange;
	const unsigned int role = options & (CONNECTED | CALLS);

	listener->type = options & CONNECTED ? PTRMA_EP_MSG : PTRMA_EP_RDM;
	listener->exchange = role == (CONNECTED | CALLS) ? &exchange : NULL;
	listener->requested = role == CONNECTED ? never_called : NULL;
	REQUIRE(!exchange.asking && exchange.theirs.len <= PTRMA_CM_DATA_MAX);
}

/* Frees it. */
static void answer(struct ptrma_handshake *request, unsigned int options)
{
	struct ptrma_listener *listener = request->listener;

	REQUIRE((options & KNOWS_SECRET) && request->data.len <= PTRMA_CM_DATA_MAX);
	ptrma_handshake_park(request);
	if (options & REJECTS) {
		ptrma_handshake_reject(request, &request->data);
		return;
	}
	over = false;
	set_type(listener, CONNECTED | CALLS);
	REQUIRE(!ptrma_handshake_resume(request, listener, on_done));
	request->timer.expired(&request->timer);
	REQUIRE(over);
	ptrma_handshake_free(request);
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
		fuzz_rig_open(&rig, FI_EP_RDM);
	ptrma_lock(&rig.core->domain->lock);
	if (options & PASSES_FDS) {
		struct ptrma_link *shm = rig.core->domain->env.links[PTRMA_LINK_SHM];
		const struct ptrma_stream_attr attr = { &rig.core->stats,
							.initiator = !(options & CALLS),
							.counting = &rig.core->counting };

		REQUIRE(!shm->ops->prepare(shm, &attr, &offered, &other.offer));
	}
	over = false;
	set_type(&rig.core->listener, options);
	handshake = start(&rig.core->listener, ends, options);
	other.fd = ends[1];
	converse(handshake, &other, input);
	REQUIRE(!handshake->finished || !handshake->stream || (options & KNOWS_SECRET));
	if (handshake->awaited == PTRMA_GREETING_ACCEPT)
		answer(handshake, options);
	else
		ptrma_handshake_free(handshake);
	if (offered)
		offered->ops->disconnect(offered);
	ptrma_unlock(&rig.core->domain->lock);
	close(ends[1]);
}
