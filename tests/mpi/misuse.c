// SPDX-License-Identifier: MIT
/* Misuse reaches the window's error handler once, as the proper class, and the window goes on. */
#include "window.h"

#define WORDS 8
#define REFUSED(class, call) expect_class(#call, call, MPI_ERR_##class)

#ifdef OPEN_MPI
#define OPEN true
#else
#define OPEN false
#endif

static struct window w;
static int handled, last_code, next;
static int64_t words[WORDS];

static void handler(MPI_Win *win, int *code, ...)
{
	expect("the handler's window", 0, *win == w.win, true);
	last_code = *code;
	handled++;
}

static void expect_class(const char *call, int code, int wanted)
{
	int class;

	MPI_Error_class(code, &class);
	if (class != wanted || handled != 1 || last_code != code)
		fail("%s gives class %d, not %d; the handler ran %d times", call, class, wanted,
		     handled);
	handled = 0;
}

static void open_with_handler(const char *flavour)
{
	MPI_Errhandler errhandler;

	window_open(&w, flavour, WORDS, MPI_INFO_NULL);
	MPI_Win_create_errhandler(handler, &errhandler);
	MPI_Win_set_errhandler(w.win, errhandler);
	MPI_Errhandler_free(&errhandler);
	next = (w.rank + 1) % RANKS;
}

static int put(int target, MPI_Aint displacement, int count)
{
	return MPI_Put(words, count, MPI_INT64_T, target, displacement, count, MPI_INT64_T, w.win);
}

static int accumulate(MPI_Datatype own, MPI_Datatype theirs, MPI_Op op)
{
	return MPI_Accumulate(words, 1, own, next, 0, 1, theirs, op, w.win);
}

/* What the MPI tolerates instead is in tolerance.c. */
static void wrong_epochs(void)
{
	MPI_Request request;
	int flag;

	REFUSED(RMA_SYNC, put(next, 0, 1));
	REFUSED(RMA_SYNC,
		MPI_Rput(words, 1, MPI_INT64_T, next, 0, 1, MPI_INT64_T, w.win, &request));
	expect("the refused request", 0, request == MPI_REQUEST_NULL, true);
	REFUSED(RMA_SYNC, MPI_Win_unlock(next, w.win));
	REFUSED(RMA_SYNC, MPI_Win_unlock_all(w.win));
	REFUSED(RMA_SYNC, MPI_Win_flush(next, w.win));
	REFUSED(RMA_SYNC, MPI_Win_flush_local_all(w.win));
	REFUSED(RMA_SYNC, MPI_Win_wait(w.win));
	REFUSED(RMA_SYNC, MPI_Win_test(w.win, &flag));
	if (!OPEN)
		REFUSED(RMA_SYNC, MPI_Win_complete(w.win));

	MPI_Win_lock(MPI_LOCK_SHARED, next, 0, w.win);
	REFUSED(RMA_SYNC, MPI_Win_lock(MPI_LOCK_SHARED, next, 0, w.win));
	REFUSED(RMA_SYNC, MPI_Win_fence(0, w.win));
	REFUSED(RMA_SYNC, MPI_Win_start(MPI_GROUP_EMPTY, 0, w.win));
	if (OPEN) {
		REFUSED(RMA_SYNC, put(w.rank, 0, 1));
	} else {
		REFUSED(RMA_SYNC, MPI_Win_lock_all(0, w.win));
		REFUSED(RMA_SYNC, MPI_Win_free(&w.win));
	}
	MPI_Win_unlock(next, w.win);

	MPI_Win_fence(0, w.win);
	MPI_Get(words + 1, 1, MPI_INT64_T, next, 0, 1, MPI_INT64_T, w.win);
	REFUSED(RMA_SYNC, MPI_Win_flush(next, w.win));
	REFUSED(RMA_SYNC, MPI_Win_lock(MPI_LOCK_SHARED, next, 0, w.win));
	MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
	REFUSED(RMA_SYNC, put(next, 0, 1));
}

static void wrong_synchronization_arguments(void)
{
	REFUSED(RANK, MPI_Win_lock(MPI_LOCK_SHARED, RANKS, 0, w.win));
	REFUSED(LOCKTYPE, MPI_Win_lock(-5, next, 0, w.win));
	REFUSED(ASSERT, MPI_Win_lock(MPI_LOCK_SHARED, next, MPI_MODE_NOPUT, w.win));
	REFUSED(ASSERT, MPI_Win_lock_all(MPI_MODE_NOSTORE, w.win));
	REFUSED(ASSERT, MPI_Win_fence(MPI_MODE_NOCHECK, w.win));
	REFUSED(ASSERT, MPI_Win_post(MPI_GROUP_EMPTY, MPI_MODE_NOSUCCEED, w.win));
	REFUSED(ASSERT, MPI_Win_start(MPI_GROUP_EMPTY, MPI_MODE_NOPUT, w.win));
	REFUSED(GROUP, MPI_Win_post(MPI_GROUP_NULL, 0, w.win));
	REFUSED(RMA_FLAVOR, MPI_Win_attach(w.win, words, sizeof(words)));
	REFUSED(RMA_FLAVOR, MPI_Win_detach(w.win, words));
}

