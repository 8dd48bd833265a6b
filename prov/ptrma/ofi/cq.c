/* SPDX-License-Identifier: MIT */
#include "ofi/cq.h"

#include "local/watch.h"
#include "ofi/av.h"
#include "ofi/unsupported.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define FIRST_CAPACITY 128
#define MIN_LIMIT 4096
#define MAX_LIMIT (16 * PTRMA_MIB)

static struct ptrma_completion *entry_at(const struct ptrma_cq *cq, size_t i)
{
	return &cq->ring[(cq->head + i) & (cq->capacity - 1)];
}

static bool resize(struct ptrma_cq *cq, size_t capacity)
{
	struct ptrma_completion *ring = malloc(capacity * sizeof(*ring)), *old = cq->ring;

	if (!ring)
		return false;
	ptrma_leaf_lock(&cq->entries.lock);
	for (size_t i = 0; i < ptrma_cq_count(cq); i++)
		ring[i] = *entry_at(cq, i);
	cq->ring = ring;
	cq->head = 0;
	cq->capacity = capacity;
	cq->local_limit = ptrma_min(capacity / 2, cq->limit - PTRMA_HAZARD_SLOTS);
	ptrma_leaf_unlock(&cq->entries.lock);
	free(old);
	return true;
}

PTRMA_OUT_OF_LINE bool ptrma_cq_grow(struct ptrma_cq *cq)
{
	return resize(cq, 2 * cq->capacity);
}

/* A new watcher calls this before it reads the count, so that it sees an entry or is notified. */
static void update_watched(struct ptrma_cq *cq)
{
	bool watched =
		cq->sleepers || cq->wanted || cq->signal_shown || ptrma_waiter_in_set(&cq->waiter);

	assert(ptrma_lock_held(&cq->domain->core.lock));
	if (cq->watched == watched)
		return;
	ptrma_leaf_lock(&cq->entries.lock);
	cq->watched = watched;
	ptrma_leaf_unlock(&cq->entries.lock);
	ptrma_local_watch(&cq->domain->core.env.local, watched);
}

PTRMA_OUT_OF_LINE void ptrma_cq_notify(struct ptrma_cq *cq)
{
	update_watched(cq);
	ptrma_cond_wake(&cq->changed);
	ptrma_waiter_update(&cq->waiter, ptrma_cq_count(cq) || cq->signal_shown);
}

void ptrma_cq_want_room(struct ptrma_cq *cq)
{
	cq->wanted = true;
	update_watched(cq);
}

static void drop_first(struct ptrma_cq *cq)
{
	size_t left = ptrma_cq_count(cq) - 1;

	/* Starting over keeps a queue that is read promptly in one cache line. */
	cq->head = left ? (cq->head + 1) & (cq->capacity - 1) : 0;
	atomic_store_explicit(&cq->count, left, memory_order_relaxed);
}

PTRMA_OUT_OF_LINE static void after_reading(struct ptrma_cq *cq)
{
	bool has_room = cq->wanted && ptrma_cq_count(cq) < cq->limit;

	cq->signal_shown = false;
	cq->wanted &= !has_room;
	update_watched(cq);
	ptrma_waiter_update(&cq->waiter, ptrma_cq_count(cq));
	if (has_room)
		ptrma_progress_poll(&cq->domain->core);
}

/* With the lock of the entries. */
static ssize_t take(struct ptrma_cq *cq, char *buf, size_t count, fi_addr_t *sources)
{
	size_t taken = 0;

	if (!ptrma_cq_count(cq))
		return -FI_EAGAIN;
	if (entry_at(cq, 0)->status)
		return -FI_EAVAIL;
	for (count = ptrma_min(count, ptrma_cq_count(cq)); taken < count; taken++) {
		const struct ptrma_completion *first = entry_at(cq, 0);

		if (first->status)
			break;
		ptrma_copy(buf + taken * cq->entry_size, &first->entry, cq->entry_size);
		if (sources)
			sources[taken] = first->source;
		drop_first(cq);
	}
	return (ssize_t)taken;
}

