/* SPDX-License-Identifier: MIT */
/* Endpoint names. The addresses are only packed and printed; no socket is opened. */

#include "link/connect/name.h"
#include "unit.h"

#include <arpa/inet.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>

#define PORT 4711

static union ptrma_address address_of(const char *text)
{
	union ptrma_address address;
	bool v6 = strchr(text, ':');

	memset(&address, 0, sizeof(address));
	address.any.sa_family = v6 ? AF_INET6 : AF_INET;
	assert_int_equal(inet_pton(address.any.sa_family, text,
				   v6 ? (void *)&address.v6.sin6_addr : &address.v4.sin_addr),
			 1);
	ptrma_address_set_port(&address, PORT);
	return address;
}

static void new_names_share_the_host_and_not_the_secret(void **state)
{
	struct ptrma_addresses addresses;
	struct ptrma_name a, b;

	ptrma_name_create(&a);
	ptrma_name_create(&b);
	assert_true(ptrma_name_valid(&a));
	assert_int_equal(a.form, PTRMA_NAME_OPAQUE);
	assert_memory_equal(a.host, b.host, sizeof(a.host));
	assert_memory_not_equal(a.secret, b.secret, sizeof(a.secret));
	ptrma_name_addresses(&a, &addresses);
	assert_int_equal(addresses.count, 0);
}

/* Offers the addresses in turn, and returns how many the name has kept. */
static size_t check_round_trip(const char *const *texts, size_t count)
{
	struct ptrma_addresses kept = { 0 }, found;
	struct ptrma_name name;

	ptrma_name_create(&name);
	name.port = PORT;
	for (size_t i = 0; i < count; i++) {
		const union ptrma_address address = address_of(texts[i]);
		const struct ptrma_name before = name;

		if (ptrma_name_add_address(&name, &address))
			kept.at[kept.count++] = address;
		else
			assert_memory_equal(&name, &before, sizeof(name));
	}
	assert_true(ptrma_name_valid(&name));
	ptrma_name_addresses(&name, &found);
	assert_int_equal(found.count, kept.count);
	for (size_t i = 0; i < kept.count; i++)
		assert_memory_equal(&found.at[i], &kept.at[i], ptrma_address_len(&kept.at[i]));
	return kept.count;
}

#define KEPT_OF(...)                                           \
	check_round_trip((const char *const[]){ __VA_ARGS__ }, \
			 sizeof((const char *const[]){ __VA_ARGS__ }) / sizeof(char *))

static void every_mix_of_addresses_comes_back_in_order(void **state)
{
	static const char *const pool[] = { "192.0.2.1", "192.0.2.2",	   "198.51.100.0",
					    "0.0.0.0",	 "2001:db8::1",	   "2001:db8:1::",
					    "::",	 "1:2:3:4:5:6:7:8" };

	for (unsigned int mix = 0; mix < 1 << 15; mix++) {
		const char *texts[5];

		for (unsigned int i = 0; i < 5; i++)
			texts[i] = pool[mix >> 3 * i & 7];
		assert_true(check_round_trip(texts, 5) > 0);
	}
}

static void usual_hosts_fit_whole(void **state)
{
	assert_int_equal(KEPT_OF("1.2.3.4", "5.6.7.8", "9.1.2.3", "4.5.6.7", "8.9.1.2", "8.9.1.3"),
			 5);
	assert_int_equal(KEPT_OF("10.1.3.7", "10.2.3.7", "10.3.3.7", "10.4.3.7", "10.5.3.7",
				 "10.6.3.7", "10.7.3.7", "10.8.3.7", "172.17.0.1"),
			 9);
	assert_int_equal(KEPT_OF("10.1.3.7", "10.2.3.7", "2001:db8:1:2:3:4:5:6"), 3);
	assert_int_equal(KEPT_OF("2001:db8:1:2:3:4:5:6", "2001:db8:1:3:3:4:5:6"), 2);
	assert_int_equal(KEPT_OF("fd00:1::3:7", "fd00:2::3:7", "fd00:3::3:7", "fd00:4::3:7"), 4);
}

static void only_known_forms_are_valid(void **state)
{
	struct ptrma_name name;

	ptrma_name_create(&name);
	for (unsigned int form = 0; form < 256; form++) {
		name.form = (uint8_t)form;
		assert_int_equal(ptrma_name_valid(&name),
				 form == PTRMA_NAME_OPAQUE || form == PTRMA_NAME_SOCKET);
	}
}

