/* SPDX-License-Identifier: MIT */
/*
 * libpsm2 has no "try again": a send spins while the receiver's queue is full, for ever if that
 * process is stopped or dead. On one host the queue has 256 packets for all senders together. So a
 * connection has little credit of its own, and more is lent only for data that waits already, which
 * an idle connection therefore never holds.
 */

#include "link/psm2/internal.h"

#define OWN_CREDIT 4
#define LENT_MAX 128

/* Returns how much the connection has borrowed now: less than `wish` if others have the rest. */
static uint32_t borrow(struct psm_stream *psm, uint32_t args)
{
	struct psm_device *device = psm->device;

	if (args == psm->borrowed)
		return args;
	pthread_mutex_lock(&device->mail);
	device->lent -= psm->borrowed;
	psm->borrowed = (uint32_t)ptrma_min(args, LENT_MAX - device->lent);
	device->lent += psm->borrowed;
	pthread_mutex_unlock(&device->mail);
	return psm->borrowed;
}

void ptrma_psm2_grant(struct psm_stream *psm)
{
	uint32_t own = psm->taken + OWN_CREDIT;
	uint32_t args = (uint32_t)ptrma_min(psm_ahead(psm->theirs.wanted, own),
					    PSM_CREDIT_MAX - OWN_CREDIT);

	/* A grant is never taken back, and what it still covers was borrowed before. */
	psm->ours.granted =
		own + borrow(psm, (uint32_t)ptrma_max(args, psm_ahead(psm->ours.granted, own)));
}

void ptrma_psm2_repay(struct psm_stream *psm)
{
	borrow(psm, 0);
}

/* Grants come by packet and by note, so one can be older than the last. */
void ptrma_psm2_accept_grant(struct psm_stream *psm, uint32_t granted)
{
	if (psm_ahead(granted, psm->ours.sent) > PSM_CREDIT_MAX)
		ptrma_psm2_fail(psm, PTRMA_PROTOCOL);
	else
		psm->theirs.granted += psm_ahead(granted, psm->theirs.granted);
}
