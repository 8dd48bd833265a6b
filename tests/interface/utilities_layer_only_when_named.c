/* SPDX-License-Identifier: MIT */
/* libfabric would list ptrma;ofi_rxm and ptrma;ofi_rxd ahead of ptrma's own RDM endpoints. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../support/pair.h"

static const char *program;

static struct fi_info *ask(enum fi_ep_type type, bool by_name)
{
	struct fi_info *hints = fi_allocinfo(), *info = NULL;

	hints->ep_attr->type = type;
	hints->mode = FI_CONTEXT;
	hints->domain_attr->mr_mode =
		FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	hints->fabric_attr->prov_name = by_name ? strdup("ptrma") : NULL;
	fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info);
	fi_freeinfo(hints);
	return info;
}

/* In a process of its own, since libfabric reads FI_PROVIDER once. */
static bool lists_first(const char *expected)
{
	for (int i = 0; i < 2; i++) {
		struct fi_info *info = ask(i ? FI_EP_RDM : FI_EP_UNSPEC, !getenv("FI_PROVIDER"));
		bool is_right = info && info->ep_attr->type == FI_EP_RDM &&
				!strcmp(info->fabric_attr->prov_name, expected);

		fi_freeinfo(info);
		if (!is_right)
			return false;
	}
	return true;
}

static void assert_first(const char *filter, const char *expected)
{
	pid_t pid = fork_child();

	if (!pid) {
		assert_int_equal(
			filter ? setenv("FI_PROVIDER", filter, 1) : unsetenv("FI_PROVIDER"), 0);
		execl(program, program, "--first", expected, NULL);
		fail_test("cannot run %s", program);
	}
	assert_child_succeeds(pid);
}

static void own_rdm_comes_first(void)
{
	assert_first("ptrma", "ptrma");
	assert_first(NULL, "ptrma");
}

static void named_utilities_layer(void)
{
	assert_first("ptrma;ofi_rxm", "ptrma;ofi_rxm");
	assert_first("ptrma;ofi_rxd", "ptrma;ofi_rxd");
}

static void no_type_lists_each_once(void)
{
	static const enum fi_ep_type types[] = { FI_EP_RDM, FI_EP_MSG, FI_EP_DGRAM };
	struct fi_info *list = ask(FI_EP_UNSPEC, true), *info = list;

	for (size_t i = 0; i < COUNT_OF(types); i++, info = info->next) {
		assert_non_null(info);
		assert_string_equal(info->fabric_attr->prov_name, "ptrma");
		assert_int_equal(info->ep_attr->type, types[i]);
	}
	assert_null(info);
	fi_freeinfo(list);
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(own_rdm_comes_first),
		TEST(named_utilities_layer),
		TEST(no_type_lists_each_once),
	};

	if (argc == 3 && !strcmp(argv[1], "--first"))
		return lists_first(argv[2]) ? EXIT_SUCCESS : EXIT_FAILURE;
	program = argv[0];
	return run_plain(argc, argv, tests, COUNT_OF(tests));
}
