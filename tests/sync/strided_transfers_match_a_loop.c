/* SPDX-License-Identifier: MIT */
/* A strided transfer does what a loop over its pieces and their blocks would, in few frames. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../support/custom.h"

#define MOST_PIECES 9
#define MOST_COLUMNS 515
/* More than one hold of the stripes covers. */
#define WIDE (5 * MIB / 2)

struct transfer {
	struct fi_ptrma_msg msg;
	size_t element;
	struct fi_ptrma_piece pieces[MOST_COLUMNS];
	struct fi_ptrma_stride strides[MOST_COLUMNS];
};

static struct fi_ptrma_handle *handle;
/* The window and each of these buffers have `room` bytes. */
static size_t room;
static uint8_t *model, *operands, *results, *expected, *seen;

static size_t below(size_t limit)
{
	return random_u64() % limit;
}

static void begin(size_t len)
{
	room = len;
	team_open(2, NULL);
	custom_open((struct fi_ptrma_win_attr){ .len = len });
	handle = handle_for(target);
	model = random_buffer(len);
	operands = random_buffer(len);
	results = random_buffer(len);
	expected = memcpy(random_buffer(len), results, len);
	seen = random_buffer(len);
	hold(0, EXCLUSIVE);
	assert_ok(fi_ptrma_handle_put(handle, model, len, 0, 0, NULL));
	assert_ok(fi_ptrma_handle_flush(handle));
}

static void assert_as_modelled(void)
{
	assert_ok(fi_ptrma_handle_get(handle, seen, room, 0, 0, NULL));
	assert_ok(fi_ptrma_handle_flush(handle));
	assert_bytes(seen, model, room);
	assert_bytes(results, expected, room);
}

static void end(void)
{
	assert_as_modelled();
	release(0);
	custom_close();
	free(model);
	free(operands);
	free(results);
	free(expected);
	free(seen);
}

static void model_block(const struct transfer *t, uint8_t *at, const uint8_t *operand,
			uint8_t *result, size_t len)
{
	enum fi_ptrma_kind kind = t->msg.kind;

	if (kind == FI_PTRMA_GET || kind == FI_PTRMA_FETCH_ATOMIC)
		memcpy(result, at, len);
	if (kind == FI_PTRMA_GET || t->msg.op == FI_ATOMIC_READ)
		return;
	if (kind == FI_PTRMA_PUT || t->msg.op == FI_ATOMIC_WRITE) {
		memcpy(at, operand, len);
		return;
	}
	for (size_t i = 0; i < len; i += t->element) {
		uint64_t old = 0, other = 0;

		memcpy(&old, at + i, t->element);
		memcpy(&other, operand + i, t->element);
		old = t->msg.op == FI_SUM ? old + other : old ^ other;
		memcpy(at + i, &old, t->element);
	}
}

static int post(struct transfer *t, uint64_t flags)
{
	t->msg.pieces = t->pieces;
	t->msg.context = t;
	return fi_ptrma_handle_strided(handle, &t->msg, t->strides, flags);
}

static void start(struct transfer *t, uint64_t flags)
{
	assert_ok(post(t, flags));
	for (size_t p = 0; p < t->msg.count; p++) {
		const struct fi_ptrma_piece *piece = &t->pieces[p];
		const struct fi_ptrma_stride *stride = &t->strides[p];

		for (ptrdiff_t i = 0; i < (ptrdiff_t)stride->count; i++)
			model_block(t, model + piece->addr + i * stride->addr,
				    (const uint8_t *)piece->operand + i * stride->operand,
				    expected + ((uint8_t *)piece->result - results) +
					    i * stride->result,
				    piece->len);
	}
	/* The lists are the caller's again. */
	memset(t->pieces, 0xff, sizeof(t->pieces));
	memset(t->strides, 0xff, sizeof(t->strides));
}

static void run(struct transfer *t, uint64_t flags)
{
	start(t, flags);
	assert_ok(fi_ptrma_handle_flush(handle));
}

