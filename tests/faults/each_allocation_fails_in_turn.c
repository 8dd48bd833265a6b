/* SPDX-License-Identifier: MIT */
/*
 * Each call of the provider for memory, a mapping, a thread or a descriptor fails in turn. The step
 * that it belongs to gives an error or does without, succeeds when repeated, and leaves nothing.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <rdma/fi_tagged.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "../support/connected.h"
#include "../support/hooks.h"
#include "../support/pair.h"
#include "../support/process.h"
#include "../support/sandbox.h"

#define KEY 0x55
#define WINDOW_KEY 0x56
#define LEN (40 * KIB)

static atomic_long calls_left = -1;
static const char *_Atomic failed_call;
static atomic_bool blamed;

/* The function, what it returns on failure, its errno, and whether this use of it can fail. */
#define CALLS(X)                                \
	X(malloc, 0, ENOMEM, true)              \
	X(calloc, 0, ENOMEM, true)              \
	X(realloc, 0, ENOMEM, true)             \
	X(reallocarray, 0, ENOMEM, true)        \
	X(aligned_alloc, 0, ENOMEM, true)       \
	X(posix_memalign, ENOMEM, ENOMEM, true) \
	X(strdup, 0, ENOMEM, true)              \
	X(fi_dupinfo, 0, ENOMEM, true)          \
	X(getifaddrs, -1, ENOMEM, true)         \
	X(mmap, -1, ENOMEM, true)               \
	X(mremap, -1, ENOMEM, true)             \
	X(ftruncate, -1, ENOSPC, true)          \
	X(fallocate, -1, ENOSPC, (int)b == 0)   \
	X(pthread_create, EAGAIN, EAGAIN, true) \
	X(memfd_create, -1, EMFILE, true)       \
	X(open, -1, EMFILE, true)               \
	X(fopen, 0, EMFILE, true)               \
	X(socket, -1, EMFILE, true)             \
	X(accept4, -1, EMFILE, true)            \
	X(eventfd, -1, EMFILE, true)            \
	X(timerfd_create, -1, EMFILE, true)     \
	X(epoll_create1, -1, EMFILE, true)      \
	X(epoll_ctl, -1, ENOSPC, (int)b == EPOLL_CTL_ADD)

#define DEFINE_HOOK(name, failure, error, can_fail)                             \
	static hook_fn *real_##name;                                            \
	static long fail_##name(long a, long b, long c, long d, long e, long f) \
	{                                                                       \
		if (!(can_fail) || calls_left-- != 0)                           \
			return real_##name(a, b, c, d, e, f);                   \
		failed_call = #name;                                            \
		errno = error;                                                  \
		return failure;                                                 \
	}
#define INSTALL_HOOK(name, ...) hook_provider(#name, fail_##name, &real_##name);

CALLS(DEFINE_HOOK)

/* libfabric has only FI_ENODATA for fi_getinfo(), and a caller sees only that it was hung up on. */
static bool tells_of_a_lack(long ret)
{
	return ret == -FI_ENOMEM || ret == -FI_EMFILE || ret == -FI_ENOSPC || ret == -FI_ENODATA ||
	       ret == -FI_ECONNRESET;
}

/* One failure may explain one error. */
#define STEP(call)                                                                              \
	do {                                                                                    \
		long ret_ = (call);                                                             \
		if (ret_ &&                                                                     \
		    (!failed_call || !tells_of_a_lack(ret_) || atomic_exchange(&blamed, true))) \
			assert_returns(ret_, 0);                                                \
		if (ret_)                                                                       \
			assert_ok(call);                                                        \
	} while (0)

static const struct node_opts opts = { .caps = FI_RMA | FI_ATOMIC | FI_TAGGED };

/* Of the process whose calls fail. */
static struct node node;
static struct fid_mr *mr;
static struct fid_ptrma_win *win;
static void *memory;

