/* SPDX-License-Identifier: MIT */
/*
 * What the verbs link's files share. A connection has one queue pair for frames, and gets one for
 * each direction of RDMA at first use. An access error kills both ends of a queue pair, so this way
 * it affects only the transfers of the side that caused it.
 */
#ifndef PTRMA_VERBS_INTERNAL_H
#define PTRMA_VERBS_INTERNAL_H

#include "link/verbs/device.h"
#include "link/verbs/monitor.h"
#include "link/verbs/pinner.h"
#include "link/verbs/wire.h"

#include <assert.h>

/* Work requests in a send queue. The last entry is kept for one that completes the others. */
#define VERBS_DEPTH 64U
#define VERBS_CQS_MAX 32
/* For devices that never report that a stopped queue pair has released its receive buffers. */
#define VERBS_DRAIN_TIME (200 * PTRMA_MS)

/* Never resized: not every driver can do that, and bnxt_re frees the ring if the attempt fails. */
struct verbs_cq {
	struct ibv_cq *cq;
	unsigned int room; /* for more send queues */
	bool armed;
};

/* The buffers of the shared receive queue. They come from the slot pool, and stay. */
struct verbs_receives {
	uint32_t count, most;
	struct ibv_sge *buffers;
	struct ptrma_slot *slots;
};

struct verbs_cache {
	struct ptrma_list entries; /* the last used first */
	unsigned int count;
	uint64_t bytes;
	struct verbs_monitor monitor;
};

struct verbs_link {
	struct ptrma_link link;
	struct verbs_device device;
	struct ptrma_list streams;
	unsigned int stream_count;
	struct verbs_queue *queues; /* by number */
	uint32_t last_serial;
	bool broken;
	struct ptrma_timer resend;
	struct verbs_monitor monitor; /* of regions */
	struct verbs_cache cache;
	struct verbs_pinner pinner;
	struct ptrma_list key_requests; /* from peers, waiting for the pinner */

	/* Disconnected, but their queue pairs may still hold shared receive buffers. */
	struct ptrma_list draining;
	struct ptrma_timer reap;

	/* The rest is created for the first connection. */
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct verbs_cq cqs[VERBS_CQS_MAX];
	unsigned int cq_count;
	struct ibv_srq *srq;
	struct verbs_receives receives;
	uint32_t inline_max; /* the most that the driver has not refused */
	struct ptrma_watch completions, events;
	struct ptrma_registrar registrar;
	struct ibv_mr **blocks; /* the pool's */
	char *flush_page;	/* whose first byte is read and written to flush writes */
	struct ibv_mr *flush_mr;
};

/* What to do when a work request has ended. */
struct verbs_work {
	struct ptrma_slot slot; /* to give back */
	struct verbs_pin *pin;	/* of the user's buffer, to put */
	const char *staged;	/* what was read, to be copied to `result` */
	char *result;
	void *context;
	uint32_t moved; /* bytes of the user's */
	bool write;
};

struct verbs_queue {
	struct ibv_qp *qp;
	struct verbs_cq *cq;
	struct verbs_stream *stream;
	struct verbs_qp_info info;
	uint32_t serial; /* tells it from an earlier queue pair with the same number */
	uint32_t inline_max;
	UT_hash_handle hh;

	/* Counts, which wrap. */
	uint32_t posted, retired, signalled;
	struct verbs_work work[VERBS_DEPTH];

	/* The slot that is being filled, and the count of requests up to the last that uses it. */
	struct ptrma_slot stage;
	size_t staged;
	uint32_t stage_busy;
};

enum verbs_rdma_state {
	VERBS_RDMA_UNUSED,
	VERBS_RDMA_OPENING,
	VERBS_RDMA_READY,
	VERBS_RDMA_OFF,
};

/* This side as the origin of RDMA. */
struct verbs_rdma {
	enum verbs_rdma_state state;
	struct verbs_queue queue;
	/* Request counts: up to the last completion, the last read, and the last user's read. */
	uint32_t acked, last_read, fence_before;
	struct verbs_key *keys;
	const struct verbs_key *found; /* by the last ptrma_verbs_reaches() */
	unsigned int key_requests;
};

