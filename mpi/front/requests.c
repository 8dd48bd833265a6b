/* SPDX-License-Identifier: MIT */
#include "requests.h"

#include "abi.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>

struct watched {
	const void *array;
	size_t count;
	word before[]; /* 0 for a request that is not one-sided */
};

/* For the tree, whose keys are the handles themselves. Nothing of the MPI is called under it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *_Atomic known;

static int compare(const void *a, const void *b)
{
	return ((word)a > (word)b) - ((word)a < (word)b);
}

void requests_remember(const void *request)
{
	const word handle = abi_handle_at(abi_find(), request, 0);
	void *tree;

	pthread_mutex_lock(&lock);
	tree = known;
	tsearch((void *)handle, &tree, compare);
	known = tree;
	pthread_mutex_unlock(&lock);
}

struct watched *requests_watch(enum call call, const word *arguments)
{
	const enum requests where = calls[call].requests;
	const int count = where == REQUESTS_ARRAY ? (int)arguments[0] : 1;
	const void *array = where == REQUESTS_VALUE
				    ? arguments
				    : (const void *)arguments[where == REQUESTS_ARRAY];
	struct watched *watched;
	bool any = false;
	void *tree;

	if (!known || count <= 0 || !array ||
	    !(watched = calloc(1, sizeof(*watched) + count * sizeof(*watched->before))))
		return NULL;
	watched->array = array;
	watched->count = count;
	pthread_mutex_lock(&lock);
	tree = known;
	for (int i = 0; i < count; i++) {
		const word handle = abi_handle_at(abi_find(), array, i);

		if (tfind((void *)handle, &tree, compare)) {
			watched->before[i] = handle;
			any = true;
		}
	}
	pthread_mutex_unlock(&lock);
	if (any)
		return watched;
	free(watched);
	return NULL;
}

bool requests_forget_ended(struct watched *watched)
{
	bool any = false;
	void *tree;

	pthread_mutex_lock(&lock);
	tree = known;
	for (size_t i = 0; i < watched->count; i++) {
		const word handle = watched->before[i];

		if (handle && handle != abi_handle_at(abi_find(), watched->array, i)) {
			tdelete((void *)handle, &tree, compare);
			any = true;
		}
	}
	known = tree;
	pthread_mutex_unlock(&lock);
	free(watched);
	return any;
}