static int insert(const struct name *name, fi_addr_t *addr)
{
	return fi_av_insert(node.av, name->bytes, 1, addr, 0, NULL) == 1 ? 0 : -FI_ENOMEM;
}

static void set_up(void)
{
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_DATA, .wait_obj = FI_WAIT_FD };
	struct fi_cntr_attr cntr_attr = { .wait_obj = FI_WAIT_MUTEX_COND };
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE };
	struct fi_info *hints = node_hints(&opts);

	node = (struct node){ .name.len = sizeof(node.name.bytes) };
	STEP(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &node.info));
	fi_freeinfo(hints);
	STEP(fi_fabric(node.info->fabric_attr, &node.fabric, NULL));
	STEP(fi_domain(node.fabric, node.info, &node.domain, NULL));
	STEP(fi_av_open(node.domain, &av_attr, &node.av, NULL));
	STEP(fi_cq_open(node.domain, &cq_attr, &node.tx_cq, NULL));
	STEP(fi_cq_open(node.domain, &cq_attr, &node.rx_cq, NULL));
	STEP(fi_cntr_open(node.domain, &cntr_attr, &node.writes, NULL));
	STEP(fi_endpoint(node.domain, node.info, &node.ep, NULL));
	STEP(fi_ep_bind(node.ep, &node.av->fid, 0));
	STEP(fi_ep_bind(node.ep, &node.tx_cq->fid, FI_TRANSMIT));
	STEP(fi_ep_bind(node.ep, &node.rx_cq->fid, FI_RECV));
	STEP(fi_ep_bind(node.ep, &node.writes->fid, FI_WRITE));
	STEP(fi_enable(node.ep));
	assert_ok(fi_getname(&node.ep->fid, node.name.bytes, &node.name.len));
	STEP(fi_ptrma_mem_alloc(node.domain, LEN, &memory));
	STEP(fi_mr_reg(node.domain, memory, LEN, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0, &mr,
		       NULL));
}

static void tear_down(void)
{
	if (win)
		assert_ok(fi_close(&win->fid));
	win = NULL;
	assert_ok(fi_close(&mr->fid));
	assert_ok(fi_ptrma_mem_free(node.domain, memory));
	node_close(&node);
}

static int finished(struct fid_cq *cq, ssize_t posted)
{
	struct fi_cq_err_entry entry;

	return posted ? (int)posted : -cq_next(cq, &entry);
}

/* A process that lacks nothing. */
static struct peer partner;
static struct region partner_region;

static void call_out(void)
{
	static uint8_t back[LEN], zeroes[LEN];
	const uint64_t key = partner_region.key;
	fi_addr_t addr;

	STEP(insert(&partner.name, &addr));
	random_fill(partner_region.model, LEN);
	STEP(finished(node.tx_cq,
		      fi_write(node.ep, partner_region.model, LEN, NULL, addr, 0, key, NULL)));
	STEP(finished(node.tx_cq, fi_fetch_atomic(node.ep, zeroes, LEN, NULL, back, NULL, addr, 0,
						  key, FI_UINT8, FI_SUM, NULL)));
	assert_bytes(back, partner_region.model, LEN);
	assert_region(&partner_region);
}

struct visit {
	struct name to;
	uint64_t value;
	bool message;
	int ret;
};

static void do_visit(struct node *own, void *arg)
{
	struct visit *visit = arg;
	fi_addr_t addr = node_insert(own, &visit->to);

	visit->ret = finished(
		own->tx_cq,
		visit->message ? fi_tsend(own->ep, &visit->value, 8, NULL, addr, 0, NULL)
			       : fi_write(own->ep, &visit->value, 8, NULL, addr, 0, KEY, NULL));
	assert_ok(fi_av_remove(own->av, &addr, 1, 0));
}

static int be_visited(uint64_t value, bool message)
{
	struct visit visit = { node.name, value, message, 0 };

	peer_call(&partner, do_visit, &visit, sizeof(visit));
	return visit.ret;
}

