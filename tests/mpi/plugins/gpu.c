// SPDX-License-Identifier: MIT
/* Stands in for a GPU's runtime, by its file's name, and for the MPI's word on device buffers. */
#include <stdlib.h>

int MPIX_Query_cuda_support(void);

int MPIX_Query_cuda_support(void)
{
	return getenv("TAKES_DEVICE_BUFFERS") != NULL;
}
