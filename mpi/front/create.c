/* SPDX-License-Identifier: MIT */
/*
 * The ranks vote on each window: it is ptrma's for all, or for none. The front holds the vote, so
 * that a rank without a back end takes part too.
 */

#include "create.h"

#include "abi.h"
#include "common/environment.h"
#include "extents.h"
#include "job.h"
#include "load.h"
#include "settings.h"
#include "symbols.h"
#include "timing.h"

#include <limits.h>
#include <string.h>

#define NOBODY INT_MAX

/* Each field names the lowest such rank. */
struct vote {
	int failed, wants_settings, has_settings, said_yes;
};

/* These reasons are not printed on standard error. */
static const char turned_off[] = "has " ENV_ON "=off, as under --measure";
static const char declined[] = "gave the info ptrma=false";
static const char shared[] = "asked for a shared-memory window";

static void report_fallback(const struct creation *creation, const struct failure *failure)
{
	static const char *_Atomic last_printed;
	const char *step = failure->step;

	timing_count_left(failure);
	if (step != turned_off && step != declined && step != shared &&
	    atomic_exchange(&last_printed, step) != step)
		SAY("a window is left to the MPI: rank %d %s: %s", creation->rank, step,
		    failure->cause);
}

/* Collective, and a barrier. */
static bool hold_vote(const struct creation *creation, const struct failure *failure,
		      struct vote *vote)
{
	const struct abi *abi = abi_find();
	struct vote own = *vote;

	own.failed = failure ? creation->rank : NOBODY;
	if (abi->Allreduce(&own, vote, sizeof(own) / sizeof(int), abi->int_type, abi->min_op,
			   creation->comm))
		return false;
	if (failure && vote->failed == creation->rank)
		report_fallback(creation, failure);
	return vote->failed == NOBODY;
}

static bool all_succeeded(const struct creation *creation, const struct failure *failure, bool *any)
{
	struct vote vote = { .said_yes = *any ? creation->rank : NOBODY };
	const bool succeeded = hold_vote(creation, failure, &vote);

	*any = vote.said_yes != NOBODY;
	return succeeded;
}

static const struct front front = {
	.function = symbols_function,
	.variable = symbols_variable,
	.has_world_model = job_has_world_model,
	.has_sessions = job_has_sessions,
	.has_lazy_locks = settings_has_lazy_locks,
	.locate = extents_locate,
	.all_succeeded = all_succeeded,
	.report_fallback = report_fallback,
};

const struct backend *create_load_backend(struct failure *failure)
{
	return load_backend(abi_find()->name, &front, failure);
}

static bool info_declines(const struct abi *abi, word info)
{
	char value[32] = "";
	int found = false;

	return abi_handle(abi, info) != abi->info_null &&
	       !abi->Info_get(info, "ptrma", sizeof(value) - 1, value, &found) && found &&
	       environment_parse_toggle(value) == TOGGLE_OFF;
}

static struct attempt *prepare(const struct abi *abi, const struct creation *creation,
			       struct failure *failure)
{
	const struct backend *backend;

	if (!settings_ptrma_is_on())
		failure->step = turned_off;
	else if (info_declines(abi, creation->info))
		failure->step = declined;
	else if ((backend = create_load_backend(failure)))
		return backend->prepare(creation, failure);
	return NULL;
}

/* Collective. */
static void share_settings(const struct abi *abi, const struct creation *creation, int root)
{
	char packed[SETTINGS_PACKED_MAX] = "";

	if (root == creation->rank)
		settings_pack(packed);
	if (!abi->Bcast(packed, sizeof(packed), abi->byte_type, root, creation->comm))
		settings_adopt(packed);
}

/* Collective. */
static bool agree(const struct abi *abi, const struct creation *creation)
{
	struct failure failure = { .step = NULL };
	struct attempt *attempt = prepare(abi, creation, &failure);
	struct vote vote = { .wants_settings = settings_are_wanted() ? creation->rank : NOBODY,
			     .has_settings = settings_has_any() ? creation->rank : NOBODY };
	bool agreed = hold_vote(creation, attempt ? NULL : &failure, &vote);

	if (!attempt)
		return false;
	if (agreed && vote.wants_settings != NOBODY && vote.has_settings != NOBODY)
		share_settings(abi, creation, vote.has_settings);
	agreed = agreed && load_result()->open(attempt);
	load_result()->finish(attempt);
	/* Timing begins in MPI_Init(), which may yet follow a session's window. */
	if (agreed && job_has_world_model())
		calls_are_final = true;
	if (agreed && !creation->rank)
		timing_count_window();
	return agreed;
}

static struct creation creation_of(enum call call, const word *at)
{
	const bool wide = calls[call].plain;

	if (call == CALL_Win_create_dynamic)
		return (struct creation){ FLAVOR_DYNAMIC, .unit = 1, .info = at[0], .comm = at[1],
					  .handle = (void *)at[2] };
	if (call_plain_form(call) == CALL_Win_create)
		return (struct creation){
			FLAVOR_CREATE,		 .base = (void *)at[0],
			.size = (intptr_t)at[1], .unit = wide ? (intptr_t)at[2] : (int)at[2],
			.info = at[3],		 .comm = at[4],
			.handle = (void *)at[5]
		};
	return (struct creation){ FLAVOR_ALLOCATE,
				  .size = (intptr_t)at[0],
				  .unit = wide ? (intptr_t)at[1] : (int)at[1],
				  .info = at[2],
				  .comm = at[3],
				  .allocated = (void *)at[4],
				  .handle = (void *)at[5] };
}

/*
 * A process without the front would match our vote with the MPI's own collective calls. So these
 * cases have no vote; each rank detects them by itself.
 */
static bool is_left_without_vote(const struct abi *abi, enum call call,
				 const struct creation *creation)
{
	struct failure failure = { .step = NULL };
	const char *reason;
	int reporter = 0;

	if (call_plain_form(call) == CALL_Win_allocate_shared) {
		failure.step = shared;
	} else if (!abi->name) {
		failure =
			(struct failure){ "has an MPI that no back end can be built for",
					  "its ABI is not Open MPI's, MPICH's or the standard's" };
	} else if ((reason = job_may_lack_front(creation->comm, &reporter))) {
		failure.step = "cannot tell whether all ranks have the library";
		snprintf(failure.cause, sizeof(failure.cause), "%s", reason);
	}
	if (failure.step && reporter == creation->rank)
		report_fallback(creation, &failure);
	return failure.step;
}

bool create_on_ptrma(enum call call, const word *arguments)
{
	struct creation creation = creation_of(call, arguments);
	const struct abi *abi = abi_find();
	int inter = false;

	if (!abi || !creation.handle ||
	    (abi->name && abi_handle(abi, creation.comm) == abi->comm_null) ||
	    abi->Comm_test_inter(creation.comm, &inter) || inter)
		return false;
	abi->Comm_rank(creation.comm, &creation.rank);
	abi->Comm_size(creation.comm, &creation.count);
	return !is_left_without_vote(abi, call, &creation) && agree(abi, &creation);
}
