/* SPDX-License-Identifier: MIT */
/* Atomics on one page are atomic together, through whichever mapping of it they come. */
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../support/hooks.h"
#include "../support/pair.h"
#include "../support/sandbox.h"

/* More than a stripe's span, so that two mappings of a page never share a lock by luck. */
#define LEN (128 * KIB)
#define COUNT ((size_t)2048)
#define ROUNDS scaled(600, 40)
#define KEY 7

/* How a mapping is reached. Each has an origin of its own, and all add at once. */
enum way {
	BY_OWNER,
	BY_SHM,
	BY_NETWORK,
	BY_DYNAMIC_WINDOW,
	BY_WHOLE_ADDRESS_SPACE,
	WAY_COUNT
};

struct job {
	enum way way;
	enum fi_datatype datatype;
	size_t size, offset;
	struct name owner;
	uint64_t addr;
	struct fid *object;
	char *mapping;
};

static int file;

static char *map_file(void)
{
	char *mapping = mmap(NULL, LEN, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);

	assert_true(mapping != MAP_FAILED);
	return mapping;
}

static void do_expose(struct node *node, void *arg)
{
	struct job *job = arg;
	bool whole = job->way == BY_WHOLE_ADDRESS_SPACE;
	struct fid_ptrma_win *win;
	struct fid_mr *mr;

	job->mapping = map_file();
	job->owner = node->name;
	job->addr = job->offset + (job->way >= BY_DYNAMIC_WINDOW ? (uintptr_t)job->mapping : 0);
	if (job->way == BY_DYNAMIC_WINDOW) {
		fi_addr_t self = node_insert(node, &node->name);
		const struct fi_ptrma_win_attr attr = { .size = sizeof(attr),
							.key = KEY + job->way,
							.members = &self,
							.count = 1,
							.flags = FI_PTRMA_DYNAMIC };

		assert_ok(fi_ptrma_win_open(node->ep, &attr, &win, NULL));
		assert_ok(fi_ptrma_attach(win, job->mapping, LEN));
		job->object = &win->fid;
		return;
	}
	assert_ok(fi_mr_reg(node->domain, whole ? NULL : job->mapping, whole ? SIZE_MAX : LEN,
			    FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY + job->way, 0, &mr, NULL));
	job->object = &mr->fid;
}

static void do_withdraw(struct node *node, void *arg)
{
	assert_ok(fi_close(((struct job *)arg)->object));
}

static void do_add(struct node *node, void *arg)
{
	const struct job *job = arg;
	fi_addr_t addr = node_insert(node, &job->owner);
	uint8_t *ones = calloc(COUNT, job->size);

	for (size_t i = 0; i < COUNT; i++)
		ones[i * job->size] = 1;
	for (size_t round = 0; round < ROUNDS; round++) {
		assert_ok(fi_atomic(node->ep, ones, COUNT, NULL, addr, job->addr, KEY + job->way,
				    job->datatype, FI_SUM, NULL));
		assert_ok(fi_atomic(node->ep, ones, 1, NULL, addr, job->addr, KEY + job->way,
				    job->datatype, FI_SUM, NULL));
		await(node, 2);
	}
	free(ones);
}

static void do_use_network(struct node *node, void *unused)
{
	config_use(config_of_network());
}

/* The mappings are in one process, each under a domain of its own, or in a process each. */
static void check_sum(struct job kind, bool one_process)
{
	struct peer origins[WAY_COUNT], owners[WAY_COUNT];
	struct node nodes[WAY_COUNT];
	struct job jobs[WAY_COUNT];
	char links[16], *sums;

	file = memfd_create("shared-pages", 0);
	assert_int_equal(ftruncate(file, LEN), 0);
	sums = map_file() + kind.offset;
	snprintf(links, sizeof(links), "shm,%s", config_of_network()->link);
	setenv("FI_PTRMA_LINKS", links, 1);
	for (enum way way = 0; way < WAY_COUNT; way++) {
		if (way != BY_OWNER)
			peer_fork(&origins[way]);
		if (way != BY_OWNER && !one_process)
			peer_fork(&owners[way]);
	}
	peer_call(&origins[BY_NETWORK], do_use_network, NULL, 0);
	for (enum way way = 0; way < WAY_COUNT; way++) {
		if (way == BY_OWNER || one_process) {
			node_open(&nodes[way], NULL);
			peer_wrap(&owners[way], &nodes[way]);
		} else {
			peer_open(&owners[way], NULL);
		}
		if (way == BY_OWNER)
			origins[way] = owners[way];
		else
			peer_open(&origins[way], NULL);
		jobs[way] = kind;
		jobs[way].way = way;
		peer_call(&owners[way], do_expose, &jobs[way], sizeof(kind));
	}
	/* Ours runs on the spot, and so comes last. */
	for (enum way way = WAY_COUNT; way--;)
		peer_start(&origins[way], do_add, &jobs[way], sizeof(kind));
	for (enum way way = 0; way < WAY_COUNT; way++) {
		peer_finish(&origins[way], &jobs[way], sizeof(kind));
		peer_call(&owners[way], do_withdraw, &jobs[way], sizeof(kind));
		if (way != BY_OWNER)
			peer_exit(&origins[way]);
		if (owners[way].local)
			node_close(&nodes[way]);
		else
			peer_exit(&owners[way]);
	}
	for (size_t i = 0; i < COUNT; i++) {
		uint32_t sum;

		memcpy(&sum, sums + i * kind.size, sizeof(sum));
		assert_int_equal(sum, WAY_COUNT * ROUNDS * (i ? 1 : 2));
	}
}

