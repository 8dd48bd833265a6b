/* SPDX-License-Identifier: MIT */
/* Transfers in pieces, dynamic windows and the idle function: what a layer like MPI needs. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../support/calls.h"

#define BYTES (8 * WORDS)
#define SECOND_KEY (KEY + 1)

struct double_int {
	double value;
	int index;
};

static struct fi_ptrma_piece pieces[FI_PTRMA_PIECES_MAX];
static uint64_t model[WORDS], operands[WORDS], results[WORDS], expected[WORDS];

static int transfer(enum fi_ptrma_kind kind, unsigned int op, unsigned int datatype, size_t count,
		    uint64_t flags)
{
	const struct fi_ptrma_msg msg = { kind, op, datatype, target, pieces, count, pieces };

	return fi_ptrma_transfer(WIN, &msg, flags);
}

static int put_pieces(size_t count, uint64_t flags)
{
	return transfer(FI_PTRMA_PUT, 0, 0, count, flags);
}

static struct fi_ptrma_piece piece_at(size_t word, size_t words)
{
	return (struct fi_ptrma_piece){ 8 * word, 8 * words, &operands[word], &model[word],
					&results[word] };
}

/* Downward through the window, with gaps, and now and then one that no frame holds. */
static size_t cut_at_random(size_t longest, size_t most_words)
{
	size_t count = 0, total = 0;

	for (size_t end = WORDS; count < COUNT_OF(pieces); count++) {
		size_t words = random_u64() % 200 ? 1 + random_u64() % longest : 1100;
		size_t gap = random_u64() % 3;

		if (words + gap > end || (total += words) > most_words)
			break;
		end -= words + gap;
		pieces[count] = piece_at(end, words);
	}
	return count;
}

static void update_model(enum fi_ptrma_kind kind, size_t count)
{
	for (const struct fi_ptrma_piece *piece = pieces; piece < pieces + count; piece++) {
		for (size_t i = piece->addr / 8; i < (piece->addr + piece->len) / 8; i++) {
			if (kind != FI_PTRMA_PUT && kind != FI_PTRMA_ATOMIC)
				expected[i] = model[i];
			if (kind == FI_PTRMA_ATOMIC || kind == FI_PTRMA_FETCH_ATOMIC)
				model[i] += operands[i];
			else if (kind != FI_PTRMA_GET)
				model[i] = operands[i];
		}
	}
}

static void assert_window_is_model(void)
{
	static uint64_t seen[WORDS];

	get_words(target, 0, seen, WORDS);
	assert_ok(call(0, FLUSH, target, 0));
	assert_memory_equal(seen, model, BYTES);
}

static void try_kind(enum fi_ptrma_kind kind, size_t longest, bool inject)
{
	static uint64_t kept[WORDS];
	size_t count = cut_at_random(longest, inject ? FI_PTRMA_INJECT_MAX / 8 : WORDS);

	random_fill(operands, BYTES);
	memcpy(kept, operands, BYTES);
	memset(results, 0, BYTES);
	memset(expected, 0, BYTES);
	assert_ok(call(0, LOCK, target, EXCLUSIVE));
	assert_ok(transfer(kind, kind == FI_PTRMA_COMPARE_ATOMIC ? FI_CSWAP : FI_SUM, FI_UINT64,
			   count, FI_COMPLETION | (inject ? FI_INJECT : 0)));
	if (inject)
		memset(operands, 0, BYTES);
	await_entry(me.node, pieces, 0);
	memcpy(operands, kept, BYTES);
	update_model(kind, count);
	assert_memory_equal(results, expected, BYTES);
	assert_window_is_model();
	release(0);
}

static void every_kind_moves_its_pieces_and_no_more(void)
{
	team_open(2, NULL);
	for (int kind = FI_PTRMA_PUT; kind <= FI_PTRMA_COMPARE_ATOMIC; kind++) {
		try_kind(kind, 2, false);
		try_kind(kind, 40, true);
		try_kind(kind, 600, false);
	}
	/* On private memory, the many small ones are worth a wake-up. */
	if (on_link == PRIVATE)
		assert_true(operations(0, "shm", "doorbell") && operations(0, "shm", "copy"));
	team_close();
}

