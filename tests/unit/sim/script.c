/* SPDX-License-Identifier: MIT */
#include "script.h"

#include <stdlib.h>

struct script {
	struct sim_node *node;
	struct script_step *first, **tail, *next;
	struct script_step *awaited;
	struct sim_event wake;
	size_t steps, steps_to_live;			 /* the second is 0 for a survivor */
	unsigned int fence_entered, fence_left, exposed; /* phases */
};

struct alarm {
	struct sim_event event;
	struct script_step *step;
};

static struct script *scripts;
static struct script_faults faults;

static bool between_fences(const struct sim_op *op)
{
	const struct script *target = &scripts[op->event.to->rank];

	/* A fence that has failed holds nobody back. */
	return (faults.deaths || target->fence_entered >= op->phase) &&
	       target->fence_left <= op->phase;
}

static bool while_exposed(const struct sim_op *op)
{
	return scripts[op->event.to->rank].exposed == op->phase;
}

static void post_op(struct script_step *step)
{
	struct script_step *opener = step->opener;
	struct sim_op op = { .tally = &opener->tally,
			     .phase = opener->phase,
			     .borrows = sim_chance(50) };

	if (opener->verb == SCRIPT_FENCE)
		op.within_epoch = between_fences;
	else if (opener->verb == SCRIPT_START)
		op.within_epoch = while_exposed;
	else if (opener->flags & FI_PTRMA_EXCLUSIVE)
		op.within_epoch = sim_under_exclusive_lock;
	else
		op.within_epoch = sim_under_lock;
	sim_post(step->script->node, &sim.nodes[step->rank], op);
}

static int submit(struct ptrma_sync *sync, struct script_step *step)
{
	struct ptrma_sync_wait *wait = sim_wait(&step->call);

	switch (step->verb) {
	case SCRIPT_LOCK:
		return ptrma_sync_lock(sync, step->rank, step->flags, 1, wait);
	case SCRIPT_UNLOCK:
		return ptrma_sync_unlock(sync, step->rank, wait);
	case SCRIPT_FLUSH:
		return ptrma_sync_flush(sync, step->rank, step->local, wait);
	case SCRIPT_FLUSH_ALL:
		return ptrma_sync_flush_all(sync, step->local, wait);
	case SCRIPT_LOCK_ALL:
		return ptrma_sync_lock_all(sync, step->flags, 1, wait);
	case SCRIPT_UNLOCK_ALL:
		return ptrma_sync_unlock_all(sync, wait);
	case SCRIPT_FENCE:
		step->script->fence_entered = step->phase;
		return ptrma_sync_fence(sync, step->flags | (step->async ? FI_PTRMA_ASYNC : 0),
					wait);
	case SCRIPT_POST:
		step->script->exposed = step->phase;
		return ptrma_sync_post(sync, step->group, step->group_size, 0, wait);
	case SCRIPT_START:
		return ptrma_sync_start(sync, step->group, step->group_size, 0, wait);
	case SCRIPT_COMPLETE:
		return ptrma_sync_complete(sync, step->flags, wait);
	default:
		return ptrma_sync_wait_for_origins(sync, false, wait);
	}
}

static bool has_cause(const struct script_step *step, enum ptrma_status status)
{
	switch (status) {
	case PTRMA_LOCK_BUSY:
		/* A flush_all reports for every lock, and a relaxed flush for those still closing.
		 */
		return step->verb == SCRIPT_FLUSH_ALL ||
		       (step->verb == SCRIPT_FLUSH && sim.config.relaxed) ||
		       ((step->opener ? step->opener : step)->flags & FI_PTRMA_TRY);
	case PTRMA_TIMED_OUT:
	case PTRMA_CANCELED:
		return faults.give_up_percent;
	case PTRMA_PEER_GONE:
	case PTRMA_OWNER_DEAD:
		return faults.deaths;
	default:
		return false;
	}
}

static void check_success(const struct script_step *step)
{
	bool flush = step->verb == SCRIPT_FLUSH || step->verb == SCRIPT_FLUSH_ALL;

	if (step->verb == SCRIPT_FENCE) {
		for (uint32_t rank = 0; rank < sim.config.count; rank++)
			sim_check(scripts[rank].fence_entered >= step->phase);
		step->script->fence_left = step->phase;
	}
	if (step->verb == SCRIPT_LOCK && (step->flags & FI_PTRMA_ASYNC) && !step->async &&
	    !faults.deaths) {
		const struct sim_pair *pair = sim_pair(step->script->node, &sim.nodes[step->rank]);

		sim_check(step->flags & FI_PTRMA_EXCLUSIVE ? pair->exclusive : pair->shared);
	}
	/* Except under a lock, one tally counts the operations on all members. */
	if (!step->opener || (flush && (step->local || step->async)) ||
	    (step->verb == SCRIPT_FLUSH && step->opener->verb != SCRIPT_LOCK))
		return;
	if (step->flags & FI_PTRMA_LOCAL) {
		sim_check(!step->opener->tally.borrowing);
		sim_coverage.left_early += step->opener->tally.pending > 0;
		return;
	}
	sim_check(!step->opener->tally.pending || (flush && step->opener->call.wait.status));
	/* A death can fail one operation, which is reported once, perhaps by an earlier flush. */
	sim_check(!step->opener->tally.failed || faults.deaths || flush);
}

