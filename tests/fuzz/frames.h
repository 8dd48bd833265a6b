/* SPDX-License-Identifier: MIT */
/* The input of the frames target: a byte of options, and then frames, each behind its length. */
#ifndef TESTS_FUZZ_FRAMES_H
#define TESTS_FUZZ_FRAMES_H

#include "fuzz.h"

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
#define CALL 0xfc	  /* the next byte chooses one that the endpoint's application makes */
#define LOCAL_COOP 0xfb	  /* a COOP frame follows, which tcp would refuse unread */
#define ACCEPT 0xfa	  /* the rest goes over a new connection, which the endpoint has accepted */

/* Right after the options, for an endpoint that is not an RDM one. It has no window. */
#define AS_CONNECTED 0xf9
#define AS_DATAGRAM 0xf8

enum call {
	CALL_SEND,
	CALL_INJECT,
	CALL_CANCEL,
	CALL_RECEIVE,
	CALL_PEEK,
	CALL_FENCE,  /* from here on they need the window */
	CALL_EXPOSE, /* post and wait */
	CALL_ACCESS, /* start and complete */
	CALL_QUERY,
	CALLS,
};

/* Whether the connection has outlived the whole input. */
bool fuzz_frames_accepts(struct fuzz_input *input);

/* seeds.c: well-formed inputs that have every frame and every flag among them. */
typedef void fuzz_seed_fn(const uint8_t *bytes, size_t len);
void fuzz_frame_seeds(fuzz_seed_fn *take);

#endif
