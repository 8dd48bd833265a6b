/* SPDX-License-Identifier: MIT */
/*
 * Extensions of the ptrma provider; see fi_ptrma(7).
 *
 * Each table begins with its size and only ever grows at its end. The wrappers return 0 or a
 * negative libfabric code, and -FI_ENOSYS on another provider's object.
 */
#ifndef FI_EXT_PTRMA_H
#define FI_EXT_PTRMA_H

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Names for fi_open_ops(). */
#define FI_PTRMA_FABRIC_OPS "ptrma_fabric_ops_1"
#define FI_PTRMA_DOMAIN_OPS "ptrma_domain_ops_1"
#define FI_PTRMA_EP_OPS "ptrma_ep_ops_1"

/* Flags of the synchronization calls. They are a namespace of their own. */
#define FI_PTRMA_SHARED (1ULL << 0)
#define FI_PTRMA_EXCLUSIVE (1ULL << 1)
#define FI_PTRMA_NOCHECK (1ULL << 2)
#define FI_PTRMA_TRY (1ULL << 3)
#define FI_PTRMA_RECOVER (1ULL << 4)
#define FI_PTRMA_NOPRECEDE (1ULL << 5)
#define FI_PTRMA_NOSUCCEED (1ULL << 6)
#define FI_PTRMA_ASYNC (1ULL << 7)
#define FI_PTRMA_WAIT (1ULL << 10)
#define FI_PTRMA_LOCAL (1ULL << 11)
#define FI_PTRMA_HOME (1ULL << 12)

/* In the flags of a window: its memory is what fi_ptrma_attach() adds, by virtual address. */
#define FI_PTRMA_DYNAMIC (1ULL << 8)
/* In the flags of a window: epochs may overlap, and operations and flushes need none. */
#define FI_PTRMA_RELAXED (1ULL << 9)

/* In the flags of fi_ptrma_transfer(): if the operation is refused, only its CQ entry says so. */
#define FI_PTRMA_OWN_ERROR (1ULL << 62)

/* There too: complete the operation within the call, or else return -FI_EBUSY. */
#define FI_PTRMA_NOW (1ULL << 63)

/* In the flags of the CQ entry that an FI_PTRMA_ASYNC call writes. */
#define FI_PTRMA_SYNC_EVENT (1ULL << 60)

/* An exclusive holder of the lock died, and the data may be half written. Linux's EOWNERDEAD. */
#define FI_PTRMA_EOWNERDEAD 130

/* The top bit marks a provider's own class. */
#define FI_PTRMA_CLASS_WIN 0x80007077U

struct fid_ptrma_win;

/* Zero is the default of every field but size. */
struct fi_ptrma_win_attr {
	size_t size;  /* sizeof this struct, so that it can grow */
	uint64_t key; /* RMA key and window name: the same on every member */
	void *base;   /* NULL: ptrma allocates */
	size_t len;
	struct fid_mr *mr;	  /* or adopt this region, with its key and range */
	const fi_addr_t *members; /* copied; includes the caller; NULL: 0..count-1 */
	size_t count;		  /* 0: the whole address vector */
	uint64_t access;	  /* 0: FI_REMOTE_READ | FI_REMOTE_WRITE */
	uint64_t flags;		  /* FI_PTRMA_DYNAMIC, FI_PTRMA_RELAXED */
	int timeout_ms;		  /* for blocking calls; 0 or less: none */
	/* Called while a blocking call waits. Returns the microseconds until its next call. */
	unsigned int (*idle)(struct fid_ptrma_win *win, uint64_t waited_us);
	size_t alignment; /* of memory that ptrma allocates: a power of two; 0: a page */
};

struct fi_ptrma_lock_state {
	size_t size;   /* sizeof this struct, set by the caller */
	uint64_t mode; /* FI_PTRMA_SHARED, FI_PTRMA_EXCLUSIVE, or 0 while it is free */
	size_t holders;
	size_t waiters;
	fi_addr_t holder; /* one of the holders, or FI_ADDR_NOTAVAIL */
	int owner_dead;	  /* requests fail until one passes FI_PTRMA_RECOVER */
};

/* Limits of fi_ptrma_transfer(): pieces in one call, and bytes with FI_INJECT. */
#define FI_PTRMA_PIECES_MAX 4096
#define FI_PTRMA_INJECT_MAX 16384

enum fi_ptrma_kind {
	FI_PTRMA_PUT,
	FI_PTRMA_GET,
	FI_PTRMA_ATOMIC,
	FI_PTRMA_FETCH_ATOMIC,
	FI_PTRMA_COMPARE_ATOMIC
};

