/* SPDX-License-Identifier: MIT */
/* An origin halts inside its target's memory, at a point of the test's choice. */
#include <linux/futex.h>
#include <poll.h>
#include <rdma/fi_trigger.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../support/hooks.h"
#include "../support/pair.h"

/* The victim halts when it comes to the second half. */
#define LEN (2 * KIB)
#define HALF (LEN / 2)

struct errand {
	struct name target;
	uint64_t key;
	bool atomic;
};

static struct pair p;
static struct peer victim;
static struct errand errand;

static uint8_t *second_half;
static size_t page_size;
static hook_fn *real_writev;

static void halt_at_fault(int signo)
{
	raise(SIGSTOP);
	mprotect(second_half, page_size, PROT_READ);
}

/* The kernel's copy raises no signal; it ends short at the page that it cannot read. */
static long halt_after_short_copy(long pid, long here, long count, long there, long same,
				  long flags)
{
	long moved = real_writev(pid, here, count, there, same, flags);

	raise(SIGSTOP);
	return moved;
}

/* Puts a one in, or adds one to, each word. */
static void do_errand(struct node *node, void *arg)
{
	const struct errand *job = arg;
	fi_addr_t addr = node_insert(node, &job->target);
	uint64_t *ones;
	uint8_t *pages;

	page_size = sysconf(_SC_PAGESIZE);
	pages = mmap(NULL, 2 * page_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
		     0);
	assert_true(pages != MAP_FAILED);
	second_half = pages + page_size;
	ones = (uint64_t *)(second_half - HALF);
	/* Once connected, the caller does the work itself; the progress thread takes no signal. */
	assert_ok(fi_read(node->ep, ones, 8, NULL, addr, 0, job->key, NULL));
	await(node, 1);
	for (size_t i = 0; i < LEN / 8; i++)
		ones[i] = 1;

	assert_int_equal(sigaction(SIGSEGV,
				   &(struct sigaction){ .sa_handler = halt_at_fault,
							.sa_flags = SA_RESETHAND },
				   NULL),
			 0);
	assert_int_equal(mprotect(second_half, page_size, PROT_NONE), 0);
	if (job->atomic)
		assert_ok(fi_atomic(node->ep, ones, LEN / 8, NULL, addr, 0, job->key, FI_UINT64,
				    FI_SUM, NULL));
	else
		assert_ok(fi_write(node->ep, ones, LEN, NULL, addr, 0, job->key, NULL));
	await(node, 1);
	munmap(pages, 2 * page_size);
}

static void do_hook_copy(struct node *node, void *arg)
{
	assert_true(hook_provider("process_vm_writev", halt_after_short_copy, &real_writev));
}

static uint64_t word_at(size_t offset)
{
	uint64_t word;

	peer_read(&p.target, &word, p.region.base + offset, sizeof(word));
	return word;
}

static void open_all(enum config_id id)
{
	if (under_valgrind())
		skip_test("valgrind cannot resume after a fault, and reports the bad address");
	config_use(&configs[id]);
	peer_fork(&victim);
	pair_open(&p, LEN, NULL);
}

static void halt_victim(bool atomic)
{
	int status;

	assert_pair_works(&p);
	region_zero(&p.region);
	if (!atomic)
		peer_call(&victim, do_hook_copy, NULL, 0);
	peer_open(&victim, NULL);
	errand = (struct errand){ p.target.name, p.key, atomic };
	peer_start(&victim, do_errand, &errand, sizeof(errand));
	assert_int_equal(waitpid(victim.pid, &status, WUNTRACED), victim.pid);
	assert_true(WIFSTOPPED(status));
	victim.stopped = true;
}

/* A copy or a vector loop takes its words in any order. */
static void accept_any_of_first_half(void)
{
	for (size_t offset = 0; offset < HALF; offset += 8) {
		uint64_t word = word_at(offset);

		assert_in_range(word, 0, 1);
		add_u64(p.model + offset, word);
	}
}

