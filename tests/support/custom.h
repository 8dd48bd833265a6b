/* SPDX-License-Identifier: MIT */
/* A team's window number 1, with attributes that the test chooses. */
#ifndef TESTS_CUSTOM_H
#define TESTS_CUSTOM_H

#include "calls.h"

/*
 * After team_open() with one window. It becomes the current window, and every pair is connected.
 * Its memory comes from team_alloc(), and so outlives it.
 */
void custom_open(struct fi_ptrma_win_attr attr);
/* Closes what is left of the window, and then the team. */
void custom_close(void);

/* Zeroed memory of the calling member, mappable if the link is. */
void *team_alloc(size_t len);
void team_free(void *base);

struct fi_ptrma_handle *handle_for(fi_addr_t rank);
/* Those that a member has sent and received. */
uint64_t frames_seen_by(size_t rank);

#endif