struct verbs_stream {
	struct ptrma_stream stream;
	struct ptrma_list node;
	struct ptrma_watch socket;
	struct verbs_offer peer;
	ptrma_confirmed *confirmed;
	uint8_t traffic_class;
	const struct ptrma_counting *counting;
	bool closed, refused;
	bool opened; /* it has been given a responder */
	uint64_t reap_due;

	struct verbs_queue frames;
	size_t packet_len; /* of the packet being filled, which follows the staged bytes */
	struct ptrma_list ctrl_queue;
	unsigned int answers; /* owed: in `ctrl_queue`, or waiting for the pinner */

	struct verbs_rdma rdma;
	struct ibv_qp *responder;
};

static inline struct verbs_stream *verbs_stream_of(struct ptrma_stream *stream)
{
	return container_of(stream, struct verbs_stream, stream);
}

static inline struct verbs_link *verbs_link_of(struct ptrma_link *link)
{
	return container_of(link, struct verbs_link, link);
}

static inline const struct verbs_api *verbs_api_of(const struct verbs_stream *verbs)
{
	return &verbs_link_of(verbs->stream.link)->device.api;
}

/* complete.c. A failed connection stays allocated at least until the lock is released. */
void ptrma_verbs_fail(struct verbs_stream *verbs, enum ptrma_status status);
void ptrma_verbs_fail_work(struct verbs_stream *verbs, enum ibv_wc_status status);
/* Frees what the oldest request holds, and returns the bytes that it moved. */
uint32_t ptrma_verbs_queue_retire(struct verbs_queue *queue, bool succeeded);
/* Call once the acked writes are known to be visible, or no read can follow them any more. */
void ptrma_verbs_report_acked(struct verbs_stream *verbs);

/* resources.c */
int ptrma_verbs_resources_open(struct verbs_link *link);
void ptrma_verbs_resources_close(struct verbs_link *link);
int ptrma_verbs_post_receive(struct verbs_link *link, uint64_t index);
/* Adds buffers until there are enough for the connections, or no more can be had. */
void ptrma_verbs_grow_receives(struct verbs_link *link);
struct ibv_sge ptrma_verbs_sge(struct verbs_link *link, const struct ptrma_slot *slot,
			       size_t offset, size_t len);
/* The bytes that the receive buffers may pin, and the cache too. Regions and sending need the rest.
 */
uint64_t ptrma_verbs_pinning_share(void);

/* poll.c */
void ptrma_verbs_break_link(struct verbs_link *link, const char *why);
bool ptrma_verbs_poll(struct ptrma_link *base, uint64_t now);
/* Reports all that is in the completion queues now. */
void ptrma_verbs_poll_all(struct verbs_link *link);
void ptrma_verbs_set_poll_state(struct ptrma_link *base, enum ptrma_poll_state poll_state);
void ptrma_verbs_on_completions(struct ptrma_watch *watch);

/* events.c */
void ptrma_verbs_on_events(struct ptrma_watch *watch);
void ptrma_verbs_reap(struct ptrma_timer *timer);
void ptrma_verbs_destroy(struct verbs_stream *verbs);

/* qp.c */
struct ibv_qp *ptrma_verbs_qp_create(struct verbs_stream *verbs, struct ibv_qp_init_attr *attr,
				     unsigned int access, struct verbs_qp_info *info);
int ptrma_verbs_qp_connect(struct verbs_stream *verbs, struct ibv_qp *qp, uint32_t psn,
			   struct verbs_qp_info theirs);
void ptrma_verbs_qp_stop(struct verbs_stream *verbs, struct ibv_qp *qp);
void ptrma_verbs_qp_destroy(struct verbs_stream *verbs, struct ibv_qp **qp);
/* For an endpoint with this fi_tx_attr::tclass. */
uint8_t ptrma_verbs_traffic_class(const struct ptrma_params *params, uint32_t tclass);
void ptrma_verbs_describe(const struct verbs_link *link, struct verbs_offer *offer);
bool ptrma_verbs_compatible(const struct verbs_link *link, const struct verbs_offer *theirs);

/* queue.c */
int ptrma_verbs_queue_open(struct verbs_queue *queue, struct verbs_stream *verbs,
			   struct ibv_srq *srq);
/* Destroys the queue pair. Its work stays, to be retired. */
void ptrma_verbs_queue_close(struct verbs_queue *queue);
struct verbs_queue *ptrma_verbs_queue_find(struct verbs_link *link, uint32_t qp_num);
void ptrma_verbs_queue_post(struct verbs_queue *queue, struct ibv_send_wr *request,
			    struct verbs_work work);
