/* SPDX-License-Identifier: MIT */
/* Passive-target synchronization: locks and flushes. */

#include "fabric.h"
#include "pmpi.h"
#include "serve.h"
#include "sync.h"

#define LOCK_CALL "MPI_Win_lock"
#define UNLOCK_CALL "MPI_Win_unlock"

typedef int target_call(struct fid_ptrma_win *win, fi_addr_t target, uint64_t flags, void *context);

/* Its address identifies the thread. */
static _Thread_local char this_thread;

static inline int on_member(const struct window *window, target_call *function, int rank,
			    uint64_t flags)
{
	return function(window->win, window->members[rank].address, flags, NULL);
}

__attribute__((noinline)) static int lock_first_time(struct window *window, int rank,
						     uint64_t flags)
{
	struct fi_ptrma_handle *handle;
	int code = window_get_handle(window, rank, &handle);

	return code ? code : fi_ptrma_handle_lock(handle, flags);
}

/*
 * The standard lets MPI_Win_lock() return before the grant. But the MPIs wait, and programs use
 * locks as mutexes. So `flags` has FI_PTRMA_WAIT, unless locks are lazy.
 */
static inline int lock_member(struct window *window, struct member *member, uint64_t flags)
{
	struct fi_ptrma_handle *handle = member_handle(member);

	return LIKELY(handle) ? fi_ptrma_handle_lock(handle, flags)
			      : lock_first_time(window, (int)(member - window->members), flags);
}

static inline void set_held(const struct window *window, struct member *member)
{
	STORE(member->held, true);
	STORE(member->locked_at, window_steps(window));
}

static inline int acquire(struct window *window, int rank, uint64_t flags)
{
	int code = lock_member(window, &window->members[rank], flags);

	if (LIKELY(!code))
		set_held(window, &window->members[rank]);
	return code;
}

/* The provider's window needs no epoch, so one without a lock ends with a flush. */
static inline int release(struct window *window, int rank)
{
	if (UNLIKELY(!LOAD(window->members[rank].held)))
		return on_member(window, fi_ptrma_flush, rank, 0);
	STORE(window->members[rank].held, false);
	return fi_ptrma_handle_unlock(member_handle(&window->members[rank]));
}

static inline void count_locks(struct window *window, int change)
{
	if (UNLIKELY(window->has_threads))
		atomic_fetch_add_explicit(&window->epochs.locks, change, memory_order_relaxed);
	else
		STORE(window->epochs.locks, LOAD(window->epochs.locks) + change);
}

static inline uint64_t mode_of(int type)
{
	return type == MPI_LOCK_SHARED ? FI_PTRMA_SHARED : FI_PTRMA_EXCLUSIVE;
}

static inline void set_locked(struct window *window, int rank, bool locked)
{
	if (UNLIKELY(window->lazy_locks))
		STORE(window->members[rank].lazy_locker, locked ? &this_thread : NULL);
	/* A lazy lock that has failed may be asked for again with no unlock between. */
	if (UNLIKELY(LOAD(window->members[rank].locked) == locked))
		return;
	STORE(window->members[rank].locked, locked);
	count_locks(window, locked ? 1 : -1);
}

static inline bool may_lock(const struct window *window)
{
	return (LIKELY(!LOAD(window->epochs.started)) &&
		LIKELY(LOAD(window->epochs.fence) != FENCE_USED)) ||
	       window_tolerates(window, ANY_EPOCH);
}

static int raise_active(const struct window *window, const char *call)
{
	return sync_refuse(window, call, "the epoch of a fence or of MPI_Win_start is open");
}

