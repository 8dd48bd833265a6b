/* SPDX-License-Identifier: MIT */
/* Messages from a pair's origin to its target, in guarded buffers of any shape. */
#ifndef TESTS_MAIL_H
#define TESTS_MAIL_H

#include <rdma/fi_tagged.h>

#include "pair.h"

/* From fi_ptrma(7). */
#define EAGER_SIZE (8 * KIB)
/* A length that goes by rendezvous, in several frames where it needs them. */
#define LARGE (3 * EAGER_SIZE + 5)

#define MAIL_CAPS (FI_MSG | FI_TAGGED | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_RMA | FI_ATOMIC)

/* The call to use. With FI_REMOTE_CQ_DATA, a plain send or an inject is the one with data. */
enum form {
	FORM_MSG,
	FORM_PLAIN,
	FORM_VECTOR,
	FORM_INJECT
};

/* Where a buffer is cut into a vector, as rising offsets. */
struct cuts {
	size_t count;
	size_t at[IOV_LIMIT - 1];
};

/* Zero is the default of every field. Its address is the context. */
struct letter {
	size_t len;
	bool untagged;
	uint64_t tag, flags, data;
	enum form form;
	struct cuts cuts;

	uint8_t *bytes; /* noise, as the receiver must get it */
	uint8_t *block; /* the same in pieces, as it is sent */
};

/* Likewise. */
struct receive {
	size_t len;
	bool untagged, directed;
	uint64_t tag, ignore, flags;
	fi_addr_t source;
	enum form form;
	struct cuts cuts;

	void *context;
	uint8_t *block, *base; /* in the target's process */
};

struct arrival {
	struct fi_cq_err_entry entry; /* err is 0 for a success */
	fi_addr_t source;
	struct name stranger; /* the error's data */
};

/* opts, or the defaults, with MAIL_CAPS and tagged CQ entries added. */
struct node_opts mail_opts(const struct node_opts *opts);
void mail_open(struct pair *pair, const struct node_opts *opts);
/* As pair_close(). The statistics must show messages, and the receive CQ be empty. */
void mail_close(struct pair *pair);

void letter_post(struct node *node, fi_addr_t addr, struct letter *letter);
void letter_send(struct pair *pair, struct letter *letter);
/*
 * Sends, and returns once the target holds it as unexpected. An eager one has then completed, and
 * any other has not.
 */
void letter_leave(struct pair *pair, struct letter *letter);
bool letter_is_eager(const struct letter *letter);
void letter_free(struct letter *letter);

/* A receive that has a buffer already keeps it. */
void receive_post(struct pair *pair, struct receive *receive);
/* Its buffer begins with these bytes, and nothing else has changed. Frees the buffer. */
void receive_finish(struct pair *pair, struct receive *receive, const void *bytes, size_t len);
int receive_cancel(struct pair *pair, struct receive *receive);

/* These wait for the next entry of a receive CQ. */
struct arrival node_arrival(struct node *node);
struct arrival pair_arrival(struct pair *pair);
void assert_no_arrival(struct pair *pair);

/* The entry tells of this message, cut to `room` bytes. FI_MULTI_RECV is not judged. */
void assert_describes(const struct arrival *arrival, const struct letter *letter, size_t room);
/* The next entry and the buffer show that the receive got the letter. Frees both. */
struct arrival assert_received(struct pair *pair, struct receive *receive, struct letter *letter);
/* Posts both in the order given, and checks the outcome on both sides. */
void mail_exchange(struct pair *pair, struct letter letter, struct receive receive, bool expected);

fi_addr_t peer_insert(struct peer *peer, const struct name *name);
/* A figure under "messages" in the statistics. */
uint64_t message_stat(struct peer *peer, const char *name);
/* Sends that have completed by one of these paths, or by any for NULL. */
uint64_t sends_on(struct node *node, const char *paths);

#endif