void ptrma_verbs_queue_abandon(struct verbs_queue *queue);
/* Makes room for `len` more bytes in the stage. False until writable(), or on failure. */
bool ptrma_verbs_queue_stage(struct verbs_queue *queue, size_t len, enum ptrma_slot_class class);
/* Those bytes, for the request that is posted next. */
struct ibv_sge ptrma_verbs_queue_use_stage(struct verbs_queue *queue, size_t len);
void ptrma_verbs_queue_end_stage(struct verbs_queue *queue);
/* Ends the stage only if no request uses it; otherwise it stays open for more data. */
void ptrma_verbs_queue_end_idle_stage(struct verbs_queue *queue);

/* Whether any of the first `count` requests is not yet retired. */
static inline bool verbs_queue_pending(const struct verbs_queue *queue, uint32_t count)
{
	return count - queue->retired - 1 < queue->posted - queue->retired;
}

static inline uint32_t verbs_queue_room(const struct verbs_queue *queue)
{
	return VERBS_DEPTH - (queue->posted - queue->retired);
}

/* frames.c */
char *ptrma_verbs_reserve(struct ptrma_stream *stream, size_t len, enum ptrma_slot_class class);
void ptrma_verbs_commit(struct ptrma_stream *stream, size_t len);
void ptrma_verbs_flush_packets(struct verbs_stream *verbs);
const struct ptrma_slot *ptrma_verbs_unsent(struct ptrma_stream *stream);
void ptrma_verbs_confirm(struct ptrma_stream *stream, ptrma_confirmed *done);
void ptrma_verbs_send_ctrl(struct verbs_stream *verbs, struct verbs_ctrl ctrl);
void ptrma_verbs_drop_ctrl(struct verbs_stream *verbs);
void ptrma_verbs_resend(struct ptrma_timer *timer);
void ptrma_verbs_frames_sent(struct verbs_stream *verbs, uint32_t count);

/* rdma.c */
void ptrma_verbs_rdma_open(struct verbs_stream *verbs);
void ptrma_verbs_rdma_opened(struct verbs_stream *verbs, struct verbs_qp_info theirs);
size_t ptrma_verbs_rdma(struct ptrma_stream *stream, const struct ptrma_rdma_access *access,
			char *local, size_t len);
void ptrma_verbs_rdma_flush(struct verbs_stream *verbs);
void ptrma_verbs_rdma_ended(struct verbs_stream *verbs, uint32_t count, enum ibv_wc_status status);

/* keys.c */
struct verbs_key {
	struct verbs_block_id id;
	struct verbs_ctrl answer; /* VERBS_KEY_REQUEST until it has come */
	UT_hash_handle hh;
};

enum ptrma_reach ptrma_verbs_reaches(struct ptrma_stream *stream,
				     const struct ptrma_rdma_access *access);
void ptrma_verbs_update_key(struct verbs_stream *verbs, const struct verbs_ctrl *ctrl);
void ptrma_verbs_forget_keys(struct verbs_stream *verbs);

/* cache.c */
/*
 * A pin that covers the buffer's start, or all of it if `access` is remote. It may not be done yet,
 * and the caller adds itself to its users. NULL if the buffer cannot be cached now.
 */
struct verbs_pin *ptrma_verbs_cache_get(struct verbs_link *link, uintptr_t base, size_t len,
					int access);
void ptrma_verbs_cache_forget(struct verbs_link *link, uint64_t start, uint64_t end);
void ptrma_verbs_cache_prune(struct verbs_monitor *monitor);

/* exports.c */
void ptrma_verbs_answer_open(struct verbs_stream *verbs, struct verbs_qp_info theirs);
void ptrma_verbs_answer_key_request(struct verbs_stream *verbs, const struct verbs_ctrl *ask);
void ptrma_verbs_answer_waiting(struct verbs_pinner *pinner);
void ptrma_verbs_drop_key_requests(struct verbs_stream *verbs);
bool ptrma_verbs_withdraw(struct ptrma_link *base, struct ptrma_region *region);
void ptrma_verbs_revoke_monitored(struct verbs_monitor *monitor);

#endif
