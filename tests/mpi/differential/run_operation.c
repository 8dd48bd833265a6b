// SPDX-License-Identifier: MIT
/* Starts operations, completes their requests, and checks their buffers. */
#include "model.h"
#include "runner.h"

#include <string.h>
#include <unistd.h>

#define SCRIBBLE 0xa5

/* A buffer or a target, as a call takes it. */
struct argument {
	void *address;
	int count;
	MPI_Datatype type;
	bool temporary;
};

static struct argument argument_of(const struct shape *shape, MPI_Aint shift)
{
	struct argument argument = { .count = (int)shape->count, .type = shape->handle };

	if (shift || !shape->kept) {
		argument.type = datatype_commit(shape->type, shift);
		argument.temporary = shift || shape->type->constructor != NAMED;
	}
	return argument;
}

static struct argument buffer_argument(const struct buffer *buffer)
{
	struct argument argument;
	MPI_Aint address = 0;

	if (!buffer->shape)
		return (struct argument){ .type = MPI_DATATYPE_NULL };
	if (buffer->absolute)
		MPI_Get_address(buffer->bytes + buffer->start, &address);
	argument = argument_of(buffer->shape, address);
	argument.address = buffer->absolute ? MPI_BOTTOM : buffer->bytes + buffer->start;
	return argument;
}

/* MPI allows this while the operation is under way. */
static void release(struct argument *argument)
{
	if (argument->temporary)
		MPI_Type_free(&argument->type);
}

static MPI_Op handle_of(enum op op)
{
	const MPI_Op handles[] = { MPI_SUM,    MPI_PROD,   MPI_MIN,	MPI_MAX,     MPI_LAND,
				   MPI_LOR,    MPI_LXOR,   MPI_BAND,	MPI_BOR,     MPI_BXOR,
				   MPI_MINLOC, MPI_MAXLOC, MPI_REPLACE, MPI_OP_NULL, MPI_NO_OP };

	return handles[op];
}

/* Only the lock makes it atomic, so it gives the others time to get in between. */
static void read_modify_write(struct runner *runner, const struct operation *operation,
			      MPI_Aint displacement, const struct argument *target)
{
	const struct element *element = operation->area->element;
	const struct shape *shape = operation->target;
	int rank = operation->area->target, length = (int)shape->length;
	struct pool pool = { 0 };
	unsigned char *values = pool_allocate(&pool, shape->length * element->extent);

	MPI_Win_flush(rank, runner->win);
	MPI_Get(values, length, element->handle, rank, displacement, target->count, target->type,
		runner->win);
	MPI_Win_flush_local(rank, runner->win);
	usleep(300);
	for (long i = 0; i < length; i++)
		element_update(element, operation->op, values + i * element->extent,
			       buffer_entry(&operation->origin, i), NULL);
	MPI_Put(values, length, element->handle, rank, displacement, target->count, target->type,
		runner->win);
	MPI_Win_flush(rank, runner->win);
	pool_free(&pool);
}

#define SPREAD(argument) (argument).address, (argument).count, (argument).type
#define TARGET rank, displacement, target.count, target.type
#define ANY_FORM(plain, with_request, ...)                                                      \
	(operation->request                                                                     \
		 ? EITHER(operation->large, with_request, __VA_ARGS__, win, &operation->handle) \
		 : EITHER(operation->large, plain, __VA_ARGS__, win))

void run_operation(struct runner *runner, struct operation *operation)
{
	int rank = operation->area->target;
	MPI_Aint place =
		runner->bases[rank] + operation->start / runner->program->members[rank].unit;
	MPI_Aint displacement = operation->absolute ? operation->displacement : place;
	struct argument target = argument_of(operation->target, place - displacement);
	struct argument origin = buffer_argument(&operation->origin);
	struct argument result = buffer_argument(&operation->result);
	MPI_Op op = handle_of(operation->op);
	MPI_Win win = runner->win;

	if (operation->to_nobody)
		rank = MPI_PROC_NULL;
	switch (operation->call) {
	case PUT:
		ANY_FORM(MPI_Put, MPI_Rput, SPREAD(origin), TARGET);
		break;
	case GET:
		ANY_FORM(MPI_Get, MPI_Rget, SPREAD(result), TARGET);
		break;
	case ACCUMULATE:
		for (int time = 0; time < operation->times; time++)
			ANY_FORM(MPI_Accumulate, MPI_Raccumulate, SPREAD(origin), TARGET, op);
		break;
	case GET_ACCUMULATE:
		ANY_FORM(MPI_Get_accumulate, MPI_Rget_accumulate, SPREAD(origin), SPREAD(result),
			 TARGET, op);
		break;
	case FETCH_AND_OP:
		MPI_Fetch_and_op(origin.address, result.address, target.type, rank, displacement,
				 op, win);
		break;
	case COMPARE_AND_SWAP:
		MPI_Compare_and_swap(origin.address, buffer_entry(&operation->compare, 0),
				     result.address, target.type, rank, displacement, win);
		break;
	case READ_MODIFY_WRITE:
		read_modify_write(runner, operation, displacement, &target);
	}
	operation->in_flight = true;
	release(&target);
	release(&origin);
	release(&result);
}

