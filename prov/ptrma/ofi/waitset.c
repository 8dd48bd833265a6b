/* SPDX-License-Identifier: MIT */
#include "ofi/waitset.h"

#include "ofi/domain.h"
#include "ofi/unsupported.h"
#include "util/fd.h"
#include "util/thread.h"

#include <stdlib.h>
#include <sys/eventfd.h>

struct ptrma_waitset {
	struct fid_wait wait;
	struct ptrma_fabric *fabric; /* NULL for a private set */
	enum fi_wait_obj type;
	unsigned int generation;
	pthread_mutex_t members_lock;
	struct ptrma_list members;

	struct ptrma_lock state;
	struct ptrma_cond risen;
	size_t ready;	/* members */
	uint64_t rises; /* how often one has become so */
	int fd;		/* readable while any is; -1 until the user asks for it */

	/*
	 * FI_WAIT_MUTEX_COND. The user calls us with the mutex held, so we cannot take it with any
	 * lock of ours: a thread that holds none does the signalling.
	 */
	pthread_mutex_t user_mutex;
	pthread_cond_t user_cond;
	pthread_t signal_thread;
	bool has_signal_thread, closing;
	uint64_t announced;
};

static struct ptrma_waitset *set_of(struct fid *fid)
{
	return container_of(fid, struct ptrma_waitset, wait.fid);
}

void ptrma_waiter_tell_set(struct ptrma_waiter *waiter, bool ready)
{
	struct ptrma_waitset *set = atomic_load(&waiter->set);
	eventfd_t unused;

	waiter->ready = ready;
	ptrma_lock(&set->state);
	if (ready) {
		if (!set->ready++ && set->fd >= 0)
			eventfd_write(set->fd, 1);
		set->rises++;
		ptrma_cond_wake(&set->risen);
	} else if (!--set->ready && set->fd >= 0) {
		eventfd_read(set->fd, &unused);
	}
	ptrma_unlock(&set->state);
}

static bool any_ready(struct ptrma_waitset *set)
{
	struct ptrma_waiter *waiter;
	bool any = false;

	pthread_mutex_lock(&set->members_lock);
	ptrma_list_for_each (&set->members, waiter, node)
		any |= waiter->look(waiter, true);
	pthread_mutex_unlock(&set->members_lock);
	return any;
}

static int set_wait(struct fid_wait *fid, int timeout)
{
	struct ptrma_waitset *set = set_of(&fid->fid);
	uint64_t deadline = ptrma_deadline(timeout), rises;
	int ret = 0;
	bool rose;

	/* Count, look, then sleep only if the count stands. */
	ptrma_lock(&set->state);
	rises = set->rises;
	ptrma_unlock(&set->state);
	if (any_ready(set))
		return 0;
	ptrma_lock(&set->state);
	while (set->rises == rises && !ret)
		ret = ptrma_cond_wait_interruptible(&set->risen, &set->state, deadline);
	rose = set->rises != rises;
	ptrma_unlock(&set->state);
	if (!rose)
		return ret;
	any_ready(set);
	return 0;
}

static void *signal_thread(void *arg)
{
	struct ptrma_waitset *set = arg;

	pthread_setname_np(pthread_self(), "ptrma-wait");
	ptrma_lock(&set->state);
	while (!set->closing) {
		if (set->announced == set->rises) {
			ptrma_cond_wait(&set->risen, &set->state, PTRMA_NEVER);
			continue;
		}
		set->announced = set->rises;
		ptrma_unlock(&set->state);
		pthread_mutex_lock(&set->user_mutex);
		pthread_cond_broadcast(&set->user_cond);
		pthread_mutex_unlock(&set->user_mutex);
		ptrma_lock(&set->state);
	}
	ptrma_unlock(&set->state);
	return NULL;
}

