/* SPDX-License-Identifier: MIT */
/*
 * Runs every target on its corpus, which has an input in hexadecimal on each line, and the
 * frames target on its seeds. With --seeds it only prints those, in the form of a corpus.
 */
#include "frames.h"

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

static void print_seed(const uint8_t *bytes, size_t len)
{
	for (size_t i = 0; i < len; i++)
		printf("%02X", bytes[i]);
	putchar('\n');
}

/* One that a change of the protocol has made malformed would cover nothing. */
static void check_seed(const uint8_t *bytes, size_t len)
{
	bool is_accepted = fuzz_frames_accepts(&(struct fuzz_input){ bytes, len });

	if (!is_accepted)
		print_seed(bytes, len);
	fflush(stdout);
	REQUIRE(is_accepted);
}

int main(int argc, char **argv)
{
	if (argc > 1) {
		REQUIRE(!strcmp(argv[1], "--seeds"));
		fuzz_frame_seeds(print_seed);
		return 0;
	}
	fuzz_frame_seeds(check_seed);
	for (const struct fuzz_target *target = fuzz_targets; target->name; target++)
		replay(target);
	return 0;
}
