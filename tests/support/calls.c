/* SPDX-License-Identifier: MIT */
#include "calls.h"

/* A watchdog that can say what it was waiting for. */
#define STATE_PATIENCE_MS 20000

struct request {
	size_t window;
	enum verb verb;
	uint64_t whom, flags;
	size_t index; /* of a word; or a count of failures */
	int result;
};

/* A member has at most one ASYNC call of each verb pending on a window. */
static void *context_for(const struct request *request)
{
	return context_of(request->window * VERB_COUNT + request->verb);
}

static int call_with_group(struct fid_ptrma_win *win, const struct request *request)
{
	fi_addr_t group[64];
	size_t count = 0;

	for (size_t rank = 0; rank < COUNT_OF(group); rank++) {
		if (request->whom & RANK(rank))
			group[count++] = rank;
	}
	return (request->verb == POST ? fi_ptrma_post : fi_ptrma_start)(
		win, count ? group : NULL, count, request->flags, context_for(request));
}

static int dispatch(const struct request *request)
{
	struct fid_ptrma_win *win = me.wins[request->window];
	uint64_t whom = request->whom, flags = request->flags;
	void *context = context_for(request);

	switch (request->verb) {
	case LOCK:
		return fi_ptrma_lock(win, whom, flags, context);
	case UNLOCK:
		return fi_ptrma_unlock(win, whom, flags, context);
	case FLUSH:
		return fi_ptrma_flush(win, whom, flags, context);
	case FLUSH_LOCAL:
		return fi_ptrma_flush_local(win, whom, flags, context);
	case LOCK_ALL:
		return fi_ptrma_lock_all(win, flags, context);
	case UNLOCK_ALL:
		return fi_ptrma_unlock_all(win, flags, context);
	case FLUSH_ALL:
		return fi_ptrma_flush_all(win, flags, context);
	case FLUSH_LOCAL_ALL:
		return fi_ptrma_flush_local_all(win, flags, context);
	case FENCE:
		return fi_ptrma_fence(win, flags, context);
	case POST:
	case START:
		return call_with_group(win, request);
	case COMPLETE:
		return fi_ptrma_complete(win, flags, context);
	case WAIT:
		return fi_ptrma_wait(win, flags, context);
	case TEST_WAIT:
		return fi_ptrma_test(win);
	default:
		return fi_close(&win->fid);
	}
}

static void do_call(struct node *node, void *arg)
{
	struct request *request = arg;

	request->result = dispatch(request);
	if (request->verb == CLOSE && !request->result)
		me.wins[request->window] = NULL;
}

static int ask(size_t rank, peer_fn *fn, struct request request)
{
	request.window = window;
	peer_call(member(rank), fn, &request, sizeof(request));
	return request.result;
}

int call(size_t rank, enum verb verb, uint64_t whom, uint64_t flags)
{
	return ask(rank, do_call, (struct request){ .verb = verb, .whom = whom, .flags = flags });
}

void call_start(size_t rank, enum verb verb, uint64_t whom, uint64_t flags)
{
	struct request request = { .window = window, .verb = verb, .whom = whom, .flags = flags };

	assert_true(rank > 0);
	peer_start(member(rank), do_call, &request, sizeof(request));
}

int call_finish(size_t rank)
{
	struct request request = { 0 };

	peer_finish(member(rank), &request, sizeof(request));
	return request.result;
}

static void do_outcome(struct node *node, void *arg)
{
	struct request *request = arg;
	int failure = request->result;
	size_t events = 0;

	for (size_t i = 0; i <= request->index; i++) {
		struct fi_cq_err_entry entry;
		int err = cq_next(node->tx_cq, &entry);

		if (!(entry.flags & FI_PTRMA_SYNC_EVENT)) {
			assert_returns(-err, -failure);
			continue;
		}
		assert_ptr_equal(entry.op_context, context_for(request));
		assert_int_equal(entry.flags, FI_PTRMA_SYNC_EVENT);
		request->result = -err;
		events++;
	}
	assert_int_equal(events, 1);
}

int outcome_with_failures(size_t rank, enum verb verb, size_t count, int err)
{
	return ask(rank, do_outcome,
		   (struct request){ .verb = verb, .index = count, .result = err });
}

int outcome(size_t rank, enum verb verb)
{
	return outcome_with_failures(rank, verb, 0, 0);
}

static void do_cancel(struct node *node, void *arg)
{
	struct request *request = arg;

	request->result = (int)fi_cancel(&node->ep->fid, context_for(request));
}

int cancel(size_t rank, enum verb verb)
{
	return ask(rank, do_cancel, (struct request){ .verb = verb });
}

static void do_find_nothing(struct node *node, void *arg)
{
	assert_cq_empty(node->tx_cq);
}

void assert_pending(size_t rank)
{
	peer_call(member(rank), do_find_nothing, NULL, 0);
}

static void do_put(struct node *node, void *arg)
{
	struct request *request = arg;

	window = request->window;
	put_word(request->whom, request->index, request->flags);
}

void put(size_t rank, fi_addr_t to, size_t index, uint64_t value)
{
	ask(rank, do_put, (struct request){ .whom = to, .index = index, .flags = value });
}

static void do_take_failure(struct node *node, void *arg)
{
	struct request *request = arg;
	struct fi_cq_err_entry entry;

	request->result = -cq_next(node->tx_cq, &entry);
	assert_false(entry.flags & FI_PTRMA_SYNC_EVENT);
}

void assert_put_failed(size_t rank, int err)
{
	assert_returns(ask(rank, do_take_failure, (struct request){ 0 }), -err);
}

void hold(size_t rank, uint64_t flags)
{
	assert_ok(call(rank, LOCK, target, flags));
	assert_ok(call(rank, FLUSH, target, 0));
}

void release(size_t rank)
{
	assert_ok(call(rank, UNLOCK, target, 0));
}

void be_refused(enum verb verb)
{
	assert_ok(call(0, verb, target, SHARED | TRY | ASYNC));
	assert_returns(fi_cq_sread(me.node->tx_cq, &(struct fi_cq_err_entry){ 0 }, 1, NULL, -1),
		       -FI_EAVAIL);
}

void enqueue(size_t rank, uint64_t flags)
{
	struct fi_ptrma_lock_state before = state_of(target);

	assert_ok(call(rank, LOCK, target, flags | ASYNC));
	await_state(target, before.mode, before.holders, before.waiters + 1);
}

struct fi_ptrma_lock_state state_of(fi_addr_t owner)
{
	struct fi_ptrma_lock_state state = { .size = sizeof(state) };
	int ret;

	/* The short timeout that some tests give the window is not meant for this call. */
	do
		ret = fi_ptrma_lock_query(WIN, owner, &state);
	while (ret == -FI_ETIMEDOUT);
	assert_ok(ret);
	return state;
}

void check_state(fi_addr_t owner, uint64_t mode, size_t holders, size_t waiters, bool patient,
		 const char *file, int line)
{
	for (unsigned int waited = 0;; waited++) {
		struct fi_ptrma_lock_state state = state_of(owner);

		if (state.mode == mode && state.holders == holders && state.waiters == waiters)
			return;
		if (!patient || waited == STATE_PATIENCE_MS)
			fail_at(file, line,
				"mode %d with %zu holding and %zu waiting, not %d with %zu and %zu",
				(int)state.mode, state.holders, state.waiters, (int)mode, holders,
				waiters);
		sleep_ms(1);
	}
}

void check_lost(int ret, const char *text, const char *file, int line)
{
	if (ret != -FI_ECONNREFUSED)
		check_return(ret, -FI_ECONNRESET, text, file, line);
}
