/* SPDX-License-Identifier: MIT */
/* They are made from the protocol's own structures, so they follow a change of layout. */
#include "frames.h"

#include "core/op.h"
#include "sync/window.h"

#define FIRST_ID 1
#define FIRST_RNDV ((uint64_t)FIRST_ID * PTRMA_IOV_LIMIT)
/* Of an 8-byte write or send. */
#define WORD_COST (2 * sizeof(struct ptrma_request) + 8)

static fuzz_seed_fn *take;
static uint8_t seed[1024];
static size_t seed_len, frame_start;
static const uint64_t words[2] = { 1, 2 };

static void put(const void *bytes, size_t len)
{
	REQUIRE(seed_len + len <= sizeof(seed));
	ptrma_copy(seed + seed_len, bytes, len);
	seed_len += len;
}

static void put_byte(uint8_t byte)
{
	put(&byte, 1);
}

/* To the present frame. */
static void append(const void *bytes, size_t len)
{
	put(bytes, len);
	REQUIRE(seed_len - frame_start <= AS_DATAGRAM);
	seed[frame_start] = (uint8_t)(seed_len - frame_start - 1);
}

static void begin_frame(const void *header, size_t len)
{
	frame_start = seed_len;
	put_byte(0);
	append(header, len);
}

#define FRAME(type, ...) begin_frame(&(struct type){ __VA_ARGS__ }, sizeof(struct type))
#define APPEND(type, ...) append(&(struct type){ __VA_ARGS__ }, sizeof(struct type))

static void begin(unsigned int options)
{
	if (seed_len)
		take(seed, seed_len);
	seed_len = 0;
	put_byte((uint8_t)options);
}

static void call(enum call which)
{
	put_byte(CALL);
	put_byte(which);
}

static void put_large_bulk(void)
{
	put_byte(ZEROES);
	put_byte(0);
}

/* On one word. A comparing atomic has no sum, and nothing else has a compare. */
static struct ptrma_request word_request(enum ptrma_kind kind, unsigned int flags, uint64_t key)
{
	return (struct ptrma_request){
		.kind = (uint8_t)kind,
		.flags = (uint8_t)flags,
		.op = kind == PTRMA_KIND_COMPARE_ATOMIC ? FI_CSWAP : FI_SUM,
		.datatype = FI_UINT64,
		.len = sizeof(words[0]),
		.key = key,
	};
}

static void send_request(struct ptrma_request request)
{
	begin_frame(&request, sizeof(request));
	if (!ptrma_request_is_bulk(&request))
		append(words, ptrma_request_payload(&request));
}

static void seed_access(enum ptrma_kind kind)
{
	const unsigned int flags[] = { 0, PTRMA_REQUEST_CQ_DATA, PTRMA_REQUEST_DELAY_ACK,
				       PTRMA_REQUEST_PROBE };
	struct ptrma_request request;

	for (size_t i = 0; i < count_of(flags); i++) {
		begin(0);
		request = word_request(kind, 0, KEY_OPEN);
		request.beyond = request.len;
		send_request(request);
		send_request(word_request(kind, flags[i] | PTRMA_REQUEST_LAST, KEY_OPEN));
	}
	if (kind == PTRMA_KIND_COMPARE_ATOMIC)
		return;
	begin(0);
	request = word_request(kind, PTRMA_REQUEST_LAST | PTRMA_REQUEST_PIECES, KEY_OPEN);
	request.len = sizeof(words);
	request.pieces.count = 1;
	request.pieces.extent = SMALL;
	begin_frame(&request, sizeof(request));
	APPEND(ptrma_piece, .offset = 32, .stride = -16, .len = 8, .count = 2);
	append(words, ptrma_request_payload(&request) - sizeof(struct ptrma_piece));
	if (kind == PTRMA_KIND_FETCH_ATOMIC)
		return;
	begin(0);
	request = word_request(kind, PTRMA_REQUEST_LAST | PTRMA_REQUEST_BULK, KEY_OPEN);
	request.len = LARGE;
	send_request(request);
	if (kind != PTRMA_KIND_READ)
		put_large_bulk();
}

