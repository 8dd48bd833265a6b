/* SPDX-License-Identifier: MIT */
/* Counted access and CQ data take the direct paths, and only their events go to the owner. */
#include <poll.h>
#include <rdma/fi_trigger.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "../support/hooks.h"
#include "../support/pair.h"
#include "../support/waiting.h"

#define LARGE (200 * KIB)
/* The events that one connection can have under way, as fi_ptrma(7) states. */
#define EVENTS_MAX 380

static const struct node_opts with_events = { .caps = FI_RMA | FI_ATOMIC | FI_RMA_EVENT,
					      .wait_obj = FI_WAIT_UNSPEC };
static struct pair p;

static void on_direct_paths(void (*check)(void))
{
	config_use(&configs[CONFIG_MAPPED]);
	check();
	if (!config_is_possible(&configs[CONFIG_COPY]))
		return;
	config_use(&configs[CONFIG_COPY]);
	check();
}

static void write_data(size_t len, uint64_t data)
{
	assert_ok(fi_writedata(p.ep, p.model, len, NULL, data, p.addr, 0, p.key, NULL));
}

static void assert_entry(size_t len, uint64_t data)
{
	struct fi_cq_err_entry entry = pair_remote_entry(&p);

	assert_int_equal(entry.data, data);
	assert_int_equal(entry.len, len);
}

/* The first CQ data of a connection goes in a request. It touches no region. */
static void open_pair(const struct node_opts *opts, bool has_counter)
{
	pair_open(&p, 8, opts);
	pair_set_region(&p, (struct region){ .len = LARGE, .counted = has_counter });
	p.served = true;
	write_data(0, 0);
	await(&p.origin, 1);
	assert_entry(0, 0);
}

static void close_pair(void)
{
	assert_int_equal(ops_on(&p.origin, "shm", "doorbell"), 1);
	pair_close(&p);
}

struct count {
	struct fid_cntr *cntr;
	uint64_t value;
};

static void do_read_counter(struct node *node, void *arg)
{
	struct count *count = arg;

	count->value = fi_cntr_read(count->cntr);
}

/* One read, and no wait: what is complete at its origin has been counted. */
static uint64_t counted(struct fid_cntr *cntr)
{
	struct count count = { cntr, 0 };

	peer_call(&p.target, do_read_counter, &count, sizeof(count));
	return count.value;
}

static void do_get_node(struct node *node, void *copy)
{
	*(struct node *)copy = *node;
}

static struct node owner(void)
{
	struct node node = { 0 };

	peer_call(&p.target, do_get_node, &node, sizeof(node));
	return node;
}

static void check_stopped_owner(void)
{
	static uint8_t zeros[LARGE], result[LARGE];
	struct node_opts opts = with_events;

	opts.counters = FI_REMOTE_READ | FI_REMOTE_WRITE;
	open_pair(&opts, true);
	/* Where /proc tells the origin nothing, the owner finds out that the memory is private. */
	assert_pair_works(&p);
	peer_stop(&p.target);
	for (size_t len = 8; len <= LARGE; len += LARGE - 8) {
		pair_write(&p, 0, len);
		pair_read(&p, 0, len);
		write_data(len, len);
		assert_ok(fi_atomic(p.ep, zeros, len, NULL, p.addr, 0, p.key, FI_UINT8, FI_SUM,
				    NULL));
		assert_ok(fi_fetch_atomic(p.ep, zeros, len, NULL, result, NULL, p.addr, 0, p.key,
					  FI_UINT8, FI_SUM, NULL));
		await(&p.origin, 3);
		assert_bytes(result, p.model, len);
	}
	peer_continue(&p.target);
	assert_int_equal(counted(p.region.cntr), 2 + 2 * 4);
	assert_int_equal(counted(owner().remote_writes), 1 + 1 + 2 * 3);
	assert_int_equal(counted(owner().remote_reads), 2 + 2 * 2);
	assert_entry(8, 8);
	assert_entry(LARGE, LARGE);
	close_pair();
}

static void operations_complete_while_the_owner_is_stopped(void)
{
	on_direct_paths(check_stopped_owner);
}

