/* SPDX-License-Identifier: MIT */
/*
 * libpsm2 has no "try again": a send spins while the receiver's queue is full, for ever if that
 * process is stopped or dead. On one host the queue has 256 packets for all senders together. So a
 * connection has little credit of its own, and more is lent only for data that waits already, which
 * an idle connection therefore never holds.
 */

#include "link/psm2/internal.h"

#define OWN_CREDIT 4
#define SHARED_CREDIT 128

/* Returns how much the connection has borrowed now: less than `wish` if others have the rest. */
static uint32_t set_shared_credit(struct psm_stream *psm, uint32_t extra)
{
	struct psm_device *device = psm->device;

	if (extra == psm->shared_credit)
		return extra;
	pthread_mutex_lock(&device->mailbox_lock);
	device->shared_credit_used -= psm->shared_credit;
	psm->shared_credit = (uint32_t)ptrma_min(extra, SHARED_CREDIT - device->shared_credit_used);
	device->shared_credit_used += psm->shared_credit;
	pthread_mutex_unlock(&device->mailbox_lock);
	return psm->shared_credit;
}

void ptrma_psm2_grant(struct psm_stream *psm)
{
	uint32_t own = psm->delivered + OWN_CREDIT;
	uint32_t extra = (uint32_t)ptrma_min(psm_ahead(psm->theirs.wanted, own),
					     PSM_CREDIT_MAX - OWN_CREDIT);

	/* A grant is never taken back, and what it still covers was borrowed before. */
	psm->ours.granted =
		own + set_shared_credit(
			      psm, (uint32_t)ptrma_max(extra, psm_ahead(psm->ours.granted, own)));
}

void ptrma_psm2_release_credit(struct psm_stream *psm)
{
	set_shared_credit(psm, 0);
}

/* Grants come by packet and by note, so one can be older than the last. */
void ptrma_psm2_accept_grant(struct psm_stream *psm, uint32_t granted)
{
	if (psm_ahead(granted, psm->ours.sent) > PSM_CREDIT_MAX)
		ptrma_psm2_fail(psm, PTRMA_PROTOCOL);
	else
		psm->theirs.granted += psm_ahead(granted, psm->theirs.granted);
}
