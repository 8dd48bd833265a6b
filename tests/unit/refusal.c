/* SPDX-License-Identifier: MIT */
/* A writer that a full shm ring has refused is told of room, whoever comes to see it first. */
#include "link/shm/shm.h"

#include "unit.h"

static unsigned int told;

static void on_frame(struct ptrma_stream *stream, const char *frame, size_t len)
{
}

static void on_writable(struct ptrma_stream *stream)
{
	told++;
}

static bool write_frame(struct shm_stream *shm)
{
	if (!ptrma_shm_reserve(&shm->stream, 8, PTRMA_SLOT_CONTROL))
		return false;
	ptrma_shm_commit(&shm->stream, 8);
	return true;
}

static void check_told_of_room(bool other_frame_first)
{
	static const struct ptrma_link_upcalls up = { .frame = on_frame, .writable = on_writable };

	static struct ptrma_ring out, in;
	static struct ptrma_control_segment control;
	static struct ptrma_link_env env = { .up = &up, .local.directory.control = &control };
	static struct shm_end end, their_end;
	struct shm_link link = {
		.link.env = &env,
	};
	struct shm_stream shm = { .stream.link = &link.link,
				  .ours = &end,
				  .theirs = &their_end,
				  .local.control = &control,
				  .reader.ring = &in,
				  .writer.ring = &out };
	struct ptrma_ring_end reader = { .ring = &out };
	bool wake_writer = false;

	memset(&out, 0, sizeof(out));
	ptrma_list_init(&link.active);
	ptrma_list_init(&shm.poll_node);
	told = 0;
	while (write_frame(&shm))
		;
	ptrma_shm_poll(&link.link, 0);
	assert_int_equal(told, 0);

	assert_true(ptrma_ring_deliver(&reader, &shm.stream, &wake_writer) > 0);
	assert_true(wake_writer);
	if (other_frame_first)
		assert_true(write_frame(&shm));
	ptrma_shm_poll(&link.link, 0);
	assert_int_equal(told, 1);
}

static void poll_sees_the_room(void **state)
{
	check_told_of_room(false);
}

static void another_frame_sees_the_room_first(void **state)
{
	check_told_of_room(true);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(poll_sees_the_room),
		cmocka_unit_test(another_frame_sees_the_room_first),
	};

	return run_unit_tests(tests);
}
