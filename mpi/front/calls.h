/* SPDX-License-Identifier: MIT */
/* The calls that pass through the front, and the functions that carry them out. */
#ifndef PTRMA_MPI_CALLS_H
#define PTRMA_MPI_CALLS_H

#include "interface.h"

enum kind {
	KIND_LIFETIME,	/* begins or ends MPI */
	KIND_MEMORY,	/* allocates or frees it */
	KIND_CREATION,	/* of a window */
	KIND_OPERATION, /* moves data */
	KIND_PASSIVE,	/* should need no call by another rank, and on an MPI may */
	KIND_ACTIVE,	/* waits for other ranks' calls, on ptrma too */
	KIND_WAIT,	/* for requests */
	KIND_TEST,	/* of requests */
	KIND_LOCAL,
};

/* Where the requests are among a call's arguments. */
enum requests {
	REQUESTS_NONE,
	REQUESTS_NEW,	/* the last points to one */
	REQUESTS_ONE,	/* the first points to one */
	REQUESTS_VALUE, /* the first is one */
	REQUESTS_ARRAY, /* the first counts those in the second */
};

#define AT(argument) (1u << (argument))

/*
 * F(name without MPI_, number of arguments, kind, further fields of struct call_info). BOTH adds
 * the form with large counts, which has them at the arguments `wide`.
 */
