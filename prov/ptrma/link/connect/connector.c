/* SPDX-License-Identifier: MIT */
#include "link/connect/connector.h"

#include "link/connect/routes.h"
#include "util/fd.h"
#include "util/log.h"

#include <assert.h>
#include <stdlib.h>

/*
 * The best address has this long to connect, before all the others are tried beside it. Once it has
 * connected it is probably right, and its process just slow, so it gets longer.
 */
#define HEAD_START (100 * PTRMA_MS)
#define CONNECTED_HEAD_START PTRMA_SECOND
#define RETRY_DELAY (10 * PTRMA_MS)
/* A listener ends a handshake if it times out, or if pending ones are too many for its limits. */
#define RETRIES 4

struct ptrma_connector {
	struct ptrma_listener *listener;
	ptrma_connect_done *done;
	void *owner;
	struct ptrma_name name; /* replaced by the full one if a lookup succeeds */
	struct ptrma_addresses addresses;
	struct ptrma_list attempts;
	struct ptrma_timer timer;
	bool looked_up, dropped;
	bool patient;	/* see struct ptrma_handshake_attr */
	bool extended;	/* the head start */
	bool not_found; /* the lookup found no endpoint at this host's address */
	unsigned int link, address, retries;
	enum ptrma_status status; /* the most informative failure so far */
};

static void attempt_done(struct ptrma_handshake *handshake, enum ptrma_status status);

static void drop_attempts(struct ptrma_connector *connector)
{
	while (!ptrma_list_empty(&connector->attempts))
		ptrma_handshake_free(
			ptrma_list_pop(&connector->attempts, struct ptrma_handshake, node));
}

void ptrma_connector_cancel(struct ptrma_connector *connector)
{
	drop_attempts(connector);
	ptrma_timer_stop(&connector->listener->env->loop, &connector->timer);
	free(connector);
}

static void finish(struct ptrma_connector *connector, struct ptrma_stream *stream,
		   const struct ptrma_session *session, enum ptrma_status status)
{
	ptrma_connect_done *done = connector->done;
	void *owner = connector->owner;

	assert(stream ? !status : status);
	ptrma_connector_cancel(connector);
	done(owner, stream, session, status);
}

static bool is_exhaustion(enum ptrma_status status)
{
	return ptrma_status_code(status) == FI_EMFILE || ptrma_status_code(status) == FI_ENOMEM;
}

static void record_failure(struct ptrma_connector *connector, const char *where,
			   enum ptrma_status status)
{
	const struct ptrma_name_text who = ptrma_name_format(&connector->name);

	/* A slower link may still work, and then this is the only sign of the limit. */
	if (is_exhaustion(status))
		PTRMA_WARN(EP_CTRL, "no connection to %s at %s: %s", who.text, where,
			   ptrma_status_text(status));
	else
		PTRMA_INFO(EP_CTRL, "no connection to %s at %s: %s", who.text, where,
			   ptrma_status_text(status));
	if (connector->status == PTRMA_OK || connector->status == PTRMA_REFUSED ||
	    (connector->status == PTRMA_UNREACHABLE && status != PTRMA_REFUSED) ||
	    (is_exhaustion(status) && !is_exhaustion(connector->status)))
		connector->status = status;
}

static int refuse_other_user(void)
{
	FI_WARN_ONCE(
		&ptrma_provider, FI_LOG_EP_CTRL,
		"a peer on this host is another user's, so shm gives way to a slower link; to get it back, run the job's processes as one user\n");
	return -ECONNREFUSED;
}

