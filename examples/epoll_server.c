/* SPDX-License-Identifier: MIT */
/*
 * A server that sleeps in its own epoll loop. It watches the descriptors of a CQ, on which
 * requests arrive, and of a counter of the writes into its memory. Beside those it watches a
 * descriptor of its own: a socket to the forked client, which tells it when to stop.
 *
 * usage: epoll_server
 */
#include <errno.h>
#include <inttypes.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define REQUESTS 100
#define TOTAL_KEY 1
#define PEER 0 /* the only address in either side's table */

static struct fi_info *info;
static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_av *av;
static struct fid_cq *cq;
static struct fid_cntr *writes;
static struct fid_ep *ep;

static _Noreturn void die(const char *what, const char *why)
{
	fprintf(stderr, "%s: %s\n", what, why);
	exit(EXIT_FAILURE);
}

static ssize_t check(ssize_t ret, const char *call)
{
	if (ret < 0)
		die(call, fi_strerror((int)-ret));
	return ret;
}

#define CHECK(call) check(call, #call)
#define CHECK_SYSTEM(call) check((call) < 0 ? -errno : 0, #call)

static void find_provider(void)
{
	struct fi_info *hints = fi_allocinfo();

	if (!hints)
		die("fi_allocinfo", "no memory");
	hints->caps = FI_MSG | FI_RMA | FI_RMA_EVENT;
	hints->ep_attr->type = FI_EP_RDM;
	hints->fabric_attr->prov_name = strdup("ptrma");
	if (fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info))
		die("fi_getinfo", "ptrma was not found; FI_PROVIDER_PATH names its directory");
	fi_freeinfo(hints);
}

static void open_endpoint(void)
{
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_CONTEXT, .wait_obj = FI_WAIT_FD };
	struct fi_cntr_attr cntr_attr = { .wait_obj = FI_WAIT_FD };

	CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
	CHECK(fi_domain(fabric, info, &domain, NULL));
	CHECK(fi_cq_open(domain, &cq_attr, &cq, NULL));
	CHECK(fi_cntr_open(domain, &cntr_attr, &writes, NULL));
	CHECK(fi_av_open(domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &av, NULL));
	CHECK(fi_endpoint(domain, info, &ep, NULL));
	CHECK(fi_ep_bind(ep, &av->fid, 0));
	CHECK(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK(fi_ep_bind(ep, &writes->fid, FI_REMOTE_WRITE));
	CHECK(fi_enable(ep));
}

static void close_endpoint(void)
{
	CHECK(fi_close(&ep->fid));
	CHECK(fi_close(&av->fid));
	CHECK(fi_close(&writes->fid));
	CHECK(fi_close(&cq->fid));
	CHECK(fi_close(&domain->fid));
	CHECK(fi_close(&fabric->fid));
	fi_freeinfo(info);
}

static void exchange_names(int sock)
{
	char name[FI_NAME_MAX] = "";
	size_t len = sizeof(name);

	CHECK(fi_getname(&ep->fid, name, &len));
	CHECK_SYSTEM(write(sock, name, len));
	if (read(sock, name, sizeof(name)) <= 0 || fi_av_insert(av, name, 1, NULL, 0, NULL) != 1)
		die("exchange_names", "the other side gave no name");
}

/* Asks for squares, and at last writes their total into the server's memory. */
static void run_client(int sock)
{
	struct fi_cq_entry entry;
	uint64_t square, total = 0;

	exchange_names(sock);
	for (uint64_t number = 1; number <= REQUESTS; number++) {
		CHECK(fi_recv(ep, &square, sizeof(square), NULL, PEER, NULL));
		CHECK(fi_inject(ep, &number, sizeof(number), PEER));
		CHECK(fi_cq_sread(cq, &entry, 1, NULL, -1));
		if (square != number * number)
			die("client", "an answer is wrong");
		total += square;
	}
	CHECK(fi_write(ep, &total, sizeof(total), NULL, PEER, 0, TOTAL_KEY, NULL));
	CHECK(fi_cq_sread(cq, &entry, 1, NULL, -1));
}

/* Answers the requests that have arrived, and returns the sum of the answers. */
static uint64_t answer(uint64_t *request)
{
	struct fi_cq_entry entry;
	uint64_t sum = 0;
	ssize_t ret;

	while ((ret = fi_cq_read(cq, &entry, 1)) != -FI_EAGAIN) {
		uint64_t square = *request * *request;

		check(ret, "fi_cq_read");
		CHECK(fi_recv(ep, request, sizeof(*request), NULL, PEER, NULL));
		CHECK(fi_inject(ep, &square, sizeof(square), PEER));
		sum += square;
	}
	return sum;
}

static void watch(int epoll, int fd)
{
	struct epoll_event event = { .events = EPOLLIN, .data.fd = fd };

	CHECK_SYSTEM(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event));
}

static int descriptor_of(struct fid *fid)
{
	int fd;

	CHECK(fi_control(fid, FI_GETWAIT, &fd));
	return fd;
}

/* Sleeps until a descriptor has news. True if it is the socket: the client has left. */
static bool doze(int epoll, int sock)
{
	struct fid *fids[] = { &cq->fid, &writes->fid };
	struct epoll_event event;
	int ret = fi_trywait(fabric, fids, 2);

	/* Something came in since the last look, so it is not safe to sleep. */
	if (ret == -FI_EAGAIN)
		return false;
	check(ret, "fi_trywait");
	ret = epoll_wait(epoll, &event, 1, -1);
	if (ret < 0 && errno != EINTR)
		die("epoll_wait", strerror(errno));
	return ret > 0 && event.data.fd == sock;
}

static void run_server(int sock)
{
	static uint64_t request, total;
	int epoll = epoll_create1(EPOLL_CLOEXEC);
	bool left = false, confirmed = false;
	struct fid_mr *mr;
	uint64_t sum = 0;

	CHECK_SYSTEM(epoll);
	watch(epoll, descriptor_of(&cq->fid));
	watch(epoll, descriptor_of(&writes->fid));
	watch(epoll, sock);
	CHECK(fi_mr_reg(domain, &total, sizeof(total), FI_REMOTE_WRITE, 0, TOTAL_KEY, 0, &mr,
			NULL));
	CHECK(fi_recv(ep, &request, sizeof(request), NULL, FI_ADDR_UNSPEC, NULL));
	exchange_names(sock);

	while (!left) {
		left = doze(epoll, sock);
		sum += answer(&request);
		confirmed = fi_cntr_read(writes) == 1 && total == sum;
	}
	if (!confirmed)
		die("server", "the client left without confirming the total");
	printf("%d requests were answered, and both sides make the total %" PRIu64 "\n", REQUESTS,
	       sum);
	CHECK(fi_close(&mr->fid));
	close(epoll);
}

int main(void)
{
	int socks[2], status = 0;
	pid_t client;

	find_provider();
	CHECK_SYSTEM(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, socks));
	client = fork();
	CHECK_SYSTEM(client);
	close(socks[!client]);

	open_endpoint();
	if (client)
		run_server(socks[1]);
	else
		run_client(socks[0]);
	close_endpoint();

	if (client)
		CHECK_SYSTEM(waitpid(client, &status, 0));
	return status ? EXIT_FAILURE : EXIT_SUCCESS;
}
