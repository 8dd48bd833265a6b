/* SPDX-License-Identifier: MIT */
#include "fabric.h"

#include "descriptors.h"
#include "provider.h"
#include "request.h"

#include <pthread.h>
#include <rdma/fi_cm.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

#define ENTRIES_AT_ONCE 16
#define UNTRIED 1

struct peer {
	struct fabric_name name;
	fi_addr_t address;
	atomic_int reach; /* UNTRIED, or how the first contact went */
	UT_hash_handle hh;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct fi_info *info;
static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_av *av;
static struct fid_cq *cq;
static struct fid_ep *ep;
static const struct fi_ptrma_ops_ep *ep_ops;
static struct peer *peers;

static int locate(const void *base, size_t len, struct fi_ptrma_extent *found)
{
	struct extent extent;

	if (!front->locate(base, len, &extent))
		return false;
	*found = (struct fi_ptrma_extent){ extent.fd, extent.base, extent.len, extent.offset };
	return true;
}

static int open_objects(int members, struct failure *failure)
{
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE };
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_CONTEXT };
	int ret;

	failure->step = "cannot open ptrma (FI_LOG_LEVEL=warn tells more)";
	if ((ret = provider_open_fabric(&info, &fabric)))
		return ret;
	descriptors_reserve(fabric, members);
	if ((ret = fi_domain(fabric, info, &domain, NULL)) ||
	    (ret = fi_ptrma_mem_source(domain, locate)) ||
	    (ret = fi_av_open(domain, &av_attr, &av, NULL)) ||
	    (ret = fi_cq_open(domain, &cq_attr, &cq, NULL)) ||
	    (ret = fi_endpoint(domain, info, &ep, NULL)) || (ret = fi_ep_bind(ep, &av->fid, 0)) ||
	    (ret = fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_SELECTIVE_COMPLETION)))
		return ret;
	ep_ops = fi_ptrma_ops(&ep->fid, FI_PTRMA_EP_OPS);
	return fi_enable(ep);
}

#define CLOSE(object)                             \
	do {                                      \
		if (object)                       \
			fi_close(&(object)->fid); \
		(object) = NULL;                  \
	} while (0)

void fabric_close(void)
{
	struct peer *peer = peers;

	HASH_CLEAR(hh, peers);
	for (struct peer *next; peer; peer = next) {
		next = peer->hh.next;
		free(peer);
	}
	CLOSE(ep);
	CLOSE(cq);
	CLOSE(av);
	CLOSE(domain);
	CLOSE(fabric);
	if (info)
		fi_freeinfo(info);
	info = NULL;
}

int fabric_open(int members, struct fabric_name *own, struct failure *failure)
{
	size_t len = sizeof(own->bytes);
	int ret = 0;

	pthread_mutex_lock(&lock);
	if (!ep && (ret = open_objects(members, failure))) {
		if (fabric &&
		    !fi_ptrma_setting_error(fabric, failure->cause, sizeof(failure->cause)))
			failure->step = "cannot open ptrma";
		fabric_close();
	}
	pthread_mutex_unlock(&lock);
	if (ret)
		return ret;
	failure->step = "cannot name the endpoint";
	memset(own, 0, sizeof(*own));
	return fi_getname(&ep->fid, own->bytes, &len);
}

static int add_peer(const struct fabric_name *name, struct peer **out)
{
	struct peer *peer = calloc(1, sizeof(*peer));

	if (!peer)
		return -FI_ENOMEM;
	peer->name = *name;
	peer->reach = UNTRIED;
	if (fi_av_insert(av, name->bytes, 1, &peer->address, 0, NULL) != 1) {
		free(peer);
		return -FI_EADDRNOTAVAIL;
	}
	HASH_ADD(hh, peers, name, sizeof(*name), peer);
	if (!peer->hh.tbl) {
		free(peer);
		return -FI_ENOMEM;
	}
	descriptors_reserve(fabric, (int)HASH_COUNT(peers));
	*out = peer;
	return 0;
}

static int find_peer(const struct fabric_name *name, struct peer **peer)
{
	int ret = 0;

	pthread_mutex_lock(&lock);
	HASH_FIND(hh, peers, name, sizeof(*name), *peer);
	if (!*peer)
		ret = add_peer(name, peer);
	pthread_mutex_unlock(&lock);
	return ret;
}

int fabric_address(const struct fabric_name *name, fi_addr_t *address)
{
	struct peer *peer;
	int ret = find_peer(name, &peer);

	if (!ret)
		*address = peer->address;
	return ret;
}

void fabric_check_descriptors(void)
{
	pthread_mutex_lock(&lock);
	descriptors_check(fabric);
	pthread_mutex_unlock(&lock);
}

int fabric_reach(struct fid_ptrma_win *win, const struct fabric_name *name)
{
	struct fi_ptrma_lock_state state = { .size = sizeof(state) };
	struct peer *peer;
	int ret = find_peer(name, &peer);

	if (ret || (ret = peer->reach) != UNTRIED || !win)
		return ret;
	ret = fi_ptrma_lock_query(win, peer->address, &state);
	/*
	 * A timeout or an unreachable host is remembered, as trying again could take
	 * FI_PTRMA_TIMEOUT. Any other failure may be temporary.
	 */
	if (!ret || ret == -FI_ETIMEDOUT || ret == -FI_EHOSTUNREACH)
		peer->reach = ret;
	return ret;
}

int fabric_open_window(const struct fi_ptrma_win_attr *attr, struct fid_ptrma_win **win)
{
	return fi_ptrma_win_open(ep, attr, win, NULL);
}

bool fabric_serve(void)
{
	return ep_ops->progress(ep) > 0;
}

bool fabric_statistics(char *json, size_t len)
{
	bool written;

	pthread_mutex_lock(&lock);
	written = ep && !fi_ptrma_stats(ep, json, &len);
	pthread_mutex_unlock(&lock);
	return written;
}

/* A program may exit with windows open. */
static void clean_up_at_exit(int status, void *unused)
{
	if (ep)
		provider_clean_up();
}

/*
 * A later destructor may still free a window. An exit handler that is registered now runs after all
 * destructors.
 */
__attribute__((destructor)) static void register_clean_up(void)
{
	if (ep)
		on_exit(clean_up_at_exit, NULL);
}

/*
 * Only a request's operations have a context. If any other operation fails, the flush reports it.
 */
static void empty_cq(bool sets_aside)
{
	struct fi_cq_entry entries[ENTRIES_AT_ONCE];
	ssize_t count;

	do {
		struct fi_cq_err_entry error = { 0 };

		count = fi_cq_read(cq, entries, ENTRIES_AT_ONCE);
		for (ssize_t i = 0; i < count; i++) {
			if (sets_aside)
				request_set_op_aside(entries[i].op_context);
			else
				request_end_op(entries[i].op_context, 0);
		}
		if (count == -FI_EAVAIL && fi_cq_readerr(cq, &error, 0) == 1 && error.op_context)
			request_end_op(error.op_context, -error.err);
	} while (count == ENTRIES_AT_ONCE || count == -FI_EAVAIL);
}

void fabric_poll(void)
{
	requests_end_ops_set_aside();
	empty_cq(false);
}

void fabric_make_room(void)
{
	empty_cq(true);
}
