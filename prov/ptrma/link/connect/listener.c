/* SPDX-License-Identifier: MIT */
#include "link/connect/listener.h"

#include "link/connect/handshake.h"
#include "link/socket.h"
#include "util/fd.h"
#include "util/log.h"

#include <assert.h>
#include <sodium.h>
#include <unistd.h>

/* Past this the oldest pending connection is dropped; a real peer finishes long before. */
#define MAX_PENDING 256
#define ACCEPTS_AT_ONCE 32
#define RESUME_DELAY (100 * PTRMA_MS)

static void free_pending(struct ptrma_handshake *handshake)
{
	assert(handshake->listener->pending_count);
	handshake->listener->pending_count--;
	ptrma_handshake_free(handshake);
}

static void drop_oldest_pending(struct ptrma_listener *listener)
{
	free_pending(ptrma_list_pop(&listener->pending, struct ptrma_handshake, node));
}

static void pending_done(struct ptrma_handshake *handshake, enum ptrma_status status)
{
	struct ptrma_stream *stream = ptrma_handshake_take(handshake);

	if (!status && handshake->awaited == PTRMA_GREETING_ACCEPT) {
		struct ptrma_listener *listener = handshake->listener;

		listener->pending_count--;
		ptrma_handshake_park(handshake);
		listener->requested(listener, handshake);
		return;
	}
	if (stream)
		handshake->listener->accepted(handshake->listener, stream, &handshake->session);
	else if (status && status != PTRMA_PEER_GONE)
		PTRMA_WARN(EP_CTRL, "turned away a connection from %s: %s", handshake->where.text,
			   ptrma_status_text(status));
	free_pending(handshake);
}

static void set_listening(struct ptrma_listener *listener, uint32_t events)
{
	for (size_t i = 0; i < listener->socket_count; i++)
		ptrma_loop_change(&listener->env->loop, &listener->sockets[i].watch, events);
}

static void resume_listening(struct ptrma_timer *timer)
{
	set_listening(container_of(timer, struct ptrma_listener, resume), EPOLLIN);
}

/* Out of descriptors: refuses waiting peers, which would hang, and pauses so as not to spin. */
static void pause_listening(struct ptrma_listener *listener, int listen_fd, enum ptrma_status why)
{
	const struct ptrma_greeting refusal = ptrma_greeting_refusal(why);

	FI_WARN_SPARSE(&ptrma_provider, FI_LOG_EP_CTRL, "cannot accept a connection: %s\n",
		       ptrma_status_text(why));
	if (listener->pending_count) {
		const struct ptrma_handshake *oldest =
			ptrma_list_first(&listener->pending, struct ptrma_handshake, node);

		ptrma_greeting_send(oldest->watch.fd, refusal, NULL);
		drop_oldest_pending(listener);
	} else {
		ptrma_socket_refuse_waiting(listen_fd, &listener->spare_fd, &refusal,
					    sizeof(refusal));
	}
	set_listening(listener, 0);
	ptrma_timer_start(&listener->env->loop, &listener->resume, RESUME_DELAY);
}

static void accept_some(struct ptrma_watch *watch)
{
	struct ptrma_listen_socket *sock = container_of(watch, struct ptrma_listen_socket, watch);
	struct ptrma_listener *listener = sock->listener;

	for (int i = 0; i < ACCEPTS_AT_ONCE; i++) {
		int fd = PTRMA_FD(accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));
		struct ptrma_handshake *handshake;

		if (fd < 0) {
			enum ptrma_status why = ptrma_status_of_errno(errno);

			if (why == PTRMA_NO_DESCRIPTOR || why == PTRMA_NO_MEMORY)
				pause_listening(listener, watch->fd, why);
			return;
		}
		if (sock->same_host && !ptrma_unix_same_user(fd)) {
			ptrma_fd_close(&fd);
			continue;
		}
		if (listener->pending_count == MAX_PENDING)
			drop_oldest_pending(listener);
		handshake = ptrma_handshake_accept(listener, fd, sock->same_host, pending_done);
		if (handshake) {
			ptrma_list_append(&listener->pending, &handshake->node);
			listener->pending_count++;
		}
	}
}

