/* SPDX-License-Identifier: MIT */
/* Opens and closes the verbs link and its connections. The socket reports a peer's death. */

#include "link/verbs/internal.h"

#include "link/socket.h"
#include "util/fd.h"
#include "util/log.h"

#include <stdlib.h>
#include <sys/socket.h>

static void on_socket(struct ptrma_watch *watch)
{
	struct verbs_stream *verbs = container_of(watch, struct verbs_stream, socket);
	enum ptrma_status status = PTRMA_PROTOCOL;
	char byte;
	ssize_t got = recv(watch->fd, &byte, 1, 0);

	if (got < 0 && (errno == EAGAIN || errno == EINTR))
		return;
	if (got <= 0)
		status = got ? ptrma_status_of_errno(errno) : PTRMA_PEER_GONE;
	/* Stopping the queue pair makes the adapter report every packet that it has acked. */
	ptrma_verbs_qp_stop(verbs, verbs->frames.qp);
	ptrma_verbs_poll_all(verbs_link_of(verbs->stream.link));
	ptrma_verbs_fail(verbs, status);
}

static void verbs_disconnect(struct ptrma_stream *stream)
{
	struct verbs_link *link = verbs_link_of(stream->link);
	struct verbs_stream *verbs = verbs_stream_of(stream);
	struct ptrma_loop *loop = &stream->link->env->loop;

	verbs->closed = true;
	ptrma_list_remove(&stream->starved);
	ptrma_loop_remove(loop, &verbs->socket);
	ptrma_fd_close(&verbs->socket.fd);
	/* From here on the adapter touches no memory of the user's for this connection. */
	ptrma_verbs_qp_destroy(verbs, &verbs->responder);
	ptrma_verbs_queue_close(&verbs->rdma.queue);
	ptrma_verbs_qp_stop(verbs, verbs->frames.qp);
	ptrma_verbs_queue_abandon(&verbs->rdma.queue);
	ptrma_verbs_queue_abandon(&verbs->frames);
	ptrma_verbs_drop_ctrl(verbs);
	ptrma_verbs_drop_key_requests(verbs);
	ptrma_verbs_forget_keys(verbs);
	verbs->reap_due = ptrma_now() + VERBS_DRAIN_TIME;
	link->stream_count--;
	ptrma_list_move(&link->draining, &verbs->node);
	if (!ptrma_timer_running(&link->reap))
		ptrma_timer_start(loop, &link->reap, VERBS_DRAIN_TIME);
}

static int verbs_prepare(struct ptrma_link *base, const struct ptrma_stream_attr *attr,
			 struct ptrma_stream **stream, struct ptrma_offer *ours)
{
	struct verbs_link *link = verbs_link_of(base);
	int ret = link->broken ? -EHOSTUNREACH : ptrma_verbs_resources_open(link);
	struct verbs_offer offer;
	struct verbs_stream *verbs;

	if (ret)
		return ret;
	verbs = calloc(1, sizeof(*verbs));
	if (!verbs)
		return -ENOMEM;
	ptrma_stream_init(&verbs->stream, base, attr);
	ptrma_list_init(&verbs->ctrl_queue);
	verbs->socket = (struct ptrma_watch){ on_socket, -1 };
	verbs->counting = attr->counting;
	verbs->traffic_class = ptrma_verbs_traffic_class(&base->env->params, attr->tclass);
	ret = ptrma_verbs_queue_open(&verbs->frames, verbs, link->srq);
	if (ret) {
		free(verbs);
		return ret;
	}
	ptrma_list_append(&link->streams, &verbs->node);
	link->stream_count++;
	ptrma_verbs_grow_receives(link);
	ptrma_verbs_describe(link, &offer);
	offer.frames = verbs->frames.info;
	memcpy(ours->body, &offer, sizeof(offer));
	*stream = &verbs->stream;
	return 0;
}

static int verbs_start(struct ptrma_stream *stream, int fd, const struct ptrma_offer *theirs)
{
	struct verbs_stream *verbs = verbs_stream_of(stream);
	struct ptrma_link_env *env = stream->link->env;
	int ret;

	memcpy(&verbs->peer, theirs->body, sizeof(verbs->peer));
	if (verbs->closed)
		return -EHOSTUNREACH;
	if (!ptrma_verbs_compatible(verbs_link_of(stream->link), &verbs->peer))
		return PTRMA_FAIL(
			EHOSTUNREACH, EP_CTRL,
			"a peer's RDMA port is of another kind or partition; see "
			"FI_PTRMA_VERBS_DEVICE, FI_PTRMA_VERBS_GID and FI_PTRMA_VERBS_PKEY");
	ret = ptrma_verbs_qp_connect(verbs, verbs->frames.qp, verbs->frames.info.psn,
				     verbs->peer.frames);
	if (ret)
		return ret;
	verbs->socket.fd = fd;
	ret = ptrma_loop_add(&env->loop, &verbs->socket, EPOLLIN);
	if (ret)
		verbs->socket.fd = -1;
	else
		ptrma_socket_keep_alive(fd, env->params.timeout);
	return ret;
}

