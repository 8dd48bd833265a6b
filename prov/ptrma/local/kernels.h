/* SPDX-License-Identifier: MIT */
/* A loop for each atomic operation on each datatype, at any alignment. */
#ifndef PTRMA_LOCAL_KERNELS_H
#define PTRMA_LOCAL_KERNELS_H

#include <rdma/fi_domain.h>
#include <rdma/fi_ext_ptrma.h>

#define PTRMA_OP_COUNT (FI_MSWAP + 1)
#define PTRMA_DATATYPE_COUNT (FI_PTRMA_BFLOAT16 + 1)
/* The largest element. */
#define PTRMA_ELEMENT_MAX 32

typedef void ptrma_kernel(char *target, const char *operand, const char *compare, size_t count);

struct ptrma_datatype {
	size_t size; /* 0: there is no such type */
	ptrma_kernel *kernels[PTRMA_OP_COUNT];
	void (*locate)(char *target, const char *operand, unsigned int op); /* of a pair */
};

extern const struct ptrma_datatype ptrma_datatypes[PTRMA_DATATYPE_COUNT];

/* The table's, or its equal in the widest vectors that this CPU has. */
ptrma_kernel *ptrma_kernel_for_vectors(unsigned int datatype, unsigned int op);

#endif
