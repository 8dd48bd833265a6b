/* SPDX-License-Identifier: MIT */
/* The back end's entry point, and what it does as MPI ends and begins again. */

#include "create.h"
#include "grequest.h"
#include "layout_cache.h"
#include "provider.h"
#include "serve.h"
#include "shadow.h"
#include "window.h"

#include <stdlib.h>

backend_entry ptrma_mpi_backend;
const char ptrma_mpi_version[] = PACKAGE_VERSION;

/*
 * Whether an MPI has ended with windows open. The front calls the next two functions under a lock.
 */
static bool has_unfreed_windows;

static void mpi_ended(void)
{
	if (shadows_exist() || has_unfreed_windows)
		return;
	layouts_forget();
	fabric_close();
}

/*
 * An MPI that starts again has dropped our keyval and our request, and reuses its handles. An
 * unfreed window stays open in the provider, as a slower rank may still be using it.
 */
static void mpi_restarts(void)
{
	has_unfreed_windows |= shadows_exist();
	table_clear(&windows, free);
	shadows_forget();
	requests_forget();
	serve_forget();
	layouts_forget();
}

const struct backend *ptrma_mpi_backend(const struct front *new_front, const char *provider,
					struct failure *failure)
{
	static const struct backend backend = {
		.prepare = create_prepare,
		.open = create_open,
		.finish = create_finish,
		.world_ends = serve_end,
		.mpi_ended = mpi_ended,
		.mpi_restarts = mpi_restarts,
		.statistics = fabric_statistics,
	};

	pmpi_init(new_front);
	return provider_load(provider, failure) ? &backend : NULL;
}