/* What fi_ptrma_transfer() takes beside enum fi_op. They are for the pairs. */
enum fi_ptrma_op {
	FI_PTRMA_MINLOC = 64,
	FI_PTRMA_MAXLOC
};

/* And beside enum fi_datatype. A pair is a C struct of a value and an index. */
enum fi_ptrma_datatype {
	FI_PTRMA_FLOAT16 = 64,
	FI_PTRMA_FLOAT16_COMPLEX,
	FI_PTRMA_FLOAT128,
	FI_PTRMA_FLOAT128_COMPLEX,
	FI_PTRMA_SHORT_INT,
	FI_PTRMA_INT_INT,
	FI_PTRMA_LONG_INT,
	FI_PTRMA_FLOAT_INT,
	FI_PTRMA_DOUBLE_INT,
	FI_PTRMA_LONG_DOUBLE_INT,
	FI_PTRMA_FLOAT_FLOAT,
	FI_PTRMA_DOUBLE_DOUBLE,
	FI_PTRMA_BFLOAT16
};

/* A range of the target's window, and those local buffers that the kind of transfer needs. */
struct fi_ptrma_piece {
	uint64_t addr;
	size_t len; /* in bytes */
	const void *operand, *compare;
	void *result;
};

struct fi_ptrma_msg {
	enum fi_ptrma_kind kind;
	unsigned int op, datatype; /* of an atomic */
	fi_addr_t target;
	const struct fi_ptrma_piece *pieces; /* copied */
	size_t count;
	void *context;
};

/* A piece occurs `count` times, and each time its address and buffers move on by so many bytes. */
struct fi_ptrma_stride {
	size_t count;
	ptrdiff_t addr, operand, result;
};

struct fi_ptrma_handle;

struct fi_ptrma_ops_handle {
	size_t size;
	int (*put)(struct fi_ptrma_handle *handle, const void *buf, size_t len, uint64_t addr,
		   uint64_t flags, void *context);
	int (*get)(struct fi_ptrma_handle *handle, void *buf, size_t len, uint64_t addr,
		   uint64_t flags, void *context);
	int (*transfer)(struct fi_ptrma_handle *handle, const struct fi_ptrma_msg *msg,
			uint64_t flags);
	int (*strided)(struct fi_ptrma_handle *handle, const struct fi_ptrma_msg *msg,
		       const struct fi_ptrma_stride *strides, uint64_t flags);
	int (*atomic)(struct fi_ptrma_handle *handle, unsigned int op, unsigned int datatype,
		      uint64_t addr, const void *operand, void *result);
	int (*lock)(struct fi_ptrma_handle *handle, uint64_t flags);
	int (*unlock)(struct fi_ptrma_handle *handle);
	int (*flush)(struct fi_ptrma_handle *handle);
};

/* One member of one window. It belongs to the window, and ends with it. */
struct fi_ptrma_handle {
	const struct fi_ptrma_ops_handle *ops;
};

struct fi_ptrma_ops_win {
	size_t size;
	void *(*base)(struct fid_ptrma_win *win);
	int (*lock)(struct fid_ptrma_win *win, fi_addr_t target, uint64_t flags, void *context);
	int (*unlock)(struct fid_ptrma_win *win, fi_addr_t target, uint64_t flags, void *context);
	int (*flush)(struct fid_ptrma_win *win, fi_addr_t target, uint64_t flags, void *context);
	int (*flush_local)(struct fid_ptrma_win *win, fi_addr_t target, uint64_t flags,
			   void *context);
	int (*lock_all)(struct fid_ptrma_win *win, uint64_t flags, void *context);
	int (*unlock_all)(struct fid_ptrma_win *win, uint64_t flags, void *context);
	int (*flush_all)(struct fid_ptrma_win *win, uint64_t flags, void *context);
	int (*flush_local_all)(struct fid_ptrma_win *win, uint64_t flags, void *context);
	int (*fence)(struct fid_ptrma_win *win, uint64_t flags, void *context);
	int (*post)(struct fid_ptrma_win *win, const fi_addr_t *group, size_t count, uint64_t flags,
		    void *context);
	int (*start)(struct fid_ptrma_win *win, const fi_addr_t *group, size_t count,
		     uint64_t flags, void *context);
	int (*complete)(struct fid_ptrma_win *win, uint64_t flags, void *context);
	int (*wait)(struct fid_ptrma_win *win, uint64_t flags, void *context);
	int (*test)(struct fid_ptrma_win *win);
	int (*sync)(struct fid_ptrma_win *win);
	int (*lock_query)(struct fid_ptrma_win *win, fi_addr_t target,
			  struct fi_ptrma_lock_state *state);
	int (*transfer)(struct fid_ptrma_win *win, const struct fi_ptrma_msg *msg, uint64_t flags);
	int (*attach)(struct fid_ptrma_win *win, void *base, size_t len);
	int (*detach)(struct fid_ptrma_win *win, const void *base);
	int (*map)(struct fid_ptrma_win *win, fi_addr_t member, void **base, size_t *len);
	int (*handle)(struct fid_ptrma_win *win, fi_addr_t member, struct fi_ptrma_handle **handle);
};

