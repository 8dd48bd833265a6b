// SPDX-License-Identifier: MIT
/*
 * One yardstick for any libfabric RDM provider; see usage().
 *
 * Every write and atomic is delivery-complete, and every result is checked. On ptrma a "stats"
 * line follows the first contact and each case, so that a reader can tell what carried it.
 */
#include "measure.h"
#include "stats.h"

#include <getopt.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext_ptrma.h>
#include <rdma/fi_tagged.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define STALL_US 2e6
#define INTERMITTENT_US 500
#define DEPTH 64
#define TAG 7
#define MAX_QUEUED 10000

#define OK(call) check(#call, call)

/* Retries a call that writes no completion until the provider takes it. */
#define SUBMIT(call)                                    \
	do {                                            \
		double since_ = 0;                      \
		long ret_;                              \
		while ((ret_ = (call)) == -FI_EAGAIN) { \
			reap();                         \
			watch(&since_);                 \
		}                                       \
		check(#call, ret_);                     \
	} while (0)

#define POST(call)            \
	do {                  \
		SUBMIT(call); \
		posted++;     \
	} while (0)

/* The address, offset and key arguments for a field of the target's window. */
#define REMOTE(field) peer, remote.base + offsetof(struct window, field), remote.key

enum target_kind {
	POLLING,
	COMPUTING,
	INTERMITTENT,
	SELF,
};

static const char *const target_names[] = { "polling", "computing", "intermittent", "self" };

/* What the origin tells the target to do. */
enum phase {
	SETUP,
	POLL,
	COMPUTE,
	SLEEP,
	ECHO,
	VERIFY,
	QUIT,
};

/* Local buffers live here too, for providers that want them registered. */
struct window {
	uint64_t data[MIB / 8];
	_Alignas(64) uint64_t counter;
	_Alignas(64) uint64_t got;
	_Alignas(64) uint64_t operand;
	uint64_t fetched, compare;
	OWN_LINE uint64_t message;
	OWN_LINE uint64_t mail[MAX_QUEUED]; /* by tag */
};

struct contact {
	char name[256];
	uint64_t base, key;
};

/* What the target's window must hold. */
struct expectation {
	uint64_t counter, pattern;
	size_t words; /* of data that hold the pattern */
};

struct ofi_case {
	const char *name;
	void (*run)(const struct ofi_case *test);
	void (*call)(void);
	int calls, ops;
	size_t words_written;
	size_t queued; /* receives, or messages, among which each one is matched */
	bool locks;
	uint64_t caps;
	unsigned int not_for; /* a bit for each target_kind on which the case means nothing */
};

/* The two processes talk here, so that the provider carries only what is measured. */
static struct {
	struct contact contact[2];
	atomic_bool ready[2];
	struct expectation expected;
	OWN_LINE atomic_int phase;
	atomic_int entered;
	double idle_cpu;
	OWN_LINE atomic_ulong work; /* steps that the computing target has made */
} * board;

static struct {
	const char *provider;
	enum target_kind target;
	bool mapped, locks, auto_progress;
	uint64_t caps;
	char **cases;
} options = { .provider = "", .caps = FI_RMA | FI_ATOMIC | FI_TAGGED };

static struct fi_info *info;
static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_av *av;
static struct fid_cq *cq;
static struct fid_ep *ep;
static struct fid_mr *mr;
static struct fid_ptrma_win *win;
static struct fi_context2 contexts[DEPTH], mail_contexts[MAX_QUEUED];
static struct window *window;
static void *desc;
static fi_addr_t peer;
static struct contact remote;
static struct expectation expected;
static long posted, completed;
static size_t queued;
static bool is_target;

static void check(const char *what, long ret)
{
	if (ret)
		bench_fail(what, fi_strerror((int)labs(ret)));
}

static void require(bool right, const char *what)
{
	if (!right)
		bench_fail(what, "wrong result");
}

/* Ends a wait that stalls. Reads the clock so seldom that a short wait never does. */
static void watch(double *since)
{
	static unsigned int spins;

	if (is_target || ++spins % 1024)
		return;
	if (!*since)
		*since = bench_now();
	else if (bench_now() - *since > STALL_US)
		bench_fail("waiting for the target", "stalled");
}

static void reap(void)
{
	struct fi_cq_entry entries[DEPTH];
	ssize_t count = fi_cq_read(cq, entries, DEPTH);

	if (count > 0) {
		completed += count;
	} else if (count != -FI_EAGAIN) {
		struct fi_cq_err_entry error = { .err = (int)-count };

		fi_cq_readerr(cq, &error, 0);
		bench_fail("completion", fi_strerror(error.err));
	}
}

static void drain(void)
{
	for (double since = 0; completed < posted; watch(&since))
		reap();
}

/* Setting up */

static void find_provider(void)
{
	struct fi_info *hints = fi_allocinfo();

	MUST(hints);
	hints->caps = options.caps;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->mr_mode =
		FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	if (options.auto_progress)
		hints->domain_attr->data_progress = FI_PROGRESS_AUTO;
	hints->fabric_attr->prov_name = strdup(options.provider);
	OK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	fi_freeinfo(hints);
}

static void open_window(void)
{
	uint64_t access = FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
	void *memory = NULL;

	if (options.mapped)
		OK(fi_ptrma_mem_alloc(domain, sizeof(*window), &memory));
	else
		OK(posix_memalign(&memory, 4096, sizeof(*window)));
	window = memset(memory, 0, sizeof(*window));
	OK(fi_mr_reg(domain, window, sizeof(*window), access, 0, 1, 0, &mr, NULL));
	desc = fi_mr_desc(mr);
}

static void open_endpoint(void)
{
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE, .count = 2 };
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_CONTEXT, .size = 1024 };

	find_provider();
	OK(fi_fabric(info->fabric_attr, &fabric, NULL));
	OK(fi_domain(fabric, info, &domain, NULL));
	open_window();
	OK(fi_av_open(domain, &av_attr, &av, NULL));
	OK(fi_cq_open(domain, &cq_attr, &cq, NULL));
	OK(fi_endpoint(domain, info, &ep, NULL));
	OK(fi_ep_bind(ep, &av->fid, 0));
	OK(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_enable(ep));
}

