/* SPDX-License-Identifier: MIT */
#include "link/ring.h"

#define LEN_BITS 16
/* In place of a length: the rest of the ring is unused, go on at its start. */
#define WRAP ((UINT64_C(1) << LEN_BITS) - 1)
#define TELL_EVERY (PTRMA_RING_LINES / 4)
#define LINES_FOR(len) ((sizeof(uint64_t) + (len) + PTRMA_CACHE_LINE - 1) / PTRMA_CACHE_LINE)

_Static_assert(sizeof(struct ptrma_ring_line) == PTRMA_CACHE_LINE, "a line is a cache line");
_Static_assert(2 * LINES_FOR(PTRMA_FRAME_MAX) + TELL_EVERY <= PTRMA_RING_LINES,
	       "a reader that empties a full ring must reach the point where it tells the writer");

/* No frame reaches past the ring's end. */
static void advance(struct ptrma_ring_end *end, uint64_t lines)
{
	end->position += lines;
	end->index += lines;
	if (end->index == PTRMA_RING_LINES)
		end->index = 0;
}

static uint64_t stamp_for(uint64_t position)
{
	return (position + 1) << LEN_BITS;
}

static uint64_t lines_to_end(const struct ptrma_ring_end *end)
{
	return PTRMA_RING_LINES - end->index;
}

static bool has_room(const struct ptrma_ring_end *writer, uint64_t lines)
{
	return writer->position + lines - writer->consumed <= PTRMA_RING_LINES;
}

/* Acquire: the reader has finished with the lines that it reports. */
static uint64_t load_consumed(const struct ptrma_ring_end *writer)
{
	return atomic_load_explicit(&writer->ring->consumed, memory_order_acquire);
}

PTRMA_OUT_OF_LINE static bool find_room(struct ptrma_ring_end *writer, uint64_t lines)
{
	writer->consumed = load_consumed(writer);
	if (has_room(writer, lines))
		return true;
	/* Announce, fence, look again: the mirror of tell_writer(), so one of us sees the other. */
	atomic_store_explicit(&writer->ring->writer_waits, true, memory_order_relaxed);
	ptrma_fence();
	writer->consumed = load_consumed(writer);
	return has_room(writer, lines);
}

/*
 * The reader looks at the line behind the frame next, where an earlier lap's payload could pass for
 * a stamp. Such a line has been consumed, so it is ours to clear. The reader does not clear
 * payload, since it would have to take every line from our cache for that.
 */
static void publish(struct ptrma_ring_end *writer, uint64_t len, uint64_t lines)
{
	_Atomic uint64_t *own = &ptrma_ring_next_line(writer)->stamp, *next;
	const uint64_t stamp = stamp_for(writer->position) | len;

	advance(writer, lines);
	next = &ptrma_ring_next_line(writer)->stamp;
	/* Only if need be, since a reader that keeps up may have taken that line. */
	if (writer->position < writer->payload_until &&
	    PTRMA_UNLIKELY((atomic_load_explicit(next, memory_order_relaxed) ^
			    stamp_for(writer->position)) <= WRAP))
		atomic_store_explicit(next, 0, memory_order_relaxed);
	/* Release: the frame's bytes, and that zero, are there before its stamp. */
	atomic_store_explicit(own, stamp, memory_order_release);
}

static bool make_room(struct ptrma_ring_end *writer, uint64_t lines)
{
	return has_room(writer, lines) || find_room(writer, lines);
}

/* Only a frame of several lines can reach past the ring's end, or cover a stamp. */
static bool make_room_for_several(struct ptrma_ring_end *writer, uint64_t lines)
{
	const uint64_t skip = lines > lines_to_end(writer) ? lines_to_end(writer) : 0;

	if (!make_room(writer, skip + lines))
		return false;
	if (skip)
		publish(writer, WRAP, skip);
	/* Not at the commit, since the caller may fill these lines and then commit fewer, or none.
	 */
	writer->payload_until =
		ptrma_max(writer->payload_until, writer->position + lines + PTRMA_RING_LINES);
	return true;
}

char *ptrma_ring_reserve(struct ptrma_ring_end *writer, size_t len)
{
	if (LINES_FOR(len) == 1 ? !make_room(writer, 1)
				: !make_room_for_several(writer, LINES_FOR(len)))
		return NULL;
	return (char *)ptrma_ring_next_line(writer) + sizeof(uint64_t);
}

void ptrma_ring_commit(struct ptrma_ring_end *writer, size_t len)
{
	publish(writer, len, LINES_FOR(len));
}

/* Not the next line, which the reader may be polling. */
void ptrma_ring_prefetch(const struct ptrma_ring_end *writer)
{
	if (lines_to_end(writer) > 2)
		ptrma_prefetch_for_write(ptrma_ring_next_line(writer) + 2);
}

bool ptrma_ring_drained(const struct ptrma_ring_end *writer)
{
	return load_consumed(writer) != writer->consumed;
}

bool ptrma_ring_half_full(const struct ptrma_ring_end *writer)
{
	return writer->position - load_consumed(writer) >= PTRMA_RING_LINES / 2;
}

/* More than WRAP while nothing has arrived. */
static uint64_t next_len(const struct ptrma_ring_end *reader)
{
	return atomic_load_explicit(&ptrma_ring_next_line(reader)->stamp, memory_order_acquire) ^
	       stamp_for(reader->position);
}

bool ptrma_ring_pending(const struct ptrma_ring_end *reader)
{
	return next_len(reader) <= WRAP;
}

PTRMA_OUT_OF_LINE static bool tell_writer(struct ptrma_ring_end *reader)
{
	struct ptrma_ring *ring = reader->ring;

	reader->consumed = reader->position;
	atomic_store_explicit(&ring->consumed, reader->consumed, memory_order_release);
	ptrma_fence();
	return atomic_load_explicit(&ring->writer_waits, memory_order_relaxed) &&
	       atomic_exchange(&ring->writer_waits, false);
}

int ptrma_ring_deliver(struct ptrma_ring_end *reader, struct ptrma_stream *stream,
		       bool *wake_writer)
{
	uint64_t stop = reader->position + PTRMA_RING_LINES, len;
	int frames = 0;

	while (reader->position < stop && (len = next_len(reader)) <= WRAP) {
		struct ptrma_ring_line *line = ptrma_ring_next_line(reader);
		const uint64_t lines = LINES_FOR(len);

		if (len == WRAP) {
			advance(reader, lines_to_end(reader));
		} else if (len > PTRMA_FRAME_MAX || lines > lines_to_end(reader)) {
			return -1;
		} else {
			stream->link->env->up->frame(stream, (const char *)line + sizeof(uint64_t),
						     len);
			advance(reader, lines);
			frames++;
		}
		if (reader->position - reader->consumed >= TELL_EVERY && tell_writer(reader))
			*wake_writer = true;
	}
	return frames;
}
