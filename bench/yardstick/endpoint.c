// SPDX-License-Identifier: MIT
/* Opening and closing libfabric's objects, and meeting the other process. */
#include "ofi.h"

#include <rdma/fi_cm.h>
#include <string.h>

struct fi_info *info;
struct fid_cq *cq;
struct fid_cntr *writes;
struct fid_ep *ep;
struct fid_ptrma_win *win;
struct window *window;
void *desc;
fi_addr_t peer;
struct contact remote;
long posted, completed;

static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_av *av;
static struct fid_mr *mr;

static void find_provider(void)
{
	struct fi_info *hints = fi_allocinfo();

	MUST(hints);
	hints->caps = options.caps | (options.counted ? FI_RMA_EVENT : 0);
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
	OK(fi_mr_reg(domain, window, sizeof(*window), access, 0, 1,
		     options.counted ? FI_RMA_EVENT : 0, &mr, NULL));
	if (options.counted) {
		OK(fi_cntr_open(domain, &(struct fi_cntr_attr){ .wait_obj = FI_WAIT_UNSPEC },
				&writes, NULL));
		OK(fi_mr_bind(mr, &writes->fid, FI_REMOTE_WRITE));
		OK(fi_mr_enable(mr));
	}
	desc = fi_mr_desc(mr);
}

void open_endpoint(void)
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
void close_endpoint(void)
{
	if (win)
		OK(fi_close(&win->fid));
	OK(fi_close(&ep->fid));
	OK(fi_close(&mr->fid));
	if (writes)
		OK(fi_close(&writes->fid));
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

void meet_peer(void)
{
	struct contact *mine = &board->contact[is_target];
	int other = options.target == SELF ? is_target : !is_target;
	size_t len = sizeof(mine->name);

	OK(fi_getname(&ep->fid, mine->name, &len));
	mine->base = info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)window : 0;
	mine->key = fi_mr_key(mr);
	board->ready[is_target] = true;

	for (double since = 0; !board->ready[other]; watch(&since))
		update_board();
	remote = board->contact[other];
	require(fi_av_insert(av, remote.name, 1, &peer, 0, NULL) == 1, "fi_av_insert");
}

/* The first change of phase tells the origin that the target has done this too. */
void open_locks(void)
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
