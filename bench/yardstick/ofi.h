/* SPDX-License-Identifier: MIT */
/* What the parts of bench/ofi share. Each of the two processes has its own copy of the variables.
 */
#ifndef BENCH_OFI_H
#define BENCH_OFI_H

#include "../measure.h"

#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext_ptrma.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#define STALL_US 2e6
#define DEPTH 64
#define TAG 7
#define MAX_QUEUED 10000
#define MAX_SIZE (16 * MIB)

#define OK(call) check(#call, call)

/* Retries a call that writes no completion until the provider takes it. */
#define SUBMIT(call)                                    \
	do {                                            \
		double since_ = 0;                      \
		long ret_;                              \
		while ((ret_ = (call)) == -FI_EAGAIN) { \
			reap();                         \
			watch(&since_);                 \
		}                                       \
		check(#call, ret_);                     \
	} while (0)

#define POST(call)            \
	do {                  \
		SUBMIT(call); \
		posted++;     \
	} while (0)

/* The address, offset and key arguments for a field of the target's window. */
#define REMOTE(field) peer, remote.base + offsetof(struct window, field), remote.key

enum target_kind {
	POLLING,
	COMPUTING,
	INTERMITTENT,
	SELF,
};

/* What the origin tells the target to do. */
enum phase {
	SETUP,
	POLL,
	COMPUTE,
	SLEEP,
	ECHO,
	ECHO_DATA,
	VERIFY,
	QUIT,
};

/* Local buffers live here too, for providers that want them registered. */
struct window {
	uint64_t data[MAX_SIZE / 8], inbox[MAX_SIZE / 8];
	double sums[MAX_SIZE / 8];
	_Alignas(64) uint64_t counter;
	_Alignas(64) uint64_t got;
	_Alignas(64) uint64_t operand;
	uint64_t fetched, compare;
	OWN_LINE uint64_t message;
	OWN_LINE uint64_t mail[MAX_QUEUED]; /* by tag */
};

struct contact {
	char name[256];
	uint64_t base, key;
};

/* What the target's window must hold. */
struct expectation {
	uint64_t counter, pattern;
	size_t words;	 /* of data that hold the pattern */
	uint64_t writes; /* with --counted */
	long entries;	 /* with CQ data, apart from those that are echoed */
};

/* The two processes talk here, so that the provider carries only what is measured. */
struct board {
	struct contact contact[2];
	atomic_bool ready[2];
	struct expectation expected;
	OWN_LINE atomic_int phase;
	atomic_int entered;
	atomic_bool last_echo;
	double idle_cpu;
	OWN_LINE atomic_ulong work; /* steps that the computing target has made */
};

struct options {
	const char *provider;
	enum target_kind target;
	bool mapped, locks, counted, auto_progress;
	uint64_t caps;
	char **cases;
};

/* main.c */
extern struct options options;
extern struct board *board;
extern bool is_target;

/* endpoint.c */
extern struct fi_info *info;
extern struct fid_cq *cq;
extern struct fid_cntr *writes;
extern struct fid_ep *ep;
extern struct fid_ptrma_win *win;
extern struct window *window;
extern void *desc;
extern fi_addr_t peer;
extern struct contact remote;
extern long posted, completed;

void open_endpoint(void);
void meet_peer(void);
void open_locks(void);
void close_endpoint(void);

/* operations.c: what is measured. */
extern struct expectation expected;
extern size_t queued;

void put_8(void);
void put_stream(void);
void get_8(void);
void fetch_add(void);
void compare_swap(void);
void lock_put_unlock(void);
void post_receive(void);
void inject(void);
void tagged_round_trip(void);
void inject_data(void);
void writedata_round_trip(void);
void receive_mail(uint64_t tag);
void send_mail(uint64_t tag);
void await_mail(uint64_t tag);
void match_posted(void);
void match_unexpected(void);

/* sweep.c: the same with `size` bytes. */
extern size_t size;

void put_sized(void);
void writedata_sized(void);
void get_sized(void);
void get_then_put(void);
void accumulate_sized(void);
void verify_sums(void);
void tagged_sized(void);
double overlap_percent(void);

/* relay.c. The origin updates the board before it reads it and after it writes it. */
void update_board(void);
void start_relay(void);

/* target.c */
void verify_window(const struct expectation *wanted);
void serve(void);

/* origin.c */
void run_cases(void);
void list_cases(FILE *file);
/* False if no case has the name. Fails if it does not suit the options. */
bool check_case(const char *name);

/* These lie within what is timed, and so are inline. */

static inline void check(const char *what, long ret)
{
	if (ret)
		bench_fail(what, fi_strerror((int)labs(ret)));
}

static inline void require(bool right, const char *what)
{
	if (!right)
		bench_fail(what, "wrong result");
}

/* Ends a wait that stalls. Reads the clock so seldom that a short wait never does. */
static inline void watch(double *since)
{
	static unsigned int spins;

	if (is_target || ++spins % 1024)
		return;
	if (!*since)
		*since = bench_now();
	else if (bench_now() - *since > STALL_US)
		bench_fail("waiting for the target", "stalled");
}

static inline void reap(void)
{
	struct fi_cq_entry entries[DEPTH];
	ssize_t count = fi_cq_read(cq, entries, DEPTH);

	if (count > 0) {
		completed += count;
	} else if (count != -FI_EAGAIN) {
		struct fi_cq_err_entry error = { .err = (int)-count };

		fi_cq_readerr(cq, &error, 0);
		bench_fail("completion", fi_strerror(error.err));
	}
}

static inline void drain(void)
{
	for (double since = 0; completed < posted; watch(&since))
		reap();
}

#endif
