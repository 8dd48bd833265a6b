/* SPDX-License-Identifier: MIT */
/*
 * What the psm2 link's files share. Frames, each behind its 32-bit length, travel as active
 * messages, and bulk data as chunks on the matched queue. Both are numbered, because libpsm2 keeps
 * no order between the two. Control messages on the handshake's socket wake a sleeping peer.
 */
#ifndef PTRMA_PSM2_INTERNAL_H
#define PTRMA_PSM2_INTERNAL_H

#include "link/batch.h"
#include "link/psm2/device.h"

struct psm_link {
	struct ptrma_link link;
	struct psm_device *device;
	struct ptrma_list streams;
	struct ptrma_list ready;  /* mailboxes with arrivals; guarded by `mailbox_lock` */
	struct ptrma_list busy;	  /* connections that the next poll must look at */
	struct ptrma_list polled; /* connections whose peers need send no doorbell */
	struct ptrma_timer retry; /* while any is busy, in case nobody polls */
	uint64_t backoff;
	enum ptrma_poll_state poll_state;
	bool abandoned;
};

struct psm_stream {
	struct ptrma_stream stream;
	struct ptrma_list node, busy, polled;
	struct psm_device *device;
	struct psm_route *route;
	uint64_t token; /* the peer's */
	uint32_t packet;
	bool closed;

	struct ptrma_watch socket;
	struct psm_ctrl ours, reported, theirs; /* `theirs.granted` also comes with packets */
	struct psm_ctrl incoming, outgoing;
	size_t incoming_len, outgoing_left;
	bool ctrl_allowed;	 /* the handshake has finished with the socket */
	bool peer_connecting;	 /* it counts in the device's `connecting_peers` */
	enum ptrma_status ended; /* why the socket closed; reported after the last packets */
	uint64_t ended_at;

	struct ptrma_batch batch;	  /* its slot is held until the frames are confirmed */
	bool flushing;			  /* a flush has not finished */
	uint64_t remind_at, remind_after; /* for unconfirmed sends; 0 if not started */

	struct psm_mailbox mailbox;
	struct ptrma_list reorder; /* received buffers, sorted; there may be gaps */
	uint32_t delivered;
	uint32_t shared_credit; /* its part of the device's `shared_credit_used` */
	char *partial;		/* the start of a frame whose end has not arrived */
	size_t partial_len;
};

static inline struct psm_stream *psm_stream_of(struct ptrma_stream *stream)
{
	return container_of(stream, struct psm_stream, stream);
}

static inline struct psm_link *psm_link_of(struct ptrma_link *link)
{
	return container_of(link, struct psm_link, link);
}

static inline uint32_t psm_packets(const struct psm_stream *psm, size_t len)
{
	return (uint32_t)((len + psm->packet - 1) / psm->packet);
}

static inline void ptrma_psm2_fail(struct psm_stream *psm, enum ptrma_status status)
{
	if (psm->closed)
		return;
	psm->closed = true;
	psm->stream.link->env->up->closed(&psm->stream, status);
}

/* poll.c */
bool ptrma_psm2_poll(struct ptrma_link *link, uint64_t now);
void ptrma_psm2_set_poll_state(struct ptrma_link *link, enum ptrma_poll_state poll_state);

/* busy.c. The second also makes sure that there will be a poll. */
void ptrma_psm2_mark_busy(struct psm_stream *psm);
void ptrma_psm2_keep_polling(struct psm_stream *psm);
void ptrma_psm2_set_timer(struct psm_link *link);

/* ctrl.c */
void ptrma_psm2_on_socket(struct ptrma_watch *watch);
/* Sends a control message if the peer needs one. */
void ptrma_psm2_send_ctrl(struct psm_stream *psm);
void ptrma_psm2_announce(struct psm_stream *psm, uint32_t packets);
void ptrma_psm2_remind(struct psm_stream *psm, uint64_t now);
void ptrma_psm2_send_last_ctrl(struct psm_stream *psm);

/* connect.c */
void ptrma_psm2_connect_progress(struct psm_stream *psm);
void ptrma_psm2_shutdown(struct psm_stream *psm);

/* credit.c */
void ptrma_psm2_grant(struct psm_stream *psm);
uint32_t ptrma_psm2_set_shared_credit(struct psm_stream *psm, uint32_t extra);
void ptrma_psm2_accept_grant(struct psm_stream *psm, uint32_t granted);

/* send.c */
char *ptrma_psm2_reserve(struct ptrma_stream *stream, size_t len, enum ptrma_slot_class class);
void ptrma_psm2_commit(struct ptrma_stream *stream, size_t len);
void ptrma_psm2_flush(struct ptrma_stream *stream);
/* Continues a flush. True if it sent anything. */
bool ptrma_psm2_send(struct psm_stream *psm);
bool ptrma_psm2_unconfirmed(const struct psm_stream *psm);

/* receive.c */
void ptrma_psm2_collect(struct psm_link *link);
bool ptrma_psm2_deliver(struct psm_stream *psm);

#endif
