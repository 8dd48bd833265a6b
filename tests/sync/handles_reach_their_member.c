/* SPDX-License-Identifier: MIT */
/* An operation through a handle does what fi_ptrma_transfer() does, however often it was used. */
#include <stdlib.h>
#include <string.h>

#include "../support/calls.h"
#include "../support/threads.h"

#define ROUNDS 4
#define THREADS 4
#define PER_THREAD scaled(1000, 100)
#define SPAN ((size_t)64)

/* The words of the target. */
enum {
	WARM,
	VALUE,
	SUM,
	OF_THREADS,
	FIRST_OF_SPAN = OF_THREADS + THREADS
};

static struct fi_ptrma_handle *handle;

static struct fi_ptrma_handle *handle_of(fi_addr_t rank)
{
	struct fi_ptrma_handle *found = NULL;

	assert_ok(fi_ptrma_win_handle(WIN, rank, &found));
	assert_non_null(found);
	return found;
}

static void open_team(size_t size, const struct team_opts *opts)
{
	team_open(size, opts);
	handle = handle_of(target);
}

static int inject(size_t index, uint64_t value)
{
	return fi_ptrma_handle_put(handle, &value, 8, 8 * index, FI_INJECT, NULL);
}

/* A handle does not read the message's target. */
static int transfer(enum fi_ptrma_kind kind, const struct fi_ptrma_piece *pieces, size_t count,
		    uint64_t flags)
{
	const struct fi_ptrma_msg msg = {
		kind,	   kind == FI_PTRMA_COMPARE_ATOMIC ? FI_CSWAP : FI_SUM,
		FI_UINT64, FI_ADDR_NOTAVAIL,
		pieces,	   count,
		&handle
	};

	return fi_ptrma_handle_transfer(handle, &msg, flags);
}

static int add_one(void)
{
	const uint64_t one = 1;
	const struct fi_ptrma_piece piece = { 8 * (size_t)SUM, 8, .operand = &one };

	return transfer(FI_PTRMA_ATOMIC, &piece, 1, FI_INJECT);
}

static void flush(void)
{
	assert_ok(fi_ptrma_flush(WIN, target, 0, NULL));
}

/* The operations so far on the path that the link stands for. */
static uint64_t on_path(void)
{
	switch (on_link) {
	case SELF:
		return operations(0, "self", "direct");
	case MAPPED:
		return operations(0, "shm", "mapped");
	case PRIVATE:
		return operations(0, "shm", "copy");
	default:
		return operations(0, config->link, config->paths);
	}
}

/* In a granted epoch. On this host the first operation binds the handle, and the rest enter it. */
static void warm_up(void)
{
	uint64_t before = on_path();

	for (size_t i = 0; i < ROUNDS; i++)
		assert_ok(inject(WARM, i));
	flush();
	assert_int_equal(on_path() - before, ROUNDS);
}

/* What the span of the target must hold. */
static uint64_t model[SPAN];

static void assert_span_is_model(void)
{
	uint64_t seen[SPAN];

	get_words(target, FIRST_OF_SPAN, seen, SPAN);
	flush();
	assert_memory_equal(seen, model, sizeof(model));
}

static void try_bytes(size_t offset, size_t len)
{
	uint8_t *out = random_buffer(len), *in = random_buffer(len);
	uint64_t addr = 8 * (size_t)FIRST_OF_SPAN + offset;

	assert_ok(fi_ptrma_handle_put(handle, out, len, addr, 0, NULL));
	flush();
	memcpy((char *)model + offset, out, len);
	assert_span_is_model();
	assert_ok(fi_ptrma_handle_get(handle, in, len, addr, 0, NULL));
	flush();
	assert_memory_equal(in, out, len);
	free(out);
	free(in);
}

static void try_pieces(enum fi_ptrma_kind kind, size_t count)
{
	uint64_t operands[SPAN], compares[SPAN], results[SPAN] = { 0 }, expected[SPAN] = { 0 };
	struct fi_ptrma_piece pieces[count];

	random_fill(operands, sizeof(operands));
	for (size_t i = 0; i < count; i++) {
		size_t first = SPAN - 5 * (i + 1);

		pieces[i] = (struct fi_ptrma_piece){ 8 * (FIRST_OF_SPAN + first), 8 * (i + 1),
						     &operands[first], &compares[first],
						     &results[first] };
		for (size_t at = first; at <= first + i; at++) {
			/* Every other comparison fails. */
			compares[at] = model[at] + at % 2;
			if (kind != FI_PTRMA_PUT && kind != FI_PTRMA_ATOMIC)
				expected[at] = model[at];
			if (kind == FI_PTRMA_ATOMIC || kind == FI_PTRMA_FETCH_ATOMIC)
				model[at] += operands[at];
			else if (kind == FI_PTRMA_PUT || (kind != FI_PTRMA_GET && at % 2 == 0))
				model[at] = operands[at];
		}
	}
	assert_ok(transfer(kind, pieces, count, 0));
	flush();
	assert_memory_equal(results, expected, sizeof(results));
	assert_span_is_model();
}

