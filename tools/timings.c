/* SPDX-License-Identifier: MIT */
#include "timings.h"

static struct tally tally_of(const json_t *row)
{
	return (struct tally){ number_in(row, NULL, "count"), number_in(row, NULL, "ns") };
}

static void add_rows(struct rows *rows, const json_t *list)
{
	json_t *row;
	size_t index;

	json_array_foreach (list, index, row)
		summary_add_row(rows, json_string_value(json_object_get(row, "name")) ?: "?",
				tally_of(row));
}

void timings_add(struct summary *summary, const json_t *timings, const char *host)
{
	struct rank_times rank = { .rank = number_in(timings, NULL, "rank"),
				   .measured = json_is_true(json_object_get(timings, "measured")),
				   .time_ns = number_in(timings, NULL, "time_ns"),
				   .wait_ns = number_in(timings, NULL, "wait_ns"),
				   .stall_ns = number_in(timings, NULL, "stall_ns"),
				   .start_ns = number_in(timings, NULL, "start_ns"),
				   .windows = number_in(timings, NULL, "windows") };

	snprintf(rank.host, sizeof(rank.host), "%s", host);
	summary_add_rank(summary, &rank);
	add_rows(&summary->calls, json_object_get(timings, "calls"));
	add_rows(&summary->paths, json_object_get(timings, "paths"));
	add_rows(&summary->left, json_object_get(timings, "left"));
	for (size_t i = 0; i < SUMMARY_LENGTHS; i++)
		summary_add_tally(&summary->lengths[i],
				  tally_of(json_array_get(json_object_get(timings, "lengths"), i)));
}

static json_t *integer(uint64_t value)
{
	return json_integer((json_int_t)value);
}

static json_t *list_of(const struct rows *rows, bool timed)
{
	json_t *list = json_array();

	for (const struct row *row = rows->at; row < rows->at + rows->count; row++)
		json_array_append_new(list, json_pack("{ss so so*}", "name", row->name, "count",
						      integer(row->tally.count), "ns",
						      timed ? integer(row->tally.ns) : NULL));
	return list;
}

json_t *timings_sum(const struct summary *summary)
{
	json_t *lengths = json_array(), *worst = json_array();

	for (size_t i = 0; i < SUMMARY_LENGTHS; i++)
		json_array_append_new(lengths, json_pack("{so so}", "count",
							 integer(summary->lengths[i].count), "ns",
							 integer(summary->lengths[i].ns)));
	for (size_t i = 0; i < SUMMARY_WORST && summary->worst[i].wait_ns; i++) {
		const struct rank_times *rank = &summary->worst[i];

		json_array_append_new(worst, json_pack("{so ss so so}", "rank", integer(rank->rank),
						       "host", rank->host, "wait_ns",
						       integer(rank->wait_ns), "stall_ns",
						       integer(rank->stall_ns)));
	}
	return json_pack(
		"{so sb so so so so so so so so so so so so}", "ranks", integer(summary->ranks),
		"measured", summary->measured == summary->ranks, "job_ns",
		integer(summary->longest_ns), "time_ns", integer(summary->time_ns), "wait_ns",
		integer(summary->wait_ns), "stall_ns", integer(summary->stall_ns), "start_ns",
		integer(summary->start_ns), "saving_ns", integer(summary_saving_ns(summary)),
		"windows", integer(summary->windows), "calls", list_of(&summary->calls, true),
		"lengths", lengths, "worst", worst, "paths", list_of(&summary->paths, false),
		"left", list_of(&summary->left, false));
}
