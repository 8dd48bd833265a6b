/* SPDX-License-Identifier: MIT */
/* The steps of a handshake. handshake.c takes them, as greetings arrive and timers fire. */
#ifndef PTRMA_LINK_CONNECT_STEPS_H
#define PTRMA_LINK_CONNECT_STEPS_H

#include "link/connect/handshake_def.h"

static inline enum ptrma_status ptrma_hs_status_of(int ret)
{
	return ret ? ptrma_status_of_errno(-ret) : PTRMA_OK;
}

/* offer.c */
void ptrma_hs_begin_session(struct ptrma_handshake *hs, const struct ptrma_greeting *challenge);
bool ptrma_hs_has_right_data(const struct ptrma_handshake *hs);
int ptrma_hs_prepare_stream(struct ptrma_handshake *hs);
void ptrma_hs_close_their_fds(struct ptrma_handshake *hs);
/* On a network the socket then belongs to the connection. On one host, the next call follows. */
int ptrma_hs_take_offer(struct ptrma_handshake *hs);
void ptrma_hs_finish(struct ptrma_handshake *hs);
/*
 * Sends PROOF or WELCOME. A user may have only `ulimit -n` descriptors on their way, in all
 * processes together, and a crowd exceeds that. The greeting then waits until receivers take some.
 */
enum ptrma_status ptrma_hs_send_offer(struct ptrma_handshake *hs, int fd);

/* initiator.c */
enum ptrma_status ptrma_hs_on_connected(struct ptrma_handshake *hs);
enum ptrma_status ptrma_hs_on_challenge(struct ptrma_handshake *hs);
enum ptrma_status ptrma_hs_on_refusal(struct ptrma_handshake *hs);
enum ptrma_status ptrma_hs_on_welcome(struct ptrma_handshake *hs);
enum ptrma_status ptrma_hs_on_name(struct ptrma_handshake *hs);
/* PTRMA_REFUSED if the listener has read all and hung up without a word, after our shutdown. */
enum ptrma_status ptrma_hs_check_for_stranger(const struct ptrma_handshake *hs);

/* acceptor.c */
/* If our attempt has succeeded, the peer has dropped its own, and the challenge finds nobody. */
void ptrma_hs_release_held(const struct ptrma_handshake *own);
enum ptrma_status ptrma_hs_challenge(struct ptrma_handshake *hs);
bool ptrma_hs_has_link(const struct ptrma_handshake *hs);
enum ptrma_status ptrma_hs_on_hello(struct ptrma_handshake *hs);
enum ptrma_status ptrma_hs_welcome(struct ptrma_handshake *hs);
enum ptrma_status ptrma_hs_on_proof(struct ptrma_handshake *hs);
void ptrma_hs_send_rejection(const struct ptrma_handshake *hs, const struct ptrma_cm_data *data);

#endif
