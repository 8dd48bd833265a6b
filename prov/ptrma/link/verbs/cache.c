/* SPDX-License-Identifier: MIT */
/*
 * Keeps the program's buffers registered from one transfer to the next, until it replaces their
 * pages or others need the room.
 *
 * Its monitor never makes the program wait for the domain: a buffer is checked before each use.
 * But a page can belong to only one userfaultfd, so a buffer in a region relies on the region's.
 */

#include "link/verbs/internal.h"

#include <stdlib.h>

/* Few enough to search one by one, since each use moves many kilobytes. */
#define ENTRIES_MAX 256
/* A buffer that cannot be cached is tried again so much later, as other memory may be there then.
 */
#define REFUSAL_TIME PTRMA_SECOND

struct entry {
	struct ptrma_list node;
	uintptr_t base;
	size_t len;
	int access;
	struct verbs_pin *pin; /* NULL: the buffer cannot be monitored or pinned */
	uint64_t added;
	struct verbs_monitor *monitor;
	struct verbs_monitored *range, own_range;
};

static void unpin(struct verbs_link *link, struct entry *entry)
{
	ptrma_verbs_monitor_remove(&link->cache.monitor, &entry->own_range);
	entry->own_range = (struct verbs_monitored){ 0 };
	if (!entry->pin)
		return;
	link->cache.bytes -= entry->len;
	ptrma_verbs_pin_put(&link->pinner, entry->pin);
	entry->pin = NULL;
}

static void evict(struct verbs_link *link, struct entry *entry)
{
	unpin(link, entry);
	ptrma_list_remove(&entry->node);
	link->cache.count--;
	free(entry);
}

void ptrma_verbs_cache_forget(struct verbs_link *link, uint64_t start, uint64_t end)
{
	struct entry *entry;

	ptrma_list_for_each (&link->cache.entries, entry, node) {
		if (entry->base < end && start < entry->base + entry->len)
			evict(link, entry);
	}
}

static bool is_stale(const struct entry *entry)
{
	return entry->pin ? ptrma_verbs_monitor_replaced(entry->monitor, entry->range)
			  : ptrma_now() - entry->added > REFUSAL_TIME;
}

void ptrma_verbs_cache_prune(struct verbs_monitor *monitor)
{
	struct verbs_link *link = container_of(monitor, struct verbs_link, cache.monitor);
	struct entry *entry;

	ptrma_list_for_each (&link->cache.entries, entry, node) {
		if (is_stale(entry))
			evict(link, entry);
	}
}

/* It stops at an entry that is in use, since that one's memory would stay pinned. */
static bool make_room(struct verbs_link *link, size_t len, uint64_t limit)
{
	struct verbs_cache *cache = &link->cache;

	while (cache->count == ENTRIES_MAX || cache->bytes + len > limit) {
		struct entry *oldest = container_of(cache->entries.prev, struct entry, node);

		if (oldest->pin && oldest->pin->users > 1)
			return false;
		evict(link, oldest);
	}
	return true;
}

static int monitor(struct verbs_link *link, struct entry *entry)
{
	entry->monitor = &link->monitor;
	entry->range = ptrma_verbs_monitor_find(entry->monitor, entry->base, entry->len);
	if (entry->range)
		return entry->range->start <= entry->base &&
				       entry->base + entry->len <= entry->range->end
			       ? 0
			       : -EBUSY;
	entry->monitor = &link->cache.monitor;
	entry->range = &entry->own_range;
	return ptrma_verbs_monitor_add(entry->monitor, entry->range, entry->base, entry->len);
}

static struct verbs_pin *add(struct verbs_link *link, uintptr_t base, size_t len, int access)
{
	struct ptrma_link_env *env = link->link.env;
	const uint64_t limit = ptrma_min(env->params.verbs_cache_size, ptrma_verbs_pinning_share());
	struct verbs_pin_attr attr = { .base = base, .access = access, .needed = base };
	struct entry *entry;
	int ret;

	attr.len = attr.needed_len = ptrma_min(ptrma_min(len, VERBS_PIN_MAX), limit);
	if (!attr.len || (attr.len < len && (access & IBV_ACCESS_REMOTE_READ)) ||
	    !make_room(link, attr.len, limit) || !(entry = calloc(1, sizeof(*entry))))
		return NULL;
	*entry = (struct entry){
		.base = base, .len = attr.len, .access = access, .added = ptrma_now()
	};
	ptrma_list_append(link->cache.entries.next, &entry->node);
	link->cache.count++;
	ret = monitor(link, entry);
	/* A shared mapping can lose its pages unnoticed, but we unmap the heap's before that. */
	attr.only_private = !ptrma_heap_find(&env->local.heap, (void *)base, attr.len);
	if (!ret && (entry->pin = ptrma_verbs_pin(&link->pinner, &attr))) {
		link->cache.bytes += entry->len;
		return entry->pin;
	}
	/* Other refusals would be repeated, so the entry stays to remember them. */
	if (!ret || ret == -ESTALE)
		evict(link, entry);
	return NULL;
}

static bool serves(const struct entry *entry, uintptr_t base, size_t len, int access)
{
	if (base - entry->base >= entry->len)
		return false;
	if (access & IBV_ACCESS_REMOTE_READ)
		return entry->access == access && len <= entry->base + entry->len - base;
	return entry->access == access || entry->access == IBV_ACCESS_LOCAL_WRITE;
}

static struct entry *find(struct verbs_link *link, uintptr_t base, size_t len, int access)
{
	struct entry *entry;

	ptrma_list_for_each (&link->cache.entries, entry, node) {
		if (serves(entry, base, len, access))
			return entry;
	}
	return NULL;
}

struct verbs_pin *ptrma_verbs_cache_get(struct verbs_link *link, uintptr_t base, size_t len,
					int access)
{
	struct entry *entry = find(link, base, len, access);

	/* In this order: once no event is due, every earlier one has been recorded. */
	if (entry && entry->pin && !ptrma_verbs_monitor_is_settled(entry->monitor))
		return NULL;
	if (entry && is_stale(entry)) {
		evict(link, entry);
		entry = NULL;
	}
	if (!entry)
		return link->device.copies_on_fork ? add(link, base, len, access) : NULL;
	if (entry->pin && verbs_pin_failed(entry->pin))
		unpin(link, entry);
	ptrma_list_remove(&entry->node);
	ptrma_list_append(link->cache.entries.next, &entry->node);
	return entry->pin;
}
