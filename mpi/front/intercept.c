/* SPDX-License-Identifier: MIT */
#include "intercept.h"

#include "abi.h"
#include "create.h"
#include "inherit.h"
#include "job.h"
#include "load.h"
#include "memory.h"
#include "report.h"
#include "timing.h"

static int refuse(enum call call)
{
	const struct abi *abi = abi_find();

	SAY("the process has no MPI with %s", calls[call].symbol);
	return abi ? abi->unsupported : 1;
}

/*
 * A program may check whether its MPI has a large-count form, as mpi4py does, and then finds the
 * front's. If the counts fit an int, the plain form takes the same arguments.
 */
static bool narrow(enum call call, const word *arguments)
{
	for (unsigned int i = 0; i < calls[call].arity; i++) {
		if ((calls[call].counts & AT(i)) && (intptr_t)arguments[i] != (int)arguments[i])
			return false;
	}
	/* The plain form writes only the lower half of the unit. */
	if (call == CALL_Win_shared_query_c && arguments[3])
		*(intptr_t *)arguments[3] = 0;
	return true;
}

void intercept_enter(enum call call)
{
	const struct backend *backend = call == CALL_Finalize ? load_result() : NULL;

	if (backend)
		backend->world_ends();
}

int intercept_return(enum call call, int ret)
{
	if (!ret && (call == CALL_Init || call == CALL_Init_thread))
		report_begin();
	return ret;
}

static int begin_or_end(enum call call, const word *arguments)
{
	intercept_enter(call);
	if (call == CALL_Session_finalize)
		report_end_session();
	else if (call != CALL_Finalize)
		inherit_drop_preload();
	return intercept_return(call, job_begin_or_end(call, arguments));
}

static int carry_out(enum call call, const word *arguments)
{
	if (calls[call].kind == KIND_CREATION && create_on_ptrma(call, arguments))
		return 0;
	return call_invoke(call, arguments);
}

static int allocate_or_free(enum call call, const word *arguments)
{
	if (call == CALL_Alloc_mem
		    ? memory_allocate((intptr_t)arguments[0], arguments[1], (void *)arguments[2])
		    : memory_free((void *)arguments[0]))
		return 0;
	return call_invoke(call, arguments);
}

int intercept(enum call call, const word *arguments)
{
	if (!call_function(call) && calls[call].plain && narrow(call, arguments))
		call = calls[call].plain;
	if (!call_function(call))
		return refuse(call);
	if (calls[call].kind == KIND_LIFETIME)
		return begin_or_end(call, arguments);
	if (calls[call].kind == KIND_MEMORY)
		return allocate_or_free(call, arguments);
	return timing_is_on() ? timing_call(call, arguments, carry_out)
			      : carry_out(call, arguments);
}
