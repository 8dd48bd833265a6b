/* SPDX-License-Identifier: MIT */
/* An operation on mapped memory completes within its call, and that wakes another thread. */
#include "../support/threads.h"
#include "../support/waiting.h"

#define LEAST_ROUNDS 20
#define HUNT_MS 25

struct fixture {
	struct node node;
	struct peer target;
	struct region region;
	struct source source;
	struct fid_wait *set;
	fi_addr_t addr;

	void (*sleep)(struct fixture *f);
	_Atomic uint64_t woken, last;
};

static void sleep_in_own_call(struct fixture *f)
{
	assert_true(source_wait(&f->source, -1));
}

static void sleep_in_fi_wait(struct fixture *f)
{
	while (!source_take(&f->source))
		assert_ok(fi_wait(f->set, -1));
}

static void sleep_in_poll(struct fixture *f)
{
	struct fid *fid = source_waitable(&f->source);

	while (!source_take(&f->source)) {
		if (!trywait(f->node.fabric, fid))
			await_readable(fid);
	}
}

static void sleep_on_condition(struct fixture *f)
{
	while (!source_take(&f->source))
		sleep_natively(f->node.fabric, source_waitable(&f->source));
}

static void sleep_again_and_again(void *arg)
{
	struct fixture *f = arg;

	do
		f->sleep(f);
	while (++f->woken != f->last);
}

/* The one endpoint that completes to the source. A counter's has no CQ. */
static struct fid_ep *open_endpoint(struct fixture *f)
{
	struct fid_ep *ep = f->source.ep;

	if (!ep) {
		ep = ep_open(&f->node, NULL, NULL);
		assert_ok(fi_ep_bind(ep, &f->source.cntr->fid, FI_WRITE));
		assert_ok(fi_enable(ep));
	}
	return ep;
}

static void put_and_await_waking(struct fixture *f, uint64_t round)
{
	static const uint64_t word;

	assert_ok(fi_write(f->source.ep, &word, 8, NULL, f->addr, 0, f->region.key,
			   context_of(round)));
	/* No call of this thread may make up for a lost wake-up. A nap would miss the race. */
	for (unsigned int spins = 0; f->woken <= round; spins++) {
		if (spins > 20000)
			nap();
	}
}

static void wake_many_times(struct fixture *f, enum kind kind, bool self)
{
	const struct config *route = &configs[self ? CONFIG_SELF : CONFIG_MAPPED];
	struct node own = { 0 };
	struct task sleeper;
	struct name name;
	uint64_t round;

	source_open(&f->source, &f->node, kind, f->set);
	own.ep = f->source.ep = open_endpoint(f);
	name = self ? name_of(own.ep) : f->target.name;
	f->addr = node_insert(&f->node, &name);
	f->woken = f->last = 0;

	task_start(&sleeper, sleep_again_and_again, f);
	for (round = 0; keep_hunting(round, LEAST_ROUNDS, HUNT_MS); round++) {
		/* The first round connects. Later ones race with the thread that falls asleep. */
		if (round == 1)
			task_await_sleep(&sleeper);
		else if (round % 2)
			jitter();
		put_and_await_waking(f, round);
	}
	task_await_sleep(&sleeper);
	f->last = round + 1;
	put_and_await_waking(f, round);
	task_join(&sleeper);

	assert_int_equal(ops_on(&own, route->link, route->paths), round + 1);
	source_close(&f->source);
}

static void check_waking(void (*sleep)(struct fixture *f))
{
	struct fixture f = { .sleep = sleep };
	struct peer self;

	partner_open(&f.target, NULL);
	whole_open(&f.node, NULL);
	peer_wrap(&self, &f.node);
	f.set = set_open(&f.node);
	for (unsigned int own = 0; own < 2; own++) {
		f.region = (struct region){ .len = 8, .memory = MEMORY_MAPPED };
		region_open(&f.region, own ? &self : &f.target);
		region_zero(&f.region);
		wake_many_times(&f, CQ, own);
		wake_many_times(&f, COUNTER, own);
		region_close(&f.region);
	}
	set_close(f.set);
	node_close(&f.node);
	peer_exit(&f.target);
}

static void in_cq_sread_and_cntr_wait(void)
{
	check_waking(sleep_in_own_call);
}

static void in_fi_wait(void)
{
	check_waking(sleep_in_fi_wait);
}

static void in_poll(void)
{
	check_waking(sleep_in_poll);
}

static void on_a_condition(void)
{
	check_waking(sleep_on_condition);
}

int main(int argc, char **argv)
{
	static const struct variant_test tests[] = {
		OVER(OWN_UNSPEC, in_cq_sread_and_cntr_wait),
		OVER(SET_UNSPEC, in_fi_wait),
		OVER(OWN_FD | SET_FD, in_poll),
		OVER(OWN_COND, on_a_condition),
	};

	return run_variants(argc, argv, tests, COUNT_OF(tests));
}