static void do_count(struct node *node, void *arg)
{
	const struct count *count = arg;

	assert_ok(fi_cntr_wait(count->cntr, count->value, -1));
}

static void events_wake_only_an_owner_that_watches(void)
{
	struct count count;
	uint64_t doorbells;

	config_use(&configs[CONFIG_MAPPED]);
	open_pair(&with_events, true);
	for (uint64_t round = 0; round < 2; round++) {
		doorbells = stat_of(&p.origin, "doorbells");
		for (uint64_t i = 0; i < 20; i++) {
			write_data(8, i);
			await(&p.origin, 1);
		}
		assert_int_equal(stat_of(&p.origin, "doorbells"), doorbells);
		for (uint64_t i = 0; i < 20; i++)
			assert_entry(8, i);

		count = (struct count){ p.region.cntr, 21 * (round + 1) };
		peer_start(&p.target, do_count, &count, sizeof(count));
		sleep_ms(HEAD_START_MS);
		pair_write(&p, 0, 8);
		peer_finish(&p.target, &count, sizeof(count));
	}
	close_pair();
}

static void do_await_descriptor(struct node *node, void *arg)
{
	await_readable(&node->rx_cq->fid);
}

/* The owner makes no call that polls, so only its progress thread can fetch the event. */
static void new_watcher_finds_an_event_that_woke_nobody(void)
{
	config_use(&configs[CONFIG_MAPPED]);
	open_pair(&with_events, false);
	/* Long enough for the owner's thread to be asleep again. */
	sleep_ms(HEAD_START_MS);
	for (uint64_t data = 1; data <= 2; data++) {
		write_data(8, data);
		await(&p.origin, 1);
		peer_call(&p.target, do_await_descriptor, NULL, 0);
		assert_entry(8, data);
	}
	close_pair();
}

#define BLOCK (16 * KIB)
#define BLOCKS (LARGE / BLOCK)

struct consumer {
	struct region region;
	uint8_t round;
};

/* It looks at the byte that a copy writes last. */
static void do_consume(struct node *node, void *arg)
{
	const struct consumer *consumer = arg;
	struct fi_cq_err_entry entry;

	for (size_t i = 0; i < BLOCKS; i++) {
		if (i % 2)
			assert_ok(-cq_poll(node->rx_cq, &entry));
		while (!(i % 2) &&
		       fi_cntr_read(consumer->region.cntr) <= consumer->round * BLOCKS + i)
			;
		assert_int_equal(consumer->region.base[(i + 1) * BLOCK - 1], consumer->round);
		assert_int_equal(consumer->region.base[i * BLOCK], consumer->round);
	}
}

static void check_data_first(void)
{
	open_pair(&with_events, true);
	for (size_t round = 0; round < scaled(20, 5); round++) {
		struct consumer consumer = { p.region, (uint8_t)round };

		memset(p.model, consumer.round, BLOCKS * BLOCK);
		peer_start(&p.target, do_consume, &consumer, sizeof(consumer));
		for (size_t i = 0; i < BLOCKS; i++)
			assert_ok(pair_writemsg(&p, p.model, BLOCK, i * BLOCK,
						i % 2 ? FI_REMOTE_CQ_DATA : 0, NULL));
		await(&p.origin, BLOCKS);
		peer_finish(&p.target, &consumer, sizeof(consumer));
	}
	close_pair();
}

static void polling_owner_finds_the_data(void)
{
	on_direct_paths(check_data_first);
}

static size_t take_completions(void)
{
	struct fi_cq_err_entry entry;
	size_t count = 0;

	while (fi_cq_read(p.origin.tx_cq, &entry, 1) == 1)
		count++;
	return count;
}

static void stopped_owner_holds_a_bounded_number(void)
{
	size_t done;

	config_use(&configs[CONFIG_MAPPED]);
	open_pair(&with_events, true);
	peer_stop(&p.target);
	for (size_t i = 0; i < TX_DEPTH; i++)
		assert_ok(fi_write(p.ep, p.model, 8, NULL, p.addr, 0, p.key, NULL));
	done = take_completions();
	assert_in_range(done, EVENTS_MAX / 2, EVENTS_MAX);
	/* The rest need no call by the owner. */
	peer_continue(&p.target);
	await(&p.origin, TX_DEPTH - done);
	assert_int_equal(counted(p.region.cntr), TX_DEPTH);
	close_pair();
}