static int verbs_open(struct ptrma_link_env *env, struct ptrma_link **out)
{
	struct verbs_link *link = calloc(1, sizeof(*link));
	int ret = link ? ptrma_verbs_device_open(&link->device, &env->params) : -ENOMEM;

	if (ret) {
		free(link);
		return ret;
	}
	link->link = (struct ptrma_link){ &ptrma_verbs_ops, env };
	ptrma_list_init(&link->streams);
	ptrma_list_init(&link->draining);
	ptrma_timer_init(&link->resend, ptrma_verbs_resend);
	ptrma_timer_init(&link->reap, ptrma_verbs_reap);
	link->completions.ready = ptrma_verbs_on_completions;
	link->events.ready = ptrma_verbs_on_events;
	ptrma_list_init(&link->key_requests);
	ptrma_list_init(&link->cache.entries);
	ptrma_verbs_monitor_init(&link->monitor, &env->loop, true, ptrma_verbs_revoke_monitored);
	ptrma_verbs_monitor_init(&link->cache.monitor, &env->loop, false, ptrma_verbs_cache_prune);
	ptrma_verbs_pinner_init(&link->pinner, &link->device, &env->loop,
				ptrma_verbs_answer_waiting);
	*out = &link->link;
	return 0;
}

/* The progress thread is about to stop, and then nobody would answer ours. */
static void verbs_abandon(struct ptrma_link *base)
{
	struct verbs_link *link = verbs_link_of(base);

	ptrma_verbs_monitor_stop(&link->monitor);
	ptrma_verbs_monitor_stop(&link->cache.monitor);
	ptrma_verbs_pinner_close(&link->pinner);
}

static void verbs_close(struct ptrma_link *base)
{
	struct verbs_link *link = verbs_link_of(base);

	verbs_abandon(base);
	ptrma_verbs_cache_forget(link, 0, UINT64_MAX);
	ptrma_timer_stop(&base->env->loop, &link->resend);
	ptrma_timer_stop(&base->env->loop, &link->reap);
	while (!ptrma_list_empty(&link->draining))
		ptrma_verbs_destroy(ptrma_list_pop(&link->draining, struct verbs_stream, node));
	ptrma_verbs_resources_close(link);
	ptrma_verbs_device_close(&link->device);
	free(link);
}

static void ptrma_verbs_flush(struct ptrma_stream *stream)
{
	ptrma_verbs_flush_packets(verbs_stream_of(stream));
	ptrma_verbs_rdma_flush(verbs_stream_of(stream));
}

static enum ptrma_path verbs_frame_path(struct ptrma_stream *stream, bool bulk)
{
	return PTRMA_PATH_VERBS_SEND;
}

static bool verbs_hung_up(struct ptrma_stream *stream)
{
	return ptrma_socket_hung_up(verbs_stream_of(stream)->socket.fd);
}

static const struct ptrma_stream_ops stream_ops = {
	.credits = 512 * PTRMA_KIB,
	.reserve = ptrma_verbs_reserve,
	.commit = ptrma_verbs_commit,
	.flush = ptrma_verbs_flush,
	.frame_path = verbs_frame_path,
	.hung_up = verbs_hung_up,
	.disconnect = verbs_disconnect,
	.unsent = ptrma_verbs_unsent,
};

static const struct ptrma_rdma_ops rdma_ops = {
	.path = PTRMA_PATH_VERBS_RDMA,
	.reaches = ptrma_verbs_reaches,
	.post = ptrma_verbs_rdma,
	.withdraw = ptrma_verbs_withdraw,
};

const struct ptrma_link_ops ptrma_verbs_ops = {
	.name = "verbs",
	.stream = &stream_ops,
	.open = verbs_open,
	.close = verbs_close,
	.prepare = verbs_prepare,
	.start = verbs_start,
	.confirm = ptrma_verbs_confirm,
	.poll = ptrma_verbs_poll,
	.set_poll_state = ptrma_verbs_set_poll_state,
	.abandon = verbs_abandon,
	.rdma = &rdma_ops,
};