static struct transfer of_kind(enum fi_ptrma_kind kind)
{
	static const unsigned int ops[] = { FI_SUM, FI_BXOR, FI_ATOMIC_WRITE, FI_ATOMIC_READ };
	static const unsigned int datatypes[] = { FI_UINT8, FI_UINT16, FI_UINT32, FI_UINT64 };
	size_t type = below(COUNT_OF(datatypes));

	if (kind == FI_PTRMA_PUT || kind == FI_PTRMA_GET)
		return (struct transfer){ { .kind = kind }, .element = 1 };
	return (struct transfer){ { kind, ops[below(kind == FI_PTRMA_ATOMIC ? 3 : 4)],
				    .datatype = datatypes[type] },
				  .element = (size_t)1 << type };
}

/* Chooses a stride, and returns an offset from which all the blocks lie within the room. */
static size_t place(size_t len, size_t count, size_t element, ptrdiff_t *stride)
{
	size_t widest = (room - len) / (count > 1 ? count - 1 : 1);
	const size_t steps[] = { 0, below(len), len, 2 * len, len + below(64), below(room) };
	size_t step = steps[below(COUNT_OF(steps))], reach, slack;

	step = (step < widest ? step : widest) / element * element;
	reach = step * (count - 1);
	slack = room - len - reach;
	/* Often against either end. */
	slack = below(4) ? below(slack + 1) / element * element : below(2) * slack;
	*stride = below(3) ? (ptrdiff_t)step : -(ptrdiff_t)step;
	return *stride < 0 ? slack + reach : slack;
}

static void add_piece(struct transfer *t)
{
	/* The last are on both sides of what a frame holds. */
	static const size_t lengths[] = {
		1, 2, 3, 4, 8, 8, 8, 16, 24, 100, 1000, 4090, 8180, 8200
	};
	struct fi_ptrma_piece *piece = &t->pieces[t->msg.count];
	struct fi_ptrma_stride *stride = &t->strides[t->msg.count++];
	size_t len = (lengths[below(COUNT_OF(lengths))] + t->element - 1) / t->element * t->element;

	piece->len = len;
	stride->count = 1 + below(below(2) ? 4 : 1 + 20000 / len);
	piece->addr = place(len, stride->count, t->element, &stride->addr);
	piece->operand = operands + place(len, stride->count, t->element, &stride->operand);
	piece->result = results + place(len, stride->count, t->element, &stride->result);
}

static void run_at_random(size_t rounds, size_t between_checks)
{
	uint64_t before = operations(0, NULL, NULL), frames = frames_seen_by(0);

	for (size_t round = 1; round <= rounds; round++) {
		struct transfer t = of_kind((enum fi_ptrma_kind)(round % 4));

		for (size_t pieces = 1 + below(below(2) ? 1 : MOST_PIECES); pieces--;)
			add_piece(&t);
		run(&t, below(4) ? 0 : FI_MORE);
		if (round % between_checks == 0)
			assert_as_modelled();
	}
	assert_int_equal(operations(0, NULL, NULL) - before, rounds + rounds / between_checks);
	if (on_link == MAPPED)
		assert_int_equal(frames_seen_by(0), frames);
}

static void any_strides_match_the_loop(void)
{
	begin(32 * KIB);
	run_at_random(test_rounds(scaled(200, 40)), 1);
	end();
}

static void wide_strides_match_the_loop(void)
{
	begin(WIDE);
	run_at_random(test_rounds(scaled(60, 20)), 20);
	end();
}