/* clang-format off */
#define BOTH(F, name, arity, kind, wide, ...) \
	F(name, arity, kind, __VA_ARGS__) \
	F(name##_c, arity, kind, .plain = CALL_##name, .counts = wide, __VA_ARGS__)
#define OPERATION(F, name, request_name, arity, wide, target_count) \
	BOTH(F, name, arity, OPERATION, wide, .data = target_count) \
	BOTH(F, request_name, PLUS_ONE_##arity, OPERATION, wide, .data = target_count, \
	     .requests = REQUESTS_NEW)
#define PLUS_ONE_8 9
#define PLUS_ONE_9 10
#define PLUS_ONE_12 13

#define MPI_CALLS(F) \
	F(Init, 2, LIFETIME, ) \
	F(Init_thread, 4, LIFETIME, ) \
	F(Finalize, 0, LIFETIME, ) \
	F(Session_init, 3, LIFETIME, ) \
	F(Session_finalize, 1, LIFETIME, ) \
	F(Alloc_mem, 3, MEMORY, ) \
	F(Free_mem, 1, MEMORY, ) \
	BOTH(F, Win_create, 6, CREATION, AT(2), ) \
	BOTH(F, Win_allocate, 6, CREATION, AT(1), ) \
	BOTH(F, Win_allocate_shared, 6, CREATION, AT(1), ) \
	F(Win_create_dynamic, 3, CREATION, ) \
	OPERATION(F, Put, Rput, 8, AT(1) | AT(5), 5) \
	OPERATION(F, Get, Rget, 8, AT(1) | AT(5), 5) \
	OPERATION(F, Accumulate, Raccumulate, 9, AT(1) | AT(5), 5) \
	OPERATION(F, Get_accumulate, Rget_accumulate, 12, AT(1) | AT(4) | AT(8), 8) \
	F(Fetch_and_op, 7, OPERATION, ) \
	F(Compare_and_swap, 7, OPERATION, ) \
	F(Win_lock, 4, PASSIVE, ) \
	F(Win_unlock, 2, PASSIVE, ) \
	F(Win_lock_all, 2, PASSIVE, ) \
	F(Win_unlock_all, 1, PASSIVE, ) \
	F(Win_flush, 2, PASSIVE, ) \
	F(Win_flush_local, 2, PASSIVE, ) \
	F(Win_flush_all, 1, PASSIVE, ) \
	F(Win_flush_local_all, 1, PASSIVE, ) \
	F(Win_complete, 1, PASSIVE, ) \
	F(Win_fence, 2, ACTIVE, ) \
	F(Win_post, 3, ACTIVE, ) \
	F(Win_start, 3, ACTIVE, ) \
	F(Win_wait, 1, ACTIVE, ) \
	F(Win_test, 2, ACTIVE, ) \
	F(Win_free, 1, ACTIVE, ) \
	F(Wait, 2, WAIT, .requests = REQUESTS_ONE) \
	F(Waitall, 3, WAIT, .requests = REQUESTS_ARRAY) \
	F(Waitany, 4, WAIT, .requests = REQUESTS_ARRAY) \
	F(Waitsome, 5, WAIT, .requests = REQUESTS_ARRAY) \
	F(Test, 3, TEST, .requests = REQUESTS_ONE) \
	F(Testall, 4, TEST, .requests = REQUESTS_ARRAY) \
	F(Testany, 5, TEST, .requests = REQUESTS_ARRAY) \
	F(Testsome, 5, TEST, .requests = REQUESTS_ARRAY) \
	F(Request_free, 1, TEST, .requests = REQUESTS_ONE) \
	F(Request_get_status, 3, TEST, .requests = REQUESTS_VALUE) \
	F(Request_get_status_all, 4, TEST, .requests = REQUESTS_ARRAY) \
	F(Request_get_status_any, 5, TEST, .requests = REQUESTS_ARRAY) \
	F(Request_get_status_some, 5, TEST, .requests = REQUESTS_ARRAY) \
	BOTH(F, Win_shared_query, 5, LOCAL, 0, ) \
	F(Win_sync, 1, LOCAL, ) \
	F(Win_attach, 3, LOCAL, ) \
	F(Win_detach, 2, LOCAL, ) \
	F(Win_get_attr, 4, LOCAL, ) \
	F(Win_get_group, 2, LOCAL, ) \
	F(Win_get_info, 2, LOCAL, ) \
	F(Win_set_errhandler, 2, LOCAL, ) \
	F(Win_set_info, 2, LOCAL, )

/* Ways from Fortran to a window's attributes that pass no PMPI_ function. They have one name each. */
#define FORTRAN_CALLS(F) \
	F(MPII_Win_get_attr, 5, LOCAL, ) \
	F(mpi_win_get_attr_, 5, LOCAL, ) \
	F(pmpi_win_get_attr_, 5, LOCAL, )

/* EACH(2, F) is F(0), F(1). */
#define EACH_0(F)
#define EACH_1(F) F(0)
#define EACH_2(F) EACH_1(F), F(1)
#define EACH_3(F) EACH_2(F), F(2)
#define EACH_4(F) EACH_3(F), F(3)
#define EACH_5(F) EACH_4(F), F(4)
#define EACH_6(F) EACH_5(F), F(5)
#define EACH_7(F) EACH_6(F), F(6)
#define EACH_8(F) EACH_7(F), F(7)
#define EACH_9(F) EACH_8(F), F(8)
#define EACH_10(F) EACH_9(F), F(9)
#define EACH_11(F) EACH_10(F), F(10)
#define EACH_12(F) EACH_11(F), F(11)
#define EACH_13(F) EACH_12(F), F(12)
#define EACH(arity, F) EACH_##arity(F)
#define ARITY_MAX 13

#define PARAMETER(number) word argument##number
#define PARAMETERS(arity) PARAMETERS_OF(arity, NONE_##arity)
#define PARAMETERS_OF(arity, ...) SECOND(__VA_ARGS__, (EACH(arity, PARAMETER)), )
#define SECOND(first, second, ...) second
#define NONE_0 , (void)

enum call {
#define ENUMERATOR(name, ...) CALL_##name,
	MPI_CALLS(ENUMERATOR)
	FORTRAN_CALLS(ENUMERATOR)
	CALL_COUNT
};
/* clang-format on */

struct call_info {
	const char *symbol; /* with PMPI_, if it has both names */
	unsigned int arity;
	enum kind kind;
	enum requests requests;
	unsigned int data;   /* the argument with the target's count, before its datatype; or 0 */
	enum call plain;     /* of a form with large counts; else 0 */
	unsigned int counts; /* its arguments that are ints in the plain form */
};

extern const struct call_info calls[CALL_COUNT];

/*
 * The back end's function for each call, or else the MPI's. NULL until the call's first use. They
 * are stored with release, so that whoever finds the back end's also sees it set up.
 */
extern void *_Atomic call_functions[CALL_COUNT] __attribute__((visibility("hidden")));

/* No entry changes any more, and no timing will begin. */
extern atomic_bool calls_are_final __attribute__((visibility("hidden")));

/* Fills in the call's entry, and returns it. NULL if the MPI has no such call. */
void *call_function(enum call call);

/* Gives the calls that a back end defines to it, for good. */
void calls_use_backend(void *library);

/* Calls call_function(), which must not be NULL. */
int call_invoke(enum call call, const word *arguments);

static inline enum call call_plain_form(enum call call)
{
	return calls[call].plain ? calls[call].plain : call;
}

#endif