static void mappings_in_one_process(void)
{
	check_sum((struct job){ .datatype = FI_UINT32, .size = 4 }, true);
}

static void unaligned_elements_in_one_process(void)
{
	check_sum((struct job){ .datatype = FI_UINT128, .size = 16, .offset = 3 }, true);
}

static void mappings_in_several_processes(void)
{
	check_sum((struct job){ .datatype = FI_UINT64, .size = 8 }, false);
}

static void wide_elements_in_several_processes(void)
{
	check_sum((struct job){ .datatype = FI_UINT128, .size = 16 }, false);
}

/* The sums, and whether the child has finished. */
struct inherited {
	uint64_t sums[COUNT];
	atomic_bool done;
};

static void do_expose_inherited(struct node *node, void *arg)
{
	struct job *job = arg;
	struct fid_mr *mr;

	assert_ok(fi_mr_reg(node->domain, job->mapping, sizeof(struct inherited),
			    FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY + job->way, 0, &mr, NULL));
	job->owner = node->name;
	job->object = &mr->fid;
}

#define CHILDS_TURNS 8

static void do_add_and_tell(struct node *node, void *arg)
{
	for (int turn = 0; turn < CHILDS_TURNS; turn++)
		do_add(node, arg);
	((struct inherited *)((struct job *)arg)->mapping)->done = true;
}

static void allocated_memory_in_a_forked_childs_domain(void)
{
	struct job ours = { .way = BY_OWNER, .datatype = FI_UINT64, .size = 8 }, childs;
	size_t turns = CHILDS_TURNS;
	struct inherited *memory;
	struct peer child;
	struct node node;

#ifdef __SANITIZE_THREAD__
	skip_test("ThreadSanitizer cannot follow a child of a threaded process");
#endif
	node_open(&node, NULL);
	assert_ok(fi_ptrma_mem_alloc(node.domain, sizeof(*memory), (void **)&memory));
	ours.mapping = (char *)memory;
	childs = ours;
	do_expose_inherited(&node, &ours);
	peer_fork(&child);
	peer_open(&child, NULL);
	peer_call(&child, do_expose_inherited, &childs, sizeof(childs));
	peer_start(&child, do_add_and_tell, &childs, sizeof(childs));
	for (; !memory->done; turns++)
		do_add(&node, &ours);
	peer_finish(&child, &childs, sizeof(childs));
	for (size_t i = 0; i < COUNT; i++)
		assert_int_equal(memory->sums[i], turns * ROUNDS * (i ? 1 : 2));
	peer_call(&child, do_withdraw, &childs, sizeof(childs));
	peer_exit(&child);
	do_withdraw(&node, &ours);
	node_close(&node);
}

#define SPAN (2 * KIB)

/* The first `len` bytes of `data` are the operands, and those from SPAN on are compared. */
static void fetch_and_apply(struct node *node, fi_addr_t self, const struct job *job, enum fi_op op,
			    const uint8_t *data, size_t len, uint8_t *result)
{
	size_t count = len / job->size;

	if (op == FI_CSWAP_GT)
		assert_ok(fi_compare_atomic(node->ep, data, count, NULL, data + SPAN, NULL, result,
					    NULL, self, job->addr, KEY + job->way, job->datatype,
					    op, NULL));
	else
		assert_ok(fi_fetch_atomic(node->ep, data, count, NULL, result, NULL, self,
					  job->addr, KEY + job->way, job->datatype, op, NULL));
	await(node, 1);
}

