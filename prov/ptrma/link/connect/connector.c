/* SPDX-License-Identifier: MIT */
#include "link/connect/connector.h"

#include "util/fd.h"
#include "util/log.h"

#include <stdlib.h>

/* An address that swallows packets holds up the next one only this long. */
#define STAGGER (250 * PTRMA_MS)
#define RETRY_DELAY (10 * PTRMA_MS)
/* A listener that is crowded, or found us too slow, hangs up in mid-handshake. */
#define RETRIES 4

struct ptrma_dial {
	struct ptrma_station *station;
	ptrma_dial_done *done;
	void *owner;
	struct ptrma_name name; /* replaced by the full one if a lookup succeeds */
	struct ptrma_addresses addresses;
	struct ptrma_list attempts;
	struct ptrma_timer timer;
	bool looked_up, dropped;
	bool nobody_there; /* the lookup found no endpoint at this host's address */
	unsigned int link, address, retries;
	enum ptrma_status status; /* the most telling failure so far */
};

static void attempt_done(struct ptrma_handshake *handshake, enum ptrma_status status);

void ptrma_dial_cancel(struct ptrma_dial *dial)
{
	while (!ptrma_list_empty(&dial->attempts))
		ptrma_handshake_free(ptrma_list_pop(&dial->attempts, struct ptrma_handshake, node));
	ptrma_timer_stop(&dial->station->env->loop, &dial->timer);
	free(dial);
}

static void finish(struct ptrma_dial *dial, struct ptrma_conn *conn,
		   const struct ptrma_session *session, enum ptrma_status status)
{
	ptrma_dial_done *done = dial->done;
	void *owner = dial->owner;

	ptrma_dial_cancel(dial);
	done(owner, conn, session, status);
}

static void note_failure(struct ptrma_dial *dial, const char *where, enum ptrma_status status)
{
	PTRMA_INFO(EP_CTRL, "no connection to %s at %s: %s", ptrma_name_format(&dial->name).text,
		   where, ptrma_status_text(status));
	if (dial->status == PTRMA_OK || dial->status == PTRMA_REFUSED ||
	    (dial->status == PTRMA_UNREACHABLE && status != PTRMA_REFUSED))
		dial->status = status;
}

static int refuse_other_user(void)
{
	FI_WARN_ONCE(
		&ptrma_provider, FI_LOG_EP_CTRL,
		"a peer on this host is another user's, so shm gives way to a slower link; to get it back, run the job's processes as one user\n");
	return -ECONNREFUSED;
}