/* The shm provider leaves a file behind unless its endpoint is closed. */
static void close_endpoint(void)
{
	if (win)
		OK(fi_close(&win->fid));
	OK(fi_close(&ep->fid));
	OK(fi_close(&mr->fid));
	if (options.mapped)
		OK(fi_ptrma_mem_free(domain, window));
	else
		free(window);
	OK(fi_close(&cq->fid));
	OK(fi_close(&av->fid));
	OK(fi_close(&domain->fid));
	OK(fi_close(&fabric->fid));
	fi_freeinfo(info);
}

static void meet_peer(void)
{
	struct contact *mine = &board->contact[is_target];
	int other = options.target == SELF ? is_target : !is_target;
	size_t len = sizeof(mine->name);

	OK(fi_getname(&ep->fid, mine->name, &len));
	mine->base = info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)window : 0;
	mine->key = fi_mr_key(mr);
	board->ready[is_target] = true;

	for (double since = 0; !board->ready[other]; watch(&since))
		;
	remote = board->contact[other];
	require(fi_av_insert(av, remote.name, 1, &peer, 0, NULL) == 1, "fi_av_insert");
}

/* The first change of phase tells the origin that the target has done this too. */
static void open_locks(void)
{
	fi_addr_t members[2];
	const struct fi_ptrma_win_attr attr = { .size = sizeof(attr),
						.mr = mr,
						.members = members,
						.count = ARRAY_SIZE(members),
						.timeout_ms = STALL_US / 1000 };

	members[!is_target] = peer;
	require(fi_av_insert(av, board->contact[is_target].name, 1, &members[is_target], 0, NULL) ==
			1,
		"fi_av_insert");
	OK(fi_ptrma_win_open(ep, &attr, &win, NULL));
}

/* Operations */

static void put_8(void)
{
	POST(fi_write(ep, window->data, 8, desc, REMOTE(data), contexts));
	drain();
}

static void put_1m(void)
{
	POST(fi_write(ep, window->data, MIB, desc, REMOTE(data), contexts));
	drain();
}

static void put_stream(void)
{
	for (int i = 0; i < DEPTH; i++)
		POST(fi_write(ep, &window->data[i], 8, desc, peer,
			      remote.base + offsetof(struct window, data) + 8 * i, remote.key,
			      &contexts[i]));
	drain();
}

static void get_8(void)
{
	window->got = 0;
	POST(fi_read(ep, &window->got, 8, desc, REMOTE(data), contexts));
	drain();
	require(window->got == expected.pattern, "get");
}

