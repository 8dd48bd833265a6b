/* SPDX-License-Identifier: MIT */
#include "util/status.h"

#include <rdma/fi_ext_ptrma.h>

static const struct {
	int code;
	const char *text;
} statuses[PTRMA_STATUS_COUNT] = {
	[PTRMA_OK] = { 0, "success" },
	[PTRMA_BAD_KEY] = { FI_ENOKEY, "the key is unknown or its region is closed" },
	[PTRMA_BAD_RANGE] = { FI_EFAULT, "the range lies outside the region" },
	[PTRMA_NO_RIGHT] = { FI_EACCES, "the region lacks the access right" },
	[PTRMA_UNMAPPED] = { FI_EFAULT, "the memory is not mapped, or not for this access" },
	[PTRMA_NO_CQ] = { FI_ENOCQ,
			  "the target has no context to receive it, or no receive CQ for CQ data" },
	[PTRMA_PEER_GONE] = { FI_ECONNRESET, "the peer died or closed its endpoint" },
	[PTRMA_REFUSED] = { FI_ECONNREFUSED, "the peer is not listening on any link in use" },
	[PTRMA_UNREACHABLE] = { FI_EHOSTUNREACH, "no link reaches the peer" },
	[PTRMA_SILENT] = { FI_ETIMEDOUT, "the peer did not answer within FI_PTRMA_TIMEOUT" },
	[PTRMA_BAD_SECRET] = { FI_EKEYREJECTED, "the peer has another secret or job key" },
	[PTRMA_BAD_VERSION] = { FI_EKEYREJECTED, "the peer speaks another protocol version" },
	[PTRMA_NEED_KEY] = { FI_EKEYREJECTED,
			     "another host or user is reached by socket address only with a job key (FI_PTRMA_AUTH_KEY)" },
	[PTRMA_PROTOCOL] = { FI_EIO, "the peer broke the protocol" },
	[PTRMA_NO_MEMORY] = { FI_ENOMEM,
			      "out of memory (ulimit -v, vm.max_map_count or the host's own)" },
	[PTRMA_NO_DESCRIPTOR] = { FI_EMFILE, "out of file descriptors (ulimit -n)" },
	[PTRMA_PEER_NO_MEMORY] = { FI_ENOMEM,
				   "the peer is out of memory (ulimit -v, vm.max_map_count or its host's own)" },
	[PTRMA_PEER_NO_DESCRIPTOR] = { FI_EMFILE,
				       "the peer is out of file descriptors (ulimit -n)" },
	[PTRMA_REJECTED] = { FI_ECONNREFUSED, "the peer has rejected the connection" },
	[PTRMA_CANCELED] = { FI_ECANCELED, "canceled" },
	[PTRMA_NO_WINDOW] = { FI_ENOKEY, "the target has no open window with this key" },
	[PTRMA_LOCK_BUSY] = { FI_EBUSY, "the lock is held or awaited" },
	[PTRMA_OWNER_DEAD] = { FI_PTRMA_EOWNERDEAD,
			       "an exclusive holder of the lock died; repair the data under FI_PTRMA_RECOVER" },
	[PTRMA_TIMED_OUT] = { FI_ETIMEDOUT, "the window's timeout has passed" },
	[PTRMA_OTHER_MEMBERS] = { FI_EINVAL,
				  "the target's window has other members, or another order of them" },
	[PTRMA_TRUNCATED] = { FI_ETRUNC, "the message is longer than the receive buffer" },
	[PTRMA_NO_MESSAGE] = { FI_ENOMSG, "no message matches" },
	[PTRMA_FLOODED] = { FI_ENOBUFS,
			    "the receiver has paused this sender, and has since taken more than FI_PTRMA_UNEXPECTED_COUNT of its messages" },
	[PTRMA_UNKNOWN_SOURCE] = { FI_EADDRNOTAVAIL, "the sender is not in the address vector" },
	[PTRMA_ADAPTER] = { FI_EIO, "the network adapter reported an error" },
};

int ptrma_status_code(enum ptrma_status status)
{
	return statuses[status].code;
}

const char *ptrma_status_text(int status)
{
	return status >= 0 && status < PTRMA_STATUS_COUNT ? statuses[status].text
							  : "unknown status";
}

enum ptrma_status ptrma_status_of_errno(int code)
{
	switch (code) {
	case ECONNREFUSED:
		return PTRMA_REFUSED;
	case ECONNRESET:
	case ECONNABORTED:
	case EPIPE:
	case ESRCH:
		return PTRMA_PEER_GONE;
	case ETIMEDOUT:
		return PTRMA_SILENT;
	case EFAULT:
		return PTRMA_UNMAPPED;
	case ENOMEM:
	case ENOBUFS:
	case ENOSPC:
		return PTRMA_NO_MEMORY;
	case EMFILE:
	case ENFILE:
	case ETOOMANYREFS:
		return PTRMA_NO_DESCRIPTOR;
	default:
		return PTRMA_UNREACHABLE;
	}
}
