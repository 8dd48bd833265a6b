/* SPDX-License-Identifier: MIT */
/* The locks that make one atomic domain. */

#include "local/process.h"
#include "unit.h"
#include "util/memory.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define SPAN PTRMA_STRIPE_SPAN
#define LAP (PTRMA_STRIPE_COUNT * SPAN)
/* A sleeper that nobody wakes meets the watchdog first. */
#define FOR_EVER (2 * WATCHDOG_SECONDS * PTRMA_SECOND)

enum {
	ALICE = PTRMA_HOLDER_OWNER + 1,
	BOB
};

static struct ptrma_stripes *stripes;

static int set_up(void **state)
{
	stripes = mmap(NULL, sizeof(*stripes), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
		       -1, 0);
	return stripes == MAP_FAILED;
}

static int tear_down(void **state)
{
	return munmap(stripes, sizeof(*stripes));
}

static bool try_lock(uint64_t addr, uint64_t len, uint32_t holder)
{
	return ptrma_stripes_lock(stripes, addr, len, holder, 0);
}

static size_t held(void)
{
	size_t count = 0;

	for (size_t i = 0; i < PTRMA_STRIPE_COUNT; i++)
		count += stripes->stripe[i].word != 0;
	return count;
}

static void a_stripe_covers_its_span_and_no_more(void **state)
{
	assert_true(try_lock(SPAN, SPAN, ALICE));
	assert_int_equal(held(), 1);
	assert_false(try_lock(SPAN, 1, BOB));
	assert_false(try_lock(2 * SPAN - 1, 1, BOB));
	assert_true(try_lock(SPAN - 1, 1, BOB));
	assert_true(try_lock(2 * SPAN, 1, BOB));
	ptrma_stripes_unlock(stripes, SPAN, SPAN);
	assert_true(try_lock(SPAN, 1, BOB));
}

/* The owner's threads all have one name. */
static void a_holder_excludes_itself(void **state)
{
	assert_true(try_lock(0, 8, PTRMA_HOLDER_OWNER));
	assert_false(try_lock(0, 8, PTRMA_HOLDER_OWNER));
}

static void an_element_across_two_takes_both_or_neither(void **state)
{
	const uint64_t borders[] = { SPAN, LAP };

	for (size_t i = 0; i < count_of(borders); i++) {
		assert_true(try_lock(borders[i] - 4, 8, ALICE));
		assert_false(try_lock(borders[i] - 1, 1, BOB));
		assert_false(try_lock(borders[i], 1, BOB));
		ptrma_stripes_unlock(stripes, borders[i] - 4, 8);
		assert_int_equal(held(), 0);

		for (uint64_t side = borders[i] - 1; side <= borders[i]; side++) {
			assert_true(try_lock(side, 1, BOB));
			assert_false(try_lock(borders[i] - 4, 8, ALICE));
			assert_int_equal(held(), 1);
			ptrma_stripes_unlock(stripes, side, 1);
		}
	}
}

static void patience_runs_out(void **state)
{
	uint64_t start = ptrma_now();

	assert_true(try_lock(SPAN, 8, ALICE));
	assert_false(ptrma_stripes_lock(stripes, SPAN - 4, 8, BOB, 5 * PTRMA_MS));
	assert_true(ptrma_now() - start >= 5 * PTRMA_MS);
	assert_int_equal(held(), 1);
	ptrma_stripes_unlock(stripes, SPAN, 8);
	assert_int_equal(held(), 0);
}

struct worker {
	pthread_t thread;
	uint64_t addr, len;
	unsigned int rounds, done;
	uint32_t holder;
};

/* One for each of the first two stripes, and guarded by it. */
static unsigned int sums[2];

static void *work(void *arg)
{
	struct worker *worker = arg;

	for (; worker->done < worker->rounds; worker->done++) {
		if (!ptrma_stripes_lock(stripes, worker->addr, worker->len, worker->holder,
					FOR_EVER))
			break;
		for (uint64_t i = worker->addr / SPAN; i * SPAN < worker->addr + worker->len; i++) {
			unsigned int before = sums[i];

			/* So that others meet a held stripe even on one CPU. */
			if (worker->done % 256 == 255)
				usleep(50);
			sums[i] = before + 1;
		}
		ptrma_stripes_unlock(stripes, worker->addr, worker->len);
	}
	return NULL;
}

static void start(struct worker *worker, uint64_t addr, uint64_t len, unsigned int rounds)
{
	*worker = (struct worker){ .addr = addr, .len = len, .rounds = rounds, .holder = BOB };
	assert_int_equal(pthread_create(&worker->thread, NULL, work, worker), 0);
}

