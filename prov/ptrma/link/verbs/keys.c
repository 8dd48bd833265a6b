/* SPDX-License-Identifier: MIT */
/* The origin's cache of a peer's remote keys. The peer says when an entry becomes stale. */

#include "link/verbs/internal.h"

#include <stdlib.h>

#define KEYS_MAX 65536
/* Up to this size, sending a frame is quicker than waiting for the key. */
#define SMALL (8 * PTRMA_KIB)

static struct verbs_key *find(struct verbs_rdma *rdma, struct verbs_block_id id)
{
	struct verbs_key *key;

	HASH_FIND(hh, rdma->keys, &id, sizeof(id), key);
	return key;
}

/* The largest block at the address that is not known to be sparse. */
static struct verbs_key *find_block(struct verbs_rdma *rdma, const struct ptrma_rdma_access *access,
				    struct verbs_block_id *id)
{
	for (uint32_t size = VERBS_BLOCK_MAX;; size /= VERBS_BLOCK_RATIO) {
		struct verbs_key *key;

		*id = (struct verbs_block_id){ access->key, access->addr & ~(uint64_t)(size - 1),
					       size, access->rndv };
		key = find(rdma, *id);
		if (!key || key->answer.type != VERBS_SPARSE)
			return key;
	}
}

static void forget(struct verbs_rdma *rdma, struct verbs_key *key)
{
	assert(key->answer.type != VERBS_KEY_REQUEST);
	HASH_DELETE(hh, rdma->keys, key);
	free(key);
}

void ptrma_verbs_forget_keys(struct verbs_stream *verbs)
{
	struct verbs_key *key = verbs->rdma.keys;

	HASH_CLEAR(hh, verbs->rdma.keys);
	for (struct verbs_key *next; key; key = next) {
		next = key->hh.next;
		free(key);
	}
}

/* False without memory. */
static bool request_key(struct verbs_stream *verbs, struct verbs_block_id id,
			const struct ptrma_rdma_access *access)
{
	struct verbs_rdma *rdma = &verbs->rdma;
	struct verbs_key *key = malloc(sizeof(*key));

	if (!key)
		return false;
	*key = (struct verbs_key){ .id = id, .answer = { .type = VERBS_KEY_REQUEST, .id = id } };
	key->answer.bounds = (struct ptrma_bounds){ access->addr, access->len, access->rights };
	HASH_ADD(hh, rdma->keys, id, sizeof(id), key);
	if (!PTRMA_HASH_ADDED(key)) {
		free(key);
		return false;
	}
	if (rdma->state == VERBS_RDMA_UNUSED)
		ptrma_verbs_rdma_open(verbs);
	assert(rdma->key_requests < VERBS_KEY_REQUESTS_MAX);
	rdma->key_requests++;
	ptrma_verbs_send_ctrl(verbs, key->answer);
	/* The first in the table is the oldest. */
	if (HASH_COUNT(rdma->keys) > KEYS_MAX && rdma->keys->answer.type != VERBS_KEY_REQUEST)
		forget(rdma, rdma->keys);
	return true;
}

enum ptrma_reach ptrma_verbs_reaches(struct ptrma_stream *stream,
				     const struct ptrma_rdma_access *access)
{
	struct verbs_stream *verbs = verbs_stream_of(stream);
	struct verbs_rdma *rdma = &verbs->rdma;
	bool small = access->total <= SMALL;
	enum ptrma_reach unknown = small ? PTRMA_REACH_NO : PTRMA_REACH_LATER;
	struct verbs_block_id id;
	struct verbs_key *key;

	/* Rendezvous data is read only once, so a small one is not worth a key request. */
	if (rdma->state == VERBS_RDMA_OFF || (small && access->rndv))
		return PTRMA_REACH_NO;
	key = find_block(rdma, access, &id);
	if (key && key->answer.type == VERBS_ABSENT) {
		/* This answer holds only for the operation that waited for it. */
		forget(rdma, key);
		key = NULL;
		if (!small)
			return PTRMA_REACH_NO;
	}
	if (!key)
		return rdma->key_requests == VERBS_KEY_REQUESTS_MAX ||
				       request_key(verbs, id, access)
			       ? unknown
			       : PTRMA_REACH_NO;
	if (key->answer.type == VERBS_KEY_REQUEST)
		return unknown;
	if (key->answer.type == VERBS_REFUSED ||
	    ptrma_bounds_check(&key->answer.bounds, access->addr, access->len, access->rights))
		return PTRMA_REACH_NO;
	rdma->found = key;
	return rdma->state == VERBS_RDMA_READY ? PTRMA_REACH_YES : PTRMA_REACH_LATER;
}

void ptrma_verbs_update_key(struct verbs_stream *verbs, const struct verbs_ctrl *ctrl)
{
	struct verbs_rdma *rdma = &verbs->rdma;
	struct verbs_key *key = find(rdma, ctrl->id);
	bool asked = key && key->answer.type == VERBS_KEY_REQUEST;

	if (ctrl->type == VERBS_FORGET) {
		if (key && !asked)
			forget(rdma, key);
	} else if (asked && ctrl->type >= VERBS_KEY && ctrl->type <= VERBS_ABSENT &&
		   (ctrl->type != VERBS_SPARSE || ctrl->id.size > VERBS_BLOCK_MIN)) {
		key->answer = *ctrl;
		assert(rdma->key_requests);
		rdma->key_requests--;
		verbs->stream.link->env->up->writable(&verbs->stream);
	} else {
		ptrma_verbs_fail(verbs, PTRMA_PROTOCOL);
	}
}
