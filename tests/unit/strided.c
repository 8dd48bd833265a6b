/* SPDX-License-Identifier: MIT */
/* Copying several pieces at a time gives what copying each block in turn would. */
#include "unit.h"

#include "local/columns.h"
#include "local/strided.h"

#include <stdlib.h>

#define ROOM 16384
#define PIECES 9
#define MOST_BLOCKS 12

/* Where the blocks of each piece lie in one of the two buffers. */
struct side {
	ptrdiff_t start[PIECES], stride[PIECES];
};

static unsigned int seed = 1;
static char source[ROOM], copied[ROOM], model[ROOM];

static ptrdiff_t below(ptrdiff_t limit)
{
	return rand_r(&seed) % limit;
}

static struct side side_of(ptrdiff_t gap, ptrdiff_t stride)
{
	struct side side;

	for (ptrdiff_t i = 0; i < PIECES; i++) {
		side.start[i] = ROOM / 2 + i * gap;
		side.stride[i] = stride;
	}
	return side;
}

/* Columns or rows, which may overlap or run backwards, and of which one may be out of step. */
static struct side any_side(ptrdiff_t len, ptrdiff_t blocks)
{
	struct side side = below(2) ? side_of(len, len * (below(14) - 3) - !below(4))
				    : side_of(len * (blocks + 1 - below(4)) - !below(4), len);

	if (!below(4))
		(below(2) ? side.start : side.stride)[below(PIECES)] += below(4 * len) - 2 * len;
	return side;
}

/* Returns the number of calls that it took. */
static size_t check(const struct side *to, const struct side *from, const size_t *lens,
		    const size_t *counts, size_t count, bool write)
{
	const struct side *target = write ? to : from;
	struct fi_ptrma_piece pieces[PIECES];
	struct fi_ptrma_stride strides[PIECES];
	size_t calls = 0, done = 0;

	memset(copied, 0, ROOM);
	memset(model, 0, ROOM);
	for (size_t i = 0; i < PIECES; i++) {
		pieces[i] = (struct fi_ptrma_piece){ (uint64_t)target->start[i], lens[i],
						     source + from->start[i], NULL,
						     copied + to->start[i] };
		strides[i] = (struct fi_ptrma_stride){ counts[i], target->stride[i],
						       from->stride[i], to->stride[i] };
		for (ptrdiff_t block = 0; i < count && block < (ptrdiff_t)counts[i]; block++)
			memcpy(model + to->start[i] + block * to->stride[i],
			       source + from->start[i] + block * from->stride[i], lens[i]);
	}
	for (; done < count; calls++)
		done += ptrma_copy_pieces(write ? copied : source, &pieces[done], &strides[done],
					  count - done, write);
	assert_int_equal(done, count);
	assert_true(!memcmp(copied, model, ROOM));
	return calls;
}

static void set_all(size_t *values, ptrdiff_t value)
{
	for (size_t i = 0; i < PIECES; i++)
		values[i] = (size_t)value;
}

static void any_pieces_match_the_loop(void **state)
{
	static const ptrdiff_t lengths[] = { 1, 2, 4, 4, 8, 8, 12, 16, 16, 32 };
	size_t lens[PIECES], counts[PIECES];

	for (int round = 0; round < 20000; round++) {
		ptrdiff_t len = lengths[below(count_of(lengths))], blocks = 1 + below(MOST_BLOCKS);
		const struct side to = any_side(len, blocks), from = any_side(len, blocks);

		set_all(lens, len);
		set_all(counts, blocks);
		if (!below(4))
			(below(2) ? lens : counts)[below(PIECES)]++;
		check(&to, &from, lens, counts, 1 + (size_t)below(PIECES), round % 2);
	}
}

static void a_transpose_copies_four_pieces_at_a_time(void **state)
{
	size_t lens[PIECES], counts[PIECES];

	set_all(counts, MOST_BLOCKS);
	for (ptrdiff_t len = 4; len <= 16; len *= 2) {
		const struct side columns = side_of(len, PIECES * len);
		const struct side rows = side_of(MOST_BLOCKS * len, len);

		set_all(lens, len);
		for (int write = 0; write < 2; write++) {
			assert_int_equal(check(&columns, &rows, lens, counts, PIECES, write), 3);
			assert_int_equal(check(&rows, &columns, lens, counts, PIECES, write), 3);
		}
	}
}

static uint64_t span_of(uint64_t len, uint64_t count, int64_t stride)
{
	struct ptrma_extent extent = ptrma_extent_with(PTRMA_NO_EXTENT, ROOM, len, count, stride);

	return extent.high - extent.low;
}

static void as_many_blocks_as_fit_are_within_an_extent(void **state)
{
	for (int round = 0; round < 20000; round++) {
		uint64_t len = 1 + below(20), count = 1 + below(20), most = len + 1 + below(200);
		int64_t stride = below(61) - 30;
		uint64_t within = ptrma_blocks_within(most, len, count, stride);

		assert_int_equal(span_of(len, count, stride), (count - 1) * labs(stride) + len);
		assert_in_range(within, 1, count);
		assert_true(span_of(len, within, stride) <= most);
		assert_true(within == count || span_of(len, within + 1, stride) > most);
	}
}

