// SPDX-License-Identifier: MIT
/*
 * usage: connected PROVIDER rdm|CLIENTS [CASE]...
 *
 * A client and a polling server, on RDM endpoints or on so many pairs of connected ones. The
 * transfers use the first pair. "client" is what each connection costs the server.
 */
#include "measure.h"
#include "stats.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEY 1

#define OK(call) check(#call, call)

/* The processes talk here, so that the provider carries only what is measured. */
static struct {
	char names[2][256];
	atomic_bool ready[2], is_serving, done;
	atomic_long accepted;
	double cpu_us, kib; /* of the server, for each client */
} * board;

static bool is_server;
static struct fi_info *info;
static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_eq *eq;
static struct fid_cq *cq;
static struct fid_ep *first;
static fi_addr_t peer;
static uint64_t inbox, pings;
static char memory[MIB];

static void check(const char *what, long ret)
{
	if (ret)
		bench_fail(what, fi_strerror((int)labs(ret)));
}

static bool has_completed(void)
{
	struct fi_cq_entry entry;
	ssize_t got = fi_cq_read(cq, &entry, 1);

	if (got < 0 && got != -FI_EAGAIN)
		check("fi_cq_read", got);
	return got > 0;
}

static void await_completion(void)
{
	while (!has_completed())
		;
}

static void post_receive(void)
{
	OK(fi_recv(first, &inbox, sizeof(inbox), NULL, FI_ADDR_UNSPEC, NULL));
}

static void ping_pong(void)
{
	post_receive();
	pings++;
	OK(fi_inject(first, &pings, sizeof(pings), peer));
	await_completion();
	if (inbox != pings)
		bench_fail("an answer", "is wrong");
}

static void serve(void)
{
	post_receive();
	board->is_serving = true;
	while (!board->done) {
		if (!has_completed())
			continue;
		OK(fi_inject(first, &inbox, sizeof(inbox), peer));
		post_receive();
	}
}

static void get(size_t len)
{
	OK(fi_read(first, memory, len, NULL, peer, 0, KEY, NULL));
	await_completion();
	if (memory[len - 1] != 1)
		bench_fail("a read", "is wrong");
	memory[len - 1] = 0;
}

static void get_8(void)
{
	get(8);
}

static void get_1m(void)
{
	get(MIB);
}

static void open_domain(const char *provider, enum fi_ep_type type)
{
	struct fi_info *hints = fi_allocinfo();
	struct fid_mr *mr;

	MUST(hints);
	hints->caps = FI_MSG | FI_RMA;
	hints->ep_attr->type = type;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->fabric_attr->prov_name = strdup(provider);
	OK(fi_getinfo(FI_VERSION(1, 17), "127.0.0.1", NULL, FI_SOURCE, hints, &info));
	fi_freeinfo(hints);
	OK(fi_fabric(info->fabric_attr, &fabric, NULL));
	OK(fi_domain(fabric, info, &domain, NULL));
	OK(fi_eq_open(fabric, &(struct fi_eq_attr){ .wait_obj = FI_WAIT_UNSPEC }, &eq, NULL));
	OK(fi_cq_open(domain, &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_CONTEXT }, &cq, NULL));
	memset(memory, is_server, sizeof(memory));
	OK(fi_mr_reg(domain, memory, sizeof(memory), FI_REMOTE_READ, 0, KEY, 0, &mr, NULL));
}

static struct fid_ep *open_endpoint(struct fi_info *from, struct fid *av_or_eq)
{
	struct fid_ep *ep;

	OK(fi_endpoint(domain, from, &ep, NULL));
	OK(fi_ep_bind(ep, av_or_eq, 0));
	OK(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_enable(ep));
	if (!first)
		first = ep;
	return ep;
}

/* `own` may be NULL. */
static void swap_names(struct fid *own)
{
	if (own)
		OK(fi_getname(own, board->names[is_server], &(size_t){ sizeof(board->names[0]) }));
	board->ready[is_server] = true;
	while (!board->ready[!is_server])
		usleep(1000);
}

