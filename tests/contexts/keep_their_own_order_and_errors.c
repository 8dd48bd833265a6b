/* SPDX-License-Identifier: MIT */
/* The frames of several contexts' long operations lie among each other on one connection. */
#include <stdlib.h>

#include "sides.h"

#define UNKNOWN_KEY 3

/* The target drops the rest of a refused operation, whose frames lie among the other's. */
static void error_fails_nothing_on_another_context(void)
{
	uint8_t *good = malloc(LONG), *refused = malloc(LONG);

	sides_open();
	for (size_t round = 0; round < ROUNDS; round++) {
		write_long(1, noise + round, KEY);
		write_long(0, noise, UNKNOWN_KEY);
		read_long(0, refused, UNKNOWN_KEY);
		assert_ok(write_word(2, TARGET, round, 0));
		assert_ok(fi_write(tx[0].ep, noise, LONG, NULL, TARGET, CONTEXTS * PART - 8, KEY,
				   NULL));
		assert_ok(fi_send(tx[0].ep, noise, MESSAGE, NULL, rx_addr(CONTEXTS), NULL));
		read_long(1, good, KEY);

		assert_fails(&tx[0], FI_ENOKEY);
		assert_fails(&tx[0], FI_ENOKEY);
		assert_fails(&tx[0], FI_EFAULT);
		assert_fails(&tx[0], FI_ENOCQ);
		assert_completes(&tx[1], 2);
		assert_completes(&tx[2], 1);
		assert_bytes(good, noise + round, LONG);
		assert_int_equal(word_of(2), round);
	}
	free(good);
	free(refused);
	sides_close();
}

/* One context's round. Each operation overlaps the one before it, and so shows their order. */
struct transfers {
	const uint8_t *first, *second;
	uint8_t read_first[LONG], read_second[LONG], received[2][MESSAGE];
};

#define STEPS 8

static void post_step(size_t index, size_t step, struct transfers *t)
{
	switch (step) {
	case 0:
	case 3:
		write_long(index, step ? t->second : t->first, KEY);
		break;
	case 1:
	case 6:
		read_long(index, step == 1 ? t->read_first : t->read_second, KEY);
		break;
	case 2:
	case 5:
		assert_ok(fi_send(tx[index].ep, step == 2 ? t->first : t->second, MESSAGE, NULL,
				  rx_addr(index), NULL));
		break;
	default:
		assert_ok(write_word(index, TARGET, step, 0));
	}
}

static void check_transfers(size_t index, struct transfers *t)
{
	assert_completes(&tx[index], STEPS);
	assert_completes(&rx[index], 2);
	assert_bytes(t->read_first, t->first, LONG);
	assert_int_equal(load_u64(t->read_second), 4);
	assert_bytes(t->read_second + 8, t->second + 8, LONG - 8);
	assert_bytes(t->received[0], t->first, MESSAGE);
	assert_bytes(t->received[1], t->second, MESSAGE);
}

static void post_receives(size_t index, size_t round, struct transfers *t)
{
	t->first = noise + 2 * (round * CONTEXTS + index);
	t->second = t->first + 1;
	for (size_t i = 0; i < 2; i++)
		assert_ok(
			fi_recv(rx[index].ep, t->received[i], MESSAGE, NULL, FI_ADDR_UNSPEC, NULL));
}

static void transfer_in_a_thread(size_t index, void *arg)
{
	struct transfers *t = (struct transfers *)arg + index;

	for (size_t round = ROUNDS; round < 2 * ROUNDS; round++) {
		post_receives(index, round, t);
		for (size_t step = 0; step < STEPS; step++)
			post_step(index, step, t);
		check_transfers(index, t);
	}
}

static void long_operations_arrive_whole_and_in_each_contexts_order(void)
{
	struct transfers *all = malloc(CONTEXTS * sizeof(*all));

	sides_open();
	for (size_t round = 0; round < ROUNDS; round++) {
		for (size_t i = 0; i < CONTEXTS; i++)
			post_receives(i, round, &all[i]);
		for (size_t i = 0; i < (size_t)CONTEXTS * STEPS; i++)
			post_step(i % CONTEXTS, i / CONTEXTS, &all[i % CONTEXTS]);
		for (size_t i = 0; i < CONTEXTS; i++)
			check_transfers(i, &all[i]);
	}
	threads_run(CONTEXTS, transfer_in_a_thread, all);
	free(all);
	sides_close();
}

int main(int argc, char **argv)
{
	static const struct link_test tests[] = {
		OVER(REMOTE, error_fails_nothing_on_another_context),
		OVER(REMOTE, long_operations_arrive_whole_and_in_each_contexts_order),
	};

	return run_over_links(argc, argv, tests, COUNT_OF(tests));
}
