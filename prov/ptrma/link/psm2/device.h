/* SPDX-License-Identifier: MIT */
/*
 * The process's one PSM2 endpoint, which all its domains share. Any domain's thread, or libpsm2's
 * own, may receive for another domain. So it only puts what arrives in the connection's mailbox.
 *
 * The lock order is the domain's, `lib_lock`, libpsm2's own, `mailbox_lock`.
 */
#ifndef PTRMA_PSM2_DEVICE_H
#define PTRMA_PSM2_DEVICE_H

#include "link/psm2/wire.h"
#include "util/hash.h"
#include "util/list.h"
#include "util/status.h"
#include "util/util.h"

#include <assert.h>
#include <psm2.h>
#include <psm2_am.h>
#include <psm2_mq.h>
#include <pthread.h>

/* libpsm2 waits no less for a connection, whatever it is asked. */
#define PSM_CONNECT_TIME (2 * PTRMA_SECOND)

#define PSM_FUNCTIONS(X)             \
	X(init)                      \
	X(error_get_string)          \
	X(error_register_handler)    \
	X(ep_open_opts_get_defaults) \
	X(ep_open)                   \
	X(ep_connect)                \
	X(ep_epid_share_memory)      \
	X(poll)                      \
	X(am_get_parameters)         \
	X(am_register_handlers_2)    \
	X(am_request_short)          \
	X(mq_init)                   \
	X(mq_isend2)                 \
	X(mq_irecv2)                 \
	X(mq_iprobe2)                \
	X(mq_ipeek2)                 \
	X(mq_test2)

struct psm_library {
#define PSM_MEMBER(name) __typeof__(psm2_##name) *name;
	PSM_FUNCTIONS(PSM_MEMBER)
#undef PSM_MEMBER
};

/* Another process, or this one. libpsm2 never forgets one, and neither do we. */
struct psm_process {
	struct psm_address address;
	psm2_epaddr_t epaddr; /* NULL until connected, and then constant */
	bool same_host;
	bool given_up;
	bool has_request; /* it has yet to see our request to connect */
	UT_hash_handle hh;
};

/* A connection's destination. Sends that libpsm2 has not confirmed keep it allocated. */
struct psm_route {
	struct psm_process *process;
	atomic_uint refs; /* those sends, and the connection */
};

/* Our own copy of an active message or a chunk. */
struct psm_buffer {
	struct ptrma_list node;
	struct psm_route *to; /* NULL if it is received */
	struct psm_header header;
	uint32_t len;
	bool bulk;
	char data[];
};

/* Guarded by `mailbox_lock`. */
struct psm_mailbox {
	uint64_t token;
	struct ptrma_list buffers;
	unsigned int count;
	enum ptrma_status error;
	struct ptrma_list *ready; /* its domain's list of mailboxes with arrivals */
	struct ptrma_list node;
	UT_hash_handle hh;
};

struct psm_device {
	struct psm_library lib;
	psm2_ep_t ep;
	psm2_mq_t mq;
	struct psm_address address;
	char shm_file[64];	   /* the file of libpsm2's shared-memory device; empty if none */
	struct psm_device *parent; /* of the process from which this one was forked */

	/* Held for each call of libpsm2, in which threads would otherwise spin. Also guards: */
	pthread_mutex_t lib_lock;
	struct psm_process *processes; /* by epid */
	unsigned int receives;	       /* posted to the matched queue */
	unsigned int users;
	unsigned int connecting_peers; /* peers that have been told that they may connect now */
	bool exiting;

	/* A leaf lock. Guards the mailboxes and these: */
	pthread_mutex_t mailbox_lock;
	struct psm_mailbox *mailboxes; /* by token */
	uint32_t shared_credit_used;   /* credit beyond what every connection has */
};

/* For assertions: whether some thread, perhaps this one, holds the lock. */
static inline bool psm_locked(pthread_mutex_t *lock)
{
	return pthread_mutex_trylock(lock) || pthread_mutex_unlock(lock);
}

/* init.c. The endpoint is opened for its first user, and stays for the life of the process. */
int ptrma_psm2_device_get(struct psm_device **device);
void ptrma_psm2_device_put(struct psm_device *device);

/* process.c. Both return a negative errno; the second -EAGAIN if it may be repeated. */
int ptrma_psm2_process_find(struct psm_device *device, const struct psm_address *address,
			    struct psm_process **process);
int ptrma_psm2_process_connect(struct psm_device *device, struct psm_process *process,
			       uint64_t timeout);
bool ptrma_psm2_process_connected(struct psm_device *device, struct psm_process *process);
/* The process has hung up, so it will not act on our pending request to connect. */
void ptrma_psm2_process_left(struct psm_device *device, struct psm_process *process);

/* shm_file.c. With `lib_lock`, or before the device is shared. */
void ptrma_psm2_shm_file_find(struct psm_device *device);
/* 0, or the negative errno that libpsm2 would get. */
int ptrma_psm2_shm_file_check(const struct psm_device *device, uint64_t epid);
void ptrma_psm2_shm_file_save(const struct psm_device *device);
void ptrma_psm2_shm_file_restore(const struct psm_device *device);
void ptrma_psm2_shm_file_release(const struct psm_device *device);

/* post.c */
psm2_error_t ptrma_psm2_post_open(struct psm_device *device);
int ptrma_psm2_mailbox_open(struct psm_device *device, struct psm_mailbox *mailbox,
			    struct ptrma_list *ready);
void ptrma_psm2_mailbox_close(struct psm_device *device, struct psm_mailbox *mailbox);
/* Moves the contents of the next ready mailbox to `buffers`. NULL if none is ready. */
struct psm_mailbox *ptrma_psm2_mailbox_next(struct psm_device *device, struct ptrma_list *ready,
					    struct ptrma_list *buffers, enum ptrma_status *error);
/* 0, -EAGAIN if another thread is in libpsm2, or -EIO. */
int ptrma_psm2_post_poll(struct psm_device *device);
/* Both copy the data. A chunk from NULL is zeroes. */
enum ptrma_status ptrma_psm2_post_packet(struct psm_device *device, struct psm_route *to,
					 const struct psm_header *header, char *data, size_t len);
enum ptrma_status ptrma_psm2_post_chunk(struct psm_device *device, struct psm_route *to,
					const struct psm_header *header, const char *data,
					size_t len);
void ptrma_psm2_route_release(struct psm_route *route);
void ptrma_psm2_buffers_free(struct ptrma_list *buffers);

#endif
