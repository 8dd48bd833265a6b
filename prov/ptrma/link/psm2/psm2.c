/* SPDX-License-Identifier: MIT */
/* The psm2 link: setting up and ending connections. */

#include "link/psm2/internal.h"

#include "link/socket.h"
#include "util/fd.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>

_Static_assert(sizeof(struct psm_terms) <= sizeof(((struct ptrma_offer *)NULL)->body),
	       "fits an offer");

/* The thread polls every link once it is awake. */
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
	ptrma_list_init(&link->stirred);
	ptrma_list_init(&link->busy);
	ptrma_list_init(&link->hushed);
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
		ptrma_psm2_part(psm);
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
	struct psm_terms terms;

	if (!psm || !route ||
	    ptrma_psm2_mailbox_open(link->device, &psm->mailbox, &link->stirred)) {
		free(route);
		free(psm);
		return -ENOMEM;
	}
	ptrma_stream_init(&psm->stream, base, attr);
	ptrma_list_init(&psm->node);
	ptrma_list_init(&psm->busy);
	ptrma_list_init(&psm->hushed);
	ptrma_list_init(&psm->inbox);
	*route = (struct psm_route){ .holders = 1 };
	psm->route = route;
	psm->device = link->device;
	psm->socket = (struct ptrma_watch){ ptrma_psm2_on_socket, -1 };
	psm->may_tell = attr->initiator;
	terms = (struct psm_terms){ link->device->address, psm->mailbox.token };
	memcpy(ours->body, &terms, sizeof(terms));
	*stream = &psm->stream;
	return 0;
}

/* Credits keep notes too few to fill a socket, so a stopped peer's kernel acknowledges them all. */
static void notice_silence(int fd, uint64_t timeout)
{
	const int ms = (int)ptrma_min(timeout / PTRMA_MS, INT_MAX);

	ptrma_socket_keep_alive(fd, timeout);
	setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &ms, sizeof(ms));
}

static int psm_start(struct ptrma_stream *stream, int fd, const struct ptrma_offer *theirs)
{
	struct psm_stream *psm = psm_stream_of(stream);
	struct psm_terms terms;
	int ret;

	memcpy(&terms, theirs->body, sizeof(terms));
	ret = ptrma_psm2_process_find(psm->device, &terms.address, &psm->route->process);
	if (ret)
		return ret;
	psm->socket.fd = fd;
	ret = ptrma_loop_add(&stream->link->env->loop, &psm->socket, EPOLLIN);
	if (ret) {
		psm->socket.fd = -1;
		return ret;
	}
	notice_silence(fd, stream->link->env->params.timeout);
	ptrma_list_append(&psm_link_of(stream->link)->streams, &psm->node);
	psm->token = terms.token;
	psm->packet = (uint32_t)ptrma_min(terms.address.packet, psm->device->address.packet);
	psm->ours.asked = 1;
	psm->ours.connected = ptrma_psm2_process_connected(psm->device, psm->route->process);
	ptrma_psm2_grant(psm);
	ptrma_psm2_tell(psm);
	return 0;
}

static void psm_disconnect(struct ptrma_stream *stream)
{
	struct psm_stream *psm = psm_stream_of(stream);

	if (psm->socket.fd >= 0) {
		ptrma_psm2_part(psm);
		ptrma_loop_remove(&stream->link->env->loop, &psm->socket);
		ptrma_fd_close(&psm->socket.fd);
	}
	ptrma_list_remove(&stream->starved);
	ptrma_list_remove(&psm->node);
	ptrma_list_remove(&psm->busy);
	ptrma_list_remove(&psm->hushed);
	ptrma_link_give_slot(stream->link, &psm->batch.slot);
	ptrma_psm2_mailbox_close(psm->device, &psm->mailbox);
	ptrma_psm2_parcels_free(&psm->inbox);
	ptrma_psm2_repay(psm);
	ptrma_psm2_route_release(psm->route);
	free(psm->carry);
	free(psm);
}

static enum ptrma_path psm_frame_path(struct ptrma_stream *stream, bool bulk)
{
	return bulk ? PTRMA_PATH_PSM2_MQ : PTRMA_PATH_PSM2_AM;
}

static const struct ptrma_slot *psm_unsent(struct ptrma_stream *stream)
{
	const struct psm_stream *psm = psm_stream_of(stream);

	/* Until one has connected, nothing can have been asked, and no answer is owed. */
	if (!psm->ours.connected && !psm->theirs.connected)
		return NULL;
	return psm->batch.slot.data && psm->flushing ? &psm->batch.slot : NULL;
}

static bool psm_hung_up(struct ptrma_stream *stream)
{
	return ptrma_socket_hung_up(psm_stream_of(stream)->socket.fd);
}

const struct ptrma_link_ops ptrma_psm2_ops = {
	.name = "psm2",
	.costly_flush = true,
	.bulk_max = PTRMA_MIB,
	.credits = 4 * PTRMA_MIB + 64 * PTRMA_KIB,
	.open = psm_open,
	.close = psm_close,
	.abandon = psm_abandon,
	.prepare = psm_prepare,
	.start = psm_start,
	.disconnect = psm_disconnect,
	.reserve = ptrma_psm2_reserve,
	.commit = ptrma_psm2_commit,
	.flush = ptrma_psm2_flush,
	.frame_path = psm_frame_path,
	.unsent = psm_unsent,
	.poll = ptrma_psm2_poll,
	.set_poll_state = ptrma_psm2_set_poll_state,
	.hung_up = psm_hung_up,
};
