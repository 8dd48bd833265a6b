/* SPDX-License-Identifier: MIT */
#include "pinning.h"

#include <sys/resource.h>
#include <unistd.h>

#include "../support/process.h"
#include "../support/runner.h"

size_t pinned_bytes(pid_t pid)
{
	return thread_status(pid, "VmPin", 10) * KIB;
}

size_t pinned_beside_the_pool(struct peer *peer)
{
	return pinned_bytes(peer->local ? getpid() : peer->pid) -
	       stat_of_peer(peer, "slots") * stat_of_peer(peer, "slot_size");
}

static void do_limit(struct node *node, void *bytes)
{
	struct rlimit limit;

	assert_int_equal(getrlimit(RLIMIT_MEMLOCK, &limit), 0);
	limit.rlim_cur = *(size_t *)bytes < limit.rlim_max ? *(size_t *)bytes : limit.rlim_max;
	assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
}

void limit_pinning(struct peer *peer, size_t bytes)
{
	peer_call(peer, do_limit, &bytes, sizeof(bytes));
}

uint64_t by_rdma(struct pair *p)
{
	return ops_on(&p->origin, "verbs", "rdma");
}

void learn_key(struct pair *p, size_t offset)
{
	uint8_t byte;

	for (uint64_t before = by_rdma(p); by_rdma(p) == before;) {
		assert_ok(fi_read(p->ep, &byte, 1, NULL, p->addr, offset, p->key, NULL));
		await(&p->origin, 1);
	}
}

void close_after(struct pair *p, const char *link)
{
	assert_pair_works(p);
	assert_route(&p->origin, link, NULL);
	region_close(&p->region);
	node_close(&p->origin);
	peer_exit(&p->target);
}
