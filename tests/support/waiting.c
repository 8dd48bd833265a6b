/* SPDX-License-Identifier: MIT */
#include "waiting.h"

#include <poll.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "process.h"

/* context_of() has no more. */
#define CONTEXTS (1 << 20)
/* About what a wake-up takes. */
#define JITTER_NS 60000

struct fid_wait *set_open(struct node *node)
{
	struct fi_wait_attr attr = { .wait_obj = wait_obj };
	struct fid_wait *set = NULL;

	if (in_set)
		assert_ok(fi_wait_open(node->fabric, &attr, &set));
	return set;
}

void set_close(struct fid_wait *set)
{
	if (set)
		CLOSE(set);
}

static void open_cq(struct source *source, struct node *node, enum fi_wait_obj type)
{
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_TAGGED,
				   .wait_obj = type,
				   .wait_set = source->set };
	struct name name;

	assert_ok(fi_cq_open(node->domain, &attr, &source->cq, source));
	source->fid = &source->cq->fid;
	source->ep = ep_open(node, source->cq, source->cq);
	assert_ok(fi_enable(source->ep));
	name = name_of(source->ep);
	source->self = node_insert(node, &name);
}

void source_open(struct source *source, struct node *node, enum kind kind, struct fid_wait *set)
{
	enum fi_wait_obj type = set ? FI_WAIT_SET : wait_obj;
	struct fi_cntr_attr cntr_attr = { .wait_obj = type, .wait_set = set };
	struct fi_eq_attr eq_attr = { .flags = FI_WRITE, .wait_obj = type, .wait_set = set };

	*source = (struct source){ .kind = kind, .fabric = node->fabric, .set = set };
	if (kind == CQ) {
		open_cq(source, node, type);
	} else if (kind == COUNTER) {
		assert_ok(fi_cntr_open(node->domain, &cntr_attr, &source->cntr, source));
		source->fid = &source->cntr->fid;
	} else {
		assert_ok(fi_eq_open(node->fabric, &eq_attr, &source->eq, source));
		source->fid = &source->eq->fid;
	}
}

void source_close(struct source *source)
{
	if (source->ep)
		CLOSE(source->ep);
	assert_ok(fi_close(source->fid));
}

struct fid *source_waitable(const struct source *source)
{
	return source->set ? &source->set->fid : source->fid;
}

void source_raise(struct source *source)
{
	struct fi_eq_entry entry = { .data = source->raised++ };

	if (source->kind == CQ)
		assert_ok(fi_write(source->ep, NULL, 0, NULL, source->self, 0, 0,
				   context_of(entry.data % CONTEXTS)));
	else if (source->kind == COUNTER)
		assert_ok(fi_cntr_add(source->cntr, 1));
	else
		assert_returns(fi_eq_write(source->eq, FI_NOTIFY, &entry, sizeof(entry), 0),
			       sizeof(entry));
}

static bool took_entry(struct source *source, ssize_t ret, const struct fi_cq_tagged_entry *entry)
{
	if (ret == -FI_EAGAIN)
		return false;
	assert_returns(ret, 1);
	assert_ptr_equal(entry->op_context, context_of(source->taken++ % CONTEXTS));
	return true;
}

static bool took_event(struct source *source, ssize_t ret, const struct fi_eq_entry *entry)
{
	if (ret == -FI_EAGAIN)
		return false;
	assert_returns(ret, sizeof(*entry));
	assert_int_equal(entry->data, source->taken++);
	return true;
}

size_t source_take(struct source *source)
{
	uint64_t before = source->taken;
	struct fi_cq_tagged_entry entry;
	struct fi_eq_entry event;
	uint32_t type;

	if (source->kind == COUNTER)
		source->taken = fi_cntr_read(source->cntr);
	while (source->cq && took_entry(source, fi_cq_read(source->cq, &entry, 1), &entry))
		;
	while (source->eq &&
	       took_event(source, fi_eq_read(source->eq, &type, &event, sizeof(event), 0), &event))
		;
	return source->taken - before;
}

bool source_wait(struct source *source, int timeout)
{
	struct fi_cq_tagged_entry entry;
	struct fi_eq_entry event;
	uint32_t type;
	ssize_t ret;

	if (source->kind == CQ)
		return took_entry(source, fi_cq_sread(source->cq, &entry, 1, NULL, timeout),
				  &entry);
	if (source->kind == EQ) {
		ret = fi_eq_sread(source->eq, &type, &event, sizeof(event), timeout, 0);
		return took_event(source, ret, &event);
	}
	ret = fi_cntr_wait(source->cntr, source->taken + 1, timeout);
	if (ret == -FI_ETIMEDOUT)
		return false;
	assert_ok(ret);
	source->taken++;
	return true;
}

