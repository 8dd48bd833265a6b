/* SPDX-License-Identifier: MIT */
#include "util/pool.h"

#include "util/log.h"
#include "util/memory.h"

#include <stdlib.h>
#include <sys/mman.h>

#define BLOCK_BYTES PTRMA_MIB
#define NO_SLOT UINT32_MAX

/* Kept apart from the slots, which a device or a stray write may overwrite. */
struct ptrma_slot_state {
	uint32_t next_free;
	uint32_t turns; /* takes plus gives: odd while taken */
};

void ptrma_pool_init(struct ptrma_pool *pool, struct ptrma_lock *lock)
{
	*pool = (struct ptrma_pool){ .lock = lock, .first_free = NO_SLOT };
	ptrma_list_init(&pool->registrars);
}

static size_t block_count(const struct ptrma_pool *pool)
{
	return pool->slots ? (pool->slots - 1) / pool->block_slots + 1 : 0;
}

/* The last block is short if the cap is no multiple of a block. */
static uint32_t slots_in_block(const struct ptrma_pool *pool, size_t block)
{
	return (uint32_t)ptrma_min(pool->block_slots, pool->cap - block * pool->block_slots);
}

static size_t block_len(const struct ptrma_pool *pool, size_t block)
{
	return ptrma_round_up(slots_in_block(pool, block) * pool->stride, ptrma_page_size());
}

static char *slot_data(const struct ptrma_pool *pool, uint32_t index)
{
	return pool->blocks[index / pool->block_slots] + index % pool->block_slots * pool->stride;
}

void ptrma_pool_destroy(struct ptrma_pool *pool)
{
	for (size_t block = 0; block < block_count(pool); block++)
		munmap(pool->blocks[block], block_len(pool, block));
	free(pool->blocks);
	free(pool->states);
}

int ptrma_pool_tune(struct ptrma_pool *pool, size_t slot_size, uint32_t count, size_t align)
{
	if (pool->slots)
		return PTRMA_FAIL(FI_EBUSY, DOMAIN, "the slot pool is in use and cannot be tuned");
	pool->slot_size = slot_size;
	pool->align = align;
	pool->stride = ptrma_round_up(slot_size, align);
	pool->cap = count;
	pool->reserve = (uint32_t)ptrma_max(1, count / 8);
	pool->block_slots = (uint32_t)ptrma_max(1, BLOCK_BYTES / pool->stride);
	return 0;
}

static int register_block(struct ptrma_pool *pool, struct ptrma_registrar *registrar, size_t block)
{
	return registrar->add(registrar, block, pool->blocks[block], block_len(pool, block));
}

int ptrma_pool_attach(struct ptrma_pool *pool, struct ptrma_registrar *registrar)
{
	for (size_t block = 0; block < block_count(pool); block++) {
		int ret = register_block(pool, registrar, block);

		if (ret) {
			while (block--)
				registrar->remove(registrar, block);
			return ret;
		}
	}
	ptrma_list_append(&pool->registrars, &registrar->node);
	return 0;
}

void ptrma_pool_detach(struct ptrma_pool *pool, struct ptrma_registrar *registrar)
{
	for (size_t block = 0; block < block_count(pool); block++)
		registrar->remove(registrar, block);
	ptrma_list_remove(&registrar->node);
}

static int register_everywhere(struct ptrma_pool *pool, size_t block)
{
	struct ptrma_registrar *registrar, *earlier;

	ptrma_list_for_each (&pool->registrars, registrar, node) {
		int ret = register_block(pool, registrar, block);

		if (!ret)
			continue;
		ptrma_list_for_each (&pool->registrars, earlier, node) {
			if (earlier == registrar)
				break;
			earlier->remove(earlier, block);
		}
		return ret;
	}
	return 0;
}

static int grow(struct ptrma_pool *pool)
{
	size_t block = block_count(pool);
	uint32_t count = slots_in_block(pool, block);
	struct ptrma_slot_state *states;
	char **blocks;
	int ret;

	blocks = realloc(pool->blocks, (block + 1) * sizeof(*blocks));
	if (blocks)
		pool->blocks = blocks;
	states = realloc(pool->states, (pool->slots + count) * sizeof(*states));
	if (states)
		pool->states = states;
	if (!blocks || !states ||
	    !(blocks[block] = ptrma_map_aligned(block_len(pool, block), pool->align,
						PROT_READ | PROT_WRITE)))
		return PTRMA_FAIL(FI_ENOMEM, DOMAIN, "no memory to grow the slot pool");
	ret = register_everywhere(pool, block);
	if (ret) {
		munmap(blocks[block], block_len(pool, block));
		return ret;
	}
	for (uint32_t index = pool->slots + count; index-- > pool->slots;) {
		states[index] = (struct ptrma_slot_state){ .next_free = pool->first_free };
		pool->first_free = index;
	}
	pool->slots += count;
	return 0;
}

int ptrma_pool_provide(struct ptrma_pool *pool, uint32_t count)
{
	int ret = 0;

	while (!ret && pool->slots - pool->used < count && pool->slots < pool->cap)
		ret = grow(pool);
	return ret;
}

int ptrma_pool_take(struct ptrma_pool *pool, enum ptrma_slot_class class, uint64_t deadline,
		    struct ptrma_slot *slot)
{
	uint32_t limit = pool->cap - (class == PTRMA_SLOT_DATA ? pool->reserve : 0);

	while (pool->used >= limit) {
		if (!deadline)
			return -FI_EAGAIN;
		if (!ptrma_cond_wait(&pool->given, pool->lock, deadline))
			return -FI_ETIMEDOUT;
	}
	if (pool->first_free == NO_SLOT) {
		int ret = grow(pool);

		if (ret)
			return ret;
	}
	slot->index = pool->first_free;
	slot->data = slot_data(pool, slot->index);
	pool->first_free = pool->states[slot->index].next_free;
	pool->states[slot->index].turns++;
	if (++pool->used > pool->high_water)
		pool->high_water = pool->used;
	return 0;
}

static bool is_taken(const struct ptrma_pool *pool, const struct ptrma_slot *slot)
{
	return slot->index < pool->slots && slot->data == slot_data(pool, slot->index) &&
	       (pool->states[slot->index].turns & 1);
}

int ptrma_pool_give(struct ptrma_pool *pool, struct ptrma_slot *slot)
{
	if (!is_taken(pool, slot))
		return PTRMA_FAIL(FI_EINVAL, DOMAIN,
				  "slot %u is given twice or is not of this pool", slot->index);
	pool->states[slot->index].turns++;
	pool->states[slot->index].next_free = pool->first_free;
	pool->first_free = slot->index;
	pool->used--;
	slot->data = NULL;
	ptrma_cond_wake(&pool->given);
	return 0;
}

int ptrma_pool_await(struct ptrma_pool *pool, struct ptrma_slot slot, uint64_t deadline)
{
	uint32_t turns;

	if (!is_taken(pool, &slot))
		return 0;
	turns = pool->states[slot.index].turns;
	while (pool->states[slot.index].turns == turns) {
		if (!ptrma_cond_wait(&pool->given, pool->lock, deadline))
			return -FI_ETIMEDOUT;
	}
	return 0;
}

void ptrma_pool_dump(const struct ptrma_pool *pool, FILE *out)
{
	fprintf(out, "slot pool: size %zu, slots %u of %u, free %u, high-water %u, map [",
		pool->slot_size, pool->slots, pool->cap, pool->slots - pool->used,
		pool->high_water);
	for (uint32_t index = 0; index < pool->slots; index++)
		fputc(pool->states[index].turns & 1 ? '#' : '.', out);
	fputs("]\n", out);
}
