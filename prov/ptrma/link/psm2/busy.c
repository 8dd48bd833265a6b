/* SPDX-License-Identifier: MIT */
/* The list of connections that need polling, and the timer that polls while it is not empty. */

#include "link/psm2/internal.h"

void ptrma_psm2_mark_busy(struct psm_stream *psm)
{
	if (!ptrma_list_linked(&psm->busy))
		ptrma_list_append(&psm_link_of(psm->stream.link)->busy, &psm->busy);
}

/* Under a lease no timer is needed: the application polls, and the core does when it ends. */
void ptrma_psm2_set_timer(struct psm_link *link)
{
	struct ptrma_loop *loop = &link->link.env->loop;

	if (ptrma_list_empty(&link->busy)) {
		link->backoff = 0;
		ptrma_timer_stop(loop, &link->retry);
	} else if (link->poll_state != PTRMA_POLLING) {
		ptrma_timer_back_off(loop, &link->retry, &link->backoff);
	}
}

void ptrma_psm2_keep_polling(struct psm_stream *psm)
{
	ptrma_psm2_mark_busy(psm);
	ptrma_psm2_set_timer(psm_link_of(psm->stream.link));
}