static void scribble(const struct buffer *buffer)
{
	if (buffer->shape)
		memset(buffer->bytes, SCRIBBLE, buffer->size);
}

/* The buffers are the program's again, so whatever still reads them gets wrong data. */
static void retire(struct runner *runner, struct operation *operation)
{
	const struct round *round = runner->round;

	if (!operation->in_flight)
		return;
	operation->in_flight = false;
	if (operation->result.shape)
		runner->balances[round->number][operation->area - round->areas] +=
			model_check_result(operation);
	scribble(&operation->origin);
	scribble(&operation->compare);
}

static bool is_own(const struct runner *runner, const struct step *step, int thread)
{
	return step->operation && step->rank == runner->rank &&
	       (thread == EVERY || step->thread == thread);
}

void retire_operations(struct runner *runner, const struct step *step, int thread)
{
	for (const struct step *earlier = runner->round->steps; earlier < step; earlier++)
		if (is_own(runner, earlier, thread) &&
		    (step->target == EVERY || step->target == earlier->target))
			retire(runner, earlier->operation);
}

/* One call of that kind. The requests that it completes become null. */
static void complete_some(enum completion completion, int count, MPI_Request *requests,
			  int *indices, MPI_Status *statuses)
{
	MPI_Request *last = &requests[count - 1];
	int flag, done;

	while (*last == MPI_REQUEST_NULL)
		last--;
	switch (completion) {
	case BY_WAIT:
		MPI_Wait(last, MPI_STATUS_IGNORE);
		break;
	case BY_TEST:
		MPI_Test(last, &flag, MPI_STATUS_IGNORE);
		break;
	case BY_WAITALL:
		MPI_Waitall(count, requests, statuses);
		break;
	case BY_TESTALL:
		MPI_Testall(count, requests, &flag, statuses);
		break;
	case BY_WAITANY:
		MPI_Waitany(count, requests, &done, MPI_STATUS_IGNORE);
		break;
	case BY_TESTANY:
		MPI_Testany(count, requests, &done, &flag, MPI_STATUS_IGNORE);
		break;
	case BY_WAITSOME:
		MPI_Waitsome(count, requests, &done, indices, statuses);
		break;
	default:
		MPI_Testsome(count, requests, &done, indices, statuses);
	}
}

void complete_requests(struct runner *runner, const struct step *step)
{
	long most = step - runner->round->steps;
	struct pool pool = { 0 };
	struct operation **operations = pool_allocate(&pool, most * sizeof(struct operation *));
	MPI_Request *requests = pool_allocate(&pool, most * sizeof(MPI_Request));
	MPI_Status *statuses = pool_allocate(&pool, most * sizeof(MPI_Status));
	int *indices = pool_allocate(&pool, most * sizeof(int)), count = 0;

	for (const struct step *earlier = runner->round->steps; earlier < step; earlier++) {
		if (is_own(runner, earlier, step->thread) && earlier->operation->request) {
			operations[count] = earlier->operation;
			requests[count++] = earlier->operation->handle;
		}
	}
	for (;;) {
		int active = 0, flag;

		for (int i = 0; i < count; i++) {
			if (step->completion == BY_GET_STATUS) {
				MPI_Request_get_status(requests[i], &flag, MPI_STATUS_IGNORE);
				if (flag) {
					retire(runner, operations[i]);
					MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
				}
			}
			operations[i]->handle = requests[i];
			if (requests[i] == MPI_REQUEST_NULL)
				retire(runner, operations[i]);
			else
				active++;
		}
		if (!active)
			break;
		if (step->completion != BY_GET_STATUS)
			complete_some(step->completion, count, requests, indices, statuses);
	}
	pool_free(&pool);
}