static int attempt(struct ptrma_connector *connector, const struct sockaddr *address, socklen_t len,
		   const struct ptrma_handshake_attr *attr)
{
	int fd =
		PTRMA_FD(socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
	struct ptrma_handshake *handshake;
	int ret = 0;

	if (fd < 0 || (connect(fd, address, len) && errno != EINPROGRESS))
		ret = -ptrma_errno();
	else if (!attr->address && !ptrma_unix_same_user(fd))
		ret = attr->credential == PTRMA_BY_USER ? -EACCES : refuse_other_user();
	if (ret) {
		ptrma_fd_close(&fd);
		return ret;
	}
	handshake = ptrma_handshake_initiate(connector->listener, fd, attr, attempt_done);
	if (!handshake)
		return -ENOMEM;
	handshake->owner = connector;
	ptrma_list_append(&connector->attempts, &handshake->node);
	return 0;
}

/* -EAGAIN: the listener's backlog is full. */
static int attempt_unix(struct ptrma_connector *connector, struct ptrma_unix_address address,
			const struct ptrma_handshake_attr *attr)
{
	return attempt(connector, (const struct sockaddr *)&address.sun, address.len, attr);
}

static int look_up(struct ptrma_connector *connector)
{
	const struct ptrma_handshake_attr attr = { .credential = PTRMA_BY_USER };
	const union ptrma_address *address = &connector->addresses.at[0];
	union ptrma_address wildcard = { .v6.sin6_family = AF_INET };
	int ret = ptrma_address_check_local(address);

	if (ret)
		return ret;
	ret = attempt_unix(connector, ptrma_unix_for_lookup(address), &attr);
	ptrma_address_set_port(&wildcard, connector->name.port);
	return ret == -ECONNREFUSED
		       ? attempt_unix(connector, ptrma_unix_for_lookup(&wildcard), &attr)
		       : ret;
}

static bool same_host(const struct ptrma_connector *connector)
{
	return !memcmp(connector->name.host, connector->listener->name.host,
		       sizeof(connector->name.host));
}

/* Starts the next address that can be started; false if none is left. */
static bool next_address(struct ptrma_connector *connector, struct ptrma_handshake_attr attr)
{
	bool opaque = connector->name.form == PTRMA_NAME_OPAQUE;

	if (!opaque) {
		attr.credential = PTRMA_BY_JOB_KEY;
		attr.secret = connector->listener->job_key;
	}
	if (!opaque && !connector->listener->has_job_key) {
		record_failure(connector, "its address",
			       connector->not_found ? PTRMA_REFUSED : PTRMA_NEED_KEY);
		return false;
	}
	while (connector->address < connector->addresses.count) {
		int ret = -EHOSTUNREACH;

		attr.address = &connector->addresses.at[connector->address++];
		/* Another host's loopback is not ours. */
		if (!opaque || same_host(connector) || !ptrma_address_is_loopback(attr.address))
			ret = attempt(connector, &attr.address->any,
				      ptrma_address_len(attr.address), &attr);
		if (!ret)
			return true;
		record_failure(connector, ptrma_address_format(attr.address).text,
			       ptrma_status_of_errno(-ret));
	}
	return false;
}

/* Whether an attempt that began before that one has connected. NULL stands for a new one. */
static bool earlier_has_connected(const struct ptrma_connector *connector,
				  const struct ptrma_handshake *attempt)
{
	struct ptrma_handshake *earlier;

	ptrma_list_for_each (&connector->attempts, earlier, node) {
		if (earlier == attempt)
			break;
		if (earlier->awaited != PTRMA_GREETING_CONNECTED)
			return true;
	}
	return false;
}

static void try_addresses(struct ptrma_connector *connector, struct ptrma_handshake_attr attr)
{
	struct ptrma_link_env *env = connector->listener->env;
	uint64_t head_start = 0;

	if (!connector->address)
		ptrma_routes_prefer(env->routes, &connector->name, &connector->addresses);
	if (ptrma_list_empty(&connector->attempts)) {
		connector->extended = false;
		head_start = next_address(connector, attr) ? HEAD_START : 0;
	} else if (!connector->extended && earlier_has_connected(connector, NULL)) {
		connector->extended = true;
		head_start = CONNECTED_HEAD_START;
	} else {
		while (next_address(connector, attr))
			;
	}
	if (head_start && connector->address < connector->addresses.count)
		ptrma_timer_start(&env->loop, &connector->timer, head_start);
}

/* Not if a better address has only lost the race, or has failed for a reason that will pass. */
static void remember(struct ptrma_connector *connector, const struct ptrma_handshake *winner)
{
	if (winner->address && winner->address != connector->addresses.at &&
	    !earlier_has_connected(connector, winner) && !is_exhaustion(connector->status) &&
	    connector->status != PTRMA_PEER_GONE)
		ptrma_routes_remember(&connector->listener->env->routes, &connector->name,
				      winner->address);
}

/* True if the connector now waits for an attempt or a timer on this link. */
static bool try_link(struct ptrma_connector *connector, enum ptrma_link_id id)
{
	struct ptrma_handshake_attr attr = { .link = id,
					     .credential = PTRMA_BY_SECRET,
					     .secret = connector->name.secret,
					     .patient = connector->patient };
	struct ptrma_id peer;
	struct ptrma_link_env *env = connector->listener->env;
	int ret;

	if (!env->links[id]->ops->same_host) {
		try_addresses(connector, attr);
		return !ptrma_list_empty(&connector->attempts);
	}
	if (connector->address || connector->name.form != PTRMA_NAME_OPAQUE)
		return false;
	/* A connection is taken over only between opaque names. */
	peer = ptrma_name_id(&connector->name);
	if (!connector->looked_up && !connector->listener->alias.form &&
	    !connector->listener->exchange)
		attr.peer = &peer;
	ret = attempt_unix(connector, ptrma_unix_for_name(&connector->name), &attr);
	if (ret == -EAGAIN) {
		ptrma_timer_start(&env->loop, &connector->timer, RETRY_DELAY);
		return true;
	}
	connector->address++;
	if (ret && same_host(connector))
		record_failure(connector, "this host", ptrma_status_of_errno(-ret));
	return !ret;
}

static void advance(struct ptrma_connector *connector)
{
	struct ptrma_link_env *env = connector->listener->env;

	ptrma_timer_stop(&env->loop, &connector->timer);
	if (connector->name.form == PTRMA_NAME_SOCKET && !connector->looked_up) {
		int ret = look_up(connector);

		connector->looked_up = ret != -EAGAIN;
		connector->not_found = ret == -ECONNREFUSED;
		if (ret == -EAGAIN)
			ptrma_timer_start(&env->loop, &connector->timer, RETRY_DELAY);
		if (!ret || ret == -EAGAIN)
			return;
	}
	for (; connector->link < env->params.link_count;
	     connector->link++, connector->address = 0) {
		enum ptrma_link_id id = env->params.links[connector->link];

		if (env->links[id] && try_link(connector, id))
			return;
		if (connector->dropped && connector->retries < RETRIES) {
			connector->dropped = false;
			connector->address = 0;
			ptrma_timer_start(&env->loop, &connector->timer,
					  RETRY_DELAY << 2 * connector->retries++);
			return;
		}
	}
	if (!connector->status)
		connector->status = connector->not_found ? PTRMA_REFUSED : PTRMA_UNREACHABLE;
	finish(connector, NULL, NULL, connector->status);
}

static void attempt_done(struct ptrma_handshake *handshake, enum ptrma_status status)
{
	struct ptrma_connector *connector = handshake->owner;
	struct ptrma_stream *stream = ptrma_handshake_take(handshake);
	struct ptrma_session session = handshake->session;

	if (stream) {
		remember(connector, handshake);
		finish(connector, stream, &session, PTRMA_OK);
		return;
	}
	if (status == PTRMA_REJECTED) {
		finish(connector, NULL, NULL, status);
		return;
	}
	if (handshake->answered_late) {
		drop_attempts(connector);
		connector->patient = true;
		connector->address = 0;
		advance(connector);
		return;
	}
	if ((status == PTRMA_PEER_GONE || status == PTRMA_SILENT) &&
	    ptrma_handshake_was_stopped(handshake)) {
		/* The listener or our kernel gave up meanwhile, which says nothing of the peer. */
		connector->dropped = true;
		connector->retries = 0;
	} else if (status) {
		record_failure(connector, handshake->where.text, status);
		connector->dropped |=
			status == PTRMA_PEER_GONE || status == PTRMA_PEER_NO_DESCRIPTOR;
	} else {
		/* Keep the user's address, which works; those in the name may not. */
		connector->name = handshake->found;
	}
	ptrma_handshake_free(handshake);
	advance(connector);
}

static void on_timer(struct ptrma_timer *timer)
{
	advance(container_of(timer, struct ptrma_connector, timer));
}

struct ptrma_connector *ptrma_connector_start(struct ptrma_listener *listener,
					      const struct ptrma_name *name,
					      ptrma_connect_done *done, void *owner)
{
	struct ptrma_connector *connector = malloc(sizeof(*connector));

	if (!connector)
		return NULL;
	*connector = (struct ptrma_connector){
		.listener = listener, .done = done, .owner = owner, .name = *name
	};
	ptrma_name_addresses(name, &connector->addresses);
	ptrma_list_init(&connector->attempts);
	ptrma_timer_init(&connector->timer, on_timer);
	ptrma_timer_start(&listener->env->loop, &connector->timer, 0);
	return connector;
}
