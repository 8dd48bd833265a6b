/* SPDX-License-Identifier: MIT */
/* What the files of the state machine share. Each calls only those that are listed before it. */
#ifndef PTRMA_SYNC_INTERNAL_H
#define PTRMA_SYNC_INTERNAL_H

#include "sync/machine.h"
#include "util/log.h"

#define PTRMA_MISUSE(...) PTRMA_FAIL(FI_EOPBADSTATE, EP_CTRL, __VA_ARGS__)

/*
 * Whatever changes an epoch comes through here, so that the local path stops and flush_all visits
 * it. Relaxed: only a call that the program orders after this one has to see the store.
 */
static inline void ptrma_epoch_set_busy(struct ptrma_epoch *epoch)
{
	assert(!epoch->member->delegated || epoch->kind == PTRMA_EPOCH_IMPLICIT);
	atomic_store_explicit(&epoch->member->permits, 0, memory_order_relaxed);
	atomic_store_explicit(&epoch->sync->may_flush_all, false, memory_order_relaxed);
	if (!ptrma_list_linked(&epoch->busy))
		ptrma_list_append(&epoch->sync->busy, &epoch->busy);
}

/* Granted, with nothing under way and nothing to report. */
static inline bool ptrma_epoch_at_rest(const struct ptrma_epoch *epoch)
{
	return epoch->state == PTRMA_EPOCH_GRANTED && !epoch->ops.all && !epoch->failure &&
	       !epoch->error;
}

/* So that the cost of a flush_all follows the work, and not the members. */
static inline void ptrma_epoch_clear_busy(struct ptrma_epoch *epoch)
{
	if (ptrma_epoch_at_rest(epoch))
		ptrma_list_remove(&epoch->busy);
}

/* The work queue will advance it. */
static inline void ptrma_epoch_touch(struct ptrma_epoch *epoch)
{
	ptrma_epoch_set_busy(epoch);
	if (!ptrma_list_linked(&epoch->due))
		ptrma_list_append(&epoch->sync->work_queue->epochs, &epoch->due);
}

static inline void ptrma_sync_touch(struct ptrma_sync *sync)
{
	if (!ptrma_list_linked(&sync->due))
		ptrma_list_append(&sync->work_queue->syncs, &sync->due);
}

static inline void ptrma_status_merge(enum ptrma_status *first, enum ptrma_status status)
{
	if (!*first)
		*first = status;
}

static inline bool ptrma_epoch_decided(const struct ptrma_epoch *epoch)
{
	return epoch->state >= PTRMA_EPOCH_GRANTED;
}

/* One that was given up counts until it is resumed: its caller cannot know when it ends. */
static inline bool ptrma_fence_forbids_epochs(const struct ptrma_sync *sync)
{
	return (sync->fence.running || sync->fence.unclaimed) && !sync->relaxed;
}

/* PTRMA_LOCK_BUSY means "ask again". The asker heeds a failure only if it is still waiting. */
static inline enum ptrma_status ptrma_sent_msg_fate(const struct ptrma_sent_msgs *sent,
						    uint64_t number)
{
	if (sent->number < number)
		return PTRMA_OK;
	return sent->unanswered ? PTRMA_LOCK_BUSY : sent->status;
}

/* For a message that belongs to no epoch. */
static inline void ptrma_sync_tell(struct ptrma_sync *sync, uint32_t rank,
				   struct ptrma_sync_msg msg)
{
	sync->unanswered++;
	sync->actions->tell(sync, rank, &msg, NULL);
}

/* epoch.c */
int ptrma_epochs_reserve(struct ptrma_sync *sync, size_t count);
/* From the reserve. All but a share are open on the member from now on. */
struct ptrma_epoch *ptrma_epoch_open(struct ptrma_sync *sync, struct ptrma_member *member,
				     enum ptrma_epoch_kind kind, uint64_t flags);
/* The same for a lock or a start whose grant has come already. */
struct ptrma_epoch *ptrma_epoch_open_granted(struct ptrma_sync *sync, struct ptrma_member *member,
					     enum ptrma_epoch_kind kind, uint64_t flags);
