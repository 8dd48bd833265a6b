/* SPDX-License-Identifier: MIT */
/*
 * A distributed hash table that counts keys. Each rank's window holds a part of the table, which
 * the others update under its exclusive lock and search under its shared lock. The owner of a
 * part does nothing for them.
 *
 * usage: hash_table [RANKS]
 */
#include <stdio.h>

#include "ranks.h"

#define WINDOW_KEY 1
#define SLOTS 512 /* in each part; more than KEYS, so that a search always ends */
#define KEYS 300

struct slot {
	uint64_t key; /* 0: free */
	uint64_t count;
};

static struct fid_ptrma_win *win;

static uint64_t hash(uint64_t key)
{
	return key * 0x9e3779b97f4a7c15 >> 32;
}

static fi_addr_t owner_of(uint64_t key)
{
	return hash(key) / SLOTS % ranks;
}

/* Under the owner's lock: reads the key's slot, or the free one for it, and returns its offset. */
static uint64_t find(uint64_t key, struct slot *slot)
{
	fi_addr_t owner = owner_of(key);

	for (uint64_t index = hash(key);; index++) {
		uint64_t offset = index % SLOTS * sizeof(*slot);

		CHECK(fi_read(ep, slot, sizeof(*slot), NULL, owner, offset, WINDOW_KEY, NULL));
		CHECK(fi_ptrma_flush(win, owner, 0, NULL));
		if (!slot->key || slot->key == key)
			return offset;
	}
}

/* A plain get and a plain put: the lock is what makes the two atomic. */
static void add(uint64_t key, uint64_t amount)
{
	fi_addr_t owner = owner_of(key);
	struct slot slot;
	uint64_t offset;

	CHECK(fi_ptrma_lock(win, owner, FI_PTRMA_EXCLUSIVE, NULL));
	offset = find(key, &slot);
	slot.key = key;
	slot.count += amount;
	CHECK(fi_write(ep, &slot, sizeof(slot), NULL, owner, offset, WINDOW_KEY, NULL));
	CHECK(fi_ptrma_unlock(win, owner, 0, NULL));
}

static uint64_t look_up(uint64_t key)
{
	fi_addr_t owner = owner_of(key);
	struct slot slot;

	CHECK(fi_ptrma_lock(win, owner, FI_PTRMA_SHARED, NULL));
	find(key, &slot);
	CHECK(fi_ptrma_unlock(win, owner, 0, NULL));
	return slot.count;
}

static void count_keys(void)
{
	win = open_window(WINDOW_KEY, SLOTS * sizeof(struct slot));

	/* Every rank adds k to key k, and reads it back while the others are still writing. */
	for (uint64_t key = 1; key <= KEYS; key++) {
		uint64_t count;

		add(key, key);
		count = look_up(key);
		if (count < key || count % key)
			die("look_up", "a count is not a sum of whole updates");
	}
	barrier();

	for (uint64_t key = 1; key <= KEYS; key++) {
		if (look_up(key) != key * ranks)
			die("look_up", "an update was lost");
	}
	if (look_up(KEYS + 1))
		die("look_up", "a key that nobody added has a count");

	close_window(win);
	if (!rank)
		printf("%zu ranks updated %d keys, and every count is right\n", ranks, KEYS);
}

int main(int argc, char **argv)
{
	return run_ranks(argc, argv, count_keys);
}