static ssize_t take_with_mutex(struct ptrma_cq *cq, char *buf, size_t count, fi_addr_t *sources)
{
	ssize_t ret = -FI_EAGAIN;

	if (ptrma_cq_count(cq)) {
		ptrma_leaf_lock(&cq->entries.lock);
		ret = take(cq, buf, count, sources);
		ptrma_leaf_unlock(&cq->entries.lock);
	}
	if (cq->watched && ret != -FI_EAVAIL)
		after_reading(cq);
	return ret;
}

static ssize_t cq_readfrom(struct fid_cq *fid, void *buf, size_t count, fi_addr_t *sources)
{
	struct ptrma_cq *cq = ptrma_cq_of(&fid->fid);
	/* With entries at hand the links can wait: if no poll follows, the thread takes over. */
	bool at_hand = count && ptrma_cq_count(cq);
	ssize_t ret = -FI_EAGAIN;

	if (at_hand) {
		ptrma_leaf_lock(&cq->entries.lock);
		if (!cq->watched)
			ret = take(cq, buf, count, sources);
		ptrma_leaf_unlock(&cq->entries.lock);
		if (ret != -FI_EAGAIN)
			return ret;
	}
	ptrma_ofi_domain_lock(cq->domain);
	if (!at_hand)
		ptrma_progress_poll(&cq->domain->core);
	ret = take_with_mutex(cq, buf, count, sources);
	ptrma_ofi_domain_unlock(cq->domain);
	return ret;
}

PTRMA_SPECIALIZED static ssize_t cq_read(struct fid_cq *fid, void *buf, size_t count)
{
	return cq_readfrom(fid, buf, count, NULL);
}

static bool could_point_to_size(uintptr_t value)
{
	unsigned char resident;

	return value > UINT16_MAX && !(value % sizeof(size_t)) &&
	       (!mincore((void *)(value & -(uintptr_t)getpagesize()), 1, &resident) ||
		errno != ENOMEM);
}

/* Providers differ on whether `cond` is the threshold or points to it. */
static size_t threshold_of(const struct ptrma_cq *cq, const void *cond, size_t count)
{
	size_t threshold = (uintptr_t)cond;

	if (!cq->has_threshold)
		return 1;
	if (threshold > count && could_point_to_size(threshold))
		memcpy(&threshold, cond, sizeof(threshold));
	return ptrma_max(ptrma_min(ptrma_min(threshold, count), cq->limit), 1);
}

static bool worth_reading(struct ptrma_cq *cq, size_t threshold)
{
	size_t count = ptrma_cq_count(cq);
	bool any_error = false;

	if (!count || count >= threshold)
		return count;
	ptrma_leaf_lock(&cq->entries.lock);
	for (size_t i = 0; i < ptrma_cq_count(cq) && !any_error; i++)
		any_error = entry_at(cq, i)->status;
	ptrma_leaf_unlock(&cq->entries.lock);
	return any_error;
}

/* A reader that is still polling sees new entries by itself. */
static void add_sleeper(struct ptrma_wait *wait)
{
	struct ptrma_cq *cq = container_of(wait->cond, struct ptrma_cq, changed);

	cq->sleepers++;
	update_watched(cq);
}

static ssize_t cq_sreadfrom(struct fid_cq *fid, void *buf, size_t count, fi_addr_t *sources,
			    const void *cond, int timeout)
{
	struct ptrma_cq *cq = ptrma_cq_of(&fid->fid);
	struct ptrma_wait wait = { .cond = &cq->changed,
				   .deadline = ptrma_deadline(timeout),
				   .interruptible = true,
				   .before_sleep = add_sleeper };
	size_t threshold = threshold_of(cq, cond, count);
	unsigned int signals;
	ssize_t ret;
	bool ready;

	ptrma_ofi_domain_lock(cq->domain);
	ptrma_progress_keep_pace(&cq->domain->core);
	/* fi_cq_signal() ends every wait that is under way, or else the next one. */
	signals = cq->signals;
	/* Again if a reader that needs no mutex has taken the entries first. */
	do {
		while (!(ready = worth_reading(cq, threshold)) && !cq->signalled &&
		       cq->signals == signals && ptrma_progress_wait(&cq->domain->core, &wait))
			;
		ret = take_with_mutex(cq, buf, count, sources);
	} while (ready && ret == -FI_EAGAIN);
	cq->sleepers -= !wait.before_sleep;
	update_watched(cq);
	cq->signalled &= ready;
	ptrma_ofi_domain_unlock(cq->domain);
	return ret;
}

