// SPDX-License-Identifier: MIT
/* Makes the window, and goes through the steps of each round. */
#include "describe.h"
#include "generator.h"
#include "model.h"
#include "runner.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define STOP_NANOSECONDS 20000000

struct worker {
	pthread_t thread;
	struct runner *runner;
	const struct step *fork;
	int number;
	pthread_barrier_t *ready;
};

static unsigned char *own_window(const struct runner *runner)
{
	return runner->memory + runner->program->margin;
}

static void attach_areas(struct runner *runner, bool attach)
{
	const struct round *round = runner->round;

	for (const struct area *area = round->areas; area < round->areas + round->area_count;
	     area++) {
		if (runner->program->flavour != DYNAMIC || area->target != runner->rank)
			continue;
		if (attach)
			MPI_Win_attach(runner->win, own_window(runner) + area->begin,
				       area->end - area->begin);
		else
			MPI_Win_detach(runner->win, own_window(runner) + area->begin);
	}
}

static void fill_memory(struct runner *runner)
{
	long size = memory_size(runner->program, runner->rank);

	if (size)
		memcpy(runner->memory, runner->round->memory[runner->rank], size);
}

static void check_memory(struct runner *runner, const struct step *step)
{
	long size = memory_size(runner->program, runner->rank);
	struct round *round = runner->round;
	uint64_t balances[MOST_AREAS] = { 0 };

	if (!size)
		return;
	model_check_memory(runner->program, round, step, runner->rank,
			   pool_copy(&round->pool, runner->memory, size), balances);
	for (int i = 0; i < MOST_AREAS; i++)
		runner->balances[round->number][i] += balances[i];
}

static void post_or_start(struct runner *runner, const struct step *step)
{
	int ranks[RANKS], count = 0;
	MPI_Group all, group;

	for (int rank = RANKS; rank--;)
		if (step->group & 1u << rank)
			ranks[count++] = rank;
	MPI_Win_get_group(runner->win, &all);
	MPI_Group_incl(all, count, ranks, &group);
	(step->action == POST ? MPI_Win_post : MPI_Win_start)(group, step->assertion, runner->win);
	if (count)
		MPI_Group_free(&group);
	MPI_Group_free(&all);
}

/* Returns whether the call completes operations at their origin. */
static bool synchronize(struct runner *runner, const struct step *step)
{
	int target = step->target, done = 0;
	MPI_Win win = runner->win;

	switch (step->action) {
	case FENCE:
		MPI_Win_fence(step->assertion, win);
		return true;
	case COMPLETE:
		MPI_Win_complete(win);
		return true;
	case UNLOCK:
		target == EVERY ? MPI_Win_unlock_all(win) : MPI_Win_unlock(target, win);
		return true;
	case FLUSH:
		target == EVERY ? MPI_Win_flush_all(win) : MPI_Win_flush(target, win);
		return true;
	case FLUSH_LOCAL:
		target == EVERY ? MPI_Win_flush_local_all(win) : MPI_Win_flush_local(target, win);
		return true;
	case LOCK:
		if (target == EVERY)
			MPI_Win_lock_all(step->assertion, win);
		else
			MPI_Win_lock(step->exclusive ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, target,
				     step->assertion, win);
		return false;
	case WAIT:
		MPI_Win_wait(win);
		return false;
	case TEST:
		while (!done)
			MPI_Win_test(win, &done);
		return false;
	case SYNC:
		MPI_Win_sync(win);
		return false;
	default:
		post_or_start(runner, step);
		return false;
	}
}

static void stop_briefly(void)
{
	struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT };
	/* It repeats, since the first signal may come before the stop. */
	const struct itimerspec period = { { 0, STOP_NANOSECONDS }, { 0, STOP_NANOSECONDS } };
	timer_t timer;

	if (timer_create(CLOCK_MONOTONIC, &event, &timer) || timer_settime(timer, 0, &period, NULL))
		fail("cannot set a timer");
	raise(SIGSTOP);
	timer_delete(timer);
}

/* `thread` is EVERY while the rank has only one. */
static void run_step(struct runner *runner, const struct step *step, int thread)
{
	const struct round *round = runner->round;

	if (step->rank != EVERY && step->rank != runner->rank)
		return;
	position_set((struct position){ runner->program->seed, round->number,
					(int)(step - round->steps) });
	switch (step->action) {
	case FILL:
		fill_memory(runner);
		attach_areas(runner, true);
		break;
	case CHECK:
		check_memory(runner, step);
		break;
	case FINAL_CHECK:
		check_memory(runner, step);
		attach_areas(runner, false);
		break;
	case PAUSE:
		usleep(1000);
		break;
	case STOP:
		stop_briefly();
		break;
	case BARRIER:
		MPI_Barrier(runner->comm);
		break;
	case OPERATE:
		run_operation(runner, step->operation);
		break;
	case COMPLETE_REQUESTS:
		complete_requests(runner, step);
		break;
	default:
		if (synchronize(runner, step))
			retire_operations(runner, step, thread);
	}
}

static void *work(void *argument)
{
	struct worker *worker = argument;

	pthread_barrier_wait(worker->ready);
	for (const struct step *step = worker->fork + 1; step->action != JOIN; step++)
		if (step->thread == worker->number)
			run_step(worker->runner, step, worker->number);
	position_clear();
	return NULL;
}

