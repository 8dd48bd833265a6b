/* SPDX-License-Identifier: MIT */
#include "abi.h"

#include "symbols.h"

#include <pthread.h>
#include <string.h>

/*
 * MPI 5.0 added this call. An MPI that has both the standard ABI and its own answers -1 in the
 * library for its own.
 */
static bool is_standard(void)
{
	int (*get_version)(int *major, int *minor) = symbols_function("PMPI_Abi_get_version");
	int major = 0, minor = 0;

	return get_version && !get_version(&major, &minor) && major == 1;
}

static struct abi constants(void)
{
	if (is_standard())
		return (struct abi){ .name = "standard",
				     .handle_size = sizeof(void *),
				     .comm_world = 0x101,
				     .comm_self = 0x102,
				     .comm_null = 0x100,
				     .info_null = 0x130,
				     .datatype_null = 0x200,
				     .int_type = 0x209,
				     .byte_type = 0x247,
				     .min_op = 0x22,
				     .no_memory = 39,
				     .unsupported = 55 };
	if (symbols_variable("ompi_mpi_comm_world"))
		return (struct abi){ .name = "openmpi",
				     .handle_size = sizeof(void *),
				     .comm_world = (word)symbols_variable("ompi_mpi_comm_world"),
				     .comm_self = (word)symbols_variable("ompi_mpi_comm_self"),
				     .comm_null = (word)symbols_variable("ompi_mpi_comm_null"),
				     .info_null = (word)symbols_variable("ompi_mpi_info_null"),
				     .datatype_null =
					     (word)symbols_variable("ompi_mpi_datatype_null"),
				     .int_type = (word)symbols_variable("ompi_mpi_int"),
				     .byte_type = (word)symbols_variable("ompi_mpi_byte"),
				     .min_op = (word)symbols_variable("ompi_mpi_op_min"),
				     .no_memory = 39,
				     .unsupported = 52 };
	/* This is MPICH's MPI_DUP_FN, so every MPI with MPICH's ABI has it. */
	if (symbols_function("MPIR_Dup_fn"))
		return (struct abi){ .name = "mpich",
				     .handle_size = sizeof(int),
				     .comm_world = 0x44000000,
				     .comm_self = 0x44000001,
				     .comm_null = 0x04000000,
				     .info_null = 0x1c000000,
				     .datatype_null = 0x0c000000,
				     .int_type = 0x4c000405,
				     .byte_type = 0x4c00010d,
				     .min_op = 0x58000002,
				     .no_memory = 34,
				     .unsupported = 44 };
	return (struct abi){ .unsupported = 1 };
}

const struct abi *abi_find(void)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static atomic_bool found;
	static struct abi kept;
	struct abi abi;

	if (found)
		return &kept;
	if (!symbols_function(REAL_MPI_SYMBOL))
		return NULL;
	/*
	 * Before we take the lock: these lookups take the loader's lock, and a constructor may call
	 * us while it holds that.
	 */
	abi = constants();
#define LOOK_UP(function, ...) abi.function = symbols_function("PMPI_" #function);
	ABI_FUNCTIONS(LOOK_UP)
	pthread_mutex_lock(&lock);
	if (!found)
		kept = abi;
	found = true;
	pthread_mutex_unlock(&lock);
	return &kept;
}

word abi_handle_at(const struct abi *abi, const void *array, size_t index)
{
	word handle = 0;

	memcpy(&handle, (const char *)array + index * abi->handle_size, abi->handle_size);
	return handle;
}
