/* SPDX-License-Identifier: MIT */
#include "ranks.h"

#include <errno.h>
#include <pthread.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

size_t rank, ranks;
struct fid_ep *ep;
struct fid_domain *domain;
struct fid_cq *cq;

static struct {
	pthread_barrier_t barrier;
	char names[MAX_RANKS][FI_NAME_MAX];
} * shared;

void die(const char *what, const char *why)
{
	fprintf(stderr, "rank %zu: %s: %s\n", rank, what, why);
	exit(EXIT_FAILURE);
}

void check(ssize_t ret, const char *call)
{
	if (ret < 0)
		die(call, fi_strerror((int)-ret));
}

void barrier(void)
{
	pthread_barrier_wait(&shared->barrier);
}

/* Opening and closing are local, so the ranks meet after the one and before the other. */
struct fid_ptrma_win *open_window(uint64_t key, size_t len)
{
	struct fi_ptrma_win_attr attr = { .size = sizeof(attr), .key = key, .len = len };
	struct fid_ptrma_win *win = NULL;

	CHECK(fi_ptrma_win_open(ep, &attr, &win, NULL));
	barrier();
	return win;
}

void close_window(struct fid_ptrma_win *win)
{
	barrier();
	CHECK(fi_close(&win->fid));
}

static struct fi_info *find_provider(void)
{
	struct fi_info *hints = fi_allocinfo(), *info = NULL;

	if (!hints)
		die("fi_allocinfo", "no memory");
	hints->caps = FI_RMA;
	hints->ep_attr->type = FI_EP_RDM;
	hints->fabric_attr->prov_name = strdup("ptrma");
	if (fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info))
		die("fi_getinfo", "ptrma was not found; FI_PROVIDER_PATH names its directory");
	fi_freeinfo(hints);
	return info;
}

static void run_rank(struct fi_info *info, void (*body)(void))
{
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE };
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_DATA, .wait_obj = FI_WAIT_UNSPEC };
	size_t name_len = FI_NAME_MAX;
	struct fid_fabric *fabric;
	struct fid_av *av;

	CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
	CHECK(fi_domain(fabric, info, &domain, NULL));
	CHECK(fi_av_open(domain, &av_attr, &av, NULL));
	CHECK(fi_cq_open(domain, &cq_attr, &cq, NULL));
	CHECK(fi_endpoint(domain, info, &ep, NULL));
	CHECK(fi_ep_bind(ep, &av->fid, 0));
	CHECK(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_SELECTIVE_COMPLETION));
	CHECK(fi_ep_bind(ep, &cq->fid, FI_RECV));
	CHECK(fi_enable(ep));

	CHECK(fi_getname(&ep->fid, shared->names[rank], &name_len));
	barrier();
	for (size_t i = 0; i < ranks; i++) {
		if (fi_av_insert(av, shared->names[i], 1, NULL, 0, NULL) != 1)
			die("fi_av_insert", "the name was refused");
	}

	body();

	CHECK(fi_close(&ep->fid));
	CHECK(fi_close(&cq->fid));
	CHECK(fi_close(&av->fid));
	CHECK(fi_close(&domain->fid));
	CHECK(fi_close(&fabric->fid));
}

static void share_memory(void)
{
	pthread_barrierattr_t attr;

	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	if (shared == MAP_FAILED)
		die("mmap", strerror(errno));
	pthread_barrierattr_init(&attr);
	pthread_barrierattr_setpshared(&attr, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(&shared->barrier, &attr, ranks);
	pthread_barrierattr_destroy(&attr);
}

int run_ranks(int argc, char **argv, void (*body)(void))
{
	pid_t launcher = getpid();
	struct fi_info *info;
	char *rest = "";
	int status = 0;

	ranks = argc > 1 ? strtoul(argv[1], &rest, 10) : 4;
	if (argc > 2 || *rest || ranks < 1 || ranks > MAX_RANKS) {
		fprintf(stderr, "usage: %s [RANKS, from 1 to %d]\n", argv[0], MAX_RANKS);
		return EXIT_FAILURE;
	}
	share_memory();
	info = find_provider();
	for (rank = 0; rank < ranks; rank++) {
		pid_t pid = fork();

		if (pid < 0)
			die("fork", strerror(errno));
		if (pid)
			continue;
		/* The launcher ends at the first failure, and takes the other ranks with it. */
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		if (getppid() == launcher)
			run_rank(info, body);
		break;
	}
	fi_freeinfo(info);
	while (!status && wait(&status) > 0)
		;
	return status ? EXIT_FAILURE : EXIT_SUCCESS;
}
