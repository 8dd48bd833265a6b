/* SPDX-License-Identifier: MIT */
/* The ring of frames. */

#include "link/ring.h"
#include "unit.h"

#include <semaphore.h>

#define STAMP_SIZE sizeof(uint64_t)
#define ONE_LINE (PTRMA_CACHE_LINE - STAMP_SIZE)
#define LINES(count) (ONE_LINE + PTRMA_CACHE_LINE * ((count)-1))

static struct ptrma_ring ring;
static struct ptrma_ring_end writer, reader;
static bool wake_writer;

/* Frame number n has length_of(n) bytes of the pattern, from its nth byte on. */
static char pattern[256 + PTRMA_FRAME_MAX];
static size_t (*length_of)(size_t number);
static size_t sent, received, fixed_length;
static void (*on_frame)(const char *frame, size_t len);

static size_t fixed(size_t number)
{
	return fixed_length;
}

static size_t mixed(size_t number)
{
	return number * 7919 % (number % 8 ? 200 : PTRMA_FRAME_MAX + 1);
}

static bool send_next(void)
{
	size_t len = length_of(sent);
	char *frame = ptrma_ring_reserve(&writer, len);

	if (!frame)
		return false;
	memcpy(frame, pattern + sent++ % 256, len);
	ptrma_ring_commit(&writer, len);
	return true;
}

static void check_frame(const char *frame, size_t len)
{
	assert_int_equal(len, length_of(received));
	assert_true(frame > (char *)ring.line && frame + len <= (char *)(&ring + 1));
	assert_int_equal(memcmp(frame, pattern + received % 256, len), 0);
}

static void frame_upcall(struct ptrma_stream *stream, const char *frame, size_t len)
{
	if (on_frame)
		on_frame(frame, len);
	received++;
}

static int deliver(void)
{
	static const struct ptrma_link_upcalls up = { .frame = frame_upcall };
	static struct ptrma_link_env env = { .up = &up };
	static struct ptrma_link link = { .env = &env };
	static struct ptrma_stream stream = { .link = &link };

	wake_writer = false;
	return ptrma_ring_deliver(&reader, &stream, &wake_writer);
}

static struct ptrma_ring_end end_at(struct ptrma_ring *of, uint64_t position)
{
	return (struct ptrma_ring_end){ .ring = of,
					.position = position,
					.index = position % PTRMA_RING_LINES,
					.consumed = position };
}

static int set_up(void **state)
{
	memset(&ring, 0, sizeof(ring));
	writer = reader = end_at(&ring, 0);
	for (size_t i = 0; i < sizeof(pattern); i++)
		pattern[i] = (char)(i * 131 + i / 256);
	sent = received = 0;
	length_of = fixed;
	fixed_length = ONE_LINE;
	on_frame = check_frame;
	return 0;
}

static void pass(size_t frames, size_t len)
{
	fixed_length = len;
	while (frames--) {
		assert_true(send_next());
		assert_int_equal(deliver(), 1);
	}
}

static void a_frame_shows_only_once_committed(void **state)
{
	assert_false(ptrma_ring_pending(&reader));
	assert_non_null(ptrma_ring_reserve(&writer, 8));
	assert_false(ptrma_ring_pending(&reader));
	assert_int_equal(deliver(), 0);
	assert_true(send_next());
	assert_true(ptrma_ring_pending(&reader));
	assert_int_equal(deliver(), 1);
	assert_false(ptrma_ring_pending(&reader));
}

static void frames_arrive_whole_from_every_position(void **state)
{
	const size_t lengths[] = { 0, 1, ONE_LINE, ONE_LINE + 1, PTRMA_FRAME_MAX };

	for (size_t i = 0; i < count_of(lengths); i++) {
		for (size_t line = 0; line < PTRMA_RING_LINES; line++) {
			memset(&ring, 0, sizeof(ring));
			ring.consumed = line;
			writer = reader = end_at(&ring, line);
			pass(5, lengths[i]);
			assert_false(ptrma_ring_pending(&reader));
		}
	}
}

static void a_frame_never_lies_across_the_end(void **state)
{
	pass(PTRMA_RING_LINES - 1, ONE_LINE);
	assert_ptr_equal(ptrma_ring_reserve(&writer, ONE_LINE),
			 ring.line[PTRMA_RING_LINES - 1].rest);
	assert_ptr_equal(ptrma_ring_reserve(&writer, ONE_LINE + 1), ring.line[0].rest);
	assert_int_equal(deliver(), 0);
	pass(1, ONE_LINE + 1);
}

static void a_full_ring_refuses_and_then_wakes_its_writer(void **state)
{
	while (send_next())
		;
	assert_int_equal(sent, PTRMA_RING_LINES);
	assert_false(ptrma_ring_drained(&writer));
	assert_int_equal(deliver(), PTRMA_RING_LINES);
	assert_true(wake_writer);
	assert_true(ptrma_ring_drained(&writer));

	/* This time it does not wait. */
	for (int i = 0; i < PTRMA_RING_LINES; i++)
		assert_true(send_next());
	assert_int_equal(deliver(), PTRMA_RING_LINES);
	assert_false(wake_writer);
}