/* It finds no room, although the events before it were too few to wake the owner. */
static void long_frame_gets_past_events(void)
{
	struct region other = { .len = 8 * KIB, .memory = MEMORY_PRIVATE };

	config_use(&configs[CONFIG_MAPPED]);
	open_pair(&with_events, true);
	region_open(&other, &p.target);
	/* The unread ones lie in the middle of the ring, with too little room on either side. */
	for (size_t i = 0; i < EVENTS_MAX * 7 / 10; i++) {
		pair_write(&p, 0, 8);
		if (i != EVENTS_MAX / 4)
			continue;
		assert_int_equal(counted(p.region.cntr), i + 1);
		sleep_ms(HEAD_START_MS);
	}
	assert_ok(fi_write(p.ep, other.model, other.len, NULL, p.addr, 0, other.key, NULL));
	await(&p.origin, 1);
	region_close(&other);
	pair_close(&p);
}

static void do_read_entries(struct node *node, void *count)
{
	struct fi_cq_err_entry entry;

	for (uint64_t i = 0; i < *(uint64_t *)count; i++) {
		assert_ok(-cq_next(node->rx_cq, &entry));
		assert_int_equal(entry.data, i);
	}
}

static void full_cq_holds_the_origin_back(void)
{
	uint64_t total = CQ_DEPTH + TX_DEPTH, done = CQ_DEPTH, direct;

	config_use(&configs[CONFIG_MAPPED]);
	open_pair(&with_events, false);
	for (uint64_t i = 0; i < total; i++) {
		write_data(8, i);
		if (i < CQ_DEPTH)
			await(&p.origin, 1);
	}
	for (int i = 0; i < 4; i++, sleep_ms(HEAD_START_MS))
		done += take_completions();
	assert_in_range(done, CQ_DEPTH, CQ_DEPTH + EVENTS_MAX + 2);
	peer_call(&p.target, do_read_entries, &total, sizeof(total));
	await(&p.origin, total - done);

	direct = ops_on(&p.origin, "shm", "mapped");
	for (uint64_t i = 0; i < 2; i++) {
		write_data(8, i);
		await(&p.origin, 1);
	}
	assert_true(ops_on(&p.origin, "shm", "mapped") > direct);
	pair_close(&p);
}

static void do_bind_counter(struct node *node, void *arg)
{
	struct region *region = arg;

	region->cntr = node_counter(node);
	assert_ok(fi_mr_bind(region->mr, &region->cntr->fid, FI_REMOTE_WRITE));
}

static void do_reset_counter(struct node *node, void *arg)
{
	assert_ok(fi_cntr_set(((struct region *)arg)->cntr, 0));
}

static void do_close_region(struct node *node, void *arg)
{
	assert_ok(fi_close(&((struct region *)arg)->mr->fid));
}

static void do_close_counter(struct node *node, void *arg)
{
	struct region *region = arg;

	assert_ok(fi_close(&region->cntr->fid));
	region->cntr = NULL;
	region->mr = NULL;
}

static void call_owner(peer_fn *fn)
{
	peer_call(&p.target, fn, &p.region, sizeof(p.region));
}

static void write_thrice(void)
{
	for (int i = 0; i < 3; i++)
		pair_write(&p, 0, 8);
}

/* The owner has looked at none of the events when it makes each call. */
static void check_calls_between_events(void)
{
	open_pair(&with_events, false);
	write_thrice();
	write_data(8, 1);
	await(&p.origin, 1);
	call_owner(do_bind_counter);
	write_thrice();
	assert_int_equal(counted(p.region.cntr), 3);
	write_thrice();
	call_owner(do_reset_counter);
	write_thrice();
	call_owner(do_close_region);
	assert_int_equal(counted(p.region.cntr), 3);
	assert_ok(fi_write(p.ep, p.model, 8, NULL, p.addr, 0, p.key, NULL));
	await_entry(&p.origin, NULL, FI_ENOKEY);
	call_owner(do_close_counter);
	close_pair();
}