/* Returns the number of operations. */
static size_t try_every_kind(void)
{
	static const size_t lengths[] = { 1, 8, 13, 8 * SPAN - 3 };
	size_t count = 0;

	for (size_t i = 0; i < COUNT_OF(lengths); i++, count += 3)
		try_bytes(i, lengths[i]);
	for (int kind = FI_PTRMA_PUT; kind <= FI_PTRMA_COMPARE_ATOMIC; kind++, count += 4) {
		try_pieces(kind, 1);
		try_pieces(kind, 2);
	}
	return count;
}

static void every_kind_moves_the_right_bytes(void)
{
	uint64_t before;
	size_t count;

	open_team(2, NULL);
	hold(0, EXCLUSIVE);
	before = on_path();
	count = try_every_kind();
	assert_int_equal(on_path() - before, count);
	release(0);
	team_close();
}

/* A target that has lost its CPU does not count as polling, so it may take several rounds. */
static void a_target_that_starts_to_poll_is_served_by_its_ring(void)
{
	open_team(2, NULL);
	hold(0, EXCLUSIVE);
	warm_up();
	peer_poll(member(target), true);
	for (uint64_t value = 1; !operations(0, "shm", "ring"); value++) {
		assert_ok(inject(VALUE, value));
		flush();
	}
	try_every_kind();
	peer_poll(member(target), false);
	try_every_kind();
	release(0);
	team_close();
}

static void each_member_of_each_window_has_one_handle(void)
{
	struct fi_ptrma_handle *handles[2][3];

	team_open(3, &(struct team_opts){ .windows = 2 });
	for (window = 0; window < 2; window++) {
		for (size_t rank = 0; rank < team_size; rank++)
			handles[window][rank] = handle_of(rank);
	}
	for (window = 0; window < 2; window++) {
		assert_ok(call(0, LOCK_ALL, 0, 0));
		for (size_t i = 0; i < ROUNDS * team_size; i++) {
			handle = handle_of(i % team_size);
			assert_ptr_equal(handle, handles[window][i % team_size]);
			assert_ok(inject(VALUE, 100 * window + i));
		}
		assert_ok(call(0, UNLOCK_ALL, 0, 0));
	}
	for (window = 0; window < 2; window++) {
		for (size_t rank = 0; rank < team_size; rank++)
			assert_int_equal(peek(rank, VALUE),
					 100 * window + (ROUNDS - 1) * team_size + rank);
	}
	window = 0;
	team_close();
}

static void bad_arguments_are_refused(void)
{
	const fi_addr_t only_me = 0;
	const struct fi_ptrma_win_attr attr = {
		.size = sizeof(attr), .key = KEY + 1, .len = 8, .members = &only_me, .count = 1
	};
	struct fi_ptrma_handle *none = NULL;
	struct fid_ptrma_win *alone;
	uint64_t word = 1;

	open_team(2, NULL);
	assert_returns(fi_ptrma_win_handle(WIN, target, NULL), -FI_EINVAL);
	assert_returns(fi_ptrma_win_handle(WIN, team_size, &none), -FI_EINVAL);
	assert_returns(fi_ptrma_win_handle(WIN, FI_ADDR_NOTAVAIL, &none), -FI_EINVAL);
	/* The address vector has rank 1, and this window does not. */
	assert_ok(fi_ptrma_win_open(me.node->ep, &attr, &alone, NULL));
	assert_returns(fi_ptrma_win_handle(alone, 1, &none), -FI_EINVAL);
	assert_ok(fi_close(&alone->fid));
	assert_null(none);

	hold(0, EXCLUSIVE);
	warm_up();
	assert_returns(fi_ptrma_handle_put(handle, NULL, 8, 0, 0, NULL), -FI_EINVAL);
	assert_returns(fi_ptrma_handle_get(handle, NULL, 8, 0, 0, NULL), -FI_EINVAL);
	assert_returns(fi_ptrma_handle_put(handle, &word, 0, 0, 0, NULL), -FI_EINVAL);
	assert_returns(fi_ptrma_handle_put(handle, &word, 8, 0, FI_FENCE, NULL), -FI_EBADFLAGS);
	assert_returns(fi_ptrma_handle_transfer(handle, NULL, 0), -FI_EINVAL);
	release(0);
	assert_int_equal(peek(target, WARM), ROUNDS - 1);
	team_close();
}