/* Returns the JOIN. */
static const struct step *run_threads(struct runner *runner, const struct step *step)
{
	struct worker workers[MOST_THREADS];
	int count = runner->round->threads;
	pthread_barrier_t ready;

	pthread_barrier_init(&ready, NULL, count);
	for (int i = 0; i < count; i++) {
		workers[i] = (struct worker){
			.runner = runner, .fork = step, .number = i, .ready = &ready
		};
		if (pthread_create(&workers[i].thread, NULL, work, &workers[i]))
			fail("cannot start a thread");
	}
	for (int i = 0; i < count; i++)
		pthread_join(workers[i].thread, NULL);
	pthread_barrier_destroy(&ready);
	while (step->action != JOIN)
		step++;
	return step;
}

static void commit_kept(struct shape *shape)
{
	if (shape && shape->kept && shape->handle == MPI_DATATYPE_NULL)
		shape->handle = datatype_commit(shape->type, 0);
}

static void free_kept(struct shape *shape)
{
	if (shape && shape->handle != MPI_DATATYPE_NULL && shape->type->constructor != NAMED)
		MPI_Type_free(&shape->handle);
}

static void for_each_own_shape(const struct runner *runner, void (*function)(struct shape *))
{
	for (int i = 0; i < runner->round->step_count; i++) {
		const struct step *step = &runner->round->steps[i];

		if (step->operation && step->rank == runner->rank) {
			function(step->operation->target);
			function(step->operation->origin.shape);
			function(step->operation->result.shape);
		}
	}
}

static void run_round(struct runner *runner)
{
	const struct round *round = runner->round;

	for_each_own_shape(runner, commit_kept);
	for (const struct step *step = round->steps; step < round->steps + round->step_count;
	     step++) {
		if (step->action == FORK)
			step = run_threads(runner, step);
		else
			run_step(runner, step, EVERY);
	}
	for_each_own_shape(runner, free_kept);
}

static void on_error(MPI_Win *win, int *code, ...)
{
	char text[MPI_MAX_ERROR_STRING];
	int length;

	MPI_Error_string(*code, text, &length);
	fail("%s", text);
}

static void open_window(struct runner *runner, struct pool *pool)
{
	const struct program *program = runner->program;
	const struct member *own = &program->members[runner->rank];
	MPI_Errhandler handler;
	MPI_Aint base;

	if (program->margin)
		runner->memory = pool_allocate(pool, memory_size(program, runner->rank));
	switch (program->flavour) {
	case CREATE:
		EITHER(program->seed % 2, MPI_Win_create, own_window(runner), own->size, own->unit,
		       MPI_INFO_NULL, runner->comm, &runner->win);
		break;
	case ALLOCATE:
		EITHER(program->seed % 2, MPI_Win_allocate, own->size, own->unit, MPI_INFO_NULL,
		       runner->comm, &runner->memory, &runner->win);
		break;
	case SHARED:
		/* Whole blocks, so that the next rank's elements are aligned too. */
		EITHER(program->seed % 2, MPI_Win_allocate_shared, roundup(own->size, 16),
		       own->unit, MPI_INFO_NULL, runner->comm, &runner->memory, &runner->win);
		break;
	case DYNAMIC:
		MPI_Win_create_dynamic(MPI_INFO_NULL, runner->comm, &runner->win);
		MPI_Get_address(own_window(runner), &base);
		MPI_Allgather(&base, 1, MPI_AINT, runner->bases, 1, MPI_AINT, runner->comm);
	}
	MPI_Win_create_errhandler(on_error, &handler);
	MPI_Win_set_errhandler(runner->win, handler);
	MPI_Errhandler_free(&handler);
}

/* Only at the end, since between the rounds it would be a barrier. */
static void check_balances(struct runner *runner)
{
	uint64_t sums[MOST_ROUNDS * MOST_AREAS];

	for (int i = 0; i < ARRAY_SIZE(sums); i++)
		sums[i] = runner->balances[i / MOST_AREAS][i % MOST_AREAS];
	MPI_Allreduce(MPI_IN_PLACE, sums, ARRAY_SIZE(sums), MPI_UINT64_T, MPI_SUM, runner->comm);
	for (int i = 0; i < ARRAY_SIZE(sums); i++)
		if (sums[i])
			fail("no order of round %d's updates gives what was fetched from area %d",
			     i / MOST_AREAS, i % MOST_AREAS);
}

void run_program(struct program *program, MPI_Comm world, bool verbose)
{
	struct round round;
	struct runner runner = { .program = program, .round = &round };
	struct pool pool = { 0 };
	int world_rank;

	position_set((struct position){ .seed = program->seed });
	MPI_Comm_rank(world, &world_rank);
	while (program->members[runner.rank].world_rank != world_rank)
		runner.rank++;
	MPI_Comm_split(world, runner.rank < program->size ? 0 : MPI_UNDEFINED, runner.rank,
		       &runner.comm);
	if (runner.comm == MPI_COMM_NULL)
		return;
	if (runner.rank == 0)
		describe_program(program);

	open_window(&runner, &pool);
	for (int number = 0; number < program->rounds; number++) {
		generate_round(program, number, &round);
		if (verbose && runner.rank == 0)
			describe_round(&round);
		model_round(program, &round, runner.rank);
		run_round(&runner);
		pool_free(&round.pool);
	}
	MPI_Win_free(&runner.win);
	check_balances(&runner);
	MPI_Comm_free(&runner.comm);
	pool_free(&pool);
}
