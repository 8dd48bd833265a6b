// SPDX-License-Identifier: MIT
/* Between hosts each process has a board of its own, and the origin brings the two into line. */
#include "ofi.h"

#include "../remote.h"

#include <errno.h>
#include <pthread.h>
#include <unistd.h>

/* Each side fills in what it writes on the board. */
struct news {
	struct contact contact;
	struct expectation expected;
	int phase;
	bool ready, last_echo;
	double idle_cpu;
	unsigned long work;
};

/* A flag is read before the fields that it announces, and written after them. */
static void send_news(void)
{
	struct news news = { .ready = board->ready[is_target] };

	if (news.ready)
		news.contact = board->contact[is_target];
	if (is_target) {
		news.phase = board->entered;
		news.idle_cpu = news.phase == SLEEP ? board->idle_cpu : 0;
		news.work = board->work;
	} else {
		news.phase = board->phase;
		news.expected = board->expected;
		news.last_echo = board->last_echo;
	}
	bench_remote_send(&news, sizeof(news));
}

static bool receive_news(void)
{
	struct news news;

	if (!bench_remote_receive(&news, sizeof(news)))
		return false;
	if (news.ready && !board->ready[!is_target]) {
		board->contact[!is_target] = news.contact;
		board->ready[!is_target] = true;
	}
	if (is_target) {
		if (news.phase != board->phase)
			board->expected = news.expected;
		board->last_echo = news.last_echo;
		board->phase = news.phase;
	} else {
		board->idle_cpu = news.idle_cpu;
		board->work = news.work;
		board->entered = news.phase;
	}
	return true;
}

void update_board(void)
{
	if (is_target || !bench_remote_host())
		return;
	send_news();
	if (board->phase == QUIT)
		return;
	if (!receive_news())
		bench_fail(bench_remote_host(), "the target there has ended");
	/* Questions cost the target CPU time, which may be what is measured. */
	if (board->entered != board->phase)
		usleep(board->phase == SLEEP ? DURATION + SETTLE_US : 1000);
}

static void *answer(void *arg)
{
	while (receive_news()) {
		if (board->phase == QUIT)
			return arg;
		send_news();
	}
	bench_fail("the origin", "has ended");
}

void start_relay(void)
{
	pthread_t thread;

	MUST(!(errno = pthread_create(&thread, NULL, answer, NULL)));
}
