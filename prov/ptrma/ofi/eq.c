/* SPDX-License-Identifier: MIT */
#include "ofi/eq.h"

#include "ofi/unsupported.h"
#include "util/fd.h"

#include <stdlib.h>

#define MIN_LIMIT 1024

struct ptrma_eq_event {
	struct ptrma_list node;
	uint32_t type;
	int error;
	struct fi_eq_cm_entry *cm; /* the bytes, if they are one; its data is cut to fit a read */
	size_t len;
	_Alignas(struct fi_eq_cm_entry) char bytes[];
};

static void free_event(struct ptrma_eq_event *event)
{
	if (event->cm)
		fi_freeinfo(event->cm->info);
	free(event);
}

/* Frees it unless it is queued. */
static int append(struct ptrma_eq *eq, struct ptrma_eq_event *event, size_t limit)
{
	bool fits, queued;

	ptrma_lock(&eq->lock);
	fits = eq->count < limit;
	queued = fits && !eq->closed;
	if (queued) {
		ptrma_list_append(&eq->events, &event->node);
		eq->count++;
		ptrma_cond_wake(&eq->changed);
		ptrma_waiter_update(&eq->waiter, true);
	}
	ptrma_unlock(&eq->lock);
	if (!queued)
		free_event(event);
	return fits ? 0 : -FI_EAGAIN;
}

static int add_event(struct ptrma_eq *eq, uint32_t type, const void *bytes, size_t len, int error,
		     size_t limit)
{
	struct ptrma_eq_event *event = malloc(sizeof(*event) + len);

	if (!event)
		return PTRMA_FAIL(FI_ENOMEM, EQ, "no memory for an event of %zu bytes", len);
	*event = (struct ptrma_eq_event){ .type = type, .error = error, .len = len };
	ptrma_copy(event->bytes, bytes, len);
	return append(eq, event, limit);
}

int ptrma_eq_report(struct ptrma_eq *eq, uint32_t type, struct fi_eq_entry entry, int error)
{
	return add_event(eq, type, &entry, sizeof(entry), error, SIZE_MAX);
}

struct ptrma_eq_event *ptrma_eq_new_cm_event(void)
{
	return malloc(sizeof(struct ptrma_eq_event) + sizeof(struct fi_eq_cm_entry) +
		      PTRMA_CM_DATA_MAX);
}

void ptrma_eq_report_cm(struct ptrma_eq *eq, struct ptrma_eq_event *event,
			const struct ptrma_cm_report *report)
{
	const size_t len = report->data ? report->data->len : 0;

	*event = (struct ptrma_eq_event){ .type = report->type,
					  .error = report->error,
					  .len = sizeof(*event->cm) + len };
	event->cm = (struct fi_eq_cm_entry *)event->bytes;
	*event->cm = (struct fi_eq_cm_entry){ .fid = report->fid, .info = report->info };
	if (len)
		memcpy(event->cm->data, report->data->bytes, len);
	append(eq, event, SIZE_MAX);
}

void ptrma_eq_drop_cm(struct ptrma_eq *eq, const struct fid *fid)
{
	struct ptrma_eq_event *event;

	if (!eq)
		return;
	ptrma_lock(&eq->lock);
	ptrma_list_for_each (&eq->events, event, node) {
		if (!event->cm || event->cm->fid != fid)
			continue;
		ptrma_list_remove(&event->node);
		free_event(event);
		ptrma_waiter_update(&eq->waiter, --eq->count);
	}
	ptrma_unlock(&eq->lock);
}

static ssize_t eq_write(struct fid_eq *fid, uint32_t type, const void *buf, size_t len,
			uint64_t flags)
{
	struct ptrma_eq *eq = ptrma_eq_of(&fid->fid);
	int ret;

	if (!eq->writable)
		return PTRMA_FAIL(FI_EOPNOTSUPP, EQ, "the EQ was opened without FI_WRITE");
	if (len > PTRMA_MIB)
		return PTRMA_FAIL(FI_EMSGSIZE, EQ, "an event has at most 1 MiB, not %zu bytes",
				  len);
	ret = add_event(eq, type, buf, len, 0, eq->limit);
	return ret ? ret : (ssize_t)len;
}

