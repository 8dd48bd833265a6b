// SPDX-License-Identifier: MIT
/*
 * usage: scale CASE
 *
 * ptrma's memory and time with many addresses, peers, regions, ranges, windows and bytes. Every
 * peer is a process. The first polls; the others sleep, or in a crowd add to its counter.
 */
#include "measure.h"
#include "stats.h"

#include <fcntl.h>
#include <pthread.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#define MAX_PEERS 256
#define MAX_THREADS 2
#define ADDRESSES 1000000
#define KEY 0
#define REMOTE (FI_REMOTE_READ | FI_REMOTE_WRITE)

#define OK(call) check(#call, call)

struct scale_case {
	const char *name;
	void (*run)(void);
	size_t peers;
	size_t regions, bytes; /* at the first peer, beside its counter */
	size_t objects;	       /* ranges or windows that exist at once */
	bool crowd;
	size_t threads; /* that put to mapped memory, with no help from the peer */
	bool contexts;	/* each thread has its own, of a scalable endpoint */
};

/* The processes talk here, so that the provider carries only what is measured. */
static struct {
	char names[MAX_PEERS][FI_NAME_MAX];
	atomic_size_t ready, finished;
	_Atomic double start;
	struct bench_turns turns[MAX_PEERS];
} * board;

static const struct scale_case *chosen;
static struct fi_info *info;
static struct fid_domain *domain;
static struct fid_av *av;
static struct fid_cq *cq;
static struct fid_ep *ep;
static struct fid_ep *thread_eps[MAX_THREADS];
static uint64_t fetched;
static uint64_t *words;
static struct fid_ptrma_win **windows;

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

/* "Rss:" has shared pages in full, and "Pss:" divided among the processes that map them. */
static double bytes_of(const char *label)
{
	char text[4096] = "";
	int fd = open("/proc/self/smaps_rollup", O_RDONLY);
	const char *line;

	MUST(fd >= 0 && read(fd, text, sizeof(text) - 1) > 0);
	close(fd);
	line = strstr(text, label);
	MUST(line);
	return 1024 * strtod(line + strlen(label), NULL);
}

static struct fid_cq *open_cq(void)
{
	struct fid_cq *opened = NULL;

	OK(fi_cq_open(domain, &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_CONTEXT }, &opened,
		      NULL));
	return opened;
}

static void open_domain(void)
{
	struct fid_fabric *fabric;

	OK(fi_fabric(info->fabric_attr, &fabric, NULL));
	OK(fi_domain(fabric, info, &domain, NULL));
	OK(fi_av_open(domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &av, NULL));
	cq = open_cq();
}

static void open_endpoint(void)
{
	open_domain();
	OK(fi_endpoint(domain, info, &ep, NULL));
	OK(fi_ep_bind(ep, &av->fid, 0));
	OK(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_enable(ep));
}

/* Each context has its own CQ. The first is also `ep`, for all that is not measured. */
static struct fid_ep *open_contexts(size_t count)
{
	struct fid_ep *scalable;

	open_domain();
	info->ep_attr->tx_ctx_cnt = count;
	OK(fi_scalable_ep(domain, info, &scalable, NULL));
	OK(fi_scalable_ep_bind(scalable, &av->fid, 0));
	for (size_t i = 0; i < count; i++) {
		OK(fi_tx_context(scalable, (int)i, NULL, &thread_eps[i], NULL));
		OK(fi_ep_bind(thread_eps[i], &(i ? open_cq() : cq)->fid, FI_TRANSMIT));
		OK(fi_enable(thread_eps[i]));
	}
	OK(fi_enable(scalable));
	ep = thread_eps[0];
	return scalable;
}

static void insert(const char *name)
{
	require(fi_av_insert(av, name, 1, NULL, 0, NULL) == 1, "fi_av_insert");
}

static void await_one(void)
{
	struct fi_cq_entry entry;
	ssize_t ret;

	/* A crowd must not spin, and for the others this polls long enough. */
	while ((ret = fi_cq_sread(cq, &entry, 1, NULL, -1)) == -FI_EAGAIN)
		;
	require(ret == 1, "a completion");
}

