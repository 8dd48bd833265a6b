/* SPDX-License-Identifier: MIT */
/*
 * Grants credit. libpsm2 has no "try again": a send spins while the receiver's queue is full, and
 * for ever if that process is stopped or dead. On one host, all senders share a queue of 256
 * packets. So a connection has little credit of its own, and gets shared credit only for data that
 * is already waiting. An idle connection holds none of that.
 */

#include "link/psm2/internal.h"

#define OWN_CREDIT 4
#define SHARED_CREDIT 128

/* Returns the connection's shared credit, which is less than `extra` if others hold the rest. */
uint32_t ptrma_psm2_set_shared_credit(struct psm_stream *psm, uint32_t extra)
{
	struct psm_device *device = psm->device;

	if (extra == psm->shared_credit)
		return extra;
	pthread_mutex_lock(&device->mailbox_lock);
	assert(psm->shared_credit <= device->shared_credit_used);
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

	/* A grant cannot be revoked, so keep the shared credit that it still covers. */
	psm->ours.granted =
		own + ptrma_psm2_set_shared_credit(
			      psm, (uint32_t)ptrma_max(extra, psm_ahead(psm->ours.granted, own)));
	assert(psm->ours.granted - psm->delivered <= PSM_CREDIT_MAX);
}

/* Grants come both in packets and in control messages, so this one may be out of date. */
void ptrma_psm2_accept_grant(struct psm_stream *psm, uint32_t granted)
{
	if (psm_ahead(granted, psm->ours.sent) > PSM_CREDIT_MAX)
		ptrma_psm2_fail(psm, PTRMA_PROTOCOL);
	else
		psm->theirs.granted += psm_ahead(granted, psm->theirs.granted);
}
