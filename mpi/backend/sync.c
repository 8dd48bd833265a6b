/* SPDX-License-Identifier: MIT */
#include "sync.h"

#include "serve.h"

int sync_finish_slowly(struct window *window, const char *call, int code)
{
	/* Between hosts both cost system calls, and a turn of the loop stands for both. */
	if (!window->one_host && serve_take_turned()) {
		STORE(window->calls, LOAD(window->calls) + 1);
	} else {
		count_call(window, &window->calls);
		serve_in_call();
		serve_take_turned();
	}
	return code ? error_raise_code(window, call, code) : MPI_SUCCESS;
}

int sync_finish_requests(struct window *window, const char *call, int code)
{
	return sync_finish(window, call, request_add_lost_error(window, code));
}
