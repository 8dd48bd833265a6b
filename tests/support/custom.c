/* SPDX-License-Identifier: MIT */
#include "custom.h"

#include <stdlib.h>

void *team_alloc(size_t len)
{
	void *base = NULL;

	if (config->mapped)
		assert_ok(fi_ptrma_mem_alloc(me.node->domain, len, &base));
	else
		base = calloc(1, len);
	assert_non_null(base);
	return base;
}

void team_free(void *base)
{
	if (config->mapped)
		assert_ok(fi_ptrma_mem_free(me.node->domain, base));
	else
		free(base);
}

static void do_open(struct node *node, void *arg)
{
	struct fi_ptrma_win_attr attr = *(struct fi_ptrma_win_attr *)arg;

	attr.size = sizeof(attr);
	attr.key = KEY + 1;
	attr.base = me.words[1] = attr.len ? team_alloc(attr.len) : NULL;
	assert_ok(fi_ptrma_win_open(node->ep, &attr, &me.wins[1], NULL));
}

void custom_open(struct fi_ptrma_win_attr attr)
{
	window = 0;
	team_connect();
	for (size_t rank = 0; rank < team_size; rank++)
		peer_call(member(rank), do_open, &attr, sizeof(attr));
	window = 1;
}

static void close_own(void)
{
	if (WIN)
		assert_ok(fi_close(&WIN->fid));
	if (MY_WORDS)
		team_free(MY_WORDS);
	WIN = NULL;
	MY_WORDS = NULL;
}

void custom_close(void)
{
	for (size_t rank = 0; rank < team_size; rank++) {
		if (!rank || member(rank)->pid)
			run_in(rank, close_own);
	}
	window = 0;
	team_close();
}

struct fi_ptrma_handle *handle_for(fi_addr_t rank)
{
	struct fi_ptrma_handle *handle = NULL;

	assert_ok(fi_ptrma_win_handle(WIN, rank, &handle));
	return handle;
}

uint64_t frames_seen_by(size_t rank)
{
	return figure(rank, "frames_sent") + figure(rank, "frames_received");
}