/* The columns of a matrix at the target are rows here, or the reverse. */
static void transposes_match_the_loop(void)
{
	begin(32 * KIB);
	for (size_t round = 0; round < 48; round++) {
		struct transfer t = of_kind(round % 2 ? FI_PTRMA_PUT : FI_PTRMA_GET);
		size_t len = (size_t)4 << round % 3, rows = 2 + below(100);
		bool columns_there = round / 6 % 2;

		t.msg.count = 1 + below(MOST_PIECES);
		for (size_t i = 0; i < t.msg.count; i++) {
			size_t column = i * len, row = i * rows * len;
			size_t here = columns_there ? row : column;
			ptrdiff_t down = (ptrdiff_t)(t.msg.count * len), along = (ptrdiff_t)len;
			ptrdiff_t step = columns_there ? along : down;

			t.pieces[i] =
				(struct fi_ptrma_piece){ columns_there ? column : row, len,
							 operands + here, NULL, results + here };
			t.strides[i] = (struct fi_ptrma_stride){ rows, columns_there ? down : along,
								 step, step };
		}
		run(&t, 0);
		assert_as_modelled();
	}
	end();
}

/* Columns that lie side by side at the target, in rows with gaps. Each is contiguous here. */
static struct transfer of_columns(struct transfer t, size_t len, size_t rows, size_t columns)
{
	t.msg.count = columns;
	for (size_t i = 0; i < columns; i++) {
		size_t here = i * (rows + 1) * len;

		t.pieces[i] = (struct fi_ptrma_piece){ (1 + i) * len, len, operands + here, NULL,
						       results + here };
		t.strides[i] = (struct fi_ptrma_stride){ rows, (ptrdiff_t)((columns + 2) * len),
							 (ptrdiff_t)len, (ptrdiff_t)len };
	}
	return t;
}

static void narrow_columns_match_the_loop(void)
{
	begin(128 * KIB);
	for (size_t len = 1; len <= 32; len++) {
		for (int kind = FI_PTRMA_PUT; kind <= FI_PTRMA_FETCH_ATOMIC; kind++) {
			struct transfer t;

			do
				t = of_kind(kind);
			while (len % t.element);
			t = of_columns(t, len, 1 + 2 * below(25), 3 + 2 * below(35));
			run(&t, 0);
		}
		assert_as_modelled();
	}
	end();
}

static bool on_an_adapter(void)
{
	return on_link == NETWORK && strcmp(link_config(NETWORK)->link, "tcp");
}

static void narrow_columns_share_descriptors(void)
{
	if (on_an_adapter())
		skip_test("an adapter may take the blocks");
	begin(32 * KIB);
	for (int kind = FI_PTRMA_PUT; kind <= FI_PTRMA_ATOMIC; kind++) {
		struct transfer t = of_columns(
			(struct transfer){ { kind, FI_SUM, .datatype = FI_UINT32 }, .element = 4 },
			4, 3, MOST_COLUMNS);
		uint64_t sent = figure(0, "frames_sent");

		run(&t, 0);
		/* With a descriptor for each column, it would not fit. */
		assert_int_equal(figure(0, "frames_sent") - sent, 1);
	}
	end();
}

/* The second size is one that would go by rows. */
static void overlapping_columns_keep_their_order(void)
{
	static const size_t sizes[][2] = { { 5, 11 }, { 131, 65 } };

	begin(128 * KIB);
	for (size_t round = 0; round < 8; round++) {
		const size_t rows = sizes[round / 4][0], columns = sizes[round / 4][1];
		struct transfer t = of_columns(
			of_kind(round % 4 == 3 ? FI_PTRMA_PUT : FI_PTRMA_GET), 8, rows, columns);

		for (size_t i = 0; i < columns; i++) {
			if (round % 4 == 0)
				t.pieces[i].result = results + 8 * i * (rows - 1);
			else if (round % 4 == 1)
				t.pieces[i].result = results + 8 * i;
			else if (round % 4 == 2)
				t.strides[i].result = 4;
			else
				t.strides[i].addr = (ptrdiff_t)(8 * (columns - 1));
		}
		run(&t, 0);
		assert_as_modelled();
	}
	end();
}

