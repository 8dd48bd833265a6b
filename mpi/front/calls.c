/* SPDX-License-Identifier: MIT */
#include "calls.h"

#include "symbols.h"

#include <dlfcn.h>

/* clang-format off */
const struct call_info calls[CALL_COUNT] = {
#define DESCRIBE(name, count, KIND, ...) \
	{ .symbol = PREFIX #name, .arity = count, .kind = KIND_##KIND, __VA_ARGS__ },
#define PREFIX "PMPI_"
	MPI_CALLS(DESCRIBE)
#undef PREFIX
#define PREFIX ""
	FORTRAN_CALLS(DESCRIBE)
};
/* clang-format on */

void *_Atomic call_functions[CALL_COUNT];
atomic_bool calls_are_final;

void *call_function(enum call call)
{
	static atomic_bool lacking[CALL_COUNT];
	void *function = call_functions[call], *earlier = NULL;

	if (function || lacking[call])
		return function;
	function = symbols_function(calls[call].symbol);
	/*
	 * A function that a loaded MPI lacks will not appear later. But the MPI itself, or its
	 * Fortran bindings, may not be loaded yet.
	 */
	if (!function && call < CALL_MPII_Win_get_attr && symbols_function(REAL_MPI_SYMBOL))
		lacking[call] = true;
	/*
	 * Do not overwrite the back end's function, which another thread may have stored meanwhile.
	 */
	return atomic_compare_exchange_strong(&call_functions[call], &earlier, function) ? function
											 : earlier;
}

void calls_use_backend(void *library)
{
	for (enum call call = 0; call < CALL_COUNT; call++) {
		void *function = dlsym(library, calls[call].symbol);

		/*
		 * Only if the MPI has the call too, as the back end passes it on for the MPI's own
		 * windows.
		 */
		if (function && (call >= CALL_MPII_Win_get_attr || call_function(call)))
			call_functions[call] = function;
	}
	dlerror();
}

int call_invoke(enum call call, const word *arguments)
{
	void *function = call_function(call);

#define ELEMENT(number) arguments[number]
#define CASE(arity) \
	case arity: \
		return ((int(*) PARAMETERS(arity))function)(EACH(arity, ELEMENT))

	switch (calls[call].arity) {
		CASE(0);
		CASE(1);
		CASE(2);
		CASE(3);
		CASE(4);
		CASE(5);
		CASE(6);
		CASE(7);
		CASE(8);
		CASE(9);
		CASE(10);
		CASE(12);
		CASE(13);
	}
	__builtin_trap();
}