static struct ptrma_eq_event *first_event(struct ptrma_eq *eq)
{
	return eq->count ? ptrma_list_first(&eq->events, struct ptrma_eq_event, node) : NULL;
}

static void drop_first(struct ptrma_eq *eq)
{
	free(ptrma_list_pop(&eq->events, struct ptrma_eq_event, node));
	ptrma_waiter_update(&eq->waiter, --eq->count);
}

static ssize_t take(struct ptrma_eq *eq, uint32_t *type, void *buf, size_t room, uint64_t flags)
{
	const struct ptrma_eq_event *event = first_event(eq);
	size_t len;

	if (!event)
		return -FI_EAGAIN;
	if (event->error)
		return -FI_EAVAIL;
	len = event->cm ? ptrma_min(event->len, ptrma_max(room, sizeof(*event->cm))) : event->len;
	if (len > room)
		return -FI_ETOOSMALL;
	if (type)
		*type = event->type;
	ptrma_copy(buf, event->bytes, len);
	if (!(flags & FI_PEEK))
		drop_first(eq);
	return (ssize_t)len;
}

static ssize_t eq_sread(struct fid_eq *fid, uint32_t *type, void *buf, size_t len, int timeout,
			uint64_t flags)
{
	struct ptrma_eq *eq = ptrma_eq_of(&fid->fid);
	uint64_t deadline = timeout ? ptrma_deadline(timeout) : 0;
	ssize_t ret;

	ptrma_lock(&eq->lock);
	while (!eq->count && deadline &&
	       !ptrma_cond_wait_interruptible(&eq->changed, &eq->lock, deadline))
		;
	ret = take(eq, type, buf, len, flags);
	ptrma_unlock(&eq->lock);
	return ret;
}

static ssize_t eq_read(struct fid_eq *fid, uint32_t *type, void *buf, size_t len, uint64_t flags)
{
	return eq_sread(fid, type, buf, len, 0, flags);
}

/* The data of a rejection. `room` is 0 if the reader has no buffer. Returns the length given. */
static size_t give_err_data(struct ptrma_eq *eq, const struct ptrma_eq_event *event,
			    struct fi_eq_err_entry *error, size_t room)
{
	size_t len = event->cm ? event->len - sizeof(*event->cm) : 0;

	if (room)
		len = ptrma_min(len, room);
	else
		error->err_data = len ? eq->err_data : NULL;
	if (len)
		memcpy(error->err_data, event->cm->data, len);
	return len;
}

static ssize_t eq_readerr(struct fid_eq *fid, struct fi_eq_err_entry *error, uint64_t flags)
{
	struct ptrma_eq *eq = ptrma_eq_of(&fid->fid);
	bool has_size = FI_VERSION_GE(eq->fabric->fabric.api_version, FI_VERSION(1, 5));
	const struct ptrma_eq_event *event;
	ssize_t ret = -FI_EAGAIN;

	ptrma_lock(&eq->lock);
	event = first_event(eq);
	if (event && event->error) {
		size_t len = give_err_data(eq, event, error, has_size ? error->err_data_size : 0);
		struct fi_eq_entry entry;

		if (event->cm)
			entry = (struct fi_eq_entry){ event->cm->fid, event->cm->fid->context, 0 };
		else
			memcpy(&entry, event->bytes, sizeof(entry));
		memcpy(error, &entry, sizeof(entry));
		error->err = error->prov_errno = event->error;
		if (has_size)
			error->err_data_size = len;
		if (!(flags & FI_PEEK))
			drop_first(eq);
		ret = sizeof(*error);
	}
	ptrma_unlock(&eq->lock);
	return ret;
}

static const char *eq_strerror(struct fid_eq *fid, int prov_errno, const void *err_data, char *buf,
			       size_t len)
{
	if (!buf || !len)
		return fi_strerror(prov_errno);
	snprintf(buf, len, "%s", fi_strerror(prov_errno));
	return buf;
}

static bool eq_look(struct ptrma_waiter *waiter, bool to_sleep)
{
	struct ptrma_eq *eq = container_of(waiter, struct ptrma_eq, waiter);
	bool ready;

	ptrma_lock(&eq->lock);
	ready = eq->count;
	ptrma_waiter_update(waiter, ready);
	ptrma_unlock(&eq->lock);
	return ready;
}