/* Close with fi_close(&win->fid). */
struct fid_ptrma_win {
	struct fid fid;
	const struct fi_ptrma_ops_win *ops;
};

struct fi_ptrma_ops_fabric {
	size_t size;
	int (*setting_error)(struct fid_fabric *fabric, char *buf, size_t len);
	int (*lowest_descriptor)(struct fid_fabric *fabric, int fd);
};

/* A shared mapping of a part of the application's file. All of it is whole pages. */
struct fi_ptrma_extent {
	int fd;
	void *base;
	size_t len;
	uint64_t offset;
};

/* Returns nonzero, and fills in the extent, if one holds all of the range. */
typedef int fi_ptrma_locate_fn(const void *base, size_t len, struct fi_ptrma_extent *extent);

struct fi_ptrma_ops_domain {
	size_t size;
	int (*mem_alloc)(struct fid_domain *domain, size_t len, void **base);
	int (*mem_free)(struct fid_domain *domain, void *base);
	int (*mem_source)(struct fid_domain *domain, fi_ptrma_locate_fn *locate);
};

struct fi_ptrma_ops_ep {
	size_t size;
	int (*stats)(struct fid_ep *ep, char *buf, size_t *len);
	int (*win_open)(struct fid_ep *ep, const struct fi_ptrma_win_attr *attr,
			struct fid_ptrma_win **win, void *context);
	int (*progress)(struct fid_ep *ep);
};

/* The named table of an object, or NULL if the object is not ptrma's. */
static inline void *fi_ptrma_ops(struct fid *fid, const char *name)
{
	void *ops = NULL;

	if (!FI_CHECK_OP(fid->ops, struct fi_ops, ops_open) ||
	    fi_open_ops(fid, name, 0, &ops, NULL))
		return NULL;
	return ops;
}

/*
 * After fi_domain() or fi_endpoint() has failed: one line, cut to len, that names the FI_PTRMA_
 * setting which was refused, with its value. -FI_ENOMSG if none was.
 */
static inline int fi_ptrma_setting_error(struct fid_fabric *fabric, char *buf, size_t len)
{
	const struct fi_ptrma_ops_fabric *ops =
		(const struct fi_ptrma_ops_fabric *)fi_ptrma_ops(&fabric->fid, FI_PTRMA_FABRIC_OPS);

	return ops ? ops->setting_error(fabric, buf, len) : -FI_ENOSYS;
}

/* From now on, ptrma moves each descriptor that it opens in this process to fd or above. */
static inline int fi_ptrma_lowest_descriptor(struct fid_fabric *fabric, int fd)
{
	const struct fi_ptrma_ops_fabric *ops =
		(const struct fi_ptrma_ops_fabric *)fi_ptrma_ops(&fabric->fid, FI_PTRMA_FABRIC_OPS);

	return ops ? ops->lowest_descriptor(fabric, fd) : -FI_ENOSYS;
}

/* Zeroed, page-aligned memory that peers on this host can map. Register it as usual. */
static inline int fi_ptrma_mem_alloc(struct fid_domain *domain, size_t len, void **base)
{
	const struct fi_ptrma_ops_domain *ops =
		(const struct fi_ptrma_ops_domain *)fi_ptrma_ops(&domain->fid, FI_PTRMA_DOMAIN_OPS);

	return ops ? ops->mem_alloc(domain, len, base) : -FI_ENOSYS;
}

/* -FI_EBUSY while a region of this domain is registered on the memory. */
static inline int fi_ptrma_mem_free(struct fid_domain *domain, void *base)
{
	const struct fi_ptrma_ops_domain *ops =
		(const struct fi_ptrma_ops_domain *)fi_ptrma_ops(&domain->fid, FI_PTRMA_DOMAIN_OPS);

	return ops ? ops->mem_free(domain, base) : -FI_ENOSYS;
}

