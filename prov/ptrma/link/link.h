/* SPDX-License-Identifier: MIT */
/*
 * A link connects endpoints by streams of ordered, reliable frames, and gives the progress thread
 * something to sleep on. It knows nothing of what the frames mean. It implements ptrma_link_ops and
 * ptrma_stream_ops, and may implement ptrma_rdma_ops. Every call in either direction is made with
 * the domain's mutex held, except open() and close().
 */
#ifndef PTRMA_LINK_LINK_H
#define PTRMA_LINK_LINK_H

#include "link/descriptors.h"
#include "local/local.h"
#include "util/memory.h"
#include "util/stats.h"

/* Every link carries frames of this size. */
#define PTRMA_FRAME_MAX (8 * PTRMA_KIB + 128)

struct ptrma_link_env;
struct ptrma_stream;

/*
 * How a link reports to the core, from poll(), flush() and its watches and timers. The core
 * may reserve and commit from these, but never flushes or disconnects.
 */
struct ptrma_link_upcalls {
	/* The frame is valid during the call, unaligned, and a peer might be changing it. */
	void (*frame)(struct ptrma_stream *stream, const char *frame, size_t len);
	void (*bulk_received)(struct ptrma_stream *stream);
	/* After a refused reserve() or an outgoing bulk transfer. */
	void (*writable)(struct ptrma_stream *stream);
	/* Every frame that arrived has been reported before this. */
	void (*closed)(struct ptrma_stream *stream, enum ptrma_status status);

	/* A local peer that was inside a sync area at its disconnect has hung up at last. */
	void (*vacated)(struct ptrma_link_env *env, unsigned int local_rank);

	/* The oldest RDMA transfer is done, and visible at its destination. */
	void (*moved)(struct ptrma_stream *stream, void *context, size_t len);
	/* The peer's adapter refused the oldest, and has not carried out any later one. */
	void (*unmoved)(struct ptrma_stream *stream);
	/* What this peer means by a key; NULL if nothing that it may reach. */
	struct ptrma_region *(*region_of)(struct ptrma_stream *stream, uint64_t key, bool rndv);
};

/* What the links of a domain share. */
struct ptrma_link_env {
	struct ptrma_params params;
	struct ptrma_loop loop;
	struct ptrma_pool pool;
	struct ptrma_local local;
	struct ptrma_regions regions;
	struct ptrma_probed probed; /* cleared for new frames, which may follow a munmap() */
	int maps_fd;		    /* for ptrma_memory_probe_mappings() */
	const struct ptrma_link_upcalls *up;
	struct ptrma_list starved;		    /* connections that wait for a slot */
	uint32_t resident_slots;		    /* which links keep for good, to receive in */
	struct ptrma_route *routes;		    /* see connect/routes.h */
	struct ptrma_link *links[PTRMA_LINK_COUNT]; /* NULL unless in use */
};

struct ptrma_link {
	const struct ptrma_link_ops *ops;
	struct ptrma_link_env *env;
};

#define PTRMA_TRAILER_SIZE 16

/*
 * Bytes that follow a frame, moved straight from or to their final place. The core starts one by
 * filling this in, right after commit() or during frame(); the link advances it.
 */
struct ptrma_bulk {
	char *addr; /* NULL: discard, or send zeroes. The core may clear it at any time. */
	size_t left;
	bool vital; /* outgoing: a fault breaks the connection, as zeroes would do harm */
	bool faulted;
	/*
	 * Outgoing, unless `vital`: the frame that is to follow if all bytes come from `addr`. A
	 * link may send it in the same write, and then says so.
	 */
	bool has_sent_trailer;
	char trailer[PTRMA_TRAILER_SIZE];
};

static inline void ptrma_bulk_advance(struct ptrma_bulk *bulk, size_t len)
{
	bulk->left -= len;
	if (bulk->addr)
		bulk->addr += len;
}

static inline void ptrma_bulk_fault(struct ptrma_bulk *bulk)
{
	bulk->addr = NULL;
	bulk->faulted = true;
}

/*
 * An ack word holds acks that the target has not sent, and their credit. Either end may take them
 * out; see core/acks.c. A change here is a change of PTRMA_PROTOCOL_VERSION.
 */