/* So that a port can be taken again while its old connections last. */
static int reuse_address(int fd)
{
	return setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
}

static int listen_at(struct ptrma_listener *listener, const struct sockaddr *address, socklen_t len)
{
	int fd =
		PTRMA_FD(socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
	const bool is_passive = listener->type == PTRMA_EP_MSG;
	const int off = 0;
	bool is_bound;

	if (fd < 0)
		return -ptrma_errno();
	if (address->sa_family == AF_INET6)
		setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off));
	/* With SO_REUSEADDR, others could take the port until it listens. */
	is_bound = is_passive && !bind(fd, address, len);
	if (!is_bound && address->sa_family != AF_UNIX)
		reuse_address(fd);
	/* A passive endpoint refuses callers until fi_listen(). Others let them wait. */
	if ((!is_bound && bind(fd, address, len)) || (!is_passive && listen(fd, INT_MAX))) {
		ptrma_fd_close(&fd);
		return -ptrma_errno();
	}
	assert(listener->socket_count < count_of(listener->sockets));
	listener->sockets[listener->socket_count++] = (struct ptrma_listen_socket){
		{ accept_some, fd }, listener, address->sa_family == AF_UNIX
	};
	return 0;
}

static int listen_on_unix(struct ptrma_listener *listener, struct ptrma_unix_address address)
{
	int ret = listen_at(listener, (const struct sockaddr *)&address.sun, address.len);

	return ret ? PTRMA_FAIL(-ret, EP_CTRL, "cannot listen on the Unix socket @%s: %s",
				address.sun.sun_path + 1, fi_strerror(-ret))
		   : 0;
}

static void close_sockets(struct ptrma_listener *listener)
{
	while (listener->socket_count) {
		struct ptrma_watch *watch = &listener->sockets[--listener->socket_count].watch;

		ptrma_loop_remove(&listener->env->loop, watch);
		ptrma_fd_close(&watch->fd);
	}
}

/* Listens on all addresses or none. With port 0, all take the port that the first one gets. */
static int listen_on_port(struct ptrma_listener *listener, const struct ptrma_addresses *where,
			  uint16_t port)
{
	for (size_t i = 0; i < where->count; i++) {
		union ptrma_address address = where->at[i];
		socklen_t len = ptrma_address_len(&address);
		int ret;

		ptrma_address_set_port(&address, port);
		ret = listen_at(listener, &address.any, len);
		if (!ret && getsockname(listener->sockets[i].watch.fd, &address.any, &len))
			ret = -ptrma_errno();
		if (ret) {
			close_sockets(listener);
			return ret;
		}
		port = ptrma_address_port(&address);
	}
	listener->name.port = port;
	return 0;
}

static int listen_on_inet(struct ptrma_listener *listener, const struct ptrma_addresses *where)
{
	const struct ptrma_params *params = &listener->env->params;
	uint32_t first = ptrma_address_port(&where->at[0]), span = 1, tries = 1, start;
	int ret = -EADDRINUSE;

	if (!first) {
		first = params->first_port;
		span = params->last_port - first + 1;
		/* The port that the kernel picks for one address can be taken on another. */
		tries = first ? span : 16;
	}
	start = randombytes_uniform(span);
	for (uint32_t i = 0; i < tries && ret == -EADDRINUSE; i++)
		ret = listen_on_port(listener, where, (uint16_t)(first + (start + i) % span));
	if (ret && params->first_port && !ptrma_address_port(&where->at[0]))
		return ptrma_params_refuse(
			-ret,
			"FI_PTRMA_PORT_RANGE=%u-%u is refused; cannot listen on any of its ports: %s",
			first, first + span - 1, fi_strerror(-ret));
	return ret ? PTRMA_FAIL(-ret, EP_CTRL, "cannot listen on %s: %s",
				ptrma_address_format(&where->at[0]).text, fi_strerror(-ret))
		   : 0;
}

