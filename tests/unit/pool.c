/* SPDX-License-Identifier: MIT */
/* The slot pool. */

#include "util/pool.h"
#include "unit.h"

#include <rdma/fi_errno.h>

/* Blocks of 4, 4 and 2 slots, of which one slot is the reserve. */
#define SLOT_SIZE (256 * PTRMA_KIB)
#define BLOCK_SLOTS 4
#define BLOCKS 3
#define CAP 10
#define NO_BLOCK SIZE_MAX

static struct ptrma_lock lock;
static struct ptrma_pool pool;
static struct ptrma_slot slots[CAP];

static int set_up(void **state)
{
	ptrma_lock_init(&lock);
	ptrma_pool_init(&pool, &lock);
	ptrma_lock(&lock);
	return ptrma_pool_tune(&pool, SLOT_SIZE, CAP, 4096);
}

static int tear_down(void **state)
{
	ptrma_unlock(&lock);
	ptrma_pool_destroy(&pool);
	ptrma_lock_destroy(&lock);
	return 0;
}

static int take(struct ptrma_slot *slot)
{
	return ptrma_pool_take(&pool, PTRMA_SLOT_CONTROL, 0, slot);
}

static void take_range(size_t first, size_t end)
{
	for (size_t i = first; i < end; i++)
		assert_int_equal(take(&slots[i]), 0);
}

static void give(struct ptrma_slot *slot)
{
	assert_int_equal(ptrma_pool_give(&pool, slot), 0);
}

static void grows_by_blocks_up_to_the_cap(void **state)
{
	struct ptrma_slot extra;

	assert_int_equal(pool.slots, 0);
	assert_null(pool.blocks);
	for (size_t i = 0; i < CAP; i++) {
		assert_int_equal(take(&slots[i]), 0);
		assert_int_equal(pool.slots, ptrma_min(ptrma_round_up(i + 1, BLOCK_SLOTS), CAP));
	}
	assert_int_equal(take(&extra), -FI_EAGAIN);
	assert_int_equal(pool.used, CAP);
}

static void reuses_before_it_grows(void **state)
{
	take_range(0, BLOCK_SLOTS);
	for (size_t i = 0; i < BLOCK_SLOTS; i++) {
		const char *data = slots[i].data;

		give(&slots[i]);
		assert_null(slots[i].data);
		assert_int_equal(take(&slots[i]), 0);
		assert_ptr_equal(slots[i].data, data);
	}
	assert_int_equal(pool.slots, BLOCK_SLOTS);
}

static void slots_are_aligned_and_apart(void **state)
{
	const size_t size = 300001, aligns[] = { 64, 4096, 2 * PTRMA_MIB };

	for (size_t a = 0; a < count_of(aligns); a++) {
		ptrma_pool_destroy(&pool);
		ptrma_pool_init(&pool, &lock);
		assert_int_equal(ptrma_pool_tune(&pool, size, CAP, aligns[a]), 0);
		take_range(0, CAP);
		for (int i = 0; i < CAP; i++) {
			assert_int_equal((uintptr_t)slots[i].data % aligns[a], 0);
			memset(slots[i].data, i, size);
		}
		for (int i = 0; i < CAP; i++) {
			assert_int_equal(slots[i].data[0], i);
			assert_int_equal(slots[i].data[size - 1], i);
		}
	}
}

static void tuning_is_refused_once_used(void **state)
{
	assert_int_equal(ptrma_pool_tune(&pool, 1024, 4, 64), 0);
	take_range(0, 1);
	assert_int_equal(ptrma_pool_tune(&pool, 2048, 8, 128), -FI_EBUSY);
	give(&slots[0]);
	assert_int_equal(ptrma_pool_tune(&pool, 2048, 8, 128), -FI_EBUSY);
	assert_int_equal(pool.slot_size, 1024);
	assert_int_equal(pool.cap, 4);
	assert_int_equal(pool.align, 64);
}

static void data_leaves_the_reserve_to_control(void **state)
{
	struct ptrma_slot *last = &slots[CAP - 1];

	for (size_t i = 0; i < CAP - 1; i++)
		assert_int_equal(ptrma_pool_take(&pool, PTRMA_SLOT_DATA, 0, &slots[i]), 0);
	assert_int_equal(ptrma_pool_take(&pool, PTRMA_SLOT_DATA, 0, last), -FI_EAGAIN);
	assert_int_equal(take(last), 0);
	/* The first slot back refills the reserve. */
	give(&slots[0]);
	assert_int_equal(ptrma_pool_take(&pool, PTRMA_SLOT_DATA, 0, &slots[0]), -FI_EAGAIN);
	give(&slots[1]);
	assert_int_equal(ptrma_pool_take(&pool, PTRMA_SLOT_DATA, 0, &slots[0]), 0);
}