static void bind_set_and_close_come_after_earlier_events(void)
{
	on_direct_paths(check_calls_between_events);
}

static void do_count_writes(struct node *node, void *arg)
{
	node->remote_writes = node_counter(node);
	assert_ok(fi_ep_bind(node->ep, &node->remote_writes->fid, FI_REMOTE_WRITE));
}

static void endpoints_new_counter_has_no_earlier_events(void)
{
	struct node_opts opts = with_events;

	opts.counters = FI_REMOTE_READ;
	config_use(&configs[CONFIG_MAPPED]);
	open_pair(&opts, false);
	write_thrice();
	call_owner(do_count_writes);
	write_thrice();
	assert_int_equal(counted(owner().remote_writes), 3);
	close_pair();
}

static void do_queue_reset(struct node *node, void *arg)
{
	struct fid_cntr *cntr = ((struct region *)arg)->cntr;
	struct fi_deferred_work work = { .triggering_cntr = cntr,
					 .op_type = FI_OP_CNTR_SET,
					 .op.cntr = &(struct fi_op_cntr){ cntr, 100 } };

	assert_ok(fi_control(&node->domain->fid, FI_QUEUE_WORK, &work));
	assert_ok(fi_cntr_wait(cntr, 100, -1));
}

static void deferred_set_comes_after_earlier_events(void)
{
	config_use(&configs[CONFIG_MAPPED]);
	open_pair(&with_events, true);
	write_thrice();
	call_owner(do_queue_reset);
	assert_int_equal(counted(p.region.cntr), 100);
	close_pair();
}

/* Regions without remote rights have no entry, and so no generation that an event could name. */
static void events_pass_by_regions_that_no_peer_reaches(void)
{
	struct region hidden[12];

	config_use(&configs[CONFIG_MAPPED]);
	open_pair(&with_events, false);
	for (size_t count = 1; count <= COUNT_OF(hidden); count++) {
		pair_set_region(&p, (struct region){ .len = 8 });
		for (size_t i = 0; i < count; i++) {
			hidden[i] = (struct region){ .len = 8, .access = FI_SEND, .counted = true };
			region_open(&hidden[i], &p.target);
		}
		call_owner(do_bind_counter);
		write_thrice();
		assert_int_equal(counted(p.region.cntr), 3);
		for (size_t i = 0; i < count; i++)
			region_close(&hidden[i]);
	}
	close_pair();
}

/* The last range is out of the origin's reach. */
static void operation_that_ends_in_frames_has_one_whole_event(void)
{
	struct region other = { .len = 8, .memory = MEMORY_PRIVATE, .counted = true };
	uint8_t zeros[24] = { 0 }, result[24];
	struct fi_rma_ioc ranges[3];
	const struct fi_msg_atomic msg = { &(struct fi_ioc){ zeros, sizeof(zeros) },
					   .iov_count = 1,
					   .rma_iov = ranges,
					   .rma_iov_count = 3,
					   .datatype = FI_UINT8,
					   .op = FI_SUM,
					   .data = 7 };

	config_use(&configs[CONFIG_MAPPED]);
	open_pair(&with_events, true);
	assert_int_equal(p.addr, msg.addr);
	region_open(&other, &p.target);
	ranges[0] = (struct fi_rma_ioc){ 0, 8, p.key };
	ranges[1] = (struct fi_rma_ioc){ 8, 8, p.key };
	ranges[2] = (struct fi_rma_ioc){ 0, 8, other.key };
	assert_ok(fi_fetch_atomicmsg(p.ep, &msg, &(struct fi_ioc){ result, sizeof(result) }, NULL,
				     1, FI_REMOTE_CQ_DATA));
	await(&p.origin, 1);
	assert_bytes(result, p.model, 16);
	assert_bytes(result + 16, other.model, 8);
	assert_entry(sizeof(zeros), 7);
	assert_int_equal(counted(p.region.cntr), 2);
	assert_int_equal(counted(other.cntr), 1);
	write_data(8, 8);
	await(&p.origin, 1);
	assert_entry(8, 8);
	region_close(&other);
	pair_close(&p);
}

