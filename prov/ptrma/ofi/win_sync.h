/* SPDX-License-Identifier: MIT */
#ifndef PTRMA_OFI_WIN_SYNC_H
#define PTRMA_OFI_WIN_SYNC_H

#include "ofi/win_call.h"

/* Without the mutex. */
int ptrma_win_call(struct ptrma_win *win, const struct ptrma_win_call *request);

#endif
