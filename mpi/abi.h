/* SPDX-License-Identifier: MIT */
#ifndef PTRMA_MPI_ABI_H
#define PTRMA_MPI_ABI_H

/* Ends the process, with a message, if it has an MPI that the library was not built for. */
void abi_refuse_another_mpi(void);

#endif
