/* SPDX-License-Identifier: MIT */
/* Passive endpoints, which turn handshakes into connection requests. */
#ifndef PTRMA_OFI_PEP_H
#define PTRMA_OFI_PEP_H

#include "ofi/connreq.h"
#include "ofi/eq.h"

struct ptrma_pep {
	struct fid_pep pep;
	struct ptrma_fabric *fabric;
	struct fi_info *info;
	struct ptrma_eq *eq;
	struct ptrma_cm_handle handle;
	bool is_bound, is_listening;
	struct ptrma_listener listener;
	/*
	 * Its own, since the user's may not exist until a request comes. It gives a thread, and
	 * knows which links work on this host.
	 */
	struct ptrma_domain domain;
};

int ptrma_pep_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **pep,
		   void *context);

#endif
