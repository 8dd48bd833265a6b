/* SPDX-License-Identifier: MIT */
#include "oob.h"

#include "tool.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TIMEOUT_SECONDS 20

bool oob_parse(const char *text, bool listening, struct oob_address *address)
{
	const char *colon = strrchr(text, ':'), *port = colon ? colon + 1 : text;
	int len = colon ? (int)(colon - text) : 0;
	bool bracketed = len >= 2 && text[0] == '[' && text[len - 1] == ']';

	if (!*port || port[strspn(port, "0123456789")] || strlen(port) > 5 ||
	    strtol(port, NULL, 10) > 65535 || (!len && !listening) ||
	    len >= (int)sizeof(address->host)) {
		complain("%s is not %s, with a port up to 65535", text,
			 listening ? "[ADDRESS:]PORT" : "HOST:PORT");
		return false;
	}
	snprintf(address->host, sizeof(address->host), "%.*s", len - 2 * bracketed,
		 text + bracketed);
	snprintf(address->port, sizeof(address->port), "%s", port);
	return true;
}

void oob_set_timeout(int fd, int seconds)
{
	const struct timeval timeout = { seconds, 0 };

	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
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
		oob_set_timeout(fd, TIMEOUT_SECONDS);
	}
	if (listening ? !bind(fd, at->ai_addr, at->ai_addrlen) && !listen(fd, 8)
		      : !connect(fd, at->ai_addr, at->ai_addrlen))
		return fd;
	error = errno == EINPROGRESS ? ETIMEDOUT : errno;
	close(fd);
	errno = error;
	return -1;
}

static int open_socket(const struct oob_address *address, bool listening)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM,
					.ai_flags = listening ? AI_PASSIVE : 0 };
	struct addrinfo *list;
	int fd = -1,
	    ret = getaddrinfo(*address->host ? address->host : NULL, address->port, &hints, &list);

	if (ret) {
		complain("%s: %s", address->host, gai_strerror(ret));
		return -1;
	}
	/* IPv6's wildcard serves both families. */
	for (const struct addrinfo *at = list; at && fd < 0 && !*address->host; at = at->ai_next)
		fd = at->ai_family == AF_INET6 ? open_at(at, listening) : -1;
	for (const struct addrinfo *at = list; at && fd < 0; at = at->ai_next)
		fd = open_at(at, listening);
	if (fd < 0)
		complain("cannot %s %s:%s: %s", listening ? "listen on" : "connect to",
			 address->host, address->port, strerror(errno));
	freeaddrinfo(list);
	return fd;
}

int oob_listen(const struct oob_address *address)
{
	struct sockaddr_storage bound;
	socklen_t len = sizeof(bound);
	int fd = open_socket(address, true);
	char port[NI_MAXSERV];

	if (fd >= 0 && !getsockname(fd, (struct sockaddr *)&bound, &len) &&
	    !getnameinfo((struct sockaddr *)&bound, len, NULL, 0, port, sizeof(port),
			 NI_NUMERICSERV))
		complain("listening on port %s", port);
	return fd;
}

int oob_connect(const struct oob_address *address)
{
	return open_socket(address, false);
}