static void fetch_add(void)
{
	window->operand = 1;
	POST(fi_fetch_atomic(ep, &window->operand, 1, desc, &window->fetched, desc, REMOTE(counter),
			     FI_UINT64, FI_SUM, contexts));
	drain();
	require(window->fetched == expected.counter++, "fetch-add");
}

static void compare_swap(void)
{
	window->compare = expected.counter;
	window->operand = expected.counter + 1;
	POST(fi_compare_atomic(ep, &window->operand, 1, desc, &window->compare, desc,
			       &window->fetched, desc, REMOTE(counter), FI_UINT64, FI_CSWAP,
			       contexts));
	drain();
	require(window->fetched == expected.counter++, "compare-swap");
}

/* An inject, since MPI_Put has no completion of its own either: the unlock waits for it. */
static void lock_put_unlock(void)
{
	OK(fi_ptrma_lock(win, peer, FI_PTRMA_EXCLUSIVE, NULL));
	expected.counter++;
	SUBMIT(fi_inject_write(ep, &expected.counter, 8, REMOTE(counter)));
	OK(fi_ptrma_unlock(win, peer, 0, NULL));
}

static void post_receive(void)
{
	POST(fi_trecv(ep, &window->message, 8, desc, FI_ADDR_UNSPEC, TAG, 0, contexts));
}

/* The target answers with the start of its data, which the last put left there. */
static void inject(void)
{
	SUBMIT(fi_tinject(ep, window->data, 8, peer, TAG));
}

static void tagged_round_trip(void)
{
	window->message = 0;
	post_receive();
	inject();
	drain();
	require(window->message == expected.pattern, "tagged round trip");
}

static void receive_mail(uint64_t tag)
{
	window->mail[tag] = 0;
	SUBMIT(fi_trecv(ep, &window->mail[tag], 8, desc, FI_ADDR_UNSPEC, tag, 0,
			&mail_contexts[tag]));
}

static void send_mail(uint64_t tag)
{
	uint64_t content = ~tag;

	SUBMIT(fi_tinject(ep, &content, 8, peer, tag));
}

static void await_mail(uint64_t tag)
{
	posted++;
	drain();
	require(window->mail[tag] == ~tag, "matching");
}

/* At random: in any fixed order, the entry wanted would soon be the oldest. */
static uint64_t any_tag(void)
{
	return lrand48() % queued;
}

static void match_posted(void)
{
	uint64_t tag = any_tag();

	send_mail(tag);
	await_mail(tag);
	receive_mail(tag);
}

static void match_unexpected(void)
{
	uint64_t tag = any_tag();

	receive_mail(tag);
	await_mail(tag);
	send_mail(tag);
}

/* The target */

static void verify_window(const struct expectation *wanted)
{
	require(window->counter == wanted->counter, "the target's counter");
	for (size_t i = 0; i < wanted->words; i++)
		require(window->data[i] == wanted->pattern, "the target's data");
}

static void compute(void)
{
	static double next_call;
	uint64_t steps = atomic_load_explicit(&board->work, memory_order_relaxed), value = steps;

	for (int i = 0; i < 256; i++) {
		value = value * 6364136223846793005u + 1;
		__asm__ volatile("" : "+r"(value));
	}
	atomic_store_explicit(&board->work, steps + 1, memory_order_relaxed);

	if (options.target == INTERMITTENT && bench_now() > next_call) {
		reap();
		next_call = bench_now() + INTERMITTENT_US;
	}
}

/* Percent of a core that the provider's threads use while the application sleeps. */
static double idle_cpu(void)
{
	double before = bench_clock(CLOCK_PROCESS_CPUTIME_ID);

	usleep(DURATION);
	return 100 * (bench_clock(CLOCK_PROCESS_CPUTIME_ID) - before) / DURATION;
}

static void begin_phase(enum phase phase)
{
	if (phase == SLEEP)
		board->idle_cpu = idle_cpu();
	else if (phase == ECHO)
		post_receive();
	else if (phase == VERIFY)
		verify_window(&board->expected);
	board->entered = phase;
}

static void step_phase(enum phase phase)
{
	if (phase == COMPUTE)
		compute();
	else if (phase == POLL || phase == ECHO)
		reap();

	if (phase == ECHO && completed == posted) {
		post_receive();
		inject();
	}
}

static void serve(void)
{
	for (int phase; (phase = board->phase) != QUIT;) {
		begin_phase(phase);
		while (board->phase == phase)
			step_phase(phase);
	}
}