static void assert_refused(void)
{
	uint64_t word = 1;

	assert_returns(inject(VALUE, 1), -FI_EOPBADSTATE);
	assert_returns(fi_ptrma_handle_get(handle, &word, 8, 0, 0, NULL), -FI_EOPBADSTATE);
	assert_returns(add_one(), -FI_EOPBADSTATE);
	assert_int_equal(word, 1);
	assert_int_equal(peek(target, VALUE), 0);
	assert_int_equal(peek(target, SUM), 0);
}

static void use_outside_an_epoch_is_refused(void)
{
	open_team(3, NULL);
	assert_refused();
	for (size_t round = 0; round < ROUNDS; round++) {
		hold(0, (round & 1 ? SHARED : EXCLUSIVE) | (round & 2 ? NOCHECK : 0));
		warm_up();
		release(0);
		assert_refused();
	}
	assert_ok(call(0, LOCK, 1, SHARED));
	assert_refused();
	assert_ok(call(0, UNLOCK, 1, 0));

	assert_ok(call(0, LOCK_ALL, 0, 0));
	flush();
	warm_up();
	assert_ok(call(0, UNLOCK_ALL, 0, 0));
	assert_refused();

	assert_ok(call(target, POST, RANK(0), 0));
	assert_ok(call(0, START, RANK(target), 0));
	for (size_t i = 0; i < ROUNDS; i++)
		assert_ok(inject(WARM, i));
	assert_ok(call(0, COMPLETE, 0, 0));
	assert_ok(call(target, WAIT, 0, 0));
	assert_refused();
	team_close();
}

static void operations_wait_for_the_grant(void)
{
	open_team(3, NULL);
	for (uint64_t round = 1; round <= ROUNDS; round++) {
		uint64_t got = 0;

		hold(1, EXCLUSIVE);
		enqueue(0, round & 1 ? SHARED : EXCLUSIVE);
		assert_ok(inject(VALUE, round));
		assert_ok(add_one());
		assert_ok(fi_ptrma_handle_get(handle, &got, 8, 8 * (size_t)WARM, 0, NULL));
		put(1, target, WARM, 100 + round);
		assert_ok(call(1, FLUSH, target, 0));
		assert_int_equal(peek(target, VALUE), round - 1);
		assert_int_equal(peek(target, SUM), round - 1);
		release(1);
		assert_ok(outcome(0, LOCK));
		flush();
		assert_int_equal(got, 100 + round);
		assert_int_equal(peek(target, VALUE), round);
		assert_int_equal(peek(target, SUM), round);
		warm_up();
		release(0);
	}
	team_close();
}

static void plain_rma_and_a_handle_keep_their_order(void)
{
	uint64_t by_handle[SPAN], by_rma[SPAN];

	open_team(2, NULL);
	hold(0, EXCLUSIVE);
	for (size_t i = 0; i < SPAN; i++) {
		assert_ok(inject(VALUE, 1));
		put_word(target, VALUE, 2 * i);
		assert_ok(
			fi_ptrma_handle_get(handle, &by_handle[i], 8, 8 * (size_t)VALUE, 0, NULL));
		assert_ok(inject(VALUE, 2 * i + 1));
		get_words(target, VALUE, &by_rma[i], 1);
	}
	flush();
	for (size_t i = 0; i < SPAN; i++) {
		assert_int_equal(by_handle[i], 2 * i);
		assert_int_equal(by_rma[i], 2 * i + 1);
	}
	release(0);
	team_close();
}

/* Each waits behind one that only the target can answer. The second is for another window. */
static void a_handle_does_not_pass_a_write_that_waits(void)
{
	open_team(2, &(struct team_opts){ .windows = 2 });
	hold(0, EXCLUSIVE);
	for (uint64_t number = 0; number < 2; number++) {
		uint64_t word = 1, got = 0, before;

		warm_up();
		before = operations(0, NULL, NULL);
		peer_stop(member(target));
		assert_ok(fi_inject_write(me.node->ep, NULL, 0, target, 0, KEY + 2));
		assert_ok(fi_inject_write(me.node->ep, &word, 8, target, 8 * (size_t)VALUE,
					  KEY + number));
		assert_ok(inject(VALUE, 2 + number));
		assert_ok(fi_ptrma_handle_get(handle, &got, 8, 8 * (size_t)VALUE, 0, NULL));
		assert_int_equal(operations(0, NULL, NULL), before);
		peer_continue(member(target));
		flush();
		assert_int_equal(got, 2 + number);
		assert_int_equal(peek(target, VALUE), 2 + number);
	}
	release(0);
	team_close();
}

