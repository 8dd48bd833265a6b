/* SPDX-License-Identifier: MIT */
/*
 * Opens the process's PSM2 endpoint, and handles fork() and exit() for it. We never close it: that
 * would wait for sleeping peers, and crashes if a message arrives meanwhile. We never finalize
 * libpsm2 either, because nobody in the process could start it again.
 */

#include "link/psm2/device.h"

#include "util/library.h"
#include "util/lock.h"
#include "util/log.h"

#include <sodium.h>
#include <stdlib.h>

/* Peers must agree on it. It keeps nobody out; the connections' tokens do. */
static const psm2_uuid_t job = "ptrma over psm2";

static pthread_once_t fork_once = PTHREAD_ONCE_INIT;
/* Guards the next three, and is taken before `lib_lock`. */
static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
static struct psm_device *own, *inherited;
static const char *failure; /* libpsm2 cannot be trusted with a second attempt */

/* Only the exiting thread uses this. */
static struct psm_device *held_at_exit;

static void on_fork(void)
{
	pthread_mutex_init(&opening, NULL);
	if (own)
		inherited = own;
	own = held_at_exit = NULL;
}

static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, on_fork);
}

/* exit() may have been called by a signal handler that interrupted us, so no wait is unbounded. */
static bool lock_when_none_connects(struct psm_device *device)
{
	const struct timespec nap = ptrma_timespec(100 * PTRMA_US);
	uint64_t deadline = ptrma_now() + PSM_CONNECT_TIME;

	while (ptrma_lock_within(&device->lib_lock, 2 * PSM_CONNECT_TIME)) {
		if (!device->connecting_peers || ptrma_now() >= deadline)
			return true;
		pthread_mutex_unlock(&device->lib_lock);
		nanosleep(&nap, NULL);
	}
	return false;
}

/*
 * libpsm2's exit handler removes its files in /dev/shm too early, before injects are delivered, and
 * a child's removes the parent's. These two run around it and undo that, while nobody connects.
 */
static void before_library_exits(void)
{
	struct psm_device *device = NULL;

	if (ptrma_lock_within(&opening, PTRMA_SECOND)) {
		device = own;
		pthread_mutex_unlock(&opening);
	}
	if (device && lock_when_none_connects(device)) {
		held_at_exit = device;
		ptrma_psm2_shm_file_save(device);
	}
	for (device = inherited; device; device = device->parent)
		ptrma_psm2_shm_file_save(device);
}

static void after_library_exits(void)
{
	for (const struct psm_device *device = inherited; device; device = device->parent)
		ptrma_psm2_shm_file_restore(device);
	if (!held_at_exit)
		return;
	ptrma_psm2_shm_file_restore(held_at_exit);
	held_at_exit->exiting = true;
	if (!held_at_exit->users)
		ptrma_psm2_shm_file_release(held_at_exit);
	pthread_mutex_unlock(&held_at_exit->lib_lock);
	held_at_exit = NULL;
}

static int load_library(struct psm_library *lib)
{
#define PSM_SYMBOL(name) { "psm2_" #name, offsetof(struct psm_library, name) },
	static const struct ptrma_symbol symbols[] = { PSM_FUNCTIONS(PSM_SYMBOL) };
#undef PSM_SYMBOL

	return ptrma_library_load("libpsm2.so.2", symbols, count_of(symbols), lib);
}

/* Returns why not, or NULL. */
static const char *open_endpoint(struct psm_device *device)
{
	const struct psm_library *lib = &device->lib;
	int major = PSM2_VERNO_MAJOR, minor = PSM2_VERNO_MINOR;
	struct psm2_ep_open_opts opts;
	psm2_epid_t epid;
	psm2_error_t err;

	/* The first psm2_init() of a process reads it, for every later user of the library too. */
	setenv("PSM2_MULTI_EP", "1", 0);
	err = lib->init(&major, &minor);
	if (err == PSM2_INTERNAL_ERR)
		return "there is no Omni-Path adapter (/dev/hfi1_0)";
	if (!err)
		err = lib->ep_open_opts_get_defaults(&opts);
	if (err)
		return lib->error_get_string(err);
	opts.affinity = PSM2_EP_OPEN_AFFINITY_SKIP;
	/* Exit handlers run in reverse order, and libpsm2 registers its own in this call. */
	atexit(after_library_exits);
	err = lib->ep_open(job, &opts, &device->ep, &epid);
	if (err == PSM2_TOO_MANY_ENDPOINTS)
		return "this process has another user of libpsm2; start it with PSM2_MULTI_EP=1";
	if (err)
		return lib->error_get_string(err);
	atexit(before_library_exits);
	/* Another user may have chosen the handler that exits. */
	lib->error_register_handler(device->ep, PSM2_ERRHANDLER_NO_HANDLER);
	device->address.epid = epid;
	randombytes_buf(&device->address.incarnation, sizeof(device->address.incarnation));
	ptrma_psm2_shm_file_find(device);
	err = ptrma_psm2_post_open(device);
	return err ? lib->error_get_string(err) : NULL;
}

static int open_own(void)
{
	struct psm_library lib;
	struct psm_device *device;
	int ret = load_library(&lib);

	if (ret)
		return ret;
	device = sodium_init() < 0 ? NULL : malloc(sizeof(*device));
	if (!device)
		return -FI_ENOMEM;
	*device = (struct psm_device){ .lib = lib,
				       .parent = inherited,
				       .lib_lock = PTHREAD_MUTEX_INITIALIZER,
				       .mailbox_lock = PTHREAD_MUTEX_INITIALIZER };
	failure = open_endpoint(device);
	if (failure)
		free(device);
	else
		own = device;
	return 0;
}

int ptrma_psm2_device_get(struct psm_device **device)
{
	int ret;

	pthread_once(&fork_once, watch_forks);
	pthread_mutex_lock(&opening);
	ret = own || failure ? 0 : open_own();
	if (failure)
		ret = PTRMA_FAIL(FI_ENODEV, DOMAIN, "libpsm2 cannot open an endpoint: %s", failure);
	*device = own;
	pthread_mutex_unlock(&opening);
	if (ret)
		return ret;
	pthread_mutex_lock(&(*device)->lib_lock);
	(*device)->users++;
	pthread_mutex_unlock(&(*device)->lib_lock);
	return 0;
}

void ptrma_psm2_device_put(struct psm_device *device)
{
	pthread_mutex_lock(&device->lib_lock);
	assert(device->users);
	if (!--device->users && device->exiting)
		ptrma_psm2_shm_file_release(device);
	pthread_mutex_unlock(&device->lib_lock);
}