static bool has_ipv6(const struct ptrma_addresses *addresses)
{
	for (size_t i = 0; i < addresses->count; i++) {
		if (addresses->at[i].any.sa_family == AF_INET6)
			return true;
	}
	return false;
}

/* A sandbox can refuse the sockets, and leave the interfaces their addresses. */
static bool ipv6_is_forbidden(void)
{
	int fd = PTRMA_FD(socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0));
	bool forbidden = fd < 0 && (errno == EAFNOSUPPORT || errno == EPERM || errno == EACCES);

	ptrma_fd_close(&fd);
	return forbidden;
}

static int discover(const char *iface, int family, struct ptrma_addresses *found)
{
	int ret = ptrma_addresses_discover(iface, family, found);

	if (ret || family != AF_UNSPEC || !has_ipv6(found) || !ipv6_is_forbidden())
		return ret;
	PTRMA_WARN(
		EP_CTRL,
		"IPv6 sockets are refused, so only IPv4 is used; to get it back, allow AF_INET6");
	return ptrma_addresses_discover(iface, AF_INET, found);
}

/* One wildcard socket serves both families if it is IPv6. */
static struct ptrma_addresses wildcard_for(const struct ptrma_addresses *named)
{
	return (struct ptrma_addresses){ .count = 1,
					 .at[0].v6.sin6_family =
						 has_ipv6(named) ? AF_INET6 : AF_INET };
}

static void add_others(struct ptrma_listener *listener, const union ptrma_address *at, size_t count)
{
	struct ptrma_other_addresses *others = &listener->others;

	for (size_t i = 0; i < count && others->count < count_of(others->at); i++)
		others->at[others->count++] = ptrma_address_pack(&at[i]);
}

/* The first of `named` is the endpoint's name, and it listens at `where`. */
static int take_alias(struct ptrma_listener *listener, struct ptrma_addresses *named,
		      struct ptrma_addresses *where)
{
	const union ptrma_address any_v4 = { .v6.sin6_family = AF_INET };
	bool everywhere = ptrma_address_is_wildcard(&where->at[0]);
	int ret = 0;

	ptrma_address_set_port(&named->at[0], listener->name.port);
	ptrma_name_of_address(&listener->alias, &named->at[0]);
	memcpy(listener->others.host, listener->name.host, sizeof(listener->others.host));
	add_others(listener, where->at, everywhere);
	add_others(listener, named->at + 1, named->count - 1);
	if (everywhere && has_ipv6(where)) {
		ret = ptrma_addresses_discover("", AF_INET, named);
		add_others(listener, &any_v4, 1);
		add_others(listener, named->at, named->count);
	}
	for (size_t i = 0; i < where->count && !ret; i++) {
		ptrma_address_set_port(&where->at[i], listener->name.port);
		ret = listen_on_unix(listener, ptrma_unix_for_lookup(&where->at[i]));
	}
	return ret;
}

/* Listens, and puts the addresses in the name. `asked` is the user's socket address, or NULL. */
static int open_inet(struct ptrma_listener *listener, const union ptrma_address *asked)
{
	const char *iface = listener->env->params.iface;
	struct ptrma_addresses named = { 0 }, where;
	int ret;

	if (asked && !ptrma_address_is_wildcard(asked)) {
		named.at[named.count++] = *asked;
	} else {
		ret = discover(iface, asked ? asked->any.sa_family : AF_UNSPEC, &named);
		if (ret)
			return ret;
	}
	if (!named.count && (asked || !listener->env->links[PTRMA_LINK_SHM]))
		return PTRMA_FAIL(FI_EADDRNOTAVAIL, EP_CTRL, "no network interface is up");
	if (!named.count)
		return 0;
	where = named;
	if (!*iface && (!asked || ptrma_address_is_wildcard(asked)))
		where = wildcard_for(&named);
	ptrma_address_set_port(&where.at[0], asked ? ptrma_address_port(asked) : 0);
	ret = listen_on_inet(listener, &where);
	if (ret)
		return ret;
	for (size_t i = 0; i < named.count; i++) {
		if (!ptrma_name_add_address(&listener->name, &named.at[i]) && !asked)
			PTRMA_INFO(
				EP_CTRL,
				"the name has no room for %s; to use it, put it first in FI_PTRMA_IFACE",
				ptrma_address_format(&named.at[i]).text);
	}
	return asked ? take_alias(listener, &named, &where) : 0;
}