static void do_close_region(struct node *node, void *mr)
{
	assert_ok(fi_close(&(*(struct fid_mr **)mr)->fid));
}

static void assert_target_waits(void)
{
	assert_int_equal(poll(&(struct pollfd){ .fd = p.target.replies, .events = POLLIN }, 1, 50),
			 0);
}

static void check_killed_in_put(enum config_id id)
{
	open_all(id);
	halt_victim(false);
	if (id == CONFIG_COPY)
		assert_int_equal(word_at(HALF - 8), 1);
	accept_any_of_first_half();
	assert_region(&p.region);
	assert_pair_works(&p);

	/* The close has to wait, which shows that the victim is inside. */
	peer_start(&p.target, do_close_region, &p.region.mr, sizeof(void *));
	assert_target_waits();
	peer_kill(&victim);
	peer_finish(&p.target, &p.region.mr, sizeof(void *));
	region_register(&p.region);
	pair_write(&p, 0, LEN);
	pair_close(&p);
}

static void origin_killed_in_a_kernel_copy_holds_up_no_close(void)
{
	check_killed_in_put(CONFIG_COPY);
}

static void origin_killed_in_a_mapped_copy_holds_up_no_close(void)
{
	check_killed_in_put(CONFIG_MAPPED);
}

/* Replaces the counter's address by its value. */
static void do_close_endpoint_and_count(struct node *node, void *arg)
{
	struct fid_cntr *cntr = *(struct fid_cntr **)arg;

	assert_ok(fi_close(&node->ep->fid));
	node->ep = NULL;
	*(uint64_t *)arg = fi_cntr_read(cntr);
}

/* The victim's put succeeds, and follows the pair's own write and atomic. */
static void put_that_meets_the_close_of_an_endpoint_is_counted(void)
{
	uint64_t count;

	open_all(CONFIG_MAPPED);
	pair_set_region(&p, (struct region){ .len = LEN, .counted = true });
	halt_victim(false);
	peer_start(&p.target, do_close_endpoint_and_count, &p.region.cntr, sizeof(count));
	assert_target_waits();
	peer_continue(&victim);
	peer_finish(&victim, &errand, sizeof(errand));
	peer_finish(&p.target, &count, sizeof(count));
	assert_int_equal(count, 3);
	peer_exit(&victim);
	for (size_t offset = 0; offset < LEN; offset += 8)
		add_u64(p.model + offset, 1);
	pair_close(&p);
}

/* The pair's origin waits for the stripe itself, and the target waits on behalf of this one. */
static struct node by_frames;
static uint64_t fetched[2];

static void contend_in_vain(int ms)
{
	static const uint64_t one = 1;
	struct fi_cq_err_entry entry;
	fi_addr_t addr;

	setenv("FI_PTRMA_SHM_PATHS", "doorbell", 1);
	node_open(&by_frames, NULL);
	addr = node_insert(&by_frames, &p.target.name);
	assert_ok(fi_read(by_frames.ep, fetched, 8, NULL, addr, 0, p.key, NULL));
	await(&by_frames, 1);
	assert_ok(fi_fetch_atomic(by_frames.ep, &one, 1, NULL, &fetched[0], NULL, addr, HALF, p.key,
				  FI_UINT64, FI_SUM, NULL));
	assert_ok(fi_fetch_atomic(p.ep, &one, 1, NULL, &fetched[1], NULL, p.addr, HALF, p.key,
				  FI_UINT64, FI_SUM, NULL));
	assert_returns(fi_cq_sread(p.origin.tx_cq, &entry, 1, NULL, ms), -FI_EAGAIN);
	assert_cq_empty(by_frames.tx_cq);
}

static void assert_contenders_finish(void)
{
	uint64_t before = load_u64(p.model + HALF);

	await(&by_frames, 1);
	await(&p.origin, 1);
	assert_in_range(fetched[0], before, before + 1);
	assert_int_equal(fetched[0] + fetched[1], 2 * before + 1);
	add_u64(p.model + HALF, 2);
	node_close(&by_frames);
	pair_close(&p);
}

