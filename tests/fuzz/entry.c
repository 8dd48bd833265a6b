/* SPDX-License-Identifier: MIT */
/* libFuzzer's way in. PTRMA_FUZZ_TARGET chooses. */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct fuzz_target *target;

	if (!target) {
		const char *name = getenv("PTRMA_FUZZ_TARGET");

		for (target = fuzz_targets;
		     name && target->name && strcmp(target->name, name) != 0;)
			target++;
		REQUIRE(name && target->name);
	}
	target->run(&(struct fuzz_input){ data, size });
	return 0;
}