static void add_at(fi_addr_t peer, uint64_t value)
{
	OK(fi_fetch_atomic(ep, &value, 1, NULL, &fetched, NULL, peer, 0, KEY, FI_UINT64, FI_SUM,
			   NULL));
	await_one();
}

static void add_one(void)
{
	add_at(0, 1);
}

static void add_and_check(void)
{
	uint64_t before = fetched;

	add_one();
	require(fetched == before + 1, "fetch-add");
}

static void nothing(void)
{
}

static void await_count(const atomic_size_t *count, size_t wanted)
{
	while (*count < wanted)
		usleep(1000);
}

static char *touched(size_t bytes, int value)
{
	char *memory = malloc(bytes);

	MUST(memory);
	return memset(memory, value, bytes);
}

/* Otherwise the origin has one CPU, and the peers another. */
static bool has_all_cpus(void)
{
	return chosen->crowd || chosen->threads;
}

static _Noreturn void be_peer(size_t number)
{
	static uint64_t counter;
	size_t len = FI_NAME_MAX;
	struct fid_mr *mr;

	open_endpoint();
	OK(fi_mr_reg(domain, &counter, sizeof(counter), REMOTE, 0, KEY, 0, &mr, NULL));
	for (size_t key = 1; !number && key < chosen->regions; key++)
		OK(fi_mr_reg(domain, &counter, sizeof(counter), REMOTE, 0, key, 0, &mr, NULL));
	if (chosen->bytes)
		OK(fi_mr_reg(domain, touched(chosen->bytes, 1), chosen->bytes, REMOTE, 0, 1, 0, &mr,
			     NULL));
	if (chosen->threads) {
		void *mapped = NULL;

		OK(fi_ptrma_mem_alloc(domain, MIB, &mapped));
		OK(fi_mr_reg(domain, mapped, MIB, REMOTE, 0, 1, 0, &mr, NULL));
	}
	OK(fi_getname(&ep->fid, board->names[number], &len));
	board->ready++;
	if (number && chosen->crowd) {
		await_count(&board->ready, chosen->peers);
		insert(board->names[0]);
		add_at(0, 0);
		board->finished++;
		while (!board->start)
			usleep(1000);
		board->turns[number - 1] = bench_contend(board->start, add_one, nothing);
		board->finished++;
	}
	while (!number && !has_all_cpus())
		fi_cq_read(cq, &(struct fi_cq_entry){ 0 }, 1);
	for (;;)
		pause();
}

static void contact_all(void)
{
	for (size_t i = 0; i < chosen->peers; i++) {
		insert(board->names[i]);
		add_at(i, 0);
	}
}

static void idle_endpoint(void)
{
	double before = bytes_of("Rss:");

	open_endpoint();
	printf("%s kib %.1f\n", chosen->name, (bytes_of("Rss:") - before) / 1024);
	contact_all();
}

/* Names that nobody has: our own, with its last bytes counted up. */
static void address(void)
{
	size_t len = FI_NAME_MAX;
	char name[FI_NAME_MAX];
	double before;

	open_endpoint();
	contact_all();
	OK(fi_getname(&ep->fid, name, &len));
	before = bytes_of("Rss:");
	for (uint32_t i = 0; i < ADDRESSES; i++) {
		memcpy(name + len - sizeof(i), &i, sizeof(i));
		insert(name);
	}
	printf("%s bytes %.1f\n", chosen->name, (bytes_of("Rss:") - before) / ADDRESSES);
	add_at(0, 0);
}

/* After enough frames to each to have been through all of both rings. CQ data is never direct. */
static void peer(void)
{
	double resident, share;

	open_endpoint();
	resident = bytes_of("Rss:");
	share = bytes_of("Pss:");
	contact_all();
	for (size_t i = 0; i < 600 * chosen->peers; i++) {
		OK(fi_writedata(ep, NULL, 0, NULL, 0, i / 600, 0, KEY, NULL));
		await_one();
	}
	printf("%s kib %.1f own_kib %.1f\n", chosen->name,
	       (bytes_of("Rss:") - resident) / 1024 / chosen->peers,
	       (bytes_of("Pss:") - share) / 1024 / chosen->peers);
}