static void small_pieces_share_a_frame(void)
{
	uint64_t sent, received;

	team_open(2, NULL);
	team_connect();
	for (size_t i = 0; i < 64; i++)
		pieces[i] = piece_at(100 * i, 8);
	assert_ok(call(0, LOCK, target, SHARED | NOCHECK));
	sent = figure(0, "frames_sent");
	received = figure(0, "frames_received");
	for (int kind = FI_PTRMA_PUT; kind <= FI_PTRMA_FETCH_ATOMIC; kind++) {
		assert_ok(transfer(kind, FI_SUM, FI_UINT64, 64, 0));
		assert_ok(call(0, FLUSH, target, 0));
		assert_int_equal(figure(0, "frames_sent"), ++sent);
		assert_int_equal(figure(0, "frames_received"), ++received);
	}
	release(0);
	team_close();
}

static void locate(unsigned int op, struct double_int offered, struct double_int before)
{
	struct double_int seen = { 0 };

	pieces[0] = (struct fi_ptrma_piece){ BYTES - 12, 12, &offered, NULL, &seen };
	assert_ok(transfer(FI_PTRMA_FETCH_ATOMIC, op, FI_PTRMA_DOUBLE_INT, 1, 0));
	assert_ok(call(0, FLUSH, target, 0));
	assert_true(seen.value == before.value && seen.index == before.index);
}

/* It ends where the window does, though a C struct would go on. */
static void pair_keeps_the_best_value_with_the_least_index(void)
{
	team_open(2, NULL);
	assert_ok(call(0, LOCK, target, SHARED));
	locate(FI_PTRMA_MAXLOC, (struct double_int){ 2.5, 7 }, (struct double_int){ 0, 0 });
	locate(FI_PTRMA_MAXLOC, (struct double_int){ 1, 1 }, (struct double_int){ 2.5, 7 });
	locate(FI_PTRMA_MAXLOC, (struct double_int){ 2.5, 3 }, (struct double_int){ 2.5, 7 });
	locate(FI_PTRMA_MINLOC, (struct double_int){ 2.5, 5 }, (struct double_int){ 2.5, 3 });
	locate(FI_PTRMA_MINLOC, (struct double_int){ -1, 9 }, (struct double_int){ 2.5, 3 });
	locate(FI_ATOMIC_WRITE, (struct double_int){ 4, 4 }, (struct double_int){ -1, 9 });
	locate(FI_ATOMIC_READ, (struct double_int){ 0, 0 }, (struct double_int){ 4, 4 });
	release(0);
	team_close();
}

/* From 256 on, the values lie 2 apart. */
static void bfloat16_sums_round_to_even(void)
{
	const uint16_t first[] = { 0x4380, 0x4381, 0x4380 }; /* 256, 258, 256 */
	const uint16_t added[] = { 0x3f80, 0x3f80, 0x3fc0 }; /* 1, 1, 1.5 */
	const uint16_t sums[] = { 0x4380, 0x4382, 0x4381 };  /* 256, 260, 258 */
	uint16_t seen[3];

	team_open(2, NULL);
	assert_ok(call(0, LOCK, target, SHARED));
	pieces[0] = (struct fi_ptrma_piece){ 0, sizeof(first), first, NULL, seen };
	assert_ok(put_pieces(1, 0));
	pieces[0].operand = added;
	assert_ok(transfer(FI_PTRMA_ATOMIC, FI_SUM, FI_PTRMA_BFLOAT16, 1, 0));
	assert_ok(transfer(FI_PTRMA_GET, 0, 0, 1, 0));
	release(0);
	assert_memory_equal(seen, sums, sizeof(sums));
	team_close();
}

/* The third and fourth bytes lie between the short and its index. */
static void pair_leaves_its_gap_alone(void)
{
	const uint64_t gap = 0xffff0000;

	team_open(2, NULL);
	assert_ok(call(0, LOCK, target, SHARED));
	operands[0] = UINT64_MAX;
	pieces[0] = piece_at(0, 1);
	assert_ok(transfer(FI_PTRMA_ATOMIC, FI_ATOMIC_WRITE, FI_PTRMA_SHORT_INT, 1, 0));
	release(0);
	assert_int_equal(peek(target, 0), ~gap);
	team_close();
}

