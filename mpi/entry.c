/* SPDX-License-Identifier: MIT */
/*
 * The MPI_ names. An MPI's own do not pass through its PMPI_ names, so the library needs both.
 * Each goes to our PMPI_ function, by way of a profiler if one was loaded after the library.
 */

#include "loaded.h"
#include "next.h"

#include <dlfcn.h>
#include <link.h>
#include <stdbool.h>
#include <stddef.h>

static const struct link_map *object_of(const void *address)
{
	struct link_map *object = NULL;
	Dl_info info;

	return dladdr1(address, &info, (void **)&object, RTLD_DL_LINKMAP) ? object : NULL;
}

/*
 * A profiler that finds the MPI's function by RTLD_NEXT would pass the library by. It gets only
 * the calls for which that is `harmless`.
 */
static void *route(const char *pmpi_name, void *ours, bool harmless)
{
	void *next = dlsym(RTLD_NEXT, pmpi_name + 1), *beneath = dlsym(RTLD_NEXT, pmpi_name);
	const struct link_map *profiler = next && next != beneath ? object_of(next) : NULL;

	if (!profiler || profiler == object_of(beneath))
		return ours;
	if (harmless || loaded_has_name(profiler->l_addr, profiler->l_ld, pmpi_name))
		return next;
	return ours;
}

/* clang-format off */
/* EACH(F, a, b) is F(a, 2), F(b, 1). */
#define EACH_1(F, type) F(type, 1)
#define EACH_2(F, type, ...) F(type, 2), EACH_1(F, __VA_ARGS__)
#define EACH_3(F, type, ...) F(type, 3), EACH_2(F, __VA_ARGS__)
#define EACH_4(F, type, ...) F(type, 4), EACH_3(F, __VA_ARGS__)
#define EACH_5(F, type, ...) F(type, 5), EACH_4(F, __VA_ARGS__)
#define EACH_6(F, type, ...) F(type, 6), EACH_5(F, __VA_ARGS__)
#define EACH_7(F, type, ...) F(type, 7), EACH_6(F, __VA_ARGS__)
#define EACH_8(F, type, ...) F(type, 8), EACH_7(F, __VA_ARGS__)
#define EACH_9(F, type, ...) F(type, 9), EACH_8(F, __VA_ARGS__)
#define EACH_10(F, type, ...) F(type, 10), EACH_9(F, __VA_ARGS__)
#define EACH_11(F, type, ...) F(type, 11), EACH_10(F, __VA_ARGS__)
#define EACH_12(F, type, ...) F(type, 12), EACH_11(F, __VA_ARGS__)
#define EACH_13(F, type, ...) F(type, 13), EACH_12(F, __VA_ARGS__)
#define FOURTEENTH(a, b, c, d, e, f, g, h, i, j, k, l, m, n, ...) n
#define EACH(F, ...) \
	FOURTEENTH(__VA_ARGS__, EACH_13, EACH_12, EACH_11, EACH_10, EACH_9, EACH_8, EACH_7, EACH_6, \
		   EACH_5, EACH_4, EACH_3, EACH_2, EACH_1, none)(F, __VA_ARGS__)
#define PARAMETER(type, number) __typeof__(type) argument##number
#define ARGUMENT(type, number) argument##number

#define ROUTE(name, harmless) CACHED(P##name, route("P" #name, P##name, harmless))
#define ROUTED(name, harmless, ...) \
	int name(EACH(PARAMETER, __VA_ARGS__)) \
	{ \
		return ROUTE(name, harmless)(EACH(ARGUMENT, __VA_ARGS__)); \
	}
#define ENTRY(name, ...) ROUTED(name, false, __VA_ARGS__)

ROUTED(MPI_Init, true, int *, char ***)
ROUTED(MPI_Init_thread, true, int *, char ***, int, int *)

int MPI_Finalize(void)
{
	return ROUTE(MPI_Finalize, true)();
}

#ifdef MPI_SESSION_NULL
ENTRY(MPI_Session_init, MPI_Info, MPI_Errhandler, MPI_Session *)
ENTRY(MPI_Session_finalize, MPI_Session *)
#endif

