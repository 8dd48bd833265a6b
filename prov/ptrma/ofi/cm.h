/* SPDX-License-Identifier: MIT */
/* fi_cm(3) for connected endpoints. Every call needs the domain's mutex. */
#ifndef PTRMA_OFI_CM_H
#define PTRMA_OFI_CM_H

#include "ofi/ep.h"

/* These two come before and after the core's endpoint is opened. `address` may be NULL. */
int ptrma_cm_open(struct ptrma_ofi_ep *ep, struct ptrma_listener_attr *attr);
int ptrma_cm_take_name(struct ptrma_ofi_ep *ep, const struct fi_info *info,
		       const union ptrma_address *address);
/* After the core's has closed. */
void ptrma_cm_close(struct ptrma_ofi_ep *ep);

void ptrma_cm_connected(struct ptrma_ep *core, struct ptrma_conn *conn);
void ptrma_cm_disconnected(struct ptrma_ep *core, enum ptrma_status status);

#endif
