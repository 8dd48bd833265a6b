/* SPDX-License-Identifier: MIT */
/* A target takes a peer's list of pieces only if every block lies within the request's extent. */
#include "unit.h"

#include "core/pieces.h"

#include <stdlib.h>

#define PIECES 3
#define EXTENT 64
#define MARGIN 64
#define MOST_DATA 256

static unsigned int seed = 1;

static int below(int limit)
{
	return rand_r(&seed) % limit;
}

/* Mostly small numbers, and now and then one at the end of its field's range. */
static struct ptrma_piece any_piece(void)
{
	static const int32_t far[] = { INT32_MIN, INT32_MAX, 1 << 30, -(1 << 30), 1 << 16 };
	struct ptrma_piece piece = { (uint32_t)below(EXTENT + 2), below(25) - 12,
				     (uint16_t)below(9), (uint16_t)below(6) };

	switch (below(16)) {
	case 0:
		piece.offset = UINT32_MAX - (uint32_t)below(8);
		break;
	case 1:
		piece.stride = far[below(count_of(far))];
		break;
	case 2:
		piece.len = UINT16_MAX;
		break;
	case 3:
		piece.count = UINT16_MAX;
		break;
	default:
		break;
	}
	return piece;
}

/* Writes the blocks, one by one, until one is amiss. */
static bool model_write(char *memory, const struct ptrma_piece *pieces, size_t count,
			const char *data, size_t len)
{
	for (const struct ptrma_piece *piece = pieces; piece < pieces + count; piece++) {
		if (!piece->len || !piece->count)
			return false;
		for (int64_t i = 0; i < piece->count; i++) {
			int64_t at = piece->offset + i * piece->stride;

			if (at < 0 || at + piece->len > EXTENT || piece->len > len)
				return false;
			memcpy(memory + at, data, piece->len);
			data += piece->len;
			len -= piece->len;
		}
	}
	return !len;
}

static void only_sound_lists_pass_and_none_leaves_the_extent(void **state)
{
	static const char zeroes[MARGIN];
	char payload[PIECES * sizeof(struct ptrma_piece) + MOST_DATA];
	size_t passed = 0;

	for (size_t i = 0; i < sizeof(payload); i++)
		payload[i] = (char)(1 + below(255));
	for (int round = 0; round < 100000; round++) {
		char memory[MARGIN + EXTENT + MARGIN] = { 0 }, model[EXTENT] = { 0 };
		const struct ptrma_region region = { .base = (uintptr_t)memory,
						     .bounds.len = sizeof(memory) };
		const uint32_t count = 1 + (uint32_t)below(PIECES);
		struct ptrma_request request = { PTRMA_KIND_WRITE, PTRMA_REQUEST_PIECES,
						 .addr = MARGIN, .pieces = { count, EXTENT } };
		struct ptrma_piece pieces[PIECES];
		uint32_t len = below(8) ? 0 : (uint32_t)below(3) - 1;
		bool sound;

		for (size_t i = 0; i < count; i++) {
			pieces[i] = any_piece();
			len += (uint32_t)pieces[i].len * pieces[i].count;
		}
		request.len = len % MOST_DATA;
		memcpy(payload, pieces, count * sizeof(*pieces));
		sound = model_write(model, pieces, count, payload + count * sizeof(*pieces),
				    request.len);
		assert_int_equal(ptrma_pieces_probe(&request, &region, payload, NULL,
						    &(struct ptrma_probed){ 0 }, &(int){ -1 }),
				 sound ? PTRMA_OK : PTRMA_PROTOCOL);
		/* Whatever the verdict, since a peer can change a list in a ring after it. */
		ptrma_pieces_apply(&request, &region, payload, NULL);
		assert_memory_equal(memory, zeroes, MARGIN);
		assert_memory_equal(memory + MARGIN + EXTENT, zeroes, MARGIN);
		if (sound)
			assert_memory_equal(memory + MARGIN, model, EXTENT);
		passed += sound;
	}
	assert_true(passed > 1000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_sound_lists_pass_and_none_leaves_the_extent),
	};

	return run_unit_tests(tests);
}
