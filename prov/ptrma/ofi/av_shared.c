/* SPDX-License-Identifier: MIT */
#include "ofi/av_shared.h"

#include "link/connect/listener.h"
#include "link/descriptors.h"
#include "link/socket.h"
#include "util/fd.h"
#include "util/memory.h"

#include <poll.h>
#include <sodium.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define MIN_CAPACITY (UINT64_C(1) << 20)
#define MAX_CAPACITY (UINT64_C(1) << 30)
#define HEADER_SIZE PTRMA_CACHE_LINE
/* A form that marks an entry as taken and not yet written. */
#define BEING_WRITTEN 0xff
/* Creating fails if somebody else has just done so, and fetching if they have just closed. */
#define ATTEMPTS 8

_Static_assert(sizeof(struct ptrma_av_header) <= HEADER_SIZE, "shared layout");

static size_t size_for(size_t capacity)
{
	return HEADER_SIZE + capacity * (sizeof(struct ptrma_name) + sizeof(fi_addr_t));
}

static int map_table(struct ptrma_shared_av *shared, size_t capacity)
{
	if (capacity > MAX_CAPACITY || capacity % 2)
		return -EPROTO;
	shared->header = ptrma_memfd_map(shared->fd, size_for(capacity));
	if (!shared->header)
		return -ptrma_errno();
	shared->size = size_for(capacity);
	shared->capacity = capacity;
	shared->names = (struct ptrma_name *)((char *)shared->header + HEADER_SIZE);
	shared->addresses = (fi_addr_t *)(shared->names + capacity);
	return 0;
}

static struct ptrma_unix_address address_of(const char *name)
{
	struct ptrma_id id;
	char text[64];

	crypto_generichash(id.bytes, sizeof(id.bytes), (const uint8_t *)name, strlen(name), NULL,
			   0);
	snprintf(text, sizeof(text), "av-%u-%s", (unsigned int)geteuid(),
		 ptrma_id_format(&id).text);
	return ptrma_unix_address(text);
}

static void hand_out(struct ptrma_watch *watch)
{
	struct ptrma_shared_av *shared = container_of(watch, struct ptrma_shared_av, listener);
	const uint64_t capacity = shared->capacity;
	int fd;

	/* Edge-triggered, so that we stay asleep if even the spare descriptor is lost. */
	while ((fd = PTRMA_FD(accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK))) >= 0) {
		if (ptrma_unix_same_user(fd))
			ptrma_send_with(fd, &capacity, sizeof(capacity), &shared->fd, 1);
		ptrma_fd_close(&fd);
	}
	if (errno == EMFILE || errno == ENFILE)
		ptrma_socket_refuse_waiting(watch->fd, &shared->spare_fd, &capacity,
					    sizeof(capacity));
}

/* There is no timeout: the kernel reports the creator's death, and a stopped one may resume. */
static int receive_table(struct ptrma_shared_av *shared, int socket)
{
	struct pollfd answer = { .fd = socket, .events = POLLIN };
	int fds[PTRMA_DESCRIPTORS_MAX];
	unsigned int count = 0;
	uint64_t capacity = 0;
	ssize_t got;

	while (poll(&answer, 1, -1) < 0 && errno == EINTR)
		;
	got = ptrma_receive_with(socket, &capacity, sizeof(capacity), fds, &count);
	if (got == sizeof(capacity) && !count)
		return -EMFILE;
	if (got == sizeof(capacity) && count == 1) {
		shared->fd = fds[0];
		return map_table(shared, capacity);
	}
	while (count)
		ptrma_fd_close(&fds[--count]);
	return got < 0 ? (int)got : -EPROTO;
}

static int fetch(struct ptrma_shared_av *shared, const struct ptrma_unix_address *address)
{
	int fd = PTRMA_FD(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)), ret;

	if (fd < 0 || connect(fd, (const struct sockaddr *)&address->sun, address->len))
		ret = -ptrma_errno();
	else
		ret = ptrma_unix_same_user(fd) ? receive_table(shared, fd) : -EACCES;
	ptrma_fd_close(&fd);
	return ret == -ECONNREFUSED || ret == -ECONNRESET ? -ENOENT : ret;
}

