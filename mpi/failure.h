/* SPDX-License-Identifier: MIT */
/* Why a rank cannot put a window on ptrma, for the line "rank N STEP: CAUSE". */
#ifndef PTRMA_MPI_FAILURE_H
#define PTRMA_MPI_FAILURE_H

struct failure {
	const char *step; /* a literal, whose address tells whether it has been said before */
	char cause[512];  /* empty if the error code says it all */
};

#endif
