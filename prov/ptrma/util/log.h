/* SPDX-License-Identifier: MIT */
/* libfabric's log. An error is logged once, where it is decided. */
#ifndef PTRMA_UTIL_LOG_H
#define PTRMA_UTIL_LOG_H

#include "util/util.h"

#include <errno.h>
#include <rdma/providers/fi_log.h>

extern struct fi_provider ptrma_provider;

#define PTRMA_WARN(subsystem, format, ...) \
	FI_WARN(&ptrma_provider, FI_LOG_##subsystem, format "\n", ##__VA_ARGS__)
#define PTRMA_INFO(subsystem, format, ...) \
	FI_INFO(&ptrma_provider, FI_LOG_##subsystem, format "\n", ##__VA_ARGS__)

/* Logs the cause and yields -code. */
#define PTRMA_FAIL(code, subsystem, ...)            \
	__extension__({                             \
		int ptrma_code_ = (code);           \
		PTRMA_WARN(subsystem, __VA_ARGS__); \
		-ptrma_code_;                       \
	})

/* The same for a system call that has just failed. */
#define PTRMA_FAIL_ERRNO(subsystem, format, ...) \
	PTRMA_FAIL(ptrma_errno(), subsystem, format ": %s", ##__VA_ARGS__, fi_strerror(ptrma_code_))

/* errno, never 0, so that a failure cannot pass for a success. */
static inline int ptrma_errno(void)
{
	int code = errno;

	return code > 0 ? code : FI_EOTHER;
}

#endif
