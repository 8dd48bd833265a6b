/* SPDX-License-Identifier: MIT */
/*
 * Hands packets and chunks to libpsm2, and sorts those that arrive into mailboxes. libpsm2 is never
 * given a user's memory: it can withdraw neither a send nor a receive that has begun, so it could
 * touch a region that has been closed.
 */

#include "link/psm2/device.h"

#include "util/log.h"

#include <sodium.h>
#include <stdlib.h>

/* More are posted when chunks wait: one that a dead peer has begun to fill never comes back. */
#define RECEIVES_MIN 8
#define LABEL_ARGS ((int)(sizeof(struct psm_label) / sizeof(psm2_amarg_t)))
#define LABEL_TAG_SIZE offsetof(struct psm_label, granted)

_Static_assert(LABEL_TAG_SIZE <= sizeof(psm2_mq_tag_t), "fits a tag");
_Static_assert(LABEL_ARGS == 2, "every libpsm2 takes two arguments");

void ptrma_psm2_parcels_free(struct ptrma_list *parcels)
{
	while (!ptrma_list_empty(parcels))
		free(ptrma_list_pop(parcels, struct psm_parcel, node));
}

/* Takes the parcel, which is NULL if there is trouble to report instead. */
static void drop_off(struct psm_device *device, uint64_t token, struct psm_parcel *parcel,
		     enum ptrma_status trouble)
{
	struct psm_mailbox *mailbox;

	pthread_mutex_lock(&device->mail);
	HASH_FIND(hh, device->mailboxes, &token, sizeof(token), mailbox);
	if (mailbox) {
		if (mailbox->count == PSM_CREDIT_MAX)
			trouble = PTRMA_PROTOCOL;
		if (trouble) {
			mailbox->trouble = trouble;
		} else {
			ptrma_list_append(&mailbox->parcels, &parcel->node);
			mailbox->count++;
			parcel = NULL;
		}
		ptrma_list_move(mailbox->stirred, &mailbox->node);
	}
	pthread_mutex_unlock(&device->mail);
	free(parcel);
}

static int on_packet(psm2_am_token_t from, psm2_amarg_t *args, int arg_count, void *data,
		     uint32_t len, void *device)
{
	struct psm_parcel *parcel;
	struct psm_label label;

	if (arg_count != LABEL_ARGS)
		return 0;
	memcpy(&label, args, sizeof(label));
	if (!len || len > PSM_PACKET_MAX) {
		drop_off(device, label.token, NULL, PTRMA_PROTOCOL);
		return 0;
	}
	parcel = malloc(sizeof(*parcel) + len);
	if (parcel) {
		*parcel = (struct psm_parcel){ .label = label, .len = len };
		memcpy(parcel->data, data, len);
	}
	drop_off(device, label.token, parcel, parcel ? PTRMA_OK : PTRMA_NO_MEMORY);
	return 0;
}

/* Acquire and release: any thread in libpsm2 may be the last, and frees it after the others. */
void ptrma_psm2_route_release(struct psm_route *route)
{
	if (atomic_fetch_sub_explicit(&route->holders, 1, memory_order_acq_rel) == 1)
		free(route);
}

static void on_confirmed(void *route)
{
	ptrma_psm2_route_release(route);
}

static void on_chunk(struct psm_device *device, const psm2_mq_status2_t *status)
{
	struct psm_parcel *parcel = status->context;

	if (parcel->to) {
		on_confirmed(parcel->to);
		free(parcel);
		return;
	}
	device->receives--;
	memcpy(&parcel->label, &status->msg_tag, LABEL_TAG_SIZE);
	parcel->len = status->nbytes;
	drop_off(device, parcel->label.token, parcel,
		 status->error_code || !parcel->len ? PTRMA_PROTOCOL : PTRMA_OK);
}

static bool post_receive(struct psm_device *device)
{
	struct psm_parcel *parcel = malloc(sizeof(*parcel) + PSM_CHUNK_MAX);
	psm2_mq_tag_t any = { 0 };
	psm2_mq_req_t request;

	if (!parcel)
		return false;
	*parcel = (struct psm_parcel){ .bulk = true };
	if (device->lib.mq_irecv2(device->mq, PSM2_MQ_ANY_ADDR, &any, &any, 0, parcel->data,
				  PSM_CHUNK_MAX, parcel, &request)) {
		free(parcel);
		return false;
	}
	device->receives++;
	return true;
}

/* The peers' credits bound this loop. */
static void reap_chunks(struct psm_device *device)
{
	const struct psm_library *lib = &device->lib;
	psm2_mq_tag_t any = { 0 };
	psm2_mq_status2_t status;
	psm2_mq_req_t request;

	for (;;) {
		if (lib->mq_ipeek2(device->mq, &request, NULL) == PSM2_OK) {
			lib->mq_test2(&request, &status);
			on_chunk(device, &status);
		} else if ((device->receives >= RECEIVES_MIN &&
			    lib->mq_iprobe2(device->mq, PSM2_MQ_ANY_ADDR, &any, &any, NULL)) ||
			   !post_receive(device)) {
			return;
		}
	}
}

int ptrma_psm2_post_poll(struct psm_device *device)
{
	psm2_error_t err;

	if (pthread_mutex_trylock(&device->calls))
		return -EAGAIN;
	err = device->lib.poll(device->ep);
	reap_chunks(device);
	pthread_mutex_unlock(&device->calls);
	return err > PSM2_OK_NO_PROGRESS ? PTRMA_FAIL(EIO, EP_DATA, "libpsm2 fails: %s",
						      device->lib.error_get_string(err))
					 : 0;
}