static void old_frames_are_not_delivered_again(void **state)
{
	for (int i = 0; i < 3 * PTRMA_RING_LINES; i++) {
		pass(1, ONE_LINE);
		assert_false(ptrma_ring_pending(&reader));
	}
}

/* The stamp that an 8-byte frame at this position gets. */
static uint64_t stamp_at(uint64_t position)
{
	static struct ptrma_ring scratch;
	struct ptrma_ring_end end = end_at(&scratch, position);

	assert_non_null(ptrma_ring_reserve(&end, 8));
	ptrma_ring_commit(&end, 8);
	return scratch.line[position % PTRMA_RING_LINES].stamp;
}

static void old_payload_does_not_pass_for_a_stamp(void **state)
{
	const size_t lines = 4;
	char *frame = ptrma_ring_reserve(&writer, LINES(lines));

	for (size_t line = 1; line < lines; line++) {
		uint64_t stamp = stamp_at(PTRMA_RING_LINES + line);

		memcpy(frame + LINES(line), &stamp, sizeof(stamp));
		assert_int_equal(ring.line[line].stamp, stamp);
	}
	ptrma_ring_commit(&writer, LINES(lines));
	on_frame = NULL;
	assert_int_equal(deliver(), 1);
	pass(PTRMA_RING_LINES - lines, ONE_LINE);
	for (size_t line = 0; line < lines; line++) {
		pass(1, ONE_LINE);
		assert_false(ptrma_ring_pending(&reader));
	}
}

static void abandoned_payload_does_not_pass_for_a_stamp(void **state)
{
	const size_t lines = 4;
	char *frame = ptrma_ring_reserve(&writer, LINES(lines));

	for (size_t line = 1; line < lines; line++) {
		uint64_t stamp = stamp_at(line);

		memcpy(frame + LINES(line), &stamp, sizeof(stamp));
	}
	for (size_t line = 0; line < lines; line++) {
		pass(1, ONE_LINE);
		assert_false(ptrma_ring_pending(&reader));
	}
}

static void shortened_payload_does_not_pass_for_a_stamp(void **state)
{
	const uint64_t stamp = stamp_at(1);

	memcpy(ptrma_ring_reserve(&writer, LINES(2)) + ONE_LINE, &stamp, sizeof(stamp));
	ptrma_ring_commit(&writer, ONE_LINE);
	on_frame = NULL;
	assert_int_equal(deliver(), 1);
}

static void a_length_past_the_limit_is_corruption(void **state)
{
	ptrma_ring_commit(&writer, PTRMA_FRAME_MAX + 1);
	assert_int_equal(deliver(), -1);
	assert_int_equal(received, 0);
}

static void a_length_past_the_end_is_corruption(void **state)
{
	pass(PTRMA_RING_LINES - 1, ONE_LINE);
	ptrma_ring_commit(&writer, ONE_LINE + 1);
	assert_int_equal(deliver(), -1);
	assert_int_equal(received, PTRMA_RING_LINES - 1);
}

static void send_another(const char *frame, size_t len)
{
	assert_true(send_next());
}

static void a_busy_writer_cannot_keep_the_reader(void **state)
{
	on_frame = send_another;
	assert_true(send_next());
	assert_int_equal(deliver(), PTRMA_RING_LINES);
	assert_true(ptrma_ring_pending(&reader));
}

#define STREAM_FRAMES 50000

static sem_t room, frames;

/* It sleeps when refused, so a wake-up that the ring loses hangs the test. */
static void *write_stream(void *arg)
{
	while (sent < STREAM_FRAMES) {
		if (!send_next()) {
			sem_post(&frames);
			sem_wait(&room);
		} else if (sent % 16 == 0) {
			sem_post(&frames);
		}
	}
	sem_post(&frames);
	return NULL;
}

static void two_threads_lose_nothing(void **state)
{
	pthread_t thread;

	length_of = mixed;
	sem_init(&room, 0, 0);
	sem_init(&frames, 0, 0);
	assert_int_equal(pthread_create(&thread, NULL, write_stream, NULL), 0);
	while (received < STREAM_FRAMES) {
		if (!ptrma_ring_pending(&reader))
			sem_wait(&frames);
		assert_true(deliver() >= 0);
		if (wake_writer)
			sem_post(&room);
	}
	pthread_join(thread, NULL);
	assert_int_equal(deliver(), 0);
	assert_int_equal(received, STREAM_FRAMES);
}

#define TEST(name) cmocka_unit_test_setup(name, set_up)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_frame_shows_only_once_committed),
		TEST(frames_arrive_whole_from_every_position),
		TEST(a_frame_never_lies_across_the_end),
		TEST(a_full_ring_refuses_and_then_wakes_its_writer),
		TEST(old_frames_are_not_delivered_again),
		TEST(old_payload_does_not_pass_for_a_stamp),
		TEST(abandoned_payload_does_not_pass_for_a_stamp),
		TEST(shortened_payload_does_not_pass_for_a_stamp),
		TEST(a_length_past_the_limit_is_corruption),
		TEST(a_length_past_the_end_is_corruption),
		TEST(a_busy_writer_cannot_keep_the_reader),
		TEST(two_threads_lose_nothing),
	};

	return run_unit_tests(tests);
}
