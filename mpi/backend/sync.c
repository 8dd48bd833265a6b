/* SPDX-License-Identifier: MIT */
#include "sync.h"

#include "serve.h"

int sync_finish_slowly(struct window *window, const char *call, int code)
{
	count_call(window, &window->calls);
	serve_in_call();
	return code ? error_raise_code(window, call, code) : MPI_SUCCESS;
}

int sync_finish_requests(struct window *window, const char *call, int code)
{
	return sync_finish(window, call, request_add_lost_error(window, code));
}
