/* SPDX-License-Identifier: MIT */
/* An endpoint's link to itself: a local peer, and a private ring for whatever raises an event. */

#include "link/ring.h"

#include <errno.h>
#include <stdlib.h>

struct self_stream {
	struct ptrma_stream stream;
	struct ptrma_ring_end writer, reader;
	struct ptrma_local_peer local;
	struct ptrma_local_flags flags;
	bool refused;
	struct ptrma_ring ring;
};

static struct self_stream *self_of(struct ptrma_stream *stream)
{
	return container_of(stream, struct self_stream, stream);
}

static int self_open(struct ptrma_link_env *env, struct ptrma_link **link)
{
	*link = malloc(sizeof(**link));
	if (!*link)
		return -ENOMEM;
	**link = (struct ptrma_link){ &ptrma_self_ops, env };
	return 0;
}

static void self_close(struct ptrma_link *link)
{
	free(link);
}

static int self_prepare(struct ptrma_link *link, const struct ptrma_stream_attr *attr,
			struct ptrma_stream **stream, struct ptrma_offer *ours)
{
	struct self_stream *self = aligned_alloc(_Alignof(struct self_stream), sizeof(*self));

	if (!self)
		return -ENOMEM;
	memset(self, 0, sizeof(*self));
	ptrma_stream_init(&self->stream, link, attr);
	self->writer.ring = self->reader.ring = &self->ring;
	/* Its laps end anywhere. */
	self->writer.payload_until = UINT64_MAX;
	ptrma_local_peer_init(&self->local, &link->env->local, attr->counting);
	ptrma_local_attach_self(&self->local, &self->flags);
	self->stream.local = &self->local;
	*stream = &self->stream;
	return 0;
}

static void self_disconnect(struct ptrma_stream *stream)
{
	ptrma_local_detach(stream->local);
	ptrma_local_peer_destroy(stream->local);
	free(self_of(stream));
}

static char *self_reserve(struct ptrma_stream *stream, size_t len, enum ptrma_slot_class class)
{
	struct self_stream *self = self_of(stream);
	char *frame = ptrma_ring_reserve(&self->writer, len);

	self->refused |= !frame;
	return frame;
}

static void self_commit(struct ptrma_stream *stream, size_t len)
{
	ptrma_ring_commit(&self_of(stream)->writer, len);
}

/* Nobody polls this ring, so it is emptied here, of the answers too. */
static void self_flush(struct ptrma_stream *stream)
{
	struct self_stream *self = self_of(stream);
	bool unused = false;

	while (ptrma_ring_deliver(&self->reader, stream, &unused) > 0)
		;
	/* Starting over keeps the frames in the same few cache lines. */
	self->writer.index = self->reader.index = 0;
	if (self->refused) {
		self->refused = false;
		stream->link->env->up->writable(stream);
	}
}

static enum ptrma_path self_frame_path(struct ptrma_stream *stream, bool bulk)
{
	return PTRMA_PATH_SELF_QUEUED;
}

static bool self_hung_up(struct ptrma_stream *stream)
{
	return false;
}

static const struct ptrma_stream_ops stream_ops = {
	.credits = 256 * PTRMA_KIB,
	.reserve = self_reserve,
	.commit = self_commit,
	.flush = self_flush,
	.frame_path = self_frame_path,
	.hung_up = self_hung_up,
	.disconnect = self_disconnect,
};

const struct ptrma_link_ops ptrma_self_ops = {
	.name = "self",
	.stream = &stream_ops,
	.open = self_open,
	.close = self_close,
	.prepare = self_prepare,
};