struct refusal {
	int err, flush;
	uint64_t flags;
};

static struct refusal refusal_of(bool by_handle, const struct fi_ptrma_msg *msg, uint64_t flags)
{
	struct fi_cq_err_entry entry;
	struct refusal refusal;

	warm_up();
	assert_ok(by_handle ? fi_ptrma_handle_transfer(handle, msg, flags)
			    : fi_ptrma_transfer(WIN, msg, flags));
	refusal.err = cq_next(me.node->tx_cq, &entry);
	assert_ptr_equal(entry.op_context, msg->context);
	refusal.flags = entry.flags;
	refusal.flush = fi_ptrma_flush(WIN, target, 0, NULL);
	return refusal;
}

static void an_access_out_of_range_fails_as_a_transfer_does(void)
{
	static const enum fi_ptrma_kind kinds[] = { FI_PTRMA_PUT, FI_PTRMA_GET,
						    FI_PTRMA_FETCH_ATOMIC };
	const uint64_t operands[2] = { 1, 1 };
	uint64_t results[2];

	open_team(2, NULL);
	hold(0, EXCLUSIVE);
	for (size_t i = 0; i < 4 * COUNT_OF(kinds); i++) {
		const struct fi_ptrma_piece piece = { 8 * (i & 1 ? WORDS : WORDS - 1), 16, operands,
						      .result = results };
		const struct fi_ptrma_msg msg = { kinds[i / 4], FI_SUM, FI_UINT64, target,
						  &piece,	1,	results };
		uint64_t flags = i & 2 ? FI_PTRMA_OWN_ERROR : 0;
		struct refusal expected = refusal_of(false, &msg, flags);
		struct refusal got = refusal_of(true, &msg, flags);

		assert_int_equal(expected.err, FI_EFAULT);
		assert_int_equal(got.err, expected.err);
		assert_int_equal(got.flags, expected.flags);
		assert_returns(got.flush, expected.flush);
		assert_returns(got.flush, flags ? 0 : -FI_EFAULT);
	}
	release(0);
	assert_int_equal(peek(target, WORDS - 1), 0);
	team_close();
}

static void check_completions(bool reporting)
{
	uint64_t word = 0, reads, writes;
	const struct fi_ptrma_piece piece = { 8 * (size_t)SUM, 8, &word, .result = &word };

	open_team(2, &(struct team_opts){ .reporting = reporting,
					  .node.counters = FI_READ | FI_WRITE });
	hold(0, EXCLUSIVE);
	reads = fi_cntr_read(me.node->reads);
	writes = fi_cntr_read(me.node->writes);
	for (size_t round = 0; round < ROUNDS; round++) {
		uint64_t flags = round & 1 ? FI_COMPLETION : 0, got;

		assert_ok(fi_ptrma_handle_put(handle, &round, 8, 0, flags, &round));
		assert_ok(fi_ptrma_handle_get(handle, &got, 8, 0, flags, &got));
		assert_ok(transfer(FI_PTRMA_FETCH_ATOMIC, &piece, 1, flags));
		flush();
		if (flags || reporting) {
			assert_int_equal(await_entry(me.node, &round, 0), FI_RMA | FI_WRITE);
			assert_int_equal(await_entry(me.node, &got, 0), FI_RMA | FI_READ);
			assert_int_equal(await_entry(me.node, &handle, 0), FI_ATOMIC | FI_READ);
		}
		assert_cq_empty(me.node->tx_cq);
		assert_int_equal(got, round);
		assert_int_equal(fi_cntr_read(me.node->writes), writes += 1);
		assert_int_equal(fi_cntr_read(me.node->reads), reads += 2);
	}
	release(0);
	assert_took_link(0);
	team_close();
}

static void all_are_counted_and_those_that_ask_are_reported(void)
{
	check_completions(false);
}

static void all_are_reported_unless_the_cq_is_selective(void)
{
	check_completions(true);
}

static void the_death_of_the_member_is_an_error(void)
{
	struct fi_cq_err_entry entry;
	uint64_t word = 1;

	progress_thread_hook();
	open_team(2, NULL);
	hold(0, EXCLUSIVE);
	warm_up();
	/* The handle must notice by itself, before the hang-up unbinds it. */
	progress_thread_delay();
	peer_kill(member(target));
	assert_ok(fi_ptrma_handle_put(handle, &word, 8, 0, FI_COMPLETION, &word));
	assert_lost(-cq_next(me.node->tx_cq, &entry));
	assert_ptr_equal(entry.op_context, &word);
	assert_ok(fi_ptrma_handle_get(handle, &word, 8, 0, FI_COMPLETION, &word));
	assert_lost(-cq_next(me.node->tx_cq, &entry));
	assert_int_equal(word, 1);
	assert_lost(call(0, UNLOCK, target, 0));
	team_close();
}

