/* SPDX-License-Identifier: MIT */
#include "request.h"

#include <pthread.h>
#include <stdlib.h>

atomic_size_t requests_incomplete;
struct table requests_open = TABLE_INITIALIZER(requests_open);

/* For changes to the list. Nothing is called under it. */
static pthread_mutex_t lost_lock = PTHREAD_MUTEX_INITIALIZER;
struct request *_Atomic requests_lost;

/* Those with `ops_set_aside`. It is only ever emptied whole, so it needs no lock. */
static struct request *_Atomic set_aside;

int request_release(void *state)
{
	struct request *request = state;

	if (--request->refs)
		return MPI_SUCCESS;
	if (!request->code || request->reported) {
		free(request);
		return MPI_SUCCESS;
	}
	pthread_mutex_lock(&lost_lock);
	request->next = requests_lost;
	requests_lost = request;
	pthread_mutex_unlock(&lost_lock);
	return MPI_SUCCESS;
}

void request_add_op(struct request *request)
{
	request->ops_left++;
}

void request_end_op(struct request *request, int code)
{
	if (code)
		atomic_compare_exchange_strong(&request->code, &(int){ 0 }, code);
	if (--request->ops_left)
		return;
	table_remove(&requests_open, (uintptr_t)request->handle);
	NEXT(PMPI_Grequest_complete)(request->handle);
	request_release(request);
	requests_incomplete--;
}

void request_set_op_aside(struct request *request)
{
	if (request->ops_set_aside++)
		return;
	request->next = set_aside;
	while (!atomic_compare_exchange_weak(&set_aside, &request->next, request))
		;
}

void requests_end_ops_set_aside(void)
{
	struct request *request = set_aside ? atomic_exchange(&set_aside, NULL) : NULL;

	for (struct request *next; request; request = next) {
		/* First, since another thread may list it again once its count is 0. */
		next = request->next;
		request->ops_left -= atomic_exchange(&request->ops_set_aside, 0) - 1;
		request_end_op(request, 0);
	}
}

int request_take_lost_error(MPI_Win win)
{
	struct request *others = NULL;
	int code = 0;

	pthread_mutex_lock(&lost_lock);
	for (struct request *request = requests_lost, *next; request; request = next) {
		next = request->next;
		if (request->win == win) {
			code = request->code;
			free(request);
		} else {
			request->next = others;
			others = request;
		}
	}
	requests_lost = others;
	pthread_mutex_unlock(&lost_lock);
	return code;
}