static int create(struct ptrma_ofi_domain *domain, struct ptrma_shared_av *shared,
		  const struct ptrma_unix_address *address, size_t count)
{
	size_t capacity = ptrma_round_up(ptrma_max(count, MIN_CAPACITY), 2);
	int fd = PTRMA_FD(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)), ret;

	if (fd < 0 || bind(fd, (const struct sockaddr *)&address->sun, address->len) ||
	    listen(fd, INT_MAX)) {
		ptrma_fd_close(&fd);
		return -ptrma_errno();
	}
	shared->listener.fd = fd;
	shared->spare_fd = ptrma_socket_spare_fd();
	if (shared->spare_fd < 0)
		return -ptrma_errno();
	ret = ptrma_memfd_create("ptrma-av", size_for(capacity));
	if (ret < 0)
		return ret;
	shared->fd = ret;
	ret = map_table(shared, capacity);
	if (ret)
		return ret;
	ptrma_ofi_domain_lock(domain);
	ret = ptrma_loop_add(&domain->core.env.loop, &shared->listener, EPOLLIN | EPOLLET);
	ptrma_ofi_domain_unlock(domain);
	return ret;
}

int ptrma_shared_av_open(struct ptrma_ofi_domain *domain, const struct fi_av_attr *attr,
			 struct ptrma_shared_av **out)
{
	const struct timespec pause = ptrma_timespec(PTRMA_MS);
	struct ptrma_unix_address address;
	struct ptrma_shared_av *shared;
	int ret = -EADDRINUSE;

	if (attr->count > MAX_CAPACITY)
		return PTRMA_FAIL(FI_EINVAL, AV,
				  "a named address vector holds at most 2^30 entries");
	shared = sodium_init() < 0 ? NULL : malloc(sizeof(*shared));
	if (!shared)
		return -FI_ENOMEM;
	*shared =
		(struct ptrma_shared_av){ .fd = -1, .spare_fd = -1, .listener = { hand_out, -1 } };
	address = address_of(attr->name);
	for (int attempt = 0; attempt < ATTEMPTS && ret == -EADDRINUSE; attempt++) {
		if (attempt)
			nanosleep(&pause, NULL);
		ret = fetch(shared, &address);
		if (ret == -ENOENT && !(attr->flags & FI_READ))
			ret = create(domain, shared, &address, attr->count);
	}
	if (ret) {
		ptrma_shared_av_close(domain, shared);
		return PTRMA_FAIL(-ret, AV, "cannot open the named address vector: %s",
				  fi_strerror(-ret));
	}
	*out = shared;
	return 0;
}

void ptrma_shared_av_close(struct ptrma_ofi_domain *domain, struct ptrma_shared_av *shared)
{
	ptrma_ofi_domain_lock(domain);
	ptrma_loop_remove(&domain->core.env.loop, &shared->listener);
	ptrma_ofi_domain_unlock(domain);
	ptrma_fd_close(&shared->listener.fd);
	ptrma_fd_close(&shared->spare_fd);
	ptrma_fd_close(&shared->fd);
	if (shared->header)
		munmap(shared->header, shared->size);
	free(shared);
}

int ptrma_shared_av_add(struct ptrma_shared_av *shared, const struct ptrma_name *name,
			fi_addr_t *addr)
{
	const size_t after_form = offsetof(struct ptrma_name, addresses);
	uint64_t count = atomic_load(&shared->header->count);

	for (; *addr < shared->capacity; ++*addr) {
		struct ptrma_name *entry = &shared->names[*addr];
		uint8_t form = PTRMA_NAME_NONE;

		if (!atomic_compare_exchange_strong(ptrma_name_form(entry), &form, BEING_WRITTEN))
			continue;
		memcpy((char *)entry + after_form, (const char *)name + after_form,
		       sizeof(*name) - after_form);
		shared->addresses[*addr] = *addr;
		/* The form goes last: whoever sees it sees the rest. */
		atomic_store(ptrma_name_form(entry), name->form);
		while (count <= *addr &&
		       !atomic_compare_exchange_weak(&shared->header->count, &count, *addr + 1))
			;
		return 0;
	}
	return PTRMA_FAIL(FI_ENOSPC, AV, "the named address vector is full, at %zu entries",
			  shared->capacity);
}

void ptrma_shared_av_remove(struct ptrma_shared_av *shared, fi_addr_t addr)
{
	atomic_store(ptrma_name_form(&shared->names[addr]), PTRMA_NAME_NONE);
	atomic_fetch_add(&shared->header->removals, 1);
}
