/* SPDX-License-Identifier: MIT */
#include "link/verbs/monitor.h"

#include "util/fd.h"
#include "util/log.h"
#include "util/memory.h"
#include "util/thread.h"
#include "util/util.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif
#ifndef UFFDIO_WRITEPROTECT
struct uffdio_writeprotect {
	struct uffdio_range range;
	uint64_t mode;
};
#define UFFDIO_WRITEPROTECT _IOWR(UFFDIO, 6, struct uffdio_writeprotect)
#endif
#ifndef UFFD_FEATURE_WP_ASYNC
#define UFFD_FEATURE_WP_ASYNC (1 << 15)
#endif

#define EVENTS (UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP)
/*
 * After so many naps, assume that the progress thread waits for the blocked caller, and go on. If
 * the process is stopped meanwhile, that uses up only one.
 */
#define REVOKE_NAPS 20
#define REVOKE_NAP (100 * PTRMA_MS)

static bool overlaps(const struct verbs_monitored *range, uint64_t start, uint64_t end)
{
	return range->start < end && start < range->end;
}

/* Ends the events for those of the pages that no other range needs. */
static void unregister(struct verbs_monitor *monitor, uint64_t start, uint64_t end)
{
	while (start < end) {
		uint64_t gap_end = end, covered_to = start;
		const struct verbs_monitored *other;

		ptrma_list_for_each (&monitor->ranges, other, node) {
			if (other->replaced || !overlaps(other, start, end))
				continue;
			if (other->start <= start)
				covered_to = ptrma_max(covered_to, other->end);
			else
				gap_end = ptrma_min(gap_end, other->start);
		}
		if (covered_to == start)
			ioctl(monitor->events_fd, UFFDIO_UNREGISTER,
			      &(struct uffdio_range){ start, gap_end - start });
		start = covered_to == start ? gap_end : covered_to;
	}
}

/*
 * Addresses that are unmapped may belong to another userfaultfd by now, and older kernels would let
 * us unregister them. So only the rest of each range is unregistered here.
 */
static void mark_replaced(struct verbs_monitor *monitor, uint64_t start, uint64_t end)
{
	struct verbs_monitored *range;

	ptrma_list_for_each (&monitor->ranges, range, node) {
		if (range->replaced || !overlaps(range, start, end))
			continue;
		range->replaced = true;
		unregister(monitor, range->start, start);
		unregister(monitor, end, range->end);
	}
}

static void read_events(struct verbs_monitor *monitor)
{
	struct uffd_msg event;

	while (read(monitor->events_fd, &event, sizeof(event)) == sizeof(event)) {
		if (event.event != UFFD_EVENT_REMAP) {
			mark_replaced(monitor, event.arg.remove.start, event.arg.remove.end);
			/* These stay mapped, and a monitored mapping may have grown by them. */
			if (event.event == UFFD_EVENT_REMOVE)
				unregister(monitor, event.arg.remove.start, event.arg.remove.end);
			continue;
		}
		mark_replaced(monitor, event.arg.remap.from,
			      event.arg.remap.from + event.arg.remap.len);
		unregister(monitor, event.arg.remap.to, event.arg.remap.to + event.arg.remap.len);
	}
}

/* With the monitor's lock, which it lets go meanwhile. */
static void await_revocation(struct verbs_monitor *monitor)
{
	int naps = 0;

	monitor->changing = true;
	monitor->alarms++;
	eventfd_write(monitor->alarm.fd, 1);
	while (monitor->answers != monitor->alarms && !monitor->stop && naps < REVOKE_NAPS) {
		const struct timespec until = ptrma_wall_clock_in(REVOKE_NAP);

		naps += !!pthread_cond_timedwait(&monitor->answered, &monitor->lock, &until);
	}
}

static void *run(void *arg)
{
	struct verbs_monitor *monitor = arg;
	struct pollfd fds[] = { { .fd = monitor->events_fd, .events = POLLIN },
				{ .fd = monitor->stop_fd, .events = POLLIN } };

	pthread_setname_np(pthread_self(), "ptrma-monitor");
	while (!fds[1].revents) {
		if (poll(fds, count_of(fds), -1) < 0 || !fds[0].revents)
			continue;
		pthread_mutex_lock(&monitor->lock);
		if (monitor->blocks)
			await_revocation(monitor);
		read_events(monitor);
		monitor->changing = false;
		pthread_mutex_unlock(&monitor->lock);
		if (!monitor->blocks)
			eventfd_write(monitor->alarm.fd, 1);
	}
	return NULL;
}

