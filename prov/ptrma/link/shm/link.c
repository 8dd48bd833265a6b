/* SPDX-License-Identifier: MIT */
/* The shm link: sets up and ends streams. Nothing that it makes has a name in any file system. */
#include "link/shm/shm.h"

#include "local/mappings.h"
#include "util/fd.h"
#include "util/log.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>

/* The body of an offer. The initiator adds the segment's descriptor to those of the local peer. */
struct shm_offer {
	struct ptrma_local_terms terms;
	uint8_t group;
	uint8_t unused[7];
};

_Static_assert(sizeof(struct shm_offer) == 32 &&
		       sizeof(struct shm_offer) <= sizeof(((struct ptrma_offer *)NULL)->body),
	       "wire format");

static void free_stream(struct shm_stream *shm)
{
	ptrma_local_peer_destroy(&shm->local);
	ptrma_loop_remove(&shm->stream.link->env->loop, &shm->socket);
	ptrma_fd_close(&shm->socket.fd);
	ptrma_fd_close(&shm->segment_fd);
	if (shm->segment)
		munmap(shm->segment, sizeof(*shm->segment));
	free(shm);
}

static void on_hang_up(struct shm_stream *shm)
{
	struct ptrma_link_env *env = shm->stream.link->env;

	ptrma_local_hung_up(&shm->local);
	if (shm->local.detached) {
		if (shm->local.offered.local_rank != PTRMA_NO_LOCAL_RANK)
			env->up->vacated(env, shm->local.offered.local_rank);
		free_stream(shm);
		return;
	}
	ptrma_shm_receive(shm);
	ptrma_shm_stop_polling(shm);
	ptrma_loop_remove(&env->loop, &shm->socket);
	env->up->closed(&shm->stream, PTRMA_PEER_GONE);
}

/* A doorbell for frames has done its job by waking the thread, which polls next. */
static void on_socket_ready(struct ptrma_watch *watch)
{
	struct shm_stream *shm = container_of(watch, struct shm_stream, socket);
	char doorbells[256];
	ssize_t got = recv(watch->fd, doorbells, sizeof(doorbells), 0);

	if (!got || (got < 0 && errno != EAGAIN && errno != EINTR))
		on_hang_up(shm);
	else
		ptrma_mappings_drop_stale(&shm->local);
}

/* Detaching comes first: the peer frees our stripes when it sees the socket close. */
static void shm_disconnect(struct ptrma_stream *stream)
{
	struct shm_stream *shm = shm_stream_of(stream);

	ptrma_shm_stop_polling(shm);
	if (ptrma_local_detach(&shm->local) && shm->socket.fd >= 0)
		shutdown(shm->socket.fd, SHUT_WR);
	else
		free_stream(shm);
}

static void take_segment(struct shm_stream *shm, void *segment, bool initiator)
{
	shm->segment = segment;
	shm->ours = &shm->segment->ends[initiator];
	shm->theirs = &shm->segment->ends[!initiator];
	shm->reader.ring = &shm->ours->incoming;
	shm->writer.ring = &shm->theirs->incoming;
	shm->stream.our_acks = &shm->ours->acks;
	shm->stream.their_acks = &shm->theirs->acks;
	ptrma_local_set_flags(&shm->local, &shm->ours->flags, &shm->theirs->flags);
}

static int shm_prepare(struct ptrma_link *base, const struct ptrma_stream_attr *attr,
		       struct ptrma_stream **stream, struct ptrma_offer *ours)
{
	struct shm_link *link = shm_link_of(base);
	struct shm_stream *shm = calloc(1, sizeof(*shm));

	if (!shm)
		return -ENOMEM;
	ptrma_stream_init(&shm->stream, base, attr);
	ptrma_local_peer_init(&shm->local, &base->env->local, attr->counting);
	ptrma_list_init(&shm->poll_node);
	shm->stream.local = &shm->local;
	shm->socket = (struct ptrma_watch){ on_socket_ready, -1 };
	shm->segment_fd = -1;
	shm->rung_for = UINT32_MAX;
	shm->our_group = (uint8_t)(link->next_group++ % SHM_GROUPS);