static void fetch_add(void)
{
	const struct bench_method method = { add_and_check, 8, 1, .duration = DURATION };

	open_endpoint();
	contact_all();
	add_one();
	bench_print(chosen->name, bench_measure(&method));
	putchar('\n');
}

/* For each MiB, there and back. */
static void transfer(void)
{
	char *data = touched(chosen->bytes, 2);
	double start, elapsed;

	open_endpoint();
	contact_all();
	start = bench_now();
	OK(fi_write(ep, data, chosen->bytes, NULL, 0, 0, 1, NULL));
	await_one();
	elapsed = bench_now() - start;
	memset(data, 3, chosen->bytes);
	start = bench_now();
	OK(fi_read(ep, data, chosen->bytes, NULL, 0, 0, 1, NULL));
	await_one();
	elapsed += bench_now() - start;
	require(data[0] == 2 && !memcmp(data, data + 1, chosen->bytes - 1), "the data");
	printf("%s median %.4f\n", chosen->name, elapsed / 2 / ((double)chosen->bytes / MIB));
}

static void crowd(void)
{
	size_t adders = chosen->peers - 1;
	uint64_t turns;

	open_endpoint();
	await_count(&board->finished, adders);
	board->start = bench_now() + SETTLE_US;
	await_count(&board->finished, 2 * adders);
	turns = bench_print_turns(chosen->name, board->turns, adders);
	insert(board->names[0]);
	add_at(0, 0);
	require(fetched == turns, "the counter");
}

static void *put_repeatedly(void *arg)
{
	struct bench_turns *turns = arg;
	size_t thread = turns - board->turns;
	struct fid_ep *own = chosen->contexts ? thread_eps[thread] : ep;
	uint64_t count = 0, addr = thread * 4096;

	for (bench_wait_until(board->start); bench_now() < board->start + DURATION;) {
		for (int i = 0; i < 64; i++) {
			count++;
			OK(fi_inject_write(own, &count, sizeof(count), 0, addr, 1));
		}
	}
	*turns = (struct bench_turns){ count, .elapsed = bench_now() - board->start };
	return NULL;
}

static void puts_by_threads(void)
{
	pthread_t threads[MAX_THREADS];
	size_t count = chosen->threads;
	struct fid_ep *scalable = NULL;

	if (chosen->contexts)
		scalable = open_contexts(count);
	else
		open_endpoint();
	contact_all();
	board->start = bench_now() + SETTLE_US;
	for (size_t i = 0; i < count; i++)
		MUST(!pthread_create(&threads[i], NULL, put_repeatedly, &board->turns[i]));
	for (size_t i = 0; i < count; i++)
		MUST(!pthread_join(threads[i], NULL));
	for (size_t i = 0; i < count; i++) {
		OK(fi_read(ep, &fetched, sizeof(fetched), NULL, 0, i * 4096, 1, NULL));
		await_one();
		require(fetched == board->turns[i].count, "the last put");
	}
	bench_print_turns(chosen->name, board->turns, count);
	/* The statistics are those of the whole endpoint. */
	if (scalable)
		ep = scalable;
}

static struct fid_ptrma_win *open_window(uint64_t key, uint64_t *word, uint64_t flags)
{
	const struct fi_ptrma_win_attr attr = { .size = sizeof(attr),
						.key = key,
						.base = word,
						.len = word ? sizeof(*word) : 0,
						.flags = flags };
	struct fid_ptrma_win *win = NULL;

	OK(fi_ptrma_win_open(ep, &attr, &win, NULL));
	return win;
}

/* Every second one first, so that each of the others goes in between two. */
static void attach_and_detach(void)
{
	for (size_t first = 0; first < 2; first++)
		for (size_t i = first; i < chosen->objects; i += 2)
			OK(fi_ptrma_attach(windows[0], &words[i], sizeof(*words)));
	require(fi_ptrma_attach(windows[0], words, sizeof(*words)) == -FI_EADDRINUSE, "an overlap");
	for (size_t i = 0; i < chosen->objects; i++)
		OK(fi_ptrma_detach(windows[0], &words[i]));
}