void on_each_kind(void (*check)(struct source *source))
{
	static const char *const names[] = { "a CQ", "a counter", "an EQ" };
	struct fid_wait *set;
	struct source source;
	struct node node;

	base_open(&node, NULL);
	set = set_open(&node);
	for (enum kind kind = 0; kind < KINDS; kind++) {
		fprintf(stderr, "on %s\n", names[kind]);
		source_open(&source, &node, kind, set);
		check(&source);
		source_close(&source);
	}
	set_close(set);
	node_close(&node);
}

int trywait(struct fid_fabric *fabric, struct fid *fid)
{
	return fi_trywait(fabric, &fid, 1);
}

int descriptor_of(struct fid *fid)
{
	struct pollfd one = { .fd = -1 };
	struct fi_wait_pollfd list = { .nfds = 1, .fd = &one };

	assert_ok(
		fi_control(fid, FI_GETWAIT, wait_obj == FI_WAIT_POLLFD ? (void *)&list : &one.fd));
	return one.fd;
}

static bool poll_once(struct fid *fid, int timeout)
{
	struct pollfd one = { .fd = descriptor_of(fid), .events = POLLIN };

	assert_true(poll(&one, 1, timeout) >= 0);
	assert_int_equal(one.revents & ~POLLIN, 0);
	return one.revents;
}

bool is_readable(struct fid *fid)
{
	return poll_once(fid, 0);
}

void await_readable(struct fid *fid)
{
	assert_true(poll_once(fid, -1));
}

static uint64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

void jitter(void)
{
	uint64_t until = now_ns() + random_u64() % JITTER_NS;

	while (now_ns() < until)
		;
}

static bool may_sleep(struct fid_fabric *fabric, struct fid *fid)
{
	int ret = trywait(fabric, fid);

	if (ret != -FI_EAGAIN)
		assert_ok(ret);
	jitter();
	return !ret;
}

static void sleep_in_epoll(struct fid_fabric *fabric, struct fid *fid)
{
	struct epoll_event event = { .events = EPOLLIN };
	int epoll = epoll_create1(EPOLL_CLOEXEC);

	assert_int_equal(epoll_ctl(epoll, EPOLL_CTL_ADD, descriptor_of(fid), &event), 0);
	if (may_sleep(fabric, fid))
		assert_int_equal(TEMP_FAILURE_RETRY(epoll_wait(epoll, &event, 1, -1)), 1);
	close(epoll);
}

static void sleep_on_condition(struct fid_fabric *fabric, struct fid *fid)
{
	struct fi_mutex_cond pair;

	assert_ok(fi_control(fid, FI_GETWAIT, &pair));
	pthread_mutex_lock(pair.mutex);
	if (may_sleep(fabric, fid))
		assert_int_equal(pthread_cond_wait(pair.cond, pair.mutex), 0);
	pthread_mutex_unlock(pair.mutex);
}

void sleep_natively(struct fid_fabric *fabric, struct fid *fid)
{
	if (wait_obj == FI_WAIT_MUTEX_COND)
		sleep_on_condition(fabric, fid);
	else
		sleep_in_epoll(fabric, fid);
}

static void *run_task(void *arg)
{
	struct task *task = arg;

	task->tid = (pid_t)syscall(SYS_gettid);
	task->run(task->arg);
	return NULL;
}

void task_start(struct task *task, void (*run)(void *arg), void *arg)
{
	*task = (struct task){ .run = run, .arg = arg };
	assert_int_equal(pthread_create(&task->thread, NULL, run_task, task), 0);
}

static bool is_asleep(pid_t tid)
{
	char path[48], state = 0;
	FILE *stat;

	snprintf(path, sizeof(path), "/proc/self/task/%d/stat", tid);
	stat = fopen(path, "re");
	if (!stat)
		fail_test("thread %d has ended instead of sleeping", tid);
	assert_int_equal(fscanf(stat, "%*[^)]) %c", &state), 1);
	fclose(stat);
	return state == 'S';
}

void task_await_sleep(struct task *task)
{
	uint64_t before;

	while (!task->tid)
		sleep_ms(1);
	do {
		before = switches_of(task->tid);
		sleep_ms(HEAD_START_MS);
	} while (!is_asleep(task->tid) || switches_of(task->tid) != before);
}

void task_join(struct task *task)
{
	assert_int_equal(pthread_join(task->thread, NULL), 0);
}

uint64_t switches_of(pid_t tid)
{
	return thread_status(tid, "voluntary_ctxt_switches", 10) +
	       thread_status(tid, "nonvoluntary_ctxt_switches", 10);
}

uint64_t now_ms(void)
{
	return now_ns() / 1000000;
}
