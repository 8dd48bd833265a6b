/* SPDX-License-Identifier: MIT */
/*
 * Flags that libfabric 2.x warns about at each use, defined again without the warning. Programs
 * still pass them, so a provider has to know them. The values are part of libfabric's ABI.
 */
#ifndef PTRMA_OFI_DEPRECATED_H
#define PTRMA_OFI_DEPRECATED_H

#include <rdma/fi_domain.h>

#if FI_MAJOR_VERSION >= 2
#undef FI_MR_BASIC
#define FI_MR_BASIC (1 << 0)
#undef FI_MR_SCALABLE
#define FI_MR_SCALABLE (1 << 1)
#undef FI_ORDER_STRICT
#define FI_ORDER_STRICT 0x1FF
#undef FI_REG_MR
#define FI_REG_MR (1ULL << 59)
#endif

/* libfabric 2.x has dropped this name for the bit that marks a provider's own values. */
#ifndef FI_PROV_SPECIFIC
#define FI_PROV_SPECIFIC (1U << 31)
#endif

#endif
