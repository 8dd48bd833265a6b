/* SPDX-License-Identifier: MIT */
/* The psm2 link: setting up and ending connections. */

#include "link/psm2/internal.h"

#include "link/socket.h"
#include "util/fd.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>

_Static_assert(sizeof(struct psm_offer) <= sizeof(((struct ptrma_offer *)NULL)->body),
	       "fits an offer");

/* Nothing to do: the progress thread polls every link once it is awake. */
static void on_retry(struct ptrma_timer *timer)
{
}

static int psm_open(struct ptrma_link_env *env, struct ptrma_link **out)
{
	struct psm_link *link = calloc(1, sizeof(*link));
	int ret = link ? ptrma_psm2_device_get(&link->device) : -ENOMEM;

	if (ret) {
		free(link);
		return ret;
	}
	link->link = (struct ptrma_link){ &ptrma_psm2_ops, env };
	ptrma_list_init(&link->streams);
	ptrma_list_init(&link->ready);
	ptrma_list_init(&link->busy);
	ptrma_list_init(&link->polled);
	ptrma_timer_init(&link->retry, on_retry);
	*out = &link->link;
	return 0;
}

static void psm_abandon(struct ptrma_link *base)
{
	struct psm_link *link = psm_link_of(base);
	struct psm_stream *psm;

	if (link->abandoned)
		return;
	link->abandoned = true;
	ptrma_list_for_each (&link->streams, psm, node)
		ptrma_psm2_shutdown(psm);
	ptrma_psm2_device_put(link->device);
}

static void psm_close(struct ptrma_link *base)
{
	psm_abandon(base);
	ptrma_timer_stop(&base->env->loop, &psm_link_of(base)->retry);
	free(psm_link_of(base));
}

static int psm_prepare(struct ptrma_link *base, const struct ptrma_stream_attr *attr,
		       struct ptrma_stream **stream, struct ptrma_offer *ours)
{
	struct psm_link *link = psm_link_of(base);
	struct psm_stream *psm = calloc(1, sizeof(*psm));
	struct psm_route *route = malloc(sizeof(*route));
	struct psm_offer offer;

	if (!psm || !route || ptrma_psm2_mailbox_open(link->device, &psm->mailbox, &link->ready)) {
		free(route);
		free(psm);
		return -ENOMEM;
	}
	ptrma_stream_init(&psm->stream, base, attr);
	ptrma_list_init(&psm->node);
	ptrma_list_init(&psm->busy);
	ptrma_list_init(&psm->polled);
	ptrma_list_init(&psm->reorder);
	*route = (struct psm_route){ .refs = 1 };
	psm->route = route;
	psm->device = link->device;
	psm->socket = (struct ptrma_watch){ ptrma_psm2_on_socket, -1 };
	psm->ctrl_allowed = attr->initiator;
	offer = (struct psm_offer){ link->device->address, psm->mailbox.token };
	memcpy(ours->body, &offer, sizeof(offer));
	*stream = &psm->stream;
	return 0;
}

/* TCP_USER_TIMEOUT spares a stopped peer here, since control messages never fill its socket. */
static void set_socket_timeout(int fd, uint64_t timeout)
{
	const int ms = (int)ptrma_min(timeout / PTRMA_MS, INT_MAX);

	ptrma_socket_keep_alive(fd, timeout);
	setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &ms, sizeof(ms));
}

static int psm_start(struct ptrma_stream *stream, int fd, const struct ptrma_offer *theirs)
{
	struct psm_stream *psm = psm_stream_of(stream);
	struct psm_offer offer;
	int ret;

	memcpy(&offer, theirs->body, sizeof(offer));
	ret = ptrma_psm2_process_find(psm->device, &offer.address, &psm->route->process);
	if (ret)
		return ret;
	psm->socket.fd = fd;
	ret = ptrma_loop_add(&stream->link->env->loop, &psm->socket, EPOLLIN);
	if (ret) {
		psm->socket.fd = -1;
		return ret;
	}
	set_socket_timeout(fd, stream->link->env->params.timeout);
	ptrma_list_append(&psm_link_of(stream->link)->streams, &psm->node);
	psm->token = offer.token;
	psm->packet = (uint32_t)ptrma_min(offer.address.packet, psm->device->address.packet);
	psm->ours.connect_req = 1;
	psm->ours.connected = ptrma_psm2_process_connected(psm->device, psm->route->process);
	ptrma_psm2_grant(psm);
	ptrma_psm2_send_ctrl(psm);
	return 0;
}

static void psm_disconnect(struct ptrma_stream *stream)
{
	struct psm_stream *psm = psm_stream_of(stream);

	if (psm->socket.fd >= 0) {
		ptrma_psm2_shutdown(psm);
		ptrma_loop_remove(&stream->link->env->loop, &psm->socket);
		ptrma_fd_close(&psm->socket.fd);
	}
	ptrma_list_remove(&stream->starved);
	ptrma_list_remove(&psm->node);
	ptrma_list_remove(&psm->busy);
	ptrma_list_remove(&psm->polled);
	ptrma_link_give_slot(stream->link, &psm->batch.slot);
	ptrma_psm2_mailbox_close(psm->device, &psm->mailbox);
	ptrma_psm2_buffers_free(&psm->reorder);
	ptrma_psm2_set_shared_credit(psm, 0);
	ptrma_psm2_route_release(psm->route);
	free(psm->partial);
	free(psm);
}

static enum ptrma_path psm_frame_path(struct ptrma_stream *stream, bool bulk)
{
	return bulk ? PTRMA_PATH_PSM2_MQ : PTRMA_PATH_PSM2_AM;
}

static const struct ptrma_slot *psm_unsent(struct ptrma_stream *stream)
{
	const struct psm_stream *psm = psm_stream_of(stream);

	/* Until an end has connected, no request can have arrived and no reply is owed. */
	if (!psm->ours.connected && !psm->theirs.connected)
		return NULL;
	return psm->batch.slot.data && psm->flushing ? &psm->batch.slot : NULL;
}

static bool psm_hung_up(struct ptrma_stream *stream)
{
	return ptrma_socket_hung_up(psm_stream_of(stream)->socket.fd);
}

static const struct ptrma_stream_ops stream_ops = {
	.costly_flush = true,
	.bulk_max = PTRMA_MIB,
	.credits = 4 * PTRMA_MIB + 64 * PTRMA_KIB,
	.reserve = ptrma_psm2_reserve,
	.commit = ptrma_psm2_commit,
	.flush = ptrma_psm2_flush,
	.frame_path = psm_frame_path,
	.hung_up = psm_hung_up,
	.disconnect = psm_disconnect,
	.unsent = psm_unsent,
};

const struct ptrma_link_ops ptrma_psm2_ops = {
	.name = "psm2",
	.stream = &stream_ops,
	.open = psm_open,
	.close = psm_close,
	.abandon = psm_abandon,
	.prepare = psm_prepare,
	.start = psm_start,
	.poll = ptrma_psm2_poll,
	.set_poll_state = ptrma_psm2_set_poll_state,
};