static void finish(struct worker *worker)
{
	pthread_join(worker->thread, NULL);
	assert_int_equal(worker->done, worker->rounds);
}

/* A waiter marks the word just before it sleeps. */
static void await_sleeper(size_t stripe, uint32_t holder)
{
	while (stripes->stripe[stripe].word == holder)
		sched_yield();
}

static void one_unlock_lets_every_sleeper_through(void **state)
{
	struct worker workers[4];

	assert_true(try_lock(0, 8, ALICE));
	for (size_t i = 0; i < count_of(workers); i++)
		start(&workers[i], 0, 8, 1);
	await_sleeper(0, ALICE);
	/* Gives the others time to sleep too; the outcome is the same without. */
	usleep(10000);
	ptrma_stripes_unlock(stripes, 0, 8);
	for (size_t i = 0; i < count_of(workers); i++)
		finish(&workers[i]);
	assert_int_equal(held(), 0);
}

static void contended_sums_are_exact(void **state)
{
	const uint64_t addrs[] = { 0, SPAN - 4, SPAN - 4, SPAN };
	const unsigned int rounds = 20000;
	struct worker workers[count_of(addrs)];

	sums[0] = sums[1] = 0;
	for (size_t i = 0; i < count_of(workers); i++)
		start(&workers[i], addrs[i], 8, rounds);
	for (size_t i = 0; i < count_of(workers); i++)
		finish(&workers[i]);
	assert_int_equal(sums[0], 3 * rounds);
	assert_int_equal(sums[1], 3 * rounds);
	assert_int_equal(held(), 0);
}

static void recovery_frees_only_what_the_dead_held(void **state)
{
	struct worker waiter;
	pid_t child = fork();
	int status;

	assert_true(child >= 0);
	if (!child) {
		if (try_lock(SPAN - 4, 8, ALICE) && try_lock(LAP - 8, 8, ALICE))
			raise(SIGKILL);
		_exit(1);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_true(WIFSIGNALED(status));
	assert_true(try_lock(5 * SPAN, 8, BOB));
	assert_int_equal(held(), 4);

	start(&waiter, 0, 8, 1);
	await_sleeper(0, ALICE);
	ptrma_stripes_recover(stripes, ALICE);
	finish(&waiter);
	assert_int_equal(held(), 1);
	assert_false(try_lock(5 * SPAN, 8, ALICE));
}

static bool can_read(uint64_t addr)
{
	static const _Atomic uint64_t wide = 0x0123456789abcdef;
	static const _Atomic uint32_t narrow = 0xfedcba98;
	uint64_t value;

	if (!ptrma_stripe_read(stripes, addr, (const void *)&wide, 8, &value))
		return false;
	assert_int_equal(value, 0x0123456789abcdef);
	assert_true(ptrma_stripe_read(stripes, addr, (const void *)&narrow, 4, &value));
	assert_int_equal(value, 0xfedcba98);
	return true;
}

static void a_hold_keeps_readers_from_all_its_stripes(void **state)
{
	_Atomic uint32_t *word;

	assert_true(try_lock(LAP - 4, SPAN + 8, ALICE));
	for (uint64_t i = 0; i < 5; i++)
		assert_int_equal(can_read(LAP - 2 * SPAN + i * SPAN), i == 0 || i == 4);
	ptrma_stripes_unlock(stripes, LAP - 4, SPAN + 8);
	for (uint64_t i = 0; i < 5; i++)
		assert_true(can_read(LAP - 2 * SPAN + i * SPAN));

	/* This holder writes whole elements, and an attempt that fails writes nothing. */
	word = ptrma_stripe_try(stripes, SPAN, BOB);
	assert_non_null(word);
	assert_false(try_lock(SPAN - 4, 8, ALICE));
	assert_true(can_read(0) && can_read(SPAN));
	ptrma_stripe_release(word);
}

static struct {
	_Atomic uint32_t *halves;
	size_t page;
} trap;

/* A whole hold, of which the reader is going to see only the first half. */
static void hold_during_the_load(int signo)
{
	mprotect((void *)trap.halves, trap.page, PROT_READ | PROT_WRITE);
	if (try_lock(0, 8, ALICE)) {
		trap.halves[0] = 1;
		ptrma_stripes_unlock(stripes, 0, 8);
	}
}

/* The reader's load of the element faults, which puts a hold between its looks at the number. */
static void a_read_that_a_hold_overtakes_is_refused(void **state)
{
	struct sigaction before;
	uint64_t value;

#ifdef __SANITIZE_THREAD__
	skip();
#endif
	if (getenv("PTRMA_TEST_VALGRIND"))
		skip();
	trap.page = (size_t)sysconf(_SC_PAGESIZE);
	trap.halves = mmap(NULL, trap.page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert_true(trap.halves != MAP_FAILED);
	sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = hold_during_the_load }, &before);
	assert_false(ptrma_stripe_read(stripes, 0, (void *)trap.halves, 8, &value));
	sigaction(SIGSEGV, &before, NULL);
	assert_int_equal(trap.halves[0], 1);
	assert_true(can_read(0));
	munmap((void *)trap.halves, trap.page);
}