/* Each member's own. No window's memory is freed early, so each has another address. */
static uint64_t *memories[ROUNDS + 1];
static size_t memory_count;

static void open_on_new_memory(void)
{
	struct fi_ptrma_win_attr attr = { .size = sizeof(attr),
					  .key = KEY + window,
					  .len = 8 * WORDS };

	if (WIN)
		assert_ok(fi_close(&WIN->fid));
	if (config->mapped)
		assert_ok(fi_ptrma_mem_alloc(me.node->domain, attr.len, &attr.base));
	else
		attr.base = malloc(attr.len);
	MY_WORDS = memories[memory_count++] = memset(attr.base, 0, attr.len);
	assert_ok(fi_ptrma_win_open(me.node->ep, &attr, &WIN, NULL));
}

static void check_and_free_memories(void)
{
	assert_ok(fi_close(&WIN->fid));
	for (size_t i = 0; i < memory_count; i++) {
		assert_int_equal(memories[i][VALUE], me.rank == target ? i + 1 : 0);
		if (config->mapped)
			assert_ok(fi_ptrma_mem_free(me.node->domain, memories[i]));
		else
			free(memories[i]);
	}
}

/* In every other round the origin keeps its window, and with it the handle. */
static void a_window_that_is_opened_again_is_reached_in_its_new_memory(void)
{
	team_open(2, NULL);
	window = 1;
	for (uint64_t round = 0; round <= ROUNDS; round++) {
		if (round & 1)
			run_in(target, open_on_new_memory);
		else
			team_run(team_size, open_on_new_memory);
		handle = handle_of(target);
		hold(0, EXCLUSIVE);
		warm_up();
		assert_ok(inject(VALUE, round + 1));
		release(0);
		assert_int_equal(peek(target, VALUE), round + 1);
	}
	team_run(team_size, check_and_free_memories);
	team_close();
}

static void work_in_thread(size_t index, void *arg)
{
	assert_ptr_equal(handle_of(target), handle);
	for (uint64_t i = 1; i <= PER_THREAD; i++) {
		uint64_t got = 0;

		assert_ok(RETRY(inject(OF_THREADS + index, i)));
		assert_ok(RETRY(add_one()));
		if (i % 50)
			continue;
		assert_ok(RETRY(
			fi_ptrma_handle_get(handle, &got, 8, 8 * (OF_THREADS + index), 0, NULL)));
		flush();
		assert_int_equal(got, i);
	}
}

static void threads_share_a_handle(void)
{
	const uint64_t posted = THREADS * (2 * PER_THREAD + PER_THREAD / 50);
	uint64_t before;

	open_team(2, NULL);
	hold(0, SHARED);
	before = operations(0, NULL, NULL);
	threads_run(THREADS, work_in_thread, NULL);
	release(0);
	assert_int_equal(peek(target, SUM), THREADS * PER_THREAD);
	assert_int_equal(operations(0, NULL, NULL) - before, posted);
	assert_took_link(0);
	team_close();
}

int main(int argc, char **argv)
{
	static const struct link_test tests[] = {
		OVER(SINGLE, every_kind_moves_the_right_bytes),
		OVER(PRIVATE, a_target_that_starts_to_poll_is_served_by_its_ring),
		OVER(REMOTE, each_member_of_each_window_has_one_handle),
		OVER(SELF | MAPPED | NETWORK, bad_arguments_are_refused),
		OVER(SINGLE, use_outside_an_epoch_is_refused),
		OVER(SINGLE, operations_wait_for_the_grant),
		OVER(SINGLE, plain_rma_and_a_handle_keep_their_order),
		OVER(REMOTE, a_handle_does_not_pass_a_write_that_waits),
		OVER(SINGLE, an_access_out_of_range_fails_as_a_transfer_does),
		OVER(SINGLE, all_are_counted_and_those_that_ask_are_reported),
		OVER(SINGLE, all_are_reported_unless_the_cq_is_selective),
		OVER(REMOTE, the_death_of_the_member_is_an_error),
		OVER(SINGLE, a_window_that_is_opened_again_is_reached_in_its_new_memory),
		OVER(SINGLE, threads_share_a_handle),
	};

	return run_over_links(argc, argv, tests, COUNT_OF(tests));
}