/* Lets peers on this host map the memory of the application's own allocator. */
static inline int fi_ptrma_mem_source(struct fid_domain *domain, fi_ptrma_locate_fn *locate)
{
	const struct fi_ptrma_ops_domain *ops =
		(const struct fi_ptrma_ops_domain *)fi_ptrma_ops(&domain->fid, FI_PTRMA_DOMAIN_OPS);

	return FI_CHECK_OP(ops, struct fi_ptrma_ops_domain, mem_source)
		       ? ops->mem_source(domain, locate)
		       : -FI_ENOSYS;
}

/*
 * The endpoint's statistics so far, as a JSON string. *len is the room in buf on entry and the
 * room needed, with the final NUL, on return; -FI_ETOOSMALL if that is more.
 */
static inline int fi_ptrma_stats(struct fid_ep *ep, char *buf, size_t *len)
{
	const struct fi_ptrma_ops_ep *ops =
		(const struct fi_ptrma_ops_ep *)fi_ptrma_ops(&ep->fid, FI_PTRMA_EP_OPS);

	return ops ? ops->stats(ep, buf, len) : -FI_ENOSYS;
}

/* Serves the peers once, unless another thread is in the domain. 1 if one had sent a request. */
static inline int fi_ptrma_progress(struct fid_ep *ep)
{
	const struct fi_ptrma_ops_ep *ops =
		(const struct fi_ptrma_ops_ep *)fi_ptrma_ops(&ep->fid, FI_PTRMA_EP_OPS);

	return FI_CHECK_OP(ops, struct fi_ptrma_ops_ep, progress) ? ops->progress(ep) : -FI_ENOSYS;
}

/* Local: the members synchronize after opening a window and before closing it. */
static inline int fi_ptrma_win_open(struct fid_ep *ep, const struct fi_ptrma_win_attr *attr,
				    struct fid_ptrma_win **win, void *context)
{
	const struct fi_ptrma_ops_ep *ops =
		(const struct fi_ptrma_ops_ep *)fi_ptrma_ops(&ep->fid, FI_PTRMA_EP_OPS);

	return FI_CHECK_OP(ops, struct fi_ptrma_ops_ep, win_open)
		       ? ops->win_open(ep, attr, win, context)
		       : -FI_ENOSYS;
}

static inline void *fi_ptrma_win_base(struct fid_ptrma_win *win)
{
	return win->ops->base(win);
}

/* Where the caller can load and store a member's memory, until the window closes. */
static inline int fi_ptrma_win_map(struct fid_ptrma_win *win, fi_addr_t member, void **base,
				   size_t *len)
{
	return FI_CHECK_OP(win->ops, struct fi_ptrma_ops_win, map)
		       ? win->ops->map(win, member, base, len)
		       : -FI_ENOSYS;
}

static inline int fi_ptrma_attach(struct fid_ptrma_win *win, void *base, size_t len)
{
	return win->ops->attach(win, base, len);
}

static inline int fi_ptrma_detach(struct fid_ptrma_win *win, const void *base)
{
	return win->ops->detach(win, base);
}

/*
 * Posts one operation in the epoch that is open on its target.
 * Flags: FI_COMPLETION, FI_INJECT, FI_MORE, FI_PTRMA_NOW, FI_PTRMA_OWN_ERROR.
 */
static inline int fi_ptrma_transfer(struct fid_ptrma_win *win, const struct fi_ptrma_msg *msg,
				    uint64_t flags)
{
	return win->ops->transfer(win, msg, flags);
}

/* Resolves a member once, so that operations on it need no lookup. */
static inline int fi_ptrma_win_handle(struct fid_ptrma_win *win, fi_addr_t member,
				      struct fi_ptrma_handle **handle)
{
	return FI_CHECK_OP(win->ops, struct fi_ptrma_ops_win, handle)
		       ? win->ops->handle(win, member, handle)
		       : -FI_ENOSYS;
}

/* These three are fi_ptrma_transfer() on the handle's member. msg->target is not read. */
static inline int fi_ptrma_handle_put(struct fi_ptrma_handle *handle, const void *buf, size_t len,
				      uint64_t addr, uint64_t flags, void *context)
{
	return handle->ops->put(handle, buf, len, addr, flags, context);
}

static inline int fi_ptrma_handle_get(struct fi_ptrma_handle *handle, void *buf, size_t len,
				      uint64_t addr, uint64_t flags, void *context)
{
	return handle->ops->get(handle, buf, len, addr, flags, context);
}