static void meet_by_rdm(void)
{
	struct fid_av *av;

	OK(fi_av_open(domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &av, NULL));
	swap_names(&open_endpoint(info, &av->fid)->fid);
	MUST(fi_av_insert(av, board->names[!is_server], 1, &peer, 0, NULL) == 1);
}

static struct fi_info *await_event(uint32_t expected)
{
	struct fi_eq_cm_entry entry;
	uint32_t type;

	if (fi_eq_sread(eq, &type, &entry, sizeof(entry), -1, 0) != sizeof(entry) ||
	    type != expected)
		bench_fail("a connection", "has failed");
	return entry.info;
}

static double peak_kib(void)
{
	struct rusage usage;

	MUST(!getrusage(RUSAGE_SELF, &usage));
	return (double)usage.ru_maxrss;
}

/* The first client also pays for what the domain sets up once, so it does not count. */
static void accept_clients(long count)
{
	double cpu = 0, kib = 0;
	struct fid_pep *pep;

	OK(fi_passive_ep(fabric, info, &pep, NULL));
	OK(fi_pep_bind(pep, &eq->fid, 0));
	OK(fi_listen(pep));
	swap_names(&pep->fid);
	for (long i = 0; i < count; i++) {
		struct fi_info *request = await_event(FI_CONNREQ);

		OK(fi_accept(open_endpoint(request, &eq->fid), NULL, 0));
		fi_freeinfo(request);
		await_event(FI_CONNECTED);
		if (i) {
			board->cpu_us = (bench_clock(CLOCK_PROCESS_CPUTIME_ID) - cpu) / (double)i;
			board->kib = (peak_kib() - kib) / (double)i;
		} else {
			cpu = bench_clock(CLOCK_PROCESS_CPUTIME_ID);
			kib = peak_kib();
		}
		board->accepted = i + 1;
	}
}

static void connect_clients(long count)
{
	swap_names(NULL);
	for (long i = 0; i < count; i++) {
		OK(fi_connect(open_endpoint(info, &eq->fid), board->names[true], NULL, 0));
		await_event(FI_CONNECTED);
		while (board->accepted <= i)
			usleep(10);
	}
}

static void run_case(char *const *chosen, const char *name, void (*call)(void), int calls)
{
	const struct bench_method method = { call, calls, 1, .duration = DURATION };

	if (!bench_chosen(chosen, name))
		return;
	bench_print(name, bench_measure(&method));
	putchar('\n');
	bench_print_stats(first);
}

int main(int argc, char **argv)
{
	const long clients = argc > 2 ? strtol(argv[2], NULL, 10) : 0;
	struct rlimit limit;
	pid_t server;
	int status;

	if (argc < 3 || (clients < 1 && strcmp(argv[2], "rdm") != 0))
		bench_fail("usage",
			   "connected PROVIDER rdm|CLIENTS [ping_pong] [get_8] [get_1m] [client]");
	MUST(!getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = limit.rlim_max;
	MUST(!setrlimit(RLIMIT_NOFILE, &limit));
	board = bench_shared_alloc(sizeof(*board));
	bench_pin_origin();
	server = bench_fork_target();
	is_server = !server;
	open_domain(argv[1], clients ? FI_EP_MSG : FI_EP_RDM);
	if (clients)
		(is_server ? accept_clients : connect_clients)(clients);
	else
		meet_by_rdm();
	if (is_server) {
		serve();
		return 0;
	}
	printf("provider %s on libfabric %u.%u\n", info->fabric_attr->prov_name,
	       FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
	while (!board->is_serving)
		usleep(1000);
	ping_pong();
	bench_print_stats(first);
	if (clients > 1 && bench_chosen(argv + 3, "client"))
		printf("client cpu_us %.1f kib %.1f\n", board->cpu_us, board->kib);
	run_case(argv + 3, "ping_pong", ping_pong, 16);
	run_case(argv + 3, "get_8", get_8, 16);
	run_case(argv + 3, "get_1m", get_1m, 1);
	board->done = true;
	MUST(waitpid(server, &status, 0) == server);
	if (status)
		bench_fail("the server", "failed");
	puts("verified");
	return 0;
}