static int get_mutex_cond(struct ptrma_waitset *set, struct fi_mutex_cond *pair)
{
	int ret = 0;

	if (!set->has_signal_thread) {
		set->announced = set->rises;
		ret = ptrma_thread_start(&set->signal_thread, NULL, signal_thread, set);
	}
	if (ret)
		return PTRMA_FAIL(FI_ENOMEM, FABRIC,
				  "cannot start a thread for FI_WAIT_MUTEX_COND: %s",
				  fi_strerror(ret));
	set->has_signal_thread = true;
	*pair = (struct fi_mutex_cond){ &set->user_mutex, &set->user_cond };
	return 0;
}

static int get_pollfd(int fd, struct fi_wait_pollfd *fds)
{
	size_t room = fds->nfds;

	fds->change_index = 0;
	fds->nfds = 1;
	if (!room)
		return -FI_ETOOSMALL;
	fds->fd[0] = (struct pollfd){ .fd = fd, .events = POLLIN };
	return 0;
}

static int get_wait_object(struct ptrma_waitset *set, void *arg)
{
	if (set->type == FI_WAIT_YIELD)
		return -FI_ENODATA;
	if (set->type == FI_WAIT_MUTEX_COND)
		return get_mutex_cond(set, arg);
	if (set->fd < 0)
		set->fd = PTRMA_FD(eventfd(set->ready != 0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (set->fd < 0)
		return PTRMA_FAIL_ERRNO(FABRIC, "cannot make a descriptor to wait on");
	if (set->type == FI_WAIT_POLLFD)
		return get_pollfd(set->fd, arg);
	*(int *)arg = set->fd;
	return 0;
}

static enum fi_wait_obj native_type(enum fi_wait_obj type)
{
	return type == FI_WAIT_UNSPEC ? FI_WAIT_FD : type;
}

static int check_command(int command, const void *arg)
{
	if (command != FI_GETWAIT && command != FI_GETWAITOBJ)
		return -FI_ENOSYS;
	return arg ? 0 : PTRMA_FAIL(FI_EINVAL, FABRIC, "the place for the wait object is NULL");
}

static int set_control(struct fid *fid, int command, void *arg)
{
	struct ptrma_waitset *set = set_of(fid);
	int ret = check_command(command, arg);

	if (ret)
		return ret;
	if (command == FI_GETWAITOBJ) {
		*(enum fi_wait_obj *)arg = set->type;
		return 0;
	}
	ptrma_lock(&set->state);
	ret = get_wait_object(set, arg);
	ptrma_unlock(&set->state);
	return ret;
}

static bool has_members(struct ptrma_waitset *set)
{
	bool any;

	pthread_mutex_lock(&set->members_lock);
	any = !ptrma_list_empty(&set->members);
	pthread_mutex_unlock(&set->members_lock);
	return any;
}

static int set_close(struct fid *fid)
{
	struct ptrma_waitset *set = set_of(fid);

	if (set->generation == ptrma_fork_generation() && has_members(set))
		return PTRMA_FAIL(FI_EBUSY, FABRIC, "the wait set still has members");
	if (set->fabric)
		atomic_fetch_sub(&set->fabric->children, 1);
	if (set->generation != ptrma_fork_generation())
		return 0;
	if (set->has_signal_thread) {
		ptrma_lock(&set->state);
		set->closing = true;
		ptrma_cond_wake(&set->risen);
		ptrma_unlock(&set->state);
		pthread_join(set->signal_thread, NULL);
	}
	ptrma_fd_close(&set->fd);
	pthread_cond_destroy(&set->user_cond);
	pthread_mutex_destroy(&set->user_mutex);
	ptrma_lock_destroy(&set->state);
	pthread_mutex_destroy(&set->members_lock);
	free(set);
	return 0;
}

static struct fi_ops set_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = set_close,
	.bind = ptrma_no_bind,
	.control = set_control,
	.ops_open = ptrma_no_ops_open,
};

static struct fi_ops_wait set_ops = {
	.size = sizeof(struct fi_ops_wait),
	.wait = set_wait,
};

static struct ptrma_waitset *create_set(enum fi_wait_obj type)
{
	struct ptrma_waitset *set = malloc(sizeof(*set));

	if (!set)
		return NULL;
	*set = (struct ptrma_waitset){ .wait = { { FI_CLASS_WAIT, NULL, &set_fid_ops }, &set_ops },
				       .type = native_type(type),
				       .generation = ptrma_fork_generation(),
				       .fd = -1 };
	pthread_mutex_init(&set->members_lock, NULL);
	ptrma_list_init(&set->members);
	ptrma_lock_init(&set->state);
	pthread_mutex_init(&set->user_mutex, NULL);
	pthread_cond_init(&set->user_cond, NULL);
	return set;
}

int ptrma_wait_open(struct fid_fabric *fabric, struct fi_wait_attr *attr, struct fid_wait **out)
{
	struct ptrma_waitset *set;

	if (!attr || attr->flags || attr->wait_obj == FI_WAIT_NONE ||
	    attr->wait_obj == FI_WAIT_SET || attr->wait_obj > FI_WAIT_POLLFD)
		return PTRMA_FAIL(FI_EINVAL, FABRIC,
				  "a wait set needs a wait object of its own, and takes no flags");
	set = create_set(attr->wait_obj);
	if (!set)
		return -FI_ENOMEM;
	set->fabric = container_of(fabric, struct ptrma_fabric, fabric);
	atomic_fetch_add(&set->fabric->children, 1);
	*out = &set->wait;
	return 0;
}

static void join(struct ptrma_waiter *waiter, struct ptrma_waitset *set)
{
	pthread_mutex_lock(&set->members_lock);
	ptrma_list_append(&set->members, &waiter->node);
	atomic_store(&waiter->set, set);
	pthread_mutex_unlock(&set->members_lock);
}

int ptrma_waiter_open(struct ptrma_waiter *waiter, enum fi_wait_obj type, struct fid_wait *set,
		      bool (*look)(struct ptrma_waiter *waiter, bool to_sleep))
{
	if (type > FI_WAIT_POLLFD)
		return PTRMA_FAIL(FI_EINVAL, FABRIC, "unknown wait object %d", type);
	if (type == FI_WAIT_SET && (!set || set->fid.ops != &set_fid_ops))
		return PTRMA_FAIL(FI_EINVAL, FABRIC, "FI_WAIT_SET needs one of ptrma's wait sets");
	waiter->look = look;
	waiter->type = type;
	if (type == FI_WAIT_SET)
		join(waiter, set_of(&set->fid));
	return 0;
}

void ptrma_waiter_close(struct ptrma_waiter *waiter)
{
	struct ptrma_waitset *set = atomic_load(&waiter->set);

	if (!set)
		return;
	pthread_mutex_lock(&set->members_lock);
	ptrma_list_remove(&waiter->node);
	ptrma_waiter_update(waiter, false);
	pthread_mutex_unlock(&set->members_lock);
	/* The user's set may be gone by now. */
	if (waiter->type != FI_WAIT_SET)
		set_close(&set->wait.fid);
}

int ptrma_waiter_control(struct ptrma_waiter *waiter, int command, void *arg)
{
	struct ptrma_waitset *set = atomic_load(&waiter->set);
	int ret = check_command(command, arg);

	if (ret)
		return ret;
	if (command == FI_GETWAITOBJ) {
		*(enum fi_wait_obj *)arg = native_type(waiter->type);
		return 0;
	}
	if (waiter->type == FI_WAIT_NONE || waiter->type == FI_WAIT_YIELD)
		return -FI_ENODATA;
	if (!set) {
		set = create_set(waiter->type);
		if (!set)
			return -FI_ENOMEM;
		join(waiter, set);
		waiter->look(waiter, false);
	}
	return set_control(&set->wait.fid, command, arg);
}

bool ptrma_waitset_any_ready(struct fid *set)
{
	return any_ready(set_of(set));
}
