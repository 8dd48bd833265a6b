/* SPDX-License-Identifier: MIT */
/* The shm link: setting up and ending connections. Nothing it makes has a name in any file system.
 */

#include "link/shm/shm.h"

#include "util/fd.h"
#include "util/log.h"
#include "util/memory.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

_Static_assert(sizeof(struct shm_terms) <= sizeof(((struct ptrma_offer *)NULL)->body),
	       "fits an offer");

static void unmap(void *map, size_t len)
{
	if (map)
		munmap(map, len);
}

/* Past the last local rank a peer's locks go by frames. */
static unsigned int take_local_rank(struct shm_link *link)
{
	for (unsigned int local_rank = 0; local_rank < PTRMA_LOCAL_RANKS; local_rank++) {
		if (!link->local_rank_taken[local_rank]) {
			link->local_rank_taken[local_rank] = true;
			return local_rank;
		}
	}
	return PTRMA_NO_LOCAL_RANK;
}

static void free_stream(struct shm_stream *shm)
{
	if (shm->stream.local_rank != PTRMA_NO_LOCAL_RANK)
		shm_link_of(shm->stream.link)->local_rank_taken[shm->stream.local_rank] = false;
	ptrma_loop_remove(&shm->stream.link->env->loop, &shm->socket);
	ptrma_list_remove(&shm->node);
	ptrma_fd_close(&shm->socket.fd);
	ptrma_fd_close(&shm->segment_fd);
	unmap(shm->segment, sizeof(*shm->segment));
	unmap(shm->control, sizeof(*shm->control));
	unmap(shm->stripes, sizeof(*shm->stripes));
	unmap(shm->heap, ptrma_page_size());
	free(shm);
}

/* The peer is dead, or has let go of the connection: either way it is in no direct access. */
static void on_hang_up(struct shm_stream *shm)
{
	struct ptrma_link_env *env = shm->stream.link->env;

	ptrma_stripes_recover(env->stripes, shm->our_terms.holder);
	if (shm->orphaned) {
		free_stream(shm);
		return;
	}
	ptrma_shm_receive(shm);
	shm->hung_up = true;
	ptrma_shm_stop_polling(shm);
	ptrma_loop_remove(&env->loop, &shm->socket);
	env->up->closed(&shm->stream, PTRMA_PEER_GONE);
}

