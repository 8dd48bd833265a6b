/* SPDX-License-Identifier: MIT */
/* A listener's state. It is apart from listener.h because the handshake reads it too. */
#ifndef PTRMA_LINK_CONNECT_LISTENER_DEF_H
#define PTRMA_LINK_CONNECT_LISTENER_DEF_H

#include "link/connect/greeting.h"
#include "link/connect/unix.h"

struct ptrma_handshake;

/* The connection data of a connected endpoint. */
struct ptrma_cm_exchange {
	struct ptrma_cm_data ours, theirs;
	const struct ptrma_handshake *asking; /* the one attempt whose request is with the peer */
};

struct ptrma_listen_socket {
	struct ptrma_watch watch;
	struct ptrma_listener *listener;
	bool same_host;
};

struct ptrma_listener {
	struct ptrma_link_env *env;
	enum ptrma_ep_type type;
	struct ptrma_name name;
	struct ptrma_id id;
	struct ptrma_name alias; /* the socket address that users know it by, if any */
	struct ptrma_other_addresses others;
	uint8_t job_key[PTRMA_SECRET_SIZE];
	bool has_job_key;
	bool asks_names, tells_name; /* FI_SOURCE_ERR reports an unknown peer by its name */
	struct ptrma_stream_attr stream_attr;
	void (*accepted)(struct ptrma_listener *listener, struct ptrma_stream *stream,
			 const struct ptrma_session *session);
	/* A passive endpoint has this instead. The callee owns the handshake, which is parked. */
	void (*requested)(struct ptrma_listener *listener, struct ptrma_handshake *handshake);
	struct ptrma_cm_exchange *exchange; /* NULL unless the endpoint is a connected one */

	struct ptrma_listen_socket sockets[1 + 2 * PTRMA_ADDRESSES_MAX];
	size_t socket_count;
	int spare_fd; /* closed briefly to refuse connections when descriptors have run out */
	struct ptrma_timer resume; /* after running out of descriptors */
	struct ptrma_list pending; /* handshakes under way, oldest first */
	size_t pending_count;
	struct ptrma_list outgoing; /* our own handshakes that a peer's may cross */
	/* Those that wait until the kernel takes their descriptors. */
	struct {
		struct ptrma_list handshakes;
		struct ptrma_timer retry;
		uint64_t delay, timeout;
	} blocked;
};

#endif