/* By rows or by columns, with or without gaps, and now and then backwards. */
static struct ptrma_matrix any_matrix(char *buffer, ptrdiff_t len, ptrdiff_t rows,
				      ptrdiff_t columns)
{
	const ptrdiff_t near = (len + (below(4) ? 0 : below(9))) * (below(8) ? 1 : -1);
	const bool by_rows = below(2);
	const ptrdiff_t far = (labs(near) * (by_rows ? columns : rows) + below(2) * below(9)) *
			      (below(8) ? 1 : -1);

	return (struct ptrma_matrix){ buffer + ROOM / 2 + below(8), by_rows ? far : near,
				      by_rows ? near : far };
}

static void any_matrix_is_copied_as_by_a_loop(void **state)
{
	for (int round = 0; round < 10000; round++) {
		const ptrdiff_t len = below(2) ? 8 : 1 + below(32);
		const ptrdiff_t rows = 1 + below(MOST_BLOCKS), columns = 1 + below(PIECES);
		const struct ptrma_matrix to = any_matrix(copied, len, rows, columns);
		const struct ptrma_matrix from = any_matrix(source, len, rows, columns);

		memset(copied, 0, ROOM);
		memset(model, 0, ROOM);
		for (ptrdiff_t row = 0; row < rows; row++) {
			for (ptrdiff_t column = 0; column < columns; column++)
				memcpy(model + (to.at - copied) + row * to.row + column * to.column,
				       from.at + row * from.row + column * from.column, len);
		}
		ptrma_copy_matrix(to, from, len, rows, columns);
		assert_true(!memcmp(copied, model, ROOM));
	}
}

/* The columns name every block of the pieces, and no byte is written twice. */
static void assert_describe(const struct ptrma_columns *columns, const struct ptrma_iov *iovs,
			    const struct fi_ptrma_stride *strides, size_t count)
{
	assert_int_equal(columns->count, count);
	memset(model, 0, ROOM);
	for (ptrdiff_t i = 0; i < (ptrdiff_t)count; i++) {
		assert_int_equal(columns->len, iovs[i].len);
		assert_int_equal(columns->rows, strides[i].count);
		for (ptrdiff_t row = 0; row < (ptrdiff_t)strides[i].count; row++) {
			const uint64_t there = iovs[i].addr + row * strides[i].addr;
			const char *here =
				iovs->result
					? (char *)iovs[i].result + row * strides[i].result
					: (const char *)iovs[i].operand + row * strides[i].operand;
			char *written = model + (iovs->result ? here - copied : (ptrdiff_t)there);

			assert_int_equal(columns->addr + row * columns->stride + i * columns->len,
					 there);
			assert_ptr_equal(columns->buffer.at + row * columns->buffer.row +
						 i * columns->buffer.column,
					 here);
			assert_null(memchr(written, 1, columns->len));
			memset(written, 1, columns->len);
		}
	}
}

static void only_adjacent_pieces_that_do_not_overlap_are_columns(void **state)
{
	size_t found[2] = { 0 };

	for (int round = 0; round < 20000; round++) {
		const ptrdiff_t len = 1 + below(32), blocks = 1 + below(MOST_BLOCKS);
		const struct side there = any_side(len, blocks), here = any_side(len, blocks);
		const size_t count = 1 + (size_t)below(PIECES);
		const bool write = round % 2;
		struct fi_ptrma_stride strides[PIECES];
		struct ptrma_iov iovs[PIECES];
		struct ptrma_columns columns;

		for (size_t i = 0; i < PIECES; i++) {
			iovs[i] = (struct ptrma_iov){
				.addr = (uint64_t)there.start[i],
				.len = (size_t)len + !below(100),
				.operand = write ? source + here.start[i] : NULL,
				.result = write ? NULL : copied + here.start[i],
			};
			strides[i] = (struct fi_ptrma_stride){ (size_t)blocks + !below(100),
							       there.stride[i],
							       write ? here.stride[i] : 0,
							       write ? 0 : here.stride[i] };
		}
		if (!ptrma_columns_of(iovs, strides, count, &columns))
			continue;
		assert_describe(&columns, iovs, strides, count);
		found[write] += count > 1;
		/* An atomic that fetches has two buffers. */
		iovs->operand = source;
		iovs->result = copied;
		assert_false(ptrma_columns_of(iovs, strides, count, &columns));
	}
	assert_true(found[0] > 100 && found[1] > 100);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(any_pieces_match_the_loop),
		cmocka_unit_test(a_transpose_copies_four_pieces_at_a_time),
		cmocka_unit_test(as_many_blocks_as_fit_are_within_an_extent),
		cmocka_unit_test(any_matrix_is_copied_as_by_a_loop),
		cmocka_unit_test(only_adjacent_pieces_that_do_not_overlap_are_columns),
	};

	for (size_t i = 0; i < ROOM; i++)
		source[i] = (char)(1 + below(255));
	return run_unit_tests(tests);
}