#define PTRMA_ACKS_WANTED (UINT64_C(1) << 63) /* the origin waits: send them at once */

static inline uint64_t ptrma_ack_word(uint32_t acks, uint32_t credit)
{
	return (uint64_t)acks << 32 | credit;
}

static inline uint32_t ptrma_ack_word_acks(uint64_t word)
{
	return (uint32_t)((word & ~PTRMA_ACKS_WANTED) >> 32);
}

static inline uint32_t ptrma_ack_word_credit(uint64_t word)
{
	return (uint32_t)word;
}

struct ptrma_stream {
	const struct ptrma_stream_ops *ops;
	struct ptrma_link *link;
	struct ptrma_local_peer *local; /* set if the peer's memory can be reached on this host */
	struct ptrma_stats *stats;
	void *owner;
	struct ptrma_bulk in, out;
	struct ptrma_list starved; /* disconnect() unlinks it */
	bool trusted; /* it has shown our name or key, and may reach more than rendezvous buffers */
	/* The cost of our requests that are unanswered, and 1 more if another reply is due. */
	size_t awaited;
	/* Only shm. The ack words, for the peer's requests and for ours. */
	_Atomic uint64_t *our_acks, *their_acks;
	const void *polled_line; /* only shm: where the peer looks for our next frame */
};

/*
 * A few hundred instructions before a frame: takes its cache line from the peer meanwhile. Any
 * sooner, and the peer would take it back.
 */
static inline void ptrma_stream_prefetch(const struct ptrma_stream *stream)
{
	if (stream && stream->polled_line)
		ptrma_prefetch_for_write(stream->polled_line);
}

struct ptrma_stream_attr {
	struct ptrma_stats *stats;
	uint32_t tclass; /* as in fi_tx_attr */
	bool initiator;
	struct ptrma_counting *counting;
};

/* What one side of a new connection tells the other, inside the handshake. */
struct ptrma_offer {
	unsigned char body[64];
	int fds[PTRMA_DESCRIPTORS_MAX];
	unsigned int fd_count;
};

typedef void ptrma_confirmed(struct ptrma_stream *stream, enum ptrma_status status);

struct ptrma_stream_ops {
	bool costly_flush; /* so an ack that nobody waits for should share a later write */
	bool probes;	   /* a request is worth a system call, to learn if its memory is there */
	size_t bulk_max;   /* 0: frames only. Below 2 MiB, to fit a request's length. */
	size_t credits;	   /* bytes of one queue's requests that may be unanswered */

	/* Room for a frame, or NULL until writable(). A reservation may be left uncommitted. */
	char *(*reserve)(struct ptrma_stream *stream, size_t len, enum ptrma_slot_class class);
	void (*commit)(struct ptrma_stream *stream, size_t len);
	/* Makes sure that the peer will see what was committed. */
	void (*flush)(struct ptrma_stream *stream);
	/* Only shm. Commits and flushes, but lets a peer sleep on that watches for no events. */
	void (*commit_event)(struct ptrma_stream *stream, size_t len);
	/* For the statistics: the way that a frame would take now. */
	enum ptrma_path (*frame_path)(struct ptrma_stream *stream, bool bulk);
	/* Whether the kernel knows that the peer is gone, although closed() is yet to come. */
	bool (*hung_up)(struct ptrma_stream *stream);
	void (*disconnect)(struct ptrma_stream *stream);
	/* May be NULL. The slot of committed frames that a disconnect would lose, if any. */
	const struct ptrma_slot *(*unsent)(struct ptrma_stream *stream);
};

struct ptrma_rdma_access {
	uint64_t key, addr, len, rights;
	uint64_t total; /* of the whole operation, for choosing a path */
	bool rndv;	/* the key is that of a rendezvous buffer */
	void *context;	/* for moved() */
};

enum ptrma_reach {
	PTRMA_REACH_NO,
	PTRMA_REACH_LATER, /* ask again after writable() */
	PTRMA_REACH_YES,
};