static void a_name_cannot_claim_more_than_it_holds(void **state)
{
	struct ptrma_name name;

	ptrma_name_create(&name);
	/* Addresses of one byte each, and then the last one's tag in the last byte but one. */
	memset(name.addresses, 0x40, sizeof(name.addresses));
	name.addresses[sizeof(name.addresses) - 1] = 0;
	for (unsigned int tag = 0; tag < 256; tag++) {
		name.addresses[sizeof(name.addresses) - 2] = (uint8_t)tag;
		assert_int_equal(ptrma_name_valid(&name),
				 !tag || tag == 0x60 ||
					 (tag >> 4 == 4 && __builtin_popcount(tag) <= 2));
	}
	memset(name.addresses, 0x40, sizeof(name.addresses));
	assert_true(ptrma_name_valid(&name));
	name.addresses[sizeof(name.addresses) - 1] = 0x60;
	assert_false(ptrma_name_valid(&name));
}

static void the_id_depends_on_every_byte(void **state)
{
	struct ptrma_name name;
	struct ptrma_id id, other;

	ptrma_name_create(&name);
	id = ptrma_name_id(&name);
	for (size_t i = 0; i < sizeof(name); i++) {
		((uint8_t *)&name)[i] ^= 1;
		other = ptrma_name_id(&name);
		assert_memory_not_equal(&id, &other, sizeof(id));
		((uint8_t *)&name)[i] ^= 1;
	}
	other = ptrma_name_id(&name);
	assert_memory_equal(&id, &other, sizeof(id));
}

/* Peers are told apart by the bytes of their names. */
static void a_socket_name_follows_from_host_and_port(void **state)
{
	union ptrma_address address = address_of("192.0.2.1");
	struct ptrma_name a, b;

	ptrma_name_of_address(&a, &address);
	memset(&b, 0xff, sizeof(b));
	memset(address.v4.sin_zero, 0xff, sizeof(address.v4.sin_zero));
	ptrma_name_of_address(&b, &address);
	assert_true(ptrma_name_valid(&a));
	assert_memory_equal(&a, &b, sizeof(a));
	assert_string_equal(ptrma_name_format(&a).text, "fi_sockaddr_in://192.0.2.1:4711");
	address = address_of("2001:db8::1");
	ptrma_name_of_address(&a, &address);
	assert_string_equal(ptrma_name_format(&a).text, "fi_sockaddr_in6://[2001:db8::1]:4711");
}

static void an_opaque_name_prints_its_id_and_no_secret(void **state)
{
	const char *longest = "2001:db8:1111:2222:3333:4444:5555:6666";
	const union ptrma_address address = address_of(longest);
	char expected[128], secret[2 * PTRMA_SECRET_SIZE + 1];
	struct ptrma_name name;
	struct ptrma_id id;

	ptrma_name_create(&name);
	id = ptrma_name_id(&name);
	snprintf(expected, sizeof(expected), "ptrma://%s", ptrma_id_format(&id).text);
	assert_string_equal(ptrma_name_format(&name).text, expected);

	name.port = PORT;
	assert_true(ptrma_name_add_address(&name, &address));
	id = ptrma_name_id(&name);
	snprintf(expected, sizeof(expected), "ptrma://%s@[%s]:%d", ptrma_id_format(&id).text,
		 longest, PORT);
	assert_string_equal(ptrma_name_format(&name).text, expected);
	sodium_bin2hex(secret, sizeof(secret), name.secret, sizeof(name.secret));
	assert_null(strstr(secret, ptrma_id_format(&id).text));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(new_names_share_the_host_and_not_the_secret),
		cmocka_unit_test(every_mix_of_addresses_comes_back_in_order),
		cmocka_unit_test(usual_hosts_fit_whole),
		cmocka_unit_test(only_known_forms_are_valid),
		cmocka_unit_test(a_name_cannot_claim_more_than_it_holds),
		cmocka_unit_test(the_id_depends_on_every_byte),
		cmocka_unit_test(a_socket_name_follows_from_host_and_port),
		cmocka_unit_test(an_opaque_name_prints_its_id_and_no_secret),
	};

	return sodium_init() < 0 ? 1 : run_unit_tests(tests);
}