/* A target's thread that is still polling gets frames instead, so this tries until it sleeps. */
static void get_by_rows(size_t len, size_t rows, size_t columns)
{
	for (int tries = 0; tries < 200; tries++) {
		struct transfer t = of_columns(of_kind(FI_PTRMA_GET), len, rows, columns);
		uint64_t copies = operations(0, "shm", "copy"), sent = figure(0, "frames_sent");

		memset(results, 0, room);
		memset(expected, 0, room);
		run(&t, 0);
		assert_bytes(results, expected, room);
		if (operations(0, "shm", "copy") == copies + 1 && figure(0, "frames_sent") == sent)
			return;
		sleep_ms(5);
	}
	fail_test("columns of %zu bytes are never copied by rows", len);
}

static void columns_of_a_computing_target_are_copied_by_rows(void)
{
	static const size_t lengths[] = { 1, 2, 3, 4, 8, 12, 16, 31, 32 };

	begin(384 * KIB);
	for (size_t i = 0; i < COUNT_OF(lengths); i++)
		get_by_rows(lengths[i], 129, (512 / lengths[i] + 1) | 1);
	/* More than the buffer holds at a time. */
	get_by_rows(8, 601, 67);
	end();
}

static void do_protect_a_page(struct node *node, void *protection)
{
	const uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
	const uintptr_t inside = (uintptr_t)me.words[1] + 128 * KIB;

	assert_int_equal(mprotect((void *)(inside / page * page), page, *(int *)protection), 0);
}

static void protect_a_page(int protection)
{
	peer_call(member(target), do_protect_a_page, &protection, sizeof(protection));
}

static void need_faults(void)
{
	if (under_valgrind() || on_an_adapter())
		skip_test("valgrind reports the bad address, and an adapter has pinned the page");
}

/* It fails while the page is unreadable, and then succeeds. */
static void run_after_a_fault(struct transfer *t)
{
	protect_a_page(PROT_NONE);
	assert_ok(post(t, 0));
	await_entry(me.node, t, FI_EFAULT);
	assert_returns(fi_ptrma_handle_flush(handle), -FI_EFAULT);
	protect_a_page(PROT_READ | PROT_WRITE);
	run(t, 0);
}

static void an_unreadable_row_gives_an_error(void)
{
	struct transfer t;

	need_faults();
	begin(256 * KIB);
	if (on_link == PRIVATE)
		get_by_rows(8, 401, 65);
	t = of_columns(of_kind(FI_PTRMA_GET), 8, 401, 65);
	run_after_a_fault(&t);
	end();
}

static struct transfer of_whole_rows(size_t len, size_t rows, size_t columns)
{
	struct transfer t = of_columns(of_kind(FI_PTRMA_GET), len, rows, columns);

	for (size_t i = 0; i < columns; i++)
		t.strides[i].addr = (ptrdiff_t)(columns * len);
	return t;
}

static void whole_rows_come_as_bulk(void)
{
	static const size_t lengths[] = { 1, 3, 4, 8, 16, 24 };

	begin(MIB);
	for (size_t i = 0; i < COUNT_OF(lengths); i++) {
		const size_t len = lengths[i], columns = 2 + below(MOST_COLUMNS - 1);
		const size_t rows = (280 * KIB + below(600 * KIB)) / (columns * len);
		struct transfer t = of_whole_rows(len, rows, columns);
		struct transfer over = of_columns(of_kind(FI_PTRMA_PUT), len, rows / 2, columns);
		const uint64_t bulks = operations(0, "tcp", "bulk");

		/* The put is under way with the get, and must not pass it. */
		start(&t, 0);
		run(&over, 0);
		if (!on_an_adapter())
			assert_int_equal(operations(0, "tcp", "bulk"), bulks + 1);
		assert_as_modelled();
	}
	end();
}

static void whole_rows_fail_as_one(void)
{
	struct transfer t;

	need_faults();
	begin(MIB);
	t = of_whole_rows(8, 1001, 65);
	run_after_a_fault(&t);
	end();
}

