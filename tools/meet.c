/* SPDX-License-Identifier: MIT */
#include "meet.h"

#include "tool.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PATIENCE_SECONDS 20

bool meet_parse(const char *text, bool listening, struct place *place)
{
	const char *colon = strrchr(text, ':'), *port = colon ? colon + 1 : text;
	int len = colon ? (int)(colon - text) : 0;
	bool bracketed = len >= 2 && text[0] == '[' && text[len - 1] == ']';

	if (!*port || port[strspn(port, "0123456789")] || strlen(port) > 5 ||
	    strtol(port, NULL, 10) > 65535 || (!len && !listening) ||
	    len >= (int)sizeof(place->host)) {
		complain("%s is not %s, with a port up to 65535", text,
			 listening ? "[ADDRESS:]PORT" : "HOST:PORT");
		return false;
	}
	snprintf(place->host, sizeof(place->host), "%.*s", len - 2 * bracketed, text + bracketed);
	snprintf(place->port, sizeof(place->port), "%s", port);
	return true;
}

void meet_limit_waits(int fd, int seconds)
{
	const struct timeval patience = { seconds, 0 };

	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
}

static int open_at(const struct addrinfo *at, bool listening)
{
	int fd = socket(at->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0), error;

	if (fd < 0)
		return -1;
	if (listening) {
		setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
		setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){ 0 }, sizeof(int));
	} else {
		meet_limit_waits(fd, PATIENCE_SECONDS);
	}
	if (listening ? !bind(fd, at->ai_addr, at->ai_addrlen) && !listen(fd, 8)
		      : !connect(fd, at->ai_addr, at->ai_addrlen))
		return fd;
	error = errno == EINPROGRESS ? ETIMEDOUT : errno;
	close(fd);
	errno = error;
	return -1;
}

static int open_socket(const struct place *place, bool listening)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM,
					.ai_flags = listening ? AI_PASSIVE : 0 };
	struct addrinfo *list;
	int fd = -1,
	    ret = getaddrinfo(*place->host ? place->host : NULL, place->port, &hints, &list);

	if (ret) {
		complain("%s: %s", place->host, gai_strerror(ret));
		return -1;
	}
	/* IPv6's wildcard serves both families. */
	for (const struct addrinfo *at = list; at && fd < 0 && !*place->host; at = at->ai_next)
		fd = at->ai_family == AF_INET6 ? open_at(at, listening) : -1;
	for (const struct addrinfo *at = list; at && fd < 0; at = at->ai_next)
		fd = open_at(at, listening);
	if (fd < 0)
		complain("cannot %s %s:%s: %s", listening ? "listen on" : "connect to", place->host,
			 place->port, strerror(errno));
	freeaddrinfo(list);
	return fd;
}

int meet_listen(const struct place *place)
{
	struct sockaddr_storage address;
	socklen_t len = sizeof(address);
	int fd = open_socket(place, true);
	char port[NI_MAXSERV];

	if (fd >= 0 && !getsockname(fd, (struct sockaddr *)&address, &len) &&
	    !getnameinfo((struct sockaddr *)&address, len, NULL, 0, port, sizeof(port),
			 NI_NUMERICSERV))
		complain("listening on port %s", port);
	return fd;
}

int meet_connect(const struct place *place)
{
	return open_socket(place, false);
}