/* The origin */

static void enter(enum phase phase)
{
	if (options.target == SELF)
		return;
	board->phase = phase;
	for (double since = 0; board->entered != (int)phase; watch(&since))
		reap();
}

/* A new pattern for each case, so that what an earlier one wrote cannot pass for it. */
static void prepare_put(size_t words)
{
	expected.pattern += 0x0101010101010101;
	expected.words = words;
	for (size_t i = 0; i < words; i++)
		window->data[i] = expected.pattern;
}

static void verify(void)
{
	board->expected = expected;
	if (options.target == SELF)
		verify_window(&expected);
	else
		enter(VERIFY);
}

static struct bench_times measure(const struct ofi_case *test, double gap)
{
	struct bench_method method = {
		.call = test->call,
		.calls = test->calls,
		.ops = test->ops,
		.gap = gap,
		.jitter = true,
		.duration = DURATION,
	};

	test->call();
	return bench_measure(&method);
}

static void run_dense(const struct ofi_case *test)
{
	enter(options.target == POLLING ? POLL : COMPUTE);
	bench_print(test->name, measure(test, 0));
}

static void run_echo(const struct ofi_case *test)
{
	enter(ECHO);
	bench_print(test->name, measure(test, 0));
}

/* Each call takes one entry out of the queue and puts it back, so the length stays. */
static void run_matching(const struct ofi_case *test, void (*queue)(uint64_t tag),
			 void (*match)(uint64_t tag))
{
	queued = test->queued;
	for (uint64_t tag = 0; tag < queued; tag++)
		queue(tag);
	bench_print(test->name, measure(test, 0));
	for (uint64_t tag = 0; tag < queued; tag++) {
		match(tag);
		await_mail(tag);
	}
}

static void run_posted(const struct ofi_case *test)
{
	run_matching(test, receive_mail, send_mail);
}

static void run_unexpected(const struct ofi_case *test)
{
	run_matching(test, send_mail, receive_mail);
}

/* compute_kept is the percentage of its undisturbed speed that the target keeps meanwhile. */
static void run_sparse(const struct ofi_case *test)
{
	double begin, middle, work_at_begin, work_at_middle, undisturbed, disturbed;
	struct bench_times times;

	enter(COMPUTE);
	begin = bench_wait_until(bench_now() + SETTLE_US);
	work_at_begin = board->work;
	middle = bench_wait_until(begin + DURATION);
	work_at_middle = board->work;
	times = measure(test, SPARSE_GAP);
	disturbed = (board->work - work_at_middle) / (bench_now() - middle);
	undisturbed = (work_at_middle - work_at_begin) / (middle - begin);

	bench_print(test->name, times);
	printf("  compute_kept %.2f", 100 * disturbed / undisturbed);
}

static void run_idle(const struct ofi_case *test)
{
	enter(SLEEP);
	printf("%-32s cpu_percent %.4f", test->name, board->idle_cpu);
}

/* To oneself, where no link hides the cost. */
#define MATCHING(kind, length)                                                        \
	{                                                                             \
		"match_" #kind "_" #length, run_##kind, match_##kind, 8, 1,           \
			.queued = length, .caps = FI_TAGGED, .not_for = ~(1u << SELF) \
	}

static const struct ofi_case cases[] = {
	{ "put_8", run_dense, put_8, 8, 1, .words_written = 1 },
	{ "get_8", run_dense, get_8, 8, 1, .caps = FI_RMA },
	{ "fetch_add", run_dense, fetch_add, 8, 1, .caps = FI_ATOMIC },
	{ "compare_swap", run_dense, compare_swap, 8, 1, .caps = FI_ATOMIC },
	{ "fetch_add_sparse", run_sparse, fetch_add, 1, 1, .caps = FI_ATOMIC,
	  .not_for = 1 << POLLING | 1 << SELF },
	{ "put_8_stream", run_dense, put_stream, 1, DEPTH, .words_written = DEPTH },
	{ "put_1m", run_dense, put_1m, 1, 1, .words_written = MIB / 8 },
	{ "lock_put_unlock", run_dense, lock_put_unlock, 8, 1, .locks = true },
	MATCHING(posted, 10),
	MATCHING(posted, 10000),
	MATCHING(unexpected, 10),
	MATCHING(unexpected, 10000),
	{ "idle", run_idle, .not_for = 1 << SELF },
	/* Last, because it leaves a receive posted at the target. */
	{ "tagged_round_trip", run_echo, tagged_round_trip, 8, 1, .caps = FI_TAGGED,
	  .not_for = ~(1u << POLLING) },
};

