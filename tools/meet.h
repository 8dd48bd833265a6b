/* SPDX-License-Identifier: MIT */
/* The TCP connections on which the doctors of two hosts meet. -1 has been complained of. */
#ifndef PTRMA_TOOL_MEET_H
#define PTRMA_TOOL_MEET_H

#include <stdbool.h>

struct place {
	char host[256], port[8];
};

/* From HOST:PORT, [HOST]:PORT or, if `listening`, PORT. */
bool meet_parse(const char *text, bool listening, struct place *place);

/* Says where, since port 0 is any. */
int meet_listen(const struct place *place);
int meet_connect(const struct place *place);
void meet_limit_waits(int fd, int seconds);

#endif