static void wrong_transfers_are_refused(void)
{
	team_open(2, NULL);
	pieces[0] = piece_at(0, 3);
	assert_returns(put_pieces(1, 0), -FI_EOPBADSTATE);
	assert_logged("no epoch is open");
	assert_ok(call(0, LOCK, target, SHARED));
	assert_returns(put_pieces(1, FI_FENCE), -FI_EBADFLAGS);
	assert_returns(put_pieces(0, 0), -FI_EINVAL);
	assert_returns(put_pieces(FI_PTRMA_PIECES_MAX + 1, 0), -FI_EINVAL);
	assert_returns(put_pieces(2, 0), -FI_EINVAL);
	assert_returns(transfer(FI_PTRMA_COMPARE_ATOMIC + 1, 0, 0, 1, 0), -FI_EINVAL);
	assert_returns(transfer(FI_PTRMA_ATOMIC, FI_SUM, FI_DOUBLE_COMPLEX, 1, 0), -FI_EINVAL);
	assert_returns(transfer(FI_PTRMA_ATOMIC, FI_PTRMA_MINLOC, FI_PTRMA_DOUBLE_INT, 1, 0),
		       -FI_EINVAL);
	assert_returns(transfer(FI_PTRMA_ATOMIC, FI_PTRMA_MINLOC, FI_DOUBLE, 1, 0), -FI_EOPNOTSUPP);
	assert_returns(transfer(FI_PTRMA_ATOMIC, FI_SUM, FI_PTRMA_INT_INT, 1, 0), -FI_EOPNOTSUPP);
	assert_returns(fi_inject_atomic(me.node->ep, operands, 1, target, 0, KEY,
					(enum fi_datatype)FI_PTRMA_INT_INT, FI_ATOMIC_WRITE),
		       -FI_EOPNOTSUPP);
	pieces[0] = piece_at(0, FI_PTRMA_INJECT_MAX / 8 + 1);
	assert_returns(put_pieces(1, FI_INJECT), -FI_EMSGSIZE);
	assert_returns(fi_ptrma_attach(WIN, model, BYTES), -FI_EOPNOTSUPP);

	pieces[0] = piece_at(0, 1);
	pieces[1] = piece_at(WORDS - 1, 1);
	pieces[1].addr++;
	assert_ok(put_pieces(2, 0));
	assert_returns(call(0, FLUSH, target, 0), -FI_EFAULT);
	await_entry(me.node, pieces, FI_EFAULT);
	assert_window_is_model();
	release(0);
	team_close();
}

static void open_dynamic(void)
{
	struct fi_ptrma_win_attr attr = {
		.size = sizeof(attr), .key = SECOND_KEY, .len = 8, .flags = FI_PTRMA_DYNAMIC
	};

	assert_returns(fi_ptrma_win_open(me.node->ep, &attr, &WIN, NULL), -FI_EINVAL);
	attr.len = 0;
	assert_ok(fi_ptrma_win_open(me.node->ep, &attr, &WIN, NULL));
	/* Out of order, and more than fit at first: words 0 and 1, 4 and 5, and so on; then 2. */
	for (size_t i = 20; i--;)
		assert_ok(fi_ptrma_attach(WIN, &model[4 * i], 16));
	assert_ok(fi_ptrma_attach(WIN, &model[2], 8));
	assert_returns(fi_ptrma_attach(WIN, &model[5], 8), -FI_EADDRINUSE);
	assert_returns(fi_ptrma_attach(WIN, &model[7], 9), -FI_EADDRINUSE);
	assert_returns(fi_ptrma_detach(WIN, &model[5]), -FI_ENOENT);
}

static void detach_word_4(void)
{
	assert_ok(fi_ptrma_detach(WIN, &model[4]));
}

static void close_second(void)
{
	assert_ok(fi_close(&WIN->fid));
}

/* The members are forks, so `model` has one address in all. */
static void reach(enum fi_ptrma_kind kind, size_t count, int err)
{
	for (size_t i = 0; i < count; i++)
		pieces[i].addr += (uintptr_t)model;
	assert_ok(call(0, LOCK, target, EXCLUSIVE));
	assert_ok(transfer(kind, 0, 0, count, 0));
	assert_returns(call(0, UNLOCK, target, 0), -err);
	if (err)
		await_entry(me.node, pieces, err);
}

static void dynamic_window_is_what_is_attached(void)
{
	team_open(2, NULL);
	window = 1;
	team_run(2, open_dynamic);
	random_fill(operands, BYTES);
	for (int kind = FI_PTRMA_PUT; kind <= FI_PTRMA_GET; kind++) {
		pieces[0] = piece_at(0, 3);
		pieces[1] = piece_at(76, 2);
		reach(kind, 2, 0);
	}
	assert_memory_equal(results, operands, 24);
	assert_memory_equal(&results[76], &operands[76], 16);

	pieces[0] = piece_at(0, 4);
	reach(FI_PTRMA_PUT, 1, FI_EFAULT);
	pieces[0] = piece_at(0, 2000);
	reach(FI_PTRMA_PUT, 1, FI_EFAULT);
	pieces[0] = piece_at(4, 1);
	pieces[1] = piece_at(6, 1);
	reach(FI_PTRMA_GET, 2, FI_EFAULT);
	pieces[0] = piece_at(4, 2);
	reach(FI_PTRMA_GET, 1, 0);
	run_in(target, detach_word_4);
	pieces[0] = piece_at(4, 2);
	reach(FI_PTRMA_GET, 1, FI_EFAULT);
	team_run(2, close_second);
	team_close();
}