	memcpy(ours->body, &(struct shm_offer){ shm->local.offered, .group = shm->our_group },
	       sizeof(struct shm_offer));
	memcpy(ours->fds, link->fds, sizeof(link->fds));
	ours->fd_count = PTRMA_LOCAL_FDS;
	if (attr->initiator) {
		void *segment = NULL;
		int fd = ptrma_memfd_share("ptrma-rings", sizeof(*shm->segment), &segment);

		if (fd < 0) {
			free_stream(shm);
			return fd;
		}
		take_segment(shm, segment, true);
		ours->fds[ours->fd_count++] = shm->segment_fd = fd;
	}
	*stream = &shm->stream;
	return 0;
}

static int shm_start(struct ptrma_stream *stream, int fd, const struct ptrma_offer *theirs)
{
	struct shm_stream *shm = shm_stream_of(stream);
	bool initiator = shm->segment;
	struct ucred peer = { 0 };
	socklen_t len = sizeof(peer);
	struct shm_offer offer;

	if (theirs->fd_count != PTRMA_LOCAL_FDS + (initiator ? 0U : 1U))
		return -EPROTO;
	if (!initiator) {
		void *segment =
			ptrma_memfd_map(theirs->fds[PTRMA_LOCAL_FDS], sizeof(*shm->segment));

		if (!segment)
			return -ptrma_errno();
		take_segment(shm, segment, false);
	}

	memcpy(&offer, theirs->body, sizeof(offer));
	getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &len);
	shm->their_group = offer.group;
	shm->local.terms = offer.terms;
	shm->local.pid = peer.pid;
	shm->local.wake = ptrma_shm_wake_thread;
	return ptrma_local_attach(&shm->local, theirs->fds);
}

static void shm_adopt(struct ptrma_stream *stream, int fd)
{
	struct shm_stream *shm = shm_stream_of(stream);

	shm->socket.fd = fd;
	ptrma_loop_replace(&stream->link->env->loop, &shm->socket);
	ptrma_fd_close(&shm->segment_fd);
	ptrma_shm_activate(shm);
}

static enum ptrma_path shm_frame_path(struct ptrma_stream *stream, bool bulk)
{
	bool ring = stream->link->env->params.shm_paths & PTRMA_SHM_RING;

	return ring && ptrma_local_peer_polls(stream->local) ? PTRMA_PATH_SHM_RING
							     : PTRMA_PATH_SHM_DOORBELL;
}

static bool shm_hung_up(struct ptrma_stream *stream)
{
	return ptrma_is_gone(ptrma_liveness_of(stream->local));
}

/* The streams that are left were waiting for their peers to leave regions, and none is left. */
static void shm_close(struct ptrma_link *link)
{
	struct ptrma_local_peer *peer;

	ptrma_list_for_each (&link->env->local.peers, peer, node) {
		assert(peer->detached && !peer->self);
		free_stream(container_of(peer, struct shm_stream, local));
	}
	free(shm_link_of(link));
}

static int shm_open_link(struct ptrma_link_env *env, struct ptrma_link **out)
{
	struct shm_link *link = calloc(1, sizeof(*link));
	int ret = link ? ptrma_local_share(&env->local, link->fds) : -ENOMEM;

	if (ret) {
		free(link);
		return ret;
	}
	link->link = (struct ptrma_link){ &ptrma_shm_ops, env };
	ptrma_list_init(&link->active);
	for (size_t group = 0; group < SHM_GROUPS; group++)
		ptrma_list_init(&link->dormant[group]);
	*out = &link->link;
	return 0;
}

static const struct ptrma_stream_ops stream_ops = {
	.credits = 256 * PTRMA_KIB,
	.reserve = ptrma_shm_reserve,
	.commit = ptrma_shm_commit,
	.flush = ptrma_shm_flush,
	.commit_event = ptrma_shm_commit_event,
	.frame_path = shm_frame_path,
	.hung_up = shm_hung_up,
	.disconnect = shm_disconnect,
};

const struct ptrma_link_ops ptrma_shm_ops = {
	.name = "shm",
	.same_host = true,
	.stream = &stream_ops,
	.open = shm_open_link,
	.close = shm_close,
	.prepare = shm_prepare,
	.start = shm_start,
	.adopt = shm_adopt,
	.poll = ptrma_shm_poll,
	.set_poll_state = ptrma_shm_set_poll_state,
	.nudge = ptrma_shm_nudge,
};
