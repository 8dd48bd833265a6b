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

/* We post more when chunks wait, since a receive that a dead peer began never completes. */
#define RECEIVES_MIN 8
#define HEADER_ARGS ((int)(sizeof(struct psm_header) / sizeof(psm2_amarg_t)))
#define HEADER_TAG_SIZE offsetof(struct psm_header, granted)

_Static_assert(HEADER_TAG_SIZE <= sizeof(psm2_mq_tag_t), "fits a tag");
_Static_assert(HEADER_ARGS == 2, "every libpsm2 takes two arguments");

void ptrma_psm2_buffers_free(struct ptrma_list *buffers)
{
	while (!ptrma_list_empty(buffers))
		free(ptrma_list_pop(buffers, struct psm_buffer, node));
}

/* Puts `buffer` in the mailbox and owns it. With an error to report instead, it may be NULL. */
static void enqueue(struct psm_device *device, uint64_t token, struct psm_buffer *buffer,
		    enum ptrma_status error)
{
	struct psm_mailbox *mailbox;

	pthread_mutex_lock(&device->mailbox_lock);
	HASH_FIND(hh, device->mailboxes, &token, sizeof(token), mailbox);
	if (mailbox) {
		if (mailbox->count == PSM_CREDIT_MAX)
			error = PTRMA_PROTOCOL;
		if (error) {
			mailbox->error = error;
		} else {
			ptrma_list_append(&mailbox->buffers, &buffer->node);
			mailbox->count++;
			buffer = NULL;
		}
		ptrma_list_move(mailbox->ready, &mailbox->node);
	}
	pthread_mutex_unlock(&device->mailbox_lock);
	free(buffer);
}

static int on_packet(psm2_am_token_t from, psm2_amarg_t *args, int arg_count, void *data,
		     uint32_t len, void *device)
{
	struct psm_buffer *buffer;
	struct psm_header header;

	if (arg_count != HEADER_ARGS)
		return 0;
	memcpy(&header, args, sizeof(header));
	if (!len || len > PSM_PACKET_MAX) {
		enqueue(device, header.token, NULL, PTRMA_PROTOCOL);
		return 0;
	}
	buffer = malloc(sizeof(*buffer) + len);
	if (buffer) {
		*buffer = (struct psm_buffer){ .header = header, .len = len };
		memcpy(buffer->data, data, len);
	}
	enqueue(device, header.token, buffer, buffer ? PTRMA_OK : PTRMA_NO_MEMORY);
	return 0;
}

/* Acquire and release: any thread in libpsm2 may be the last, and frees it after the others. */
void ptrma_psm2_route_release(struct psm_route *route)
{
	if (atomic_fetch_sub_explicit(&route->refs, 1, memory_order_acq_rel) == 1)
		free(route);
}

static void on_confirmed(void *route)
{
	ptrma_psm2_route_release(route);
}

static void on_chunk(struct psm_device *device, const psm2_mq_status2_t *status)
{
	struct psm_buffer *buffer = status->context;

	if (buffer->to) {
		on_confirmed(buffer->to);
		free(buffer);
		return;
	}
	assert(device->receives);
	device->receives--;
	memcpy(&buffer->header, &status->msg_tag, HEADER_TAG_SIZE);
	buffer->len = status->nbytes;
	enqueue(device, buffer->header.token, buffer,
		status->error_code || !buffer->len ? PTRMA_PROTOCOL : PTRMA_OK);
}