static void open_and_close(void)
{
	for (size_t i = 0; i < chosen->objects; i++)
		windows[i] = open_window(1 + i, &words[i], 0);
	for (size_t i = 0; i < chosen->objects; i++) {
		require(fi_ptrma_win_base(windows[i]) == &words[i], "a window's base");
		OK(fi_close(&windows[i]->fid));
	}
}

/* A window's members are the first peer and this process. */
static void prepare_objects(void)
{
	size_t len = FI_NAME_MAX;
	char name[FI_NAME_MAX];

	open_endpoint();
	contact_all();
	OK(fi_getname(&ep->fid, name, &len));
	insert(name);
	words = calloc(chosen->objects, sizeof(*words));
	windows = calloc(chosen->objects, sizeof(struct fid_ptrma_win *));
	MUST(words && windows);
}

/* The first call grows the tables, which a small case does only once in many. */
static void measure_each(void (*call)(void))
{
	const struct bench_method method = { call, 1, chosen->objects, .duration = DURATION };

	call();
	bench_print(chosen->name, bench_measure(&method));
	putchar('\n');
}

static void many_ranges(void)
{
	prepare_objects();
	windows[0] = open_window(1, NULL, FI_PTRMA_DYNAMIC);
	measure_each(attach_and_detach);
}

static void many_windows(void)
{
	prepare_objects();
	measure_each(open_and_close);
}

static const struct scale_case cases[] = {
	{ "idle_endpoint", idle_endpoint, .peers = 1 },
	{ "address", address, .peers = 1 },
	{ "peer", peer, .peers = MAX_PEERS },
	{ "fetch_add", fetch_add, .peers = 2 },
	{ "fetch_add_256_peers", fetch_add, .peers = MAX_PEERS },
	{ "fetch_add_100000_regions", fetch_add, .peers = 2, .regions = 100000 },
	{ "ranges_1000", many_ranges, .peers = 1, .objects = 1000 },
	{ "ranges_1000000", many_ranges, .peers = 1, .objects = 1000000 },
	{ "windows_100", many_windows, .peers = 1, .objects = 100 },
	{ "windows_100000", many_windows, .peers = 1, .objects = 100000 },
	{ "transfer_256m", transfer, .peers = 1, .bytes = (size_t)256 * MIB },
	{ "transfer_4g", transfer, .peers = 1, .bytes = (size_t)4096 * MIB },
	{ "crowd_of_2", crowd, .peers = 3, .crowd = true },
	{ "crowd_of_16", crowd, .peers = 17, .crowd = true },
	{ "puts_by_1_thread", puts_by_threads, .peers = 1, .threads = 1 },
	{ "puts_by_2_threads", puts_by_threads, .peers = 1, .threads = 2 },
	{ "puts_by_2_contexts", puts_by_threads, .peers = 1, .threads = 2, .contexts = true },
};

static void start_peers(void)
{
	if (!has_all_cpus())
		bench_pin_origin();
	for (size_t number = 0; number < chosen->peers; number++) {
		pid_t pid = has_all_cpus() ? fork() : bench_fork_target();

		MUST(pid >= 0);
		if (pid)
			continue;
		MUST(!prctl(PR_SET_PDEATHSIG, SIGKILL));
		be_peer(number);
	}
	await_count(&board->ready, chosen->peers);
}

int main(int argc, char **argv)
{
	struct fi_info *hints = fi_allocinfo();

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		if (argc == 2 && !strcmp(argv[1], cases[i].name))
			chosen = &cases[i];
	}
	if (!chosen) {
		fputs("usage: scale CASE, one of:\n", stderr);
		for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
			fprintf(stderr, "  %s\n", cases[i].name);
		return 2;
	}
	MUST(hints);
	hints->caps = FI_RMA | FI_ATOMIC;
	hints->fabric_attr->prov_name = strdup("ptrma");
	OK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	fi_freeinfo(hints);
	setlinebuf(stdout);
	board = bench_shared_alloc(sizeof(*board));
	start_peers();
	chosen->run();
	bench_print_stats(ep);
	puts("verified");
	return 0;
}
