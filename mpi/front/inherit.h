/* SPDX-License-Identifier: MIT */
/* Which processes inherit the preload, if `ptrma run` or the module has set it. */
#ifndef PTRMA_MPI_INHERIT_H
#define PTRMA_MPI_INHERIT_H

/*
 * In a rank, takes the front out of LD_PRELOAD again. Even an empty library would add a tenth to
 * the time of each short program that the rank starts.
 */
void inherit_drop_preload(void);

#endif
