/* SPDX-License-Identifier: MIT */
/* A close or an exit delivers the injects that were accepted, or says why it could not. */
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "../support/partner.h"

#define KEY 1
#define INJECTS ((size_t)1000)
#define PAST_TIMEOUT_MS 1500

struct fixture {
	struct node node;
	struct peer partner;
	fi_addr_t addr;
	struct fid_ep *sender; /* the endpoint, or a context of it */
	int signal;
	atomic_bool signalled;
};

static void fixture_open(struct fixture *f, bool scalable)
{
	setenv("FI_PTRMA_TIMEOUT", "1", 1);
	*f = (struct fixture){ 0 };
	partner_open(&f->partner, NULL);
	base_open(&f->node, &(struct base_opts){ .tx_ctx_cnt = scalable ? 2 : 0 });
	f->node.tx_cq = cq_open(&f->node);
	f->node.sends = node_counter(&f->node);
	if (scalable) {
		assert_ok(fi_scalable_ep(f->node.domain, f->node.info, &f->node.ep, NULL));
		assert_ok(fi_scalable_ep_bind(f->node.ep, &f->node.av->fid, 0));
		assert_ok(fi_enable(f->node.ep));
		assert_ok(fi_tx_context(f->node.ep, 1, NULL, &f->sender, NULL));
		assert_ok(fi_ep_bind(f->sender, &f->node.tx_cq->fid, FI_TRANSMIT));
	} else {
		f->sender = ep_open(&f->node, f->node.tx_cq, NULL);
	}
	assert_ok(fi_ep_bind(f->sender, &f->node.sends->fid, FI_SEND));
	assert_ok(fi_enable(f->sender));
	f->addr = node_insert(&f->node, &f->partner.name);
	assert_ok(fi_inject(f->sender, &(uint64_t){ 0 }, 8, f->addr));
	expect_count(f->node.sends, 1);
}

static void *signal_later(void *arg)
{
	struct fixture *f = arg;

	sleep_ms(PAST_TIMEOUT_MS);
	f->signalled = true;
	kill(f->partner.pid, f->signal);
	return NULL;
}

static int close_while_stopped(struct fixture *f, int signal)
{
	pthread_t thread;
	int ret;

	peer_stop(&f->partner);
	for (uint64_t value = 1; value <= INJECTS; value++)
		assert_ok(fi_inject(f->sender, &value, 8, f->addr));
	f->signal = signal;
	assert_int_equal(pthread_create(&thread, NULL, signal_later, f), 0);
	ret = fi_close(&f->sender->fid);
	assert_true(f->signalled);
	pthread_join(thread, NULL);
	return ret;
}

static void check_stopped_peer(bool scalable)
{
	struct fixture f;

	fixture_open(&f, scalable);
	assert_ok(close_while_stopped(&f, SIGCONT));
	assert_int_equal(fi_cntr_read(f.node.sends), 1 + INJECTS);
	for (uint64_t value = 0; value <= INJECTS; value++)
		assert_int_equal(partner_receive(&f.partner), value);
	node_close(&f.node);
	peer_exit(&f.partner);
}

static void check_killed_peer(bool scalable)
{
	struct fixture f;

	fixture_open(&f, scalable);
	assert_ok(close_while_stopped(&f, SIGKILL));
	assert_logged("the peer died");
	assert_int_equal(fi_cntr_readerr(f.node.sends), INJECTS);
	node_close(&f.node);
	peer_kill(&f.partner);
}

static void an_endpoint_waits_for_a_stopped_peer(void)
{
	check_stopped_peer(false);
}

static void a_context_waits_for_a_stopped_peer(void)
{
	check_stopped_peer(true);
}

static void an_endpoint_tells_of_a_killed_peer(void)
{
	check_killed_peer(false);
}

static void a_context_tells_of_a_killed_peer(void)
{
	check_killed_peer(true);
}

static void an_inject_behind_an_unmatched_send_is_given_up(void)
{
	static char large[MIB];
	struct fixture f;
	struct iovec word = { large, 8 };

	fixture_open(&f, false);
	assert_ok(fi_send(f.sender, large, sizeof(large), NULL, f.addr, NULL));
	assert_ok(fi_sendmsg(f.sender, &(struct fi_msg){ &word, NULL, 1, f.addr, NULL, 0 },
			     FI_INJECT | FI_FENCE));
	assert_returns(fi_close(&f.sender->fid), -FI_ETIMEDOUT);
	node_close(&f.node);
	peer_exit(&f.partner);
}

