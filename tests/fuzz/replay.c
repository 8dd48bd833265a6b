/* SPDX-License-Identifier: MIT */
/* Runs every target on its corpus, which has an input in hexadecimal on each line. */
#include "fuzz.h"

#include <sodium.h>

static void replay(const struct fuzz_target *target)
{
	const char *srcdir = getenv("srcdir"); /* from make check */
	size_t room = 0, count = 0, size;
	char path[PATH_MAX], *line = NULL;
	FILE *corpus;

	snprintf(path, sizeof(path), "%s/tests/fuzz/%s.corpus", srcdir ? srcdir : ".",
		 target->name);
	corpus = fopen(path, "re");
	REQUIRE(corpus);
	for (ssize_t len; (len = getline(&line, &room, corpus)) > 0; count++) {
		uint8_t *data = malloc(len / 2 + 1);

		REQUIRE(data && !sodium_hex2bin(data, len / 2, line, len, "\n", &size, NULL));
		target->run(&(struct fuzz_input){ data, size });
		free(data);
	}
	free(line);
	fclose(corpus);
	printf("%s: %zu inputs\n", target->name, count);
	REQUIRE(count);
}

int main(void)
{
	for (const struct fuzz_target *target = fuzz_targets; target->name; target++)
		replay(target);
	return 0;
}