static void seed_messages(enum ptrma_kind kind)
{
	const struct ptrma_request eager = word_request(kind, PTRMA_REQUEST_LAST, 0);
	struct ptrma_request rts = word_request(kind, PTRMA_REQUEST_LAST | PTRMA_REQUEST_RNDV, 2);

	rts.len = sizeof(struct ptrma_span);
	for (unsigned int options = 0; options <= WITH_RECEIVES; options += WITH_RECEIVES) {
		begin(options);
		put_byte(TOGGLE_LEASE);
		send_request(word_request(
			kind, PTRMA_REQUEST_LAST | PTRMA_REQUEST_CQ_DATA | PTRMA_REQUEST_DELAY_ACK,
			0));
		begin_frame(&rts, sizeof(rts));
		APPEND(ptrma_span, .address = 4096, .len = SMALL);
		call(CALL_RECEIVE);
	}
	/* Enough to be paused, and then what resumes. */
	for (enum call last = CALL_SEND; last <= CALL_PEEK; last++) {
		begin(0);
		for (int i = 0; i < 16; i++)
			send_request(eager);
		FRAME(ptrma_control_header, PTRMA_FRAME_PAUSE, .id = PTRMA_KIND_TAGGED_SEND);
		for (int i = 0; i < (last == CALL_RECEIVE ? 17 : 1); i++)
			call(last);
		send_request(eager);
	}
}

static void seed_replies(void)
{
	const uint32_t read_cost = 2 * sizeof(struct ptrma_request);
	const uint8_t data[SMALL] = { 0 };

	begin(WITH_TRANSFERS);
	FRAME(ptrma_reply, PTRMA_FRAME_REPLY, PTRMA_OUTCOME_DATA, .acks = 1,
	      .credit = WORD_COST + read_cost, .len = SMALL);
	append(data, sizeof(data));
	FRAME(ptrma_reply, PTRMA_FRAME_REPLY, PTRMA_OUTCOME_BULK, .len = LARGE);
	put_large_bulk();
	FRAME(ptrma_reply, PTRMA_FRAME_REPLY, PTRMA_OUTCOME_NONE, .acks = 1, .credit = read_cost);
	begin(WITH_TRANSFERS);
	FRAME(ptrma_reply, PTRMA_FRAME_REPLY, PTRMA_OUTCOME_FAILED, PTRMA_BAD_KEY,
	      .credit = WORD_COST);
}

static void seed_introductions(void)
{
	const uint8_t others[PTRMA_HOST_ID_SIZE + sizeof(struct in6_addr)] = { 1, [4] = 0xfd };

	begin(INITIATOR | UNTRUSTED);
	FRAME(ptrma_introduction, .type = PTRMA_FRAME_INTRODUCTION);
	for (int is_socket = 0; is_socket < 2; is_socket++) {
		begin(WITH_RECEIVES);
		put_byte(ACCEPT);
		FRAME(ptrma_introduction, PTRMA_FRAME_INTRODUCTION, .id.bytes = { 1 },
		      .peer.bytes = { 1 },
		      .name.form = is_socket ? PTRMA_NAME_SOCKET : PTRMA_NAME_OPAQUE);
		append(others, is_socket ? sizeof(others) : 0);
		send_request(word_request(PTRMA_KIND_TAGGED_SEND, PTRMA_REQUEST_LAST, 0));
	}
}

static void send_sync(uint64_t id, struct ptrma_sync_header header, unsigned int options)
{
	header.key = KEY_WINDOW;
	header.rank = !!(options & AS_HOME);
	FRAME(ptrma_control_header, PTRMA_FRAME_CONTROL, .delay_reply = id > FIRST_ID, .id = id);
	append(&header, sizeof(header));
}

static void seed_locks(unsigned int options, unsigned int flags)
{
	const struct ptrma_request add =
		word_request(PTRMA_KIND_FETCH_ATOMIC, PTRMA_REQUEST_LAST, KEY_WINDOW);

	begin(options);
	put_byte(TOGGLE_LEASE);
	send_sync(FIRST_ID, (struct ptrma_sync_header){ PTRMA_SYNC_LOCK, .flags = (uint8_t)flags },
		  options);
	if (!(flags & PTRMA_LOCK_AT_HOME)) {
		append(&add, sizeof(add));
		append(words, add.len);
	}
	send_sync(2, (struct ptrma_sync_header){ PTRMA_SYNC_LOCK, .flags = PTRMA_LOCK_EXCLUSIVE },
		  options);
	send_sync(3,
		  (struct ptrma_sync_header){ PTRMA_SYNC_UNLOCK, (uint8_t)flags, .lock = FIRST_ID },
		  options);
}