static void be_called(void)
{
	uint64_t value = random_u64(), received = 0;

	STEP(be_visited(value, false));
	STEP(be_visited(value, true));
	STEP(finished(node.rx_cq,
		      fi_trecv(node.ep, &received, 8, NULL, FI_ADDR_UNSPEC, 0, 0, NULL)));
	assert_true(load_u64(memory) == value && received == value);
}

/* An unlock that fails costs the connection, and so counts as the holder's death. */
static int run_epoch(fi_addr_t self, uint64_t value)
{
	int ret = fi_ptrma_lock(win, self, FI_PTRMA_EXCLUSIVE | FI_PTRMA_RECOVER, NULL), unlocked;

	if (ret)
		return ret;
	ret = finished(node.tx_cq, fi_write(node.ep, &value, 8, NULL, self, 0, WINDOW_KEY, NULL));
	unlocked = fi_ptrma_unlock(win, self, 0, NULL);
	return ret ? ret : unlocked;
}

static void use_a_window(void)
{
	fi_addr_t self;
	const struct fi_ptrma_win_attr attr = {
		.size = sizeof(attr), .key = WINDOW_KEY, .len = 8, .members = &self, .count = 1
	};
	uint64_t value = random_u64();

	STEP(insert(&node.name, &self));
	STEP(fi_ptrma_win_open(node.ep, &attr, &win, NULL));
	STEP(run_epoch(self, value));
	assert_true(load_u64(fi_ptrma_win_base(win)) == value);
}

/* Both ends are in this process. Whichever fails, each hears how the attempt has ended. */
static int try_to_connect(struct fi_info *info, const struct name *name)
{
	struct fid_ep *ends[2] = { NULL, NULL };
	int open_ends = 1, connected = 0, ret = 0;

	STEP(fi_endpoint(node.domain, info, &ends[0], NULL));
	assert_ok(fi_ep_bind(ends[0], &node.eq->fid, 0));
	STEP(fi_connect(ends[0], name->bytes, NULL, 0));
	while (open_ends) {
		struct cm_event event = cm_next(&node);

		if (event.err || event.type == FI_SHUTDOWN) {
			open_ends--;
		} else if (event.type == FI_CONNECTED) {
			if (++connected == 2)
				assert_ok(fi_shutdown(ends[0], 0));
		} else {
			if (ends[1])
				assert_ok(fi_close(&ends[1]->fid));
			STEP(fi_endpoint(node.domain, event.info, &ends[1], NULL));
			fi_freeinfo(event.info);
			assert_ok(fi_ep_bind(ends[1], &node.eq->fid, 0));
			ret = fi_accept(ends[1], NULL, 0);
			open_ends = ret ? 1 : 2;
			if (ret)
				assert_ok(fi_shutdown(ends[0], 0));
		}
	}
	for (size_t i = 0; i < COUNT_OF(ends); i++)
		assert_ok(ends[i] ? fi_close(&ends[i]->fid) : 0);
	return connected == 2 ? 0 : -FI_ENOMEM;
}

static void connect_two_endpoints(void)
{
	struct fi_info *hints = node_hints(&(struct node_opts){ .type = FI_EP_MSG }), *info;
	struct name name = { .len = sizeof(name.bytes) };

	STEP(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info));
	fi_freeinfo(hints);
	STEP(fi_eq_open(node.fabric, &(struct fi_eq_attr){ .wait_obj = FI_WAIT_UNSPEC }, &node.eq,
			NULL));
	STEP(fi_passive_ep(node.fabric, info, &node.pep, NULL));
	assert_ok(fi_pep_bind(node.pep, &node.eq->fid, 0));
	STEP(fi_listen(node.pep));
	assert_ok(fi_getname(&node.pep->fid, name.bytes, &name.len));
	if (try_to_connect(info, &name)) {
		assert_non_null(failed_call);
		assert_ok(try_to_connect(info, &name));
	}
	fi_freeinfo(info);
}