static bool applies(const struct ofi_case *test)
{
	if (test->caps & ~options.caps || test->not_for & 1 << options.target)
		return false;
	if (test->locks && !options.locks)
		return false;
	/* A put to oneself would copy the data onto itself. */
	return options.target != SELF || !test->words_written;
}

static void first_contact(void)
{
	prepare_put(1);
	/* Most providers connect only while the target polls. */
	enter(POLL);
	if (options.target != SELF)
		put_8();
	bench_print_stats(ep);
}

static void run_cases(void)
{
	printf("provider %s on libfabric %u.%u\n", info->fabric_attr->prov_name,
	       FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
	first_contact();
	for (const struct ofi_case *test = cases; test < cases + ARRAY_SIZE(cases); test++) {
		if (!applies(test) || !bench_chosen(options.cases, test->name))
			continue;
		if (test->words_written)
			prepare_put(test->words_written);
		test->run(test);
		putchar('\n');
		verify();
		bench_print_stats(ep);
	}
	board->phase = QUIT;
}

static _Noreturn void usage(void)
{
	fputs("usage: ofi [OPTION]... PROVIDER TARGET [CASE]...\n"
	      "targets:\n"
	      "  polling       spins on its completion queue\n"
	      "  computing     makes no libfabric call\n"
	      "  intermittent  computes, and reads its queue every 500 us\n"
	      "  self          is the origin's own endpoint\n"
	      "options:\n"
	      "  --mapped      take the window from fi_ptrma_mem_alloc\n"
	      "  --locks       make it a window of ptrma's extension, for lock_put_unlock\n"
	      "  --auto        ask for FI_PROGRESS_AUTO\n"
	      "  --no-atomic   do not ask for FI_ATOMIC\n"
	      "  --no-tagged   do not ask for FI_TAGGED\n"
	      "cases (default: all that apply):\n",
	      stderr);
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		fprintf(stderr, "  %s\n", cases[i].name);
	exit(2);
}

static enum target_kind find_target(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(target_names); i++)
		if (!strcmp(target_names[i], name))
			return i;
	usage();
}

static const struct ofi_case *find_case(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		if (!strcmp(cases[i].name, name))
			return &cases[i];
	usage();
}

/*
 * The capabilities do not follow from the chosen cases: providers pick their protocol by them, so
 * a case would then measure something else when run alone.
 */
static void parse_options(int argc, char **argv)
{
	static const struct option known[] = {
		{ "mapped", no_argument, NULL, 'm' },	 { "locks", no_argument, NULL, 'l' },
		{ "auto", no_argument, NULL, 'p' },	 { "no-atomic", no_argument, NULL, 'a' },
		{ "no-tagged", no_argument, NULL, 't' }, { 0 },
	};

	for (int option; (option = getopt_long(argc, argv, "", known, NULL)) != -1;) {
		if (option == 'm')
			options.mapped = true;
		else if (option == 'l')
			options.locks = true;
		else if (option == 'p')
			options.auto_progress = true;
		else if (option == 'a')
			options.caps &= ~FI_ATOMIC;
		else if (option == 't')
			options.caps &= ~FI_TAGGED;
		else
			usage();
	}
	if (argc - optind < 2)
		usage();
	options.provider = argv[optind];
	options.target = find_target(argv[optind + 1]);
	options.cases = argv + optind + 2;
	if (options.locks && options.target == SELF)
		bench_fail("--locks", "needs another process as the target");
	for (char **name = options.cases; *name; name++)
		if (!applies(find_case(*name)))
			bench_fail(*name, "does not apply to this target and these options");
}

int main(int argc, char **argv)
{
	pid_t target = 0;
	int status = 0;

	parse_options(argc, argv);
	setlinebuf(stdout);
	board = bench_shared_alloc(sizeof(*board));
	bench_pin_origin();
	if (options.target != SELF) {
		target = bench_fork_target();
		is_target = !target;
	}

	open_endpoint();
	meet_peer();
	if (options.locks)
		open_locks();
	if (is_target)
		serve();
	else
		run_cases();
	close_endpoint();
	if (is_target)
		return 0;

	if (target)
		MUST(waitpid(target, &status, 0) == target);
	if (status)
		bench_fail("the target", "failed");
	puts("verified");
	return 0;
}