__attribute__((noinline)) static int lock_any(int type, int rank, int assertions, MPI_Win win)
{
	struct window *window = window_find(win);
	int code = 0;

	if (UNLIKELY(!window))
		return NEXT(PMPI_Win_lock)(type, rank, assertions, win);
	if (type != MPI_LOCK_SHARED && type != MPI_LOCK_EXCLUSIVE)
		return error_raise(window, LOCK_CALL, MPI_ERR_LOCKTYPE, "%d is not a lock type",
				   type);
	if (assertions & ~MPI_MODE_NOCHECK)
		return sync_raise_assertion(window, LOCK_CALL, assertions);
	if (!window_has_rank(window, rank))
		return error_raise_rank_unless_null(window, LOCK_CALL, rank);
	if (!may_lock(window))
		return raise_active(window, LOCK_CALL);
	if (UNLIKELY(LOAD(window->epochs.all))) {
		if (!window_tolerates(window, NESTED_LOCK_ALL) || type != MPI_LOCK_SHARED ||
		    LOAD(window->members[rank].locked))
			return sync_refuse(window, LOCK_CALL,
					   "the epoch of MPI_Win_lock_all is open");
	} else if (UNLIKELY(LOAD(window->members[rank].locked)) &&
		   (assertions || !LOAD(window->members[rank].held))) {
		return sync_refuse(window, LOCK_CALL, "the rank is locked already");
	} else if (LIKELY(!assertions)) {
		code = acquire(window, rank,
			       mode_of(type) | (window->lazy_locks ? 0 : FI_PTRMA_WAIT));
	}
	if (LIKELY(!code))
		set_locked(window, rank, true);
	return sync_finish(window, LOCK_CALL, code);
}

/* Here and in the unlock the commonest case stands apart, so that it saves few registers. */
int PMPI_Win_lock(int type, int rank, int assertions, MPI_Win win)
{
	struct window *window = table_glance(&windows, (uintptr_t)win);
	struct fi_ptrma_handle *handle;
	struct member *member;
	int code;

	if (UNLIKELY(!window || assertions || !window_has_rank(window, rank) ||
		     (type != MPI_LOCK_SHARED && type != MPI_LOCK_EXCLUSIVE) ||
		     window->lazy_locks || !may_lock(window) || LOAD(window->epochs.all)))
		return lock_any(type, rank, assertions, win);
	member = &window->members[rank];
	handle = member_handle(member);
	if (UNLIKELY(!handle || LOAD(member->locked)))
		return lock_any(type, rank, assertions, win);
	code = fi_ptrma_handle_lock(handle, mode_of(type) | FI_PTRMA_WAIT);
	if (LIKELY(!code)) {
		set_held(window, member);
		STORE(member->locked, true);
		count_locks(window, 1);
	}
	return sync_finish(window, LOCK_CALL, code);
}

__attribute__((noinline)) static int unlock_any(int rank, MPI_Win win)
{
	struct window *window = window_find(win);
	int code;

	if (UNLIKELY(!window))
		return NEXT(PMPI_Win_unlock)(rank, win);
	if (!window_has_rank(window, rank))
		return error_raise_rank_unless_null(window, UNLOCK_CALL, rank);
	if (!LOAD(window->members[rank].locked))
		return sync_refuse(window, UNLOCK_CALL, "MPI_Win_lock has not locked the rank");
	/* Within MPI_Win_lock_all(), the lock stays until that ends. */
	if (UNLIKELY(LOAD(window->epochs.all)))
		code = on_member(window, fi_ptrma_flush, rank, 0);
	else
		code = release(window, rank);
	set_locked(window, rank, false);
	return sync_finish_operations(window, UNLOCK_CALL, code);
}

int PMPI_Win_unlock(int rank, MPI_Win win)
{
	struct window *window = table_glance(&windows, (uintptr_t)win);
	struct member *member;

	if (UNLIKELY(!window) || !window_has_rank(window, rank) || UNLIKELY(window->lazy_locks) ||
	    UNLIKELY(LOAD(window->epochs.all)) || UNLIKELY(!LOAD(window->members[rank].held)) ||
	    UNLIKELY(window->has_threads))
		return unlock_any(rank, win);
	member = &window->members[rank];
	STORE(member->held, false);
	STORE(member->locked, false);
	count_locks(window, -1);
	return sync_finish_operations(window, UNLOCK_CALL,
				      fi_ptrma_handle_unlock(member_handle(member)));
}

