/* SPDX-License-Identifier: MIT */
#include "ofi/cq.h"

#include "ofi/av.h"
#include "ofi/unsupported.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define FIRST_CAPACITY 64
#define MIN_LIMIT 4096
#define MAX_LIMIT (16 * PTRMA_MIB)

PTRMA_OUT_OF_LINE bool ptrma_cq_grow(struct ptrma_cq *cq)
{
	struct ptrma_completion *ring = malloc(2 * cq->capacity * sizeof(*ring));

	if (!ring)
		return false;
	for (size_t i = 0; i < cq->count; i++)
		ring[i] = cq->ring[(cq->head + i) & (cq->capacity - 1)];
	free(cq->ring);
	cq->ring = ring;
	cq->head = 0;
	cq->capacity *= 2;
	return true;
}

static void drop_first(struct ptrma_cq *cq)
{
	/* Starting over keeps a queue that is read promptly in one cache line. */
	cq->head = --cq->count ? (cq->head + 1) & (cq->capacity - 1) : 0;
}

static void after_reading(struct ptrma_cq *cq)
{
	cq->signal_shown = false;
	ptrma_waiter_update(&cq->waiter, cq->count);
	if (cq->wanted && cq->count < cq->limit) {
		cq->wanted = false;
		ptrma_progress_poll(&cq->domain->core);
	}
}

static ssize_t take(struct ptrma_cq *cq, char *buf, size_t count, fi_addr_t *sources)
{
	size_t taken = 0;

	if (!cq->count) {
		if (cq->signal_shown)
			after_reading(cq);
		return -FI_EAGAIN;
	}
	if (cq->ring[cq->head].status)
		return -FI_EAVAIL;
	for (count = ptrma_min(count, cq->count); taken < count; taken++) {
		const struct ptrma_completion *first = &cq->ring[cq->head];

		if (first->status)
			break;
		drop_first(cq);
		ptrma_copy(buf + taken * cq->entry_size, &first->entry, cq->entry_size);
		if (sources)
			sources[taken] = first->source;
	}
	after_reading(cq);
	return (ssize_t)taken;
}

static ssize_t cq_readfrom(struct fid_cq *fid, void *buf, size_t count, fi_addr_t *sources)
{
	struct ptrma_cq *cq = ptrma_cq_of(&fid->fid);
	ssize_t ret;

	ptrma_ofi_domain_lock(cq->domain);
	/* With entries at hand the links can wait: if no poll follows, the thread takes over. */
	if (!cq->count || !count)
		ptrma_progress_poll(&cq->domain->core);
	ret = take(cq, buf, count, sources);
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

static bool worth_reading(const struct ptrma_cq *cq, size_t threshold)
{
	for (size_t i = 0; i < cq->count && cq->count < threshold; i++) {
		if (cq->ring[(cq->head + i) & (cq->capacity - 1)].status)
			return true;
	}
	return cq->count >= threshold;
}

static ssize_t cq_sreadfrom(struct fid_cq *fid, void *buf, size_t count, fi_addr_t *sources,
			    const void *cond, int timeout)
{
	struct ptrma_cq *cq = ptrma_cq_of(&fid->fid);
	struct ptrma_wait wait = { .cond = &cq->changed,
				   .deadline = ptrma_deadline(timeout),
				   .interruptible = true };
	size_t threshold = threshold_of(cq, cond, count);
	unsigned int signals;
	ssize_t ret;

	ptrma_ofi_domain_lock(cq->domain);
	/* fi_cq_signal() ends every wait that is under way, or else the next one. */
	signals = cq->signals;
	while (!worth_reading(cq, threshold) && !cq->signalled && cq->signals == signals &&
	       ptrma_progress_wait(&cq->domain->core, &wait))
		;
	if (!worth_reading(cq, threshold))
		cq->signalled = false;
	ret = take(cq, buf, count, sources);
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
	ptrma_waiter_update(&cq->waiter, true);
	cq->signals++;
	ptrma_cond_wake(&cq->changed);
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
	ssize_t ret = -FI_EAGAIN;

	ptrma_ofi_domain_lock(cq->domain);
	if (cq->count && cq->ring[cq->head].status) {
		run_callback(&cq->ring[cq->head]);
		fill_error(cq, error, &cq->ring[cq->head]);
		drop_first(cq);
		after_reading(cq);
		ret = 1;
	}
	ptrma_ofi_domain_unlock(cq->domain);
	return ret;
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
	if (to_sleep && !cq->count)
		ptrma_progress_hand_over(&cq->domain->core);
	ready = cq->count || cq->signal_shown;
	cq->signal_shown &= !to_sleep;
	ptrma_waiter_update(waiter, cq->count || cq->signal_shown);
	ptrma_ofi_domain_unlock(cq->domain);
	return ready;
}

static int cq_control(struct fid *fid, int command, void *arg)
{
	return ptrma_waiter_control(&ptrma_cq_of(fid)->waiter, command, arg);
}

static void destroy(struct ptrma_cq *cq)
{
	for (; cq->count; drop_first(cq))
		free(cq->ring[cq->head].unknown_name);
	free(cq->ring);
	free(cq);
}

static int cq_close(struct fid *fid)
{
	struct ptrma_cq *cq = ptrma_cq_of(fid);
	int ret = ptrma_ofi_domain_release(cq->domain, &cq->bindings, "completion queue");

	if (ret <= 0)
		return ret;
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
	struct ptrma_cq *cq;
	int ret;

	if (!attr || attr->format > FI_CQ_FORMAT_TAGGED || attr->size > MAX_LIMIT)
		return PTRMA_FAIL(FI_EINVAL, CQ, "unknown CQ format, or more than %zu entries",
				  MAX_LIMIT);
	if (attr->flags & ~FI_AFFINITY)
		return PTRMA_FAIL(FI_EBADFLAGS, CQ, "fi_cq_open takes only FI_AFFINITY");
	cq = calloc(1, sizeof(*cq));
	if (!cq)
		return -FI_ENOMEM;
	cq->capacity = FIRST_CAPACITY;
	cq->limit = ptrma_max(attr->size, MIN_LIMIT);
	cq->ring = malloc(cq->capacity * sizeof(*cq->ring));
	if (!cq->ring) {
		free(cq);
		return -FI_ENOMEM;
	}
	if (attr->format == FI_CQ_FORMAT_UNSPEC)
		attr->format = FI_CQ_FORMAT_CONTEXT;
	cq->cq = (struct fid_cq){ { FI_CLASS_CQ, context, &cq_fid_ops }, &cq_ops };
	cq->domain = ptrma_ofi_domain_of(&domain->fid);
	cq->entry_size = entry_sizes[attr->format];
	cq->has_threshold = attr->wait_cond == FI_CQ_COND_THRESHOLD;
	ret = ptrma_waiter_open(&cq->waiter, attr->wait_obj, attr->wait_set, cq_look);
	if (ret) {
		destroy(cq);
		return ret;
	}
	ptrma_ofi_domain_adopt(cq->domain);
	*out = &cq->cq;
	return 0;
}
