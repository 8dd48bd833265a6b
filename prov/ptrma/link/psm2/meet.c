/* SPDX-License-Identifier: MIT */
/*
 * psm2_ep_connect() spins until the peer polls. So each end first asks by note, and connects only
 * once the other has answered that it is polling. One that has answered goes on until the other has
 * connected or hung up.
 */

#include "link/psm2/internal.h"

#include "link/socket.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

static void set_hosting(struct psm_stream *psm, bool hosting)
{
	if (hosting == psm->hosting)
		return;
	psm->hosting = hosting;
	pthread_mutex_lock(&psm->device->calls);
	if (hosting)
		psm->device->guests++;
	else
		psm->device->guests--;
	pthread_mutex_unlock(&psm->device->calls);
}

static void connect_process(struct psm_stream *psm)
{
	int ret;

	if (ptrma_socket_hung_up(psm->socket.fd))
		return;
	ret = ptrma_psm2_process_connect(psm->device, psm->route->process,
					 psm->stream.link->env->params.timeout);
	/* The peer has been stopped or killed since it answered: wait for it without spinning. */
	if (ret == -EAGAIN)
		psm->ours.asked++;
	else if (ret)
		ptrma_psm2_fail(psm, ptrma_status_of_errno(-ret));
	psm->ours.connected = !ret;
}

void ptrma_psm2_meet(struct psm_stream *psm)
{
	set_hosting(psm, psm->theirs.asked && !psm->theirs.connected);
	if (psm->hosting)
		psm->ours.answered = psm->theirs.asked;
	if (psm->ours.connected || psm->theirs.answered != psm->ours.asked)
		return;
	/* Or both would spin, each waiting for the other's answer. */
	ptrma_psm2_tell(psm);
	connect_process(psm);
}

/* The peer may be connecting now. It is answered, and hangs up when it sees that we have. */
static void see_guest_out(struct psm_stream *psm)
{
	struct pollfd socket = { .fd = psm->socket.fd, .events = POLLRDHUP };
	uint64_t deadline = ptrma_now() + PSM_CONNECT_TIME;

	shutdown(psm->socket.fd, SHUT_WR);
	do
		ptrma_psm2_post_poll(psm->device);
	while (poll(&socket, 1, 1) <= 0 && ptrma_now() < deadline);
}

void ptrma_psm2_part(struct psm_stream *psm)
{
	ptrma_psm2_tell_last(psm);
	if (psm->hosting)
		see_guest_out(psm);
	set_hosting(psm, false);
	if (!psm->ours.connected && ptrma_socket_hung_up(psm->socket.fd))
		ptrma_psm2_process_left(psm->device, psm->route->process);
}