static void seed_control_messages(unsigned int options)
{
	for (unsigned int flag = 1; flag <= PTRMA_LOCK_AT_HOME; flag <<= 1)
		seed_locks(options, flag);
	seed_locks(options, PTRMA_LOCK_AT_HOME | PTRMA_LOCK_TRY);
	for (unsigned int type = 0; type < PTRMA_SYNC_TYPES; type++) {
		/* Each before and after the call that waits for it. */
		begin(options);
		send_sync(FIRST_ID, (struct ptrma_sync_header){ (uint8_t)type, .number = 1 },
			  options);
		if (type == PTRMA_SYNC_FENCE || type == PTRMA_SYNC_QUERY_FENCE) {
			call(CALL_FENCE);
			call(CALL_FENCE);
		} else {
			call(CALL_EXPOSE);
			call(CALL_ACCESS);
		}
		send_sync(2, (struct ptrma_sync_header){ (uint8_t)type, .number = 1 }, options);
	}
	/* It waits for a request of another queue. */
	begin(options);
	FRAME(ptrma_control_header, PTRMA_FRAME_CONTROL, .queue = 2, .id = FIRST_ID, .after = 1);
	APPEND(ptrma_sync_header, PTRMA_SYNC_FENCE, .status = PTRMA_PEER_GONE, .key = KEY_WINDOW,
	       .rank = !!(options & AS_HOME), .number = 1);
	FRAME(ptrma_select, PTRMA_FRAME_SELECT, PTRMA_REQUESTS, 2);
	send_request(word_request(PTRMA_KIND_WRITE, PTRMA_REQUEST_LAST, KEY_WINDOW));
}

static void seed_control_replies(void)
{
	const uint8_t fetched[1 + 8] = { 0 };

	begin(WITH_LOCK);
	FRAME(ptrma_control_header, PTRMA_FRAME_CONTROL_REPLY, .id = FIRST_ID);
	append(fetched, sizeof(fetched));
	begin(0);
	call(CALL_QUERY);
	FRAME(ptrma_control_header, PTRMA_FRAME_CONTROL_REPLY, .id = FIRST_ID);
	APPEND(ptrma_lock_report, .holders = 1, .waiters = 1, .holder = 1, .exclusive = 1);
	for (int status = 0; status <= PTRMA_LOCK_BUSY; status += PTRMA_LOCK_BUSY) {
		for (enum call asks = CALL_FENCE; asks <= CALL_EXPOSE; asks++) {
			begin(0);
			call(asks);
			FRAME(ptrma_control_header, PTRMA_FRAME_CONTROL_REPLY, status,
			      .id = FIRST_ID);
		}
		/* The home's answer to a lock_all; a member's to CACHE, the home's third message.
		 */
		begin(WITH_STRIDES);
		FRAME(ptrma_control_header, PTRMA_FRAME_CONTROL_REPLY, status, .id = FIRST_ID);
		begin(AS_HOME | WITH_STRIDES);
		FRAME(ptrma_control_header, PTRMA_FRAME_CONTROL_REPLY, status, .id = FIRST_ID + 2);
	}
}

static void seed_rendezvous(void)
{
	begin(WITH_MESSAGE);
	FRAME(ptrma_select, PTRMA_FRAME_SELECT, PTRMA_REQUESTS, PTRMA_QUEUE_RNDV);
	send_request(
		word_request(PTRMA_KIND_READ, PTRMA_REQUEST_LAST | PTRMA_REQUEST_RNDV, FIRST_RNDV));
	FRAME(ptrma_control_header, PTRMA_FRAME_FIN, .path = PTRMA_PATH_TCP_BULK, .id = FIRST_RNDV);
}

/* The withheld send is answered before the pause ends, after it, or never. */
static void seed_pauses(void)
{
	for (int answer_at = 0; answer_at < 3; answer_at++) {
		begin(0);
		FRAME(ptrma_control_header, PTRMA_FRAME_PAUSE, .id = PTRMA_KIND_TAGGED_SEND);
		FRAME(ptrma_control_header, PTRMA_FRAME_PAUSE, .id = PTRMA_KIND_SEND);
		call(CALL_SEND);
		call(CALL_SEND);
		call(CALL_INJECT);
		for (int step = 0; step < 2; step++) {
			if (step == answer_at)
				FRAME(ptrma_reply, PTRMA_FRAME_REPLY, .acks = 1,
				      .credit = WORD_COST);
			FRAME(ptrma_control_header, PTRMA_FRAME_RESUME,
			      .id = step ? PTRMA_KIND_SEND : PTRMA_KIND_TAGGED_SEND);
		}
	}
}

