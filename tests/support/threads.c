/* SPDX-License-Identifier: MIT */
#include "threads.h"

#include <stdatomic.h>
#include <time.h>

#include "hooks.h"

/* Enough, as a rule, for the thread to fall asleep, and for a test to act before it wakes. */
#define SETTLE_MS 3
#define DELAY_MS 20

static hook_fn *real_epoll_wait;
static atomic_bool delaying;

static struct fid_cq *open_cq(struct node *node)
{
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_DATA };
	struct fid_cq *cq = NULL;

	assert_ok(fi_cq_open(node->domain, &attr, &cq, NULL));
	return cq;
}

static void open_scalable(struct node *node, size_t count, const struct node_opts *opts)
{
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE, .rx_ctx_bits = CONTEXT_BITS };
	struct fi_info *hints = node_hints(opts);

	hints->caps |= FI_NAMED_RX_CTX;
	hints->ep_attr->tx_ctx_cnt = hints->ep_attr->rx_ctx_cnt = count;
	assert_ok(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &node->info));
	fi_freeinfo(hints);
	assert_ok(fi_fabric(node->info->fabric_attr, &node->fabric, NULL));
	assert_ok(fi_domain(node->fabric, node->info, &node->domain, NULL));
	assert_ok(fi_av_open(node->domain, &av_attr, &node->av, NULL));
	assert_ok(fi_scalable_ep(node->domain, node->info, &node->ep, NULL));
	assert_ok(fi_scalable_ep_bind(node->ep, &node->av->fid, 0));
	node->reads = opts->counters & FI_READ ? node_counter(node) : NULL;
	node->writes = opts->counters & FI_WRITE ? node_counter(node) : NULL;
}

static void open_context_pair(struct contexts *contexts, size_t index, bool selective)
{
	struct context *tx = &contexts->tx[index], *rx = &contexts->rx[index];
	struct node *node = &contexts->node;

	tx->cq = node->tx_cq ? node->tx_cq : open_cq(node);
	assert_ok(fi_tx_context(node->ep, (int)index, NULL, &tx->ep, NULL));
	assert_ok(fi_ep_bind(tx->ep, &tx->cq->fid,
			     FI_TRANSMIT | (selective ? FI_SELECTIVE_COMPLETION : 0)));
	if (node->reads)
		assert_ok(fi_ep_bind(tx->ep, &node->reads->fid, FI_READ));
	if (node->writes)
		assert_ok(fi_ep_bind(tx->ep, &node->writes->fid, FI_WRITE));
	assert_ok(fi_enable(tx->ep));

	rx->cq = open_cq(node);
	assert_ok(fi_rx_context(node->ep, (int)index, NULL, &rx->ep, NULL));
	assert_ok(fi_ep_bind(rx->ep, &rx->cq->fid, FI_RECV));
	assert_ok(fi_enable(rx->ep));
}

void contexts_open(struct contexts *contexts, enum sharing sharing, size_t count,
		   const struct node_opts *opts)
{
	struct node_opts safe = opts ? *opts : (struct node_opts){ 0 };
	struct node *node = &contexts->node;

	assert_in_range(count, 1, MAX_THREADS);
	*contexts = (struct contexts){ .sharing = sharing, .count = count };
	safe.threading = FI_THREAD_SAFE;
	if (sharing == ONE_ENDPOINT) {
		node_open(node, &safe);
		for (size_t i = 0; i < count; i++) {
			contexts->tx[i] = (struct context){ node->ep, node->tx_cq };
			contexts->rx[i] = (struct context){ node->ep, node->rx_cq };
		}
		return;
	}
	open_scalable(node, count, &safe);
	if (sharing == CONTEXTS_ON_ONE_CQ)
		node->tx_cq = open_cq(node);
	for (size_t i = 0; i < count; i++)
		open_context_pair(contexts, i, safe.selective);
	assert_ok(fi_enable(node->ep));
	node->name.len = sizeof(node->name.bytes);
	assert_ok(fi_getname(&node->ep->fid, node->name.bytes, &node->name.len));
}

static void close_context(struct context *context, const struct node *node)
{
	if (context->ep)
		assert_ok(fi_close(&context->ep->fid));
	if (context->cq != node->tx_cq)
		assert_ok(fi_close(&context->cq->fid));
}

void contexts_close(struct contexts *contexts)
{
	for (size_t i = 0; contexts->sharing != ONE_ENDPOINT && i < contexts->count; i++) {
		close_context(&contexts->tx[i], &contexts->node);
		close_context(&contexts->rx[i], &contexts->node);
	}
	node_close(&contexts->node);
}

static void *run_thread(void *arg)
{
	const struct thread *thread = arg;

	thread->fn(thread->index, thread->arg);
	return NULL;
}

void threads_start(struct threads *threads, size_t count, thread_fn *fn, void *arg)
{
	assert_in_range(count, 1, MAX_THREADS);
	threads->count = count;
	for (size_t i = 0; i < count; i++) {
		struct thread *thread = &threads->at[i];

		*thread = (struct thread){ .index = i, .fn = fn, .arg = arg };
		assert_int_equal(pthread_create(&thread->id, NULL, run_thread, thread), 0);
	}
}

void threads_join(struct threads *threads)
{
	for (size_t i = 0; i < threads->count; i++)
		assert_int_equal(pthread_join(threads->at[i].id, NULL), 0);
}

void threads_run(size_t count, thread_fn *fn, void *arg)
{
	struct threads threads;

	threads_start(&threads, count, fn, arg);
	threads_join(&threads);
}

void nap(void)
{
	nanosleep(&(struct timespec){ .tv_nsec = 1 }, NULL);
}

static long wait_and_delay(long fd, long events, long count, long timeout, long e, long f)
{
	int ret = (int)real_epoll_wait(fd, events, count, timeout, e, f);

	if (ret > 0 && (int)timeout && atomic_exchange(&delaying, false))
		sleep_ms(DELAY_MS);
	return ret;
}

void progress_thread_hook(void)
{
	assert_true(hook_provider("epoll_wait", wait_and_delay, &real_epoll_wait));
}

void progress_thread_delay(void)
{
	sleep_ms(SETTLE_MS);
	delaying = true;
}

bool keep_hunting(size_t round, size_t least, unsigned int ms)
{
	static _Thread_local uint64_t start;
	struct timespec now;
	uint64_t now_ms;

	clock_gettime(CLOCK_MONOTONIC, &now);
	now_ms = now.tv_sec * UINT64_C(1000) + now.tv_nsec / 1000000;
	if (!round)
		start = now_ms;
	return round < test_rounds(least) || now_ms - start < ms;
}
