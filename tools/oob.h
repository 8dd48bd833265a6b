/* SPDX-License-Identifier: MIT */
/*
 * The out-of-band TCP connection between the doctors of two hosts. A function that returns -1 has
 * printed the error.
 */
#ifndef PTRMA_TOOL_OOB_H
#define PTRMA_TOOL_OOB_H

#include <stdbool.h>

struct oob_address {
	char host[256], port[8];
};

/* From HOST:PORT, [HOST]:PORT or, if `listening`, PORT. */
bool oob_parse(const char *text, bool listening, struct oob_address *address);

/* Prints the port, since with port 0 the kernel chooses it. */
int oob_listen(const struct oob_address *address);
int oob_connect(const struct oob_address *address);
void oob_set_timeout(int fd, int seconds);

#endif