/* After any other error, an adapter may still have the send queued, and confirm it later. */
static bool is_withdrawn(psm2_error_t err)
{
	return err == PSM2_NO_MEMORY;
}

static enum ptrma_status status_of_send(const struct psm_device *device, struct psm_route *to,
					psm2_error_t err)
{
	if (!err)
		return PTRMA_OK;
	if (is_withdrawn(err))
		on_confirmed(to);
	PTRMA_WARN(EP_DATA, "libpsm2 cannot send: %s", device->lib.error_get_string(err));
	return err == PSM2_NO_MEMORY ? PTRMA_NO_MEMORY : PTRMA_UNREACHABLE;
}

enum ptrma_status ptrma_psm2_post_packet(struct psm_device *device, struct psm_route *to,
					 const struct psm_label *label, char *data, size_t len)
{
	psm2_amarg_t args[LABEL_ARGS];
	psm2_error_t err;

	memcpy(args, label, sizeof(args));
	atomic_fetch_add_explicit(&to->holders, 1, memory_order_relaxed);
	pthread_mutex_lock(&device->calls);
	err = device->lib.am_request_short(to->process->epaddr, to->process->address.handler, args,
					   LABEL_ARGS, data, len, PSM2_AM_FLAG_NOREPLY,
					   on_confirmed, to);
	pthread_mutex_unlock(&device->calls);
	return status_of_send(device, to, err);
}

enum ptrma_status ptrma_psm2_post_chunk(struct psm_device *device, struct psm_route *to,
					const struct psm_label *label, const char *data, size_t len)
{
	size_t padded = psm_chunk_len(len), copied = data ? len : 0;
	struct psm_parcel *parcel = malloc(sizeof(*parcel) + padded);
	psm2_mq_tag_t tag = { 0 };
	psm2_mq_req_t request;
	psm2_error_t err;

	if (!parcel)
		return PTRMA_NO_MEMORY;
	*parcel = (struct psm_parcel){ .to = to };
	ptrma_copy(parcel->data, data, copied);
	memset(parcel->data + copied, 0, padded - copied);
	memcpy(&tag, label, LABEL_TAG_SIZE);
	atomic_fetch_add_explicit(&to->holders, 1, memory_order_relaxed);
	pthread_mutex_lock(&device->calls);
	err = device->lib.mq_isend2(device->mq, to->process->epaddr, 0, &tag, parcel->data,
				    (uint32_t)padded, parcel, &request);
	if (is_withdrawn(err))
		free(parcel);
	reap_chunks(device);
	pthread_mutex_unlock(&device->calls);
	return status_of_send(device, to, err);
}

int ptrma_psm2_mailbox_open(struct psm_device *device, struct psm_mailbox *mailbox,
			    struct ptrma_list *stirred)
{
	bool added;

	*mailbox = (struct psm_mailbox){ .stirred = stirred };
	randombytes_buf(&mailbox->token, sizeof(mailbox->token));
	ptrma_list_init(&mailbox->parcels);
	ptrma_list_init(&mailbox->node);
	pthread_mutex_lock(&device->mail);
	HASH_ADD(hh, device->mailboxes, token, sizeof(mailbox->token), mailbox);
	added = PTRMA_HASH_ADDED(mailbox);
	pthread_mutex_unlock(&device->mail);
	return added ? 0 : -ENOMEM;
}

void ptrma_psm2_mailbox_close(struct psm_device *device, struct psm_mailbox *mailbox)
{
	pthread_mutex_lock(&device->mail);
	HASH_DELETE(hh, device->mailboxes, mailbox);
	ptrma_list_remove(&mailbox->node);
	pthread_mutex_unlock(&device->mail);
	ptrma_psm2_parcels_free(&mailbox->parcels);
}

struct psm_mailbox *ptrma_psm2_mailbox_next(struct psm_device *device, struct ptrma_list *stirred,
					    struct ptrma_list *parcels, enum ptrma_status *trouble)
{
	struct psm_mailbox *mailbox = NULL;

	pthread_mutex_lock(&device->mail);
	if (!ptrma_list_empty(stirred)) {
		mailbox = ptrma_list_pop(stirred, struct psm_mailbox, node);
		for (; mailbox->count; mailbox->count--)
			ptrma_list_append(parcels, ptrma_list_shift(&mailbox->parcels));
		*trouble = mailbox->trouble;
	}
	pthread_mutex_unlock(&device->mail);
	return mailbox;
}

psm2_error_t ptrma_psm2_post_open(struct psm_device *device)
{
	/* Always eager: in a rendezvous libpsm2 waits for the peer, and aborts if that has died. */
	uint32_t eager = PSM_CHUNK_MAX;
	const struct psm2_optkey options[] = { { PSM2_MQ_RNDV_HFI_SZ, &eager },
					       { PSM2_MQ_RNDV_SHM_SZ, &eager } };
	const psm2_am_handler_2_fn_t handler = on_packet;
	struct psm2_am_parameters limits;
	void *context = device;
	psm2_error_t err;
	size_t size;
	int index;

	err = device->lib.am_get_parameters(device->ep, &limits, sizeof(limits), &size);
	if (!err)
		err = device->lib.mq_init(device->ep, PSM2_MQ_ORDERMASK_ALL, options,
					  count_of(options), &device->mq);
	if (!err)
		err = device->lib.am_register_handlers_2(device->ep, &handler, 1, &context, &index);
	if (err)
		return err;
	/* Over an adapter libpsm2 pads a payload to four bytes, in the same buffer. */
	device->address.packet =
		(uint32_t)ptrma_min(limits.max_request_short & ~3U, PSM_PACKET_MAX);
	device->address.handler = (uint32_t)index;
	return PSM2_OK;
}
