/* SPDX-License-Identifier: MIT */
/* Creates reliable-connected queue pairs, and connects them to their other ends. */

#include "link/verbs/internal.h"

#include "util/log.h"

#include <rdma/fi_endpoint.h>
#include <sodium.h>

#define PSN_LIMIT (UINT32_C(1) << 24)
#define READS_MAX 16
#define HOP_LIMIT 64
/* The most is 7, which Soft-RoCE takes as "without end". */
#define RETRIES 6
/* About a second for each try. */
#define TIMEOUT_CODE_MAX 18
/* A peer whose receive queue is empty may only be stopped: try every 0.64 ms, without end. */
#define RNR_DELAY_CODE 12
#define RNR_WITHOUT_END 7

/* A code point is the upper six bits. What libfabric's labels mean depends on the site. */
uint8_t ptrma_verbs_traffic_class(const struct ptrma_params *params, uint32_t tclass)
{
	return (uint8_t)(tclass & FI_TC_DSCP ? 4U * fi_tc_dscp_get(tclass) : params->verbs_tclass);
}

void ptrma_verbs_describe(const struct verbs_link *link, struct verbs_offer *offer)
{
	const struct verbs_device *device = &link->device;

	*offer = (struct verbs_offer){
		.lid = device->port.lid,
		.mtu = (uint8_t)device->port.active_mtu,
		.link_layer = device->port.link_layer,
		.gid_type = (uint8_t)device->gid.gid_type,
		.reads = (uint8_t)ptrma_min(READS_MAX, (uint64_t)device->limits.max_qp_rd_atom),
		.pkey = device->pkey,
		.flush_addr = (uintptr_t)link->flush_page,
		.flush_rkey = link->flush_mr->rkey,
	};
	memcpy(offer->gid, device->gid.gid.raw, sizeof(offer->gid));
}

/* Two limited members of a partition cannot reach each other. */
static bool keys_match(uint16_t ours, uint16_t theirs)
{
	return !((ours ^ theirs) & ~VERBS_FULL_MEMBER) && ((ours | theirs) & VERBS_FULL_MEMBER);
}

bool ptrma_verbs_compatible(const struct verbs_link *link, const struct verbs_offer *theirs)
{
	return theirs->link_layer == link->device.port.link_layer &&
	       theirs->gid_type == link->device.gid.gid_type && theirs->mtu >= IBV_MTU_256 &&
	       theirs->mtu <= IBV_MTU_4096 && theirs->reads &&
	       keys_match(link->device.pkey, theirs->pkey);
}

struct ibv_qp *ptrma_verbs_qp_create(struct verbs_stream *verbs, struct ibv_qp_init_attr *attr,
				     unsigned int access, struct verbs_qp_info *info)
{
	struct verbs_link *link = verbs_link_of(verbs->stream.link);
	struct ibv_qp_attr init = { .qp_state = IBV_QPS_INIT,
				    .qp_access_flags = access,
				    .pkey_index = link->device.pkey_index,
				    .port_num = (uint8_t)link->device.gid.port_num };
	const struct verbs_api *api = &link->device.api;
	uint32_t wanted = attr->cap.max_inline_data, tried = wanted;
	struct ibv_qp *qp;
	int ret;

	attr->qp_context = verbs;
	attr->recv_cq = attr->send_cq;
	attr->qp_type = IBV_QPT_RC;
	/* No query gives the limit on inline data. A driver may change `cap` even if it fails. */
	while (!(qp = api->ibv_create_qp(link->pd, attr)) && tried)
		attr->cap.max_inline_data = tried = tried / 64 * 32;
	if (qp && tried < wanted)
		link->inline_max = tried;
	ret = qp ? api->ibv_modify_qp(qp, &init,
				      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
					      IBV_QP_ACCESS_FLAGS)
		 : ptrma_errno();
	if (ret) {
		PTRMA_WARN(EP_CTRL, "verbs cannot make a queue pair: %s", fi_strerror(ret));
		ptrma_verbs_qp_destroy(verbs, &qp);
	} else {
		*info = (struct verbs_qp_info){ qp->qp_num, randombytes_uniform(PSN_LIMIT) };
	}
	return qp;
}

static struct ibv_ah_attr route(const struct verbs_stream *verbs)
{
	const struct verbs_device *device = &verbs_link_of(verbs->stream.link)->device;
	const struct verbs_offer *peer = &verbs->peer;
	struct ibv_ah_attr to = { .dlid = peer->lid,
				  .sl = (uint8_t)verbs->stream.link->env->params.verbs_sl,
				  .port_num = (uint8_t)device->gid.port_num };

	memcpy(to.grh.dgid.raw, peer->gid, sizeof(peer->gid));
	to.grh.sgid_index = (uint8_t)device->gid.gid_index;
	to.grh.traffic_class = verbs->traffic_class;
	to.grh.hop_limit = HOP_LIMIT;
	/* A LID is enough inside one InfiniBand subnet. */
	to.is_global = device->port.link_layer == IBV_LINK_LAYER_ETHERNET ||
		       (device->port.flags & IBV_QPF_GRH_REQUIRED) ||
		       to.grh.dgid.global.subnet_prefix != device->gid.gid.global.subnet_prefix;
	return to;
}

/* A try lasts 4096 ns times 2 to the code, and may take up to four times that. */
static uint8_t timeout_code(uint64_t timeout)
{
	uint8_t code = TIMEOUT_CODE_MAX;

	while ((UINT64_C(4096) << code) * (RETRIES + 1) * 4 > timeout && code > 14)
		code--;
	return code;
}

int ptrma_verbs_qp_connect(struct verbs_stream *verbs, struct ibv_qp *qp, uint32_t psn,
			   struct verbs_qp_info theirs)
{
	const struct verbs_device *device = &verbs_link_of(verbs->stream.link)->device;
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR,
		.path_mtu = (enum ibv_mtu)ptrma_min(device->port.active_mtu, verbs->peer.mtu),
		.ah_attr = route(verbs),
		.dest_qp_num = theirs.qp_num,
		.rq_psn = theirs.psn % PSN_LIMIT,
		.sq_psn = psn,
		.max_dest_rd_atomic =
			(uint8_t)ptrma_min(READS_MAX, (uint64_t)device->limits.max_qp_rd_atom),
		.max_rd_atomic = (uint8_t)ptrma_min(verbs->peer.reads,
						    (uint64_t)device->limits.max_qp_init_rd_atom),
		.min_rnr_timer = RNR_DELAY_CODE,
		.rnr_retry = RNR_WITHOUT_END,
		.timeout = timeout_code(verbs->stream.link->env->params.timeout),
		.retry_cnt = RETRIES,
	};
	int ret = device->api.ibv_modify_qp(
		qp, &attr,
		IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);

	attr.qp_state = IBV_QPS_RTS;
	if (!ret)
		ret = device->api.ibv_modify_qp(qp, &attr,
						IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT |
							IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
							IBV_QP_MAX_QP_RD_ATOMIC);
	return ret ? PTRMA_FAIL(EHOSTUNREACH, EP_CTRL, "verbs cannot connect a queue pair: %s",
				fi_strerror(ret))
		   : 0;
}

void ptrma_verbs_qp_stop(struct verbs_stream *verbs, struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };

	verbs_api_of(verbs)->ibv_modify_qp(qp, &attr, IBV_QP_STATE);
}

void ptrma_verbs_qp_destroy(struct verbs_stream *verbs, struct ibv_qp **qp)
{
	if (*qp)
		verbs_api_of(verbs)->ibv_destroy_qp(*qp);
	*qp = NULL;
}
