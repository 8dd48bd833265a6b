/* SPDX-License-Identifier: MIT */
/* A signal handler ends libfabric's blocking calls, as on other providers, and not the extension's.
 */
#include <signal.h>

#include "../support/waiting.h"

#define HOUR_MS 3600000

struct sleeper {
	struct source *source;
	struct fid_ptrma_win *win;
	int timeout;
	ssize_t ret;
	atomic_bool returned;
};

static atomic_uint handled;

static void on_signal(int signo)
{
	atomic_fetch_add(&handled, 1);
}

static void catch_signals(int flags)
{
	assert_ok(sigaction(
		SIGUSR1, &(struct sigaction){ .sa_handler = on_signal, .sa_flags = flags }, NULL));
}

static void sleep_on_source(void *arg)
{
	struct sleeper *s = arg;
	struct fi_cq_tagged_entry entry;

	if (s->source->set)
		s->ret = fi_wait(s->source->set, s->timeout);
	else if (s->source->kind == CQ)
		s->ret = fi_cq_sread(s->source->cq, &entry, 1, NULL, s->timeout);
	else if (s->source->kind == EQ)
		s->ret = fi_eq_sread(s->source->eq, &(uint32_t){ 0 }, &entry, sizeof(entry),
				     s->timeout, 0);
	else
		s->ret = fi_cntr_wait(s->source->cntr, s->source->taken + 1, s->timeout);
	atomic_store(&s->returned, true);
}

static void check_interruption(struct source *source)
{
	for (int round = 0; round < 4; round++) {
		struct sleeper s = { source, .timeout = round % 2 ? HOUR_MS : -1 };
		struct task task;

		catch_signals(round / 2 ? SA_RESTART : 0);
		task_start(&task, sleep_on_source, &s);
		/* Again and again, as one may come before the sleep. */
		for (; !atomic_load(&s.returned); sleep_ms(1))
			pthread_kill(task.thread, SIGUSR1);
		task_join(&task);
		assert_returns(s.ret,
			       source->set || source->kind == COUNTER ? -FI_EINTR : -FI_EAGAIN);
		source_raise(source);
		assert_true(source_wait(source, -1));
	}
}

static void handler_ends_a_blocking_call(void)
{
	on_each_kind(check_interruption);
}

static void sleep_in_window(void *arg)
{
	struct sleeper *s = arg;

	s->ret = fi_ptrma_fence(s->win, FI_PTRMA_NOSUCCEED, NULL);
	atomic_store(&s->returned, true);
}

static void window_call_goes_on_waiting(void)
{
	struct fi_ptrma_win_attr attr = {
		.size = sizeof(attr), .key = 1, .len = 8, .timeout_ms = HOUR_MS
	};
	struct fid_ptrma_win *wins[2];
	struct sleeper s = { 0 };
	struct node nodes[2];
	struct task task;

	catch_signals(0);
	whole_open(&nodes[0], NULL);
	whole_open(&nodes[1], NULL);
	for (int i = 0; i < 2; i++) {
		node_insert(&nodes[i], &nodes[0].name);
		node_insert(&nodes[i], &nodes[1].name);
		assert_ok(fi_ptrma_win_open(nodes[i].ep, &attr, &wins[i], NULL));
	}
	s.win = wins[0];
	task_start(&task, sleep_in_window, &s);
	task_await_sleep(&task);
	for (int i = 0; i < 20; i++, sleep_ms(1))
		pthread_kill(task.thread, SIGUSR1);
	assert_false(atomic_load(&s.returned));
	assert_ok(fi_ptrma_fence(wins[1], FI_PTRMA_NOSUCCEED, NULL));
	task_join(&task);
	assert_ok(s.ret);
	assert_true(atomic_load(&handled) > 0);
	for (int i = 0; i < 2; i++) {
		CLOSE(wins[i]);
		node_close(&nodes[i]);
	}
}

int main(int argc, char **argv)
{
	static const struct variant_test tests[] = {
		OVER(OWN_UNSPEC | OWN_COND | OWN_YIELD | SET_FD, handler_ends_a_blocking_call),
		OVER(LINKS, window_call_goes_on_waiting),
	};

	return run_variants(argc, argv, tests, COUNT_OF(tests));
}