static void wrong_transfers(void)
{
	const MPI_Datatype parts[] = { MPI_INT, MPI_FLOAT };
	MPI_Datatype backward, mixed;

	MPI_Type_vector(2, 1, -1, MPI_INT64_T, &backward);
	MPI_Type_create_struct(2, (int[]){ 1, 1 }, (MPI_Aint[]){ 0, 4 }, parts, &mixed);
	MPI_Type_commit(&backward);
	MPI_Type_commit(&mixed);
	MPI_Win_lock_all(0, w.win);
	REFUSED(RANK, put(RANKS, 0, 1));
	REFUSED(COUNT, put(next, 0, -1));
	REFUSED(DISP, put(next, -8, 1));
	REFUSED(RMA_RANGE, put(next, 1, WORDS));
	REFUSED(RMA_RANGE, put(next, PTRDIFF_MAX - 4, 1));
	REFUSED(RMA_RANGE, MPI_Get(words, 2, MPI_INT64_T, next, 0, 1, backward, w.win));
	if (OPEN)
		REFUSED(TRUNCATE, MPI_Put(words, 2, MPI_INT64_T, next, 0, 1, MPI_INT64_T, w.win));
	REFUSED(ARG, MPI_Rput(words, 1, MPI_INT, next, 0, 1, MPI_INT, w.win, NULL));
	REFUSED(BUFFER, MPI_Put(NULL, 1, MPI_INT, next, 0, 1, MPI_INT, w.win));
	REFUSED(TYPE, accumulate(MPI_DATATYPE_NULL, MPI_INT, MPI_SUM));
	REFUSED(TYPE, accumulate(MPI_FLOAT, MPI_INT, MPI_SUM));
	REFUSED(TYPE, accumulate(mixed, mixed, MPI_SUM));
	if (!OPEN)
		REFUSED(TYPE,
			MPI_Compare_and_swap(words, words, words + 1, MPI_DOUBLE, next, 0, w.win));
	REFUSED(OP, accumulate(MPI_DOUBLE, MPI_DOUBLE, MPI_BAND));
	REFUSED(OP, accumulate(MPI_INT, MPI_INT, MPI_MAXLOC));
	REFUSED(OP, accumulate(MPI_INT, MPI_INT, MPI_NO_OP));
	REFUSED(OP, accumulate(MPI_INT, MPI_INT, MPI_OP_NULL));
	expect("the code of a put to nobody", 0, put(MPI_PROC_NULL, 0, 1), MPI_SUCCESS);
	expect("the code of an empty put", 0, put(next, 999, 0), MPI_SUCCESS);
	MPI_Win_unlock_all(w.win);
	MPI_Type_free(&backward);
	MPI_Type_free(&mixed);
}

/* Only the target knows what is attached, so the call that completes the operation reports it. */
static void wrong_attachments(void)
{
	MPI_Aint start = window_disp(&w, next, 0), size;
	MPI_Request request;
	void *base;
	int unit;

	for (int i = 0; i < 4; i++)
		expect("the code for an empty attachment", i,
		       i < 2 ? MPI_Win_attach(w.win, w.words, 0) : MPI_Win_detach(w.win, w.words),
		       MPI_SUCCESS);
	REFUSED(RMA_FLAVOR, MPI_Win_shared_query(w.win, 0, &size, &unit, &base));
	REFUSED(SIZE, MPI_Win_attach(w.win, words, -1));
#if defined(OPEN_MPI) && OMPI_MAJOR_VERSION >= 5
	REFUSED(BASE, MPI_Win_detach(w.win, words));
#endif
	MPI_Win_lock(MPI_LOCK_SHARED, next, 0, w.win);
	put(next, start + 1, WORDS);
	REFUSED(RMA_RANGE, MPI_Win_flush(next, w.win));
	MPI_Rget(words, 1, MPI_INT64_T, next, start - 8, 1, MPI_INT64_T, w.win, &request);
	REFUSED(RMA_RANGE, MPI_Wait(&request, MPI_STATUS_IGNORE));
	MPI_Rget(words, 1, MPI_INT64_T, next, start, 1, MPI_INT64_T, w.win, &request);
	MPI_Request_free(&request);
	put(next, start - 8, 1);
	REFUSED(RMA_RANGE, MPI_Win_flush(next, w.win));
	MPI_Rget(words, 1, MPI_INT64_T, next, start - 8, 1, MPI_INT64_T, w.win, &request);
	MPI_Request_free(&request);
	REFUSED(RMA_RANGE, MPI_Win_unlock(next, w.win));
}

