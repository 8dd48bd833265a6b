/* SPDX-License-Identifier: MIT */
/*
 * The settings in the environment. Open MPI's mpirun does not take them to other hosts, so there
 * they come from the copies that `ptrma run` has made, or from a rank that has them.
 */
#ifndef PTRMA_MPI_SETTINGS_H
#define PTRMA_MPI_SETTINGS_H

#include <stdbool.h>
#include <stddef.h>

#define SETTINGS_PACKED_MAX 16384

/* NULL if it is unset. */
const char *settings_get(const char *name);

/* For a wrong value, these print one warning and use the default. */
bool settings_ptrma_is_on(void);
bool settings_has_lazy_locks(void);

/* Whether the library was preloaded into mpirun, which has not passed it on to other hosts. */
bool settings_missed_other_hosts(void);

/* Whether this rank may lack some settings, and no other rank has sent it any yet. */
bool settings_are_wanted(void);

/* Packs each setting that fits, with a NUL after it. `packed` must be zeroed. */
void settings_pack(char packed[SETTINGS_PACKED_MAX]);
bool settings_has_any(void);

/* If settings_are_wanted(), adds those to the environment that it lacks. */
void settings_adopt(const char *packed);

#endif