int ptrma_listener_open(struct ptrma_listener *listener, struct ptrma_link_env *env,
			const struct ptrma_listener_attr *attr)
{
	int ret;

	*listener = (struct ptrma_listener){ .env = env,
					     .type = attr->type,
					     .has_job_key = attr->job_key_len,
					     .exchange = attr->exchange,
					     .spare_fd = -1 };
	ptrma_handshakes_init(listener);
	ptrma_timer_init(&listener->resume, resume_listening);
	if (sodium_init() < 0)
		return PTRMA_FAIL(FI_EOTHER, EP_CTRL, "libsodium cannot start");
	if (listener->has_job_key)
		crypto_generichash(listener->job_key, sizeof(listener->job_key), attr->job_key,
				   attr->job_key_len, NULL, 0);
	ret = ptrma_name_create(&listener->name);
	if (ret)
		return PTRMA_FAIL(-ret, EP_CTRL, "cannot read this host's id: %s",
				  fi_strerror(-ret));
	if (!attr->exchange && (attr->address || ptrma_links_use_network(env)))
		ret = open_inet(listener, attr->address);
	listener->id = ptrma_name_id(&listener->name);
	if (attr->exchange)
		return 0;
	if (!ret && env->links[PTRMA_LINK_SHM])
		ret = listen_on_unix(listener, ptrma_unix_for_name(&listener->name));
	if (ret)
		close_sockets(listener);
	else
		listener->spare_fd = ptrma_socket_spare_fd();
	return ret;
}

void ptrma_listener_take_over(struct ptrma_listener *listener, struct ptrma_listener *other)
{
	close_sockets(listener);
	listener->name = other->name;
	listener->id = other->id;
	listener->alias = other->alias;
	listener->others = other->others;
	for (size_t i = 0; i < other->socket_count; i++) {
		listener->sockets[i] = other->sockets[i];
		listener->sockets[i].listener = listener;
	}
	listener->socket_count = other->socket_count;
	other->socket_count = 0;
}

int ptrma_listener_start(struct ptrma_listener *listener)
{
	for (size_t i = 0; i < listener->socket_count; i++) {
		struct ptrma_watch *watch = &listener->sockets[i].watch;
		int ret = listener->type == PTRMA_EP_MSG &&
					  (reuse_address(watch->fd) || listen(watch->fd, INT_MAX))
				  ? PTRMA_FAIL_ERRNO(EP_CTRL, "cannot listen")
				  : ptrma_loop_add(&listener->env->loop, watch, EPOLLIN);

		if (ret) {
			while (i--)
				ptrma_loop_remove(&listener->env->loop,
						  &listener->sockets[i].watch);
			return ret;
		}
	}
	return 0;
}

void ptrma_listener_close(struct ptrma_listener *listener)
{
	while (!ptrma_list_empty(&listener->pending))
		drop_oldest_pending(listener);
	ptrma_timer_stop(&listener->env->loop, &listener->resume);
	close_sockets(listener);
	ptrma_fd_close(&listener->spare_fd);
}

bool ptrma_listener_is(const struct ptrma_listener *listener, const struct ptrma_name *name)
{
	/* A connected endpoint may have the name of the passive one that it calls. */
	return !listener->exchange && (!memcmp(name, &listener->name, sizeof(*name)) ||
				       !memcmp(name, &listener->alias, sizeof(*name)));
}
