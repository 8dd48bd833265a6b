/* SPDX-License-Identifier: MIT */
/* Addresses and settings, as users pass them. Nothing here asks a name server or sends a packet. */
#include "fuzz.h"

#include "ofi/info.h"

#include <unistd.h>

/* Up to a NUL or the end. */
static void take_text(struct fuzz_input *input, char *text, size_t room)
{
	size_t len = 0;

	while (len < room - 1 && (text[len] = (char)fuzz_byte(input)))
		len++;
	text[len] = '\0';
}

static void import_name(struct fuzz_input *input)
{
	static const uint32_t formats[] = { FI_FORMAT_UNSPEC, FI_SOCKADDR, FI_SOCKADDR_IN,
					    FI_SOCKADDR_IN6 };
	uint32_t format = formats[fuzz_byte(input) % count_of(formats)];
	_Alignas(8) char bytes[sizeof(struct ptrma_name)] = { 0 };
	struct ptrma_name name, again;
	size_t size, len = sizeof(bytes);

	fuzz_bytes(input, bytes, sizeof(bytes));
	if (!ptrma_name_import(format, bytes, &name, &size))
		return;
	REQUIRE(ptrma_name_valid(&name) && *ptrma_name_format(&name).text);
	ptrma_name_export(&name, bytes, &len);
	REQUIRE(ptrma_name_import(format, bytes, &again, &size));
	REQUIRE(len <= size && !memcmp(&name, &again, sizeof(name)));
}

static void look_up(struct fuzz_input *input)
{
	struct fi_info *info = NULL;
	char node[128], service[32];

	take_text(input, node, sizeof(node));
	take_text(input, service, sizeof(service));
	if (ptrma_getinfo(FI_VERSION(1, 17), *node ? node : NULL, *service ? service : NULL,
			  FI_SOURCE | FI_NUMERICHOST, NULL, &info))
		return;
	REQUIRE(info && (info->src_addr || (!*node && !*service)));
	fi_freeinfo(info);
}

static void choose_interfaces(struct fuzz_input *input)
{
	char list[sizeof(((struct ptrma_params *)NULL)->iface)];
	struct ptrma_addresses found;

	take_text(input, list, sizeof(list));
	if (!ptrma_addresses_discover(list, AF_UNSPEC, &found))
		REQUIRE(found.count <= count_of(found.at) && (found.count || !*list));
}

void fuzz_addresses(struct fuzz_input *input)
{
	static void (*const parts[])(struct fuzz_input *) = { import_name, look_up,
							      choose_interfaces };

	parts[fuzz_byte(input) % count_of(parts)](input);
}

/* The input is what follows FI_PTRMA_ in the only variable there is. */
void fuzz_parameters(struct fuzz_input *input)
{
	static struct ptrma_params params;
	char entry[2 * PATH_MAX] = "FI_PTRMA_", **before = environ;
	int ret;

	take_text(input, entry + strlen(entry), sizeof(entry) - strlen(entry));
	environ = (char *[]){ entry, NULL };
	ptrma_params_check_names();
	ret = ptrma_params_read(&params);
	environ = before;
	if (ret)
		return;
	REQUIRE(params.link_count < PTRMA_LINK_COUNT && params.first_port <= params.last_port);
	REQUIRE(params.slot_size > PTRMA_FRAME_MAX && params.slot_count >= 4);
	REQUIRE(__builtin_popcountl(params.slot_align) == 1 && params.timeout >= PTRMA_SECOND);
}
