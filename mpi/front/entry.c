/* SPDX-License-Identifier: MIT */
/*
 * What the front exports. The PMPI_ names put it beneath profilers and the Fortran bindings, and
 * mostly just jump on. An MPI's own MPI_ names do not pass through those, so it needs both.
 */

#include "intercept.h"
#include "symbols.h"
#include "timing.h"

/* Where each MPI_ name leads. Relaxed, as every thread finds the same address. */
static void *_Atomic routes[CALL_COUNT];
/*
 * The same, once that is our PMPI_ name and where that leads is final. Release and acquire, as for
 * call_functions.
 */
static void *_Atomic shortcuts[CALL_COUNT];
/*
 * The caller of an MPI_ name that has no route yet. With this TLS model, storing it needs no
 * function call.
 */
static _Thread_local __attribute__((tls_model("initial-exec"))) const void *caller;

/*
 * An MPI_ name leads to our PMPI_ function, through a profiler if one was loaded after the front. A
 * profiler that finds the MPI's function by RTLD_NEXT would bypass us, so it gets only the calls
 * for which that is harmless.
 */
static void *choose_route(enum call call, void *next, void *ours)
{
	const char *pmpi_name = calls[call].symbol;
	void *beneath = symbols_function(pmpi_name);
	const struct link_map *profiler;

	if (!next || next == beneath)
		return ours;
	if (!beneath)
		return next;
	profiler = symbols_object_of(next);
	if (!profiler || profiler == symbols_object_of(beneath))
		return ours;
	return call <= CALL_Finalize || symbols_is_named(profiler, pmpi_name) ? next : ours;
}

static void *route(enum call call, void *ours)
{
	const char *name = calls[call].symbol + 1;
	const bool is_lifetime = calls[call].kind == KIND_LIFETIME;
	const void *from = caller;
	void *global = symbols_global(name), *route;
	void *near = !global || is_lifetime ? symbols_near(from, name) : NULL;

	/*
	 * A privately loaded library may have its own serial MPI stubs, in a process that loads a
	 * real MPI too.
	 */
	if (near && (!global || symbols_is_after(global, near)) &&
	    !symbols_near(from, REAL_MPI_SYMBOL))
		return near;
	route = choose_route(call, global ? global : near, ours);
	if (route == near)
		symbols_keep_loaded(near);
	if (!is_lifetime)
		atomic_store_explicit(&routes[call], route, memory_order_relaxed);
	else if (route != ours)
		intercept_enter(call);
	return route;
}

/* clang-format off */
#define ARGUMENT(number) argument##number
#define JUMP(function, arity) ((int(*) PARAMETERS(arity))(function))(EACH(arity, ARGUMENT))
/* The slow paths are functions of their own, so that the fast path needs no stack frame. */
#define SLOW __attribute__((noinline, cold)) static

#define DEFINE_INNER(symbol, name, arity, kind) \
	SLOW int intercept_##name PARAMETERS(arity) \
	{ \
		const word arguments[arity + 1] = { EACH(arity, ARGUMENT) }; \
		return intercept(CALL_##name, arguments); \
	} \
	static inline void *target_of_##name(void) \
	{ \
		void *function = atomic_load_explicit(&call_functions[CALL_##name], memory_order_acquire); \
		return KIND_##kind <= KIND_CREATION || !function || timing_is_on() ? (void *)intercept_##name : function; \
	} \
	int symbol PARAMETERS(arity); \
	int symbol PARAMETERS(arity) \
	{ \
		return JUMP(target_of_##name(), arity); \
	}

/* An MPI_ name that leads to this library's own PMPI_ name makes that one's jump itself. */
#define DEFINE_BOTH(name, arity, kind, ...) \
	DEFINE_INNER(PMPI_##name, name, arity, kind) \
	SLOW int route_##name PARAMETERS(arity) \
	{ \
		return intercept_return(CALL_##name, JUMP(route(CALL_##name, PMPI_##name), arity)); \
	} \
	static int own_##name PARAMETERS(arity) __attribute__((alias("PMPI_" #name))); \
	int MPI_##name PARAMETERS(arity); \
	int MPI_##name PARAMETERS(arity) \
	{ \
		void *function = atomic_load_explicit(&shortcuts[CALL_##name], memory_order_acquire); \
		if (__builtin_expect(function != NULL, true)) \
			return JUMP(function, arity); \
		function = atomic_load_explicit(&routes[CALL_##name], memory_order_relaxed); \
		if (function == (void *)own_##name) { \
			const bool is_final = calls_are_final; \
			function = target_of_##name(); \
			if (is_final && function != (void *)intercept_##name) \
				atomic_store_explicit(&shortcuts[CALL_##name], function, memory_order_release); \
		} else if (!function) { \
			caller = __builtin_return_address(0); \
			function = route_##name; \
		} \
		return JUMP(function, arity); \
	}
#define DEFINE_ONE(name, arity, kind, ...) DEFINE_INNER(name, name, arity, kind)

MPI_CALLS(DEFINE_BOTH)
FORTRAN_CALLS(DEFINE_ONE)
/* clang-format on */

/*
 * AddressSanitizer refuses to start behind any preload, which might replace malloc() and the like.
 * The front replaces none of them.
 */
const char *__asan_default_options(void); /* NOLINT(bugprone-reserved-identifier) */
const char *__asan_default_options(void)  /* NOLINT(bugprone-reserved-identifier) */
{
	return "verify_asan_link_order=0";
}