void ptrma_shm_wake_thread(struct shm_stream *shm)
{
	send(shm->socket.fd, "", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}

/* A doorbell for frames has done its job by waking the thread, which polls next. */
static void on_socket_ready(struct ptrma_watch *watch)
{
	struct shm_stream *shm = container_of(watch, struct shm_stream, socket);
	atomic_bool *stale = &shm->ours->stale_mappings;
	char doorbells[256];
	ssize_t got = recv(watch->fd, doorbells, sizeof(doorbells), 0);

	if (!got || (got < 0 && errno != EAGAIN && errno != EINTR))
		on_hang_up(shm);
	else if (atomic_load_explicit(stale, memory_order_relaxed) && atomic_exchange(stale, false))
		ptrma_shm_drop_closed(shm);
}

static void shm_disconnect(struct ptrma_stream *stream)
{
	struct shm_stream *shm = shm_stream_of(stream);

	ptrma_shm_stop_polling(shm);
	ptrma_shm_drop_all(shm);
	if (shm->socket.fd >= 0 && !shm->hung_up) {
		/* seq_cst against the peer's "mark, then look", as when a region is withdrawn. */
		atomic_store(&shm->ours->closed, true);
		if (atomic_load(&shm->theirs->hazard)) {
			/* It is inside a region, perhaps with a stripe: keep track until it hangs
			 * up. */
			shm->orphaned = true;
			shutdown(shm->socket.fd, SHUT_WR);
			return;
		}
	}
	free_stream(shm);
}

static int shm_prepare(struct ptrma_link *base, const struct ptrma_stream_attr *attr,
		       struct ptrma_stream **stream, struct ptrma_offer *ours)
{
	struct shm_link *link = shm_link_of(base);
	struct shm_stream *shm = calloc(1, sizeof(*shm));

	if (!shm)
		return -ENOMEM;
	ptrma_stream_init(&shm->stream, base, attr);
	ptrma_list_init(&shm->node);
	ptrma_list_init(&shm->poll_node);
	shm->socket = (struct ptrma_watch){ on_socket_ready, -1 };
	shm->segment_fd = -1;
	shm->rung_for = UINT32_MAX;
	shm->stream.local_rank = take_local_rank(link);
	shm->our_terms = (struct shm_terms){ .guard = (uintptr_t)link->guard,
					     .cookie = link->guard->cookie,
					     .holder = ptrma_stripes_new_holder(),
					     .group = (uint8_t)(link->next_group++ % SHM_GROUPS),
					     .counts_access = attr->counts_access,
					     .local_rank = (uint16_t)shm->stream.local_rank };
	memcpy(ours->body, &shm->our_terms, sizeof(shm->our_terms));
	ours->fds[SHM_FD_CONTROL] = link->directory.fd;
	ours->fds[SHM_FD_STRIPES] = base->env->stripes_fd;
	ours->fds[SHM_FD_HEAP] = base->env->heap.file.fd;
	ours->fd_count = SHM_FD_SEGMENT;
	if (attr->initiator) {
		void *segment = NULL;
		int fd = ptrma_memfd_share("ptrma-rings", sizeof(*shm->segment), &segment);

		if (fd < 0) {
			free_stream(shm);
			return fd;
		}
		shm->segment = segment;
		ours->fds[ours->fd_count++] = shm->segment_fd = fd;
	}
	*stream = &shm->stream;
	return 0;
}

static int map_offer(struct shm_stream *shm, const struct ptrma_offer *theirs)
{
	if (theirs->fd_count != SHM_FD_SEGMENT + (shm->segment ? 0U : 1U))
		return -EPROTO;
	if (!(shm->control = ptrma_memfd_map(theirs->fds[SHM_FD_CONTROL], sizeof(*shm->control))) ||
	    !(shm->stripes = ptrma_memfd_map(theirs->fds[SHM_FD_STRIPES], sizeof(*shm->stripes))) ||
	    !(shm->heap = ptrma_memfd_map(theirs->fds[SHM_FD_HEAP], ptrma_page_size())))
		return -ptrma_errno();
	if (!shm->segment &&
	    !(shm->segment = ptrma_memfd_map(theirs->fds[SHM_FD_SEGMENT], sizeof(*shm->segment))))
		return -ptrma_errno();
	/* A core dump would otherwise hold every peer's windows. */
	madvise(shm->heap, ptrma_page_size(), MADV_DONTDUMP);
	madvise(shm->control, sizeof(*shm->control), MADV_DONTDUMP);
	/* The blocks' mappings grow out of this page, and inherit its flags. A child needs none. */
	madvise(shm->heap, ptrma_page_size(), MADV_DONTFORK);
	/* Under mlockall(), growing would fill the heap's holes with pages. */
	munlock(shm->heap, ptrma_page_size());
	return ptrma_heap_file_identify(&shm->heap_file, theirs->fds[SHM_FD_HEAP]);
}

static int shm_start(struct ptrma_stream *stream, int fd, const struct ptrma_offer *theirs)
{
	struct shm_stream *shm = shm_stream_of(stream);
	bool initiator = shm->segment;
	struct ucred peer = { 0 };
	socklen_t len = sizeof(peer);
	int ret = map_offer(shm, theirs);

	if (ret)
		return ret;
	shm->socket.fd = fd;
	ret = ptrma_loop_add(&stream->link->env->loop, &shm->socket, EPOLLIN);
	if (ret) {
		shm->socket.fd = -1;
		return ret;
	}
	ptrma_fd_close(&shm->segment_fd);
	memcpy(&shm->terms, theirs->body, sizeof(shm->terms));
	/* As this PID namespace sees it; 0 if it cannot. */
	getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &len);
	shm->pid = peer.pid;
	shm->ours = &shm->segment->side[initiator];
	shm->theirs = &shm->segment->side[!initiator];
	shm->reader.ring = &shm->ours->inbox;
	shm->writer.ring = &shm->theirs->inbox;
	ptrma_list_append(&shm_link_of(stream->link)->streams, &shm->node);
	ptrma_shm_activate(shm);
	return 0;
}