static struct transfer of_words(enum fi_ptrma_kind kind, uint64_t addr, size_t count,
				ptrdiff_t stride)
{
	return (struct transfer){ { kind, FI_SUM, FI_UINT64, .count = 1 },
				  8,
				  { { addr, 8, operands, NULL, results } },
				  { { count, stride, 8, 8 } } };
}

/* By their extent, the target probes the pages or asks for its mappings. */
static void a_few_words_meet_an_unreadable_page(void)
{
	need_faults();
	begin(256 * KIB);
	for (size_t extent = 8 * KIB; extent <= 128 * KIB; extent *= 2) {
		struct transfer t =
			of_words(FI_PTRMA_GET, 128 * KIB - extent / 2, extent / 512, 512);

		run_after_a_fault(&t);
		assert_as_modelled();
	}
	end();
}

static void blocks_share_frames(void)
{
	const size_t words = 4096;

	begin(16 * words);
	for (int kind = FI_PTRMA_PUT; kind <= FI_PTRMA_FETCH_ATOMIC; kind++) {
		struct transfer t = of_words(kind, 0, words, 16);
		uint64_t sent = figure(0, "frames_sent"), copies = operations(0, "shm", "copy");

		run(&t, 0);
		/* The data fills just over four. A descriptor for each word would take ten. */
		assert_in_range(figure(0, "frames_sent") - sent, 1, 6);
		assert_int_equal(operations(0, "shm", "copy"), copies);
	}
	end();
}

static void assert_out_of_range(struct transfer t)
{
	assert_ok(post(&t, 0));
	await_entry(me.node, &t, FI_EFAULT);
	assert_returns(fi_ptrma_handle_flush(handle), -FI_EFAULT);
	assert_as_modelled();
}

/* These are checked as one extent. The kernel, or an adapter, would copy fewer one by one. */
static void an_extent_out_of_range_changes_nothing(void)
{
	const bool by_rdma = on_link == NETWORK && !strcmp(link_config(NETWORK)->link, "verbs");
	const size_t fewest = by_rdma ? 17 : on_link == PRIVATE ? 8 : 2;
	const size_t counts[] = { fewest, fewest + 7, 500 };

	begin(32 * KIB);
	for (int kind = FI_PTRMA_PUT; kind <= FI_PTRMA_FETCH_ATOMIC; kind++) {
		for (size_t i = 0; i < COUNT_OF(counts); i++) {
			size_t count = counts[i], reach = 16 * (count - 1);
			struct transfer fits = of_words(kind, room - 8 - reach, count, 16);

			run(&fits, 0);
			/* Only the last block is outside, and then only the first. */
			assert_out_of_range(of_words(kind, room - reach, count, 16));
			assert_out_of_range(of_words(kind, room, count, -16));
		}
	}
	end();
}

/* In several frames or copies, as with pieces, the blocks before a refused one may be applied. */
static void a_late_refusal_touches_only_earlier_blocks(void)
{
	begin(32 * KIB);
	for (size_t count = 2; count <= 2000; count *= 1000) {
		size_t first = room - 16 * (count - 1);
		struct transfer t = of_words(FI_PTRMA_PUT, first, count, 16);

		assert_ok(post(&t, 0));
		await_entry(me.node, &t, FI_EFAULT);
		assert_returns(fi_ptrma_handle_flush(handle), -FI_EFAULT);
		assert_ok(fi_ptrma_handle_get(handle, seen, room, 0, 0, NULL));
		assert_ok(fi_ptrma_handle_flush(handle));
		for (size_t i = 0; i < count - 1; i++) {
			if (!memcmp(seen + first + 16 * i, operands + 8 * i, 8))
				memcpy(model + first + 16 * i, operands + 8 * i, 8);
		}
		assert_bytes(seen, model, room);
	}
	end();
}

static void assert_refused(struct transfer t, uint64_t flags, int code)
{
	assert_returns(post(&t, flags), code);
}

