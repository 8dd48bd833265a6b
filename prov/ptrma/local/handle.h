/* SPDX-License-Identifier: MIT */
/*
 * A handle is all that an operation needs to reach one region, or one sync area, of one local peer.
 * It is bound and unbound under the domain's mutex, and used without it: a thread enters the
 * handle, reads its fields and accesses the memory, and leaves. Unbinding waits for such threads.
 * So a handle's memory must outlive every call that may still try to enter it.
 */
#ifndef PTRMA_LOCAL_HANDLE_H
#define PTRMA_LOCAL_HANDLE_H

#include "local/local.h"
#include "util/stats.h"

struct ptrma_handle {
	_Atomic uint64_t bound; /* `hazard` while the handle is bound, and otherwise 0 */
	_Atomic uint64_t light; /* the same, while it is also light; see light.h */
	uint64_t hazard;
	struct ptrma_local_peer *peer;
	struct ptrma_dir_entry *entry;
	uint32_t generation;
	struct ptrma_liveness liveness; /* the peer's, one load nearer */
	uint64_t key;

	/* Of a sync area. */
	uint32_t members;
	uint16_t local_rank; /* ours */

	/* Of a region. */
	enum ptrma_local_path path;
	bool unbounded; /* the owner's whole address space */
	struct ptrma_bounds bounds;
	char *base;			/* NULL: the kernel must copy */
	uint64_t address;		/* of the first byte, in the owner's process */
	const _Atomic uint8_t *aliased; /* the block's flag; NULL: the entry has the answer */

	/* The binder sets these. */
	fi_addr_t target;
	const atomic_bool *queue_busy;	/* earlier operations have yet to complete */
	const _Atomic uint8_t *permits; /* 0 while no epoch is granted; NULL if none is needed */
	struct ptrma_local_stats *stats;
	bool counts_as_light; /* at the peer */

	struct ptrma_list *owner, node; /* the handles of its mapping, or else of its peer */
};

static inline bool ptrma_handle_is_bound(const struct ptrma_handle *handle)
{
	return atomic_load_explicit(&handle->bound, memory_order_relaxed);
}

/* With the mutex and a bound handle, or inside the handle. seq_cst, as local/hazard.h says. */
static inline bool ptrma_handle_is_live(const struct ptrma_handle *handle)
{
	return PTRMA_LIKELY(atomic_load(&handle->entry->generation) == handle->generation) &&
	       !ptrma_is_gone(handle->liveness);
}

/*
 * Before a region's handle is bound: drops the rights whose use needs an event for the owner, which
 * only the mutex's holder can send. The owner may start counting later. A handle that keeps rights
 * therefore watches that flag in place of `closed`, which implies it, and accesses pay no more.
 */
static inline void ptrma_handle_omit_counted(struct ptrma_handle *handle)
{
	if (ptrma_local_peer_counts(handle->peer)) {
		handle->bounds.rights &= ~(FI_REMOTE_READ | FI_REMOTE_WRITE);
		return;
	}
	if (handle->bounds.rights & PTRMA_COUNTS_WRITES)
		handle->bounds.rights &= ~FI_REMOTE_WRITE;
	handle->liveness.closed = &handle->peer->theirs->counts_access;
}

/* Without the mutex. Returns the slot to leave by, or 0 if the handle cannot be used now. */
static inline unsigned int ptrma_handle_enter(struct ptrma_local *local,
					      const struct ptrma_handle *handle)
{
	uint64_t hazard = atomic_load_explicit(&handle->bound, memory_order_relaxed);
	unsigned int slot = hazard ? ptrma_hazards_own_slot(&local->hazards) : 0;

	if (!slot || !ptrma_hazard_set(&local->hazards, slot, hazard))
		return 0;
	/* Once this holds, the other fields are whole and stay as they are. */
	if (atomic_load(&handle->bound) == hazard && ptrma_handle_is_live(handle))
		return slot;
	ptrma_hazard_clear(&local->hazards, slot);
	return 0;
}

static inline void ptrma_handle_leave(struct ptrma_local *local, unsigned int slot)
{
	ptrma_hazard_clear(&local->hazards, slot);
}

/* Where the owner has what an operation calls `addr`. */
static inline uint64_t ptrma_handle_address(const struct ptrma_handle *handle, uint64_t addr)
{
	return handle->address + (addr - handle->bounds.start);
}

/* The rest need the mutex. */

/* As ptrma_handle_enter(), by PTRMA_LOCKED_SLOT. It fails only if the entry is no longer live. */
bool ptrma_handle_enter_locked(const struct ptrma_handle *handle);

/* Lets threads enter a handle that has been opened (bind.c). */
void ptrma_handle_bind(struct ptrma_handle *handle);
/* Makes a bound handle light, if both processes can afford that. */
void ptrma_handle_make_light(struct ptrma_handle *handle);
/*
 * The reverse has two steps, so that many handles can share the heavy fence between them. The first
 * returns whether that is needed. After the second the hazards of all threads inside are visible.
 */
bool ptrma_handle_begin_heavy(struct ptrma_handle *handle);
void ptrma_handle_end_heavy(struct ptrma_handle *handle);
void ptrma_handle_make_heavy(struct ptrma_handle *handle);
/* When it returns, no thread is inside. Harmless on a handle that is zero or not bound. */
void ptrma_handle_unbind(struct ptrma_handle *handle);
void ptrma_handles_unbind(struct ptrma_list *handles);

/*
 * bind.c. These fill in a handle that is not bound, and enter it by PTRMA_LOCKED_SLOT. They return
 * false if the peer has published no such thing, or if this process cannot reach it. In a
 * dynamic window, the region is the attached range that holds `addr`.
 */
bool ptrma_handle_open_region(struct ptrma_handle *handle, struct ptrma_local_peer *peer,
			      uint64_t key, uint64_t addr);
bool ptrma_handle_open_area(struct ptrma_handle *handle, struct ptrma_local_peer *peer,
			    uint64_t key);

/* A peer's region as the application may use it. Unless it is empty, `map` is to be unmapped. */
struct ptrma_user_view {
	char *base;
	size_t len;
	struct ptrma_mapping map;
};

/* -FI_ENOKEY if the peer has published no such region; -FI_EOPNOTSUPP if it cannot be mapped. */
int ptrma_local_map(struct ptrma_local_peer *peer, uint64_t key, struct ptrma_user_view *view);

#endif