static void check_killed_with_stripe(enum config_id id)
{
	open_all(id);
	halt_victim(true);
	contend_in_vain(50);
	peer_kill(&victim);
	accept_any_of_first_half();
	assert_contenders_finish();
}

static void origin_killed_in_an_atomic_by_copy_frees_its_stripe(void)
{
	check_killed_with_stripe(CONFIG_COPY);
}

static void origin_killed_in_a_mapped_atomic_frees_its_stripe(void)
{
	check_killed_with_stripe(CONFIG_MAPPED);
}

/* It has read the words and not yet written them, so whoever took its stripe would be undone. */
static void stopped_holder_of_a_stripe_keeps_it_and_goes_on(void)
{
	setenv("FI_PTRMA_TIMEOUT", "1", 1);
	open_all(CONFIG_COPY);
	halt_victim(true);
	contend_in_vain(1300);
	peer_continue(&victim);
	peer_finish(&victim, &errand, sizeof(errand));
	peer_exit(&victim);
	for (size_t offset = 0; offset < LEN; offset += 8)
		add_u64(p.model + offset, 1);
	assert_contenders_finish();
}

static hook_fn *real_syscall;
static _Atomic unsigned int sleeps_for_stripes;

/* No other futex of the provider's is shared between processes. */
static long count_sleeps(long number, long word, long op, long seen, long timeout, long f)
{
	sleeps_for_stripes += number == SYS_futex && (int)op == FUTEX_WAIT;
	return real_syscall(number, word, op, seen, timeout, f);
}

/* Whoever starts it, often the progress thread, has other peers to serve. */
static void triggered_atomic_does_not_sleep_for_a_stripe(void)
{
	struct fi_triggered_context trigger = { .event_type = FI_TRIGGER_THRESHOLD };
	struct fi_msg_atomic msg = { .msg_iov = &(struct fi_ioc){ &(uint64_t){ 1 }, 1 },
				     .iov_count = 1,
				     .rma_iov_count = 1,
				     .datatype = FI_UINT64,
				     .op = FI_SUM,
				     .context = &trigger };
	struct fi_rma_ioc range = { .addr = HALF, .count = 1 };
	struct node node;

	assert_true(hook_provider("syscall", count_sleeps, &real_syscall));
	open_all(CONFIG_MAPPED);
	halt_victim(true);
	node_open(&node, &(struct node_opts){ .caps = FI_RMA | FI_ATOMIC | FI_TRIGGER });
	msg.addr = node_insert(&node, &p.target.name);
	assert_ok(fi_read(node.ep, fetched, 8, NULL, msg.addr, 0, p.key, NULL));
	await(&node, 1);
	range.key = p.key;
	msg.rma_iov = &range;
	trigger.trigger.threshold = (struct fi_trigger_threshold){ node_counter(&node), 1 };
	assert_ok(fi_atomicmsg(node.ep, &msg, FI_TRIGGER | FI_COMPLETION));
	assert_ok(fi_cntr_add(trigger.trigger.threshold.cntr, 1));
	assert_cq_empty(node.tx_cq);
	assert_int_equal(sleeps_for_stripes, 0);

	peer_kill(&victim);
	await(&node, 1);
	accept_any_of_first_half();
	add_u64(p.model + HALF, 1);
	assert_ok(fi_close(&trigger.trigger.threshold.cntr->fid));
	node_close(&node);
	pair_close(&p);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(origin_killed_in_a_kernel_copy_holds_up_no_close),
		TEST(origin_killed_in_a_mapped_copy_holds_up_no_close),
		TEST(put_that_meets_the_close_of_an_endpoint_is_counted),
		TEST(origin_killed_in_an_atomic_by_copy_frees_its_stripe),
		TEST(origin_killed_in_a_mapped_atomic_frees_its_stripe),
		TEST(stopped_holder_of_a_stripe_keeps_it_and_goes_on),
		TEST(triggered_atomic_does_not_sleep_for_a_stripe),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