static void fail_each_call(enum config_id id, void (*use)(void))
{
	size_t descriptors, errors = 0;
	long turn = 0;

	config_use(&configs[id]);
	peer_fork(&partner);
	peer_open(&partner, &opts);
	partner_region = (struct region){ .len = LEN };
	region_open(&partner_region, &partner);
	CALLS(INSTALL_HOOK)
	assert_true(real_calloc && real_mmap && real_pthread_create && real_socket);
	descriptors = descriptor_count();
	do {
		failed_call = NULL;
		blamed = false;
		fprintf(stderr, "call %ld fails\n", turn);
		calls_left = turn++;
		set_up();
		use();
		tear_down();
		calls_left = -1;
		errors += blamed;
		assert_int_equal(descriptor_count(), descriptors);
		assert_int_equal(mapping_count("memfd:ptrma-"), 0);
	} while (failed_call);
	assert_true(errors > 20);
	region_close(&partner_region);
	peer_exit(&partner);
}

static void origin_on_mapped_memory(void)
{
	fail_each_call(CONFIG_MAPPED, call_out);
}

static void origin_on_private_memory(void)
{
	fail_each_call(CONFIG_COPY, call_out);
}

static void origin_over_tcp(void)
{
	fail_each_call(CONFIG_TCP4, call_out);
}

static void target_over_shm(void)
{
	fail_each_call(CONFIG_MAPPED, be_called);
}

static void target_over_tcp(void)
{
	fail_each_call(CONFIG_TCP4, be_called);
}

static void connected_over_shm(void)
{
	fail_each_call(CONFIG_MAPPED, connect_two_endpoints);
}

static void connected_over_tcp(void)
{
	fail_each_call(CONFIG_TCP4, connect_two_endpoints);
}

static void window_with_the_default_links(void)
{
	fail_each_call(CONFIG_DEFAULT, use_a_window);
}

/* With one port for a whole job, a neighbour listens where the other host's endpoint would. */
static void failed_call_does_not_make_another_host_this_one(void)
{
	const struct node_opts by_address = { .addr_format = FI_SOCKADDR_IN, .host = "0.0.0.0" };
	struct sockaddr_in *remote = (struct sockaddr_in *)partner.name.bytes;
	/* At first none fails, so that every later turn makes the same calls. */
	long turn = -1;
	fi_addr_t addr;

	enter_namespaces(CLONE_NEWNET);
	shell("ip link set lo up");
	unsetenv("FI_PTRMA_IFACE");
	peer_fork(&partner);
	peer_open(&partner, &by_address);
	assert_int_equal(listeners_of(&partner, AF_INET).at[0].in.sin_addr.s_addr, INADDR_ANY);
	CALLS(INSTALL_HOOK)
	node_open(&node, &by_address);
	addr = node_insert(&node, &partner.name);
	assert_ok(finished(node.tx_cq, fi_read(node.ep, NULL, 0, NULL, addr, 0, 0, NULL)));

	assert_int_equal(inet_pton(AF_INET, "192.0.2.1", &remote->sin_addr), 1);
	addr = node_insert(&node, &partner.name);
	do {
		failed_call = NULL;
		calls_left = turn++;
		assert_true(finished(node.tx_cq,
				     fi_read(node.ep, NULL, 0, NULL, addr, 0, 0, NULL)) < 0);
		calls_left = -1;
	} while (failed_call || !turn);
	node_close(&node);
	peer_exit(&partner);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(origin_on_mapped_memory),
		TEST(origin_on_private_memory),
		TEST(origin_over_tcp),
		TEST(target_over_shm),
		TEST(target_over_tcp),
		TEST(connected_over_shm),
		TEST(connected_over_tcp),
		TEST(window_with_the_default_links),
		TEST(failed_call_does_not_make_another_host_this_one),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
