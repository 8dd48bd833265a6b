/* SPDX-License-Identifier: MIT */
/* The extension and triggers work under FI_HOOK, where the objects that we hold are the hook's. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../support/triggered.h"

#define KEY 7

/* The debug hook takes no other threading model, and has no blocking calls. */
static void hooked_open(struct node *node)
{
	Dl_info owner;

	node_open(node, &(struct node_opts){ .threading = FI_THREAD_DOMAIN, .selective = true });
	assert_true(dladdr(node->domain->fid.ops, &owner));
	if (!strstr(owner.dli_fname, "libfabric")) {
		node_close(node);
		skip_test("this libfabric lacks the hook");
	}
}

static void extension_works(void)
{
	struct fi_ptrma_win_attr attr = { .size = sizeof(attr), .key = KEY, .len = 8 };
	struct fid_ptrma_win *adopted, *allocated;
	struct node origin, target;
	uint64_t value = 42, fetched = 0;
	struct fi_cq_err_entry entry;
	struct fid_mr *mr;
	char text[8];
	void *base;

	hooked_open(&origin);
	hooked_open(&target);
	for (int i = 0; i < 2; i++) {
		node_insert(i ? &target : &origin, &origin.name);
		node_insert(i ? &target : &origin, &target.name);
	}
	assert_returns(fi_ptrma_setting_error(origin.fabric, text, sizeof(text)), -FI_ENOMSG);
	assert_ok(fi_ptrma_win_open(origin.ep, &attr, &allocated, NULL));
	assert_ok(fi_ptrma_mem_alloc(target.domain, sizeof(value), &base));
	mr = word_register(&target, base, KEY);
	attr = (struct fi_ptrma_win_attr){ .size = sizeof(attr), .mr = mr };
	assert_returns(fi_ptrma_win_open(origin.ep, &attr, &adopted, NULL), -FI_EDOMAIN);
	assert_ok(fi_ptrma_win_open(target.ep, &attr, &adopted, NULL));
	assert_ptr_equal(fi_ptrma_win_base(adopted), base);

	assert_ok(fi_ptrma_lock(allocated, 1, FI_PTRMA_EXCLUSIVE, NULL));
	assert_ok(fi_write(origin.ep, &value, sizeof(value), NULL, 1, 0, KEY, NULL));
	assert_ok(fi_ptrma_transfer(
		allocated,
		&(struct fi_ptrma_msg){
			.kind = FI_PTRMA_GET,
			.target = 1,
			.pieces = &(struct fi_ptrma_piece){ .len = 8, .result = &fetched },
			.count = 1 },
		0));
	assert_ok(fi_ptrma_unlock(allocated, 1, FI_PTRMA_ASYNC, &value));
	assert_ok(cq_poll(origin.tx_cq, &entry));
	assert_ptr_equal(entry.op_context, &value);
	assert_int_equal(fetched, value);
	assert_true(ops_on(&origin, "shm", NULL) >= 2);

	CLOSE(allocated);
	CLOSE(adopted);
	assert_returns(fi_ptrma_mem_free(target.domain, base), -FI_EBUSY);
	CLOSE(mr);
	assert_ok(fi_ptrma_mem_free(target.domain, base));
	node_close(&origin);
	node_close(&target);
}

static void triggers_and_deferred_work_start(void)
{
	struct work triggered, queued, flushed;
	struct rig rig;

	if (strstr(getenv("FI_HOOK"), "debug"))
		skip_test("this hook replaces the context that holds the trigger");
	hooked_open(&rig.node);
	node_close(&rig.node);
	rig_open(&rig);
	work_init(&triggered, &rig, FI_OP_WRITE, FI_COMPLETION);
	work_supply(&triggered, &rig);
	assert_ok(work_trigger(&triggered, rig.gate, 1));
	rig_knock(&rig);
	work_expect_entry(&triggered, &rig, &triggered.trigger, 0);
	work_check(&triggered, &rig);

	work_init(&queued, &rig, FI_OP_ATOMIC, 0);
	queued.deferred.completion_cntr = rig.spare;
	work_supply(&queued, &rig);
	assert_ok(work_queue(&queued, &rig, rig.gate, 2));
	rig_knock(&rig);
	expect_count(rig.spare, 1);
	work_check(&queued, &rig);

	work_init(&flushed, &rig, FI_OP_WRITE, 0);
	assert_ok(work_queue(&flushed, &rig, rig.gate, 3));
	assert_ok(fi_control(&rig.node.domain->fid, FI_FLUSH_WORK, rig.gate));
	assert_returns(fi_control(&rig.node.domain->fid, FI_CANCEL_WORK, &flushed.deferred),
		       -FI_ENOENT);
	rig_close(&rig);
}

int main(int argc, char **argv)
{
	static const char *const hooks[] = { "noop", "perf", "debug", "trace", "noop;noop" };
	static const struct variant_test tests[] = {
		OVER(ONCE, extension_works),
		OVER(ONCE, triggers_and_deferred_work_start),
	};
	bool failed = false;

	/* libfabric reads the variable once in a process. */
	for (size_t i = 0; i < COUNT_OF(hooks); i++) {
		int status;
		pid_t pid;

		fprintf(stderr, "FI_HOOK=%s\n", hooks[i]);
		setenv("FI_HOOK", hooks[i], 1);
		pid = fork();
		if (!pid)
			return run_variants(argc, argv, tests, COUNT_OF(tests));
		failed |= pid < 0 || waitpid(pid, &status, 0) != pid || status;
	}
	return failed;
}