static void do_inject_words_and_exit(struct node *node, void *arg)
{
	for (uint64_t value = 1; value <= INJECTS; value++)
		assert_ok(fi_inject(node->ep, &value, 8, 0));
	exit(EXIT_SUCCESS);
}

static void do_learn(struct node *node, void *name)
{
	assert_int_equal(node_insert(node, name), 0);
}

static void an_exit_waits_for_a_stopped_peer(void)
{
	struct peer sender, receiver;

	setenv("FI_PTRMA_TIMEOUT", "1", 1);
	partner_open(&sender, NULL);
	partner_open(&receiver, NULL);
	peer_call(&sender, do_learn, &receiver.name, sizeof(receiver.name));
	partner_send(&sender, 0, 0);
	peer_stop(&receiver);
	peer_start(&sender, do_inject_words_and_exit, NULL, 0);
	sleep_ms(PAST_TIMEOUT_MS);
	assert_int_equal(waitpid(sender.pid, NULL, WNOHANG), 0);
	peer_continue(&receiver);
	assert_child_succeeds(sender.pid);
	for (uint64_t value = 0; value <= INJECTS; value++)
		assert_int_equal(partner_receive(&receiver), value);
	peer_exit(&receiver);
}

struct late_sender {
	struct fid_ep *ep;
	pid_t receiver;
};

static void *inject_during_the_exit(void *arg)
{
	const struct late_sender *late = arg;
	uint64_t value = 1;

	/* Far too slowly to fill the queue. */
	while (!fi_inject(late->ep, &value, 8, 0))
		sleep_ms(100);
	kill(late->receiver, SIGCONT);
	return NULL;
}

static void do_exit_beside_a_thread(struct node *node, void *receiver)
{
	static struct late_sender late;
	pthread_t thread;

	late = (struct late_sender){ node->ep, *(pid_t *)receiver };
	assert_ok(fi_inject(node->ep, &(uint64_t){ 1 }, 8, 0));
	assert_int_equal(pthread_create(&thread, NULL, inject_during_the_exit, &late), 0);
	pthread_detach(thread);
	exit(EXIT_SUCCESS);
}

/* Or a thread that goes on injecting could keep the exit waiting for ever. */
static void an_exit_accepts_no_more_injects(void)
{
	struct peer sender, receiver;

	partner_open(&sender, NULL);
	partner_open(&receiver, NULL);
	peer_call(&sender, do_learn, &receiver.name, sizeof(receiver.name));
	partner_send(&sender, 0, 0);
	peer_stop(&receiver);
	peer_start(&sender, do_exit_beside_a_thread, &receiver.pid, sizeof(receiver.pid));
	assert_child_succeeds(sender.pid);
	for (uint64_t value = 0; value <= 1; value++)
		assert_int_equal(partner_receive(&receiver), value);
	peer_exit(&receiver);
}

static void inject_cq_data(struct node *from, fi_addr_t to, uint64_t first, uint64_t end)
{
	for (uint64_t data = first; data < end; data++) {
		ssize_t ret;

		/* On one host, the origin learns that the CQ is full only once the target looks. */
		if (data == CQ_DEPTH) {
			while ((ret = fi_write(from->ep, NULL, 0, NULL, to, 0, ~KEY, NULL)) ==
			       -FI_EAGAIN)
				;
			assert_ok(ret);
			await(from, 1);
		}
		while ((ret = fi_inject_writedata(from->ep, &data, 8, data, to, 0, KEY)) ==
		       -FI_EAGAIN)
			;
		assert_ok(ret);
	}
}

