/* SPDX-License-Identifier: MIT */
#include "link/verbs/pinner.h"

#include "util/aliasing.h"
#include "util/fd.h"
#include "util/log.h"
#include "util/memory.h"
#include "util/thread.h"

#include <sodium.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

/* An I/O address must have the same offset in its page, even a huge one, as the memory. */
#define IOVA_ALIGN (2 * PTRMA_MIB)
#define IOVA_LIMIT (UINT64_C(1) << 62)
#define SMALLEST_PAGE (4 * PTRMA_KIB)

/* Pinning gives every page memory, which a sparse mapping was never meant to have. */
static bool is_sparse(const struct verbs_pin_attr *attr)
{
	const size_t page = ptrma_page_size();
	const uintptr_t start = attr->base / page * page, end = attr->base + attr->len;
	unsigned char resident[VERBS_PIN_MAX / SMALLEST_PAGE + 1];
	size_t untouched = 0;

	if (attr->len - attr->needed_len <= VERBS_UNTOUCHED_MAX)
		return false;
	if (mincore((void *)start, end - start, resident))
		return true;
	for (uintptr_t at = start; at < end; at += page) {
		if (!(resident[(at - start) / page] & 1) &&
		    (at + page <= attr->needed || at >= attr->needed + attr->needed_len))
			untouched += page;
	}
	return untouched > VERBS_UNTOUCHED_MAX;
}

/*
 * If libibverbs hides the pages, a child would lose the program's memory and whatever shares a page
 * with it. So we show them again, and no fork comes between. Our callers pin only memory that a
 * fork leaves in its place.
 */
static void register_memory(const struct verbs_pinner *pinner, struct verbs_pin *pin)
{
	const struct verbs_pin_attr *attr = &pin->attr;
	const size_t lead = attr->base % ptrma_page_size();

	if (pinner->hides_pages)
		ptrma_fd_hold_forks();
	pin->mr = pinner->device->api.ibv_reg_mr_iova(pinner->pd, (void *)attr->base, attr->len,
						      pin->iova, attr->access);
	pin->error = pin->mr ? 0 : ptrma_errno();
	if (pinner->hides_pages) {
		madvise((void *)(attr->base - lead), lead + attr->len, MADV_DOFORK);
		ptrma_fd_allow_forks();
	}
}

static void make(const struct verbs_pinner *pinner, struct verbs_pin *pin)
{
	const struct verbs_pin_attr *attr = &pin->attr;

	if (attr->only_private && ptrma_aliasing_of(0, attr->base, attr->len) != PTRMA_NOT_ALIASED)
		pin->error = EOPNOTSUPP;
	else if (is_sparse(attr))
		pin->error = ENODATA;
	else
		register_memory(pinner, pin);
}

bool ptrma_verbs_pin_revoke(struct verbs_pinner *pinner, struct verbs_pin *pin)
{
	int ret;

	if (!pin->done || !pin->mr)
		return true;
	ret = pinner->device->api.ibv_dereg_mr(pin->mr);
	/* EIO: the device is gone, and its registrations with it. */
	if (ret && ret != EIO)
		return false;
	pin->mr = NULL;
	return true;
}

static void destroy(struct verbs_pinner *pinner, struct verbs_pin *pin)
{
	ptrma_verbs_pin_revoke(pinner, pin);
	free(pin);
}

/* Called and returns with the pinner's lock. A pin that is done has come back to be destroyed. */
static void work_on_next(struct verbs_pinner *pinner)
{
	struct verbs_pin *pin = ptrma_list_pop(&pinner->todo, struct verbs_pin, node);
	const bool is_new = !pin->done;

	pthread_mutex_unlock(&pinner->lock);
	if (is_new)
		make(pinner, pin);
	else
		destroy(pinner, pin);
	pthread_mutex_lock(&pinner->lock);
	if (is_new) {
		ptrma_list_append(&pinner->finished, &pin->node);
		eventfd_write(pinner->wake.fd, 1);
	}
}

static void *run(void *arg)
{
	struct verbs_pinner *pinner = arg;

	pthread_setname_np(pthread_self(), "ptrma-pinner");
	pthread_mutex_lock(&pinner->lock);
	while (!pinner->stop) {
		if (ptrma_list_empty(&pinner->todo))
			pthread_cond_wait(&pinner->queued, &pinner->lock);
		else
			work_on_next(pinner);
	}
	pthread_mutex_unlock(&pinner->lock);
	return NULL;
}

static void enqueue(struct verbs_pinner *pinner, struct verbs_pin *pin)
{
	pthread_mutex_lock(&pinner->lock);
	ptrma_list_append(&pinner->todo, &pin->node);
	pthread_cond_signal(&pinner->queued);
	pthread_mutex_unlock(&pinner->lock);
}