static ssize_t cq_sread(struct fid_cq *fid, void *buf, size_t count, const void *cond, int timeout)
{
	return cq_sreadfrom(fid, buf, count, NULL, cond, timeout);
}

static int cq_signal(struct fid_cq *fid)
{
	struct ptrma_cq *cq = ptrma_cq_of(&fid->fid);

	ptrma_ofi_domain_lock(cq->domain);
	cq->signalled = cq->signal_shown = true;
	cq->signals++;
	ptrma_cq_notify(cq);
	ptrma_ofi_domain_unlock(cq->domain);
	return 0;
}

/* src_addr came with libfabric 1.20, so our headers may lack it while the caller's have it. */
#define SRC_ADDR_OFFSET (offsetof(struct fi_cq_err_entry, err_data_size) + sizeof(size_t))
#if FI_MAJOR_VERSION > 1 || FI_MINOR_VERSION >= 20
_Static_assert(SRC_ADDR_OFFSET == offsetof(struct fi_cq_err_entry, src_addr), "libfabric's ABI");
#endif

/* Field by field: the caller's structure is longer or shorter than ours, by its libfabric. */
static void fill_error(struct ptrma_cq *cq, struct fi_cq_err_entry *error,
		       const struct ptrma_completion *completion)
{
	uint32_t version = cq->domain->fabric->fabric.api_version;
	bool has_size = FI_VERSION_GE(version, FI_VERSION(1, 5));
	size_t room = has_size && error->err_data ? error->err_data_size : 0, len = 0;

	memcpy(error, &completion->entry, sizeof(completion->entry));
	error->olen = completion->overflow;
	error->err = ptrma_status_code(completion->status);
	error->prov_errno = (int)completion->status;
	if (!room) {
		error->err_data = completion->unknown_name ? cq->err_data : NULL;
		room = sizeof(cq->err_data);
	}
	if (completion->unknown_name) {
		len = room;
		ptrma_name_export(completion->unknown_name, error->err_data, &len);
		free(completion->unknown_name);
	}
	if (has_size)
		error->err_data_size = ptrma_min(len, room);
	if (FI_VERSION_GE(version, FI_VERSION(1, 20)))
		memcpy((char *)error + SRC_ADDR_OFFSET, &completion->source, sizeof(fi_addr_t));
}

static void run_callback(struct ptrma_completion *completion)
{
	if (!(completion->entry.flags & FI_PTRMA_SYNC_EVENT) || !completion->callback)
		return;
	completion->callback->read(completion->callback);
	free(completion->callback);
	completion->callback = NULL;
}

static ssize_t cq_readerr(struct fid_cq *fid, struct fi_cq_err_entry *error, uint64_t flags)
{
	struct ptrma_cq *cq = ptrma_cq_of(&fid->fid);
	struct ptrma_completion first = { .status = PTRMA_OK };

	ptrma_ofi_domain_lock(cq->domain);
	ptrma_leaf_lock(&cq->entries.lock);
	if (ptrma_cq_count(cq) && entry_at(cq, 0)->status) {
		first = *entry_at(cq, 0);
		drop_first(cq);
	}
	ptrma_leaf_unlock(&cq->entries.lock);
	if (first.status) {
		run_callback(&first);
		fill_error(cq, error, &first);
		after_reading(cq);
		ptrma_domain_drain(&cq->domain->core);
	}
	ptrma_ofi_domain_unlock(cq->domain);
	return first.status ? 1 : -FI_EAGAIN;
}

static const char *cq_strerror(struct fid_cq *fid, int prov_errno, const void *err_data, char *buf,
			       size_t len)
{
	if (!buf || !len)
		return ptrma_status_text(prov_errno);
	snprintf(buf, len, "%s", ptrma_status_text(prov_errno));
	return buf;
}