/* We hold the domain's mutex, so nothing gets pinned meanwhile and this answers all alarms. */
static void on_alarm(struct ptrma_watch *watch)
{
	struct verbs_monitor *monitor = container_of(watch, struct verbs_monitor, alarm);
	eventfd_t count;

	if (eventfd_read(watch->fd, &count))
		return;
	monitor->revoke(monitor);
	pthread_mutex_lock(&monitor->lock);
	monitor->answers = monitor->alarms;
	pthread_cond_signal(&monitor->answered);
	pthread_mutex_unlock(&monitor->lock);
}

/* From Linux 5.11, any user may open a userfaultfd that is for user mode only. */
static int open_events(uint64_t features)
{
	const int flags = O_CLOEXEC | O_NONBLOCK;
	int fd = PTRMA_FD((int)syscall(SYS_userfaultfd, flags | UFFD_USER_MODE_ONLY));

	if (fd < 0 && errno == EINVAL)
		fd = PTRMA_FD((int)syscall(SYS_userfaultfd, flags));
	if (fd >= 0 &&
	    ioctl(fd, UFFDIO_API, &(struct uffdio_api){ .api = UFFD_API, .features = features }))
		ptrma_fd_close(&fd);
	return fd;
}

static void close_descriptors(struct verbs_monitor *monitor)
{
	ptrma_loop_remove(monitor->loop, &monitor->alarm);
	ptrma_fd_close(&monitor->alarm.fd);
	ptrma_fd_close(&monitor->stop_fd);
	ptrma_fd_close(&monitor->events_fd);
}

