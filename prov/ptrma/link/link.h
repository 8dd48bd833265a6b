/* SPDX-License-Identifier: MIT */
/*
 * A link moves ordered, reliable frames between two endpoints, gives the progress thread something
 * to sleep on, and may offer direct access to a peer's regions. It knows nothing of what the frames
 * mean. Every call in either direction is made with the domain's lock held, except open(), close()
 * and thread_started().
 */
#ifndef PTRMA_LINK_LINK_H
#define PTRMA_LINK_LINK_H

#include "link/descriptors.h"
#include "local/lockword.h"
#include "local/region.h"
#include "local/stripe.h"
#include "util/loop.h"
#include "util/memory.h"
#include "util/params.h"
#include "util/stats.h"

/* Every link carries frames of this size. */
#define PTRMA_FRAME_MAX (8 * PTRMA_KIB + 128)

struct ptrma_stream;

/*
 * How a link reports to the engine, from poll(), flush() and its watches and timers. The engine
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

	/* The oldest transfer that rdma() started is done, and visible at its destination. */
	void (*moved)(struct ptrma_stream *stream, size_t len);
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
	struct ptrma_heap heap;
	struct ptrma_regions regions;
	struct ptrma_stripes *stripes;
	int stripes_fd;
	struct ptrma_probed probed; /* cleared for new frames, which may follow a munmap() */
	const struct ptrma_link_upcalls *up;
	struct ptrma_list starved;		    /* connections that wait for a slot */
	uint32_t resident_slots;		    /* which links keep for good, to receive in */
	struct ptrma_link *links[PTRMA_LINK_COUNT]; /* NULL unless in use */
};

struct ptrma_link {
	const struct ptrma_link_ops *ops;
	struct ptrma_link_env *env;
};

/*
 * Bytes that follow a frame, moved straight from or to their final place. The engine starts one by
 * filling this in, right after commit() or during frame(); the link advances it.
 */
struct ptrma_bulk {
	char *addr; /* NULL: discard, or send zeroes. The engine may clear it at any time. */
	size_t left;
	bool vital; /* outgoing: a fault breaks the connection, as zeroes would do harm */
	bool faulted;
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

struct ptrma_stream {
	const struct ptrma_link_ops *ops;
	struct ptrma_link *link;
	struct ptrma_stats *stats;
	void *owner;
	struct ptrma_bulk in, out;
	struct ptrma_list starved; /* disconnect() unlinks it */
	bool trusted; /* it has shown our name or key, and may reach more than its loans */
	bool awaited; /* the engine expects an answer from the peer */
	unsigned int local_rank; /* the peer's, on this domain's lock words */
};

struct ptrma_stream_attr {
	struct ptrma_stats *stats;
	bool initiator;
	bool counts_access; /* the endpoint must see every operation, so none may be direct */
};

/* What one side of a new connection tells the other, inside the handshake. */
struct ptrma_offer {
	unsigned char body[64];
	int fds[PTRMA_DESCRIPTORS_MAX];
	unsigned int fd_count;
};

/* A peer's memory, between direct_begin() and direct_end(). */
struct ptrma_view {
	enum ptrma_path path;
	char *local;	  /* NULL: use direct_copy() */
	uint64_t address; /* in the owner's process */
	struct ptrma_stripes *stripes;
	uint32_t holder;
	bool aliased; /* set for an atomic, and only with `local` */
};

/* A peer's region as the application may use it. Unless it is empty, `map` is to be unmapped. */
struct ptrma_user_view {
	char *base;
	size_t len;
	struct ptrma_mapping map;
};

/* A peer's lock word, between latch_begin() and direct_end(). */
struct ptrma_lockword_view {
	struct ptrma_lockword *lockword;
	unsigned int local_rank;
	uint32_t place; /* in: where it was found before, or 0. A search can miss; this cannot. */
	uint32_t generation; /* differs for a later window with the same key */
};

struct ptrma_access {
	uint64_t key, addr, len, rights;
	uint64_t total; /* of the whole operation, for choosing a path */
	bool rndv;	/* the key is that of a lent message */
	bool atomic;
};

enum ptrma_reach {
	PTRMA_REACH_NO,
	PTRMA_REACH_LATER, /* ask again after writable() */
	PTRMA_REACH_YES,
};

typedef void ptrma_confirmed(struct ptrma_stream *stream, enum ptrma_status status);

/* From direct_copy(): nothing was moved, and frames must be used from now on. */
#define PTRMA_COPY_REFUSED (-1)
/*
 * From direct_copy(): the kernel could not reach the peer's range. It may be unmapped, or memory
 * that a driver has mapped. Only the peer can tell, so the operation goes on by frames.
 */
#define PTRMA_COPY_FAULTED (-2)

/* Who is looking at the domain's links. */
enum ptrma_poll_state {
	PTRMA_ASLEEP, /* nobody: the thread must be woken. The engine polls once after saying so. */
	PTRMA_AWAKE,  /* the progress thread, briefly */
	PTRMA_POLLING, /* the application, densely: the thread is to be left alone */
};

struct ptrma_link_ops {
	const char *name;
	bool same_host;	   /* peers meet on a Unix socket, not by TCP */
	bool costly_flush; /* so an ack that is in no hurry should wait for company */
	bool probes;	   /* a request is worth a system call, to learn if its memory is there */
	size_t bulk_max;   /* 0: frames only */
	size_t credits;	   /* bytes of requests that may be unanswered */