static bool cq_look(struct ptrma_waiter *waiter, bool to_sleep)
{
	struct ptrma_cq *cq = container_of(waiter, struct ptrma_cq, waiter);
	bool ready;

	ptrma_ofi_domain_lock(cq->domain);
	update_watched(cq);
	if (to_sleep && !ptrma_cq_count(cq))
		ptrma_progress_hand_over(&cq->domain->core);
	ready = ptrma_cq_count(cq) || cq->signal_shown;
	cq->signal_shown &= !to_sleep;
	ptrma_waiter_update(waiter, ptrma_cq_count(cq) || cq->signal_shown);
	ptrma_ofi_domain_unlock(cq->domain);
	return ready;
}

static int cq_control(struct fid *fid, int command, void *arg)
{
	return ptrma_waiter_control(&ptrma_cq_of(fid)->waiter, command, arg);
}

static void destroy(struct ptrma_cq *cq)
{
	for (; ptrma_cq_count(cq); drop_first(cq))
		free(entry_at(cq, 0)->unknown_name);
	ptrma_lock_destroy(&cq->entries.lock);
	free(cq->ring);
	free(cq);
}

static int cq_close(struct fid *fid)
{
	struct ptrma_cq *cq = ptrma_cq_of(fid);
	int ret = ptrma_ofi_domain_release(cq->domain, &cq->bindings, "completion queue");

	if (ret <= 0)
		return ret;
	ptrma_ofi_domain_lock(cq->domain);
	ptrma_list_remove(&cq->entries.node);
	if (cq->watched)
		ptrma_local_watch(&cq->domain->core.env.local, false);
	ptrma_ofi_domain_unlock(cq->domain);
	ptrma_waiter_close(&cq->waiter);
	destroy(cq);
	return 0;
}

static struct fi_ops cq_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = cq_close,
	.bind = ptrma_no_bind,
	.control = cq_control,
	.ops_open = ptrma_no_ops_open,
};

static struct fi_ops_cq cq_ops = {
	.size = sizeof(struct fi_ops_cq),
	.read = cq_read,
	.readfrom = cq_readfrom,
	.readerr = cq_readerr,
	.sread = cq_sread,
	.sreadfrom = cq_sreadfrom,
	.signal = cq_signal,
	.strerror = cq_strerror,
};

int ptrma_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **out,
		  void *context)
{
	static const size_t entry_sizes[] = {
		[FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
		[FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
		[FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
		[FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
	};
	struct fi_cq_attr defaults = { .format = FI_CQ_FORMAT_CONTEXT };
	struct ptrma_cq *cq;
	int ret;

	attr = attr ? attr : &defaults;
	if (attr->format > FI_CQ_FORMAT_TAGGED || attr->size > MAX_LIMIT)
		return PTRMA_FAIL(FI_EINVAL, CQ, "unknown CQ format, or more than %zu entries",
				  MAX_LIMIT);
	if (attr->flags & ~FI_AFFINITY)
		return PTRMA_FAIL(FI_EBADFLAGS, CQ, "fi_cq_open takes only FI_AFFINITY");
	cq = aligned_alloc(_Alignof(struct ptrma_cq), sizeof(*cq));
	if (!cq)
		return -FI_ENOMEM;
	*cq = (struct ptrma_cq){ .limit = ptrma_max(attr->size, MIN_LIMIT) };
	ptrma_lock_init(&cq->entries.lock);
	if (attr->format == FI_CQ_FORMAT_UNSPEC)
		attr->format = FI_CQ_FORMAT_CONTEXT;
	cq->cq = (struct fid_cq){ { FI_CLASS_CQ, context, &cq_fid_ops }, &cq_ops };
	cq->domain = ptrma_ofi_domain_of(&domain->fid);
	cq->entry_size = entry_sizes[attr->format];
	cq->has_threshold = attr->wait_cond == FI_CQ_COND_THRESHOLD;
	ret = !resize(cq, FIRST_CAPACITY)
		      ? -FI_ENOMEM
		      : ptrma_waiter_open(&cq->waiter, attr->wait_obj, attr->wait_set, cq_look);
	if (ret) {
		destroy(cq);
		return ret;
	}
	ptrma_ofi_domain_adopt(cq->domain);
	ptrma_ofi_domain_lock(cq->domain);
	ptrma_list_append(&cq->domain->core.inner_locks, &cq->entries.node);
	update_watched(cq);
	ptrma_ofi_domain_unlock(cq->domain);
	*out = &cq->cq;
	return 0;
}