struct device {
	struct ptrma_registrar registrar;
	size_t failing_block;
	unsigned int held; /* a bit for each block */
	unsigned int adds;
	char *base[BLOCKS];
	size_t len[BLOCKS];
};

static int device_add(struct ptrma_registrar *registrar, size_t block, void *base, size_t len)
{
	struct device *device = container_of(registrar, struct device, registrar);

	assert_in_range(block, 0, BLOCKS - 1);
	assert_false(device->held & (1U << block));
	if (block == device->failing_block)
		return -FI_EIO;
	device->held |= 1U << block;
	device->adds++;
	device->base[block] = base;
	device->len[block] = len;
	return 0;
}

static void device_remove(struct ptrma_registrar *registrar, size_t block)
{
	struct device *device = container_of(registrar, struct device, registrar);

	assert_true(device->held & (1U << block));
	device->held &= ~(1U << block);
}

static int attach(struct device *device, size_t failing_block)
{
	*device = (struct device){ { .add = device_add, .remove = device_remove },
				   .failing_block = failing_block };
	return ptrma_pool_attach(&pool, &device->registrar);
}

static void early_and_late_registrars_get_each_block_once(void **state)
{
	struct device devices[2];

	assert_int_equal(attach(&devices[0], NO_BLOCK), 0);
	assert_int_equal(devices[0].held, 0);
	take_range(0, BLOCK_SLOTS + 1);
	assert_int_equal(attach(&devices[1], NO_BLOCK), 0);
	assert_int_equal(devices[1].held, 0x3);
	take_range(BLOCK_SLOTS + 1, CAP);
	for (struct device *device = devices; device < devices + 2; device++) {
		assert_int_equal(device->adds, BLOCKS);
		assert_int_equal(device->len[0] + device->len[1] + device->len[2], CAP * SLOT_SIZE);
		for (size_t i = 0; i < CAP; i++) {
			size_t block = slots[i].index / BLOCK_SLOTS;

			assert_in_range(slots[i].data - device->base[block], 0,
					device->len[block] - SLOT_SIZE);
		}
		ptrma_pool_detach(&pool, &device->registrar);
		assert_int_equal(device->held, 0);
	}
}

static void a_detached_registrar_gets_no_more(void **state)
{
	struct device device;

	assert_int_equal(attach(&device, NO_BLOCK), 0);
	take_range(0, 1);
	ptrma_pool_detach(&pool, &device.registrar);
	take_range(1, CAP);
	assert_int_equal(device.adds, 1);
}

static void a_failed_attach_is_undone(void **state)
{
	struct device device;

	take_range(0, CAP);
	for (size_t failing = 0; failing < BLOCKS; failing++) {
		assert_int_equal(attach(&device, failing), -FI_EIO);
		assert_int_equal(device.adds, failing);
		assert_int_equal(device.held, 0);
		assert_true(ptrma_list_empty(&pool.registrars));
	}
}

static void a_failed_growth_is_undone(void **state)
{
	struct device devices[3];

	for (size_t i = 0; i < 3; i++)
		assert_int_equal(attach(&devices[i], NO_BLOCK), 0);
	take_range(0, BLOCK_SLOTS);
	for (size_t failing = 0; failing < 3; failing++) {
		devices[failing].failing_block = 1;
		assert_int_equal(take(&slots[BLOCK_SLOTS]), -FI_EIO);
		devices[failing].failing_block = NO_BLOCK;
		for (size_t i = 0; i < 3; i++)
			assert_int_equal(devices[i].held, 0x1);
		assert_int_equal(pool.slots, BLOCK_SLOTS);
		assert_int_equal(pool.used, BLOCK_SLOTS);
	}
	take_range(BLOCK_SLOTS, CAP);
	for (size_t i = 0; i < 3; i++)
		assert_int_equal(devices[i].held, 0x7);
}

static void a_double_give_is_caught(void **state)
{
	struct ptrma_slot copy;

	take_range(0, 2);
	copy = slots[0];
	give(&slots[0]);
	assert_int_equal(ptrma_pool_give(&pool, &slots[0]), -FI_EINVAL);
	assert_int_equal(ptrma_pool_give(&pool, &copy), -FI_EINVAL);
	assert_int_equal(pool.used, 1);
	/* A slot that was listed twice would now be handed out twice. */
	take_range(2, 4);
	assert_ptr_not_equal(slots[2].data, slots[3].data);
}

