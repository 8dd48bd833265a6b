/* SPDX-License-Identifier: MIT */
#include "post.h"

#include "error.h"

/* A request waits for as long as the buffers are in use. */
static bool post_needs_request(enum fi_ptrma_kind kind, uint64_t flags)
{
	return !(flags & FI_INJECT) || (kind != FI_PTRMA_PUT && kind != FI_PTRMA_ATOMIC);
}

/* `strides` may be NULL. Returns the provider's code. */
static int post_once(struct fi_ptrma_handle *handle, const struct fi_ptrma_msg *msg,
		     const struct fi_ptrma_stride *strides, uint64_t flags)
{
	const struct fi_ptrma_piece *piece = msg->pieces;

	if (strides)
		return fi_ptrma_handle_strided(handle, msg, strides, flags);
	if (msg->count == 1 && msg->kind == FI_PTRMA_PUT)
		return fi_ptrma_handle_put(handle, piece->operand, piece->len, piece->addr, flags,
					   msg->context);
	if (msg->count == 1 && msg->kind == FI_PTRMA_GET)
		return fi_ptrma_handle_get(handle, piece->result, piece->len, piece->addr, flags,
					   msg->context);
	return fi_ptrma_handle_transfer(handle, msg, flags);
}

int post(struct call *call, struct fi_ptrma_handle *handle, struct fi_ptrma_msg *msg,
	 const struct fi_ptrma_stride *strides, uint64_t flags)
{
	bool reports = call->handle && post_needs_request(msg->kind, flags);
	int ret;

	msg->context = NULL;
	if (reports && !post_once(handle, msg, strides, flags | FI_PTRMA_NOW))
		return MPI_SUCCESS;
	if (reports) {
		if (!call->request &&
		    !(call->request = request_start(call->window, call->name, call->handle)))
			return error_raise_code(call->window, call->name, -FI_ENOMEM);
		flags |= FI_COMPLETION | FI_PTRMA_OWN_ERROR;
		msg->context = call->request;
		request_add_op(call->request);
	}
	while ((ret = post_once(handle, msg, strides, flags)) == -FI_EAGAIN)
		progress_before_retry();
	if (!ret)
		return MPI_SUCCESS;
	if (reports)
		request_end_op(call->request, 0);
	return error_raise_code(call->window, call->name, ret);
}

int post_finish(struct call *call, int ret)
{
	if (call->request) {
		request_end_op(call->request, 0);
		if (ret)
			NEXT(PMPI_Request_free)(call->handle);
	} else if (!ret && request_get_complete(call->window, call->handle)) {
		return error_raise_code(call->window, call->name, -FI_ENOMEM);
	}
	return ret;
}
