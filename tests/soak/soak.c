/* SPDX-License-Identifier: MIT */
/* The supervisor of the soak. PTRMA_SOAK_SECONDS and PTRMA_SOAK_SEED choose the run. */
#include "soak.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>

#define STAGE_WATCHDOG_SECONDS 50
#define SHORT_ERAS 8
#define ERAS_PER_SUSPENSION 25
/* By then the elders have met every kind of peer and operation. */
#define SETTLED_AFTER_ERAS 40
/* For both ends connecting at once or not, and for free lists that grow to their high-water mark.
 */
#define SLACK ((struct usage){ 4 * WORKERS, 64 * KIB, 8 * WORKERS })

struct board *board;

static pid_t pids[WORKERS];
static uint64_t random_state, suspensions;

uint64_t draw(uint64_t *state, uint64_t bound)
{
	*state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
	return (*state >> 32) % bound;
}

static uint64_t setting(const char *name, uint64_t fallback)
{
	const char *text = getenv(name);

	return text ? strtoull(text, NULL, 0) : fallback;
}

static void await_workers(uint64_t stage)
{
	time_t start = time(NULL);

	for (unsigned int rank = 0; rank < WORKERS; rank++) {
		while (pids[rank] && board->seats[rank].stage != stage) {
			if (waitpid(-1, NULL, WNOHANG) > 0)
				fail_test("a worker failed in stage %" PRIu64, stage);
			if (time(NULL) - start > STAGE_WATCHDOG_SECONDS)
				fail_test("worker %u hangs in stage %" PRIu64, rank, stage);
			sleep_ms(1);
		}
	}
}

static void fill_seats(void)
{
	static uint64_t incarnations;

	for (unsigned int rank = 0; rank < WORKERS; rank++) {
		if (pids[rank])
			continue;
		board->seats[rank] = (struct seat){ .incarnation = ++incarnations, .stage = -1 };
		pids[rank] = fork_child();
		if (!pids[rank])
			run_worker(rank);
	}
	board->victim = NOBODY;
	await_workers(board->stage);
}

static void kill_one(void)
{
	unsigned int rank = ELDERS + draw(&random_state, WORKERS - ELDERS);
	int status;

	board->victim = rank;
	kill(pids[rank], SIGKILL);
	assert_int_equal(waitpid(pids[rank], &status, 0), pids[rank]);
	assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
	pids[rank] = 0;
}

static void signal_workers(unsigned int first, unsigned int end, int signo)
{
	for (unsigned int rank = first; rank < end; rank++) {
		if (pids[rank])
			kill(pids[rank], signo);
	}
}

/* By turns the whole job, as a scheduler does it, and one worker, as a debugger does. */
static void suspend(void)
{
	const bool one = (suspensions++ + board->seed) % 2;
	unsigned int first = one ? draw(&random_state, WORKERS) : 0,
		     end = one ? first + 1 : WORKERS;

	board->suspends_one = one;
	signal_workers(first, end, SIGSTOP);
	sleep_ms(TIMEOUT_MS * 5 / 4);
	signal_workers(first, end, SIGCONT);
}

static void make_trouble(bool suspends)
{
	uint64_t fatal = draw(&random_state, 6);

	for (uint64_t turn = 0; turn < 6; turn++) {
		pid_t stopped;

		/* An early kill or suspension meets first contacts. */
		sleep_ms(draw(&random_state, turn ? 60 : 4));
		if (suspends && !turn)
			suspend();
		if (turn == fatal)
			kill_one();
		stopped = pids[draw(&random_state, WORKERS)];
		if (!stopped)
			continue;
		kill(stopped, SIGSTOP);
		sleep_ms(draw(&random_state, 15));
		kill(stopped, SIGCONT);
	}
}

static void run_era(uint64_t era)
{
	board->suspends_one = false;
	fill_seats();
	for (enum stage stage = JOIN; stage < STAGES; stage++) {
		board->enough = false;
		board->stage++;
		if (stage == WORK)
			make_trouble(era % ERAS_PER_SUSPENSION == 1);
		board->enough = true;
		await_workers(board->stage);
	}
}

static void check_growth(uint64_t era)
{
	static struct usage settled[ELDERS];

	for (unsigned int rank = 0; rank < ELDERS; rank++) {
		const struct usage *now = &board->seats[rank].usage;

		if (era <= SETTLED_AFTER_ERAS)
			settled[rank] = *now;
		assert_in_range(now->descriptors, 1, settled[rank].descriptors + SLACK.descriptors);
		assert_in_range(now->heap, 0, settled[rank].heap + SLACK.heap);
		assert_in_range(now->mappings, 0, settled[rank].mappings + SLACK.mappings);
	}
}

static void report(uint64_t eras)
{
	printf("%" PRIu64 " kills, %" PRIu64 " steps, %" PRIu64 " failed on the dead, %" PRIu64
	       " locks recovered, %" PRIu64 " suspensions, %" PRIu64 " sends refused",
	       eras, board->steps, board->errors, board->recoveries, suspensions, board->refusals);
	for (const struct seat *seat = board->seats; seat < board->seats + ELDERS; seat++)
		printf("; %zu descriptors, %zu KiB, %zu mappings", seat->usage.descriptors,
		       seat->usage.heap / KIB, seat->usage.mappings);
	putchar('\n');
}

static void random_work_survives_stops_and_kills(void)
{
	time_t end = time(NULL) + (time_t)setting("PTRMA_SOAK_SECONDS", 0);
	uint64_t eras = 0;

	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	assert_true(board != MAP_FAILED);
	random_state = board->seed = setting("PTRMA_SOAK_SEED", 1);
	while (eras < SHORT_ERAS || time(NULL) < end) {
		run_era(eras);
		check_growth(++eras);
		if (eras == SETTLED_AFTER_ERAS || !(eras % 500))
			report(eras);
	}
	report(eras);
	board->quit = true;
	for (unsigned int rank = 0; rank < WORKERS; rank++) {
		if (pids[rank])
			assert_child_succeeds(pids[rank]);
	}
	assert_true(board->steps > board->errors && board->errors && board->refusals);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = { TEST(random_work_survives_stops_and_kills) };

	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
