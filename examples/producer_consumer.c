/* SPDX-License-Identifier: MIT */
/*
 * Rank 0 produces blocks, and writes each into every other rank's memory with fi_writedata. The CQ
 * data says which block it is. A consumer computes on one block while the next arrive, and sleeps
 * only when it has run out. An entry is never there before its block.
 *
 * usage: producer_consumer [RANKS]
 */
#include "ranks.h"

#include <inttypes.h>
#include <stdio.h>

#define BLOCKS 32
#define WORDS 8192
#define KEY 1

static uint64_t blocks[BLOCKS][WORDS];

static void produce(void)
{
	struct fi_cq_data_entry entry;

	for (uint64_t block = 0; block < BLOCKS; block++) {
		for (size_t i = 0; i < WORDS; i++)
			blocks[block][i] = block * WORDS + i;
		for (fi_addr_t consumer = 1; consumer < ranks; consumer++)
			CHECK(fi_writedata(ep, blocks[block], sizeof(*blocks), NULL, block,
					   consumer, block * sizeof(*blocks), KEY, NULL));
		for (size_t done = 1; done < ranks; done++)
			CHECK(fi_cq_sread(cq, &entry, 1, NULL, -1));
	}
}

static void consume(void)
{
	const uint64_t count = (uint64_t)BLOCKS * WORDS;
	struct fi_cq_data_entry entry;
	uint64_t sum = 0;

	for (int left = BLOCKS; left; left--) {
		CHECK(fi_cq_sread(cq, &entry, 1, NULL, -1));
		for (size_t i = 0; i < WORDS; i++)
			sum += blocks[entry.data][i];
	}
	if (sum != count * (count - 1) / 2)
		die("consume", "the sum is wrong");
	printf("rank %zu has added %d blocks up to %" PRIu64 "\n", rank, BLOCKS, sum);
}

static void body(void)
{
	struct fid_mr *mr;

	/* From here on, each operation writes a completion. */
	CHECK(fi_control(&ep->fid, FI_SETOPSFLAG, &(uint64_t){ FI_TRANSMIT | FI_COMPLETION }));
	CHECK(fi_mr_reg(domain, blocks, sizeof(blocks), FI_REMOTE_WRITE, 0, KEY, 0, &mr, NULL));
	barrier();
	if (rank)
		consume();
	else
		produce();
	barrier();
	CHECK(fi_close(&mr->fid));
}

int main(int argc, char **argv)
{
	return run_ranks(argc, argv, body);
}
