/* SPDX-License-Identifier: MIT */
/* An endpoint's link to itself: direct access, and a private ring for whatever raises an event. */

#include "link/ring.h"

#include <errno.h>
#include <stdlib.h>

struct self_stream {
	struct ptrma_stream stream;
	struct ptrma_ring_end writer, reader;
	bool counts_access;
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
	self->counts_access = attr->counts_access;
	*stream = &self->stream;
	return 0;
}

static void self_disconnect(struct ptrma_stream *stream)
{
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
	if (self->refused) {
		self->refused = false;
		stream->link->env->up->writable(stream);
	}
}

static enum ptrma_path self_frame_path(struct ptrma_stream *stream, bool bulk)
{
	return PTRMA_PATH_SELF_QUEUED;
}

static bool self_direct_begin(struct ptrma_stream *stream, const struct ptrma_access *access,
			      struct ptrma_view *view)
{
	struct ptrma_link_env *env = stream->link->env;
	const struct ptrma_region *region = ptrma_regions_find(&env->regions, access->key);

	if (!region || region->counter || self_of(stream)->counts_access ||
	    ptrma_region_unbounded(region) ||
	    ptrma_bounds_check(&region->bounds, access->addr, access->len, access->rights))
		return false;
	view->path = PTRMA_PATH_SELF_DIRECT;
	view->local = ptrma_region_at(region, access->addr);
	view->address = (uintptr_t)view->local;
	view->stripes = env->stripes;
	view->holder = PTRMA_HOLDER_OWNER;
	view->aliased = access->atomic && ptrma_region_aliased(region, access->addr, access->len);
	return true;
}

/* The domain's lock has kept the region open. */
static void self_direct_end(struct ptrma_stream *stream)
{
}

static int self_remote_get(struct ptrma_stream *stream, void *local, uint64_t address, size_t len)
{
	memmove(local, (const void *)address, len);
	return PTRMA_OK;
}

const struct ptrma_link_ops ptrma_self_ops = {
	.name = "self",
	.credits = 256 * PTRMA_KIB,
	.open = self_open,
	.close = self_close,
	.prepare = self_prepare,
	.disconnect = self_disconnect,
	.reserve = self_reserve,
	.commit = self_commit,
	.flush = self_flush,
	.frame_path = self_frame_path,
	.direct_begin = self_direct_begin,
	.direct_end = self_direct_end,
	.remote_get = self_remote_get,
	.get_path = PTRMA_PATH_SELF_DIRECT,
};