static void a_foreign_give_is_caught(void **state)
{
	struct ptrma_slot wrong = { NULL, 0 };
	struct ptrma_pool other;

	assert_int_equal(ptrma_pool_give(&pool, &wrong), -FI_EINVAL);
	take_range(0, 1);
	wrong = (struct ptrma_slot){ slots[0].data, UINT32_MAX };
	assert_int_equal(ptrma_pool_give(&pool, &wrong), -FI_EINVAL);
	wrong = (struct ptrma_slot){ slots[0].data + 1, slots[0].index };
	assert_int_equal(ptrma_pool_give(&pool, &wrong), -FI_EINVAL);

	ptrma_pool_init(&other, &lock);
	assert_int_equal(ptrma_pool_tune(&other, SLOT_SIZE, CAP, 4096), 0);
	assert_int_equal(ptrma_pool_take(&other, PTRMA_SLOT_DATA, 0, &wrong), 0);
	assert_int_equal(wrong.index, slots[0].index);
	assert_int_equal(ptrma_pool_give(&pool, &wrong), -FI_EINVAL);
	ptrma_pool_destroy(&other);
	assert_int_equal(pool.used, 1);
}

static void waits_end_at_their_deadline(void **state)
{
	uint64_t deadline = ptrma_deadline(5);
	struct ptrma_slot extra;

	take_range(0, CAP);
	assert_int_equal(ptrma_pool_take(&pool, PTRMA_SLOT_CONTROL, deadline, &extra),
			 -FI_ETIMEDOUT);
	assert_true(ptrma_now() >= deadline);
	deadline = ptrma_deadline(5);
	assert_int_equal(ptrma_pool_await(&pool, slots[0], deadline), -FI_ETIMEDOUT);
	assert_true(ptrma_now() >= deadline);
	assert_int_equal(pool.used, CAP);
}

/* Runs `action` in another thread, which gets the lock only when this one sleeps. */
static pthread_t once_asleep(void *(*action)(void *))
{
	pthread_t thread;

	assert_int_equal(pthread_create(&thread, NULL, action, NULL), 0);
	return thread;
}

static void *give_first(void *arg)
{
	ptrma_lock(&lock);
	ptrma_pool_give(&pool, &slots[0]);
	ptrma_unlock(&lock);
	return NULL;
}

static void a_give_wakes_a_taker(void **state)
{
	struct ptrma_slot extra;
	const char *data;
	pthread_t thread;

	take_range(0, CAP);
	data = slots[0].data;
	thread = once_asleep(give_first);
	assert_int_equal(ptrma_pool_take(&pool, PTRMA_SLOT_CONTROL, PTRMA_NEVER, &extra), 0);
	assert_ptr_equal(extra.data, data);
	pthread_join(thread, NULL);
}

static void another_slot_does_not_end_an_await(void **state)
{
	pthread_t thread;

	take_range(0, 2);
	thread = once_asleep(give_first);
	while (slots[0].data)
		assert_int_equal(ptrma_pool_await(&pool, slots[1], ptrma_deadline(10)),
				 -FI_ETIMEDOUT);
	pthread_join(thread, NULL);
}

static void *give_and_retake_first(void *arg)
{
	ptrma_lock(&lock);
	ptrma_pool_give(&pool, &slots[0]);
	take(&slots[0]);
	ptrma_unlock(&lock);
	return NULL;
}

static void an_await_ends_though_the_slot_is_retaken(void **state)
{
	struct ptrma_slot awaited;
	pthread_t thread;

	take_range(0, 1);
	awaited = slots[0];
	thread = once_asleep(give_and_retake_first);
	assert_int_equal(ptrma_pool_await(&pool, awaited, PTRMA_NEVER), 0);
	pthread_join(thread, NULL);
	assert_ptr_equal(slots[0].data, awaited.data);
	give(&slots[0]);
	assert_int_equal(ptrma_pool_await(&pool, awaited, PTRMA_NEVER), 0);
}

static void assert_dump(const char *expected)
{
	char text[256] = "";
	FILE *out = fmemopen(text, sizeof(text), "w");

	assert_non_null(out);
	ptrma_pool_dump(&pool, out);
	fclose(out);
	assert_string_equal(text, expected);
}

static void the_dump_shows_the_state(void **state)
{
	assert_dump("slot pool: size 262144, slots 0 of 10, free 0, high-water 0, map []\n");
	take_range(0, 5);
	give(&slots[1]);
	give(&slots[3]);
	assert_dump(
		"slot pool: size 262144, slots 8 of 10, free 5, high-water 5, map [#.#.#...]\n");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(grows_by_blocks_up_to_the_cap),
		TEST(reuses_before_it_grows),
		TEST(slots_are_aligned_and_apart),
		TEST(tuning_is_refused_once_used),
		TEST(data_leaves_the_reserve_to_control),
		TEST(early_and_late_registrars_get_each_block_once),
		TEST(a_detached_registrar_gets_no_more),
		TEST(a_failed_attach_is_undone),
		TEST(a_failed_growth_is_undone),
		TEST(a_double_give_is_caught),
		TEST(a_foreign_give_is_caught),
		TEST(waits_end_at_their_deadline),
		TEST(a_give_wakes_a_taker),
		TEST(another_slot_does_not_end_an_await),
		TEST(an_await_ends_though_the_slot_is_retaken),
		TEST(the_dump_shows_the_state),
	};

	return run_unit_tests(tests);
}
