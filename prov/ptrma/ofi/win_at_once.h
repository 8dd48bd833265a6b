/* SPDX-License-Identifier: MIT */
/* Calls that end without a wait in the machine. After false the machine is to take the call. */
#ifndef PTRMA_OFI_WIN_AT_ONCE_H
#define PTRMA_OFI_WIN_AT_ONCE_H

#include "ofi/win_call.h"

/* Under the mutex. */
bool ptrma_win_call_at_once(struct ptrma_win *win, const struct ptrma_win_call *request);
/* Without the mutex. */
bool ptrma_win_flush_at_once(struct ptrma_win *win, struct ptrma_member *member);

#endif
