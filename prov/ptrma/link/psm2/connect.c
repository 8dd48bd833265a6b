/* SPDX-License-Identifier: MIT */
/*
 * Connects two processes in libpsm2. psm2_ep_connect() spins until the peer polls. So each end
 * first asks the other to poll, by a control message, and connects once it has the answer. An end
 * that has answered keeps polling until the other has connected or hung up.
 */

#include "link/psm2/internal.h"

#include "link/socket.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

static void set_peer_connecting(struct psm_stream *psm, bool peer_connecting)
{
	if (peer_connecting == psm->peer_connecting)
		return;
	psm->peer_connecting = peer_connecting;
	pthread_mutex_lock(&psm->device->lib_lock);
	assert(peer_connecting || psm->device->connecting_peers);
	if (peer_connecting)
		psm->device->connecting_peers++;
	else
		psm->device->connecting_peers--;
	pthread_mutex_unlock(&psm->device->lib_lock);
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
		psm->ours.connect_req++;
	else if (ret)
		ptrma_psm2_fail(psm, ptrma_status_of_errno(-ret));
	psm->ours.connected = !ret;
}

void ptrma_psm2_connect_progress(struct psm_stream *psm)
{
	set_peer_connecting(psm, psm->theirs.connect_req && !psm->theirs.connected);
	if (psm->peer_connecting)
		psm->ours.connect_ack = psm->theirs.connect_req;
	if (psm->ours.connected || psm->theirs.connect_ack != psm->ours.connect_req)
		return;
	/* Send our answer first, or both ends would spin waiting for each other. */
	ptrma_psm2_send_ctrl(psm);
	connect_process(psm);
}

/* The peer may be inside psm2_ep_connect(). Poll for it until it sees our hang-up and closes. */
static void await_hang_up(struct psm_stream *psm)
{
	struct pollfd socket = { .fd = psm->socket.fd, .events = POLLRDHUP };
	uint64_t deadline = ptrma_now() + PSM_CONNECT_TIME;

	shutdown(psm->socket.fd, SHUT_WR);
	do
		ptrma_psm2_post_poll(psm->device);
	while (poll(&socket, 1, 1) <= 0 && ptrma_now() < deadline);
}

void ptrma_psm2_shutdown(struct psm_stream *psm)
{
	ptrma_psm2_send_last_ctrl(psm);
	if (psm->peer_connecting)
		await_hang_up(psm);
	set_peer_connecting(psm, false);
	if (!psm->ours.connected && ptrma_socket_hung_up(psm->socket.fd))
		ptrma_psm2_process_left(psm->device, psm->route->process);
}
