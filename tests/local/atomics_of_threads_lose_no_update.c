/* SPDX-License-Identifier: MIT */
/*
 * One atomic domain, with several threads in each origin. The elements have 64 bits, so that one
 * CPU instruction could change them, which would exclude neither a kernel copy nor a vector.
 */
#include <stdatomic.h>
#include <sys/mman.h>

#include "../support/threads.h"

#define THREADS 2
#define ELEMENTS ((size_t)512)
#define HOT (ELEMENTS / 2)
#define SCALARS 16
#define LEAST_ROUNDS scaled(200, 20)

/* Each is a process. The last owns the memory. */
static const enum config_id routes[] = { CONFIG_MAPPED, CONFIG_COPY, CONFIG_DOORBELL, CONFIG_SELF };
#define ORIGINS COUNT_OF(routes)

/* Shared by all of them, outside libfabric. */
static struct {
	atomic_size_t finished;
	_Atomic uint64_t vectors, scalars;
} * totals;

struct job {
	const struct config *route;
	enum sharing sharing;
	struct name owner;
	uint64_t key, array;
};

/* Of this process. */
static struct contexts origin;
static fi_addr_t addr;

/* Threads may share the CQ, so the reader tells the thread that waits. */
static void await_flag(struct fid_cq *cq, const atomic_bool *done)
{
	while (!*done) {
		struct fi_cq_data_entry entry;
		ssize_t ret = fi_cq_read(cq, &entry, 1);

		if (ret == -FI_EAGAIN) {
			nap();
			continue;
		}
		assert_returns(ret, 1);
		*(atomic_bool *)entry.op_context = true;
	}
}

static void add_one_round(const struct context *tx, const struct job *job, const uint64_t *ones)
{
	uint64_t hot = job->array + 8 * HOT, tickets[SCALARS], guess, next, found;
	atomic_bool done[SCALARS + 2] = { false };

	assert_ok(fi_atomic(tx->ep, ones, ELEMENTS, NULL, addr, job->array, job->key, FI_UINT64,
			    FI_SUM, &done[SCALARS]));
	for (size_t i = 0; i < SCALARS; i++) {
		assert_ok(
			fi_inject_atomic(tx->ep, ones, 1, addr, hot, job->key, FI_UINT64, FI_SUM));
		assert_ok(fi_fetch_atomic(tx->ep, ones, 1, NULL, &tickets[i], NULL, addr, hot,
					  job->key, FI_UINT64, FI_SUM, &done[i]));
	}
	for (size_t i = 0; i <= SCALARS; i++)
		await_flag(tx->cq, &done[i]);
	for (size_t i = 1; i < SCALARS; i++)
		assert_true(tickets[i] >= tickets[i - 1] + 2);

	guess = tickets[SCALARS - 1] + 1;
	next = guess + 1;
	assert_ok(fi_compare_atomic(tx->ep, &next, 1, NULL, &guess, NULL, &found, NULL, addr, hot,
				    job->key, FI_UINT64, FI_CSWAP, &done[SCALARS + 1]));
	await_flag(tx->cq, &done[SCALARS + 1]);
	totals->vectors++;
	totals->scalars += 2 * SCALARS + (found == guess);
}

/* The quick threads go on until the slowest has done its share, so that all really overlap. */
static void add(size_t index, void *job)
{
	uint64_t ones[ELEMENTS];

	for (size_t i = 0; i < ELEMENTS; i++)
		ones[i] = 1;
	for (size_t round = 1; totals->finished < ORIGINS * THREADS; round++) {
		add_one_round(&origin.tx[index], job, ones);
		totals->finished += round == LEAST_ROUNDS;
		nap();
	}
}

static void do_open(struct node *node, void *arg)
{
	const struct job *job = arg;

	config_use(job->route);
	contexts_open(&origin, job->sharing, THREADS, NULL);
}

static void do_add(struct node *node, void *arg)
{
	struct job *job = arg;

	addr = node_insert(&origin.node, &job->owner);
	threads_run(THREADS, add, job);
	assert_route(&origin.node, job->route->link, job->route->paths);
}

static void do_close(struct node *node, void *arg)
{
	contexts_close(&origin);
}

static void check_sum(enum memory memory, enum sharing sharing)
{
	struct region region = { .len = 80 * KIB, .memory = memory };
	struct peer peers[ORIGINS], *owner = &peers[ORIGINS - 1];
	struct job jobs[ORIGINS];
	size_t array;

	totals = mmap(NULL, sizeof(*totals), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	assert_true(totals != MAP_FAILED);
	for (size_t i = 0; i < ORIGINS; i++) {
		bool unmappable = routes[i] == CONFIG_MAPPED && memory == MEMORY_PRIVATE;

		jobs[i] = (struct job){ &configs[unmappable ? CONFIG_COPY : routes[i]],
					.sharing = sharing };
		if (&peers[i] == owner)
			peer_wrap(owner, &origin.node);
		else
			peer_fork(&peers[i]);
		peer_call(&peers[i], do_open, &jobs[i], sizeof(jobs[i]));
	}
	region_open(&region, owner);
	region_zero(&region);
	/* The array lies across two stripes, and the hot element is the first of the second. */
	array = -((uintptr_t)region.base + 8 * HOT) % (64 * KIB);

	for (size_t i = 0; i < ORIGINS; i++) {
		jobs[i].owner = origin.node.name;
		jobs[i].key = region.key;
		jobs[i].array = array;
		peer_start(&peers[i], do_add, &jobs[i], sizeof(jobs[i]));
	}
	for (size_t i = 0; i < ORIGINS - 1; i++) {
		peer_finish(&peers[i], &jobs[i], sizeof(jobs[i]));
		peer_call(&peers[i], do_close, NULL, 0);
		peer_exit(&peers[i]);
	}

	for (size_t i = 0; i < ELEMENTS; i++)
		add_u64(region.model + array + 8 * i, totals->vectors);
	add_u64(region.model + array + 8 * HOT, totals->scalars);
	region_withdraw(&region);
	region_close(&region);
	contexts_close(&origin);
	munmap(totals, sizeof(*totals));
}

static void mapped_memory_from_one_endpoint(void)
{
	check_sum(MEMORY_MAPPED, ONE_ENDPOINT);
}

static void mapped_memory_from_own_contexts(void)
{
	check_sum(MEMORY_MAPPED, OWN_CONTEXTS);
}

static void private_memory_from_own_contexts(void)
{
	check_sum(MEMORY_PRIVATE, OWN_CONTEXTS);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(mapped_memory_from_one_endpoint),
		TEST(mapped_memory_from_own_contexts),
		TEST(private_memory_from_own_contexts),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