/* The calls that have a form with large counts. C is the type of a count, and U of a unit. */
#define ORIGIN(C) const void *, C, MPI_Datatype
#define RESULT(C) void *, C, MPI_Datatype
#define TARGET(C) int, MPI_Aint, C, MPI_Datatype
#define COUNTED_ENTRIES(form, C, U) \
	ENTRY(MPI_Win_create##form, void *, MPI_Aint, U, MPI_Info, MPI_Comm, MPI_Win *) \
	ENTRY(MPI_Win_allocate##form, MPI_Aint, U, MPI_Info, MPI_Comm, void *, MPI_Win *) \
	ENTRY(MPI_Win_shared_query##form, MPI_Win, int, MPI_Aint *, U *, void *) \
	ENTRY(MPI_Put##form, ORIGIN(C), TARGET(C), MPI_Win) \
	ENTRY(MPI_Rput##form, ORIGIN(C), TARGET(C), MPI_Win, MPI_Request *) \
	ENTRY(MPI_Get##form, RESULT(C), TARGET(C), MPI_Win) \
	ENTRY(MPI_Rget##form, RESULT(C), TARGET(C), MPI_Win, MPI_Request *) \
	ENTRY(MPI_Accumulate##form, ORIGIN(C), TARGET(C), MPI_Op, MPI_Win) \
	ENTRY(MPI_Raccumulate##form, ORIGIN(C), TARGET(C), MPI_Op, MPI_Win, MPI_Request *) \
	ENTRY(MPI_Get_accumulate##form, ORIGIN(C), RESULT(C), TARGET(C), MPI_Op, MPI_Win) \
	ENTRY(MPI_Rget_accumulate##form, ORIGIN(C), RESULT(C), TARGET(C), MPI_Op, MPI_Win, \
	      MPI_Request *)

COUNTED_ENTRIES(, int, int)
#if MPI_VERSION >= 4
COUNTED_ENTRIES(_c, MPI_Count, MPI_Aint)
#endif
ENTRY(MPI_Fetch_and_op, const void *, void *, MPI_Datatype, int, MPI_Aint, MPI_Op, MPI_Win)
ENTRY(MPI_Compare_and_swap, const void *, const void *, void *, MPI_Datatype, int, MPI_Aint, MPI_Win)

ENTRY(MPI_Win_create_dynamic, MPI_Info, MPI_Comm, MPI_Win *)
ENTRY(MPI_Win_free, MPI_Win *)
ENTRY(MPI_Win_attach, MPI_Win, void *, MPI_Aint)
ENTRY(MPI_Win_detach, MPI_Win, const void *)
ENTRY(MPI_Win_get_attr, MPI_Win, int, void *, int *)
ENTRY(MPI_Win_get_group, MPI_Win, MPI_Group *)
ENTRY(MPI_Win_get_info, MPI_Win, MPI_Info *)
ENTRY(MPI_Win_set_errhandler, MPI_Win, MPI_Errhandler)
ENTRY(MPI_Win_set_info, MPI_Win, MPI_Info)

ENTRY(MPI_Win_lock, int, int, int, MPI_Win)
ENTRY(MPI_Win_unlock, int, MPI_Win)
ENTRY(MPI_Win_lock_all, int, MPI_Win)
ENTRY(MPI_Win_unlock_all, MPI_Win)
ENTRY(MPI_Win_flush, int, MPI_Win)
ENTRY(MPI_Win_flush_local, int, MPI_Win)
ENTRY(MPI_Win_flush_all, MPI_Win)
ENTRY(MPI_Win_flush_local_all, MPI_Win)
ENTRY(MPI_Win_sync, MPI_Win)
ENTRY(MPI_Win_fence, int, MPI_Win)
ENTRY(MPI_Win_post, MPI_Group, int, MPI_Win)
ENTRY(MPI_Win_start, MPI_Group, int, MPI_Win)
ENTRY(MPI_Win_complete, MPI_Win)
ENTRY(MPI_Win_wait, MPI_Win)
ENTRY(MPI_Win_test, MPI_Win, int *)

ENTRY(MPI_Wait, MPI_Request *, MPI_Status *)
ENTRY(MPI_Waitall, int, MPI_Request *, MPI_Status *)
ENTRY(MPI_Waitany, int, MPI_Request *, int *, MPI_Status *)
ENTRY(MPI_Waitsome, int, MPI_Request *, int *, int *, MPI_Status *)
ENTRY(MPI_Test, MPI_Request *, int *, MPI_Status *)
ENTRY(MPI_Testall, int, MPI_Request *, int *, MPI_Status *)
ENTRY(MPI_Testany, int, MPI_Request *, int *, int *, MPI_Status *)
ENTRY(MPI_Testsome, int, MPI_Request *, int *, int *, MPI_Status *)
ENTRY(MPI_Request_get_status, MPI_Request, int *, MPI_Status *)
#if MPI_VERSION * 10 + MPI_SUBVERSION >= 41
ENTRY(MPI_Request_get_status_all, int, const MPI_Request *, int *, MPI_Status *)
ENTRY(MPI_Request_get_status_any, int, const MPI_Request *, int *, int *, MPI_Status *)
ENTRY(MPI_Request_get_status_some, int, const MPI_Request *, int *, int *, MPI_Status *)
#endif
/* clang-format on */
