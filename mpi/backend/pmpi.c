/* SPDX-License-Identifier: MIT */
#include "pmpi.h"

#include <pthread.h>

const struct front *front;
struct pmpi_features pmpi_has;

void pmpi_init(const struct front *new_front)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	/*
	 * Before we take the lock: these lookups take the loader's lock, and a constructor may call
	 * us while it holds that.
	 */
	const struct pmpi_features found = {
		.sessions = new_front->function("PMPI_Session_init"),
		.large_counts = new_front->function("PMPI_Type_get_envelope_c"),
	};

	pthread_mutex_lock(&lock);
	if (!front) {
		pmpi_has = found;
		front = new_front;
	}
	pthread_mutex_unlock(&lock);
}

void *pmpi_function(const char *name)
{
	void *address = front->function(name);

	if (address)
		return address;
	SAY("the MPI has no %s", name);
	_exit(127);
}
