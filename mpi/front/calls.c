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

void *call_function(enum call call)
{
	static atomic_bool lacking[CALL_COUNT];
	void *function = call_functions[call], *earlier = NULL;

	if (function || lacking[call])
		return function;
	function = symbols_function(calls[call].symbol);
	/* An MPI gains no function, but one may yet be loaded, and so may its Fortran bindings. */
	if (!function && call < CALL_MPII_Win_get_attr && symbols_function(WITNESS))
		lacking[call] = true;
	/* Not over the back end's, which another thread may have stored meanwhile. */
	return atomic_compare_exchange_strong(&call_functions[call], &earlier, function) ? function
											 : earlier;
}

void calls_use_backend(void *library)
{
	for (enum call call = 0; call < CALL_COUNT; call++) {
		void *function = dlsym(library, calls[call].symbol);

		/* For a window that is not its own, it would find nothing to pass the call to. */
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