/* Makes a granted epoch the member's implicit one, or the reverse. It keeps its operations. */
void ptrma_epoch_convert(struct ptrma_epoch *epoch, enum ptrma_epoch_kind kind, uint64_t flags);
void ptrma_epoch_close(struct ptrma_epoch *epoch, struct ptrma_sync_wait *closer);
void ptrma_epoch_advance(struct ptrma_epoch *epoch);
void ptrma_epochs_touch(struct ptrma_list *epochs);
void ptrma_epoch_hurry(struct ptrma_epoch *epoch);
void ptrma_lock_order_join(struct ptrma_lock_order *order, struct ptrma_sync *sync,
			   struct ptrma_epoch *epoch, uintptr_t thread);
/* If it is not, the thread's earlier requests are sent at once. */
bool ptrma_lock_order_is_first(struct ptrma_lock_order *order);
void ptrma_lock_order_leave(struct ptrma_lock_order *order);

/* delegate.c. These take locks back from the local path. `member` may be NULL, and is returned. */
struct ptrma_member *ptrma_sync_reclaim(struct ptrma_sync *sync, struct ptrma_member *member);
void ptrma_sync_reclaim_all(struct ptrma_sync *sync);
/* For an operation or a flush. On a relaxed window these need no epoch of the lock's. */
struct ptrma_member *ptrma_member_to_use(struct ptrma_sync *sync, uint32_t rank);

/* state.c */
void ptrma_work_queue_run(struct ptrma_work_queue *work_queue);

/* The mode, but none for a fence epoch without operations, or for locks known to have failed. */
enum ptrma_mode ptrma_sync_binding_mode(struct ptrma_sync *sync);
/* Closes the open epochs for `wait`, which may be NULL, and enters the mode. */
void ptrma_sync_switch(struct ptrma_sync *sync, enum ptrma_mode mode, struct ptrma_sync_wait *wait);
void ptrma_sync_close_implicit(struct ptrma_sync *sync, struct ptrma_sync_wait *wait);

/* wait.c */
void ptrma_wait_add(struct ptrma_sync *sync, struct ptrma_sync_wait *wait, enum ptrma_goal goal,
		    struct ptrma_epoch *epoch);
void ptrma_wait_end(struct ptrma_sync_wait *wait);
void ptrma_waits_advance(struct ptrma_sync *sync);

/* lock_all.c */
void ptrma_lock_all_advance(struct ptrma_sync *sync);
/* After a loss has failed the epochs on its member. */
void ptrma_lock_all_lost(struct ptrma_sync *sync);
void ptrma_lock_all_withdraw(struct ptrma_sync *sync, enum ptrma_status status);

/* fence.c */
void ptrma_fence_advance(struct ptrma_sync *sync);
enum ptrma_status ptrma_fence_received(struct ptrma_sync *sync, uint32_t rank,
				       const struct ptrma_sync_msg *msg);
void ptrma_fence_answered(struct ptrma_sync *sync, const struct ptrma_sync_msg *msg,
			  enum ptrma_status status);
void ptrma_fence_doubt(struct ptrma_sync *sync);
void ptrma_fence_lost(struct ptrma_sync *sync, ptrma_loss_fn *loss_of, void *arg,
		      enum ptrma_status status);
void ptrma_fence_give_up(struct ptrma_sync *sync);
/* For a window that closes. */
void ptrma_fence_abandon(struct ptrma_sync *sync);

/* pscw.c */
/* Opens the exposure, after the checks of a post. */
void ptrma_pscw_expose(struct ptrma_sync *sync, const uint32_t *group, size_t count,
		       uint64_t flags);
enum ptrma_status ptrma_pscw_received(struct ptrma_sync *sync, uint32_t rank,
				      const struct ptrma_sync_msg *msg);
void ptrma_pscw_answered(struct ptrma_sync *sync, uint32_t rank, const struct ptrma_sync_msg *msg,
			 enum ptrma_status status);
void ptrma_pscw_lost(struct ptrma_sync *sync, ptrma_loss_fn *loss_of, void *arg,
		     enum ptrma_status status);

#endif
