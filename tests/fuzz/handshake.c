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
};

static bool over;

static void on_done(struct ptrma_handshake *handshake, enum ptrma_status status)
{
	REQUIRE(!over && status < PTRMA_STATUS_COUNT && (!status || !handshake->finished));
	over = true;
}

static struct ptrma_handshake *start(struct ptrma_listener *listener, int fd, unsigned int options)
{
	const union ptrma_address nowhere = { .v4 = { .sin_family = AF_INET } };
	const struct ptrma_handshake_attr call = {
		options & SAME_HOST ? PTRMA_LINK_SHM : PTRMA_LINK_TCP,
		options & LOOKS_UP ? PTRMA_BY_USER : PTRMA_BY_SECRET, listener->name.secret,
		options & SAME_HOST ? NULL : &nowhere, NULL
	};
	struct ptrma_handshake *handshake =
		options & CALLS
			? ptrma_handshake_initiate(listener, fd, &call, on_done)
			: ptrma_handshake_accept(listener, fd, options & SAME_HOST, on_done);

	REQUIRE(handshake);
	handshake->watch.ready(&handshake->watch);
	return handshake;
}

static void converse(struct ptrma_handshake *handshake, int fd, unsigned int options,
		     struct fuzz_input *input)
{
	size_t piece = 1 + fuzz_byte(input);

	while (!over && input->left) {
		struct ptrma_greeting greeting = { 0 };
		size_t len = fuzz_bytes(input, &greeting, sizeof(greeting));

		if (options & KNOWS_SECRET)
			greeting.proof = ptrma_session_prove(
				&handshake->session,
				options & CALLS ? PTRMA_PROOF_LISTENER : PTRMA_PROOF_INITIATOR,
				handshake->secret);
		for (size_t at = 0; at < len && !over; at += piece) {
			REQUIRE(write(fd, (char *)&greeting + at, ptrma_min(piece, len - at)) > 0);
			handshake->watch.ready(&handshake->watch);
		}
	}
	shutdown(fd, SHUT_WR);
	if (!over)
		handshake->watch.ready(&handshake->watch);
	REQUIRE(over);
}

void fuzz_handshake(struct fuzz_input *input)
{
	static struct fuzz_rig rig;
	unsigned int options = fuzz_byte(input);
	struct ptrma_handshake *handshake;
	int ends[2];

	if (!rig.ep)
		fuzz_rig_open(&rig);
	REQUIRE(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends));
	ptrma_lock(&rig.core->domain->lock);
	over = false;
	handshake = start(&rig.core->listener, PTRMA_FD(ends[0]), options);
	converse(handshake, ends[1], options, input);
	REQUIRE(!handshake->finished || !handshake->stream || (options & KNOWS_SECRET));
	ptrma_handshake_free(handshake);
	ptrma_unlock(&rig.core->domain->lock);
	close(ends[1]);
}