static int start(struct verbs_monitor *monitor)
{
	int ret;

	/* With this feature, from Linux 6.7, mappings of files can be monitored too. */
	monitor->events_fd = open_events(EVENTS | UFFD_FEATURE_WP_ASYNC);
	if (monitor->events_fd < 0)
		monitor->events_fd = open_events(EVENTS);
	if (monitor->events_fd >= 0)
		monitor->stop_fd = PTRMA_FD(eventfd(0, EFD_CLOEXEC));
	if (monitor->stop_fd >= 0)
		monitor->alarm.fd = PTRMA_FD(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	ret = monitor->alarm.fd < 0 ? -ptrma_errno()
				    : ptrma_loop_add(monitor->loop, &monitor->alarm, EPOLLIN);
	if (!ret && ptrma_thread_start(&monitor->thread, NULL, run, monitor))
		ret = -ENOMEM;
	if (ret) {
		close_descriptors(monitor);
		return ret;
	}
	monitor->room = ptrma_max_map_count() / 8;
	monitor->state = VERBS_MONITOR_RUNNING;
	return 0;
}

void ptrma_verbs_monitor_init(struct verbs_monitor *monitor, struct ptrma_loop *loop, bool blocks,
			      void (*revoke)(struct verbs_monitor *monitor))
{
	*monitor = (struct verbs_monitor){ .loop = loop,
					   .blocks = blocks,
					   .revoke = revoke,
					   .alarm = { on_alarm, -1 },
					   .events_fd = -1,
					   .stop_fd = -1,
					   .lock = PTHREAD_MUTEX_INITIALIZER,
					   .answered = PTHREAD_COND_INITIALIZER };
	ptrma_list_init(&monitor->ranges);
}

void ptrma_verbs_monitor_stop(struct verbs_monitor *monitor)
{
	if (monitor->state == VERBS_MONITOR_RUNNING) {
		pthread_mutex_lock(&monitor->lock);
		monitor->stop = true;
		pthread_cond_signal(&monitor->answered);
		pthread_mutex_unlock(&monitor->lock);
		eventfd_write(monitor->stop_fd, 1);
		pthread_join(monitor->thread, NULL);
		close_descriptors(monitor);
	}
	monitor->state = VERBS_MONITOR_OFF;
}

/* No page is ever write-protected, so this mode brings the events and no faults. */
static int register_pages(struct verbs_monitor *monitor, struct verbs_monitored *range,
			  uint64_t base, uint64_t len)
{
	/* A mapping of huge pages takes only whole ones. */
	const uint64_t page_sizes[] = { ptrma_page_size(), 2 * PTRMA_MIB, 1024 * PTRMA_MIB };

	for (size_t i = 0; i < count_of(page_sizes); i++) {
		struct uffdio_register request = { .mode = UFFDIO_REGISTER_MODE_WP };

		range->start = base & ~(page_sizes[i] - 1);
		range->end = ptrma_round_up(base + len, page_sizes[i]);
		request.range = (struct uffdio_range){ range->start, range->end - range->start };
		if (!ioctl(monitor->events_fd, UFFDIO_REGISTER, &request))
			return 0;
		if (errno != EINVAL)
			break;
	}
	return -ptrma_errno();
}

static struct verbs_monitored *find(const struct verbs_monitor *monitor, uint64_t base,
				    uint64_t len, bool replaced)
{
	struct verbs_monitored *range;

	ptrma_list_for_each (&monitor->ranges, range, node) {
		if (range->replaced == replaced && overlaps(range, base, base + len))
			return range;
	}
	return NULL;
}

struct verbs_monitored *ptrma_verbs_monitor_find(struct verbs_monitor *monitor, uint64_t base,
						 uint64_t len)
{
	struct verbs_monitored *range;

	pthread_mutex_lock(&monitor->lock);
	range = find(monitor, base, len, false);
	pthread_mutex_unlock(&monitor->lock);
	return range;
}

/*
 * munmap() sends its event once the pages are gone, and another thread may have mapped new ones by
 * then. From before the change until the event is read, the kernel answers this call with EAGAIN.
 * Otherwise it refuses the empty range.
 */
bool ptrma_verbs_monitor_is_settled(const struct verbs_monitor *monitor)
{
	return ioctl(monitor->events_fd, UFFDIO_WRITEPROTECT, &(struct uffdio_writeprotect){ 0 }) &&
	       errno == EINVAL;
}

/* The thread holds the lock from reading an event, which unblocks the caller, to recording it. */
bool ptrma_verbs_monitor_replaced(struct verbs_monitor *monitor,
				  const struct verbs_monitored *range)
{
	bool replaced;

	pthread_mutex_lock(&monitor->lock);
	replaced = range->replaced;
	pthread_mutex_unlock(&monitor->lock);
	return replaced;
}

static int add(struct verbs_monitor *monitor, struct verbs_monitored *range, uint64_t base,
	       uint64_t len)
{
	int ret;

	if (monitor->changing)
		return -EAGAIN;
	if (range->node.next)
		return range->replaced ? -ESTALE : 0;
	/* madvise() drops pages at an unknown time after the event, so never pin them again. */
	if (find(monitor, base, len, true))
		return -ESTALE;
	ret = monitor->room ? register_pages(monitor, range, base, len) : -ENOSPC;
	if (!ret) {
		ptrma_list_append(&monitor->ranges, &range->node);
		monitor->room--;
	}
	return ret;
}

int ptrma_verbs_monitor_add(struct verbs_monitor *monitor, struct verbs_monitored *range,
			    uint64_t base, uint64_t len)
{
	int ret = monitor->state == VERBS_MONITOR_UNUSED ? start(monitor) : 0;

	if (ret || monitor->state == VERBS_MONITOR_OFF)
		return ret ? ret : -ESHUTDOWN;
	pthread_mutex_lock(&monitor->lock);
	ret = add(monitor, range, base, len);
	pthread_mutex_unlock(&monitor->lock);
	return ret;
}

void ptrma_verbs_monitor_remove(struct verbs_monitor *monitor, struct verbs_monitored *range)
{
	if (!range->node.next)
		return;
	pthread_mutex_lock(&monitor->lock);
	ptrma_list_remove(&range->node);
	monitor->room++;
	if (!range->replaced)
		unregister(monitor, range->start, range->end);
	pthread_mutex_unlock(&monitor->lock);
}