/* Writes and reads that an adapter carries out. They keep their order, but not against frames. */
struct ptrma_rdma_ops {
	enum ptrma_path path;
	/* A wrong access is never reached, so that its target judges it. */
	enum ptrma_reach (*reaches)(struct ptrma_stream *stream,
				    const struct ptrma_rdma_access *access);
	/*
	 * Right after a yes: starts a transfer, which needs a flush(). Returns its length, up to
	 * `len`, or 0 until writable().
	 */
	size_t (*post)(struct ptrma_stream *stream, const struct ptrma_rdma_access *access,
		       char *local, size_t len);
	/* It is repeated until it returns true: no peer's adapter can reach the region any more. */
	bool (*withdraw)(struct ptrma_link *link, struct ptrma_region *region);
};

/* The link itself: how it makes streams, and how it is polled. */
struct ptrma_link_ops {
	const char *name;
	bool same_host; /* peers meet on a Unix socket, not by TCP */
	const struct ptrma_stream_ops *stream;

	int (*open)(struct ptrma_link_env *env, struct ptrma_link **link);
	void (*close)(struct ptrma_link *link);
	/* The offers' descriptors stay their makers'. Both return a negative errno. */
	int (*prepare)(struct ptrma_link *link, const struct ptrma_stream_attr *attr,
		       struct ptrma_stream **stream, struct ptrma_offer *ours);

	/* The rest may be NULL. */

	/* On a network it owns `fd` if it succeeds. Only self has none. */
	int (*start)(struct ptrma_stream *stream, int fd, const struct ptrma_offer *theirs);
	/*
	 * On one host, where the last greeting may have to wait: the stream lies still after
	 * start(), until this gives it `fd`, which the loop is watching for input already.
	 */
	void (*adopt)(struct ptrma_stream *stream, int fd);
	/*
	 * At the initiator, after start(): finds out whether frames get through, if the handshake
	 * took another way. `done` is called once, before any upcall, and may disconnect.
	 */
	void (*confirm)(struct ptrma_stream *stream, ptrma_confirmed *done);
	/* Reports what has arrived; true if there was anything. */
	bool (*poll)(struct ptrma_link *link, uint64_t now);
	void (*set_poll_state)(struct ptrma_link *link, enum ptrma_poll_state poll_state);
	/*
	 * For a caller to sleep on, until the next set_poll_state(): a descriptor that is readable
	 * for as long as poll() has work. So input wakes the thread even if it came before
	 * PTRMA_ASLEEP.
	 */
	int (*input_fd)(struct ptrma_link *link);
	/* The caller is about to sleep, instead of polling for the replies that are due. */
	void (*nudge)(struct ptrma_link *link);
	/* The process exits with the domain open, and its endpoints have sent their last. */
	void (*abandon)(struct ptrma_link *link);
	const struct ptrma_rdma_ops *rdma;
};

extern const struct ptrma_link_ops ptrma_self_ops, ptrma_shm_ops, ptrma_tcp_ops, ptrma_verbs_ops,
	ptrma_psm2_ops;

/*
 * Opens self and the links of FI_PTRMA_LINKS. One that cannot start is left out if a network link
 * is there to stand in for it.
 */
int ptrma_links_open(struct ptrma_link_env *env);
void ptrma_links_close(struct ptrma_link_env *env);

#define ptrma_for_each_link(env, link)                                  \
	for (struct ptrma_link *const *link##_at = (env)->links, *link; \
	     link##_at < (env)->links + PTRMA_LINK_COUNT; link##_at++)  \
		if ((link = *link##_at))

bool ptrma_links_use_network(const struct ptrma_link_env *env);

/* By data, for control frames, when the pool cannot grow. */
#define PTRMA_SLOTS_SPARED 2

/* -FI_EAGAIN until writable(); -FI_ENOMEM if no slot is to come back either. */
int ptrma_stream_take_slot(struct ptrma_stream *stream, enum ptrma_slot_class class,
			   struct ptrma_slot *slot);
/* Harmless on an empty slot. */
void ptrma_link_give_slot(struct ptrma_link *link, struct ptrma_slot *slot);

static inline void ptrma_stream_init(struct ptrma_stream *stream, struct ptrma_link *link,
				     const struct ptrma_stream_attr *attr)
{
	*stream = (struct ptrma_stream){ .ops = link->ops->stream,
					 .link = link,
					 .stats = attr->stats };
	ptrma_list_init(&stream->starved);
}

#endif