/* Several elements are swapped at once, wherever the range begins and ends. */
static void results_equal_those_on_private_memory(void)
{
	static const enum fi_datatype types[] = { FI_UINT8, FI_INT16, FI_UINT32, FI_INT64 };
	static const enum fi_op ops[] = { FI_SUM, FI_MIN, FI_ATOMIC_READ, FI_CSWAP_GT };
	struct job jobs[] = { { .way = BY_OWNER }, { .way = BY_SHM } };
	uint8_t data[2 * SPAN], results[2][SPAN];
	struct node node;
	fi_addr_t self;

	file = memfd_create("shared-pages", 0);
	assert_int_equal(ftruncate(file, LEN), 0);
	node_open(&node, NULL);
	self = node_insert(&node, &node.name);
	do_expose(&node, &jobs[0]);
	jobs[1].mapping = calloc(1, sizeof(struct inherited));
	do_expose_inherited(&node, &jobs[1]);
	for (size_t round = 0; round < 4000; round++) {
		size_t type = random_u64() % COUNT_OF(types), size = (size_t)1 << type;
		size_t addr = random_u64() % 32 / size * size;
		size_t len = (random_u64() % (round % 2 ? 64 : KIB + 64) / size + 1) * size;
		enum fi_op op = ops[random_u64() % COUNT_OF(ops)];

		random_fill(data, sizeof(data));
		for (size_t i = 0; i < COUNT_OF(jobs); i++) {
			jobs[i].datatype = types[type];
			jobs[i].size = size;
			jobs[i].addr = addr;
			fetch_and_apply(&node, self, &jobs[i], op, data, len, results[i]);
		}
		assert_bytes(results[0], results[1], len);
		assert_bytes(jobs[0].mapping, jobs[1].mapping, SPAN);
	}
	for (size_t i = 0; i < COUNT_OF(jobs); i++)
		do_withdraw(&node, &jobs[i]);
	free(jobs[1].mapping);
	node_close(&node);
}

static hook_fn *real_open;
static atomic_size_t maps_opened;

static long count_open(long path, long flags, long mode, long d, long e, long f)
{
	maps_opened += strstr((const char *)path, "/maps") != NULL;
	return real_open(path, flags, mode, d, e, f);
}

/* Before Linux 6.11, each question reads the list of all mappings. */
static void kernel_is_asked_only_about_busy_attached_ranges(void)
{
	static uint64_t cells[1000][8], ones[8] = { 1, 1, 1, 1, 1, 1, 1, 1 };
	struct fi_ptrma_win_attr attr = { .size = sizeof(attr),
					  .key = KEY,
					  .flags = FI_PTRMA_DYNAMIC };
	struct fid_ptrma_win *win;
	struct node node;
	fi_addr_t self;

	assert_true(hook_provider("open", count_open, &real_open));
	node_open(&node, NULL);
	self = node_insert(&node, &node.name);
	assert_ok(fi_ptrma_win_open(node.ep, &attr, &win, NULL));
	for (size_t i = 0; i < COUNT_OF(cells); i++)
		assert_ok(fi_ptrma_attach(win, cells[i], sizeof(cells[i])));
	/* Each once, and then the first as often again. */
	for (size_t i = 0; i < 2 * COUNT_OF(cells); i++) {
		assert_ok(fi_atomic(node.ep, ones, COUNT_OF(ones), NULL, self,
				    (uintptr_t)cells[i < COUNT_OF(cells) ? i : 0], KEY, FI_UINT64,
				    FI_SUM, NULL));
		await(&node, 1);
	}
	assert_int_equal(maps_opened, 1);
	assert_int_equal(cells[0][7], COUNT_OF(cells) + 1);
	assert_ok(fi_close(&win->fid));
	node_close(&node);
}

/* As before Linux 6.11, where the mappings can only be read as text. */
static void refuse_queries(void)
{
	if (under_valgrind())
		skip_test("valgrind cannot work under seccomp");
	if (config_of_network() == &configs[CONFIG_TCP4])
		forbid_calls((int[]){ SYS_ioctl }, 1, ENOTTY);
}

static void shared_mapping_is_told_without_queries(void)
{
	refuse_queries();
	mappings_in_several_processes();
}

static void private_mapping_is_told_without_queries(void)
{
	struct pair p;

	refuse_queries();
	config_use(&configs[CONFIG_COPY]);
	pair_open(&p, 8, NULL);
	assert_pair_works(&p);
	assert_route(&p.origin, "shm", "copy");
	pair_close(&p);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(mappings_in_one_process),
		TEST(unaligned_elements_in_one_process),
		TEST(mappings_in_several_processes),
		TEST(wide_elements_in_several_processes),
		TEST(allocated_memory_in_a_forked_childs_domain),
		TEST(results_equal_those_on_private_memory),
		TEST(kernel_is_asked_only_about_busy_attached_ranges),
		TEST(shared_mapping_is_told_without_queries),
		TEST(private_mapping_is_told_without_queries),
	};

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