	int (*open)(struct ptrma_link_env *env, struct ptrma_link **link);
	void (*close)(struct ptrma_link *link);

	/* The offers' descriptors are borrowed. start() owns `fd` if it succeeds. Negative errno.
	 */
	int (*prepare)(struct ptrma_link *link, const struct ptrma_stream_attr *attr,
		       struct ptrma_stream **stream, struct ptrma_offer *ours);
	int (*start)(struct ptrma_stream *stream, int fd,
		     const struct ptrma_offer *theirs); /* not self */
	void (*disconnect)(struct ptrma_stream *stream);

	/* Room for a frame, or NULL until writable(). A reservation that is not committed lapses.
	 */
	char *(*reserve)(struct ptrma_stream *stream, size_t len, enum ptrma_slot_class class);
	void (*commit)(struct ptrma_stream *stream, size_t len);
	/* Makes sure that what was committed will be seen. */
	void (*flush)(struct ptrma_stream *stream);
	/* For the statistics: the way that a frame would take now. */
	enum ptrma_path (*frame_path)(struct ptrma_stream *stream, bool bulk);

	/* The rest may be NULL. */

	/*
	 * At the caller, after start(): finds out whether frames get through, where the handshake
	 * took another way. `done` is called once, before any upcall, and may disconnect.
	 */
	void (*confirm)(struct ptrma_stream *stream, ptrma_confirmed *done);

	/* The slot in which committed frames still wait, if any; they would be lost by a
	 * disconnect. */
	const struct ptrma_slot *(*unsent)(struct ptrma_stream *stream);

	/* Reports what has arrived; true if there was anything. */
	bool (*poll)(struct ptrma_link *link, uint64_t now);
	void (*set_poll_state)(struct ptrma_link *link, enum ptrma_poll_state poll_state);
	/* The caller is about to sleep, instead of polling for the answers that are due. */
	void (*nudge)(struct ptrma_link *link);
	/* Called once by the progress thread, which lives as long as the domain. */
	void (*thread_started)(struct ptrma_link *link);
	/* The process exits with the domain open, and its endpoints have sent their last. */
	void (*abandon)(struct ptrma_link *link);

	/* withdraw() is repeated until it returns true: no peer is in the region any more. */
	void (*publish)(struct ptrma_link *link, struct ptrma_region *region);
	bool (*withdraw)(struct ptrma_link *link, struct ptrma_region *region);

	/* False: send frames. A wrong access is never direct, so that its target judges it. */
	bool (*direct_begin)(struct ptrma_stream *stream, const struct ptrma_access *access,
			     struct ptrma_view *view);
	/* Returns a status or one of the two above. A fault sets *len to the bytes before it. */
	int (*direct_copy)(struct ptrma_stream *stream, void *local, uint64_t address, size_t *len,
			   bool write);
	void (*direct_end)(struct ptrma_stream *stream);

	/* -FI_ENOKEY if the link knows no such region; -FI_EOPNOTSUPP if it cannot be mapped. */
	int (*map)(struct ptrma_stream *stream, uint64_t key, struct ptrma_user_view *view);
	/* A hint: the peers' regions with this key are about to close. */
	void (*forget)(struct ptrma_link *link, uint64_t key);

	/* Reads memory that the peer has named in a frame. Returns as direct_copy(). */
	int (*remote_get)(struct ptrma_stream *stream, void *local, uint64_t address, size_t len);
	enum ptrma_path get_path; /* also of rdma() */

	/* A wrong access is never reached, so that its target judges it. */
	enum ptrma_reach (*rdma_reaches)(struct ptrma_stream *stream,
					 const struct ptrma_access *access);
	/*
	 * Right after a yes: starts a transfer, which needs a flush(). Returns its length, up to
	 * `len`, or 0 until writable(). Transfers keep their order, but not against frames.
	 */
	size_t (*rdma)(struct ptrma_stream *stream, const struct ptrma_access *access, char *local,
		       size_t len);

	/* A lock word that peers can reach, or NULL. After close_latch() it must not be touched. */
	struct ptrma_lockword *(*open_lockword)(struct ptrma_link *link, uint64_t key);
	void (*close_lockword)(struct ptrma_link *link, struct ptrma_lockword *lockword);
	bool (*lockword_begin)(struct ptrma_stream *stream, uint64_t key,
			       struct ptrma_lockword_view *view);

	/* Whether the kernel knows already that the peer is gone, although closed() is yet to come.
	 */
	bool (*hung_up)(struct ptrma_stream *stream);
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
	*stream = (struct ptrma_stream){ .ops = link->ops,
					 .link = link,
					 .stats = attr->stats,
					 .local_rank = PTRMA_NO_LOCAL_RANK };
	ptrma_list_init(&stream->starved);
}

#endif
