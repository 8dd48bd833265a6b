/* SPDX-License-Identifier: MIT */
#include "fuzz.h"

#include "ofi/info.h"

#define API_VERSION FI_VERSION(1, 17)

struct fi_provider *fi_prov_ini(void);

const struct fuzz_target fuzz_targets[] = {
	{ "addresses", fuzz_addresses },
	{ "frames", fuzz_frames },
	{ "handshake", fuzz_handshake },
	{ "parameters", fuzz_parameters },
	{ NULL, NULL },
};

static struct fi_info *info;
static struct fid_fabric *fabric;
static struct fid_domain *domain;

static void open_domain(void)
{
	struct fi_info *hints = fi_allocinfo();

	setenv("FI_PTRMA_LINKS", "shm,tcp", 1);
	setenv("FI_PTRMA_IFACE", "127.0.0.1", 1);
	setenv("FI_PTRMA_AUTH_KEY", "key", 1);
	setenv("FI_PTRMA_UNEXPECTED_SIZE", "2k", 1);
	setenv("FI_PTRMA_UNEXPECTED_COUNT", "16", 1);
	REQUIRE(hints && (hints->fabric_attr->prov_name = strdup("ptrma")));
	hints->caps =
		FI_RMA | FI_ATOMIC | FI_MSG | FI_TAGGED | FI_MULTI_RECV | FI_SOURCE | FI_SOURCE_ERR;
	REQUIRE(!ptrma_getinfo(API_VERSION, NULL, NULL, 0, hints, &info));
	fi_freeinfo(hints);
	info->fabric_attr->api_version = API_VERSION;
	REQUIRE(!fi_prov_ini()->fabric(info->fabric_attr, &fabric, NULL));
	fabric->api_version = API_VERSION;
	REQUIRE(!fi_domain(fabric, info, &domain, NULL));
}

void fuzz_rig_open(struct fuzz_rig *rig, enum fi_ep_type type)
{
	if (!domain)
		open_domain();
	rig->domain = domain;
	info->ep_attr->type = type;
	REQUIRE(!fi_av_open(domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &rig->av, NULL));
	REQUIRE(!fi_eq_open(fabric, &(struct fi_eq_attr){ 0 }, &rig->eq, NULL));
	REQUIRE(!fi_cq_open(domain, &(struct fi_cq_attr){ 0 }, &rig->cq, NULL));
	REQUIRE(!fi_endpoint(domain, info, &rig->ep, NULL));
	REQUIRE(!fi_ep_bind(rig->ep, type == FI_EP_MSG ? &rig->eq->fid : &rig->av->fid, 0));
	REQUIRE(!fi_ep_bind(rig->ep, &rig->cq->fid, FI_TRANSMIT | FI_RECV));
	REQUIRE(!fi_enable(rig->ep));
	rig->core = &ptrma_ofi_ep_of(&rig->ep->fid)->core;
}

void fuzz_rig_close(struct fuzz_rig *rig)
{
	REQUIRE(!fi_close(&rig->ep->fid));
	REQUIRE(!fi_close(&rig->cq->fid));
	REQUIRE(!fi_close(&rig->eq->fid));
	REQUIRE(!fi_close(&rig->av->fid));
}