static bool post_receive(struct psm_device *device)
{
	struct psm_buffer *buffer = malloc(sizeof(*buffer) + PSM_CHUNK_MAX);
	psm2_mq_tag_t any = { 0 };
	psm2_mq_req_t request;

	if (!buffer)
		return false;
	*buffer = (struct psm_buffer){ .bulk = true };
	if (device->lib.mq_irecv2(device->mq, PSM2_MQ_ANY_ADDR, &any, &any, 0, buffer->data,
				  PSM_CHUNK_MAX, buffer, &request)) {
		free(buffer);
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

	assert(psm_locked(&device->lib_lock));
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

	if (pthread_mutex_trylock(&device->lib_lock))
		return -EAGAIN;
	err = device->lib.poll(device->ep);
	reap_chunks(device);
	pthread_mutex_unlock(&device->lib_lock);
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
					 const struct psm_header *header, char *data, size_t len)
{
	psm2_amarg_t args[HEADER_ARGS];
	psm2_error_t err;

	memcpy(args, header, sizeof(args));
	atomic_fetch_add_explicit(&to->refs, 1, memory_order_relaxed);
	pthread_mutex_lock(&device->lib_lock);
	err = device->lib.am_request_short(to->process->epaddr, to->process->address.handler, args,
					   HEADER_ARGS, data, len, PSM2_AM_FLAG_NOREPLY,
					   on_confirmed, to);
	pthread_mutex_unlock(&device->lib_lock);
	return status_of_send(device, to, err);
}

enum ptrma_status ptrma_psm2_post_chunk(struct psm_device *device, struct psm_route *to,
					const struct psm_header *header, const char *data,
					size_t len)
{
	size_t padded = psm_chunk_len(len), copied = data ? len : 0;
	struct psm_buffer *buffer = malloc(sizeof(*buffer) + padded);
	psm2_mq_tag_t tag = { 0 };
	psm2_mq_req_t request;
	psm2_error_t err;

	if (!buffer)
		return PTRMA_NO_MEMORY;
	*buffer = (struct psm_buffer){ .to = to };
	ptrma_copy(buffer->data, data, copied);
	memset(buffer->data + copied, 0, padded - copied);
	memcpy(&tag, header, HEADER_TAG_SIZE);
	atomic_fetch_add_explicit(&to->refs, 1, memory_order_relaxed);
	pthread_mutex_lock(&device->lib_lock);
	err = device->lib.mq_isend2(device->mq, to->process->epaddr, 0, &tag, buffer->data,
				    (uint32_t)padded, buffer, &request);
	if (is_withdrawn(err))
		free(buffer);
	reap_chunks(device);
	pthread_mutex_unlock(&device->lib_lock);
	return status_of_send(device, to, err);
}

int ptrma_psm2_mailbox_open(struct psm_device *device, struct psm_mailbox *mailbox,
			    struct ptrma_list *ready)
{
	bool added;

	*mailbox = (struct psm_mailbox){ .ready = ready };
	randombytes_buf(&mailbox->token, sizeof(mailbox->token));
	ptrma_list_init(&mailbox->buffers);
	ptrma_list_init(&mailbox->node);
	pthread_mutex_lock(&device->mailbox_lock);
	HASH_ADD(hh, device->mailboxes, token, sizeof(mailbox->token), mailbox);
	added = PTRMA_HASH_ADDED(mailbox);
	pthread_mutex_unlock(&device->mailbox_lock);
	return added ? 0 : -ENOMEM;
}

void ptrma_psm2_mailbox_close(struct psm_device *device, struct psm_mailbox *mailbox)
{
	pthread_mutex_lock(&device->mailbox_lock);
	HASH_DELETE(hh, device->mailboxes, mailbox);
	ptrma_list_remove(&mailbox->node);
	pthread_mutex_unlock(&device->mailbox_lock);
	ptrma_psm2_buffers_free(&mailbox->buffers);
}

struct psm_mailbox *ptrma_psm2_mailbox_next(struct psm_device *device, struct ptrma_list *ready,
					    struct ptrma_list *buffers, enum ptrma_status *error)
{
	struct psm_mailbox *mailbox = NULL;

	pthread_mutex_lock(&device->mailbox_lock);
	if (!ptrma_list_empty(ready)) {
		mailbox = ptrma_list_pop(ready, struct psm_mailbox, node);
		for (; mailbox->count; mailbox->count--)
			ptrma_list_append(buffers, ptrma_list_shift(&mailbox->buffers));
		assert(ptrma_list_empty(&mailbox->buffers));
		*error = mailbox->error;
	}
	pthread_mutex_unlock(&device->mailbox_lock);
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