static void seed_endpoint_type(uint8_t type, unsigned int options)
{
	begin(options);
	put_byte(type);
	if (options & INITIATOR)
		FRAME(ptrma_introduction, .type = PTRMA_FRAME_INTRODUCTION);
	call(CALL_SEND);
	send_request(word_request(PTRMA_KIND_TAGGED_SEND, PTRMA_REQUEST_LAST, 0));
	send_request(word_request(PTRMA_KIND_WRITE, PTRMA_REQUEST_LAST, KEY_OPEN));
}

/* No default, so that the compiler asks for the seeds of a new type. */
static void seed_frame(enum ptrma_frame_type type)
{
	switch (type) {
	case PTRMA_FRAME_REPLY:
		seed_replies();
		break;
	case PTRMA_FRAME_INTRODUCTION:
		seed_introductions();
		break;
	case PTRMA_FRAME_CONTROL:
		seed_control_messages(0);
		seed_control_messages(AS_HOME);
		break;
	case PTRMA_FRAME_CONTROL_REPLY:
		seed_control_replies();
		break;
	case PTRMA_FRAME_FIN:
		seed_rendezvous();
		break;
	case PTRMA_FRAME_CLOSING:
		begin(0);
		FRAME(ptrma_control_header, PTRMA_FRAME_CLOSING, .id = 1);
		send_request(word_request(PTRMA_KIND_WRITE,
					  PTRMA_REQUEST_LAST | PTRMA_REQUEST_CQ_DATA, KEY_OPEN));
		break;
	case PTRMA_FRAME_SELECT:
		begin(0);
		for (int role = 0; role < PTRMA_ROLES; role++)
			FRAME(ptrma_select, PTRMA_FRAME_SELECT, role, PTRMA_QUEUES - 1);
		send_request(word_request(PTRMA_KIND_READ, PTRMA_REQUEST_LAST, KEY_READ_ONLY));
		break;
	case PTRMA_FRAME_EVENT:
		begin(0);
		FRAME(ptrma_event_frame, PTRMA_FRAME_EVENT, PTRMA_KIND_WRITE,
		      PTRMA_REQUEST_LAST | PTRMA_REQUEST_CQ_DATA, .ranges = 1, .generation = 4,
		      .len = 8, .cq_data = 1);
		break;
	case PTRMA_FRAME_COOP:
		for (uint64_t key = KEY_OPEN; key <= KEY_READ_ONLY; key++) {
			begin(0);
			put_byte(LOCAL_COOP);
			put(&(struct ptrma_coop_frame){ PTRMA_FRAME_COOP, .len = SMALL,
							.word = PTRMA_COOP_OPEN, .key = key },
			    sizeof(struct ptrma_coop_frame));
			begin(0);
			put_byte(LOCAL_COOP);
			put(&(struct ptrma_coop_frame){ PTRMA_FRAME_COOP, .is_read = true,
							.len = SMALL, .key = key },
			    sizeof(struct ptrma_coop_frame));
		}
		break;
	case PTRMA_FRAME_PAUSE:
		seed_pauses();
		break;
	case PTRMA_FRAME_RESUME:
		/* It follows those. */
		break;
	}
}

void fuzz_frame_seeds(fuzz_seed_fn *take_seed)
{
	take = take_seed;
	for (enum ptrma_kind kind = 0; kind <= PTRMA_KIND_TAGGED_SEND; kind++)
		(ptrma_kind_is_message(kind) ? seed_messages : seed_access)(kind);
	for (unsigned int type = PTRMA_FRAME_REPLY; type <= UINT8_MAX; type++)
		seed_frame((enum ptrma_frame_type)type);
	seed_endpoint_type(AS_CONNECTED, INITIATOR | WITH_RECEIVES);
	seed_endpoint_type(AS_CONNECTED, WITH_TRANSFERS | WITH_MESSAGE | WITH_RECEIVES);
	seed_endpoint_type(AS_DATAGRAM, WITH_RECEIVES);
	take(seed, seed_len);
	seed_len = 0;
}
