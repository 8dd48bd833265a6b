/* SPDX-License-Identifier: MIT */
/* Why an operation failed. The values cross the wire and reach users as prov_errno: only append. */
#ifndef PTRMA_UTIL_STATUS_H
#define PTRMA_UTIL_STATUS_H

enum ptrma_status {
	PTRMA_OK,
	PTRMA_BAD_KEY,
	PTRMA_BAD_RANGE,
	PTRMA_NO_RIGHT,
	PTRMA_UNMAPPED,
	PTRMA_NO_CQ,
	PTRMA_PEER_GONE,
	PTRMA_REFUSED,
	PTRMA_UNREACHABLE,
	PTRMA_SILENT,
	PTRMA_BAD_SECRET,
	PTRMA_BAD_VERSION,
	PTRMA_NEED_KEY,
	PTRMA_PROTOCOL,
	PTRMA_NO_MEMORY,
	PTRMA_NO_DESCRIPTOR,
	PTRMA_CANCELED,
	PTRMA_NO_WINDOW,
	PTRMA_LOCK_BUSY,
	PTRMA_OWNER_DEAD,
	PTRMA_TIMED_OUT,
	PTRMA_OTHER_MEMBERS,
	PTRMA_TRUNCATED,
	PTRMA_NO_MESSAGE,
	PTRMA_FLOODED,
	PTRMA_UNKNOWN_SOURCE,
	PTRMA_ADAPTER,
	PTRMA_PEER_NO_MEMORY,
	PTRMA_PEER_NO_DESCRIPTOR,
	PTRMA_REJECTED,
	PTRMA_STATUS_COUNT,
};

/* The positive libfabric code. */
int ptrma_status_code(enum ptrma_status status);
const char *ptrma_status_text(int status);

/* What a socket's or an allocation's errno means for the operations that depend on it. */
enum ptrma_status ptrma_status_of_errno(int code);

#endif