static void advance(struct sim_event *wake);

static void on_over(struct sim_call *call)
{
	struct script_step *step = container_of(call, struct script_step, call);
	struct script *script = step->script;
	enum ptrma_status status = call->wait.status;

	step->pending = false;
	if (script->node->dead)
		return;
	if (status)
		sim_check(has_cause(step, status));
	else
		check_success(step);
	if (step->verb == SCRIPT_WAIT && status != PTRMA_TIMED_OUT)
		script->exposed = 0;
	if (script->awaited == step) {
		script->awaited = NULL;
		sim_after(sim_delay(), &script->wake, advance);
	}
}

static void on_alarm(struct sim_event *event)
{
	struct script_step *step = container_of(event, struct alarm, event)->step;

	if (step->pending)
		ptrma_sync_give_up(step->script->node->sync, &step->call.wait, PTRMA_TIMED_OUT);
	free(event);
}

static void call(struct script_step *step)
{
	step->pending = true;
	step->call.then = on_over;
	sim_check(!submit(step->script->node->sync, step));
	if (step->pending && sim_chance(faults.give_up_percent)) {
		struct alarm *alarm = sim_alloc(sizeof(*alarm));

		alarm->step = step;
		sim_after(3 * sim_delay(), &alarm->event, on_alarm);
	}
}

/* Then no epoch is open, even while a lock_all is still giving back what it had. */
static bool lock_failed(const struct script_step *opener)
{
	return opener && (opener->verb == SCRIPT_LOCK || opener->verb == SCRIPT_LOCK_ALL) &&
	       opener->call.wait.status;
}

static bool must_repeat(const struct script_step *step)
{
	return (step->verb == SCRIPT_FENCE || step->verb == SCRIPT_WAIT) && step->call.over &&
	       step->call.wait.status == PTRMA_TIMED_OUT;
}

/* The asynchronous call that must be seen through before this step. */
static struct script_step *obstacle(struct script_step *step)
{
	struct script_step *opener = step->opener;

	if (step->verb != SCRIPT_UNLOCK_ALL && step->verb != SCRIPT_FENCE)
		return NULL;
	return opener && (opener->pending || must_repeat(opener)) ? opener : NULL;
}

static void await(struct script_step *step)
{
	step->script->awaited = step;
	if (!step->pending)
		call(step);
}

static void on_death(struct sim_event *event)
{
	sim_kill(event->to);
	free(event);
}

/* It strikes a little later, so that it can find a call at any stage. */
static void doom(struct sim_node *node)
{
	struct sim_event *event = sim_alloc(sizeof(*event));

	event->to = node;
	sim_after(sim_delay() - 1, event, on_death);
}

static void advance(struct sim_event *wake)
{
	struct script *script = container_of(wake, struct script, wake);
	struct script_step *step = script->next;

	if (script->node->dead || !step)
		return;
	if (script->steps_to_live && !--script->steps_to_live)
		doom(script->node);
	if (obstacle(step)) {
		await(obstacle(step));
		return;
	}
	if (!lock_failed(step->opener) && (!step->call.over || must_repeat(step))) {
		if (step->verb == SCRIPT_OP) {
			post_op(step);
		} else if (step->async) {
			call(step);
		} else {
			await(step);
			return;
		}
	}
	script->next = step->next;
	sim_after(sim_chance(70) ? 0 : sim_delay(), wake, advance);
}

void scripts_begin(struct script_faults wanted)
{
	faults = wanted;
	scripts = sim_alloc(sim.config.count * sizeof(*scripts));
	for (uint32_t rank = 0; rank < sim.config.count; rank++) {
		scripts[rank].node = &sim.nodes[rank];
		scripts[rank].tail = &scripts[rank].first;
	}
}

struct script_step *script_add(uint32_t rank, struct script_step model)
{
	struct script_step *step = sim_alloc(sizeof(*step));
	struct script *script = &scripts[rank];

	*step = model;
	step->script = script;
	*script->tail = step;
	script->tail = &step->next;
	script->steps++;
	return step;
}

void scripts_run(void)
{
	struct script *end = scripts + sim.config.count;

	for (unsigned int i = 0; i < faults.deaths; i++) {
		struct script *victim = &scripts[sim_below(sim.config.count)];

		victim->steps_to_live = 1 + sim_below((uint32_t)victim->steps);
	}
	for (struct script *script = scripts; script < end; script++) {
		script->next = script->first;
		sim_after(sim_delay(), &script->wake, advance);
	}
	sim_run();
	for (struct script *script = scripts; script < end; script++) {
		sim_check(script->node->dead || !script->next);
		for (struct script_step *step; (step = script->first); free(step)) {
			sim_check(!step->pending && !step->tally.pending);
			script->first = step->next;
		}
	}
	free(scripts);
	sim_end();
}