static void impossible_strides_are_refused_at_the_call(void)
{
	const enum fi_ptrma_kind put = FI_PTRMA_PUT;
	struct transfer t;

	begin(32 * KIB);
	assert_refused(of_words(put, 0, 0, 8), 0, -FI_EINVAL);
	assert_refused(of_words(put, 8, 3, -8), 0, -FI_EINVAL);
	assert_refused(of_words(put, 0, 5, (ptrdiff_t)1 << 62), 0, -FI_EINVAL);
	assert_refused(of_words(put, 0, 3, PTRDIFF_MIN), 0, -FI_EINVAL);
	assert_refused(of_words(put, UINT64_MAX - 20, 2, 16), 0, -FI_EINVAL);
	assert_refused(of_words(put, 0, SIZE_MAX / 8 + 2, 0), 0, -FI_EMSGSIZE);
	assert_refused(of_words(put, 0, FI_PTRMA_INJECT_MAX / 8 + 1, 8), FI_INJECT, -FI_EMSGSIZE);
	t = of_words(FI_PTRMA_COMPARE_ATOMIC, 0, 2, 8);
	t.msg.op = FI_CSWAP;
	t.pieces->compare = operands;
	assert_refused(t, 0, -FI_EINVAL);
	t = of_words(put, 0, 2, 8);
	t.msg.pieces = t.pieces;
	assert_returns(fi_ptrma_handle_strided(handle, &t.msg, NULL, 0), -FI_EINVAL);
	end();
}

/* The lock is not granted yet, so the operation has to keep its operands. */
static void injected_blocks_are_copied_at_the_call(void)
{
	uint64_t words[64];
	const struct fi_ptrma_piece piece = { 0, 8, .operand = &words[COUNT_OF(words) - 1] };
	const struct fi_ptrma_msg msg = { FI_PTRMA_PUT, .pieces = &piece, .count = 1 };
	const struct fi_ptrma_stride stride = { COUNT_OF(words) / 2, 24, -16, 0 };

	for (size_t i = 0; i < COUNT_OF(words); i++)
		words[i] = 100 + i;
	team_open(3, NULL);
	hold(1, EXCLUSIVE);
	enqueue(0, EXCLUSIVE);
	assert_ok(fi_ptrma_handle_strided(handle_for(target), &msg, &stride, FI_INJECT));
	memset(words, 0, sizeof(words));
	release(1);
	assert_ok(outcome(0, LOCK));
	release(0);
	for (size_t i = 0; i < stride.count; i++)
		assert_int_equal(peek(target, 3 * i), 100 + COUNT_OF(words) - 1 - 2 * i);
	team_close();
}

int main(int argc, char **argv)
{
	static const struct link_test tests[] = {
		OVER(SINGLE, any_strides_match_the_loop),
		OVER(DIRECT | NETWORK, wide_strides_match_the_loop),
		OVER(DIRECT | NETWORK, transposes_match_the_loop),
		OVER(REMOTE, narrow_columns_match_the_loop),
		OVER(DOORBELL | NETWORK, narrow_columns_share_descriptors),
		OVER(PRIVATE | NETWORK, overlapping_columns_keep_their_order),
		OVER(PRIVATE, columns_of_a_computing_target_are_copied_by_rows),
		OVER(PRIVATE | NETWORK, an_unreadable_row_gives_an_error),
		OVER(NETWORK, whole_rows_come_as_bulk),
		OVER(NETWORK, whole_rows_fail_as_one),
		OVER(NETWORK, a_few_words_meet_an_unreadable_page),
		OVER(PRIVATE | DOORBELL | NETWORK, blocks_share_frames),
		OVER(SINGLE, an_extent_out_of_range_changes_nothing),
		OVER(DIRECT | NETWORK, a_late_refusal_touches_only_earlier_blocks),
		OVER(MAPPED | NETWORK, impossible_strides_are_refused_at_the_call),
		OVER(DIRECT | NETWORK, injected_blocks_are_copied_at_the_call),
	};

	return run_over_links(argc, argv, tests, COUNT_OF(tests));
}
