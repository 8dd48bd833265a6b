/* SPDX-License-Identifier: MIT */
/* An error entry is filled to the end of the caller's structure, which grows with the API version.
 */
#include <string.h>

#include "../support/partner.h"

#define UNTOUCHED UINT64_C(0x5a5a5a5a5a5a5a5a)

/* struct fi_cq_err_entry of libfabric 1.20, whatever these headers are. */
struct entry {
	struct fi_cq_tagged_entry completion;
	size_t olen;
	int err, prov_errno;
	void *err_data;
	size_t err_data_size; /* from 1.5 */
	fi_addr_t src_addr;   /* from 1.20 */
	uint64_t beyond;
};

static struct entry next_error(struct fid_cq *cq, int err)
{
	struct entry entry = { .err_data_size = UNTOUCHED,
			       .src_addr = UNTOUCHED,
			       .beyond = UNTOUCHED };

	assert_returns(fi_cq_sread(cq, &entry, 1, NULL, -1), -FI_EAVAIL);
	/* As a program of that version calls it: newer headers' wrapper sets src_addr by itself. */
	assert_returns(cq->ops->readerr(cq, (struct fi_cq_err_entry *)&entry, 0), 1);
	assert_int_equal(entry.err, err);
	assert_int_equal(entry.beyond, UNTOUCHED);
	return entry;
}

static void check_version(uint32_t version)
{
	bool has_source = FI_VERSION_GE(version, FI_VERSION(1, 20));
	struct fi_info *hints =
		node_hints(&(struct node_opts){ .caps = FI_MSG | FI_RMA | FI_SOURCE });
	struct node node = { 0 };
	struct peer partner;
	struct entry entry;
	fi_addr_t addr;
	char room[4];

	partner_open(&partner, NULL);
	use_link();
	assert_ok(fi_getinfo(version, NULL, NULL, 0, hints, &node.info));
	fi_freeinfo(hints);
	assert_ok(fi_fabric(node.info->fabric_attr, &node.fabric, NULL));
	assert_ok(fi_domain(node.fabric, node.info, &node.domain, NULL));
	assert_ok(fi_av_open(node.domain, &(struct fi_av_attr){ 0 }, &node.av, NULL));
	base_finish(&node);
	node_insert(&node, &node.name);
	addr = node_insert(&node, &partner.name);

	assert_ok(fi_recv(node.ep, room, sizeof(room), NULL, FI_ADDR_UNSPEC, NULL));
	partner_send(&partner, partner_learn(&partner, node.ep), 1);
	entry = next_error(node.rx_cq, FI_ETRUNC);
	assert_int_equal(entry.err_data_size,
			 FI_VERSION_GE(version, FI_VERSION(1, 5)) ? 0 : UNTOUCHED);
	assert_int_equal(entry.src_addr, has_source ? addr : UNTOUCHED);

	assert_ok(fi_write(node.ep, room, sizeof(room), NULL, addr, 0, 77, NULL));
	entry = next_error(node.tx_cq, FI_ENOKEY);
	assert_int_equal(entry.src_addr, has_source ? FI_ADDR_NOTAVAIL : UNTOUCHED);
	peer_exit(&partner);
	node_close(&node);
}

static void before_err_data_size(void)
{
	check_version(FI_VERSION(1, 4));
}

static void before_src_addr(void)
{
	check_version(FI_VERSION(1, 17));
}

static void with_src_addr(void)
{
	if (FI_VERSION_LT(fi_version(), FI_VERSION(1, 20)))
		skip_test("this libfabric is older than 1.20");
	check_version(FI_VERSION(1, 20));
}

int main(int argc, char **argv)
{
	static const struct variant_test tests[] = {
		OVER(ONCE, before_err_data_size),
		OVER(ONCE, before_src_addr),
		OVER(ONCE, with_src_addr),
	};

	return run_variants(argc, argv, tests, COUNT_OF(tests));
}
