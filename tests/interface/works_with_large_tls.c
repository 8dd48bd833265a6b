/* SPDX-License-Identifier: MIT */
/* ptrma's threads have room to run in a program with more thread-local data than a stack holds. */
#include <pthread.h>

#include "../support/partner.h"

/* As Fortran's threadprivate arrays. Past `ulimit -s`, glibc leaves a thread a few KiB. */
static _Thread_local volatile char scratch[12 * MIB];

static void threads_serve_and_signal(void)
{
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_MUTEX_COND };
	struct node origin, target;
	struct fi_mutex_cond wait;
	uint64_t word = 41, one = 1, fetched = 0;
	struct fid_mr *mr;
	fi_addr_t addr;

	scratch[0] = 1;
	whole_open(&target, NULL);
	mr = word_register(&target, &word, 1);
	base_open(&origin, NULL);
	assert_ok(fi_cq_open(origin.domain, &attr, &origin.tx_cq, NULL));
	assert_ok(fi_control(&origin.tx_cq->fid, FI_GETWAIT, &wait));
	base_finish(&origin);
	addr = node_insert(&origin, &target.name);

	/* The log needs much stack, and the progress thread writes to it of this failure. */
	pthread_mutex_lock(wait.mutex);
	assert_ok(fi_write(origin.ep, &one, sizeof(one), NULL, addr, 0, 2, NULL));
	while (!fi_trywait(origin.fabric, &(struct fid *){ &origin.tx_cq->fid }, 1))
		pthread_cond_wait(wait.cond, wait.mutex);
	pthread_mutex_unlock(wait.mutex);
	await_entry(&origin, NULL, FI_ENOKEY);
	assert_ok(fi_fetch_atomic(origin.ep, &one, 1, NULL, &fetched, NULL, addr, 0, 1, FI_UINT64,
				  FI_SUM, NULL));
	await(&origin, 1);
	CLOSE(mr);
	assert_true(fetched == 41 && word == 42);
	node_close(&origin);
	node_close(&target);
}

int main(int argc, char **argv)
{
	static const struct variant_test tests[] = {
		OVER(LINKS, threads_serve_and_signal),
	};

	return run_variants(argc, argv, tests, COUNT_OF(tests));
}
