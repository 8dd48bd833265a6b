/* SPDX-License-Identifier: MIT */
/* The line that each rank of the doctor's job prints. */
#ifndef PTRMA_TOOL_TRIAL_H
#define PTRMA_TOOL_TRIAL_H

#define TRIAL "ptrma-trial: "
#define TRIAL_ON_PTRMA TRIAL "on ptrma"
#define TRIAL_ON_MPI TRIAL "on the MPI"

#define TRIAL_SECONDS 60

#endif