/* It stops after each half, and after each hold. */
static _Noreturn void write_in_halves(volatile uint32_t *halves)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	for (uint32_t value = 1; try_lock(0, 8, ALICE); value++) {
		for (int i = 0; i < 2; i++) {
			halves[i] = value;
			raise(SIGSTOP);
		}
		ptrma_stripes_unlock(stripes, 0, 8);
		raise(SIGSTOP);
	}
	_exit(1);
}

static void a_word_that_is_written_in_parts_is_never_read_torn(void **state)
{
	uint32_t *halves = mmap(NULL, 8, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	uint64_t value;
	pid_t child;

	assert_true(halves != MAP_FAILED);
	child = fork();
	assert_true(child >= 0);
	if (!child)
		write_in_halves(halves);
	for (uint64_t step = 1; step <= 7; step++) {
		int status;

		if (step > 1)
			kill(child, SIGCONT);
		assert_int_equal(waitpid(child, &status, WUNTRACED), child);
		assert_true(WIFSTOPPED(status));
		assert_int_equal(ptrma_stripe_read(stripes, 0, halves, 8, &value), step % 3 == 0);
		if (step % 3 == 0)
			assert_int_equal(value, step / 3 << 32 | step / 3);
	}

	/* It dies between two halves. The reader's own hold then puts the number right. */
	kill(child, SIGKILL);
	assert_int_equal(waitpid(child, NULL, 0), child);
	ptrma_stripes_recover(stripes, ALICE);
	for (int round = 0; round < 2; round++) {
		assert_true(try_lock(0, 8, BOB));
		assert_false(can_read(0));
		ptrma_stripes_unlock(stripes, 0, 8);
		assert_true(can_read(0));
	}
	munmap(halves, 8);
}

static void peers_get_names_of_their_own(void **state)
{
	uint32_t first = ptrma_process()->new_holder(), second = ptrma_process()->new_holder();

	assert_true(first > PTRMA_HOLDER_OWNER && second > PTRMA_HOLDER_OWNER);
	assert_int_not_equal(first, second);
}

static void a_process_has_one_set_which_peers_map(void **state)
{
	struct ptrma_stripes *own, *again, *mapped;
	int fd, fd_again;

	assert_int_equal(ptrma_process()->own_stripes(&own, &fd), 0);
	assert_int_equal(ptrma_process()->own_stripes(&again, &fd_again), 0);
	assert_ptr_equal(own, again);
	assert_int_equal(fd, fd_again);
	mapped = ptrma_memfd_map(fd, sizeof(*mapped));
	assert_non_null(mapped);
	assert_true(ptrma_stripes_lock(mapped, 0, 8, ALICE, 0));
	assert_false(ptrma_stripes_lock(own, 0, 8, PTRMA_HOLDER_OWNER, 0));
	ptrma_stripes_unlock(mapped, 0, 8);
	munmap(mapped, sizeof(*mapped));
}

static void a_forked_child_gets_a_new_set(void **state)
{
	struct ptrma_stripes *own;
	int fd, status;
	pid_t child;

	assert_int_equal(ptrma_process()->own_stripes(&own, &fd), 0);
	assert_true(ptrma_stripes_lock(own, 0, 8, PTRMA_HOLDER_OWNER, 0));
	child = fork();
	assert_true(child >= 0);
	if (!child)
		_exit(ptrma_process()->own_stripes(&own, &fd) ||
		      !ptrma_stripes_lock(own, 0, 8, PTRMA_HOLDER_OWNER, 0));
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	ptrma_stripes_unlock(own, 0, 8);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_stripe_covers_its_span_and_no_more),
		TEST(a_holder_excludes_itself),
		TEST(an_element_across_two_takes_both_or_neither),
		TEST(patience_runs_out),
		TEST(one_unlock_lets_every_sleeper_through),
		TEST(contended_sums_are_exact),
		TEST(recovery_frees_only_what_the_dead_held),
		TEST(a_hold_keeps_readers_from_all_its_stripes),
		TEST(a_read_that_a_hold_overtakes_is_refused),
		TEST(a_word_that_is_written_in_parts_is_never_read_torn),
		TEST(peers_get_names_of_their_own),
		TEST(a_process_has_one_set_which_peers_map),
		TEST(a_forked_child_gets_a_new_set),
	};

	return run_unit_tests(tests);
}