static enum ptrma_path shm_frame_path(struct ptrma_stream *stream, bool bulk)
{
	bool ring = stream->link->env->params.shm_paths & PTRMA_SHM_RING;

	return ring && shm_peer_polls(shm_stream_of(stream)) ? PTRMA_PATH_SHM_RING
							     : PTRMA_PATH_SHM_DOORBELL;
}

/*
 * A hang-up takes a thread to notice, and until then a store to a dead peer's mapped memory would
 * succeed. This replaces the C library's robust list, which the progress thread never uses.
 */
static void shm_thread_started(struct ptrma_link *base)
{
	struct shm_link *link = shm_link_of(base);
	_Atomic uint32_t *life = &link->directory.control->life;

	atomic_store(life, (uint32_t)gettid());
	link->robust_life.next = &link->robust_head.list;
	link->robust_head.list.next = &link->robust_life;
	link->robust_head.futex_offset = (long)((uintptr_t)life - (uintptr_t)&link->robust_life);
	syscall(SYS_set_robust_list, &link->robust_head, sizeof(link->robust_head));
}

static void shm_close(struct ptrma_link *base)
{
	struct shm_link *link = shm_link_of(base);

	/* Only orphans are left, and no region for them to be in. */
	while (!ptrma_list_empty(&link->streams))
		free_stream(ptrma_list_pop(&link->streams, struct shm_stream, node));
	ptrma_timer_stop(&base->env->loop, &link->notice);
	unmap(link->guard, sizeof(*link->guard));
	ptrma_shm_directory_close(&link->directory);
	free(link);
}

static int shm_open_link(struct ptrma_link_env *env, struct ptrma_link **out)
{
	int ret = ptrma_heap_fd(&env->heap);
	struct shm_link *link;

	if (ret < 0)
		return ret;
	link = env->stripes_fd < 0 ? NULL : calloc(1, sizeof(*link));
	if (!link)
		return -ENOMEM;
	link->link = (struct ptrma_link){ &ptrma_shm_ops, env };
	ptrma_list_init(&link->streams);
	ptrma_list_init(&link->active);
	for (size_t group = 0; group < SHM_GROUPS; group++)
		ptrma_list_init(&link->dormant[group]);
	ptrma_shm_mappings_init(link);
	ret = ptrma_shm_directory_open(&link->directory);
	if (ret) {
		free(link);
		return ret;
	}
	link->directory.control->heap_fd = env->heap.file.fd;
	link->guard = ptrma_shm_guard_create();
	if (!link->guard) {
		shm_close(&link->link);
		return -ENOMEM;
	}
	*out = &link->link;
	return 0;
}

const struct ptrma_link_ops ptrma_shm_ops = {
	.name = "shm",
	.same_host = true,
	.credits = 256 * PTRMA_KIB,
	.open = shm_open_link,
	.close = shm_close,
	.prepare = shm_prepare,
	.start = shm_start,
	.disconnect = shm_disconnect,
	.reserve = ptrma_shm_reserve,
	.commit = ptrma_shm_commit,
	.flush = ptrma_shm_flush,
	.frame_path = shm_frame_path,
	.poll = ptrma_shm_poll,
	.set_poll_state = ptrma_shm_set_poll_state,
	.nudge = ptrma_shm_nudge,
	.thread_started = shm_thread_started,
	.publish = ptrma_shm_publish,
	.withdraw = ptrma_shm_withdraw,
	.direct_begin = ptrma_shm_direct_begin,
	.direct_copy = ptrma_shm_copy,
	.direct_end = ptrma_shm_direct_end,
	.map = ptrma_shm_map,
	.forget = ptrma_shm_forget,
	.remote_get = ptrma_shm_remote_get,
	.get_path = PTRMA_PATH_SHM_COPY,
	.open_lockword = ptrma_shm_open_lockword,
	.close_lockword = ptrma_shm_close_lockword,
	.lockword_begin = ptrma_shm_lockword_begin,
	.hung_up = ptrma_shm_hung_up,
};