static inline int fi_ptrma_handle_transfer(struct fi_ptrma_handle *handle,
					   const struct fi_ptrma_msg *msg, uint64_t flags)
{
	return handle->ops->transfer(handle, msg, flags);
}

/* The same, with a stride for each piece. */
static inline int fi_ptrma_handle_strided(struct fi_ptrma_handle *handle,
					  const struct fi_ptrma_msg *msg,
					  const struct fi_ptrma_stride *strides, uint64_t flags)
{
	return handle->ops->strided(handle, msg, strides, flags);
}

/* An atomic on one element, with FI_INJECT. It fetches unless `result` is NULL. */
static inline int fi_ptrma_handle_atomic(struct fi_ptrma_handle *handle, unsigned int op,
					 unsigned int datatype, uint64_t addr, const void *operand,
					 void *result)
{
	return handle->ops->atomic(handle, op, datatype, addr, operand, result);
}

/* These three are the window's blocking calls on the handle's member. */
static inline int fi_ptrma_handle_lock(struct fi_ptrma_handle *handle, uint64_t flags)
{
	return handle->ops->lock(handle, flags);
}

static inline int fi_ptrma_handle_unlock(struct fi_ptrma_handle *handle)
{
	return handle->ops->unlock(handle);
}

static inline int fi_ptrma_handle_flush(struct fi_ptrma_handle *handle)
{
	return handle->ops->flush(handle);
}

/*
 * The calls below block. With FI_PTRMA_ASYNC they return at once and, if they return 0, write one
 * entry with `context` to the transmit CQ; fi_cancel() on the endpoint withdraws the wait.
 */

static inline int fi_ptrma_lock(struct fid_ptrma_win *win, fi_addr_t target, uint64_t flags,
				void *context)
{
	return win->ops->lock(win, target, flags, context);
}

static inline int fi_ptrma_unlock(struct fid_ptrma_win *win, fi_addr_t target, uint64_t flags,
				  void *context)
{
	return win->ops->unlock(win, target, flags, context);
}

static inline int fi_ptrma_flush(struct fid_ptrma_win *win, fi_addr_t target, uint64_t flags,
				 void *context)
{
	return win->ops->flush(win, target, flags, context);
}

static inline int fi_ptrma_flush_local(struct fid_ptrma_win *win, fi_addr_t target, uint64_t flags,
				       void *context)
{
	return win->ops->flush_local(win, target, flags, context);
}

static inline int fi_ptrma_lock_all(struct fid_ptrma_win *win, uint64_t flags, void *context)
{
	return win->ops->lock_all(win, flags, context);
}

static inline int fi_ptrma_unlock_all(struct fid_ptrma_win *win, uint64_t flags, void *context)
{
	return win->ops->unlock_all(win, flags, context);
}

static inline int fi_ptrma_flush_all(struct fid_ptrma_win *win, uint64_t flags, void *context)
{
	return win->ops->flush_all(win, flags, context);
}

static inline int fi_ptrma_flush_local_all(struct fid_ptrma_win *win, uint64_t flags, void *context)
{
	return win->ops->flush_local_all(win, flags, context);
}

static inline int fi_ptrma_fence(struct fid_ptrma_win *win, uint64_t flags, void *context)
{
	return win->ops->fence(win, flags, context);
}

static inline int fi_ptrma_post(struct fid_ptrma_win *win, const fi_addr_t *group, size_t count,
				uint64_t flags, void *context)
{
	return win->ops->post(win, group, count, flags, context);
}

static inline int fi_ptrma_start(struct fid_ptrma_win *win, const fi_addr_t *group, size_t count,
				 uint64_t flags, void *context)
{
	return win->ops->start(win, group, count, flags, context);
}

static inline int fi_ptrma_complete(struct fid_ptrma_win *win, uint64_t flags, void *context)
{
	return win->ops->complete(win, flags, context);
}

static inline int fi_ptrma_wait(struct fid_ptrma_win *win, uint64_t flags, void *context)
{
	return win->ops->wait(win, flags, context);
}

/* As fi_ptrma_wait(), or -FI_EAGAIN at once. */
static inline int fi_ptrma_test(struct fid_ptrma_win *win)
{
	return win->ops->test(win);
}

static inline int fi_ptrma_sync(struct fid_ptrma_win *win)
{
	return win->ops->sync(win);
}

static inline int fi_ptrma_lock_query(struct fid_ptrma_win *win, fi_addr_t target,
				      struct fi_ptrma_lock_state *state)
{
	return win->ops->lock_query(win, target, state);
}

#ifdef __cplusplus
}
#endif

#endif