/* Three pages, of which the second cannot be touched. */
static void open_with_a_hole(void)
{
	size_t page = sysconf(_SC_PAGESIZE);
	struct fi_ptrma_win_attr attr = { .size = sizeof(attr),
					  .key = SECOND_KEY,
					  .len = 3 * page };

	attr.base =
		mmap(NULL, attr.len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert_true(attr.base != MAP_FAILED);
	assert_ok(fi_ptrma_win_open(me.node->ep, &attr, &WIN, NULL));
	assert_int_equal(mprotect((char *)attr.base + page, page, PROT_NONE), 0);
}

static void hole_fails_only_the_pieces_and_bundles_that_touch_it(void)
{
	size_t page = sysconf(_SC_PAGESIZE);

	if (strcmp(link_config(on_link)->link, "tcp") != 0 || under_valgrind())
		skip_test("only tcp asks the kernel first, and valgrind reports that question");
	setenv("FI_PTRMA_FLUSH_DELAY", "10000000", 1);
	team_open(2, NULL);
	window = 1;
	team_run(2, open_with_a_hole);
	assert_ok(call(0, LOCK, target, EXCLUSIVE));
	assert_ok(fi_write(me.node->ep, operands, 8, NULL, target, page, SECOND_KEY, operands));
	assert_returns(call(0, UNLOCK, target, 0), -FI_EFAULT);
	await_entry(me.node, operands, FI_EFAULT);
	assert_int_equal(figure(0, "bundled_operations"), 1);

	assert_ok(call(0, LOCK, target, EXCLUSIVE));
	assert_ok(call(0, FLUSH, target, 0));
	pieces[0] = pieces[1] = piece_at(0, 1);
	pieces[1].addr = 2 * page;
	assert_ok(put_pieces(2, 0));
	assert_ok(call(0, FLUSH, target, 0));
	pieces[1].addr = 2 * page - 4;
	assert_ok(put_pieces(2, 0));
	assert_returns(call(0, UNLOCK, target, 0), -FI_EFAULT);
	await_entry(me.node, pieces, FI_EFAULT);
	team_run(2, close_second);
	team_close();
}

static unsigned int idle_calls;

/* It polls, then sleeps, and at its tenth call has the holder let go. */
static unsigned int idle(struct fid_ptrma_win *win, uint64_t waited_us)
{
	assert_ptr_equal(win, WIN);
	assert_true(waited_us >= 30);
	/* This would never return under the domain's lock. */
	assert_ok(fi_ptrma_sync(win));
	if (++idle_calls == 10)
		release(target);
	return idle_calls < 5 ? 0 : 500;
}

static void open_with_idle(void)
{
	const struct fi_ptrma_win_attr attr = { .size = sizeof(attr),
						.key = SECOND_KEY,
						.idle = me.rank ? NULL : idle };

	assert_ok(fi_ptrma_win_open(me.node->ep, &attr, &WIN, NULL));
}

static void idle_function_runs_while_a_call_waits(void)
{
	team_open(2, NULL);
	window = 1;
	team_run(2, open_with_idle);
	hold(target, EXCLUSIVE);
	hold(0, EXCLUSIVE);
	assert_true(idle_calls >= 10);
	release(0);
	team_run(2, close_second);
	team_close();
}

int main(int argc, char **argv)
{
	static const struct link_test tests[] = {
		OVER(SINGLE, every_kind_moves_its_pieces_and_no_more),
		OVER(DOORBELL | NETWORK, small_pieces_share_a_frame),
		OVER(SINGLE, pair_keeps_the_best_value_with_the_least_index),
		OVER(MAPPED | NETWORK, bfloat16_sums_round_to_even),
		OVER(SINGLE, pair_leaves_its_gap_alone),
		OVER(MAPPED | NETWORK, wrong_transfers_are_refused),
		OVER(SELF | DOORBELL | NETWORK, dynamic_window_is_what_is_attached),
		OVER(NETWORK, hole_fails_only_the_pieces_and_bundles_that_touch_it),
		OVER(MAPPED | NETWORK, idle_function_runs_while_a_call_waits),
	};

	return run_over_links(argc, argv, tests, COUNT_OF(tests));
}