static int eq_control(struct fid *fid, int command, void *arg)
{
	return ptrma_waiter_control(&ptrma_eq_of(fid)->waiter, command, arg);
}

static void destroy(struct ptrma_eq *eq)
{
	ptrma_lock_destroy(&eq->lock);
	free(eq);
}

/* Its domain and address vectors may be closed later, as on the sockets provider. */
static int eq_close(struct fid *fid)
{
	struct ptrma_eq *eq = ptrma_eq_of(fid);
	bool inherited = eq->generation != ptrma_fork_generation();

	if (!inherited && atomic_load(&eq->endpoints))
		return PTRMA_FAIL(FI_EBUSY, EQ, "the event queue is still bound to an endpoint");
	atomic_fetch_sub(&eq->fabric->children, 1);
	if (inherited)
		return 0;
	ptrma_lock(&eq->lock);
	eq->closed = true;
	for (; eq->count; eq->count--)
		free_event(ptrma_list_pop(&eq->events, struct ptrma_eq_event, node));
	ptrma_unlock(&eq->lock);
	ptrma_waiter_close(&eq->waiter);
	ptrma_eq_put(eq);
	return 0;
}

static struct fi_ops eq_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = eq_close,
	.bind = ptrma_no_bind,
	.control = eq_control,
	.ops_open = ptrma_no_ops_open,
};

static struct fi_ops_eq eq_ops = {
	.size = sizeof(struct fi_ops_eq),
	.read = eq_read,
	.readerr = eq_readerr,
	.write = eq_write,
	.sread = eq_sread,
	.strerror = eq_strerror,
};

int ptrma_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **out,
		  void *context)
{
	struct ptrma_eq *eq;
	int ret;

	if (!attr || (attr->flags & ~(FI_WRITE | FI_AFFINITY)))
		return PTRMA_FAIL(
			FI_EINVAL, EQ,
			"fi_eq_open needs attributes, with no flags but FI_WRITE and FI_AFFINITY");
	eq = calloc(1, sizeof(*eq));
	if (!eq)
		return -FI_ENOMEM;
	eq->eq = (struct fid_eq){ { FI_CLASS_EQ, context, &eq_fid_ops }, &eq_ops };
	eq->fabric = container_of(fabric, struct ptrma_fabric, fabric);
	eq->generation = ptrma_fork_generation();
	eq->references = 1;
	eq->writable = attr->flags & FI_WRITE;
	eq->limit = ptrma_max(attr->size, MIN_LIMIT);
	ptrma_lock_init(&eq->lock);
	ptrma_list_init(&eq->events);
	ret = ptrma_waiter_open(&eq->waiter, attr->wait_obj, attr->wait_set, eq_look);
	if (ret) {
		destroy(eq);
		return ret;
	}
	atomic_fetch_add(&eq->fabric->children, 1);
	*out = &eq->eq;
	return 0;
}

int ptrma_eq_get(struct ptrma_eq **place, struct fid *fid)
{
	if (*place == ptrma_eq_of(fid))
		return 0;
	if (fid->ops != &eq_fid_ops || *place)
		return PTRMA_FAIL(FI_EINVAL, EQ,
				  "only one of ptrma's event queues can be bound here");
	*place = ptrma_eq_of(fid);
	atomic_fetch_add(&(*place)->references, 1);
	return 0;
}

void ptrma_eq_put(struct ptrma_eq *eq)
{
	if (eq && atomic_fetch_sub(&eq->references, 1) == 1)
		destroy(eq);
}

int ptrma_eq_bind(struct ptrma_eq **place, struct fid *fid)
{
	const bool is_first = !*place;
	int ret = ptrma_eq_get(place, fid);

	if (!ret && is_first)
		atomic_fetch_add(&(*place)->endpoints, 1);
	return ret;
}

void ptrma_eq_unbind(struct ptrma_eq *eq)
{
	if (eq)
		atomic_fetch_sub(&eq->endpoints, 1);
	ptrma_eq_put(eq);
}