/* Unlocks the members before `end`, but only flushes those that MPI_Win_lock() has locked. */
static int unlock_others(struct window *window, int end)
{
	int code = 0;

	for (int rank = 0; rank < end; rank++) {
		int ret = UNLIKELY(LOAD(window->members[rank].locked))
				  ? on_member(window, fi_ptrma_flush, rank, 0)
				  : release(window, rank);

		code = code ? code : ret;
	}
	return code;
}

static int lock_others(struct window *window)
{
	for (int rank = 0; rank < window->count; rank++) {
		int code = UNLIKELY(LOAD(window->members[rank].locked))
				   ? 0
				   : acquire(window, rank, FI_PTRMA_SHARED | FI_PTRMA_WAIT);

		if (code) {
			unlock_others(window, rank);
			return code;
		}
	}
	return 0;
}

/* Outside any other lock, all members before `end` are held, and so need no record of that. */
static inline int unlock_members(const struct window *window, const struct member *end)
{
	int code = 0;

	for (const struct member *member = window->members; member != end; member++) {
		int ret = fi_ptrma_handle_unlock(member_handle(member));

		if (UNLIKELY(ret) && !code)
			code = ret;
	}
	return code;
}

static inline int lock_members(struct window *window)
{
	const struct member *end = window->members + window->count;

	for (struct member *member = window->members; member != end; member++) {
		int code = lock_member(window, member, FI_PTRMA_SHARED | FI_PTRMA_WAIT);

		if (UNLIKELY(code)) {
			unlock_members(window, member);
			return code;
		}
	}
	return 0;
}

int PMPI_Win_lock_all(int assertions, MPI_Win win)
{
	struct window *window = window_find(win);
	enum lock_all kind;
	bool nested;
	int code = 0;

	if (UNLIKELY(!window))
		return NEXT(PMPI_Win_lock_all)(assertions, win);
	if (assertions & ~MPI_MODE_NOCHECK)
		return sync_raise_assertion(window, THIS_CALL, assertions);
	if (!may_lock(window))
		return raise_active(window, THIS_CALL);
	nested = UNLIKELY(LOAD(window->epochs.locks));
	if (LOAD(window->epochs.all) || (nested && !window_tolerates(window, NESTED_LOCK_ALL)))
		return sync_refuse(window, THIS_CALL, "a lock is open");
	if (UNLIKELY(!LOAD(window->has_locked_all))) {
		STORE(window->has_locked_all, true);
		fabric_check_descriptors();
	}
	if (UNLIKELY(nested))
		kind = LOCK_ALL_NESTED;
	else if (assertions)
		kind = LOCK_ALL_UNCHECKED;
	else
		kind = window->one_host ? LOCK_ALL_BY_MEMBER : LOCK_ALL_WHOLE;
	if (LIKELY(kind == LOCK_ALL_BY_MEMBER))
		code = lock_members(window);
	else if (kind == LOCK_ALL_WHOLE)
		code = fi_ptrma_lock_all(window->win, FI_PTRMA_HOME, NULL);
	else if (!assertions)
		code = lock_others(window);
	if (!code)
		STORE(window->epochs.all, kind);
	return sync_finish(window, THIS_CALL, code);
}

int PMPI_Win_unlock_all(MPI_Win win)
{
	struct window *window = window_find(win);
	enum lock_all kind;
	int code;

	if (UNLIKELY(!window))
		return NEXT(PMPI_Win_unlock_all)(win);
	kind = LOAD(window->epochs.all);
	if (!kind)
		return sync_refuse(window, THIS_CALL, "no epoch of MPI_Win_lock_all is open");
	if (UNLIKELY(LOAD(window->epochs.locks)) && kind != LOCK_ALL_NESTED)
		return sync_refuse(window, THIS_CALL, "a lock within it is still open");
	if (LIKELY(kind == LOCK_ALL_BY_MEMBER))
		code = unlock_members(window, window->members + window->count);
	else if (kind == LOCK_ALL_NESTED)
		code = unlock_others(window, window->count);
	else if (kind == LOCK_ALL_WHOLE)
		code = fi_ptrma_unlock_all(window->win, 0, NULL);
	else
		code = fi_ptrma_flush_all(window->win, 0, NULL);
	STORE(window->epochs.all, LOCK_ALL_NONE);
	return sync_finish_operations(window, THIS_CALL, code);
}