/* Each has filled the other's CQ, and neither reads its own before the close. */
static void a_close_gets_past_a_full_cq(void)
{
	static uint64_t words[2];
	struct node nodes[2];
	struct fid_mr *mrs[2];
	fi_addr_t addrs[2];

	for (int i = 0; i < 2; i++) {
		whole_open(&nodes[i], NULL);
		mrs[i] = word_register(&nodes[i], &words[i], KEY);
	}
	for (int i = 0; i < 2; i++) {
		struct name name = name_of(nodes[!i].ep);

		addrs[i] = node_insert(&nodes[i], &name);
		inject_cq_data(&nodes[i], addrs[i], 0, CQ_DEPTH + INJECTS);
	}
	CLOSE(nodes[0].ep);
	nodes[0].ep = NULL;
	for (uint64_t data = 0; data < CQ_DEPTH + INJECTS; data++)
		assert_int_equal(expect_entry(nodes[1].rx_cq, NULL, 0).data, data);
	/* The other's last ones had no room, and their target is gone. */
	for (size_t i = 0; i < INJECTS; i++) {
		struct fi_cq_err_entry entry;

		assert_true(cq_next(nodes[1].tx_cq, &entry) > 0);
	}
	for (int i = 0; i < 2; i++) {
		CLOSE(mrs[i]);
		node_close(&nodes[i]);
	}
}

/* The target's domain is the older, and so is the first to finish. */
static void do_inject_and_exit(struct node *node, void *arg)
{
	static uint64_t word;
	static struct node target, origin;
	struct name name;

	whole_open(&target, NULL);
	whole_open(&origin, NULL);
	word_register(&target, &word, KEY);
	name = name_of(target.ep);
	inject_cq_data(&origin, node_insert(&origin, &name), 0, CQ_DEPTH + INJECTS);
	exit(EXIT_SUCCESS);
}

static void at_exit_a_domain_serves_until_the_others_have_delivered(void)
{
	struct peer process;

	peer_fork(&process);
	peer_start(&process, do_inject_and_exit, NULL, 0);
	assert_child_succeeds(process.pid);
	assert_int_equal(log_count("inject"), 0);
}

static sigjmp_buf faulted;

static void on_fault(int signal)
{
	siglongjmp(faulted, 1);
}

/* The fault leaves the target's domain locked, as does a signal whose handler calls exit(). */
static void do_exit_from_within_a_domain(struct node *node, void *arg)
{
	static struct node origin, target;
	static fi_addr_t addr;
	void *forbidden = mmap(NULL, 8, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct name name;

	whole_open(&origin, NULL);
	whole_open(&target, NULL);
	name = name_of(target.ep);
	addr = node_insert(&origin, &name);
	assert_ok(fi_recv(target.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
	assert_ok(fi_send(origin.ep, NULL, 0, NULL, addr, NULL));
	expect_entry(origin.tx_cq, NULL, 0);
	signal(SIGSEGV, on_fault);
	if (!sigsetjmp(faulted, 1)) {
		fi_cq_read(target.rx_cq, forbidden, 1);
		exit(EXIT_FAILURE);
	}
	assert_ok(fi_inject(origin.ep, &addr, sizeof(addr), addr));
	exit(EXIT_SUCCESS);
}

static void an_exit_gives_up_if_a_domain_cannot_serve(void)
{
	struct peer process;

	setenv("FI_PTRMA_TIMEOUT", "1", 1);
	peer_fork(&process);
	peer_start(&process, do_exit_from_within_a_domain, NULL, 0);
	assert_child_succeeds(process.pid);
}

int main(int argc, char **argv)
{
	static const struct variant_test tests[] = {
		OVER(LINKS, an_endpoint_waits_for_a_stopped_peer),
		OVER(LINKS, a_context_waits_for_a_stopped_peer),
		OVER(LINKS, an_endpoint_tells_of_a_killed_peer),
		OVER(LINKS, a_context_tells_of_a_killed_peer),
		OVER(ONCE, an_inject_behind_an_unmatched_send_is_given_up),
		OVER(LINKS, an_exit_waits_for_a_stopped_peer),
		OVER(ONCE, an_exit_accepts_no_more_injects),
		OVER(LINKS, a_close_gets_past_a_full_cq),
		OVER(LINKS, at_exit_a_domain_serves_until_the_others_have_delivered),
		OVER(ONCE, an_exit_gives_up_if_a_domain_cannot_serve),
	};

	return run_variants(argc, argv, tests, COUNT_OF(tests));
}
