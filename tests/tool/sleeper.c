/* SPDX-License-Identifier: MIT */
/* A job that does three operations, and then waits to be killed. */
#include <unistd.h>

#include "../support/pair.h"

int main(void)
{
	struct pair p;

	alarm(60);
	config_use(&configs[CONFIG_SELF]);
	pair_open(&p, 8, NULL);
	assert_pair_works(&p);
	return pause();
}
