/* SPDX-License-Identifier: MIT */
/* What the ptrma command and libptrma-mpi tell each other through the environment. */
#ifndef PTRMA_MPI_ENVIRONMENT_H
#define PTRMA_MPI_ENVIRONMENT_H

#include <stdbool.h>

#define FRONT "libptrma-mpi.so"

/* Of the user's environment, Open MPI's mpirun takes only these names to other hosts. */
#define FORWARDED "OMPI_"

#define ENV_ON "PTRMA_MPI"
#define ENV_LAZY_LOCKS "PTRMA_MPI_LAZY_LOCKS"
/* Only `ptrma run` sets it, since a rank that lacked it would not join the others' report. */
#define ENV_REPORT "PTRMA_MPI_REPORT"

/* Set together with the preload, before a launcher. Open MPI's ranks then need the agent. */
#define ENV_WANTED FORWARDED "PTRMA_WANTED"
/* Set in a rank of Open MPI's mpirun, by the agent, `ptrma run` or the file for --tune. */
#define ENV_IN_RANK "PTRMA_IN_RANK"
/* Set where the launcher's whole environment has arrived, which makes the copies needless. */
#define ENV_INHERITED "PTRMA_INHERITED"

/* Whether an entry of the environment is a setting of the provider or of the library. */
bool environment_is_setting(const char *entry);
/* Whether an entry is a copy of a setting, with the prefix FORWARDED. */
bool environment_is_copy(const char *entry);

/* Replaces all copies with new ones of the present settings. False without memory. */
bool environment_copy_settings(void);

/* Whether Open MPI's mpirun has started this process. */
bool environment_is_openmpi_rank(void);

/* By a program's name or path. */
bool environment_is_launcher(const char *program);

enum toggle {
	TOGGLE_UNSET,
	TOGGLE_OFF,
	TOGGLE_ON,
	TOGGLE_WRONG,
};

#define TOGGLE_VALUES "0, 1, no, yes, false, true, off, on"

/* Accepts any case, and quotes or spaces around the value. `value` may be NULL. */
enum toggle environment_parse_toggle(const char *value);

/* For text from a user or a peer: replaces all that is not printable ASCII. */
void make_printable(char *text);

#endif