static inline __attribute__((always_inline)) int flush(struct window *window, const char *call,
						       target_call *function, int rank)
{
	struct fi_ptrma_handle *handle;

	if (!window_has_rank(window, rank))
		return error_raise_rank_unless_null(window, call, rank);
	if (!window_has_locked(window, rank) && !window_tolerates(window, ANY_EPOCH))
		return sync_refuse(window, call, "the rank is not locked");
	/* Most likely it polls a flag of its own, which a peer is about to set. */
	if (UNLIKELY(!window->one_host) && rank == window->rank)
		serve_in_call();
	handle = member_handle(&window->members[rank]);
	return sync_finish_operations(window, call,
				      handle && function == fi_ptrma_flush
					      ? fi_ptrma_handle_flush(handle)
					      : on_member(window, function, rank, 0));
}

int PMPI_Win_flush(int rank, MPI_Win win)
{
	struct window *window = window_find(win);

	if (UNLIKELY(!window))
		return NEXT(PMPI_Win_flush)(rank, win);
	return flush(window, THIS_CALL, fi_ptrma_flush, rank);
}

int PMPI_Win_flush_local(int rank, MPI_Win win)
{
	struct window *window = window_find(win);

	if (UNLIKELY(!window))
		return NEXT(PMPI_Win_flush_local)(rank, win);
	return flush(window, THIS_CALL, fi_ptrma_flush_local, rank);
}

/*
 * The provider's flush_all does not wait for a lock without operations, which may be another
 * thread's. So this thread's lazy locks are flushed one by one.
 */
static int flush_all_and_own_locks(struct window *window)
{
	int code = fi_ptrma_flush_all(window->win, 0, NULL);

	for (int rank = 0; rank < window->count && LOAD(window->epochs.locks); rank++) {
		struct member *member = &window->members[rank];
		int ret;

		if (LOAD(member->lazy_locker) != &this_thread)
			continue;
		STORE(member->lazy_locker, NULL);
		ret = on_member(window, fi_ptrma_flush, rank, 0);
		code = code ? code : ret;
	}
	return code;
}

static inline int flush_all(struct window *window, const char *call, bool local)
{
	int code;

	if (!window_is_locked(window) && !window_tolerates(window, ANY_EPOCH))
		return sync_refuse(window, call, "no rank is locked");
	if (local)
		code = fi_ptrma_flush_local_all(window->win, 0, NULL);
	else if (window->lazy_locks)
		code = flush_all_and_own_locks(window);
	else
		code = fi_ptrma_flush_all(window->win, 0, NULL);
	return sync_finish_operations(window, call, code);
}

int PMPI_Win_flush_all(MPI_Win win)
{
	struct window *window = window_find(win);

	if (UNLIKELY(!window))
		return NEXT(PMPI_Win_flush_all)(win);
	return flush_all(window, THIS_CALL, false);
}

int PMPI_Win_flush_local_all(MPI_Win win)
{
	struct window *window = window_find(win);

	if (UNLIKELY(!window))
		return NEXT(PMPI_Win_flush_local_all)(win);
	return flush_all(window, THIS_CALL, true);
}

int PMPI_Win_sync(MPI_Win win)
{
	struct window *window = window_find(win);

	if (UNLIKELY(!window))
		return NEXT(PMPI_Win_sync)(win);
	return sync_finish(window, THIS_CALL, fi_ptrma_sync(window->win));
}