static void first_long_write_goes_ahead_of_its_request(void)
{
	config_use(&configs[CONFIG_COPY]);
	pair_open(&p, LARGE, NULL);
	random_fill(p.model, LARGE);
	write_data(LARGE, 1);
	await(&p.origin, 1);
	assert_entry(LARGE, 1);
	assert_in_range(stat_of(&p.origin, "frames_sent"), 1, 2);
	pair_close(&p);
}

static hook_fn *real_writev;

static long stop_after_copy(long pid, long here, long count, long there, long same, long flags)
{
	long moved = real_writev(pid, here, count, there, same, flags);

	raise(SIGSTOP);
	return moved;
}

static void do_hook_copy(struct node *node, void *arg)
{
	assert_true(hook_provider("process_vm_writev", stop_after_copy, &real_writev));
}

struct errand {
	struct name target;
	uint64_t key, word;
};

static void do_errand(struct node *node, void *arg)
{
	const struct errand *errand = arg;
	fi_addr_t addr = node_insert(node, &errand->target);

	assert_ok(fi_writedata(node->ep, NULL, 0, NULL, 1, addr, 0, 0, NULL));
	await(node, 1);
	assert_ok(fi_writedata(node->ep, &errand->word, 8, NULL, 2, addr, 0, errand->key, NULL));
	await(node, 1);
}

static void do_assert_no_entry(struct node *node, void *arg)
{
	assert_cq_empty(node->rx_cq);
}

/* The owner's close waits for it, and it then dies or goes on. */
static void check_origin_between_data_and_event(bool dies)
{
	struct errand errand;
	struct peer origin;
	int status;

	config_use(&configs[CONFIG_COPY]);
	peer_fork(&origin);
	open_pair(&with_events, true);
	peer_call(&origin, do_hook_copy, NULL, 0);
	peer_open(&origin, NULL);
	add_u64(p.model, 1);
	errand = (struct errand){ p.target.name, p.key, load_u64(p.model) };
	peer_start(&origin, do_errand, &errand, sizeof(errand));
	assert_int_equal(waitpid(origin.pid, &status, WUNTRACED), origin.pid);
	origin.stopped = true;
	assert_region(&p.region);
	assert_entry(0, 1);
	assert_int_equal(counted(p.region.cntr), 0);

	peer_start(&p.target, do_close_region, &p.region, sizeof(p.region));
	assert_int_equal(poll(&(struct pollfd){ .fd = p.target.replies, .events = POLLIN }, 1, 20),
			 0);
	if (dies) {
		peer_kill(&origin);
	} else {
		peer_continue(&origin);
		peer_finish(&origin, &errand, sizeof(errand));
		peer_exit(&origin);
	}
	peer_finish(&p.target, &p.region, sizeof(p.region));
	assert_int_equal(counted(p.region.cntr), !dies);
	if (!dies)
		assert_entry(8, 2);
	peer_call(&p.target, do_assert_no_entry, NULL, 0);
	call_owner(do_close_counter);
	close_pair();
}

static void origin_that_dies_after_its_data_leaves_no_event(void)
{
	check_origin_between_data_and_event(true);
}

static void close_counts_the_access_that_it_has_waited_for(void)
{
	check_origin_between_data_and_event(false);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(operations_complete_while_the_owner_is_stopped),
		TEST(events_wake_only_an_owner_that_watches),
		TEST(new_watcher_finds_an_event_that_woke_nobody),
		TEST(polling_owner_finds_the_data),
		TEST(stopped_owner_holds_a_bounded_number),
		TEST(long_frame_gets_past_events),
		TEST(full_cq_holds_the_origin_back),
		TEST(bind_set_and_close_come_after_earlier_events),
		TEST(endpoints_new_counter_has_no_earlier_events),
		TEST(deferred_set_comes_after_earlier_events),
		TEST(events_pass_by_regions_that_no_peer_reaches),
		TEST(operation_that_ends_in_frames_has_one_whole_event),
		TEST(first_long_write_goes_ahead_of_its_request),
		TEST(origin_that_dies_after_its_data_leaves_no_event),
		TEST(close_counts_the_access_that_it_has_waited_for),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