enum finisher {
	WAITALL,
	TESTALL,
	WAITSOME,
	TESTSOME,
	WAITANY,
	FINISHERS
};

#define REQUESTS 5

/* One call, which leaves the errors of those requests that it finishes. Returns how many. */
static int finish_some(enum finisher finisher, MPI_Request *requests, int *errors)
{
	int indices[REQUESTS] = { 0, 1, 2, 3, 4 }, count = REQUESTS, done = true, failed = 0, ret;
	MPI_Status statuses[REQUESTS];

	/* The tag is as an unset one might be. MPICH leaves that of a send alone. */
	for (int i = 0; i < REQUESTS; i++)
		statuses[i] = (MPI_Status){ .MPI_ERROR = MPI_ERR_UNKNOWN, .MPI_TAG = -0x55555556 };
	if (finisher == WAITANY) {
		ret = MPI_Waitany(REQUESTS, requests, indices, statuses);
		errors[indices[0]] = ret;
		return 1;
	}
	if (finisher == WAITALL)
		ret = MPI_Waitall(REQUESTS, requests, statuses);
	else if (finisher == TESTALL)
		ret = MPI_Testall(REQUESTS, requests, &done, statuses);
	else if (finisher == WAITSOME)
		ret = MPI_Waitsome(REQUESTS, requests, &count, indices, statuses);
	else
		ret = MPI_Testsome(REQUESTS, requests, &count, indices, statuses);
	for (int i = 0; done && i < count; i++) {
		errors[indices[i]] = ret ? statuses[i].MPI_ERROR : MPI_SUCCESS;
		failed += errors[indices[i]] != MPI_SUCCESS;
	}
	expect("the code of finisher", finisher, ret, failed ? MPI_ERR_IN_STATUS : MPI_SUCCESS);
	return done ? count : 0;
}

/* The odd requests fail, and the last is a message's. */
static void several_errors(enum finisher finisher)
{
	MPI_Request requests[REQUESTS];
	int errors[REQUESTS];

	MPI_Win_lock(MPI_LOCK_SHARED, next, 0, w.win);
	for (int i = 0; i < REQUESTS - 1; i++)
		MPI_Rget(&words[i], 1, MPI_INT64_T, next, window_disp(&w, next, i % 2 ? -1 : 0), 1,
			 MPI_INT64_T, w.win, &requests[i]);
	MPI_Isend(NULL, 0, MPI_INT, w.rank, 0, MPI_COMM_WORLD, &requests[REQUESTS - 1]);
	MPI_Recv(NULL, 0, MPI_INT, w.rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	for (int left = REQUESTS; left;)
		left -= finish_some(finisher, requests, errors);
	for (int i = 0; i < REQUESTS; i++)
		expect("the error of request", i, errors[i],
		       i % 2 ? MPI_ERR_RMA_RANGE : MPI_SUCCESS);
	expect("the code of the unlock", 0, MPI_Win_unlock(next, w.win), MPI_SUCCESS);
	expect("the calls of the handler", 0, handled, 2);
	handled = 0;
}

static void expect_untouched_and_working(void)
{
	MPI_Win_fence(0, w.win);
	for (int i = 0; i < WORDS; i++)
		expect("window word", i, w.words[i], 0);
	MPI_Win_fence(0, w.win);
	words[0] = 9;
	put(next, window_disp(&w, next, WORDS - 1), 1);
	MPI_Win_fence(0, w.win);
	expect("the last word", 0, w.words[WORDS - 1], 9);
	expect("further calls of the handler", 0, handled, 0);
	window_close(&w);
}

void test_misuse(void)
{
	open_with_handler("create");
	wrong_epochs();
	wrong_synchronization_arguments();
	for (int i = 0; i < WORDS; i++)
		words[i] = -1;
	wrong_transfers();
	expect_untouched_and_working();

	open_with_handler("dynamic");
	wrong_attachments();
	for (int finisher = 0; finisher < FINISHERS; finisher++)
		several_errors(finisher);
	expect_untouched_and_working();
}

/* With the default handler, which ends the job. */
void test_fatal(void)
{
	window_open(&w, "create", WORDS, MPI_INFO_NULL);
	MPI_Win_lock_all(0, w.win);
	MPI_Barrier(MPI_COMM_WORLD);
	if (!w.rank)
		put(1, 8, WORDS);
	/* In a one-sided call, the others would report the death. */
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Win_unlock_all(w.win);
	window_close(&w);
}