void ptrma_verbs_pin_put(struct verbs_pinner *pinner, struct verbs_pin *pin)
{
	if (--pin->users)
		return;
	if (pin->mr && pinner->running)
		enqueue(pinner, pin);
	else
		destroy(pinner, pin);
}

static struct verbs_pin *take_first(struct verbs_pinner *pinner, struct ptrma_list *list)
{
	struct verbs_pin *pin;

	pthread_mutex_lock(&pinner->lock);
	pin = ptrma_list_empty(list) ? NULL : ptrma_list_pop(list, struct verbs_pin, node);
	pthread_mutex_unlock(&pinner->lock);
	return pin;
}

static void finish_all(struct verbs_pinner *pinner, struct ptrma_list *list)
{
	for (struct verbs_pin *pin; (pin = take_first(pinner, list));) {
		if (pin->done) {
			destroy(pinner, pin);
			continue;
		}
		pin->done = true;
		ptrma_verbs_pin_put(pinner, pin);
	}
}

/* The progress thread starts ours, which so gets its CPUs and its way of being scheduled. */
static void on_wake(struct ptrma_watch *watch)
{
	struct verbs_pinner *pinner = container_of(watch, struct verbs_pinner, wake);
	eventfd_t count;

	if (eventfd_read(watch->fd, &count))
		return;
	if (!pinner->running)
		pinner->running = !ptrma_thread_start(&pinner->thread, NULL, run, pinner);
	finish_all(pinner, pinner->running ? &pinner->finished : &pinner->todo);
	pinner->progressed(pinner);
}

/*
 * Remote keys are easy to guess, and are given out again, so that a stale one could reach other
 * memory at the same address. Random I/O addresses rule out both.
 */
static uint64_t choose_iova(const struct verbs_pin_attr *attr)
{
	uint64_t random;

	if (!(attr->access & (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)))
		return attr->base;
	randombytes_buf(&random, sizeof(random));
	return random % IOVA_LIMIT / IOVA_ALIGN * IOVA_ALIGN + attr->base % IOVA_ALIGN;
}

struct verbs_pin *ptrma_verbs_pin(struct verbs_pinner *pinner, const struct verbs_pin_attr *attr)
{
	struct verbs_pin *pin = pinner->wake.fd < 0 ? NULL : malloc(sizeof(*pin));

	assert(attr->len <= VERBS_PIN_MAX && attr->needed_len <= attr->len);
	if (!pin)
		return NULL;
	/* The second user is the thread, until it is done. The error is that of having no thread.
	 */
	*pin = (struct verbs_pin){ *attr, choose_iova(attr), .users = 2, .error = EAGAIN };
	enqueue(pinner, pin);
	if (!pinner->running)
		eventfd_write(pinner->wake.fd, 1);
	return pin;
}

void ptrma_verbs_pinner_init(struct verbs_pinner *pinner, const struct verbs_device *device,
			     struct ptrma_loop *loop, void (*progressed)(struct verbs_pinner *))
{
	*pinner = (struct verbs_pinner){ .device = device,
					 .loop = loop,
					 .progressed = progressed,
					 .wake = { on_wake, -1 },
					 .lock = PTHREAD_MUTEX_INITIALIZER,
					 .queued = PTHREAD_COND_INITIALIZER };
	ptrma_list_init(&pinner->todo);
	ptrma_list_init(&pinner->finished);
}

int ptrma_verbs_pinner_open(struct verbs_pinner *pinner, struct ibv_pd *pd, bool hides_pages)
{
	pinner->pd = pd;
	pinner->hides_pages = hides_pages;
	pinner->wake.fd = PTRMA_FD(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (pinner->wake.fd < 0)
		return PTRMA_FAIL_ERRNO(DOMAIN, "verbs cannot make a descriptor");
	return ptrma_loop_add(pinner->loop, &pinner->wake, EPOLLIN);
}

void ptrma_verbs_pinner_close(struct verbs_pinner *pinner)
{
	if (pinner->running) {
		pthread_mutex_lock(&pinner->lock);
		pinner->stop = true;
		pthread_cond_signal(&pinner->queued);
		pthread_mutex_unlock(&pinner->lock);
		pthread_join(pinner->thread, NULL);
		pinner->running = pinner->stop = false;
	}
	finish_all(pinner, &pinner->finished);
	finish_all(pinner, &pinner->todo);
	ptrma_loop_remove(pinner->loop, &pinner->wake);
	ptrma_fd_close(&pinner->wake.fd);
}