static int attempt(struct ptrma_dial *dial, const struct sockaddr *address, socklen_t len,
		   const struct ptrma_call *call)
{
	int fd =
		PTRMA_FD(socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
	struct ptrma_handshake *handshake;
	int ret = 0;

	if (fd < 0 || (connect(fd, address, len) && errno != EINPROGRESS))
		ret = -ptrma_errno();
	else if (!call->address && !ptrma_unix_same_user(fd))
		ret = call->credential == PTRMA_BY_USER ? -EACCES : refuse_other_user();
	if (ret) {
		ptrma_fd_close(&fd);
		return ret;
	}
	handshake = ptrma_handshake_call(dial->station, fd, call, attempt_done);
	if (!handshake)
		return -ENOMEM;
	handshake->owner = dial;
	ptrma_list_append(&dial->attempts, &handshake->node);
	return 0;
}

/* -EAGAIN: the listener's backlog is full. */
static int attempt_unix(struct ptrma_dial *dial, struct ptrma_unix_address address,
			const struct ptrma_call *call)
{
	return attempt(dial, (const struct sockaddr *)&address.sun, address.len, call);
}

static int look_up(struct ptrma_dial *dial)
{
	const struct ptrma_call call = { .credential = PTRMA_BY_USER };
	const union ptrma_address *address = &dial->addresses.at[0];
	union ptrma_address wildcard = { .v6.sin6_family = AF_INET };
	int ret = ptrma_address_check_local(address);

	if (ret)
		return ret;
	ret = attempt_unix(dial, ptrma_unix_for_lookup(address), &call);
	ptrma_address_set_port(&wildcard, dial->name.port);
	return ret == -ECONNREFUSED ? attempt_unix(dial, ptrma_unix_for_lookup(&wildcard), &call)
				    : ret;
}

static bool same_host(const struct ptrma_dial *dial)
{
	return !memcmp(dial->name.host, dial->station->name.host, sizeof(dial->name.host));
}

/* Starts the next address that can be started; false if none is left. */
static bool next_address(struct ptrma_dial *dial, struct ptrma_call call)
{
	bool opaque = dial->name.form == PTRMA_NAME_OPAQUE;

	if (!opaque) {
		call.credential = PTRMA_BY_JOB_KEY;
		call.secret = dial->station->job_key;
	}
	if (!opaque && !dial->station->has_job_key) {
		note_failure(dial, "its address",
			     dial->nobody_there ? PTRMA_REFUSED : PTRMA_NEED_KEY);
		return false;
	}
	while (dial->address < dial->addresses.count) {
		int ret = -EHOSTUNREACH;

		call.address = &dial->addresses.at[dial->address++];
		/* Another host's loopback is not ours. */
		if (!opaque || same_host(dial) || !ptrma_address_is_loopback(call.address))
			ret = attempt(dial, &call.address->any, ptrma_address_len(call.address),
				      &call);
		if (!ret)
			return true;
		note_failure(dial, ptrma_address_format(call.address).text,
			     ptrma_status_of_errno(-ret));
	}
	return false;
}

/* True if the dial now waits for something on this link. */
static bool try_link(struct ptrma_dial *dial, enum ptrma_link_id id)
{
	const struct ptrma_call call = { id, PTRMA_BY_SECRET, dial->name.secret, NULL };
	struct ptrma_link_env *env = dial->station->env;
	int ret;

	if (!env->links[id]->ops->same_host) {
		if (next_address(dial, call) && dial->address < dial->addresses.count)
			ptrma_timer_start(&env->loop, &dial->timer, STAGGER);
		return !ptrma_list_empty(&dial->attempts);
	}
	if (dial->address || dial->name.form != PTRMA_NAME_OPAQUE)
		return false;
	ret = attempt_unix(dial, ptrma_unix_for_name(&dial->name), &call);
	if (ret == -EAGAIN) {
		ptrma_timer_start(&env->loop, &dial->timer, RETRY_DELAY);
		return true;
	}
	dial->address++;
	if (ret && same_host(dial))
		note_failure(dial, "this host", ptrma_status_of_errno(-ret));
	return !ret;
}

static void advance(struct ptrma_dial *dial)
{
	struct ptrma_link_env *env = dial->station->env;

	ptrma_timer_stop(&env->loop, &dial->timer);
	if (dial->name.form == PTRMA_NAME_SOCKET && !dial->looked_up) {
		int ret = look_up(dial);

		dial->looked_up = ret != -EAGAIN;
		dial->nobody_there = ret == -ECONNREFUSED;
		if (ret == -EAGAIN)
			ptrma_timer_start(&env->loop, &dial->timer, RETRY_DELAY);
		if (!ret || ret == -EAGAIN)
			return;
	}
	for (; dial->link < env->params.link_count; dial->link++, dial->address = 0) {
		enum ptrma_link_id id = env->params.links[dial->link];

		if (env->links[id] && try_link(dial, id))
			return;
		if (dial->dropped && dial->retries < RETRIES) {
			dial->dropped = false;
			dial->address = 0;
			ptrma_timer_start(&env->loop, &dial->timer,
					  RETRY_DELAY << 2 * dial->retries++);
			return;
		}
	}
	finish(dial, NULL, NULL, dial->status ? dial->status : PTRMA_UNREACHABLE);
}

static void attempt_done(struct ptrma_handshake *handshake, enum ptrma_status status)
{
	struct ptrma_dial *dial = handshake->owner;
	struct ptrma_conn *conn = ptrma_handshake_take(handshake);
	struct ptrma_session session = handshake->session;

	if (conn) {
		finish(dial, conn, &session, PTRMA_OK);
		return;
	}
	if (status) {
		note_failure(dial, handshake->where.text, status);
		dial->dropped |= status == PTRMA_PEER_GONE;
	} else {
		/* The address that the user gave is known to lead there; the name's own may not. */
		dial->name = handshake->found;
	}
	ptrma_handshake_free(handshake);
	advance(dial);
}

static void on_timer(struct ptrma_timer *timer)
{
	advance(container_of(timer, struct ptrma_dial, timer));
}

struct ptrma_dial *ptrma_dial_start(struct ptrma_station *station, const struct ptrma_name *name,
				    ptrma_dial_done *done, void *owner)
{
	struct ptrma_dial *dial = malloc(sizeof(*dial));

	if (!dial)
		return NULL;
	*dial = (struct ptrma_dial){
		.station = station, .done = done, .owner = owner, .name = *name
	};
	ptrma_name_addresses(name, &dial->addresses);
	ptrma_list_init(&dial->attempts);
	ptrma_timer_init(&dial->timer, on_timer);
	ptrma_timer_start(&station->env->loop, &dial->timer, 0);
	return dial;
}
